//! Sends, actions and notices.

use chanbox::{Activity, Decision, Entry, Format, Outbound, Outcome, Phase, Verdict};
use chanbox_tests::{
    fake::{FakeResponse, merge_json},
    sink::ListenTask,
    slack::{CHANNEL_ID, DM_ID, USER_ID, build_direct_message, build_error, build_timestamp},
};
use serde_json::{Value, json};

use super::{super::build_file, ChannelFixture, build_button_press};

fn build_section(elements: Value) -> Value {
    json!([{ "type": "rich_text", "elements": [{ "type": "rich_text_section", "elements": elements }] }])
}

#[tokio::test]
async fn plain_text_is_sent_verbatim_without_mentions() {
    let fixture = ChannelFixture::open().await;
    let text = "_a_ *b & <!channel> @everyone";
    fixture.send_text(text).await.unwrap();
    let expected = json!({
        "channel": DM_ID, "blocks": build_section(json!([{ "type": "text", "text": text }])),
        "text": "_a_ *b &amp; &lt;!channel&gt; @everyone", "parse": "none", "unfurl_links": false,
        "unfurl_media": false,
    });
    assert_eq!(fixture.get_calls("chat.postMessage")[0].fields, expected);
}

#[tokio::test]
async fn max_length_text_of_escaped_characters_fits() {
    let fixture = ChannelFixture::open().await;
    fixture.send_text(&"&".repeat(4000)).await.unwrap();
    assert_eq!(fixture.get_sent_texts(), ["&".repeat(4000)]);
}

#[tokio::test]
async fn markdown_is_styled_and_link_previews_can_be_enabled() {
    let fixture = ChannelFixture::open_with_config(json!({ "link_previews": true })).await;
    fixture
        .send(Outbound { format: Format::Markdown, ..Outbound::text(DM_ID, "**[a](https://example.com)**") })
        .await
        .unwrap();
    let call = fixture.get_calls("chat.postMessage").remove(0);
    let link = json!({ "type": "link", "text": "a", "url": "https://example.com", "style": { "bold": true } });
    assert_eq!((&call.fields["blocks"], &call.fields["unfurl_links"]), (&build_section(json!([link])), &json!(true)));
}

#[tokio::test]
async fn files_are_uploaded_without_token_and_shared_in_thread() {
    let fixture = ChannelFixture::open().await;
    let files = vec![build_file("a.txt", "first"), build_file("b.txt", "second")];
    let ids = fixture
        .send(Outbound { thread_id: build_timestamp(1), files, ..Outbound::text(CHANNEL_ID, "two files") })
        .await
        .unwrap();
    assert_eq!(
        fixture.get_calls("files.getUploadURLExternal")[1].fields,
        json!({ "filename": "b.txt", "length": "6" })
    );
    let upload = fixture.get_calls("upload").remove(1);
    assert_eq!((&*upload.bytes, upload.get_header("authorization")), (&b"second"[..], ""));
    let shared = json!({ "channel_id": CHANNEL_ID, "thread_ts": build_timestamp(1), "files": [{ "id": ids[2] }] });
    assert_eq!(fixture.get_calls("files.completeUploadExternal")[1].fields, shared);
}

#[tokio::test]
async fn failed_upload_posts_no_message() {
    let fixture = ChannelFixture::open().await;
    fixture.queue_responses("upload", [FakeResponse::Reset]);
    let error = fixture
        .send(Outbound { files: vec![build_file("a.txt", "a")], ..Outbound::text(DM_ID, "text") })
        .await
        .unwrap_err();
    assert_eq!((error.outcome, fixture.get_sent_texts().len()), (Outcome::NotSent, 0));
}

#[tokio::test]
async fn error_with_status_200_is_refused_unless_ambiguous() {
    let fixture = ChannelFixture::open().await;
    let error = fixture.send(Outbound::text("C0OTHER", "hello")).await.unwrap_err();
    assert!(error.outcome == Outcome::Refused && error.message.contains("invited"), "{error:?}");
    for ambiguous_error in ["internal_error", "fatal_error"] {
        fixture.queue_responses("chat.postMessage", [build_error(ambiguous_error)]);
        assert_eq!(fixture.send_text("hello").await.unwrap_err().outcome, Outcome::Unknown);
    }
}

#[tokio::test]
async fn message_can_be_edited_reacted_to_and_deleted_once() {
    let fixture = ChannelFixture::open().await;
    let id = fixture.send_text("before").await.unwrap().remove(0);
    fixture.call_action("edit_message", json!({ "message_id": id, "text": "*after*" })).await.unwrap();
    assert_eq!(
        fixture.get_calls("chat.update")[0].fields["blocks"],
        build_section(json!([{ "type": "text", "text": "*after*" }]))
    );
    fixture.call_action("react", json!({ "message_id": id, "emoji": ":eyes:" })).await.unwrap();
    assert_eq!(
        fixture.get_calls("reactions.add")[0].fields,
        json!({ "channel": DM_ID, "timestamp": id, "name": "eyes" })
    );
    fixture.call_action("delete_message", json!({ "message_id": id })).await.unwrap();
    assert_eq!(
        fixture.call_action("delete_message", json!({ "message_id": id })).await.unwrap_err().outcome,
        Outcome::Refused
    );
}

#[tokio::test]
async fn notice_formats_call_as_code() {
    let fixture = ChannelFixture::open().await;
    fixture.send_notice(Phase::ToolRequested, "<!here>", "").await;
    let call = json!({ "type": "text", "text": "search(query=\"<!here>\")", "style": { "code": true } });
    let expected = build_section(json!([{ "type": "text", "text": "Tool requested: " }, call]));
    assert_eq!(fixture.get_calls("chat.postMessage")[0].fields["blocks"], expected);
}

