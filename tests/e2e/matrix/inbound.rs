//! The mapping from each kind of event to entries.

use std::assert_matches;

use chanbox::{Attachment, Entry, Message};
use chanbox_tests::{
    fake::FakeResponse,
    matrix::{
        BOT_ID, FakeMatrix, ROOM_ID, SENDER_ID, build_error, build_message, build_message_with, build_state_event,
        build_success, build_timeline,
    },
    sink::ListenTask,
};
use serde_json::{Value, json};

use super::{open_channel, open_channel_with};

/// Returns the messages from one sync of `events`. `related` holds the responses to lookups of referenced events.
async fn receive_messages(member_count: u32, events: Vec<Value>, related: Vec<FakeResponse>) -> Vec<Message> {
    let (server, channel) = open_channel().await;
    server.queue_responses("event", related);
    server.push_sync(build_timeline(member_count, events));
    let listen_task = ListenTask::start(channel, Some("s0"));
    server.wait_for_calls("sync", 2).await;
    assert_eq!(listen_task.entries().len(), listen_task.messages().len(), "{:#?}", listen_task.entries());
    listen_task.messages()
}

fn get_texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| &*message.text).collect()
}

fn with_sender(sender: &str, mut event: Value) -> Value {
    event["sender"] = sender.into();
    event
}

fn build_reply(body: &str, to: &str) -> Value {
    build_message_with(body, json!({ "m.relates_to": { "m.in_reply_to": { "event_id": to } } }))
}

fn build_thread_relation() -> Value {
    json!({ "m.relates_to": { "rel_type": "m.thread", "event_id": "$root" } })
}

#[tokio::test]
async fn message_maps_room_thread_and_sender() {
    let member_event =
        build_state_event("m.room.member", SENDER_ID, json!({ "membership": "join", "displayname": "Test" }));
    let expected = Message {
        id: "$hi".into(),
        conversation_id: ROOM_ID.into(),
        conversation_type: "private".into(),
        thread_id: "$root".into(),
        reply_to: "$hi".into(),
        sender_id: SENDER_ID.into(),
        sender_name: "Test".into(),
        sent_at: Some(1_790_000_000),
        text: "hi".into(),
        metadata: [("is_addressed".into(), true.into())].into_iter().collect(),
        ..Message::default()
    };
    assert_eq!(
        receive_messages(2, vec![member_event, build_message_with("hi", build_thread_relation())], vec![]).await,
        [expected]
    );
}

#[tokio::test]
async fn own_notice_and_redacted_messages_are_ignored() {
    let mut redacted = build_message("gone");
    redacted["content"] = json!({});
    let notice = build_message_with("notice", json!({ "msgtype": "m.notice" }));
    assert_eq!(
        get_texts(
            &receive_messages(
                2,
                vec![with_sender(BOT_ID, build_message("own")), notice, redacted, build_message("a")],
                vec![]
            )
            .await
        ),
        ["a"]
    );
}

#[tokio::test]
async fn group_accepts_only_mentions_and_replies_to_bot() {
    let build_link = |id: &str| json!({ "formatted_body": format!("<a href=\"https://matrix.to/#/{id}\">bot</a>") });
    let events = vec![
        build_message("chatter"),
        build_message_with("everyone", json!({ "m.mentions": { "room": true } })),
        build_message_with("mention", json!({ "m.mentions": { "user_ids": [BOT_ID] } })),
        build_message_with("older mention", build_link(BOT_ID)),
        build_message_with("longer id", build_link(&format!("{BOT_ID}.example"))),
        build_reply("to the bot", "$1"),
        build_reply("to a person", "$2"),
        build_reply("to nothing", "$3"),
        build_reply("to a path", "$../../sync"),
    ];
    let related = vec![
        build_success(with_sender(BOT_ID, build_message("1"))),
        build_success(build_message("2")),
        build_error(404, "M_NOT_FOUND"),
    ];
    assert_eq!(get_texts(&receive_messages(3, events, related).await), ["mention", "older mention", "to the bot"]);
}

#[tokio::test]
async fn disabling_mentions_only_accepts_all_group_messages() {
    let (server, channel) = open_channel_with(|grant| {
        grant.config.insert("mentions_only".into(), false.into());
    })
    .await;
    server.push_sync(build_timeline(3, [build_message("chatter")]));
    let entries = ListenTask::start(channel, Some("s0")).wait_for_entries(1).await;
    assert_matches!(&entries[..], [Entry::Message(message)] if message.conversation_type == "group");
}

