//! The Matrix connector against a real Synapse.

use chanbox::{Activity, CancellationToken, Draft, File, Format, Outbound, Outcome};
use chanbox_tests::{
    host::Host,
    sink::ListenTask,
    synapse::{MatrixClient, Synapse},
    wait::wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{build_failure_event, build_grant, call_action, init_host, open_with_grant, send_message};
use crate::cli::{edit_config, wait_for_done_items};

async fn list_replies(user: &MatrixClient, bot: &MatrixClient, room: &str) -> Vec<String> {
    let messages = user.list_messages_from(bot, room).await;
    messages.iter().map(|event| event["content"]["body"].as_str().unwrap().to_owned()).collect()
}

async fn wait_for_join(host: &Host, room: &str) {
    host.wait_for_log(&format!("joined {room}")).await;
}

#[tokio::test]
#[ignore = "needs Synapse: make test-synapse"]
async fn new_bot_joins_replies_and_catches_up_after_downtime() {
    let synapse = Synapse::start().await;
    let bot = synapse.register_user("bot").await;
    let user = synapse.register_user("sender-1").await;
    let unauthorized_user = synapse.register_user("sender-2").await;
    let old_room = user.create_room(json!({ "invite": [bot.id] })).await;
    bot.join_room(&old_room).await;
    user.send_text(&old_room, "from before the first start").await;
    let encryption = json!({ "type": "m.room.encryption", "content": { "algorithm": "m.megolm.v1.aes-sha2" } });
    let encrypted_room = user.create_room(json!({ "invite": [bot.id], "initial_state": [encryption] })).await;
    bot.join_room(&encrypted_room).await;

    // `allow_from` is still empty, so the log reports the id to allow.
    let host = init_host(&synapse.origin, &bot.token).await;
    let process = host.spawn(&["run"]);
    let is_in_status = async || host.run(&["status"]).await.stdout.contains(&encrypted_room);
    wait_until("the encrypted room in the status", is_in_status).await;
    let direct_room = user.create_room(json!({})).await;
    user.send_text(&direct_room, "from before the invitation").await;
    user.call_api("POST", &format!("rooms/{direct_room}/invite"), json!({ "user_id": bot.id })).await;
    let mut expected = Vec::from_iter((0..25).map(|index| format!("before the join {index}")));
    for text in &expected {
        user.send_text(&direct_room, text).await;
    }
    let unauthorized_room = unauthorized_user.create_room(json!({ "invite": [bot.id] })).await;
    host.wait_for_log(&format!("{} is not in allow_from", user.id)).await;
    process.stop(Signal::TERM).await;

    edit_config(&host, "allow_from = []", &format!("allow_from = [{:?}]", user.id));
    let process = host.spawn(&["run"]);
    wait_for_join(&host, &direct_room).await;
    expected.push("a_b * <i> & @room".into());
    user.send_text(&direct_room, &expected[25]).await;
    wait_for_done_items(&host, expected.len()).await;
    process.stop(Signal::KILL).await;

    // More events than one sync response and one page hold together.
    for index in 0..125 {
        expected.push(format!("while down {index}"));
        user.send_text(&direct_room, &expected[expected.len() - 1]).await;
    }
    let process = host.spawn(&["run"]);
    wait_for_done_items(&host, expected.len()).await;
    assert_eq!(list_replies(&user, &bot, &direct_room).await, expected);
    assert_eq!(list_replies(&user, &bot, &old_room).await, [""; 0]);
    assert!(!bot.get("joined_rooms").await.to_string().contains(&unauthorized_room));

    bot.call_api("POST", "logout", json!({})).await;
    user.send_text(&direct_room, "wakes the sync").await;
    assert_eq!(process.wait_for_exit().await.code(), Some(1));
    host.wait_for_log("log the bot in again").await;
}

#[tokio::test]
#[ignore = "needs Synapse: make test-synapse"]
async fn all_input_and_output_kinds_work_in_group() {
    let synapse = Synapse::start().await;
    let bot = synapse.register_user("bot").await;
    let user = synapse.register_user("sender-1").await;
    let third_user = synapse.register_user("sender-2").await;
    let room = user.create_room(json!({ "invite": [bot.id] })).await;
    bot.join_room(&room).await;
    let channel = open_with_grant(build_grant(&synapse.origin, &bot.token)).await;
    let cursor = bot.get("sync").await["next_batch"].clone();
    let mut listen_task = ListenTask::start(channel.clone(), cursor.as_str());
    let root = user.send_text(&room, "two are a private chat").await;
    listen_task.wait_for_entries(1).await;
    user.call_api("POST", &format!("rooms/{room}/invite"), json!({ "user_id": third_user.id })).await;
    let get_content = async |id: &str| user.get(&format!("rooms/{room}/event/{id}")).await["content"].clone();

    let image_file = File { filename: "a b.png".into(), media_type: "image/png".into(), bytes: vec![7; 70_000].into() };
    let format = Format::Markdown;
    let files = vec![image_file.clone()];
    let message = Outbound { thread_id: root.clone(), format, files, ..Outbound::text(&*room, "**a** <b>") };
    let ids = send_message(&channel, message).await.unwrap();
    let text = get_content(&ids[0]).await;
    let image = get_content(&ids[1]).await;
    assert_eq!(text["formatted_body"], "<p><strong>a</strong> &lt;b&gt;</p>");
    assert_eq!((&image["msgtype"], &image["m.relates_to"]["event_id"]), (&json!("m.image"), &json!(root)));

    let mention = json!({ "user_ids": [bot.id] });
    let reply = json!({ "m.in_reply_to": { "event_id": ids[0] } });
    user.send_text(&room, "three are a group").await;
    user.send_message(&room, json!({ "msgtype": "m.notice", "body": "a bot's", "m.mentions": mention })).await;
    user.send_message(&room, json!({ "msgtype": "m.text", "body": "bot: !new", "m.mentions": mention })).await;
    let photo = json!({
        "msgtype": "m.image", "body": "look", "filename": "c.png", "url": image["url"], "m.relates_to": reply,
    });
    user.send_message(&room, photo).await;
    listen_task.wait_for_entries(3).await;
    let [private, command, photo] = &listen_task.messages()[..] else { panic!("{:?}", listen_task.entries()) };
    assert_eq!([&private.conversation_type, &command.conversation_type], ["private", "group"]);
    assert_eq!([&command.command.as_ref().unwrap().name, &photo.text, &photo.sender_name], ["new", "look", "sender-1"]);
    assert_eq!(channel.fetch_attachment(&photo.attachments[0], 1 << 20).await.unwrap().bytes, image_file.bytes);

    let build_target = |id: &str| json!({ "destination": room, "message_id": id });
    call_action(&channel, "edit_message", build_target(&ids[0]), json!({ "text": "edited" })).await.unwrap();
    call_action(&channel, "react", build_target(&root), json!({ "emoji": "👍" })).await.unwrap();
    call_action(&channel, "delete_message", build_target(&ids[1]), json!({})).await.unwrap();
    let get_relation = async |id: &str, kind: &str| {
        let path = format!("client/v1/rooms/{room}/relations/{id}/{kind}");
        let page: Value = serde_json::from_slice(&user.send_request("GET", &path, "text/plain", "").await).unwrap();
        page["chunk"][0]["content"].clone()
    };
    assert_eq!(get_relation(&ids[0], "m.replace").await["m.new_content"]["body"], "edited");
    assert_eq!(get_relation(&root, "m.annotation").await["m.relates_to"]["key"], "👍");
    assert_eq!(get_content(&ids[1]).await, json!({}));

    channel.activity(&Activity { conversation_id: room.clone(), active: true, ..Activity::default() }).await.unwrap();
    let sync_response = user.get("sync").await;
    assert_eq!(sync_response["rooms"]["join"][&room]["ephemeral"]["events"][0]["content"]["user_ids"], json!([bot.id]));
    channel.on_event(&build_failure_event(&room, &root)).await.unwrap();
    assert_eq!(user.list_messages_from(&bot, &room).await.last().unwrap()["content"]["msgtype"], "m.notice");

    // The characters that expand most in JSON and HTML still fit the event size limit.
    for (text, format) in [("\u{1}", Format::Plain), ("\"", Format::Markdown), ("&", Format::Markdown)] {
        let message = Outbound { format, thread_id: root.clone(), ..Outbound::text(&*room, text.repeat(20_000)) };
        assert_eq!(send_message(&channel, message).await.unwrap().len(), 2);
    }
    let unjoined_room = user.create_room(json!({})).await;
    assert_eq!(send_message(&channel, Outbound::text(unjoined_room, "a")).await.unwrap_err().outcome, Outcome::Refused);
}

#[tokio::test]
#[ignore = "needs Synapse: make test-synapse"]
async fn quotes_threads_edits_and_room_upgrade_work() {
    let synapse = Synapse::start().await;
    let bot = synapse.register_user("bot").await;
    let user = synapse.register_user("sender-1").await;
    let room = user.create_room(json!({ "invite": [bot.id], "preset": "public_chat" })).await;
    bot.join_room(&room).await;
    let root = user.send_text(&room, "typo").await;
    let channel = open_with_grant(build_grant(&synapse.origin, &bot.token)).await;
    let cursor = bot.get("sync").await["next_batch"].clone();
    let mut listen_task = ListenTask::start(channel.clone(), cursor.as_str());

    let build_text =
        |body: &str, relation: Value| json!({ "msgtype": "m.text", "body": body, "m.relates_to": relation });
    let mut edit = build_text("* root", json!({ "rel_type": "m.replace", "event_id": root }));
    edit["m.new_content"] = json!({ "msgtype": "m.text", "body": "root" });
    user.send_message(&room, edit).await;
    let answer = send_message(&channel, Outbound::text(&*room, "answer")).await.unwrap().remove(0);
    user.send_message(&room, build_text("reply", json!({ "m.in_reply_to": { "event_id": answer } }))).await;
    let thread = json!({
        "rel_type": "m.thread", "event_id": root, "is_falling_back": true, "m.in_reply_to": { "event_id": root },
    });
    user.send_message(&room, build_text("in thread", thread)).await;
    listen_task.wait_for_entries(3).await;
    let [edit, reply, in_thread] = &listen_task.messages()[..] else { panic!("{:?}", listen_task.entries()) };
    assert_eq!((&*edit.text, edit.is_edit(), &edit.reply_to), ("root", true, &root));
    assert_eq!(reply.quote().unwrap().text, "answer");
    let quote = in_thread.quote().unwrap();
    assert_eq!((quote.text, quote.author, &in_thread.thread_id), ("root", "sender-1", &root));

    let upgrade = user.call_api("POST", &format!("rooms/{room}/upgrade"), json!({ "new_version": "12" })).await;
    let new_room = upgrade["replacement_room"].as_str().unwrap();
    wait_until("the join", async || bot.get("joined_rooms").await.to_string().contains(new_room)).await;
    user.send_text(new_room, "after the upgrade").await;
    listen_task.wait_for_entries(4).await;
    assert_eq!(listen_task.messages()[3].conversation_id, new_room);
    assert!(channel.health().conditions.is_empty(), "{:?}", channel.health());
}

#[tokio::test]
#[ignore = "needs Synapse: make test-synapse"]
async fn draft_is_edited_into_reply_in_its_thread_or_redacted() {
    let synapse = Synapse::start().await;
    let bot = synapse.register_user("bot").await;
    let user = synapse.register_user("sender-1").await;
    let room = user.create_room(json!({ "invite": [bot.id] })).await;
    bot.join_room(&room).await;
    let root = user.send_text(&room, "question").await;
    let channel = open_with_grant(build_grant(&synapse.origin, &bot.token)).await;
    let get_event = async |id: &str| user.get(&format!("rooms/{room}/event/{id}")).await;
    let build_reply =
        |text: &str| Outbound { thread_id: root.clone(), format: Format::Markdown, ..Outbound::text(&*room, text) };

    let mut draft = Draft::generate();
    for text in ["one", "one two"] {
        channel.update_draft(&mut draft, &build_reply(text)).await.unwrap();
    }
    let id = draft.message_id.clone();
    let delivery =
        channel.replace_draft(&mut draft, &build_reply("one two **three**"), &CancellationToken::new()).await;
    assert_eq!(delivery.unwrap().message_ids, [&*id]);
    let event = get_event(&id).await;
    assert_eq!(event["content"]["m.relates_to"]["event_id"], root);
    let final_content = &event["unsigned"]["m.relations"]["m.replace"]["content"]["m.new_content"];
    assert_eq!(final_content["formatted_body"], "<p>one two <strong>three</strong></p>");
    assert_eq!(list_replies(&user, &bot, &room).await, ["one …", "* one two …", "* one two **three**"]);

    let cursor = bot.get("sync").await["next_batch"].clone();
    let mut listen_task = ListenTask::start(channel.clone(), cursor.as_str());
    let relation = json!({ "m.in_reply_to": { "event_id": id } });
    user.send_message(&room, json!({ "msgtype": "m.text", "body": "why?", "m.relates_to": relation })).await;
    listen_task.wait_for_entries(1).await;
    assert_eq!(listen_task.messages()[0].quote().unwrap().text, "one two **three**");

    let mut draft = Draft::generate();
    channel.update_draft(&mut draft, &build_reply("abandoned")).await.unwrap();
    channel.delete_draft(&draft, &build_reply("")).await.unwrap();
    assert_eq!(get_event(&draft.message_id).await["content"], json!({}));
}

#[tokio::test]
#[ignore = "needs Synapse: make test-synapse"]
async fn invitation_with_pairing_code_admits_its_sender() {
    let synapse = Synapse::start().await;
    let bot = synapse.register_user("bot").await;
    let user = synapse.register_user("sender-1").await;
    let host = init_host(&synapse.origin, &bot.token).await;
    let _process = host.spawn(&["run"]);
    host.wait_for_log("/pair ").await;
    let code = host.read_file("log").split_once("/pair ").unwrap().1[.."7KQ2-M9XD-4TWB".len()].to_owned();
    let invite_bot = async |code: &str| {
        let room = user.create_room(json!({})).await;
        let invitation = json!({ "user_id": bot.id, "reason": format!("!pair {code}") });
        user.call_api("POST", &format!("rooms/{room}/invite"), invitation).await;
        room
    };

    let rejected_room = invite_bot("AAAA-AAAA-AAAA").await;
    let membership_path = format!("rooms/{rejected_room}/state/m.room.member/{}", bot.id);
    wait_until("the bot to leave", async || user.get(&membership_path).await["membership"] == "leave").await;

    let room = invite_bot(&code).await;
    wait_until("the confirmation", async || !list_replies(&user, &bot, &room).await.is_empty()).await;
    user.send_text(&room, "hello").await;
    wait_until("the echo", async || list_replies(&user, &bot, &room).await.contains(&"hello".to_owned())).await;
    assert_eq!(list_replies(&user, &bot, &rejected_room).await, [""; 0]);
}
