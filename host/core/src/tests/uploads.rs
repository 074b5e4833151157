use std::assert_matches;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use tokio::sync::oneshot;

use super::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n pixels";
const PDF: &[u8] = b"%PDF-1.7\n";

async fn start_with_types(fixture: &TestContext, types: &[&str]) -> Router {
    let types: Vec<_> = types.iter().map(|media_type| media_type.to_string()).collect();
    let local = Box::new(move |journal| LocalChannel::web(journal, &types));
    fixture.builder(&[]).start_routed(Routing { local, ..Routing::default() }).await.unwrap()
}

async fn create_session(router: &Router) -> SessionId {
    router.create_session("").await.unwrap().id
}

async fn stage_file(
    router: &Router,
    session: &SessionId,
    media_type: &str,
    bytes: &[u8],
) -> Result<String, UploadError> {
    let body = stream::iter([Ok::<_, !>(Bytes::copy_from_slice(bytes))]);
    router.stage_upload(session, "a.file", media_type, body).await.map(|upload| upload.id)
}

async fn stage_png(router: &Router, session: &SessionId) -> Result<String, UploadError> {
    stage_file(router, session, "image/png", PNG).await
}

/// Begins an upload, which ends when the sender is dropped.
async fn begin_stalled_upload(
    router: &Router,
    session: &SessionId,
) -> (oneshot::Sender<()>, JoinHandle<Result<Upload, UploadError>>) {
    let (resume, resumed) = oneshot::channel();
    let (started_sender, started) = oneshot::channel();
    let body = async move {
        started_sender.send(()).unwrap();
        _ = resumed.await;
        Ok::<_, !>(PNG.into())
    };
    let router = router.clone();
    let session = session.to_owned();
    let task =
        tokio::spawn(async move { router.stage_upload(&session, "a.png", "image/png", body.into_stream()).await });
    with_timeout(started).await.unwrap();
    (resume, task)
}

fn create_input(ids: &[&String]) -> Input {
    Input { attachments: ids.iter().map(|id| id.to_string()).collect(), ..Input::text("") }
}

