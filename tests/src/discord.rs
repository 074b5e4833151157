//! A fake Discord: the gateway, and the REST routes that the connector uses. A call is named after its HTTP method and
//! the last resource in its route, such as `POST messages`, or is `download`.

mod gateway;

use std::time::{Duration, Instant};

use axum::body::Bytes;
use serde_json::{Value, json};

pub use self::gateway::{Gateway, ResumeBehavior};
use crate::fake::{Call, FakeResponse, FakeServer, Platform, SocketHandle, merge_json};

/// The origins that the fake replaces.
pub const ORIGINS: [&str; 3] = ["https://discord.com", "wss://*.discord.gg", "https://cdn.discordapp.com"];
/// The initial value of [`DiscordState::bot_id`].
pub const BOT_ID: &str = "1400000000000000001";
/// The author of [`build_direct_message`] and [`build_guild_message`].
pub const USER_ID: &str = "1400000000000000002";
/// The direct conversation with [`USER_ID`].
pub const DM_ID: &str = "1400000000000000003";
/// A guild channel.
pub const CHANNEL_ID: &str = "1400000000000000004";
/// The guild of [`CHANNEL_ID`].
pub const GUILD_ID: &str = "1400000000000000005";
/// The role that Discord manages for the bot.
pub const BOT_ROLE_ID: &str = "1400000000000000006";
/// Another bot's managed role.
pub const OTHER_ROLE_ID: &str = "1400000000000000007";
/// An active thread in [`CHANNEL_ID`].
pub const THREAD_ID: &str = "1400000000000000008";

/// The running fake.
pub type FakeDiscord = FakeServer<DiscordState>;

/// The state of one guild that the bot has joined.
#[derive(Default)]
pub struct DiscordState {
    /// The bot's id.
    pub bot_id: String,
    /// The gateway's session state.
    pub gateway: Gateway,
    /// The minimum interval between messages. An earlier message gets status 429.
    pub message_interval: Duration,
    /// The application's flags, which show its privileged intents.
    pub application_flags: u64,
    /// The application's slash commands.
    pub commands: Vec<Value>,
    /// The messages that a channel's history has, oldest first.
    pub history: Vec<Value>,
    last_message_at: Option<Instant>,
    origin: String,
    /// The messages that exist, and the bytes of their one attachment.
    messages: Vec<(Value, Bytes)>,
    sent_count: u64,
}

/// Returns the only token that the fake accepts.
pub fn get_token() -> String {
    ["test-only"; 6].join(".")
}

/// Builds the snowflake of message `number`, whose timestamp is Unix time 1,790,000,000.
pub fn build_message_id(number: u64) -> String {
    build_snowflake(1_790_000_000, number)
}

/// Builds the snowflake of message `number` at `unix_seconds`.
pub fn build_snowflake(unix_seconds: u64, number: u64) -> String {
    ((((unix_seconds - 1_420_070_400) * 1000) << 22) + number).to_string()
}

/// Builds a user named Test.
pub fn build_user(id: &str) -> Value {
    json!({ "id": id, "username": "test_user", "global_name": "Test", "discriminator": "0", "avatar": null })
}

/// Builds a direct message.
pub fn build_direct_message(number: u64, content: &str) -> Value {
    json!({
        "id": build_message_id(number), "channel_id": DM_ID, "type": 0, "author": build_user(USER_ID),
        "content": content, "timestamp": "2026-09-21T14:13:20+00:00", "edited_timestamp": null, "tts": false,
        "pinned": false, "mention_everyone": false, "mentions": [], "mention_roles": [], "attachments": [],
        "embeds": [],
    })
}

/// Builds a message in [`CHANNEL_ID`]. The bot is in `mentions` if `content` contains its id.
pub fn build_guild_message(number: u64, content: &str) -> Value {
    let mentions = Vec::from_iter(content.contains(BOT_ID).then(|| build_user(BOT_ID)));
    merge_json(
        build_direct_message(number, content),
        json!({ "channel_id": CHANNEL_ID, "guild_id": GUILD_ID, "mentions": mentions }),
    )
}

/// Builds a Discord error response.
pub fn build_error(status: u16, message: &str) -> FakeResponse {
    FakeResponse::json(status, json!({ "message": message, "code": 0 }))
}

impl FakeDiscord {
    /// Dispatches a `MESSAGE_CREATE` for each.
    pub fn push_messages(&self, messages: impl IntoIterator<Item = Value>) {
        messages.into_iter().for_each(|message| self.dispatch_event("MESSAGE_CREATE", message));
    }

