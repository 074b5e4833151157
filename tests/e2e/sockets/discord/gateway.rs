//! The gateway's connection and sessions.

use std::{assert_matches, sync::atomic::Ordering::SeqCst, time::Duration};

use chanbox::{Entry, ErrorKind};
use chanbox_tests::discord::{DiscordState, FakeDiscord, ResumeBehavior, build_direct_message, build_guild_message};
use serde_json::{Value, json};

use super::{
    super::{
        get_texts,
        shared::{init_host, wait_for_status_error},
    },
    ChannelFixture, dispatch_button_press,
};
use crate::cli::wait_for_done_items;

const IDENTIFY: u64 = 2;
const RESUME: u64 = 6;

fn build_reconnect_frame() -> Value {
    json!({ "op": 7, "d": null })
}

fn get_handshake_opcodes(discord: &FakeDiscord) -> Vec<u64> {
    discord.get_handshake_frames().iter().map(|frame| frame["op"].as_u64().unwrap()).collect()
}

/// Requests a heartbeat, and returns its sequence number.
async fn request_heartbeat(fixture: &ChannelFixture) -> Value {
    let socket = fixture.wait_for_session(1).await;
    let frame_count = fixture.get_calls("frame").len();
    socket.send(json!({ "op": 1, "d": null }));
    fixture.wait_for_calls("frame", frame_count + 1).await.pop().unwrap().fields["d"].clone()
}

/// Opens a channel that sends a heartbeat only on request.
async fn open_without_periodic_heartbeats() -> ChannelFixture {
    let fixture = ChannelFixture::open().await;
    fixture.with_state(|state| state.gateway.heartbeat_interval_ms = 1 << 40);
    fixture
}

#[tokio::test]
async fn reconnect_resumes_at_issued_url_and_keeps_session() {
    let fixture = ChannelFixture::open().await;
    fixture.push_messages([build_direct_message(1, "before")]);
    let mut listen_task = fixture.listen(None);
    fixture.wait_for_session(1).await.send(build_reconnect_frame());
    fixture.push_messages([build_direct_message(2, "between")]);
    listen_task.wait_for_entries(2).await;
    assert_eq!(
        (get_texts(&listen_task.messages()), get_handshake_opcodes(&fixture)),
        (vec!["before", "between"], vec![IDENTIFY, RESUME])
    );
    assert_eq!(fixture.get_calls("socket")[1].path, "/resume/");
    assert_eq!(fixture.wait_for_calls("closed", 1).await[0].fields["code"], 4900);
}

#[tokio::test]
async fn heartbeat_advances_cursor_past_ignored_events() {
    let fixture = open_without_periodic_heartbeats().await;
    fixture.push_messages([build_guild_message(1, "chatter"), build_guild_message(2, "chatter")]);
    let listen_task = fixture.listen(None);
    assert_eq!(request_heartbeat(&fixture).await, 3);
    let cursor = listen_task.cursor();
    drop(listen_task);

    fixture.push_messages([build_direct_message(3, "missed")]);
    fixture.listen(cursor.as_deref()).wait_for_entries(1).await;
    assert_eq!(get_handshake_opcodes(&fixture), [IDENTIFY, RESUME]);
}

#[tokio::test]
async fn full_inbox_blocks_neither_heartbeats_nor_decisions_and_confirms_nothing() {
    let fixture = open_without_periodic_heartbeats().await;
    fixture.push_messages([build_direct_message(1, "one"), build_direct_message(2, "two")]);
    dispatch_button_press(&fixture, &json!("allow:1"));
    let (mut listen_task, is_full) = fixture.listen_with_full_inbox();
    assert_matches!(listen_task.wait_for_entries(1).await[..], [Entry::Decision(_)]);
    assert_eq!(request_heartbeat(&fixture).await, 1);

    is_full.store(false, SeqCst);
    listen_task.wait_for_entries(3).await;
    assert_eq!((get_texts(&listen_task.messages()), request_heartbeat(&fixture).await), (vec!["one", "two"], json!(4)));
}

#[tokio::test]
async fn unresponsive_socket_is_closed_resumed_and_reported() {
    let discord = FakeDiscord::start().await;
    discord.with_state(|state| state.gateway.heartbeat_interval_ms = 1000);
    let host = init_host::<DiscordState>(discord.origin(), &[]).await;
    let _process = host.spawn(&["run"]);
    let paused_socket = discord.wait_for_session(1).await;
    discord.with_state(|state| state.gateway.heartbeat_interval_ms = 41_250);
    paused_socket.set_paused(true);
    wait_for_status_error(&host, "heartbeat timed out").await;
    discord.wait_for_session(2).await;
    paused_socket.set_paused(false);
    discord.wait_for_calls("closed", 1).await;
    discord.push_messages([build_direct_message(1, "after")]);
    wait_for_done_items(&host, 1).await;
    assert_eq!(get_handshake_opcodes(&discord), [IDENTIFY, RESUME]);
}

