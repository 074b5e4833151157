//! Separates the input for an agent from the work that the host does itself.

use std::sync::Arc;

use super::{
    active::ActiveRun,
    context::RunContext,
    host_tasks::{HostTask, run_host_task},
    services::RunServices,
};
use crate::{
    agent::{Agent, ReplyMode},
    contract::{ChannelName, Entry, Message},
    model::{Chat, ItemId, ItemState, Task},
    scheduler::ItemLease,
    sessions::STOPPED_NOTE,
    store::{ClaimResult, ClaimedItem},
};

/// An input that is marked as running, and that nothing has acted on. Dropping it requeues the input.
#[must_use = "dropping a claim requeues its input"]
pub struct Claim(Box<RunContext>);

impl Claim {
    /// Returns the claim for an agent, or spawns the host's own handling of the item. `agent` serves `/compact`.
    pub(crate) fn from_lease(
        services: &Arc<RunServices>,
        lease: ItemLease,
        agent: Option<&Arc<dyn Agent>>,
    ) -> Option<Self> {
        let Entry::Message(message) = lease.claimed.item.entry.clone() else {
            services.shutdown.spawn(fail_corrupt_item(lease));
            return None;
        };
        let context = RunContext::new(services.clone(), lease, message);
        match select_host_task(&context) {
            Some(task) => {
                services.shutdown.spawn(run_host_task(context, task, agent.cloned()));
                None
            }
            None => Some(Self(Box::new(context))),
        }
    }

    /// The inbox item's id.
    pub fn item(&self) -> ItemId {
        self.0.item_id()
    }

    /// The session that it was admitted to, which runs nothing else meanwhile.
    pub fn session_id(&self) -> &str {
        self.0.lease.session()
    }

    /// The message, and its channel.
    pub fn message(&self) -> (&ChannelName, &Message) {
        (&self.0.lease.channel.name, &self.0.message)
    }

    /// Sends the `run_started` notice, starts typing and downloads the attachments.
    ///
    /// Dropping the future requeues the input.
    pub async fn start(self) -> ActiveRun {
        self.start_with(ReplyMode::Tool, false).await
    }

    /// Like [`start`](Self::start), with the settings of [`Agent::reply_mode`] and [`Agent::requests_resend`].
    pub async fn start_with(self, reply_mode: ReplyMode, requests_resend: bool) -> ActiveRun {
        ActiveRun::start(*self.0, reply_mode, requests_resend).await
    }

    /// Runs `agent` on the input, and ends the claim with its result.
    pub(crate) async fn run_agent(self, agent: Arc<dyn Agent>) {
        let run = ActiveRun::start(*self.0, agent.reply_mode(), agent.requests_resend()).await;
        let result = run.drive_agent(&*agent).await;
        run.finish(result).await;
    }
}

fn select_host_task(context: &RunContext) -> Option<HostTask> {
    let RunContext { services, lease, message, .. } = context;
    let ClaimedItem { item, task, session, .. } = &lease.claimed;
    let is_sender = |owner: &Chat| owner.channel == item.channel && owner.conversation_id == message.conversation_id;
    if lease.stop_signal.is_stopped() {
        return Some(HostTask::Reject(STOPPED_NOTE.into()));
    }
    if let Err(error) = context.check_sender() {
        return Some(HostTask::Reject(error.to_string()));
    }
    if session.is_trashed && services.routing.is_per_chat() {
        return Some(HostTask::Reject("its session is in the trash".into()));
    }
    // A listener may have been configured to share a session that a chat has since adopted.
    if !context.is_operator_input() && session.owner.as_ref().is_some_and(|owner| !is_sender(owner)) {
        return Some(HostTask::Reject("its session belongs to another chat; set `session` to an unused id".into()));
    }
    match task {
        _ if !item.undelivered.is_empty() => Some(HostTask::Resend),
        Task::Chat | Task::Local => None,
        Task::Answer(text) => Some(HostTask::Answer(text.clone())),
        Task::Compact => Some(HostTask::Compact),
        Task::ShowSession => Some(HostTask::ShowSession),
        Task::ListSessions => Some(HostTask::ListSessions),
    }
}

async fn fail_corrupt_item(lease: ItemLease) {
    lease.begin_work().await;
    tracing::error!(item = lease.claimed.item.id.0, "the item's stored message is corrupt");
    let _ = lease.finish(ClaimResult::new(&lease.claimed, ItemState::Failed, "its stored message is corrupt")).await;
}