    /// Dispatches any event. Without a session the event is buffered, whereas Discord would drop it.
    pub fn dispatch_event(&self, name: &str, data: Value) {
        self.with_state(|state| state.gateway.dispatch_event(name, data));
    }

    /// Dispatches a message that has a file.
    pub fn push_file_message(&self, message: Value, filename: &str, media_type: &str, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        let url =
            format!("{}/attachments/{}/1/{filename}?ex=0&hm=expired&", self.origin(), message["id"].as_str().unwrap());
        let file = json!({
            "id": "1", "filename": filename, "content_type": media_type, "size": bytes.len(), "url": url,
            "proxy_url": url,
        });
        let message = merge_json(message, json!({ "attachments": [file] }));
        self.with_state(|state| state.messages.push((message.clone(), bytes)));
        self.push_messages([message]);
    }

    /// Waits until sessions have been started or resumed `count` times, and returns the newest socket.
    pub async fn wait_for_session(&self, count: usize) -> SocketHandle {
        self.wait_for_state(&format!("{count} sessions started or resumed"), |state| {
            state.gateway.ready_count >= count
        })
        .await;
        self.with_state(|state| state.gateway.socket.clone().unwrap())
    }

    /// Returns the frames received so far, except heartbeats.
    pub fn get_handshake_frames(&self) -> Vec<Value> {
        self.get_calls("frame").into_iter().map(|call| call.fields).filter(|frame| frame["op"] != 1).collect()
    }

    /// Returns the content of each message that the bot has posted.
    pub fn get_sent_texts(&self) -> Vec<String> {
        self.get_calls("POST messages").iter().map(|call| call.get_text("content").to_owned()).collect()
    }
}

impl DiscordState {
    fn build_channel(&self, id: &str, channel_type: u8) -> Value {
        let last_message = self.history.iter().rfind(|message| message["channel_id"] == id);
        json!({ "id": id, "type": channel_type, "last_message_id": last_message.map(|message| &message["id"]) })
    }

    /// Returns a page of messages, newest first, without the fields that only gateway events have.
    fn read_history(&self, channel: &str, call: &Call) -> Value {
        let id_range = call.get_integer("after").unwrap_or(0) + 1..call.get_integer("before").unwrap_or(i64::MAX);
        let is_match = |message: &&Value| {
            message["channel_id"] == channel
                && id_range.contains(&message["id"].as_str().unwrap().parse::<i64>().unwrap())
        };
        let messages = Vec::from_iter(self.history.iter().filter(is_match));
        let count = messages.len().min(call.get_integer("limit").unwrap_or(50) as usize);
        let start = if call.get_integer("after").is_some() { 0 } else { messages.len() - count };
        let page = messages[start..start + count].iter().rev();
        page.map(|&message| merge_json(message.clone(), json!({ "guild_id": null, "channel_type": null }))).collect()
    }

