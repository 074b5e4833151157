use std::time::Duration;

use crate::dispatch::ChannelOperation;

/// Selects the tool calls that wait for approval. It is independent of how input is routed to sessions.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ApprovalPolicy {
    /// There is no operator. Only an approval that the agent requests waits, for up to `timeout`.
    OnRequest { timeout: Duration },
    /// Every call waits, for up to `timeout`, unless it is a reply that may be sent automatically.
    Required { timeout: Duration },
}

impl ApprovalPolicy {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

    pub fn timeout(self) -> Duration {
        let (Self::OnRequest { timeout } | Self::Required { timeout }) = self;
        timeout
    }

    /// Returns true if an operator's interface can decide approvals.
    pub fn has_operator(self) -> bool {
        matches!(self, Self::Required { .. })
    }

    /// Returns the timeout of the approval that a call needs, or `None` if it needs none.
    ///
    /// `operation` is set only for the host's own channel tools, never for another tool with the same name.
    pub fn get_timeout(self, operation: Option<ChannelOperation>, allows_auto_reply: bool) -> Option<Duration> {
        let is_reply = matches!(operation, Some(ChannelOperation::List | ChannelOperation::Send));
        match self {
            Self::Required { timeout } if !(is_reply && allows_auto_reply) => Some(timeout),
            _ => None,
        }
    }
}
