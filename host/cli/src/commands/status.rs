//! `chanbox status`: prints the state of the channels, the model and the inbox.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytesize::ByteSize;
use chanbox::{ChannelStatus, Escaped, InboxCounts, SenderFilter, Store, TokenUsage};

use super::ConfigPath;
use crate::output::{self, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load_config()?;
    let store = Store::attach(&config.database)?;
    let status = store.get_status().await?;
    if args.json {
        return Ok(output::print_json(&status)?);
    }
    print_line!(
        "{}\n",
        if status.running { "The host is running." } else { "No host is running. Last recorded status:" }
    )?;
    let header = ["CHANNEL", "STATE", "LAST PROGRESS", "RESTARTS", "FUEL", "MEMORY", "PEAK"];
    output::print_table(header, status.channels.iter().map(format_channel_row))?;
    print_line!()?;
    for channel in &status.channels {
        if let Some(url) = &channel.webhook_url {
            print_line!("{}: receives webhooks at {}", channel.name, Escaped::new(url))?;
        }
        if let Some(error) = &channel.last_error {
            print_line!(
                "{}: last error, {}: {}",
                channel.name,
                format_elapsed(channel.last_error_at),
                Escaped::new(error)
            )?;
        }
        for condition in channel.health.conditions.values() {
            print_line!("{}: {}", channel.name, Escaped::new(condition))?;
        }
    }
    let senders = store.list_senders(SenderFilter { channel: None, admitted: Some(true) }).await?;
    for name in config.channels.keys() {
        if let Some(fix) = config.suggest_first_admission(name, &senders) {
            print_line!("{name}: no sender is admitted; {fix}")?;
        }
    }
    for (component, cause) in &status.conditions.problems {
        print_line!("Failing: {component}: {}", Escaped::new(cause))?;
    }
    for condition in status.conditions.agent_conditions.values() {
        print_line!("Agent: {}", Escaped::new(condition))?;
    }
    let TokenUsage { input_tokens, output_tokens, cached_input_tokens } = status.usage;
    print_line!("Tokens: {input_tokens} input ({cached_input_tokens} cached), {output_tokens} output")?;
    let InboxCounts { queued, running, unanswered, failed, interrupted, quarantined } = status.counts;
    print_line!(
        "Inbox: {queued} queued, {running} running, {unanswered} unanswered, {failed} failed, {interrupted} interrupted, \
         {quarantined} quarantined"
    )?;
    Ok(print_line!("Sends whose outcome is unknown: {}", status.unknown_sends)?)
}

fn format_channel_row(channel: &ChannelStatus) -> [String; 7] {
    [
        channel.name.to_string(),
        channel.state.to_string(),
        format_elapsed(channel.last_progress),
        channel.restarts.to_string(),
        channel.health.fuel_used.to_string(),
        ByteSize(channel.health.memory_used).to_string(),
        ByteSize(channel.health.memory_peak).to_string(),
    ]
}

fn format_elapsed(time: Option<SystemTime>) -> String {
    let Some(time) = time else { return "never".into() };
    format!("{} ago", humantime::format_duration(Duration::from_secs(time.elapsed().unwrap_or_default().as_secs())))
}
