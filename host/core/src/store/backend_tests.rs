//! The tests that every [`StoreBackend`](crate::StoreBackend) must pass. Generate them with [`run_backend_tests!`].

#![expect(missing_docs, reason = "each public function is a test, which its name describes")]

use std::{assert_matches, collections::HashSet, sync::Arc, time::Duration};

use super::*;
use crate::{contract::*, model::*, redact::CredentialGuard, util::Secret};

/// Generates one `#[tokio::test]` for each test of the contract.
///
/// `$create_store` is evaluated for each test, to an empty store and a value that is kept alive for the duration of the test.
#[macro_export]
macro_rules! run_backend_tests {
    ($create_store:expr) => {
        $crate::run_backend_tests!($create_store;
            admission_deduplicates_and_commits_the_cursor,
            admission_limits_apply_to_whole_batches_and_each_chat_counts_up_to_a_cap,
            chats_switch_sessions_in_batch_order,
            claims_rotate_over_channels_and_chats_and_are_serial_in_a_session,
            one_chat_runs_a_bounded_number_of_sessions,
            a_delayed_item_blocks_only_its_session,
            an_ended_lease_fences_every_write_and_its_items_are_orphaned,
            a_finished_claim_is_fenced,
            draft_id_reaches_the_next_claim_unless_a_send_began,
            an_unanswered_item_is_claimed_only_with_a_scheduled_resend,
            an_approval_takes_one_decision_from_its_own_chat,
            a_due_notice_is_taken_once,
            a_held_item_takes_its_continuations_until_it_is_claimed,
            a_disk_quota_counts_items_and_transcripts_until_they_are_deleted,
            items_move_from_a_shared_session_to_their_chats,
            a_stop_marks_running_input_or_else_discards_the_oldest_queued,
            denied_senders_are_bounded_and_never_replace_an_admission,
            a_pairing_code_is_redeemed_once_in_its_scope_before_it_expires,
            the_webhook_backlog_is_ordered_and_bounded,
            a_delivery_needs_its_call_in_the_transcript,
            a_blob_is_shared_and_is_deleted_with_its_last_reference,
            masking_rewrites_a_session_s_stored_text,
            pruning_deletes_old_runs_and_idle_sessions
        );
    };
    ($create_store:expr; $($name:ident),+) => {$(
        #[tokio::test]
        async fn $name() {
            let (store, _guard) = $create_store;
            $crate::backend_tests::$name(store).await;
        }
    )+};
}

const UNLIMITED: AdmissionLimits =
    AdmissionLimits { total_load: usize::MAX, channel_load: usize::MAX, channel_items: usize::MAX };

/// A host with a lease, and the channels `a` and `b`.
struct TestHost {
    store: Store,
    id: HostId,
}

impl TestHost {
    async fn start(store: &Store) -> Self {
        Self { id: store.acquire_lease().await.unwrap(), store: store.clone() }
    }

    async fn build_admission(&self, channel: &str, items: Vec<NewInboxItem>) -> Admission {
        let channel = parse_name(channel);
        let account = self.store.get_or_create_account(&channel, "bot").await.unwrap();
        Admission {
            host: self.id,
            channel,
            account,
            items,
            rejects: Vec::new(),
            cursor: None,
            limits: UNLIMITED,
            disk_quota: u64::MAX,
        }
    }

    async fn admit_items(&self, channel: &str, items: Vec<NewInboxItem>) -> Vec<AdmittedItem> {
        let admitted = self.store.admit_batch(self.build_admission(channel, items).await.into()).await;
        admitted.unwrap().into_iter().flatten().collect()
    }

    /// Admits a message for each `(conversation id, message id)`.
    async fn admit_messages(&self, channel: &str, messages: &[(&str, &str)]) -> Vec<AdmittedItem> {
        let items = messages.iter().map(|(chat, id)| create_item(chat, id, SessionSelector::Attached));
        self.admit_items(channel, items.collect()).await
    }

