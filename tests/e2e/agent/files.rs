//! Images and documents.

use std::assert_matches;

use super::*;

const IMAGE: (&str, &str) = ("photo.png", "image/png");
const DOCUMENT: (&str, &str) = ("report.pdf", "application/pdf");

fn build_message_with_files(text: &str, files: &[(&str, &str)]) -> Message {
    let build_attachment = |&(filename, media_type): &(&str, &str)| Attachment {
        reference: "file".into(),
        media_type: media_type.into(),
        filename: filename.into(),
        ..Attachment::default()
    };
    Message { attachments: files.iter().map(build_attachment).collect(), ..build_message(text) }
}

#[tokio::test]
async fn images_and_documents_reach_the_model_as_parts() {
    let image_url = "data:image/png;base64,YWJj";
    let document_url = "data:application/pdf;base64,YWJj";
    let build_source = |media_type| json!({"type": "base64", "media_type": media_type, "data": "YWJj"});
    let expected_parts = [
        json!([
            {"type": "image_url", "image_url": {"url": image_url}},
            {"type": "file", "file": {"filename": "report.pdf", "file_data": document_url}},
        ]),
        json!([
            {"type": "input_image", "image_url": image_url, "detail": "auto"},
            {"type": "input_file", "filename": "report.pdf", "file_data": document_url},
        ]),
        json!([
            {"type": "image", "source": build_source("image/png")},
            {"type": "document", "title": "report.pdf", "source": build_source("application/pdf")},
        ]),
    ];
    for (api, expected) in Api::ALL.into_iter().zip(expected_parts) {
        let (host, model) = start_host(api, |_| {}).await;
        host.run_message(build_message_with_files("look", &[IMAGE, DOCUMENT])).await.unwrap();
        let request = model.requests().remove(0);
        let parts = request.messages()[1]["content"].as_array().unwrap();
        assert_eq!(parts.iter().filter(|part| part["text"].is_null()).cloned().collect::<Value>(), expected);
    }
}

#[tokio::test]
async fn only_the_rejected_kind_of_file_is_omitted_and_reported() {
    for (rejected, accepted) in [(DOCUMENT, IMAGE), (IMAGE, DOCUMENT)] {
        let contains = |request: &Request, (_, media_type): (&str, &str)| {
            request.body.to_string().contains(&format!("data:{media_type}"))
        };
        let model = FakeModel::start_with_fallback(move |request| {
            if contains(request, rejected) {
                build_error(400, "unsupported content")
            } else {
                Step::build_default_reply(request)
            }
        })
        .await;
        let host = TestHost::start(build_agent(&model, Api::Chat, |_| {})).await;
        host.run_message(build_message_with_files("look", &[IMAGE, DOCUMENT])).await.unwrap();
        let request_count = model.requests().len();
        host.run_text("next").await.unwrap();
        assert_eq!((host.get_sent_texts().len(), model.requests().len()), (2, request_count + 2));
        assert!(contains(&get_last_request(&model), accepted) && get_last_body(&model).contains("is omitted here"));
        let expected = format!("the model did not receive {}: status 400: unsupported content", rejected.0);
        assert_eq!(host.load_warnings().await, [expected]);
    }
}

#[tokio::test]
async fn text_only_model_gets_notes_for_all_files() {
    let model = FakeModel::start_with_fallback(|request| {
        if request.body.to_string().contains("base64") {
            build_error(400, "no")
        } else {
            Step::build_default_reply(request)
        }
    })
    .await;
    let host = TestHost::start(build_agent(&model, Api::Chat, |_| {})).await;
    host.run_message(build_message_with_files("look", &[IMAGE, DOCUMENT])).await.unwrap();
    assert_eq!(host.get_sent_texts().len(), 1);
    assert_matches!(&host.load_warnings().await[..], [warning] if warning.contains("photo.png, report.pdf"));
}

#[tokio::test]
async fn unrelated_rejection_does_not_omit_earlier_files() {
    let model = FakeModel::start_with_fallback(|request| match request.input() {
        Some(input) if input.contains("forbidden") => build_error(400, "flagged"),
        _ => Step::build_default_reply(request),
    })
    .await;
    let host = TestHost::start(build_agent(&model, Api::Chat, |_| {})).await;
    host.run_message(build_message_with_files("look", &[IMAGE])).await.unwrap();
    assert_matches!(host.run_text("forbidden").await, Err(AgentError::Failed(_)));
    host.run_text("next").await.unwrap();
    assert!(get_last_body(&model).contains("data:image/png"));
}
