//! The cursor, gaps, invitations and persistent conditions.

use std::assert_matches;

use chanbox::{Entry, ErrorKind, ReceiveError};
use chanbox_tests::{
    fake::FakeResponse,
    matrix::{
        BOT_ID, ROOM_ID, build_error, build_message, build_message_with, build_state_event, build_success,
        build_timeline,
    },
    sink::ListenTask,
};
use serde_json::{Value, json};

use super::open_channel;

fn get_texts(listen_task: &ListenTask) -> Vec<String> {
    listen_task.messages().into_iter().map(|message| message.text).collect()
}

fn build_limited_timeline(events: impl IntoIterator<Item = Value>) -> Value {
    let mut rooms = build_timeline(2, events);
    rooms["join"][ROOM_ID]["timeline"]["limited"] = true.into();
    rooms["join"][ROOM_ID]["timeline"]["prev_batch"] = "gap-end".into();
    rooms
}

fn build_page(events: &[Value], end: Option<&str>) -> FakeResponse {
    build_success(json!({ "chunk": events, "end": end }))
}

fn build_membership_event(membership: &str) -> Value {
    build_state_event("m.room.member", BOT_ID, json!({ "membership": membership }))
}

#[tokio::test]
async fn only_initial_sync_skips_history() {
    let (server, channel) = open_channel().await;
    server.push_sync(build_timeline(2, [build_message("history")]));
    server.queue_responses(
        "initial_sync",
        [build_success(json!({ "next_batch": "s1", "rooms": build_timeline(2, [build_message("history")]) }))],
    );
    let first = ListenTask::start(channel.clone(), None);
    server.wait_for_calls("sync", 1).await;
    let cursor = first.cursor();
    assert_eq!((first.entries(), cursor.as_deref()), (vec![], Some("s1")));
    drop(first);

    server.push_sync(build_timeline(2, [build_message("while down")]));
    let mut second = ListenTask::start(channel, cursor.as_deref());
    second.wait_for_entries(1).await;
    assert_eq!(get_texts(&second), ["while down"]);
}

#[tokio::test]
async fn gap_is_backfilled_in_order_before_cursor_advances() {
    let (server, channel) = open_channel().await;
    server.push_sync(build_limited_timeline([build_message("c")]));
    server.queue_responses("messages", [build_page(&[build_message("a")], Some("p1")), FakeResponse::Reset]);
    let mut failing_task = ListenTask::start(channel.clone(), Some("s0"));
    assert_eq!(failing_task.wait_for_result().await.unwrap_err().kind, ErrorKind::Failed);
    assert_eq!((get_texts(&failing_task), failing_task.cursor()), (vec!["a".into()], None));

    // An empty page is not the last.
    server.queue_responses(
        "messages",
        [
            build_page(&[build_message("a")], Some("p1")),
            build_page(&[], Some("p2")),
            build_page(&[build_message("b")], None),
        ],
    );
    let mut listen_task = ListenTask::start(channel, Some("s0"));
    listen_task.wait_for_entries(3).await;
    assert_eq!(get_texts(&listen_task), ["a", "b", "c"]);
    assert_eq!(listen_task.cursor().unwrap(), "s1");
    let ranges = server
        .get_calls("messages")
        .into_iter()
        .map(|call| ["dir", "from", "to"].map(|field| call.get_text(field).to_owned()));
    assert_eq!(Vec::from_iter(ranges.skip(2)), ["s0", "p1", "p2"].map(|from| ["f", from, "gap-end"]));
}

#[tokio::test]
async fn forbidden_gap_does_not_block_sync() {
    let (server, channel) = open_channel().await;
    server.push_sync(build_limited_timeline([build_message("a")]));
    server.queue_responses("messages", [build_error(403, "M_FORBIDDEN")]);
    let mut listen_task = ListenTask::start(channel, Some("s0"));
    listen_task.wait_for_entries(1).await;
    assert_eq!(listen_task.cursor().unwrap(), "s1");
}

#[tokio::test]
async fn unstored_batch_does_not_advance_cursor() {
    let (server, channel) = open_channel().await;
    server.push_sync(build_timeline(2, [build_message("a")]));
    let mut listen_task =
        ListenTask::start_with_verdicts(channel, Some("s0"), |_| Err(ReceiveError::Failed("the disk is full".into())));
    assert!(listen_task.wait_for_result().await.unwrap_err().message.contains("the disk is full"));
    assert_eq!(server.get_calls("sync").len(), 1);
}

#[tokio::test]
async fn undecodable_event_is_rejected_between_valid_events() {
    let (server, channel) = open_channel().await;
    server.push_sync(build_timeline(
        2,
        [build_message("a"), build_message_with("b", json!({ "body": 7 })), json!("no event"), build_message("c")],
    ));
    let mut listen_task = ListenTask::start(channel, Some("s0"));
    let entries = listen_task.wait_for_entries(4).await;
    assert_matches!(&entries[1..3], [Entry::Reject(reject), Entry::Reject(_)] if reject.id == "$b");
    assert_eq!(get_texts(&listen_task), ["a", "c"]);
}

