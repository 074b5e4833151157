//! Submits messages with attachments in many chats, and sleeps in every download.

use std::time::Duration;

use guests::*;

guest! {
    fn listen(&self, _: Option<String>) -> Result<()> {
        let attachment = Attachment { reference: "file".into(), media_type: "image/png".into(), ..Attachment::default() };
        let create_entry = |index: usize| {
            let attachments = vec![attachment.clone(); 4];
            Entry::Message(Message { conversation_id: index.to_string(), attachments, ..create_message(index) })
        };
        inbox::receive(&Vec::from_iter((0..16).map(create_entry)), None).map(drop)
    }

    fn fetch_attachment(&self, _: &Attachment) -> Result<File> {
        std::thread::sleep(Duration::from_secs(1 << 30));
        Err(Error::failed("the download failed"))
    }
}
