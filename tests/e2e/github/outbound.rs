use std::time::{Duration, UNIX_EPOCH};

use chanbox::{CancellationToken, ChannelError, ErrorKind, Format, Outbound, Outcome};

use super::*;

async fn send_message(channel: &Arc<dyn Channel>, message: Outbound) -> Result<Vec<String>, ChannelError> {
    Ok(channel.send(&message, &CancellationToken::new()).await?.message_ids)
}

async fn send_text(channel: &Arc<dyn Channel>, text: &str) -> Result<Vec<String>, ChannelError> {
    send_message(channel, Outbound::text(ISSUE, text)).await
}

async fn call_action(channel: &Arc<dyn Channel>, name: &str, arguments: Value) -> Result<(), ChannelError> {
    let arguments = merge_json(json!({ "destination": ISSUE }), arguments);
    channel.action(name, arguments.as_object().unwrap(), &CancellationToken::new()).await.map(drop)
}

#[tokio::test]
async fn plain_text_is_escaped_markdown_is_preserved_and_mentions_are_disabled() {
    let (github, channel) = open_channel().await;
    let text = "a_b *c* <!channel> & @everyone @test/team";
    assert_eq!(send_text(&channel, text).await.unwrap(), ["issuecomment-1"]);
    send_message(&channel, Outbound { format: Format::Markdown, ..Outbound::text(ISSUE, text) }).await.unwrap();
    let mentions = "@\u{200b}everyone @\u{200b}test/team";
    let expected = [format!(r"a\_b \*c\* \<!channel\> \& {mentions}"), format!(r"a_b *c* \<!channel> & {mentions}")];
    assert_eq!(get_comment_bodies(&github), expected);
}

#[tokio::test]
async fn long_text_splits_by_characters_at_grapheme_boundaries() {
    let (github, channel) = open_channel().await;
    let family = "👩‍👩‍👧";
    send_text(&channel, &format!("a{}", family.repeat(14_000))).await.unwrap();
    assert_eq!(get_comment_bodies(&github), [format!("a{}", family.repeat(11_999)), family.repeat(2001)]);
}

#[tokio::test]
async fn thread_reply_posts_to_review_thread() {
    let (github, channel) = open_channel().await;
    let ids = send_message(&channel, Outbound { thread_id: "4".into(), ..Outbound::text(ISSUE, "a") }).await.unwrap();
    assert_eq!(ids, ["discussion_r1"]);
    assert_eq!(github.get_calls("POST /repos/test/site/pulls/7/comments/4/replies")[0].fields, json!({ "body": "a" }));
}

#[tokio::test]
async fn destination_cannot_traverse_paths() {
    let (github, channel) = open_channel().await;
    for destination in
        ["test/site", "test/site#x", "test/site#7/../8", "test/../site#7", "../..#7", "test/site/hooks#7"]
    {
        let error = send_message(&channel, Outbound::text(destination, "a")).await.unwrap_err();
        assert_eq!(error.outcome, Outcome::NotSent, "{destination}");
    }
    assert_eq!(github.with_state(|github| github.created_count), 0);
}

#[tokio::test]
async fn ambiguous_response_is_unknown_and_not_retried() {
    let (github, channel) = open_channel().await;
    let responses = [
        FakeResponse::Reset,
        build_error(502, "Bad Gateway"),
        FakeResponse::new(201, "text/html", "<p>"),
        FakeResponse::Hang,
    ];
    github.queue_responses(COMMENT_CALL, responses);
    for _ in 0..3 {
        assert_eq!(send_text(&channel, "a").await.unwrap_err().outcome, Outcome::Unknown);
    }
    let message = Outbound::text(ISSUE, "a");
    let cancel = CancellationToken::new();
    let cancel_after_request = async { (github.wait_for_calls(COMMENT_CALL, 4).await, cancel.cancel()) };
    let (result, _) = tokio::join!(channel.send(&message, &cancel), cancel_after_request);
    assert_eq!((result.unwrap_err().outcome, get_comment_bodies(&github).len()), (Outcome::Unknown, 4));
}

#[tokio::test]
async fn connection_failure_is_not_sent() {
    let unlistening_socket = tokio::net::TcpSocket::new_v4().unwrap();
    unlistening_socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let grant = build_grant(&format!("http://{}", unlistening_socket.local_addr().unwrap()));
    let channel = chanbox_tests::bundled::create_channel("github", grant).await;
    assert_eq!(send_text(&channel, "a").await.unwrap_err().outcome, Outcome::NotSent);
}

