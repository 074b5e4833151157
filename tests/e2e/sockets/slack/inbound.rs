//! The mapping from events to messages and attachments.

use chanbox::{Attachment, ErrorKind, Message, Outbound};
use chanbox_tests::{
    fake::{FakeResponse, merge_json},
    slack::{
        BOT_ID, CHANNEL_ID, DM_ID, FakeSlack, OTHER_BOT_ID, SlackState, USER_ID, build_channel_message,
        build_direct_message, build_error, build_timestamp,
    },
};
use serde_json::{Value, json};

use super::{
    super::{
        build_grant, get_commands, get_texts,
        shared::{init_host, spawn_host},
    },
    ChannelFixture,
};
use crate::cli::wait_for_done_items;

fn build_app_mention(message: Value) -> Value {
    merge_json(message, json!({ "type": "app_mention", "channel_type": null }))
}

fn build_change_event(previous: Value, changes: Value) -> Value {
    let event_fields = json!({ "subtype": "message_changed", "ts": build_timestamp(500), "user": null, "text": null });
    merge_json(
        merge_json(previous.clone(), event_fields),
        json!({ "message": merge_json(previous.clone(), changes), "previous_message": previous }),
    )
}

fn build_attachment() -> Attachment {
    Attachment { reference: "F1".into(), ..Attachment::default() }
}

#[tokio::test]
async fn direct_message_is_unescaped_and_sender_lookup_is_cached() {
    let fixture = ChannelFixture::open().await;
    fixture.push_events([
        build_direct_message(1, "1 &lt; 2 <https://example.com/a|here>"),
        build_direct_message(2, "again"),
    ]);
    let expected = Message {
        id: format!("{DM_ID}:{}", build_timestamp(1)),
        conversation_id: DM_ID.into(),
        conversation_type: "im".into(),
        reply_to: build_timestamp(1),
        sender_id: USER_ID.into(),
        sender_name: "Test".into(),
        sender_username: "test_user".into(),
        sent_at: Some(1_790_000_000),
        text: "1 < 2 here (https://example.com/a)".into(),
        metadata: [("is_addressed".into(), true.into())].into_iter().collect(),
        ..Message::default()
    };
    assert_eq!(fixture.receive_messages().await[0], expected);
    assert_eq!(fixture.get_calls("users.info").len(), 1);
}

#[tokio::test]
async fn failed_user_lookup_omits_only_name() {
    let fixture = ChannelFixture::open().await;
    fixture.queue_responses("users.info", [build_error("missing_scope")]);
    fixture.push_events([build_direct_message(1, "hello")]);
    let message = fixture.receive_messages().await.remove(0);
    assert_eq!((&*message.text, &*message.sender_name), ("hello", ""));
}

#[tokio::test]
async fn channel_accepts_only_mentions_and_replies_and_assigns_threads() {
    let fixture = ChannelFixture::open().await;
    fixture.send(Outbound { thread_id: build_timestamp(70), ..Outbound::text(CHANNEL_ID, "an answer") }).await.unwrap();
    let build_reply = |number, text, thread, parent| {
        merge_json(
            build_channel_message(number, text),
            json!({ "thread_ts": build_timestamp(thread), "parent_user_id": parent }),
        )
    };
    fixture.push_events([
        build_channel_message(1, "chatter"),
        build_channel_message(2, &format!("<@{BOT_ID}2> is someone else")),
        build_channel_message(3, &format!("<@{BOT_ID}> hello")),
        build_reply(4, "under the bot's post", 50, BOT_ID),
        build_reply(5, "under another's", 60, USER_ID),
        build_reply(6, "where the bot has answered", 70, USER_ID),
    ]);
    let messages = fixture.receive_messages().await;
    assert_eq!(get_texts(&messages), ["hello", "under the bot's post", "where the bot has answered"]);
    assert_eq!(Vec::from_iter(messages.into_iter().map(|message| message.thread_id)), [3, 50, 70].map(build_timestamp));
}