    fn handle_route(&mut self, call: &Call, route: &[&str]) -> FakeResponse {
        let no_content = FakeResponse::Raw(204, Vec::new(), Bytes::new());
        match (&*call.method, route) {
            ("POST", ["interactions", _, _, "callback"]) => no_content,
            _ if call.get_header("authorization") != format!("Bot {}", get_token()) => {
                build_error(401, "401: Unauthorized")
            }
            ("GET", ["users", "@me"]) => {
                FakeResponse::json(200, merge_json(build_user(&self.bot_id), json!({ "bot": true })))
            }
            ("GET", ["gateway", "bot"]) => {
                let remaining = self.gateway.remaining_session_starts;
                let limit =
                    json!({ "total": 1000, "remaining": remaining, "reset_after": 3_600_000, "max_concurrency": 1 });
                FakeResponse::json(200, json!({ "url": self.gateway.url, "shards": 1, "session_start_limit": limit }))
            }
            ("GET", ["applications", "@me"]) => {
                FakeResponse::json(200, json!({ "id": self.bot_id, "flags": self.application_flags }))
            }
            ("GET", ["applications", _, "commands"]) => FakeResponse::json(200, json!(self.commands)),
            ("POST", ["applications", _, "commands"]) => {
                self.commands.push(call.fields.clone());
                FakeResponse::json(201, call.fields.clone())
            }
            ("GET", ["users", "@me", "guilds"]) => FakeResponse::json(200, json!([{ "id": GUILD_ID }])),
            ("GET", ["guilds", GUILD_ID, "roles"]) => {
                let build_role = |id, bot_id| json!({ "id": id, "managed": true, "tags": { "bot_id": bot_id } });
                let roles =
                    [json!({ "id": GUILD_ID }), build_role(OTHER_ROLE_ID, "5"), build_role(BOT_ROLE_ID, &self.bot_id)];
                FakeResponse::json(200, json!(roles))
            }
            ("GET", ["guilds", GUILD_ID, "channels"]) => {
                FakeResponse::json(200, json!([self.build_channel(CHANNEL_ID, 0)]))
            }
            ("GET", ["guilds", GUILD_ID, "threads", "active"]) => {
                FakeResponse::json(200, json!({ "threads": [self.build_channel(THREAD_ID, 11)], "members": [] }))
            }
            (_, ["channels", channel, ..]) if ![DM_ID, CHANNEL_ID, THREAD_ID].contains(channel) => {
                build_error(404, "Unknown Channel")
            }
            ("GET", ["channels", channel, "messages"]) => FakeResponse::json(200, self.read_history(channel, call)),
            _ if call.get_text("content").encode_utf16().count() > 2000 => build_error(400, "Invalid Form Body"),
            _ if call.get_text("nonce").len() > 25 => build_error(400, "Invalid Form Body"),
            ("POST", ["channels", _, "typing"]) | ("PUT", ["channels", _, "messages", _, "reactions", _, "@me"]) => {
                no_content
            }
            ("POST", [.., "messages"])
                if self.last_message_at.is_some_and(|sent_at| sent_at.elapsed() < self.message_interval) =>
            {
                build_error(429, "You are being rate limited.")
            }
            ("POST", ["channels", channel, "messages"]) => {
                self.last_message_at = Some(Instant::now());
                self.sent_count += 1;
                let author = merge_json(build_user(&self.bot_id), json!({ "bot": true }));
                let overrides = json!({ "channel_id": channel, "author": author });
                let message =
                    merge_json(build_direct_message(9000 + self.sent_count, call.get_text("content")), overrides);
                self.messages.push((message.clone(), call.bytes.clone()));
                self.gateway.dispatch_event("MESSAGE_CREATE", message.clone());
                FakeResponse::json(200, message)
                    .with_header("x-ratelimit-remaining", "0")
                    .with_header("x-ratelimit-reset-after", &self.message_interval.as_secs_f64().to_string())
            }
            (method, ["channels", channel, "messages", id]) => {
                match self
                    .messages
                    .iter()
                    .position(|(message, _)| message["id"] == *id && message["channel_id"] == *channel)
                {
                    None => build_error(404, "Unknown Message"),
                    Some(index) if method == "DELETE" => {
                        self.messages.remove(index);
                        no_content
                    }
                    Some(index) => {
                        let refreshed_message = self.messages[index].0.to_string().replace("hm=expired", "hm=fresh");
                        FakeResponse::new(200, "application/json", refreshed_message)
                    }
                }
            }
            _ => build_error(404, "404: Not Found"),
        }
    }
}

impl Platform for DiscordState {
    fn new(origin: &str) -> Self {
        let gateway = Gateway::new(origin.replace("http", "ws"));
        Self { bot_id: BOT_ID.into(), gateway, origin: origin.into(), ..Self::default() }
    }

    fn get_call_name(&self, call: &Call) -> String {
        let Some(route) = call.path.strip_prefix("/api/v10/") else { return "download".into() };
        let resource = route.rsplit('/').find(|segment| segment.bytes().all(|byte| byte.is_ascii_lowercase()));
        format!("{} {}", call.method, resource.unwrap_or_default())
    }

    fn handle_request(&mut self, call: &Call) -> FakeResponse {
        match call.path.strip_prefix("/api/v10/") {
            Some(_) if !call.get_header("user-agent").starts_with("DiscordBot (") => {
                FakeResponse::new(403, "text/html", "")
            }
            Some(route) => self.handle_route(call, &Vec::from_iter(route.split('/'))),
            None => {
                let url = format!("{}{}?ex=0&hm=expired&", self.origin, call.path);
                let attachment = self.messages.iter().find(|(message, _)| message["attachments"][0]["url"] == url);
                match attachment {
                    Some((message, bytes)) if call.get_text("hm") == "fresh" => FakeResponse::new(
                        200,
                        message["attachments"][0]["content_type"].as_str().unwrap(),
                        bytes.clone(),
                    ),
                    _ => FakeResponse::new(404, "text/plain", "This content is no longer available."),
                }
            }
        }
    }

    fn handle_connect(&mut self, handshake: &Call, socket: SocketHandle) {
        self.gateway.send_hello(handshake, &socket);
    }

    fn handle_frame(&mut self, frame: &Value, socket: &SocketHandle) {
        self.gateway.handle_frame(frame, socket, &self.bot_id);
    }
}
