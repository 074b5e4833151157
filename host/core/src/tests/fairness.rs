//! No chat or channel can take all run slots, inbox capacity or memory.

use std::num::NonZeroUsize;

use async_trait::async_trait;

use super::*;

/// Never returns for a message whose id starts with `hang`.
struct HangingAgent;

#[async_trait]
impl Agent for HangingAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        if run.message().1.id.starts_with("hang") {
            std::future::pending::<()>().await;
        }
        ScriptedAgent.run(run).await
    }
}

fn create_chat_batch(count: usize, get_conversation_id: impl Fn(usize) -> String) -> Batch {
    let create_entry = |index| {
        Entry::Message(Message {
            conversation_id: get_conversation_id(index),
            ..create_message(&format!("hang {index}"))
        })
    };
    Batch { entries: (0..count).map(create_entry).collect(), cursor: None }
}

#[tokio::test]
async fn a_channel_whose_runs_hang_leaves_slots_for_another() {
    for (concurrency, expected_share) in [(18, 16), (4, 3)] {
        let fixture = TestContext::new();
        let [flood, quiet] = ["flood", "quiet"].map(FakeChannel::new);
        let builder = fixture.per_chat_builder(&[&flood, &quiet]).concurrency(NonZeroUsize::new(concurrency).unwrap());
        let listener = builder.start().await.unwrap();
        quiet.wait_for_sink().await;
        spawn_agent(&listener, Arc::new(HangingAgent));
        flood.submit_batch(create_chat_batch(40, |index| index.to_string())).await.unwrap();
        wait_until(async || fixture.store.get_status().await.unwrap().counts.running >= expected_share).await;
        quiet.submit_ids(&["1", "2"]).await;
        quiet.wait_for_calls("send", 2).await;
    }
}

#[tokio::test]
async fn channels_whose_downloads_hang_leave_file_memory_for_another() {
    let fixture = TestContext::new();
    let [flood, quiet] =
        ["flood", "quiet"].map(|name| FakeChannel::with_capabilities(name, &[Capability::FetchAttachment]));
    flood.inject_faults("fetch", (0..40).map(|_| Fault::Hang));
    spawn_agent(&fixture.per_chat_builder(&[&flood, &quiet]).start().await.unwrap(), Arc::new(HangingAgent));
    let add_images = |mut batch: Batch| {
        for entry in &mut batch.entries {
            let Entry::Message(message) = entry else { continue };
            message.attachments.push(Attachment {
                reference: "png".into(),
                media_type: "image/png".into(),
                ..Attachment::default()
            });
        }
        batch
    };
    flood.submit_batch(add_images(create_chat_batch(40, |index| index.to_string()))).await.unwrap();
    flood.wait_for_calls("fetch", 9).await;
    quiet.submit_batch(add_images(create_batch(&["1"]))).await.unwrap();
    quiet.wait_for_calls("send", 1).await;
}

#[tokio::test]
async fn a_channel_past_its_disk_quota_is_refused_and_others_are_not() {
    let fixture = TestContext::new();
    let [full, quiet] = ["full", "quiet"].map(FakeChannel::new);
    let policy = ChannelPolicy { disk_quota: 1, ..ChannelPolicy::allow_from(["*"]) };
    let listener = fixture.per_chat_builder(&[&quiet]).channel(full.clone(), policy).start().await.unwrap();
    full.submit_ids(&["1"]).await;
    assert!(full.submit_batch(create_batch(&["2"])).await.unwrap_err().to_string().contains("disk_quota"));
    assert_eq!(quiet.submit_ids(&["1"]).await, [Verdict::Accepted]);
    assert!(listener.get_conditions().problems.contains_key("disk_quota.full"));
}

#[tokio::test]
async fn a_flooding_chat_applies_no_backpressure_to_its_channel() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    spawn_agent(&fixture.per_chat_builder(&[&chat]).start().await.unwrap(), Arc::new(HangingAgent));
    chat.submit_batch(create_chat_batch(1500, |_| "flood".into())).await.unwrap();
    assert_eq!(chat.submit_ids(&["1"]).await, [Verdict::Accepted]);
    chat.wait_for_calls("send", 1).await;
}

#[tokio::test]
async fn history_has_only_the_newest_files_and_each_is_stored_once() {
    let fixture = TestContext::new();
    let chat = FakeChannel::configure("chat", |fake| {
        fake.descriptor.capabilities.insert(Capability::FetchAttachment);
        fake.files.insert("png".into(), File { bytes: vec![7; 6 << 20].into(), ..File::default() });
    });
    let listener = fixture.start(&[&chat]).await;
    for (id, expected_count) in [("1", 1), ("2", 2), ("3", 3), ("4", 3)] {
        let attachments =
            vec![Attachment { reference: "png".into(), media_type: "image/png".into(), ..Attachment::default() }];
        let entries = vec![Entry::Message(Message { attachments, ..create_message(id) })];
        chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();
        let run = start_next_run(&listener).await;
        let history = run.transcript().history().await.unwrap();
        let files = history
            .rows
            .iter()
            .flat_map(|row| if let crate::Turn::User(parts) = &row.turn { &parts[..] } else { &[] })
            .filter_map(Part::as_file);
        assert_eq!(Vec::from_iter(files.map(|file| file.bytes.len())), vec![6 << 20; expected_count]);
        run.finish(Ok(())).await;
    }
    let copy = fixture.simulate_crash().await;
    assert!(std::fs::metadata(copy.path()).unwrap().len() < 7 << 20);
}
