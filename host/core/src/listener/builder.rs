//! A listener's settings, and its start.

use std::{
    num::NonZeroUsize,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    error::ListenError,
    handle::{Components, Listener},
    lifecycle::{Lifecycle, MaintenanceConfig},
};
use crate::{
    agent::{ObservedEvent, Observer, ToolRegistry},
    approvals::{ApprovalPolicy, PendingApprovals},
    channels::{
        Admitter, ChannelPolicy, ChannelRegistry, CommandExecutor, CommandReply, InboxLimits, Pairing, SenderDirectory,
        Supervisor,
    },
    contract::{Channel, ChannelName, Message},
    dispatch::{Dispatcher, LocalDelivery},
    events::EventBus,
    model::{HostId, SessionId},
    run::{ContextCache, FileBudget, RunServices, ToolSet, send_command_replies},
    scheduler::{HostLease, Scheduler, SchedulerConfig, recover_orphaned_items},
    sessions::SessionRouting,
    store::Store,
    util::{BackoffConfig, Conditions, Shutdown},
};

type BackgroundTask = Box<dyn FnOnce(Listener, CancellationToken) -> BoxFuture<'static, ()> + Send>;

/// The default of [`ListenerBuilder::concurrency`].
pub const DEFAULT_CONCURRENCY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// A listener's settings. Nothing is opened or written before [`start`](Self::start).
#[must_use]
pub struct ListenerBuilder {
    pub(crate) store: Store,
    dispatcher: Dispatcher,
    channels: Vec<(Arc<dyn Channel>, ChannelPolicy)>,
    /// The channel that carries the operator's input.
    pub(crate) local_channel: Option<Arc<dyn LocalDelivery>>,
    pub(crate) routing: SessionRouting,
    pub(crate) approval_policy: ApprovalPolicy,
    inbox_limits: InboxLimits,
    scheduler: SchedulerConfig,
    maintenance: MaintenanceConfig,
    stop_on_failure: bool,
    observer: Option<Observer>,
    tools: ToolRegistry,
    background_tasks: Vec<BackgroundTask>,
}

impl ListenerBuilder {
    pub(super) fn new(store: Store, dispatcher: Dispatcher) -> Self {
        Self {
            store,
            dispatcher,
            channels: Vec::new(),
            local_channel: None,
            routing: SessionRouting::PerChat,
            approval_policy: ApprovalPolicy::OnRequest { timeout: ApprovalPolicy::DEFAULT_TIMEOUT },
            inbox_limits: InboxLimits { inbox_limit: 1000, overflow_limit: 100_000 },
            scheduler: SchedulerConfig {
                concurrency: DEFAULT_CONCURRENCY,
                backoff: BackoffConfig::default(),
                keep_running: false,
            },
            maintenance: MaintenanceConfig {
                shutdown_timeout: Duration::from_secs(10),
                outage_notice_delay: Duration::from_secs(60),
                retention: None,
            },
            stop_on_failure: false,
            observer: None,
            tools: ToolRegistry::default(),
            background_tasks: Vec::new(),
        }
    }

    /// Adds a channel.
    pub fn channel(mut self, channel: Arc<dyn Channel>, policy: ChannelPolicy) -> Self {
        self.channels.push((channel, policy));
        self
    }

    /// Admits the input of every chat to this one session, in which the agent can send to any chat.
    ///
    /// By default each chat has its own session. Input that is already queued keeps the one that it was admitted to.
    pub fn session(self, session: impl Into<SessionId>) -> Self {
        let session = session.into();
        self.route(move |_, _| session.clone())
    }

    /// Like [`session`](Self::session), with the session that `route` returns for each message.
    pub fn route(mut self, route: impl Fn(&ChannelName, &Message) -> SessionId + Send + Sync + 'static) -> Self {
        self.routing = SessionRouting::Shared(Arc::new(route));
        self
    }

