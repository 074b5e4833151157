//! Sends one Telegram message, with no config file or database.
//!
//! Set `TELEGRAM_BOT_TOKEN` and `TELEGRAM_CHAT`, and `TELEGRAM_SERVER` for a self-hosted Bot API server.

use std::{env, error::Error, sync::Arc};

use chanbox::{
    CallContext, Channel, Dispatcher, Outbound,
    sandbox::{Grant, Sandbox},
};

/// Prints the ids of the messages that were sent.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn Error>> {
    let mut grant = Grant::default().with_secret("token", env::var("TELEGRAM_BOT_TOKEN")?);
    if let Ok(server) = env::var("TELEGRAM_SERVER") {
        grant = grant.with_origin("https://api.telegram.org", server);
    }
    let channel = Arc::new(Sandbox::default().channel("bot".parse()?, &chanbox::connector("telegram")?, grant).await?);
    let dispatcher = Dispatcher::default();
    dispatcher.add(channel.clone())?;
    channel.open().await?;
    let message = Outbound::text(env::var("TELEGRAM_CHAT")?, "Hello from a sandbox");
    println!("sent {:?}", dispatcher.send("bot", message, &CallContext::default()).await?.message_ids);
    channel.close().await;
    Ok(())
}
