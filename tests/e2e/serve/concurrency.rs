use chanbox_tests::fake::FakeResponse;

use super::*;

#[tokio::test]
async fn slow_run_or_hung_send_blocks_only_its_own_chat() {
    let fixture = ServeFixture::start(
        "",
        &format!("{AUTO_REPLY}limits = {{ send_timeout = \"10m\", request_timeout = \"10m\" }}\n"),
    )
    .await;
    let slow = fixture.push_message(FIRST_CHAT, "hang");
    let queued = fixture.push_message(FIRST_CHAT, "behind");
    fixture.model.wait_until(|requests| !requests.is_empty()).await;
    fixture.telegram.queue_responses("sendMessage", [FakeResponse::Hang]);
    let hung = fixture.push_message(SECOND_CHAT, "hung");
    fixture.telegram.wait_for_calls("sendMessage", 1).await;

    assert_eq!(fixture.request_reply(7003, "third").await, "re: third");
    for (update_id, state) in [(slow, "running"), (hung, "running"), (queued, "queued")] {
        assert_eq!(fixture.get_update_item(update_id).await["state"], state);
    }

    assert_eq!(
        fixture.post(&format!("/sessions/{}/stop", fixture.get_session_id(FIRST_CHAT).await)).await["stopped"],
        true
    );
    fixture.wait_for_update(queued).await;
    assert_eq!(fixture.get_update_item(slow).await["state"], "interrupted");
}

#[tokio::test]
async fn run_awaiting_approval_releases_concurrency_permit() {
    let fixture = ServeFixture::start("[serve]\nconcurrency = 1", AUTO_REPLY).await;
    fixture.process_message(FIRST_CHAT, "first").await;
    let waiting = fixture.push_message(FIRST_CHAT, &build_edit_input(FIRST_CHAT));
    fixture.wait_for_approval().await;
    assert_eq!(fixture.request_reply(SECOND_CHAT, "meanwhile").await, "re: meanwhile");
    fixture.decide_next_approval(true).await;
    fixture.wait_for_update(waiting).await;
    assert_eq!(fixture.get_tool_result()["outcome"], "sent");
}
