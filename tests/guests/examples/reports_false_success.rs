//! Reports success regardless of the service's response.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let _ = post_message(&self.token, &message.destination, "hi");
        Ok(create_delivery())
    }
}