#[tokio::test]
async fn command_may_follow_bot_name() {
    let member_event =
        build_state_event("m.room.member", BOT_ID, json!({ "membership": "join", "displayname": "Test Bot" }));
    let bodies = ["!Session work", "/new", "Test Bot: !new", "@bot:matrix.test !stop", "see: !new", "!"];
    let messages =
        receive_messages(2, [member_event].into_iter().chain(bodies.map(build_message)).collect(), vec![]).await;
    let names =
        Vec::from_iter(messages.iter().map(|message| message.command.as_ref().map_or("", |command| &command.name)));
    assert_eq!(names, ["session", "new", "new", "stop", "", ""]);
}

#[tokio::test]
async fn edit_requires_original_sender_and_is_not_a_command() {
    let build_edit = |body: &str| {
        let relation = json!({ "rel_type": "m.replace", "event_id": "$first" });
        build_message_with(
            "* edit",
            json!({ "m.relates_to": relation, "m.new_content": { "msgtype": "m.text", "body": body } }),
        )
    };
    let original = build_message_with("first", build_thread_relation());
    let related = vec![build_success(with_sender("@sender-2:matrix.test", original.clone())), build_success(original)];
    let [edit] = &receive_messages(2, vec![build_edit("forged"), build_edit("!new")], related).await[..] else {
        panic!("not one message")
    };
    assert_eq!(
        [&edit.text, &edit.event_type, &edit.reply_to, &edit.thread_id],
        ["!new", "edited_message", "$first", "$root"]
    );
    assert!(edit.command.is_none() && edit.is_edit());
}

#[tokio::test]
async fn text_is_extracted_from_each_message_type() {
    let build_file_event = |body, fields: Value| {
        let mut event = build_message_with(body, fields);
        event["content"]["url"] = "mxc://matrix.test/a".into();
        event
    };
    let events = vec![
        build_reply("> <@bot:matrix.test> one\n> two\n\nanswer", "$1"),
        build_reply("> my own quotation\nanswer", "$1"),
        build_message_with("waves", json!({ "msgtype": "m.emote" })),
        build_message_with("Here", json!({ "msgtype": "m.location", "geo_uri": "geo:1,2" })),
        build_file_event("a.png", json!({ "msgtype": "m.image" })),
        build_file_event("caption", json!({ "msgtype": "m.file", "filename": "b.pdf" })),
    ];
    let messages = receive_messages(2, events, vec![]).await;
    assert_eq!(
        get_texts(&messages),
        ["answer", "> my own quotation\nanswer", "* waves", "[location geo:1,2] Here", "", "caption"]
    );
    assert_eq!([&messages[4].attachments[0].filename, &messages[5].attachments[0].filename], ["a.png", "b.pdf"]);
}

#[tokio::test]
async fn reply_quotes_its_parent_and_thread_message_quotes_its_root() {
    let build_thread_message = |body, is_falling_back: bool| {
        let relation = json!({
            "rel_type": "m.thread", "event_id": "$root", "is_falling_back": is_falling_back,
            "m.in_reply_to": { "event_id": "$previous" },
        });
        build_message_with(body, json!({ "m.relates_to": relation }))
    };
    let (server, channel) = open_channel().await;
    let related = ["parent", "root", "previous"].map(|body| build_success(build_message(body)));
    server.queue_responses("event", related.into_iter().chain([build_error(500, "M_UNKNOWN")]));
    let events = [
        build_reply("a", "$parent"),
        build_thread_message("b", true),
        build_thread_message("c", false),
        build_reply("d", "$x"),
    ];
    server.push_sync(build_timeline(2, events));
    let mut listen_task = ListenTask::start(channel, Some("s0"));
    listen_task.wait_for_entries(4).await;
    let messages = listen_task.messages();
    let quotes = Vec::from_iter(messages.iter().map(|message| message.quote().map(|quote| (quote.text, quote.author))));
    assert_eq!(quotes, [Some(("parent", SENDER_ID)), Some(("root", SENDER_ID)), Some(("previous", SENDER_ID)), None]);
    for (call, id) in server.get_calls("event").iter().zip(["parent", "root", "previous"]) {
        assert!(call.path.ends_with(id), "{call:?}");
    }
}

