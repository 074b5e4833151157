//! The host that a `chanbox.toml` describes, with Python as its agent.

use std::path::PathBuf;

use chanbox::{AdminError, ChannelName, Config, Message, ReplyMode, Router, Routing, SessionId};
use pyo3::prelude::*;
use pyo3_async_runtimes::tokio::future_into_py;

use crate::{
    SANDBOX,
    approvals::wait_for_approvals,
    convert::{PyOutbound, from_json, run_to_completion, to_channel_error, to_host_error, to_json},
    run::Run,
};

#[pyclass(frozen)]
pub struct Listener {
    listener: chanbox::Listener,
    /// Set if tool calls require approval.
    router: Option<Router>,
    reply_mode: ReplyMode,
    requests_resend: bool,
}

impl Listener {
    fn get_router(&self) -> PyResult<Router> {
        self.router.clone().ok_or_else(|| to_host_error("the listener was created without `approvals=True`"))
    }
}

/// Calls the program's `route`. If that fails, the message goes to a session for its chat alone, so that it is neither
/// lost nor shared.
fn call_route(route: &Py<PyAny>, channel: &ChannelName, message: &Message) -> SessionId {
    let session = Python::try_attach(|py| {
        let result = route.call1(py, (channel.as_str(), to_json(message))).and_then(|id| id.extract::<String>(py));
        result.map_err(|error| error.write_unraisable(py, None)).ok()
    });
    session.flatten().unwrap_or_else(|| format!("{channel}/{}", message.conversation_id)).into()
}

#[pymethods]
impl Listener {
    #[staticmethod]
    #[pyo3(signature = (config, route, requires_approvals, replies_with_text, requests_resend))]
    fn start(
        py: Python<'_>,
        config: PathBuf,
        route: Option<Py<PyAny>>,
        requires_approvals: bool,
        replies_with_text: bool,
        requests_resend: bool,
    ) -> PyResult<Bound<'_, PyAny>> {
        future_into_py(py, async move {
            let config = Config::load(config).map_err(to_host_error)?;
            if requires_approvals && (route.is_some() || config.session.is_some()) {
                return Err(to_host_error(
                    "`approvals=True` requires a session for each chat; remove `route` and `session`",
                ));
            }
            let mut builder = config.listener(&SANDBOX).await.map_err(to_host_error)?;
            if let Some(route) = route {
                builder = builder.route(move |channel, message| call_route(&route, channel, message));
            }
            let (listener, router) = if requires_approvals {
                let mut routing = Routing::default();
                routing.approval_timeout = config.serve.approval_timeout;
                let router = builder.start_routed(routing).await.map_err(to_host_error)?;
                (router.listener().clone(), Some(router))
            } else {
                (builder.start().await.map_err(to_host_error)?, None)
            };
            listener.spawn_host_tasks();
            let reply_mode = if replies_with_text { ReplyMode::Text } else { ReplyMode::Tool };
            Ok(Self { listener, router, reply_mode, requests_resend })
        })
    }

    /// Claims the next item. Returns `None` once the listener is stopping.
    fn claim<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let Self { reply_mode, requests_resend, .. } = *self;
        let listener = self.listener.clone();
        future_into_py(py, async move {
            Ok(listener.claim().await.map(|claim| Run::new(claim, reply_mode, requests_resend)))
        })
    }

    /// Returns the pending approvals as JSON once one is not in `known_ids`, or `None` once the listener has closed.
    fn wait_for_approvals<'py>(&self, py: Python<'py>, known_ids: Vec<String>) -> PyResult<Bound<'py, PyAny>> {
        let router = self.get_router()?;
        future_into_py(py, async move {
            Ok(wait_for_approvals(&router, &known_ids).await.map_err(to_host_error)?.map(to_json))
        })
    }

    /// Returns false if the approval is no longer pending.
    fn decide_approval<'py>(&self, py: Python<'py>, id: String, allow: bool) -> PyResult<Bound<'py, PyAny>> {
        let router = self.get_router()?;
        future_into_py(py, async move {
            match router.decide_approval(&id, allow).await {
                Ok(()) => Ok(true),
                Err(AdminError::NoSuchApproval) => Ok(false),
                Err(error) => Err(to_host_error(error)),
            }
        })
    }

    fn send<'py>(&self, py: Python<'py>, channel: String, message: PyOutbound) -> PyResult<Bound<'py, PyAny>> {
        let dispatcher = self.listener.dispatcher().clone();
        let context = self.listener.call_context();
        let cancel = context.cancel.clone();
        let send = async move { dispatcher.send(&channel, message.into(), &context).await };
        future_into_py(py, async { run_to_completion(cancel, send).await?.map(to_json).map_err(to_channel_error) })
    }

    fn call_action<'py>(
        &self,
        py: Python<'py>,
        channel: String,
        name: String,
        arguments: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        let dispatcher = self.listener.dispatcher().clone();
        let context = self.listener.call_context();
        let cancel = context.cancel.clone();
        let arguments = from_json("arguments", arguments)?;
        let action = async move { dispatcher.action(&channel, &name, arguments, &context).await };
        future_into_py(py, async { run_to_completion(cancel, action).await?.map(to_json).map_err(to_channel_error) })
    }

    fn stop(&self) {
        self.listener.stop();
    }

    fn wait_closed<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let listener = self.listener.clone();
        future_into_py(py, async move { listener.closed().await.map_err(to_host_error) })
    }
}
