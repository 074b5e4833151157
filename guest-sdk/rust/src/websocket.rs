//! A blocking WebSocket client. The host's egress gate authorizes each connection and frame.

use std::time::{Duration, Instant};

use serde::Serialize;

pub use crate::bindings::chanbox::connector::websocket::{CloseFrame, SocketEvent as Event};
use crate::{Result, bindings::chanbox::connector::websocket, host::to_millis, http::convert_network_error};

const MIN_RECONNECT_INTERVAL: Duration = Duration::from_secs(60);

/// An open socket. Dropping it aborts the connection without a close frame.
#[derive(Debug)]
pub struct Socket(websocket::Socket);

impl Socket {
    /// Connects to a URL that a `WEBSOCKET` rule allows.
    pub fn connect(url: &str) -> Result<Self> {
        websocket::connect(url).map(Self).map_err(convert_network_error)
    }

    /// Sends `frame` as JSON. It must match one of the rule's `frames`.
    pub fn send(&self, frame: &impl Serialize) -> Result<()> {
        self.0.send(&serde_json::to_string(frame)?).map_err(convert_network_error)
    }

    /// Sends a ping. The pong is received as [`Event::Heartbeat`].
    pub fn ping(&self) -> Result<()> {
        self.0.ping().map_err(convert_network_error)
    }

    /// Returns the next event, or [`Event::Idle`] if `timeout` expires.
    pub fn receive(&self, timeout: Duration) -> Result<Event> {
        self.0.receive(to_millis(timeout)).map_err(convert_network_error)
    }

    /// Closes the socket with the status `code`.
    pub fn close(self, code: u16) {
        self.0.close(code);
    }
}

/// Limits the rate of immediate reconnects. An occasional reconnect request from a service is not a failure. If
/// requests repeat, `listen` should return an error, so that the host backs off and `chanbox status` reports the cause.
#[derive(Debug, Default)]
pub struct ReconnectLimiter(Option<Instant>);

impl ReconnectLimiter {
    /// Records a reconnect request. Returns true if there was no other in the last minute.
    pub fn try_acquire(&mut self) -> bool {
        self.0.replace(Instant::now()).is_none_or(|last_attempt| last_attempt.elapsed() >= MIN_RECONNECT_INTERVAL)
    }
}
