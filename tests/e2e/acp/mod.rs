//! `[agent] kind = "acp"`, with an agent on the official ACP SDK (`tests/interop/acp-agent.js`) and with OpenCode.

mod approvals;
mod processes;
mod sessions;
mod setup;
mod synapse;

use std::sync::atomic::{AtomicI64, Ordering};

use chanbox_tests::{
    api::ApiClient,
    host::Host,
    telegram::{FakeTelegram, build_update_with, build_user},
    wait::wait_until,
};
use serde_json::{Value, json};

use crate::cli::create_telegram_host;

const SDK_AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/interop/acp-agent.js");
const FIRST_CHAT: i64 = 7001;
const SECOND_CHAT: i64 = 7002;

/// The SDK agent behind a fake Telegram.
struct AcpFixture {
    telegram: FakeTelegram,
    host: Host,
    next_update_id: AtomicI64,
}

/// Returns the `[agent]` table for the SDK agent, followed by `agent_config`.
fn format_agent_table(host: &Host, agent_config: &str) -> String {
    let requests = host.path("requests");
    format!(
        "[agent]\nkind = \"acp\"\ncommand = \"node\"\nargs = [{SDK_AGENT:?}]\nenv.REQUESTS = {requests:?}\n{agent_config}\n"
    )
}

async fn decide_next_approval(api: &ApiClient, allow: bool) -> Value {
    wait_until("an approval", async || api.get("/approvals").await[0].is_object()).await;
    let approval = api.get("/approvals").await[0].take();
    api.request_ok(&format!("POST /approvals/{}", approval["id"].as_str().unwrap()), json!({"allow": allow})).await;
    approval
}

impl AcpFixture {
    async fn new(top_level_config: &str, agent_config: &str, channel_config: &str) -> Self {
        let telegram = FakeTelegram::start().await;
        let host = create_telegram_host(&telegram, top_level_config);
        let config = host.read_file("chanbox.toml") + channel_config + "\n" + &format_agent_table(&host, agent_config);
        host.write_file("chanbox.toml", config).write_file("requests", "");
        Self { telegram, host, next_update_id: AtomicI64::new(1) }
    }

    /// Queues a message from `chat_id`, and returns its id.
    fn push_message(&self, chat_id: i64, text: &str) -> i64 {
        let id = self.next_update_id.fetch_add(1, Ordering::Relaxed);
        let mut fields = json!({"text": text, "from": build_user(chat_id), "chat": {"id": chat_id, "type": "private"}});
        if text.starts_with('/') {
            fields["entities"] = json!([{"type": "bot_command", "offset": 0, "length": text.len()}]);
        }
        self.telegram.push_updates([build_update_with(id, fields)]);
        id
    }

    async fn find_item(&self, message_id: i64, state: &str) -> Option<Value> {
        // The output is empty until the host has created the database.
        let output = self.host.run(&["inbox", "list", "--state", state, "--json"]).await;
        let items: Vec<Value> = serde_json::from_str(&output.stdout).ok()?;
        items.into_iter().find(|item| item["message"]["id"] == *message_id.to_string())
    }

    /// Waits until a message's item has `state`, and returns the item's note.
    async fn wait_for_state(&self, message_id: i64, state: &str) -> String {
        let description = format!("message {message_id} to be {state}");
        wait_until(&description, async || self.find_item(message_id, state).await.is_some()).await;
        self.find_item(message_id, state).await.unwrap()["note"].as_str().unwrap_or_default().to_owned()
    }

    /// Sends a message, waits until its item is done, and returns the last text that the chat received.
    async fn request_reply(&self, chat_id: i64, text: &str) -> String {
        self.wait_for_state(self.push_message(chat_id, text), "done").await;
        self.list_sent_texts(chat_id).pop().unwrap_or_default()
    }

    fn list_sent_texts(&self, chat_id: i64) -> Vec<String> {
        let calls = self.telegram.get_calls("sendMessage").into_iter();
        let calls = calls.filter(|call| call.fields["chat_id"].to_string().trim_matches('"') == chat_id.to_string());
        calls.map(|call| call.fields["text"].as_str().unwrap().to_owned()).collect()
    }

    /// Returns the agent's records of `method`, each with `params`, `pid`, `cwd` and `env`.
    fn list_requests(&self, method: &str) -> Vec<Value> {
        let text = self.host.read_file("requests");
        // The last line may be incomplete.
        let records = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        records.filter(|record| record["method"] == method).collect()
    }

    async fn wait_for_requests(&self, method: &str, count: usize) -> Vec<Value> {
        wait_until(&format!("{count} of {method}"), async || self.list_requests(method).len() >= count).await;
        self.list_requests(method)
    }
}
