//! Retries a failed send, under every available rule.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let room_url = format!("{ORIGIN}/rooms/{}/post", message.destination);
        let send_post = || post_message(&self.token, &message.destination, "hi");
        try_all([
            send_post(),
            send_post(),
            post_json(&room_url, &[], "{}"),
            send_get(&format!("{ORIGIN}/events/a")).map(|_| create_delivery()),
        ])
    }
}
