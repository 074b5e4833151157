//! The built-in agents, with a real listener and database, against a scripted model server.

mod apis;
mod compaction;
mod errors;
mod files;
mod mcp;
mod reasoning;
mod replies;
mod setup;

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use async_trait::async_trait;
use chanbox_agent::{Api, EchoAgent, ModelAgent, ModelConfig};
use chanbox_core::{
    Agent, AgentError, Attachment, Batch, CancellationToken, Capability, Channel, ChannelError, ChannelName,
    ChannelPolicy, Delivery, Descriptor, Dispatcher, Entry, File, Format, History, Input, Listener, ListenerBuilder,
    Message, Outbound, ReplyMode, RowContent, RunEvent, Secret, Sink, Store, TokenUsage,
};
use chanbox_tests::model::{FakeModel, Request, Step, StopReason};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::SetOnce;

/// The channel fails a send of this text.
const UNDELIVERABLE_TEXT: &str = "undeliverable";

struct TestChannel {
    name: ChannelName,
    /// Weak, because the sink owns the host, which owns this channel.
    sink: SetOnce<Weak<dyn Sink>>,
    sent: Mutex<Vec<Outbound>>,
}

#[async_trait]
impl Channel for TestChannel {
    fn name(&self) -> &ChannelName {
        &self.name
    }

    fn descriptor(&self) -> Descriptor {
        use Capability::{FetchAttachment, Markdown, Receive, SendText};
        Descriptor { capabilities: [Receive, SendText, FetchAttachment, Markdown].into(), ..Descriptor::default() }
    }

    async fn listen(&self, sink: Arc<dyn Sink>, _: Option<String>) -> Result<(), ChannelError> {
        _ = self.sink.set(Arc::downgrade(&sink));
        std::future::pending().await
    }

    async fn send(&self, message: &Outbound, _: &CancellationToken) -> Result<Delivery, ChannelError> {
        if message.text == UNDELIVERABLE_TEXT {
            return Err(ChannelError::invalid("the chat was deleted"));
        }
        self.sent.lock().unwrap().push(message.clone());
        Ok(Delivery::default())
    }

    async fn fetch_attachment(&self, attachment: &Attachment, _: u64) -> Result<File, ChannelError> {
        Ok(File {
            filename: attachment.filename.clone(),
            media_type: attachment.media_type.clone(),
            bytes: "abc".into(),
        })
    }
}

/// A host in which the test starts one run at a time.
struct TestHost {
    agent: Box<dyn Agent>,
    channel: Arc<TestChannel>,
    listener: Listener,
    text_deltas: Arc<Mutex<Vec<String>>>,
    directory: TempDir,
}

impl TestHost {
    async fn start(agent: impl Agent + 'static) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), agent, async |builder| builder.start().await.unwrap()).await
    }

    async fn start_in(
        directory: TempDir,
        agent: impl Agent + 'static,
        start_listener: impl AsyncFnOnce(ListenerBuilder) -> Listener,
    ) -> Self {
        let channel = TestChannel { name: "chat".parse().unwrap(), sink: SetOnce::new(), sent: Mutex::default() };
        let channel = Arc::new(channel);
        let text_deltas = Arc::<Mutex<Vec<String>>>::default();
        let observed_deltas = text_deltas.clone();
        let mut policy = ChannelPolicy::allow_from(["*"]);
        policy.auto_reply = true;
        let store = Store::open(directory.path().join("chanbox.db")).unwrap();
        let builder = Listener::builder(store, Dispatcher::default()).session("main").channel(channel.clone(), policy);
        let builder = builder.observer(move |observed| {
            if let RunEvent::Text(text) = observed.event {
                observed_deltas.lock().unwrap().push(text.into());
            }
        });
        Self { agent: Box::new(agent), channel, listener: start_listener(builder).await, text_deltas, directory }
    }

    /// Stops the host, and starts another on the same database.
    async fn restart(self, agent: impl Agent + 'static) -> Self {
        let Self { listener, directory, .. } = self;
        listener.cancel();
        listener.closed().await.unwrap();
        drop(listener);
        Self::start_in(directory, agent, async |builder| builder.start().await.unwrap()).await
    }

    async fn enqueue_message(&self, message: Message) {
        let batch = Batch { entries: vec![Entry::Message(message)], cursor: None };
        self.channel.sink.wait().await.upgrade().unwrap().receive(batch, None).await.unwrap();
    }

