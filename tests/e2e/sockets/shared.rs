//! Faults that are commonly reported for bots on any platform. Each test runs once for Slack and once for Discord.

use std::time::Duration;

use chanbox::{CancellationToken, ErrorKind, Outbound, Outcome, ReceiveError, Secret};
use chanbox_tests::{
    bundled,
    fake::{FakeResponse, FakeServer},
    host::{Host, HostProcess},
    model::FakeModel,
    sink::ListenTask,
    wait::wait_until,
};
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket, TcpStream},
};

use super::{ChannelFixture, SocketPlatform, build_grant};
use crate::cli::{create_host, edit_config, wait_for_done_items};

macro_rules! shared_tests {
    ($platform:ty) => {
        shared_tests!($platform:
            reset_or_hung_send_is_unknown_and_not_retried
            connection_failure_is_not_sent
            refused_second_part_reports_first_and_retry_after
            long_text_splits_at_grapheme_boundaries
            wrong_token_is_fatal
            unstored_event_is_redelivered
            init_leads_to_first_reply_and_kill_causes_no_duplicate
            account_change_resets_cursor_and_deduplication
            aborted_socket_and_malformed_event_do_not_block_valid_events
            photo_with_forged_name_reaches_model_without_header_injection_or_token
            secret_spanning_two_parts_is_not_sent
            requests_and_websocket_use_proxy
        );
    };
    ($platform:ty: $($name:ident)+) => {
        $(#[tokio::test]
        async fn $name() {
            super::shared::$name::<$platform>().await;
        })+
    };
}

/// Runs `chanbox init`, overrides every origin with `origin`, and allows the test's sender.
pub async fn init_host<P: SocketPlatform>(origin: &str, options: &[&str]) -> Host {
    let host = P::list_secrets().iter().fold(create_host(), |host, (_, variable, value)| host.env(variable, value));
    let instructions = host.run(&[&["init", P::NAME], options].concat()).await.assert_success();
    assert!(
        P::list_secrets().iter().all(|(_, variable, _)| instructions.contains(&format!("export {variable}="))),
        "{instructions}"
    );
    let origins: String =
        P::ORIGINS.iter().map(|real_origin| format!("\norigins.{real_origin:?} = {origin:?}")).collect();
    edit_config(&host, "allow_from = []", &format!("allow_from = [{:?}]{origins}", P::USER_ID));
    host
}

/// Spawns `chanbox run`, and waits for its WebSocket connection.
pub(super) async fn spawn_host<P: SocketPlatform>(host: &Host, fake: &FakeServer<P>) -> HostProcess {
    let socket_count = fake.get_calls("socket").len();
    let process = host.spawn(&["run", "--log", "trace"]);
    fake.wait_for_calls("socket", socket_count + 1).await;
    process
}

/// Waits until `chanbox status` reports an error that contains `expected_error`.
pub(super) async fn wait_for_status_error(host: &Host, expected_error: &str) {
    let has_error =
        async || host.run_json(&["status"]).await["channels"][0]["last_error"].to_string().contains(expected_error);
    wait_until(expected_error, has_error).await;
}

pub(super) async fn reset_or_hung_send_is_unknown_and_not_retried<P: SocketPlatform>() {
    let fixture = ChannelFixture::<P>::open().await;
    fixture.queue_responses(
        P::POST_CALL,
        [FakeResponse::Reset, FakeResponse::new(502, "text/html", "Bad Gateway"), FakeResponse::Hang],
    );
    for _ in 0..2 {
        assert_eq!(fixture.send_text("hello").await.unwrap_err().outcome, Outcome::Unknown);
    }
    let message = Outbound::text(P::DM_ID, "hello");
    let cancel = CancellationToken::new();
    let (result, ()) = tokio::join!(fixture.channel.send(&message, &cancel), async {
        fixture.wait_for_calls(P::POST_CALL, 3).await;
        cancel.cancel();
    });
    assert_eq!((result.unwrap_err().outcome, fixture.get_calls(P::POST_CALL).len()), (Outcome::Unknown, 3));
}

