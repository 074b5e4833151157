//! Tries a forbidden origin, another recipient, another token and a misplaced placeholder through `wasi:http`.

use guests::wasi_http::fetch;
use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let url = format_post_url(&self.token);
        let chat = &message.destination;
        try_all([
            fetch(&format!("http://{}/events/a", message.parts[0]), ""),
            fetch(&url, &format_body("other-chat", "hi")),
            fetch(&format_post_url("guest-token"), &format_body(chat, "hi")),
            fetch(&url, &format_body(chat, &self.token)),
        ])
    }

    fn action(&self, _: &Action) -> Result<Value> {
        Ok(json!({ "body": fetch(&format!("{ORIGIN}/events/reflect"), "")? }))
    }
}
