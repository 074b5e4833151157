//! Allocates and writes memory without bound.

use guests::*;

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        loop {
            std::hint::black_box(vec![1u8; 1 << 20].leak());
        }
    }
}
