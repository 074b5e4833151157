//! One gateway connection: URL discovery, the Hello frame, heartbeat state and close codes.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use chanbox_guest::{
    Context, Error, Result,
    websocket::{Event, Socket},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api,
    event::{Frame, Hello},
};

pub const DISPATCH: u8 = 0;
pub const HEARTBEAT: u8 = 1;
pub const IDENTIFY: u8 = 2;
pub const RESUME: u8 = 6;
pub const RECONNECT: u8 = 7;
pub const INVALID_SESSION: u8 = 9;
pub const HEARTBEAT_ACK: u8 = 11;

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// Any close code except 1000 and 1001 keeps the session resumable.
const RESUMABLE_CLOSE_CODE: u16 = 4900;
/// Discord resets the token of a bot that exhausts its daily session start limit.
const RESERVED_SESSION_STARTS: u32 = 20;

pub struct Gateway {
    pub socket: Socket,
    pub heartbeat_interval: Duration,
    pub next_heartbeat_at: Instant,
    pub is_awaiting_ack: bool,
}

#[derive(Deserialize)]
struct GatewayInfo {
    url: String,
    session_start_limit: SessionStartLimit,
}

#[derive(Deserialize)]
struct SessionStartLimit {
    remaining: u32,
    reset_after: u64,
}

impl Gateway {
    /// Connects for a new session, unless the daily session start limit is nearly exhausted.
    pub fn connect_for_identify() -> Result<Self> {
        let GatewayInfo { url, session_start_limit: SessionStartLimit { remaining, reset_after } } =
            fetch_gateway_info()?;
        if remaining <= RESERVED_SESSION_STARTS {
            let reason =
                format!("only {remaining} session starts remain today; Discord resets the token if they are exhausted");
            return Err(Error::failed(reason).with_retry_after(Duration::from_millis(reset_after)));
        }
        Self::connect(&url)
    }

    /// Connects to `url`, or else to the main gateway, which also resumes sessions. The egress gate denies a URL that
    /// was issued before the host restarted.
    pub fn connect_for_resume(url: &str) -> Result<Self> {
        Self::connect(url).or_else(|_| Self::connect(&fetch_gateway_info()?.url))
    }

    fn connect(url: &str) -> Result<Self> {
        let socket = Socket::connect(&format!("{}/?v=10&encoding=json", url.trim_end_matches('/')))?;
        let Event::Text(hello_frame) = socket.receive(HELLO_TIMEOUT)? else {
            return Err(Error::failed("Discord's gateway did not send a Hello frame"));
        };
        let hello = serde_json::from_str::<Frame>(&hello_frame).and_then(|frame| frame.parse_data::<Hello>());
        let interval_ms =
            hello.context("cannot parse the Hello frame from Discord's gateway")?.heartbeat_interval.max(1);
        let jitter = Duration::from_millis(RandomState::new().hash_one(url) % interval_ms);
        Ok(Self {
            socket,
            heartbeat_interval: Duration::from_millis(interval_ms),
            next_heartbeat_at: Instant::now() + jitter,
            is_awaiting_ack: false,
        })
    }

    pub fn send_frame(&self, op: u8, data: Value) -> Result<()> {
        self.socket.send(&json!({ "op": op, "d": data }))
    }

    pub fn close(self) {
        self.socket.close(RESUMABLE_CLOSE_CODE);
    }
}

fn fetch_gateway_info() -> Result<GatewayInfo> {
    api::send_request(api::build_request("GET", "/gateway/bot"))?.json()
}

/// Returns the error for a close `code` after which Discord forbids reconnecting.
pub fn get_fatal_close_error(code: u16) -> Option<Error> {
    let hint = match code {
        4004 => api::INVALID_TOKEN_HINT,
        4010 | 4011 => "the bot's server count requires shards, which this connector does not support",
        4012 | 4013 => "it rejects this connector's API version or intents; upgrade chanbox",
        4014 => "enable the Message Content intent in the Developer Portal, or set `mentions_only = true`",
        _ => return None,
    };
    Some(Error::fatal(format!("Discord closed the gateway with code {code}; {hint}")))
}

/// Returns true if the session cannot be resumed after the close `code`.
pub fn invalidates_session(code: u16) -> bool {
    matches!(code, 4003 | 4007 | 4009)
}
