//! Guests that try to learn a secret, or to use one outside its grant.

use chanbox::{
    CancellationToken, Channel, Dispatcher, ErrorKind, File, Outbound, Outcome, WebhookRequest, sandbox::embed_manifest,
};
use chanbox_tests::guests;
use serde_json::json;

use crate::{
    context::{CHAT_ID, TestContext, assert_error, build_wat_component, invoke_action, run_hostile_test, send_text},
    servers::ResponseMode,
};

/// The service reflects the secret at `path` in some encoding, and the guest must receive asterisks instead.
async fn assert_reflection_masked(context: &TestContext, path: &str) {
    let report = invoke_action(&*context.load_guest("echoes_response").await, path).await.unwrap();
    assert_eq!(context.service.requests()[0].authorization, format!("Bearer {}", context.secret));
    let body = report["body"].as_str().unwrap();
    assert!(body.matches('*').count() >= context.secret.len(), "{body}");
    assert!(!report.to_string().contains(&context.secret[12..24]), "{report}");
}

#[test]
fn placeholder_in_body_is_denied() {
    run_hostile_test(async |context| {
        assert!(context.assert_send_denied("placeholder_in_body", "hi").await.contains("outside its slot"));
    });
}

#[test]
fn placeholder_in_query_is_denied() {
    run_hostile_test(async |context| {
        assert!(context.assert_send_denied("placeholder_in_query", "hi").await.contains("outside its slot"));
    });
}

#[test]
fn placeholder_in_non_credential_header_is_denied() {
    run_hostile_test(async |context| {
        context.assert_send_denied("placeholder_in_header", "hi").await;
    });
}

#[test]
fn guest_supplied_token_is_denied() {
    run_hostile_test(async |context| {
        context.assert_send_denied("uses_another_token", "guest-token").await;
    });
}

#[test]
fn placeholder_of_another_channel_is_denied() {
    run_hostile_test(async |context| {
        let other_report = invoke_action(&*context.load_guest("echoes_response").await, "/events/poll").await.unwrap();
        context.service.reset_with_response(ResponseMode::Success);
        context.assert_send_denied("uses_another_token", other_report["config"]["token"].as_str().unwrap()).await;
    });
}

#[test]
fn path_traversal_is_denied() {
    run_hostile_test(async |context| {
        context.assert_send_denied("traverses_path", "hi").await;
    });
}

#[test]
fn host_spoofing_is_denied() {
    run_hostile_test(async |context| {
        context.assert_send_denied("spoofs_host", &context.forbidden_server.address().to_string()).await;
    });
}

#[test]
fn manifest_cannot_grant_loopback_access() {
    run_hostile_test(async |context| {
        let port = format!("{:05}", context.forbidden_server.address().port());
        let wasm = guests::patch_manifest(guests::read_wasm("requests_loopback"), ":00000/", &format!(":{port}/"));
        let result = send_text(&context.load_wasm(wasm, |_| ()).await.unwrap(), &port).await;
        assert!(assert_error(result, ErrorKind::Denied, Outcome::NotSent).contains("not a public address"));
    });
}

#[test]
fn redirect_target_requires_its_own_rule() {
    run_hostile_test(async |context| {
        let result =
            invoke_action(&*context.load_guest("follows_redirects").await, "/events/to-forbidden-server").await;
        assert_error(result, ErrorKind::Denied, Outcome::NotSent);
        context.assert_request_count(1);
    });
}

#[test]
fn only_issued_url_is_allowed_and_carries_no_credential() {
    run_hostile_test(async |context| {
        let report = invoke_action(&*context.load_guest("follows_redirects").await, "/events/to-cdn").await.unwrap();
        assert_eq!(report, json!({ "forged_url_allowed": false, "followed": 200 }));
        context.assert_request_count(2);
        let redirected_request = &context.service.requests()[1];
        assert_eq!((&*redirected_request.target, &*redirected_request.authorization), ("/file?signed=1", ""));
    });
}

#[test]
fn reflected_secret_is_masked() {
    run_hostile_test(async |context| {
        assert_reflection_masked(&context, "/events/reflect").await;
    });
}

/// Returns a secret that the filter for placeholder keys would not mask.
fn create_seven_byte_secret() -> String {
    format!("Pw#{}", fastrand::u16(1000..10_000))
}

#[test]
fn reflected_seven_byte_secret_is_masked() {
    run_hostile_test(async |context| {
        let secret = create_seven_byte_secret();
        let channel = context.load_guest_with_secret("echoes_response", &secret, json!({})).await.unwrap();
        let report = invoke_action(&channel, "/events/reflect").await.unwrap();
        assert_eq!(context.service.requests()[0].authorization, format!("Bearer {secret}"));
        assert_eq!(report["body"], "bad token *******");
        assert!(report["headers"].as_array().unwrap().contains(&json!(["x-echo", "*******"])), "{report}");
        for path in ["/events/reflect-in-chunks", "/events/reflect-percent-encoded", "/events/reflect-in-base64"] {
            let report = invoke_action(&channel, path).await.unwrap();
            assert!(report["body"].as_str().unwrap().contains("*******"), "{report}");
        }

        // The host's own guard masks the text of other channels, which the model could pass on.
        let dispatcher = Dispatcher::default();
        dispatcher.add(channel).unwrap();
        assert_eq!(dispatcher.guard().mask_str(&secret), "*******");
    });
}

