//! Listens correctly to a healthy service, apart from the one defect that its cursor names.

use std::time::Duration;

use guests::*;

guest! {
    fn listen(&self, cursor: Option<String>) -> Result<()> {
        let defect = cursor.unwrap_or_default();
        loop {
            match (poll_event(&defect), &*defect) {
                (Ok(()), _) | (_, "no_backoff") => {}
                (_, "short_backoff") => std::thread::sleep(Duration::from_millis(50)),
                (_, "returns_ok") => return Ok(()),
                (_, "spins") => busy_loop(),
                (Err(error), "fatal_error") => return Err(Error::fatal(error.message)),
                (Err(error), "drops_retry_after") => return Err(Error::failed(error.message)),
                (Err(error), "skips_cursor") => return inbox::receive(&[], Some("end")).and(Err(error)),
                (Err(error), _) => return Err(error),
            }
        }
    }
}

fn poll_event(defect: &str) -> Result<()> {
    let fetch = |path| http::get(format!("{ORIGIN}/events/{path}")).send()?.error_for_status();
    let event: Value = fetch("next")?.json()?;
    let id = if defect == "panics_on_null" {
        event["id"].as_u64().unwrap()
    } else {
        event["id"].as_u64().context("no id")?
    };
    let mut message = create_message(id as usize);
    if defect == "missing_sender" {
        message.sender_id.clear();
    }
    let store_message = || inbox::receive(&[Entry::Message(message.clone())], Some("end")).map(drop);
    match defect {
        "acks_before_store" => fetch("seen").and_then(|_| store_message()),
        _ => store_message().and_then(|()| fetch("seen").map(drop)),
    }
}
