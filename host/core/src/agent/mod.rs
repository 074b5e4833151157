//! The interface between the host and an agent.

mod error;
mod final_text;
mod observer;
mod tool;
mod traits;

pub use self::{
    error::AgentError,
    final_text::{deliver_final_text, is_no_reply},
    observer::{ObservedEvent, Observer, RunEvent},
    tool::{Registration, Tool, ToolCollision, ToolRegistry, create_channel_tools, tool_fn},
    traits::{Agent, ReplyMode, Run, Transcript},
};
