use super::*;

fn create_attachment(reference: &str, media_type: &str) -> Attachment {
    Attachment {
        reference: reference.into(),
        media_type: media_type.into(),
        filename: "f".into(),
        ..Attachment::default()
    }
}

fn create_file(media_type: &str, size: usize) -> File {
    File { filename: "f".into(), media_type: media_type.into(), bytes: vec![7; size].into() }
}

/// The reason in each note, and the parts after the text.
async fn run_with_attachments(chat: &Arc<FakeChannel>, attachments: Vec<Attachment>) -> (Vec<String>, Vec<Part>) {
    let fixture = TestContext::new();
    let listener = fixture.start(&[chat]).await;
    let entries = vec![Entry::Message(Message { attachments, ..create_message("1") })];
    chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();
    let run = start_next_run(&listener).await;
    let input = run.input().to_vec();
    run.finish(Ok(())).await;
    assert_eq!(fixture.list_turns().await, [Turn::User(input.clone())]);
    let [Part::Text(text), files @ ..] = &input[..] else { panic!("the text comes first") };
    let reason = |note: &str| note.rsplit(" · ").next().unwrap().strip_suffix(']').unwrap().to_owned();
    (text.lines().skip(3).map(reason).collect(), files.to_vec())
}

#[tokio::test]
async fn three_files_that_a_model_can_read_become_parts_and_the_rest_become_notes() {
    let chat = FakeChannel::configure("chat", |fake| {
        fake.descriptor.capabilities.insert(Capability::FetchAttachment);
        let files =
            [("png", "image/png", 3), ("pdf", "", 4), ("big", "image/png", (8 << 20) + 1), ("page", "text/html", 1)];
        fake.files =
            files.map(|(reference, media_type, size)| (reference.into(), create_file(media_type, size))).into();
    });
    let cases = [
        (create_attachment("png", "audio/ogg"), "unsupported for model input"),
        (create_attachment("", "image/png"), "missing reference"),
        (Attachment { size: Some((8 << 20) + 1), ..create_attachment("png", "image/png") }, "over the size limit"),
        (create_attachment("big", "image/png"), "over the size limit"),
        (create_attachment("page", "image/png"), "unexpected media type"),
        (create_attachment("png", "application/pdf"), "unexpected media type"),
        (create_attachment("lost", "image/png"), "download failed: gone)\\n(forged"),
        (create_attachment("png", "IMAGE/PNG"), ""),
        (create_attachment("pdf", "application/pdf"), ""),
        (create_attachment("png", "image/jpeg"), ""),
        (create_attachment("png", "image/png"), "over the inline limit"),
    ];
    let (attachments, mut reasons): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    reasons.retain(|reason| !reason.is_empty());
    let (notes, parts) = run_with_attachments(&chat, attachments).await;
    assert_eq!(notes, reasons);
    let image = Part::Image(create_file("image/png", 3));
    assert_eq!(parts, [image.clone(), Part::Document(create_file("application/pdf", 4)), image]);
    assert_eq!(chat.count_calls("fetch"), 7);
}

#[tokio::test]
async fn a_channel_that_cannot_download_is_not_asked_to() {
    let chat = FakeChannel::new("chat");
    assert_eq!(
        run_with_attachments(&chat, vec![create_attachment("png", "image/png")]).await,
        (vec!["not downloaded".into()], vec![])
    );
    assert_eq!(chat.count_calls("fetch"), 0);
}

#[tokio::test]
async fn a_download_that_hangs_does_not_hold_up_a_cancel() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::FetchAttachment]);
    chat.inject_faults("fetch", [Fault::Hang]);
    let listener = fixture.start(&[&chat]).await;
    spawn_agent(&listener, Arc::new(ScriptedAgent));
    let entries = vec![Entry::Message(Message {
        attachments: vec![create_attachment("png", "image/png")],
        ..create_message("1")
    })];
    chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();
    chat.wait_for_calls("fetch", 1).await;
    listener.cancel();
    stop_listener(listener).await;
    assert_eq!(fixture.list_states().await, [ItemState::Queued]);
}

#[tokio::test]
async fn text_files_are_inlined_within_the_limit_and_the_rest_can_be_read() {
    let fixture = TestContext::new();
    let long_text = format!("{}\n{}end", create_credential(), "x".repeat(64 << 10));
    let chat = FakeChannel::configure("chat", |fake| {
        fake.descriptor.capabilities.insert(Capability::FetchAttachment);
        fake.secrets.push(Secret::new(create_credential()));
        let files = [("csv", "a,b\r\n1,2\r\n".to_owned()), ("long", long_text), ("voice", "\0".to_owned())];
        fake.files = files.map(|(name, text)| (name.into(), File { bytes: text.into(), ..File::default() })).into();
    });
    let workspace = Workspace::open(fixture.directory.path()).unwrap();
    let builder = Listener::builder(fixture.store.clone(), Dispatcher::new(Some(workspace)));
    let listener = builder.channel(chat.clone(), ChannelPolicy::allow_from(["*"])).start().await.unwrap();
    let attachments = [("csv", "text/csv"), ("long", "text/plain"), ("voice", "audio/ogg")]
        .map(|(reference, media_type)| create_attachment(reference, media_type));
    let entries = vec![Entry::Message(Message { attachments: attachments.into(), ..create_message("1") })];
    chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();

    let run = start_next_run(&listener).await;
    let [Part::Text(text)] = run.input() else { panic!("text files are not parts") };
    assert!(text.contains("content follows]\n> a,b\n> 1,2\n") && text.contains("truncated at offset 65526]"));
    assert!(!text.contains(&create_credential()) && !text.contains("xend"));
    assert_eq!(run.tools().last().unwrap().name, "read_attachment");
    let read = async |arguments| run.call_tool(&create_call("read_attachment", arguments)).await.unwrap();
    assert!(read(serde_json::json!({"number": 2, "offset": 65_526})).await.content.contains("xend"));
    assert!(read(serde_json::json!({"number": 0})).await.failed);
    assert!(read(serde_json::json!({"number": 3})).await.content.contains("attachment-1-3.bin"));
    let directory = run.create_workspace_directory().unwrap().unwrap();
    assert_eq!(std::fs::read(directory.join("attachment-1-3.bin")).unwrap(), b"\0");
    assert_eq!(run.fetch_attachment(2, 1).await.unwrap().media_type, "audio/ogg");
}

#[tokio::test]
async fn an_album_is_one_input_with_all_its_images() {
    let fixture = TestContext::new();
    let chat = FakeChannel::configure("chat", |fake| {
        fake.descriptor.capabilities.insert(Capability::FetchAttachment);
        fake.files.insert("png".into(), create_file("image/png", 3));
    });
    let listener = fixture.start(&[&chat]).await;
    let entries = (0..10).map(|index| {
        Entry::Message(Message {
            attachments: vec![create_attachment("png", "image/png")],
            metadata: JsonObject::from_iter([("group_id".into(), "album".into())]),
            ..create_message(&index.to_string())
        })
    });
    chat.submit_batch(Batch { entries: entries.collect(), cursor: None }).await.unwrap();
    assert_eq!(start_next_run(&listener).await.input().len(), 11);
    assert_eq!(fixture.list_items().await.len(), 1);
}
