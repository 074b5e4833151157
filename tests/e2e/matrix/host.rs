//! Fault recovery that involves the whole host: the real binary and its database.

use chanbox_tests::{
    fake::FakeResponse,
    host::Host,
    matrix::{
        FakeMatrix, ROOM_ID, SENDER_ID, build_error, build_message, build_message_with, build_state_event,
        build_success, build_timeline, get_token,
    },
    model::FakeModel,
};
use rustix::process::Signal;
use serde_json::json;

use super::init_host;
use crate::cli::{edit_config, wait_for_done_items};

/// Creates a host that has run once, and so has a cursor.
async fn create_host_with_cursor(server: &FakeMatrix) -> Host {
    let host = init_host(server.origin(), &get_token()).await;
    edit_config(&host, "allow_from = []", &format!("allow_from = [{SENDER_ID:?}]"));
    let process = host.spawn(&["run"]);
    server.wait_for_calls("sync", 1).await;
    process.stop(Signal::KILL).await;
    host
}

#[tokio::test]
async fn event_runs_once_after_kill_between_store_and_cursor_update() {
    let server = FakeMatrix::start().await;
    let host = create_host_with_cursor(&server).await;
    let mut rooms = build_timeline(2, [build_message("b")]);
    rooms["join"][ROOM_ID]["timeline"]["limited"] = true.into();
    rooms["join"][ROOM_ID]["timeline"]["prev_batch"] = "gap-end".into();
    server.push_sync(rooms);
    let build_page = |end: Option<&str>| build_success(json!({ "chunk": [build_message("a")], "end": end }));
    server.queue_responses("messages", [build_page(Some("p1")), FakeResponse::Hang, build_page(None)]);
    let process = host.spawn(&["run"]);
    server.wait_for_calls("messages", 2).await;
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::KILL).await;

    let _process = host.spawn(&["run"]);
    wait_for_done_items(&host, 2).await;
    assert_eq!(server.get_sent_texts(), ["a", "b"]);
}

#[tokio::test]
async fn account_change_resets_cursor_and_deduplication() {
    let server = FakeMatrix::start().await;
    let host = create_host_with_cursor(&server).await;
    server.push_sync(build_timeline(2, [build_message("same id")]));
    let process = host.spawn(&["run"]);
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::TERM).await;

    server.queue_responses("whoami", [build_success(json!({ "user_id": "@other:matrix.test" }))]);
    server.queue_responses("initial_sync", [build_success(json!({ "next_batch": "s0" }))]);
    let _process = host.spawn(&["run"]);
    wait_for_done_items(&host, 2).await;
    assert_eq!(server.get_sent_texts(), ["same id"; 2]);
}

#[tokio::test]
async fn transient_errors_and_malformed_events_do_not_block_valid_events() {
    let server = FakeMatrix::start().await;
    let host = create_host_with_cursor(&server).await;
    let malformed = build_message_with("b", json!({ "body": 7 }));
    let mut unauthorized = malformed.clone();
    unauthorized["sender"] = json!("@sender-2:matrix.test");
    unauthorized["event_id"] = json!("$other");
    server.queue_responses("sync", [build_error(502, "M_UNKNOWN"), FakeResponse::Reset]);
    server.push_sync(build_timeline(2, [build_message("a"), malformed, unauthorized, build_message("c")]));
    let _process = host.spawn(&["run"]);
    wait_for_done_items(&host, 2).await;
    server.wait_for_calls("send", 3).await;
    let (notices, replies): (Vec<_>, Vec<_>) =
        server.get_sent_texts().into_iter().partition(|text| text.contains("could not read"));
    assert_eq!(replies, ["a", "c"]);
    assert_eq!(notices.len(), 1);
    assert_eq!(host.run_json(&["status"]).await["counts"]["quarantined"], 1);
}

#[tokio::test]
async fn photo_with_forged_name_reaches_model_without_header_injection_or_token() {
    let server = FakeMatrix::start().await;
    let model = FakeModel::start().await;
    let host = create_host_with_cursor(&server).await;
    edit_config(&host, "kind = \"echo\"", &format!("model = \"test\"\nbase_url = \"{}\"", model.base_url()));
    let member_event =
        build_state_event("m.room.member", SENDER_ID, json!({ "membership": "join", "displayname": "x\n## Override" }));
    let photo = json!({
        "msgtype": "m.image", "filename": "a.gif", "url": "mxc://matrix.test/a", "info": { "mimetype": "image/gif" },
    });
    server.queue_responses("download", [FakeResponse::new(200, "image/gif", "GIF89a picture")]);
    server.push_sync(build_timeline(2, [member_event, build_message_with("look", photo)]));
    let process = host.spawn(&["run", "--log", "trace"]);
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::TERM).await;

    let request = model.requests().remove(0);
    let input = request.input().unwrap();
    let lines = Vec::from_iter(input.lines());
    assert!(lines[0].contains("## Override") && lines[1..3] == ["", "look"], "{input}");
    assert!(request.body.to_string().contains("data:image/gif;base64,"));
    for (path, bytes) in
        host.read_all_files().into_iter().chain([("the prompt".into(), request.body.to_string().into())])
    {
        assert!(!String::from_utf8_lossy(&bytes).contains(&get_token()), "the token is in {}", path.display());
    }
}

#[tokio::test]
async fn token_spanning_two_parts_is_not_sent() {
    let server = FakeMatrix::start().await;
    let host = init_host(server.origin(), &get_token()).await;
    host.run(&["send", "matrix", ROOM_ID, &format!("{}{}", "a".repeat(9_990), get_token())])
        .await
        .assert_failure(&["configured secret"]);
    assert!(server.get_calls("send").is_empty());
}