#[tokio::test]
async fn repeated_resume_failures_return_errors_then_start_new_session() {
    for resume_behavior in [ResumeBehavior::Close(4000), ResumeBehavior::Reconnect] {
        let fixture = ChannelFixture::open().await;
        fixture.with_state(|state| state.gateway.resume_behavior = resume_behavior);
        let mut listen_task = fixture.listen(None);
        fixture.wait_for_session(1).await.send(build_reconnect_frame());
        let mut cursor = None;
        let mut error_count = 0;
        loop {
            tokio::select! {
                result = listen_task.wait_for_result() => assert_eq!(result.unwrap_err().kind, ErrorKind::Failed),
                () = fixture.wait_for_state("a new session", |state| state.gateway.remaining_session_starts == 998) => break,
            }
            error_count += 1;
            assert!(error_count <= 3, "{resume_behavior:?} never led to a new session");
            cursor = listen_task.cursor().or(cursor);
            listen_task = fixture.listen(cursor.as_deref());
        }
        assert!(error_count >= 2, "{resume_behavior:?} was retried with no backoff");
        assert_eq!(get_handshake_opcodes(&fixture), [IDENTIFY, RESUME, RESUME, RESUME, IDENTIFY]);
    }
}

#[tokio::test]
async fn invalidated_session_is_not_resumed() {
    for resume_behavior in [ResumeBehavior::Invalidate, ResumeBehavior::Close(4007), ResumeBehavior::Close(4009)] {
        let fixture = ChannelFixture::open().await;
        fixture.with_state(|state| state.gateway.resume_behavior = resume_behavior);
        let mut listen_task = fixture.listen(None);
        fixture.wait_for_session(1).await.send(build_reconnect_frame());
        listen_task.wait_for_result().await.unwrap_err();
        let _listen_task = fixture.listen(listen_task.cursor().as_deref());
        fixture.wait_for_session(2).await;
        assert_eq!(get_handshake_opcodes(&fixture), [IDENTIFY, RESUME, IDENTIFY], "{resume_behavior:?}");
    }
}

#[tokio::test]
async fn non_resumable_close_code_is_fatal_with_advice() {
    let fixture = ChannelFixture::open().await;
    for (round, (code, advice)) in
        [(4004, "token"), (4011, "shards"), (4014, "Message Content")].into_iter().enumerate()
    {
        let mut listen_task = fixture.listen(None);
        fixture.wait_for_session(round + 1).await.close(code);
        let error = listen_task.wait_for_result().await.unwrap_err();
        assert!(error.kind == ErrorKind::Fatal && error.message.contains(advice), "{error:?}");
    }
}

#[tokio::test]
async fn session_start_quota_keeps_a_reserve() {
    let fixture = ChannelFixture::open().await;
    fixture.with_state(|state| state.gateway.remaining_session_starts = 20);
    let error = fixture.listen(None).wait_for_result().await.unwrap_err();
    assert_eq!((error.retry_after, fixture.get_calls("socket").len()), (Some(Duration::from_secs(3600)), 0));
}

#[tokio::test]
async fn backlog_is_committed_in_batches_with_last_cursor() {
    let fixture = open_without_periodic_heartbeats().await;
    let texts = Vec::from_iter((1..=250).map(|number| number.to_string()));
    fixture.push_messages((1..).zip(&texts).map(|(number, text)| build_direct_message(number, text.as_str())));
    dispatch_button_press(&fixture, &json!("allow:1"));
    let (mut listen_task, is_full) = fixture.listen_with_full_inbox();
    listen_task.wait_for_entries(1).await;

    is_full.store(false, SeqCst);
    listen_task.wait_for_entries(251).await;
    assert_eq!(listen_task.batch_sizes(), [1, 100, 100, 50]);
    assert_eq!(get_texts(&listen_task.messages()), texts);
    // READY has sequence number 1.
    assert_eq!(serde_json::from_str::<Value>(&listen_task.cursor().unwrap()).unwrap()["seq"], 251);
}

#[tokio::test]
async fn burst_shares_commits_when_inbox_has_capacity() {
    let fixture = ChannelFixture::open().await;
    fixture.push_messages((1..=250).map(|number| build_direct_message(number, "text")));
    let mut listen_task = fixture.listen(None);
    listen_task.wait_for_entries(250).await;
    assert!(listen_task.batch_sizes().len() < 250);
}
