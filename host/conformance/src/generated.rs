//! Generates the config values and the calls that a scenario omits.

use chanbox_core::{Capability, JsonObject};
use chanbox_sandbox::{Manifest, manifest::Export};
use regex::Regex;
use serde_json::{Value, json};

use crate::call::{self, Call, PLACEHOLDER_ID};

/// Returns `overrides` plus a value for each missing required field and secret. Each URL that a rule uses is
/// redirected to `origin`.
pub fn generate_config(manifest: &Manifest, overrides: &JsonObject, origin: &str) -> JsonObject {
    let mut config = generate_required_fields(&manifest.config);
    for (index, name) in manifest.secret_fields().enumerate() {
        // Valid as hexadecimal and as Base64, in case it is a signing key.
        config.insert(name.into(), format!("{}{index:02}", "c0ffee".repeat(5)).into());
    }
    config.extend(overrides.clone());
    for name in manifest.origin_fields() {
        let url = config.get(name).and_then(Value::as_str).and_then(|url| url.split_once("://"));
        let path = url.and_then(|(_, location)| location.find('/').map(|index| &location[index..]));
        config.insert(name.into(), format!("{origin}{}", path.unwrap_or_default()).into());
    }
    config
}

/// Returns one call for each export and action that the manifest declares.
pub fn generate_calls(manifest: &Manifest) -> Vec<Call> {
    let variable_pattern = Regex::new(r"\{[^}]*\}").expect("the regex is valid");
    let destination = match &manifest.destination {
        Some(pattern) => variable_pattern.replace_all(&pattern.to_string(), PLACEHOLDER_ID).into_owned(),
        None => PLACEHOLDER_ID.to_owned(),
    };
    let calls = manifest.claimed_exports().into_iter().filter_map(|export| match export {
        Export::Listen => Some(Call::Listen(Default::default())),
        Export::Webhook => Some(Call::Webhook(Default::default())),
        Export::Send => Some(Call::Send(generate_message(manifest, destination.clone()))),
        Export::UpdateDraft => Some(Call::UpdateDraft(generate_message(manifest, destination.clone()))),
        Export::DeleteDraft => Some(Call::DeleteDraft(call::SendMessage {
            destination: destination.clone(),
            draft_id: PLACEHOLDER_ID.into(),
            ..Default::default()
        })),
        Export::OnEvent => Some(Call::Notice(call::Notice {
            conversation_id: destination.clone(),
            tool_name: "search".into(),
            ..Default::default()
        })),
        Export::Activity => {
            Some(Call::Typing(call::Typing { conversation_id: destination.clone(), ..Default::default() }))
        }
        Export::FetchAttachment => Some(Call::FetchAttachment(call::FetchAttachment {
            reference: PLACEHOLDER_ID.into(),
            ..Default::default()
        })),
        _ => None,
    });
    let actions = manifest.actions.iter().map(|(name, action)| {
        let mut arguments = generate_required_fields(&action.parameters);
        arguments.extend(action.destination.clone().map(|argument| (argument, destination.clone().into())));
        Call::Action(call::Action { name: name.clone(), arguments })
    });
    calls.chain(actions).collect()
}

fn generate_message(manifest: &Manifest, destination: String) -> call::SendMessage {
    if manifest.capabilities.contains(&Capability::SendText) {
        return call::SendMessage { destination, text: "Hello".into(), ..Default::default() };
    }
    let file =
        call::TextFile { filename: "hello.txt".into(), media_type: "text/plain".into(), content: "Hello".into() };
    call::SendMessage { destination, files: vec![file], ..Default::default() }
}

fn generate_required_fields(schema: &JsonObject) -> JsonObject {
    let names = schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let properties = schema.get("properties").unwrap_or(&Value::Null);
    names.map(|name| (name.to_owned(), generate_value(&properties[name]))).collect()
}

fn generate_value(schema: &Value) -> Value {
    let candidates = [&schema["const"], &schema["examples"][0], &schema["default"], &schema["enum"][0]];
    candidates.into_iter().find(|value| !value.is_null()).cloned().unwrap_or_else(|| match schema["type"].as_str() {
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
        Some("boolean") => json!(false),
        Some("array") => json!([generate_value(&schema["items"])]),
        Some("object") => schema.as_object().map(generate_required_fields).into(),
        _ => PLACEHOLDER_ID.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = r#"
        format = 1
        name = "test"
        version = "1.0.0"
        description = "Test"
        capabilities = ["receive"]
        config.type = "object"
        config.properties.server = { type = "string", default = "https://chat.test" }
        rules.poll = { kind = "read", method = "GET", url = "{server}/events", exports = ["listen"] }
    "#;

    #[test]
    fn a_configured_url_keeps_its_path_and_has_its_origin_replaced() {
        let manifest = MANIFEST.parse().unwrap();
        let cases = [
            (json!({}), ""),
            (json!({ "server": "https://other.test/a?b=c" }), "/a?b=c"),
            (json!({ "server": "https://user@other.test:1" }), ""),
            (json!({ "server": "@other.test/a" }), ""),
        ];
        for (overrides, path) in cases {
            let config = generate_config(&manifest, overrides.as_object().unwrap(), "http://127.0.0.1:1");
            assert_eq!(config["server"], format!("http://127.0.0.1:1{path}"));
        }
    }
}
