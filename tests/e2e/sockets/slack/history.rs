//! The parts of a catch-up that are particular to Slack.

use chanbox_tests::{
    fake::merge_json,
    slack::{CHANNEL_ID, SlackState, build_channel_message, build_error, build_timestamp},
};
use serde_json::{Value, json};

use super::{
    super::{SocketPlatform, get_texts, get_unix_seconds},
    ChannelFixture,
};

#[tokio::test]
async fn missed_replies_in_old_threads_are_found() {
    let fixture = ChannelFixture::open().await;
    let since = get_unix_seconds() - 3600;
    let build_reply = |number, text, parent_number| {
        let message = SlackState::build_message(false, since + 1, number, text);
        merge_json(message, json!({ "thread_ts": build_timestamp(parent_number) }))
    };
    fixture.with_state(|state| {
        state.history.extend((1..=250).map(|number| build_channel_message(number, "chatter")));
        state.history.extend([
            build_reply(301, "in the bot's thread, beyond the first page", 1),
            build_reply(302, "unaddressed", 250),
            build_reply(303, "@bot in another thread", 250),
        ]);
    });
    let cursor: Value = serde_json::from_str(&SlackState::build_downtime_cursor(since)).unwrap();
    let cursor = merge_json(cursor, json!({ "threads": [format!("{CHANNEL_ID}:{}", build_timestamp(1))] }));
    let mut listen_task = fixture.listen(Some(&cursor.to_string()));
    listen_task.wait_for_entries(2).await;
    let messages = listen_task.messages();
    assert_eq!(get_texts(&messages), ["in another thread", "in the bot's thread, beyond the first page"]);
    assert_eq!(messages[0].thread_id, build_timestamp(250));
}

#[tokio::test]
async fn known_conversation_is_read_without_the_scopes_to_list_it() {
    let fixture = ChannelFixture::open().await;
    fixture.push_events([build_channel_message(1, "chatter")]);
    let listen_task = fixture.listen(None);
    fixture.wait_for_acknowledgements().await;
    let cursor = listen_task.cursor();
    drop(listen_task);

    fixture.queue_responses("users.conversations", [build_error("missing_scope")]);
    let edited = json!({ "edited": { "ts": build_timestamp(9) } });
    let missed_message = merge_json(SlackState::build_message(false, get_unix_seconds(), 2, "@bot missed"), edited);
    fixture.with_state(|state| state.history.push(missed_message.clone()));
    let mut listen_task = fixture.listen(cursor.as_deref());
    listen_task.wait_for_entries(1).await;
    assert_eq!(listen_task.messages()[0].id, format!("{CHANNEL_ID}:{}", missed_message["ts"].as_str().unwrap()));
}

#[tokio::test]
async fn released_cursor_keeps_its_threads_and_replays_no_history() {
    let fixture = ChannelFixture::open().await;
    let old_message = SlackState::build_message(false, get_unix_seconds() - 10, 1, "@bot old");
    fixture.with_state(|state| state.history.push(old_message));
    let mut listen_task = fixture.listen(Some(&format!("C0OTHER:1.1 {CHANNEL_ID}:{}", build_timestamp(70))));
    fixture.wait_for_calls("conversations.history", 2).await;
    fixture.push_events([merge_json(build_channel_message(2, "and?"), json!({ "thread_ts": build_timestamp(70) }))]);
    listen_task.wait_for_entries(1).await;
    assert_eq!(get_texts(&listen_task.messages()), ["and?"]);
}
