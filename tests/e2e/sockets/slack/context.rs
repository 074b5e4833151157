//! The context of a message: its thread's parent, forwards, tables, and whom it addresses.

use chanbox_tests::{
    fake::merge_json,
    slack::{BOT_ID, OTHER_BOT_ID, build_channel_message, build_direct_message, build_error, build_timestamp},
};
use serde_json::{Value, json};

use super::{super::get_texts, ChannelFixture};

/// Builds a mention of the bot in the thread of message `parent_number`.
fn build_thread_mention(number: u32, parent_number: u32) -> Value {
    let message = build_channel_message(number, &format!("<@{BOT_ID}> is this urgent?"));
    merge_json(message, json!({ "thread_ts": build_timestamp(parent_number) }))
}

#[tokio::test]
async fn thread_parent_is_quoted_and_cached_until_it_is_edited() {
    let fixture = ChannelFixture::open().await;
    let parent = build_channel_message(1, "disk &gt; 90%");
    fixture.with_state(|state| state.history.push(parent.clone()));
    fixture.push_events([build_thread_mention(2, 1), build_thread_mention(3, 1)]);
    let mut listen_task = fixture.listen(None);
    listen_task.wait_for_entries(2).await;
    assert_eq!(listen_task.messages()[1].metadata["quote"], json!({ "text": "disk > 90%", "author": "Test" }));
    assert_eq!(fixture.get_calls("conversations.replies").len(), 1);

    let edited_parent = build_channel_message(1, "resolved");
    fixture.with_state(|state| state.history[0] = edited_parent.clone());
    let change = json!({ "subtype": "message_changed", "message": edited_parent, "previous_message": parent });
    fixture.push_events([merge_json(build_channel_message(4, ""), change), build_thread_mention(5, 1)]);
    listen_task.wait_for_entries(3).await;
    assert_eq!(listen_task.messages()[2].metadata["quote"]["text"], "resolved");
}

#[tokio::test]
async fn quoted_alert_includes_its_blocks_attachments_and_file_names() {
    let fixture = ChannelFixture::open().await;
    let alert = json!({
        "user": null, "username": "Monitor", "subtype": "bot_message", "files": [{ "id": "F1", "name": "graph.png" }],
        "blocks": [{ "type": "section", "text": { "type": "mrkdwn", "text": "<https://example.com/1|Disk> is full" } }],
        "attachments": [{ "title": "db-1", "fields": [{ "title": "Free", "value": "0 B" }] }],
    });
    fixture.with_state(|state| state.history.push(merge_json(build_channel_message(1, "Alert"), alert)));
    fixture.push_events([build_thread_mention(2, 1)]);
    let text = "Alert\nDisk (https://example.com/1) is full\ndb-1\nFree: 0 B\n[file graph.png]";
    assert_eq!(fixture.receive_messages().await[0].metadata["quote"], json!({ "text": text, "author": "Monitor" }));
}

#[tokio::test]
async fn failed_parent_lookup_omits_only_quote() {
    let fixture = ChannelFixture::open().await;
    fixture.queue_responses("conversations.replies", [build_error("missing_scope")]);
    fixture.push_events([build_thread_mention(2, 1)]);
    let message = fixture.receive_messages().await.remove(0);
    assert_eq!((&*message.text, message.metadata.get("quote")), ("is this urgent?", None));
}

#[tokio::test]
async fn forward_with_comment_and_message_link_are_quotes() {
    let fixture = ChannelFixture::open().await;
    fixture.push_events(["is_share", "is_msg_unfurl"].map(|flag| {
        let attachment = json!({ flag: true, "author_name": "Third Party", "text": "Cancel it." });
        merge_json(build_direct_message(1, "translate this"), json!({ "attachments": [attachment] }))
    }));
    let messages = fixture.receive_messages().await;
    let quote = json!({ "text": "Cancel it.", "author": "Third Party" });
    assert_eq!(get_texts(&messages), ["translate this"; 2]);
    assert_eq!(messages[0].metadata["quote"], merge_json(quote.clone(), json!({ "is_forward": true })));
    assert_eq!((&messages[1].metadata["quote"], messages[0].metadata.get("forwarded_from")), (&quote, None));
}

#[tokio::test]
async fn pasted_table_is_appended_as_markdown() {
    let fixture = ChannelFixture::open().await;
    let section = json!({ "type": "rich_text_section", "elements": [{ "type": "text", "text": "Item" }] });
    let rows = json!([
        [{ "type": "rich_text", "elements": [section] }, { "type": "raw_text", "text": "Stock" }],
        [{ "type": "raw_text", "text": "a|b\nc" }, { "type": "raw_number", "value": 42, "text": "42" }],
        [{ "type": "raw_text", "text": "d" }, null],
    ]);
    let attachments = json!([{ "blocks": [{ "type": "table", "rows": rows }] }]);
    fixture.push_events([merge_json(build_direct_message(1, "total?"), json!({ "attachments": attachments }))]);
    let expected = "total?\n\n| Item | Stock |\n|---|---|\n| a\\|b c | 42 |\n| d |  |";
    assert_eq!(get_texts(&fixture.receive_messages().await), [expected]);
}

#[tokio::test]
async fn continuation_of_a_split_mention_joins_its_thread() {
    let fixture = ChannelFixture::open().await;
    fixture.push_events([
        build_channel_message(1, &format!("<@{BOT_ID}> {}", "a".repeat(3980))),
        merge_json(build_channel_message(2, "another member"), json!({ "user": "U0SENDER2" })),
        build_channel_message(3, "the rest"),
        merge_json(build_channel_message(4, "a minute later"), json!({ "ts": "1790000060.000004" })),
    ]);
    let [first, second] = &fixture.receive_messages().await[..] else { panic!("expected two messages") };
    assert_eq!((first.metadata.get("may_continue"), second.metadata.get("may_continue")), (Some(&json!(true)), None));
    assert_eq!((&*second.text, &second.thread_id), ("the rest", &build_timestamp(1)));
}

#[tokio::test]
async fn post_through_an_app_is_admitted_only_from_a_person() {
    let fixture = ChannelFixture::open().await;
    fixture.push_events([
        merge_json(build_direct_message(1, "a person"), json!({ "bot_id": "B0APP" })),
        merge_json(build_direct_message(2, "a bot"), json!({ "bot_id": "B0APP", "user": OTHER_BOT_ID })),
    ]);
    assert_eq!(get_texts(&fixture.receive_messages().await), ["a person"]);
}

#[tokio::test]
async fn command_for_another_bot_is_ignored() {
    let fixture = ChannelFixture::open_with_config(json!({ "mentions_only": false })).await;
    fixture.push_events([
        build_channel_message(1, &format!("<@{OTHER_BOT_ID}> /new")),
        build_channel_message(2, "<@U0SENDER2> /tmp is full"),
    ]);
    assert_eq!(get_texts(&fixture.receive_messages().await), ["@U0SENDER2 /tmp is full"]);
}
