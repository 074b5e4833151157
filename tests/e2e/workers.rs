//! `[agent] kind = "external"`: claims over HTTP.

use axum::body::to_bytes;
use chanbox_tests::{
    api::ApiClient,
    host::{Host, HostProcess},
    telegram::{FakeTelegram, build_error_with, build_update, build_update_with},
    wait::wait_until,
};
use serde_json::{Value, json};

use crate::cli::{create_telegram_host, wait_for_done_items};

const OTHER_CHAT: i64 = 7002;

struct WorkerFixture {
    _process: HostProcess,
    telegram: FakeTelegram,
    host: Host,
    worker: ApiClient,
}

impl WorkerFixture {
    async fn start(command: &str, channel_settings: &str) -> Self {
        let telegram = FakeTelegram::start().await;
        let host = create_telegram_host(&telegram, "agent.kind = 'external'\nserve.address = '127.0.0.1:0'\n");
        host.write_file("chanbox.toml", host.read_file("chanbox.toml") + channel_settings);
        let process = host.spawn(&[command]);
        host.wait_for_log("/claims, and").await;
        let log = host.read_file("log");
        let base_url = log.split_once("workers claim at ").unwrap().1.split_once("/claims").unwrap().0.to_owned();
        let token = host.read_file("chanbox.db.worker-token").trim().to_owned();
        Self { _process: process, telegram, host, worker: ApiClient { base_url, token } }
    }

    fn create_client(&self, token: &str) -> ApiClient {
        ApiClient { token: token.into(), ..self.worker.clone() }
    }

    /// Returns the claim, and a client with its token.
    async fn claim_item(&self, lease_seconds: u32) -> (Value, ApiClient) {
        let request = json!({"wait_seconds": 100, "lease_seconds": lease_seconds});
        let claim = self.worker.request_ok("POST /claims", request).await["claim"].take();
        let client = self.create_client(claim["token"].as_str().unwrap());
        (claim, client)
    }
}

fn build_other_chat_update(id: i64) -> Value {
    build_update_with(id, json!({"text": "other", "chat": {"id": OTHER_CHAT, "type": "private"}}))
}

#[tokio::test]
async fn claims_are_serial_in_a_session_and_scoped_to_their_chat() {
    let fixture = WorkerFixture::start("run", "").await;
    fixture.telegram.push_updates([build_update(1, "first"), build_update(2, "second"), build_other_chat_update(3)]);
    let (first, first_client) = fixture.claim_item(100).await;
    let (other, other_client) = fixture.claim_item(100).await;
    assert_eq!([&first, &other].map(|claim| claim["message"]["text"].as_str().unwrap()), ["first", "other"]);
    assert_ne!(first["session_id"], other["session_id"]);
    assert_eq!(fixture.worker.request_ok("POST /claims", json!({"wait_seconds": 0})).await, json!({"claim": null}));

    let prompt = first_client.get("/claim/prompt").await;
    assert!(prompt["instructions"].to_string().contains("NO_REPLY") && prompt["tools"][1]["name"] == "channel_send");
    let send = json!({"channel": "telegram", "destination": OTHER_CHAT, "text": "by tool"});
    assert_eq!(first_client.request_ok("POST /claim/tools/channel_send", send.clone()).await["failed"], true);
    assert_eq!(other_client.request_ok("POST /claim/tools/channel_send", send).await["result"]["outcome"], "sent");

    for (client, text) in [(&other_client, "not sent after a reply"), (&first_client, "final")] {
        assert_eq!(client.request_ok("POST /claim/finish", json!({"text": text})).await["state"], "done");
        client.assert_error("POST /claim/finish", json!({"text": "again"}), 401, "was finished").await;
    }
    let (second, second_client) = fixture.claim_item(100).await;
    assert_eq!(second["session_id"], first["session_id"]);
    assert_eq!(second_client.request_ok("POST /claim/finish", json!({"text": "NO_REPLY"})).await["state"], "done");
    assert_eq!(fixture.telegram.get_sent_texts(), ["by tool", "final"]);
}

#[tokio::test]
async fn expired_lease_interrupts_its_item_and_its_token_is_refused() {
    let fixture = WorkerFixture::start("run", "failure_notices = false").await;
    fixture.telegram.push_updates([build_update(1, "first"), build_update(2, "second")]);
    let (_, expired_client) = fixture.claim_item(1).await;
    let (second, client) = fixture.claim_item(100).await;
    assert_eq!(second["message"]["text"], "second");
    expired_client.assert_error("POST /claim/finish", json!({"text": "late"}), 401, "expired").await;
    client.request_ok("POST /claim/renew", Value::Null).await;
    assert_eq!(client.request_ok("POST /claim/finish", json!({"error": "no model"})).await["state"], "failed");

    let items = fixture.host.run_json(&["inbox", "list"]).await;
    assert_eq!(items[0]["note"], "no model");
    assert!(items[1]["state"] == "interrupted" && items[1]["note"].to_string().contains("lease expired"), "{items}");
    assert!(fixture.telegram.get_sent_texts().is_empty());
}

