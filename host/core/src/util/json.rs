/// A JSON object: metadata, config, or the arguments of an action.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;
