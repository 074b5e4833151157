//! Cancellation, crashes, timeouts and the limit on processes.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// A zombie counts as exited, because a container may have no process that reaps orphans.
fn is_running(pid: &Value) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn stop_command_cancels_a_streaming_turn_and_keeps_the_process() {
    let fixture = AcpFixture::new("", "", "").await;
    let _process = fixture.host.spawn(&["run"]);
    let message_id = fixture.push_message(FIRST_CHAT, "hang");
    let draft = fixture.telegram.wait_for_calls("sendMessageDraft", 1).await.remove(0);
    assert!(draft.get_text("text").starts_with("partial"), "{:?}", draft.fields);
    fixture.push_message(FIRST_CHAT, "/stop");
    fixture.wait_for_state(message_id, "discarded").await;
    assert_eq!(fixture.request_reply(FIRST_CHAT, "next").await, "re: next");
    assert_eq!(["session/cancel", "initialize"].map(|method| fixture.list_requests(method).len()), [1, 1]);
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn crash_interrupts_only_its_input_and_the_agent_is_restarted() {
    let fixture = AcpFixture::new("", "env.RESUME = \"resume\"", "auto_reply = true").await;
    let (_process, api) = ApiClient::start_server(&fixture.host).await;
    let waiting_id = fixture.push_message(SECOND_CHAT, "shell");
    wait_until("an approval", async || api.get("/approvals").await[0].is_object()).await;
    let note = fixture.wait_for_state(fixture.push_message(FIRST_CHAT, "crash"), "interrupted").await;
    assert!(note.contains("exit status: 3"), "{note}");
    assert!(!is_running(&fixture.list_requests("child")[0]["params"]));
    assert_eq!(fixture.request_reply(FIRST_CHAT, "again").await, "re: again");
    assert_eq!(fixture.list_requests("session/resume").len(), 1);

    assert!(fixture.find_item(waiting_id, "running").await.is_some());
    let pid = fixture.list_requests("initialize")[0]["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
    fixture.wait_for_state(waiting_id, "interrupted").await;
    assert_eq!(api.get("/approvals").await, json!([]));
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn processes_are_limited_and_end_with_the_host() {
    let fixture = AcpFixture::new("", "max_processes = 2", "").await;
    let process = fixture.host.spawn(&["run"]);
    let chat_ids = [1, 2, 3, 4].map(|index| FIRST_CHAT + index);
    for message_id in chat_ids.map(|chat_id| fixture.push_message(chat_id, &format!("from {chat_id}"))) {
        fixture.wait_for_state(message_id, "done").await;
    }
    for chat_id in chat_ids {
        assert_eq!(fixture.list_sent_texts(chat_id), [format!("re: from {chat_id}")]);
    }
    let count_processes =
        || fixture.list_requests("initialize").iter().filter(|start| is_running(&start["pid"])).count();
    assert!((1..=2).contains(&count_processes()));
    assert!(process.stop(Signal::TERM).await.success());
    assert_eq!(count_processes(), 0);
    for request in fixture.list_requests("session/new") {
        assert!(!fs::exists(request["params"]["mcpServers"][0]["args"][1].as_str().unwrap()).unwrap());
    }
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn rejected_login_keeps_the_input_queued_and_an_idle_process_is_stopped() {
    let fixture = AcpFixture::new("", "idle_timeout = \"1ms\"", "").await;
    let _process = fixture.host.spawn(&["run"]);
    let message_id = fixture.push_message(FIRST_CHAT, "login");
    fixture.host.wait_for_log("log in with the agent's own command").await;
    fixture.host.write_file("requests.login", "");
    fixture.wait_for_state(message_id, "done").await;
    assert_eq!(fixture.list_sent_texts(FIRST_CHAT), ["logged in"]);
    let pid = fixture.list_requests("initialize").pop().unwrap()["pid"].take();
    wait_until("the idle process to exit", async || !is_running(&pid)).await;
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn timeout_interrupts_the_input_and_cancels_the_turn() {
    let fixture = AcpFixture::new("", "timeout = \"3s\"", "").await;
    let _process = fixture.host.spawn(&["run"]);
    let note = fixture.wait_for_state(fixture.push_message(FIRST_CHAT, "hang"), "interrupted").await;
    assert!(note.contains("sent no message for 3s"), "{note}");
    fixture.wait_for_requests("session/cancel", 1).await;
}
