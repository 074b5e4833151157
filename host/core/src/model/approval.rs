//! Tool calls that need a person's decision.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    chat::Chat,
    ids::{RunId, SessionId},
};
use crate::util::JsonObject;

/// A tool call that is waiting for a decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// A random id that is valid for one decision on this call.
    pub id: String,
    /// The session that made the call.
    pub session_id: SessionId,
    /// The run that made the call.
    pub run_id: RunId,
    /// The model's id for the call.
    pub call_id: String,
    /// The tool's name.
    pub tool_name: String,
    /// All arguments, with configured secrets masked.
    pub arguments: JsonObject,
    /// The chat that may decide, in addition to the operator.
    pub chat: Option<Chat>,
    /// The time at which an undecided call is rejected.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub expires_at: SystemTime,
}

/// The result of waiting for an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalOutcome {
    /// The call was approved.
    Allowed,
    /// The call was denied.
    Denied,
    /// No decision was made before the timeout.
    Expired,
    /// The run, its channel or the host was stopped.
    Withdrawn,
}
