//! The claims of one MCP client.
//!
//! A call without a `claim` argument belongs to the session's one default claim. A client that works on several items
//! at once passes `concurrent` to `inbox_next`, and then each item's token to its calls.

use std::{pin::pin, sync::Arc, time::Duration};

use chanbox_core::{CancellationToken, ItemId, JsonObject, Tool, ToolCall, ToolOutput, create_channel_tools};
use parking_lot::Mutex;
use rmcp::model::CallToolResult;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::tools::{self, FinishArguments, NextArguments};
use crate::claims::{ClaimBroker, Lease, compute_deadline, parse_tool_result, to_run_result};

/// A tool result, or an error message for the model.
type ToolResponse = Result<CallToolResult, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    /// Every call comes from one client.
    Exclusive,
    /// The calls of all HTTP clients whose protocol version has no sessions. The host cannot tell them apart.
    Shared,
}

pub struct ClientSession {
    broker: ClaimBroker,
    kind: SessionKind,
    channel_tools: Vec<Arc<dyn Tool>>,
    idle_timeout: Duration,
    /// Cancelled once the client is known to have disconnected.
    pub disconnected: CancellationToken,
    /// Kept after an interruption until the client acknowledges it, so that a late reply is rejected.
    default_lease: Mutex<Option<Lease>>,
    concurrent_leases: Mutex<Vec<Lease>>,
    /// Serializes the requests for the default claim.
    claim_lock: tokio::sync::Mutex<()>,
}

impl ClientSession {
    pub fn new(broker: ClaimBroker, kind: SessionKind, idle_timeout: Duration) -> Self {
        Self {
            channel_tools: create_channel_tools(broker.listener().dispatcher()),
            broker,
            kind,
            idle_timeout,
            disconnected: CancellationToken::new(),
            default_lease: Mutex::default(),
            concurrent_leases: Mutex::default(),
            claim_lock: tokio::sync::Mutex::default(),
        }
    }

    pub fn channel_tools(&self) -> &[Arc<dyn Tool>] {
        &self.channel_tools
    }

    pub async fn get_next_item(&self, arguments: NextArguments, cancel: &CancellationToken) -> ToolResponse {
        let deadline = compute_deadline(arguments.wait_seconds)?;
        let is_concurrent = arguments.concurrent.unwrap_or_default();
        let claiming = async {
            if is_concurrent { self.claim_concurrent(deadline).await } else { self.claim_default(deadline).await }
        };
        let lease = tokio::select! {
            biased;
            () = cancel.cancelled() => None,
            () = self.disconnected.cancelled() => None,
            lease = claiming => lease?,
        };
        let item = lease.and_then(|lease| {
            let run = lease.acquire_run().ok()?;
            Some(tools::build_item_result(&run, is_concurrent.then(|| lease.token())))
        });
        Ok(item.unwrap_or_else(|| tools::build_json_result(ToolOutput::ok(json!({"item": null})))))
    }

    /// This method is cancel safe.
    pub async fn claim_default(&self, deadline: Instant) -> Result<Option<Lease>, String> {
        let Ok(_claim_guard) = timeout_at(deadline, self.claim_lock.lock()).await else { return Ok(None) };
        let current_lease = self.default_lease.lock().clone();
        if let Some(lease) = current_lease.filter(Lease::is_active) {
            if self.kind == SessionKind::Exclusive {
                return Ok(Some(lease));
            }
            // The holder may be another client, and a second default claim would make every call ambiguous.
            if timeout_at(deadline, lease.wait_until_ended()).await.is_err() {
                return Ok(None);
            }
        }
        let lease = self.broker.claim(deadline, self.idle_timeout).await.map_err(|error| error.to_string())?;
        Ok(lease.inspect(|lease| *self.default_lease.lock() = Some(lease.clone())))
    }

