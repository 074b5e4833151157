//! The agent's MCP server is a second `chanbox mcp`, which a shell starts after recording its environment and its pid.

use chanbox_tests::{
    api::ApiClient,
    host::Host,
    model::{FakeModel, Step},
    telegram::{FakeTelegram, build_update},
    wait::wait_until,
};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;

use crate::cli::{create_telegram_host, edit_config, wait_for_done_items};

fn create_host_with_server(telegram: &FakeTelegram, other: &FakeTelegram, model: &FakeModel) -> Host {
    let agent = format!(
        r#"
[agent]
base_url = "{}"
model = "m"

[agent.mcp.other]
command = "sh"
args = ["-c", "env > variables; echo $$ > pid; exec \"$0\" mcp --config other.toml", "{}"]
env = {{ OTHER_TOKEN = {{ file = "other-token" }}, MODE = "test" }}
tools = ["channel_send"]
"#,
        model.base_url(),
        env!("CARGO_BIN_EXE_chanbox"),
    );
    let host = create_telegram_host(telegram, &agent);
    other.replace_bot(77);
    let config = create_telegram_host(other, "database = \"other.db\"\n").read_file("chanbox.toml");
    host.write_file("other.toml", config.replace("TELEGRAM_BOT_TOKEN", "OTHER_TOKEN"))
        .write_file("other-token", other.token());
    host
}

fn build_send(tool: &str, text: &str) -> Step {
    Step::call(tool, json!({"channel": "telegram", "destination": "7001", "text": text}))
}

#[tokio::test]
async fn model_gets_only_the_listed_tools_and_the_server_gets_no_channel_secret() {
    let telegram = FakeTelegram::start().await;
    let other = FakeTelegram::start().await;
    let model = FakeModel::start().await;
    let host = create_host_with_server(&telegram, &other, &model);
    model.enqueue_steps([
        build_send("other_channel_send", "through the server"),
        Step::call("other_channel_list", json!({})),
        build_send("channel_send", &other.token()),
    ]);
    let _process = host.spawn(&["run"]);
    telegram.push_updates([build_update(1, "hello")]);
    let requests = model.wait_until(|requests| requests.len() == 4).await;

    let tool_names = requests[0].body["tools"].as_array().unwrap().iter().map(|tool| &tool["function"]["name"]);
    assert_eq!(Vec::from_iter(tool_names), ["other_channel_send", "channel_list", "channel_send", "channel_action"]);
    assert_eq!(requests[1].get_tool_result().unwrap()["outcome"], "sent");
    assert_eq!(other.get_sent_texts(), ["through the server"]);
    assert!(requests[2].get_tool_result().unwrap().to_string().contains("there is no tool"));
    assert!(requests[3].get_tool_result().unwrap().to_string().contains("configured secret"));
    let variables = host.read_file("variables");
    assert!(variables.contains("MODE=test") && !variables.contains(&telegram.token()), "{variables}");
}

#[tokio::test]
async fn under_serve_each_call_waits_for_approval() {
    let telegram = FakeTelegram::start().await;
    let other = FakeTelegram::start().await;
    let model = FakeModel::start().await;
    let host = create_host_with_server(&telegram, &other, &model);
    edit_config(&host, "allow_from", "auto_reply = true\nallow_from");
    model.enqueue_steps([build_send("other_channel_send", "denied"), build_send("other_channel_send", "allowed")]);
    let (_process, api) = ApiClient::start_server(&host).await;
    telegram.push_updates([build_update(1, "hello")]);
    for (text, allow) in [("denied", false), ("allowed", true)] {
        wait_until(text, async || api.get("/approvals").await[0]["arguments"]["text"] == text).await;
        let approval = api.get("/approvals").await[0].take();
        api.request_ok(&format!("POST /approvals/{}", approval["id"].as_str().unwrap()), json!({"allow": allow})).await;
    }
    wait_for_done_items(&host, 1).await;
    assert_eq!(other.get_sent_texts(), ["allowed"]);
}

#[tokio::test]
async fn killed_server_is_restarted() {
    let telegram = FakeTelegram::start().await;
    let other = FakeTelegram::start().await;
    let model = FakeModel::start().await;
    let host = create_host_with_server(&telegram, &other, &model);
    let _process = host.spawn(&["run"]);
    telegram.wait_for_calls("getUpdates", 1).await;
    let first_pid = Pid::from_raw(host.read_file("pid").trim().parse().unwrap()).unwrap();
    kill_process(first_pid, Signal::KILL).unwrap();

    // The first call may still reach the exiting process.
    model.enqueue_steps([build_send("other_channel_send", "one"), build_send("other_channel_send", "two")]);
    telegram.push_updates([build_update(1, "hello")]);
    wait_for_done_items(&host, 1).await;
    assert_eq!(other.get_sent_texts().last().unwrap(), "two");
    wait_until("the first process has exited", async || test_kill_process(first_pid).is_err()).await;
}

#[tokio::test]
async fn config_error_is_reported_before_the_database_is_created() {
    let telegram = FakeTelegram::start().await;
    let other = FakeTelegram::start().await;
    let model = FakeModel::start().await;
    for (from, to, expected) in [
        (
            r#"["channel_send"]"#,
            r#"["send"]"#,
            "[agent.mcp.other]: the server has no tool `send`; available tools: channel_list,",
        ),
        (r#"["channel_send"]"#, r#"["inbox_next", "inbox_next"]"#, "list each tool once"),
        (r#"tools = ["channel_send"]"#, "", "missing field `tools`"),
        (r#""sh""#, r#""./absent""#, "cannot run"),
        (r#""sh""#, r#""true""#, "MCP handshake"),
        ("other-token", "absent", "[agent.mcp.other] env.OTHER_TOKEN: cannot read"),
    ] {
        let host = create_host_with_server(&telegram, &other, &model);
        edit_config(&host, from, to);
        host.run(&["run"]).await.assert_failure(&[expected]);
        assert!(!host.path("chanbox.db").exists());
    }
}
