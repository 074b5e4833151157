//! The shared test for the connectors in tests/probes, in every language.

use std::{assert_matches, collections::HashSet, fs, path::Path, sync::Arc};

use chanbox::{
    Attachment, CancellationToken, Channel, ChannelError, Draft, Entry, ErrorKind, File, JsonObject, Outbound,
    WebhookRequest,
};
use chanbox_tests::{fake::FakeServer, sink::ListenTask};
use chanbox_toolchain::Language;
use serde_json::{Value, json};

use super::{
    create_channel, create_project, read_built_connector, run_without_timeout,
    service::{ChatState, build_special_text, get_token},
};

pub async fn run(language: &str) {
    let build_lock = super::lock_rust_build(language).await;
    let host = create_project(language).await;
    let probes = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/probes");
    let source = language.parse::<Language>().unwrap().main_source_path();
    host.write_file("example/connector.toml", fs::read(probes.join("connector.toml")).unwrap());
    host.write_file(&format!("example/{source}"), fs::read(probes.join(language).join(source)).unwrap());
    run_without_timeout(&host, &["build", "example"]).await;
    drop(build_lock);

    let (chat, channel) = create_channel(&host, &read_built_connector(&host)).await;
    assert_probe_behavior(&chat, &channel).await;
}

pub async fn assert_probe_behavior(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    assert_eq!(channel.open().await.unwrap(), "probe");
    assert_eq!(channel.pairing_url().as_deref(), Some("https://chat.example.com/pair/{code}"));
    assert_instances_generate_distinct_random_numbers(channel).await;
    assert_failure_returns_error_without_trap(channel).await;
    assert_instances_share_config_state_and_scratch(channel).await;
    assert_upload_and_download(chat, channel).await;
    assert_websocket_and_webhook_entries(chat, channel).await;
    assert_draft_is_begun_edited_and_deleted(chat, channel).await;
    // The probes implement neither of these.
    channel.activity(&Default::default()).await.unwrap();
    channel.close().await;
}

async fn call_action(channel: &Arc<dyn Channel>, name: &str) -> Result<Value, ChannelError> {
    channel.action(name, &JsonObject::new(), &CancellationToken::new()).await.map(Value::Object)
}

async fn assert_instances_generate_distinct_random_numbers(channel: &Arc<dyn Channel>) {
    let mut numbers = HashSet::new();
    for _ in 0..4 {
        let number = call_action(channel, "random").await.unwrap()["value"].to_string();
        assert!(numbers.insert(number), "duplicate random number: {numbers:?}");
    }
}

async fn assert_failure_returns_error_without_trap(channel: &Arc<dyn Channel>) {
    let error = call_action(channel, "fail").await.unwrap_err();
    assert!(error.kind == ErrorKind::Failed && error.message.contains("boom"), "{error:?}");
}

async fn assert_instances_share_config_state_and_scratch(channel: &Arc<dyn Channel>) {
    for previous_value in ["", "before"] {
        let result = call_action(channel, "recall").await.unwrap();
        assert_eq!(result, json!({ "greeting": "héllo", "state": "ready", "seen": previous_value }));
    }
    assert_eq!(channel.health().conditions["probe"], "recalled");
}

async fn assert_upload_and_download(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    let file = File { filename: "a.txt".into(), media_type: "text/plain".into(), bytes: "content".into() };
    let message = Outbound { files: vec![file], ..Outbound::text("lobby", "") };
    assert_eq!(channel.send(&message, &CancellationToken::new()).await.unwrap().message_ids, ["sent-1"]);
    let upload = &chat.get_calls("POST files")[0];
    assert_eq!((upload.get_text("start"), upload.get_text("file"), &*upload.bytes), ("co", "a.txt", &b"content"[..]));

    let attachment = Attachment { reference: "7".into(), ..Attachment::default() };
    let fetched = channel.fetch_attachment(&attachment, 100).await.unwrap();
    assert_eq!((&*fetched.media_type, &*fetched.bytes), ("image/png", &b"/files/7"[..]));
}

async fn assert_websocket_and_webhook_entries(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    let mut listen_task = ListenTask::start(channel.clone(), None);
    listen_task.wait_for_result().await.unwrap();
    let message = &listen_task.messages()[0];
    assert_eq!((&message.text, message.sent_at), (&build_special_text("\"hello\""), Some(5)));
    let metadata = json!({ "quote": { "text": "earlier", "author": "B" }, "forwarded_from": "", "is_addressed": true });
    assert_eq!((json!(message.metadata), listen_task.cursor()), (metadata, None));
    assert_eq!(chat.wait_for_calls("closed", 1).await[0].fields["code"], 1000);

    let request = WebhookRequest { headers: vec![("x-token".into(), get_token())], body: "a1".into() };
    let entries = channel.webhook(request).await.unwrap();
    assert_matches!(&entries[..], [Entry::Decision(decision)] if decision.allow && decision.approval_id == "a1");
}

async fn assert_draft_is_begun_edited_and_deleted(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    let mut draft = Draft::generate();
    for text in ["Hé", "Héllo"] {
        channel.update_draft(&mut draft, &Outbound::text("lobby", text)).await.unwrap();
    }
    channel.delete_draft(&draft, &Outbound::text("lobby", "")).await.unwrap();
    let updates: Vec<_> =
        chat.get_calls("POST rooms").into_iter().map(|call| json!([call.path, call.fields])).collect();
    let expected = [
        json!(["/rooms/lobby", { "text": "Hé …", "number": draft.number }]),
        json!(["/rooms/lobby/sent-2", { "text": "Héllo …", "number": draft.number }]),
    ];
    assert_eq!(updates, expected);
    assert_eq!(chat.get_calls("DELETE rooms")[0].path, "/rooms/lobby/sent-2");
}
