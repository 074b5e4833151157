use std::{fs, net::SocketAddr, path::Path};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::Config;

const CONFIG_TEXT: &str =
    "agent.kind = \"echo\"\n[channels.chat]\nconnector = \"telegram\"\nallow_from = []\nenabled = false\n";

fn write_config(directory: &Path, text: &str) -> Config {
    fs::write(directory.join("chanbox.toml"), text).unwrap();
    Config::load(directory.join("chanbox.toml")).unwrap()
}

async fn send_get(address: SocketAddr, path: &str, token: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

/// Runs a host, and asserts a substring of the response to each `(path, sends_token, expected)`.
async fn assert_responses(interface: Interface, cases: &[(&str, bool, &str)]) {
    let directory = tempfile::tempdir().unwrap();
    let config = write_config(directory.path(), CONFIG_TEXT);
    let host = HostBuilder::new(&config, interface).prepare().await.unwrap().start().await.unwrap();
    let address = host.address().unwrap();
    let listener = host.listener().clone();
    let host_task = tokio::spawn(host.run());
    let token = config.load_token().unwrap();
    for (path, sends_token, expected) in cases {
        let response = send_get(address, path, if *sends_token { token.expose() } else { "invalid" }).await;
        assert!(response.contains(expected), "{path}: {response}");
    }
    listener.stop();
    host_task.await.unwrap().unwrap();
}

#[tokio::test]
async fn web_interface_serves_the_api_and_only_the_console_assets() {
    let cases = [
        ("/api/status", true, "HTTP/1.0 200"),
        ("/api/status", false, "HTTP/1.0 401"),
        ("/", false, "content-type: text/html"),
        ("/chat/view.js", false, "content-type: text/javascript"),
        ("/style/base.css", false, "content-security-policy: default-src 'none'"),
        ("/tsconfig.json", false, "HTTP/1.0 404"),
        ("/types.d.ts", false, "HTTP/1.0 404"),
        ("/mcp", true, "HTTP/1.0 404"),
    ];
    assert_responses(Interface::Web { port: Some(0) }, &cases).await;
}

#[tokio::test]
async fn mcp_interface_requires_the_token_and_has_no_api() {
    let interface = Interface::Mcp { port: Some(0), options: Default::default() };
    assert_responses(interface, &[("/mcp", false, "HTTP/1.0 401"), ("/api/status", true, "HTTP/1.0 404")]).await;
}

#[tokio::test]
async fn stale_files_are_removed_only_by_the_host_that_locks_the_database() {
    let directory = tempfile::tempdir().unwrap();
    let config = write_config(directory.path(), CONFIG_TEXT);
    let orphan_path = directory.path().join("chanbox-chanbox.toml-0123456789ab.secret");
    fs::write(&orphan_path, "value").unwrap();
    let _first_host = HostBuilder::new(&config, Interface::Terminal).prepare().await.unwrap();
    assert!(!orphan_path.exists());

    fs::write(&orphan_path, "value").unwrap();
    assert!(HostBuilder::new(&config, Interface::Terminal).prepare().await.is_err());
    assert!(orphan_path.exists());
}
