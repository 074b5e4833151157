//! Requests and streams of each API.

use chanbox_tests::model::CACHED_TOKENS;

use super::*;

#[tokio::test]
async fn only_channel_send_reaches_the_chat_and_the_transcript_survives_a_restart() {
    for api in Api::ALL {
        let (host, model) = start_host(api, |config| config.system_prompt = Some("Be brief.".into())).await;
        model.enqueue_steps([build_send("first reply"), build_text("stays local")]);
        host.run_text("first").await.unwrap();
        assert_eq!(host.get_sent_texts(), ["first reply"]);
        assert_eq!(*host.text_deltas.lock().unwrap(), ["stays ", "local"]);
        let before = get_last_request(&model);
        let system = before.messages()[0]["content"].as_str().unwrap();
        assert!(system.starts_with("Be brief.") && system.contains("channel_send"));
        assert_eq!((before.api, &before.authorization), (api, &None));

        let host = host.restart(build_agent(&model, api, |config| config.api_key = Some(Secret::new("key")))).await;
        host.run_text("second").await.unwrap();
        let after = get_last_request(&model);
        assert_eq!(after.messages()[1..4], before.messages()[1..]);
        assert_eq!(after.headers.contains_key("x-api-key"), api == Api::Messages);
        assert_eq!(after.authorization.unwrap(), "Bearer key");
    }
}

#[tokio::test]
async fn parallel_calls_run_in_order_and_each_has_a_result() {
    for api in Api::ALL {
        let (host, model) = start_host(api, |_| {}).await;
        let build_call =
            |text| ("channel_send".into(), json!({"channel": "chat", "destination": "7", "text": text}).to_string());
        model.enqueue_steps([Step::Calls(vec![
            build_call("one two"),
            build_call("three"),
            ("channel_list".into(), String::new()),
        ])]);
        host.run_text("hello").await.unwrap();
        assert_eq!(host.get_sent_texts(), ["one two", "three"]);
        assert_eq!(get_last_request(&model).get_tool_result().unwrap()[0]["name"], "chat");
        assert_eq!(list_validation_errors(&model), [""; 0]);
    }
}

#[tokio::test]
async fn calls_without_id_index_or_finish_reason_run_separately() {
    let (host, model) = start_host(Api::Chat, |_| {}).await;
    let deltas = ["first", "second"].map(|text| {
        let arguments = json!({"channel": "chat", "destination": 7, "text": text}).to_string();
        json!({"tool_calls": [{"id": "", "type": "", "function": {"name": "channel_send", "arguments": arguments}}]})
    });
    model.enqueue_steps([build_deltas(deltas)]);
    host.run_text("hello").await.unwrap();
    assert_eq!(host.get_sent_texts(), ["first", "second"]);
    let request = get_last_request(&model);
    assert_ne!(request.messages()[3]["tool_call_id"], request.messages()[4]["tool_call_id"]);
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test]
async fn usage_of_every_request_is_recorded() {
    for api in Api::ALL {
        let (host, model) = start_host(api, |config| config.compact_at_tokens = 1).await;
        let steps = [build_send("hi"), build_text("done"), build_text("the summary")];
        model.enqueue_steps(steps.map(|step| Step::WithInputTokens(100, Box::new(step))));
        host.run_text("hello").await.unwrap();
        let expected = TokenUsage { input_tokens: 300, output_tokens: 3, cached_input_tokens: 3 * CACHED_TOKENS };
        assert_eq!(host.listener.store().get_status().await.unwrap().usage, expected, "{api}");
    }
}

#[tokio::test]
async fn request_fields_and_headers_are_sent_under_the_names_of_each_api() {
    for (api, effort_pointer, max_tokens_field) in [
        (Api::Chat, "/reasoning_effort", "max_tokens"),
        (Api::Responses, "/reasoning/effort", "max_output_tokens"),
        (Api::Messages, "/output_config/effort", "max_tokens"),
    ] {
        let fields = json!({"temperature": 0.5, "reasoning_effort": "low", "max_tokens": 99, "tool_choice": "auto"});
        let (host, model) = start_host(api, |config| {
            config.request = serde_json::from_value(fields).unwrap();
            config.headers.insert("X-Title".into(), "test".into());
            config.compact_at_tokens = 1;
        })
        .await;
        host.run_text("hello").await.unwrap();
        let Request { body, headers, .. } = model.requests().remove(0);
        assert_eq!(body.pointer(effort_pointer).unwrap(), "low");
        assert!(body["temperature"] == 0.5 && body[max_tokens_field] == 99 && body["tool_choice"] == "auto");
        assert_eq!(headers["x-title"], "test");
        let summary_request = get_last_request(&model);
        assert!(!summary_request.has_tools() && summary_request.body["tool_choice"].is_null());
    }
}

#[tokio::test]
async fn optional_field_is_sent_until_the_server_rejects_it() {
    let cases = [(Api::Chat, "stream_options"), (Api::Responses, "prompt_cache_key"), (Api::Messages, "cache_control")];
    for (api, field) in cases {
        let (host, model) = start_host(api, |_| {}).await;
        model.enqueue_steps([build_error(422, &format!("unknown field {field}"))]);
        host.run_text("hello").await.unwrap();
        let has_field: Vec<_> = model.requests().iter().map(|request| !request.body[field].is_null()).collect();
        assert_eq!(has_field, [true, false, false], "{field}");
    }
}

#[tokio::test]
async fn schema_requires_format_and_a_call_without_it_is_accepted() {
    let (host, model) = start_host(Api::Chat, |_| {}).await;
    host.run_text("hello").await.unwrap();
    let tools = get_last_request(&model).body["tools"].take();
    let tool = tools.as_array().unwrap().iter().find(|tool| tool["function"]["name"] == "channel_send").unwrap();
    assert_eq!(tool["function"]["parameters"]["required"], json!(["channel", "destination", "text", "format"]));
    assert_eq!(host.get_sent_texts(), ["re: hello"]);
}

#[tokio::test]
async fn timezone_localizes_each_input_and_leaves_the_prefix_unchanged() {
    let (host, model) = start_host(Api::Chat, |config| config.timezone = Some("Asia/Tokyo".into())).await;
    host.run_message(Message { sent_at: Some(1_790_000_000), ..build_message("first") }).await.unwrap();
    host.run_message(Message { sent_at: Some(1_790_003_600), ..build_message("second") }).await.unwrap();
    let requests = model.requests();
    assert!(requests[0].input().unwrap().starts_with("[Monday 2026-09-21T23:13:20+09:00] chat"));
    assert!(requests[2].input().unwrap().starts_with("[Tuesday 2026-09-22T00:13:20+09:00] chat"));
    assert!(requests[2].messages().starts_with(requests[1].messages()));
    assert!(requests[0].messages()[0].to_string().contains("Asia/Tokyo"));
}
