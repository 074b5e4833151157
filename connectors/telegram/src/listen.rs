//! The long polling loop. Requesting an offset acknowledges all earlier updates, so they are committed first.

use std::time::Duration;

use chanbox_guest::{Context, Entry, Result, Verdict, host, http::Response, inbox, log};
use serde::de::IgnoredAny;
use serde_json::{Value, json, value::RawValue};

use crate::{
    Telegram, api,
    inbound::EventParser,
    update::{UPDATE_TYPES, Update},
};

const POLL_TIMEOUT: Duration = Duration::from_secs(25);
/// The time after `POLL_TIMEOUT` at which a request without a response fails.
const RESPONSE_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// While the inbox is full, polling repeats at this interval, so that the host sees a later `/stop`.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(2);
const CONFLICT_CONDITION: &str = "conflict";

/// The parsed updates that are not yet committed.
#[derive(Default)]
struct Batch {
    entries: Vec<Entry>,
    button_presses: Vec<ButtonPress>,
    /// In queue order. The last id is not always the maximum: after a week without updates, Telegram restarts from a
    /// random id.
    update_ids: Vec<i64>,
}

struct ButtonPress {
    query_id: String,
    /// The chat id and message id of the button's message.
    message: Option<(i64, i64)>,
    /// The index of the entry, if that is a decision.
    decision_index: Option<usize>,
}

impl Telegram {
    pub fn poll_updates(&self, mut offset: Option<i64>) -> Result<()> {
        let mut parser = EventParser::new(host::connection()?, self.mentions_only)?;
        let mut batch = Batch::default();
        loop {
            // Always send `allowed_updates`, because Telegram otherwise reuses the value from the previous client.
            let query = json!({ "offset": offset.unwrap_or(0), "timeout": POLL_TIMEOUT.as_secs(), "allowed_updates": UPDATE_TYPES });
            let response =
                self.build_request("getUpdates").json(&query).timeout(POLL_TIMEOUT + RESPONSE_GRACE_PERIOD).send()?;
            batch.add_response(&response, &mut parser).inspect_err(|error| {
                if response.status == 409 {
                    host::set_condition(CONFLICT_CONDITION, &error.message);
                }
            })?;
            host::clear_condition(CONFLICT_CONDITION);
            if batch.entries.is_empty() && batch.update_ids.is_empty() {
                continue;
            }
            let next_offset = batch.update_ids.last().map(|id| id.saturating_add(1));
            let cursor = next_offset.map(|next_offset| next_offset.to_string());
            let Some(verdicts) = inbox::receive_within(&batch.entries, cursor.as_deref(), COMMIT_TIMEOUT)? else {
                continue;
            };
            offset = Some(next_offset.context("Telegram returned updates without an `update_id`")?);
            for press in std::mem::take(&mut batch).button_presses {
                self.acknowledge_button_press(&press, press.decision_index.and_then(|index| verdicts.get(index)));
            }
        }
    }

    /// Clears the button's loading indicator, and removes the buttons of an approval that is no longer pending.
    fn acknowledge_button_press(&self, press: &ButtonPress, verdict: Option<&Verdict>) {
        let mut parameters = json!({ "callback_query_id": press.query_id });
        match verdict {
            Some(Verdict::Accepted) => parameters["text"] = "Your answer was recorded.".into(),
            Some(_) => parameters["text"] = "This request is closed, or is not yours to answer.".into(),
            None => {}
        }
        self.send_acknowledgement("answerCallbackQuery", &parameters);
        if let Some((chat_id, message_id)) = press.message
            && matches!(verdict, Some(Verdict::Accepted | Verdict::Stale))
        {
            self.send_acknowledgement(
                "editMessageReplyMarkup",
                &json!({ "chat_id": chat_id, "message_id": message_id }),
            );
        }
    }

    /// A failure is harmless, and expected: Telegram rejects an answer to a query that is older than a few seconds.
    fn send_acknowledgement(&self, method: &str, parameters: &Value) {
        let request = self.build_request(method).json(parameters).timeout(RESPONSE_GRACE_PERIOD);
        if let Err(error) = api::send_effect_request::<IgnoredAny>(request) {
            log::debug(&format!("cannot acknowledge a button press with {method}: {error}"));
        }
    }
}

impl Batch {
    /// Adds the updates of a `getUpdates` response. Those that the batch already has are skipped, because the parser is
    /// stateful.
    fn add_response(&mut self, response: &Response, parser: &mut EventParser) -> Result<()> {
        if let Ok(updates) = api::parse_result::<Vec<Update>>(response) {
            self.entries.reserve(updates.len());
            updates.into_iter().for_each(|update| self.add_update(update, parser));
            return Ok(());
        }
        // Slow path for a batch that contains an invalid update: parse each update separately.
        for raw in api::parse_result::<Vec<&RawValue>>(response)? {
            match serde_json::from_str(raw.get()) {
                Ok(update) => self.add_update(update, parser),
                Err(error) => self.add_reject(raw.get(), &error),
            }
        }
        Ok(())
    }

    /// Returns false if the batch already has the update `id`.
    fn insert_update_id(&mut self, id: i64) -> bool {
        let is_new = !self.update_ids.contains(&id);
        self.update_ids.extend(is_new.then_some(id));
        is_new
    }

    fn add_update(&mut self, update: Update, parser: &mut EventParser) {
        if !self.insert_update_id(update.update_id) {
            return;
        }
        let press = update.callback_query.as_ref().map(|query| ButtonPress {
            query_id: query.id.clone(),
            message: query.message.as_ref().map(|message| (message.chat.id, message.message_id)),
            decision_index: None,
        });
        let entry = parser.parse_update(update);
        let decision_index = matches!(entry, Some(Entry::Decision(_))).then_some(self.entries.len());
        self.button_presses.extend(press.map(|press| ButtonPress { decision_index, ..press }));
        self.entries.extend(entry);
    }

    fn add_reject(&mut self, raw: &str, error: &serde_json::Error) {
        let update: Value = serde_json::from_str(raw).unwrap_or_default();
        let id = update["update_id"].as_i64();
        if id.is_some_and(|id| !self.insert_update_id(id)) {
            return;
        }
        let id = id.map(|id| id.to_string()).unwrap_or_default();
        let reject = Entry::reject(id, format_args!("cannot read the update: {error}"), raw);
        let message = &update["message"];
        self.entries.push(match message["chat"]["id"].as_i64() {
            // The id of a private chat is also its user's.
            Some(id) if message["chat"]["type"] == "private" => reject.with_chat(&id.to_string(), "", &id.to_string()),
            _ => reject,
        });
    }
}
