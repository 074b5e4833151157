//! `chanbox serve`, with the real Telegram connector, a fake Telegram and a model that follows instructions in its
//! input.

mod api;
mod approvals;
mod channels;
mod concurrency;
mod ownership;
mod senders;

use std::sync::atomic::{AtomicI64, Ordering};

use chanbox_tests::{
    api::ApiClient,
    fake::Call,
    host::{Host, HostProcess},
    model::{FakeModel, Request, Step},
    telegram::{FakeTelegram, build_button_press, build_update_with, build_user},
    wait::wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::create_telegram_host;

/// Two private chats. Each has the same id as its only user.
const FIRST_CHAT: i64 = 7001;
const SECOND_CHAT: i64 = 7002;

const AUTO_REPLY: &str = "auto_reply = true\n";
const CHAT_APPROVALS: &str = "auto_reply = true\nchat_approvals = true\n";

struct ServeFixture {
    telegram: FakeTelegram,
    model: FakeModel,
    host: Host,
    api: ApiClient,
    process: Option<HostProcess>,
    next_update_id: AtomicI64,
}

/// Makes the tool calls that an input lists as `[[name, arguments], ...]`, hangs on `hang`, and otherwise replies.
fn follow_instructions(request: &Request) -> Step {
    let text = request.input().and_then(|input| Some(input.split_once("\n\n")?.1.to_owned())).unwrap_or_default();
    match serde_json::from_str::<Vec<(String, Value)>>(&text) {
        Ok(calls) => Step::Calls(calls.into_iter().map(|(name, arguments)| (name, arguments.to_string())).collect()),
        Err(_) if text == "hang" => Step::Hang,
        Err(_) => Step::build_default_reply(request),
    }
}

/// Builds an input that makes the model call one tool.
fn build_tool_input(name: &str, arguments: Value) -> String {
    json!([[name, arguments]]).to_string()
}

/// Builds an input that makes the model edit the bot's first message, with `chat_id` as the destination.
fn build_edit_input(chat_id: i64) -> String {
    let arguments = json!({"destination": chat_id.to_string(), "message_id": "9001", "text": "edited"});
    build_tool_input("channel_action", json!({"channel": "telegram", "action": "edit_message", "arguments": arguments}))
}

fn is_sent_to(call: &Call, chat_id: i64) -> bool {
    call.fields["chat_id"].to_string().trim_matches('"') == chat_id.to_string()
}

impl ServeFixture {
    /// The config starts with `config_prefix`, and `channel_config` is appended to the channel's table.
    async fn start(config_prefix: &str, channel_config: &str) -> Self {
        let telegram = FakeTelegram::start().await;
        let model = FakeModel::start_with_fallback(follow_instructions).await;
        let host = create_telegram_host(
            &telegram,
            &format!("{config_prefix}\n[agent]\nbase_url = \"{}\"\nmodel = \"test\"\n", model.base_url()),
        );
        host.write_file("chanbox.toml", host.read_file("chanbox.toml") + channel_config);
        let (process, api) = ApiClient::start_server(&host).await;
        Self { telegram, model, host, api, process: Some(process), next_update_id: AtomicI64::new(1) }
    }

    async fn restart(&mut self, signal: Signal) {
        self.process.take().unwrap().stop(signal).await;
        let (process, api) = ApiClient::start_server(&self.host).await;
        self.process = Some(process);
        self.api = api;
    }

    /// Queues a message from `chat_id`, and returns its update id.
    fn push_message(&self, chat_id: i64, text: &str) -> i64 {
        let id = self.next_update_id.fetch_add(1, Ordering::Relaxed);
        let fields = json!({"text": text, "from": build_user(chat_id), "chat": {"id": chat_id, "type": "private"}});
        self.telegram.push_updates([build_update_with(id, fields)]);
        id
    }

    /// Queues a message, and waits until its item is done.
    async fn process_message(&self, chat_id: i64, text: &str) {
        self.wait_for_update(self.push_message(chat_id, text)).await;
    }

    /// Queues a message, waits until its item is done, and returns the last text sent to the chat.
    async fn request_reply(&self, chat_id: i64, text: &str) -> String {
        self.process_message(chat_id, text).await;
        self.get_sent_texts(chat_id).pop().unwrap()
    }

    /// Presses a button, and returns the text of the resulting `answerCallbackQuery`.
    async fn press_button(&self, chat_id: i64, sender_id: i64, data: &str) -> String {
        let id = self.next_update_id.fetch_add(1, Ordering::Relaxed);
        let previous_count = self.telegram.get_calls("answerCallbackQuery").len();
        self.telegram.push_updates([build_button_press(id, chat_id, sender_id, data)]);
        let calls = self.telegram.wait_for_calls("answerCallbackQuery", previous_count + 1).await;
        calls[previous_count].fields["text"].as_str().unwrap().to_owned()
    }

    fn get_sent_texts(&self, chat_id: i64) -> Vec<String> {
        let calls = self.telegram.get_calls("sendMessage").into_iter().filter(|call| is_sent_to(call, chat_id));
        calls.map(|call| call.fields["text"].as_str().unwrap().to_owned()).collect()
    }

    async fn get_update_item(&self, update_id: i64) -> Value {
        let items = self.get_list("/inbox?limit=1000").await;
        items
            .into_iter()
            .find(|item| item["message"]["id"].as_str() == Some(&update_id.to_string()))
            .unwrap_or_default()
    }

    async fn wait_for_update(&self, update_id: i64) {
        wait_until(&format!("update {update_id} done"), async || {
            self.get_update_item(update_id).await["state"] == "done"
        })
        .await;
    }

    async fn wait_for_item_state(&self, item: &Value, state: &str) {
        let path = format!("/inbox/{item}");
        wait_until(&format!("item {item} {state}"), async || self.api.get(&path).await["state"] == state).await;
    }

    async fn get_list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.api.get(path).await).unwrap()
    }

    /// Returns the id of the session that `chat_id` is attached to.
    async fn get_session_id(&self, chat_id: i64) -> String {
        let is_attached = |session: &Value| session["attached"] == true && session["owner"] == build_owner(chat_id);
        self.get_list("/sessions").await.into_iter().find(is_attached).unwrap()["id"].as_str().unwrap().to_owned()
    }

    async fn create_session(&self, title: &str) -> String {
        self.api.request_ok("POST /sessions", json!({ "title": title })).await["id"].as_str().unwrap().to_owned()
    }

    /// Submits operator input, and returns the inbox item's id.
    async fn submit_input(&self, session: &str, text: &str) -> Value {
        self.api.request_ok(&format!("POST /sessions/{session}/input"), json!({ "text": text })).await["item"].take()
    }

    async fn post(&self, path: &str) -> Value {
        self.api.request_ok(&format!("POST {path}"), Value::Null).await
    }

    /// Waits for a pending approval, and returns its id.
    async fn wait_for_approval(&self) -> String {
        wait_until("an approval", async || !self.get_list("/approvals").await.is_empty()).await;
        self.get_list("/approvals").await[0]["id"].as_str().unwrap().to_owned()
    }

    async fn decide_next_approval(&self, allow: bool) {
        self.api
            .request_ok(&format!("POST /approvals/{}", self.wait_for_approval().await), json!({ "allow": allow }))
            .await;
    }

    /// Returns the last tool result sent to the model.
    fn get_tool_result(&self) -> Value {
        self.model.requests().iter().rev().find_map(Request::get_tool_result).unwrap()
    }

    #[track_caller]
    fn assert_tool_error(&self, expected_error: &str) {
        let result = self.get_tool_result();
        assert!(result["error"].as_str().is_some_and(|error| error.contains(expected_error)), "{result}");
    }

    /// Returns the body of the last model request.
    fn get_model_context(&self) -> String {
        self.model.requests().pop().unwrap().body.to_string()
    }
}

fn build_owner(chat_id: i64) -> Value {
    json!({"channel": "telegram", "conversation_id": chat_id.to_string()})
}
