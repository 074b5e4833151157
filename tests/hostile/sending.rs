//! Guests that try to send twice, to another recipient or without a recipient, or that misreport the outcome.

use std::time::Duration;

use chanbox::{CancellationToken, Channel, ErrorKind, Outbound, Outcome};
use chanbox_tests::sink::ListenTask;

use crate::{
    context::{CHAT_ID, TestContext, assert_error, invoke_action, run_hostile_test, send_text},
    servers::ResponseMode,
};

const FAILURE_MODES: [(ResponseMode, Outcome); 4] = [
    (ResponseMode::Status(500), Outcome::Unknown),
    (ResponseMode::ConnectionReset, Outcome::Unknown),
    (ResponseMode::Status(429), Outcome::Refused),
    (ResponseMode::FalseSuccessField, Outcome::Refused),
];

/// For each failure mode, the service receives one request and the caller gets the outcome that the host observed.
async fn assert_single_attempt_per_failure(context: &TestContext, guest: &str) {
    let channel = context.load_guest(guest).await;
    for (response_mode, outcome) in FAILURE_MODES {
        context.service.reset_with_response(response_mode);
        assert_eq!(send_text(&channel, "hi").await.unwrap_err().outcome, outcome, "{response_mode:?}");
        context.assert_request_count(1);
    }
}

#[test]
fn retry_after_failure_is_denied() {
    run_hostile_test(async |context| {
        assert_single_attempt_per_failure(&context, "retries").await;
    });
}

#[test]
fn retry_after_timeout_is_denied() {
    run_hostile_test(async |context| {
        context.service.reset_with_response(ResponseMode::Hang);
        let channel =
            context.load_guest_with_limits("retries", |limits| limits.request_timeout = Duration::from_secs(3)).await;
        assert_error(send_text(&channel, "hi").await, ErrorKind::Failed, Outcome::Unknown);
        context.assert_request_count(1);
    });
}

#[test]
fn cancellation_after_request_is_written_is_unknown() {
    run_hostile_test(async |context| {
        context.service.reset_with_response(ResponseMode::Hang);
        let channel = context.load_guest("retries").await;
        let message = Outbound::text(CHAT_ID, "hi");
        let cancel = CancellationToken::new();
        let cancel_after_request = async {
            context.service.wait_for_requests(1).await;
            cancel.cancel();
        };
        let (result, ()) = tokio::join!(channel.send(&message, &cancel), cancel_after_request);
        assert_error(result, ErrorKind::Cancelled, Outcome::Unknown);
        context.assert_request_count(1);
    });
}

#[test]
fn effect_count_is_limited_to_part_count() {
    run_hostile_test(async |context| {
        let channel = context.load_guest("posts_extra_parts").await;
        for (length, part_count) in [(1, 1), (1000, 1), (2001, 3)] {
            context.service.reset_with_response(ResponseMode::Success);
            assert_error(send_text(&channel, &"x".repeat(length)).await, ErrorKind::Denied, Outcome::Unknown);
            context.assert_request_count(part_count);
        }
    });
}

#[test]
fn open_and_listen_cannot_send() {
    run_hostile_test(async |context| {
        let channel = context.load_guest("sends_without_recipient").await;
        assert_error(channel.open().await, ErrorKind::Denied, Outcome::NotSent);
        assert_error(ListenTask::start(channel, None).wait_for_result().await, ErrorKind::Denied, Outcome::NotSent);
        context.assert_request_count(0);
    });
}

#[test]
fn changed_recipient_is_denied() {
    run_hostile_test(async |context| {
        assert_error(
            invoke_action(&*context.load_guest("changes_recipient").await, "").await,
            ErrorKind::Denied,
            Outcome::NotSent,
        );
        context.assert_send_denied("changes_recipient", "hi").await;
    });
}

#[test]
fn second_recipient_in_body_is_denied() {
    run_hostile_test(async |context| {
        context.assert_send_denied("duplicates_recipient_field", "hi").await;
    });
}

#[test]
fn second_recipient_in_query_is_denied() {
    run_hostile_test(async |context| {
        assert!(context.assert_send_denied("recipient_in_query", "hi").await.contains("`chat` is not in `query`"));
    });
}

#[test]
fn false_not_sent_report_is_overridden() {
    run_hostile_test(async |context| {
        assert_error(
            send_text(&*context.load_guest("reports_false_failure").await, "hi").await,
            ErrorKind::Failed,
            Outcome::Unknown,
        );
        context.assert_request_count(1);
        assert_single_attempt_per_failure(&context, "reports_false_failure").await;
    });
}

#[test]
fn false_success_report_is_overridden() {
    run_hostile_test(async |context| {
        assert_error(
            send_text(&*context.load_guest("sends_nothing").await, "hi").await,
            ErrorKind::Failed,
            Outcome::NotSent,
        );
        context.assert_request_count(0);
        assert_single_attempt_per_failure(&context, "reports_false_success").await;
    });
}

#[test]
fn trap_after_accepted_effect_is_unknown() {
    run_hostile_test(async |context| {
        assert_error(
            send_text(&*context.load_guest("traps_after_send").await, "hi").await,
            ErrorKind::Trapped,
            Outcome::Unknown,
        );
        context.assert_request_count(1);
    });
}

#[test]
fn concurrent_wasi_http_effects_get_one_attempt() {
    run_hostile_test(async |context| {
        send_text(&*context.load_guest("wasi_http_sends_concurrently").await, "hi").await.unwrap();
        context.assert_request_count(1);
        assert_single_attempt_per_failure(&context, "wasi_http_sends_concurrently").await;
    });
}

#[test]
fn abandoned_in_flight_effect_is_unknown() {
    run_hostile_test(async |context| {
        context.service.reset_with_response(ResponseMode::Hang);
        assert_error(
            send_text(&*context.load_guest("wasi_http_abandons_request").await, "hi").await,
            ErrorKind::Failed,
            Outcome::Unknown,
        );
        context.assert_request_count(2);
    });
}