fn count_uploads(fixture: &TestContext) -> u32 {
    let database = rusqlite::Connection::open(fixture.path()).unwrap();
    database.query_row("SELECT count(*) FROM uploads", [], |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn files_reach_the_agent_in_the_order_given_even_after_a_crash() {
    let fixture = TestContext::new();
    let router = start_with_types(&fixture, &INPUT_TYPES).await;
    let id = create_session(&router).await;
    let image = stage_png(&router, &id).await.unwrap();
    let pdf = stage_file(&router, &id, "application/pdf", PDF).await.unwrap();
    router.submit_input(&id, create_input(&[&pdf, &image])).await.unwrap();

    let fixture = fixture.simulate_crash().await;
    let router = start_with_types(&fixture, &INPUT_TYPES).await;
    let run = start_next_run(router.listener()).await;
    assert_matches!(run.input(), [_, Part::Document(pdf), Part::Image(png)] if pdf.bytes == PDF && png.bytes == PNG);
}

#[tokio::test]
async fn a_repeat_gets_the_same_admission_and_any_change_is_a_conflict() {
    let fixture = TestContext::new();
    let router = start_with_types(&fixture, &INPUT_TYPES).await;
    let id = create_session(&router).await;
    let [a, b, c] = &[stage_png(&router, &id).await, stage_png(&router, &id).await, stage_png(&router, &id).await]
        .map(Result::unwrap);
    let input = create_input(&[a, b]);
    let first = router.submit_input(&id, input.clone()).await.unwrap();
    assert_eq!(router.submit_input(&id, input.clone()).await.unwrap(), InputReceipt { duplicate: true, ..first });
    let with_text = Input { text: "more".into(), ..input.clone() };
    for changed in
        [create_input(&[b, a]), create_input(&[a]), create_input(&[c]), create_input(&[&"none".into()]), with_text]
    {
        assert_matches!(
            router.submit_input(&id, Input { id: input.id, ..changed }).await,
            Err(AdminError::Store(StoreError::IdReused))
        );
    }
    assert_matches!(
        router.discard_upload(&id, a).await,
        Err(AdminError::Store(StoreError::Staging(StagingError::Admitted)))
    );
    router.discard_upload(&id, c).await.unwrap();
    assert_eq!((fixture.list_items().await.len(), count_uploads(&fixture)), (1, 2));
}

#[tokio::test]
async fn one_missing_file_refuses_the_whole_input_and_leaves_its_id_free() {
    let fixture = TestContext::new();
    let router = start_with_types(&fixture, &INPUT_TYPES).await;
    let id = create_session(&router).await;
    let other = create_session(&router).await;
    let foreign = stage_png(&router, &other).await.unwrap();
    let sent = stage_png(&router, &id).await.unwrap();
    router.submit_input(&id, create_input(&[&sent])).await.unwrap();
    let good = stage_png(&router, &id).await.unwrap();
    let expired = stage_png(&router, &id).await.unwrap();
    fixture.execute_sql(&format!(
        "UPDATE uploads SET staged_at = staged_at - 3600000 WHERE id IN ('{expired}', '{sent}')"
    ));
    let input = create_input(&[&good]);
    for bad in [&foreign, &sent, &expired, &good] {
        let refused = router.submit_input(&id, Input { id: input.id, ..create_input(&[&good, bad]) }).await;
        assert_matches!(
            refused,
            Err(AdminError::Invalid(_) | AdminError::Store(StoreError::Staging(StagingError::NotStaged)))
        );
    }
    assert!(!router.submit_input(&id, input).await.unwrap().duplicate);

    stop_listener(router.listener().clone()).await;
    let _restarted = start_with_types(&fixture, &INPUT_TYPES).await;
    wait_until(async || count_uploads(&fixture) == 3).await;
    assert!(fixture.store.find_upload(&id, &expired).await.unwrap().is_none());
}

#[tokio::test]
async fn input_fails_whole_if_the_agent_no_longer_takes_its_files() {
    let fixture = TestContext::new();
    let router = start_with_types(&fixture, &INPUT_TYPES).await;
    let id = create_session(&router).await;
    let pdf = stage_file(&router, &id, "application/pdf", PDF).await.unwrap();
    router.submit_input(&id, create_input(&[&pdf])).await.unwrap();

    let fixture = fixture.simulate_crash().await;
    let router = start_with_types(&fixture, &["image/png"]).await;
    spawn_agent(router.listener(), Arc::new(ScriptedAgent));
    fixture.wait_for_states(&[ItemState::Failed]).await;
    assert!(fixture.list_items().await[0].note.contains("attachment"));
    assert_eq!(router.get_conversation(&id, Page::default()).await.unwrap().rows, []);
}

#[tokio::test]
async fn a_wrong_type_container_name_or_size_is_refused() {
    let fixture = TestContext::new();
    let router = start_with_types(&fixture, &["image/png", "audio/wav"]).await;
    let id = create_session(&router).await;
    assert_eq!(router.input_capabilities().file_media_types, ["image/png"]);
    for (media_type, bytes) in [("application/pdf", PDF), ("image/png", PDF), ("image/png", b"")] {
        assert_matches!(stage_file(&router, &id, media_type, bytes).await, Err(UploadError::WrongType(_)));
    }
    let endless = || stream::repeat(Ok::<_, !>(Bytes::from(PNG.repeat(4096))));
    assert_matches!(router.stage_upload(&id, "../a.png", "image/png", endless()).await, Err(UploadError::Filename));
    assert_matches!(router.stage_upload(&id, "a.png", "image/png", endless()).await, Err(UploadError::TooLarge));
    let broken = stream::iter([Ok(PNG.into()), Err(())]);
    assert_matches!(router.stage_upload(&id, "a.png", "image/png", broken).await, Err(UploadError::Incomplete));
    assert_eq!(count_uploads(&fixture), 0);
}

#[tokio::test]
async fn streams_files_and_bytes_are_each_limited() {
    let fixture = TestContext::new();
    let router = start_with_types(&fixture, &INPUT_TYPES).await;
    let id = create_session(&router).await;
    let other = create_session(&router).await;
    let streams = futures_util::future::join_all([(); 4].map(|()| begin_stalled_upload(&router, &id))).await;
    assert_matches!(stage_png(&router, &other).await, Err(UploadError::Busy));
    let mut results = Vec::new();
    for (resume, task) in streams {
        drop(resume);
        results.push(task.await.unwrap());
    }
    assert_matches!(
        results[..],
        [Ok(_), Ok(_), Ok(_), Err(UploadError::Store(StoreError::Staging(StagingError::SessionFull)))]
    );

    let size = (128 << 20) - 3 * PNG.len();
    fixture.execute_sql(&format!("UPDATE uploads SET size = {size} WHERE rowid = 1"));
    stage_png(&router, &other).await.unwrap();
    assert_matches!(
        stage_png(&router, &other).await,
        Err(UploadError::Store(StoreError::Staging(StagingError::HostFull)))
    );
}

#[tokio::test]
async fn the_trash_drops_drafts_even_in_flight_and_keeps_what_was_sent() {
    let fixture = TestContext::new();
    let router = start_with_types(&fixture, &INPUT_TYPES).await;
    let id = create_session(&router).await;
    let other = create_session(&router).await;
    let image = stage_png(&router, &id).await.unwrap();
    let pdf = stage_file(&router, &id, "application/pdf", PDF).await.unwrap();
    router.submit_input(&id, create_input(&[&image, &pdf])).await.unwrap();
    start_next_run(router.listener()).await.finish(Ok(())).await;
    let draft = stage_png(&router, &id).await.unwrap();
    for (session, upload) in [(&id, &pdf), (&id, &draft), (&other, &image)] {
        assert_matches!(
            router.read_upload_preview(session, upload).await,
            Err(AdminError::Store(StoreError::Staging(StagingError::NotFound)))
        );
    }

    let (resume, late) = begin_stalled_upload(&router, &id).await;
    router.change_session(&id, SessionChange::Trash).await.unwrap();
    assert!(router.read_upload_preview(&id, &image).await.is_err());
    router.change_session(&id, SessionChange::Restore).await.unwrap();
    drop(resume);
    assert_matches!(late.await.unwrap(), Err(UploadError::Store(StoreError::Staging(StagingError::Outdated))));
    assert_eq!(
        (router.read_upload_preview(&id, &image).await.unwrap().bytes, count_uploads(&fixture)),
        (PNG.into(), 2)
    );

    router.change_session(&id, SessionChange::Trash).await.unwrap();
    router.change_session(&id, SessionChange::Delete).await.unwrap();
    assert_eq!(count_uploads(&fixture), 0);
}
