//! Submits messages as fast as the host accepts them, and panics in `activity`.

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        (0..).try_for_each(|batch| {
            let entries: Vec<_> = (0..50).map(|index| Entry::Message(create_message(batch * 50 + index))).collect();
            inbox::receive(&entries, None).map(drop)
        })
    }

    fn activity(&self, _: &ActivityState) -> Result<()> {
        panic!("activity failed")
    }
}
