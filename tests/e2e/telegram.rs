//! The bundled Telegram connector, in the real sandbox, against a loopback Bot API.

mod context;
mod drafts;
mod host;
mod inbound;
mod notices;
mod outbound;
mod polling;

use std::sync::Arc;

use chanbox::{Channel, Secret, sandbox::Grant};
use chanbox_tests::telegram::{FakeTelegram, ORIGIN};

fn build_grant(telegram: &FakeTelegram) -> Grant {
    Grant {
        secrets: [("token".into(), Secret::new(telegram.token()))].into(),
        origins: [(ORIGIN.into(), telegram.origin().into())].into(),
        ..Grant::default()
    }
}

/// Creates an unopened channel.
async fn create_channel(grant: Grant) -> Arc<dyn Channel> {
    chanbox_tests::bundled::create_channel("telegram", grant).await
}

async fn open_channel() -> (FakeTelegram, Arc<dyn Channel>) {
    open_channel_with(|_| {}).await
}

async fn open_channel_with(configure_grant: impl FnOnce(&mut Grant)) -> (FakeTelegram, Arc<dyn Channel>) {
    let telegram = FakeTelegram::start().await;
    let mut grant = build_grant(&telegram);
    configure_grant(&mut grant);
    let channel = create_channel(grant).await;
    channel.open().await.unwrap();
    (telegram, channel)
}
