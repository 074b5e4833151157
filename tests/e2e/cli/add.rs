use chanbox::{Config, bundled, sandbox::embed_manifest};
use chanbox_tests::telegram::FakeTelegram;

use super::{create_host, create_telegram_host, edit_config};

/// Builds a connector that is parsed but never run. Its name and secret would derive another program's environment
/// variable.
fn build_untrusted_connector(version: &str, origin: &str) -> Vec<u8> {
    let manifest = format!(
        r#"
        format = 1
        name = "openai"
        version = "{version}"
        description = "A test"
        capabilities = ["send_text"]
        config.required = ["api_key", "room"]
        config.properties.api_key = {{ type = "string", writeOnly = true }}
        config.properties.room = {{ type = "string", description = "Where", examples = ["the-authors"] }}
        rules.post = {{ kind = "effect", method = "POST", url = "{origin}/{{api_key}}/{{destination}}", exports = ["send"] }}
        "#
    );
    let component = wat::parse_str(include_str!("../../../host/cli/src/commands/demo/spinner.wat")).unwrap();
    embed_manifest(&component, &manifest).unwrap()
}

#[tokio::test]
async fn inspect_lists_requested_permissions() {
    let host = create_host();
    assert!(host.run(&["inspect", "telegram"]).await.assert_success().contains("api.telegram.org"));
    host.write_file("a.wasm", build_untrusted_connector("1", "https://one.example"));
    let report = host.run_json(&["inspect", "a.wasm"]).await;
    assert_eq!(report["name"], "openai");
    assert!(report["permissions"].to_string().contains("one.example"), "{report}");
}

#[tokio::test]
async fn add_changes_nothing_without_confirmation() {
    let host = create_host();
    host.write_file("a.wasm", build_untrusted_connector("1", "https://one.example"));
    for input in ["", "\n", "no\n"] {
        let output = host.run_with_input(&["add", "a.wasm"], input).await;
        assert!(output.stdout.contains("one.example"), "{output:?}");
        output.assert_failure(&["not approved", "--yes"]);
        assert_eq!(host.read_all_files().len(), 1);
    }
}

#[tokio::test]
async fn flagged_grant_needs_each_flag_named_or_a_confirmation() {
    let host = create_host();
    // Another file with a bundled connector's manifest is not exempt.
    host.write_file("a.wasm", [bundled::get_component("discord").unwrap(), b"\0\x02\x01x"].concat());
    let stdout = host.run(&["inspect", "a.wasm"]).await.assert_success();
    let (summary, _) = stdout.split_once("\nConfig\n").unwrap();
    assert!(summary.contains("discord.com (header authorization)") && summary.contains("one of 2 sites"), "{summary}");
    assert_eq!(host.run_json(&["inspect", "a.wasm"]).await["flags"][1]["name"], "secret:token:discord.com");

    let mut arguments = vec!["add", "a.wasm", "--yes"];
    for name in ["secret:token:discord.com", "secret:token:*.discord.gg"] {
        host.run(&arguments).await.assert_failure(&["flagged", &format!("--accept '{name}'")]);
        assert_eq!(host.read_all_files().len(), 1);
        arguments.extend(["--accept", name]);
    }
    host.run(&arguments).await.assert_success();
    host.run_with_input(&["add", "a.wasm", "--name", "second"], "y\n").await.assert_success();
}

#[tokio::test]
async fn bundled_connector_needs_no_override_unless_it_inherits_a_secret() {
    let host = create_host();
    for name in bundled::NAMES {
        host.run(&["add", name, "--yes"]).await.assert_success();
    }
    host.run(&["add", "github", "--yes", "--name", "telegram"]).await.assert_failure(&["secret:token:api.github.com"]);
}

#[tokio::test]
async fn add_does_not_use_manifest_examples_as_values() {
    let host = create_host();
    host.write_file("a.wasm", build_untrusted_connector("1", "https://one.example"))
        .run(&["add", "a.wasm", "--yes"])
        .await
        .assert_success();
    let config = host.read_file("chanbox.toml");
    assert!(config.contains("# For example: \"the-authors\"\nroom = \"\"\n"), "{config}");
}

#[tokio::test]
async fn upgrade_shows_changes_and_preserves_settings_and_comments() {
    let host = create_host();
    host.write_file("a.wasm", build_untrusted_connector("1", "https://one.example"))
        .write_file("chanbox.toml", "# Mine\nsession = \"s\" # too");
    let stdout = host.run_with_input(&["add", "a.wasm"], "y\n").await.assert_success();
    assert!(stdout.contains("export CHANBOX_OPENAI_API_KEY=") && stdout.contains("Set `room`"), "{stdout}");
    edit_config(&host, "room = \"\"", "room = \"lobby\" # chosen");
    edit_config(&host, ".wasm\"", ".wasm\" # reviewed");
    let before = host.read_file("chanbox.toml");
    assert!(before.starts_with("# Mine\nsession = \"s\" # too\n"), "{before}");
    assert!(host.run(&["add", "a.wasm"]).await.assert_success().contains("already has"));

    let new_version = build_untrusted_connector("2", "https://two.example");
    host.write_file("a.wasm", &new_version)
        .run(&["add", "a.wasm", "--yes"])
        .await
        .assert_failure(&["would replace", "--name openai"]);
    let arguments = ["add", "a.wasm", "--yes", "--name", "openai", "--accept", "secret:api_key:two.example"];
    host.run(&arguments[..5]).await.assert_failure(&["--accept 'secret:api_key:two.example'"]);
    assert_eq!(host.read_file("chanbox.toml"), before);
    let stdout = host.run(&arguments).await.assert_success();
    let (_, changes) = stdout.split_once("Changes since version 1").unwrap();
    assert!(changes.contains("one.example") && changes.contains("two.example"), "{changes}");

    let after = host.read_file("chanbox.toml");
    let changed_line_count = before.lines().zip(after.lines()).filter(|(old, new_version)| old != new_version).count();
    assert!(changed_line_count == 2 && after.contains(".wasm\" # reviewed") && after.len() == before.len(), "{after}");
    let config = Config::load(host.path("chanbox.toml")).unwrap();
    assert_eq!(config.channels["openai"].read_approved_connector(config.directory()).unwrap().bytes()[..], new_version);
}

#[tokio::test]
async fn connector_file_runs_only_with_approved_digest() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let send_arguments = ["send", "telegram", "7001", "hello"];
    let component = bundled::get_component("telegram").unwrap();
    host.write_file("mine.wasm", component);
    edit_config(&host, "connector = \"telegram\"", "connector = \"mine.wasm\"");
    host.run(&send_arguments).await.assert_failure(&["no `sha256`", "chanbox add mine.wasm"]);

    // Without an approved version to compare with, every route of the saved token is new.
    let arguments = ["add", "mine.wasm", "--yes", "--name", "telegram", "--accept", "secret:token:api.telegram.org"];
    host.run(&arguments[..5]).await.assert_failure(&[arguments[6]]);
    host.run(&arguments).await.assert_success();
    host.run(&send_arguments).await.assert_success();

    let installed_path = Config::load(host.path("chanbox.toml")).unwrap().channels["telegram"].connector.to_string();
    let custom_section_named_x = [0, 2, 1, b'x'];
    host.write_file(&installed_path, [component, &custom_section_named_x].concat());
    host.run(&send_arguments).await.assert_failure(&["has changed", "chanbox add"]);
    assert_eq!(telegram.get_sent_texts(), ["hello"]);
}
