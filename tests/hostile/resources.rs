//! Guests that try to exhaust the host's CPU or memory.

use std::{assert_matches, fmt::Debug, time::Duration};

use chanbox::{
    Activity, Attachment, CancellationToken, Channel, ChannelError, Entry, ErrorKind, ExecutionEvent, Limit, Outbound,
    Outcome, Phase, WebhookRequest, sandbox::Limits,
};
use chanbox_tests::sink::ListenTask;

use crate::context::{
    CHAT_ID, TestContext, assert_error, build_wat_connector, invoke_action, run_hostile_test, send_text,
};

const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

#[track_caller]
fn assert_limit_exceeded<T: Debug>(result: Result<T, ChannelError>, limit: Limit) {
    assert_error(result, ErrorKind::Limit(limit), Outcome::NotSent);
}

fn set_low_fuel(limits: &mut Limits) {
    limits.fuel = 20_000_000;
}

fn set_short_timeouts(limits: &mut Limits) {
    limits.fuel = 1 << 60;
    limits.send_timeout = SHORT_TIMEOUT;
    limits.call_timeout = SHORT_TIMEOUT;
}

async fn assert_send_exceeds_limit(context: &TestContext, guest: &str, limit: Limit) {
    let channel = context.load_guest(guest).await;
    assert_limit_exceeded(send_text(&channel, "hi").await, limit);
    assert_eq!(channel.health().memory_used, 0);
    context.assert_request_count(0);
}

async fn assert_every_export_exceeds_limit(context: &TestContext, adjust_limits: fn(&mut Limits), limit: Limit) {
    let channel = context.load_guest_with_limits("spins", adjust_limits).await;
    let event = ExecutionEvent {
        phase: Phase::RunStarted,
        conversation_id: CHAT_ID.into(),
        thread_id: String::new(),
        session_id: String::new(),
        run_id: String::new(),
        activation_id: String::new(),
        message_id: String::new(),
        call_id: String::new(),
        tool_name: String::new(),
        tool_arguments: Default::default(),
        tool_failed: false,
        approval_id: String::new(),
        notice: None,
    };
    let webhook_request =
        WebhookRequest { headers: vec![("x-token".into(), context.secret.clone())], ..Default::default() };
    assert_limit_exceeded(channel.open().await, limit);
    assert_limit_exceeded(ListenTask::start(channel.clone(), None).wait_for_result().await, limit);
    assert_limit_exceeded(send_text(&channel, "hi").await, limit);
    assert_limit_exceeded(invoke_action(&channel, "").await, limit);
    assert_limit_exceeded(channel.on_event(&event).await, limit);
    assert_limit_exceeded(channel.activity(&Activity::default()).await, limit);
    assert_limit_exceeded(channel.fetch_attachment(&Attachment::default(), 1).await, limit);
    assert_limit_exceeded(channel.webhook(webhook_request).await, limit);
    channel.close().await;
    assert!(
        context.get_log_lines().iter().any(|line| line.contains(&format!("stopped in `close` at its {limit} limit")))
    );
    context.assert_request_count(0);
}

#[test]
fn busy_loop_in_any_export_exhausts_fuel() {
    run_hostile_test(async |context| {
        assert_every_export_exceeds_limit(&context, set_low_fuel, Limit::Fuel).await;
    });
}

#[test]
fn busy_loop_in_any_export_times_out() {
    run_hostile_test(async |context| {
        assert_every_export_exceeds_limit(&context, set_short_timeouts, Limit::Time).await;
    });
}

#[test]
fn busy_loop_in_start_function_is_stopped() {
    run_hostile_test(async |context| {
        let wasm = build_wat_connector("(func $spin (loop (br 0))) (start $spin)", "");
        assert_limit_exceeded(
            send_text(&context.load_wasm(wasm.clone(), set_low_fuel).await.unwrap(), "hi").await,
            Limit::Fuel,
        );
        assert_limit_exceeded(
            send_text(&context.load_wasm(wasm, set_short_timeouts).await.unwrap(), "hi").await,
            Limit::Time,
        );
    });
}

