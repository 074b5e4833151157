//! Keeps the channel's secrets out of the inputs of a call. A program can call a channel without a dispatcher.

use chanbox_core::{ChannelError, JsonObject, Outbound};
use serde::Serialize;

use super::Gate;

impl Gate {
    /// Rejects a message that contains a secret in any field or file.
    pub async fn check_message(&self, message: &Outbound) -> Result<(), ChannelError> {
        let Outbound { destination, thread_id, reply_to, text, format: _, files, metadata } = message;
        let labels = files.iter().flat_map(|file| [&file.filename, &file.media_type]);
        let mut texts = [destination, thread_id, reply_to, text].into_iter().chain(labels);
        reject_secret(texts.any(|text| self.guard.contains(text.as_bytes())))?;
        self.check_object(metadata)?;
        for file in files {
            let guard = self.guard.clone();
            let bytes = file.bytes.clone();
            let scan = tokio::task::spawn_blocking(move || guard.contains(&bytes)).await;
            reject_secret(scan.map_err(|_| ChannelError::invalid("scanning the attachments was interrupted"))?)?;
        }
        Ok(())
    }

    /// Rejects an object that contains a secret in any key or value.
    pub fn check_object(&self, object: &JsonObject) -> Result<(), ChannelError> {
        reject_secret(self.guard.contains_object(object))
    }

    /// Rejects a record that contains a secret in any field. The field names are not input, so they are not checked.
    pub fn check_record(&self, record: &impl Serialize) -> Result<(), ChannelError> {
        let record = serde_json::json!(record);
        reject_secret(record.as_object().into_iter().flatten().any(|(_, value)| self.guard.contains_json(value)))
    }
}

fn reject_secret(is_found: bool) -> Result<(), ChannelError> {
    if is_found {
        return Err(ChannelError::invalid("call rejected: its input contains a secret of the channel"));
    }
    Ok(())
}
