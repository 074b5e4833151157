use std::{sync::Arc, time::Duration};

use chanbox::{
    CancellationToken, Channel, ChannelError, Entry, ErrorKind, Format, Message, Outbound, Outcome, Secret,
    sandbox::Grant,
};
use chanbox_tests::fake::FakeServer;

use super::*;

async fn create_inbound_channel() -> Arc<dyn Channel> {
    let grant = Grant { secrets: [("secret".into(), Secret::new(KEY.secret()))].into(), ..Grant::default() };
    chanbox_tests::bundled::create_channel("webhook", grant).await
}

async fn create_outbound_channel(origin: &str) -> Arc<dyn Channel> {
    let mut grant = Grant::default();
    grant.secrets.insert("send_secret".into(), Secret::new(SEND_KEY.secret()));
    grant.config.insert("url".into(), format!("{origin}/replies?team=1").into());
    chanbox_tests::bundled::create_channel("webhook", grant).await
}

async fn send_text(channel: &Arc<dyn Channel>) -> Result<Vec<String>, ChannelError> {
    Ok(channel.send(&Outbound::text("chat-1", "a"), &CancellationToken::new()).await?.message_ids)
}

async fn receive_message(channel: &Arc<dyn Channel>, body: &str) -> Message {
    match &channel.webhook(KEY.sign_request("msg_1", body)).await.unwrap()[..] {
        [Entry::Message(message)] => message.clone(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn chat_message_maps_conversation_and_sender_and_verifies_raw_body() {
    let data = json!({
        "text": "ESCAPE", "conversation_id": 7, "thread_id": "2", "sender_id": "sender-1", "sender_name": "Test",
    });
    let message =
        receive_message(&create_inbound_channel().await, &build_chat_payload(data).replace("ESCAPE", "\\u001B")).await;
    let expected = Message {
        id: "msg_1".into(),
        conversation_id: "7".into(),
        thread_id: "2".into(),
        reply_to: "msg_1".into(),
        sender_id: "sender-1".into(),
        sender_name: "Test".into(),
        sent_at: Some(message.sent_at.unwrap()),
        text: "\x1b".into(),
        metadata: [("is_addressed".into(), true.into())].into_iter().collect(),
        ..Message::default()
    };
    assert_eq!(message, expected);
}

#[tokio::test]
async fn other_payload_is_event_with_fixed_sender() {
    let channel = create_inbound_channel().await;
    for (body, kind) in
        [(r#"{"type": "order.paid", "data": {"sender_id": "1"}}"#, "order.paid"), ("[1]", ""), ("up", "")]
    {
        let event = receive_message(&channel, body).await;
        assert_eq!(event.metadata["is_addressed"], false);
        assert_eq!([event.text, event.event_type, event.sender_id], [body, kind, "webhook"]);
    }
}

#[tokio::test]
async fn invalid_payload_is_quarantined() {
    let channel = create_inbound_channel().await;
    for (request, reason) in [
        (KEY.sign_request("msg_1", build_chat_payload(json!({}))), "missing field `text`"),
        (KEY.sign_request("msg_1", [0xff]), "utf-8"),
        (KEY.sign_request("msg.1", "a"), "dot"),
        (KEY.sign_request("msg_1", "a".repeat(25 << 20)), "longer than"),
    ] {
        let entries = channel.webhook(request).await.unwrap();
        assert!(matches!(&entries[..], [Entry::Reject(reject)] if reject.reason.contains(reason)), "{reason}");
    }
}

#[tokio::test]
async fn signature_covers_id_timestamp_and_body_within_time_tolerance() {
    let channel = create_inbound_channel().await;
    let tamper_header = |header_index: usize, modify: fn(&str) -> String| {
        let mut request = KEY.sign_request("msg_1", "a");
        request.headers[header_index].1 = modify(&request.headers[header_index].1);
        request
    };
    for forged in [
        tamper_header(0, |_| "msg_2".into()),
        tamper_header(1, |timestamp| (timestamp.parse::<u64>().unwrap() + 1).to_string()),
        tamper_header(2, |signature| signature.replace("v1,", "v1a,")),
        chanbox::WebhookRequest { body: "b".into(), ..KEY.sign_request("msg_1", "a") },
        KEY.sign_request_with_skew(-310, "msg_1", "a"),
        KEY.sign_request_with_skew(600, "msg_1", "a"),
        SEND_KEY.sign_request("msg_1", "a"),
    ] {
        assert_eq!(channel.webhook(forged).await.unwrap_err().kind, ErrorKind::Unverified);
    }
    for authentic in [
        tamper_header(2, |signature| format!("v1a,AAAA v1,AAAA {signature}")),
        KEY.sign_request_with_skew(240, "msg_1", "a"),
    ] {
        assert_eq!(channel.webhook(authentic).await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn message_is_one_signed_post_and_its_echo_is_ignored() {
    let receiver = FakeServer::<WebhookReceiver>::start().await;
    let channel = create_outbound_channel(receiver.origin()).await;
    let text = "a_b *c* <!channel> & @everyone 😀\n".repeat(5000);
    let message = Outbound { thread_id: "2".into(), reply_to: "msg_1".into(), ..Outbound::text("chat-1", &text) };
    let sent =
        channel.send(&Outbound { format: Format::Markdown, ..message }, &CancellationToken::new()).await.unwrap();

    let [post] = &receiver.get_calls("/replies")[..] else { panic!("not one post") };
    let data = json!({
        "conversation_id": "chat-1", "thread_id": "2", "reply_to": "msg_1", "text": text, "format": "markdown",
    });
    assert_eq!((&post.fields["data"], post.get_text("team")), (&data, "1"));
    assert_eq!(sent.message_ids, [post.get_header("webhook-id")]);
    assert_ne!(send_text(&create_outbound_channel(receiver.origin()).await).await.unwrap(), sent.message_ids);
    assert_eq!(
        create_inbound_channel().await.webhook(KEY.sign_request("msg_2", post.bytes.clone())).await.unwrap(),
        []
    );
}

#[tokio::test]
async fn post_is_not_retried_and_permanent_error_is_reported_until_success() {
    let receiver = FakeServer::<WebhookReceiver>::start().await;
    let channel = create_outbound_channel(receiver.origin()).await;
    let build_response = |status| FakeResponse::json(status, json!({}));
    for (response, outcome, retry_after, has_condition) in [
        (FakeResponse::Reset, Outcome::Unknown, None, false),
        (build_response(500), Outcome::Unknown, None, false),
        (build_response(429).with_header("retry-after", "7"), Outcome::Refused, Some(Duration::from_secs(7)), false),
        (build_response(410), Outcome::Refused, None, true),
        (FakeResponse::redirect("/moved"), Outcome::Unknown, None, true),
    ] {
        receiver.queue_responses("/replies", [response]);
        let error = send_text(&channel).await.unwrap_err();
        assert_eq!(
            (error.outcome, error.retry_after, channel.health().conditions.len() == 1),
            (outcome, retry_after, has_condition)
        );
        send_text(&channel).await.unwrap();
    }
    assert_eq!([receiver.get_calls("/replies").len(), receiver.get_calls("/moved").len()], [10, 0]);
}

#[tokio::test]
async fn post_without_receiver_is_not_sent() {
    let unlistening_socket = tokio::net::TcpSocket::new_v4().unwrap();
    unlistening_socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let channel = create_outbound_channel(&format!("http://{}", unlistening_socket.local_addr().unwrap())).await;
    assert!(!channel.descriptor().receives_webhooks);
    assert_eq!(send_text(&channel).await.unwrap_err().outcome, Outcome::NotSent);

    let error = send_text(&create_inbound_channel().await).await.unwrap_err();
    assert!(error.outcome == Outcome::NotSent && error.message.contains("set `url`"), "{error:?}");
}