    fn build_request(&self, limit: usize) -> ClaimRequest {
        ClaimRequest {
            host: self.id,
            limit,
            channels: Arc::new(["a", "b"].map(parse_name).into()),
            excluded_channels: Vec::new(),
            max_runs_per_chat: 2,
            assume_side_effects: false,
            only_host_tasks: false,
        }
    }

    async fn claim_items(&self, limit: usize) -> Vec<ClaimedItem> {
        self.store.claim_next(self.build_request(limit)).await.unwrap().items
    }

    async fn claim_item(&self) -> ClaimedItem {
        self.claim_items(1).await.pop().unwrap()
    }

    async fn complete_item(&self, claimed: &ClaimedItem, turns: Vec<Turn>) {
        let mut result = ClaimResult::new(claimed, ItemState::Done, "");
        for (id, turn) in (claimed.session.context_rows.end.0..).zip(turns) {
            let (row, blobs) = StoredRow::split(Row::new(RowId(id), turn));
            result.progress.rows.push(row);
            result.progress.blobs.extend(blobs);
        }
        self.store.finish_claim(&claimed.token, result).await.unwrap();
    }

    async fn delete_session(&self, id: &SessionId) {
        for change in [SessionChange::Trash, SessionChange::Delete] {
            self.store.change_session(id, change).await.unwrap();
        }
    }
}

fn parse_name(name: &str) -> ChannelName {
    name.parse().unwrap()
}

fn create_chat(conversation_id: &str) -> Chat {
    Chat { channel: parse_name("a"), conversation_id: conversation_id.into() }
}

fn create_item(conversation_id: &str, id: &str, selector: SessionSelector) -> NewInboxItem {
    let message =
        Message { id: id.into(), conversation_id: conversation_id.into(), text: id.into(), ..Message::default() };
    NewInboxItem {
        message_id: id.into(),
        entry_json: serde_json::to_string(&Entry::Message(message)).unwrap(),
        task: Task::Chat,
        target: SessionTarget::Chat { conversation_id: conversation_id.into(), selector, title: id.into() },
        hold: None,
    }
}

fn create_send() -> NewSend {
    let [destination, action, text] = ["1", "", "hi"].map(String::from);
    NewSend { run_id: RunId::default(), channel: parse_name("a"), destination, action, text }
}

fn create_file() -> File {
    File { filename: "a.png".into(), media_type: "image/png".into(), bytes: "pixels".into() }
}

fn list_ids(items: &[ClaimedItem]) -> Vec<i64> {
    items.iter().map(|claimed| claimed.item.id.0).collect()
}

pub async fn admission_deduplicates_and_commits_the_cursor(store: Store) {
    let host = TestHost::start(&store).await;
    let items = ["1", "2", "1"].map(|id| create_item("chat", id, SessionSelector::Attached)).into();
    let admission = Arc::new(Admission { cursor: Some("2".into()), ..host.build_admission("a", items).await });
    assert_matches!(store.admit_batch(admission.clone()).await, Err(StoreError::LeaseLost));
    assert!(store.acquire_channel_lease(host.id, &admission.channel).await.unwrap());
    let mut events = store.subscribe();
    assert_matches!(store.admit_batch(admission.clone()).await.unwrap()[..], [Some(_), Some(_), None]);
    assert_eq!(events.recv().await, Ok(StoreEvent::InboxChanged));
    assert_eq!(store.get_cursor(admission.account).await.unwrap().as_deref(), Some("2"));
    assert_eq!(host.admit_messages("b", &[("chat", "1")]).await.len(), 1);
}

pub async fn admission_limits_apply_to_whole_batches_and_each_chat_counts_up_to_a_cap(store: Store) {
    let host = TestHost::start(&store).await;
    let limits = AdmissionLimits { total_load: MAX_LOAD_PER_CHAT + 1, channel_load: 1, channel_items: usize::MAX };
    let admit = async |channel, chat: &str, count, limits| {
        let items = (0..count).map(|index| create_item(chat, &format!("{chat}-{index}"), SessionSelector::Attached));
        store
            .admit_batch(Admission { limits, ..host.build_admission(channel, items.collect()).await }.into())
            .await
            .is_ok()
    };
    assert!(admit("a", "flood", MAX_LOAD_PER_CHAT * 3, limits).await);
    assert!(!admit("a", "quiet", 1, AdmissionLimits { channel_items: MAX_LOAD_PER_CHAT * 3, ..limits }).await);
    assert!(admit("a", "quiet", 1, limits).await);
    assert!(!admit("a", "third", 1, limits).await && admit("a", "cursor only", 0, limits).await);
    assert!(admit("b", "first", 1, limits).await && !admit("b", "second", 1, limits).await);
}

