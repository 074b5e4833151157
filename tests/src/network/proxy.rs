use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{TcpServer, relay};

/// A CONNECT proxy with a static routing table and no DNS resolution.
pub struct Proxy {
    /// The proxy's listener.
    pub server: TcpServer,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Maps each `host:port` in `routes` to a loopback server, and responds with 403 to any other target.
    pub async fn start(routes: &[(&str, SocketAddr)]) -> Self {
        let routes: HashMap<_, _> =
            routes.iter().map(|&(name, address)| (format!("CONNECT {name}"), address)).collect();
        let routes = Arc::new(routes);
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let recorded_requests = requests.clone();
        let server = TcpServer::start(move |stream| {
            let routes = routes.clone();
            let recorded_requests = recorded_requests.clone();
            async move {
                let mut stream = BufReader::new(stream);
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
                let route = head.split_once(" HTTP/").and_then(|(target, _)| routes.get(target)).copied();
                recorded_requests.lock().unwrap().push(head);
                let Some(server) = route else { return stream.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await };
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                relay(stream, server).await
            }
        });
        Self { server: server.await, requests }
    }

    /// The value for `HTTPS_PROXY`.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// The request line and headers of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
