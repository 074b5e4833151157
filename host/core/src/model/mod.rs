//! The plain data that the store persists and the other modules exchange. Nothing here does I/O.

mod approval;
mod blob;
mod chat;
mod conversation;
mod delivery;
mod event;
mod ids;
mod inbox_item;
mod open_calls;
mod pairing;
mod send;
mod sender;
mod session;
mod status;
mod tool;
mod transcript;
mod upload;
mod usage;

pub use self::{
    approval::{Approval, ApprovalOutcome},
    blob::{Blob, BlobRef, NewFile},
    chat::Chat,
    conversation::{Conversation, CurrentRun, DraftText, FileInfo, Page, RowContent, TranscriptRow},
    delivery::{Asset, DeliveryHistory, DeliveryNotice, NewDelivery, Receipt},
    event::{Event, EventKind},
    ids::{AccountId, BlobId, HostId, ItemId, RowId, RunId, SendId, SessionId, WebhookId},
    inbox_item::{InboxFilter, InboxItem, InputReceipt, ItemChange, ItemState, Task},
    pairing::{DEFAULT_PAIRING_LIFETIME, MAX_PAIRING_LIFETIME, PAIRING_CODE_PLACEHOLDER, PairingCode},
    send::{NewSend, SendFilter, SendRecord, SendResult, UndeliveredMessage},
    sender::{InvalidSenderId, SenderFilter, SenderInfo, SenderRecord, SenderState},
    session::{Session, SessionChange, SessionError, SessionFilter, SessionKind},
    status::{ChannelState, ChannelStatus, HostConditions, HostStatus, InboxCounts},
    tool::{CallOrigin, ToolCall, ToolOutput, ToolResult, ToolSpec, ToolStep},
    transcript::{AssistantTurn, History, Part, Row, StoredHistory, StoredRow, Turn},
    upload::{STAGED_UPLOAD_LIFETIME, SessionGeneration, StagingError, Upload, check_staging_limits},
    usage::{RunUsage, TokenUsage},
};
pub(crate) use self::{
    ids::generate_random_id,
    open_calls::OpenCalls,
    pairing::{generate_pairing_code, hash_pairing_code},
    session::derive_title,
    tool::{ACTION_TOOL, LIST_TOOL, SEND_TOOL},
};
