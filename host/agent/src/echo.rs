use async_trait::async_trait;
use chanbox_core::{Agent, AgentError, Run, ToolCall};

/// Sends each message's text back to its chat. It tests a channel without a model.
#[derive(Clone, Copy, Debug, Default)]
pub struct EchoAgent;

/// The agent of [`EchoAgent::without_resend`].
struct WithoutResend(EchoAgent);

impl EchoAgent {
    /// Returns an echo agent whose undelivered messages are resent only at the operator's request.
    pub fn without_resend(self) -> impl Agent {
        WithoutResend(self)
    }
}

#[async_trait]
impl Agent for EchoAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        let (channel, message) = run.message();
        let text = if message.text.trim_start().is_empty() { "(no text)" } else { &message.text };
        if run.owner().is_some_and(|owner| owner.channel != *channel) {
            // A chat's session cannot send to the operator, who reads the transcript.
            run.transcript().push(text.into(), Vec::new());
            return Ok(());
        }
        let result = run.call_final_tool(&ToolCall::reply(run.message(), text)).await?;
        if result.failed { Err(AgentError::Unanswered(format!("the echo failed: {}", result.content))) } else { Ok(()) }
    }

    fn uses_only_host_tools(&self) -> bool {
        true
    }

    fn requests_resend(&self) -> bool {
        true
    }
}

#[async_trait]
impl Agent for WithoutResend {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        self.0.run(run).await
    }

    fn uses_only_host_tools(&self) -> bool {
        self.0.uses_only_host_tools()
    }
}
