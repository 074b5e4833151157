//! WASI with no files, sockets, arguments or environment. Standard output and error go to the log.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime_wasi::{
    WasiCtx,
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamError, StreamResult},
};

use super::{
    bindings::imported::host::Level,
    log::{GuestLog, MAX_LINE_CHARS},
};

// A host call cannot be preempted, so the work of each one is bounded.
const MAX_RANDOM_BYTES: u64 = 64 << 10;
const MAX_WRITE_BYTES: usize = 4096;

pub(super) fn create_wasi_context(log: &Arc<GuestLog>) -> WasiCtx {
    let create_stream = |level| LogStream { log: log.clone(), level, line: Vec::new() };
    WasiCtx::builder()
        .stdout(create_stream(Level::Info))
        .stderr(create_stream(Level::Warn))
        .max_random_size(MAX_RANDOM_BYTES)
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .build()
}

/// An output stream that writes each line to the guest's log.
#[derive(Clone)]
struct LogStream {
    log: Arc<GuestLog>,
    level: Level,
    line: Vec<u8>,
}

impl LogStream {
    fn flush_line(&mut self) {
        if !self.line.trim_ascii().is_empty() {
            self.log.write_line(self.level, &String::from_utf8_lossy(self.line.trim_ascii_end()));
        }
        self.line.clear();
    }
}

impl Drop for LogStream {
    fn drop(&mut self) {
        self.flush_line();
    }
}

impl IsTerminal for LogStream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogStream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 calls this, and it is not linked.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for LogStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > MAX_WRITE_BYTES {
            return Err(StreamError::trap("the write exceeds the length that `check-write` allowed"));
        }
        for fragment in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(fragment);
            if fragment.ends_with(b"\n") || self.line.len() >= MAX_LINE_CHARS {
                self.flush_line();
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

#[async_trait]
impl Pollable for LogStream {
    async fn ready(&mut self) {}
}
