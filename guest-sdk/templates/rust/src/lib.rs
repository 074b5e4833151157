//! A bot for an example chat service. The host adds the token to each request, as connector.toml specifies.

use chanbox_guest::{
    Action, Connection, Connector, Delivery, Entry, ExecutionEvent, Message, Outbound, Phase, Result, deliver,
    http::{self, segment},
    inbox,
};
use serde::Deserialize;
use serde_json::{Value, json};

const API: &str = "https://chat.example.com";

/// The channel's config is deserialized into this struct's fields. This connector needs none.
#[derive(Deserialize)]
struct Example {}

#[derive(Deserialize)]
struct IdResponse {
    id: String,
}

#[derive(Deserialize)]
struct Page {
    messages: Vec<Value>,
    next: String,
}

#[derive(Deserialize)]
struct Item {
    id: String,
    room: String,
    sender: String,
    text: String,
}

#[derive(Deserialize)]
struct DeleteArguments {
    room: String,
    id: String,
}

impl Connector for Example {
    fn open(&self) -> Result<Connection> {
        let bot: IdResponse = http::get(format!("{API}/me")).send()?.error_for_status()?.json()?;
        Ok(Connection::new(bot.id))
    }

    fn listen(&self, cursor: Option<String>) -> Result<()> {
        let mut cursor = cursor.unwrap_or_else(|| "0".into());
        loop {
            let request = http::get(format!("{API}/messages")).query("after", &cursor);
            let page: Page = request.send()?.error_for_status()?.json()?;
            cursor = page.next;
            inbox::receive(&page.messages.iter().map(parse_item).collect::<Vec<_>>(), Some(&cursor))?;
        }
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        deliver(&message.parts, |_, text| post_message(&message.destination, text))
    }

    fn action(&self, action: &Action) -> Result<Value> {
        let DeleteArguments { room, id } = action.arguments()?;
        http::delete(format!("{API}/rooms/{}/messages/{}", segment(&room), segment(&id))).send()?.error_for_status()?;
        Ok(json!({ "deleted": id }))
    }

    fn on_event(&self, event: &ExecutionEvent) -> Result<()> {
        if event.phase == Phase::WaitingForApproval {
            post_message(&event.conversation_id, &format!("Approval needed: {}", event.tool_name))?;
        }
        Ok(())
    }
}

/// An unparsable item becomes a reject, which the host quarantines, so that it does not block later items.
fn parse_item(item: &Value) -> Entry {
    match Item::deserialize(item) {
        Ok(Item { id, room, sender, text }) => {
            Entry::Message(Message { id, conversation_id: room, sender_id: sender, text, ..Message::default() })
        }
        Err(error) => Entry::reject("", error, item.to_string()),
    }
}

fn post_message(room: &str, text: &str) -> Result<String> {
    let request = http::post(format!("{API}/rooms/{}/messages", segment(room))).json(&json!({ "text": text }));
    Ok(request.send()?.error_for_status()?.receipt::<IdResponse>()?.id)
}

chanbox_guest::export!(Example);
