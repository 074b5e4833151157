//! The work for one claimed item: a run of the agent, a chat command, or a resend.

mod active;
mod approval_gate;
mod attachment_tool;
mod attachments;
mod claim;
mod command_replies;
mod context;
mod context_cache;
mod drafts;
mod emitter;
mod ending;
mod failure_notices;
mod file_budget;
mod header;
mod host_tasks;
mod instructions;
mod notices;
mod progress;
mod quoting;
mod send_recorder;
mod send_summary;
mod services;
mod text_files;
mod tool_calls;
mod transcript;
mod typing;

pub use self::{active::ActiveRun, claim::Claim};
pub(crate) use self::{
    command_replies::send_command_replies,
    context_cache::ContextCache,
    failure_notices::send_due_notices,
    file_budget::FileBudget,
    send_recorder::SendRecorder,
    services::{RunServices, ToolSet},
    transcript::RunTranscript,
};
