//! Retries, timeouts, and the attribution of an error to the input, the server or a setting.

use std::assert_matches;

use super::*;

fn build_crash() -> Step {
    Step::Chunks(vec![json!({"error": {"code": 500, "message": "crashed"}})])
}

#[tokio::test]
async fn model_request_is_retried_and_a_tool_call_is_not() {
    let (host, model) = start_host(Api::Chat, |_| {}).await;
    let incomplete_stream = format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "half"}}]}));
    let incomplete_stream = Step::Http(200, vec![], incomplete_stream);
    model.enqueue_steps([
        build_error(429, "slow down"),
        build_send("once"),
        incomplete_stream,
        build_error(503, "busy"),
    ]);
    host.run_text("hello").await.unwrap();
    assert_eq!(host.get_sent_texts(), ["once"]);
    assert_eq!(model.requests().len(), 5);
}

#[tokio::test]
async fn long_retry_delay_is_passed_to_the_host() {
    let (host, model) = start_host(Api::Chat, |_| {}).await;
    model.enqueue_steps([Step::Http(429, vec![("retry-after-ms", "90000".into())], String::new())]);
    let result = host.run_text("hello").await;
    assert_matches!(result, Err(AgentError::Outage { retry_after: Some(delay), .. }) if delay.as_secs() == 90);
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn error_event_in_a_stream_is_classified_by_its_code() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let rate_limited = json!({"error": {"code": "rate_limit_exceeded", "message": "Overloaded"}});
    let failed = json!({"type": "response.failed", "response": rate_limited});
    for (api, event) in [(Api::Messages, overloaded), (Api::Responses, failed)] {
        let (host, model) = start_host(api, |config| config.retries = 0).await;
        model.enqueue_steps([Step::Chunks(vec![event])]);
        let result = host.run_text("hello").await;
        assert_matches!(result, Err(AgentError::Outage { message, .. }) if message.contains("Overloaded"));
        assert_eq!(model.requests().len(), 1);
    }
}

#[tokio::test]
async fn wrong_setting_is_named_and_the_input_stays_queued() {
    let html_page = Step::Http(200, vec![("content-type", "text/html".into())], "<html>".into());
    let needs_responses = "Function tools with reasoning_effort are not supported here. Use /v1/responses.";
    for (steps, expected) in [
        (vec![build_error(401, "invalid x-api-key")], "check `api_key`"),
        (vec![build_error(404, "The model `test` does not exist")], "check `model`"),
        (vec![Step::Http(404, vec![], String::new())], "`api`"),
        (vec![html_page], "`base_url`"),
        (vec![build_error(400, needs_responses)], "`api`"),
        (vec![build_error(402, "payment required")], "add credit"),
        (vec![build_error(400, "Unsupported value: 'temperature'"); 3], "check `request`"),
        (vec![build_error(400, "exceeds the context size"); 2], "increase the server's context size"),
    ] {
        let (host, model) = start_host(Api::Chat, |_| {}).await;
        let request_count = steps.len();
        model.enqueue_steps(steps);
        let result = host.run_text("hello").await;
        assert_matches!(result, Err(AgentError::Outage { message, .. }) if message.contains(expected), "{expected}");
        assert_eq!(model.requests().len(), request_count);
        let host = host.restart(build_agent(&model, Api::Chat, |_| {})).await;
        host.run_next().await.unwrap();
        assert_eq!(host.get_sent_texts(), ["re: hello"]);
    }
}

#[tokio::test]
async fn error_never_shows_the_key_or_a_secret_header() {
    let key = "K3y".repeat(8);
    let token = "T0k".repeat(8);
    let (host, model) = start_host(Api::Chat, |config| {
        config.api_key = Some(Secret::new(&key));
        config.secret_headers.insert("x-token".into(), Secret::new(&token));
    })
    .await;
    model.enqueue_steps([build_error(401, &format!("wrong key {key} or token {token}"))]);
    let result = host.run_text("hello").await;
    let expected = format!("wrong key {mask} or token {mask};", mask = "*".repeat(key.len()));
    assert_matches!(result, Err(AgentError::Outage { message, .. }) if message.contains(&expected));
    assert_eq!(get_last_request(&model).headers["x-token"], token);
    assert_eq!(host.agent.secrets().len(), 2);
}

