//! The components that all runs of a listener share.

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{context_cache::ContextCache, file_budget::FileBudget};
use crate::{
    agent::{Observer, Registration, Tool, ToolCollision, ToolRegistry, create_channel_tools},
    approvals::{ApprovalPolicy, PendingApprovals},
    channels::ChannelRegistry,
    contract::ChannelName,
    dispatch::{ChannelOperation, Dispatcher},
    events::EventBus,
    model::ToolSpec,
    sessions::SessionRouting,
    store::Store,
    util::{Conditions, Shutdown},
};

pub(crate) struct RunServices {
    pub store: Store,
    pub dispatcher: Dispatcher,
    pub registry: Arc<ChannelRegistry>,
    pub events: Arc<EventBus>,
    pub shutdown: Shutdown,
    pub routing: SessionRouting,
    pub approval_policy: ApprovalPolicy,
    pub approvals: PendingApprovals,
    pub tools: ToolSet,
    pub contexts: ContextCache,
    pub file_budget: FileBudget,
    pub observer: Option<Observer>,
    pub agent_conditions: Conditions,
    /// The time until which each channel's failure notices wait, after one was not delivered.
    pub notice_retry_times: Mutex<HashMap<ChannelName, Instant>>,
}

impl RunServices {
    pub fn sanitize_for_log(&self, text: &str) -> String {
        self.dispatcher.secrets().sanitize_for_log(text)
    }
}

/// The tools that a listener offers.
pub(crate) struct ToolSet {
    /// Offered in every session. It includes the channel tools.
    common: ToolRegistry,
    /// Offered only for the operator's input, in a session that no chat owns.
    pub operator_only: ToolRegistry,
    channel_tools: Vec<Arc<dyn Tool>>,
}

impl ToolSet {
    /// The channel tools stay in `common` until the registration is dropped.
    pub fn new(common: ToolRegistry, dispatcher: &Dispatcher) -> Result<(Self, Registration), ToolCollision> {
        let channel_tools = create_channel_tools(dispatcher);
        let registration = common.register(channel_tools.clone())?;
        Ok((Self { common, operator_only: ToolRegistry::default(), channel_tools }, registration))
    }

    pub(super) fn list_specs(&self, is_operator: bool) -> Vec<ToolSpec> {
        let operator_tools = if is_operator { self.operator_only.list() } else { Vec::new() };
        self.common.list().iter().chain(&operator_tools).map(|tool| tool.spec().clone()).collect()
    }

    pub(super) fn find_tool(&self, name: &str, is_operator: bool) -> Option<Arc<dyn Tool>> {
        self.common.get(name).or_else(|| if is_operator { self.operator_only.get(name) } else { None })
    }

    /// Compares by identity, so that another tool with the same name gets none of a channel tool's exemptions.
    pub(super) fn get_channel_operation(&self, tool: &Arc<dyn Tool>) -> Option<ChannelOperation> {
        let index = self.channel_tools.iter().position(|channel_tool| Arc::ptr_eq(channel_tool, tool))?;
        Some(ChannelOperation::ALL[index])
    }
}
