//! `chanbox new` and `chanbox build`, and their output in each language.

mod build;
mod probe;
mod service;
mod template;

use std::{env, path::Path, sync::Arc};

use chanbox::{
    Channel, Secret,
    sandbox::{Connector, Grant, Sandbox, SandboxOptions},
};
use chanbox_tests::{fake::FakeServer, host::Host};

use self::service::ChatState;

/// Defines the tests of each language. They need its toolchain, which `make test-sdks` installs.
macro_rules! language_tests {
    ($($language:ident),*) => {$(
        mod $language {
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "run by `make test-sdks`"]
            async fn template_builds_and_passes_check_behavior_and_soak() {
                super::template::run(stringify!($language)).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "run by `make test-sdks`"]
            async fn probe_exercises_remaining_sdk_features() {
                super::probe::run(stringify!($language)).await;
            }
        }
    )*};
}

language_tests!(c, go, js, python, rust);

/// Creates a directory outside the checkout, and runs `chanbox new example` in it.
async fn create_project(language: &str) -> Host {
    // Compilers need the user's environment, and share their caches between runs. Compiled connectors are cached in the
    // temporary directory.
    let cache_root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target");
    let host = env::vars().fold(crate::cli::create_host(), |host, (name, value)| host.env(&name, &value));
    let directories = [
        ("CARGO_TARGET_DIR", cache_root.join("guests")),
        ("GOCACHE", cache_root.join("go-cache")),
        ("XDG_CACHE_HOME", host.path("cache")),
    ];
    let host = directories.iter().fold(host, |host, (name, directory)| host.env(name, directory.to_str().unwrap()));
    host.run(&["new", "example", "--lang", language]).await.assert_success();
    host
}

/// Rust projects share a target directory and a package name, so cargo would treat one's artifact as another's. Hold
/// the lock from the creation of a project until it is built.
async fn lock_rust_build(language: &str) -> Option<tokio::sync::MutexGuard<'static, ()>> {
    static LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    if language == "rust" { Some(LOCK.lock().await) } else { None }
}

/// Runs a command that may compile for longer than the timeout of [`Host::run`], and returns its stdout and stderr.
async fn run_without_timeout(host: &Host, arguments: &[&str]) -> String {
    let output = host.build_command(arguments).output().await.unwrap();
    let log = String::from_utf8_lossy_owned([output.stdout, output.stderr].concat());
    assert!(output.status.success(), "{log}");
    log
}

/// Creates an unopened channel with the default limits.
async fn create_channel(host: &Host, connector: &Connector) -> (FakeServer<ChatState>, Arc<dyn Channel>) {
    let sandbox = Sandbox::new(SandboxOptions { cache_dir: Some(host.path("cache/chanbox")), ..Default::default() });
    create_channel_in(&sandbox, connector).await
}

async fn create_channel_in(sandbox: &Sandbox, connector: &Connector) -> (FakeServer<ChatState>, Arc<dyn Channel>) {
    let chat = FakeServer::<ChatState>::start().await;
    let origins = connector.manifest().origins().into_iter().map(|origin| (origin.to_string(), chat.origin().into()));
    let secrets = [("token".into(), Secret::new(service::get_token()))].into();
    let grant = Grant { secrets, origins: origins.collect(), ..Grant::default() };
    (chat, Arc::new(sandbox.channel("example".parse().unwrap(), connector, grant).await.unwrap()))
}

fn read_built_connector(host: &Host) -> Connector {
    Connector::read(host.path("example/connector.wasm")).unwrap()
}

#[tokio::test]
async fn frozen_connectors_of_each_contract_version_work_in_one_sandbox() {
    let sandbox = Sandbox::new(SandboxOptions::default());
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/frozen");
    let [template, probe] = ["1.0.0.wasm", "1.1.0.wasm"].map(|name| Connector::read(directory.join(name)).unwrap());
    let (template_chat, template_channel) = create_channel_in(&sandbox, &template).await;
    let (probe_chat, probe_channel) = create_channel_in(&sandbox, &probe).await;
    tokio::join!(
        template::assert_template_behavior(&template_chat, &template_channel),
        probe::assert_probe_behavior(&probe_chat, &probe_channel),
    );
}
