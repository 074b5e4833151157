//! Returns JSON whose parsed form is far larger than its text.

use guests::*;

guest! {
    fn action(&self, _: &Action) -> Result<Value> {
        Ok(json!({ "filler": vec![0; 1_000_000] }))
    }
}
