//! TLS and proxies, through the real binary. Hostnames end in `.test`, and only the test's proxy can route them.

use chanbox_tests::{
    discord::{self, FakeDiscord},
    fake::FakeResponse,
    host::Host,
    matrix::{self, FakeMatrix, ROOM_ID},
    model::FakeModel,
    network::{CertificateAuthority, Proxy, TcpServer, Tinyproxy, parse_socket_address},
    wait::wait_until,
};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::{
    cli::{ECHO_AGENT_CONFIG, create_host, edit_config, wait_for_done_items},
    matrix::init_host,
};

fn trust_authority(host: Host, authority: &CertificateAuthority) -> Host {
    host.write_file("roots.pem", authority.pem());
    host.env("SSL_CERT_FILE", "roots.pem")
}

/// Creates a host with a Matrix channel that allows every sender.
async fn create_matrix_host(homeserver: &str, authority: &CertificateAuthority) -> Host {
    let host = trust_authority(init_host(homeserver, &matrix::get_token()).await, authority);
    edit_config(&host, "allow_from = []", "allow_from = [\"*\"]");
    host
}

fn configure_model(host: &Host, origin: &str) {
    edit_config(host, "kind = \"echo\"", &format!("model = \"test\"\nretries = 0\nbase_url = \"{origin}/v1\""));
}

/// Asserts that a send fails as `not_sent`, with an error that contains each of `substrings`.
async fn assert_not_sent(host: &Host, substrings: &[&str]) -> String {
    let output = host.run(&["send", "matrix", ROOM_ID, "a", "--json"]).await;
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!((output.code, &report["outcome"]), (Some(1), &json!("not_sent")), "{output:?}");
    assert!(substrings.iter().all(|word| output.stdout.contains(word)), "{substrings:?}: {output:?}");
    output.stdout + &output.stderr
}

#[tokio::test]
async fn send_uses_tls_and_loopback_bypasses_proxy() {
    let server = FakeMatrix::start().await;
    let authority = CertificateAuthority::new("Test");
    let proxy = Proxy::start(&[]).await;
    let tls = authority.serve_tls("127.0.0.1", parse_socket_address(server.origin())).await;
    let host =
        create_matrix_host(&format!("https://{}", tls.address), &authority).await.env("HTTPS_PROXY", &proxy.url());
    host.run(&["send", "matrix", ROOM_ID, "a"]).await.assert_success();
    assert_eq!((server.get_sent_texts(), proxy.requests()), (vec!["a".into()], vec![]));
}

#[tokio::test]
async fn untrusted_or_mismatched_certificate_blocks_request() {
    let server = FakeMatrix::start().await;
    let authority = CertificateAuthority::new("Test");
    let backend = parse_socket_address(server.origin());
    let cases = [
        (CertificateAuthority::new("Other").serve_tls("127.0.0.1", backend).await, "SSL_CERT_FILE"),
        (authority.serve_tls("other.test", backend).await, "not valid for name"),
    ];
    let trusted_server = authority.serve_tls("127.0.0.1", backend).await;
    for (untrusted_server, expected_error) in cases {
        // `open` succeeds on the first connection, so that the send is what encounters the invalid certificate.
        let identity = matrix::build_success(json!({ "user_id": matrix::BOT_ID }));
        server.queue_responses("whoami", [identity.with_header("connection", "close")]);
        let frontend = TcpServer::start_switching(trusted_server.address, untrusted_server.address).await;
        assert_not_sent(
            &create_matrix_host(&format!("https://{}", frontend.address), &authority).await,
            &[expected_error],
        )
        .await;
    }
    assert_eq!((server.get_calls("whoami").len(), server.get_calls("send").len()), (2, 0));
}

#[tokio::test]
async fn proxy_cannot_impersonate_server() {
    let server = FakeMatrix::start().await;
    let authority = CertificateAuthority::new("Test");
    let tls = authority.serve_tls("127.0.0.1", parse_socket_address(server.origin())).await;
    let proxy = Proxy::start(&[("chat.test:443", tls.address)]).await;
    let host = create_matrix_host("https://chat.test", &authority).await.env("HTTPS_PROXY", &proxy.url());
    assert_not_sent(&host, &["not valid for name"]).await;
    assert!(server.get_calls("whoami").is_empty());
}

#[tokio::test]
async fn proxy_failure_is_reported_without_password() {
    let rejecting_proxy = Proxy::start(&[]).await;
    let unlistening_socket = TcpSocket::new_v4().unwrap();
    unlistening_socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let password = "test-only".repeat(2);
    for proxy in [rejecting_proxy.server.address, unlistening_socket.local_addr().unwrap()] {
        let host = create_matrix_host("https://chat.test", &CertificateAuthority::new("Test")).await;
        let host = host.env("HTTPS_PROXY", &format!("http://test:{password}@{proxy}"));
        let output = assert_not_sent(&host, &["https://chat.test", &format!("the proxy at {proxy}")]).await;
        assert!(!output.contains(&password), "{output}");
    }
}

