//! The `chanbox` command, as an operator uses it.

mod add;
mod bad_input;
mod check;
mod crash;
mod doctor;
#[cfg(target_os = "linux")]
mod failed_write;
pub mod monitor;
mod repair;
mod run;
mod send;
mod senders;
mod upgrade;

use chanbox_tests::{
    host::Host,
    telegram::{FakeTelegram, ORIGIN},
    wait::wait_until,
};

pub const ECHO_AGENT_CONFIG: &str = "[agent]\nkind = \"echo\"\n";

/// Creates a host with an empty directory.
pub fn create_host() -> Host {
    Host::new(env!("CARGO_BIN_EXE_chanbox"))
}

/// Creates a host whose config is `config_prefix`, followed by a channel on `telegram` that allows every sender.
pub fn create_telegram_host(telegram: &FakeTelegram, config_prefix: &str) -> Host {
    let host = create_host().env("TELEGRAM_BOT_TOKEN", &telegram.token());
    let channel = format!(
        r#"
[channels.telegram]
connector = "telegram"
allow_from = ["*"]
config = {{ token = {{ env = "TELEGRAM_BOT_TOKEN" }} }}
origins = {{ "{ORIGIN}" = "{}" }}
"#,
        telegram.origin()
    );
    host.write_file("chanbox.toml", format!("{config_prefix}{channel}"));
    host
}

/// Replaces `from` with `to` in the config. Panics if `from` is absent.
#[track_caller]
pub fn edit_config(host: &Host, from: &str, to: &str) {
    let config = host.read_file("chanbox.toml");
    assert!(config.contains(from), "no `{from}` in {config}");
    host.write_file("chanbox.toml", config.replace(from, to));
}

/// Waits until at least `count` inbox items are in the state `done`.
pub async fn wait_for_done_items(host: &Host, count: usize) {
    let list_arguments = ["inbox", "list", "--state", "done", "--limit", "1000000"];
    let has_enough = async || host.run_json(&list_arguments).await.as_array().unwrap().len() >= count;
    wait_until(&format!("{count} items done"), has_enough).await;
}

#[tokio::test]
async fn demo_prints_its_three_results_and_leaves_no_files() {
    let host = create_host();
    let stdout = host.run(&["demo"]).await.assert_success();
    for expected in ["out  Hello", "3 updates were received, 2 are in the inbox, and 2 were answered", "Stopped after"]
    {
        assert!(stdout.contains(expected), "{stdout}");
    }
    assert!(host.read_all_files().is_empty());
}

#[tokio::test]
async fn debug_sanitize_processes_each_line_and_reports_invalid_line() {
    let input = "\u{feff}{\"path\": \"README.md\", \"password\": \"example\"}\r\n\n{}\n[1]\n";
    let output = create_host().run_with_input(&["debug", "sanitize"], input).await;
    assert_eq!(output.stdout, "{\"path\":\"README.md\",\"password\":\"[redacted]\"}\n{}\n");
    output.assert_failure(&["line 4 is not a JSON object"]);
}
