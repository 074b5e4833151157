//! Runs an external agent over the Agent Client Protocol (ACP), version 1.
//!
//! Each session has its own process. Chats thus share no agent state, a crash affects one input, and stopping an idle
//! process frees all of its memory, whichever optional methods the agent implements.

mod config;
mod connection;
mod error;
mod pool;
mod prompt;
mod session;
mod tool_call;
mod tool_server;
mod turn;

use std::num::NonZeroUsize;

use agent_client_protocol_schema::v1::{ContentBlock, StopReason};
use async_trait::async_trait;
use chanbox_core::{Agent, AgentError, ReplyMode, Run, Secret, Transcript};

pub use self::{config::AcpConfig, tool_server::relay_acp_tools};
use self::{
    error::AcpError,
    pool::SessionPool,
    session::{AgentSession, check_agent},
    turn::Turn,
};
use crate::reply::{InterimReplies, is_no_reply, send_final_text};

/// Some agents end their turn without text, as after a denied permission.
const TEXT_REMINDER: &str = "[host] Your turn ended without a reply. Write the reply to the last message now, without \
calling a tool. To stay silent, write exactly NO_REPLY.";
const TOOL_REMINDER: &str = "[host] Nothing was sent to the chat, which does not see your own text. Call channel_send \
now to reply to the last message. To stay silent, write exactly NO_REPLY.";

/// Passes each input to an ACP agent, such as Claude, Codex, Gemini CLI or OpenCode. The agent is not sandboxed.
///
/// Dropping it stops the agent's processes. That blocks for up to 2 seconds if one does not exit at end-of-file.
pub struct AcpAgent {
    config: AcpConfig,
    pool: SessionPool,
}

impl AcpAgent {
    /// No process is started before the first run.
    ///
    /// On Linux this makes the host process non-dumpable, so that the agent cannot read channel secrets from its
    /// `/proc/PID/environ` or its memory.
    pub fn new(config: AcpConfig) -> Self {
        #[cfg(target_os = "linux")]
        if let Err(error) = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable) {
            tracing::warn!(%error, "cannot hide the host's environment from the ACP agent");
        }
        Self { pool: SessionPool::new(config.max_processes, config.idle_timeout), config }
    }

    /// Starts the agent and creates a session, without a prompt. Returns a description of the agent, or of the failure.
    pub async fn diagnose(&self) -> Result<String, String> {
        let guard = chanbox_core::CredentialGuard::new(self.config.process.secrets.values());
        check_agent(&self.config).await.map_err(|error| guard.mask_str(&error.to_string()).into_owned())
    }

    /// Prompts the agent, and reminds it once if the chat expects a reply that the turn did not produce.
    async fn answer_input(&self, run: &dyn Run, session: &mut AgentSession) -> Result<(), AcpError> {
        let mut prompt = session.build_prompt(run).await?;
        let (reminder, unanswered_reason) = match self.config.reply {
            ReplyMode::Text => (TEXT_REMINDER, "the ACP agent ended its turn without any text"),
            ReplyMode::Tool => (TOOL_REMINDER, r#"the ACP agent did not call channel_send; set `reply = "text"`"#),
        };
        let mut replies = InterimReplies::default();
        for _ in 0..2 {
            let (stop_reason, text) = Turn::new(run, session, &mut replies).run_prompt(prompt).await?;
            check_stop_reason(stop_reason)?;
            if !run.can_reply() || is_no_reply(&text) {
                return Ok(());
            }
            let has_final_text = self.config.reply == ReplyMode::Text && !text.trim_start().is_empty();
            if has_final_text && (!run.has_replied() || replies.is_new_answer(&text)) {
                return Ok(send_final_text(run, &text, stop_reason == StopReason::MaxTokens).await?);
            }
            if run.has_replied() || !run.expects_reply() {
                return Ok(());
            }
            prompt = vec![ContentBlock::from(reminder)];
        }
        Err(AgentError::Unanswered(unanswered_reason.into()).into())
    }
}

fn check_stop_reason(stop_reason: StopReason) -> Result<(), AgentError> {
    match stop_reason {
        StopReason::Refusal => Err(AgentError::Failed("the ACP agent refused the input".into())),
        StopReason::MaxTurnRequests => Err(AgentError::Failed("the ACP agent reached its model request limit".into())),
        StopReason::Cancelled => Err(AgentError::Interrupted("the ACP agent cancelled its turn".into())),
        _ => Ok(()),
    }
}

#[async_trait]
impl Agent for AcpAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        let acquire_session = async {
            let mut lease = self.pool.acquire_lease(run.transcript().session_id()).await;
            // Some tools depend on the input, and an agent may list them only when it opens the session.
            if let Some(session) = lease.session.take_if(|session| !session.tool_server.has_tools(run.tools())) {
                session.stop().await;
            }
            if lease.session.is_none() {
                lease.session = Some(AgentSession::open(&self.config, run).await?);
            }
            Ok::<_, AcpError>(lease)
        };
        let lease = run.cancellation().run_until_cancelled(acquire_session).await.ok_or(AgentError::Cancelled)?;
        let mut lease = lease.map_err(AcpError::into_outage)?;
        let session = lease.session.as_mut().expect("the session was opened above");
        let Err(error) = self.answer_input(run, session).await else { return Ok(()) };
        // A new process reads the credentials again.
        if error.is_connection_lost() || error.is_auth_required() {
            let session = lease.session.take().expect("the session was opened above");
            return Err(error.with_exit_status(session.stop().await).into_run_error());
        }
        Err(error.into_run_error())
    }

    fn secrets(&self) -> Vec<Secret> {
        self.config.process.secrets.values().cloned().collect()
    }

    fn input_types(&self) -> Vec<String> {
        self.config.upload_types.clone()
    }

    fn reply_mode(&self) -> ReplyMode {
        self.config.reply
    }

    fn requests_resend(&self) -> bool {
        self.config.resend
    }

    fn max_concurrent_runs(&self) -> Option<NonZeroUsize> {
        Some(self.config.max_processes)
    }

    async fn compact(&self, _transcript: &dyn Transcript) -> Result<(), AgentError> {
        Err(AgentError::Failed("an ACP agent compacts its own context; use /new to start an empty one".into()))
    }
}
