use std::os::unix::fs::PermissionsExt;

use chanbox::{bundled, sandbox::Connector};
use chanbox_tests::webhook::{SigningKey, post_webhook};

use super::*;
use crate::cli::{edit_config, monitor::get_monitor_path};

impl ServeFixture {
    async fn with_revision(&self, mut change: Value) -> Value {
        change["revision"] = self.api.get("/channels").await["revision"].take();
        change
    }

    /// Changes the Telegram channel, and returns it.
    async fn configure_channel(&self, change: Value) -> Value {
        self.api.request_ok("PUT /channels/telegram", self.with_revision(change).await).await["channels"][0].take()
    }

    fn list_secret_files(&self) -> Vec<std::path::PathBuf> {
        self.host
            .read_all_files()
            .into_keys()
            .filter(|path| path.extension().is_some_and(|extension| extension == "secret"))
            .collect()
    }

    /// Writes the Telegram connector with one more custom section as `next.wasm`, and returns its digest.
    fn write_next_version(&self) -> String {
        let bytes = [bundled::get_component("telegram").unwrap(), b"\0\x02\x01x"].concat();
        self.host.write_file("next.wasm", &bytes);
        Connector::from_bytes(bytes).unwrap().sha256().to_string()
    }

    /// Makes the model request `change`, and approves the call.
    async fn propose_change(&self, session: &str, change: Value) -> Value {
        let item = self.submit_input(session, &build_tool_input("channel_configure", change)).await;
        self.decide_next_approval(true).await;
        item
    }
}

#[tokio::test]
async fn channel_is_disabled_reconfigured_and_upgraded_without_restart_or_message_loss() {
    let fixture = ServeFixture::start("", "auto_reply = true # my comment\n").await;
    fixture.process_message(FIRST_CHAT, "0").await;
    let session = fixture.get_session_id(FIRST_CHAT).await;

    assert_eq!(fixture.configure_channel(json!({"enabled": false})).await["status"], Value::Null);
    fixture.push_message(FIRST_CHAT, "1");
    let changes = [
        json!({"enabled": true, "secrets": {"token": fixture.telegram.token()}}),
        json!({"config": {"link_previews": true}, "auto_reply": true}),
        json!({
            "connector": "next.wasm", "sha256": fixture.write_next_version(),
            "secrets": {"token": fixture.telegram.token()},
        }),
    ];
    for (number, change) in (2..).zip(changes) {
        fixture.push_message(FIRST_CHAT, &number.to_string());
        let channel = fixture.configure_channel(change).await;
        assert_eq!(channel["secrets"], json!(["token"]));
        assert!(channel["config"].get("token").is_none() && !channel.to_string().contains("***"));
    }
    fixture.process_message(FIRST_CHAT, "5").await;
    assert_eq!(
        fixture.get_sent_texts(FIRST_CHAT),
        ["0", "1", "2", "3", "4", "5"].map(|number| format!("re: {number}"))
    );
    assert_eq!(fixture.get_session_id(FIRST_CHAT).await, session);

    let channel = fixture.api.get("/channels").await["channels"][0].take();
    assert_eq!(
        (&channel["connector"]["source"], &channel["status"]["state"]),
        (&json!("next.wasm"), &json!("listening"))
    );
    assert_eq!(channel["config"], json!({"link_previews": true}));
    assert!(channel["connector"]["permissions"][0]["summary"].is_string());
    let config = fixture.host.read_file("chanbox.toml");
    let files = fixture.list_secret_files();
    assert!(config.contains("# my comment") && !config.contains(&fixture.telegram.token()), "{config}");
    assert!(files.len() == 1 && files[0].metadata().unwrap().permissions().mode() & 0o077 == 0);

    fixture.process_message(FIRST_CHAT, &fixture.telegram.token()).await;
    for path in ["/sessions", "/inbox", &format!("/sessions/{session}/history")] {
        assert!(!fixture.api.get(path).await.to_string().contains(&fixture.telegram.token()), "{path}");
    }

    let revision = fixture.with_revision(json!({})).await["revision"].as_str().unwrap().to_owned();
    assert_eq!(
        fixture.api.request_ok(&format!("DELETE /channels/telegram?revision={revision}"), Value::Null).await["channels"],
        json!([])
    );
    assert!(fixture.list_secret_files().is_empty() && fixture.api.get("/status").await["channels"] == json!([]));
}