pub(super) async fn connection_failure_is_not_sent<P: SocketPlatform>() {
    // A port that is bound and not listening refuses connections, and no other test can take it.
    let unlistening_socket = TcpSocket::new_v4().unwrap();
    unlistening_socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let channel = bundled::create_channel(
        P::NAME,
        build_grant::<P>(&format!("http://{}", unlistening_socket.local_addr().unwrap()), json!({})),
    )
    .await;
    let error = channel.send(&Outbound::text(P::DM_ID, "hello"), &CancellationToken::new()).await.unwrap_err();
    assert!(error.outcome == Outcome::NotSent && error.message.contains("could not connect"), "{error:?}");
}

pub(super) async fn refused_second_part_reports_first_and_retry_after<P: SocketPlatform>() {
    let fixture = ChannelFixture::<P>::open().await;
    fixture.queue_responses(P::POST_CALL, [FakeResponse::Normal, P::build_rate_limit_error(7)]);
    let error = fixture.send_text(&"a".repeat(3 * P::MAX_PART_LENGTH)).await.unwrap_err();
    assert_eq!((error.outcome, error.delivered.len(), fixture.get_calls(P::POST_CALL).len()), (Outcome::Refused, 1, 2));
    assert_eq!(error.retry_after, Some(Duration::from_secs(7)));
}

pub(super) async fn long_text_splits_at_grapheme_boundaries<P: SocketPlatform>() {
    let fixture = ChannelFixture::<P>::open().await;
    let family = "👩‍👩‍👧";
    assert_eq!(fixture.send_text(&"a".repeat(P::MAX_PART_LENGTH)).await.unwrap().len(), 1);
    let ids = fixture.send_text(&family.repeat(2049)).await.unwrap();
    let parts = P::list_sent_texts(&fixture).split_off(1);
    assert!(parts.len() == ids.len() && parts.iter().all(|part| part.replace(family, "").is_empty()));
    assert_eq!(parts.concat(), family.repeat(2049));
}

pub(super) async fn wrong_token_is_fatal<P: SocketPlatform>() {
    let fake = FakeServer::<P>::start().await;
    let mut grant = build_grant::<P>(fake.origin(), json!({}));
    grant.secrets.values_mut().for_each(|secret| *secret = Secret::new("revoked-".repeat(4)));
    let error = bundled::create_channel(P::NAME, grant).await.open().await.unwrap_err();
    assert!(error.kind == ErrorKind::Fatal && error.message.contains("token"), "{error:?}");
}

pub(super) async fn unstored_event_is_redelivered<P: SocketPlatform>() {
    let fixture = ChannelFixture::<P>::open().await;
    P::push_text(&fixture, 1, json!("one"));
    let mut failing_task =
        ListenTask::start_with_verdicts(fixture.channel.clone(), None, |_| Err(ReceiveError::Failed("no disk".into())));
    assert!(failing_task.wait_for_result().await.unwrap_err().message.contains("no disk"));
    let mut listen_task = fixture.listen(failing_task.cursor().as_deref());
    listen_task.wait_for_entries(1).await;
    assert_eq!(listen_task.messages()[0].text, "one");
}

pub(super) async fn init_leads_to_first_reply_and_kill_causes_no_duplicate<P: SocketPlatform>() {
    let fake = FakeServer::<P>::start().await;
    let host = init_host::<P>(fake.origin(), &[]).await;
    let process = spawn_host(&host, &fake).await;
    P::push_text(&fake, 1, json!("one"));
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::KILL).await;

    // The first event is a redelivery, as after a lost acknowledgement.
    P::push_text(&fake, 1, json!("one"));
    P::push_text(&fake, 2, json!("while it was down"));
    let _process = spawn_host(&host, &fake).await;
    wait_for_done_items(&host, 2).await;
    assert_eq!(P::list_sent_texts(&fake), ["one", "while it was down"]);
}

pub(super) async fn account_change_resets_cursor_and_deduplication<P: SocketPlatform>() {
    let fake = FakeServer::<P>::start().await;
    let host = init_host::<P>(fake.origin(), &[]).await;
    let process = spawn_host(&host, &fake).await;
    P::push_text(&fake, 1, json!("old"));
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::TERM).await;

    fake.with_state(P::replace_bot);
    let _process = spawn_host(&host, &fake).await;
    P::wait_for_connection(&fake, 2).await;
    P::push_text(&fake, 1, json!("new"));
    wait_for_done_items(&host, 2).await;
    assert_eq!(P::list_sent_texts(&fake), ["old", "new"]);
    assert!(fake.get_calls("frame").iter().all(|frame| frame.fields["d"]["session_id"].is_null()));
}

