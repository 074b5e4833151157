//! A listener with approvals, and the operations of an operator's interface.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use futures_util::Stream;
use tokio::sync::broadcast::{self, error::RecvError};

use super::{
    channel_manager::ChannelManager, configuration::Configurator, error::AdminError, input::Input,
    tools::create_configuration_tools,
};
use crate::{
    agent::Registration,
    approvals::ApprovalPolicy,
    channels::{Admitter, encode_message},
    contract::{Channel, ChannelName, File, Message, ReceiveCapabilities},
    events::{EventBus, EventStream, RunSnapshot},
    listener::{ListenError, Listener, ListenerBuilder},
    model::{
        Approval, Conversation, DeliveryNotice, EventKind, InboxItem, InputReceipt, ItemChange, ItemId, Page, Session,
        SessionChange, SessionFilter, SessionId, StagingError, Task, Upload, derive_title,
    },
    sessions::{Journal, LocalChannel, SessionRouting, UploadError, UploadReceiver},
    store::{OperatorInput, Store, StoreError},
};

/// The sender id of all the operator's input.
const OPERATOR_SENDER_ID: &str = "operator";

/// The settings of [`ListenerBuilder::start_routed`].
#[non_exhaustive]
pub struct Routing {
    /// Creates the built-in channel that carries the operator's input, and that the operator's sessions deliver to.
    /// By default it is [`LocalChannel::web`], with no uploads.
    pub local: Box<dyn FnOnce(Journal) -> LocalChannel + Send>,
    /// The time for which a tool call waits for a decision before it is rejected; 5 minutes by default.
    pub approval_timeout: Duration,
    /// Persists the channels' settings. Without one they cannot be changed, and the agent has no configuration tools.
    pub configurator: Option<Arc<dyn Configurator>>,
}

impl Default for Routing {
    fn default() -> Self {
        Self {
            local: Box::new(|journal| LocalChannel::web(journal, &[])),
            approval_timeout: ApprovalPolicy::DEFAULT_TIMEOUT,
            configurator: None,
        }
    }
}

/// The operator's controls over a listener that requires approvals. Clones share one.
///
/// Run the agent with [`Listener::run`] on its [`listener`](Self::listener), whose store has the inbox and the sends.
#[derive(Clone)]
pub struct Router {
    listener: Listener,
    journal: Journal,
    local_channel: ChannelName,
    uploads: Arc<UploadReceiver>,
    channel_manager: Option<ChannelManager>,
    _operator_tools: Arc<Registration>,
}

impl ListenerBuilder {
    /// Starts with approvals, a channel for the operator's input, and a session for each chat: [`session`](Self::session)
    /// and [`route`](Self::route) do not apply. It needs no channels, and keeps the input of a missing one queued.
    pub async fn start_routed(mut self, routing: Routing) -> Result<Router, ListenError> {
        let journal = Journal::new(self.store.clone());
        let local = Arc::new((routing.local)(journal.clone()));
        let capabilities = local.descriptor().content.and_then(|content| content.receive).unwrap_or_default();
        let uploads = Arc::new(UploadReceiver::new(self.store.clone(), capabilities));
        self.local_channel = Some(local.clone());
        self.routing = SessionRouting::PerChat;
        self.approval_policy = ApprovalPolicy::Required { timeout: routing.approval_timeout };
        let notices = journal.subscribe();
        let builder = self.keep_running(true).background_task(|listener, stop| async move {
            stop.run_until_cancelled(relay_deliveries(notices, &listener.components.services.events)).await;
        });
        let listener = builder.start().await?;

        let channel_manager = routing.configurator.map(|configurator| ChannelManager::new(&listener, configurator));
        let operator_tools = channel_manager.iter().flat_map(create_configuration_tools);
        let _operator_tools = Arc::new(listener.components.services.tools.operator_only.register(operator_tools)?);
        Ok(Router { listener, journal, local_channel: local.name().clone(), uploads, channel_manager, _operator_tools })
    }
}

async fn relay_deliveries(mut notices: broadcast::Receiver<DeliveryNotice>, events: &EventBus) {
    loop {
        match notices.recv().await {
            Ok(DeliveryNotice { session_id, delivery_id, sequence, .. }) => {
                events.publish(&session_id, EventKind::Delivery { delivery_id, sequence });
            }
            Err(RecvError::Lagged(_)) => events.publish(&SessionId::default(), EventKind::Missed),
            Err(RecvError::Closed) => break,
        }
    }
}

impl Router {
    /// The listener that it controls.
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// The journal of the local channel.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Returns the manager of the channels' settings, if the router has a configurator.
    pub fn channel_manager(&self) -> Result<&ChannelManager, AdminError> {
        self.channel_manager
            .as_ref()
            .ok_or_else(|| AdminError::Forbidden("this host's channels are not managed here".into()))
    }

    /// Subscribes to every event from now until the listener has closed.
    pub fn subscribe(&self) -> EventStream {
        self.events().subscribe(self.listener.components.services.shutdown.closed.clone())
    }

    /// Lists the tool calls that are waiting for a decision, oldest first.
    pub async fn list_approvals(&self) -> Result<Vec<Approval>, AdminError> {
        Ok(self.store().list_approvals().await?)
    }

    /// Decides an approval as the operator.
    pub async fn decide_approval(&self, id: &str, allow: bool) -> Result<(), AdminError> {
        if self.store().decide_approval(id, None, allow).await? { Ok(()) } else { Err(AdminError::NoSuchApproval) }
    }

    /// Lists sessions, the most recently active first.
    pub async fn list_sessions(&self, filter: SessionFilter) -> Result<Vec<Session>, AdminError> {
        Ok(self.store().list_sessions(filter).await?)
    }

