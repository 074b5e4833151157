//! The mapping from events to messages and attachments.

use chanbox::Message;
use chanbox_tests::{
    discord::{BOT_ID, DM_ID, USER_ID, build_direct_message, build_guild_message, build_message_id, build_user},
    fake::{FakeResponse, merge_json},
};
use serde_json::json;

use super::{
    super::{get_commands, get_texts},
    ChannelFixture,
};

const MESSAGE_CONTENT: u64 = 1 << 15;

fn get_intents(fixture: &ChannelFixture) -> u64 {
    fixture.get_handshake_frames()[0]["d"]["intents"].as_u64().unwrap()
}

#[tokio::test]
async fn direct_message_maps_sender_and_timestamp() {
    let fixture = ChannelFixture::open().await;
    fixture.push_messages([build_direct_message(1, "hello")]);
    let expected = Message {
        id: build_message_id(1),
        conversation_id: DM_ID.into(),
        conversation_type: "dm".into(),
        reply_to: build_message_id(1),
        sender_id: USER_ID.into(),
        sender_name: "Test".into(),
        sender_username: "test_user".into(),
        sent_at: Some(1_790_000_000),
        text: "hello".into(),
        metadata: [("is_addressed".into(), true.into())].into_iter().collect(),
        ..Message::default()
    };
    assert_eq!(fixture.receive_messages().await, [expected]);
}

#[tokio::test]
async fn guild_accepts_only_mentions_and_replies_without_privileged_intent() {
    let fixture = ChannelFixture::open().await;
    let build_reply = |number, text, author| {
        merge_json(
            build_guild_message(number, text),
            json!({ "type": 19, "referenced_message": { "id": build_message_id(50), "author": build_user(author) } }),
        )
    };
    fixture.push_messages([
        build_guild_message(1, "chatter @everyone"),
        build_guild_message(2, &format!("<@{BOT_ID}> /session work")),
        build_reply(3, "to the bot", BOT_ID),
        build_reply(4, "to another", USER_ID),
    ]);
    let messages = fixture.receive_messages().await;
    assert_eq!(get_texts(&messages), ["/session work", "to the bot"]);
    assert_eq!(get_commands(&messages), [Some(("session", "work")), None]);
    assert_eq!(get_intents(&fixture) & MESSAGE_CONTENT, 0);
}

#[tokio::test]
async fn disabling_mentions_only_accepts_all_but_bot_and_system_messages() {
    let fixture = ChannelFixture::open_with_config(json!({ "mentions_only": false })).await;
    fixture.send_text("its own").await.unwrap();
    let patches = [json!({ "author": merge_json(build_user("5"), json!({ "bot": true })) }), json!({ "type": 6 })];
    fixture.push_messages(patches.map(|patch| merge_json(build_direct_message(1, "no"), patch)));
    fixture.push_messages([build_guild_message(2, "/chatter")]);
    let messages = fixture.receive_messages().await;
    assert_eq!((get_texts(&messages), get_commands(&messages)), (vec!["/chatter"], vec![None]));
    assert_eq!(get_intents(&fixture) & MESSAGE_CONTENT, MESSAGE_CONTENT);
}

#[tokio::test]
async fn link_preview_or_pin_is_not_an_edit_and_edit_is_not_a_command() {
    let fixture = ChannelFixture::open().await;
    fixture.dispatch_event(
        "MESSAGE_UPDATE",
        json!({ "id": build_message_id(1), "channel_id": DM_ID, "embeds": [{ "title": "A preview" }] }),
    );
    fixture.dispatch_event(
        "MESSAGE_UPDATE",
        merge_json(build_direct_message(1, "/new"), json!({ "edited_timestamp": "2999-01-01T00:00:00.123000+00:00" })),
    );
    // Pinning a message that was edited long ago also sends an update.
    fixture.dispatch_event(
        "MESSAGE_UPDATE",
        merge_json(
            build_direct_message(2, "pinned"),
            json!({ "edited_timestamp": "2026-01-01T00:00:00.123000+00:00" }),
        ),
    );
    let [edit] = &fixture.receive_messages().await[..] else { panic!("not one message") };
    assert_eq!((&*edit.event_type, &edit.reply_to, &edit.command), ("edited_message", &build_message_id(1), &None));
    assert!(edit.id != build_message_id(1) && edit.metadata["is_edit"] == true);
}

#[tokio::test]
async fn sticker_is_described_and_forward_is_marked_and_not_a_command() {
    let fixture = ChannelFixture::open().await;
    fixture.push_messages([
        merge_json(build_direct_message(1, ""), json!({ "sticker_items": [{ "name": "wave" }] })),
        merge_json(build_direct_message(2, ""), json!({ "message_snapshots": [{ "message": { "content": "/new" } }] })),
    ]);
    let messages = fixture.receive_messages().await;
    assert_eq!((get_texts(&messages), get_commands(&messages)), (vec!["[sticker wave]", "/new"], vec![None, None]));
    assert_eq!(messages[1].metadata["forwarded_from"], "");
}

#[tokio::test]
async fn expired_file_url_is_refreshed_and_fetched_without_token() {
    let fixture = ChannelFixture::open().await;
    fixture.push_file_message(build_direct_message(1, ""), "a.txt", "text/plain; charset=utf-8", "content");
    let attachment = fixture.receive_messages().await.remove(0).attachments.remove(0);
    assert_eq!((&*attachment.media_type, attachment.size), ("text/plain", Some(7)));
    let file = fixture.channel.fetch_attachment(&attachment, 100).await.unwrap();
    assert_eq!((&*file.filename, &*file.bytes), ("a.txt", &b"content"[..]));
    assert_eq!(fixture.get_calls("download")[0].get_header("authorization"), "");
}

#[tokio::test]
async fn forwarded_file_is_an_attachment() {
    let fixture = ChannelFixture::open().await;
    let file = json!({ "id": "1", "filename": "a.txt", "size": 7, "url": format!("{}/a.txt?hm=1", fixture.origin()) });
    let forward = merge_json(
        build_direct_message(1, ""),
        json!({ "message_snapshots": [{ "message": { "attachments": [file] } }] }),
    );
    fixture.queue_responses("GET messages", [FakeResponse::json(200, forward.clone())]);
    fixture.queue_responses("download", [FakeResponse::new(200, "text/plain", "content")]);
    fixture.push_messages([forward]);
    let attachment = fixture.receive_messages().await.remove(0).attachments.remove(0);
    assert_eq!(fixture.channel.fetch_attachment(&attachment, 100).await.unwrap().bytes, "content");
}

#[tokio::test]
async fn is_addressed_marks_mentions_and_replies_to_bot() {
    let fixture = ChannelFixture::open_with_config(json!({ "mentions_only": false })).await;
    let build_reply = |number, author| {
        let parent = json!({ "id": build_message_id(50), "author": build_user(author) });
        merge_json(build_guild_message(number, "reply"), json!({ "type": 19, "referenced_message": parent }))
    };
    fixture.push_messages([
        build_guild_message(1, "unaddressed"),
        build_guild_message(2, &format!("<@{BOT_ID}> mention")),
        build_reply(3, BOT_ID),
        build_reply(4, USER_ID),
    ]);
    let messages = fixture.receive_messages().await;
    assert_eq!(messages[2].metadata["reply_to_message_id"], build_message_id(50));
    let flags = Vec::from_iter(messages.iter().map(|message| message.metadata["is_addressed"].as_bool()));
    assert_eq!(flags, [false, true, true, false].map(Some));
}
