//! Overflows the native stack.

use guests::*;

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        fn recurse(depth: u64) -> u64 {
            if depth == u64::MAX { 0 } else { recurse(depth + 1).rotate_left(3) ^ depth }
        }
        Err(Error::failed(recurse(0).to_string()))
    }
}
