//! Typing, notices and approval buttons.

use chanbox::{Activity, CredentialGuard, Decision, Entry, ExecutionEvent, Phase, Summary, Verdict};
use chanbox_tests::{
    fake::FakeResponse,
    sink::ListenTask,
    telegram::{CHAT_ID, build_button_press},
};
use serde_json::{Value, json};

use super::open_channel;

fn build_event(phase: Phase, tool: &str, arguments: Value) -> ExecutionEvent {
    ExecutionEvent {
        phase,
        conversation_id: "7001".into(),
        thread_id: "43".into(),
        session_id: "main".into(),
        run_id: "run-1".into(),
        activation_id: "activation-1".into(),
        message_id: "1".into(),
        call_id: "call-1".into(),
        tool_name: tool.into(),
        tool_arguments: Summary::new(arguments.as_object().unwrap(), &CredentialGuard::default()),
        tool_failed: false,
        approval_id: String::new(),
        notice: None,
    }
}

#[tokio::test]
async fn typing_targets_thread_and_stopping_makes_no_request() {
    let (telegram, channel) = open_channel().await;
    for active in [true, false] {
        let state = Activity { conversation_id: "7001".into(), thread_id: "43".into(), active, ..Activity::default() };
        channel.activity(&state).await.unwrap();
    }
    let [call] = &telegram.get_calls_with_prefix("send")[..] else { panic!("not one call") };
    assert_eq!(call.fields, json!({ "chat_id": "7001", "message_thread_id": 43, "action": "typing" }));
}

#[tokio::test]
async fn notice_suppresses_notifications_and_formats_call_as_code() {
    let (telegram, channel) = open_channel().await;
    channel
        .on_event(&build_event(Phase::ToolRequested, "search", json!({ "query": "😀 *a* <b> @all" })))
        .await
        .unwrap();
    let call = telegram.get_calls_with_prefix("send").remove(0);
    assert_eq!(call.get_text("text"), r#"Tool requested: search(query="😀 *a* <b> @all")"#);
    assert_eq!(call.fields["entities"], json!([{ "type": "code", "offset": 16, "length": 31 }]));
    assert_eq!((&call.fields["disable_notification"], call.get_integer("message_thread_id")), (&json!(true), Some(43)));
}

#[tokio::test]
async fn progress_notices_are_throttled_per_chat_except_failures() {
    let (telegram, channel) = open_channel().await;
    let requested = build_event(Phase::ToolRequested, "search", json!({}));
    let start_time = std::time::Instant::now();
    for _ in 0..20 {
        channel.on_event(&requested).await.unwrap();
    }
    let notice_count = telegram.get_sent_texts().len();
    assert!(notice_count as u64 <= 1 + start_time.elapsed().as_secs() / 5, "{notice_count} notices");

    channel.on_event(&ExecutionEvent { conversation_id: "7002".into(), ..requested }).await.unwrap();
    channel.on_event(&build_event(Phase::Failed, "", json!({}))).await.unwrap();
    assert_eq!(
        telegram.get_sent_texts()[notice_count..],
        ["Tool requested: search", "Sorry, something went wrong and I could not finish answering."]
    );
}

#[tokio::test]
async fn approval_buttons_produce_decisions_and_report_verdicts() {
    let (telegram, channel) = open_channel().await;
    let approval_id = "a".repeat(32);
    let prompt =
        ExecutionEvent { approval_id: approval_id.clone(), ..build_event(Phase::WaitingForApproval, "run", json!({})) };
    channel.on_event(&prompt).await.unwrap();
    let buttons = telegram.get_calls_with_prefix("send")[0].fields["reply_markup"]["inline_keyboard"][0].clone();
    assert_eq!([&buttons[0]["text"], &buttons[1]["text"]], ["Approve", "Deny"]);

    telegram.push_updates([0, 1].map(|index| {
        build_button_press(index as i64 + 1, CHAT_ID, 55, buttons[index]["callback_data"].as_str().unwrap())
    }));
    let listen_task = ListenTask::start_with_verdicts(channel, None, |entry| {
        Ok(if matches!(entry, Entry::Decision(Decision { allow: true, .. })) {
            Verdict::Accepted
        } else {
            Verdict::Stale
        })
    });
    telegram.wait_for_confirmation(2).await;
    let decision = Decision { approval_id, conversation_id: "7001".into(), sender_id: "55".into(), allow: true };
    assert_eq!(listen_task.entries(), [decision.clone(), Decision { allow: false, ..decision }].map(Entry::Decision));
    let acknowledgements = telegram.get_calls("answerCallbackQuery");
    assert!(
        acknowledgements[0].get_text("text").contains("recorded")
            && acknowledgements[1].get_text("text").contains("closed"),
        "{acknowledgements:?}"
    );
    let removals = telegram.get_calls("editMessageReplyMarkup").into_iter().map(|call| call.fields);
    assert_eq!(Vec::from_iter(removals), vec![json!({ "chat_id": CHAT_ID, "message_id": 9001 }); 2]);
}

#[tokio::test]
async fn denied_button_press_keeps_buttons() {
    let (telegram, channel) = open_channel().await;
    telegram.push_updates([build_button_press(1, CHAT_ID, 55, "allow:a1")]);
    let _listen_task = ListenTask::start_with_verdicts(channel, None, |_| Ok(Verdict::Denied));
    telegram.wait_for_confirmation(1).await;
    assert_eq!(telegram.get_calls("answerCallbackQuery").len(), 1);
    assert!(telegram.get_calls("editMessageReplyMarkup").is_empty());
}

#[tokio::test]
async fn command_menu_is_published_only_if_bot_has_none() {
    let existing_menu = json!({ "ok": true, "result": [{ "command": "own", "description": "Own" }] });
    for (response, expected_count) in [(FakeResponse::Normal, 1), (FakeResponse::json(200, existing_menu), 0)] {
        let (telegram, channel) = open_channel().await;
        telegram.queue_responses("getMyCommands", [response]);
        let _listen_task = ListenTask::start(channel, None);
        telegram.wait_for_calls("getUpdates", 1).await;
        let calls = telegram.get_calls("setMyCommands");
        assert_eq!(calls.len(), expected_count);
        assert!(calls.iter().all(|call| call.fields["commands"][1]["command"] == "stop"), "{calls:?}");
    }
}
