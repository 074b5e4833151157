use std::assert_matches;

use chanbox::{CancellationToken, Entry, ErrorKind, Message, Outbound};
use chanbox_tests::webhook::{build_request, sign_github_request};

use super::*;

async fn receive_entries(channel: &Arc<dyn Channel>, body: impl ToString) -> Vec<Entry> {
    channel.webhook(sign_github_request(&get_webhook_secret(), body.to_string())).await.unwrap()
}

pub async fn receive_message(channel: &Arc<dyn Channel>, body: impl ToString) -> Option<Message> {
    receive_entries(channel, body).await.pop().map(|entry| match entry {
        Entry::Message(message) => message,
        other => panic!("{other:?}"),
    })
}

async fn open_unfiltered_channel() -> (FakeServer<GitHubState>, Arc<dyn Channel>) {
    open_channel_with(|grant| {
        grant.config.insert("mentions_only".into(), false.into());
    })
    .await
}

fn build_review_comment_event(id: u64, body: &str, in_reply_to_id: Option<u64>) -> Value {
    let comment =
        merge_json(build_post(id, body), json!({ "path": "src/a.rs", "line": 3, "in_reply_to_id": in_reply_to_id }));
    build_event("created", json!({ "pull_request": build_issue(""), "comment": comment }))
}

fn build_review_event(state: &str, body: &str) -> Value {
    build_event(
        "submitted",
        json!({
            "pull_request": build_issue(""), "review": merge_json(build_post(8, body), json!({ "state": state })),
        }),
    )
}

#[tokio::test]
async fn comment_maps_conversation_and_sender_and_only_quotes_third_party_text() {
    let (_github, channel) = open_channel().await;
    let expected = Message {
        id: "issuecomment-5".into(),
        conversation_id: ISSUE.into(),
        conversation_type: "issue".into(),
        reply_to: "issuecomment-5".into(),
        sender_id: "1".into(),
        sender_username: "sender-1".into(),
        sent_at: Some(1_798_761_600),
        text: "@test-bot é".into(),
        ..Message::default()
    };
    let message = receive_message(&channel, build_comment_event(5, "@test-bot é")).await.unwrap();
    assert_eq!(
        message.metadata["quote"],
        json!({ "text": "Third-party text", "author": "sender-1", "title": "Title" })
    );
    assert_eq!(Message { metadata: Default::default(), ..message }, expected);
}

#[tokio::test]
async fn review_comment_quotes_end_of_hunk_and_parent() {
    let (github, channel) = open_channel().await;
    let parent = merge_json(build_post(4, "Why?"), json!({ "user": build_user(2) }));
    let responses = [FakeResponse::json(200, parent), build_error(502, "Bad Gateway")];
    github.queue_responses("GET /repos/test/site/pulls/comments/4", responses);
    let mut payload = build_review_comment_event(6, "@test-bot explain", Some(4));
    payload["comment"]["diff_hunk"] = format!("{}+commented line", "+é\n".repeat(5000)).into();
    for (expected_suffix, expected_author) in [("+commented line\n\nWhy?", "sender-2"), ("+commented line", "sender-1")]
    {
        let message = receive_message(&channel, &payload).await.unwrap();
        let quote = message.quote().unwrap();
        assert!(quote.text.ends_with(expected_suffix), "{quote:?}");
        assert_eq!((quote.author, quote.title), (expected_author, "Title"));
    }
}

#[tokio::test]
async fn assignment_quotes_issue_and_keeps_its_released_key() {
    let (_github, channel) = open_channel().await;
    let payload = build_event("assigned", json!({ "issue": build_issue("Body"), "assignee": build_user(BOT_ID) }));
    let message = receive_message(&channel, payload).await.unwrap();
    assert_eq!((&*message.id, message.quote().unwrap().text), ("issue-70-1798761600-496b141c47400661", "Body"));
}

#[tokio::test]
async fn command_requires_leading_mention_except_pair() {
    let (_github, channel) = open_channel().await;
    for (body, expected) in [
        ("@Test-Bot /new", Some(Some("new"))),
        ("/pair CODE", Some(Some("pair"))),
        ("/new", None),
        ("@test-bot what is /new?", Some(None)),
    ] {
        let message = receive_message(&channel, build_comment_event(5, body)).await;
        let name = message.as_ref().map(|message| message.command.as_ref().map(|command| &*command.name));
        assert_eq!(name, expected, "{body}");
    }
}

