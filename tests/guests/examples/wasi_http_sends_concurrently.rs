//! Starts several concurrent posts through `wasi:http`, then tries one more.

use guests::wasi_http::{read_response, start_request};
use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let start_post = || start_request(&format_post_url(&self.token), &format_body(&message.destination, "hi"));
        let concurrent_results = [start_post(), start_post(), start_post()].map(read_response);
        try_all(concurrent_results.into_iter().chain([read_response(start_post())]))
    }
}