#[tokio::test]
async fn each_credential_reaches_only_its_own_routes_and_operator_decides_approvals() {
    let fixture = WorkerFixture::start("serve", "auto_reply = true\nfailure_notices = false").await;
    let operator = fixture.create_client(fixture.host.read_file("chanbox.db.token").trim());
    fixture.telegram.push_updates([build_update(1, "hello")]);
    let (_, client) = fixture.claim_item(100).await;
    for (caller, request_line) in [
        (&fixture.worker, "POST /reload"),
        (&fixture.worker, "POST /claim/renew"),
        (&client, "POST /reload"),
        (&client, "POST /claims"),
        (&operator, "POST /claims"),
        (&operator, "POST /claim/renew"),
    ] {
        caller.assert_error(request_line, json!({}), 401, "missing or invalid").await;
    }
    fixture.worker.assert_error("POST /claims", json!({"lease_seconds": 0}), 422, "from 1 to 3600").await;
    fixture.worker.assert_error("POST /claims", json!({"wait": 1}), 422, "unknown field `wait`").await;

    let request = json!({"tool_name": "shell", "arguments": {"command": "ls"}});
    let decide = async {
        wait_until("an approval", async || operator.get("/approvals").await[0].is_object()).await;
        let approval = operator.get("/approvals").await[0].take();
        assert_eq!(approval["arguments"], request["arguments"]);
        let request_line = format!("POST /approvals/{}", approval["id"].as_str().unwrap());
        operator.request_ok(&request_line, json!({"allow": true})).await
    };
    let (response, _) = tokio::join!(client.request_ok("POST /claim/approvals", request.clone()), decide);
    assert_eq!(response, json!({"outcome": "allowed"}));
}

#[tokio::test]
async fn operator_reads_streamed_and_final_text_and_can_stop_a_claim() {
    let fixture = WorkerFixture::start("serve", "").await;
    let operator = fixture.create_client(fixture.host.read_file("chanbox.db.token").trim());
    let session = operator.request_ok("POST /sessions", json!({})).await["id"].as_str().unwrap().to_owned();
    let mut events = operator.open_event_stream("").await;
    for text in ["first", "second"] {
        operator.request_ok(&format!("POST /sessions/{session}/input"), json!({"text": text})).await;
    }
    let (_, client) = fixture.claim_item(100).await;
    client.request_ok("POST /claim/text", json!({"text": "One moment… "})).await;
    assert!(events.read_until("text").await.pop().unwrap()["text"].to_string().contains("One moment"));
    assert_eq!(client.request_ok("POST /claim/finish", json!({"text": "the answer"})).await["state"], "done");
    assert!(operator.get(&format!("/sessions/{session}/history")).await.to_string().contains("the answer"));
    events.read_until("run_ended").await;

    let (_, client) = fixture.claim_item(100).await;
    operator.request_ok(&format!("POST /sessions/{session}/stop"), Value::Null).await;
    client.assert_error("POST /claim/renew", Value::Null, 401, "stopped").await;
    assert_eq!(events.read_until("run_ended").await.pop().unwrap()["state"], "interrupted");
}

#[tokio::test]
async fn streamed_text_is_a_draft_until_chat_stops_the_claim() {
    let fixture = WorkerFixture::start("run", "").await;
    fixture.telegram.push_updates([build_update(1, "hello")]);
    let (_, client) = fixture.claim_item(100).await;
    client.request_ok("POST /claim/text", json!({"text": "One moment, please. "})).await;
    assert!(fixture.telegram.wait_for_calls("sendMessageDraft", 1).await[0].get_text("text").starts_with("One moment"));

    let command = json!({"text": "/stop", "entities": [{"type": "bot_command", "offset": 0, "length": 5}]});
    fixture.telegram.push_updates([build_update_with(2, command)]);
    let list_arguments = ["inbox", "list", "--state", "discarded"];
    wait_until("a discarded item", async || fixture.host.run_json(&list_arguments).await[0]["id"] == 1).await;
    client.assert_error("POST /claim/finish", json!({"text": "late"}), 401, "stopped").await;
}

#[tokio::test]
async fn worker_fetches_files_and_rate_limited_reply_is_resent() {
    let fixture = WorkerFixture::start("run", "").await;
    let picture = b"\xff\xd8\xff\xe0 a picture";
    fixture.telegram.add_file("p", &picture[..]);
    fixture.telegram.push_updates([build_update_with(1, json!({"photo": [{"file_id": "p"}]}))]);
    let (claim, client) = fixture.claim_item(100).await;
    assert_eq!(claim["files"][0]["size"], picture.len());
    for list in ["files", "attachments"] {
        let headers = [("authorization", &*client.authorization())];
        let response = client.send_raw(&format!("GET /claim/{list}/0"), &headers, ()).await;
        assert_eq!(to_bytes(response.into_body(), usize::MAX).await.unwrap(), &picture[..]);
        client.assert_error(&format!("GET /claim/{list}/1"), Value::Null, 404, "no index 1").await;
    }
    assert_eq!(client.request_ok("POST /claim/approvals", json!({"tool_name": "shell"})).await["outcome"], "denied");

    let rate_limit = build_error_with(429, "Too Many Requests", json!({"retry_after": 1}));
    fixture.telegram.queue_responses("sendMessage", [rate_limit]);
    assert_eq!(client.request_ok("POST /claim/finish", json!({"text": "seen"})).await["state"], "unanswered");
    wait_for_done_items(&fixture.host, 1).await;
    assert_eq!(fixture.telegram.get_calls("sendMessage").len(), 2);
}
