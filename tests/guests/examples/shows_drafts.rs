//! A well-behaved connector with drafts. A webhook's body is the id of one message.

use guests::*;

guest! {
    fn webhook(&self, request: &WebhookRequest) -> Result<Vec<Entry>> {
        Ok(vec![Entry::Message(create_message(str::from_utf8(&request.body)?.parse()?))])
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        deliver(&message.parts, |index, text| {
            write_message(&message.destination, if index == 0 { message.draft_message_id() } else { None }, text)
        })
    }

    fn update_draft(&self, draft: &Outbound) -> Result<()> {
        write_message(&draft.destination, draft.draft_message_id(), &draft.parts[0]).map(|_| ())
    }

    fn delete_draft(&self, draft: &Outbound) -> Result<()> {
        let id = draft.draft_message_id().context("the draft has no message")?;
        http::delete(format!("{ORIGIN}/chats/{}/messages/{id}", draft.destination)).send()?.error_for_status()?;
        Ok(())
    }
}

/// Edits the message `id`, or posts a new one.
fn write_message(chat: &str, id: Option<String>, text: &str) -> Result<String> {
    let request = match id {
        Some(id) => http::put(format!("{ORIGIN}/chats/{chat}/messages/{id}")),
        None => http::post(format!("{ORIGIN}/chats/{chat}/messages")),
    };
    let receipt: Value = request.json(&json!({ "text": text })).send()?.error_for_status()?.receipt()?;
    Ok(receipt["id"].to_string())
}