    /// Returns one session, even if it is in the trash.
    pub async fn get_session(&self, id: &SessionId) -> Result<Session, AdminError> {
        Ok(self.store().get_session(id).await?)
    }

    /// Creates an operator's session. If `title` is empty, the first input supplies one.
    pub async fn create_session(&self, title: &str) -> Result<Session, AdminError> {
        let session = self.store().create_session(derive_title(title)).await?;
        self.events().publish(&session.id, EventKind::Session);
        Ok(session)
    }

    /// Renames, offers, detaches, trashes, restores or deletes a session.
    ///
    /// A chat that adopts an offered session gets all of its history.
    pub async fn change_session(&self, id: &SessionId, mut change: SessionChange) -> Result<(), AdminError> {
        if let SessionChange::Rename(title) = &mut change {
            *title = derive_title(title);
        }
        self.store().change_session(id, change).await?;
        self.events().publish(id, EventKind::Session);
        Ok(())
    }

    /// Returns a page of a session, with its deliveries and its work in progress.
    ///
    /// To follow it, call [`subscribe`](Self::subscribe) first and skip the events up to [`Conversation::seq`].
    pub async fn get_conversation(&self, id: &SessionId, page: Page) -> Result<Conversation, AdminError> {
        // The snapshot is taken first, since a row leaves memory only once it is stored.
        let (seq, snapshot) = self.events().take_snapshot(id);
        let mut approvals = self.list_approvals().await?;
        approvals.retain(|approval| approval.session_id == *id);
        let mut conversation = Conversation { seq, approvals, ..self.store().get_conversation(id, page).await? };
        if let (Some(RunSnapshot { run, rows }), None) = (snapshot, page.before) {
            conversation.add_current_run(run, &rows);
        }
        Ok(conversation)
    }

    /// Cancels a session's run, whose input is then marked as interrupted. Returns false if there was none.
    pub fn stop_run(&self, id: &SessionId) -> bool {
        self.events().cancel_run(id)
    }

    /// Queues input for a session. In one that a chat owns, the run can still reach only that chat.
    pub async fn submit_input(&self, id: &SessionId, input: Input) -> Result<InputReceipt, AdminError> {
        self.enqueue_task(id, input, Task::Local).await
    }

    /// Queues a compaction of the session's context.
    pub async fn compact_session(&self, id: &SessionId) -> Result<InputReceipt, AdminError> {
        self.enqueue_task(id, Input::text("/compact"), Task::Compact).await
    }

    /// Retries, resends or discards an item, and notifies the interfaces.
    pub async fn change_item(&self, id: ItemId, change: ItemChange) -> Result<InboxItem, AdminError> {
        let item = self.store().change_item(id, change).await?;
        self.events().publish(&item.session, EventKind::Session);
        Ok(item)
    }

    /// The content that the operator's input may have.
    pub fn input_capabilities(&self) -> &ReceiveCapabilities {
        self.uploads.capabilities()
    }

    /// Stages a file for an hour, during which an [`Input`] may name it. It reads no more of `body` than the limit.
    pub async fn stage_upload<E>(
        &self,
        session: &SessionId,
        filename: &str,
        media_type: &str,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Upload, UploadError> {
        self.uploads.stage_upload(session, filename, media_type, body).await
    }

    /// Deletes a staged file.
    pub async fn discard_upload(&self, session: &SessionId, id: &str) -> Result<(), AdminError> {
        Ok(self.store().discard_upload(session, id).await?)
    }

    /// Returns an image that was admitted to the session. Staged files and PDFs cannot be read.
    pub async fn read_upload_preview(&self, session: &SessionId, id: &str) -> Result<File, AdminError> {
        let file = self.store().read_upload(Some(session), id).await?;
        if file.media_type.starts_with("image/") {
            Ok(file)
        } else {
            Err(StoreError::from(StagingError::NotFound).into())
        }
    }

    async fn enqueue_task(&self, session: &SessionId, input: Input, task: Task) -> Result<InputReceipt, AdminError> {
        input.validate()?;
        let Admitter { registry, limits, secrets, .. } = &*self.listener.components.supervisor.admitter;
        let handle = registry.get(self.local_channel.as_str()).filter(|handle| !handle.stop.is_cancelled());
        let instance = handle.ok_or(AdminError::Stopped)?.wait_until_open().await;
        let account = instance.and_then(|instance| instance.account()).ok_or(AdminError::Stopped)?;
        let message = Message {
            id: input.id.to_string(),
            conversation_id: session.to_string(),
            sender_id: OPERATOR_SENDER_ID.into(),
            sent_at: UNIX_EPOCH.elapsed().ok().map(|time| time.as_secs()),
            text: secrets.guard().mask_str(&input.text).into_owned(),
            attachments: self.uploads.build_attachments(session, input.attachments).await?,
            ..Message::default()
        };
        let entry_json = encode_message(&message)
            .map_err(|reject| AdminError::Invalid(format!("the input is refused: {}", reject.reason)))?;
        let title = if task == Task::Local { derive_title(&message.text) } else { String::new() };
        let limits = limits.with_backpressure(registry.count_sources());
        let input =
            OperatorInput { channel: self.local_channel.clone(), account, message, entry_json, task, title, limits };
        let submitted = self.store().submit_input(input).await?;
        if !submitted.duplicate {
            self.events().publish(session, EventKind::Queued { item: submitted.item });
        }
        Ok(submitted)
    }

    fn store(&self) -> &Store {
        self.listener.store()
    }

    fn events(&self) -> &EventBus {
        &self.listener.components.services.events
    }
}
