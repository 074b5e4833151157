//! Streamed drafts, from a model's first text to the final reply.

use std::{convert::Infallible, sync::Arc};

use axum::{Router, body::Body, http::header::CONTENT_TYPE, routing::post};
use chanbox_tests::{
    discord::{self, DiscordState},
    fake::FakeServer,
    host::{Host, HostProcess},
    slack::{self, SlackState},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Notify};

use super::{
    SocketPlatform, get_unix_seconds,
    shared::{init_host, spawn_host},
};
use crate::cli::wait_for_done_items;

const FIRST_TEXT: &str =
    "The first sentence is long enough to be shown while the model is still writing the rest of the reply.";

/// A host that has begun the draft of a reply in a channel, and whose model is paused.
struct DraftFixture<P> {
    fake: FakeServer<P>,
    host: Host,
    resume_model: Arc<Notify>,
    _process: HostProcess,
}

impl<P: SocketPlatform> DraftFixture<P> {
    async fn start(remaining_text: &'static str) -> Self {
        let resume_model = Arc::new(Notify::new());
        let base_url = start_model(remaining_text, resume_model.clone()).await;
        let fake = FakeServer::<P>::start().await;
        let host = init_host::<P>(fake.origin(), &["--model", "test", "--base-url", &base_url]).await;
        let host = host.env(chanbox::config::edit::MODEL_KEY_VARIABLE, "none");
        let process = spawn_host(&host, &fake).await;
        P::push_message(&fake, P::build_message(false, get_unix_seconds(), 1, "@bot hello"));
        fake.wait_for_calls(P::POST_CALL, 1).await;
        let draft = P::list_sent_texts(&fake).remove(0);
        assert!(draft.starts_with("The first") && draft.ends_with('…'), "{draft}");
        Self { fake, host, resume_model, _process: process }
    }

    async fn finish_reply(&self) {
        self.resume_model.notify_one();
        wait_for_done_items(&self.host, 1).await;
    }
}

/// Serves a model that streams [`FIRST_TEXT`], and `remaining_text` after `resume`. Returns its base URL.
async fn start_model(remaining_text: &'static str, resume: Arc<Notify>) -> String {
    let encode_chunk = |text: &str, finish_reason: Value| {
        let choice = json!({ "index": 0, "delta": { "content": text }, "finish_reason": finish_reason });
        format!("data: {}\n\n", json!({ "choices": [choice] }))
    };
    let complete_chat = move || async move {
        let remaining_events = stream::once(async move {
            resume.notified().await;
            encode_chunk(remaining_text, json!("stop")) + "data: [DONE]\n\n"
        });
        let events = stream::iter([encode_chunk(FIRST_TEXT, Value::Null)]).chain(remaining_events);
        ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events.map(Ok::<_, Infallible>)))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base_url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete_chat))).into_future());
    base_url
}

#[tokio::test]
async fn slack_draft_is_posted_in_the_thread_and_edited_to_the_reply() {
    let fixture = DraftFixture::<SlackState>::start(" The end.").await;
    fixture.finish_reply().await;
    let [draft] = &fixture.fake.get_calls("chat.postMessage")[..] else { panic!("expected one message") };
    assert!(draft.get_text("thread_ts").ends_with(".000001"), "{draft:?}");
    assert_eq!(fixture.fake.get_calls("chat.update").pop().unwrap().get_text("text"), format!("{FIRST_TEXT} The end."));
    assert!(fixture.fake.get_calls("chat.delete").is_empty());
}

#[tokio::test]
async fn slack_reply_with_a_link_replaces_the_draft_without_a_preview() {
    let fixture = DraftFixture::<SlackState>::start(" See https://example.com/a").await;
    fixture.finish_reply().await;
    fixture.fake.wait_for_calls("chat.delete", 1).await;
    let [_, reply] = &fixture.fake.get_calls("chat.postMessage")[..] else { panic!("expected two messages") };
    assert!(reply.fields["unfurl_links"] == false && reply.fields["blocks"].to_string().contains(r#""link""#));
    let edits = fixture.fake.get_calls("chat.update");
    assert!(edits.iter().all(|edit| !edit.fields["blocks"].to_string().contains(r#""link""#)));
}

#[tokio::test]
async fn slack_reply_is_posted_if_the_draft_was_deleted() {
    let fixture = DraftFixture::<SlackState>::start(" The end.").await;
    fixture.fake.queue_responses("chat.update", vec![slack::build_error("message_not_found"); 2]);
    fixture.finish_reply().await;
    assert_eq!(fixture.fake.get_sent_texts()[1..], [format!("{FIRST_TEXT} The end.")]);
}

#[tokio::test]
async fn discord_draft_is_edited_to_the_reply() {
    let fixture = DraftFixture::<DiscordState>::start(" The end.").await;
    fixture.finish_reply().await;
    let edit = fixture.fake.get_calls("PATCH messages").pop().unwrap();
    assert!(edit.path.ends_with(&discord::build_message_id(9001)), "{edit:?}");
    assert_eq!(edit.get_text("content"), format!("{FIRST_TEXT} The end."));
    assert_eq!(fixture.fake.get_sent_texts().len(), 1);
}

#[tokio::test]
async fn discord_draft_is_deleted_when_the_run_is_stopped() {
    let fixture = DraftFixture::<DiscordState>::start("").await;
    fixture.fake.push_messages([DiscordState::build_message(false, get_unix_seconds(), 2, "@bot /stop")]);
    let deletion = fixture.fake.wait_for_calls("DELETE messages", 1).await.remove(0);
    assert!(deletion.path.ends_with(&discord::build_message_id(9001)), "{deletion:?}");
}
