//! Puts its placeholder in the body, in case the host substitutes it outside its slot.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        post_message(&self.token, &message.destination, &self.token)
    }
}
