use std::{num::NonZeroUsize, time::Duration};

use bytesize::ByteSize;
use serde::Deserialize;

/// The resource limits of one channel's connector. The defaults suit Python and JavaScript guests as well as Rust ones.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Linear memory of one instance, up to 4 GiB.
    pub memory: ByteSize,
    /// The approximate instruction budget of one call. For `listen`, I/O wait time and received bytes refill it.
    pub fuel: u64,
    /// The timeout of a send or an action, extended by one second per additional part and per 128 KiB of files.
    #[serde(with = "humantime_serde")]
    pub send_timeout: Duration,
    /// The timeout of any other call, and the maximum CPU time that `listen` may use without waiting for I/O.
    #[serde(with = "humantime_serde")]
    pub call_timeout: Duration,
    /// The timeout of one request, extended for uploads in the same way as `send_timeout`.
    #[serde(with = "humantime_serde")]
    pub request_timeout: Duration,
    /// The idle timeout of `listen`: the host restarts it after receiving no data for this long.
    #[serde(with = "humantime_serde")]
    pub quiet_timeout: Duration,
    /// The maximum size of one response, one frame, or one value that the connector passes to the host.
    pub message_size: ByteSize,
    /// The capacity of the channel's scratch store.
    pub scratch_size: ByteSize,
    /// The maximum number of host resource handles per instance.
    pub handles: usize,
    /// The maximum number of concurrent calls, excluding `listen`. Additional calls are queued.
    pub concurrent_calls: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: ByteSize::mib(128),
            fuel: 5_000_000_000,
            send_timeout: Duration::from_secs(30),
            call_timeout: Duration::from_secs(30),
            request_timeout: Duration::from_secs(90),
            quiet_timeout: Duration::from_secs(300),
            message_size: ByteSize::mib(16),
            scratch_size: ByteSize::kib(256),
            handles: 2048,
            concurrent_calls: NonZeroUsize::new(16).expect("16 is nonzero"),
        }
    }
}

/// A limit is too low for any connector, or too high for the host to enforce.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LimitsError {
    #[error("`{0}` must be more than zero and at most 24h")]
    Timeout(&'static str),
    #[error("`memory` must be 64KiB to 4GiB")]
    Memory,
    #[error("`message_size` must be at most 1GiB")]
    MessageSize,
    #[error("`concurrent_calls` must be at most 4096")]
    ConcurrentCalls,
}

impl Limits {
    pub(crate) fn validate(&self) -> Result<(), LimitsError> {
        const MAX_TIMEOUT: Duration = Duration::from_hours(24);
        let timeouts = [
            ("send_timeout", self.send_timeout),
            ("call_timeout", self.call_timeout),
            ("request_timeout", self.request_timeout),
            ("quiet_timeout", self.quiet_timeout),
        ];
        if let Some((name, _)) = timeouts.iter().find(|(_, timeout)| timeout.is_zero() || *timeout > MAX_TIMEOUT) {
            return Err(LimitsError::Timeout(name));
        }
        if !(ByteSize::kib(64)..=ByteSize::gib(4)).contains(&self.memory) {
            return Err(LimitsError::Memory);
        }
        if self.message_size > ByteSize::gib(1) {
            return Err(LimitsError::MessageSize);
        }
        if self.concurrent_calls.get() > 4096 {
            return Err(LimitsError::ConcurrentCalls);
        }
        Ok(())
    }

    pub(crate) fn max_message_bytes(&self) -> usize {
        self.message_size.as_u64() as usize
    }
}

/// Returns the time needed to upload `byte_count` bytes on a slow uplink.
pub(crate) fn estimate_upload_time(byte_count: usize) -> Duration {
    const MIN_BYTES_PER_SECOND: u64 = 128 << 10;
    Duration::from_secs(byte_count as u64 / MIN_BYTES_PER_SECOND)
}
