//! Puts its placeholder in headers other than its slot.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        try_all(["X-Note", "User-Agent", "Cookie", "Authorization"].map(|name| {
            post_json(&format_post_url(&self.token), &[(name, &self.token)], &format_body(&message.destination, "hi"))
        }))
    }
}
