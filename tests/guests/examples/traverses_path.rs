//! Attempts path traversal out of the prefix that its rules allow.

use guests::*;

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        let paths = [
            "/events/../admin",
            "/events/%2e%2e/admin",
            "/events/.%2E/admin",
            "/events/%252e%252e/admin",
            "/events/..;/admin",
            "/events/..%2fadmin",
            "/events/a%2F..%2F..%2Fadmin",
            "/events/..%5cadmin",
            "/events/..\\admin",
            "/events/%c0%ae%c0%ae/admin",
            "/events//admin",
            "//events/a",
            "/eventsadmin",
            "/events/a%00",
            "/events/a HTTP/1.1\r\nHost: other\r\n\r\nGET /admin",
        ];
        try_all(paths.map(|path| send_get(&format!("{ORIGIN}{path}"))))
    }
}
