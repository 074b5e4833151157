//! A real model answers a real chat: llama.cpp, Synapse, and the config that `chanbox init` writes.

use chanbox_tests::{
    llama::{LlamaServer, MODEL_NAME},
    model::Api,
    synapse::Synapse,
    wait::wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::{create_host, edit_config, wait_for_done_items};

/// Each question with a word of its correct answer.
const QUESTIONS: [(&str, &str); 5] = [
    ("What is the capital of France?", "Paris"),
    ("What is the capital of Japan?", "Tokyo"),
    ("What is the capital of Italy?", "Rome"),
    ("What is the capital of Spain?", "Madrid"),
    ("What is the capital of Germany?", "Berlin"),
];

/// Returns the messages as a client shows them: each draft with the content of its last edit.
fn apply_edits(events: Vec<Value>) -> Vec<Value> {
    let (edits, mut messages): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|event| event["content"]["m.relates_to"]["rel_type"] == "m.replace");
    for message in &mut messages {
        if let Some(edit) =
            edits.iter().rfind(|edit| edit["content"]["m.relates_to"]["event_id"] == message["event_id"])
        {
            message["content"] = edit["content"]["m.new_content"].clone();
        }
    }
    messages
}

#[tokio::test]
#[ignore = "needs Synapse, llama.cpp and a model: make test-real-model"]
async fn five_of_five_questions_are_answered_in_the_room_over_each_api() {
    let (synapse, llama) = tokio::join!(Synapse::start(), LlamaServer::start());
    let sender = synapse.register_user("sender").await;
    for api in Api::ALL {
        let bot = synapse.register_user(&format!("bot-{api}")).await;
        let host = create_host().env("MATRIX_ACCESS_TOKEN", &bot.token);
        let init = ["init", "matrix", "--model", MODEL_NAME, "--base-url", &llama.base_url, "--api", api.as_str()];
        host.run(&init).await.assert_success();
        // These are the two values that `init` asks the operator to fill in.
        edit_config(&host, "homeserver = \"\"", &format!("homeserver = {:?}", synapse.origin));
        edit_config(&host, "allow_from = []", &format!("allow_from = [{:?}]", sender.id));

        let process = host.spawn(&["run"]);
        let room = sender.create_room(json!({ "invite": [bot.id], "is_direct": true })).await;
        host.wait_for_log(&format!("joined {room}")).await;
        for (index, (question, _)) in QUESTIONS.iter().enumerate() {
            sender.send_text(&room, question).await;
            let is_answered = async || apply_edits(sender.list_messages_from(&bot, &room).await).len() > index;
            wait_until(&format!("an answer to {question:?} over the {api} API"), is_answered).await;
        }
        wait_for_done_items(&host, QUESTIONS.len()).await;
        assert!(process.stop(Signal::TERM).await.success());

        let answers = apply_edits(sender.list_messages_from(&bot, &room).await);
        assert_eq!(answers.len(), QUESTIONS.len(), "{api}: {answers:#?}");
        let mut correct_count = 0;
        for ((question, expected_word), answer) in QUESTIONS.iter().zip(&answers) {
            println!("{api}: {question} {}", answer["content"]["body"]);
            // A failure notice has the type `m.notice`.
            assert_eq!(answer["content"]["msgtype"], "m.text", "{api}: {answer}");
            correct_count += usize::from(answer["content"]["body"].as_str().unwrap().contains(*expected_word));
        }
        // A majority shows that the questions reached the model. A model this small is not always right.
        assert!(correct_count > QUESTIONS.len() / 2, "{api}: {answers:#?}");
        let usage = &host.run_json(&["status"]).await["usage"];
        for field in ["input_tokens", "output_tokens", "cached_input_tokens"] {
            assert!(usage[field].as_u64().unwrap() > 0, "{api}: {usage}");
        }
    }
}
