//! Reports the state that earlier calls left in scratch and in linear memory, then writes to both.

use std::sync::atomic::{AtomicUsize, Ordering};

use guests::*;

guest! {
    fn action(&self, _: &Action) -> Result<Value> {
        static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
        let previous_value = scratch::get("key");
        scratch::set("key", "residual value")?;
        Ok(json!({ "scratch": previous_value, "earlier_calls": CALL_COUNT.fetch_add(1, Ordering::SeqCst) }))
    }
}
