//! Compaction, and servers with a small context.

use std::assert_matches;

use chanbox_core::Run;

use super::*;

/// Starts a model that accepts requests of up to `max_bytes`, and summarizes everything as `THE NOTES`.
async fn start_limited_model(max_bytes: usize) -> FakeModel {
    FakeModel::start_with_fallback(move |request| match request {
        _ if request.body.to_string().len() > max_bytes => build_error(400, "maximum context length exceeded"),
        _ if !request.has_tools() => build_text("THE NOTES"),
        _ => Step::build_default_reply(request),
    })
    .await
}

fn list_bodies(model: &FakeModel) -> Vec<String> {
    model.requests().iter().map(|request| request.body.to_string()).collect()
}

#[tokio::test]
async fn reported_usage_bounds_a_long_session() {
    let model = start_limited_model(usize::MAX).await;
    let host = TestHost::start(build_agent(&model, Api::Chat, |config| config.compact_at_tokens = 2000)).await;
    for index in 0..40 {
        host.run_text(&format!("message {index}.")).await.unwrap();
    }
    let bodies = list_bodies(&model);
    assert!(bodies.iter().all(|body| body.len() < 9000));
    let summary_bodies: Vec<_> = bodies.iter().filter(|body| body.contains("Notes so far")).collect();
    assert!(summary_bodies[0].contains("message 0.") && summary_bodies[1].contains("THE NOTES"));

    host.restart(build_agent(&model, Api::Chat, |_| {})).await.run_text("later").await.unwrap();
    let body = get_last_body(&model);
    assert!(body.contains("THE NOTES") && body.contains("message 39.") && !body.contains("message 0."));
}

#[tokio::test]
async fn context_rejected_as_too_long_is_summarized_in_chunks_that_fit() {
    let (host, _large_model) = start_host(Api::Chat, |_| {}).await;
    for index in 0..20 {
        host.run_text(&format!("message {index}. {}", "word ".repeat(100))).await.unwrap();
    }
    let model = start_limited_model(8000).await;
    let host = host.restart(build_agent(&model, Api::Chat, |_| {})).await;
    host.run_text("now").await.unwrap();
    assert!(host.get_sent_texts() == ["re: now"] && get_last_body(&model).contains("THE NOTES"));
    let accepted: String = list_bodies(&model).into_iter().filter(|body| body.len() <= 8000).collect();
    assert!((0..20).all(|index| accepted.contains(&format!("message {index}."))));

    let result = host.run_text(&"long ".repeat(2000)).await;
    assert_matches!(result, Err(AgentError::Failed(reason)) if reason.contains("too long"));
    host.run_text("short").await.unwrap();
}

#[tokio::test]
async fn failed_summary_loses_nothing_and_compaction_can_be_requested() {
    let model = start_limited_model(usize::MAX).await;
    let host = TestHost::start(build_agent(&model, Api::Chat, |config| {
        config.compact_at_tokens = 1;
        config.retries = 0;
    }))
    .await;
    model.enqueue_steps([build_text("NO_REPLY"), build_error(503, "busy")]);
    host.run_text("first").await.unwrap();
    let history = host.load_history().await;
    assert!(history.summary.is_none() && history.rows.len() == 2);

    host.enqueue_message(build_message("second")).await;
    let run = host.listener.claim().await.unwrap().start().await;
    model.enqueue_steps([build_text(" ")]);
    host.agent.compact(run.transcript()).await.unwrap_err();
    assert!(host.load_history().await.summary.is_none());
    host.agent.compact(run.transcript()).await.unwrap();
    run.finish(Ok(())).await;
    let history = host.load_history().await;
    assert!(history.summary.as_deref() == Some("THE NOTES") && history.rows.is_empty());
}

#[tokio::test]
async fn silent_truncation_is_reported_until_a_larger_request_succeeds() {
    let (host, model) = start_host(Api::Chat, use_text_replies).await;
    model.enqueue_steps([Step::WithInputTokens(4096, Box::new(build_text("fits")))]);
    host.run_text("short").await.unwrap();
    assert!(host.list_conditions().is_empty());
    model.enqueue_steps([Step::WithInputTokens(4096, Box::new(build_text("truncated")))]);
    host.run_text(&"word ".repeat(9000)).await.unwrap();
    assert_matches!(&host.list_conditions()[..], [condition] if condition.contains("read 4096 of at least"));
    host.run_text("after the server's context was increased").await.unwrap();
    assert!(host.list_conditions().is_empty());
}