#[tokio::test]
async fn poll_sticker_and_voice_note_are_described() {
    let build_text = |text| json!({ "org.matrix.msc1767.text": text });
    let poll_content = json!({ "question": build_text("Tea?"), "answers": [build_text("yes"), build_text("no")] });
    let mut poll = build_message_with("poll", json!({ "org.matrix.msc3381.poll.start": poll_content }));
    poll["type"] = "org.matrix.msc3381.poll.start".into();
    let mut sticker = build_message_with("A cat", json!({ "msgtype": null, "url": "mxc://matrix.test/a" }));
    sticker["type"] = "m.sticker".into();
    let voice_fields = json!({ "msgtype": "m.audio", "url": "mxc://matrix.test/b", "org.matrix.msc3245.voice": {} });
    let messages = receive_messages(2, vec![poll, sticker, build_message_with("a.ogg", voice_fields)], vec![]).await;
    assert_eq!(get_texts(&messages), ["[poll: Tea? yes / no]", "[sticker: A cat]", "[voice note]"]);
}

#[tokio::test]
async fn invited_members_make_room_a_group_in_which_only_pair_needs_no_mention() {
    let (server, channel) = open_channel().await;
    let mut rooms = build_timeline(2, ["unaddressed", "!new", "!pair CODE"].map(build_message));
    rooms["join"][ROOM_ID]["summary"]["m.invited_member_count"] = 5.into();
    server.push_sync(rooms);
    let entries = ListenTask::start(channel, Some("s0")).wait_for_entries(1).await;
    assert_matches!(&entries[..], [Entry::Message(message)] if message.conversation_type == "group" && message.text == "!pair CODE");
}

#[tokio::test]
async fn encrypted_message_is_rejected_with_its_chat_only_in_private_room() {
    let (server, channel) = open_channel().await;
    for (member_count, id) in [(3, "group"), (2, "private")] {
        let mut event = build_message(id);
        event["type"] = "m.room.encrypted".into();
        server.push_sync(build_timeline(member_count, [event]));
    }
    let entries = ListenTask::start(channel, Some("s0")).wait_for_entries(1).await;
    let [Entry::Reject(reject)] = &entries[..] else { panic!("{entries:?}") };
    let origin = reject.origin.as_ref().unwrap();
    assert_eq!([&reject.id, &origin.conversation_id, &origin.sender_id], ["$private", ROOM_ID, SENDER_ID]);
}

#[tokio::test]
async fn download_follows_redirect_without_token_and_rejects_private_address() {
    let cdn = FakeMatrix::start().await;
    let private = FakeMatrix::start().await;
    let (server, channel) = open_channel_with(|grant| {
        grant.origins.insert("https://*".into(), cdn.origin().into());
    })
    .await;
    let build_redirect = |to: &FakeMatrix| FakeResponse::redirect(format!("{}/cdn/a?signed=1", to.origin()));
    server
        .queue_responses("download", [build_redirect(&cdn), build_redirect(&private), build_error(404, "M_NOT_FOUND")]);
    cdn.queue_responses("cdn", [FakeResponse::new(200, "text/plain", "bytes")]);
    let attachment = Attachment { reference: "mxc://matrix.test/a".into(), ..Attachment::default() };

    assert_eq!(channel.fetch_attachment(&attachment, 100).await.unwrap().bytes, "bytes");
    assert_eq!(cdn.get_calls("cdn")[0].get_header("authorization"), "");
    for expected_error in ["was refused", "404"] {
        let error = channel.fetch_attachment(&attachment, 100).await.unwrap_err();
        assert!(error.message.contains(expected_error), "{error:?}");
    }
    assert!(private.get_calls("cdn").is_empty());
}

#[tokio::test]
async fn is_addressed_marks_mentions_and_replies_to_bot() {
    let (server, channel) = open_channel_with(|grant| {
        grant.config.insert("mentions_only".into(), false.into());
    })
    .await;
    let parents = [with_sender(BOT_ID, build_message("1")), build_message("2")];
    server.queue_responses("event", parents.map(build_success));
    let events = [
        build_message("unaddressed"),
        build_message_with("mention", json!({ "m.mentions": { "user_ids": [BOT_ID] } })),
        build_reply("to the bot", "$1"),
        build_reply("to a user", "$2"),
    ];
    server.push_sync(build_timeline(3, events));
    let mut listen_task = ListenTask::start(channel, Some("s0"));
    listen_task.wait_for_entries(4).await;
    let messages = listen_task.messages();
    let flags = Vec::from_iter(messages.iter().map(|message| message.metadata["is_addressed"].as_bool()));
    assert_eq!(flags, [false, true, true, false].map(Some));
}
