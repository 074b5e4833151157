//! Posts whose webhooks failed while the host was down.

use std::time::UNIX_EPOCH;

use chanbox_tests::{sink::ListenTask, wait::wait_until};
use rustix::process::Signal;

use super::{
    host::{deliver_webhook, init_host},
    inbound::receive_message,
    *,
};
use crate::cli::wait_for_done_items;

const ISSUES_CALL: &str = "GET /repos/test/site/issues";
const COMMENTS_CALL: &str = "GET /repos/test/site/issues/7/comments";
/// Later than any cursor.
const RECENT_TIME: &str = "2999-01-01T00:00:00Z";

fn build_recent_post(id: u64, body: &str) -> Value {
    merge_json(build_post(id, body), json!({ "created_at": RECENT_TIME, "updated_at": RECENT_TIME }))
}

fn queue_list(github: &FakeServer<GitHubState>, call: &str, posts: impl IntoIterator<Item = Value>) {
    github.queue_responses(call, [FakeResponse::json(200, Value::from_iter(posts))]);
}

fn start_recovery(channel: Arc<dyn Channel>, repositories: &[&str]) -> ListenTask {
    let cursor = json!({ "online_at": UNIX_EPOCH.elapsed().unwrap().as_secs() - 3600, "repositories": repositories });
    ListenTask::start(channel, Some(&cursor.to_string()))
}

async fn wait_for_cursor(listen_task: &ListenTask) {
    wait_until("the end of the recovery", async || listen_task.cursor().is_some()).await;
}

#[tokio::test]
async fn mention_during_downtime_runs_once() {
    let github = FakeServer::start().await;
    let host = init_host(&github).await;
    let process = host.spawn(&["run"]);
    assert_eq!(deliver_webhook(&host, 1, build_comment_event(1, "@test-bot before")).await, 204);
    wait_for_done_items(&host, 1).await;
    let has_repository = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(r#""repositories":["test/site"]"#);
    wait_until("the repository in the cursor", async || host.read_all_files().values().any(has_repository)).await;
    process.stop(Signal::TERM).await;

    queue_list(&github, ISSUES_CALL, [build_issue("")]);
    let comments = [(1, "@test-bot before"), (2, "unaddressed"), (3, "@test-bot missed")];
    queue_list(&github, COMMENTS_CALL, comments.map(|(id, body)| build_recent_post(id, body)));
    let _process = host.spawn(&["run"]);
    wait_for_done_items(&host, 2).await;
    for (id, body) in [(3, "@test-bot missed"), (4, "@test-bot after")] {
        assert_eq!(deliver_webhook(&host, 2, build_comment_event(id, body)).await, 204);
    }
    wait_for_done_items(&host, 3).await;
    assert_eq!(
        get_comment_bodies(&github),
        ["before", "missed", "after"].map(|text| format!("@\u{200b}test-bot {text}"))
    );
}

#[tokio::test]
async fn each_post_kind_has_its_webhook_id_and_changed_text_is_only_quoted() {
    let (github, channel) = open_channel().await;
    let pull_request = merge_json(build_recent_post(70, "@test-bot a"), json!({ "number": 7, "title": "Title" }));
    queue_list(&github, ISSUES_CALL, [merge_json(pull_request.clone(), json!({ "id": 71, "pull_request": {} }))]);
    github.queue_responses("GET /repos/test/site/pulls/7", [FakeResponse::json(200, pull_request)]);
    let old_time = json!({ "created_at": "2020-01-01T00:00:00Z" });
    let comments = [
        merge_json(build_recent_post(1, "@test-bot old"), old_time.clone()),
        merge_json(build_recent_post(2, "@test-bot changed"), json!({ "updated_at": "2999-01-02T00:00:00Z" })),
        build_recent_post(3, "@test-bot its edit was received"),
    ];
    queue_list(&github, COMMENTS_CALL, comments);
    let edit = json!({ "action": "edited", "changes": { "body": {} } });
    receive_message(&channel, merge_json(build_comment_event(3, "@test-bot"), edit)).await.unwrap();
    let review = json!({ "id": 4, "user": build_user(SENDER_ID), "body": "@test-bot b", "submitted_at": RECENT_TIME });
    queue_list(&github, "GET /repos/test/site/pulls/7/reviews", [review]);
    let drafted = merge_json(build_recent_post(5, "@test-bot c"), json!({ "pull_request_review_id": 4 }));
    queue_list(&github, "GET /repos/test/site/pulls/7/comments", [merge_json(drafted, old_time)]);

    let listen_task = start_recovery(channel, &["test/site"]);
    wait_for_cursor(&listen_task).await;
    let messages = listen_task.messages();
    assert_eq!(
        Vec::from_iter(messages.iter().map(|message| &message.id)),
        ["pull_request-70", "discussion_r5", "issuecomment-2", "pullrequestreview-4"]
    );
    assert_eq!(messages[0].text, "Title\n\n@test-bot a");
    assert!(!messages[2].text.contains("@test-bot") && messages[2].quote().unwrap().text == "@test-bot changed");
}

#[tokio::test]
async fn pages_are_followed_past_deleted_repository() {
    let (github, channel) = open_channel().await;
    github.queue_responses("GET /repos/test/deleted/issues", [build_error(404, "Not Found")]);
    queue_list(&github, ISSUES_CALL, [build_issue("")]);
    for ids in [0..100, 100..101] {
        queue_list(&github, COMMENTS_CALL, ids.map(|id| build_recent_post(id, "@test-bot")));
    }
    let listen_task = start_recovery(channel, &["test/deleted", "test/site"]);
    wait_for_cursor(&listen_task).await;
    assert_eq!(listen_task.messages().len(), 101);
    assert_eq!(github.get_calls(COMMENTS_CALL)[1].get_integer("page"), Some(2));
}

#[tokio::test]
async fn rate_limit_does_not_advance_cursor() {
    let (github, channel) = open_channel().await;
    github.queue_responses(ISSUES_CALL, [build_error(403, "API rate limit exceeded")]);
    let mut listen_task = start_recovery(channel, &["test/site"]);
    assert!(listen_task.wait_for_result().await.unwrap_err().retry_after.is_some());
    assert_eq!(listen_task.cursor(), None);
}