#[tokio::test]
async fn new_room_is_read_from_invitation_or_join() {
    let (server, channel) = open_channel().await;
    let mut renamed = build_membership_event("join");
    renamed["unsigned"] = json!({ "prev_content": { "membership": "join" } });
    server.push_sync(build_timeline(
        2,
        [
            build_message("old"),
            build_membership_event("invite"),
            build_message("a"),
            build_membership_event("join"),
            build_message("b"),
        ],
    ));
    server.push_sync(build_timeline(2, [build_message("old"), build_membership_event("join"), build_message("c")]));
    server.push_sync(build_limited_timeline([build_membership_event("join"), build_message("e")]));
    server.queue_responses(
        "messages",
        [build_page(&[build_message("d"), build_membership_event("invite"), build_message("old")], Some("p1"))],
    );
    server.push_sync(build_timeline(2, [build_message("f"), renamed]));
    let listen_task = ListenTask::start(channel, Some("s0"));
    server.wait_for_calls("sync", 5).await;
    assert_eq!(get_texts(&listen_task), ["a", "b", "c", "d", "e", "f"]);
}

#[tokio::test]
async fn failed_join_is_reported_and_retried_without_blocking_other_rooms() {
    let (server, channel) = open_channel().await;
    server.queue_responses("join", [build_error(429, "M_LIMIT_EXCEEDED").with_header("retry-after", "0")]);
    server.push_sync(
        json!({ "invite": { "!new": { "invite_state": { "events": [build_membership_event("invite")] } } } }),
    );
    let listen_task = ListenTask::start(channel.clone(), Some("s0"));
    server.wait_for_calls("sync", 2).await;
    assert!(channel.health().conditions["unjoined"].contains("!new"));

    server.push_sync(build_timeline(2, [build_message("a")]));
    server.wait_for_calls("sync", 3).await;
    assert_eq!((get_texts(&listen_task), server.get_calls("join").len()), (vec!["a".into()], 2));
    assert!(channel.health().conditions.is_empty());
}

#[tokio::test]
async fn encrypted_room_is_reported_until_bot_leaves() {
    let (server, channel) = open_channel().await;
    server.push_sync(build_timeline(
        2,
        [build_state_event("m.room.encryption", "", json!({ "algorithm": "m.megolm.v1.aes-sha2" }))],
    ));
    let _listen_task = ListenTask::start(channel.clone(), Some("s0"));
    server.wait_for_calls("sync", 2).await;
    assert!(channel.health().conditions["encrypted"].contains(ROOM_ID));

    server.push_sync(json!({ "leave": { ROOM_ID: {} } }));
    server.wait_for_calls("sync", 3).await;
    assert!(channel.health().conditions.is_empty());
}

#[tokio::test]
async fn upgrade_is_followed_once_and_reported_until_bot_joins() {
    let (server, channel) = open_channel().await;
    server.queue_responses("join", [build_error(403, "M_FORBIDDEN")]);
    let tombstone = build_state_event("m.room.tombstone", "", json!({ "replacement_room": "!new" }));
    server.push_sync(build_timeline(2, [tombstone]));
    server.push_sync(build_timeline(2, []));
    let _listen_task = ListenTask::start(channel.clone(), Some("s0"));
    server.wait_for_calls("sync", 3).await;
    let [join] = &server.get_calls("join")[..] else { panic!("not one join") };
    assert!(join.path.ends_with("new") && join.get_text("via") == "matrix.test", "{join:?}");
    assert!(channel.health().conditions["replaced"].contains("!new"));

    server.push_sync(json!({ "join": { "!new": {} } }));
    server.wait_for_calls("sync", 4).await;
    assert!(channel.health().conditions.is_empty());
}

#[tokio::test]
async fn unknown_cursor_is_replaced_and_reported() {
    let (server, channel) = open_channel().await;
    server.queue_responses("sync", [build_error(400, "M_INVALID_PARAM")]);
    let _listen_task = ListenTask::start(channel.clone(), Some("from another server"));
    assert_eq!(server.wait_for_calls("sync", 2).await[1].get_text("since"), "s0");
    assert!(channel.health().conditions["cursor"].contains("may be missing"));
}

#[tokio::test]
async fn only_rejected_token_is_fatal() {
    let (server, channel) = open_channel().await;
    let cases = [
        (build_error(401, "M_UNKNOWN_TOKEN"), ErrorKind::Fatal),
        (build_error(401, "M_USER_LOCKED"), ErrorKind::Failed),
        (FakeResponse::new(401, "text/html", "A proxy's page"), ErrorKind::Failed),
        (build_error(502, "M_UNKNOWN"), ErrorKind::Failed),
    ];
    for (response, kind) in cases {
        server.queue_responses("sync", [response]);
        assert_eq!(ListenTask::start(channel.clone(), Some("s0")).wait_for_result().await.unwrap_err().kind, kind);
    }
}
