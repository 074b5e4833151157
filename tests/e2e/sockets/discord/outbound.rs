//! Sends, actions, typing and notices.

use std::time::Duration;

use chanbox::{Activity, Decision, Entry, Format, Outbound, Outcome, Phase};
use chanbox_tests::discord::{DM_ID, USER_ID, build_message_id};
use serde_json::json;

use super::{super::build_file, ChannelFixture, dispatch_button_press};

const SUPPRESS_EMBEDS: u32 = 1 << 2;
const SUPPRESS_NOTIFICATIONS: u32 = 1 << 12;

#[tokio::test]
async fn plain_text_is_escaped_and_mentions_are_disabled() {
    let fixture = ChannelFixture::open().await;
    fixture.send_text("_a_ *b & <@1> @everyone").await.unwrap();
    let call = fixture.get_calls("POST messages").remove(0);
    let expected = json!({
        "content": r"\_a\_ \*b & \<@1> @everyone", "allowed_mentions": { "replied_user": false },
        "flags": SUPPRESS_EMBEDS, "nonce": call.get_text("nonce"), "enforce_nonce": true,
    });
    assert_eq!(call.fields, expected);
}

#[tokio::test]
async fn escaped_text_fits_and_replies_once_with_nonce_per_part() {
    let fixture = ChannelFixture::open().await;
    fixture.send(Outbound { reply_to: build_message_id(1), ..Outbound::text(DM_ID, "*".repeat(1900)) }).await.unwrap();
    assert_eq!(fixture.get_sent_texts(), [r"\*".repeat(950), r"\*".repeat(950)]);
    let [first, second] = &fixture.get_calls("POST messages")[..] else { panic!("not two messages") };
    assert_eq!(
        first.fields["message_reference"],
        json!({ "message_id": build_message_id(1), "fail_if_not_exists": false })
    );
    assert!(second.fields["message_reference"].is_null() && first.get_text("nonce") != second.get_text("nonce"));
}

#[tokio::test]
async fn long_text_respects_announced_rate_limit() {
    let fixture = ChannelFixture::open().await;
    fixture.with_state(|state| state.message_interval = Duration::from_millis(250));
    assert_eq!(fixture.send_text(&"a".repeat(5000)).await.unwrap().len(), 3);
}

#[tokio::test]
async fn text_within_limit_is_one_message() {
    assert_eq!(ChannelFixture::open().await.send_text(&"word ".repeat(400)).await.unwrap().len(), 1);
}

#[tokio::test]
async fn code_block_is_preserved_across_parts() {
    let fixture = ChannelFixture::open().await;
    let code = "let value = 1;\n".repeat(300);
    fixture
        .send(Outbound { format: Format::Markdown, ..Outbound::text(DM_ID, format!("```rs\n{code}```")) })
        .await
        .unwrap();
    let texts = fixture.get_sent_texts();
    let code_parts = texts.iter().map(|text| text.strip_circumfix("```rs\n", "```"));
    assert_eq!((texts.len(), code_parts.collect::<Option<String>>()), (3, Some(code)));
}

#[tokio::test]
async fn table_is_aligned_and_emphasis_works_beside_cjk_punctuation() {
    let fixture = ChannelFixture::open().await;
    let text = "**重要。**次\n\n| City | Stock |\n|---|---|\n| **Reykjavik** | 11 |\n| 東京 | 22 |";
    fixture.send(Outbound { format: Format::Markdown, ..Outbound::text(DM_ID, text) }).await.unwrap();
    let text = fixture.get_sent_texts().remove(0);
    assert!(text.starts_with("**重要。**次\n\n```") && text.contains("\n東京      "), "{text}");
}

#[tokio::test]
async fn each_file_is_sent_as_a_message_after_text() {
    let fixture = ChannelFixture::open().await;
    let files = vec![build_file("a.txt", "first"), build_file("b.txt", "second")];
    assert_eq!(
        fixture.send(Outbound { files, ..Outbound::text(DM_ID, "two files") }).await.unwrap(),
        [9001, 9002, 9003].map(build_message_id)
    );
    let last = fixture.get_calls("POST messages").remove(2);
    assert_eq!((last.get_text("files[0]"), &*last.bytes), ("b.txt", &b"second"[..]));
}

#[tokio::test]
async fn invalid_destination_is_reported_and_not_sent() {
    let fixture = ChannelFixture::open().await;
    let in_thread = Outbound { thread_id: "5".into(), ..Outbound::text(DM_ID, "a") };
    for (message, advice) in [(Outbound::text("#general", "a"), "numeric"), (in_thread, "as the destination")] {
        let error = fixture.send(message).await.unwrap_err();
        assert!(error.outcome == Outcome::NotSent && error.message.contains(advice), "{error:?}");
    }
}

#[tokio::test]
async fn message_can_be_edited_reacted_to_and_deleted_once() {
    let fixture = ChannelFixture::open().await;
    let id = fixture.send_text("before").await.unwrap().remove(0);
    fixture
        .call_action("edit_message", json!({ "message_id": id, "text": "__after__", "format": "markdown" }))
        .await
        .unwrap();
    let edit =
        json!({ "content": "**after**", "flags": SUPPRESS_EMBEDS, "allowed_mentions": { "replied_user": false } });
    assert_eq!(fixture.get_calls("PATCH messages")[0].fields, edit);
    fixture.call_action("react", json!({ "message_id": id, "emoji": "👀" })).await.unwrap();
    assert!(fixture.get_calls("PUT reactions")[0].path.ends_with(&format!("/{id}/reactions/%F0%9F%91%80/@me")));
    fixture.call_action("delete_message", json!({ "message_id": id })).await.unwrap();
    assert_eq!(
        fixture.call_action("delete_message", json!({ "message_id": id })).await.unwrap_err().outcome,
        Outcome::Refused
    );
}

#[tokio::test]
async fn stopping_typing_makes_no_request() {
    let fixture = ChannelFixture::open().await;
    for active in [true, false] {
        fixture
            .channel
            .activity(&Activity { conversation_id: DM_ID.into(), active, ..Activity::default() })
            .await
            .unwrap();
    }
    assert_eq!(fixture.get_calls("POST typing").len(), 1);
}

#[tokio::test]
async fn notice_suppresses_notifications_and_escapes_code_delimiters() {
    let fixture = ChannelFixture::open().await;
    fixture.send_notice(Phase::ToolRequested, "a`` **b**", "").await;
    let call = fixture.get_calls("POST messages").remove(0);
    assert_eq!(call.get_text("content"), "Tool requested: `` search(query=\"a`\u{200b}` **b**\") ``");
    assert_eq!(call.fields["flags"], SUPPRESS_EMBEDS | SUPPRESS_NOTIFICATIONS);
}

#[tokio::test]
async fn approval_buttons_produce_decisions_and_are_removed() {
    let fixture = ChannelFixture::open().await;
    fixture.send_notice(Phase::WaitingForApproval, "a", "approval1").await;
    for button in fixture.get_calls("POST messages")[0].fields["components"][0]["components"].as_array().unwrap() {
        dispatch_button_press(&fixture, &button["custom_id"]);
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
    assert_eq!(
        fixture.wait_for_calls("POST callback", 2).await[0].fields,
        json!({ "type": 7, "data": { "components": [] } })
    );
}
