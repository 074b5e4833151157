//! The context of a message: what it replies to or forwards, and whom it addresses.

use chanbox_tests::{
    discord::{
        BOT_ID, BOT_ROLE_ID, DiscordState, OTHER_ROLE_ID, THREAD_ID, build_direct_message, build_guild_message,
        build_user,
    },
    fake::merge_json,
};
use serde_json::{Value, json};

use super::{
    super::{SocketPlatform, get_commands, get_texts, get_unix_seconds},
    ChannelFixture,
};

fn move_to_thread(message: Value) -> Value {
    merge_json(message, json!({ "channel_id": THREAD_ID, "channel_type": 11 }))
}

#[tokio::test]
async fn reply_quotes_text_embeds_and_file_names() {
    let fixture = ChannelFixture::open().await;
    let content = json!({
        "embeds": [{ "title": "Disk full", "fields": [{ "name": "Free", "value": "0 B" }] }],
        "attachments": [{ "id": "1", "filename": "graph.png", "size": 1, "url": "" }],
    });
    let parent = merge_json(build_direct_message(1, "Alert"), content);
    let fields = json!({ "type": 19, "referenced_message": parent });
    fixture.push_messages([merge_json(build_direct_message(2, "is this urgent?"), fields)]);
    let message = fixture.receive_messages().await.remove(0);
    let quote = json!({ "text": "Alert\n[embed] Disk full\nFree: 0 B\n[file graph.png]", "author": "Test" });
    assert_eq!((&*message.text, &message.metadata["quote"]), ("is this urgent?", &quote));
}

#[tokio::test]
async fn thread_starter_or_forum_post_is_quoted_and_cached() {
    let starter = json!({ "type": 21, "referenced_message": build_guild_message(1, "the topic") });
    let forum_post = json!({ "id": THREAD_ID, "content": "the topic" });
    for first_message in [starter, forum_post] {
        let fixture = ChannelFixture::open().await;
        let mentions = [3, 4].map(|number| move_to_thread(build_guild_message(number, &format!("<@{BOT_ID}> why?"))));
        fixture.with_state(|state| {
            state.history.push(move_to_thread(merge_json(build_guild_message(2, ""), first_message)));
            state.history.extend(mentions.clone());
        });
        fixture.push_messages(mentions);
        assert_eq!(fixture.receive_messages().await[1].metadata["quote"]["text"], "the topic");
        assert_eq!(fixture.get_calls("GET messages").len(), 1);
    }
}

#[tokio::test]
async fn poll_and_forwarded_embed_are_described_but_link_preview_is_not() {
    let fixture = ChannelFixture::open().await;
    let answers = ["Soup", "Salad"].map(|text| json!({ "poll_media": { "text": text } }));
    let embeds = json!([{ "title": "Disk full", "description": "db-1" }]);
    let forward = json!({ "message_snapshots": [{ "message": { "content": "", "embeds": embeds } }] });
    fixture.push_messages([
        merge_json(
            build_direct_message(1, ""),
            json!({ "poll": { "question": { "text": "Lunch?" }, "answers": answers } }),
        ),
        merge_json(build_direct_message(2, ""), forward.clone()),
        merge_json(build_direct_message(3, "a comment"), forward),
        merge_json(build_direct_message(4, "a link"), json!({ "embeds": embeds })),
    ]);
    let messages = fixture.receive_messages().await;
    let embed_text = "[embed] Disk full\ndb-1";
    assert_eq!(get_texts(&messages), ["[poll] Lunch?\n- Soup\n- Salad", embed_text, "a comment", "a link"]);
    assert_eq!(messages[2].metadata["quote"], json!({ "text": embed_text, "is_forward": true }));
}

#[tokio::test]
async fn only_the_managed_role_counts_as_a_mention() {
    let fixture = ChannelFixture::open().await;
    let build_mention = |number, role_id, content: &str| {
        merge_json(build_guild_message(number, content), json!({ "mention_roles": [role_id] }))
    };
    fixture.push_messages([
        build_mention(1, OTHER_ROLE_ID, &format!("<@&{OTHER_ROLE_ID}> hello")),
        build_mention(2, BOT_ROLE_ID, &format!("<@&{BOT_ROLE_ID}> /new")),
        // Without the Message Content intent.
        build_mention(3, BOT_ROLE_ID, ""),
    ]);
    let messages = fixture.receive_messages().await;
    assert_eq!(get_commands(&messages), [Some(("new", "")), None]);
    assert!(messages[1].text.contains("Message Content intent"), "{messages:?}");
    assert_eq!(fixture.get_calls("GET roles").len(), 1);
}

#[tokio::test]
async fn content_intent_is_requested_if_the_application_has_it() {
    let fixture = ChannelFixture::open().await;
    fixture.with_state(|state| state.application_flags = 1 << 19);
    fixture.receive_messages().await;
    assert_ne!(fixture.get_handshake_frames()[0]["d"]["intents"].as_u64().unwrap() & (1 << 15), 0);
}

#[tokio::test]
async fn command_for_another_bot_is_ignored() {
    let fixture = ChannelFixture::open_with_config(json!({ "mentions_only": false })).await;
    fixture.push_messages([(true, "<@5> /new"), (false, "<@5> /tmp is full")].map(|(is_bot, content)| {
        let user = merge_json(build_user("5"), json!({ "bot": is_bot }));
        merge_json(build_guild_message(1, content), json!({ "mentions": [user] }))
    }));
    assert_eq!(get_texts(&fixture.receive_messages().await), ["<@5> /tmp is full"]);
}

#[tokio::test]
async fn missed_mention_in_a_thread_is_a_guild_message() {
    let fixture = ChannelFixture::open().await;
    let since = get_unix_seconds() - 3600;
    let history = [(1, "chatter"), (2, "@bot missed")]
        .map(|(number, text)| move_to_thread(DiscordState::build_message(false, since, number, text)));
    fixture.with_state(|state| state.history.extend(history));
    let mut listen_task = fixture.listen(Some(&DiscordState::build_downtime_cursor(since)));
    listen_task.wait_for_entries(1).await;
    let message = listen_task.messages().remove(0);
    assert_eq!(
        (&*message.text, &*message.conversation_id, &*message.conversation_type),
        ("missed", THREAD_ID, "guild")
    );
    let is_gap_closed = async || listen_task.cursor().is_some_and(|cursor| cursor.contains(r#""has_gap":false"#));
    chanbox_tests::wait::wait_until("the end of the catch-up", is_gap_closed).await;
}
