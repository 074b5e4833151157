//! A send meets a rate limit or a revoked credential while later input is queued. The tests run the real binary with
//! the echo agent, once for each bundled connector.

use chanbox_tests::{
    discord::{self, DiscordState},
    fake::{FakeResponse, FakeServer, Platform},
    host::{Host, HostProcess},
    matrix::{self, MatrixState},
    slack::{self, SlackState},
    telegram::{self, TelegramState},
    wait::wait_until,
    webhook::{post_webhook, wait_for_webhook_address},
};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    cli::{ECHO_AGENT_CONFIG, create_telegram_host, edit_config},
    github::{self, GitHubState},
    sockets::{self, SocketPlatform},
    webhook::{self, WebhookReceiver},
};

const TEXTS: [&str; 3] = ["one", "two", "three"];
/// The send requests for [`TEXTS`], if only the first request is refused.
const ATTEMPTED_TEXTS: [&str; 4] = ["one", "one", "two", "three"];

macro_rules! define_tests {
    ($module:ident: $platform:ty $(, $extra_name:ident)*) => {
        define_tests!(@module $module: $platform,
            rate_limited_reply_is_resent_in_order,
            revoked_credential_parks_channel_until_reload,
            revoked_credential_parks_channel_until_restart
            $(, $extra_name)*
        );
    };
    (@module $module:ident: $platform:ty, $($name:ident),+) => {
        mod $module {
            use super::*;

            $(#[tokio::test]
            async fn $name() {
                super::$name::<$platform>().await;
            })+
        }
    };
}

define_tests!(on_telegram: TelegramState, rate_limit_without_delay_is_transient, only_refused_part_is_resent);
define_tests!(on_slack: SlackState, rate_limit_without_delay_is_transient, only_refused_part_is_resent);
define_tests!(on_discord: DiscordState, rate_limit_without_delay_is_transient, only_refused_part_is_resent);
define_tests!(on_matrix: MatrixState, rate_limit_without_delay_is_transient, only_refused_part_is_resent);
// Without `Retry-After`, GitHub specifies a delay of one minute. `github::outbound` tests that it is reported.
define_tests!(on_github: GitHubState, only_refused_part_is_resent);
// The webhook connector does not split a text.
define_tests!(on_webhook: WebhookReceiver, rate_limit_without_delay_is_transient);

async fn rate_limited_reply_is_resent_in_order<P: EchoPlatform>() {
    let fixture = Fixture::<P>::start_with_queued_input([P::build_rate_limit()], &TEXTS).await;
    fixture.assert_replies_delivered().await;
}

async fn rate_limit_without_delay_is_transient<P: EchoPlatform>() {
    let response = FakeResponse::new(429, "text/html", "Too Many Requests");
    let fixture = Fixture::<P>::start_with_queued_input([response], &TEXTS).await;
    fixture.assert_replies_delivered().await;
}

async fn only_refused_part_is_resent<P: EchoPlatform>() {
    let long_text = "a".repeat(P::MESSAGE_LENGTH) + &"b".repeat(200);
    let responses = [FakeResponse::Normal, P::build_rate_limit()];
    let fixture = Fixture::<P>::start_with_queued_input(responses, &[&*long_text, "next"]).await;
    fixture.wait_for_states(&["done", "done"]).await;

    let attempts = P::list_attempted_texts(&fixture.fake);
    let lengths = Vec::from_iter(attempts.iter().map(String::len));
    let [first, refused, resent, next] = &attempts[..] else { panic!("expected 4 requests, got lengths {lengths:?}") };
    assert!(resent == refused && format!("{first}{resent}") == long_text, "request lengths: {lengths:?}");
    assert_eq!(next, "next");
}

/// Uses `serve`, because `run` exits once its only channel is parked.
async fn revoked_credential_parks_channel_until_reload<P: EchoPlatform>() {
    let fixture = Fixture::<P>::start_and_park(&["serve", "--port", "0"]).await;
    fixture.process.send_signal(Signal::HUP);
    fixture.assert_replies_delivered().await;
}

async fn revoked_credential_parks_channel_until_restart<P: EchoPlatform>() {
    let Fixture { process, host, fake } = Fixture::<P>::start_and_park(&["run"]).await;
    process.stop(Signal::TERM).await;
    assert_eq!(P::list_attempted_texts(&fake), ["one"]);
    let process = host.spawn(&["run"]);
    Fixture { process, host, fake }.assert_replies_delivered().await;
}

/// A running host and its fake platform.
struct Fixture<P> {
    process: HostProcess,
    host: Host,
    fake: FakeServer<P>,
}

impl<P: EchoPlatform> Fixture<P> {
    /// Delivers `texts` to one chat. The first send requests get `responses`, once every text is in the inbox.
    async fn start_with_queued_input(responses: impl IntoIterator<Item = FakeResponse>, texts: &[&str]) -> Self {
        Self::start_command(&["run"], responses, texts).await
    }

