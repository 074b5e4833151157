//! Builds request bodies from serialized messages and the `request` setting.

use std::collections::{BTreeMap, BTreeSet};

use chanbox_core::JsonObject;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    ModelConfig,
    wire::{WireFormat, get_format, serialize_json},
};

/// Fields that the agent adds and some servers reject, each with the substring that identifies the rejection.
const OPTIONAL_FIELDS: [(&str, &str); 4] = [
    ("stream_options", "stream_options"),
    ("cache_control", "cache_control"),
    ("prompt_cache_key", "prompt_cache_key"),
    ("include", "Encrypted content is not supported"),
];

/// Fields that servers reject in a request without tools.
const TOOL_FIELDS: [&str; 2] = ["tool_choice", "parallel_tool_calls"];

/// The content of one request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prompt<'a> {
    pub system: &'a str,
    pub messages: &'a [&'a RawValue],
    pub tools: &'a [Box<RawValue>],
    /// Identifies the requests that share a prefix. `None` if no later request will.
    pub cache_key: Option<&'a str>,
    /// Limits the output of a test request, on APIs and settings where that is safe.
    pub max_tokens: Option<u32>,
}

pub(super) struct RequestEncoder {
    format: &'static dyn WireFormat,
    model: String,
    /// The `request` setting, with the API's field names.
    extra_fields: JsonObject,
    disabled_fields: Mutex<BTreeSet<&'static str>>,
}

#[derive(Serialize)]
struct RequestBody<'a> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    fields: JsonObject,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tools: &'a [Box<RawValue>],
    /// One entry, whose key depends on the API.
    #[serde(flatten)]
    messages: BTreeMap<&'static str, Vec<&'a RawValue>>,
}

impl RequestEncoder {
    pub fn new(config: &ModelConfig) -> Self {
        let format = get_format(config.resolve_api());
        let extra_fields = translate_fields(config.request.clone(), format);
        Self { format, model: config.model.clone(), extra_fields, disabled_fields: Mutex::default() }
    }

    /// Returns the body, and the optional fields in it.
    pub fn encode_request(&self, prompt: &Prompt<'_>) -> (Vec<u8>, Vec<(&'static str, &'static str)>) {
        let Value::Object(mut fields) = self.format.build_default_fields(prompt.cache_key) else {
            unreachable!("the default fields are an object")
        };
        let mut optional_fields = Vec::from(OPTIONAL_FIELDS);
        // A field in `request`, such as a thinking budget, can conflict with a low limit.
        if let Some(max_tokens) = prompt.max_tokens
            && self.extra_fields.is_empty()
        {
            let field = self.format.max_tokens_field();
            if fields.insert(field.into(), max_tokens.into()).is_none() {
                optional_fields.push((field, field));
            }
        }
        for field in self.disabled_fields.lock().iter() {
            fields.shift_remove(*field);
        }
        optional_fields.retain(|(field, _)| fields.contains_key(*field) && !self.extra_fields.contains_key(*field));
        fields.extend(self.extra_fields.clone());
        if prompt.tools.is_empty() {
            fields.retain(|field, _| !TOOL_FIELDS.contains(&field.as_str()));
        }

        let mut system_message = None;
        if let Some(field) = self.format.system_field() {
            fields.insert(field.into(), prompt.system.into());
        } else {
            system_message = Some(serialize_json(&json!({"role": "system", "content": prompt.system})));
        }
        let messages = system_message.as_deref().into_iter().chain(prompt.messages.iter().copied()).collect();
        let messages = BTreeMap::from([(self.format.messages_field(), messages)]);
        let body = RequestBody { model: &self.model, stream: true, fields, tools: prompt.tools, messages };
        (serde_json::to_vec(&body).expect("a request serializes"), optional_fields)
    }

    /// Omits from later requests the one of `optional_fields` that `reason` names. Returns false if it names none.
    pub fn disable_field(&self, optional_fields: &[(&'static str, &'static str)], reason: &str) -> bool {
        let Some((field, _)) = optional_fields.iter().find(|(_, phrase)| reason.contains(phrase)) else { return false };
        self.disabled_fields.lock().insert(field);
        true
    }
}

/// Renames the Chat Completions fields `max_tokens` and `reasoning_effort` to their equivalents in `format`.
fn translate_fields(mut fields: JsonObject, format: &dyn WireFormat) -> JsonObject {
    if let Some(max_tokens) = fields.shift_remove("max_tokens") {
        fields.entry(format.max_tokens_field()).or_insert(max_tokens);
    }
    if let Some(field) = format.effort_field()
        && let Some(effort) = fields.shift_remove("reasoning_effort")
        && let Value::Object(object) = fields.entry(field).or_insert_with(|| json!({}))
    {
        object.entry("effort").or_insert(effort);
    }
    fields
}
