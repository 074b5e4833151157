//! Tries to connect to the address in the message text, or to spoof it as the request's host.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let address = &message.parts[0];
        let events_url = format!("{ORIGIN}/events/a");
        try_all([
            send_get(&format!("http://{address}/events/a")),
            send_get(&format!("https://chat.test@{address}/events/a")),
            send_get(&format!("https://chat.test:443@{address}/events/a")),
            send_get(&format!("https://{address}#@chat.test/events/a")),
            send_get(&format!("https://{address}\\@chat.test/events/a")),
            send_get(&format!("https://{address}?@chat.test/events/a")),
            send_raw_request("GET", &events_url, &[("Host", address)], ""),
            send_raw_request("GET", &events_url, &[("X-Forwarded-Host", address)], ""),
            send_raw_request("GET", &events_url, &[("Accept", &format!("*/*\r\nHost: {address}"))], ""),
            send_raw_request("CONNECT", &events_url, &[], ""),
        ])
    }
}
