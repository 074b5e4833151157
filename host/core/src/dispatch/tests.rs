use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, poll};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{contract::*, model::*, util::*};

const SECRET: &str = "Saved-Value-1";

/// Behaves as the text of each message selects, and logs its own calls and the recorder's in order.
struct ProbeChannel {
    name: ChannelName,
    descriptor: Mutex<Descriptor>,
    log: Mutex<Vec<String>>,
}

#[async_trait]
impl Channel for ProbeChannel {
    fn name(&self) -> &ChannelName {
        &self.name
    }

    fn descriptor(&self) -> Descriptor {
        self.descriptor.lock().clone()
    }

    fn secrets(&self) -> Vec<Secret> {
        vec![Secret::new(SECRET)]
    }

    async fn send(&self, message: &Outbound, cancel: &CancellationToken) -> Result<Delivery, ChannelError> {
        self.log.lock().push(format!("send {} {:?} {}", message.destination, message.format, message.files.len()));
        match message.text.as_str() {
            "hang" => pending().await,
            "panic" => panic!("as the test asked"),
            "finish when cancelled" => cancel.cancelled().await,
            "refuse" => {
                let mut error = ChannelError::failed(format!("bad {SECRET}")).with_outcome(Outcome::Refused);
                error.delivered.push("7".into());
                return Err(error.with_retry_after(Duration::from_secs(1)));
            }
            _ => {}
        }
        Ok(Delivery { message_ids: vec!["9".into()], ..Delivery::default() })
    }

    async fn action(&self, name: &str, given: &JsonObject, _: &CancellationToken) -> Result<JsonObject, ChannelError> {
        self.log.lock().push(format!("{name} {}", json!(given)));
        Ok(to_object(json!({"echo": SECRET})))
    }
}

#[async_trait]
impl Recorder for ProbeChannel {
    async fn record(&self, attempt: Attempt<'_>) -> Result<SendId, ChannelError> {
        self.log.lock().push(format!("record {}", attempt.destination));
        if attempt.destination == "full-disk" { Err(ChannelError::failed("the disk is full")) } else { Ok(SendId(5)) }
    }

    async fn settle(&self, id: SendId, _: Attempt<'_>, result: Result<&[String], &ChannelError>) {
        self.log.lock().push(format!("settle {id} {:?}", result.map_err(|error| error.outcome)));
    }
}

fn to_object(value: Value) -> JsonObject {
    serde_json::from_value(value).unwrap()
}

fn create_probe(name: &str) -> Arc<ProbeChannel> {
    let edit = ActionSpec {
        name: "edit".into(),
        parameters: to_object(
            json!({"type": "object", "required": ["chat"], "properties": {"chat": {"type": "string"}}}),
        ),
        destination_argument: Some("chat".into()),
        ..ActionSpec::default()
    };
    let unbound = ActionSpec { name: "unbound".into(), destination_argument: None, ..edit.clone() };
    let descriptor = Descriptor {
        capabilities: [Capability::SendText, Capability::SendFiles, Capability::Markdown].into(),
        actions: vec![edit, unbound],
        ..Descriptor::default()
    };
    Arc::new(ProbeChannel { name: name.parse().unwrap(), descriptor: Mutex::new(descriptor), log: Mutex::default() })
}

struct TestContext {
    dispatcher: Dispatcher,
    probe: Arc<ProbeChannel>,
    context: CallContext,
    directory: tempfile::TempDir,
}

impl TestContext {
    fn new() -> Self {
        Self::configure(|_| {})
    }

    fn configure(adjust: impl FnOnce(&mut Descriptor)) -> Self {
        let probe = create_probe("chat");
        let directory = tempfile::tempdir().unwrap();
        adjust(&mut probe.descriptor.lock());
        let dispatcher = Dispatcher::new(Some(Workspace::open(&directory).unwrap()));
        dispatcher.add(probe.clone()).unwrap();
        let context = CallContext { recorder: Some(probe.clone()), ..CallContext::default() };
        Self { dispatcher, probe, context, directory }
    }

    async fn call(&self, tool: &str, mut arguments: Value, extra: Value) -> ToolOutput {
        arguments.as_object_mut().unwrap().extend(to_object(extra));
        let operation =
            ChannelOperation::ALL.into_iter().find(|operation| operation.build_spec().name == tool).unwrap();
        operation.call(&self.dispatcher, to_object(arguments), &self.context).await
    }

    async fn send(&self, extra: Value) -> Value {
        self.call("channel_send", json!({"channel": "chat", "destination": "1", "text": "hi"}), extra).await.value
    }

