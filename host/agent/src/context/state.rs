//! The stored form of a row's `provider_state`.

use chanbox_core::Row;
use serde_json::{Value, json};

/// The origin of an assistant row, relative to the current provider.
pub(crate) enum ProviderState<'a> {
    /// The current provider generated the row. Contains its replay data, which may be null.
    Current(&'a Value),
    /// Another provider or agent generated the row, or it predates provider state.
    Foreign,
    /// The agent added the row to send the preceding row's text. The model did not make this call.
    FinalTextSend,
}

impl<'a> ProviderState<'a> {
    pub fn decode_row(row: &'a Row, provider_id: &str) -> Self {
        match &row.provider_state {
            _ if Self::is_final_text_send(row) => Self::FinalTextSend,
            Some(state) if state["provider"] == provider_id => Self::Current(&state["data"]),
            _ => Self::Foreign,
        }
    }

    pub fn is_final_text_send(row: &Row) -> bool {
        row.provider_state.as_ref().is_some_and(|state| state["final_text_send"] == true)
    }

    pub fn encode_replay_data(provider_id: &str, data: Value) -> Value {
        let mut state = json!({"provider": provider_id});
        if !data.is_null() {
            state["data"] = data;
        }
        state
    }

    pub fn encode_final_text_send() -> Value {
        json!({"final_text_send": true})
    }
}
