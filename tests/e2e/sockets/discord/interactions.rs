//! Slash commands and button presses.

use std::sync::atomic::Ordering::SeqCst;

use chanbox::Verdict;
use chanbox_tests::{
    discord::{CHANNEL_ID, DiscordState, FakeDiscord, GUILD_ID, USER_ID, build_message_id, build_user},
    sink::ListenTask,
};
use serde_json::{Value, json};

use super::{
    super::{SocketPlatform, get_commands, shared::init_host},
    ChannelFixture, dispatch_button_press,
};

fn dispatch_command(discord: &FakeDiscord, number: u64, name: &str, options: Value) {
    let interaction = json!({
        "id": build_message_id(number), "token": "command", "type": 2, "guild_id": GUILD_ID, "channel_id": CHANNEL_ID,
        "member": { "user": build_user(USER_ID) }, "data": { "id": "1", "type": 1, "name": name, "options": options },
    });
    discord.dispatch_event("INTERACTION_CREATE", interaction);
}

#[tokio::test]
async fn missing_commands_are_registered_despite_a_rate_limit() {
    let fixture = ChannelFixture::open().await;
    fixture.with_state(|state| state.commands = vec![json!({ "name": "deploy" }), json!({ "name": "help" })]);
    fixture.queue_responses("POST commands", [DiscordState::build_rate_limit_error(0)]);
    let _listen_task = fixture.listen(None);
    fixture.wait_for_state("8 commands", |state| state.commands.len() == 8).await;
    let commands = fixture.with_state(|state| state.commands.clone());
    let names = Vec::from_iter(commands.iter().map(|command| command["name"].as_str().unwrap()));
    assert_eq!(names, ["deploy", "help", "pair", "new", "stop", "sessions", "session", "compact"]);
    assert_eq!(commands[2]["options"][0]["required"], true);
}

#[tokio::test]
async fn command_is_acknowledged_while_inbox_is_full_and_others_are_ignored() {
    let fixture = ChannelFixture::open().await;
    dispatch_command(&fixture, 1, "deploy", json!([]));
    dispatch_command(&fixture, 2, "session", json!([{ "type": 3, "name": "name", "value": "my work" }]));
    let (mut listen_task, is_full) = fixture.listen_with_full_inbox();
    let callback = fixture.wait_for_calls("POST callback", 1).await.remove(0);
    assert!(callback.path.contains(&build_message_id(2)), "{callback:?}");
    assert_eq!(callback.fields, json!({ "type": 4, "data": { "content": "Command received.", "flags": 64 } }));

    is_full.store(false, SeqCst);
    listen_task.wait_for_entries(1).await;
    assert_eq!(get_commands(&listen_task.messages()), [Some(("session", "my work"))]);
}

#[tokio::test]
async fn host_replies_to_a_slash_command_in_its_channel() {
    let discord = FakeDiscord::start().await;
    let host = init_host::<DiscordState>(discord.origin(), &[]).await;
    dispatch_command(&discord, 1, "new", json!([{ "type": 3, "name": "title", "value": "work" }]));
    let _process = host.spawn(&["run"]);
    let reply = discord.wait_for_calls("POST messages", 1).await.remove(0);
    assert!(reply.path.contains(CHANNEL_ID) && reply.get_text("content").ends_with("work"), "{reply:?}");
    assert!(reply.fields["message_reference"].is_null());
}

#[tokio::test]
async fn denied_press_keeps_the_buttons() {
    let fixture = ChannelFixture::open().await;
    dispatch_button_press(&fixture, &json!("allow:1"));
    let _listen_task = ListenTask::start_with_verdicts(fixture.channel.clone(), None, |_| Ok(Verdict::Denied));
    assert_eq!(fixture.wait_for_calls("POST callback", 1).await[0].fields, json!({ "type": 6 }));
}
