//! Signs webhook requests, and posts them over raw sockets so that a test can stop at any byte of a request.

use std::{net::SocketAddr, time::UNIX_EPOCH};

use base64::{Engine, prelude::BASE64_STANDARD};
use chanbox_core::WebhookRequest;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{
    host::Host,
    wait::{wait_until, with_timeout},
};

fn compute_hmac(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).unwrap();
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}

/// Builds an unsigned webhook request.
pub fn build_request(headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> WebhookRequest {
    let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    WebhookRequest { headers, body: body.into().into() }
}

/// Builds a request with GitHub's signature headers.
pub fn sign_github_request(secret: &str, body: impl Into<Vec<u8>>) -> WebhookRequest {
    let body = body.into();
    let signature = format!("sha256={}", hex::encode(compute_hmac(secret.as_bytes(), &[&body])));
    build_request(&[("x-github-delivery", "delivery-1"), ("x-hub-signature-256", &signature)], body)
}

/// A Standard Webhooks key, made of one repeated byte.
#[derive(Clone, Copy)]
pub struct SigningKey(pub u8);

impl SigningKey {
    /// The key in the config's `whsec_` format.
    pub fn secret(self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode([self.0; 32]))
    }

    /// Computes the value of `webhook-signature`.
    pub fn compute_signature(self, id: &str, timestamp: &str, body: &[u8]) -> String {
        let tag = compute_hmac(&[self.0; 32], &[id.as_bytes(), b".", timestamp.as_bytes(), b".", body]);
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }

    /// Builds a request signed with the current time.
    pub fn sign_request(self, id: &str, body: impl Into<Vec<u8>>) -> WebhookRequest {
        self.sign_request_with_skew(0, id, body)
    }

    /// Builds a request signed with the current time plus `skew_seconds`.
    pub fn sign_request_with_skew(self, skew_seconds: i64, id: &str, body: impl Into<Vec<u8>>) -> WebhookRequest {
        let body = body.into();
        let timestamp = (UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + skew_seconds).to_string();
        let signature = self.compute_signature(id, &timestamp, &body);
        build_request(&[("webhook-id", id), ("webhook-timestamp", &timestamp), ("webhook-signature", &signature)], body)
    }
}

/// Waits for the latest host process to log its webhook address. `start_count` is the number of processes so far.
pub async fn wait_for_webhook_address(host: &Host, start_count: usize) -> SocketAddr {
    let find_address = || {
        host.read_file("log").split("receiving webhooks at http://").nth(start_count)?.split_once('/')?.0.parse().ok()
    };
    wait_until("the webhook address", async || find_address().is_some()).await;
    find_address().unwrap()
}

/// Posts `request` on a new connection, and returns the status.
pub async fn post_webhook(address: SocketAddr, channel: &str, request: &WebhookRequest) -> u16 {
    WebhookClient::connect(address).await.post(channel, request).await.expect("the server closed the connection").status
}

/// One connection to a webhook server.
pub struct WebhookClient(BufReader<TcpStream>);

/// A complete HTTP response.
#[derive(Debug)]
pub struct RawResponse {
    /// The status code.
    pub status: u16,
    /// The status line, headers and body.
    pub text: String,
}

impl WebhookClient {
    /// Connects without sending anything.
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    /// Writes raw bytes. Returns false if the write fails.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        with_timeout("the server to read the request", self.0.write_all(bytes.as_ref())).await.is_ok()
    }

    /// Writes a complete request without reading the response.
    pub async fn write_request(&mut self, channel: &str, request: &WebhookRequest) {
        let headers: String = request.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let length = request.body.len();
        let head =
            format!("POST /webhooks/{channel} HTTP/1.1\r\nhost: test\r\ncontent-length: {length}\r\n{headers}\r\n");
        self.write([head.as_bytes(), &request.body].concat()).await;
    }

    /// Writes a complete request, and reads the response.
    pub async fn post(&mut self, channel: &str, request: &WebhookRequest) -> Option<RawResponse> {
        self.write_request(channel, request).await;
        self.read_response().await
    }

    /// Reads the next response. Returns `None` if the server closes the connection.
    pub async fn read_response(&mut self) -> Option<RawResponse> {
        let read_response = async {
            let mut text = String::new();
            while !text.ends_with("\r\n\r\n") {
                self.0.read_line(&mut text).await.ok().filter(|&byte_count| byte_count > 0)?;
            }
            let length = text.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            (&mut self.0).take(length.unwrap_or(0)).read_to_string(&mut text).await.ok()?;
            Some(RawResponse { status: text.split(' ').nth(1)?.parse().ok()?, text })
        };
        with_timeout("a response or a disconnect", read_response).await
    }
}
