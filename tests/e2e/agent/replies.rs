//! The `reply` setting, and responses that cannot be sent as they are.

use std::assert_matches;

use super::*;

fn build_stopped(reason: StopReason, step: Step) -> Step {
    Step::Stopped(reason, Box::new(step))
}

#[tokio::test]
async fn text_mode_sends_the_final_text_as_markdown_without_reasoning() {
    for api in Api::ALL {
        let (host, model) = start_host(api, use_text_replies).await;
        model.enable_reasoning();
        model.enqueue_steps([build_text("<think>private thought</think>\n**Nine** o'clock."), build_text("Ten.")]);
        host.run_text("first").await.unwrap();
        host.run_text("second").await.unwrap();
        assert_eq!(host.get_sent_texts(), ["**Nine** o'clock.", "Ten."]);
        assert_eq!(host.channel.sent.lock().unwrap()[0].format, Format::Markdown);
        assert!(!host.text_deltas.lock().unwrap().concat().contains("private"));
        let request = get_last_request(&model);
        let roles: Vec<_> = request.messages().iter().map(|message| &message["role"]).collect();
        assert_eq!(roles, ["system", "user", "assistant", "user"], "the model must not see the agent's own send");
        assert_eq!(model.requests().len(), 2);
    }
}

#[tokio::test]
async fn text_mode_sends_nothing_after_a_send_or_for_no_reply() {
    let (host, model) = start_host(Api::Chat, use_text_replies).await;
    model.enqueue_steps([build_send("from the tool"), build_text("I sent it."), build_text("NO_REPLY\n")]);
    host.run_text("first").await.unwrap();
    host.run_text("second").await.unwrap();
    assert_eq!(host.get_sent_texts(), ["from the tool"]);
}

#[tokio::test]
async fn text_mode_sends_the_answer_that_follows_a_preamble_and_no_repeat() {
    let lookup = || Step::call("channel_list", json!({}));
    let cases = [
        (vec![build_send("Let me check."), lookup(), build_text("Nine.")], vec!["Let me check.", "Nine."]),
        (vec![build_send("No problem, checking."), lookup(), build_text("No")], vec!["No problem, checking.", "No"]),
        (vec![build_send("Wait."), build_text("It is nine.")], vec!["Wait.", "It is nine."]),
        (vec![build_send("It is nine."), lookup(), build_text("It is nine.")], vec!["It is nine."]),
        (vec![build_send("It is nine."), build_text("Sent: It is nine.")], vec!["It is nine."]),
    ];
    for (steps, expected) in cases {
        let (host, model) = start_host(Api::Chat, use_text_replies).await;
        model.enqueue_steps(steps);
        host.run_text("hello").await.unwrap();
        assert_eq!(host.get_sent_texts(), expected);
    }
}

#[tokio::test]
async fn failed_send_of_the_final_text_leaves_the_input_unanswered() {
    let (host, model) = start_host(Api::Chat, use_text_replies).await;
    model.enqueue_steps([build_text(UNDELIVERABLE_TEXT)]);
    assert_matches!(host.run_text("hello").await, Err(AgentError::Unanswered(reason)) if reason.contains("was deleted"));
    model.enqueue_steps([build_text("Again.")]);
    host.run_text("hello?").await.unwrap();
    assert!(get_last_request(&model).messages()[3].to_string().contains("could not be delivered"));
}

#[tokio::test]
async fn tool_mode_reminds_the_model_once() {
    for api in Api::ALL {
        let (host, model) = start_host(api, |_| {}).await;
        model.enable_reasoning();
        model.enqueue_steps([build_text("Nine."), build_send("Nine."), build_text("Sent.")]);
        host.run_text("sends").await.unwrap();
        assert!(model.requests()[1].input().unwrap().contains("NO_REPLY"));
        model.enqueue_steps([build_text("Nothing to add."), build_text("NO_REPLY")]);
        host.run_text("chooses silence").await.unwrap();
        model.enqueue_steps([build_text("Nine."), build_text("Nine!")]);
        let result = host.run_text("never sends").await;
        assert_matches!(result, Err(AgentError::Unanswered(reason)) if reason.contains("reply = \"text\""));
        assert_eq!(host.get_sent_texts(), ["Nine."]);
        assert_eq!(model.requests().len(), 7, "{api}");
    }
}

#[tokio::test]
async fn unaddressed_group_message_needs_no_reply() {
    let (host, model) = start_host(Api::Chat, |_| {}).await;
    for text in ["not for me", ""] {
        model.enqueue_steps([build_text(text)]);
        let message = Message { conversation_type: "group".into(), ..build_message(&format!("chatter {text}")) };
        host.run_message(message).await.unwrap();
    }
    assert!(host.get_sent_texts().is_empty() && model.requests().len() == 2);
}