#[tokio::test]
async fn thread_participation_survives_restart() {
    let first_fixture = ChannelFixture::open().await;
    let listen_task = first_fixture.listen(None);
    first_fixture
        .send(Outbound { thread_id: build_timestamp(70), ..Outbound::text(CHANNEL_ID, "an answer") })
        .await
        .unwrap();
    first_fixture.wait_for_acknowledgements().await;

    let restarted_fixture = ChannelFixture::open().await;
    let build_reply = |number, text, thread| {
        merge_json(build_channel_message(number, text), json!({ "thread_ts": build_timestamp(thread) }))
    };
    restarted_fixture.push_events([build_reply(1, "elsewhere", 60), build_reply(2, "and?", 70)]);
    let mut listen_task = restarted_fixture.listen(listen_task.cursor().as_deref());
    listen_task.wait_for_entries(1).await;
    assert_eq!(get_texts(&listen_task.messages()), ["and?"]);
}

#[tokio::test]
async fn message_with_files_precedes_mention_without_files() {
    let fixture = ChannelFixture::open().await;
    let post = build_channel_message(1, &format!("<@{BOT_ID}> look"));
    fixture.push_events([
        build_app_mention(post.clone()),
        merge_json(post, json!({ "subtype": "file_share", "files": [{ "id": "F1" }] })),
    ]);
    let mut listen_task = fixture.listen(None);
    listen_task.wait_for_entries(2).await;
    let [first, second] = &listen_task.messages()[..] else { panic!("not two messages") };
    assert_eq!((&first.attachments, &first.id), (&vec![build_attachment()], &second.id));
    fixture.wait_for_acknowledgements().await;
}

#[tokio::test]
async fn forward_includes_text_and_files_and_is_not_a_command() {
    let fixture = ChannelFixture::open().await;
    let forward =
        json!({ "is_share": true, "author_name": "Third Party", "text": "/new &amp; more", "files": [{ "id": "F1" }] });
    fixture.push_events([merge_json(
        build_direct_message(1, ""),
        json!({ "attachments": [forward, { "text": "A preview" }] }),
    )]);
    let message = fixture.receive_messages().await.remove(0);
    assert_eq!((&*message.text, &message.command), ("/new & more", &None));
    assert_eq!(message.metadata["forwarded_from"], "Third Party");
    assert_eq!(message.attachments, [build_attachment()]);
}

#[tokio::test]
async fn disabling_mentions_only_accepts_all_but_bot_and_system_messages() {
    let fixture = ChannelFixture::open_with_config(json!({ "mentions_only": false })).await;
    let patches = [
        json!({ "user": BOT_ID }),
        json!({ "user": OTHER_BOT_ID, "bot_id": "B0OTHER" }),
        json!({ "subtype": "channel_join" }),
    ];
    fixture.push_events(patches.map(|patch| merge_json(build_direct_message(1, "no"), patch)));
    fixture.push_events([json!({ "type": "reaction_added" }), build_channel_message(2, "/chatter")]);
    let messages = fixture.receive_messages().await;
    assert_eq!((get_texts(&messages), get_commands(&messages)), (vec!["/chatter"], vec![None]));
}

#[tokio::test]
async fn message_mention_and_retry_of_one_post_run_once() {
    let slack = FakeSlack::start().await;
    let host = init_host::<SlackState>(slack.origin(), &[]).await;
    let _process = spawn_host(&host, &slack).await;
    let post = build_channel_message(1, &format!("<@{BOT_ID}> once"));
    slack.push_events([post.clone(), build_app_mention(post.clone()), post, build_direct_message(2, "next")]);
    wait_for_done_items(&host, 2).await;
    slack.wait_for_acknowledgements().await;
    // The two chats run concurrently.
    let mut calls = slack.get_calls("chat.postMessage");
    calls.sort_by_key(|call| call.get_text("text") == "next");
    assert_eq!(Vec::from_iter(calls.iter().map(|call| call.get_text("text"))), ["once", "next"]);
    assert_eq!(calls[0].get_text("thread_ts"), build_timestamp(1));
}

#[tokio::test]
async fn link_preview_is_not_an_edit_and_edit_has_one_id() {
    let fixture = ChannelFixture::open().await;
    let text = format!("<@{BOT_ID}> /new");
    let edited = json!({ "user": USER_ID, "ts": build_timestamp(400) });
    let edit = json!({ "text": text, "edited": edited });
    fixture.push_events([
        build_change_event(build_direct_message(1, "same"), json!({ "attachments": [{ "title": "A preview" }] })),
        build_change_event(
            merge_json(build_direct_message(2, "same"), json!({ "edited": edited })),
            json!({ "attachments": [] }),
        ),
        build_change_event(build_channel_message(3, "before"), edit.clone()),
        build_app_mention(merge_json(build_channel_message(3, ""), edit)),
    ]);
    let mut listen_task = fixture.listen(None);
    listen_task.wait_for_entries(2).await;
    let [first, second] = &listen_task.messages()[..] else { panic!("not two messages") };
    assert_eq!(
        (&first.id, &*first.event_type),
        (&format!("{CHANNEL_ID}:{}:{}", build_timestamp(3), build_timestamp(400)), "edited_message")
    );
    assert!(first == second && first.command.is_none() && first.metadata["is_edit"] == true);
}