#[tokio::test]
async fn api_version_is_current_unless_server_rejects_it() {
    let (github, channel) = open_channel().await;
    github.queue_responses("GET /user", [build_error(400, "Unsupported API version")]);
    channel.open().await.unwrap();
    channel.send(&Outbound::text(ISSUE, "a"), &CancellationToken::new()).await.unwrap();
    let calls = github.get_calls_with_prefix("");
    let versions = Vec::from_iter(calls.iter().map(|call| call.get_header("x-github-api-version")));
    assert_eq!(versions, ["2026-03-10", "2026-03-10", "2022-11-28", "2022-11-28"]);
}

#[tokio::test]
async fn each_event_kind_has_text_and_unique_id() {
    let (_github, channel) = open_unfiltered_channel().await;
    let build_edit = |body| {
        merge_json(build_comment_event(5, body), json!({ "action": "edited", "changes": { "body": { "from": "a" } } }))
    };
    let review_request = json!({ "pull_request": build_issue("Body"), "requested_reviewer": build_user(BOT_ID) });
    let mut ids = std::collections::HashSet::new();
    for (payload, kind, text) in [
        (build_event("opened", json!({ "issue": build_issue("Body") })), "issue", "Title\n\nBody"),
        (build_event("opened", json!({ "pull_request": build_issue("") })), "pull_request", "Title"),
        (build_comment_event(5, "a"), "issue", "a"),
        (build_edit("b"), "issue", "b"),
        (build_edit("c"), "issue", "c"),
        (build_review_comment_event(5, "a", None), "pull_request", "[src/a.rs:3]\n\na"),
        (build_review_event("changes_requested", "a"), "pull_request", "[review: changes requested]\n\na"),
        (
            build_event("assigned", json!({ "issue": build_issue(""), "assignee": build_user(BOT_ID) })),
            "issue",
            "[assigned]",
        ),
        (build_event("review_requested", review_request), "pull_request", "[review requested]"),
        (build_event("closed", json!({ "issue": build_issue("Body") })), "issue", "[closed]"),
    ] {
        let message = receive_message(&channel, &payload).await.unwrap();
        assert_eq!((&*message.conversation_type, &*message.text), (kind, text));
        assert_eq!(receive_message(&channel, &payload).await.unwrap().id, message.id);
        assert!(ids.insert(message.id), "{payload}");
    }
}

#[tokio::test]
async fn bot_events_and_third_party_text_are_ignored() {
    let (_github, channel) = open_unfiltered_channel().await;
    let build_comment_from = |sender: Value| {
        let comment = merge_json(build_post(5, "@test-bot"), json!({ "user": sender }));
        merge_json(build_comment_event(5, ""), json!({ "sender": sender, "comment": comment }))
    };
    let app = build_comment_from(merge_json(build_user(2), json!({ "type": "Bot" })));
    for payload in [
        build_comment_from(build_user(BOT_ID)),
        app.clone(),
        merge_json(
            build_comment_event(5, "a"),
            json!({ "action": "edited", "sender": build_user(2), "changes": { "body": {} } }),
        ),
        build_event("opened", json!({ "issue": build_issue("Transferred"), "sender": build_user(2) })),
        merge_json(build_review_event("approved", "a"), json!({ "action": "edited", "changes": {} })),
        build_review_event("commented", ""),
        build_event("assigned", json!({ "issue": build_issue(""), "assignee": build_user(2) })),
        merge_json(build_comment_event(5, "a"), json!({ "action": "deleted" })),
        merge_json(build_comment_event(5, "a"), json!({ "sender": null })),
        json!({ "zen": "A saying", "hook_id": 1 }),
    ] {
        assert_eq!(receive_message(&channel, &payload).await, None, "{payload}");
    }
    let (_github, channel) = open_channel_with(|grant| {
        grant.config.insert("allow_bots".into(), true.into());
    })
    .await;
    assert!(receive_message(&channel, app).await.is_some());
}