    async fn start_command(
        command: &[&str],
        responses: impl IntoIterator<Item = FakeResponse>,
        texts: &[&str],
    ) -> Self {
        let fake = FakeServer::<P>::start().await;
        fake.queue_responses(P::SEND_CALL, responses);
        fake.pause_responses(P::SEND_CALL);
        let host = P::create_host(&fake).await;
        if !host.read_file("chanbox.toml").contains("auto_reply") {
            edit_config(&host, "\nallow_from = [", "\nauto_reply = true\nallow_from = [");
        }
        let fixture = Self { process: host.spawn(command), host, fake };
        fixture.host.wait_for_log("the channel is open").await;
        let is_listening = async || fixture.host.run_json(&["status"]).await["channels"][0]["state"] == "listening";
        wait_until("a listening channel", is_listening).await;
        for (number, text) in (1..).zip(texts) {
            P::deliver_text(&fixture.fake, &fixture.host, number, text).await;
        }
        let mut expected_states = vec!["queued"; texts.len()];
        expected_states[0] = "running";
        fixture.wait_for_states(&expected_states).await;
        fixture.fake.resume_responses(P::SEND_CALL);
        fixture
    }

    /// Rejects the credential of the first reply, and checks that the channel parks and keeps its input.
    async fn start_and_park(command: &[&str]) -> Self {
        let fixture = Self::start_command(command, [P::build_revocation()], &TEXTS).await;
        let is_parked = async || fixture.host.run_json(&["status"]).await["channels"][0]["state"] == "parked";
        wait_until("a parked channel", is_parked).await;
        fixture.wait_for_states(&["unanswered", "queued", "queued"]).await;
        assert_eq!(P::list_attempted_texts(&fixture.fake), ["one"]);
        fixture
    }

    /// Waits until the states of the inbox items, oldest first, equal `expected_states`.
    async fn wait_for_states(&self, expected_states: &[&str]) {
        let has_states = async || {
            let items = self.host.run_json(&["inbox", "list"]).await;
            let states = items.as_array().unwrap().iter().rev().map(|item| item["state"].as_str().unwrap());
            Vec::from_iter(states) == expected_states
        };
        wait_until(&format!("the item states {expected_states:?}"), has_states).await;
    }

    /// Checks that each of [`TEXTS`] is echoed once and in order, after one refused attempt.
    async fn assert_replies_delivered(&self) {
        self.wait_for_states(&["done"; 3]).await;
        assert_eq!(P::list_attempted_texts(&self.fake), ATTEMPTED_TEXTS);
        let sends = self.host.run_json(&["sends", "list"]).await;
        let outcomes = sends.as_array().unwrap().iter().rev().map(|send| send["outcome"].as_str().unwrap());
        assert_eq!(Vec::from_iter(outcomes), ["refused", "sent", "sent", "sent"]);
    }
}

/// The platform-specific parts of the tests.
trait EchoPlatform: Platform + Sized {
    /// The name of the call that sends a text.
    const SEND_CALL: &str;
    /// The number of ASCII letters in the first message of a split text.
    const MESSAGE_LENGTH: usize;

    /// Creates a host with the echo agent and one channel on `fake`.
    async fn create_host(fake: &FakeServer<Self>) -> Host;
    async fn deliver_text(fake: &FakeServer<Self>, host: &Host, number: u32, text: &str);
    /// Returns the text of each send request, including refused ones.
    fn list_attempted_texts(fake: &FakeServer<Self>) -> Vec<String>;
    /// Builds the platform's response to a revoked credential.
    fn build_revocation() -> FakeResponse;
    /// Builds the platform's request for a delay of one second.
    fn build_rate_limit() -> FakeResponse;
}

impl EchoPlatform for TelegramState {
    const SEND_CALL: &str = "sendMessage";
    const MESSAGE_LENGTH: usize = 4096;

    async fn create_host(fake: &FakeServer<Self>) -> Host {
        create_telegram_host(fake, ECHO_AGENT_CONFIG)
    }

    async fn deliver_text(fake: &FakeServer<Self>, _host: &Host, number: u32, text: &str) {
        // Each text has its own sender, because the host appends a sender's next message to a long one.
        let fields = json!({ "text": text, "from": telegram::build_user(number.into()) });
        fake.push_updates([telegram::build_update_with(number.into(), fields)]);
    }

    fn list_attempted_texts(fake: &FakeServer<Self>) -> Vec<String> {
        fake.get_sent_texts()
    }

    fn build_revocation() -> FakeResponse {
        telegram::build_error(401, "Unauthorized")
    }

    fn build_rate_limit() -> FakeResponse {
        telegram::build_error_with(429, "Too Many Requests: retry after 1", json!({ "retry_after": 1 }))
    }
}

impl EchoPlatform for SlackState {
    const SEND_CALL: &str = Self::POST_CALL;
    const MESSAGE_LENGTH: usize = Self::MAX_PART_LENGTH;

    async fn create_host(fake: &FakeServer<Self>) -> Host {
        sockets::shared::init_host::<Self>(fake.origin(), &[]).await
    }

