//! The `chanbox` command. It parses arguments and formats output; the library crates implement the rest.

mod commands;
mod logging;
mod output;
mod signals;
mod tui;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Connects an AI agent to chat platforms through sandboxed, untrusted connectors.
#[derive(Parser)]
#[command(name = "chanbox", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    log: logging::LogOptions,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init_logging(&cli.log, cli.command.default_log_level());
    run_command(cli.command).unwrap_or_else(|error| {
        // A reader such as `head` may close the pipe before the output ends.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            let _ = writeln!(io::stderr(), "error: {}", output::escape_lines(&format!("{error:#}")));
        }
        ExitCode::FAILURE
    })
}

fn run_command(command: commands::Command) -> anyhow::Result<ExitCode> {
    raise_file_descriptor_limit();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        signals::handle_sigxfsz()?;
        command.run().await
    });
    // DNS lookups cannot be cancelled, and their results are no longer needed.
    runtime.shutdown_background();
    result
}

/// Each channel holds a connection, and the usual soft limit of 1,024 exists only for programs that use `select`.
fn raise_file_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // On failure the lower limit remains, which is sufficient for most hosts.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
