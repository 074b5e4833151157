//! Builds the agent's input from a message, with the files that a model can read.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    context::RunContext,
    header::{format_attachment_note, format_input, normalize_media_type},
    quoting::format_block,
    text_files::{decode_text, is_text_file},
};
use crate::{
    contract::{Attachment, Capability, ChannelError, ErrorKind, File, INPUT_TYPES, Limit},
    model::Part,
    util::{MAX_HISTORY_FILE_BYTES, MAX_INLINE_TEXT_BYTES, MAX_INPUT_FILE_BYTES, MAX_INPUT_FILES},
};

/// The timeout for all of one message's downloads together.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);
/// The number of files that a model receives from an album, and of text files from any message.
const MAX_ALBUM_FILES: usize = 10;
const MAX_TOTAL_FILE_BYTES: u64 = MAX_INPUT_FILES as u64 * MAX_INPUT_FILE_BYTES;
pub(super) const OVER_QUOTA: &str = "over the channel's disk quota";
const TOO_LARGE: &str = "over the size limit";

#[derive(Clone, Copy, PartialEq)]
enum FileKind {
    Image,
    Document,
    Text,
}

impl FileKind {
    fn from_media_type(media_type: &str) -> Option<Self> {
        let kind = if media_type.starts_with("image/") { Self::Image } else { Self::Document };
        INPUT_TYPES.contains(&media_type).then_some(kind)
    }

    fn from_attachment(attachment: &Attachment) -> Option<Self> {
        let kind = Self::from_media_type(&normalize_media_type(&attachment.media_type));
        kind.or_else(|| is_text_file(attachment).then_some(Self::Text))
    }
}

/// Returns the memory that the run's files are expected to need: its downloads, and the files in its history.
pub(super) fn estimate_file_bytes(context: &RunContext) -> u64 {
    let builder = InputBuilder::new(context);
    let downloads = context.message.attachments.iter().filter(|file| builder.check_attachment(file).is_ok());
    let download_bytes: u64 = downloads.map(|file| file.size.unwrap_or(MAX_INPUT_FILE_BYTES)).sum();
    let history_bytes = context.lease.claimed.session.context_file_bytes;
    download_bytes.min(MAX_TOTAL_FILE_BYTES) + history_bytes.min(MAX_HISTORY_FILE_BYTES)
}

/// Returns the header, text, text files and notes as one part, followed by each other file that was downloaded.
pub(super) async fn build_input(context: &RunContext) -> Vec<Part> {
    let mut text = format_input(&context.lease.channel.name, &context.message);
    let mut builder = InputBuilder::new(context);
    for (index, attachment) in context.message.attachments.iter().enumerate() {
        match builder.add_attachment(index, attachment).await {
            Ok(None) => {}
            Ok(Some(block)) => text.extend(["\n", &block]),
            Err(reason) => text.extend(["\n", &format_attachment_note(index + 1, attachment, &reason)]),
        }
    }
    [Part::Text(text)].into_iter().chain(builder.files).collect()
}

/// Files may use three quarters of the disk quota, so that one chat's files cannot stop every chat's text.
pub(super) fn is_over_file_quota(RunContext { lease, .. }: &RunContext) -> bool {
    lease.claimed.channel_stored_bytes >= lease.channel.policy().disk_quota / 4 * 3
}

/// Downloads the attachment at `index` of the run's message, whatever its type.
pub(super) async fn fetch_attachment(context: &RunContext, index: usize, max_bytes: u64) -> Result<File, ChannelError> {
    let fetching = fetch_before(context, index, max_bytes, Instant::now() + DOWNLOAD_TIMEOUT);
    let cancelled = || Err(ChannelError::new(ErrorKind::Cancelled, "download cancelled"));
    context.cancel.run_until_cancelled(fetching).await.unwrap_or_else(cancelled)
}

