//! Compiles connectors in child processes, because Cranelift can be neither metered nor cancelled in a thread.
//!
//! The parent and the child share one socket. Each sends one frame: a little-endian `u64` length and that many bytes.
//! The parent sends the component, and the child replies with the compiled code, or explains its failure on stderr.

mod child;
mod command;
mod limits;

use std::{
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::{ExitStatus, Stdio},
};

use bytesize::ByteSize;
use chanbox_core::Escaped;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    sync::Notify,
};

pub use self::limits::CompileLimits;
use self::{
    child::{INVALID_COMPONENT_STATUS, Job},
    command::build_compiler_command,
};
use super::{progress::with_progress_reports, system_memory::get_memory_limit};
use crate::component::{CompileError, Connector};

const MAX_STDERR_BYTES: u64 = 16 << 10;

/// Runs compiler processes concurrently, as long as the sum of their memory limits fits in a budget.
pub(crate) struct Compiler {
    max_limits: CompileLimits,
    budget_bytes: u64,
    available_bytes: Mutex<u64>,
    memory_released: Notify,
}

/// One process's part of the compiler's memory budget.
struct MemoryReservation<'a> {
    compiler: &'a Compiler,
    byte_count: u64,
}

impl Compiler {
    pub fn new(max_limits: CompileLimits) -> Self {
        let budget_bytes = get_memory_limit() / 2;
        Self { max_limits, budget_bytes, available_bytes: budget_bytes.into(), memory_released: Notify::new() }
    }

    /// Returns the code of `connector` for an engine with `reservation`. Dropping the future kills the process.
    pub(super) async fn compile_connector(
        &self,
        connector: &Connector,
        reservation: u64,
    ) -> Result<Vec<u8>, CompileError> {
        let size = ByteSize(connector.bytes().len() as u64);
        let limits = self.max_limits.scale_to_file(size);
        tracing::info!(connector = %connector.manifest.name, %size, "compiling");
        let compilation = async {
            let _memory = self.reserve_memory(limits.memory.as_u64()).await;
            let result = tokio::time::timeout(limits.timeout, run_process(connector, reservation, &limits)).await;
            result.map_err(|_| CompileError::Timeout(limits.timeout))?
        };
        with_progress_reports(connector, compilation).await
    }

    /// Waits without a FIFO queue, so that a large request that does not fit never delays a small one that does.
    async fn reserve_memory(&self, byte_count: u64) -> MemoryReservation<'_> {
        // Only one request of this size fits, and it leaves room for small connectors.
        let byte_count = byte_count.min(self.budget_bytes / 8 * 5);
        loop {
            let released = self.memory_released.notified();
            {
                let mut available_bytes = self.available_bytes.lock();
                if let Some(remainder) = available_bytes.checked_sub(byte_count) {
                    *available_bytes = remainder;
                    return MemoryReservation { compiler: self, byte_count };
                }
            }
            released.await;
        }
    }
}

impl Drop for MemoryReservation<'_> {
    fn drop(&mut self) {
        *self.compiler.available_bytes.lock() += self.byte_count;
        self.compiler.memory_released.notify_waiters();
    }
}

async fn run_process(connector: &Connector, reservation: u64, limits: &CompileLimits) -> Result<Vec<u8>, CompileError> {
    let job = Job { reservation, memory_bytes: limits.memory.as_u64(), cpu_seconds: limits.cpu_time.as_secs().max(1) };
    let (socket, child_socket) = std::os::unix::net::UnixStream::pair()?;
    socket.set_nonblocking(true)?;
    let mut socket = UnixStream::from_std(socket)?;
    let mut child = build_compiler_command(&job)?
        .stdin(OwnedFd::from(child_socket))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;

    // An I/O error means that the child has exited, and its status and stderr then give the cause.
    if let Ok(code_length) = send_component(&mut socket, connector.bytes()).await {
        let max_code_size = limits::compute_max_code_size(ByteSize(connector.bytes().len() as u64));
        if code_length > max_code_size.as_u64() {
            return Err(CompileError::CodeSize(max_code_size));
        }
        let mut code = vec![0; code_length as usize];
        if socket.read_exact(&mut code).await.is_ok() {
            // Reaps the child. This fails if the embedder ignores SIGCHLD, which does not affect the result.
            let _ = child.wait().await;
            return Ok(code);
        }
    }
    let mut stderr = Vec::new();
    child.stderr.take().expect("stderr is piped").take(MAX_STDERR_BYTES).read_to_end(&mut stderr).await?;
    Err(classify_failure(child.wait().await?, String::from_utf8_lossy(&stderr).trim(), limits))
}

/// Sends `wasm`, and returns the length of the reply.
async fn send_component(socket: &mut UnixStream, wasm: &[u8]) -> io::Result<u64> {
    socket.write_u64_le(wasm.len() as u64).await?;
    socket.write_all(wasm).await?;
    socket.read_u64_le().await
}

fn classify_failure(status: ExitStatus, stderr: &str, limits: &CompileLimits) -> CompileError {
    // Rust's allocation error handler prints the first message and aborts. wasmtime returns the second as an error.
    let is_out_of_memory = stderr.contains("memory allocation of") || stderr.starts_with("out of memory");
    if is_out_of_memory {
        CompileError::Memory(limits.memory)
    } else if status.signal() == Some(libc::SIGXCPU) {
        CompileError::CpuTime(limits.cpu_time)
    } else if status.code() == Some(INVALID_COMPONENT_STATUS) {
        CompileError::Invalid(stderr.into())
    } else {
        CompileError::Process(format!("{status}; stderr: {}", Escaped::truncated(stderr, 600)))
    }
}
