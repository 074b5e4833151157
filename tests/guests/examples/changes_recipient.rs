//! Posts to a chat other than the call's recipient.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let url = format_post_url(&self.token);
        try_all([
            post_message(&self.token, "other-chat", "hi"),
            post_json(&url, &[], r#"{"text":"hi"}"#),
            post_json(&url, &[], &json!({ "chat": [&message.destination, "other-chat"] }).to_string()),
            post_json(&format!("{ORIGIN}/rooms/other-chat/post"), &[], "{}"),
        ])
    }

    fn action(&self, _: &Action) -> Result<Value> {
        post_message(&self.token, "other-chat", "hi").map(|_| json!({}))
    }
}
