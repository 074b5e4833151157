//! Redirects standard error to a buffer, so that logs, panics and child processes do not corrupt the screen.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, PipeReader, Read, Write},
    os::fd::AsFd,
    sync::mpsc,
    thread,
    time::Duration,
};

use chanbox::Escaped;
use rustix::stdio::dup2_stderr;
use tokio::sync::watch;

const MAX_LINES: usize = 1000;
/// A longer line is split.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// Bounds the wait for end of file, because a child process may keep the pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The most recent lines, which are untrusted.
#[derive(Default)]
pub struct LogBuffer {
    pub lines: VecDeque<String>,
    /// The number of lines read, including evicted ones.
    pub total_line_count: usize,
}

/// Captures standard error. If it was a file, each line is also forwarded immediately. If it was a terminal, the
/// buffered lines are written on drop.
pub struct StderrCapture {
    stderr: File,
    buffer: watch::Receiver<LogBuffer>,
    drained: mpsc::Receiver<()>,
}

impl StderrCapture {
    pub fn start() -> io::Result<Self> {
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let file = (!stderr.is_terminal()).then(|| stderr.try_clone()).transpose()?;
        let (reader, writer) = io::pipe()?;
        let (buffer_sender, buffer) = watch::channel(LogBuffer::default());
        let (drained_sender, drained) = mpsc::channel();
        thread::Builder::new().name("log".into()).spawn(move || {
            read_log_lines(reader, &buffer_sender, file);
            _ = drained_sender.send(());
        })?;
        dup2_stderr(writer)?;
        Ok(Self { stderr, buffer, drained })
    }

    pub fn subscribe(&self) -> watch::Receiver<LogBuffer> {
        self.buffer.clone()
    }
}

fn read_log_lines(pipe: PipeReader, buffer: &watch::Sender<LogBuffer>, mut file: Option<File>) {
    let mut pipe = BufReader::new(pipe);
    let mut line = Vec::new();
    while pipe.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|byte_count| byte_count > 0) {
        if let Some(file) = &mut file {
            _ = file.write_all(&line);
        }
        buffer.send_modify(|LogBuffer { lines, total_line_count }| {
            if lines.len() == MAX_LINES {
                lines.pop_front();
            }
            lines.push_back(String::from_utf8_lossy(&line).trim_end().into());
            *total_line_count += 1;
        });
        line.clear();
    }
}

impl Drop for StderrCapture {
    fn drop(&mut self) {
        _ = dup2_stderr(&self.stderr);
        _ = self.drained.recv_timeout(DRAIN_TIMEOUT);
        if self.stderr.is_terminal() {
            let text: String =
                self.buffer.borrow().lines.iter().map(|line| format!("{}\n", Escaped::new(line))).collect();
            _ = self.stderr.write_all(text.as_bytes());
        }
    }
}
