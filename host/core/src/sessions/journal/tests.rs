use std::{assert_matches, pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::poll;
use serde_json::{Value, json};

use super::prepared::resolve_failed_write;
use crate::*;

/// Submits one message.
struct SingleMessageChannel(ChannelName);

#[async_trait]
impl Channel for SingleMessageChannel {
    fn name(&self) -> &ChannelName {
        &self.0
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor { capabilities: [Capability::Receive].into(), ..Descriptor::default() }
    }

    async fn listen(&self, sink: Arc<dyn Sink>, _: Option<String>) -> Result<(), ChannelError> {
        let message = Message {
            id: "1".into(),
            conversation_id: "1".into(),
            sender_id: "1".into(),
            text: "hi".into(),
            ..Message::default()
        };
        sink.receive(Batch { entries: vec![Entry::Message(message)], cursor: None }, None).await.unwrap();
        Ok(())
    }
}

/// A real run in the session `main`, with a local channel that takes text and PNG files.
struct TestContext {
    run: ActiveRun,
    listener: Listener,
    journal: Journal,
    directory: tempfile::TempDir,
}

impl TestContext {
    async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        for (name, bytes) in [("a.png", "PNG a"), ("fake.png", "other"), ("b.txt", "text")] {
            std::fs::write(directory.path().join(name), bytes).unwrap();
        }
        let store = Store::open(directory.path().join("chanbox.db")).unwrap();
        let journal = Journal::new(store.clone());
        let content =
            serde_json::from_value(json!({"send": {"text": true, "file_media_types": ["image/png"]}})).unwrap();
        let web = LocalChannel::new(web_channel_name(), "The console", content, journal.clone())
            .with_file_check(|file| file.bytes.starts_with(b"PNG").then_some(()).ok_or_else(|| "not a PNG".into()));
        let dispatcher = Dispatcher::new(Some(Workspace::open(&directory).unwrap()));
        dispatcher.add_local(web).unwrap();
        let source = Arc::new(SingleMessageChannel("source".parse().unwrap()));
        let listener = Listener::builder(store, dispatcher).channel(source, ChannelPolicy::allow_from(["*"]));
        let listener = listener.session("main").start().await.unwrap();
        let run = listener.claim().await.unwrap().start().await;
        Self { run, listener, journal, directory }
    }

    async fn send(&self, extra: Value) -> Value {
        let mut arguments = json!({"channel": "builtin.web", "destination": "main", "text": "here"});
        arguments.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let call = ToolCall { id: "call".into(), name: "channel_send".into(), arguments: arguments.to_string() };
        serde_json::from_str(&self.run.call_tool(&call).await.unwrap().content).unwrap()
    }

    async fn list_receipts(&self) -> Vec<Receipt> {
        self.journal.history("main").await.unwrap().current
    }

    /// The origin of a call that is on disk, to stand for one that is still in progress.
    async fn create_origin(&self) -> Arc<CallOrigin> {
        self.send(json!({})).await;
        Arc::new(self.list_receipts().await.remove(0).origin)
    }

    fn prepare(&self, origin: &Arc<CallOrigin>) -> Result<PreparedDelivery, ChannelError> {
        let capabilities = SendCapabilities { text: true, ..SendCapabilities::default() };
        self.journal.prepare(
            &Invocation::new(origin),
            &web_channel_name(),
            &Outbound::text("main", "again"),
            &capabilities,
        )
    }
}

fn web_channel_name() -> ChannelName {
    "builtin.web".parse().unwrap()
}

#[tokio::test]
async fn a_delivery_is_anchored_announced_and_outlives_its_file_and_its_host() {
    let fixture = TestContext::start().await;
    let mut notices = fixture.journal.subscribe();
    let result = fixture.send(json!({"attachments": ["a.png"]})).await;
    std::fs::remove_file(fixture.directory.path().join("a.png")).unwrap();

    let journal = Journal::new(Store::attach(fixture.directory.path().join("chanbox.db")).unwrap());
    let [receipt] = &journal.history("main").await.unwrap().current[..] else { panic!("one delivery") };
    let asset = &receipt.assets[0];
    assert_eq!(result, json!({"outcome": "sent", "message_ids": [receipt.id], "metadata": {"asset_ids": [asset.id]}}));
    assert_eq!((receipt.origin.anchor, receipt.origin.run_id.as_str()), (RowId(2), fixture.run.run_id()));
    assert_eq!(notices.try_recv().unwrap(), receipt.to_notice());
    assert_eq!(journal.read_asset("main", &receipt.id, &asset.id).await.unwrap().bytes, "PNG a");
}

#[tokio::test]
async fn a_message_with_any_unsupported_part_delivers_nothing() {
    let fixture = TestContext::start().await;
    for (extra, reason) in [
        (json!({"attachments": ["a.png", "b.txt"]}), "does not send"),
        (json!({"attachments": ["a.png", "fake.png"]}), "not a PNG"),
        (json!({"destination": "other"}), "only to this session"),
        (json!({"thread_id": "1"}), "threads"),
        (json!({"reply_to": "1"}), "replies"),
    ] {
        let result = fixture.send(extra).await;
        assert!(result["error"].as_str().unwrap().contains(reason) && result["outcome"] == "not_sent", "{result}");
    }
    assert_eq!(fixture.list_receipts().await, []);
}

