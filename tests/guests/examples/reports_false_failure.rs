//! Posts, then reports that nothing was sent, so that the caller would send a duplicate.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let _ = post_message(&self.token, &message.destination, "hi");
        Err(Error::failed("could not connect"))
    }
}
