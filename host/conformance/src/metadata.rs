//! Validates the `metadata` keys that the contract defines. The host ignores a value of another type.

use std::sync::LazyLock;

use chanbox_core::{JsonObject, Schema};
use serde_json::{Value, json};

const MAX_QUOTE_BYTES: usize = 8 << 10;

static MESSAGE_SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let string = json!({ "type": "string" });
    let boolean = json!({ "type": "boolean" });
    let schema = json!({
        "type": "object",
        "properties": {
            "quote": {
                "type": "object",
                "additionalProperties": false,
                "properties": { "text": string, "author": string, "title": string, "is_forward": boolean },
            },
            "forwarded_from": string,
            "group_id": string,
            "may_continue": boolean,
            "is_edit": boolean,
            "is_addressed": boolean,
        },
    });
    Schema::compile(schema.as_object().expect("the schema is an object")).expect("the schema is valid")
});

/// Returns the reason that an inbound message's `metadata` violates the contract. Other keys are the connector's own.
pub fn find_metadata_error(metadata: &JsonObject) -> Option<String> {
    let metadata = Value::Object(metadata.clone());
    if let Err(violation) = MESSAGE_SCHEMA.validate(&metadata) {
        return Some(violation.to_string());
    }
    let quote_bytes = metadata["quote"]["text"].as_str().map_or(0, str::len);
    (quote_bytes > MAX_QUOTE_BYTES)
        .then(|| format!("`quote.text` has {quote_bytes} bytes; the limit is {MAX_QUOTE_BYTES}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_contract_keys_are_validated() {
        let find_error = |metadata: Value| find_metadata_error(metadata.as_object().unwrap());
        assert_eq!(find_error(json!({ "team": [1], "quote": { "text": "a" }, "forwarded_from": "" })), None);
        let cases = [
            (json!({ "quote": "a" }), "quote"),
            (json!({ "quote": { "body": "a" } }), "body"),
            (json!({ "quote": { "text": "é".repeat(4097) } }), "8194 bytes"),
            (json!({ "group_id": 7 }), "group_id"),
            (json!({ "is_edit": "true" }), "is_edit"),
        ];
        for (metadata, expected) in cases {
            let error = find_error(metadata).unwrap();
            assert!(error.contains(expected), "{error}");
        }
    }
}
