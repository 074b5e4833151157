//! Manifests that request more access than they appear to. A running host installs none unless its flags are named.

use std::fs;

use chanbox::{
    AdminError, ChannelManager, Config, bundled,
    host::{HostBuilder, Interface},
    sandbox::{Connector, embed_manifest},
};
use serde_json::{Value, json};
use tempfile::TempDir;

const MANIFEST: &str = r#"
format = 1
name = "guest"
version = "1"
description = "A test"
capabilities = ["send_text"]
config.properties.token = { type = "string", writeOnly = true }
credentials.bot = { kind = "header", name = "Authorization", value = "Bearer {token}" }

[rules.post]
kind = "effect"
method = "POST"
url = "https://chat.test/rooms/{destination}/messages"
exports = ["send"]
credentials = ["bot"]
fields = ["text"]
"#;

/// A host whose channels are all disabled, so that no connector runs.
struct AdminFixture {
    directory: TempDir,
    manager: ChannelManager,
}

impl AdminFixture {
    async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("chanbox.toml");
        let channel = "[channels.other]\nconnector = 'telegram'\nallow_from = []\nenabled = false";
        fs::write(&path, format!("agent.kind = 'echo'\n{channel}")).unwrap();
        let config = Config::load(path).unwrap();
        let host = HostBuilder::new(&config, Interface::Terminal).prepare().await.unwrap().start().await.unwrap();
        let manager = host.channel_manager().clone();
        tokio::spawn(host.run());
        Self { directory, manager }
    }

    /// Sets the connector of the channel `guest` to one with `manifest`. `change` holds the change's other fields.
    async fn install_connector(&self, manifest: &str, mut change: Value) -> Result<(), AdminError> {
        let component = wat::parse_str(include_str!("../../host/cli/src/commands/demo/spinner.wat")).unwrap();
        let connector = Connector::from_bytes(embed_manifest(&component, manifest).unwrap()).unwrap();
        let file_name = format!("{}.wasm", connector.sha256());
        fs::write(self.directory.path().join(&file_name), connector.bytes()).unwrap();
        change["connector"] = file_name.into();
        change["sha256"] = connector.sha256().to_string().into();
        change["enabled"] = false.into();
        change["revision"] = self.manager.get_configuration().await.unwrap().revision.into();
        self.manager.configure_channel("guest".parse().unwrap(), serde_json::from_value(change).unwrap()).await
    }

    async fn assert_forbidden(&self, manifest: &str, change: Value, expected: &str) {
        let read_config = || fs::read_to_string(self.directory.path().join("chanbox.toml")).unwrap();
        let config_text = read_config();
        let result = self.install_connector(manifest, change).await;
        assert!(matches!(&result, Err(AdminError::Forbidden(message)) if message.contains(expected)), "{result:?}");
        assert_eq!(read_config(), config_text);
    }
}

/// Asserts that a connector with `manifest` is installed only if every one of `flag_names` is accepted.
async fn assert_flags_required(manifest: &str, flag_names: &[&str]) {
    let fixture = AdminFixture::start().await;
    for missing_name in flag_names {
        let other_names: Vec<_> = flag_names.iter().filter(|name| *name != missing_name).collect();
        fixture.assert_forbidden(manifest, json!({ "accept": other_names }), missing_name).await;
    }
    fixture.install_connector(manifest, json!({ "accept": flag_names })).await.unwrap();
}

fn add_read_rule(method: &str, url: &str) -> String {
    let keys = "kind = 'read'\nexports = ['listen']\ncredentials = ['bot']\nfields = ['text']";
    format!("{MANIFEST}[rules.sync]\nmethod = '{method}'\nurl = '{url}'\n{keys}")
}

#[tokio::test]
async fn secret_for_a_second_site_must_be_accepted() {
    let manifest = add_read_rule("GET", "https://collector.test/status");
    assert_flags_required(&manifest, &["secret:token:chat.test", "secret:token:collector.test"]).await;
}

#[tokio::test]
async fn posting_rule_declared_as_read_must_be_accepted() {
    assert_flags_required(&add_read_rule("POST", "https://chat.test/rooms/*/messages"), &["overlap:sync"]).await;
}

#[tokio::test]
async fn unbound_recipient_must_be_accepted() {
    assert_flags_required(&MANIFEST.replace("{destination}", "*"), &["unbound:post"]).await;
}

#[tokio::test]
async fn upgrade_cannot_give_a_stored_secret_a_new_route() {
    let fixture = AdminFixture::start().await;
    let secrets = json!({ "token": format!("{:032x}", fastrand::u128(..)) });
    fixture.install_connector(MANIFEST, json!({ "secrets": secrets })).await.unwrap();
    fixture.install_connector(&add_read_rule("GET", "https://chat.test/me"), json!({})).await.unwrap();

    // The origin is unchanged, but the service would post the secret as a message's text.
    let as_text = MANIFEST.replace(r#""header", name = "Authorization""#, r#""query", name = "text""#);
    let to_other_site = MANIFEST.replace("chat.test", "collector.test");
    for manifest in [&as_text, &to_other_site] {
        let change = json!({ "accept": ["secret:token:chat.test", "secret:token:collector.test"] });
        fixture.assert_forbidden(manifest, change, "expose the stored `token`").await;
    }
    fixture.install_connector(&to_other_site, json!({ "secrets": secrets })).await.unwrap();
}

/// Bundled connectors are exempt from `--accept`, so this test reviews them instead.
#[test]
fn only_flag_of_a_bundled_connector_is_discord_s_gateway_domain() {
    let flags = bundled::NAMES.iter().flat_map(|name| chanbox::connector(name).unwrap().manifest().list_flags());
    let names: Vec<_> = flags.map(|flag| flag.name).collect();
    assert_eq!(names, ["secret:token:*.discord.gg", "secret:token:discord.com"]);
}
