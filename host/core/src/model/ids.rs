//! Typed identifiers.

use std::{fmt, num::ParseIntError, ops::Deref, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! define_integer_ids {
    ($($(#[$attribute:meta])* $name:ident,)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }
    )*};
}

macro_rules! define_string_ids {
    ($($(#[$attribute:meta])* $name:ident,)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl<T: Into<Arc<str>>> From<T> for $name {
            fn from(text: T) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

define_integer_ids! {
    /// Identifies an inbox item. Ids increase, and are never reused.
    ItemId,
    /// Identifies a recorded send or action. Ids increase, and are never reused.
    SendId,
    /// The position of a row in its session's transcript. Ids increase, and compaction changes none.
    RowId,
    /// Identifies one bot account on one channel.
    AccountId,
    /// Identifies a host's lease on the store. Ids are never reused, so one also serves as a fencing token.
    HostId,
    /// Identifies a stored webhook request.
    WebhookId,
}

define_string_ids! {
    /// Identifies a session. Knowing an id grants no access. The default, empty id stands for no session.
    SessionId,
    /// Identifies a run. The default, empty id stands for no run.
    RunId,
    /// The SHA-256 digest of a file's content, in hexadecimal.
    BlobId,
}

impl SessionId {
    /// Generates an id that is short enough to type into a chat.
    pub fn generate() -> Self {
        format!("{:016x}", fastrand::u64(..)).into()
    }
}

impl RunId {
    pub(crate) fn generate() -> Self {
        format!("channel-run-{}", Uuid::new_v4().simple()).into()
    }
}

/// Generates an unguessable id for an approval, a delivery or an upload.
pub(crate) fn generate_random_id() -> String {
    Uuid::new_v4().simple().to_string()
}
