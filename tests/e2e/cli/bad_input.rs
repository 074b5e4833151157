//! Each invalid input produces one message that names the cause and the fix, exit code 1, and no change on disk.

use chanbox_tests::{host::Host, telegram::FakeTelegram};
use rusqlite::Connection;
use rustix::process::Signal;

use super::{ECHO_AGENT_CONFIG, create_host, create_telegram_host, edit_config};

async fn assert_run_fails(host: &Host, substrings: &[&str]) -> String {
    let before = host.read_all_files();
    let message = host.run(&["run"]).await.assert_failure(substrings);
    assert_eq!(message.lines().count(), 1, "{message}");
    assert!(host.read_all_files() == before, "the directory changed after: {message}");
    message
}

#[tokio::test]
async fn missing_or_empty_config_suggests_fix() {
    let host = create_host();
    assert_run_fails(&host, &["chanbox.toml does not exist", "chanbox init"]).await;
    host.write_file("chanbox.toml", "");
    assert_run_fails(&host, &["no channels", "chanbox add"]).await;
}

#[tokio::test]
async fn config_errors_name_their_cause() {
    // Caches the compiled connector, since a cache miss logs a line before the error message.
    create_telegram_host(&FakeTelegram::start().await, "")
        .run(&["send", "telegram", "7001", "a"])
        .await
        .assert_success();

    let telegram = FakeTelegram::start().await;
    let token = r#"token = { env = "TELEGRAM_BOT_TOKEN" }"#;
    let inline_token = format!("token = {{ env = \"{}\" }}", telegram.token());
    let cases: &[(&str, &str, &[&str])] = &[
        ("[agent]", "[agent", &["chanbox.toml:1:"]),
        ("allow_from = [\"*\"]", "", &["missing field `allow_from`", "[\"*\"]"]),
        ("[\"*\"]", "[\"@name\"]", &["chanbox.toml:6:", "\"@name\" in `allow_from`", "numeric user id"]),
        ("allow_from", "allow", &["unknown field `allow`", "`allow_from`"]),
        ("allow_from", "limits.memory = \"lots\"\nallow_from", &["chanbox.toml:6:"]),
        ("connector = \"telegram\"", "connector = \"telegrm\"", &["channel `telegram`", "`telegrm`", ".wasm"]),
        (ECHO_AGENT_CONFIG, "", &["no [agent]"]),
        ("kind = \"echo\"", "base_url = \"http://127.0.0.1:1\"", &["chanbox.toml:1:", "`model`"]),
        ("kind = \"echo\"", "base_url = \"localhost\"\nmodel = \"m\"", &["[agent]", "base_url"]),
        (
            "kind = \"echo\"",
            "base_url = \"http://127.0.0.1:1\"\nmodel = \"m\"\napi_key.env = \"KEY\"",
            &["api_key", "KEY"],
        ),
        ("[agent]", "workspace = \"files\"\n[agent]", &["workspace", "create that directory"]),
        ("[agent]", "database = \"nowhere/chanbox.db\"\n[agent]", &["nowhere/chanbox.db"]),
        ("TELEGRAM_BOT_TOKEN", "UNSET", &["channel `telegram`", "config.token", "UNSET is not set"]),
        (token, &inline_token, &["name of an environment variable"]),
        (token, "token.file = \"absent\"", &["config.token", "absent"]),
        (token, "", &["channel `telegram`", "token"]),
        ("token = ", "link_previews = 3, token = ", &["channel `telegram`", "link_previews"]),
        ("token = ", "link_previews.env = \"PATH\", token = ", &["channel `telegram`", "link_previews", "secret"]),
        ("origins = { ", r#"origins = { "https://typo.example" = "http://127.0.0.1:1", "#, &["typo.example"]),
    ];
    for (from, to, substrings) in cases {
        let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
        edit_config(&host, from, to);
        assert!(!assert_run_fails(&host, substrings).await.contains(&telegram.token()));
    }
    assert!(telegram.get_calls_with_prefix("").is_empty());
}

#[tokio::test]
async fn invalid_or_incompatible_component_is_rejected() {
    let future_version =
        r#"(component (instance $sender) (export "chanbox:connector/sender@2.0.0" (instance $sender)))"#;
    let cases: [(Vec<u8>, &[&str]); 4] = [
        ("<html>".into(), &["not a", "component"]),
        (wat::parse_str("(module)").unwrap(), &["core module"]),
        (wat::parse_str("(component)").unwrap(), &["manifest"]),
        (wat::parse_str(future_version).unwrap(), &["2.0.0"]),
    ];
    for (bytes, substrings) in cases {
        let host = create_host();
        let channel = "[channels.a]\nconnector = \"a.wasm\"\nallow_from = []";
        host.write_file("a.wasm", bytes).write_file("chanbox.toml", format!("{ECHO_AGENT_CONFIG}{channel}"));
        assert_run_fails(&host, &[&["channel `a`"], substrings].concat()).await;
    }
}

#[tokio::test]
async fn locked_newer_or_foreign_database_is_not_modified() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    host.run(&["status"]).await.assert_failure(&["no database"]);
    assert!(!host.path("chanbox.db").exists());

    let process = host.spawn(&["run"]);
    telegram.wait_for_calls("getUpdates", 1).await;
    host.run(&["run"]).await.assert_failure(&["already listening", "stop it"]);
    assert_eq!(telegram.get_calls("getMe").len(), 1);
    assert!(process.stop(Signal::TERM).await.success());

    Connection::open(host.path("chanbox.db")).unwrap().pragma_update(None, "user_version", 999).unwrap();
    assert_run_fails(&host, &["999", "upgrade chanbox"]).await;
    host.write_file("chanbox.db", "Shopping list");
    assert_run_fails(&host, &["not a chanbox database"]).await;
}