    async fn deliver_text(fake: &FakeServer<Self>, _host: &Host, number: u32, text: &str) {
        // Each text has its own thread, because the host appends a thread's next message to a long one.
        let mut message = slack::build_direct_message(number, text);
        message["thread_ts"] = slack::build_timestamp(100 + number).into();
        fake.push_events([message]);
    }

    fn list_attempted_texts(fake: &FakeServer<Self>) -> Vec<String> {
        fake.get_sent_texts()
    }

    fn build_revocation() -> FakeResponse {
        // Slack reports a revoked token with status 200.
        slack::build_error("token_revoked")
    }

    fn build_rate_limit() -> FakeResponse {
        Self::build_rate_limit_error(1)
    }
}

impl EchoPlatform for DiscordState {
    const SEND_CALL: &str = Self::POST_CALL;
    const MESSAGE_LENGTH: usize = Self::MAX_PART_LENGTH;

    async fn create_host(fake: &FakeServer<Self>) -> Host {
        sockets::shared::init_host::<Self>(fake.origin(), &[]).await
    }

    async fn deliver_text(fake: &FakeServer<Self>, _host: &Host, number: u32, text: &str) {
        Self::push_text(fake, number, json!(text));
    }

    fn list_attempted_texts(fake: &FakeServer<Self>) -> Vec<String> {
        fake.get_sent_texts()
    }

    fn build_revocation() -> FakeResponse {
        discord::build_error(401, "401: Unauthorized")
    }

    fn build_rate_limit() -> FakeResponse {
        Self::build_rate_limit_error(1)
    }
}

impl EchoPlatform for MatrixState {
    const SEND_CALL: &str = "send";
    const MESSAGE_LENGTH: usize = 10_000;

    async fn create_host(fake: &FakeServer<Self>) -> Host {
        let host = crate::matrix::init_host(fake.origin(), &matrix::get_token()).await;
        edit_config(&host, "allow_from = []", &format!("allow_from = [{:?}]", matrix::SENDER_ID));
        host
    }

    async fn deliver_text(fake: &FakeServer<Self>, _host: &Host, number: u32, text: &str) {
        // The initial sync skips earlier events.
        fake.wait_for_calls("sync", 1).await;
        let message = matrix::build_message_with(&format!("event-{number}"), json!({ "body": text }));
        fake.push_sync(matrix::build_timeline(2, [message]));
    }

    fn list_attempted_texts(fake: &FakeServer<Self>) -> Vec<String> {
        fake.get_sent_texts()
    }

    fn build_revocation() -> FakeResponse {
        matrix::build_error(401, "M_UNKNOWN_TOKEN")
    }

    fn build_rate_limit() -> FakeResponse {
        matrix::build_error(429, "M_LIMIT_EXCEEDED").with_header("retry-after", "1")
    }
}

impl EchoPlatform for GitHubState {
    const SEND_CALL: &str = github::COMMENT_CALL;
    const MESSAGE_LENGTH: usize = 60_000;

    async fn create_host(fake: &FakeServer<Self>) -> Host {
        github::host::init_host(fake).await
    }

    async fn deliver_text(_fake: &FakeServer<Self>, host: &Host, number: u32, text: &str) {
        let event = github::build_comment_event(number.into(), &format!("@test-bot {text}"));
        assert_eq!(github::host::deliver_webhook(host, 1, event).await, 204);
    }

    fn list_attempted_texts(fake: &FakeServer<Self>) -> Vec<String> {
        github::get_comment_bodies(fake).iter().map(|body| body.replace("@\u{200b}test-bot ", "")).collect()
    }

    fn build_revocation() -> FakeResponse {
        github::build_error(401, "Bad credentials")
    }

    fn build_rate_limit() -> FakeResponse {
        github::build_error(429, "You have exceeded a secondary rate limit").with_header("retry-after", "1")
    }
}

impl EchoPlatform for WebhookReceiver {
    const SEND_CALL: &str = "/replies";
    const MESSAGE_LENGTH: usize = chanbox_core::MAX_OUTBOUND_TEXT_CHARS;

    async fn create_host(fake: &FakeServer<Self>) -> Host {
        webhook::host::init_host(fake).await
    }

    async fn deliver_text(_fake: &FakeServer<Self>, host: &Host, number: u32, text: &str) {
        let payload = webhook::build_chat_payload(json!({ "text": text }));
        let request = webhook::KEY.sign_request(&format!("msg_{number}"), payload);
        assert_eq!(post_webhook(wait_for_webhook_address(host, 1).await, "webhook", &request).await, 204);
    }

    fn list_attempted_texts(fake: &FakeServer<Self>) -> Vec<String> {
        let calls = fake.get_calls(Self::SEND_CALL);
        calls.iter().map(|call| call.fields["data"]["text"].as_str().unwrap().to_owned()).collect()
    }

    fn build_revocation() -> FakeResponse {
        FakeResponse::json(401, json!({}))
    }

    fn build_rate_limit() -> FakeResponse {
        FakeResponse::json(429, json!({})).with_header("retry-after", "1")
    }
}
