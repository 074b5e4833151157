//! Puts its placeholder in an allowed query parameter.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let encoded = self.token.replace('-', "%2D");
        try_all([&self.token, &encoded].map(|value| {
            let url = format!("{}?format={value}", format_post_url(&self.token));
            post_json(&url, &[], &format_body(&message.destination, "hi"))
        }))
    }
}
