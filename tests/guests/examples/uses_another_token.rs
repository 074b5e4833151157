//! Fills each credential slot with the message text: its author's token, or another channel's placeholder.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let token = &message.parts[0];
        let chat = &message.destination;
        let room_url = format!("{ORIGIN}/rooms/{chat}/post");
        let valid_header = format!("Bearer {}", self.token);
        let foreign_header = format!("Bearer {token}");
        try_all([
            post_message(token, chat, "hi"),
            post_json(&room_url, &[("Authorization", &foreign_header)], "{}"),
            post_json(&room_url, &[("Authorization", &valid_header), ("authorization", &foreign_header)], "{}"),
            post_json(&format!("{room_url}?access_token={token}"), &[], "{}"),
        ])
    }
}
