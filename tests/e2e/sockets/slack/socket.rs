//! Socket Mode's connection.

use std::{assert_matches, sync::atomic::Ordering::SeqCst};

use chanbox::{Entry, ErrorKind};
use chanbox_tests::slack::{FakeSlack, SlackState, build_channel_message, build_direct_message};
use serde_json::{Value, json};

use super::{
    super::{
        get_texts,
        shared::{init_host, wait_for_status_error},
    },
    ChannelFixture, build_button_press,
};
use crate::cli::wait_for_done_items;

fn build_disconnect_frame(reason: &str) -> Value {
    json!({ "type": "disconnect", "reason": reason })
}

#[tokio::test]
async fn full_inbox_defers_messages_and_acknowledgements_but_not_decisions() {
    let fixture = ChannelFixture::open().await;
    fixture.push_events([
        build_direct_message(1, "one"),
        build_direct_message(2, "two"),
        build_channel_message(3, "ignored"),
    ]);
    fixture.push_envelope("interactive", build_button_press(&json!("allow:1")));
    let (mut listen_task, is_full) = fixture.listen_with_full_inbox();
    assert_matches!(listen_task.wait_for_entries(1).await[..], [Entry::Decision(_)]);
    fixture.wait_for_calls("frame", 2).await;
    assert_eq!(fixture.with_state(|state| state.unacknowledged.len()), 2);

    is_full.store(false, SeqCst);
    fixture.wait_for_acknowledgements().await;
    assert_eq!(get_texts(&listen_task.messages()), ["one", "two"]);
}

#[tokio::test]
async fn refresh_opens_new_socket_and_repeated_refresh_is_an_error() {
    let fixture = ChannelFixture::open().await;
    let mut listen_task = fixture.listen(None);
    let old_socket = fixture.wait_for_socket(1).await;
    old_socket.send(build_disconnect_frame("warning"));
    old_socket.send(json!({
        "type": "events_api", "envelope_id": "late", "payload": { "event": build_direct_message(1, "on the old") },
    }));
    let new_socket = fixture.wait_for_socket(2).await;
    assert_eq!(fixture.wait_for_calls("closed", 1).await[0].fields["code"], 1000);
    fixture.push_events([build_direct_message(2, "on the new")]);
    listen_task.wait_for_entries(2).await;
    assert_eq!(get_texts(&listen_task.messages()), ["on the old", "on the new"]);

    new_socket.send(build_disconnect_frame("refresh_requested"));
    assert_eq!(listen_task.wait_for_result().await.unwrap_err().kind, ErrorKind::Failed);
}

#[tokio::test]
async fn disabling_socket_mode_is_fatal() {
    let fixture = ChannelFixture::open().await;
    let mut listen_task = fixture.listen(None);
    fixture.wait_for_socket(1).await.send(build_disconnect_frame("link_disabled"));
    assert_eq!(listen_task.wait_for_result().await.unwrap_err().kind, ErrorKind::Fatal);
}

#[tokio::test]
async fn unresponsive_socket_is_closed_replaced_and_reported() {
    let slack = FakeSlack::start().await;
    let host = init_host::<SlackState>(slack.origin(), &[]).await;
    crate::cli::edit_config(&host, "# ping_seconds = 15", "ping_seconds = 1");
    let _process = host.spawn(&["run"]);
    let paused_socket = slack.wait_for_socket(1).await;
    paused_socket.set_paused(true);
    wait_for_status_error(&host, "ping timed out").await;
    slack.wait_for_socket(2).await;
    paused_socket.set_paused(false);
    slack.wait_for_calls("closed", 1).await;
    slack.push_events([build_direct_message(1, "after")]);
    wait_for_done_items(&host, 1).await;
}

#[tokio::test]
async fn backlog_is_committed_in_batches_and_each_envelope_is_acknowledged() {
    let fixture = ChannelFixture::open().await;
    let texts = Vec::from_iter((1..=250).map(|number| number.to_string()));
    fixture.push_events((1..).zip(&texts).map(|(number, text)| build_direct_message(number, text.as_str())));
    fixture.push_envelope("interactive", build_button_press(&json!("allow:1")));
    let (mut listen_task, is_full) = fixture.listen_with_full_inbox();
    listen_task.wait_for_entries(1).await;

    is_full.store(false, SeqCst);
    fixture.wait_for_acknowledgements().await;
    assert_eq!(listen_task.batch_sizes(), [1, 100, 100, 50]);
    assert_eq!(get_texts(&listen_task.messages()), texts);
}

#[tokio::test]
async fn burst_shares_commits_when_inbox_has_capacity() {
    let fixture = ChannelFixture::open().await;
    fixture.push_events((1..=250).map(|number| build_direct_message(number, "text")));
    let mut listen_task = fixture.listen(None);
    listen_task.wait_for_entries(250).await;
    assert!(listen_task.batch_sizes().len() < 250);
}
