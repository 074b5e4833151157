//! Constant responses for the Telegram connector and the templates. Unlike the tests' fakes, it neither parses nor
//! records requests, so that it is not what a benchmark measures.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    time::Duration,
};

use axum::{Router, body::Bytes, extract::DefaultBodyLimit, http::Uri, serve::ListenerExt};
use tokio::{io::AsyncReadExt, net::TcpSocket};

/// The service as a child process, which exits when this is dropped.
pub struct ServiceProcess {
    child: Child,
    pub origin: String,
}

impl ServiceProcess {
    pub fn start() -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut child = command.arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let origin = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, origin }
    }
}

impl Drop for ServiceProcess {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

/// Prints its origin, and serves until standard input closes.
pub async fn serve() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(4096).unwrap();
    println!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    tokio::spawn(async {
        axum::serve(listener, Router::new().fallback(handle_request).layer(DefaultBodyLimit::disable())).await
    });
    let _ = tokio::io::stdin().read_u8().await;
}

async fn handle_request(uri: Uri, _body: Bytes) -> ([(&'static str, &'static str); 1], &'static str) {
    let body = match uri.path().rsplit('/').next() {
        Some("getMe") => r#"{"ok":true,"result":{"id":1,"is_bot":true,"first_name":"Bench","username":"bench_bot"}}"#,
        Some("messages") => r#"{"id":"1"}"#,
        Some("getUpdates") => {
            tokio::time::sleep(Duration::from_secs(25)).await;
            r#"{"ok":true,"result":[]}"#
        }
        _ => r#"{"ok":true,"result":{"message_id":1,"date":1,"chat":{"id":1,"type":"private"},"text":"hello"}}"#,
    };
    ([("content-type", "application/json")], body)
}