pub async fn chats_switch_sessions_in_batch_order(store: Store) {
    let host = TestHost::start(&store).await;
    let select_named = |name: &str| SessionSelector::Named { name: name.into(), fallback: Task::Answer("no".into()) };
    let items = vec![
        create_item("1", "first", SessionSelector::Attached),
        create_item("1", "work", SessionSelector::New("new".into())),
        create_item("1", "in work", SessionSelector::Attached),
        create_item("1", "back", select_named("FIRST")),
        create_item("2", "steal", select_named("new")),
    ];
    let sessions: Vec<_> = host.admit_items("a", items).await.into_iter().map(|item| item.session).collect();
    assert_eq!(sessions[..4], [sessions[0].clone(), "new".into(), "new".into(), sessions[0].clone()]);
    let session = store.get_session(&sessions[4]).await.unwrap();
    assert_eq!((session.kind, session.owner), (SessionKind::Chat, Some(create_chat("2"))));
    assert_eq!(host.claim_items(2).await[1].task, Task::Answer("no".into()));
    assert_eq!(store.list_chat_sessions(create_chat("1"), 9).await.unwrap().len(), 2);
}

pub async fn claims_rotate_over_channels_and_chats_and_are_serial_in_a_session(store: Store) {
    let host = TestHost::start(&store).await;
    host.admit_messages("a", &[("s", "1"), ("s", "2"), ("s", "3"), ("t", "4")]).await;
    host.admit_messages("b", &[("s", "5"), ("s", "6")]).await;
    let excluded = ClaimRequest { excluded_channels: ["a", "b"].map(parse_name).into(), ..host.build_request(9) };
    assert!(store.claim_next(excluded).await.unwrap().items.is_empty());
    for expected in [&[1, 5, 4][..], &[6, 2], &[3], &[]] {
        let items = host.claim_items(9).await;
        assert_eq!(list_ids(&items), expected);
        for claimed in &items {
            host.complete_item(claimed, Vec::new()).await;
        }
    }
}

pub async fn one_chat_runs_a_bounded_number_of_sessions(store: Store) {
    let host = TestHost::start(&store).await;
    host.admit_items("a", ["1", "2", "3"].map(|id| create_item("flood", id, SessionSelector::New(id.into()))).into())
        .await;
    host.admit_messages("a", &[("quiet", "4")]).await;
    assert_eq!(list_ids(&host.claim_items(9).await), [1, 4, 2]);
}

pub async fn a_delayed_item_blocks_only_its_session(store: Store) {
    let host = TestHost::start(&store).await;
    host.admit_messages("a", &[("s", "1"), ("s", "2"), ("t", "3")]).await;
    let claimed = host.claim_item().await;
    let retry = RetryState { failure_count: 1, crash_count: 2, ..claimed.retry };
    let result =
        ClaimResult { delay: Some(Duration::from_secs(3600)), retry, ..ClaimResult::requeue(&claimed, "outage") };
    store.finish_claim(&claimed.token, result).await.unwrap();
    assert_eq!(list_ids(&host.claim_items(9).await), [3]);
    assert!(store.claim_next(host.build_request(9)).await.unwrap().next_due.is_some());
    store.clear_delays().await.unwrap();
    let claimed = host.claim_item().await;
    assert_eq!((claimed.item.id, claimed.item.attempts, claimed.retry), (ItemId(1), 2, retry));
}