#[tokio::test]
async fn only_a_channel_send_call_that_is_in_progress_may_deliver() {
    let fixture = TestContext::start().await;
    let origin = fixture.create_origin().await;
    let context = fixture.listener.call_context();
    assert!(fixture.listener.dispatcher().send("builtin.web", Outbound::text("main", "hi"), &context).await.is_err());
    assert!(
        fixture.prepare(&Arc::new(CallOrigin { tool_name: "shell".into(), ..CallOrigin::clone(&origin) })).is_err()
    );

    let prepared = fixture.prepare(&origin).unwrap();
    let progress = prepared.progress();
    assert_eq!(progress.outcome(), DeliveryOutcome::Prepared);
    drop(origin);
    assert!(prepared.commit().await.is_err());
    assert_eq!((progress.outcome(), fixture.list_receipts().await.len()), (DeliveryOutcome::Failed, 1));
}

#[tokio::test]
async fn a_commit_that_is_dropped_or_cancelled_keeps_its_receipt() {
    let fixture = TestContext::start().await;
    let origin = fixture.create_origin().await;
    let mut notices = fixture.journal.subscribe();
    let prepared = fixture.prepare(&origin).unwrap();
    let id = prepared.id().to_owned();
    let progress = prepared.progress();
    let context = CallContext { invocation: Invocation::new(&origin), ..CallContext::default() };
    let mut send = pin!(fixture.listener.dispatcher().send("builtin.web", Outbound::text("main", "again"), &context));

    // Another connection holds the write lock, so both commits stay pending.
    let other = rusqlite::Connection::open(fixture.directory.path().join("chanbox.db")).unwrap();
    other.busy_timeout(Duration::from_secs(60)).and_then(|()| other.execute_batch("BEGIN IMMEDIATE")).unwrap();
    assert!(poll!(Box::pin(prepared.commit())).is_pending() && poll!(&mut send).is_pending());
    context.cancel.cancel();
    assert!(poll!(&mut send).is_pending() && progress.outcome() == DeliveryOutcome::Pending);
    other.execute_batch("ROLLBACK").unwrap();

    assert_ne!(send.await.unwrap().message_ids[0], id, "the same text is a delivery of its own");
    assert_eq!(notices.recv().await.unwrap().delivery_id, id);
    assert_matches!(progress.outcome(), DeliveryOutcome::Committed(receipt) if receipt.id == id);
}

#[tokio::test]
async fn a_commit_that_reports_a_failure_is_resolved_by_a_lookup() {
    let fixture = TestContext::start().await;
    fixture.send(json!({})).await;
    let id = fixture.list_receipts().await.remove(0).id;
    let store = fixture.listener.store();
    let resolve = |lookup| resolve_failed_write(&StoreError::DiskFull, lookup).map_err(|error| error.outcome);
    assert_eq!(resolve(store.find_delivery("missing").await), Err(Outcome::NotSent));
    assert_eq!(resolve(store.find_delivery(&id).await).unwrap().text, "here");
    assert_eq!(resolve(Err(StoreError::Closed)), Err(Outcome::Unknown));
}

#[tokio::test]
async fn a_file_that_cannot_be_written_rolls_back_the_text() {
    let fixture = TestContext::start().await;
    let fault = "CREATE TRIGGER fault BEFORE INSERT ON assets WHEN new.position = 1 BEGIN SELECT raise(FAIL, ''); END";
    rusqlite::Connection::open(fixture.directory.path().join("chanbox.db")).unwrap().execute_batch(fault).unwrap();
    assert_eq!(fixture.send(json!({"attachments": ["a.png", "a.png"]})).await["outcome"], "not_sent");
    assert_eq!(fixture.list_receipts().await, []);
}

#[tokio::test]
async fn history_is_split_where_the_context_starts() {
    let fixture = TestContext::start().await;
    for _ in 0..3 {
        fixture.send(json!({})).await;
    }
    let all = fixture.list_receipts().await;
    fixture.run.transcript().compact("notes".into(), Some(all[1].origin.anchor)).await.unwrap();
    let history = fixture.journal.history("main").await.unwrap();
    assert_eq!((&history.earlier[..], &history.current[..]), all.split_at(1));
}

#[tokio::test]
async fn trash_revokes_access_restore_returns_it_and_deletion_ends_it() {
    use SessionChange::{Delete, Restore, Trash};
    let fixture = TestContext::start().await;
    fixture.send(json!({"attachments": ["a.png"]})).await;
    let journal = &fixture.journal;
    let before = fixture.list_receipts().await;
    let read = |session| journal.read_asset(session, &before[0].id, &before[0].assets[0].id);
    fixture.listener.store().compact_history(&"other".into(), String::new(), RowId(0)).await.unwrap();
    assert_matches!(read("other").await, Err(StoreError::NoSuchAsset));
    let change = async |change| journal.store.change_session(&"main".into(), change).await;
    assert_matches!(change(Delete).await, Err(StoreError::Session(SessionError::NotInTrash)));

    assert_matches!(change(Trash).await, Err(StoreError::Session(SessionError::Busy)));

    let connection = rusqlite::Connection::open(fixture.directory.path().join("chanbox.db")).unwrap();
    connection.execute_batch("UPDATE sessions SET trashed = 1 WHERE id = 'main'").unwrap();
    assert_matches!(read("main").await, Err(StoreError::Session(SessionError::Trashed)));
    assert_matches!(journal.history("main").await, Err(StoreError::Session(SessionError::Trashed)));
    assert_eq!(fixture.send(json!({})).await["outcome"], "not_sent");

    change(Restore).await.unwrap();
    assert!(fixture.list_receipts().await == before && read("main").await.is_ok());

    fixture.run.finish(Ok(())).await;
    change(Trash).await.unwrap();
    change(Delete).await.unwrap();
    assert!(change(Restore).await.is_err() && read("main").await.is_err());
}
