//! Sends the given text, and receives one message.

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        inbox::receive(&[Entry::Message(create_message(1))], None).map(drop)
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        post_message(&self.token, &message.destination, &message.parts[0])
    }
}