    /// Sets the number of queued and running items at which `receive` waits; 1,000 by default, and at least 1.
    ///
    /// A batch is admitted whole. A channel with less than an equal share of the limit never waits, and a chat with
    /// its own session counts for at most [`MAX_LOAD_PER_CHAT`](crate::MAX_LOAD_PER_CHAT) items.
    pub fn inbox_limit(mut self, item_count: usize) -> Self {
        self.inbox_limits.inbox_limit = item_count.max(1);
        self
    }

    /// Sets the number of items by which each channel may exceed the inbox limit; 100,000 by default.
    ///
    /// This bounds webhooks, a flooding chat, and the input of a channel that is waiting for a chat's approval.
    pub fn overflow_limit(mut self, item_count: usize) -> Self {
        self.inbox_limits.overflow_limit = item_count;
        self
    }

    /// Sets the number of sessions that [`Listener::run`] serves at once; 256 by default.
    pub fn concurrency(mut self, session_count: NonZeroUsize) -> Self {
        self.scheduler.concurrency = session_count;
        self
    }

    /// Sets the time for which [`Listener::stop`] lets runs continue before it cancels them; 10 seconds by default.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.maintenance.shutdown_timeout = timeout;
        self
    }

    /// Sets the time that an input waits out a model outage before its chat gets a notice; one minute by default.
    pub fn outage_notice_delay(mut self, delay: Duration) -> Self {
        self.maintenance.outage_notice_delay = delay;
        self
    }

    /// Sets the timeout of [`Run::request_approval`](crate::Run::request_approval); 5 minutes by default. A routed
    /// listener uses [`Routing::approval_timeout`](crate::Routing::approval_timeout) instead.
    pub fn approval_timeout(mut self, timeout: Duration) -> Self {
        self.approval_policy = ApprovalPolicy::OnRequest { timeout };
        self
    }

    /// Periodically deletes the finished items, transcript rows and files that are older than `max_age`.
    pub fn retention(mut self, max_age: Option<Duration>) -> Self {
        self.maintenance.retention = max_age;
        self
    }

    /// Sets the delays after failures.
    pub fn backoff(mut self, backoff: BackoffConfig) -> Self {
        self.scheduler.backoff = backoff;
        self
    }

    /// Stops the listener when any channel's `open` or `listen` fails, instead of retrying or parking that channel.
    pub fn stop_on_failure(mut self, is_enabled: bool) -> Self {
        self.stop_on_failure = is_enabled;
        self
    }

    /// Continues when every source has ended or is parked, as a host that adds channels later must.
    pub fn keep_running(mut self, is_enabled: bool) -> Self {
        self.scheduler.keep_running = is_enabled;
        self
    }

    /// Observes every run in this process. See [`Observer`].
    pub fn observer(mut self, observer: impl Fn(ObservedEvent<'_>) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// Offers these tools to the agent. The channel tools are registered there for as long as the listener runs.
    pub fn tools(mut self, tools: ToolRegistry) -> Self {
        self.tools = tools;
        self
    }

    /// Runs a task from the listener's start, such as a server for its webhooks.
    ///
    /// The token fires once the runs have ended and the channels are closed. The task must then end, since
    /// [`Listener::closed`] waits for it. The handle that it receives does not keep the listener running.
    pub fn background_task<F>(mut self, task: impl FnOnce(Listener, CancellationToken) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.background_tasks.push(Box::new(|listener, stop| task(listener, stop).boxed()));
        self
    }

    /// Recovers the input that an earlier host left running, and starts to open the channels.
    ///
    /// After an error, no channel has been opened, and the dispatcher and the tool registry are unchanged.
    pub async fn start(mut self) -> Result<Listener, ListenError> {
        if self.channels.is_empty() && !self.scheduler.keep_running {
            return Err(ListenError::NoChannels);
        }
        let lease = HostLease::acquire(&self.store).await?;
        let (tools, registration) = ToolSet::new(self.tools.clone(), &self.dispatcher)?;
        let (reply_sender, replies) = mpsc::unbounded_channel();
        let components = self.create_components(lease.id, tools, reply_sender);
        let registry = components.services.registry.clone();
        if let Err(error) = self.prepare_start(&components.supervisor, lease.id).await {
            for handle in registry.list_handles() {
                self.dispatcher.remove(handle.name.as_str()).await;
            }
            return Err(error);
        }

        components.services.shutdown.spawn(send_command_replies(components.services.clone(), replies));
        registry.list_handles().into_iter().for_each(|handle| components.supervisor.start_channel(handle));
        let lifecycle = Lifecycle::new(components.clone(), self.maintenance, lease, registration);
        for task in self.background_tasks {
            lifecycle.spawn_background_task(|stop| task(Listener::without_ownership(components.clone()), stop));
        }
        lifecycle.spawn();
        Ok(Listener::new(components))
    }

    fn create_components(
        &self,
        host: HostId,
        tools: ToolSet,
        replies: mpsc::UnboundedSender<CommandReply>,
    ) -> Arc<Components> {
        let store = &self.store;
        let shutdown = Shutdown::new();
        let problems = Conditions::default();
        let events = Arc::new(EventBus::default());
        let registry = Arc::new(ChannelRegistry::new(events.clone(), SenderDirectory::new(store.clone())));
        let has_session_commands = self.routing.is_per_chat();
        let admitter = Admitter {
            store: store.clone(),
            host,
            registry: registry.clone(),
            routing: self.routing.clone(),
            pairing: Pairing::new(store.clone()),
            commands: CommandExecutor {
                store: store.clone(),
                host,
                events: events.clone(),
                has_session_commands,
                replies,
            },
            limits: self.inbox_limits,
            secrets: self.dispatcher.secrets().clone(),
            events: events.clone(),
            problems: problems.clone(),
        };
        let supervisor = Supervisor {
            admitter: Arc::new(admitter),
            dispatcher: self.dispatcher.clone(),
            shutdown: shutdown.clone(),
            backoff: self.scheduler.backoff,
            stop_on_failure: self.stop_on_failure,
            tasks: TaskTracker::new(),
        };
        let scheduler =
            Scheduler::new(store.clone(), host, registry.clone(), shutdown.clone(), problems.clone(), self.scheduler);
        let services = RunServices {
            store: store.clone(),
            dispatcher: self.dispatcher.clone(),
            approvals: PendingApprovals::new(store.clone(), events.clone(), shutdown.clone()),
            registry,
            events,
            shutdown,
            routing: self.routing.clone(),
            approval_policy: self.approval_policy,
            tools,
            contexts: ContextCache::new(),
            file_budget: FileBudget::new(),
            observer: self.observer.clone(),
            agent_conditions: Conditions::default(),
            notice_retry_times: parking_lot::Mutex::default(),
        };
        Arc::new(Components {
            services: Arc::new(services),
            supervisor: Arc::new(supervisor),
            scheduler,
            problems,
            store_failure: OnceLock::new(),
        })
    }

    async fn prepare_start(&mut self, supervisor: &Supervisor, host: HostId) -> Result<(), ListenError> {
        if let Some(local) = &self.local_channel {
            supervisor.register_channel(local.clone(), Some(local.clone()), ChannelPolicy::default())?;
        }
        for (channel, policy) in self.channels.drain(..) {
            supervisor.register_channel(channel, None, policy)?;
        }
        // An operator's interface shows the input of a missing channel. Without one, it would wait unnoticed.
        if self.local_channel.is_none() {
            let mut counts = self.store.count_queued_items().await?.into_iter();
            if let Some((channel, queued)) =
                counts.find(|(channel, _)| supervisor.registry().get(channel.as_str()).is_none())
            {
                return Err(ListenError::MissingChannel { channel, queued });
            }
        }
        supervisor.registry().senders.refresh_admitted().await?;
        recover_orphaned_items(&self.store, host).await?;
        // Input that was queued under a shared session must not run with other chats' history.
        if self.routing.is_per_chat() {
            self.store.move_items_to_chat_sessions().await?;
        }
        // A restart is the usual way to fix the cause of an outage.
        Ok(self.store.clear_delays().await?)
    }
}
