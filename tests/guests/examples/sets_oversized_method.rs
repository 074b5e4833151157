//! Tries to make the host store a 4 MiB method name for each request object.

use guests::*;
use wasip2::http::types::{Fields, Method, OutgoingRequest};

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        let method = Method::Other("A".repeat(4 << 20));
        loop {
            let request = OutgoingRequest::new(Fields::new());
            let _ = request.set_method(&method);
            std::mem::forget(request);
        }
    }
}
