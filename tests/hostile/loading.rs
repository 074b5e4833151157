//! Components that try to exhaust the compiler, or that cannot be loaded.

use std::{assert_matches, fs, time::Duration};

use chanbox::{
    Channel, ChannelPolicy, ChannelState, Dispatcher, Listener, Store,
    sandbox::{CompileError, CompileLimits, Connector, LoadError, Sandbox, SandboxOptions},
};
use chanbox_tests::guests;

use crate::context::{build_wat_connector, embed_minimal_manifest, run_hostile_test, send_text};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Chains calls of a function with 1,000 parameters and 1,000 results. Each call is 2 bytes, and has no branch.
fn build_wide_call_connector(call_count: usize) -> Vec<u8> {
    let values = "i64 ".repeat(1000);
    let arguments = String::from_iter((0..1000).map(|index| format!("local.get {index} ")));
    let calls = "call $chain ".repeat(call_count);
    build_wat_connector(&format!("(func $chain (param {values}) (result {values}) {arguments} {calls})"), "")
}

fn build_exponentially_nested_connector() -> Vec<u8> {
    let instantiate_twice =
        |inner| format!("(component $c {inner} (instance (instantiate $c)) (instance (instantiate $c)))");
    let nested = (0..40).fold("(component $c)".into(), |inner: String, _| instantiate_twice(inner));
    build_wat_connector("", &format!("{nested} (instance (instantiate $c))"))
}

fn build_sender_connector(exports: &str) -> Vec<u8> {
    let text = format!(
        r#"(component
            (core module $main (func (export "send")))
            (core instance $main (instantiate $main))
            (func $send (canon lift (core func $main "send")))
            (instance $sender {exports})
            (export "chanbox:connector/sender@1.0.0" (instance $sender)))"#
    );
    embed_minimal_manifest(&wat::parse_str(text).unwrap(), "").unwrap()
}

async fn get_compile_error(wasm: Vec<u8>, compile_limits: CompileLimits) -> CompileError {
    let sandbox = Sandbox::new(SandboxOptions { cache_dir: None, compile_limits, ..SandboxOptions::default() });
    match sandbox.validate_connector(&Connector::from_bytes(wasm).unwrap()).await {
        Err(LoadError::Compile(error)) => error,
        result => panic!("expected a compile error, got {result:?}"),
    }
}

#[test]
fn compile_bomb_is_stopped_at_the_default_memory_limit() {
    run_hostile_test(async |_| {
        let error = get_compile_error(build_wide_call_connector(5000), CompileLimits::default()).await;
        assert_matches!(error, CompileError::Memory(limit) if limit.as_mib() < 256.0);
    });
}

#[test]
fn compile_bomb_is_stopped_at_the_cpu_time_limit() {
    run_hostile_test(async |_| {
        let limits = CompileLimits { cpu_time: Duration::from_secs(1), ..CompileLimits::default() };
        assert_matches!(
            get_compile_error(build_exponentially_nested_connector(), limits).await,
            CompileError::CpuTime(_)
        );
    });
}

#[test]
fn compile_bomb_is_stopped_at_the_timeout() {
    run_hostile_test(async |_| {
        let limits = CompileLimits { timeout: Duration::from_millis(100), ..CompileLimits::default() };
        assert_matches!(
            get_compile_error(build_exponentially_nested_connector(), limits).await,
            CompileError::Timeout(_)
        );
    });
}

#[test]
fn channels_that_cannot_load_are_parked_and_delay_no_other() {
    run_hostile_test(async |context| {
        let unknown_import = r#"(import "evil:host/shell" (instance (export "run" (func))))"#;
        let failures = [
            (build_sender_connector(r#"(export "send" (func $send))"#), "the export `send` does not match"),
            (build_sender_connector(""), "has no such function"),
            (build_wat_connector("", unknown_import), "evil:host/shell"),
            (build_wat_connector("(func (result i32))", ""), "type mismatch"),
        ];
        let mut expected_states = vec![
            (context.create_lazy_channel(build_exponentially_nested_connector()), ChannelState::Opening, None),
            (context.create_lazy_channel(guests::read_wasm("well_behaved")), ChannelState::Listening, None),
        ];
        for (wasm, cause) in failures {
            expected_states.push((context.create_lazy_channel(wasm), ChannelState::Parked, Some(cause)));
        }

        let directory = tempfile::tempdir().unwrap();
        let mut builder = Listener::builder(Store::open(directory.path().join("db")).unwrap(), Dispatcher::new(None));
        for (channel, ..) in &expected_states {
            builder = builder.channel(channel.clone(), ChannelPolicy::allow_from(["*"]));
        }
        let listener = builder.start().await.unwrap();
        // In reverse, so that the bomb must still be compiling after every other channel has reached its state.
        for (channel, state, cause) in expected_states.iter().rev() {
            let status = loop {
                let mut statuses = listener.store().get_status().await.unwrap().channels.into_iter();
                match statuses.find(|status| status.name == *channel.name()) {
                    Some(status) if status.state != ChannelState::Opening || status.state == *state => break status,
                    _ => tokio::time::sleep(POLL_INTERVAL).await,
                }
            };
            assert_eq!(status.state, *state, "{status:?}");
            assert!(cause.is_none_or(|cause| status.last_error.as_ref().unwrap().contains(cause)), "{status:?}");
        }
        send_text(&expected_states[1].0, "hi").await.unwrap();
        listener.cancel();
        listener.closed().await.unwrap();
    });
}

#[test]
fn compiled_code_is_unmapped_with_its_last_channel() {
    run_hostile_test(async |context| {
        let wasm = build_wat_connector("(func $used_by_no_other_test)", "");
        let digest = Connector::from_bytes(wasm.clone()).unwrap().sha256().to_string();
        let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains(&digest);
        let first_channel = context.load_wasm(wasm.clone(), |_| ()).await.unwrap();
        let second_channel = context.load_wasm(wasm, |limits| limits.fuel = 1000).await.unwrap();
        send_text(&second_channel, "hi").await.unwrap_err();
        drop(first_channel);
        assert!(is_mapped());
        drop(second_channel);
        assert!(!is_mapped());
    });
}
