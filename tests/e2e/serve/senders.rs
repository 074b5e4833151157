use super::*;
use crate::cli::edit_config;

#[tokio::test]
async fn api_pairs_allows_and_revokes_senders() {
    let fixture = ServeFixture::start("", "").await;
    edit_config(&fixture.host, r#"["*"]"#, "[]");
    fixture.post("/reload").await;
    let path = format!("/channels/telegram/senders/{FIRST_CHAT}");
    fixture.telegram.wait_for_confirmation(fixture.push_message(FIRST_CHAT, "denied")).await;
    assert_eq!(fixture.api.get("/senders?admitted=false").await[0]["id"], FIRST_CHAT.to_string());

    let sender = fixture.api.request_ok(&format!("PUT {path}"), Value::Null).await;
    assert_eq!([&sender["state"], &sender["name"]], ["allowed", "Test"]);
    let update_id = fixture.push_message(FIRST_CHAT, "hello");
    fixture.wait_for_approval().await;
    assert_eq!(fixture.api.request_ok(&format!("DELETE {path}"), Value::Null).await, json!({"in_allow_from": false}));
    fixture.wait_for_item_state(&fixture.get_update_item(update_id).await["id"], "failed").await;
    assert_eq!(fixture.api.get("/approvals").await, json!([]));
    fixture.api.assert_error(&format!("DELETE {path}"), Value::Null, 404, "no admitted sender").await;
    fixture.api.assert_error("PUT /channels/builtin.web/senders/1", Value::Null, 404, "no channel").await;
    fixture.api.assert_error("PUT /channels/telegram/senders/*", Value::Null, 422, "sender id").await;

    let issued = fixture.post("/channels/telegram/pairing-codes").await;
    fixture.push_message(SECOND_CHAT, &format!("/pair {}", issued["code"].as_str().unwrap()));
    wait_until("the confirmation", async || !fixture.get_sent_texts(SECOND_CHAT).is_empty()).await;
    assert!(fixture.get_sent_texts(SECOND_CHAT)[0].starts_with("You are paired"));
    assert_eq!(fixture.api.get("/status").await["channels"][0]["admitted_senders"], 1);
}

#[tokio::test]
async fn stop_cancels_a_model_request_despite_a_full_inbox() {
    let fixture = ServeFixture::start("inbox_limit = 1", AUTO_REPLY).await;
    let update_id = fixture.push_message(FIRST_CHAT, "hang");
    fixture.model.wait_until(|requests| !requests.is_empty()).await;
    fixture.push_message(FIRST_CHAT, "/stop");
    fixture.telegram.wait_for_calls("sendMessage", 1).await;
    fixture.wait_for_item_state(&fixture.get_update_item(update_id).await["id"], "discarded").await;
    fixture.process_message(FIRST_CHAT, "next").await;
    assert_eq!(fixture.get_sent_texts(FIRST_CHAT), ["Stopped.", "re: next"]);
}
