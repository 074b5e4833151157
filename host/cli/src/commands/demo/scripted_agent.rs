//! An agent with fixed responses, to demonstrate the console without a model.

use std::time::Duration;

use async_trait::async_trait;
use chanbox::{Agent, AgentError, INPUT_TYPES, Part, Run, RunEvent, ToolCall, Transcript};
use serde_json::{Value, json};

const WORD_INTERVAL: Duration = Duration::from_millis(15);

const HELP_TEXT: &str = "\
I follow a script, but the host around me is the real one. Try these:

- Ask for a **picture** or a **sound**, and I deliver one.
- Attach, paste or drop an image or a PDF.
- Say **fail**, then look for your message in the inbox.
- Open the Telegram conversation, where my reply waits for your approval.";

pub struct ScriptedAgent;

#[async_trait]
impl Agent for ScriptedAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        let (channel, message) = run.message();
        let destination = &message.conversation_id;
        let build_send = |text: &str, files: &[&str]| json!({ "channel": channel, "destination": destination, "text": text, "attachments": files });
        let contains_word = |word| message.text.to_lowercase().contains(word);
        let file_lines = run.input().iter().filter_map(|part| match part {
            Part::Image(file) | Part::Document(file) => {
                Some(format!("\n- {}, {} bytes", file.filename, file.bytes.len()))
            }
            Part::Text(_) => None,
        });
        let file_list: String = file_lines.collect();
        if channel.as_str() != "builtin.web" {
            stream_reply(
                run,
                "I will answer in the chat, if you allow it.",
                Some(build_send("Hello! Yes, I am here.", &[])),
            )
            .await
        } else if !file_list.is_empty() {
            stream_reply(run, &format!("A model would now read these:\n{file_list}"), None).await
        } else if contains_word("picture") {
            stream_reply(run, "", Some(build_send("This is where a connector runs.", &["sandbox.png"]))).await
        } else if contains_word("sound") {
            stream_reply(run, "", Some(build_send("Here is a chime.", &["chime.wav"]))).await
        } else if contains_word("fail") {
            Err(AgentError::Failed("the demo's agent failed, as it was asked to".into()))
        } else {
            stream_reply(run, HELP_TEXT, None).await
        }
    }

    fn input_types(&self) -> Vec<String> {
        INPUT_TYPES.map(String::from).into()
    }

    async fn compact(&self, transcript: &dyn Transcript) -> Result<(), AgentError> {
        transcript.compact("The operator has been trying out the console.".into(), None).await
    }
}

/// Streams `text`, then calls `channel_send` with `send_arguments`, if any.
async fn stream_reply(run: &dyn Run, text: &str, send_arguments: Option<Value>) -> Result<(), AgentError> {
    for word in text.split_inclusive(' ') {
        run.emit(RunEvent::Text(word));
        tokio::time::sleep(WORD_INTERVAL).await;
    }
    let id = run.message().1.id.clone();
    let call =
        send_arguments.map(|arguments| ToolCall { id, name: "channel_send".into(), arguments: arguments.to_string() });
    run.transcript().push(text.into(), call.iter().cloned().collect());
    if let Some(call) = call {
        run.call_tool(&call).await?;
    }
    Ok(())
}
