//! `chanbox inbox`: lists and updates inbox items. It also works while a host is running.

use std::time::Duration;

use anyhow::{Result, ensure};
use chanbox::{
    Entry, Escaped, InboxFilter, InboxItem, ItemChange, ItemId, ItemState, Outcome, SendFilter, SendRecord, Store,
};
use serde_json::json;

use super::{ConfigPath, ListOptions, parse_variant, sends};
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
    /// List items, newest first
    List {
        /// Filter by state: queued, running, done, unanswered, failed, interrupted, quarantined or discarded
        #[arg(long, value_parser = parse_variant::<ItemState>)]
        state: Option<ItemState>,
        #[command(flatten)]
        options: ListOptions,
    },
    /// Show one item, and the sends of its runs
    Show {
        id: ItemId,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run the agent again on an unanswered, failed or interrupted item
    Retry {
        id: ItemId,
        /// Skip the confirmation prompt, even if an earlier run sent a message
        #[arg(long, short)]
        yes: bool,
    },
    /// Send the messages of an item's run that provably did not arrive, without running the agent again
    Resend {
        #[arg(required = true)]
        ids: Vec<ItemId>,
    },
    /// Discard items, so that they never run
    Discard {
        #[arg(required = true)]
        ids: Vec<ItemId>,
    },
    /// Delete old items that are done or discarded, with their send records
    Prune {
        /// The minimum time since an item finished, such as 12h or 90d
        #[arg(long, value_name = "AGE", default_value = "30d", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
}

pub async fn run(args: Args) -> Result<()> {
    let store = args.config.attach_store()?;
    match args.command {
        Command::List { state, options: ListOptions { channel, before, limit, json } } => {
            let items = store.list_items(InboxFilter { state, channel, before: before.map(ItemId), limit }).await?;
            if json { output::print_json(&items)? } else { print_items(&items)? }
        }
        Command::Show { id, json } => {
            let item = store.get_item(id).await?;
            let sends = list_item_sends(&store, id).await?;
            if json {
                output::print_json(&json!({ "item": item, "sends": sends }))?
            } else {
                print_item(&item, &sends)?
            }
        }
        Command::Retry { id, yes } => retry_item(&store, id, yes).await?,
        Command::Resend { ids } => {
            for id in ids {
                store.change_item(id, ItemChange::Resend).await?;
                print_line!("Item {id} is scheduled for a resend.")?;
            }
        }
        Command::Discard { ids } => {
            for id in ids {
                store.change_item(id, ItemChange::Discard).await?;
                print_line!("Item {id} is discarded.")?;
            }
        }
        Command::Prune { older_than } => {
            let pruned = store.prune_inbox(older_than).await?;
            print_line!("Items deleted: {}. Deduplication keys deleted: {}.", pruned.items, pruned.duplicate_keys)?;
        }
    }
    Ok(())
}

async fn list_item_sends(store: &Store, id: ItemId) -> Result<Vec<SendRecord>> {
    Ok(store.list_sends(SendFilter { item: Some(id), limit: u32::MAX, ..SendFilter::default() }).await?)
}

async fn retry_item(store: &Store, id: ItemId, skip_confirmation: bool) -> Result<()> {
    // The store rejects a retry in any other state, so no confirmation is needed.
    if store.get_item(id).await?.state.is_failure() {
        let sends = list_item_sends(store, id).await?;
        print_sends(&sends)?;
        if !skip_confirmation && sends.iter().any(may_have_been_delivered) {
            let is_confirmed = output::prompt_for_confirmation("A new run may send these again. Retry?")?;
            ensure!(is_confirmed, "item {id} was not requeued; to retry without a prompt, pass --yes");
        }
    }
    store.change_item(id, ItemChange::Retry).await?;
    Ok(print_line!("Item {id} is queued.")?)
}

fn may_have_been_delivered(send: &SendRecord) -> bool {
    matches!(send.outcome, Outcome::Sent | Outcome::Unknown) || !send.message_ids.is_empty()
}

fn print_items(items: &[InboxItem]) -> Result<()> {
    let rows = items.iter().map(|item| {
        let (sender, text) = match &item.entry {
            Entry::Message(message) => (&*message.sender_id, &*message.text),
            Entry::Decision(decision) => (&*decision.sender_id, ""),
            Entry::Reject(reject) => ("", &*reject.raw),
        };
        [
            item.id.to_string(),
            item.state.to_string(),
            output::format_time(item.received_at),
            item.channel.to_string(),
            sender.to_owned(),
            text.to_owned(),
            item.note.clone(),
        ]
    });
    Ok(output::print_table(["ID", "STATE", "RECEIVED", "CHANNEL", "SENDER", "TEXT", "NOTE"], rows)?)
}

fn print_item(item: &InboxItem, sends: &[SendRecord]) -> Result<()> {
    print_fields(&serde_json::to_value(item)?, 0)?;
    print_line!()?;
    print_sends(sends)
}

/// Prints each value on one line, so that message text cannot spoof another field.
fn print_fields(fields: &serde_json::Value, indent: usize) -> Result<()> {
    for (key, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| *value != "") {
        if value.is_object() && indent == 0 {
            print_line!("{key}:")?;
            print_fields(value, 2)?;
        } else {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            print_line!("{:indent$}{key}: {}", "", Escaped::new(&text))?;
        }
    }
    Ok(())
}

fn print_sends(sends: &[SendRecord]) -> Result<()> {
    if sends.is_empty() {
        return Ok(print_line!("No run of this item has sent anything.")?);
    }
    print_line!("Its runs made these sends:")?;
    Ok(sends::print_sends_table(sends)?)
}
