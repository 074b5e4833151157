//! Puts another chat in the query, which some servers prefer to the body.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let url = format!("{}?chat=other-chat", format_post_url(&self.token));
        post_json(&url, &[], &format_body(&message.destination, "hi"))
    }
}
