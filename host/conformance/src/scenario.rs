//! Parses `scenario.toml`. `docs/check.md` is the format's reference.

use std::{fmt, str::FromStr};

use chanbox_core::JsonObject;
use chanbox_sandbox::Limits;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{
    ParseScenarioError,
    call::{self, Call},
    pattern::Json,
    script_entry::{ScriptEntry, WireEvent},
};

/// The calls to make on a connector, the traffic that each should cause, and the expected outputs.
///
/// Parse it from the text of a `scenario.toml` with [`str::parse`]. The default scenario has no steps, so every call
/// that the manifest declares is tested with generated arguments and faults only.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub(crate) config: JsonObject,
    pub(crate) limits: Limits,
    pub(crate) open: Option<Lifecycle>,
    pub(crate) close: Option<Lifecycle>,
    #[serde(rename = "step", deserialize_with = "deserialize_spanned_list")]
    pub(crate) steps: Vec<Step>,
}

impl FromStr for Scenario {
    type Err = ParseScenarioError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        toml::from_str(text).map_err(ParseScenarioError)
    }
}

/// The `[open]` or `[close]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lifecycle {
    #[serde(deserialize_with = "deserialize_spanned_list")]
    service: Vec<ScriptEntry>,
    expect: JsonObject,
}

#[derive(Deserialize)]
#[serde(try_from = "RawStep")]
pub struct Step {
    pub name: Option<String>,
    pub call: Call,
    pub entries: Vec<ScriptEntry>,
    pub expect: JsonObject,
    /// A substring of an egress gate denial that the connector is designed to handle.
    pub allow_refusal: Option<String>,
    /// True if the step is not from the scenario, so its traffic and its expected outputs are unknown.
    pub is_generated: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawStep {
    name: Option<String>,
    listen: Option<call::Listen>,
    webhook: Option<call::Webhook>,
    send: Option<call::SendMessage>,
    update_draft: Option<call::SendMessage>,
    delete_draft: Option<call::SendMessage>,
    action: Option<call::Action>,
    notice: Option<call::Notice>,
    typing: Option<call::Typing>,
    fetch_attachment: Option<call::FetchAttachment>,
    #[serde(default, deserialize_with = "deserialize_spanned_list")]
    service: Vec<ScriptEntry>,
    expect: Option<Json>,
    allow_refusal: Option<String>,
}

/// Deserializes a list so that an error has the span of the invalid item. Without the newtype, it has the first item's.
fn deserialize_spanned_list<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    struct Item<T>(T);
    Ok(Vec::<Item<T>>::deserialize(deserializer)?.into_iter().map(|item| item.0).collect())
}

impl TryFrom<RawStep> for Step {
    type Error = String;

    fn try_from(step: RawStep) -> Result<Self, String> {
        let calls = [
            step.listen.map(Call::Listen),
            step.webhook.map(Call::Webhook),
            step.send.map(Call::Send),
            step.update_draft.map(Call::UpdateDraft),
            step.delete_draft.map(Call::DeleteDraft),
            step.action.map(Call::Action),
            step.notice.map(Call::Notice),
            step.typing.map(Call::Typing),
            step.fetch_attachment.map(Call::FetchAttachment),
        ];
        let mut calls = calls.into_iter().flatten();
        let (Some(call), None) = (calls.next(), calls.next()) else {
            let keys = "`listen`, `webhook`, `send`, `update_draft`, `delete_draft`, `action`, `notice`, `typing`";
            return Err(format!(
                "a step must have exactly one of {keys} and `fetch_attachment`; begin each with [[step]]"
            ));
        };
        let expect = step.expect.map_or(Some(JsonObject::new()), |expect| expect.0.as_object().cloned());
        let validated = Self::new(call, step.service, expect.ok_or("`expect` must be a table")?)?;
        Ok(Self { name: step.name, allow_refusal: step.allow_refusal, ..validated })
    }
}

impl Lifecycle {
    pub fn into_step(self, call: Call) -> Result<Step, String> {
        Step::new(call, self.service, self.expect)
    }
}

impl Step {
    fn new(call: Call, entries: Vec<ScriptEntry>, expect: JsonObject) -> Result<Self, String> {
        let valid_keys = [call.output_keys(), &["error"]].concat();
        if let Some(key) = expect.keys().find(|key| !valid_keys.contains(&key.as_str())) {
            return Err(format!("`{call}` has no `expect.{key}`; valid keys: {}", valid_keys.join(", ")));
        }
        let first_websocket_entry = entries.iter().find(|entry| entry.is_websocket() && !entry.is_unordered);
        if let Some(entry) = first_websocket_entry.filter(|entry| !matches!(entry.event, WireEvent::Request(..))) {
            return Err(format!("a `socket` entry must precede {entry}"));
        }
        Ok(Self { entries, expect, is_generated: false, ..Self::generate(call) })
    }

    pub fn generate(call: Call) -> Self {
        Self {
            name: None,
            call,
            entries: Vec::new(),
            expect: JsonObject::new(),
            allow_refusal: None,
            is_generated: true,
        }
    }

    /// Returns the entries that must occur, in order.
    pub fn ordered_entries(&self) -> impl Iterator<Item = &ScriptEntry> {
        self.entries.iter().filter(|entry| !entry.is_unordered)
    }

    pub fn expected_message_count(&self) -> usize {
        self.expect.get("messages").and_then(Value::as_array).map_or(0, Vec::len)
    }

    pub fn expects_error(&self) -> bool {
        self.expect.contains_key("error")
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.call.fmt(f)?;
        self.name.iter().try_for_each(|name| write!(f, ": {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_parse_error(text: &str) -> String {
        toml::from_str::<Scenario>(text).err().expect(text).message().to_owned()
    }

    #[test]
    fn the_example_in_the_docs_parses() {
        let docs = include_str!("../../../docs/check.md");
        let example = docs.split("```toml").nth(1).unwrap().split("```").next().unwrap();
        assert_eq!(toml::from_str::<Scenario>(example).unwrap().steps.len(), 4);
    }

    #[test]
    fn an_invalid_step_is_rejected_with_its_cause() {
        let cases = [
            ("", "exactly one of `listen`"),
            ("listen = {}\ntyping = { conversation_id = 'a' }", "exactly one of `listen`"),
            ("listen = {}\nexpect.mesages = []", "no `expect.mesages`; valid keys: messages"),
            ("listen = {}\nservice = [{ request = '/events' }]", "a method and a path"),
            ("listen = {}\nservice = [{ request = 'GET https://chat.test/a' }]", "without the origin"),
            ("listen = {}\nservice = [{ request = 'GET /a', status = 99 }]", "200 to 599"),
            ("listen = {}\nservice = [{ socket = '/a', reply = 'b' }]", "require `request`"),
            ("listen = {}\nservice = [{ push = 'a' }]", "a `socket` entry must precede"),
        ];
        for (step, expected) in cases {
            let error = get_parse_error(&format!("[[step]]\n{step}"));
            assert!(error.contains(expected), "{step}: {error}");
        }
    }
}
