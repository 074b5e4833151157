//! Checks the agent's requests and the fake model's streams with the official `openai` and `anthropic` packages.

use std::process::Stdio;

use chanbox_tests::{
    model::{Api, FakeModel, Step, StopReason},
    telegram::{FakeTelegram, build_update_with},
    wait::with_timeout,
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::cli::{create_telegram_host, wait_for_done_items};

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/venv/bin/python");
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/interop/model_apis.py");

/// Returns the script's standard output, or its standard error if it fails.
async fn run_script(arguments: &[&str], input: &str) -> Result<String, String> {
    let mut command = Command::new(PYTHON);
    // Without proxy or key variables, the clients connect only to the loopback URL in `arguments`.
    command.arg(SCRIPT).args(arguments).env_clear().kill_on_drop(true);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // If the script exits early, its standard error explains more than the broken pipe.
    let _ = process.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = with_timeout("model_apis.py to exit", process.wait_with_output()).await.unwrap();
    if output.status.success() {
        Ok(String::from_utf8(output.stdout).unwrap())
    } else {
        Err(String::from_utf8(output.stderr).unwrap())
    }
}

async fn validate_requests(api: Api, requests: &[Value]) -> Result<String, String> {
    run_script(&["validate", api.as_str()], &json!(requests).to_string()).await
}

/// Returns substrings that show that the requests contain tools, results, files, reasoning and cache settings.
fn list_expected_fragments(api: Api) -> &'static [&'static str] {
    match api {
        Api::Chat => &["tool_calls", "tool_call_id", "data:image/jpeg", "data:application/pdf", "include_usage"],
        Api::Responses => {
            &["function_call_output", "input_image", "input_file", "\"encrypted_content\"", "prompt_cache_key"]
        }
        _ => &["tool_result", "\"is_error\":true", "\"image\"", "\"document\"", "\"signature\"", "cache_control"],
    }
}

/// One conversation passes through every API twice, so each API also encodes turns that the others generated. The
/// second pass compacts the context.
#[tokio::test]
#[ignore = "needs the Python packages: make test-model-apis"]
async fn requests_match_the_official_types() {
    let telegram = FakeTelegram::start().await;
    telegram.add_file("photo", &b"\xff\xd8\xff\xe0 image"[..]);
    telegram.add_file("document", &b"%PDF-1.7 document"[..]);
    let messages = [
        json!({ "caption": "an image", "photo": [{ "file_id": "photo" }] }),
        json!({ "document": { "file_id": "document", "file_name": "a.pdf", "mime_type": "application/pdf" } }),
        json!({ "text": "some text" }),
    ];
    let mut models = Vec::new();
    for api in Api::ALL {
        let model = FakeModel::start().await;
        // `reasoning_content` is an extension of other providers, which OpenAI neither sends nor accepts.
        if api != Api::Chat {
            model.enable_reasoning();
        }
        models.push((api, model));
    }

    let host = create_telegram_host(&telegram, "");
    let channel_config = host.read_file("chanbox.toml");
    let mut update_id = 0;
    for settings in ["request = { reasoning_effort = \"low\" }", "compact_at_tokens = 1000"] {
        for (api, model) in &models {
            let agent_config = format!(
                "[agent]\nmodel = \"test\"\nreply = \"text\"\napi = \"{api}\"\nbase_url = \"{}\"\n{settings}",
                model.base_url()
            );
            host.write_file("chanbox.toml", format!("{channel_config}{agent_config}"));
            let calls = [("channel_list", "{}"), ("unknown_tool", "not JSON")];
            model.enqueue_steps([Step::Calls(calls.map(|(name, arguments)| (name.into(), arguments.into())).into())]);
            let process = host.spawn(&["run"]);
            for message in &messages {
                update_id += 1;
                telegram.push_updates([build_update_with(update_id, message.clone())]);
            }
            telegram.wait_for_confirmation(update_id).await;
            wait_for_done_items(&host, update_id as usize).await;
            process.stop(Signal::TERM).await;
        }
    }

    for (api, model) in &models {
        let requests = model.requests();
        assert!(requests.iter().any(|request| !request.has_tools()), "{api}: no summary was requested");
        let bodies = Vec::from_iter(requests.into_iter().map(|request| request.body));
        let serialized = json!(bodies).to_string();
        for fragment in list_expected_fragments(*api) {
            assert!(serialized.contains(fragment), "{api}: no request contains {fragment}");
        }
        assert_eq!(validate_requests(*api, &bodies).await, Ok(String::new()));

        // The validator must reach the content parts, which the packages declare as lazy iterables.
        let mut invalid_body = bodies[0].clone();
        let conversation = invalid_body[if *api == Api::Responses { "input" } else { "messages" }].as_array_mut();
        conversation.unwrap().last_mut().unwrap()["content"][0]["unknown_field"] = true.into();
        let error = validate_requests(*api, &[invalid_body]).await.unwrap_err();
        assert!(error.contains("request 0 is invalid"), "{api}: {error}");
    }
}

#[tokio::test]
#[ignore = "needs the Python packages: make test-model-apis"]
async fn official_clients_accept_the_streams_of_the_fake_model() {
    let text_step = || Step::Text("two words".into());
    let calls = [("first", r#"{"key": "a value"}"#), ("second", "{}")];
    let steps = [
        text_step(),
        Step::Calls(calls.map(|(name, arguments)| (name.into(), arguments.into())).into()),
        Step::Stopped(StopReason::Length, Box::new(text_step())),
        Step::Stopped(StopReason::Filtered, Box::new(text_step())),
    ];
    let build_result = |text: &str, calls: Value, is_complete: bool| json!({ "text": text, "calls": calls, "is_complete": is_complete, "output_tokens": 1 });
    let expected = json!([
        build_result("two words", json!([]), true),
        build_result("", json!([["first", { "key": "a value" }], ["second", {}]]), true),
        build_result("two words", json!([]), false),
        build_result("two words", json!([]), false),
    ]);
    let model = FakeModel::start().await;
    model.enable_reasoning();
    for api in Api::ALL {
        model.enqueue_steps(steps.clone());
        let arguments = ["stream", api.as_str(), model.base_url(), &steps.len().to_string()];
        let output = run_script(&arguments, "").await.unwrap_or_else(|error| panic!("{api}: {error}"));
        assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), expected, "{api}");
    }
}
