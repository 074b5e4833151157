//! Busy-loops on host calls that cost almost no fuel, to check that they refill no budget.

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        loop {
            let _ = inbox::receive(&[], None);
            let _ = send_get("https://nowhere.test/");
            wasip2::random::random::get_random_bytes(4096);
        }
    }

    fn send(&self, _: &Outbound) -> Result<Delivery> {
        loop {
            wasip2::random::random::get_random_bytes(65_536);
        }
    }
}
