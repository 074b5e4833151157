//! The `chanbox` crate's examples. They read the environment and the working directory, so each test re-executes this
//! binary to run its example in a child process.

#[path = "../../host/chanbox/examples/listen.rs"]
mod listen;
#[path = "../../host/chanbox/examples/pull.rs"]
mod pull;
#[path = "../../host/chanbox/examples/send.rs"]
mod send;

use std::{env, error::Error, thread};

use chanbox_tests::{
    host::Host,
    telegram::{FakeTelegram, build_update},
};

use crate::cli::create_telegram_host;

const CHILD_VARIABLE: &str = "CHANBOX_RUN_EXAMPLE";

/// In the child, runs `example`. In the parent, calls `check` with a host and the arguments that start the child.
fn run_example_in_child(example: fn() -> Result<(), Box<dyn Error>>, check: impl AsyncFnOnce(Host, &[&str])) {
    if env::var_os(CHILD_VARIABLE).is_some() {
        return example().unwrap();
    }
    let host = Host::new(env::current_exe().unwrap()).env(CHILD_VARIABLE, "1");
    let test = thread::current();
    tokio::runtime::Runtime::new().unwrap().block_on(check(host, &["--exact", test.name().unwrap(), "--nocapture"]));
}

#[test]
fn send_example_delivers_on_one_thread() {
    run_example_in_child(send::main, async |host, arguments| {
        let telegram = FakeTelegram::start().await;
        let host = host.env("TELEGRAM_BOT_TOKEN", &telegram.token()).env("TELEGRAM_SERVER", telegram.origin());
        let stdout = host.env("TELEGRAM_CHAT", "7001").run(arguments).await.assert_success();
        assert!(stdout.contains(r#"sent ["9001"]"#), "{stdout}");
        assert_eq!(telegram.get_sent_texts(), ["Hello from a sandbox"]);
    });
}

#[test]
fn listen_example_replies_with_custom_agent_and_tool() {
    run_example_in_child(listen::main, async |host, arguments| {
        let telegram = FakeTelegram::start().await;
        let host = host.env("TELEGRAM_BOT_TOKEN", &telegram.token());
        let _process = host
            .write_file("chanbox.toml", create_telegram_host(&telegram, "").read_file("chanbox.toml"))
            .spawn(arguments);
        telegram.push_updates([build_update(1, "hello")]);
        telegram.wait_for_calls("sendMessage", 1).await;
        assert_eq!(telegram.get_sent_texts(), ["HELLO"]);
    });
}

#[test]
fn pull_example_serves_native_channel_on_each_run() {
    run_example_in_child(pull::main, async |host, arguments| {
        for _ in 0..2 {
            let stdout = host.run(arguments).await.assert_success();
            for line in ["notice: ToolCompleted look_up", "to room: pong", "the item is done"] {
                assert!(stdout.contains(line), "{stdout}");
            }
        }
    });
}
