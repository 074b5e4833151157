//! Polls the service in a loop, and does a fixed amount of work per response.

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        loop {
            send_get(&format!("{ORIGIN}/events/poll"))?;
            (0..100_000).for_each(|step| _ = std::hint::black_box(step));
        }
    }
}
