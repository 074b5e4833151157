use chanbox_sandbox::SandboxOptions;

use super::*;

/// No test opens the channel, and its origin is overridden with a loopback address regardless.
const CONFIG_TEXT: &str = r#"
[channels.chat]
connector = "telegram"
allow_from = []
origins."https://api.telegram.org" = "http://127.0.0.1:1"
config.token.file = "token.txt"
"#;

fn create_configurator(directory: &tempfile::TempDir) -> FileConfigurator {
    let path = directory.path().join("chanbox.toml");
    fs::write(&path, CONFIG_TEXT).unwrap();
    write_token(directory, "a");
    let sandbox = Sandbox::new(SandboxOptions { cache_dir: None, ..SandboxOptions::default() });
    FileConfigurator::new(&Config::load(path).unwrap(), Arc::new(sandbox))
}

fn write_token(directory: &tempfile::TempDir, letter: &str) -> String {
    let token = format!("1234:{}", letter.repeat(35));
    fs::write(directory.path().join("token.txt"), &token).unwrap();
    token
}

#[tokio::test]
async fn reload_replaces_a_channel_once_after_its_secret_file_changes() {
    let directory = tempfile::tempdir().unwrap();
    let configurator = create_configurator(&directory);
    assert!(configurator.reload_channels(&[]).await.unwrap().is_empty());

    let new_token = write_token(&directory, "b");
    let replacements = configurator.reload_channels(&[]).await.unwrap();
    let [ChannelReplacement { channel: Some((channel, _)), .. }] = &replacements[..] else {
        panic!("expected one replacement")
    };
    assert!(channel.secrets().iter().any(|secret| secret.expose() == new_token));
    assert!(configurator.reload_channels(&[]).await.unwrap().is_empty());
    assert_eq!(configurator.reload_channels(&["chat".parse().unwrap()]).await.unwrap().len(), 1);

    fs::remove_file(directory.path().join("token.txt")).unwrap();
    assert!(configurator.reload_channels(&[]).await.unwrap().is_empty());
}

#[tokio::test]
async fn secret_file_that_is_saved_after_startup_cannot_be_attached() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("chanbox.toml");
    fs::write(&path, "workspace = '.'").unwrap();
    let dispatcher = Config::load(&path).unwrap().build_dispatcher().unwrap();
    let read_attachment =
        async |name: &str| dispatcher.read_attachments(vec![name.into()], &chanbox_core::CallContext::default()).await;
    write_token(&directory, "a");
    assert!(read_attachment("token.txt").await.is_ok());

    fs::write(&path, CONFIG_TEXT).unwrap();
    fs::write(directory.path().join("chanbox-new.secret"), "text").unwrap();
    for name in ["token.txt", "chanbox-new.secret"] {
        assert!(read_attachment(name).await.unwrap_err().message.contains("host's own"), "{name}");
    }
}

#[tokio::test]
async fn error_in_an_unsaved_change_has_no_line_number() {
    let directory = tempfile::tempdir().unwrap();
    let configurator = create_configurator(&directory);
    let revision = configurator.read_snapshot().unwrap().revision;
    for (mut change, expected) in [
        (serde_json::json!({"allow_from": ["1, 2"]}), "contains a comma"),
        (serde_json::json!({"config": {"link_previews": "yes"}}), "link_previews"),
    ] {
        change["revision"] = revision.clone().into();
        let change = serde_json::from_value(change).unwrap();
        let message = configurator
            .check_change(&"chat".parse().unwrap(), &change, ChangeSource::Operator)
            .await
            .unwrap_err()
            .to_string();
        assert!(message.contains(expected) && !message.contains("chanbox.toml:"), "{message}");
    }
}
