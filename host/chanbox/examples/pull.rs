//! Adds a channel written in Rust to a running listener, pulls its input, and removes the channel.
//!
//! Requires no account or network. Creates `pull.db` in the working directory.

use std::{error::Error, sync::Arc};

use chanbox::{
    Batch, CancellationToken, Capability, Channel, ChannelError, ChannelName, ChannelPolicy, Delivery, Descriptor,
    Dispatcher, Entry, ExecutionEvent, Listener, Message, Outbound, Run, Sink, Store, ToolCall, ToolStep, async_trait,
};
use serde_json::json;

/// Produces one message, and prints sends and notices.
struct Console(ChannelName);

#[async_trait]
impl Channel for Console {
    fn name(&self) -> &ChannelName {
        &self.0
    }

    fn descriptor(&self) -> Descriptor {
        let capabilities = [Capability::Receive, Capability::SendText, Capability::Notices].into();
        Descriptor { capabilities, ..Descriptor::default() }
    }

    async fn listen(&self, sink: Arc<dyn Sink>, cursor: Option<String>) -> Result<(), ChannelError> {
        // Messages are deduplicated by id, so each start derives a new id from the stored cursor.
        let id = format!("{}+", cursor.unwrap_or_default());
        let message = Message {
            id: id.clone(),
            conversation_id: "room".into(),
            sender_id: "sender-1".into(),
            text: "ping".into(),
            ..Message::default()
        };
        let batch = Batch { entries: vec![Entry::Message(message)], cursor: Some(id) };
        sink.receive(batch, None).await.map(drop).map_err(|error| ChannelError::failed(error.to_string()))
    }

    async fn send(&self, message: &Outbound, _: &CancellationToken) -> Result<Delivery, ChannelError> {
        println!("to {}: {}", message.destination, message.text);
        Ok(Delivery::default())
    }

    async fn on_event(&self, event: &ExecutionEvent) -> Result<(), ChannelError> {
        println!("notice: {:?} {}", event.phase, event.tool_name);
        Ok(())
    }
}

/// Handles one message.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn Error>> {
    let listener = Listener::builder(Store::open("pull.db")?, Dispatcher::default()).keep_running(true).start().await?;
    let policy = ChannelPolicy::allow_from(["sender-1"]).with_notices(true);
    listener.add_channel(Arc::new(Console("console".parse()?)), policy)?;

    let run = listener.claim().await.ok_or("the listener stopped")?.start().await;
    let local_call = ToolCall::new("look_up", json!({"word": run.message().1.text}));
    run.notify(&local_call, ToolStep::Requested).await;
    run.notify(&local_call, ToolStep::Completed { failed: false }).await;
    run.call_tool(&ToolCall::reply(run.message(), "pong")).await?;
    println!("the item is {}", run.finish(Ok(())).await);

    listener.remove_channel("console").await;
    listener.stop();
    Ok(listener.closed().await?)
}