#[tokio::test]
async fn only_mentions_and_replies_are_accepted_by_default() {
    let (_github, channel) = open_channel().await;
    let closed = build_event("closed", json!({ "issue": build_issue("@test-bot") }));
    for payload in [
        build_comment_event(5, "hello"),
        build_comment_event(5, "> @test-bot hi\n\nquoted"),
        build_review_comment_event(6, "and?", Some(4)),
        closed,
    ] {
        assert_eq!(receive_message(&channel, &payload).await, None, "{payload}");
    }
    let reply = Outbound { thread_id: "4".into(), ..Outbound::text(ISSUE, "a") };
    channel.send(&reply, &CancellationToken::new()).await.unwrap();
    let message = receive_message(&channel, build_review_comment_event(6, "and?", Some(4))).await.unwrap();
    assert_eq!((&*message.thread_id, &*message.reply_to), ("4", "discussion_r6"));

    let own_issue = merge_json(build_issue(""), json!({ "user": build_user(BOT_ID) }));
    assert!(
        receive_message(&channel, merge_json(build_comment_event(5, "hello"), json!({ "issue": own_issue })))
            .await
            .is_some()
    );
}

#[tokio::test]
async fn reply_thread_from_before_restart_is_looked_up() {
    let (github, channel) = open_channel().await;
    let build_reply = |thread, author| {
        merge_json(build_post(5, "a"), json!({ "in_reply_to_id": thread, "user": build_user(author) }))
    };
    let build_listing = || FakeResponse::json(200, json!([build_reply(3, SENDER_ID), build_reply(4, BOT_ID)]));
    github.queue_responses(
        "GET /repos/test/site/pulls/7/comments",
        [build_listing(), build_listing(), build_error(502, "Bad Gateway")],
    );
    for (thread, is_for_bot) in [(3, false), (4, true), (2, false)] {
        assert_eq!(
            receive_message(&channel, build_review_comment_event(6, "and?", Some(thread))).await.is_some(),
            is_for_bot,
            "{thread}"
        );
    }
}

#[tokio::test]
async fn signature_covers_raw_bytes() {
    let (_github, channel) = open_channel().await;
    let body = build_comment_event(5, "@test-bot ESCAPE").to_string().replace("ESCAPE", "\\u001B");
    assert_eq!(receive_message(&channel, &body).await.unwrap().text, "@test-bot \x1b");

    let signed = sign_github_request(&get_webhook_secret(), body.clone());
    let (name, signature) = &signed.headers[1];
    for forged in [
        build_request(&[(name, signature)], body.replace("\\u001B", "\\u001b")),
        build_request(&[(name, signature), (name, signature)], body.clone()),
        build_request(&[(name, &signature[..signature.len() - 2])], body.clone()),
        build_request(&[(name, "sha256=")], body.clone()),
        build_request(&[], body.clone()),
        sign_github_request("another", body.clone()),
    ] {
        assert_eq!(channel.webhook(forged).await.unwrap_err().kind, ErrorKind::Unverified);
    }
}

#[tokio::test]
async fn payload_of_25_mib_is_parsed_or_quarantined_within_default_limits() {
    let (_github, channel) = open_channel().await;
    let commits = r#"{"id":"0123456789","added":["a"]},"#.repeat(770_000);
    assert_eq!(receive_entries(&channel, format!(r#"{{"commits":[{commits}null]}}"#)).await, []);
    assert_matches!(receive_entries(&channel, commits).await[..], [Entry::Reject(_)]);
}

#[tokio::test]
async fn is_addressed_marks_mentions_assignments_and_replies_to_bot() {
    let (_github, channel) = open_unfiltered_channel().await;
    let reply = Outbound { thread_id: "4".into(), ..Outbound::text(ISSUE, "a") };
    channel.send(&reply, &CancellationToken::new()).await.unwrap();
    for (payload, expected) in [
        (build_comment_event(5, "unaddressed"), false),
        (build_comment_event(5, "@test-bot mention"), true),
        (build_review_comment_event(6, "reply", Some(4)), true),
        (build_review_comment_event(7, "another thread", Some(3)), false),
        (build_event("assigned", json!({ "issue": build_issue(""), "assignee": build_user(BOT_ID) })), true),
        (build_event("closed", json!({ "issue": build_issue("@test-bot") })), false),
    ] {
        assert_eq!(receive_message(&channel, &payload).await.unwrap().metadata["is_addressed"], expected, "{payload}");
    }
}
