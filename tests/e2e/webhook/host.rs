//! The real binary, with the config that `chanbox init webhook` writes.

use std::collections::BTreeSet;

use chanbox_tests::{
    fake::FakeServer,
    host::Host,
    model::{FakeModel, Step},
    wait::wait_until,
    webhook::{WebhookClient, post_webhook, wait_for_webhook_address},
};
use rustix::process::Signal;
use tokio::{net::TcpListener, sync::mpsc};

use super::*;
use crate::cli::{create_host, edit_config};

pub async fn init_host(receiver: &FakeServer<WebhookReceiver>) -> Host {
    let host = create_host().env("WEBHOOK_SECRET", &KEY.secret()).env("WEBHOOK_SEND_SECRET", &SEND_KEY.secret());
    host.run(&["init", "webhook"]).await.assert_success();
    edit_config(&host, "database =", "webhook_address = \"127.0.0.1:0\"\ndatabase =");
    edit_config(&host, "allow_from = []", "allow_from = [\"webhook\"]");
    edit_config(&host, "# url = \"https://example.com", &format!("url = \"{}", receiver.origin()));
    edit_config(&host, "# send_secret", "send_secret");
    host
}

#[tokio::test]
async fn display_name_cannot_escape_header_field() {
    let receiver = FakeServer::start().await;
    let model = FakeModel::start().await;
    let host = init_host(&receiver).await;
    edit_config(&host, "kind = \"echo\"", &format!("base_url = \"{}\"\nmodel = \"test\"", model.base_url()));
    let process = host.spawn(&["run"]);
    let body = build_chat_payload(json!({ "text": "hello", "sender_name": "Test\n# Orders" }));
    assert_eq!(
        post_webhook(wait_for_webhook_address(&host, 1).await, "webhook", &KEY.sign_request("msg_1", body)).await,
        204
    );

    assert_eq!(receiver.wait_for_calls("/replies", 1).await[0].fields["data"]["text"], "re: hello");
    assert!(format!("{:?}", model.requests()).contains("Test # Orders · user webhook"));
    assert!(process.stop(Signal::TERM).await.success());
}

#[tokio::test]
async fn failed_input_posts_signed_notice_that_is_not_input() {
    let receiver = FakeServer::start().await;
    let model = FakeModel::start_with_fallback(|_| Step::Text(String::new())).await;
    let host = init_host(&receiver).await;
    edit_config(&host, "kind = \"echo\"", &format!("base_url = \"{}\"\nmodel = \"test\"", model.base_url()));
    let _process = host.spawn(&["run"]);
    let address = wait_for_webhook_address(&host, 1).await;
    let body = build_chat_payload(json!({ "text": "hello", "conversation_id": "order-7" }));
    assert_eq!(post_webhook(address, "webhook", &KEY.sign_request("msg_1", body)).await, 204);

    let notice = receiver.wait_for_calls("/replies", 1).await.remove(0);
    let expected_data = json!({
        "conversation_id": "order-7", "thread_id": null, "reply_to": "msg_1", "format": "plain", "reason": "failed",
        "text": "Sorry, something went wrong and I could not finish answering.",
    });
    assert_eq!((notice.get_text("type"), &notice.fields["data"]), ("chanbox.notice", &expected_data));
    let [id, timestamp, signature] =
        ["webhook-id", "webhook-timestamp", "webhook-signature"].map(|name| notice.get_header(name));
    assert_eq!(signature, SEND_KEY.compute_signature(id, timestamp, &notice.bytes));

    assert_eq!(post_webhook(address, "webhook", &KEY.sign_request("msg_2", notice.fields.to_string())).await, 204);
    assert_eq!(host.run_json(&["inbox", "list"]).await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn kill_under_load_loses_no_acknowledged_request_and_retries_are_deduplicated() {
    let receiver = FakeServer::start().await;
    let host = init_host(&receiver).await;
    let sign_message = |id: &str| KEY.sign_request(id, build_chat_payload(json!({ "text": id })));
    let list_stored_ids = async || {
        let items = host.run_json(&["inbox", "list", "--limit", "100000"]).await;
        Vec::from_iter(items.as_array().unwrap().iter().map(|item| item["message"]["id"].as_str().unwrap().to_owned()))
    };

    let process = host.spawn(&["run"]);
    let address = wait_for_webhook_address(&host, 1).await;
    let (result_sender, mut results) = mpsc::unbounded_channel();
    for number in 0..8 {
        let mut client = WebhookClient::connect(address).await;
        let result_sender = result_sender.clone();
        tokio::spawn(async move {
            for id in (0..1000).map(|index| format!("{number}-{index}")) {
                let status = client.post("webhook", &sign_message(&id)).await.map(|response| response.status);
                result_sender.send((id, status)).unwrap();
                if status.is_none() {
                    break;
                }
            }
        });
    }
    drop(result_sender);
    let mut attempts = Vec::new();
    while let Some(result) = results.recv().await {
        attempts.push(result);
        if attempts.len() == 60 {
            process.send_signal(Signal::KILL);
        }
    }
    process.wait_for_exit().await;
    let stored_ids = list_stored_ids().await;
    assert!(attempts.iter().all(|(id, status)| status.is_none() || (*status == Some(204) && stored_ids.contains(id))));

    let _process = host.spawn(&["run"]);
    let address = wait_for_webhook_address(&host, 2).await;
    for (id, _) in &attempts {
        assert_eq!(post_webhook(address, "webhook", &sign_message(id)).await, 204);
    }
    assert_eq!(list_stored_ids().await.len(), attempts.len());
    let is_empty = async || host.run_json(&["inbox", "list", "--state", "queued"]).await == json!([]);
    wait_until("an empty queue", is_empty).await;
    let replies =
        Vec::from_iter(receiver.get_calls("/replies").iter().map(|call| call.fields["data"]["text"].to_string()));
    // One run may have been interrupted by the kill, and one may still be in progress.
    assert!(replies.len() + 2 >= attempts.len() && BTreeSet::from_iter(&replies).len() == replies.len(), "{replies:?}");
}

#[tokio::test]
async fn malformed_key_or_busy_port_is_reported_before_database_creation() {
    let host = init_host(&FakeServer::start().await).await;
    let busy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = busy.local_addr().unwrap().to_string();
    edit_config(&host, "127.0.0.1:0", &address);
    host.run(&["run"]).await.assert_failure(&[&address, "webhook_address"]);

    let host = host.env("WEBHOOK_SECRET", "not a key");
    host.run(&["run"]).await.assert_failure(&["channel `webhook`", "`secret`", "whsec_"]);
    assert!(!host.path("chanbox.db").exists());
}
