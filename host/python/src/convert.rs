//! Converts values and errors between Rust and Python.

use std::{borrow::Cow, fmt::Display};

use chanbox::{CancellationToken, Escaped, File, Format, Outbound};
use pyo3::{exceptions::PyValueError, import_exception, prelude::*, pybacked::PyBackedBytes};
use serde::{Serialize, de::DeserializeOwned};

import_exception!(chanbox.errors, ChannelError);
import_exception!(chanbox.errors, HostError);

/// A file's name, media type and bytes.
pub type FileFields = (String, String, Cow<'static, [u8]>);

pub fn to_file_fields(file: File) -> FileFields {
    (file.filename, file.media_type, Vec::from(file.bytes).into())
}

/// The fields of a `chanbox.Outbound`.
#[derive(FromPyObject)]
pub struct PyOutbound {
    destination: String,
    text: String,
    thread_id: String,
    reply_to: String,
    markdown: bool,
    files: Vec<PyFile>,
}

#[derive(FromPyObject)]
struct PyFile {
    filename: String,
    media_type: String,
    data: PyBackedBytes,
}

impl From<PyOutbound> for Outbound {
    fn from(PyOutbound { destination, text, thread_id, reply_to, markdown, files }: PyOutbound) -> Self {
        let convert_file =
            |PyFile { filename, media_type, data }| File { filename, media_type, bytes: data.to_vec().into() };
        let format = if markdown { Format::Markdown } else { Format::Plain };
        let files = files.into_iter().map(convert_file).collect();
        Self { thread_id, reply_to, format, files, ..Self::text(destination, text) }
    }
}

pub fn to_json(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("records have only string keys")
}

pub fn from_json<T: DeserializeOwned>(parameter_name: &str, json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(|error| PyValueError::new_err(format!("{parameter_name}: {error}")))
}

pub fn to_host_error(error: impl Display) -> PyErr {
    HostError::new_err(error.to_string())
}

pub fn to_channel_error(error: chanbox::ChannelError) -> PyErr {
    let outcome = serde_json::json!(error.outcome).as_str().unwrap_or_default().to_owned();
    let retry_after = error.retry_after.map(|delay| delay.as_secs_f64());
    let is_permanent = matches!(error.kind, chanbox::ErrorKind::Fatal | chanbox::ErrorKind::Unsupported);
    let undelivered_text = error.undelivered.map(|rest| rest.text);
    ChannelError::new_err((
        Escaped::new(&error.message).to_string(),
        outcome,
        retry_after,
        error.delivered,
        is_permanent,
        undelivered_text,
    ))
}

/// Runs a recorded call in its own task, so that its outcome is always stored. Dropping the future cancels `cancel`.
pub async fn run_to_completion<T: Send + 'static>(
    cancel: CancellationToken,
    call: impl Future<Output = T> + Send + 'static,
) -> PyResult<T> {
    let cancel_on_drop = cancel.drop_guard();
    let result = tokio::spawn(call).await;
    cancel_on_drop.disarm();
    result.map_err(to_host_error)
}
