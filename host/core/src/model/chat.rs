use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::contract::ChannelName;

/// One conversation on one channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Chat {
    /// The channel.
    pub channel: ChannelName,
    /// The conversation, in the form of a send's destination.
    pub conversation_id: String,
}
