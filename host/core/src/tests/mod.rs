//! Whole listeners on real databases, with native channels and agents.

mod admission;
mod agent_hooks;
mod approval_requests;
mod attachments;
mod control_commands;
mod disk;
mod events;
mod fairness;
mod fakes;
mod lifecycle;
mod logs;
mod operator;
mod policy_changes;
mod privacy;
mod replies;
mod routing;
mod runs;
mod senders;
mod supervision;
mod upgrade;
mod uploads;
mod webhooks;

use std::{path::PathBuf, sync::Arc, time::Duration};

use fakes::*;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::*;

const TICK: Duration = Duration::from_millis(1);
const TEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A database in a temporary directory.
struct TestContext {
    store: Store,
    backend: Arc<SqliteBackend>,
    directory: TempDir,
}

impl TestContext {
    fn new() -> Self {
        Self::open(TempDir::new().unwrap())
    }

    fn open(directory: TempDir) -> Self {
        let backend = Arc::new(SqliteBackend::open(&directory.path().join("test.db")).unwrap());
        Self { store: Store::new(backend.clone()), backend, directory }
    }

    fn path(&self) -> PathBuf {
        self.directory.path().join("test.db")
    }

    /// Returns a copy of the database as the next host would find it after a crash now.
    async fn simulate_crash(&self) -> Self {
        let directory = TempDir::new().unwrap();
        self.store.write_backup(&directory.path().join("test.db")).await.unwrap();
        Self::open(directory)
    }

    /// Returns a builder in which every chat shares the session `main`.
    fn builder(&self, channels: &[&Arc<FakeChannel>]) -> ListenerBuilder {
        self.per_chat_builder(channels).session("main")
    }

    fn per_chat_builder(&self, channels: &[&Arc<FakeChannel>]) -> ListenerBuilder {
        let backoff = BackoffConfig { initial_delay: TICK, max_delay: TICK * 10, ..BackoffConfig::default() };
        let policy = ChannelPolicy::allow_from(["*"]).with_notices(true);
        let builder = Listener::builder(self.store.clone(), Dispatcher::default())
            .backoff(backoff)
            .shutdown_timeout(TEST_TIMEOUT);
        channels.iter().fold(builder, |builder, &channel| builder.channel(channel.clone(), policy.clone()))
    }

    async fn start(&self, channels: &[&Arc<FakeChannel>]) -> Listener {
        self.builder(channels).start().await.unwrap()
    }

    /// Lists every item, oldest first.
    async fn list_items(&self) -> Vec<InboxItem> {
        let items = self.store.list_items(InboxFilter { limit: u32::MAX, ..InboxFilter::default() }).await.unwrap();
        items.into_iter().rev().collect()
    }

    async fn list_states(&self) -> Vec<ItemState> {
        self.list_items().await.iter().map(|item| item.state).collect()
    }

    async fn wait_for_states(&self, expected: &[ItemState]) {
        wait_until(async || self.list_states().await == expected).await;
    }

    async fn list_sends(&self) -> Vec<SendRecord> {
        self.store.list_sends(SendFilter::default()).await.unwrap()
    }

    async fn list_turns(&self) -> Vec<Turn> {
        self.store.read_history("main").await.unwrap().rows.iter().map(|row| row.turn.clone()).collect()
    }

    /// Runs SQL as another process would.
    fn execute_sql(&self, sql: &str) {
        rusqlite::Connection::open(self.path()).unwrap().execute_batch(sql).unwrap();
    }
}

fn create_message(id: &str) -> Message {
    let conversation_id = "chat-1".into();
    let sender_id = "sender-1".into();
    Message { id: id.into(), conversation_id, sender_id, text: format!("hello {id}"), ..Message::default() }
}

fn create_batch(ids: &[&str]) -> Batch {
    Batch { entries: ids.iter().map(|id| Entry::Message(create_message(id))).collect(), cursor: None }
}

fn create_call(name: &str, arguments: serde_json::Value) -> ToolCall {
    ToolCall { id: "call-1".into(), name: name.into(), arguments: arguments.to_string() }
}

fn create_send_call(channel: &str, text: &str) -> ToolCall {
    create_call("channel_send", serde_json::json!({"channel": channel, "destination": "chat-1", "text": text}))
}

fn spawn_agent(listener: &Listener, agent: Arc<dyn Agent>) -> JoinHandle<Result<(), ListenError>> {
    let listener = listener.clone();
    tokio::spawn(async move { listener.run(agent).await })
}

async fn start_next_run(listener: &Listener) -> ActiveRun {
    with_timeout(listener.claim()).await.unwrap().start().await
}

async fn stop_listener(listener: Listener) {
    listener.stop();
    with_timeout(listener.closed()).await.unwrap();
}

async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TEST_TIMEOUT, future).await.expect("timed out")
}

async fn wait_until(condition: impl AsyncFn() -> bool) {
    with_timeout(async {
        while !condition().await {
            tokio::time::sleep(TICK).await;
        }
    })
    .await;
}
