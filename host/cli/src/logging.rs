//! Logs to standard error. Each record is escaped to a single line, to prevent log and terminal injection.

use std::io::{self, Write};

use chanbox::{Escaped, sandbox::PROGRESS_TARGET};
use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt};

use crate::output::escape_json;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct LogOptions {
    /// The minimum log level: off, error, warn, info, debug or trace
    #[arg(long = "log", value_name = "LEVEL", global = true, env = "CHANBOX_LOG")]
    level: Option<LevelFilter>,
    /// The log format
    #[arg(long, value_name = "FORMAT", global = true, env = "CHANBOX_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn init_logging(options: &LogOptions, default_level: LevelFilter) {
    let format = options.log_format;
    let layer = fmt::layer().with_ansi(false).with_target(false).with_writer(move || RecordWriter(format));
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Records from dependencies are disabled, because dependencies do not redact credentials.
    let filter = Targets::new().with_target("chanbox", options.level.unwrap_or(default_level));
    let filter = filter.with_target(PROGRESS_TARGET, options.level.unwrap_or(LevelFilter::INFO));
    let subscriber = tracing_subscriber::registry().with(layer).with(filter);
    tracing::subscriber::set_global_default(subscriber).expect("logging is initialized once");
}

/// Escapes each write as one record. The formatter writes every record with a single call.
struct RecordWriter(LogFormat);

impl Write for RecordWriter {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        // A failed log write, for example on a full disk, must not stop the host.
        let _ = io::stderr().write_all(escape_record(self.0, record).as_bytes());
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn escape_record(format: LogFormat, record: &[u8]) -> String {
    let record = String::from_utf8_lossy(record);
    match format {
        LogFormat::Text => format!("{}\n", Escaped::new(record.trim_end())),
        LogFormat::Json => escape_json(record.trim_end()) + "\n",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_breaks_and_control_characters_in_a_record_are_escaped() {
        let line = escape_record(LogFormat::Text, "INFO a\nERROR b\x1b[2J\u{202e}\n".as_bytes());
        assert_eq!(line, "INFO a\\nERROR b\\u{1b}[2J\\u{202e}\n");
    }
}