#[tokio::test]
async fn command_is_parsed_from_slash_command_or_mention() {
    let fixture = ChannelFixture::open().await;
    for (trigger, text) in [("1", "session work"), ("2", "")] {
        let payload = json!({
            "command": "/chanbox", "text": text, "trigger_id": trigger, "channel_id": DM_ID, "user_id": USER_ID,
        });
        fixture.push_envelope("slash_commands", payload);
    }
    fixture.push_events([build_channel_message(1, &format!("<@{BOT_ID}> /new"))]);
    assert_eq!(
        get_commands(&fixture.receive_messages().await),
        [("session", "work"), ("help", ""), ("new", "")].map(Some)
    );
}

#[tokio::test]
async fn download_follows_redirects_and_sends_token_only_to_slack() {
    let slack = FakeSlack::start().await;
    let storage = FakeSlack::start().await;
    let mut grant = build_grant::<SlackState>(slack.origin(), json!({}));
    grant.origins.insert("https://slack-files.com".into(), storage.origin().into());
    let channel = chanbox_tests::bundled::create_channel("slack", grant).await;
    slack.add_file("F1", "image/png", "pixels");
    let redirect_urls = ["https://files-origin.slack.com/files-pri/moved", "https://slack-files.com/signed?key=1"];
    slack.queue_responses("download", redirect_urls.map(FakeResponse::redirect));
    storage.queue_responses("download", [FakeResponse::new(200, "application/octet-stream", "pixels")]);

    let file = channel.fetch_attachment(&build_attachment(), 100).await.unwrap();
    assert_eq!((&*file.media_type, &*file.bytes), ("image/png", &b"pixels"[..]));
    assert!(slack.get_calls("download")[1].get_header("authorization").starts_with("Bearer xoxb-"));
    assert_eq!(storage.get_calls("download")[0].get_header("authorization"), "");
}

#[tokio::test]
async fn download_rejects_other_origins_and_login_page() {
    let fixture = ChannelFixture::open().await;
    let other_server = FakeSlack::start().await;
    fixture.add_file("F1", "image/png", "pixels");
    let login = FakeResponse::new(200, "text/html; charset=utf-8", "<html>Sign in</html>");
    fixture
        .queue_responses("download", [FakeResponse::redirect(format!("{}/files-pri/a", other_server.origin())), login]);
    assert_eq!(fixture.channel.fetch_attachment(&build_attachment(), 100).await.unwrap_err().kind, ErrorKind::Denied);
    assert!(other_server.get_calls("download").is_empty());
    assert!(
        fixture.channel.fetch_attachment(&build_attachment(), 100).await.unwrap_err().message.contains("files:read")
    );

    fixture.add_file("F1", "text/html", "<p>A page that someone shared</p>");
    assert!(fixture.channel.fetch_attachment(&build_attachment(), 100).await.unwrap().bytes.starts_with(b"<p>"));
}

#[tokio::test]
async fn is_addressed_marks_mentions_replies_and_slash_commands() {
    let fixture = ChannelFixture::open_with_config(json!({ "mentions_only": false })).await;
    let thread_fields = json!({ "thread_ts": build_timestamp(50), "parent_user_id": BOT_ID });
    fixture.push_events([
        build_channel_message(1, "unaddressed"),
        build_channel_message(2, &format!("<@{BOT_ID}> mention")),
        merge_json(build_channel_message(3, "reply"), thread_fields),
    ]);
    fixture.push_envelope("slash_commands", json!({ "trigger_id": "1", "channel_id": CHANNEL_ID, "user_id": USER_ID }));
    let messages = fixture.receive_messages().await;
    let flags = Vec::from_iter(messages.iter().map(|message| message.metadata["is_addressed"].as_bool()));
    assert_eq!(flags, [false, true, true, true].map(Some));
}