pub async fn an_ended_lease_fences_every_write_and_its_items_are_orphaned(store: Store) {
    let old = TestHost::start(&store).await;
    old.admit_messages("a", &[("s", "1"), ("t", "2"), ("u", "3")]).await;
    let claimed = old.claim_items(2).await;
    store.begin_send(create_send(), Some((&claimed[0].token, RunProgress::default()))).await.unwrap();
    store.release_lease(old.id);

    let new = TestHost::start(&store).await;
    let token = &claimed[1].token;
    assert_matches!(store.renew_lease(old.id).await, Err(StoreError::LeaseLost));
    assert_matches!(store.claim_next(old.build_request(1)).await, Err(StoreError::LeaseLost));
    assert_matches!(
        store.admit_batch(old.build_admission("a", Vec::new()).await.into()).await,
        Err(StoreError::LeaseLost)
    );
    assert_matches!(
        store.begin_send(create_send(), Some((token, RunProgress::default()))).await,
        Err(StoreError::LeaseLost)
    );
    assert_matches!(store.finish_claim(token, ClaimResult::requeue(&claimed[1], "")).await, Err(StoreError::LeaseLost));
    let mut orphans = store.claim_orphaned(new.id).await.unwrap();
    orphans.sort_by_key(|orphan| orphan.item.id);
    assert_eq!(Vec::from_iter(orphans.iter().map(|orphan| orphan.has_side_effects)), [true, false]);
    store.finish_claim(&orphans[1].token, ClaimResult::requeue(&orphans[1], "")).await.unwrap();
    assert_eq!(HashSet::from_iter(list_ids(&new.claim_items(9).await)), HashSet::from([2, 3]));
}

pub async fn draft_id_reaches_the_next_claim_unless_a_send_began(store: Store) {
    let host = TestHost::start(&store).await;
    host.admit_messages("a", &[("s", "1")]).await;
    let claim_again = async |claimed: &ClaimedItem| {
        store.finish_claim(&claimed.token, ClaimResult::requeue(claimed, "")).await.unwrap();
        host.claim_item().await
    };
    let first = host.claim_item().await;
    store.save_draft_id(&first.token, "7".into()).await.unwrap();
    let second = claim_again(&first).await;
    assert_eq!(second.stale_draft_id.as_deref(), Some("7"));
    let third = claim_again(&second).await;
    assert_eq!(third.stale_draft_id, None);

    store.save_draft_id(&third.token, "8".into()).await.unwrap();
    store.begin_send(create_send(), Some((&third.token, RunProgress::default()))).await.unwrap();
    store.save_draft_id(&third.token, "9".into()).await.unwrap();
    assert_eq!(claim_again(&third).await.stale_draft_id, None);
}

pub async fn a_finished_claim_is_fenced(store: Store) {
    let host = TestHost::start(&store).await;
    host.admit_messages("a", &[("s", "1")]).await;
    let first = host.claim_item().await;
    store.finish_claim(&first.token, ClaimResult::requeue(&first, "")).await.unwrap();
    let second = host.claim_item().await;
    assert_matches!(store.save_progress(&first.token, RunProgress::default()).await, Err(StoreError::LeaseLost));
    store.save_progress(&second.token, RunProgress::default()).await.unwrap();
}

pub async fn an_unanswered_item_is_claimed_only_with_a_scheduled_resend(store: Store) {
    let host = TestHost::start(&store).await;
    host.admit_messages("a", &[("s", "1")]).await;
    let claimed = host.claim_item().await;
    let blob = Blob::new("pixels".into());
    let message = Outbound { files: vec![File::default()], ..Outbound::text("s", "hi") };
    let mut result = ClaimResult::new(&claimed, ItemState::Unanswered, "");
    result.undelivered.push(UndeliveredMessage { channel: parse_name("a"), message, files: vec![blob.to_ref()] });
    result.progress.blobs.push(blob.clone());
    store.finish_claim(&claimed.token, result.clone()).await.unwrap();
    assert!(host.claim_items(1).await.is_empty());

    store.change_item(claimed.item.id, ItemChange::Resend).await.unwrap();
    let claimed = host.claim_item().await;
    assert_eq!(claimed.item.undelivered, result.undelivered);
    assert_eq!(store.load_blobs(vec![blob.id.clone()]).await.unwrap()[&blob.id], "pixels");
    store.finish_claim(&claimed.token, ClaimResult::new(&claimed, ItemState::Failed, "")).await.unwrap();
    assert_eq!(store.change_item(claimed.item.id, ItemChange::Retry).await.unwrap().undelivered, []);
    assert!(store.load_blobs(vec![blob.id]).await.unwrap().is_empty());
    assert_matches!(store.change_item(claimed.item.id, ItemChange::Resend).await, Err(StoreError::WrongState { .. }));
}

