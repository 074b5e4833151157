//! The lifecycle of one claimed inbox item.

use std::sync::Arc;

use chanbox::{
    ActiveRun, AgentError, ApprovalOutcome, Claim, Part, ReplyMode, Run as _, RunEvent, ToolCall, ToolStep,
    deliver_final_text,
};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3_async_runtimes::tokio::future_into_py;
use serde_json::json;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::convert::{run_to_completion, to_file_fields, to_host_error, to_json};

#[pyclass(frozen)]
pub struct Run {
    /// The item's id, session, channel and message, as JSON.
    #[pyo3(get)]
    claim_json: String,
    claim: Mutex<Option<Claim>>,
    reply_mode: ReplyMode,
    requests_resend: bool,
    /// Calls hold a read lock, so `finish` waits for them.
    active: Arc<RwLock<Option<ActiveRun>>>,
}

impl Run {
    pub fn new(claim: Claim, reply_mode: ReplyMode, requests_resend: bool) -> Self {
        let (channel, message) = claim.message();
        let fields =
            json!({"item": claim.item(), "session_id": claim.session_id(), "channel": channel, "message": message});
        Self {
            claim_json: to_json(fields),
            claim: Mutex::new(Some(claim)),
            reply_mode,
            requests_resend,
            active: Arc::default(),
        }
    }

    fn get_active_run(&self) -> PyResult<OwnedRwLockReadGuard<Option<ActiveRun>, ActiveRun>> {
        let active = self.active.clone().try_read_owned().ok();
        let active = active.and_then(|active| OwnedRwLockReadGuard::try_map(active, Option::as_ref).ok());
        active.ok_or_else(|| to_host_error("the run has ended"))
    }
}

#[pymethods]
impl Run {
    /// Returns the texts, instructions and tools as JSON, and then the files.
    fn start<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let claim =
            self.claim.lock().take().ok_or_else(|| to_host_error("the claim was already started or released"))?;
        let start = claim.start_with(self.reply_mode, self.requests_resend);
        let active = self.active.clone();
        future_into_py(py, async move {
            let mut active = active.write().await;
            let run = active.insert(start.await);
            let mut texts = Vec::new();
            let mut files = Vec::new();
            for part in run.input() {
                match part {
                    Part::Text(text) => texts.push(text.as_str()),
                    Part::Image(file) | Part::Document(file) => files.push(to_file_fields(file.clone())),
                }
            }
            let fields = json!({"text": texts.join("\n"), "instructions": run.instructions(), "tools": run.tools()});
            Ok((to_json(fields), files))
        })
    }

    /// Requeues the item, unless its run has started.
    fn release(&self) {
        self.claim.lock().take();
    }

    /// Returns the result's text and whether it is an error. Cancelling the call cancels the run.
    fn call_tool<'py>(
        &self,
        py: Python<'py>,
        id: String,
        name: String,
        arguments: String,
    ) -> PyResult<Bound<'py, PyAny>> {
        let run = self.get_active_run()?;
        let cancel = run.cancellation().clone();
        let call = async move { run.call_tool(&ToolCall { id, name, arguments }).await };
        future_into_py(py, async {
            run_to_completion(cancel, call).await?.map(|result| (result.content, result.failed)).map_err(to_host_error)
        })
    }

    fn stream_text(&self, text: &str, replace: bool) -> PyResult<()> {
        let run = self.get_active_run()?;
        // A draft starts a task and its timers.
        let _runtime = pyo3_async_runtimes::tokio::get_runtime().enter();
        if replace {
            run.emit(RunEvent::TextDiscarded);
        }
        run.emit(RunEvent::Text(text));
        Ok(())
    }

    /// Returns false if the send was denied, or is kept for a resend.
    fn deliver_final_text<'py>(&self, py: Python<'py>, text: String) -> PyResult<Bound<'py, PyAny>> {
        let run = self.get_active_run()?;
        let cancel = run.cancellation().clone();
        let delivery = async move { deliver_final_text(&*run, &text).await };
        future_into_py(py, async { run_to_completion(cancel, delivery).await?.map_err(to_host_error) })
    }

    /// Returns true if the call was allowed. Cancelling the awaitable withdraws the request.
    fn request_approval<'py>(
        &self,
        py: Python<'py>,
        id: String,
        name: String,
        arguments: String,
    ) -> PyResult<Bound<'py, PyAny>> {
        let run = self.get_active_run()?;
        future_into_py(py, async move {
            let outcome = run.request_approval(&ToolCall { id, name, arguments }).await.map_err(to_host_error)?;
            Ok(outcome == ApprovalOutcome::Allowed)
        })
    }

    /// Resolves once the host has cancelled the run.
    fn wait_cancelled<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let cancel = self.get_active_run()?.cancellation().clone();
        future_into_py(py, async move {
            cancel.cancelled().await;
            Ok(())
        })
    }

    /// Sends a notice for a tool that Python executes. `failed` is `None` until the tool has returned.
    #[pyo3(signature = (id, name, arguments, failed))]
    fn send_tool_notice<'py>(
        &self,
        py: Python<'py>,
        id: String,
        name: String,
        arguments: String,
        failed: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let run = self.get_active_run()?;
        let step = failed.map_or(ToolStep::Requested, |failed| ToolStep::Completed { failed });
        future_into_py(py, async move {
            run.notify(&ToolCall { id, name, arguments }, step).await;
            Ok(())
        })
    }

    /// Ends the run with success, `error` or an interruption. It completes even if the awaitable is cancelled.
    #[pyo3(signature = (error, interrupted))]
    fn finish<'py>(&self, py: Python<'py>, error: Option<String>, interrupted: bool) -> PyResult<Bound<'py, PyAny>> {
        let active = self.active.clone();
        let finish_task = pyo3_async_runtimes::tokio::get_runtime().spawn(async move {
            let Some(run) = active.write().await.take() else { return };
            let result = error.map_or(Ok(()), |error| Err(AgentError::Failed(error)));
            // Python tools have side effects that the host does not see, so an interrupted run is never requeued.
            if !interrupted && (result.is_ok() || !run.cancellation().is_cancelled()) {
                run.finish(result).await;
            }
        });
        future_into_py(py, async { finish_task.await.map_err(to_host_error) })
    }
}
