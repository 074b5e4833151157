//! `chanbox senders`: lists, admits and revokes senders. It also works while a host is running.

use anyhow::{Result, bail};
use chanbox::{ChannelName, Config, Escaped, SenderFilter, SenderInfo, SenderRecord, SenderState, Store};

use super::{ConfigPath, attach_or_create_store};
use crate::output::{self, print_line};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: ConfigPath,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the admitted senders, and those who were recently denied
    List {
        /// Filter by channel
        #[arg(long)]
        channel: Option<ChannelName>,
        /// Print the stored senders as JSON
        #[arg(long)]
        json: bool,
    },
    /// Admit a sender, in addition to those of `allow_from`
    Allow(SenderArgs),
    /// Revoke the admission of a sender who paired or was allowed
    Revoke(SenderArgs),
}

#[derive(clap::Args)]
struct SenderArgs {
    /// The channel
    channel: ChannelName,
    /// The sender id, as `senders list` shows it
    #[arg(allow_negative_numbers = true)]
    id: String,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load_config()?;
    match args.command {
        Command::List { channel, json } => list_senders(&config, channel, json).await,
        Command::Allow(SenderArgs { channel, id }) => allow_sender(&config, channel, &id).await,
        Command::Revoke(SenderArgs { channel, id }) => revoke_sender(&config, channel, &id).await,
    }
}

async fn list_senders(config: &Config, channel: Option<ChannelName>, json: bool) -> Result<()> {
    let filter = SenderFilter { channel: channel.clone(), admitted: None };
    let mut records = Store::attach(&config.database)?.list_senders(filter).await?;
    records.retain(|SenderRecord { sender, state, .. }| {
        *state != SenderState::Denied || !is_in_allow_from(config, &sender.channel, &sender.id)
    });
    if json {
        return Ok(output::print_json(&records)?);
    }
    let mut rows = Vec::new();
    for (name, settings) in &config.channels {
        if channel.as_ref().is_none_or(|channel| channel == name) {
            let build_row =
                |id: &str, state, chat: &str| [name.as_str(), "", id, state, "", chat, ""].map(String::from);
            rows.extend(settings.allow_from.iter().map(|id| build_row(id, "allow_from", "")));
            rows.extend(settings.allow_chats.iter().map(|chat| build_row("*", "allow_chats", chat)));
        }
    }
    rows.extend(records.into_iter().map(|SenderRecord { sender, state, updated_at }| {
        let SenderInfo { channel, connector, id, name, conversation_id } = sender;
        let state = output::format_variant(state);
        [channel.to_string(), connector, id, state, name, conversation_id, output::format_time(updated_at)]
    }));
    Ok(output::print_table(["CHANNEL", "CONNECTOR", "SENDER", "STATE", "NAME", "CHAT", "TIME"], rows)?)
}

async fn allow_sender(config: &Config, channel: ChannelName, id: &str) -> Result<()> {
    let connector = config.read_channel_connector(&channel)?;
    let sender = SenderInfo::from_id(channel.clone(), &connector.manifest().name, id)?;
    if let Some(format) = &connector.manifest().sender_id
        && !format.find_invalid_ids(std::slice::from_ref(&sender.id))?.is_empty()
    {
        bail!("\"{id}\" is not a sender id; expected {}", Escaped::truncated(&format.description, 200));
    }
    attach_or_create_store(config)?.allow_sender(sender).await?;
    Ok(print_line!("Sender {} is admitted on channel `{channel}`.", Escaped::new(id))?)
}

/// The channel need not be in the config, so that the admissions of a removed one can be deleted.
async fn revoke_sender(config: &Config, channel: ChannelName, id: &str) -> Result<()> {
    let was_stored = Store::attach(&config.database)?.revoke_sender(&channel, id).await?;
    let sender = Escaped::new(id);
    if is_in_allow_from(config, &channel, id) {
        bail!(
            "sender {sender} is still admitted by `allow_from` of [channels.{channel}]; \
             change that setting, and send SIGHUP to a running host"
        );
    }
    if !was_stored {
        bail!("sender {sender} is not admitted on channel `{channel}`; see `chanbox senders list`");
    }
    print_line!("Sender {sender} is revoked on channel `{channel}`.")?;
    if config.channels.get(&channel).is_some_and(|settings| !settings.allow_chats.is_empty()) {
        print_line!("`allow_chats` still admits every member of its chats, in those chats.")?;
    }
    Ok(())
}

fn is_in_allow_from(config: &Config, channel: &ChannelName, id: &str) -> bool {
    config.channels.get(channel).is_some_and(|settings| settings.policy().allow_from.allows(id))
}
