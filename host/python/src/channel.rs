//! One sandboxed channel, with no database.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use chanbox::{
    Activity, Attachment, CallContext, ChannelName, Dispatcher, ExecutionEvent, JsonObject, Phase, Secret, Summary,
    config::ConnectorSource,
    sandbox::{self, Grant},
};
use pyo3::prelude::*;
use pyo3_async_runtimes::tokio::future_into_py;
use serde::Deserialize;
use serde_json::json;

use crate::{
    SANDBOX,
    convert::{PyOutbound, from_json, to_channel_error, to_file_fields, to_host_error, to_json},
    receiver::BatchReceiver,
};

/// A connector that has been parsed but not executed.
#[pyclass(frozen)]
pub struct Connector(Arc<sandbox::Connector>);

#[pymethods]
impl Connector {
    #[new]
    #[pyo3(signature = (source, sha256))]
    fn new(source: String, sha256: Option<&str>) -> PyResult<Self> {
        let sha256 = sha256.map(str::parse).transpose().map_err(to_host_error)?;
        let connector = ConnectorSource::from(source).read_pinned(Path::new(""), sha256.as_ref());
        Ok(Self(Arc::new(connector.map_err(to_host_error)?)))
    }

    fn get_descriptor(&self) -> String {
        let manifest = self.0.manifest();
        let descriptor = manifest.descriptor();
        let actions = (descriptor.actions.iter()).map(
            |action| json!({"name": action.name, "description": action.description, "parameters": action.parameters}),
        );
        to_json(json!({
            "name": manifest.name,
            "description": descriptor.description,
            "capabilities": descriptor.capabilities,
            "actions": Vec::from_iter(actions),
            "typing_interval": descriptor.activity_interval.map(|interval| interval.as_secs_f64()),
        }))
    }

    /// Compiles the connector and validates the settings, without opening the channel.
    fn create_channel<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        config: &str,
        secrets: BTreeMap<String, String>,
        origins: BTreeMap<String, String>,
        limits: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        let name: ChannelName = name.parse().map_err(to_host_error)?;
        let secrets = secrets.into_iter().map(|(field, value)| (field, Secret::new(value))).collect();
        let grant =
            Grant { config: from_json("config", config)?, secrets, origins, limits: from_json("limits", limits)? };
        let connector = self.0.clone();
        future_into_py(py, async move {
            let channel = Arc::new(SANDBOX.channel(name, &connector, grant).await.map_err(to_host_error)?);
            let dispatcher = Dispatcher::default();
            dispatcher.add(channel.clone()).map_err(to_host_error)?;
            Ok(Channel { channel, dispatcher })
        })
    }
}

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Channel {
    channel: Arc<dyn chanbox::Channel>,
    dispatcher: Dispatcher,
}

/// A `chanbox.Notice`, whose arguments are not yet sanitized.
#[derive(Deserialize)]
struct Notice {
    phase: Phase,
    conversation_id: String,
    thread_id: String,
    session_id: String,
    run_id: String,
    activation_id: String,
    message_id: String,
    call_id: String,
    tool_name: String,
    tool_arguments: JsonObject,
    tool_failed: bool,
}

impl Channel {
    fn spawn_call<'py, T, F>(&self, py: Python<'py>, call: impl FnOnce(Self) -> F) -> PyResult<Bound<'py, PyAny>>
    where
        T: for<'any> IntoPyObject<'any> + Send + 'static,
        F: Future<Output = Result<T, chanbox::ChannelError>> + Send + 'static,
    {
        let call = call(self.clone());
        future_into_py(py, async { call.await.map_err(to_channel_error) })
    }
}

#[pymethods]
impl Channel {
    fn open<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.spawn_call(py, |this| async move { this.channel.open().await })
    }

    fn close<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.spawn_call(py, |this| async move {
            this.channel.close().await;
            Ok(())
        })
    }

    #[pyo3(signature = (allow_from, cursor))]
    fn listen(&self, allow_from: Vec<String>, cursor: Option<String>) -> BatchReceiver {
        BatchReceiver::start(self.channel.clone(), allow_from.into_iter().collect(), cursor)
    }

    fn send<'py>(&self, py: Python<'py>, message: PyOutbound) -> PyResult<Bound<'py, PyAny>> {
        self.spawn_call(py, |this| async move {
            this.dispatcher
                .send(this.channel.name().as_str(), message.into(), &CallContext::default())
                .await
                .map(to_json)
        })
    }

    fn call_action<'py>(&self, py: Python<'py>, name: String, arguments: &str) -> PyResult<Bound<'py, PyAny>> {
        let arguments = from_json("arguments", arguments)?;
        self.spawn_call(py, |this| async move {
            let context = CallContext::default();
            this.dispatcher.action(this.channel.name().as_str(), &name, arguments, &context).await.map(to_json)
        })
    }

    fn fetch_attachment<'py>(&self, py: Python<'py>, attachment: &str, max_bytes: u64) -> PyResult<Bound<'py, PyAny>> {
        let attachment: Attachment = from_json("attachment", attachment)?;
        self.spawn_call(py, |this| async move {
            this.channel.fetch_attachment(&attachment, max_bytes).await.map(to_file_fields)
        })
    }

    fn set_typing<'py>(
        &self,
        py: Python<'py>,
        conversation_id: String,
        thread_id: String,
        active: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let activity = Activity { conversation_id, thread_id, active, ..Activity::default() };
        self.spawn_call(py, |this| async move { this.channel.activity(&activity).await })
    }

    fn send_notice<'py>(&self, py: Python<'py>, notice: &str) -> PyResult<Bound<'py, PyAny>> {
        let notice: Notice = from_json("notice", notice)?;
        let guard = self.dispatcher.guard();
        let event = ExecutionEvent {
            phase: notice.phase,
            conversation_id: notice.conversation_id,
            thread_id: notice.thread_id,
            session_id: notice.session_id,
            run_id: notice.run_id,
            activation_id: notice.activation_id,
            message_id: notice.message_id,
            call_id: guard.mask_str(&notice.call_id).into_owned(),
            tool_name: guard.mask_str(&notice.tool_name).into_owned(),
            tool_arguments: Summary::new(&notice.tool_arguments, &guard),
            tool_failed: notice.tool_failed,
            approval_id: String::new(),
            notice: None,
        };
        self.spawn_call(py, |this| async move { this.channel.on_event(&event).await })
    }
}