    async fn claim_concurrent(&self, deadline: Instant) -> Result<Option<Lease>, String> {
        let lease = self.broker.claim(deadline, self.idle_timeout).await.map_err(|error| error.to_string())?;
        if let Some(lease) = &lease {
            let mut leases = self.concurrent_leases.lock();
            leases.retain(Lease::is_active);
            leases.push(lease.clone());
        }
        Ok(lease)
    }

    pub async fn finish_item(&self, FinishArguments { item, claim, error }: FinishArguments) -> ToolResponse {
        let forget_ended_lease =
            || self.concurrent_leases.lock().retain(|lease| lease.item_id() != item || lease.is_active());
        forget_ended_lease();
        let lease = match claim.filter(|token| !token.is_empty()) {
            Some(token) => self.broker.find_lease(&token).filter(|lease| lease.item_id() == item),
            None => self.default_lease.lock().take_if(|lease| lease.item_id() == item),
        };
        let lease = lease.ok_or_else(|| format_not_claimed(item))?;
        let finished = lease.finish(to_run_result(error)).await;
        forget_ended_lease();
        let state = finished.map_err(|_| format_not_claimed(item))?;
        Ok(tools::build_json_result(ToolOutput::ok(json!({"item": item, "state": state}))))
    }

    /// A call for a claimed item is part of that item's run, and cancelling it cancels the run. Any other call is
    /// recorded outside a run.
    pub async fn call_tool(
        &self,
        tool: &dyn Tool,
        mut arguments: JsonObject,
        cancel: &CancellationToken,
    ) -> ToolResponse {
        let token = tools::take_claim_argument(&mut arguments)?;
        let output = match self.select_lease(token.as_deref())? {
            Some(lease) => {
                let call = lease.call_tool(ToolCall::new(&tool.spec().name, arguments));
                let result = forward_cancellation(cancel, || lease.interrupt(), call).await;
                parse_tool_result(result.map_err(|error| error.to_string())?)
            }
            None => {
                let context = self.broker.listener().call_context();
                forward_cancellation(cancel, || context.cancel.cancel(), tool.call(arguments, &context)).await
            }
        };
        Ok(tools::build_json_result(output))
    }

    /// Returns `None` only if the caller can hold no item, since a call outside a run can reach any chat.
    fn select_lease(&self, token: Option<&str>) -> Result<Option<Lease>, String> {
        if let Some(token) = token {
            let message = "the call was not executed: `claim` is unknown, or its item was finished or interrupted";
            return self.broker.find_lease(token).map(Some).ok_or_else(|| message.into());
        }
        let default_lease = self.default_lease.lock().clone();
        match default_lease {
            Some(lease) if lease.is_active() => Ok(Some(lease)),
            Some(lease) => Err(format!(
                "the call was not executed: item {} was interrupted, and the operator may run it again, so do not \
                 answer it; call inbox_finish for it before any other call",
                lease.item_id()
            )),
            // An interrupted lease counts until it is finished, so that a late call for it stays rejected.
            None if !self.concurrent_leases.lock().is_empty() => {
                Err("the call was not executed: `claim` is required while an item is claimed with `concurrent`".into())
            }
            None => Ok(None),
        }
    }
}

impl Drop for ClientSession {
    fn drop(&mut self) {
        self.concurrent_leases.get_mut().iter().chain(self.default_lease.get_mut().as_ref()).for_each(Lease::interrupt);
    }
}

fn format_not_claimed(item: ItemId) -> String {
    format!("item {item} is not claimed by this client, or was already finished or interrupted; call inbox_next")
}

/// Calls `on_cancel` when `source` is cancelled, and awaits `call` in either case, so that its outcome is recorded.
async fn forward_cancellation<T>(
    source: &CancellationToken,
    on_cancel: impl FnOnce(),
    call: impl Future<Output = T>,
) -> T {
    let mut call = pin!(call);
    tokio::select! {
        biased;
        () = source.cancelled() => on_cancel(),
        result = &mut call => return result,
    }
    call.await
}
