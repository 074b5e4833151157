//! Replay of reasoning and signatures.

use chanbox_tests::model::REASONING_TEXT;

use super::*;

fn count_replayed_reasoning(model: &FakeModel) -> usize {
    get_last_body(model).matches(REASONING_TEXT).count()
}

#[tokio::test]
async fn reasoning_is_replayed_after_a_final_text_and_a_restart() {
    for api in Api::ALL {
        let (host, model) = start_host(api, |_| {}).await;
        model.enable_reasoning();
        host.run_text("first").await.unwrap();
        let host = host.restart(build_agent(&model, api, |_| {})).await;
        host.run_text("second").await.unwrap();
        assert_eq!(host.get_sent_texts(), ["re: second"]);
        assert_eq!(count_replayed_reasoning(&model), 3, "{api}");
        assert_eq!(list_validation_errors(&model), [""; 0]);
    }
}

#[tokio::test]
async fn session_with_reasoning_continues_after_a_compaction() {
    for api in Api::ALL {
        let (host, model) = start_host(api, |_| {}).await;
        model.enable_reasoning();
        for index in 0..6 {
            host.run_text(&format!("message {index}")).await.unwrap();
        }
        model.enqueue_steps([build_error(400, "prompt is too long"), build_text("THE NOTES")]);
        host.run_text("compacts").await.unwrap();
        host.run_text("kept").await.unwrap();
        model.enqueue_steps([build_send("sent"), build_error(400, "prompt is too long"), build_text("NEW NOTES")]);
        host.run_text("compacts mid-run").await.unwrap();
        let error_count = list_validation_errors(&model).len();
        host.run_text("last").await.unwrap();
        assert!(get_last_body(&model).contains("NEW NOTES") && count_replayed_reasoning(&model) >= 2, "{api}");
        assert_eq!(host.get_sent_texts()[6..], ["re: compacts", "re: kept", "sent", "re: last"]);
        assert_eq!(list_validation_errors(&model).len(), error_count, "{api}");
    }
}

#[tokio::test]
async fn provider_can_change_between_any_two_apis() {
    use Api::{Chat, Messages, Responses};
    let (mut host, model) = start_host(Chat, |_| {}).await;
    let call = json!({"id": "functions.channel_list:0", "function": {"name": "channel_list"}});
    model.enqueue_steps([build_deltas([json!({"tool_calls": [call]})]), build_text("NO_REPLY")]);
    host.run_text("has an id that other providers reject").await.unwrap();
    model.enable_reasoning();
    for (index, api) in [Responses, Messages, Chat, Messages, Responses, Chat].into_iter().enumerate() {
        host = host.restart(build_agent(&model, api, |config| config.model = format!("model-{index}"))).await;
        host.run_text(&format!("message {index}")).await.unwrap();
        assert_eq!(host.get_sent_texts(), [format!("re: message {index}")]);
        assert_eq!(count_replayed_reasoning(&model), 1, "only the current provider's reasoning is replayed");
        assert!((0..index).all(|earlier| get_last_body(&model).contains(&format!("re: message {earlier}"))));
    }
    assert_eq!(list_validation_errors(&model), ["reasoning_content is missing in an assistant message"; 2]);
}

#[tokio::test]
async fn rows_without_provider_state_are_accepted() {
    for api in Api::ALL {
        let host = TestHost::start(EchoAgent).await;
        host.run_text("stored earlier").await.unwrap();
        assert!(host.load_history().await.rows.iter().all(|row| row.provider_state.is_none()));
        let model = FakeModel::start().await;
        model.enable_reasoning();
        let host = host.restart(build_agent(&model, api, |_| {})).await;
        host.run_text("hello").await.unwrap();
        assert!(host.get_sent_texts() == ["re: hello"] && get_last_body(&model).contains("stored earlier"));
    }
}

#[tokio::test]
async fn each_chat_completions_extension_is_replayed_after_a_restart() {
    let (host, model) = start_host(Api::Chat, |_| {}).await;
    let details = json!([{"type": "reasoning.encrypted", "data": "opaque"}]);
    let content = json!([{"type": "thinking", "thinking": [{"type": "text", "text": "chunk"}]}]);
    let call = json!({"function": {"name": "channel_list"}, "extra_content": {"google": {"thought_signature": "s"}}});
    let delta = json!({"reasoning": "plain", "reasoning_details": details, "content": content, "tool_calls": [call]});
    model.enqueue_steps([build_deltas([delta.clone()]), build_text("NO_REPLY")]);
    host.run_text("first").await.unwrap();
    assert_eq!(*host.text_deltas.lock().unwrap(), ["NO_REPLY"]);
    host.restart(build_agent(&model, Api::Chat, |_| {})).await.run_text("second").await.unwrap();
    let request = get_last_request(&model);
    for pointer in ["/reasoning", "/reasoning_details", "/content", "/tool_calls/0/extra_content"] {
        assert_eq!(request.messages()[2].pointer(pointer), delta.pointer(pointer));
    }
}

#[tokio::test]
async fn reasoning_is_omitted_for_a_server_that_rejects_it_as_input() {
    for (message, expected_rejections) in [("property 'reasoning' is unsupported", 1), ("bad request", 2)] {
        let model = FakeModel::start_with_fallback(move |request| {
            if request.body.to_string().contains("\"reasoning\"") {
                build_error(400, message)
            } else {
                Step::build_default_reply(request)
            }
        })
        .await;
        let host = TestHost::start(build_agent(&model, Api::Chat, use_text_replies)).await;
        for text in ["first", "second"] {
            let call = json!({"function": {"name": "channel_list"}});
            model.enqueue_steps([build_deltas([json!({"reasoning": "private", "tool_calls": [call]})])]);
            host.run_text(text).await.unwrap();
        }
        let requests = model.requests();
        let rejections = requests.iter().filter(|request| request.body.to_string().contains("\"reasoning\""));
        assert_eq!((host.get_sent_texts().len(), rejections.count()), (2, expected_rejections));
    }
}
