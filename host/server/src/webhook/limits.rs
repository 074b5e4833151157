use std::time::Duration;

use crate::limiter::get_descriptor_limit;

/// The resource limits of a [`WebhookServer`](super::WebhookServer).
///
/// At the connection or memory limit, the server evicts rather than rejects: the client address with the highest usage
/// loses its oldest connection or its largest incomplete body. A fully received request is never evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WebhookLimits {
    /// Maximum size of one request body, in bytes.
    pub max_body_bytes: usize,
    /// Maximum total size of buffered bodies, in bytes. Keep it above twice `max_body_bytes`.
    pub max_buffered_bytes: usize,
    /// Maximum number of open connections. The default leaves half of the file descriptors to the rest of the host.
    pub max_connections: usize,
    /// Timeout for the request headers, and the maximum lag of a body behind `min_bytes_per_second`.
    pub read_timeout: Duration,
    /// Minimum transfer rate of a request body.
    pub min_bytes_per_second: u32,
    /// Idle timeout of a connection after a verified request.
    pub keep_alive_timeout: Duration,
}

impl Default for WebhookLimits {
    fn default() -> Self {
        Self {
            max_body_bytes: 25 << 20,
            max_buffered_bytes: 128 << 20,
            max_connections: (get_descriptor_limit() / 2).min(1024),
            read_timeout: Duration::from_secs(10),
            min_bytes_per_second: 32 << 10,
            // Longer than the idle timeout of common proxies, so that a close never races with a proxy's next request.
            keep_alive_timeout: Duration::from_secs(150),
        }
    }
}
