//! The webhook server with a real listener and database, and a native channel that a test can block.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use chanbox::{
    Channel, ChannelError, ChannelName, ChannelPolicy, Descriptor, Dispatcher, Entry, ErrorKind, InboxFilter, Listener,
    Message, Store, WebhookRequest,
    server::webhook::{WebhookLimits, WebhookServer},
};
use chanbox_tests::webhook::{WebhookClient, build_request, post_webhook};
use tempfile::TempDir;
use tokio::{sync::Barrier, task::JoinSet};

const LONG_TIMEOUT: Duration = Duration::from_secs(3600);
const REQUEST_HEAD: &str = "POST /webhooks/hook HTTP/1.1\r\nhost: test\r\n";

/// Accepts a request as authentic if it has an `id` header.
struct BlockingChannel {
    name: ChannelName,
    /// The request with id `blocked` waits here twice: to signal its arrival, and until the test releases it.
    barrier: Barrier,
}

#[async_trait]
impl Channel for BlockingChannel {
    fn name(&self) -> &ChannelName {
        &self.name
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor { receives_webhooks: true, ..Descriptor::default() }
    }

    async fn webhook(&self, request: WebhookRequest) -> Result<Vec<Entry>, ChannelError> {
        let id = request.headers.iter().find(|(name, _)| name == "id").map(|(_, id)| id.clone());
        let id = id.ok_or_else(|| ChannelError::new(ErrorKind::Unverified, "internal channel error"))?;
        match &*id {
            "broken" => return Err(ChannelError::failed("internal channel error")),
            "blocked" => {
                self.barrier.wait().await;
                self.barrier.wait().await;
            }
            _ => {}
        }
        let text = request.body.len().to_string();
        let sender_id = "sender-1".into();
        let conversation_id = "chat".into();
        Ok(vec![Entry::Message(Message { id, text, sender_id, conversation_id, ..Message::default() })])
    }
}

struct ServerFixture {
    address: SocketAddr,
    listener: Listener,
    channel: Arc<BlockingChannel>,
    _directory: TempDir,
}

/// Starts a server whose timeouts never expire unless `configure_limits` lowers them. The inbox and its overflow hold
/// 300 items.
async fn start_server(configure_limits: impl FnOnce(&mut WebhookLimits)) -> ServerFixture {
    let mut limits = WebhookLimits::default();
    limits.read_timeout = LONG_TIMEOUT;
    limits.keep_alive_timeout = LONG_TIMEOUT;
    configure_limits(&mut limits);
    let server = WebhookServer::bind(([127, 0, 0, 1], 0).into(), limits).await.unwrap();
    let address = server.address();
    let directory = TempDir::new().unwrap();
    let channel = Arc::new(BlockingChannel { name: "hook".parse().unwrap(), barrier: Barrier::new(2) });
    let builder = Listener::builder(Store::open(directory.path().join("test.db")).unwrap(), Dispatcher::default());
    let builder = builder.inbox_limit(1).overflow_limit(299).channel(channel.clone(), ChannelPolicy::allow_from(["*"]));
    ServerFixture { address, listener: server.attach(builder).start().await.unwrap(), channel, _directory: directory }
}

impl ServerFixture {
    async fn connect_client(&self) -> WebhookClient {
        WebhookClient::connect(self.address).await
    }

    async fn post(&self, id: &str, body_size: usize) -> u16 {
        post_webhook(self.address, "hook", &build_sized_request(id, body_size)).await
    }

    async fn count_stored_items(&self) -> usize {
        self.listener.store().list_items(InboxFilter { limit: u32::MAX, ..InboxFilter::default() }).await.unwrap().len()
    }

    /// Returns a client whose complete request is blocked in the channel.
    async fn start_blocked_request(&self) -> WebhookClient {
        let mut client = self.connect_client().await;
        client.write_request("hook", &build_sized_request("blocked", 1)).await;
        self.channel.barrier.wait().await;
        client
    }
}

fn build_sized_request(id: &str, body_size: usize) -> WebhookRequest {
    build_request(&[("id", id)], vec![b'x'; body_size])
}

#[tokio::test]
async fn concurrent_clients_are_accepted_until_overflow_limit() {
    let fixture = start_server(|_| {}).await;
    let mut clients = JoinSet::new();
    for number in 0..64 {
        let mut client = fixture.connect_client().await;
        clients.spawn(async move {
            for accepted_count in 0..400 {
                let response =
                    client.post("hook", &build_sized_request(&format!("{number}-{accepted_count}"), 10)).await.unwrap();
                if response.status != 204 {
                    assert!(response.status == 503 && response.text.contains("retry-after: "), "{response:?}");
                    return accepted_count;
                }
            }
            panic!("no request was rejected");
        });
    }
    assert_eq!((clients.join_all().await.iter().sum(), fixture.count_stored_items().await), (300, 300));
}

