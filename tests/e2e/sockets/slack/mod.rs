mod context;
mod history;
mod inbound;
mod outbound;
mod socket;

use chanbox_tests::{
    fake::{FakeResponse, SocketHandle, merge_json},
    slack::{self, FakeSlack, SlackState, build_direct_message},
};
use serde_json::{Value, json};

use super::SocketPlatform;

type ChannelFixture = super::ChannelFixture<SlackState>;

shared_tests!(SlackState);
catch_up_tests!(SlackState);

impl SocketPlatform for SlackState {
    const NAME: &str = "slack";
    const ORIGINS: [&str; 3] = slack::ORIGINS;
    const DM_ID: &str = slack::DM_ID;
    const USER_ID: &str = slack::USER_ID;
    const POST_CALL: &str = "chat.postMessage";
    const HISTORY_CALL: &str = "conversations.history";
    const MAX_PART_LENGTH: usize = 4000;

    fn list_secrets() -> Vec<(&'static str, &'static str, String)> {
        vec![
            ("bot_token", "SLACK_BOT_TOKEN", slack::get_bot_token()),
            ("app_token", "SLACK_APP_TOKEN", slack::get_app_token()),
        ]
    }

    fn push_text(slack: &FakeSlack, number: u32, text: Value) {
        slack.push_events([merge_json(build_direct_message(number, ""), json!({ "text": text }))]);
    }

    fn push_photo(slack: &FakeSlack, name: &str, caption: &str, jpeg: &'static [u8]) {
        slack.queue_responses(
            "users.info",
            [FakeResponse::json(200, json!({ "ok": true, "user": { "real_name": name } }))],
        );
        slack.add_file("F1", "image/jpeg", jpeg);
        let files = json!([{ "id": "F1", "name": "a.jpg", "mimetype": "image/jpeg", "size": jpeg.len() }]);
        slack.push_events([merge_json(
            build_direct_message(1, caption),
            json!({ "subtype": "file_share", "files": files }),
        )]);
    }

    fn build_message(is_direct: bool, unix_seconds: u64, number: u32, text: &str) -> Value {
        let build = if is_direct { build_direct_message } else { slack::build_channel_message };
        let message = build(number, &text.replace("@bot", &format!("<@{}>", slack::BOT_ID)));
        merge_json(message, json!({ "ts": format!("{unix_seconds}.{number:06}") }))
    }

    fn push_message(slack: &FakeSlack, message: Value) {
        slack.push_events([message]);
    }

    fn extend_history(&mut self, messages: Vec<Value>) {
        self.history.extend(messages);
    }

    fn expire_events(&mut self) {
        self.unacknowledged.clear();
    }

    fn build_downtime_cursor(unix_seconds: u64) -> String {
        let conversations = json!([{ "id": slack::DM_ID, "kind": "im" }]);
        json!({ "watermark": unix_seconds, "conversations": conversations, "threads": [] }).to_string()
    }

    fn list_sent_texts(slack: &FakeSlack) -> Vec<String> {
        slack.get_sent_texts()
    }

    fn build_rate_limit_error(seconds: u64) -> FakeResponse {
        FakeResponse::json(429, json!({ "ok": false, "error": "ratelimited" }))
            .with_header("retry-after", &seconds.to_string())
    }

    fn replace_bot(&mut self) {
        self.bot_id = "U0OTHERBOT".into();
        self.unacknowledged.clear();
    }

    async fn wait_for_connection(slack: &FakeSlack, count: usize) -> SocketHandle {
        slack.wait_for_socket(count).await
    }
}

/// Builds the payload for a button press in the direct conversation.
fn build_button_press(value: &Value) -> Value {
    let action = json!({ "type": "button", "action_id": value, "value": value });
    json!({
        "type": "block_actions", "user": { "id": slack::USER_ID }, "channel": { "id": slack::DM_ID },
        "actions": [action],
    })
}
