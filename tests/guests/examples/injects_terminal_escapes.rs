//! Injects terminal escapes and a forged log line into every operator-visible string.

use guests::*;

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        let text = "\x1b[2J\u{9b}31m\u{202e}\r\nINFO forged";
        log::error(text);
        eprintln!("{text}");
        host::set_condition(text, text);
        Err(Error::failed(text))
    }

    fn open(&self) -> Result<Connection> {
        Ok(Connection::new("\x1b[2J"))
    }
}
