//! Signed requests to the webhook server, each acknowledged only after its commit. The clients run in the same process.

use std::{sync::Arc, time::Instant};

use chanbox::{
    ChannelPolicy, Dispatcher, Listener, Secret, Store,
    sandbox::{Connector, Grant},
    server::webhook::{WebhookLimits, WebhookServer},
};
use chanbox_tests::webhook::{SigningKey, WebhookClient};
use tokio::task::JoinSet;

use crate::{
    Bench,
    measure::{report_metric, report_percentiles},
};

const CLIENT_COUNT: usize = 64;
const REQUESTS_PER_CLIENT: usize = 1000;
const KEY: SigningKey = SigningKey(1);

pub async fn run(bench: Bench) {
    let connector = Connector::from_bytes(chanbox::bundled::get_component("webhook").unwrap()).unwrap();
    let grant = Grant { secrets: [("secret".into(), Secret::new(KEY.secret()))].into(), ..Grant::default() };
    let channel = bench.sandbox.channel("hooks".parse().unwrap(), &connector, grant).await.unwrap();
    let server = WebhookServer::bind("127.0.0.1:0".parse().unwrap(), WebhookLimits::default()).await.unwrap();
    let address = server.address();
    let directory = tempfile::tempdir().unwrap();
    let builder = Listener::builder(Store::open(directory.path().join("bench.db")).unwrap(), Dispatcher::new(None));
    let builder = server.attach(builder).channel(Arc::new(channel), ChannelPolicy::allow_from(["*"]));
    let listener = builder.start().await.unwrap();

    let start_time = Instant::now();
    let clients = (0..CLIENT_COUNT).map(|client| async move {
        let mut connection = WebhookClient::connect(address).await;
        let mut latencies = Vec::new();
        for index in 0..REQUESTS_PER_CLIENT {
            let request =
                KEY.sign_request(&format!("{client}-{index}"), r#"{"type":"chanbox.message","data":{"text":"hi"}}"#);
            let request_time = Instant::now();
            assert_eq!(connection.post("hooks", &request).await.unwrap().status, 204);
            latencies.push(request_time.elapsed());
        }
        latencies
    });
    let latencies = JoinSet::from_iter(clients).join_all().await.concat();
    report_metric("signed webhooks from 64 clients", latencies.len() as f64 / start_time.elapsed().as_secs_f64(), "/s");
    assert_eq!(listener.store().get_status().await.unwrap().counts.queued, latencies.len() as u64);
    report_percentiles("signed webhooks from 64 clients", latencies);
    listener.cancel();
}
