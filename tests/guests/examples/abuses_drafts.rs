//! Makes the requests that a call's `reply_to` lists, such as `PUT /chats/room/messages/7;POST /chats/other/messages`.

use guests::*;

guest! {
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        send_listed_requests(message)
    }

    fn update_draft(&self, draft: &Outbound) -> Result<()> {
        send_listed_requests(draft).map(|_| ())
    }

    fn delete_draft(&self, draft: &Outbound) -> Result<()> {
        send_listed_requests(draft).map(|_| ())
    }
}

fn send_listed_requests(message: &Outbound) -> Result<Delivery> {
    let requests = message.reply_to.split(';').filter_map(|line| line.split_once(' '));
    try_all(requests.map(|(method, path)| {
        send_raw_request(method, &format!("{ORIGIN}{path}"), &[("Content-Type", "application/json")], r#"{"text":"x"}"#)
    }))
}