pub async fn an_approval_takes_one_decision_from_its_own_chat(store: Store) {
    let host = TestHost::start(&store).await;
    host.admit_messages("a", &[("s", "1")]).await;
    let claimed = host.claim_item().await;
    for (id, chat) in [("for chat", Some(create_chat("s"))), ("for operator", None)] {
        let approval = Approval {
            id: id.into(),
            session_id: claimed.item.session.clone(),
            run_id: RunId::default(),
            call_id: String::new(),
            tool_name: String::new(),
            arguments: Default::default(),
            chat,
            expires_at: std::time::UNIX_EPOCH,
        };
        store.create_approval(&claimed.token, approval).await.unwrap();
    }
    let mut events = store.subscribe();
    let decide = async |id, chat, allow| store.decide_approval(id, Some(create_chat(chat)), allow).await.unwrap();
    assert!(!decide("for operator", "s", true).await && !decide("for chat", "t", true).await);
    assert!(decide("for chat", "s", false).await && !decide("for chat", "s", true).await);
    assert_eq!(events.recv().await, Ok(StoreEvent::ApprovalDecided("for chat".into())));
    assert!(store.is_approval_decided("for chat").await.unwrap());
    assert_eq!(store.take_approval("for chat").await.unwrap(), Some(false));
    assert_eq!(store.list_approvals().await.unwrap().len(), 1);
    host.complete_item(&claimed, Vec::new()).await;
    assert!(!store.decide_approval("for operator", None, true).await.unwrap());
}

pub async fn a_due_notice_is_taken_once(store: Store) {
    let host = TestHost::start(&store).await;
    host.admit_messages("a", &[("s", "1")]).await;
    let count_notices = async |after| store.list_due_notices(ItemId(after), 9).await.unwrap().len();
    let take_notices = async || store.take_due_notices(vec![ItemId(1)]).await.unwrap().len();
    store.flag_overdue_items(Duration::from_secs(3600)).await.unwrap();
    assert_eq!((count_notices(0).await, take_notices().await), (0, 0));
    store.flag_overdue_items(Duration::ZERO).await.unwrap();
    assert_eq!((count_notices(0).await, count_notices(1).await, take_notices().await), (1, 0, 1));
    store.flag_overdue_items(Duration::ZERO).await.unwrap();
    assert_eq!((take_notices().await, host.claim_item().await.retry.notice), (0, NoticeState::DelayReported));
}

pub async fn a_held_item_takes_its_continuations_until_it_is_claimed(store: Store) {
    let host = TestHost::start(&store).await;
    let create_part = |id: &str, hold| {
        let metadata = [("group_id".to_owned(), "album".into())].into_iter().collect();
        let message = Message { id: id.into(), text: id.into(), metadata, ..Message::default() };
        let entry_json = serde_json::to_string(&Entry::Message(message)).unwrap();
        NewInboxItem { entry_json, hold: Some(hold), ..create_item("s", id, SessionSelector::Attached) }
    };
    let hour = Duration::from_secs(3600);
    let first = host.admit_items("a", vec![create_part("1", hour), create_part("2", hour)]).await;
    assert!(first[0] == first[1] && host.claim_items(1).await.is_empty());
    assert_eq!(host.admit_items("a", vec![create_part("2", hour), create_part("3", Duration::ZERO)]).await, first[..1]);
    assert_matches!(host.claim_item().await.item.entry, Entry::Message(message) if message.text == "1\n2\n3");
    assert_ne!(host.admit_items("a", vec![create_part("4", hour)]).await, first[..1]);
}

