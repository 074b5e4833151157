mod context;
mod gateway;
mod inbound;
mod interactions;
mod outbound;

use chanbox_tests::{
    discord::{self, DiscordState, FakeDiscord, build_direct_message},
    fake::{FakeResponse, SocketHandle, merge_json},
};
use serde_json::{Value, json};

use super::SocketPlatform;

type ChannelFixture = super::ChannelFixture<DiscordState>;

shared_tests!(DiscordState);
catch_up_tests!(DiscordState);

impl SocketPlatform for DiscordState {
    const NAME: &str = "discord";
    const ORIGINS: [&str; 3] = discord::ORIGINS;
    const DM_ID: &str = discord::DM_ID;
    const USER_ID: &str = discord::USER_ID;
    const POST_CALL: &str = "POST messages";
    const HISTORY_CALL: &str = "GET messages";
    const MAX_PART_LENGTH: usize = 1900;

    fn list_secrets() -> Vec<(&'static str, &'static str, String)> {
        vec![("token", "DISCORD_BOT_TOKEN", discord::get_token())]
    }

    fn push_text(discord: &FakeDiscord, number: u32, text: Value) {
        discord.push_messages([merge_json(build_direct_message(number.into(), ""), json!({ "content": text }))]);
    }

    fn push_photo(discord: &FakeDiscord, name: &str, caption: &str, jpeg: &'static [u8]) {
        let author = merge_json(discord::build_user(discord::USER_ID), json!({ "global_name": name }));
        discord.push_file_message(
            merge_json(build_direct_message(1, caption), json!({ "author": author })),
            "a.jpg",
            "image/jpeg",
            jpeg,
        );
    }

    fn build_message(is_direct: bool, unix_seconds: u64, number: u32, text: &str) -> Value {
        let build = if is_direct { build_direct_message } else { discord::build_guild_message };
        let message = build(number.into(), &text.replace("@bot", &format!("<@{}>", discord::BOT_ID)));
        merge_json(message, json!({ "id": discord::build_snowflake(unix_seconds, number.into()) }))
    }

    fn push_message(discord: &FakeDiscord, message: Value) {
        discord.push_messages([message]);
    }

    fn extend_history(&mut self, messages: Vec<Value>) {
        self.history.extend(messages);
    }

    fn expire_events(&mut self) {
        self.gateway.resume_behavior = discord::ResumeBehavior::Invalidate;
    }

    fn build_downtime_cursor(unix_seconds: u64) -> String {
        json!({ "watermark": unix_seconds, "has_gap": true, "conversations": [{ "id": discord::DM_ID }] }).to_string()
    }

    fn list_sent_texts(discord: &FakeDiscord) -> Vec<String> {
        discord.get_sent_texts()
    }

    fn build_rate_limit_error(seconds: u64) -> FakeResponse {
        FakeResponse::json(
            429,
            json!({ "message": "You are being rate limited.", "retry_after": seconds, "global": false }),
        )
    }

    fn replace_bot(&mut self) {
        self.bot_id = "17".into();
    }

    async fn wait_for_connection(discord: &FakeDiscord, count: usize) -> SocketHandle {
        discord.wait_for_session(count).await
    }
}

/// Dispatches a press of a button in the direct conversation.
fn dispatch_button_press(discord: &FakeDiscord, custom_id: &Value) {
    let interaction = json!({
        "id": "77", "token": "press", "type": 3, "channel_id": discord::DM_ID,
        "user": discord::build_user(discord::USER_ID),
        "data": { "component_type": 2, "custom_id": custom_id },
    });
    discord.dispatch_event("INTERACTION_CREATE", interaction);
}