#[tokio::test]
async fn rejected_change_leaves_config_and_channel_unchanged() {
    let fixture = ServeFixture::start("", AUTO_REPLY).await;
    fixture.write_next_version();
    let before = fixture.host.read_file("chanbox.toml");
    for (name, change, status, expected_error) in [
        ("telegram", json!({"config": {"token": {"env": "PATH"}}}), 403, "a variable or a file"),
        ("telegram", json!({"config": {"token": "text"}}), 422, "set it in `secrets`"),
        ("telegram", json!({"config": {"link_previews": "yes"}, "secrets": {"token": "x"}}), 422, "link_previews"),
        ("telegram", json!({"secrets": {"token": ""}}), 422, "token"),
        ("telegram", json!({"secrets": {"link_previews": "x"}}), 422, "no secret `link_previews`"),
        ("telegram", json!({"origins": {}}), 422, "unknown field `origins`"),
        ("telegram", json!({"connector": "next.wasm"}), 422, "has no `sha256`"),
        ("telegram", json!({"connector": "next.wasm", "sha256": "0".repeat(64)}), 422, "does not match"),
        (
            "telegram",
            json!({"connector": "matrix", "enabled": false}),
            403,
            "expose the stored `token` to a new origin",
        ),
        ("other", json!({}), 422, "set `connector`"),
        ("builtin.web", json!({"connector": "telegram", "enabled": false}), 422, "`builtin.` is reserved"),
    ] {
        fixture
            .api
            .assert_error(&format!("PUT /channels/{name}"), fixture.with_revision(change).await, status, expected_error)
            .await;
    }
    fixture
        .api
        .assert_error("PUT /channels/telegram", json!({"revision": "old", "enabled": false}), 409, "has changed")
        .await;
    assert!(fixture.host.read_file("chanbox.toml") == before && fixture.list_secret_files().is_empty());

    edit_config(&fixture.host, "config = { ", "config = { link_previews = 1, ");
    fixture.api.assert_error("POST /reload", Value::Null, 422, "link_previews").await;
    assert_eq!(fixture.request_reply(FIRST_CHAT, "still here?").await, "re: still here?");
    assert_eq!(fixture.telegram.get_calls("getMe").len(), 1);

    edit_config(&fixture.host, "link_previews = 1", "link_previews = true");
    fixture.process.as_ref().unwrap().send_signal(Signal::HUP);
    fixture.telegram.wait_for_calls("getMe", 2).await;
}

#[tokio::test]
async fn agent_change_requires_unowned_session_and_successful_run() {
    let fixture = ServeFixture::start("", AUTO_REPLY).await;
    let session = fixture.create_session("admin").await;
    let before = fixture.host.read_file("chanbox.toml");
    let change = fixture.with_revision(json!({"channel": "telegram", "notices": true})).await;
    fixture.process_message(FIRST_CHAT, &build_tool_input("channel_configure", change.clone())).await;
    fixture.assert_tool_error("there is no tool");

    let sha256 = fixture.write_next_version();
    for (change, expected_error) in [
        (json!({"channel": "new", "connector": "next.wasm", "sha256": sha256, "enabled": false}), "only the operator"),
        (json!({"channel": "telegram", "connector": "matrix", "enabled": false}), "only the operator"),
        (
            json!({
                "channel": "new", "connector": "matrix", "config": {"homeserver": fixture.telegram.origin()},
                "enabled": false,
            }),
            "is an origin field",
        ),
        (json!({"channel": "telegram", "config": {"token": {"file": "chanbox.db.token"}}}), "a variable or a file"),
        (json!({"channel": "telegram", "origins": {}}), "unknown field `origins`"),
    ] {
        fixture
            .wait_for_item_state(&fixture.propose_change(&session, fixture.with_revision(change).await).await, "done")
            .await;
        fixture.assert_tool_error(expected_error);
    }

    fixture.model.enqueue_steps([Step::call("channel_configure", change.clone()), Step::Error(400, "scripted".into())]);
    fixture.wait_for_item_state(&fixture.propose_change(&session, change.clone()).await, "failed").await;
    let item = fixture.submit_input(&session, &build_tool_input("channel_configuration", json!({}))).await;
    fixture.decide_next_approval(true).await;
    fixture.wait_for_item_state(&item, "done").await;
    assert_eq!(fixture.get_tool_result()["last_change"]["state"], "discarded");
    assert_eq!(fixture.host.read_file("chanbox.toml"), before);

    fixture.wait_for_item_state(&fixture.propose_change(&session, change.clone()).await, "done").await;
    fixture.telegram.wait_for_calls("getMe", 2).await;
    assert_eq!(fixture.api.get("/channels").await["channels"][0]["notices"], true);
    fixture.wait_for_item_state(&fixture.propose_change(&session, change).await, "done").await;
    fixture.assert_tool_error("has changed since");
}

#[tokio::test]
async fn first_webhook_channel_opens_the_default_port_and_reports_a_bind_failure() {
    let address = chanbox::config::DEFAULT_WEBHOOK_ADDRESS;
    let occupying_socket = std::net::TcpListener::bind(address).expect("this test needs the default webhook port");
    let fixture = ServeFixture::start("monitor_address = \"127.0.0.1:0\"", "").await;
    let key = SigningKey(1);
    let change = json!({"connector": "webhook", "secrets": {"secret": key.secret()}});
    fixture.api.request_ok("PUT /channels/hook", fixture.with_revision(change).await).await;
    let get_health = async || get_monitor_path(&fixture.host, "/health").await;
    let get_status = async || fixture.host.run(&["status"]).await.assert_success();
    wait_until("the failure in `status`", async || get_status().await.contains("Failing: webhooks: cannot bind")).await;
    let health = get_health().await;
    assert!(health.starts_with("HTTP/1.0 503") && health.contains("webhooks: cannot bind"), "{health}");

    drop(occupying_socket);
    let url = format!("http://{address}/webhooks/hook");
    fixture.host.wait_for_log(&url).await;
    assert_eq!(fixture.api.get("/channels").await["channels"][0]["status"]["webhook_url"], url);
    assert_eq!(post_webhook(address, "hook", &key.sign_request("msg_1", "{}")).await, 204);
    wait_until("a healthy host", async || get_health().await.starts_with("HTTP/1.0 200")).await;
}