    async fn run_next(&self) -> Result<(), AgentError> {
        let run = self.listener.claim().await.unwrap().start().await;
        let result = self.agent.run(&run).await;
        run.finish(result.clone()).await;
        result
    }

    async fn run_message(&self, message: Message) -> Result<(), AgentError> {
        self.enqueue_message(message).await;
        self.run_next().await
    }

    /// Runs a message from a private chat.
    async fn run_text(&self, text: &str) -> Result<(), AgentError> {
        self.run_message(build_message(text)).await
    }

    fn get_sent_texts(&self) -> Vec<String> {
        self.channel.sent.lock().unwrap().iter().map(|message| message.text.clone()).collect()
    }

    async fn load_history(&self) -> History {
        self.listener.store().read_history("main").await.unwrap()
    }

    async fn load_warnings(&self) -> Vec<String> {
        self.load_history().await.rows.iter().flat_map(|row| row.warnings.clone()).collect()
    }

    fn list_conditions(&self) -> Vec<String> {
        self.listener.get_conditions().agent_conditions.into_values().collect()
    }
}

fn build_message(text: &str) -> Message {
    Message {
        id: text.chars().take(20).collect(),
        conversation_id: "7".into(),
        conversation_type: "private".into(),
        sender_id: "sender-1".into(),
        text: text.into(),
        ..Message::default()
    }
}

fn build_agent(model: &FakeModel, api: Api, configure: impl FnOnce(&mut ModelConfig)) -> ModelAgent {
    let mut config = ModelConfig::new(model.base_url(), "test");
    config.api = Some(api);
    configure(&mut config);
    ModelAgent::new(config).unwrap()
}

/// Starts a model that answers each input with one send, and a host that uses it.
async fn start_host(api: Api, configure: impl FnOnce(&mut ModelConfig)) -> (TestHost, FakeModel) {
    let model = FakeModel::start().await;
    (TestHost::start(build_agent(&model, api, configure)).await, model)
}

fn use_text_replies(config: &mut ModelConfig) {
    config.reply = ReplyMode::Text;
}

fn get_last_request(model: &FakeModel) -> Request {
    model.requests().pop().unwrap()
}

fn get_last_body(model: &FakeModel) -> String {
    get_last_request(model).body.to_string()
}

fn list_validation_errors(model: &FakeModel) -> Vec<&'static str> {
    model.requests().iter().filter_map(|request| request.validation_error).collect()
}

fn build_text(text: &str) -> Step {
    Step::Text(text.into())
}

fn build_error(status: u16, message: &str) -> Step {
    Step::Error(status, message.into())
}

fn build_send(text: &str) -> Step {
    Step::call("channel_send", json!({"channel": "chat", "destination": 7, "text": text}))
}

/// Returns a Chat Completions stream with one chunk for each of `deltas`, and no `finish_reason`.
fn build_deltas(deltas: impl IntoIterator<Item = Value>) -> Step {
    Step::Chunks(deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect())
}

#[tokio::test]
async fn echo_agent_repeats_a_message() {
    let host = TestHost::start(EchoAgent).await;
    host.run_text("hello").await.unwrap();
    assert_eq!(host.get_sent_texts(), ["hello"]);
}

#[tokio::test]
async fn operator_input_in_a_chat_session_is_answered_only_in_the_transcript() {
    let model = FakeModel::start_with_fallback(|_| build_text("aside")).await;
    let mut router = None;
    let start_router = async |builder: ListenerBuilder| {
        router.insert(builder.start_routed(<_>::default()).await.unwrap()).listener().clone()
    };
    let mut host = TestHost::start_in(tempfile::tempdir().unwrap(), EchoAgent, start_router).await;
    let router = router.unwrap();
    host.run_text("hello").await.unwrap();
    let session = router.list_sessions(<_>::default()).await.unwrap().remove(0).id;
    let model_agent = build_agent(&model, Api::Chat, use_text_replies);
    for agent in [Box::new(EchoAgent) as Box<dyn Agent>, Box::new(model_agent)] {
        host.agent = agent;
        router.submit_input(&session, Input::text("aside")).await.unwrap();
        host.run_next().await.unwrap();
        let last_row = router.get_conversation(&session, <_>::default()).await.unwrap().rows.pop().unwrap();
        assert_eq!(last_row.content, RowContent::Assistant { text: "aside".into(), calls: vec![] });
    }
    assert_eq!(host.get_sent_texts(), ["hello"]);
}
