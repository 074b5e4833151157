//! Replies to every message on the channels of `chanbox.toml`, with a custom agent and a custom tool.

use std::{error::Error, sync::Arc};

use chanbox::{
    Agent, AgentError, Config, Run, ToolCall, ToolOutput, ToolRegistry, ToolSpec, async_trait, sandbox::Sandbox,
    tool_fn,
};
use serde_json::json;

struct Shouter;

#[async_trait]
impl Agent for Shouter {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        let loud = run.call_tool(&ToolCall::new("shout", json!({"text": run.message().1.text}))).await?;
        let sent = run.call_tool(&ToolCall::reply(run.message(), &loud.content)).await?;
        if sent.failed { Err(AgentError::Failed(sent.content)) } else { Ok(()) }
    }
}

/// Runs until every channel has ended.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn Error>> {
    let shout = tool_fn(ToolSpec { name: "shout".into(), ..ToolSpec::default() }, |arguments| async move {
        ToolOutput::ok(arguments.get("text").and_then(|text| text.as_str()).unwrap_or_default().to_uppercase())
    });
    let builder = Config::load("chanbox.toml")?.listener(&Sandbox::default()).await?;
    let listener = builder.tools(ToolRegistry::new([shout])?).start().await?;
    Ok(listener.run(Arc::new(Shouter)).await?)
}
