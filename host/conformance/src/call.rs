//! The calls that a step can make, and the outputs that its `expect` table can match.

use std::{collections::BTreeMap, fmt, sync::Arc};

use chanbox_core::{
    Activity, Attachment, Batch, CancellationToken, Channel, ChannelError, CredentialGuard, Draft, ExecutionEvent,
    File, Format, JsonObject, MAX_OUTBOUND_FILE_BYTES, Outbound, Phase, Summary, WebhookRequest,
};
use chanbox_sandbox::{SandboxedChannel, manifest::Export};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    fault::Fault,
    inbox::MemoryInbox,
    pattern::{Json, encode_body},
};

/// The value of every id that a step does not specify. It is numeric, for platforms that require numeric ids.
pub const PLACEHOLDER_ID: &str = "1";

pub enum Call {
    Open,
    Close,
    Listen(Listen),
    Webhook(Webhook),
    Send(SendMessage),
    UpdateDraft(SendMessage),
    DeleteDraft(SendMessage),
    Action(Action),
    Notice(Notice),
    Typing(Typing),
    FetchAttachment(FetchAttachment),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    cursor: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    body: Json,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SendMessage {
    pub destination: String,
    pub thread_id: String,
    pub reply_to: String,
    pub text: String,
    pub format: Format,
    pub files: Vec<TextFile>,
    /// The id of the message that an earlier update of the draft began.
    pub draft_id: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TextFile {
    pub filename: String,
    pub media_type: String,
    pub content: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub name: String,
    #[serde(default)]
    pub arguments: JsonObject,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Notice {
    pub phase: Option<Phase>,
    pub conversation_id: String,
    pub thread_id: String,
    pub tool_name: String,
    pub tool_arguments: JsonObject,
    pub tool_failed: bool,
    pub approval_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Typing {
    pub conversation_id: String,
    pub thread_id: String,
    pub active: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FetchAttachment {
    pub reference: String,
    pub filename: String,
    pub media_type: String,
    pub metadata: JsonObject,
}

impl Call {
    pub fn export(&self) -> Export {
        match self {
            Self::Open => Export::Open,
            Self::Close => Export::Close,
            Self::Listen(_) => Export::Listen,
            Self::Webhook(_) => Export::Webhook,
            Self::Send(_) => Export::Send,
            Self::UpdateDraft(_) => Export::UpdateDraft,
            Self::DeleteDraft(_) => Export::DeleteDraft,
            Self::Action(_) => Export::Action,
            Self::Notice(_) => Export::OnEvent,
            Self::Typing(_) => Export::Activity,
            Self::FetchAttachment(_) => Export::FetchAttachment,
        }
    }

    /// Returns the keys that are valid in `expect`, other than `error`.
    pub fn output_keys(&self) -> &'static [&'static str] {
        match self {
            Self::Open => &["account"],
            Self::Listen(_) => &["messages", "decisions", "rejects", "cursor"],
            Self::Webhook(_) => &["messages", "decisions", "rejects"],
            Self::Send(_) => &["message_ids"],
            Self::UpdateDraft(_) => &["draft_id"],
            Self::Action(_) => &["result"],
            Self::FetchAttachment(_) => &["file"],
            Self::Close | Self::DeleteDraft(_) | Self::Notice(_) | Self::Typing(_) => &[],
        }
    }

    /// Calls `channel` and returns the call's outputs. Entries are stored in `inbox`.
    ///
    /// `fault` corrupts the body of a webhook call.
    pub async fn invoke(
        &self,
        channel: &SandboxedChannel,
        inbox: &Arc<MemoryInbox>,
        fault: Option<Fault>,
    ) -> Result<Value, ChannelError> {
        let cancel = CancellationToken::new();
        match self {
            Self::Open => return Ok(json!({ "account": channel.open().await? })),
            Self::Send(send) if !send.draft_id.is_empty() => {
                return Ok(json!(channel.replace_draft(&mut send.to_draft(), &send.to_outbound(), &cancel).await?));
            }
            Self::UpdateDraft(update) => {
                let mut draft = update.to_draft();
                channel.update_draft(&mut draft, &update.to_outbound()).await?;
                return Ok(json!({ "draft_id": draft.message_id }));
            }
            Self::Send(send) => return Ok(json!(channel.send(&send.to_outbound(), &cancel).await?)),
            Self::Action(Action { name, arguments }) => {
                return Ok(json!({ "result": channel.action(name, arguments, &cancel).await? }));
            }
            Self::FetchAttachment(fetch) => {
                let file = channel.fetch_attachment(&fetch.to_attachment(), MAX_OUTBOUND_FILE_BYTES).await?;
                let File { filename, media_type, bytes } = file;
                let content = String::from_utf8_lossy(&bytes);
                return Ok(json!({ "file": { "filename": filename, "media_type": media_type, "content": content } }));
            }
            Self::DeleteDraft(deletion) => channel.delete_draft(&deletion.to_draft(), &deletion.to_outbound()).await?,
            Self::Close => channel.close().await,
            Self::Listen(listen) => channel.listen(inbox.clone(), listen.cursor.clone()).await?,
            Self::Webhook(webhook) => {
                let entries = channel.webhook(channel.sign_webhook(webhook.build_request(fault))?).await?;
                inbox.store_batch(Batch { entries, cursor: None });
            }
            Self::Notice(notice) => channel.on_event(&notice.to_event()).await?,
            Self::Typing(typing) => channel.activity(&typing.to_activity()).await?,
        }
        Ok(json!({}))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Action(action) => write!(f, "action {}", action.name),
            Self::UpdateDraft(_) => f.write_str("update_draft"),
            Self::DeleteDraft(_) => f.write_str("delete_draft"),
            Self::Notice(_) => f.write_str("notice"),
            Self::Typing(_) => f.write_str("typing"),
            Self::FetchAttachment(_) => f.write_str("fetch_attachment"),
            _ => self.export().fmt(f),
        }
    }
}

impl Webhook {
    fn build_request(&self, fault: Option<Fault>) -> WebhookRequest {
        let body = fault.map_or_else(|| self.body.0.clone(), |fault| fault.corrupt_body(Some(&self.body.0)));
        let mut headers: BTreeMap<_, _> =
            self.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        headers.entry("content-type".into()).or_insert_with(|| "application/json".into());
        WebhookRequest { headers: headers.into_iter().collect(), body: encode_body(&body).into() }
    }
}

impl SendMessage {
    fn to_draft(&self) -> Draft {
        let mut draft = Draft::generate();
        draft.number = 1;
        draft.message_id.clone_from(&self.draft_id);
        draft
    }

    fn to_outbound(&self) -> Outbound {
        let files = self.files.iter().map(|file| File {
            filename: file.filename.clone(),
            media_type: file.media_type.clone(),
            bytes: file.content.clone().into(),
        });
        Outbound {
            thread_id: self.thread_id.clone(),
            reply_to: self.reply_to.clone(),
            format: self.format,
            files: files.collect(),
            ..Outbound::text(&self.destination, &self.text)
        }
    }
}

impl Notice {
    fn to_event(&self) -> ExecutionEvent {
        ExecutionEvent {
            phase: self.phase.unwrap_or(Phase::ToolRequested),
            conversation_id: self.conversation_id.clone(),
            thread_id: self.thread_id.clone(),
            session_id: PLACEHOLDER_ID.into(),
            run_id: PLACEHOLDER_ID.into(),
            activation_id: PLACEHOLDER_ID.into(),
            message_id: PLACEHOLDER_ID.into(),
            call_id: PLACEHOLDER_ID.into(),
            tool_name: self.tool_name.clone(),
            tool_arguments: Summary::new(&self.tool_arguments, &CredentialGuard::default()),
            tool_failed: self.tool_failed,
            approval_id: self.approval_id.clone(),
            notice: None,
        }
    }
}

impl Typing {
    fn to_activity(&self) -> Activity {
        Activity {
            conversation_id: self.conversation_id.clone(),
            thread_id: self.thread_id.clone(),
            session_id: PLACEHOLDER_ID.into(),
            active: self.active.unwrap_or(true),
        }
    }
}

impl FetchAttachment {
    fn to_attachment(&self) -> Attachment {
        Attachment {
            reference: self.reference.clone(),
            media_type: self.media_type.clone(),
            filename: self.filename.clone(),
            size: None,
            metadata: self.metadata.clone(),
        }
    }
}