#[test]
fn busy_or_sleeping_guest_can_be_cancelled() {
    run_hostile_test(async |context| {
        for guest in ["spins", "sleeps", "fills_memory"] {
            let channel = context.load_guest_with_limits(guest, |limits| limits.fuel = 1 << 60).await;
            let message = Outbound::text(CHAT_ID, "hi");
            let cancel = CancellationToken::new();
            let cancel_when_running = async {
                while channel.health().memory_used == 0 {
                    tokio::task::yield_now().await;
                }
                cancel.cancel();
            };
            let (result, ()) = tokio::join!(channel.send(&message, &cancel), cancel_when_running);
            assert_error(result, ErrorKind::Cancelled, Outcome::NotSent);
            assert_eq!(channel.health().memory_used, 0);
        }
    });
}

#[test]
fn nonblocking_host_calls_refill_no_budget() {
    run_hostile_test(async |context| {
        let channel = context.load_guest_with_limits("spins_between_host_calls", set_short_timeouts).await;
        assert_limit_exceeded(send_text(&channel, "hi").await, Limit::Time);
        assert_limit_exceeded(ListenTask::start(channel, None).wait_for_result().await, Limit::Time);
        let channel =
            context.load_guest_with_limits("spins_between_host_calls", |limits| limits.fuel = 1_000_000).await;
        assert_limit_exceeded(ListenTask::start(channel, None).wait_for_result().await, Limit::Fuel);
        context.assert_request_count(0);
    });
}

#[test]
fn io_wait_and_received_bytes_refill_listener_fuel() {
    run_hostile_test(async |context| {
        const FUEL: u64 = 5_000_000;
        let channel = context.load_guest_with_limits("polls_continuously", |limits| limits.fuel = FUEL).await;
        let mut listen_task = ListenTask::start(channel.clone(), None);
        tokio::select! {
            result = listen_task.wait_for_result() => panic!("{result:?}"),
            () = context.service.wait_for_requests(100) => assert!(channel.health().fuel_used > 5 * FUEL),
        }
    });
}

#[test]
fn listener_busy_loop_after_response_exhausts_fuel() {
    run_hostile_test(async |context| {
        let channel = context.load_guest_with_limits("faulty_listener", |limits| limits.fuel = 5_000_000).await;
        assert_limit_exceeded(ListenTask::start(channel, Some("spins")).wait_for_result().await, Limit::Fuel);
        context.assert_request_count(1);
    });
}

#[test]
fn scheduler_latency_refills_no_fuel() {
    run_hostile_test(async |context| {
        const FUEL: u64 = 100_000;
        let channel = context
            .load_guest_with_limits("spins", |limits| {
                limits.fuel = FUEL;
                limits.quiet_timeout = Duration::from_secs(10);
            })
            .await;
        let listener_channel = channel.clone();
        let listen_with_blocking_task = async {
            tokio::spawn(async {
                for _ in 0..10_000 {
                    std::thread::sleep(Duration::from_millis(1));
                    tokio::task::yield_now().await;
                }
            });
            ListenTask::start(listener_channel, None).wait_for_result().await
        };
        let build_single_thread_runtime =
            || tokio::runtime::Builder::new_current_thread().event_interval(1).enable_all().build();
        let result = tokio::task::spawn_blocking(move || {
            build_single_thread_runtime().unwrap().block_on(listen_with_blocking_task)
        });
        assert_limit_exceeded(result.await.unwrap(), Limit::Fuel);
        assert!(channel.health().fuel_used < 2 * FUEL);
    });
}

#[test]
fn unbounded_sleep_times_out() {
    run_hostile_test(async |context| {
        let channel = context
            .load_guest_with_limits("sleeps", |limits| {
                limits.send_timeout = SHORT_TIMEOUT;
                limits.quiet_timeout = SHORT_TIMEOUT;
            })
            .await;
        assert_limit_exceeded(send_text(&channel, "hi").await, Limit::Time);
        assert_limit_exceeded(ListenTask::start(channel, None).wait_for_result().await, Limit::Quiet);
    });
}

#[test]
fn unbounded_recursion_traps_at_the_stack_limit() {
    run_hostile_test(async |context| {
        assert_send_exceeds_limit(&context, "recurses", Limit::Stack).await;
    });
}

#[test]
fn memory_growth_is_limited() {
    run_hostile_test(async |context| {
        let channel =
            context.load_guest_with_limits("grows_memory", |limits| limits.memory = "100MiB".parse().unwrap()).await;
        assert_limit_exceeded(send_text(&channel, "hi").await, Limit::Memory);
        assert!((90 << 20..=100 << 20).contains(&channel.health().memory_peak));
    });
}

