//! Guests that misuse a draft's requests, and agents whose text must not be shown.

use std::time::{Duration, Instant};

use chanbox::{
    AgentError, CancellationToken, Channel, ChannelPolicy, Draft, ErrorKind, ItemState, Outbound, Outcome, ReplyMode,
    RunEvent, sandbox::SandboxedChannel,
};
use chanbox_tests::fake::{FakeResponse, FakeServer};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    context::{CHAT_ID, assert_error, run_hostile_test},
    draft_fixture::{ChatState, DraftRun, RunSettings, Step},
};

const BEGIN_REQUEST: &str = "POST /chats/room/messages";
/// Longer than the host's delay before a draft begins. A test waits for it to show that no draft does.
const OBSERVATION_PERIOD: Duration = Duration::from_millis(500);

fn build_message(requests: &str) -> Outbound {
    Outbound { reply_to: requests.into(), ..Outbound::text(CHAT_ID, "hi") }
}

async fn begin_draft(channel: &SandboxedChannel) -> Draft {
    let mut draft = Draft::generate();
    channel.update_draft(&mut draft, &build_message(BEGIN_REQUEST)).await.unwrap();
    draft
}

#[test]
fn draft_cannot_reach_another_recipient() {
    run_hostile_test(async |context| {
        let chat = FakeServer::<ChatState>::start().await;
        let channel = context.load_guest_for_origin("abuses_drafts", chat.origin()).await;
        let message = build_message("POST /chats/other/messages;POST /rooms/room/post");
        assert_error(channel.update_draft(&mut Draft::generate(), &message).await, ErrorKind::Denied, Outcome::NotSent);

        let mut draft = begin_draft(&channel).await;
        let message = build_message("PUT /chats/other/messages/1;DELETE /chats/other/messages/1");
        assert_error(channel.update_draft(&mut draft, &message).await, ErrorKind::Denied, Outcome::NotSent);
        assert_error(channel.delete_draft(&draft, &message).await, ErrorKind::Denied, Outcome::NotSent);
        assert_eq!(chat.get_calls_with_prefix("").len(), 1);
    });
}

#[test]
fn draft_cannot_edit_a_message_that_it_did_not_begin() {
    run_hostile_test(async |context| {
        let chat = FakeServer::<ChatState>::start().await;
        let channel = context.load_guest_for_origin("abuses_drafts", chat.origin()).await;
        assert_eq!(begin_draft(&channel).await.message_id, "1");
        let message = build_message("PUT /chats/room/messages/1;DELETE /chats/room/messages/1");
        let cancel = CancellationToken::new();
        assert_error(channel.send(&message, &cancel).await, ErrorKind::Denied, Outcome::NotSent);
        for mut draft in [Draft::generate(), begin_draft(&channel).await] {
            assert_error(channel.update_draft(&mut draft, &message).await, ErrorKind::Denied, Outcome::NotSent);
            assert_error(channel.delete_draft(&draft, &message).await, ErrorKind::Denied, Outcome::NotSent);
            assert_error(
                channel.replace_draft(&mut draft, &message, &cancel).await,
                ErrorKind::Denied,
                Outcome::NotSent,
            );
        }
        assert_eq!(chat.get_calls_with_prefix("").len(), 2);
    });
}

#[test]
fn draft_call_makes_one_request_and_a_draft_has_one_message() {
    run_hostile_test(async |context| {
        let chat = FakeServer::<ChatState>::start().await;
        let channel = context.load_guest_for_origin("abuses_drafts", chat.origin()).await;
        let flood = build_message(&[BEGIN_REQUEST; 20].join(";"));
        let mut draft = Draft::generate();
        channel.update_draft(&mut draft, &flood).await.unwrap();
        let reason = assert_error(channel.update_draft(&mut draft, &flood).await, ErrorKind::Denied, Outcome::NotSent);
        assert!(reason.contains("already has a message"), "{reason}");
        channel.update_draft(&mut draft, &build_message(&["PUT /chats/room/messages/1"; 20].join(";"))).await.unwrap();
        assert_eq!((chat.get_calls("POST").len(), chat.get_calls("PUT").len()), (1, 1));

        // Without an id, each update could begin another message.
        chat.queue_responses("POST", [FakeResponse::json(200, json!({}))]);
        assert_error(channel.update_draft(&mut Draft::generate(), &flood).await, ErrorKind::Failed, Outcome::Unknown);
    });
}

#[test]
fn flood_of_text_is_limited_to_one_update_per_interval() {
    run_hostile_test(async |context| {
        let started_at = Instant::now();
        let run = DraftRun::start_with_draft(&context).await;
        for _ in 0..300 {
            run.push_text("!");
            sleep(Duration::from_millis(1)).await;
        }
        run.wait_for_messages(&[&format!("Hi!{} …", "!".repeat(300))]).await;
        let max_updates = started_at.elapsed().as_millis() / 250;
        assert!(run.chat.get_calls("PUT").len() as u128 <= max_updates, "{:?}", run.list_methods());
    });
}

#[test]
fn secret_split_across_deltas_is_never_shown() {
    run_hostile_test(async |context| {
        let run = DraftRun::start(&context, RunSettings::default()).await;
        let (head, tail) = context.secret.split_at(20);
        run.push_text(&format!("The key is {head}"));
        run.wait_for_messages(&["The key is …"]).await;
        run.push_step(Step::Emit(RunEvent::Reasoning("private reasoning")));
        run.push_text(&format!("{tail} indeed!"));
        let expected = format!("The key is {} indeed! …", "*".repeat(context.secret.len()));
        run.wait_for_messages(&[&expected]).await;
        assert_eq!(run.list_methods(), ["POST", "PUT"]);
    });
}

#[test]
fn no_draft_is_shown_unless_the_reply_is_automatic() {
    run_hostile_test(async |context| {
        let policy = ChannelPolicy { stream: false, ..ChannelPolicy::allow_from(["*"]) };
        let cases = [
            (RunSettings { policy, ..RunSettings::default() }, "Hello"),
            (RunSettings { reply_mode: ReplyMode::Tool, ..RunSettings::default() }, "Hello"),
            (RunSettings { requires_approvals: true, ..RunSettings::default() }, "Hello"),
            (RunSettings::default(), "**NO_RE"),
        ];
        for (settings, text) in cases {
            let run = DraftRun::start(&context, settings).await;
            run.push_text(text);
            run.wait_for_item(ItemState::Running).await;
            sleep(OBSERVATION_PERIOD).await;
            run.push_step(Step::Finish(Ok(())));
            run.stop_after_state(ItemState::Done).await;
            assert_eq!(run.list_methods(), [""; 0], "{text}");
        }
    });
}

#[test]
fn text_that_does_not_become_the_reply_is_deleted() {
    run_hostile_test(async |context| {
        for step in [Step::Emit(RunEvent::TextDiscarded), Step::CallTool("channel_list")] {
            let run = DraftRun::start_with_draft(&context).await;
            run.push_step(step);
            run.wait_for_messages(&[]).await;
            run.push_text("Bye!");
            run.wait_for_messages(&["Bye! …"]).await;
            run.push_step(Step::Finish(Err(AgentError::Failed("scripted".into()))));
            run.stop_after_state(ItemState::Failed).await;
            assert_eq!(run.list_methods(), ["POST", "DELETE", "POST", "DELETE"]);
        }
    });
}
