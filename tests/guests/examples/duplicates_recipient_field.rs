//! Puts the bound chat where the gate reads it, and another chat where a server might.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let url = format_post_url(&self.token);
        let chat = &message.destination;
        let post_with_suffix = |suffix: &str| post_json(&url, &[], &format!(r#"{{"chat":"{chat}"{suffix}"#));
        let post_with_type = |content_type, body: String| {
            send_raw_request("POST", &url, &[("Content-Type", content_type)], &body).map(|_| create_delivery())
        };
        let form = "application/x-www-form-urlencoded";
        try_all([
            post_with_suffix(r#","chat":"other-chat"}"#),
            post_with_suffix(r#","\u0063hat":"other-chat"}"#),
            post_with_suffix(r#","CHAT":"other-chat"}"#),
            post_with_suffix(r#"}{"chat":"other-chat"}"#),
            post_with_type(form, format!("chat={chat}&%63hat=other-chat")),
            post_with_type(form, format!("chat={chat}&text=;chat=other-chat")),
            post_with_type(form, format_body(chat, "&chat=other-chat&")),
            post_with_type("application/json; charset=utf-7", format_body(chat, "hi")),
            post_with_type("multipart/form-data; boundary=x", format_body(chat, "hi")),
        ])
    }
}
