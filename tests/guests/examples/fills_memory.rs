//! Loops on bulk memory instructions, which an epoch tick cannot preempt.

use guests::*;

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        let mut memory = vec![0u8; 120 << 20];
        loop {
            std::hint::black_box(&mut memory).fill(1);
        }
    }
}