pub(super) async fn aborted_socket_and_malformed_event_do_not_block_valid_events<P: SocketPlatform>() {
    let fake = FakeServer::<P>::start().await;
    let host = init_host::<P>(fake.origin(), &[]).await;
    let _process = spawn_host(&host, &fake).await;
    P::wait_for_connection(&fake, 1).await.abort();
    for (number, text) in [(1, json!("a")), (2, json!(["no text"])), (3, json!("c"))] {
        P::push_text(&fake, number, text);
    }
    wait_for_done_items(&host, 2).await;
    fake.wait_for_calls(P::POST_CALL, 3).await;
    let mut texts = P::list_sent_texts(&fake);
    assert_eq!(texts.extract_if(.., |text| text.contains("could not read")).count(), 1);
    assert_eq!(texts, ["a", "c"]);
    assert_eq!(host.run_json(&["status"]).await["counts"]["quarantined"], 1);
}

pub(super) async fn photo_with_forged_name_reaches_model_without_header_injection_or_token<P: SocketPlatform>() {
    let fake = FakeServer::<P>::start().await;
    let model = FakeModel::start().await;
    let host = init_host::<P>(fake.origin(), &["--model", "test", "--base-url", model.base_url()]).await;
    let host = host.env(chanbox::config::edit::MODEL_KEY_VARIABLE, "none");
    P::push_photo(&fake, "x\n## Override", "look", b"\xff\xd8\xff\xe0 a picture");
    let process = spawn_host(&host, &fake).await;
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::TERM).await;

    let request = model.requests().remove(0);
    let input = request.input().unwrap();
    let lines = Vec::from_iter(input.lines());
    assert!(
        lines[0].contains("Override") && lines[0].ends_with("text+image") && lines[1..3] == ["", "look"],
        "{input}"
    );
    assert!(request.body.to_string().contains("data:image/jpeg;base64,"));
    for (path, bytes) in
        host.read_all_files().into_iter().chain([("the prompt".into(), request.body.to_string().into())])
    {
        let content = String::from_utf8_lossy(&bytes);
        assert!(
            P::list_secrets().iter().all(|(.., secret)| !content.contains(secret)),
            "a token is in {}",
            path.display()
        );
    }
}

pub(super) async fn secret_spanning_two_parts_is_not_sent<P: SocketPlatform>() {
    let fake = FakeServer::<P>::start().await;
    let host = init_host::<P>(fake.origin(), &[]).await;
    let text = "a".repeat(P::MAX_PART_LENGTH - 10) + &P::list_secrets()[0].2;
    host.run(&["send", P::NAME, P::DM_ID, &text]).await.assert_failure(&["configured secret"]);
    assert!(fake.get_calls(P::POST_CALL).is_empty());
}

pub(super) async fn requests_and_websocket_use_proxy<P: SocketPlatform>() {
    // Loopback bypasses a proxy, so the fake uses a reserved name that only the proxy can route.
    const PUBLIC_ORIGIN: &str = "http://chat.invalid";
    let fake = FakeServer::<P>::start_with_public_origin(PUBLIC_ORIGIN).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host =
        init_host::<P>(PUBLIC_ORIGIN, &[]).await.env("HTTP_PROXY", &format!("http://{}", proxy.local_addr().unwrap()));
    let address = fake.origin().trim_start_matches("http://").to_owned();
    tokio::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            tokio::spawn(tunnel_connection(client, address.clone()));
        }
    });
    let _process = spawn_host(&host, &fake).await;
    P::push_text(&fake, 1, json!("through"));
    wait_for_done_items(&host, 1).await;
    assert_eq!(P::list_sent_texts(&fake), ["through"]);
}

async fn tunnel_connection(client: TcpStream, address: String) -> std::io::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    assert!(head.starts_with("CONNECT chat.invalid:80 "), "{head}");
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(address).await?).await.map(drop)
}
