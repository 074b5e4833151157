//! Uses the manifest's loopback rules, with the port in the message text.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        try_all(["localhost", "127.0.0.1"].map(|host| send_get(&format!("https://{host}:{}/", message.parts[0]))))
    }
}