#[tokio::test]
async fn tls_proxy_tunnels_to_plaintext_server() {
    let server = FakeMatrix::start().await;
    let model = FakeModel::start().await;
    let authority = CertificateAuthority::new("Test");
    let model_tls = authority.serve_tls("model.test", parse_socket_address(model.base_url())).await;
    let proxy =
        Proxy::start(&[("chat.test:80", parse_socket_address(server.origin())), ("model.test:443", model_tls.address)])
            .await;
    let tls = authority.serve_tls("127.0.0.1", proxy.server.address).await;
    let host =
        create_matrix_host("http://chat.test", &authority).await.env("ALL_PROXY", &format!("https://{}", tls.address));
    configure_model(&host, "https://model.test");
    let _process = host.spawn(&["run"]);
    server.wait_for_calls("sync", 1).await;
    server.push_sync(matrix::build_timeline(2, [matrix::build_message("a")]));
    wait_for_done_items(&host, 1).await;
    assert_eq!(server.get_sent_texts(), ["re: a"]);
}

#[tokio::test]
async fn invalid_model_certificate_blocks_request_and_requeues_input() {
    let server = FakeMatrix::start().await;
    let model = FakeModel::start().await;
    let authority = CertificateAuthority::new("Test");
    let backend = parse_socket_address(model.base_url());
    let cases = [
        (CertificateAuthority::new("Other").serve_tls("127.0.0.1", backend).await, "UnknownIssuer"),
        (authority.serve_tls("other.test", backend).await, "not valid for name"),
    ];
    server.push_sync(matrix::build_timeline(2, [matrix::build_message("a")]));
    for (tls, expected_error) in cases {
        server.queue_responses("initial_sync", [matrix::build_success(json!({ "next_batch": "s0" }))]);
        let host = create_matrix_host(server.origin(), &authority).await;
        configure_model(&host, &format!("https://{}", tls.address));
        let _process = host.spawn(&["run"]);
        host.wait_for_log(expected_error).await;
        wait_until("the input queued again", async || host.run_json(&["status"]).await["counts"]["queued"] == 1).await;
    }
    assert!(model.requests().is_empty());
}

#[tokio::test]
async fn plaintext_model_request_goes_through_tls_proxy() {
    let server = FakeMatrix::start().await;
    let authority = CertificateAuthority::new("Test");
    let proxy = Proxy::start(&[]).await;
    let tls = authority.serve_tls("127.0.0.1", proxy.server.address).await;
    let host =
        create_matrix_host(server.origin(), &authority).await.env("HTTP_PROXY", &format!("https://{}", tls.address));
    configure_model(&host, "http://model.test");
    let _process = host.spawn(&["run"]);
    server.wait_for_calls("sync", 1).await;
    server.push_sync(matrix::build_timeline(2, [matrix::build_message("a")]));
    host.wait_for_log("base_url").await;
    assert!(proxy.requests().concat().starts_with("POST http://model.test/v1/"), "{}", host.read_file("log"));
}

/// Creates a host with a Discord channel whose origins are all `https://chat.test`.
fn create_discord_host(authority: &CertificateAuthority, proxy: &str) -> Host {
    let host = trust_authority(create_host(), authority).env("HTTPS_PROXY", proxy).env("TOKEN", &discord::get_token());
    let origins = discord::ORIGINS.map(|origin| format!("origins.{origin:?} = \"https://chat.test\"\n")).concat();
    let channel = "[channels.discord]\nconnector = \"discord\"\nallow_from = [\"*\"]\nconfig.token.env = \"TOKEN\"\n";
    host.write_file("chanbox.toml", format!("{ECHO_AGENT_CONFIG}{channel}{origins}"));
    host
}

#[tokio::test]
async fn websocket_with_untrusted_certificate_receives_no_token() {
    let server = FakeDiscord::start_with_public_origin("https://chat.test").await;
    let authority = CertificateAuthority::new("Test");
    let trusted_server = authority.serve_tls("chat.test", parse_socket_address(server.origin())).await;
    let untrusted_server =
        CertificateAuthority::new("Other").serve_tls("chat.test", parse_socket_address(server.origin())).await;
    // HTTP requests reuse the first connection, and a WebSocket always opens a new one.
    let frontend = TcpServer::start_switching(trusted_server.address, untrusted_server.address).await;
    let proxy = Proxy::start(&[("chat.test:443", frontend.address)]).await;
    let host = create_discord_host(&authority, &proxy.url());
    let _process = host.spawn(&["run"]);
    host.wait_for_log("unknown issuer").await;
    assert!(server.get_calls("socket").is_empty());
}

