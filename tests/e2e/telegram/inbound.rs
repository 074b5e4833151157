//! The mapping from updates to entries.

use chanbox::{Entry, Message};
use chanbox_tests::{
    sink::ListenTask,
    telegram::{BOT_ID, CHAT_ID, build_button_press, build_error, build_update, build_update_with, build_user},
};
use serde_json::{Value, json};

use super::open_channel;

/// Delivers `updates`, and returns the listen task once they are confirmed.
pub async fn receive_updates(updates: impl IntoIterator<Item = Value>) -> ListenTask {
    let (telegram, channel) = open_channel().await;
    let updates = Vec::from_iter(updates);
    let last = updates.last().unwrap()["update_id"].as_i64().unwrap();
    telegram.push_updates(updates);
    let listen_task = ListenTask::start(channel, None);
    telegram.wait_for_confirmation(last).await;
    listen_task
}

/// Delivers one update for each set of message `fields`, and returns the resulting messages.
pub async fn receive_messages(fields: impl IntoIterator<Item = Value>) -> Vec<Message> {
    receive_updates((1..).zip(fields).map(|(id, fields)| build_update_with(id, fields))).await.messages()
}

pub fn with_update_kind(mut update: Value, kind: &str) -> Value {
    update[kind] = update.as_object_mut().unwrap().remove("message").unwrap();
    update
}

fn build_photo(id: &str) -> Value {
    let build_size =
        |id: &str, width: u32| json!({ "file_id": id, "width": width, "height": width, "file_size": width * 10 });
    json!([build_size("thumbnail", 90), build_size(id, 1280), build_size("medium", 320)])
}

#[tokio::test]
async fn text_message_maps_all_header_fields() {
    let expected = Message {
        id: "1".into(),
        conversation_id: "7001".into(),
        conversation_type: "private".into(),
        reply_to: "501".into(),
        sender_id: "7001".into(),
        sender_name: "Test".into(),
        sender_username: "test_user".into(),
        sent_at: Some(1_790_000_000),
        text: "hello".into(),
        metadata: [("is_addressed".into(), true.into())].into_iter().collect(),
        ..Message::default()
    };
    assert_eq!(receive_updates([build_update(1, "hello")]).await.messages(), [expected]);
}

#[tokio::test]
async fn thread_id_is_set_only_in_topic() {
    let chat = json!({ "id": -4_503_599_627_370_495_i64, "type": "supergroup" });
    let messages = receive_messages([
        json!({ "text": "a", "chat": chat, "message_thread_id": 42 }),
        json!({ "text": "b", "chat": chat, "message_thread_id": 43, "is_topic_message": true }),
    ])
    .await;
    assert_eq!([&messages[0].thread_id, &messages[1].thread_id], ["", "43"]);
    assert_eq!(messages[0].conversation_id, "-4503599627370495");
}

#[tokio::test]
async fn undecodable_update_is_rejected_between_valid_updates() {
    let listen_task = receive_updates([
        build_update(1, "a"),
        build_update_with(2, json!({ "chat": "no object" })),
        build_update(3, "c"),
    ])
    .await;
    let [Entry::Message(first), Entry::Reject(reject), Entry::Message(last)] = &listen_task.entries()[..] else {
        panic!("{:?}", listen_task.entries())
    };
    assert_eq!([&first.text, &reject.id, &last.text], ["a", "2", "c"]);
    assert!(reject.raw.contains("no object") && reject.reason.contains("cannot read"), "{reject:?}");
    assert_eq!(listen_task.cursor().unwrap(), "4");
}

#[tokio::test]
async fn album_items_keep_caption_and_largest_photo() {
    let album =
        ["one", "two"].map(|name| json!({ "media_group_id": "g", "photo": build_photo(name), "caption": name }));
    let messages = receive_messages(album).await;
    assert_eq!(messages.len(), 2);
    for (message, name) in messages.iter().zip(["one", "two"]) {
        let [photo] = &message.attachments[..] else { panic!("{message:?}") };
        assert_eq!([&message.text, &photo.reference, &photo.media_type], [name, name, "image/jpeg"]);
        assert_eq!(message.group_id(), Some("g"));
        assert_eq!((photo.size, &message.metadata["media_group_id"]), (Some(12_800), &json!("g")));
    }
}