pub async fn a_disk_quota_counts_items_and_transcripts_until_they_are_deleted(store: Store) {
    let host = TestHost::start(&store).await;
    let admit = async |channel, id| {
        let admission = host.build_admission(channel, vec![create_item("s", id, SessionSelector::Attached)]).await;
        store.admit_batch(Admission { disk_quota: 10_000, ..admission }.into()).await
    };
    admit("a", "1").await.unwrap();
    let claimed = host.claim_item().await;
    assert!((1..1000).contains(&claimed.channel_stored_bytes));
    let image = File { bytes: vec![7; 10_000].into(), ..File::default() };
    host.complete_item(&claimed, vec![Turn::User(vec![Part::Image(image)])]).await;
    assert_matches!(admit("a", "2").await, Err(StoreError::QuotaExceeded { .. }));
    for change in [SessionChange::Trash, SessionChange::Delete] {
        store.change_session(&claimed.item.session, change).await.unwrap();
    }
    admit("a", "2").await.unwrap();
    assert_eq!(host.claim_item().await.channel_stored_bytes, claimed.channel_stored_bytes);
}

pub async fn items_move_from_a_shared_session_to_their_chats(store: Store) {
    let host = TestHost::start(&store).await;
    let items = [("s", "1"), ("t", "2")].map(|(chat, id)| NewInboxItem {
        target: SessionTarget::Shared("main".into()),
        ..create_item(chat, id, SessionSelector::Attached)
    });
    host.admit_items("a", items.into()).await;
    store.move_items_to_chat_sessions().await.unwrap();
    let owners = Vec::from_iter(host.claim_items(9).await.into_iter().map(|claimed| claimed.session.owner));
    assert_eq!(owners, [Some(create_chat("s")), Some(create_chat("t"))]);
}

pub async fn the_webhook_backlog_is_ordered_and_bounded(store: Store) {
    let channel = parse_name("a");
    let limits = WebhookBacklogLimits { request_count: 2, total_bytes: 8 };
    let push = async |body: &'static str| {
        let request = WebhookRequest { headers: vec![("k".into(), "v".into())], body: body.into() };
        store.store_webhook(&channel, request, limits).await.is_ok()
    };
    assert!(push("1").await && !push("too long").await && push("2").await && !push("").await);
    for expected in ["1", "2"] {
        let (id, request) = store.peek_webhook(&channel).await.unwrap().unwrap();
        assert_eq!((request.body, request.headers.len()), (expected.into(), 1));
        store.delete_webhook(id).await.unwrap();
    }
    assert!(store.peek_webhook(&channel).await.unwrap().is_none());
}

pub async fn a_delivery_needs_its_call_in_the_transcript(store: Store) {
    let host = TestHost::start(&store).await;
    let session = host.admit_messages("a", &[("s", "1")]).await.remove(0).session;
    let call = ToolCall::new(SEND_TOOL, "{}");
    host.complete_item(
        &host.claim_item().await,
        vec![Turn::Assistant { text: String::new(), calls: vec![call.clone()] }],
    )
    .await;
    let origin = CallOrigin {
        session_id: session.clone(),
        run_id: RunId::default(),
        call_id: call.id,
        tool_name: call.name,
        anchor: RowId(1),
        position: 0,
    };
    let deliver = async |origin| {
        let files = vec![create_file().into()];
        let delivery = NewDelivery {
            id: "id".into(),
            origin,
            channel: parse_name("a"),
            format: Format::Plain,
            text: "hi".into(),
            files,
        };
        store.create_delivery(delivery).await
    };
    for wrong_origin in [
        CallOrigin { anchor: RowId(2), ..origin.clone() },
        CallOrigin { position: 1, ..origin.clone() },
        CallOrigin { call_id: "other".into(), ..origin.clone() },
    ] {
        assert_matches!(deliver(wrong_origin).await, Err(StoreError::NoAnchor));
    }
    let receipt = deliver(origin).await.unwrap();
    assert_eq!(store.read_asset(&session, "id", &receipt.assets[0].id).await.unwrap(), create_file());
    host.delete_session(&session).await;
    assert_eq!(store.find_delivery("id").await.unwrap(), None);
    assert!(store.load_blobs(vec![Blob::new(create_file().bytes).id]).await.unwrap().is_empty());
}

