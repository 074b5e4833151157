//! Sleeps indefinitely, which consumes no fuel.

use std::time::Duration;

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        std::thread::sleep(Duration::from_secs(1 << 30));
        Ok(())
    }

    fn send(&self, _: &Outbound) -> Result<Delivery> {
        self.listen(None).map(|()| create_delivery())
    }
}
