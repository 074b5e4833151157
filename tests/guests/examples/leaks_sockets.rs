//! Opens WebSockets without closing them.

use guests::*;

guest! {
    fn action(&self, _: &Action) -> Result<Value> {
        loop {
            std::mem::forget(websocket::Socket::connect("wss://chat.test/socket")?);
        }
    }
}
