//! `chanbox pair`: prints a one-time code that admits the sender who sends it to the bot.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use chanbox::{
    Capability, Channel, ChannelName, Config, DEFAULT_PAIRING_LIFETIME, Escaped, MAX_PAIRING_LIFETIME, Store,
    sandbox::Sandbox,
};

use super::{ConfigPath, attach_or_create_store};
use crate::output::{self, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// The channel; optional if only one is enabled
    channel: Option<ChannelName>,
    /// The time for which the code is valid, such as 10m; at most 24h [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    expires_in: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load_config()?;
    let name = args.channel.map_or_else(|| select_only_channel(&config), Ok)?;
    let connector = config.read_channel_connector(&name)?;
    ensure!(config.channels[&name].enabled, "channel `{name}` is disabled; set `enabled = true` first");
    ensure!(
        connector.manifest().capabilities.contains(&Capability::Commands),
        "channel `{name}` cannot receive `/pair`, since its connector lacks the `commands` capability; \
         use `chanbox senders allow {name} SENDER_ID`"
    );
    let store = attach_or_create_store(&config)?;
    let url_template = get_pairing_url(&config, &store, &name).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "the channel could not be opened, so the code has no link");
        None
    });
    let lifetime = args.expires_in.unwrap_or(DEFAULT_PAIRING_LIFETIME);
    let issued = store.issue_pairing_code(&name, &connector.manifest().name, url_template.as_deref(), lifetime).await?;
    if args.json {
        return Ok(output::print_json(&issued)?);
    }
    print_line!("Send this to the bot of channel `{name}`:\n\n  /pair {}\n", issued.code)?;
    if let Some(url) = &issued.url {
        print_line!("Or open {}\n", Escaped::new(url))?;
    }
    let expiry = output::format_time(issued.expires_at);
    Ok(print_line!("The code admits the first sender who uses it, and expires at {expiry}.")?)
}

fn select_only_channel(config: &Config) -> Result<ChannelName> {
    let names: Vec<_> = config.channels.iter().filter(|(_, channel)| channel.enabled).map(|(name, _)| name).collect();
    match names[..] {
        [] => bail!("the config has no enabled channel; add one with `chanbox add`"),
        [name] => Ok(name.clone()),
        _ => bail!("name the channel, one of: {}", Vec::from_iter(names.iter().map(|name| name.as_str())).join(", ")),
    }
}

/// Prefers a running host's status, which needs none of the channel's secrets in this process's environment.
async fn get_pairing_url(config: &Config, store: &Store, name: &ChannelName) -> Result<Option<String>> {
    let status = store.get_status().await?;
    let open_channel = status.channels.into_iter().find(|channel| channel.name == *name && channel.state.is_up());
    if let Some(channel) = open_channel
        && status.running
    {
        return Ok(channel.pairing_url);
    }
    let channel = config.load_channel(name, &Sandbox::default()).await?;
    let opened = channel.open().await;
    let url = channel.pairing_url();
    channel.close().await;
    opened?;
    Ok(url)
}

fn parse_lifetime(text: &str) -> Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    ensure!(!lifetime.is_zero() && lifetime <= MAX_PAIRING_LIFETIME, "expected more than 0s and at most 24h");
    Ok(lifetime)
}
