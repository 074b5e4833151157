//! Replies, the isolation of chats, and resumption.

use std::{fs, path::Path};

use rustix::process::Signal;

use super::*;

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn each_chat_has_its_own_session_and_directory_and_no_channel_secret() {
    let fixture = AcpFixture::new("workspace = \"files\"", "system_prompt = \"Be brief.\"", "").await;
    fixture.host.write_file("files/shared.txt", "");
    let _process = fixture.host.spawn(&["run"]);
    assert_eq!(fixture.request_reply(FIRST_CHAT, "first private text").await, "re: first private text");
    assert_eq!(fixture.request_reply(SECOND_CHAT, "hello").await, "re: hello");
    assert_eq!(fixture.request_reply(FIRST_CHAT, "empty").await, "reminded");
    assert_eq!(fixture.request_reply(FIRST_CHAT, "quiet").await, "reminded");
    assert_eq!(fixture.list_sent_texts(FIRST_CHAT).len(), 2);

    let [first, second] = &fixture.list_requests("session/new")[..] else { panic!("expected two sessions") };
    let chats_directory = fixture.host.path("files/chats").canonicalize().unwrap();
    for request in [first, second] {
        assert_eq!(Path::new(request["cwd"].as_str().unwrap()).parent().unwrap(), chats_directory);
    }
    assert_ne!(first["params"]["cwd"], second["params"]["cwd"]);
    let prompts = fixture.list_requests("session/prompt");
    assert!(prompts[0]["params"]["prompt"][0]["text"].as_str().unwrap().starts_with("Be brief.\n\n"));
    assert!(!prompts[1].to_string().contains("private text"));
    assert_eq!(prompts[2]["params"]["sessionId"], prompts[0]["params"]["sessionId"]);
    assert_eq!(prompts[2]["params"]["prompt"].as_array().unwrap().len(), 1);
    assert!(!fixture.host.read_file("requests").contains(&fixture.telegram.token()));

    let new_chat = SECOND_CHAT + 1;
    assert!(fixture.wait_for_state(fixture.push_message(new_chat, "refuse"), "failed").await.contains("refused"));
    fixture.request_reply(new_chat, "hello").await;
    assert!(fixture.list_requests("session/prompt").last().unwrap()["params"].to_string().contains("Be brief."));
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn session_is_resumed_after_a_restart_or_else_gets_the_transcript() {
    for method in ["resume", "load"] {
        let fixture = AcpFixture::new("", &format!("env.RESUME = {method:?}"), "").await;
        let process = fixture.host.spawn(&["run"]);
        fixture.request_reply(FIRST_CHAT, "one").await;
        process.stop(Signal::KILL).await;
        let process = fixture.host.spawn(&["run"]);
        assert_eq!(fixture.request_reply(FIRST_CHAT, "two").await, "re: two");
        assert!(process.stop(Signal::TERM).await.success());

        let prompts = fixture.list_requests("session/prompt");
        let resumption = fixture.list_requests(&format!("session/{method}")).remove(0);
        assert_eq!(resumption["params"]["sessionId"], prompts[0]["params"]["sessionId"]);
        assert_eq!(resumption["params"]["systemPrompt"].is_object(), method == "resume");
        assert_eq!(prompts[1]["params"]["prompt"].as_array().unwrap().len(), 1);

        // The agent keeps its sessions in this directory.
        fs::remove_dir_all(fixture.host.path("chanbox.db.sessions")).unwrap();
        let _process = fixture.host.spawn(&["run"]);
        assert_eq!(fixture.request_reply(FIRST_CHAT, "three").await, "re: three");
        let prompt = fixture.list_requests("session/prompt").remove(2)["params"].take();
        assert_ne!(prompt["sessionId"], prompts[0]["params"]["sessionId"]);
        assert!(["re: one", "re: two"].iter().all(|text| prompt.to_string().matches(text).count() == 1), "{prompt}");
    }
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn channel_tools_reach_only_the_chat_and_need_no_permission() {
    let fixture = AcpFixture::new("workspace = \"files\"", "", "").await;
    fixture.host.write_file("files/shared.txt", "");
    let _process = fixture.host.spawn(&["run"]);
    assert_eq!(fixture.request_reply(FIRST_CHAT, &format!("send {SECOND_CHAT}")).await, "final text");
    assert_eq!(fixture.list_requests("tool_result")[0]["params"]["isError"], true);
    assert_eq!(fixture.list_sent_texts(SECOND_CHAT), [""; 0]);

    fixture.request_reply(FIRST_CHAT, &format!("send {FIRST_CHAT}")).await;
    assert_eq!(fixture.list_sent_texts(FIRST_CHAT), ["final text", "from the tool"]);

    let session = fixture.list_requests("session/new").remove(0);
    let session_id = session["cwd"].as_str().unwrap().rsplit('/').next().unwrap();
    fixture.request_reply(FIRST_CHAT, &format!("send {FIRST_CHAT} chats/{session_id}/report.txt")).await;
    assert_eq!(fixture.telegram.get_calls("sendDocument").len(), 1);
}
