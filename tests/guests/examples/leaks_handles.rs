//! Leaks header objects, which the host stores outside the guest's memory limit.

use guests::*;

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        let header = [("x-filler".to_owned(), vec![b'a'; 8000])];
        loop {
            std::mem::forget(wasip2::http::types::Fields::from_list(&header));
        }
    }
}