#[tokio::test]
async fn edit_has_links_only_if_previews_are_enabled() {
    let text = json!({ "type": "text", "text": "a (https://example.com/b)" });
    let link = json!({ "type": "link", "text": "a", "url": "https://example.com/b" });
    for (link_previews, expected) in [(false, text), (true, link)] {
        let fixture = ChannelFixture::open_with_config(json!({ "link_previews": link_previews })).await;
        let id = fixture.send_text("before").await.unwrap().remove(0);
        let arguments = json!({ "message_id": id, "text": "[a](https://example.com/b)", "format": "markdown" });
        fixture.call_action("edit_message", arguments).await.unwrap();
        assert_eq!(fixture.get_calls("chat.update")[0].fields["blocks"], build_section(json!([expected])));
    }
}

#[tokio::test]
async fn table_is_aligned_and_emphasis_works_beside_cjk_punctuation() {
    let fixture = ChannelFixture::open().await;
    let text = "**重要。**次\n\n| City | Stock |\n|---|---|\n| **Reykjavik** | 11 |\n| 東京 | 22 |";
    fixture.send(Outbound { format: Format::Markdown, ..Outbound::text(DM_ID, text) }).await.unwrap();
    let paragraphs = &fixture.get_calls("chat.postMessage")[0].fields["blocks"][0]["elements"];
    assert_eq!(paragraphs[0]["elements"][0], json!({ "type": "text", "text": "重要。", "style": { "bold": true } }));
    assert_eq!(paragraphs[1]["type"], "rich_text_preformatted");
    let table = paragraphs[1]["elements"][0]["text"].as_str().unwrap();
    assert!(table.contains("Reykjavik ") && table.contains("東京      "), "{table}");
}

#[tokio::test]
async fn status_is_cleared_where_it_was_set() {
    let fixture = ChannelFixture::open().await;
    let mut listen_task = fixture.listen(None);
    let in_thread =
        Activity { conversation_id: CHANNEL_ID.into(), thread_id: build_timestamp(70), ..Activity::default() };
    let outside_thread = Activity { conversation_id: DM_ID.into(), ..Activity::default() };
    for (number, active) in [(1, true), (2, false)] {
        fixture.push_events([build_direct_message(number, "hello")]);
        listen_task.wait_for_entries(number as usize).await;
        for activity in [&in_thread, &outside_thread] {
            fixture.channel.activity(&Activity { active, ..activity.clone() }).await.unwrap();
        }
    }
    let expected = [(CHANNEL_ID, 70, "is working…"), (DM_ID, 1, "is working…"), (CHANNEL_ID, 70, ""), (DM_ID, 1, "")]
        .map(
            |(id, number, status)| json!({ "channel_id": id, "thread_ts": build_timestamp(number), "status": status }),
        );
    let calls = fixture.get_calls("assistant.threads.setStatus");
    assert_eq!(Vec::from_iter(calls.into_iter().map(|call| call.fields)), expected);
}

#[tokio::test]
async fn buttons_are_replaced_by_the_result_unless_sender_is_denied() {
    let fixture = ChannelFixture::open().await;
    fixture.send_notice(Phase::WaitingForApproval, "a", "approval1").await;
    let prompt = fixture.get_calls("chat.postMessage").remove(0).fields;
    let get_verdict = |entry: &Entry| match entry {
        Entry::Decision(decision) if decision.approval_id == "denied" => Ok(Verdict::Denied),
        Entry::Decision(decision) if decision.approval_id == "stale" => Ok(Verdict::Stale),
        _ => Ok(Verdict::Accepted),
    };
    let _listen_task = ListenTask::start_with_verdicts(fixture.channel.clone(), None, get_verdict);
    for value in ["allow:denied", "allow:1", "deny:2", "allow:stale"] {
        let fields = json!({ "message": prompt, "response_url": "https://hooks.slack.com/actions/T0TEST/1/key" });
        fixture.push_envelope("interactive", merge_json(build_button_press(&json!(value)), fields));
    }
    let calls = fixture.wait_for_calls("response_url", 3).await;
    for (call, text) in calls.iter().zip(["Approved.", "Denied.", "This request is no longer pending."]) {
        let result = json!({ "type": "context", "elements": [{ "type": "plain_text", "text": text }] });
        assert_eq!(call.fields["blocks"], json!([prompt["blocks"][0], result]));
        assert!(call.fields["replace_original"] == true && call.get_header("authorization").is_empty());
    }
}

#[tokio::test]
async fn approval_buttons_produce_decisions() {
    let fixture = ChannelFixture::open().await;
    fixture.send_notice(Phase::WaitingForApproval, "a", "approval1").await;
    for button in fixture.get_calls("chat.postMessage")[0].fields["blocks"][1]["elements"].as_array().unwrap() {
        fixture.push_envelope("interactive", build_button_press(&button["value"]));
    }
    let approval = Decision {
        approval_id: "approval1".into(),
        conversation_id: DM_ID.into(),
        sender_id: USER_ID.into(),
        allow: true,
    };
    let mut listen_task = fixture.listen(None);
    assert_eq!(
        listen_task.wait_for_entries(2).await,
        [approval.clone(), Decision { allow: false, ..approval }].map(Entry::Decision)
    );
    fixture.wait_for_acknowledgements().await;
}
