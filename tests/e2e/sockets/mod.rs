//! The bundled Slack and Discord connectors, in the real sandbox, against loopback fakes.

#[macro_use]
pub mod shared;
#[macro_use]
mod catch_up;
mod discord;
mod drafts;
mod slack;

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use chanbox::{
    CancellationToken, Channel, ChannelError, CredentialGuard, Entry, ExecutionEvent, File, JsonObject, Message,
    Outbound, Phase, ReceiveError, Secret, Summary, Verdict, sandbox::Grant,
};
use chanbox_tests::{
    fake::{FakeResponse, FakeServer, Platform, SocketHandle},
    sink::ListenTask,
};
use serde_json::{Value, json};

/// The platform-specific parts of the tests that Slack and Discord share.
pub trait SocketPlatform: Platform + Sized {
    const NAME: &str;
    const ORIGINS: [&str; 3];
    /// The id of a direct conversation. Its sender is `USER_ID`.
    const DM_ID: &str;
    const USER_ID: &str;
    /// The name of the call that posts a text.
    const POST_CALL: &str;
    /// The name of the call that reads a conversation's history.
    const HISTORY_CALL: &str;
    /// The number of characters in each part of a split text.
    const MAX_PART_LENGTH: usize;

    /// Returns each secret's config field, environment variable and value.
    fn list_secrets() -> Vec<(&'static str, &'static str, String)>;
    fn push_text(fake: &FakeServer<Self>, number: u32, text: Value);
    /// Delivers a captioned photo from a sender whose display name is `name`.
    fn push_photo(fake: &FakeServer<Self>, name: &str, caption: &str, jpeg: &'static [u8]);
    /// Builds a direct message, or a channel message in which `@bot` is a mention.
    fn build_message(is_direct: bool, unix_seconds: u64, number: u32, text: &str) -> Value;
    fn push_message(fake: &FakeServer<Self>, message: Value);
    /// Adds `messages` to the history, without an event.
    fn extend_history(&mut self, messages: Vec<Value>);
    /// Discards the events that the platform would replay to a new connection.
    fn expire_events(&mut self);
    /// Builds the cursor that a downtime since `unix_seconds` leaves, in which the direct conversation is known.
    fn build_downtime_cursor(unix_seconds: u64) -> String;
    fn list_sent_texts(fake: &FakeServer<Self>) -> Vec<String>;
    fn build_rate_limit_error(seconds: u64) -> FakeResponse;
    fn replace_bot(&mut self);
    async fn wait_for_connection(fake: &FakeServer<Self>, count: usize) -> SocketHandle;
}

/// An open channel and its fake platform.
struct ChannelFixture<P> {
    fake: FakeServer<P>,
    channel: Arc<dyn Channel>,
}

impl<P> Deref for ChannelFixture<P> {
    type Target = FakeServer<P>;

    fn deref(&self) -> &FakeServer<P> {
        &self.fake
    }
}

fn build_grant<P: SocketPlatform>(origin: &str, config: Value) -> Grant {
    Grant {
        config: config.as_object().unwrap().clone(),
        secrets: P::list_secrets().into_iter().map(|(field, _, value)| (field.into(), Secret::new(value))).collect(),
        origins: P::ORIGINS.iter().map(|&real_origin| (real_origin.into(), origin.into())).collect(),
        ..Grant::default()
    }
}

impl<P: SocketPlatform> ChannelFixture<P> {
    async fn open() -> Self {
        Self::open_with_config(json!({})).await
    }

    async fn open_with_config(config: Value) -> Self {
        let fake = FakeServer::start().await;
        let channel = chanbox_tests::bundled::create_channel(P::NAME, build_grant::<P>(fake.origin(), config)).await;
        channel.open().await.unwrap();
        Self { fake, channel }
    }

    fn listen(&self, cursor: Option<&str>) -> ListenTask {
        ListenTask::start(self.channel.clone(), cursor)
    }

    /// Listens with an inbox that rejects messages as full until the returned flag is cleared.
    fn listen_with_full_inbox(&self) -> (ListenTask, Arc<AtomicBool>) {
        let is_full = Arc::new(AtomicBool::new(true));
        let flag = is_full.clone();
        let get_verdict = move |entry: &Entry| match entry {
            Entry::Message(_) if is_full.load(SeqCst) => Err(ReceiveError::Full),
            _ => Ok(Verdict::Accepted),
        };
        (ListenTask::start_with_verdicts(self.channel.clone(), None, get_verdict), flag)
    }

    /// Listens up to a sentinel message, and returns the messages before it.
    async fn receive_messages(&self) -> Vec<Message> {
        P::push_text(self, 999, json!("the end"));
        let mut listen_task = self.listen(None);
        let mut entries = Vec::new();
        while !matches!(entries.last(), Some(Entry::Message(message)) if message.text == "the end") {
            entries = listen_task.wait_for_entries(entries.len() + 1).await;
        }
        let mut messages = listen_task.messages();
        messages.pop();
        messages
    }

    async fn send(&self, message: Outbound) -> Result<Vec<String>, ChannelError> {
        Ok(self.channel.send(&message, &CancellationToken::new()).await?.message_ids)
    }

    async fn send_text(&self, text: &str) -> Result<Vec<String>, ChannelError> {
        self.send(Outbound::text(P::DM_ID, text)).await
    }

    async fn call_action(&self, name: &str, mut arguments: Value) -> Result<JsonObject, ChannelError> {
        arguments["destination"] = P::DM_ID.into();
        self.channel.action(name, arguments.as_object().unwrap(), &CancellationToken::new()).await
    }

    /// Sends the execution event for `phase`, with a tool call that has one argument.
    async fn send_notice(&self, phase: Phase, argument: &str, approval_id: &str) {
        let arguments = JsonObject::from_iter([("query".into(), argument.into())]);
        let event = ExecutionEvent {
            phase,
            conversation_id: P::DM_ID.into(),
            thread_id: String::new(),
            session_id: "main".into(),
            run_id: "run-1".into(),
            activation_id: "activation-1".into(),
            message_id: "1".into(),
            call_id: "call-1".into(),
            tool_name: "search".into(),
            tool_arguments: Summary::new(&arguments, &CredentialGuard::default()),
            tool_failed: false,
            approval_id: approval_id.into(),
            notice: None,
        };
        self.channel.on_event(&event).await.unwrap();
    }
}

fn build_file(filename: &str, content: &'static str) -> File {
    File { filename: filename.into(), media_type: "text/plain".into(), bytes: content.into() }
}

fn get_unix_seconds() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn get_texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| &*message.text).collect()
}

/// Returns the name and arguments of each message's command.
fn get_commands(messages: &[Message]) -> Vec<Option<(&str, &str)>> {
    messages
        .iter()
        .map(|message| message.command.as_ref().map(|command| (&*command.name, &*command.arguments)))
        .collect()
}
