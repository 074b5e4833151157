//! Configuration, `chanbox init` and diagnostics.

use chanbox::config::{AgentConfig, Config};
use chanbox_agent::{DiagnosticStatus, SetupError};

use super::*;
use crate::cli::create_host;

#[test]
fn invalid_setting_is_rejected_at_construction() {
    let find_error = |configure: fn(&mut ModelConfig)| {
        let mut config = ModelConfig::new("http://127.0.0.1:1/v1", "test");
        configure(&mut config);
        ModelAgent::new(config).err().unwrap()
    };
    assert_eq!(find_error(|config| config.base_url = "localhost:1/v1".into()), SetupError::BaseUrl);
    assert_eq!(find_error(|config| config.api_key = Some(Secret::new("a\nb"))), SetupError::ApiKey);
    assert_eq!(find_error(|config| config.max_steps = 0), SetupError::Empty("max_steps"));
    assert_eq!(find_error(|config| config.timezone = Some("Mars".into())), SetupError::Timezone("Mars".into()));
    let error = find_error(|config| config.request.extend([("stream".into(), json!(false))]));
    assert_eq!(error, SetupError::ReservedField("stream"));
    let error = find_error(|config| config.headers.extend([("x".into(), "a\r\nb: c".into())]));
    assert_eq!(error, SetupError::Header("x".into()));
}

#[tokio::test]
async fn init_writes_text_replies_and_the_key_variable_of_the_server() {
    for (options, expected_api, expected_variable) in [
        (&[][..], None, Some("OPENAI_API_KEY")),
        (&["--api", "messages"], Some(Api::Messages), Some("ANTHROPIC_API_KEY")),
        (&["--base-url", "https://models.example/v1"], None, Some("MODEL_API_KEY")),
        (&["--base-url", "http://localhost:1/v1", "--api", "responses"], Some(Api::Responses), None),
    ] {
        let host = create_host();
        let output = host.run(&[&["init", "telegram", "--model", "test"], options].concat()).await.assert_success();
        let config = Config::load(host.path("chanbox.toml")).unwrap();
        let Some(AgentConfig::Model { settings, api_key, .. }) = config.agent else { panic!("expected a model") };
        assert_eq!((settings.reply, settings.api), (ReplyMode::Text, expected_api));
        let expected_source = expected_variable.map(|name| format!("the environment variable {name}"));
        assert_eq!(api_key.map(|source| source.to_string()), expected_source);
        assert_eq!(output.contains("_API_KEY=..."), expected_variable.is_some(), "{output}");
    }
}

#[tokio::test]
async fn config_file_settings_reach_the_request() {
    let model = FakeModel::start().await;
    let directory = tempfile::tempdir().unwrap();
    let token = "T0k".repeat(8);
    std::fs::write(directory.path().join("token"), &token).unwrap();
    let text = format!(
        r#"[agent]
        base_url = "{}"
        api = "messages"
        model = "test"
        reply = "text"
        timezone = "Asia/Tokyo"
        request = {{ thinking = {{ type = "adaptive" }}, temperature = 1 }}
        headers = {{ X-Title = "a plain header 123", X-Token = {{ file = "token" }} }}"#,
        model.base_url()
    );
    let config = Config::parse(&text, directory.path().join("chanbox.toml")).unwrap();
    let agent = config.agent().unwrap();
    assert_eq!(agent.reply_mode(), ReplyMode::Text);
    assert_eq!(Vec::from_iter(agent.secrets().iter().map(Secret::expose)), [&token]);
    config.diagnose_agent().await.unwrap();
    let Request { api, headers, body, .. } = get_last_request(&model);
    assert!(api == Api::Messages && headers["x-token"] == token && headers["x-title"] == "a plain header 123");
    assert!(body["thinking"]["type"] == "adaptive" && body["temperature"] == 1);
}

#[tokio::test]
async fn diagnostics_pass_for_a_working_model() {
    for api in Api::ALL {
        let model = FakeModel::start().await;
        model.enable_reasoning();
        model.enqueue_steps([build_text("ok"), Step::call("get_test_code", json!({}))]);
        let diagnostics = build_agent(&model, api, |_| {}).diagnose().await;
        let passed = diagnostics.iter().filter(|diagnostic| diagnostic.status == DiagnosticStatus::Passed);
        let names: Vec<_> = passed.map(|diagnostic| diagnostic.name).collect();
        assert_eq!(names, ["server", "api_key", "model", "tool_calls", "context_size"], "{diagnostics:?}");
    }
}

#[tokio::test]
async fn diagnostics_name_each_problem_with_its_fix() {
    use DiagnosticStatus::{Failed, Warning};
    let truncated = Step::WithInputTokens(4096, Box::new(build_text("ok")));
    let tool_call = Step::call("get_test_code", json!({}));
    for (reply, steps, expected_name, expected_status, expected_fix) in [
        (ReplyMode::Tool, vec![build_error(401, "no")], "api_key", Failed, "`api_key`"),
        (ReplyMode::Tool, vec![build_error(404, "no such model")], "model", Failed, "`model`"),
        (ReplyMode::Tool, vec![build_error(404, "not found")], "server", Failed, "`base_url`"),
        (ReplyMode::Tool, vec![], "tool_calls", Failed, "reply = \"text\""),
        (ReplyMode::Text, vec![], "tool_calls", Warning, "text replies work"),
        (
            ReplyMode::Tool,
            vec![build_text("ok"), tool_call, build_text("ok"), truncated],
            "context_size",
            Failed,
            "OLLAMA",
        ),
    ] {
        let model = FakeModel::start().await;
        model.enqueue_steps(steps);
        let mut diagnostics = build_agent(&model, Api::Chat, |config| config.reply = reply).diagnose().await;
        diagnostics.retain(|diagnostic| diagnostic.status != DiagnosticStatus::Passed);
        let [diagnostic] = &diagnostics[..] else { panic!("expected one problem: {diagnostics:?}") };
        assert_eq!((diagnostic.name, diagnostic.status), (expected_name, expected_status));
        assert!(diagnostic.fix.as_ref().unwrap().contains(expected_fix), "{diagnostic:?}");
    }
}
