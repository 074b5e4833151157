//! Whatever the service does with a draft, the chat ends with the reply exactly once.

use chanbox::{ItemState, Outcome};
use chanbox_tests::fake::FakeResponse;
use serde_json::json;

use crate::{
    context::run_hostile_test,
    draft_fixture::{DraftRun, RunSettings},
};

fn create_status(status: u16) -> FakeResponse {
    FakeResponse::json(status, json!({}))
}

/// Replies "Hello", and asserts that the chat then shows only that, from one recorded send.
async fn assert_reply_arrives_once(run: &DraftRun) {
    run.push_reply("Hello");
    run.wait_for_item(ItemState::Done).await;
    assert_eq!(run.list_outcomes().await, [Outcome::Sent]);
    run.wait_for_messages(&["Hello"]).await;
}

#[test]
fn reply_of_several_parts_replaces_the_draft_in_one_send() {
    run_hostile_test(async |context| {
        let run = DraftRun::start_with_draft(&context).await;
        let text = format!("Hi!{}", "!".repeat(1497));
        run.push_text(&text[3..]);
        run.wait_for_messages(&[&format!("{} …", &text[..996])]).await;
        run.push_reply(&text);
        run.wait_for_item(ItemState::Done).await;
        assert_eq!(run.list_outcomes().await, [Outcome::Sent]);
        run.stop_after_state(ItemState::Done).await;
        assert_eq!(run.list_messages(), [&text[..1000], &text[1000..]]);
        assert_eq!(run.list_methods(), ["POST", "PUT", "PUT", "POST"]);
    });
}

#[test]
fn immediate_reply_makes_no_draft_request() {
    run_hostile_test(async |context| {
        let run = DraftRun::start(&context, RunSettings::default()).await;
        run.push_text("Hello");
        run.push_reply("Hello");
        run.stop_after_state(ItemState::Done).await;
        assert_eq!(run.list_methods(), ["POST"]);
    });
}

#[test]
fn reply_is_posted_if_a_user_deleted_the_draft() {
    run_hostile_test(async |context| {
        let run = DraftRun::start_with_draft(&context).await;
        run.chat.with_state(|state| state.messages.clear());
        assert_reply_arrives_once(&run).await;
    });
}

#[test]
fn reply_is_posted_and_the_draft_deleted_if_the_final_edit_fails() {
    run_hostile_test(async |context| {
        for (status, expected) in [(400, ["POST", "PUT", "POST", "DELETE"]), (500, ["POST", "PUT", "DELETE", "POST"])] {
            let run = DraftRun::start_with_draft(&context).await;
            run.chat.queue_responses("PUT", [create_status(status)]);
            assert_reply_arrives_once(&run).await;
            assert_eq!(run.list_methods(), expected);
        }
    });
}

#[test]
fn reply_is_not_posted_while_the_draft_may_show_it() {
    run_hostile_test(async |context| {
        let run = DraftRun::start_with_draft(&context).await;
        run.chat.queue_responses("PUT", [create_status(500)]);
        run.chat.queue_responses("DELETE", [create_status(500)]);
        run.push_reply("Hello");
        run.wait_for_item(ItemState::Done).await;
        assert_eq!(run.list_outcomes().await, [Outcome::Unknown]);
        run.stop_after_state(ItemState::Done).await;
        assert_eq!(run.list_methods(), ["POST", "PUT", "DELETE"]);
    });
}

#[test]
fn update_that_may_still_be_applied_cannot_overwrite_the_reply() {
    run_hostile_test(async |context| {
        let run = DraftRun::start_with_draft(&context).await;
        run.chat.queue_responses("PUT", [create_status(500)]);
        run.push_text("!");
        run.chat.wait_for_calls("PUT", 1).await;
        assert_reply_arrives_once(&run).await;
        assert_eq!(run.list_methods(), ["POST", "PUT", "POST", "DELETE"]);
    });
}

#[test]
fn hanging_update_does_not_block_the_reply() {
    run_hostile_test(async |context| {
        let run = DraftRun::start_with_draft(&context).await;
        run.chat.pause_responses("PUT");
        run.push_text("!");
        run.chat.wait_for_calls("PUT", 1).await;
        run.push_reply("Hello");
        run.wait_for_item(ItemState::Done).await;
        assert_eq!(run.list_methods(), ["POST", "PUT", "POST"]);
        run.chat.resume_responses("PUT");
        run.wait_for_messages(&["Hello"]).await;
    });
}

#[test]
fn rate_limited_final_edit_is_resent_as_a_new_message() {
    run_hostile_test(async |context| {
        let run = DraftRun::start_with_draft(&context).await;
        run.chat.queue_responses("PUT", [create_status(429).with_header("retry-after", "1")]);
        run.chat.queue_responses("DELETE", [create_status(429).with_header("retry-after", "1")]);
        run.push_reply("Hello");
        run.wait_for_item(ItemState::Done).await;
        assert_eq!(run.list_outcomes().await, [Outcome::Sent, Outcome::Refused]);
        run.wait_for_messages(&["Hello"]).await;
    });
}

#[test]
fn cancellation_deletes_the_draft() {
    run_hostile_test(async |context| {
        let run = DraftRun::start_with_draft(&context).await;
        run.listener.cancel();
        run.listener.closed().await.unwrap();
        assert_eq!(run.list_methods(), ["POST", "DELETE"]);
    });
}

#[test]
fn run_after_a_crash_deletes_the_stale_draft() {
    run_hostile_test(async |context| {
        let run = DraftRun::start_with_draft(&context).await;
        // The message id is stored before the second update.
        run.push_text("!");
        run.wait_for_messages(&["Hi!! …"]).await;
        let (run, _crashed_run) = run.simulate_crash().await;
        assert_reply_arrives_once(&run).await;
    });
}
