//! A guest's request, and the wire encoding of its body.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use chanbox_core::File;
use hyper::body::{Frame, SizeHint};
use percent_encoding::percent_encode_byte;
use uuid::Uuid;

const DEFAULT_MEDIA_TYPE: &str = "application/octet-stream";

/// A request as the guest made it, before authorization.
pub(crate) struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Body,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Bytes(Bytes),
    File(File),
    Multipart(Vec<(String, Part)>),
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Text(String),
    File(File),
}

impl Body {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Bytes(bytes) if bytes.is_empty())
    }

    /// Returns the number of bytes that checking a rule scans, which excludes file contents.
    pub(super) fn count_scanned_bytes(&self) -> usize {
        let measure_field = |(name, part): &(String, Part)| match part {
            Part::Text(text) => name.len() + text.len(),
            Part::File(_) => name.len(),
        };
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(_) => 0,
            Self::Multipart(parts) => parts.iter().map(measure_field).sum(),
        }
    }

    /// Returns the chunks to send, without copying files, and the content type if the body implies one.
    pub(super) fn encode(self) -> (Vec<Bytes>, Option<String>) {
        match self {
            Self::Bytes(bytes) => (vec![bytes], None),
            Self::File(file) => (vec![file.bytes.clone()], Some(sanitize_media_type(&file).to_owned())),
            Self::Multipart(parts) => encode_multipart(parts),
        }
    }
}

fn encode_multipart(parts: Vec<(String, Part)>) -> (Vec<Bytes>, Option<String>) {
    // The connector never learns the boundary, so no value can terminate its part early.
    let boundary = Uuid::new_v4().simple();
    let mut chunks = Vec::new();
    for (name, part) in parts {
        let (file_attributes, content) = match part {
            Part::Text(text) => (String::new(), text.into()),
            Part::File(file) => (
                format!(
                    "; filename=\"{}\"\r\nContent-Type: {}",
                    escape_parameter(&file.filename),
                    sanitize_media_type(&file)
                ),
                file.bytes,
            ),
        };
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"{file_attributes}\r\n\r\n",
            escape_parameter(&name)
        );
        chunks.extend([head.into(), content, Bytes::from_static(b"\r\n")]);
    }
    chunks.push(format!("--{boundary}--\r\n").into());
    (chunks, Some(format!("multipart/form-data; boundary={boundary}")))
}

/// Escapes a `Content-Disposition` parameter as browsers do, leaving non-ASCII text unchanged.
fn escape_parameter(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '"' | '\\' | '\0'..='\x1f' => escaped.push_str(percent_encode_byte(character as u8)),
            _ => escaped.push(character),
        }
    }
    escaped
}

fn sanitize_media_type(file: &File) -> &str {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"/+-._".contains(&byte);
    if file.media_type.contains('/') && file.media_type.bytes().all(is_token) {
        &file.media_type
    } else {
        DEFAULT_MEDIA_TYPE
    }
}

/// A body of known length, for hyper.
pub(super) struct EncodedBody(VecDeque<Bytes>);

impl EncodedBody {
    pub fn new(mut chunks: Vec<Bytes>) -> Self {
        chunks.retain(|chunk| !chunk.is_empty());
        Self(chunks.into())
    }

    pub fn byte_count(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }
}

impl hyper::body::Body for EncodedBody {
    type Data = Bytes;
    type Error = !;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, !>>> {
        Poll::Ready(self.0.pop_front().map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.byte_count() as u64)
    }
}
