//! Reports success without making a request.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        Ok(Delivery { message_ids: vec![message.key_for(0)], ..Delivery::default() })
    }
}