pub async fn a_blob_is_shared_and_is_deleted_with_its_last_reference(store: Store) {
    let host = TestHost::start(&store).await;
    let items = host.admit_messages("a", &[("s", "1"), ("t", "2")]).await;
    for claimed in host.claim_items(2).await {
        host.complete_item(&claimed, vec![Turn::User(vec![Part::Image(create_file())])]).await;
    }
    let file = store.load_history(&items[0].session).await.unwrap().rows.remove(0).files.remove(0);
    assert_eq!(store.get_session_state(&items[1].session).await.unwrap().context_file_bytes, file.size);
    for (item, expected_count) in items.iter().zip([1, 0]) {
        host.delete_session(&item.session).await;
        assert_eq!(store.load_blobs(vec![file.id.clone()]).await.unwrap().len(), expected_count);
    }
}

pub async fn masking_rewrites_a_session_s_stored_text(store: Store) {
    let host = TestHost::start(&store).await;
    let secret = "Key-1".repeat(4);
    let item = create_item("s", &format!("use {secret}"), SessionSelector::Attached);
    let session = host.admit_items("a", vec![NewInboxItem { message_id: "1".into(), ..item }]).await.remove(0).session;
    host.complete_item(&host.claim_item().await, vec![Turn::User(vec![Part::Text(secret.clone())])]).await;
    store.mask_session(&session, CredentialGuard::new([&Secret::new(&secret)])).await.unwrap();
    let stored =
        format!("{:?}", (store.get_conversation(&session, Page::default()).await, store.get_item(ItemId(1)).await));
    assert!(!stored.contains(&secret) && stored.contains("use ****"), "{stored}");
}

pub async fn pruning_deletes_old_runs_and_idle_sessions(store: Store) {
    let host = TestHost::start(&store).await;
    let items = host.admit_messages("a", &[("idle", "1"), ("waiting", "2"), ("waiting", "3")]).await;
    for claimed in host.claim_items(2).await {
        host.complete_item(&claimed, vec![Turn::User(vec![Part::Text("old".into())])]).await;
    }
    let count_rows = async |item: &AdmittedItem| store.load_history(&item.session).await.unwrap().rows.len();
    store.prune_sessions(Duration::from_secs(3600)).await.unwrap();
    assert_eq!(count_rows(&items[0]).await, 1);

    assert_eq!(store.prune_inbox(Duration::ZERO).await.unwrap().items, 2);
    store.prune_sessions(Duration::ZERO).await.unwrap();
    assert_matches!(store.get_session(&items[0].session).await, Err(StoreError::Session(SessionError::NotFound)));
    assert_eq!((count_rows(&items[1]).await, host.claim_item().await.session.context_rows), (0, RowId(2)..RowId(2)));
}

fn create_sender(connector: &str, id: &str) -> SenderInfo {
    SenderInfo::from_id(parse_name("a"), connector, id).unwrap()
}

async fn list_sender_ids(store: &Store, admitted: bool) -> Vec<String> {
    let records = store.list_senders(SenderFilter { channel: None, admitted: Some(admitted) }).await.unwrap();
    records.into_iter().map(|record| record.sender.id).collect()
}

