//! A child process that exchanges messages on standard input and output: an MCP server or an ACP agent.

use std::{
    collections::BTreeMap,
    env, io,
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    process::{ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use chanbox_core::{CredentialGuard, Escaped, Secret};
use futures_util::StreamExt;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

const INHERITED_VARIABLES: &[&str] = &["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"];
const MAX_LOG_LINE_BYTES: usize = 16 << 10;
/// The time that a process has to exit after its input is closed, and again after each signal.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A program to run. It is trusted, and is not sandboxed.
#[derive(Clone, Debug, Default)]
pub struct ProcessConfig {
    /// The program. A bare name is resolved in `PATH`.
    pub command: PathBuf,
    /// The program's arguments.
    pub args: Vec<String>,
    /// The working directory. `None` inherits the host's.
    pub working_directory: Option<PathBuf>,
    /// Environment variables. Only those for programs, the user and the locale are inherited from the host.
    pub env: BTreeMap<String, String>,
    /// Additional environment variables, which are masked in the log.
    pub secrets: BTreeMap<String, Secret>,
}

/// A running process. Dropping it calls [`stop`](Self::stop).
pub(crate) struct ChildProcess {
    /// It is reaped only by `stop`, so its process group id cannot be reused before the group is signalled.
    child: Mutex<Option<Child>>,
    pid: Pid,
    /// A socket, because its peer reads end-of-file after `shutdown` even while a client holds a duplicate.
    input: UnixStream,
}

impl ChildProcess {
    /// Returns the process, with its output and input. `log_name` identifies its standard error in the log.
    pub fn spawn(
        config: &ProcessConfig,
        log_name: String,
    ) -> io::Result<(Self, (ChildStdout, tokio::net::UnixStream))> {
        let (input, child_input) = UnixStream::pair()?;
        input.set_nonblocking(true)?;
        let writer = tokio::net::UnixStream::from_std(input.try_clone()?)?;

        let mut command = Command::new(&config.command);
        command.args(&config.args).env_clear();
        command.envs(INHERITED_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.envs(&config.env).envs(config.secrets.iter().map(|(name, value)| (name, value.expose())));
        if let Some(directory) = &config.working_directory {
            command.current_dir(directory);
        }
        // In its own process group it survives a Ctrl-C, as the run that is using it may.
        command.process_group(0);
        command.stdin(OwnedFd::from(child_input)).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("the child is not reaped yet");
        let stdout = child.stdout.take().expect("stdout is piped");
        let stderr = child.stderr.take().expect("stderr is piped");
        tokio::spawn(log_stderr(log_name, stderr, CredentialGuard::new(config.secrets.values())));
        Ok((Self { child: Mutex::new(Some(child)), pid, input }, (stdout, writer)))
    }

    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.pid), options), Ok(None))
    }

    /// Closes the input, then sends SIGTERM if necessary, then kills the rest of the process group. This call blocks.
    ///
    /// Only the first call returns the exit status.
    pub fn stop(&self) -> Option<ExitStatus> {
        let mut lock = self.child.lock();
        let mut child = lock.take()?;
        let _ = self.input.shutdown(Shutdown::Write);
        if !self.wait_for_exit() {
            let _ = kill_process_group(self.pid, Signal::TERM);
            self.wait_for_exit();
        }
        let _ = kill_process_group(self.pid, Signal::KILL);
        self.wait_for_exit();
        child.try_wait().ok()?
    }

    /// Returns false if the process is still running after [`EXIT_TIMEOUT`].
    fn wait_for_exit(&self) -> bool {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while !self.has_exited() && Instant::now() < deadline {
            thread::sleep(EXIT_POLL_INTERVAL);
        }
        self.has_exited()
    }
}

/// Blocks, because the host exits right after dropping its agent and tools, and a background task would not finish.
impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Reads to the end, because a process blocks when the pipe is full. A line that is too long is skipped.
async fn log_stderr(process: String, stderr: ChildStderr, guard: CredentialGuard) {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LOG_LINE_BYTES);
    let mut lines = FramedRead::new(stderr, codec);
    while let Some(line) = lines.next().await {
        let Ok(line) = line else {
            // The stream yields `None` once after an error.
            lines.next().await;
            continue;
        };
        let line = guard.mask(&line);
        tracing::info!(process, line = %Escaped::new(&String::from_utf8_lossy(&line)), "child process wrote to stderr");
    }
}