#[tokio::test]
async fn each_file_kind_is_one_attachment_with_media_type() {
    let file = json!({ "file_id": "f" });
    let messages = receive_messages([
        json!({ "document": { "file_id": "f", "file_name": "a.pdf", "mime_type": "application/pdf" } }),
        json!({ "animation": file, "document": file }),
        json!({ "voice": file }),
        json!({ "sticker": { "file_id": "f", "emoji": "👍", "is_video": true } }),
    ])
    .await;
    let files = messages.iter().flat_map(|message| &message.attachments);
    assert_eq!(
        Vec::from_iter(files.map(|file| format!("{} {}", file.filename, file.media_type))),
        ["a.pdf application/pdf", "animation.mp4 video/mp4", "voice.ogg audio/ogg", "sticker.webm video/webm"]
    );
    assert_eq!(messages[3].text, "[sticker 👍]");
}

#[tokio::test]
async fn non_text_content_is_described() {
    let messages = receive_messages([
        json!({ "location": { "latitude": 1.5, "longitude": -2 }, "venue": { "title": "Hall", "address": "1 Road" } }),
        json!({ "poll": { "question": "Tea?", "options": [{ "text": "yes" }, { "text": "no" }] } }),
        json!({ "voice": { "file_id": "f", "duration": 12 } }),
        json!({ "checklist": { "title": "Trip", "tasks": [{ "text": "pack" }, { "text": "go" }] } }),
        json!({ "story": { "id": 1 } }),
    ])
    .await;
    assert_eq!(
        Vec::from_iter(messages.iter().map(|message| &message.text)),
        [
            "[location 1.5, -2: Hall, 1 Road]",
            "[poll: Tea? yes / no]",
            "[voice note, 12 s]",
            "[checklist: Trip: pack / go]",
            "[content that the Telegram connector cannot read]"
        ]
    );
}

#[tokio::test]
async fn entity_offsets_are_parsed_as_utf16() {
    let link = json!({ "type": "text_link", "offset": 5, "length": 4, "url": "https://example.com/" });
    let messages = receive_messages([json!({ "text": "😀 é here!", "entities": [link] })]).await;
    assert_eq!(messages[0].text, "😀 é here (https://example.com/)!");
}

#[tokio::test]
async fn only_original_command_addressed_to_bot_is_a_command() {
    let listen_task = receive_updates([
        build_update(1, "/New"),
        build_update(2, "/session@Test_Bot  café"),
        build_update(3, "/new@another_bot"),
        build_update(4, "/etc/hosts"),
        build_update_with(5, json!({ "text": "/new", "forward_origin": { "type": "hidden_user" } })),
        with_update_kind(build_update(6, "/new"), "edited_message"),
    ])
    .await;
    let commands = listen_task
        .messages()
        .into_iter()
        .map(|message| message.command.map(|command| [command.name, command.arguments].join("|")));
    assert_eq!(Vec::from_iter(commands), [Some("new|".into()), Some("session|café".into()), None, None, None]);
}

#[tokio::test]
async fn edit_is_new_event_for_same_message() {
    let edit = build_update_with(2, json!({ "message_id": 501, "text": "fixed", "edit_date": 1_790_000_009 }));
    let edit =
        receive_updates([build_update(1, "typo"), with_update_kind(edit, "edited_message")]).await.messages().remove(1);
    assert_eq!([&edit.id, &edit.reply_to, &edit.event_type, &edit.text], ["2", "501", "edited_message", "fixed"]);
    assert_eq!((edit.sent_at, edit.is_edit()), (Some(1_790_000_009), true));
}

#[tokio::test]
async fn edit_without_text_change_is_ignored() {
    let build_edit = |id, text| {
        with_update_kind(build_update_with(id, json!({ "message_id": 501, "text": text })), "edited_message")
    };
    let listen_task = receive_updates([
        build_update(1, "a"),
        build_edit(2, "a"),
        build_edit(3, "b"),
        build_edit(4, "b"),
        build_edit(5, "a"),
    ])
    .await;
    assert_eq!(Vec::from_iter(listen_task.messages().into_iter().map(|message| message.id)), ["1", "3", "5"]);
}

#[tokio::test]
async fn live_location_updates_are_ignored() {
    let build_location =
        |id, latitude| build_update_with(id, json!({ "location": { "latitude": latitude, "longitude": 2 } }));
    let listen_task =
        receive_updates([build_location(1, 1.5), with_update_kind(build_location(2, 1.6), "edited_message")]).await;
    assert_eq!(Vec::from_iter(listen_task.messages().into_iter().map(|message| message.text)), ["[location 1.5, 2]"]);
    assert_eq!(listen_task.cursor(), Some("3".into()));
}

