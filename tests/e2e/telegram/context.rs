//! Quotes, forwards, rich messages, and the updates that are not input.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use chanbox::{CancellationToken, Entry, File, Outbound, ReceiveError, Verdict};
use chanbox_tests::{
    sink::ListenTask,
    telegram::{build_update, build_update_with, build_user},
};
use serde_json::{Value, json};

use super::{
    inbound::{receive_messages, receive_updates, with_update_kind},
    open_channel, open_channel_with,
};

fn build_parent(fields: Value) -> Value {
    build_update_with(0, fields)["message"].take()
}

#[tokio::test]
async fn reply_quotes_its_excerpt_or_else_its_parent() {
    let parent = build_parent(json!({ "text": "one two" }));
    let origin = json!({ "type": "hidden_user", "sender_user_name": "Origin" });
    let photo = build_parent(json!({ "photo": [{ "file_id": "p" }], "caption": "look" }));
    let forward = build_parent(json!({ "text": "news", "forward_origin": origin }));
    let rich_excerpt = json!({ "text": "", "rich_texts": [["t", { "type": "bold", "text": "wo" }]] });
    let cases = [
        (json!({ "reply_to_message": parent }), json!({ "text": "one two", "author": "Test" })),
        (json!({ "reply_to_message": parent, "quote": { "text": "two" } }), json!({ "text": "two", "author": "Test" })),
        (json!({ "reply_to_message": parent, "quote": rich_excerpt }), json!({ "text": "two", "author": "Test" })),
        (json!({ "reply_to_message": photo }), json!({ "text": "[file photo.jpg] look", "author": "Test" })),
        (json!({ "reply_to_message": forward }), json!({ "text": "news", "author": "Origin" })),
        (
            json!({ "external_reply": { "origin": origin }, "quote": { "text": "far" } }),
            json!({ "text": "far", "author": "Origin" }),
        ),
        (json!({ "reply_to_message": parent, "is_topic_message": true, "message_thread_id": 500 }), Value::Null),
        (json!({ "reply_to_message": "invalid" }), Value::Null),
    ];
    let messages = receive_messages(cases.iter().cloned().map(|(mut fields, _)| {
        fields["text"] = "why?".into();
        fields
    }))
    .await;
    assert_eq!(messages.len(), cases.len());
    for (message, (fields, expected)) in messages.iter().zip(cases) {
        assert_eq!(
            (&*message.text, message.metadata.get("quote").unwrap_or_default()),
            ("why?", &expected),
            "{fields}"
        );
    }
}

#[tokio::test]
async fn forward_names_its_origin() {
    let chat = json!({ "id": -5, "type": "channel", "title": "News" });
    let origins = [
        json!({ "type": "user", "sender_user": build_user(5) }),
        json!({ "type": "hidden_user", "sender_user_name": "Hidden" }),
        json!({ "type": "chat", "sender_chat": chat }),
        json!({ "type": "channel", "chat": chat }),
        json!({ "type": "future" }),
    ];
    let messages = receive_messages(origins.map(|origin| json!({ "text": "a", "forward_origin": origin }))).await;
    let names = Vec::from_iter(messages.iter().map(|message| message.forwarded_from()));
    assert_eq!(names, ["Test", "Hidden", "News", "News", ""].map(Some));
}

#[tokio::test]
async fn only_long_text_may_continue() {
    let messages = receive_messages([2048, 2049].map(|length| json!({ "text": "a".repeat(length) }))).await;
    assert_eq!(Vec::from_iter(messages.iter().map(|message| message.may_continue())), [false, true]);
}

#[tokio::test]
async fn rich_message_is_flattened_with_its_files_and_mentions() {
    let build_paragraphs = |text: &str| json!([{ "type": "paragraph", "text": text }]);
    let mention = json!({ "type": "mention", "text": "@test_bot", "username": "test_bot" });
    let link = json!({ "type": "url", "text": { "type": "bold", "text": "this" }, "url": "https://example.com/" });
    let item = json!({ "label": "1.", "has_checkbox": true, "is_checked": true, "blocks": build_paragraphs("done") });
    let blocks = json!([
        { "type": "heading", "text": [mention, " read ", link] },
        { "type": "list", "items": [item] },
        { "type": "table", "cells": [[{ "text": "a" }, { "text": "b" }], [{}, { "text": "2" }]] },
        { "type": "pre", "language": "sh", "text": "ls" },
        { "type": "blockquote", "blocks": build_paragraphs("said"), "credit": "source" },
        { "type": "photo", "photo": [{ "file_id": "p" }], "caption": { "text": "caption" } },
        { "type": "future", "text": "kept" },
    ]);
    let fields = json!({ "chat": { "id": -100, "type": "supergroup" }, "rich_message": { "blocks": blocks } });
    let message = receive_messages([fields]).await.remove(0);
    assert_eq!(
        message.text,
        "@test_bot read this (https://example.com/)\n1. [x] done\na | b\n | 2\n```sh\nls\n```\n> said\n> source\ncaption\nkept"
    );
    assert_eq!((&*message.attachments[0].reference, message.is_addressed()), ("p", true));
}