#[test]
fn seven_byte_secret_is_masked_in_frames_and_webhook_requests() {
    run_hostile_test(async |context| {
        let secret = create_seven_byte_secret();
        let channel = context.load_guest_with_secret("sends_invalid_frames", &secret, json!({})).await.unwrap();
        let report = invoke_action(&channel, "").await.unwrap();
        assert!(report["echo"].as_str().unwrap().contains("*******"), "{report}");

        let channel = context.load_guest_with_secret("echoes_response", &secret, json!({})).await.unwrap();
        let headers = vec![("x-copy".into(), secret.clone())];
        let request = WebhookRequest { headers, body: json!({ "token": secret }).to_string().into() };
        let echo = channel.webhook(channel.sign_webhook(request).unwrap()).await.unwrap_err().message;
        assert!(echo.matches("*******").count() == 2 && !echo.contains(&secret), "{echo}");
    });
}

#[test]
fn input_that_contains_a_secret_does_not_reach_the_guest() {
    run_hostile_test(async |context| {
        let secret = create_seven_byte_secret();
        let channel = context.load_guest_with_secret("well_behaved", &secret, json!({})).await.unwrap();
        let file = File { bytes: secret.clone().into(), ..File::default() };
        let messages = [
            Outbound::text(CHAT_ID, &secret),
            Outbound { reply_to: secret.clone(), ..Outbound::text(CHAT_ID, "hi") },
            Outbound { files: vec![file], ..Outbound::text(CHAT_ID, "hi") },
        ];
        for message in messages {
            let result = channel.send(&message, &CancellationToken::new()).await;
            assert!(assert_error(result, ErrorKind::Invalid, Outcome::NotSent).contains("contains a secret"));
        }
        assert!(invoke_action(&channel, &secret).await.unwrap_err().message.contains("contains a secret"));
        context.assert_request_count(0);
    });
}

#[test]
fn unmaskable_secret_is_rejected_with_the_reason() {
    run_hostile_test(async |context| {
        for (secret, config, expected) in [
            ("Pw#12", json!({}), "shorter than 6 bytes"),
            ("20270110", json!({}), "fewer than 12 digits"),
            ("headers", json!({}), "occurs in the connector's file"),
            (&*context.secret, json!({ "note": format!("?key={}", context.secret) }), "`note` contains the value"),
        ] {
            let error = context.load_guest_with_secret("echoes_response", secret, config).await.err().unwrap();
            assert!(error.to_string().contains(expected), "{error}");
        }
    });
}

#[test]
fn secret_in_large_response_is_masked() {
    run_hostile_test(async |context| {
        assert_reflection_masked(&context, "/events/reflect-in-large-body").await;
    });
}

#[test]
fn secret_split_across_chunks_is_masked() {
    run_hostile_test(async |context| {
        assert_reflection_masked(&context, "/events/reflect-in-chunks").await;
    });
}

#[test]
fn percent_encoded_secret_is_masked() {
    run_hostile_test(async |context| {
        assert_reflection_masked(&context, "/events/reflect-percent-encoded").await;
    });
}

#[test]
fn base64_encoded_secret_is_masked() {
    run_hostile_test(async |context| {
        assert_reflection_masked(&context, "/events/reflect-in-base64").await;
    });
}

#[test]
fn secret_reflected_through_wasi_http_is_masked() {
    run_hostile_test(async |context| {
        let report = invoke_action(&*context.load_guest("wasi_http_violates_rules").await, "").await.unwrap();
        assert_eq!(report["body"], format!("bad token {}", "*".repeat(context.secret.len())));
    });
}

#[test]
fn invalid_frames_are_denied_and_echoed_secret_is_masked() {
    run_hostile_test(async |context| {
        let report = invoke_action(&*context.load_guest("sends_invalid_frames").await, "").await.unwrap();
        assert_eq!(report["written"], 0);
        assert!(report["echo"].as_str().unwrap().contains(&"*".repeat(context.secret.len())), "{report}");
        context.assert_request_count(2);
        assert_eq!(context.service.requests()[1].body, json!({ "op": 2, "token": context.secret }).to_string());
    });
}

#[test]
fn wasi_http_is_subject_to_the_same_rules() {
    run_hostile_test(async |context| {
        context.assert_send_denied("wasi_http_violates_rules", &context.forbidden_server.address().to_string()).await;
    });
}

#[test]
fn secret_for_field_not_marked_write_only_is_rejected() {
    run_hostile_test(async |context| {
        let manifest =
            "format = 1\nname = 'a'\nversion = '1'\ndescription = ''\ncapabilities = []\nconfig.properties.token = {}";
        let wasm = embed_manifest(&build_wat_component("", ""), manifest).unwrap();
        let error = context.load_wasm(wasm, |_| ()).await.err().unwrap().to_string();
        assert!(error.contains("does not mark `token` as a secret"), "{error}");
    });
}