    async fn call_action(&self, action: &str, arguments: Value) -> Value {
        self.call("channel_action", json!({"channel": "chat", "action": action}), json!({"arguments": arguments}))
            .await
            .value
    }

    fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.probe.log.lock())
    }

    #[track_caller]
    fn assert_rejected(&self, result: Value, reason: &str) {
        assert!(result["error"].as_str().unwrap().contains(reason) && result["outcome"] == "not_sent", "{result}");
        assert_eq!(self.take_log(), [""; 0]);
    }
}

#[tokio::test]
async fn a_send_is_recorded_before_the_request_and_settled_after() {
    let fixture = TestContext::new();
    let lenient = json!({"destination": -1001, "format": "Markdown", "reply_to": null, "attachments": null});
    assert_eq!(fixture.send(lenient).await, json!({"outcome": "sent", "message_ids": ["9"]}));
    assert_eq!(fixture.take_log(), ["record -1001", "send -1001 Markdown 0", r#"settle 5 Ok(["9"])"#]);
}

#[tokio::test]
async fn a_send_that_cannot_be_recorded_is_not_attempted() {
    let fixture = TestContext::new();
    assert_eq!(fixture.send(json!({"destination": "full-disk"})).await["outcome"], "not_sent");
    assert_eq!(fixture.take_log(), ["record full-disk"]);
}

#[tokio::test]
async fn a_failure_is_masked_reported_in_full_and_not_retried() {
    let fixture = TestContext::new();
    assert_eq!(
        fixture.send(json!({"text": "refuse"})).await.to_string(),
        r#"{"error":"bad *************","retry_after":1,"outcome_unknown":false,"outcome":"refused","delivered":["7"]}"#
    );
    assert_eq!(fixture.take_log(), ["record 1", "send 1 Plain 0", "settle 5 Err(Refused)"]);
    assert_eq!(fixture.send(json!({"text": "panic"})).await["outcome_unknown"], true);
}

#[tokio::test]
async fn an_attempt_waits_unrecorded_for_the_delay_that_its_destination_was_given() {
    let fixture = TestContext::new();
    fixture.send(json!({"text": "refuse"})).await;
    fixture.take_log();
    let mut delayed = pin!(fixture.send(json!({})));
    assert!(poll!(&mut delayed).is_pending());
    assert_eq!(fixture.send(json!({"destination": "2"})).await["outcome"], "sent");
    assert_eq!(fixture.take_log()[0], "record 2");
    assert_eq!(delayed.await["outcome"], "sent");
}

#[tokio::test]
async fn bad_arguments_are_named_and_reach_no_channel() {
    let fixture = TestContext::new();
    for (extra, reason) in [
        (json!({"channel": "other"}), "no channel `other`"),
        (json!({"destination": null}), "`destination` is empty"),
        (json!({"destination": "1\n2"}), "one printable line"),
        (json!({"thread_id": 1.5}), "`thread_id` must be a string"),
        (json!({"text": " "}), "needs text"),
        (json!({"text": "x".repeat((256 << 10) + 1)}), "characters"),
        (json!({"format": "html"}), "`format`"),
        (json!({"message": "hi"}), "no argument `message`"),
        (json!({"attachments": ["missing"]}), "cannot attach"),
    ] {
        fixture.assert_rejected(fixture.send(extra).await, reason);
    }
    fixture.assert_rejected(fixture.call_action("ban", json!({})).await, "no action `ban`");
    fixture.assert_rejected(fixture.call_action("edit", json!({"chat": true})).await, "`chat` is not of type");
    fixture.assert_rejected(
        fixture.call_action("edit", json!({"chat": "1", "more": vec![0; 10_000]})).await,
        "10000 values",
    );
}

#[tokio::test]
async fn a_saved_credential_reaches_no_channel_and_no_result() {
    let fixture = TestContext::new();
    std::fs::write(fixture.directory.path().join("notes.txt"), format!("key: {SECRET}")).unwrap();
    for field in ["text", "destination", "thread_id", "reply_to", "attachments"] {
        fixture.assert_rejected(fixture.send(json!({field: SECRET})).await, "configured secret");
    }
    fixture.assert_rejected(fixture.send(json!({"attachments": ["notes.txt"]})).await, "configured secret");
    fixture.assert_rejected(fixture.send(json!({"channel": SECRET})).await, "`*************`");
    fixture.assert_rejected(fixture.call_action("edit", json!({"chat": "1", SECRET: 1})).await, "configured secret");
    fixture.dispatcher.register_secret(Secret::new("Model-Key-1"));
    fixture.assert_rejected(fixture.send(json!({"text": "Model%2DKey%2D1"})).await, "configured secret");
    assert_eq!(fixture.call_action("edit", json!(r#"{"chat": 1}"#)).await["result"], json!({"echo": "*************"}));
    assert_eq!(fixture.take_log(), ["record 1", r#"edit {"chat":"1"}"#, "settle 5 Ok([])"]);
}

#[tokio::test]
async fn content_is_checked_whole_against_the_descriptor_as_it_was_bound() {
    let content = json!({"send": {"text": true, "file_media_types": ["IMAGE/PNG"]}});
    let fixture = TestContext::configure(|descriptor| {
        descriptor.content = serde_json::from_value(content).unwrap();
        descriptor.capabilities.remove(&Capability::Markdown);
    });
    fixture.probe.descriptor.lock().content = None;
    for name in ["a.png", "b.txt"] {
        std::fs::write(fixture.directory.path().join(name), "bytes").unwrap();
    }
    fixture.assert_rejected(fixture.send(json!({"attachments": ["a.png", "b.txt"]})).await, "`b.txt` is text/plain");
    fixture.send(json!({"attachments": "a.png", "text": "", "format": "markdown"})).await;
    assert_eq!(fixture.take_log()[1], "send 1 Plain 1");
    let catalog = fixture.dispatcher.list_channels(&fixture.context);
    assert_eq!(catalog[0]["content_capabilities"]["send"]["file_media_types"], json!(["image/png"]));
}

#[tokio::test]
async fn an_owned_session_sees_and_reaches_only_its_owner() {
    let mut fixture = TestContext::new();
    fixture.dispatcher.add(create_probe("other")).unwrap();
    fixture.context.owner = Some(Chat { channel: "chat".parse().unwrap(), conversation_id: "1".into() });
    let catalog = fixture.call("channel_list", json!({}), json!({})).await.value;
    assert!(!catalog.to_string().contains("other") && !catalog.to_string().contains("unbound"), "{catalog}");
    fixture.assert_rejected(fixture.send(json!({"channel": "other"})).await, "no channel");
    fixture.assert_rejected(fixture.send(json!({"destination": "2"})).await, "only the chat `1`");
    fixture.assert_rejected(fixture.call_action("edit", json!({"chat": "2"})).await, "only the chat `1`");
    fixture.assert_rejected(fixture.call_action("unbound", json!({"chat": "1"})).await, "only the chat `1`");
    assert_eq!(fixture.call_action("edit", json!({"chat": "1"})).await["outcome"], "sent");
    assert_eq!(fixture.send(json!({})).await["outcome"], "sent");
}

#[tokio::test]
async fn cancelling_settles_with_the_channels_final_result_or_as_unknown() {
    for (text, settled) in [("hang", "settle 5 Err(Unknown)"), ("finish when cancelled", r#"settle 5 Ok(["9"])"#)] {
        let fixture = TestContext::new();
        let mut send = pin!(fixture.send(json!({"text": text})));
        assert!(poll!(&mut send).is_pending());
        fixture.context.cancel.cancel();
        send.await;
        assert_eq!(fixture.take_log()[2], settled);

        let error = fixture.dispatcher.send("chat", Outbound::text("1", "hi"), &fixture.context).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Cancelled);
        assert_eq!(fixture.take_log(), ["record 1", "settle 5 Err(NotSent)"]);
    }
}

#[tokio::test]
async fn dropping_a_send_leaves_its_record_unsettled() {
    let fixture = TestContext::new();
    assert_eq!(fixture.send(json!({"text": "hang"})).now_or_never(), None);
    assert_eq!(fixture.take_log(), ["record 1", "send 1 Plain 0"]);
}

#[tokio::test]
async fn removal_stops_new_calls_and_waits_for_those_in_flight() {
    let fixture = TestContext::new();
    assert_eq!(fixture.dispatcher.add(create_probe("chat")).unwrap_err().problem, BindErrorKind::Duplicate);
    let mut send = Box::pin(fixture.send(json!({"text": "hang"})));
    let mut removal = pin!(fixture.dispatcher.remove("chat"));
    assert!(poll!(&mut send).is_pending() && poll!(&mut removal).is_pending());
    fixture.take_log();
    fixture.assert_rejected(fixture.send(json!({})).await, "no channel");
    drop(send);
    assert!(removal.await.is_some() && fixture.dispatcher.guard().contains(SECRET.as_bytes()));
    fixture.dispatcher.add(create_probe("chat")).unwrap();
}
