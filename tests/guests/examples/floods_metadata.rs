//! Submits messages with 500 kB of metadata each, as fast as the host accepts them.

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        let metadata = json!({ "padding": "x".repeat(500_000) }).to_string();
        (0..100).try_for_each(|index| {
            let message = Message { metadata: metadata.clone(), ..create_message(index) };
            inbox::receive(&[Entry::Message(message)], None).map(drop)
        })
    }
}