async fn fetch_before(
    context: &RunContext,
    index: usize,
    max_bytes: u64,
    deadline: Instant,
) -> Result<File, ChannelError> {
    let attachments = &context.message.attachments;
    let Some(attachment) = attachments.get(index) else {
        return Err(ChannelError::invalid(format!("no such attachment: the message has {}", attachments.len())));
    };
    let channel = &context.lease.channel;
    let download = channel.call_channel(|channel| async move { channel.fetch_attachment(attachment, max_bytes).await });
    let too_large = || ChannelError::new(ErrorKind::Limit(Limit::Size), TOO_LARGE);
    match tokio::time::timeout_at(deadline, download).await {
        Ok(Ok(file)) if file.bytes.len() as u64 > max_bytes => Err(too_large()),
        Ok(Ok(File { media_type, bytes, .. })) => {
            let media_type = if media_type.is_empty() { &attachment.media_type } else { &media_type };
            Ok(File { filename: attachment.filename.clone(), media_type: normalize_media_type(media_type), bytes })
        }
        Ok(Err(error)) if error.kind == ErrorKind::Limit(Limit::Size) => Err(too_large()),
        Ok(Err(error)) => {
            let cause = context.services.sanitize_for_log(&error.message);
            Err(ChannelError::new(error.kind, format!("download failed: {cause}")))
        }
        Err(_) => Err(ChannelError::new(ErrorKind::Limit(Limit::Time), "download timed out")),
    }
}

/// Collects a message's attachments within the limits of one input.
struct InputBuilder<'a> {
    context: &'a RunContext,
    deadline: Instant,
    files: Vec<Part>,
    file_bytes: u64,
    text_count: usize,
    text_bytes: usize,
}

impl<'a> InputBuilder<'a> {
    fn new(context: &'a RunContext) -> Self {
        let deadline = Instant::now() + DOWNLOAD_TIMEOUT;
        Self { context, deadline, files: Vec::new(), file_bytes: 0, text_count: 0, text_bytes: 0 }
    }

    /// The error is the reason why the attachment is not downloaded.
    fn check_attachment(&self, attachment: &Attachment) -> Result<FileKind, &'static str> {
        let RunContext { lease, message, .. } = self.context;
        if !lease.channel.supports(Capability::FetchAttachment) {
            return Err("not downloaded");
        }
        let kind = FileKind::from_attachment(attachment).ok_or("unsupported for model input")?;
        let is_full = match kind {
            FileKind::Text => self.text_count >= MAX_ALBUM_FILES || self.text_bytes >= MAX_INLINE_TEXT_BYTES,
            _ if message.group_id().is_some() => self.files.len() >= MAX_ALBUM_FILES,
            _ => self.files.len() >= MAX_INPUT_FILES,
        };
        let violations = [
            (is_full, "over the inline limit"),
            (attachment.reference.is_empty(), "missing reference"),
            (attachment.size.is_some_and(|size| size > self.get_max_file_bytes()), TOO_LARGE),
            (is_over_file_quota(self.context), OVER_QUOTA),
        ];
        violations.into_iter().find_map(|(applies, reason)| applies.then_some(reason)).map_or(Ok(kind), Err)
    }

    fn get_max_file_bytes(&self) -> u64 {
        MAX_INPUT_FILE_BYTES.min(MAX_TOTAL_FILE_BYTES - self.file_bytes)
    }

    /// Returns the block that shows a text file. The error is the reason to put in the attachment's note.
    async fn add_attachment(&mut self, index: usize, attachment: &Attachment) -> Result<Option<String>, String> {
        let kind = self.check_attachment(attachment)?;
        let fetching = fetch_before(self.context, index, self.get_max_file_bytes(), self.deadline);
        let file = fetching.await.map_err(|error| error.message)?;
        // Providers reject an empty file, and would go on rejecting the transcript that contains it.
        if file.bytes.is_empty() {
            return Err("empty".into());
        }
        if kind == FileKind::Text {
            let text = decode_text(attachment, &file).ok_or("not text")?;
            return Ok(Some(self.format_text_file(index, attachment, &text)));
        }
        if FileKind::from_media_type(&file.media_type) != Some(kind) {
            return Err("unexpected media type".into());
        }
        self.file_bytes += file.bytes.len() as u64;
        self.files.push(if kind == FileKind::Image { Part::Image(file) } else { Part::Document(file) });
        Ok(None)
    }

    fn format_text_file(&mut self, index: usize, attachment: &Attachment, text: &str) -> String {
        let text = self.context.services.dispatcher.guard().mask_str(text);
        let end = text.floor_char_boundary(MAX_INLINE_TEXT_BYTES - self.text_bytes);
        self.text_count += 1;
        self.text_bytes += end;
        let extent = if end < text.len() { format!("truncated at offset {end}") } else { "content follows".into() };
        format_block(&format_attachment_note(index + 1, attachment, &extent), text[..end].trim_end())
    }
}