#[tokio::test]
async fn refused_second_part_reports_first_and_skips_third() {
    let (github, channel) = open_channel().await;
    let invalid = json!({ "message": "Validation Failed", "errors": [{ "message": "too many" }, "locked"] });
    github.queue_responses(COMMENT_CALL, [FakeResponse::Normal, FakeResponse::json(422, invalid)]);
    let error = send_text(&channel, &"a".repeat(130_000)).await.unwrap_err();
    assert_eq!((error.outcome, error.delivered), (Outcome::Refused, vec!["issuecomment-1".into()]));
    assert_eq!(
        (&*error.message, get_comment_bodies(&github).len()),
        ("GitHub returned HTTP 422 Validation Failed: too many: locked", 2)
    );
}

#[tokio::test]
async fn rate_limits_report_retry_after_and_permission_errors_do_not() {
    let (github, channel) = open_channel().await;
    let reset = (UNIX_EPOCH.elapsed().unwrap().as_secs() + 3000).to_string();
    let build_quota_error = |count| {
        build_error(403, "No").with_header("x-ratelimit-remaining", count).with_header("x-ratelimit-reset", &reset)
    };
    for (response, seconds) in [
        (build_quota_error("0").with_header("retry-after", "7"), 7..=7),
        (build_quota_error("0"), 2000..=3000),
        (build_error(403, "You have exceeded a secondary rate limit"), 60..=60),
        (build_error(429, ""), 60..=60),
        (build_quota_error("10"), 0..=0),
    ] {
        github.queue_responses(COMMENT_CALL, [response]);
        let error = send_text(&channel, "a").await.unwrap_err();
        let retry_seconds = error.retry_after.unwrap_or(Duration::ZERO).as_secs();
        assert!(error.outcome == Outcome::Refused && seconds.contains(&retry_seconds), "{error:?}");
    }
}

#[tokio::test]
async fn rejected_token_is_fatal_redacted_and_reported_until_success() {
    let (github, channel) = open_channel().await;
    github.queue_responses("GET /user", [build_error(401, &format!("Bad credentials {}", get_token()))]);
    let error = channel.open().await.unwrap_err();
    assert!(error.kind == ErrorKind::Fatal && !error.message.contains(&get_token()), "{error:?}");
    assert!(channel.health().conditions["token"].contains("expired"));
    send_text(&channel, "a").await.unwrap();
    assert!(channel.health().conditions.is_empty());
}

#[tokio::test]
async fn each_action_makes_one_request() {
    let (github, channel) = open_channel().await;
    let build_reaction = |id: Option<&str>| json!({ "message_id": id, "emoji": "eyes" });
    let content = json!({ "content": "eyes" });
    let build_edit = |id| json!({ "message_id": id, "text": "*a*" });
    let body = json!({ "body": r"\*a\*" });
    let labels = json!({ "labels": ["kind/bug"] });
    let closed = json!({ "state": "closed" });
    for (name, arguments, method, path, fields) in [
        ("edit_message", build_edit("issuecomment-5"), "PATCH", "issues/comments/5", &body),
        ("edit_message", build_edit("discussion_r5"), "PATCH", "pulls/comments/5", &body),
        ("react", build_reaction(Some("issuecomment-5")), "POST", "issues/comments/5/reactions", &content),
        ("react", build_reaction(Some("discussion_r5")), "POST", "pulls/comments/5/reactions", &content),
        ("react", build_reaction(None), "POST", "issues/7/reactions", &content),
        ("add_labels", labels.clone(), "POST", "issues/7/labels", &labels),
        ("remove_label", json!({ "label": "a b?" }), "DELETE", "issues/7/labels/a%20b%3F", &json!({})),
        ("remove_label", json!({ "label": "kind/a b" }), "DELETE", "issues/7/labels/kind/a%20b", &json!({})),
        ("close", json!({}), "PATCH", "issues/7", &closed),
    ] {
        call_action(&channel, name, arguments).await.unwrap();
        let calls = github.get_calls(&format!("{method} /repos/test/site/{path}"));
        assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.fields)), [fields], "{path}");
    }
}

#[tokio::test]
async fn editing_another_users_comment_is_rejected() {
    let (github, channel) = open_channel().await;
    github
        .queue_responses("GET /repos/test/site/issues/comments/5", [FakeResponse::json(200, build_post(5, "theirs"))]);
    let error = call_action(&channel, "edit_message", json!({ "message_id": "issuecomment-5", "text": "a" }))
        .await
        .unwrap_err();
    assert!(error.outcome == Outcome::NotSent && error.message.contains("has another author"), "{error:?}");
    assert_eq!(github.with_state(|github| github.created_count), 0);
}

#[tokio::test]
async fn label_cannot_traverse_paths() {
    let (github, channel) = open_channel().await;
    for label in ["", "..", "a/..", "a/../../lock"] {
        let error = call_action(&channel, "remove_label", json!({ "label": label })).await.unwrap_err();
        assert_eq!(error.outcome, Outcome::NotSent, "{label}");
    }
    assert_eq!(github.with_state(|github| github.created_count), 0);
}
