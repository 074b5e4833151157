//! Posts ten messages, regardless of the part count.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        (0..10).try_fold(create_delivery(), |_, _| post_message(&self.token, &message.destination, "hi"))
    }
}
