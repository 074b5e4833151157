//! `chanbox demo`: the real sandbox, inbox and dispatcher, with a fake Telegram server on loopback.
//!
//! Each result is printed only after it has been verified against the server's or the database's state.

mod console;
mod fake_telegram;
mod scripted_agent;

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use chanbox::{
    CallContext, Config, ErrorKind, InboxFilter, Limit, Listener, Outbound, Outcome, Store,
    sandbox::{Connector, Sandbox, embed_manifest},
};

use self::fake_telegram::{CHAT_ID, FakeTelegram, TOKEN};
use crate::output::print_line;

const DEMO_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Serve the web console, with a scripted agent, until Ctrl-C
    #[arg(long)]
    serve: bool,
    /// The console's port; 0 selects a free port [default: 8765]
    #[arg(long, value_name = "N", requires = "serve")]
    port: Option<u16>,
}

pub async fn run(args: Args) -> Result<()> {
    if args.serve {
        return console::run(args.port).await;
    }
    print_line!("A sandboxed Telegram connector, an echo agent, and a fake Telegram server on loopback.")?;
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let telegram = FakeTelegram::start().await.context("cannot listen on loopback")?;
    let config = write_config(directory.path(), &telegram)?;
    let agent = config.agent()?;
    let listener = config.listener(&Sandbox::default()).await?.start().await?;

    let steps = async {
        let steps_result = tokio::time::timeout(DEMO_TIMEOUT, async {
            demonstrate_reply(&telegram).await?;
            demonstrate_deduplication(&telegram, listener.store()).await?;
            demonstrate_fuel_limit(&telegram, &listener).await
        });
        let steps_result = steps_result.await.with_context(|| format!("the demo timed out after {DEMO_TIMEOUT:?}"));
        listener.stop();
        steps_result?
    };
    let (listener_result, steps_result) = tokio::join!(listener.run(agent), steps);
    listener_result?;
    steps_result?;
    Ok(print_line!("\nTo connect a real bot, run `chanbox init`.")?)
}

fn write_config(directory: &Path, telegram: &FakeTelegram) -> Result<Config> {
    let spinner = embed_manifest(&wat::parse_str(include_str!("spinner.wat"))?, include_str!("spinner.toml"))?;
    fs::write(directory.join("spinner.wasm"), &spinner)?;
    let origin = &telegram.origin;
    let sha256 = Connector::from_bytes(spinner)?.sha256();
    let text = format!(
        r#"
        agent.kind = "echo"

        [channels.telegram]
        connector = "telegram"
        allow_from = [{CHAT_ID}]
        config.token = "{TOKEN}"
        origins."https://api.telegram.org" = "{origin}"

        [channels.spinner]
        connector = "spinner.wasm"
        sha256 = "{sha256}"
        allow_from = []
        limits.fuel = 500_000_000
        "#
    );
    Ok(Config::parse(&text, directory.join("chanbox.toml"))?)
}

async fn demonstrate_reply(telegram: &FakeTelegram) -> Result<()> {
    print_line!("\n1. A message is answered.")?;
    verify_round_trip(telegram, 1, "Hello").await
}

async fn demonstrate_deduplication(telegram: &FakeTelegram, store: &Store) -> Result<()> {
    print_line!("\n2. A duplicate is dropped.")?;
    telegram.push_message(1, "Hello");
    print_line!("   in   update 1: Hello (again)")?;
    // Runs are ordered, so a reply to the duplicate would precede the reply to this message.
    verify_round_trip(telegram, 2, "Are you there?").await?;
    let (delivered_count, reply_count) =
        telegram.wait_until(|state| Some((state.delivered_count, state.sent_texts.len()))).await;
    let stored_count = store.list_items(InboxFilter::default()).await?.len();
    let counts = format!(
        "{delivered_count} updates were received, {stored_count} are in the inbox, and {reply_count} were answered"
    );
    ensure!((delivered_count, stored_count, reply_count) == (3, 2, 2), "the duplicate was not dropped: {counts}");
    Ok(print_line!("   {counts}.")?)
}

async fn demonstrate_fuel_limit(telegram: &FakeTelegram, listener: &Listener) -> Result<()> {
    print_line!("\n3. A connector in an infinite loop is stopped, and the other channel keeps running.")?;
    let send_to_spinner = async {
        let started = Instant::now();
        let result =
            listener.dispatcher().send("spinner", Outbound::text("anyone", "Hello"), &CallContext::default()).await;
        match result {
            Err(error) if error.kind == ErrorKind::Limit(Limit::Fuel) && error.outcome == Outcome::NotSent => {
                Ok(print_line!("   Stopped after {} ms, with nothing sent: {error}.", started.elapsed().as_millis())?)
            }
            other => bail!("the connector was not stopped at its fuel limit: {other:?}"),
        }
    };
    tokio::try_join!(send_to_spinner, verify_round_trip(telegram, 3, "Still there?"))?;
    Ok(())
}

/// Delivers the `number`th new message, and verifies that the `number`th reply contains its text.
async fn verify_round_trip(telegram: &FakeTelegram, number: usize, text: &str) -> Result<()> {
    telegram.push_message(number, text);
    print_line!("   in   update {number}: {text}")?;
    let reply = telegram.wait_until(|state| state.sent_texts.get(number - 1).cloned()).await;
    ensure!(reply.contains(text), "update {number} was answered with {reply:?}");
    Ok(print_line!("   out  {reply}")?)
}