#[test]
fn multiple_memories_share_one_limit() {
    run_hostile_test(async |context| {
        let two_memories = "(core module $big (memory 1500)) \
            (core instance (instantiate $big)) (core instance (instantiate $big))";
        let channel = context.load_wasm(build_wat_connector("", two_memories), |_| ()).await.unwrap();
        assert_limit_exceeded(send_text(&channel, "hi").await, Limit::Memory);
    });
}

#[test]
fn table_growth_is_limited() {
    run_hostile_test(async |context| {
        let grow_table = "(table 1 funcref) \
            (func $grow (loop (table.grow (ref.null func) (i32.const 9999)) (br 0))) (start $grow)";
        let channel = context.load_wasm(build_wat_connector(grow_table, ""), |_| ()).await.unwrap();
        assert_limit_exceeded(send_text(&channel, "hi").await, Limit::Memory);
    });
}

#[test]
fn handle_count_is_limited() {
    run_hostile_test(async |context| {
        assert_send_exceeds_limit(&context, "leaks_handles", Limit::Handles).await;
    });
}

#[test]
fn host_memory_per_handle_is_limited() {
    run_hostile_test(async |context| {
        assert_send_exceeds_limit(&context, "sets_oversized_method", Limit::Size).await;
    });
}

#[test]
fn socket_count_is_limited() {
    run_hostile_test(async |context| {
        assert_error(
            invoke_action(&*context.load_guest("leaks_sockets").await, "").await,
            ErrorKind::Denied,
            Outcome::NotSent,
        );
        context.assert_request_count(4);
    });
}

#[test]
fn oversized_result_is_not_copied() {
    run_hostile_test(async |context| {
        assert_send_exceeds_limit(&context, "returns_oversized_result", Limit::Size).await;
    });
}

#[test]
fn oversized_json_is_not_parsed() {
    run_hostile_test(async |context| {
        assert_limit_exceeded(
            invoke_action(&*context.load_guest("returns_oversized_json").await, "").await,
            Limit::Size,
        );
    });
}

#[test]
fn deeply_nested_json_is_rejected_without_blocking_other_entries() {
    run_hostile_test(async |context| {
        let channel = context.load_guest("nests_json").await;
        assert_error(send_text(&channel, "hi").await, ErrorKind::Trapped, Outcome::NotSent);
        let entries = ListenTask::start(channel, None).wait_for_entries(3).await;
        assert_matches!(entries[..], [Entry::Message(_), Entry::Reject(_), Entry::Message(_)]);
        context.assert_request_count(0);
    });
}

#[test]
fn log_output_is_rate_limited() {
    run_hostile_test(async |context| {
        // The first interval starts when the channel is created, which precedes its compilation.
        let started_at = std::time::Instant::now();
        let channel =
            context.load_guest_with_limits("floods_log", |limits| limits.send_timeout = 4 * limits.send_timeout).await;
        assert_error(send_text(&channel, "hi").await, ErrorKind::Failed, Outcome::NotSent);
        // Each 10 s interval allows 100 lines and one warning. The first one began when the channel was created.
        let max_line_count = 101 * (1 + (started_at.elapsed().as_secs_f64() / 10.0).ceil() as usize);
        let logs = context.get_log_lines();
        assert!(logs.len() <= max_line_count && logs.iter().all(|line| line.len() < 5000), "{} lines", logs.len());
        assert!(logs.iter().any(|line| line.contains("log rate limit exceeded")));
    });
}

#[test]
fn scratch_size_and_condition_count_are_limited() {
    run_hostile_test(async |context| {
        let channel = context.load_guest("floods_scratch").await;
        let report = invoke_action(&channel, "").await.unwrap();
        assert!((200 << 10..=256 << 10).contains(&report["retained_bytes"].as_u64().unwrap()), "{report}");
        assert_eq!(report["oversized_entry_stored"], false);
        assert_eq!(channel.health().conditions.len(), 16);
    });
}

#[test]
fn response_size_is_limited() {
    run_hostile_test(async |context| {
        let result = invoke_action(&*context.load_guest("echoes_response").await, "/events/oversized").await;
        assert!(assert_error(result, ErrorKind::Failed, Outcome::NotSent).contains("exceeds the size limit"));
        context.assert_request_count(1);
    });
}

#[test]
fn compressed_response_is_rejected() {
    run_hostile_test(async |context| {
        let result = invoke_action(&*context.load_guest("echoes_response").await, "/events/compressed").await;
        assert!(assert_error(result, ErrorKind::Failed, Outcome::NotSent).contains("compressed"));
        context.assert_request_count(1);
    });
}
