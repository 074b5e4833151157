//! The bundled Matrix connector, in the real sandbox.

mod host;
mod inbound;
mod outbound;
mod synapse;
mod sync;

use std::sync::Arc;

use chanbox::{
    CancellationToken, Channel, ChannelError, CredentialGuard, ExecutionEvent, JsonObject, Outbound, Phase, Secret,
    Summary, sandbox::Grant,
};
use chanbox_tests::{
    host::Host,
    matrix::{FakeMatrix, get_token},
};
use serde_json::{Value, json};

use crate::cli::edit_config;

fn build_grant(homeserver: &str, token: &str) -> Grant {
    Grant {
        config: JsonObject::from_iter([("homeserver".into(), json!(homeserver))]),
        secrets: [("token".into(), Secret::new(token.to_owned()))].into(),
        ..Grant::default()
    }
}

async fn open_with_grant(grant: Grant) -> Arc<dyn Channel> {
    let channel = chanbox_tests::bundled::create_channel("matrix", grant).await;
    channel.open().await.unwrap();
    channel
}

async fn open_channel() -> (FakeMatrix, Arc<dyn Channel>) {
    open_channel_with(|_| {}).await
}

async fn open_channel_with(configure_grant: impl FnOnce(&mut Grant)) -> (FakeMatrix, Arc<dyn Channel>) {
    let server = FakeMatrix::start().await;
    let mut grant = build_grant(server.origin(), &get_token());
    configure_grant(&mut grant);
    (server, open_with_grant(grant).await)
}

/// Runs `chanbox init matrix` and follows its instructions, except for setting `allow_from`.
pub async fn init_host(homeserver: &str, token: &str) -> Host {
    let host = crate::cli::create_host().env("MATRIX_ACCESS_TOKEN", token);
    host.run(&["init", "matrix"]).await.assert_success();
    edit_config(&host, "homeserver = \"\"", &format!("homeserver = \"{homeserver}/\""));
    host
}

async fn send_message(channel: &Arc<dyn Channel>, message: Outbound) -> Result<Vec<String>, ChannelError> {
    Ok(channel.send(&message, &CancellationToken::new()).await?.message_ids)
}

async fn call_action(
    channel: &Arc<dyn Channel>,
    name: &str,
    target: Value,
    rest: Value,
) -> Result<JsonObject, ChannelError> {
    let arguments = [target, rest].into_iter().flat_map(|fields| fields.as_object().unwrap().clone()).collect();
    channel.action(name, &arguments, &CancellationToken::new()).await
}

fn build_failure_event(room: &str, thread: &str) -> ExecutionEvent {
    ExecutionEvent {
        phase: Phase::Failed,
        conversation_id: room.into(),
        thread_id: thread.into(),
        session_id: "main".into(),
        run_id: "run-1".into(),
        activation_id: "activation-1".into(),
        message_id: "$1".into(),
        call_id: String::new(),
        tool_name: String::new(),
        tool_arguments: Summary::new(&JsonObject::new(), &CredentialGuard::default()),
        tool_failed: false,
        approval_id: String::new(),
        notice: None,
    }
}
