use std::collections::{HashMap, VecDeque};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::*;

/// The behaviour of a call that is not to succeed immediately.
pub enum Fault {
    Fail(ChannelError),
    Panic,
    Hang,
    /// Succeeds once the test calls [`FakeChannel::release`].
    Wait,
}

/// A channel that records its calls. `listen` exposes its sink to the test, and lasts until [`FakeChannel::end_source`].
#[derive(Default)]
pub struct FakeChannel {
    name: Option<ChannelName>,
    pub account: String,
    pub descriptor: Descriptor,
    pub secrets: Vec<Secret>,
    pub files: HashMap<String, File>,
    /// If set, `verify_webhook` rejects every other body.
    pub valid_webhook_prefix: Option<&'static str>,
    pub cursors: Mutex<Vec<Option<String>>>,
    pub sent: Mutex<Vec<String>>,
    pub events: Mutex<Vec<ExecutionEvent>>,
    calls: Mutex<Vec<&'static str>>,
    faults: Mutex<HashMap<&'static str, VecDeque<Fault>>>,
    sink: Mutex<Option<Arc<dyn Sink>>>,
    released: Notify,
    ended: Notify,
}

impl FakeChannel {
    pub fn new(name: &str) -> Arc<Self> {
        Self::configure(name, |_| {})
    }

    pub fn configure(name: &str, change: impl FnOnce(&mut Self)) -> Arc<Self> {
        let mut fake = Self { name: name.parse().ok(), ..Self::default() };
        fake.descriptor.capabilities.extend([Capability::Receive, Capability::SendText]);
        change(&mut fake);
        Arc::new(fake)
    }

    pub fn with_capabilities(name: &str, capabilities: &[Capability]) -> Arc<Self> {
        Self::configure(name, |fake| fake.descriptor.capabilities.extend(capabilities))
    }

    pub fn inject_faults(&self, call: &'static str, faults: impl IntoIterator<Item = Fault>) {
        self.faults.lock().entry(call).or_default().extend(faults);
    }

    pub fn release(&self) {
        self.released.notify_one();
    }

    pub fn end_source(&self) {
        self.ended.notify_one();
    }

    pub fn calls(&self) -> Vec<&'static str> {
        self.calls.lock().clone()
    }

    pub fn count_calls(&self, call: &str) -> usize {
        self.calls().iter().filter(|name| **name == call).count()
    }

    pub async fn wait_for_calls(&self, call: &str, times: usize) {
        wait_until(async || self.count_calls(call) >= times).await;
    }

    pub fn list_phases(&self) -> Vec<Phase> {
        self.events.lock().iter().map(|event| event.phase).collect()
    }

    pub async fn wait_for_sink(&self) -> Arc<dyn Sink> {
        wait_until(async || self.sink.lock().is_some()).await;
        self.sink.lock().clone().unwrap()
    }

    pub async fn submit_batch(&self, batch: Batch) -> Result<Vec<Verdict>, ReceiveError> {
        self.wait_for_sink().await.receive(batch, Some(Duration::ZERO)).await
    }

    pub async fn submit_ids(&self, ids: &[&str]) -> Vec<Verdict> {
        self.submit_batch(create_batch(ids)).await.unwrap()
    }

    async fn record_call(&self, call: &'static str) -> Result<(), ChannelError> {
        self.calls.lock().push(call);
        let fault = self.faults.lock().get_mut(call).and_then(VecDeque::pop_front);
        match fault {
            Some(Fault::Fail(error)) => return Err(error),
            Some(Fault::Panic) => panic!("scripted"),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Wait) => self.released.notified().await,
            None => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Channel for FakeChannel {
    fn name(&self) -> &ChannelName {
        self.name.as_ref().unwrap()
    }

    fn descriptor(&self) -> Descriptor {
        self.descriptor.clone()
    }

    fn secrets(&self) -> Vec<Secret> {
        self.secrets.clone()
    }

    fn health(&self) -> Health {
        Health { fuel_used: self.count_calls("send") as u64, ..Health::default() }
    }

    async fn open(&self) -> Result<String, ChannelError> {
        self.record_call("open").await.map(|()| self.account.clone())
    }

    async fn listen(&self, sink: Arc<dyn Sink>, cursor: Option<String>) -> Result<(), ChannelError> {
        self.cursors.lock().push(cursor);
        self.record_call("listen").await?;
        *self.sink.lock() = Some(sink);
        self.ended.notified().await;
        self.record_call("end").await
    }

    fn verify_webhook(&self, request: &WebhookRequest) -> Result<(), ChannelError> {
        match self.valid_webhook_prefix {
            Some(prefix) if !request.body.starts_with(prefix.as_bytes()) => {
                Err(ChannelError::new(ErrorKind::Unverified, ""))
            }
            _ => Ok(()),
        }
    }

    async fn webhook(&self, request: WebhookRequest) -> Result<Vec<Entry>, ChannelError> {
        self.record_call("webhook").await.map(|()| create_batch(&[str::from_utf8(&request.body).unwrap()]).entries)
    }

    async fn send(&self, message: &Outbound, _: &CancellationToken) -> Result<Delivery, ChannelError> {
        self.record_call("send").await?;
        self.sent.lock().push(message.text.clone());
        Ok(Delivery { message_ids: vec!["out-1".into()], ..Delivery::default() })
    }

    async fn on_event(&self, event: &ExecutionEvent) -> Result<(), ChannelError> {
        self.record_call("notice").await.map(|()| self.events.lock().push(event.clone()))
    }

    async fn activity(&self, activity: &Activity) -> Result<(), ChannelError> {
        self.record_call(if activity.active { "typing" } else { "typing stopped" }).await
    }

    async fn fetch_attachment(&self, attachment: &Attachment, _: u64) -> Result<File, ChannelError> {
        self.record_call("fetch").await?;
        self.files.get(&attachment.reference).cloned().ok_or_else(|| ChannelError::failed("gone]\n[forged"))
    }

    async fn close(&self) {
        self.sink.lock().take();
        self.record_call("close").await.unwrap();
    }
}

/// Answers `re ID`, unless a message's id selects another behaviour.
pub struct ScriptedAgent;

#[async_trait]
impl Agent for ScriptedAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        let (channel, message) = run.message();
        match message.id.as_str() {
            "fail" => Err(AgentError::Failed("scripted".into())),
            "panic" => panic!("scripted"),
            "outage" => create_outage(),
            "hang" => std::future::pending().await,
            id => run
                .call_tool(&ToolCall {
                    id: "call-1".into(),
                    ..ToolCall::reply((channel, message), &format!("re {id}"))
                })
                .await
                .map(drop),
        }
    }
}

/// [`ScriptedAgent`] with the settings of the built-in agents.
pub struct HostedAgent;

#[async_trait]
impl Agent for HostedAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        ScriptedAgent.run(run).await
    }

    fn uses_only_host_tools(&self) -> bool {
        true
    }

    fn requests_resend(&self) -> bool {
        true
    }
}

pub fn create_outage() -> Result<(), AgentError> {
    Err(AgentError::Outage { message: "down".into(), retry_after: None })
}

pub fn create_credential() -> String {
    "k3y".repeat(12)
}
