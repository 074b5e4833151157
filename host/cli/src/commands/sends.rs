//! `chanbox sends`: lists recorded sends and actions, and resends those that did not arrive.

use std::io;

use anyhow::{Context, Result, ensure};
use chanbox::{ItemChange, ItemId, Outcome, SendFilter, SendId, SendRecord, Store, UndeliveredMessage};

use super::{ConfigPath, ListOptions, parse_variant};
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
    /// List sends and actions, newest first
    List {
        /// Filter by outcome: sent, refused, not_sent or unknown
        #[arg(long, value_parser = parse_variant::<Outcome>)]
        outcome: Option<Outcome>,
        /// Filter by inbox item
        #[arg(long, value_name = "ID")]
        item: Option<ItemId>,
        #[command(flatten)]
        options: ListOptions,
    },
    /// Resend a send that provably did not arrive, with the other undelivered messages of its inbox item
    Resend { id: SendId },
}

pub async fn run(args: Args) -> Result<()> {
    let store = args.config.attach_store()?;
    match args.command {
        Command::List { outcome, item, options: ListOptions { channel, before, limit, json } } => {
            let sends =
                store.list_sends(SendFilter { item, outcome, channel, before: before.map(SendId), limit }).await?;
            Ok(if json { output::print_json(&sends) } else { print_sends_table(&sends) }?)
        }
        Command::Resend { id } => schedule_resend(&store, id).await,
    }
}

async fn schedule_resend(store: &Store, id: SendId) -> Result<()> {
    let filter = SendFilter { before: Some(SendId(id.0.saturating_add(1))), limit: 1, ..SendFilter::default() };
    let send = store.list_sends(filter).await?.pop().filter(|send| send.id == id);
    let send = send.with_context(|| format!("there is no send {id}"))?;
    ensure!(send.action.is_empty(), "send {id} is an action, which cannot be resent");
    ensure!(
        matches!(send.outcome, Outcome::NotSent | Outcome::Refused),
        "the outcome of send {id} is `{}`; only a send that provably did not arrive can be resent",
        output::format_variant(send.outcome)
    );
    let item =
        send.item.with_context(|| format!("send {id} belongs to no inbox item; repeat it with `chanbox send`"))?;
    let has_same_recipient =
        |kept: &UndeliveredMessage| kept.channel == send.channel && kept.message.destination == send.destination;
    ensure!(
        store.get_item(item).await?.undelivered.iter().any(has_same_recipient),
        "send {id} is not among the undelivered messages of item {item}; see `chanbox inbox show {item}`"
    );
    store.change_item(item, ItemChange::Resend).await?;
    Ok(print_line!("Item {item} is scheduled for a resend.")?)
}

pub fn print_sends_table(sends: &[SendRecord]) -> io::Result<()> {
    let rows = sends.iter().map(|send| {
        [
            send.id.to_string(),
            send.item.map(|item| item.to_string()).unwrap_or_default(),
            output::format_time(send.started_at),
            output::format_variant(send.outcome),
            send.channel.to_string(),
            send.destination.clone(),
            if send.action.is_empty() { send.text.clone() } else { format!("{} {}", send.action, send.text) },
            send.message_ids.join(","),
            send.error.clone(),
        ]
    });
    output::print_table(["ID", "ITEM", "STARTED", "OUTCOME", "CHANNEL", "TO", "TEXT", "DELIVERED", "ERROR"], rows)
}
