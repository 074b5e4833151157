//! Approvals that an agent requests for its own tools, and the notice for a chat that cannot decide.

use serde_json::json;

use super::{routing::*, *};

fn create_chat_channel() -> Arc<FakeChannel> {
    FakeChannel::with_capabilities("chat", &[Capability::Notices, Capability::Approvals])
}

fn create_shell_call() -> ToolCall {
    create_call("shell", json!({"command": "ls"}))
}

#[tokio::test]
async fn request_is_denied_without_an_approver() {
    let fixture = TestContext::new();
    let chat = create_chat_channel();
    let listener = fixture.per_chat_builder(&[&chat]).start().await.unwrap();
    chat.submit_ids(&["1"]).await;
    let run = start_next_run(&listener).await;
    assert_eq!(with_timeout(run.request_approval(&create_shell_call())).await, Ok(ApprovalOutcome::Denied));
    assert_eq!(chat.list_phases(), [Phase::RunStarted]);
    assert_eq!(run.finish(Err(AgentError::Interrupted("crashed".into()))).await, ItemState::Interrupted);
}

#[tokio::test]
async fn chat_decides_without_an_operator_and_an_allowed_run_is_not_requeued() {
    let fixture = TestContext::new();
    let chat = create_chat_channel();
    let listener = fixture.per_chat_builder(&[]).channel(chat.clone(), create_policy()).start().await.unwrap();
    chat.submit_ids(&["1"]).await;
    let run = start_next_run(&listener).await;
    let approve = async {
        wait_until(async || chat.list_phases().contains(&Phase::WaitingForApproval)).await;
        let approval_id = chat.events.lock().last().unwrap().approval_id.clone();
        let decision =
            Decision { approval_id, conversation_id: "chat-1".into(), sender_id: "sender-1".into(), allow: true };
        chat.submit_batch(Batch { entries: vec![Entry::Decision(decision)], cursor: None }).await.unwrap();
    };
    let call = create_shell_call();
    let (outcome, ()) = tokio::join!(with_timeout(run.request_approval(&call)), approve);
    assert_eq!(outcome, Ok(ApprovalOutcome::Allowed));
    assert_eq!(run.finish(create_outage()).await, ItemState::Failed);
}

#[tokio::test]
async fn chat_without_notices_is_told_once_that_its_run_waits() {
    for (failure_notices, expected_phases) in [(true, vec![Phase::WaitingForApproval]), (false, Vec::new())] {
        let fixture = TestContext::new();
        let chat = create_chat_channel();
        let policy = ChannelPolicy { failure_notices, ..ChannelPolicy::allow_from(["*"]) };
        let routing = Routing { approval_timeout: Duration::ZERO, ..Routing::default() };
        let router = fixture.builder(&[]).channel(chat.clone(), policy).start_routed(routing).await.unwrap();
        chat.submit_ids(&["1"]).await;
        let run = start_next_run(router.listener()).await;
        for _ in 0..2 {
            assert_eq!(run.request_approval(&create_shell_call()).await, Ok(ApprovalOutcome::Expired));
        }
        assert_eq!(chat.list_phases(), expected_phases);
        assert!(chat.events.lock().iter().all(|event| event.tool_name.is_empty() && event.approval_id.is_empty()));
    }
}

/// Requests one approval in each run, and can have only one run.
struct SingleRunAgent;

#[async_trait::async_trait]
impl Agent for SingleRunAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        run.request_approval(&create_shell_call()).await.map(|_| ())
    }

    fn max_concurrent_runs(&self) -> Option<std::num::NonZeroUsize> {
        Some(std::num::NonZeroUsize::MIN)
    }
}

#[tokio::test]
async fn input_beyond_the_agent_limit_stays_queued_during_an_approval() {
    use ItemState::{Done, Queued, Running};
    let fixture = TestContext::new();
    let chat = create_chat_channel();
    let router = start_router(&fixture, &[&chat]).await;
    spawn_agent(router.listener(), Arc::new(SingleRunAgent));
    chat.submit_ids(&["1"]).await;
    let approval_id = wait_for_approval(&router).await;
    let message = Message { conversation_id: "chat-2".into(), ..create_message("2") };
    chat.submit_batch(Batch { entries: vec![Entry::Message(message)], cursor: None }).await.unwrap();
    // A claim of the second item would be stored before this write.
    router.create_session("barrier").await.unwrap();
    assert_eq!(fixture.list_states().await, [Running, Queued]);
    router.decide_approval(&approval_id, true).await.unwrap();
    fixture.wait_for_states(&[Done, Running]).await;
}