#[tokio::test]
async fn input_that_always_crashes_a_working_server_fails_and_the_next_one_runs() {
    let model = FakeModel::start_with_fallback(|request| match request.input() {
        Some(input) if input.contains("poison") => build_crash(),
        _ => Step::build_default_reply(request),
    })
    .await;
    let host = TestHost::start(build_agent(&model, Api::Chat, |config| config.retries = 0)).await;
    assert_matches!(host.run_text("poison").await, Err(AgentError::Failed(reason)) if reason.contains("crashed"));
    host.run_text("hello").await.unwrap();
    assert_eq!(host.get_sent_texts(), ["re: hello"]);
}

#[tokio::test]
async fn server_that_also_crashes_on_the_probe_is_an_outage() {
    let (host, model) = start_host(Api::Chat, |config| config.retries = 0).await;
    model.enqueue_steps([build_crash(), build_text("ok"), build_crash(), build_crash()]);
    assert_matches!(host.run_text("hello").await, Err(AgentError::Outage { .. }));
    host.run_next().await.unwrap();
    assert_eq!(host.get_sent_texts(), ["re: hello"]);
}

#[tokio::test]
async fn idle_server_times_out() {
    let (host, model) = start_host(Api::Chat, |config| {
        config.timeout = Duration::from_millis(500);
        config.retries = 0;
    })
    .await;
    model.enqueue_steps([Step::Hang]);
    let result = host.run_text("hello").await;
    assert_matches!(result, Err(AgentError::Outage { message, .. }) if message.contains("no data received"));
}

#[tokio::test]
async fn keep_alives_reset_the_timeout_until_the_deadline() {
    let timeout = Duration::from_secs(1);
    let (host, model) = start_host(Api::Chat, |config| {
        config.timeout = timeout;
        config.retries = 0;
    })
    .await;
    model.enqueue_steps([Step::Delayed(timeout * 2, Box::new(build_send("late")))]);
    host.run_text("slow").await.unwrap();
    assert_eq!(host.get_sent_texts(), ["late"]);
    model.enqueue_steps([Step::Delayed(timeout * 60, Box::new(build_send("too late")))]);
    let result = host.run_text("endless").await;
    assert_matches!(result, Err(AgentError::Outage { message, .. }) if message.contains("10 times `timeout`"));
}

#[tokio::test]
async fn failed_runs_do_not_invalidate_later_requests() {
    for api in Api::ALL {
        let (host, model) = start_host(api, |config| config.max_steps = 2).await;
        // The valid call has a side effect, so the failed run keeps its rows.
        let valid_send = r#"{"channel": "chat", "destination": "other", "text": "aside"}"#;
        let calls = [("channel_send", "{\"cut"), ("no such", ""), ("channel_send", valid_send)];
        let malformed = Step::Calls(calls.map(|(name, arguments)| (name.into(), arguments.into())).into());
        model.enqueue_steps([malformed.clone(), malformed]);
        assert_matches!(host.run_text("endless").await, Err(AgentError::Failed(reason)) if reason.contains("max_steps"));
        // The Responses items of the first run are discarded as a last fallback, which costs one more request.
        model.enqueue_steps([build_error(400, "filtered"), build_text("the probe works")]);
        model.enqueue_steps((api == Api::Responses).then(|| build_error(400, "filtered")));
        assert_matches!(host.run_text("forbidden").await, Err(AgentError::Failed(reason)) if reason.contains("filtered"));
        host.run_text("hello").await.unwrap();
        assert!(
            host.get_sent_texts() == ["aside", "aside", "re: hello"] && !get_last_body(&model).contains("forbidden")
        );
        assert!(get_last_body(&model).contains("malformed_name"));
        assert_eq!(list_validation_errors(&model), [""; 0]);
    }
}
