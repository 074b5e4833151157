//! `serde_json` must read every authorized body and frame as the gate's scanner does.

use std::sync::LazyLock;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    fields::{check_body, render_frame},
    fixture::{SECRET, create_fixture},
    json::visit_strings,
    request::Body,
};
use crate::{
    auth::{Recipient, SecretMode, Settings, TemplateContext},
    manifest::Manifest,
};

const RULES: &str = r#"
[rules.post]
kind = "effect"
method = "POST"
url = "https://chat.test/post"
exports = ["send"]
fields = ["chat", "text", "/d/thread", "/d/list/0"]
bind = { chat = "{destination}", "/d/thread" = "{thread}" }

[rules.socket]
kind = "read"
method = "WEBSOCKET"
url = "wss://chat.test"
exports = ["listen"]
frames.hello = { fields = ["op", "/d/token", "/d/text"], bind.op = "2", slots."/d/token" = "{token}" }
"#;

static FIXTURE: LazyLock<(Manifest, Settings)> = LazyLock::new(|| create_fixture(RULES));

/// `input` is a body or a frame. In a frame, `TOKEN` expands to the placeholder.
pub fn check_json_scanner(input: &[u8]) {
    let (manifest, settings) = &*FIXTURE;
    let context = TemplateContext { manifest, settings, recipient: &Recipient::new("7", "") };
    if check_body(&manifest.rules["post"], context, &Body::Bytes(input.to_vec().into()), "application/json").is_ok()
        && let Some(body) = parse_accepted(input)
    {
        assert!(body["chat"] == 7 || body["chat"] == "7", "{body}");
        assert!(body["d"]["thread"].is_null(), "{body}");
        assert_paths_allowed(&body, "", &["/chat", "/text", "/d/thread", "/d/list/0"]);
    }

    let placeholder = settings.get_value("token", SecretMode::Placeholder).unwrap();
    let frame = String::from_utf8_lossy(input).replace("TOKEN", placeholder);
    let frame_rule = &manifest.rules["socket"].frames["hello"];
    if let Ok(rendered) = render_frame(frame_rule, context, &frame, Some(SecretMode::Plaintext))
        && let Some(sent) = parse_accepted(rendered.as_bytes())
    {
        assert!(sent["op"] == 2 || sent["op"] == "2", "{sent}");
        assert_paths_allowed(&sent, "", &["/op", "/d/token", "/d/text"]);
        let mut expected: Value = serde_json::from_str(&frame).unwrap();
        expected["d"]["token"] = SECRET.into();
        assert_eq!(sent, expected);
    }

    let mut visited = Vec::new();
    visit_strings(input, &["d".into(), "list".into(), "*".into()], &mut |text: &str| visited.push(text.to_owned()));
    let response = serde_json::from_slice::<Value>(input).unwrap_or_default();
    let mut expected = response["d"]["list"].as_array().into_iter().flatten().filter_map(Value::as_str);
    assert!(expected.all(|text| visited.iter().any(|visited| visited == text)), "{visited:?}");
}

/// Returns `None` for valid JSON that a `Value` cannot represent: a lone surrogate, a huge number or deep nesting.
fn parse_accepted(json: &[u8]) -> Option<Value> {
    serde_json::from_str::<IgnoredAny>(str::from_utf8(json).unwrap()).unwrap();
    serde_json::from_slice(json).ok()
}

fn assert_paths_allowed(value: &Value, path: &str, allowed_paths: &[&str]) {
    if allowed_paths.contains(&path) {
        return;
    }
    assert!(allowed_paths.iter().any(|allowed| allowed.starts_with(&format!("{path}/"))), "{path}");
    let children: Vec<_> = match value {
        Value::Object(object) => object.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => panic!("{path} is a scalar, but only its children are allowed"),
    };
    for (key, child) in children {
        assert_paths_allowed(child, &format!("{path}/{key}"), allowed_paths);
    }
}
