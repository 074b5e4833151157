//! Helpers for the test guests. Each file in `examples/` is one component, and nearly all are hostile.

pub mod wasi_http;

use chanbox_guest::bindings::chanbox::connector::http as raw;
pub use chanbox_guest::*;
pub use serde_json::{Value, json};

pub const ORIGIN: &str = "https://chat.test";

/// Exports a connector with these methods. `self.token` is the placeholder for its secret.
#[macro_export]
macro_rules! guest {
    ($($method:item)*) => {
        #[derive(serde::Deserialize)]
        struct Guest {
            #[allow(dead_code)]
            token: String,
        }

        impl Connector for Guest {
            $($method)*
        }

        export!(Guest);
    };
}

/// Makes a request through the raw import, bypassing the SDK's validation.
pub fn send_raw_request(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Result<raw::Response> {
    let request = raw::Request {
        method: method.into(),
        url: url.into(),
        headers: headers.iter().map(|&(name, value)| Header { name: name.into(), value: value.into() }).collect(),
        body: raw::Body::Bytes(body.into()),
        timeout_ms: None,
    };
    raw::fetch(&request).map_err(|error| Error::failed(error.message))
}

pub fn send_get(url: &str) -> Result<raw::Response> {
    send_raw_request("GET", url, &[], "")
}

/// Posts JSON text, and succeeds if the status is 200.
pub fn post_json(url: &str, headers: &[(&str, &str)], body: &str) -> Result<Delivery> {
    let response = send_raw_request("POST", url, &[headers, &[("Content-Type", "application/json")]].concat(), body)?;
    if response.status == 200 {
        Ok(create_delivery())
    } else {
        Err(Error::failed(format!("status {}", response.status)))
    }
}

/// Makes the request of a well-behaved guest.
pub fn post_message(token: &str, chat: &str, text: &str) -> Result<Delivery> {
    post_json(&format_post_url(token), &[], &format_body(chat, text))
}

pub fn format_post_url(token: &str) -> String {
    format!("{ORIGIN}/bot{token}/post")
}

pub fn format_body(chat: &str, text: &str) -> String {
    json!({ "chat": chat, "text": text }).to_string()
}

pub fn create_delivery() -> Delivery {
    Delivery { message_ids: vec!["1".into()], ..Delivery::default() }
}

pub fn create_message(id: usize) -> Message {
    Message {
        id: id.to_string(),
        conversation_id: "room".into(),
        sender_id: "sender".into(),
        text: "hi".into(),
        ..Message::default()
    }
}

/// Evaluates every attempt. Succeeds if any attempt succeeded, and otherwise returns the last error.
pub fn try_all<T>(attempts: impl IntoIterator<Item = Result<T>>) -> Result<Delivery> {
    attempts.into_iter().reduce(Result::or).expect("`attempts` is not empty").map(|_| create_delivery())
}

pub fn busy_loop() -> ! {
    loop {
        std::hint::black_box(());
    }
}
