//! A chat whose messages can be edited, and a listener whose agent each test drives step by step.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use chanbox::{
    Agent, AgentError, Channel, ChannelPolicy, Dispatcher, InboxFilter, ItemState, Listener, Outcome, ReplyMode,
    Routing, Run, RunEvent, SendFilter, Store, ToolCall, WebhookRequest, sandbox::SandboxedChannel,
};
use chanbox_tests::{
    fake::{Call, FakeResponse, FakeServer, Platform},
    wait::with_timeout,
};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::{Mutex, mpsc};

use crate::context::TestContext;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The visible messages, by id. Calls are recorded under their HTTP method.
#[derive(Default)]
pub struct ChatState {
    pub messages: BTreeMap<u64, String>,
    last_id: u64,
}

impl Platform for ChatState {
    fn new(_: &str) -> Self {
        Self::default()
    }

    fn get_call_name(&self, call: &Call) -> String {
        call.method.clone()
    }

    fn handle_request(&mut self, call: &Call) -> FakeResponse {
        let id = if call.method == "POST" {
            self.last_id += 1;
            self.last_id
        } else {
            let id = call.path.rsplit('/').next().unwrap().parse().unwrap();
            if self.messages.remove(&id).is_none() {
                return FakeResponse::json(404, json!({}));
            }
            id
        };
        if call.method != "DELETE" {
            self.messages.insert(id, call.get_text("text").into());
        }
        FakeResponse::json(200, json!({ "id": id }))
    }
}

pub enum Step {
    Text(String),
    Emit(RunEvent<'static>),
    CallTool(&'static str),
    Reply(String),
    Finish(Result<(), AgentError>),
}

struct ScriptedAgent {
    steps: Mutex<mpsc::UnboundedReceiver<Step>>,
    reply_mode: ReplyMode,
}

#[async_trait]
impl Agent for ScriptedAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        let mut steps = self.steps.lock().await;
        while let Some(step) = steps.recv().await {
            match step {
                Step::Text(text) => run.emit(RunEvent::Text(&text)),
                Step::Emit(event) => run.emit(event),
                Step::CallTool(name) => {
                    run.call_tool(&ToolCall { id: ToolCall::new_id(), name: name.into(), arguments: "{}".into() })
                        .await?;
                }
                Step::Reply(text) => {
                    run.call_tool(&ToolCall::reply_markdown(run.message(), &text)).await?;
                }
                Step::Finish(result) => return result,
            }
        }
        Ok(())
    }

    fn reply_mode(&self) -> ReplyMode {
        self.reply_mode
    }

    fn uses_only_host_tools(&self) -> bool {
        true
    }

    fn requests_resend(&self) -> bool {
        true
    }
}

pub struct RunSettings {
    pub policy: ChannelPolicy,
    pub reply_mode: ReplyMode,
    pub requires_approvals: bool,
}

impl Default for RunSettings {
    fn default() -> Self {
        Self { policy: ChannelPolicy::allow_from(["*"]), reply_mode: ReplyMode::Text, requires_approvals: false }
    }
}

/// One run on a channel of the guest "shows_drafts".
pub struct DraftRun {
    pub chat: FakeServer<ChatState>,
    pub listener: Listener,
    steps: mpsc::UnboundedSender<Step>,
    channel: Arc<SandboxedChannel>,
    directory: TempDir,
}

impl DraftRun {
    pub async fn start(context: &TestContext, settings: RunSettings) -> Self {
        let chat = FakeServer::start().await;
        let channel = context.load_guest_for_origin("shows_drafts", chat.origin()).await;
        let request = channel.sign_webhook(WebhookRequest { headers: Vec::new(), body: "1".into() }).unwrap();
        let run = Self::start_listener(chat, channel, TempDir::new().unwrap(), settings).await;
        run.listener.webhook(run.channel.name().as_str(), request).await.unwrap();
        run
    }

    /// Starts another listener on the database as a crash would leave it now. The old run stays suspended.
    pub async fn simulate_crash(self) -> (Self, impl Sized) {
        let directory = TempDir::new().unwrap();
        self.listener.store().write_backup(&directory.path().join("db")).await.unwrap();
        let run = Self::start_listener(self.chat, self.channel, directory, RunSettings::default()).await;
        (run, (self.listener, self.steps, self.directory))
    }

    async fn start_listener(
        chat: FakeServer<ChatState>,
        channel: Arc<SandboxedChannel>,
        directory: TempDir,
        settings: RunSettings,
    ) -> Self {
        let store = Store::open(directory.path().join("db")).unwrap();
        let builder = Listener::builder(store, Dispatcher::new(None)).channel(channel.clone(), settings.policy);
        let listener = if settings.requires_approvals {
            builder.start_routed(Routing::default()).await.unwrap().listener().clone()
        } else {
            builder.start().await.unwrap()
        };
        let (steps, receiver) = mpsc::unbounded_channel();
        let agent = Arc::new(ScriptedAgent { steps: receiver.into(), reply_mode: settings.reply_mode });
        let worker = listener.clone();
        tokio::spawn(async move { worker.run(agent).await });
        Self { chat, listener, steps, channel, directory }
    }

    /// Starts a run whose draft shows "Hi!". A final letter could start an encoding of the random secret, and be held back.
    pub async fn start_with_draft(context: &TestContext) -> Self {
        let run = Self::start(context, RunSettings::default()).await;
        run.push_text("Hi!");
        run.wait_for_messages(&["Hi! …"]).await;
        run
    }

    pub fn push_step(&self, step: Step) {
        self.steps.send(step).unwrap();
    }

    pub fn push_text(&self, text: &str) {
        self.push_step(Step::Text(text.into()));
    }

    /// Sends `text` as the reply, and ends the run.
    pub fn push_reply(&self, text: &str) {
        self.push_step(Step::Reply(text.into()));
        self.push_step(Step::Finish(Ok(())));
    }

    pub async fn wait_for_messages(&self, expected: &[&str]) {
        let description = format!("the messages {expected:?}");
        self.chat.wait_for_state(&description, |state| state.messages.values().eq(expected)).await;
    }

    pub async fn wait_for_item(&self, state: ItemState) {
        let poll = async {
            loop {
                let items = self.listener.store().list_items(InboxFilter::default()).await.unwrap();
                if items.first().is_some_and(|item| item.state == state) {
                    return;
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        with_timeout("the item's state", poll).await;
    }

    /// Waits for the item's `state`, and then stops the listener, which joins the draft's calls.
    pub async fn stop_after_state(&self, state: ItemState) {
        self.wait_for_item(state).await;
        self.listener.stop();
        self.listener.closed().await.unwrap();
    }

    pub fn list_messages(&self) -> Vec<String> {
        self.chat.with_state(|state| state.messages.values().cloned().collect())
    }

    pub fn list_methods(&self) -> Vec<String> {
        self.chat.get_calls_with_prefix("").into_iter().map(|call| call.method).collect()
    }

    /// Returns the outcome of each recorded send, newest first.
    pub async fn list_outcomes(&self) -> Vec<Outcome> {
        let sends = self.listener.store().list_sends(SendFilter::default()).await.unwrap();
        sends.iter().map(|send| send.outcome).collect()
    }
}
