//! The real binary, with the config that `chanbox init github` writes.

use chanbox_tests::{
    host::Host,
    wait::wait_until,
    webhook::{self, sign_github_request, wait_for_webhook_address},
};
use rustix::process::Signal;

use super::*;
use crate::cli::{create_host, edit_config, wait_for_done_items};

pub async fn init_host(github: &FakeServer<GitHubState>) -> Host {
    let host = create_host().env("GITHUB_TOKEN", &get_token()).env("GITHUB_WEBHOOK_SECRET", &get_webhook_secret());
    let stdout = host.run(&["init", "github"]).await.assert_success();
    assert!(stdout.contains("GITHUB_WEBHOOK_SECRET") && stdout.contains("/webhooks/github"), "{stdout}");
    edit_config(&host, "database =", "webhook_address = \"127.0.0.1:0\"\ndatabase =");
    let origins = format!("origins = {{ \"{ORIGIN}\" = \"{}\" }}", github.origin());
    edit_config(&host, "allow_from = []", &format!("allow_from = [{SENDER_ID}]\n{origins}"));
    host
}

pub async fn deliver_webhook(host: &Host, start_count: usize, body: impl ToString) -> u16 {
    webhook::post_webhook(
        wait_for_webhook_address(host, start_count).await,
        "github",
        &sign_github_request(&get_webhook_secret(), body.to_string()),
    )
    .await
}

#[tokio::test]
async fn valid_events_run_once_and_malformed_event_is_quarantined() {
    let github = FakeServer::start().await;
    let host = init_host(&github).await;
    let _process = host.spawn(&["--log", "trace", "run"]);
    let first = build_comment_event(1, "@test-bot one");
    let malformed = merge_json(build_comment_event(2, ""), json!({ "sender": "nobody" }));
    let unauthorized = merge_json(build_post(3, "@test-bot three"), json!({ "user": build_user(2) }));
    let unauthorized =
        merge_json(build_comment_event(3, ""), json!({ "sender": build_user(2), "comment": unauthorized }));
    for body in [&first, &malformed, &unauthorized] {
        assert_eq!(deliver_webhook(&host, 1, body).await, 204);
    }
    let address = wait_for_webhook_address(&host, 1).await;
    let mut replay = sign_github_request(&get_webhook_secret(), first.to_string());
    replay.headers[0].1 = "delivery-2".into();
    replay.headers.push(("x-github-event".into(), "issues".into()));
    assert_eq!(webhook::post_webhook(address, "github", &replay).await, 204);
    assert_eq!(webhook::post_webhook(address, "github", &sign_github_request("another", first.to_string())).await, 401);
    assert_eq!(deliver_webhook(&host, 1, build_comment_event(4, "@test-bot two")).await, 204);

    wait_for_done_items(&host, 2).await;
    assert_eq!(get_comment_bodies(&github), ["@\u{200b}test-bot one", "@\u{200b}test-bot two"]);
    let items = host.run_json(&["inbox", "list"]).await;
    let states = Vec::from_iter(items.as_array().unwrap().iter().map(|item| item["state"].as_str().unwrap()));
    assert_eq!(states, ["done", "quarantined", "done"]);
    let log = host.read_file("log");
    assert!(log.contains("sender=`2`") && log.contains("signature does not match"), "{log}");
    assert!(!log.contains(&get_token()) && !log.contains(&get_webhook_secret()));
}

#[tokio::test]
async fn acknowledged_event_is_deduplicated_after_kill_per_account() {
    let github = FakeServer::<GitHubState>::start().await;
    let host = init_host(&github).await;
    for (start_count, bot_id, item_count) in [(1, BOT_ID, 1), (2, BOT_ID, 1), (3, BOT_ID - 1, 2)] {
        github.with_state(|github| github.bot_id = bot_id);
        let process = host.spawn(&["run"]);
        // Until the channel opens, a request is stored in the backlog instead of the inbox.
        wait_until("the channel to open", async || {
            host.read_file("log").matches("the channel is open").count() >= start_count
        })
        .await;
        assert_eq!(deliver_webhook(&host, start_count, build_comment_event(1, "@test-bot")).await, 204);
        process.stop(Signal::KILL).await;
        assert_eq!(host.run_json(&["inbox", "list"]).await.as_array().unwrap().len(), item_count);
    }
    assert!(get_comment_bodies(&github).len() <= 2);
}

#[tokio::test]
async fn webhook_during_startup_outage_is_stored_and_runs_later() {
    let github = FakeServer::start().await;
    let host = init_host(&github).await;
    github.queue_responses("GET /user", (0..100).map(|_| build_error(503, "Unavailable")));
    let _process = host.spawn(&["run"]);
    let forged = sign_github_request("another", build_comment_event(2, "@test-bot forged").to_string());
    assert_eq!(webhook::post_webhook(wait_for_webhook_address(&host, 1).await, "github", &forged).await, 401);
    assert_eq!(deliver_webhook(&host, 1, build_comment_event(1, "@test-bot")).await, 204);

    github.clear_responses("GET /user");
    wait_for_done_items(&host, 1).await;
    assert_eq!(get_comment_bodies(&github), ["@\u{200b}test-bot"]);
}

#[tokio::test]
async fn secret_spanning_two_parts_blocks_whole_send() {
    let github = FakeServer::start().await;
    let host = init_host(&github).await;
    let output = host.run(&["send", "github", ISSUE, &("a".repeat(59_990) + &get_token())]).await;
    assert!(!output.assert_failure(&["configured secret"]).contains(&get_token()));
    assert!(get_comment_bodies(&github).is_empty());
}
