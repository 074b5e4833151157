//! Messages that an agent delivered to one of the host's own interfaces.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    blob::NewFile,
    ids::{RowId, SessionId},
    tool::CallOrigin,
};
use crate::{
    contract::{ChannelName, Delivery, Format},
    util::JsonObject,
};

/// A delivery to store.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are those of `Receipt`")]
pub struct NewDelivery {
    pub id: String,
    pub origin: CallOrigin,
    pub channel: ChannelName,
    pub format: Format,
    pub text: String,
    pub files: Vec<NewFile>,
}

/// A stored delivery.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Receipt {
    /// An id that is stable across restarts, the trash and a restore.
    pub id: String,
    /// Increases with each delivery, and is never reused.
    pub sequence: i64,
    /// The channel that it was sent to.
    pub channel: ChannelName,
    /// The tool call that made it.
    pub origin: CallOrigin,
    /// The time at which it was stored.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub created_at: SystemTime,
    /// The markup of `text`.
    pub format: Format,
    /// Untrusted text.
    pub text: String,
    /// Its files, in order.
    pub assets: Vec<Asset>,
}

impl Receipt {
    /// Returns the notification for subscribers.
    pub fn to_notice(&self) -> DeliveryNotice {
        DeliveryNotice {
            delivery_id: self.id.clone(),
            session_id: self.origin.session_id.clone(),
            channel: self.channel.clone(),
            sequence: self.sequence,
        }
    }

    /// Returns the result for the model, which has only ids.
    pub fn to_delivery(&self) -> Delivery {
        let mut metadata = JsonObject::new();
        if !self.assets.is_empty() {
            metadata.insert("asset_ids".into(), self.assets.iter().map(|asset| asset.id.as_str()).collect());
        }
        Delivery { message_ids: vec![self.id.clone()], metadata }
    }
}

/// The metadata of a delivered file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Asset {
    /// The id to pass to [`Journal::read_asset`](crate::Journal::read_asset).
    pub id: String,
    /// Its name, which is not a path.
    pub filename: String,
    /// Its media type, in lower case.
    pub media_type: String,
    /// Its size in bytes.
    pub size: u64,
}

/// Announces a delivery, without its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DeliveryNotice {
    /// The delivery's id.
    pub delivery_id: String,
    /// Its session.
    pub session_id: SessionId,
    /// Its channel.
    pub channel: ChannelName,
    /// See [`Receipt::sequence`].
    pub sequence: i64,
}

/// A session's deliveries. Each list is ordered by anchor row, call position and sequence.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct DeliveryHistory {
    /// The first row of the current context.
    pub boundary: RowId,
    /// The deliveries anchored before the boundary, in rows that compaction has summarized.
    pub earlier: Vec<Receipt>,
    /// The deliveries anchored at or after the boundary.
    pub current: Vec<Receipt>,
}

impl DeliveryHistory {
    /// Partitions ordered `receipts` at `boundary`.
    pub fn new(boundary: RowId, receipts: Vec<Receipt>) -> Self {
        let (earlier, current) = receipts.into_iter().partition(|receipt| receipt.origin.anchor < boundary);
        Self { boundary, earlier, current }
    }
}
