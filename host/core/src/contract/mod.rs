//! The types and traits that a channel and its host share. They mirror `wit/`: an empty string means absent.

mod capabilities;
mod channel;
mod content;
mod context;
mod descriptor;
mod draft;
mod error;
mod event;
mod inbound;
mod media;
mod name;
mod outbound;
mod schema;

pub use self::{
    capabilities::InvalidContent,
    channel::{Channel, Health, Sink},
    content::{ContentCapabilities, Playback, ReceiveCapabilities, ReceiveVia, RenderCapabilities, SendCapabilities},
    context::Quote,
    descriptor::{ActionSpec, Capability, Descriptor},
    draft::{Draft, DraftLimits},
    error::{ChannelError, ErrorKind, Limit, Outcome},
    event::{Activity, ExecutionEvent, NoticeKind, Phase},
    inbound::{
        Attachment, Batch, Command, Decision, Entry, Message, ReceiveError, Reject, RejectOrigin, Verdict,
        WebhookRequest,
    },
    media::INPUT_TYPES,
    name::{ChannelName, InvalidName},
    outbound::{Delivery, File, Format, Outbound},
    schema::{InvalidSchema, Schema, SchemaViolation},
};
pub(crate) use self::{
    capabilities::check_content,
    media::{BROWSER_TYPES, check_container},
};
