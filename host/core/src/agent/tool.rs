//! Tools, and their registry.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;

use crate::{
    contract::{ChannelError, ErrorKind, Outcome},
    dispatch::{CallContext, ChannelOperation, Dispatcher},
    model::{ToolOutput, ToolSpec},
    util::{Escaped, JsonObject},
};

/// A function that an agent can call.
#[async_trait]
pub trait Tool: Send + Sync {
    /// The definition that the model receives.
    fn spec(&self) -> &ToolSpec;

    /// Return false to exempt the tool's calls from approval.
    fn requires_approval(&self) -> bool {
        true
    }

    /// Runs the tool once. The model's arguments are not validated. Return promptly once `context.cancel` fires.
    async fn call(&self, arguments: JsonObject, context: &CallContext) -> ToolOutput;
}

/// Wraps a function as a tool. If the run is cancelled, its future is dropped and the outcome is reported as unknown.
pub fn tool_fn<F>(spec: ToolSpec, call: impl Fn(JsonObject) -> F + Send + Sync + 'static) -> Arc<dyn Tool>
where
    F: Future<Output = ToolOutput> + Send,
{
    Arc::new(FnTool(spec, call))
}

struct FnTool<C>(ToolSpec, C);

#[async_trait]
impl<C, F> Tool for FnTool<C>
where
    C: Fn(JsonObject) -> F + Send + Sync,
    F: Future<Output = ToolOutput> + Send,
{
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(&self, arguments: JsonObject, context: &CallContext) -> ToolOutput {
        let cancelled = || ChannelError::new(ErrorKind::Cancelled, "cancelled").with_outcome(Outcome::Unknown).into();
        context.cancel.run_until_cancelled((self.1)(arguments)).await.unwrap_or_else(cancelled)
    }
}

/// Returns `channel_list`, `channel_send` and `channel_action` for the channels of `dispatcher`.
pub fn create_channel_tools(dispatcher: &Dispatcher) -> Vec<Arc<dyn Tool>> {
    let create_tool = |operation: ChannelOperation| -> Arc<dyn Tool> {
        Arc::new(ChannelTool { dispatcher: dispatcher.clone(), operation, spec: operation.build_spec() })
    };
    ChannelOperation::ALL.map(create_tool).into()
}

struct ChannelTool {
    dispatcher: Dispatcher,
    operation: ChannelOperation,
    spec: ToolSpec,
}

#[async_trait]
impl Tool for ChannelTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: JsonObject, context: &CallContext) -> ToolOutput {
        self.operation.call(&self.dispatcher, arguments, context).await
    }
}

/// The available tools, in the order of registration. Clones share one set.
#[derive(Clone, Default)]
pub struct ToolRegistry {
    tools: Arc<RwLock<Vec<Arc<dyn Tool>>>>,
}

/// A tool's name is taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a tool named `{}` is already registered", Escaped::truncated(.0, 64))]
pub struct ToolCollision(pub String);

/// Removes the tools that it registered when dropped, and leaves any that have replaced them.
#[must_use = "dropping a registration removes its tools"]
pub struct Registration {
    registry: ToolRegistry,
    tools: Vec<Arc<dyn Tool>>,
}

impl ToolRegistry {
    /// Creates a registry that contains `tools`.
    pub fn new(tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Result<Self, ToolCollision> {
        let registry = Self::default();
        registry.register(tools)?.tools.clear();
        Ok(registry)
    }

    /// Adds all of `tools`, or none if a name is taken.
    pub fn register(&self, tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Result<Registration, ToolCollision> {
        let tools: Vec<_> = tools.into_iter().collect();
        let mut registered = self.tools.write();
        for (index, tool) in tools.iter().enumerate() {
            let name = &tool.spec().name;
            if registered.iter().chain(&tools[..index]).any(|other| other.spec().name == *name) {
                return Err(ToolCollision(name.clone()));
            }
        }
        registered.extend(tools.iter().cloned());
        Ok(Registration { registry: self.clone(), tools })
    }

    /// Removes a tool, whoever registered it, so that another can use its name.
    pub fn remove(&self, name: &str) -> Option<Arc<dyn Tool>> {
        let mut tools = self.tools.write();
        let index = tools.iter().position(|tool| tool.spec().name == name)?;
        Some(tools.remove(index))
    }

    /// Returns the tool with that name.
    pub fn get(&self, name: &str) -> Option<Arc<dyn Tool>> {
        self.tools.read().iter().find(|tool| tool.spec().name == name).cloned()
    }

    /// Returns every tool.
    pub fn list(&self) -> Vec<Arc<dyn Tool>> {
        self.tools.read().clone()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.tools.write().retain(|tool| !self.tools.iter().any(|registered| Arc::ptr_eq(registered, tool)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collision_registers_nothing() {
        let registry = ToolRegistry::default();
        let dispatcher = Dispatcher::default();
        let _last = registry.register(create_channel_tools(&dispatcher).pop()).unwrap();
        assert_eq!(
            registry.register(create_channel_tools(&dispatcher)).err(),
            Some(ToolCollision("channel_action".into()))
        );
        assert_eq!(registry.list().len(), 1);
    }

    #[test]
    fn a_registration_removes_only_its_own() {
        let registry = ToolRegistry::default();
        let dispatcher = Dispatcher::default();
        let first = registry.register(create_channel_tools(&dispatcher)).unwrap();
        registry.remove("channel_action").unwrap();
        let _replacement = registry.register(create_channel_tools(&dispatcher).pop()).unwrap();
        drop(first);
        assert!(registry.get("channel_action").is_some() && registry.get("channel_send").is_none());
    }
}