#[tokio::test]
async fn rejection_hides_channel_error_and_closes_connection() {
    let fixture = start_server(|_| {}).await;
    let empty_body = "content-length: 0\r\n\r\n";
    for (request, status) in [
        (format!("{REQUEST_HEAD}{empty_body}"), 401),
        (format!("{REQUEST_HEAD}id: broken\r\n{empty_body}"), 500),
        (format!("POST /webhooks/other HTTP/1.1\r\nid: 1\r\n{empty_body}"), 404),
        (format!("POST /hook HTTP/1.1\r\nid: 1\r\n{empty_body}"), 404),
        ("GET /webhooks/hook HTTP/1.1\r\nid: 1\r\n\r\n".into(), 405),
        (format!("{REQUEST_HEAD}id: 1\r\ntransfer-encoding: chunked\r\n\r\nnot a chunk\r\n"), 400),
        (format!("{REQUEST_HEAD}id: 1\r\npadding: {}\r\n{empty_body}", "x".repeat(100_000)), 431),
    ] {
        let mut client = fixture.connect_client().await;
        client.write(request).await;
        let response = client.read_response().await.unwrap();
        assert!(
            response.status == status && !response.text.contains("internal channel error"),
            "{status}: {response:?}"
        );
        assert!(client.read_response().await.is_none());
    }
    assert_eq!(fixture.count_stored_items().await, 0);
}

#[tokio::test]
async fn body_limit_is_25_mib() {
    let fixture = start_server(|_| {}).await;
    assert_eq!([fixture.post("1", 25 << 20).await, fixture.post("2", (25 << 20) + 1).await], [204, 413]);

    let mut chunked_client = fixture.connect_client().await;
    chunked_client.write(format!("{REQUEST_HEAD}id: 3\r\ntransfer-encoding: chunked\r\n\r\n")).await;
    for _ in 0..26 {
        chunked_client.write(format!("100000\r\n{}\r\n", "x".repeat(1 << 20))).await;
    }
    assert_eq!((chunked_client.read_response().await.unwrap().status, fixture.count_stored_items().await), (413, 1));
}

#[tokio::test]
async fn idle_or_slow_client_is_disconnected() {
    let fixture = start_server(|limits| limits.read_timeout = Duration::from_millis(200)).await;
    assert!(fixture.connect_client().await.read_response().await.is_none());
    for prefix in [
        format!("{REQUEST_HEAD}padding: "),
        format!("{REQUEST_HEAD}id: 1\r\ncontent-length: 9000000\r\n\r\n{}", "x".repeat(8_000_000)),
    ] {
        let mut client = fixture.connect_client().await;
        client.write(prefix).await;
        let mut byte_count = 0;
        while client.write("x").await {
            byte_count += 1;
            assert!(byte_count < 3000, "the server did not disconnect");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    assert_eq!(fixture.count_stored_items().await, 0);
}

#[tokio::test]
async fn idle_clients_are_evicted_before_complete_request() {
    let fixture = start_server(|limits| limits.max_connections = 4).await;
    let mut blocked_client = fixture.start_blocked_request().await;
    let mut idle_clients = Vec::new();
    for _ in 0..20 {
        idle_clients.push(fixture.connect_client().await);
    }
    assert_eq!(fixture.post("1", 10).await, 204);
    for idle_client in &mut idle_clients[..18] {
        assert!(idle_client.read_response().await.is_none());
    }
    fixture.channel.barrier.wait().await;
    assert_eq!(blocked_client.read_response().await.unwrap().status, 204);
}

#[tokio::test]
async fn incomplete_bodies_are_evicted_at_memory_limit() {
    let fixture = start_server(|limits| {
        limits.max_body_bytes = 1000;
        limits.max_buffered_bytes = 3000;
    })
    .await;
    let mut incomplete_requests = JoinSet::new();
    for _ in 0..10 {
        let mut client = fixture.connect_client().await;
        client.write(format!("{REQUEST_HEAD}content-length: 1000\r\n\r\n{}", "x".repeat(999))).await;
        incomplete_requests.spawn(async move { client.read_response().await });
    }
    for _ in 0..7 {
        assert!(incomplete_requests.join_next().await.unwrap().unwrap().is_none());
    }
    for id in 0..10 {
        assert_eq!(fixture.post(&id.to_string(), 900).await, 204);
    }
}

#[tokio::test]
async fn complete_request_is_stored_after_client_disconnects() {
    let fixture = start_server(|_| {}).await;
    drop(fixture.start_blocked_request().await);
    // The server has observed the first disconnect by the time it responds to another client.
    assert_eq!(post_webhook(fixture.address, "hook", &build_request(&[], "")).await, 401);
    fixture.channel.barrier.wait().await;
    assert!(fixture.listener.claim().await.is_some());
}

#[tokio::test]
async fn stop_responds_to_pending_request_and_closes_idle_client() {
    let fixture = start_server(|_| {}).await;
    let mut idle_client = fixture.connect_client().await;
    let mut blocked_client = fixture.start_blocked_request().await;
    fixture.listener.stop();
    assert_eq!(blocked_client.read_response().await.unwrap().status, 204);
    assert!(idle_client.read_response().await.is_none());
    fixture.listener.closed().await.unwrap();
}

#[tokio::test]
async fn server_does_not_keep_dropped_listener_alive() {
    let fixture = start_server(|_| {}).await;
    let mut client = fixture.connect_client().await;
    assert_eq!(client.post("hook", &build_sized_request("1", 1)).await.unwrap().status, 204);
    drop(fixture.listener);
    assert!(client.read_response().await.is_none());
}