#[tokio::test]
async fn bot_message_ephemeral_message_and_command_for_another_bot_are_ignored() {
    let bot = json!({ "id": 5, "is_bot": true, "first_name": "Other" });
    let messages = receive_messages([
        json!({ "text": "from a bot", "from": bot }),
        json!({ "text": "/secret", "message_id": 0, "ephemeral_message_id": 3 }),
        json!({ "text": "/new@another_bot" }),
        json!({ "text": "anonymous", "from": bot, "sender_chat": { "id": -100, "type": "supergroup" } }),
    ])
    .await;
    assert_eq!(Vec::from_iter(messages.iter().map(|message| &message.text)), ["anonymous"]);
}

#[tokio::test]
async fn start_with_pairing_code_is_pair_command() {
    let texts = ["/start 7KQ2-M9XD-4TWB", "/start campaign", "/start"];
    let messages = receive_messages(texts.map(|text| json!({ "text": text }))).await;
    let commands = messages.into_iter().map(|message| message.command.unwrap());
    assert_eq!(
        Vec::from_iter(commands.map(|command| [command.name, command.arguments])),
        [["pair", "7KQ2-M9XD-4TWB"], ["start", "campaign"], ["start", ""]]
    );
}

#[tokio::test]
async fn mentions_only_accepts_commands_mentions_and_their_continuations() {
    let (telegram, channel) = open_channel_with(|grant| {
        grant.config.insert("mentions_only".into(), true.into());
    })
    .await;
    let mention = json!([{ "type": "mention", "offset": 0, "length": 9 }]);
    let photo = json!([{ "file_id": "p" }]);
    let messages = [
        json!({ "text": "unaddressed" }),
        json!({ "text": "/stop" }),
        json!({ "caption": "@test_bot", "caption_entities": mention, "photo": photo, "media_group_id": "a" }),
        json!({ "photo": photo, "media_group_id": "a" }),
        json!({ "photo": photo, "media_group_id": "b" }),
        json!({ "text": format!("@test_bot {}", "a".repeat(4000)), "entities": mention }),
        json!({ "text": "another sender", "from": build_user(5) }),
        json!({ "text": "continuation" }),
        json!({ "text": "unaddressed" }),
    ];
    telegram.push_updates((1..).zip(messages).map(|(id, mut fields)| {
        fields["chat"] = json!({ "id": -100, "type": "supergroup" });
        build_update_with(id, fields)
    }));
    telegram.push_updates([build_update(10, "private")]);
    let listen_task = ListenTask::start(channel, None);
    telegram.wait_for_confirmation(10).await;
    let ids = Vec::from_iter(listen_task.messages().into_iter().map(|message| message.id));
    assert_eq!(ids, ["2", "3", "4", "6", "8", "10"]);
}

#[tokio::test]
async fn channel_direct_message_is_own_conversation_and_is_answered_in_its_topic() {
    let chat = json!({ "id": -200, "type": "supergroup", "is_direct_messages": true });
    let message = receive_messages([json!({ "text": "a", "chat": chat, "direct_messages_topic": { "topic_id": 7 } })])
        .await
        .remove(0);
    assert_eq!((&*message.conversation_id, message.is_addressed()), ("-200:7", true));

    let (telegram, channel) = open_channel().await;
    let file = File { filename: "a.txt".into(), media_type: "text/plain".into(), bytes: "a".into() };
    let reply = Outbound { files: vec![file], ..Outbound::text("-200:7", "a".repeat(2000)) };
    channel.send(&reply, &CancellationToken::new()).await.unwrap();
    let calls = telegram.get_calls_with_prefix("send");
    let targets = calls.iter().map(|call| ["chat_id", "direct_messages_topic_id"].map(|name| call.get_integer(name)));
    assert_eq!(Vec::from_iter(targets), [[Some(-200), Some(7)]; 2]);

    let arguments = json!({ "destination": "-200:7", "message_id": "9001" });
    let result = channel.action("delete_message", arguments.as_object().unwrap(), &CancellationToken::new()).await;
    assert!(result.unwrap_err().message.contains("not available"));
}

#[tokio::test]
async fn invalid_private_message_names_its_chat() {
    let listen_task = receive_updates([build_update_with(1, json!({ "text": 7 }))]).await;
    let [Entry::Reject(reject)] = &listen_task.entries()[..] else { panic!("{:?}", listen_task.entries()) };
    let origin = reject.origin.as_ref().unwrap();
    assert_eq!([&origin.conversation_id, &origin.sender_id], ["7001"; 2]);
}

#[tokio::test]
async fn full_inbox_is_offered_later_updates_without_losing_an_edit() {
    let (telegram, channel) = open_channel().await;
    telegram.push_updates([with_update_kind(build_update(1, "edited"), "edited_message")]);
    let is_full = Arc::new(AtomicBool::new(true));
    let sink_is_full = is_full.clone();
    let listen_task = ListenTask::start_with_verdicts(channel, None, move |_| {
        if sink_is_full.load(Ordering::Relaxed) { Err(ReceiveError::Full) } else { Ok(Verdict::Accepted) }
    });
    telegram.wait_for_calls("getUpdates", 2).await;
    telegram.push_updates([build_update(2, "/stop")]);
    telegram.wait_for_calls("getUpdates", telegram.get_calls("getUpdates").len() + 2).await;
    assert_eq!(telegram.offset(), 0);

    is_full.store(false, Ordering::Relaxed);
    telegram.wait_for_confirmation(2).await;
    assert_eq!(Vec::from_iter(listen_task.messages().into_iter().map(|message| message.text)), ["edited", "/stop"]);
    assert_eq!(listen_task.batch_sizes(), [2]);
}