#[tokio::test]
async fn third_identical_send_ends_the_run() {
    for api in Api::ALL {
        let model = FakeModel::start_with_fallback(|_| build_send("again")).await;
        model.enable_reasoning();
        let host = TestHost::start(build_agent(&model, api, |_| {})).await;
        host.run_text("first").await.unwrap();
        assert_eq!(host.get_sent_texts(), ["again"; 2]);
        assert_matches!(&host.load_warnings().await[..], [warning] if warning.contains("repeated a send"));
        host.run_text("second").await.unwrap();
        assert_eq!(host.get_sent_texts().len(), 4);
        assert_eq!(list_validation_errors(&model), [""; 0]);
    }
}

#[tokio::test]
async fn truncated_text_is_marked_in_the_chat_and_the_transcript() {
    for api in Api::ALL {
        let (host, model) = start_host(api, use_text_replies).await;
        model.enqueue_steps([build_stopped(StopReason::Length, build_text("The shop op"))]);
        host.run_text("hello").await.unwrap();
        assert_matches!(&host.get_sent_texts()[..], [text] if text.starts_with("The shop op") && text.contains("truncated"));
        assert_matches!(&host.load_warnings().await[..], [warning] if warning.contains("truncated"));
    }
}

#[tokio::test]
async fn filtered_response_fails_the_input_and_is_not_sent() {
    for api in Api::ALL {
        let (host, model) = start_host(api, use_text_replies).await;
        model.enqueue_steps([build_stopped(StopReason::Filtered, build_text("partial"))]);
        assert_matches!(host.run_text("hello").await, Err(AgentError::Failed(reason)) if reason.contains("filtered"));
        assert!(host.get_sent_texts().is_empty() && model.requests().len() == 1);
    }
}

#[tokio::test]
async fn unusable_response_is_requested_again_and_then_fails_with_its_reason() {
    let build_finish = |reason: &str| Step::Chunks(vec![json!({"choices": [{"finish_reason": reason}]})]);
    let truncated_call = Step::Calls(vec![("channel_send".into(), "{\"text\": \"cut".into())]);
    let mut cases = vec![
        (Api::Chat, build_finish("error"), "(error)"),
        (Api::Chat, build_finish("MALFORMED_FUNCTION_CALL"), "malformed"),
    ];
    for api in Api::ALL {
        cases.push((api, build_text(""), "is empty"));
        cases.push((api, build_stopped(StopReason::Length, build_text("<think>long")), "max_tokens"));
        cases.push((api, build_stopped(StopReason::Length, truncated_call.clone()), "truncated a tool call"));
    }
    for (api, step, expected) in cases {
        let (host, model) = start_host(api, |config| config.retries = 1).await;
        model.enqueue_steps([step.clone(), step.clone(), step]);
        assert_matches!(host.run_text("fails").await, Err(AgentError::Failed(reason)) if reason.contains(expected));
        host.run_text("recovers").await.unwrap();
        assert_eq!(host.get_sent_texts(), ["re: recovers"]);
    }
}

#[tokio::test]
async fn empty_response_after_a_send_is_not_an_error() {
    for api in Api::ALL {
        let (host, model) = start_host(api, |_| {}).await;
        model.enable_reasoning();
        model.enqueue_steps([build_send("sent"), build_text("")]);
        host.run_text("first").await.unwrap();
        host.run_text("second").await.unwrap();
        assert_eq!(model.requests().len(), 4, "{api}");
    }
}

#[tokio::test]
async fn server_that_rejects_tools_works_in_text_mode_and_names_the_setting_in_tool_mode() {
    for (status, message) in [(400, "test does not support tools"), (500, "tools param requires --jinja"), (400, "no")]
    {
        let model = FakeModel::start_with_fallback(move |request| {
            let has_calls = request.messages().iter().any(|message| message["role"] == "tool");
            if request.has_tools() || has_calls { build_error(status, message) } else { build_text("Nine.") }
        })
        .await;
        let host = TestHost::start(EchoAgent).await;
        host.run_text("stores a tool call").await.unwrap();
        let host = host.restart(build_agent(&model, Api::Chat, |_| {})).await;
        let result = host.run_text("first").await;
        assert_matches!(result, Err(AgentError::Outage { message, .. }) if message.contains("reply = \"text\""));

        let host = host.restart(build_agent(&model, Api::Chat, use_text_replies)).await;
        host.run_next().await.unwrap();
        let request_count = model.requests().len();
        host.run_text("second").await.unwrap();
        assert_eq!(host.get_sent_texts(), ["Nine."; 2]);
        assert_eq!(model.requests().len(), request_count + 1);
        assert_matches!(&host.list_conditions()[..], [condition] if condition.contains(message));
    }
}