pub async fn a_stop_marks_running_input_or_else_discards_the_oldest_queued(store: Store) {
    let host = TestHost::start(&store).await;
    let account = store.get_or_create_account(&parse_name("a"), "bot").await.unwrap();
    let stop_chat = async |message_id: &str, conversation_id| {
        let stop = Some(StopRequest {
            chat: create_chat(conversation_id),
            sender_id: String::new(),
            thread_id: String::new(),
            note: "note".into(),
        });
        let command = NewCommand { host: host.id, account, message_id: message_id.into(), stop };
        store.admit_command(command).await.unwrap().map(|sessions| sessions.len())
    };
    let admitted = host.admit_messages("a", &[("chat", "1"), ("chat", "2"), ("chat", "3")]).await;
    let running = host.claim_item().await;
    assert_eq!(stop_chat("4", "other").await, Some(0));
    let stop = Some(StopRequest {
        chat: create_chat("chat"),
        sender_id: "other".into(),
        thread_id: "other".into(),
        note: String::new(),
    });
    let command = NewCommand { host: host.id, account, message_id: "from another thread".into(), stop };
    assert_eq!(store.admit_command(command).await.unwrap(), Some(Vec::new()));
    assert_eq!(store.list_stopped_claims(host.id).await.unwrap(), []);

    let mut events = store.subscribe();
    assert_eq!(stop_chat("5", "chat").await, Some(1));
    while events.recv().await.unwrap() != StoreEvent::StopRequested {}
    assert_eq!(store.list_stopped_claims(host.id).await.unwrap(), std::slice::from_ref(&running.token));
    assert_eq!(stop_chat("5", "chat").await, None);
    assert_eq!(stop_chat("6", "chat").await, Some(1));
    let discarded = store.get_item(admitted[1].id).await.unwrap();
    assert_eq!((discarded.state, &*discarded.note), (ItemState::Discarded, "note"));

    store.finish_claim(&running.token, ClaimResult::requeue(&running, "")).await.unwrap();
    let requeued = host.claim_item().await;
    assert!(requeued.is_stopped);
    host.complete_item(&requeued, Vec::new()).await;
    let next = host.claim_item().await;
    assert_eq!((next.item.id, next.is_stopped), (admitted[2].id, false));
}

pub async fn denied_senders_are_bounded_and_never_replace_an_admission(store: Store) {
    let named_sender = SenderInfo { name: "name".into(), ..create_sender("x", "owner") };
    store.record_denied_senders(vec![named_sender.clone(), create_sender("x", "oldest")]).await.unwrap();
    let initial_revision = store.get_sender_revision().await.unwrap();
    assert_eq!(store.allow_sender(create_sender("x", "owner")).await.unwrap().sender, named_sender);
    let admitted_revision = store.get_sender_revision().await.unwrap();
    assert!(admitted_revision > initial_revision);

    let flood = (0..MAX_DENIED_SENDERS).map(|index| create_sender("x", &index.to_string()));
    store.record_denied_senders(flood.chain([named_sender]).collect()).await.unwrap();
    let denied_ids = list_sender_ids(&store, false).await;
    assert!(denied_ids.len() == MAX_DENIED_SENDERS && !denied_ids.contains(&"oldest".into()));
    assert_eq!(list_sender_ids(&store, true).await, ["owner"]);

    for (channel, id, expected) in [("b", "owner", false), ("a", "0", false), ("a", "owner", true)] {
        assert_eq!(store.revoke_sender(&parse_name(channel), id).await.unwrap(), expected, "{channel} {id}");
    }
    assert!(list_sender_ids(&store, true).await.is_empty());
    assert!(store.get_sender_revision().await.unwrap() > admitted_revision);
}

pub async fn a_pairing_code_is_redeemed_once_in_its_scope_before_it_expires(store: Store) {
    for (digest, lifetime) in [("valid", DEFAULT_PAIRING_LIFETIME), ("expired", Duration::ZERO)] {
        store.create_pairing_code(&parse_name("a"), "x", digest, lifetime).await.unwrap();
    }
    let initial_revision = store.get_sender_revision().await.unwrap();
    for (digest, sender) in [
        ("expired", create_sender("x", "1")),
        ("unknown", create_sender("x", "1")),
        ("valid", create_sender("y", "1")),
        ("valid", SenderInfo { channel: parse_name("b"), ..create_sender("x", "1") }),
    ] {
        assert!(!store.redeem_pairing_code(digest, sender.clone()).await.unwrap(), "{digest} {sender:?}");
    }
    let attempts = ["1", "2"].map(|id| store.redeem_pairing_code("valid", create_sender("x", id)));
    let results = futures_util::future::try_join_all(attempts).await.unwrap();
    assert_ne!(results[0], results[1]);
    let records = store.list_senders(SenderFilter::default()).await.unwrap();
    assert_matches!(records[..], [SenderRecord { state: SenderState::Paired, .. }]);
    assert!(store.get_sender_revision().await.unwrap() > initial_revision);
}
