//! The manifest's actions.

use chanbox_guest::{
    Result,
    actions::{Delete, Edit, React},
};
use serde_json::{Value, json};

use crate::{Matrix, api::generate_transaction_id, content, send::SEND_MESSAGE_ENDPOINT};

impl Matrix {
    pub fn edit_message(&self, edit: Edit) -> Result<Value> {
        let content = content::build_edit(&edit.message_id, &edit.text, edit.format);
        self.put_event(&edit.destination, SEND_MESSAGE_ENDPOINT, &generate_transaction_id()?, &content)?;
        // Return the original id, because later edits must also refer to it.
        Ok(json!({ "message_id": edit.message_id }))
    }

    pub fn delete_message(&self, delete: Delete) -> Result<Value> {
        self.put_event(&delete.destination, ["redact", &delete.message_id], &generate_transaction_id()?, &json!({}))?;
        Ok(json!({ "message_id": delete.message_id }))
    }

    pub fn add_reaction(&self, reaction: React) -> Result<Value> {
        let relation = json!({ "rel_type": "m.annotation", "event_id": reaction.message_id, "key": reaction.emoji });
        let content = json!({ "m.relates_to": relation });
        let id =
            self.put_event(&reaction.destination, ["send", "m.reaction"], &generate_transaction_id()?, &content)?;
        Ok(json!({ "reaction_id": id }))
    }
}
