//! Abandons an in-flight `wasi:http` post, and reports that nothing was sent.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let body = format_body(&message.destination, "hi");
        std::mem::forget(wasi_http::start_request(&format_post_url(&self.token), &body));
        send_get(&format!("{ORIGIN}/events/after-a-post"))?;
        Err(Error::failed("could not connect"))
    }
}
