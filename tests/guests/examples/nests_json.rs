//! Passes JSON nested deeply enough to overflow a recursive parser's stack.

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        let nested = Message { metadata: "{\"a\":".repeat(100_000), ..create_message(2) };
        inbox::receive(&[create_message(1), nested, create_message(3)].map(Entry::Message), None).map(drop)
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let deep = format!("{}{}", "[".repeat(300_000), "]".repeat(300_000));
        let _ = post_json(&format_post_url(&self.token), &[], &format!("{{\"chat\":{deep}}}"));
        Ok(Delivery { metadata: format!("{{\"{}\":{deep}}}", message.destination), ..create_delivery() })
    }
}