#[tokio::test]
async fn sender_chat_takes_precedence_over_placeholder_user() {
    let chat = json!({ "id": -100, "type": "channel", "title": "News" });
    let anonymous = build_update_with(1, json!({ "text": "a", "sender_chat": chat }));
    let post =
        with_update_kind(build_update_with(2, json!({ "text": "b", "chat": chat, "from": null })), "channel_post");
    let senders = receive_updates([anonymous, post])
        .await
        .messages()
        .into_iter()
        .map(|message| [message.sender_id, message.sender_name]);
    assert_eq!(Vec::from_iter(senders), [["-100", "News"]; 2]);
}

#[tokio::test]
async fn own_service_and_unsupported_updates_only_advance_cursor() {
    let listen_task = receive_updates([
        build_update_with(1, json!({ "text": "mine", "from": build_user(BOT_ID) })),
        build_update_with(2, json!({ "new_chat_members": [build_user(5)] })),
        json!({ "update_id": 3, "my_chat_member": {} }),
    ])
    .await;
    assert_eq!((listen_task.entries(), listen_task.cursor()), (vec![], Some("4".into())));
}

#[tokio::test]
async fn other_button_press_is_input_even_if_acknowledgement_fails() {
    let (telegram, channel) = open_channel().await;
    telegram.queue_responses("answerCallbackQuery", [build_error(400, "Bad Request: query is too old")]);
    telegram.push_updates([build_button_press(1, CHAT_ID, 55, "page:2")]);
    let listen_task = ListenTask::start(channel, None);
    telegram.wait_for_confirmation(1).await;
    let press = &listen_task.messages()[0];
    assert_eq!([&press.event_type, &press.text, &press.sender_id], ["callback_query", "page:2", "55"]);
    assert_eq!(telegram.get_calls("answerCallbackQuery")[0].fields, json!({ "callback_query_id": "press-1" }));
}

#[tokio::test]
async fn photo_is_downloaded_on_request_by_tokenless_reference() {
    let (telegram, channel) = open_channel().await;
    telegram.add_file("big", vec![7; 3 << 20]);
    telegram.push_updates([build_update_with(1, json!({ "photo": build_photo("big") }))]);
    let listen_task = ListenTask::start(channel.clone(), None);
    telegram.wait_for_confirmation(1).await;
    let attachment = listen_task.messages().remove(0).attachments.remove(0);
    assert_eq!((&*attachment.reference, telegram.get_calls("getFile").len()), ("big", 0));

    let file = channel.fetch_attachment(&attachment, 8 << 20).await.unwrap();
    assert_eq!([&file.filename, &file.media_type], ["photo.jpg", "image/jpeg"]);
    assert!(file.bytes == vec![7; 3 << 20]);
    assert!(channel.fetch_attachment(&attachment, 1 << 20).await.is_err());

    telegram.queue_responses("file", [build_error(404, "Not Found")]);
    let error = channel.fetch_attachment(&attachment, 8 << 20).await.unwrap_err();
    assert!(error.message.contains("404"), "{error}");
}

#[tokio::test]
async fn is_addressed_marks_group_mentions_and_replies_to_bot() {
    let build_text = |text: &str, kind: &str, offset: usize, length: usize| json!({ "text": text, "entities": [{ "type": kind, "offset": offset, "length": length }] });
    let build_text_mention = |user_id| {
        let entity = json!({ "type": "text_mention", "offset": 0, "length": 4, "user": build_user(user_id) });
        json!({ "text": "Test", "entities": [entity] })
    };
    let build_reply = |user_id| {
        let parent = build_update_with(9, json!({ "message_id": 9, "from": build_user(user_id) }));
        json!({ "text": "reply", "reply_to_message": parent["message"] })
    };
    let mut topic_message = build_reply(BOT_ID);
    topic_message["is_topic_message"] = true.into();
    topic_message["message_thread_id"] = 9.into();
    let cases = [
        (json!({ "text": "unaddressed" }), false),
        (build_text("😀 @Test_Bot", "mention", 3, 9), true),
        (build_text("@test_bot2", "mention", 0, 10), false),
        (build_text("@test_bot", "code", 0, 9), false),
        (build_text("/new@test_bot", "bot_command", 0, 13), true),
        (build_text("/new", "bot_command", 0, 4), false),
        (build_text_mention(BOT_ID), true),
        (build_text_mention(CHAT_ID), false),
        (build_reply(BOT_ID), true),
        (build_reply(CHAT_ID), false),
        (topic_message, false),
    ];
    let messages = receive_messages(cases.iter().cloned().map(|(mut fields, _)| {
        fields["chat"] = json!({ "id": -100, "type": "supergroup" });
        fields
    }))
    .await;
    assert_eq!(messages.len(), cases.len());
    for (message, (fields, expected)) in messages.iter().zip(cases) {
        assert_eq!(message.metadata["is_addressed"], expected, "{fields}");
    }
}
