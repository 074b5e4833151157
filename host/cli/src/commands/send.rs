//! `chanbox send`: sends one message at most once, without an agent or a database.

use std::{
    ffi::OsStr,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result};
use chanbox::{
    CallContext, Channel, ChannelError, ChannelName, Config, Delivery, Dispatcher, Escaped, File, Format, Outbound,
    Outcome, sandbox::Sandbox,
};
use serde_json::json;

use super::ConfigPath;
use crate::{
    output::{self, print_line},
    signals::StopSignals,
};

/// The exit code that tells a script that a retry could deliver a duplicate.
const EXIT_POSSIBLY_DELIVERED: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if the message was sent, 1 if nothing was sent, 3 if any part may have been delivered."
)]
pub struct Args {
    /// A channel in the config
    channel: ChannelName,
    /// The conversation id
    #[arg(allow_negative_numbers = true)]
    destination: String,
    /// The message text; `-` reads standard input
    #[arg(required_unless_present = "file")]
    text: Option<String>,
    /// The thread within the conversation
    #[arg(long, value_name = "ID")]
    thread: Option<String>,
    /// The message to reply to
    #[arg(long, value_name = "ID")]
    reply_to: Option<String>,
    /// Convert the text from Markdown to the platform's formatting
    #[arg(long)]
    markdown: bool,
    /// Attach a file; may be repeated
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut config = args.config.load_config()?;
    // This command receives nothing, so an `allow_from` that matches no sender is not an error here.
    config.channels.values_mut().for_each(|channel| channel.allow_from.clear());
    let channel = Arc::new(config.load_channel(&args.channel, &Sandbox::default()).await?);
    let message = build_message(&config, &args).await?;
    let dispatcher = Dispatcher::default();
    dispatcher.add(channel.clone())?;

    let context = CallContext::default();
    let attempt = async {
        channel.open().await?;
        // From this point, a signal cancels the send instead of killing the process, so that its outcome is reported.
        let mut signals = StopSignals::install().map_err(|error| ChannelError::failed(error.to_string()))?;
        let cancel = context.cancel.clone();
        tokio::spawn(async move {
            signals.recv().await;
            cancel.cancel();
        });
        dispatcher.send(args.channel.as_str(), message, &context).await
    };
    let result = attempt.await;
    channel.close().await;
    // The exit status reports the send's outcome, so a print failure must not change it to "not sent".
    let _ = if args.json { print_outcome_json(&result) } else { print_outcome(&args.channel, &result) };
    Ok(match result {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) if error.outcome == Outcome::Unknown || !error.delivered.is_empty() => {
            EXIT_POSSIBLY_DELIVERED.into()
        }
        Err(_) => ExitCode::FAILURE,
    })
}

async fn build_message(config: &Config, args: &Args) -> Result<Outbound> {
    let text = match args.text.as_deref() {
        Some("-") => io::read_to_string(io::stdin()).context("cannot read standard input")?.trim_end().to_owned(),
        text => text.unwrap_or_default().to_owned(),
    };
    let mut files = Vec::new();
    for path in &args.file {
        files.extend(read_attachment(config, path).await?);
    }
    Ok(Outbound {
        thread_id: args.thread.clone().unwrap_or_default(),
        reply_to: args.reply_to.clone().unwrap_or_default(),
        format: if args.markdown { Format::Markdown } else { Format::Plain },
        files,
        ..Outbound::text(&args.destination, text)
    })
}

/// Reads a file through a workspace, so that the agent's size limits and protected paths apply.
async fn read_attachment(config: &Config, path: &Path) -> Result<Vec<File>> {
    let context = || format!("cannot attach {}", path.display());
    let path = path.canonicalize().with_context(context)?;
    let (directory, name) = path.parent().zip(path.file_name().and_then(OsStr::to_str)).with_context(context)?;
    let workspace = config.open_workspace(directory).with_context(context)?;
    Ok(Dispatcher::new(Some(workspace)).read_attachments(vec![name.into()], &CallContext::default()).await?)
}

fn print_outcome(channel: &ChannelName, result: &Result<Delivery, ChannelError>) -> io::Result<()> {
    let error = match result {
        Ok(delivery) => return print_line!("sent: {}", Escaped::new(&delivery.message_ids.join(", "))),
        Err(error) => error,
    };
    let mut details = vec![format!("channel `{channel}`: {error}")];
    if !error.delivered.is_empty() {
        details.push(format!("these parts were delivered: {}", error.delivered.join(", ")));
    }
    if error.outcome == Outcome::Unknown {
        details.push("the message may have been delivered, so check the chat before resending".into());
    }
    details.extend(error.retry_after.map(|delay| format!("wait {}", humantime::format_duration(delay))));
    writeln!(io::stderr(), "error: {}", Escaped::new(&details.join("; ")))
}

fn print_outcome_json(result: &Result<Delivery, ChannelError>) -> io::Result<()> {
    output::print_json(&match result {
        Ok(delivery) => json!({ "outcome": Outcome::Sent, "message_ids": delivery.message_ids }),
        Err(error) => json!({
            "outcome": error.outcome,
            "message_ids": error.delivered,
            "error": error.message,
            "retry_after": error.retry_after.map(|delay| delay.as_secs_f64()),
        }),
    })
}
