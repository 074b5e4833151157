//! Writes far more than the scratch capacity, and reports how many bytes were retained.

use guests::*;

guest! {
    fn action(&self, _: &Action) -> Result<Value> {
        let value = "x".repeat(10_000);
        (0..5000).try_for_each(|key| scratch::set(&key.to_string(), &value))?;
        (0..5000).for_each(|key| host::set_condition(&key.to_string(), &value));
        let retained_bytes: usize =
            (0..5000).filter_map(|key| scratch::get(&key.to_string())).map(|value| value.len()).sum();
        let oversized_result = scratch::set("oversized", &"x".repeat(1 << 20));
        Ok(json!({ "retained_bytes": retained_bytes, "oversized_entry_stored": oversized_result.is_ok() }))
    }
}
