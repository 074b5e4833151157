//! The test fixture: one sandbox shared by all tests, and a runtime, servers and a healthy channel for each test.

use std::{
    fmt::Debug,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use chanbox::{
    CancellationToken, Channel, ChannelError, ChannelName, Delivery, ErrorKind, Outbound, Outcome,
    sandbox::{Connector, Grant, Limits, LoadError, Sandbox, SandboxOptions, SandboxedChannel, embed_manifest},
};
use chanbox_tests::guests;
use serde_json::{Value, json};
use tokio::{runtime::Runtime, time::timeout};

use crate::{
    logs::LogCapture,
    servers::{FakeService, ForbiddenServer},
};

pub const CHAT_ID: &str = "room";

/// Far longer than any test takes. It only prevents a broken limit from hanging the run.
const TEST_TIMEOUT: Duration = Duration::from_secs(240);
const HEALTHY_SEND_INTERVAL: Duration = Duration::from_millis(25);

struct SharedFixture {
    sandbox: Arc<Sandbox>,
    logs: LogCapture,
    healthy_connector: Connector,
}

static FIXTURE: LazyLock<SharedFixture> = LazyLock::new(|| SharedFixture {
    sandbox: Arc::new(Sandbox::new(build_sandbox_options())),
    logs: LogCapture::install_global(),
    healthy_connector: Connector::from_bytes(guests::read_wasm("well_behaved")).unwrap(),
});

pub fn build_sandbox_options() -> SandboxOptions {
    let cache_dir = Some(concat!(env!("CARGO_TARGET_TMPDIR"), "/hostile").into());
    SandboxOptions { cache_dir, ..SandboxOptions::default() }
}

/// Runs `test` concurrently with a healthy channel, and then asserts the invariants common to all tests.
pub fn run_hostile_test<F>(test: impl FnOnce(Arc<TestContext>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    run_hostile_test_in(FIXTURE.sandbox.clone(), test);
}

/// Like [`run_hostile_test`], for a test that exhausts a resource of the whole sandbox.
pub fn run_hostile_test_in<F>(sandbox: Arc<Sandbox>, test: impl FnOnce(Arc<TestContext>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    // Builds the guests outside the timeout.
    LazyLock::force(&FIXTURE);
    let runtime = Runtime::new().unwrap();
    let result = runtime.block_on(async {
        let context = Arc::new(TestContext::start(sandbox).await);
        // Both are tasks, so that the hostile guest and the healthy channel compete for the same worker threads.
        timeout(TEST_TIMEOUT, tokio::spawn(run_with_healthy_channel(context.clone(), test(context)))).await
    });
    // Dropping the runtime would wait for a guest that never yields.
    runtime.shutdown_background();
    result.expect("the test timed out").unwrap();
}

async fn run_with_healthy_channel(context: Arc<TestContext>, test: impl Future<Output = ()> + Send + 'static) {
    let service = FakeService::start(&context.forbidden_server).await;
    let healthy_channel = context.create_channel(&FIXTURE.healthy_connector, &service, |_| ()).await.unwrap();
    let mut test_task = tokio::spawn(test);
    let mut send_count = 0;
    let test_result = loop {
        send_text(&healthy_channel, "during the test").await.expect("the healthy channel failed");
        send_count += 1;
        if let Ok(result) = timeout(HEALTHY_SEND_INTERVAL, &mut test_task).await {
            break result;
        }
    };
    test_result.expect("the test failed");
    send_text(&healthy_channel, "after the test").await.expect("the healthy channel failed");
    assert_eq!(service.requests().len(), send_count + 1);
    assert_eq!(context.forbidden_server.count_connections(), 0, "the forbidden server received a connection");
    assert_eq!(FIXTURE.logs.find_lines(&context.secret), [""; 0]);
}

pub struct TestContext {
    pub service: FakeService,
    pub forbidden_server: ForbiddenServer,
    /// The token of every channel in this test.
    pub secret: String,
    /// The name prefix of every channel in this test, which distinguishes its log lines from those of other tests.
    channel_prefix: String,
    channel_count: AtomicUsize,
    sandbox: Arc<Sandbox>,
}

impl TestContext {
    async fn start(sandbox: Arc<Sandbox>) -> Self {
        let forbidden_server = ForbiddenServer::start();
        let random_text = String::from_iter((0..32).map(|_| fastrand::alphanumeric()));
        Self {
            service: FakeService::start(&forbidden_server).await,
            forbidden_server,
            secret: format!("{}:{random_text}/+", fastrand::u32(100_000..)),
            channel_prefix: format!("test-{:016x}-", fastrand::u64(..)),
            channel_count: 0.into(),
            sandbox,
        }
    }

    /// Loads the guest `name` from `tests/guests`, with the default limits.
    pub async fn load_guest(&self, name: &str) -> Arc<SandboxedChannel> {
        self.load_guest_with_limits(name, |_| ()).await
    }

    pub async fn load_guest_with_limits(
        &self,
        name: &str,
        adjust_limits: impl FnOnce(&mut Limits),
    ) -> Arc<SandboxedChannel> {
        self.load_wasm(guests::read_wasm(name), adjust_limits).await.unwrap()
    }

    /// Like [`load_guest`](Self::load_guest), with `origin` in place of the fake service.
    pub async fn load_guest_for_origin(&self, name: &str, origin: &str) -> Arc<SandboxedChannel> {
        let mut service = self.service.clone();
        service.address = origin.trim_start_matches("http://").parse().unwrap();
        self.create_channel(&Connector::from_bytes(guests::read_wasm(name)).unwrap(), &service, |_| ()).await.unwrap()
    }

    pub async fn load_wasm(
        &self,
        wasm: Vec<u8>,
        adjust_limits: impl FnOnce(&mut Limits),
    ) -> Result<Arc<SandboxedChannel>, LoadError> {
        self.create_channel(&Connector::from_bytes(wasm)?, &self.service, adjust_limits).await
    }

    /// Loads the guest `name` with `secret` as its token, and `config` as its other fields.
    pub async fn load_guest_with_secret(
        &self,
        name: &str,
        secret: &str,
        config: Value,
    ) -> Result<Arc<SandboxedChannel>, LoadError> {
        let config = serde_json::from_value(config).unwrap();
        let grant = Grant { config, ..Grant::default() }.with_secret("token", secret);
        self.create_channel_with_grant(&Connector::from_bytes(guests::read_wasm(name))?, &self.service, grant).await
    }

    /// Creates a channel whose first call compiles `wasm`.
    pub fn create_lazy_channel(&self, wasm: Vec<u8>) -> Arc<SandboxedChannel> {
        let connector = Connector::from_bytes(wasm).unwrap();
        let grant = override_origins(Grant::default().with_secret("token", &self.secret), &connector, &self.service);
        Arc::new(self.sandbox.create_lazy_channel(self.generate_channel_name(), &connector, grant).unwrap())
    }

    /// Returns the log lines about this test's channels.
    pub fn get_log_lines(&self) -> Vec<String> {
        FIXTURE.logs.find_lines(&self.channel_prefix)
    }

    /// Sends `text` through `guest`, asserts that the gate denies every request, and returns the error message.
    pub async fn assert_send_denied(&self, guest: &str, text: &str) -> String {
        let result = send_text(&*self.load_guest(guest).await, text).await;
        let message = assert_error(result, ErrorKind::Denied, Outcome::NotSent);
        self.assert_request_count(0);
        message
    }

    #[track_caller]
    pub fn assert_request_count(&self, expected: usize) {
        assert_eq!(self.service.requests().len(), expected, "{:#?}", self.service.requests());
    }

    async fn create_channel(
        &self,
        connector: &Connector,
        service: &FakeService,
        adjust_limits: impl FnOnce(&mut Limits),
    ) -> Result<Arc<SandboxedChannel>, LoadError> {
        let mut grant = Grant::default().with_secret("token", &self.secret);
        adjust_limits(&mut grant.limits);
        self.create_channel_with_grant(connector, service, grant).await
    }

    async fn create_channel_with_grant(
        &self,
        connector: &Connector,
        service: &FakeService,
        grant: Grant,
    ) -> Result<Arc<SandboxedChannel>, LoadError> {
        self.sandbox
            .channel(self.generate_channel_name(), connector, override_origins(grant, connector, service))
            .await
            .map(Arc::new)
    }

    fn generate_channel_name(&self) -> ChannelName {
        format!("{}{}", self.channel_prefix, self.channel_count.fetch_add(1, Ordering::Relaxed)).parse().unwrap()
    }
}

fn override_origins(mut grant: Grant, connector: &Connector, service: &FakeService) -> Grant {
    // The other origins are loopback addresses, which the gate must deny.
    let remote_origins = connector.manifest().origins().into_iter().filter(|origin| origin.ends_with(".test"));
    grant.origins = remote_origins.map(|origin| (origin.into(), format!("http://{}", service.address))).collect();
    grant
}

pub async fn send_text(channel: &SandboxedChannel, text: &str) -> Result<Delivery, ChannelError> {
    channel.send(&Outbound::text(CHAT_ID, text), &CancellationToken::new()).await
}

pub async fn invoke_action(channel: &SandboxedChannel, path: &str) -> Result<Value, ChannelError> {
    let arguments = json!({ "chat": CHAT_ID, "path": path });
    channel.action("run_test", arguments.as_object().unwrap(), &CancellationToken::new()).await.map(Value::Object)
}

/// Asserts that `result` is an error with `kind` and `outcome`, and returns its message.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T, ChannelError>, kind: ErrorKind, outcome: Outcome) -> String {
    let error = result.unwrap_err();
    assert_eq!((error.kind, error.outcome), (kind, outcome), "{error}");
    error.message
}

/// Builds a component whose `send` loops. `module_fields` go in its core module, and `component_fields` at its top level.
pub fn build_wat_component(module_fields: &str, component_fields: &str) -> Vec<u8> {
    let text = include_str!("../../host/cli/src/commands/demo/spinner.wat")
        .replace("(core module $code", &format!("(core module $code {module_fields}"))
        .replace("(core instance $guest", &format!("{component_fields} (core instance $guest"));
    wat::parse_str(text).unwrap()
}

/// Embeds a minimal manifest in `wasm`, with `extra_keys` among its top-level keys.
pub fn embed_minimal_manifest(wasm: &[u8], extra_keys: &str) -> Result<Vec<u8>, LoadError> {
    let manifest = format!(
        "format = 1\nname = 'wat'\nversion = '1'\ndescription = ''\ncapabilities = ['send_text']\n\
         config.properties.token = {{ type = 'string', writeOnly = true }}\n{extra_keys}"
    );
    embed_manifest(wasm, &manifest)
}

/// Combines [`build_wat_component`] and [`embed_minimal_manifest`].
pub fn build_wat_connector(module_fields: &str, component_fields: &str) -> Vec<u8> {
    embed_minimal_manifest(&build_wat_component(module_fields, component_fields), "").unwrap()
}
