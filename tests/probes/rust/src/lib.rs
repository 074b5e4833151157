use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use chanbox_guest::{
    Action, Attachment, Connection, Connector, Decision, Delivery, Entry, Error, File, Message, MessageMetadata,
    Outbound, Quote, Result, WebhookRequest, deliver, host, http, inbox, scratch,
    websocket::{Event, Socket},
};
use serde_json::{Value, json};

#[derive(serde::Deserialize)]
struct Probe {
    greeting: String,
}

impl Connector for Probe {
    fn open(&self) -> Result<Connection> {
        Ok(Connection::new("probe").with_state("ready").with_pairing_url("https://chat.example.com/pair/{code}"))
    }

    fn action(&self, action: &Action) -> Result<Value> {
        match &*action.name {
            "random" => return Ok(json!({ "value": RandomState::new().hash_one(0).to_string() })),
            "fail" => Err(std::io::Error::other("boom"))?,
            _ => host::set_condition("probe", "recalled"),
        }
        let previous_value = scratch::get("seen").unwrap_or_default();
        scratch::set("seen", "before")?;
        Ok(json!({ "greeting": self.greeting, "state": host::connection()?.state, "seen": previous_value }))
    }

    fn listen(&self, _: Option<String>) -> Result<()> {
        let socket = Socket::connect("wss://chat.example.com/socket")?;
        socket.send(&json!({ "op": "hello" }))?;
        let Event::Text(text) = socket.receive(Duration::from_secs(60))? else {
            return Err(Error::failed("expected a text frame"));
        };
        let [id, conversation_id, sender_id] = ["1", "lobby", "sender-1"].map(String::from);
        let quote = Quote::new("earlier", "B");
        let forwarded_from = Some(String::new());
        let metadata = MessageMetadata { quote, forwarded_from, is_addressed: true, ..Default::default() }.to_json();
        let message =
            Message { id, conversation_id, sender_id, text, metadata, sent_at: Some(5), ..Message::default() };
        inbox::receive(&[Entry::Message(message)], None)?;
        socket.close(1000);
        Ok(())
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        deliver(&message.files, |_, file| {
            let form = http::Multipart::new().text("start", String::from_utf8(file.read(0, 2)?)?).file("file", file);
            let receipt: Value = http::post("https://chat.example.com/files").multipart(form).send()?.receipt()?;
            Ok(serde_json::from_value(receipt["id"].clone())?)
        })
    }

    fn fetch_attachment(&self, attachment: &Attachment) -> Result<File> {
        Ok(http::get(format!("https://chat.example.com/files/{}", attachment.reference)).download()?.body)
    }

    fn webhook(&self, request: &WebhookRequest) -> Result<Vec<Entry>> {
        let button = format!("allow:{}", str::from_utf8(&request.body)?);
        Ok(Vec::from_iter(Decision::from_button(&button, "lobby", "sender-1").map(Entry::Decision)))
    }

    fn update_draft(&self, draft: &Outbound) -> Result<()> {
        let body = json!({ "text": draft.parts[0], "number": draft.draft_number() });
        http::post(format_draft_url(draft)).json(&body).send()?;
        Ok(())
    }

    fn delete_draft(&self, draft: &Outbound) -> Result<()> {
        http::delete(format_draft_url(draft)).send()?;
        Ok(())
    }
}

fn format_draft_url(draft: &Outbound) -> String {
    let id_segment = draft.draft_message_id().map(|id| format!("/{id}")).unwrap_or_default();
    format!("https://chat.example.com/rooms/{}{id_segment}", draft.destination)
}

chanbox_guest::export!(Probe);
