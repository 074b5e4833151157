//! Traps after the service has accepted the message.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        post_message(&self.token, &message.destination, "hi")?;
        std::process::abort()
    }
}
