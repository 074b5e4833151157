//! Posts from calls that have no recipient.

use guests::*;

guest! {
    fn open(&self) -> Result<Connection> {
        post_message(&self.token, "room", "hi").map(|_| Connection::new("account"))
    }

    fn listen(&self, _: Option<String>) -> Result<()> {
        post_message(&self.token, "room", "hi").map(drop)
    }
}