/// The route from the host to the test's proxy.
#[derive(Clone, Copy)]
enum ProxyRoute {
    Direct,
    Tinyproxy,
}

impl ProxyRoute {
    /// Returns the proxy URL for the host, and the tinyproxy process, which must outlive its use.
    async fn open(self, proxy: &Proxy) -> (String, Option<Tinyproxy>) {
        let Self::Tinyproxy = self else { return (proxy.url(), None) };
        let password = "a".repeat(12);
        let tinyproxy = Tinyproxy::start(proxy, &password).await;
        (tinyproxy.url(&password), Some(tinyproxy))
    }
}

/// Receives a photo and replies, with the homeserver, its CDN and the model behind the proxy.
async fn exchange_over_http(route: ProxyRoute) {
    let server = FakeMatrix::start().await;
    let model = FakeModel::start().await;
    let authority = CertificateAuthority::new("Test");
    let chat = authority.serve_tls("chat.test", parse_socket_address(server.origin())).await;
    let cdn = authority.serve_tls("cdn.test", parse_socket_address(server.origin())).await;
    let model_tls = authority.serve_tls("model.test", parse_socket_address(model.base_url())).await;
    let routes =
        [("chat.test:443", chat.address), ("cdn.test:443", cdn.address), ("model.test:443", model_tls.address)];
    let proxy = Proxy::start(&routes).await;
    let (url, _tinyproxy) = route.open(&proxy).await;
    let host = create_matrix_host("https://chat.test", &authority).await.env("HTTPS_PROXY", &url);
    configure_model(&host, "https://model.test");

    let _process = host.spawn(&["run"]);
    server.wait_for_calls("sync", 1).await;
    server.queue_responses("download", [FakeResponse::redirect("https://cdn.test/cdn/a")]);
    server.queue_responses("cdn", [FakeResponse::new(200, "image/gif", "GIF89a picture")]);
    let photo = json!({ "msgtype": "m.image", "url": "mxc://matrix.test/a", "info": { "mimetype": "image/gif" } });
    server.push_sync(matrix::build_timeline(2, [matrix::build_message_with("a.gif", photo)]));
    wait_for_done_items(&host, 1).await;
    assert!(model.requests()[0].body.to_string().contains("data:image/gif;base64,"));
    assert_eq!(server.get_sent_texts().len(), 1);
    assert!(!proxy.requests().concat().contains(&matrix::get_token()));
}

/// Receives one message over a WebSocket behind the proxy, and another after that socket is aborted.
async fn exchange_over_websocket(route: ProxyRoute) {
    let server = FakeDiscord::start_with_public_origin("https://chat.test").await;
    let authority = CertificateAuthority::new("Test");
    let tls = authority.serve_tls("chat.test", parse_socket_address(server.origin())).await;
    let proxy = Proxy::start(&[("chat.test:443", tls.address)]).await;
    let (url, _tinyproxy) = route.open(&proxy).await;
    let host = create_discord_host(&authority, &url);

    let _process = host.spawn(&["run"]);
    let socket = server.wait_for_session(1).await;
    server.push_messages([discord::build_direct_message(1, "a")]);
    wait_for_done_items(&host, 1).await;
    socket.abort();
    server.push_messages([discord::build_direct_message(2, "b")]);
    wait_for_done_items(&host, 2).await;
    assert_eq!(server.get_sent_texts(), ["a", "b"]);
}

#[tokio::test]
async fn http_and_websocket_use_proxy() {
    exchange_over_http(ProxyRoute::Direct).await;
    exchange_over_websocket(ProxyRoute::Direct).await;
}

#[tokio::test]
#[ignore = "needs tinyproxy: make test-proxy"]
async fn http_and_websocket_work_through_tinyproxy() {
    exchange_over_http(ProxyRoute::Tinyproxy).await;
    exchange_over_websocket(ProxyRoute::Tinyproxy).await;
}

#[tokio::test]
#[ignore = "needs tinyproxy: make test-proxy"]
async fn wrong_tinyproxy_password_is_not_sent() {
    let upstream = Proxy::start(&[]).await;
    let tinyproxy = Tinyproxy::start(&upstream, &"a".repeat(12)).await;
    let host = create_matrix_host("https://chat.test", &CertificateAuthority::new("Test")).await;
    assert_not_sent(&host.env("HTTPS_PROXY", &tinyproxy.url(&"b".repeat(12))), &["the proxy at"]).await;
    assert!(upstream.requests().is_empty());
}
