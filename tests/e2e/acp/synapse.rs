//! From a message on a real Synapse, through the operator's approval, to a reply.

use std::{fs, path::Path};

use chanbox_tests::{
    model::{FakeModel, Request, Step},
    synapse::{MatrixClient, Synapse},
};
use rustix::process::Signal;

use super::*;
use crate::cli::{create_host, wait_for_done_items};

const OPENCODE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/opencode/opencode");
/// OpenCode otherwise checks for updates, and downloads its model catalog, plugins and language servers.
const OPENCODE_SWITCHES: [&str; 5] = [
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "OPENCODE_DISABLE_MODELS_FETCH",
    "OPENCODE_PURE",
];

/// A direct room with the bot, whose host has no `[agent]` yet.
struct Room {
    _synapse: Synapse,
    bot: MatrixClient,
    user: MatrixClient,
    id: String,
    host: Host,
}

impl Room {
    async fn create() -> Self {
        let synapse = Synapse::start().await;
        let bot = synapse.register_user("bot").await;
        let user = synapse.register_user("sender").await;
        let id = user.create_room(json!({ "invite": [bot.id], "is_direct": true })).await;
        let host = create_host().env("MATRIX_ACCESS_TOKEN", &bot.token);
        let config = format!(
            r#"
[channels.matrix]
connector = "matrix"
allow_from = [{:?}]
auto_reply = true
stream = false
config = {{ homeserver = {:?}, token = {{ env = "MATRIX_ACCESS_TOKEN" }} }}
"#,
            user.id, synapse.origin
        );
        host.write_file("chanbox.toml", config);
        Self { _synapse: synapse, bot, user, id, host }
    }

    fn append_config(&self, text: &str) {
        self.host.write_file("chanbox.toml", self.host.read_file("chanbox.toml") + text);
    }

    async fn list_bodies(&self, message_type: &str) -> Vec<String> {
        let messages = self.user.list_messages_from(&self.bot, &self.id).await;
        let messages = messages.iter().filter(|event| event["content"]["msgtype"] == message_type);
        messages.map(|event| event["content"]["body"].as_str().unwrap().to_owned()).collect()
    }
}

#[tokio::test]
#[ignore = "needs Synapse and the ACP SDK: make test-acp"]
async fn sdk_agent_replies_after_an_approval() {
    let room = Room::create().await;
    room.append_config(&format_agent_table(&room.host, ""));
    let (_process, api) = ApiClient::start_server(&room.host).await;
    room.host.wait_for_log(&format!("joined {}", room.id)).await;
    room.user.send_text(&room.id, "shell").await;
    wait_until("the waiting notice", async || !room.list_bodies("m.notice").await.is_empty()).await;
    assert_eq!(decide_next_approval(&api, true).await["tool_name"], "execute");
    wait_for_done_items(&room.host, 1).await;
    assert_eq!(room.list_bodies("m.text").await, ["decision allow once"]);
    let [notice] = &room.list_bodies("m.notice").await[..] else { panic!("expected one notice") };
    assert!(notice.to_lowercase().contains("approval") && !notice.contains("execute"), "{notice}");
}

/// Runs a shell command, sends through the host's tool, or repeats a tool's result.
fn select_model_step(request: &Request, room_id: &str) -> Step {
    let input = request.input().unwrap_or_default();
    if input.ends_with("compute") {
        Step::call("bash", json!({"command": "echo $((6 * 7)) | tee result", "description": "Multiplies"}))
    } else if input.ends_with("use the tool") {
        let arguments =
            json!({"channel": "matrix", "destination": room_id, "text": "from the tool", "format": "plain"});
        Step::call("chanbox_channel_send", arguments)
    } else if request.get_tool_result().is_some_and(|result| result["outcome"] == "sent") {
        Step::Text("Sent.".into())
    } else {
        Step::Text(format!("result {}", request.get_tool_result().unwrap_or_default()))
    }
}

fn build_opencode_table(host: &Host, model: &FakeModel) -> String {
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible", "options": {"baseURL": model.base_url()}, "models": {"test": {}},
    });
    let config = json!({
        "model": "loopback/test",
        "enabled_providers": ["loopback"],
        "provider": {"loopback": provider},
        "permission": {"*": "ask"},
        "share": "disabled",
        "autoupdate": false,
    });
    let switches = OPENCODE_SWITCHES.map(|name| format!("env.{name} = \"true\"\n")).concat();
    format!(
        "[agent]\nkind = \"acp\"\ncommand = {OPENCODE:?}\nargs = [\"acp\"]\nenv.HOME = {:?}\n\
         env.OPENCODE_CONFIG_CONTENT = '{config}'\n{switches}",
        host.path("home")
    )
}

#[tokio::test]
#[ignore = "needs Synapse, OpenCode and a network namespace: make test-acp"]
async fn opencode_replies_after_an_approval_and_resumes_after_a_restart() {
    let devices = fs::read_to_string("/proc/net/dev").unwrap();
    let has_only_loopback = devices.lines().skip(2).all(|line| line.trim_start().starts_with("lo:"));
    assert!(has_only_loopback, "OpenCode must run in a network namespace that has only loopback: {devices}");
    let room = Room::create().await;
    let room_id = room.id.clone();
    let model = FakeModel::start_with_fallback(move |request| select_model_step(request, &room_id)).await;
    room.append_config(&build_opencode_table(&room.host, &model));
    let (process, api) = ApiClient::start_server(&room.host).await;
    room.host.wait_for_log(&format!("joined {}", room.id)).await;

    room.user.send_text(&room.id, "compute").await;
    wait_until("an approval", async || api.get("/approvals").await[0].is_object()).await;
    let session_id = api.get("/approvals").await[0]["session_id"].take();
    let result_path = room.host.path("chanbox.db.sessions").join(session_id.as_str().unwrap()).join("result");
    assert!(!Path::exists(&result_path));
    assert_eq!(decide_next_approval(&api, true).await["arguments"]["command"], "echo $((6 * 7)) | tee result");
    wait_for_done_items(&room.host, 1).await;
    assert_eq!(fs::read_to_string(result_path).unwrap(), "42\n");
    assert!(process.stop(Signal::TERM).await.success());

    let (_process, _) = ApiClient::start_server(&room.host).await;
    room.user.send_text(&room.id, "use the tool").await;
    wait_for_done_items(&room.host, 2).await;
    assert_eq!(room.list_bodies("m.text").await, ["result 42", "from the tool"]);
    let requests = model.requests();
    let has_first_result = |message: &Value| message["role"] == "assistant" && message["content"] == "result 42";
    assert!(requests.last().unwrap().messages().iter().any(has_first_result));
    assert!(requests.iter().all(|request| !request.body.to_string().contains(&room.bot.token)));
}
