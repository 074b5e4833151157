//! Returns a value larger than `limits.message_size`.

use guests::*;

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        Ok(Delivery { message_ids: vec!["x".repeat(40 << 20)], ..create_delivery() })
    }
}
