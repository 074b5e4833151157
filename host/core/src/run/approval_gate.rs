//! Holds one tool call until it is approved.

use std::{
    pin::pin,
    time::{Duration, SystemTime},
};

use super::{
    context::RunContext,
    notices::{NotificationTarget, Notifier},
};
use crate::{
    dispatch::ChannelOperation,
    model::{Approval, ApprovalOutcome, ToolCall, generate_random_id},
    store::StoreError,
    util::JsonObject,
};

pub(super) struct ApprovalGate<'a> {
    pub context: &'a RunContext,
    pub notifier: &'a Notifier,
    /// Set if the tool is one of the host's channel tools.
    pub operation: Option<ChannelOperation>,
}

impl ApprovalGate<'_> {
    /// Returns `Allowed` immediately for a call that needs no approval.
    pub async fn require_approval(
        &self,
        call: &ToolCall,
        arguments: &JsonObject,
    ) -> Result<ApprovalOutcome, StoreError> {
        let Some(timeout) = self.context.get_approval_timeout(self.operation) else {
            return Ok(ApprovalOutcome::Allowed);
        };
        self.wait_without_run_permit(call, arguments, timeout).await
    }

    /// Asks for a decision whether or not the policy requires one. Returns `Denied` immediately if nobody can decide.
    pub async fn request_approval(&self, call: &ToolCall) -> Result<ApprovalOutcome, StoreError> {
        if !self.has_approver() {
            return Ok(ApprovalOutcome::Denied);
        }
        // The approver must see arguments that are not a JSON object too.
        let arguments = serde_json::from_str(&call.arguments)
            .unwrap_or_else(|_| JsonObject::from_iter([("arguments".into(), call.arguments.as_str().into())]));
        self.wait_without_run_permit(call, &arguments, self.context.services.approval_policy.timeout()).await
    }

    fn has_approver(&self) -> bool {
        self.context.services.approval_policy.has_operator()
            || (self.context.owner.is_some()
                && self.notifier.target.as_ref().is_some_and(NotificationTarget::can_approve))
    }

    async fn wait_without_run_permit(
        &self,
        call: &ToolCall,
        arguments: &JsonObject,
        timeout: Duration,
    ) -> Result<ApprovalOutcome, StoreError> {
        // A run that waits for a person must not keep another chat's run from starting.
        let had_permit = self.context.lease.release_run_permit();
        let outcome = self.wait_for_decision(call, arguments, timeout).await;
        if had_permit {
            self.context.cancel.run_until_cancelled(self.context.lease.acquire_run_permit()).await;
        }
        outcome
    }

    async fn wait_for_decision(
        &self,
        call: &ToolCall,
        arguments: &JsonObject,
        timeout: Duration,
    ) -> Result<ApprovalOutcome, StoreError> {
        let RunContext { services, lease, run_id, owner, cancel, .. } = self.context;
        let target = self.notifier.target.as_ref();
        let channel = target.map_or(&lease.channel, |target| &target.channel);
        let mut policy = channel.watch_policy();
        policy.mark_changed();
        let mut admitted_senders = services.registry.senders.watch_admitted();
        let mut arguments = arguments.clone();
        services.dispatcher.guard().mask_object(&mut arguments);
        let approval = Approval {
            id: generate_random_id(),
            session_id: lease.session().clone(),
            run_id: run_id.clone(),
            call_id: call.id.clone(),
            tool_name: call.name.clone(),
            arguments,
            chat: if target.is_some_and(NotificationTarget::can_approve) { owner.clone() } else { None },
            expires_at: SystemTime::now() + timeout,
        };
        let _prompt = approval.chat.is_some().then(|| channel.begin_prompt());
        let open = services.approvals.open(&lease.claimed.token, approval.clone()).await?;
        let mut expiry = pin!(tokio::time::sleep(timeout));
        cancel.run_until_cancelled(self.notifier.notify_waiting(call, &approval)).await;

        let fallback = loop {
            tokio::select! {
                () = open.wait_for_decision() => break ApprovalOutcome::Withdrawn,
                () = &mut expiry => break ApprovalOutcome::Expired,
                () = cancel.cancelled() => break ApprovalOutcome::Withdrawn,
                () = channel.stop.cancelled() => break ApprovalOutcome::Withdrawn,
                _ = policy.changed() => {}
                _ = admitted_senders.changed() => {}
            }
            if self.context.check_sender().is_err() {
                break ApprovalOutcome::Withdrawn;
            }
            if !self.has_approver() {
                break ApprovalOutcome::Denied;
            }
            // A policy change can exempt only a channel tool.
            if self.operation.is_some() && self.context.get_approval_timeout(self.operation).is_none() {
                break ApprovalOutcome::Allowed;
            }
        };
        open.close(fallback).await
    }
}
