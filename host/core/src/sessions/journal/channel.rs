use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::{Journal, prepared::build_unauthorized_error};
use crate::{
    contract::{
        Attachment, Capability, Channel, ChannelError, ChannelName, ContentCapabilities, Delivery, Descriptor, File,
        Outbound, SendCapabilities,
    },
    dispatch::{Invocation, LocalDelivery},
    util::Escaped,
};

type FileCheck = Box<dyn Fn(&File) -> Result<(), String> + Send + Sync>;

/// A built-in channel, such as `builtin.web`, whose sends go to the [`Journal`].
///
/// Add it with [`Dispatcher::add_local`](crate::Dispatcher::add_local). Its one destination is the running session.
/// It does not listen, since the host admits its input.
pub struct LocalChannel {
    name: ChannelName,
    description: String,
    content: ContentCapabilities,
    journal: Journal,
    check_file: FileCheck,
}

impl LocalChannel {
    /// Creates a channel that accepts exactly what `content.send` declares.
    pub fn new(
        name: ChannelName,
        description: impl Into<String>,
        content: ContentCapabilities,
        journal: Journal,
    ) -> Self {
        Self { name, description: description.into(), content, journal, check_file: Box::new(|_| Ok(())) }
    }

    /// Rejects a whole message if `check` fails for any of its files, such as a wrong container.
    #[must_use]
    pub fn with_file_check(self, check: impl Fn(&File) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self { check_file: Box::new(check), ..self }
    }

    fn upload_types(&self) -> &[String] {
        self.content.receive.as_ref().map_or(&[], |receive| &receive.file_media_types)
    }

    fn send_capabilities(&self) -> SendCapabilities {
        self.content.send.clone().unwrap_or_default()
    }
}

#[async_trait]
impl LocalDelivery for LocalChannel {
    async fn deliver(&self, message: &Outbound, invocation: &Invocation) -> Result<Delivery, ChannelError> {
        let prepared = self.journal.prepare(invocation, &self.name, message, &self.send_capabilities())?;
        for file in &message.files {
            let reject = |reason| ChannelError::invalid(format!("`{}`: {reason}", Escaped::new(&file.filename)));
            (self.check_file)(file).map_err(reject)?;
        }
        Ok(prepared.commit().await?.to_delivery())
    }
}

#[async_trait]
impl Channel for LocalChannel {
    fn name(&self) -> &ChannelName {
        &self.name
    }

    fn descriptor(&self) -> Descriptor {
        let SendCapabilities { text, file_media_types, .. } = self.send_capabilities();
        let capabilities = [
            (Capability::SendText, text),
            (Capability::Markdown, text),
            (Capability::SendFiles, !file_media_types.is_empty()),
            (Capability::FetchAttachment, !self.upload_types().is_empty()),
        ];
        Descriptor {
            description: self.description.clone(),
            capabilities: capabilities
                .into_iter()
                .filter_map(|(capability, is_supported)| is_supported.then_some(capability))
                .collect(),
            content: Some(self.content.clone()),
            ..Descriptor::default()
        }
    }

    /// A direct call carries no authority.
    async fn send(&self, _: &Outbound, _: &CancellationToken) -> Result<Delivery, ChannelError> {
        Err(build_unauthorized_error())
    }

    /// The agent may have changed since the upload, so its type is checked again.
    async fn fetch_attachment(&self, attachment: &Attachment, _: u64) -> Result<File, ChannelError> {
        if !self.upload_types().contains(&attachment.media_type) {
            return Err(ChannelError::unsupported(&attachment.media_type));
        }
        let file = self.journal.store.read_upload(None, &attachment.reference).await;
        file.map_err(|error| ChannelError::failed(error.to_string()))
    }
}
