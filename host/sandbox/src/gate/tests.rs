use std::sync::Arc;

use chanbox_core::{File, Secret};
use proptest::prelude::*;
use serde_json::json;

use super::{
    AdminError, Body, CallGate, Gate, Network, Part, Request,
    call::{AuthorizationError, AuthorizedRequest},
    dial::AddressPolicy,
};
use crate::{
    auth::{Grant, Recipient, SecretMode, Settings},
    manifest::{
        Export, Manifest, Method,
        tests::{EXAMPLE, create_proptest_config},
    },
};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

type Authorization = Result<AuthorizedRequest, AuthorizationError>;

fn create_secret() -> String {
    format!("12:{}/?", "s3".repeat(8))
}

fn create_gate(manifest: &str, origins: &[(&str, &str)]) -> Result<Gate, AdminError> {
    let manifest: Manifest = manifest.parse().unwrap();
    let config = json!({ "user": "bot", "server": "http://127.0.0.1:9/hook?id=7" });
    let grant = Grant {
        config: config.as_object().unwrap().clone(),
        secrets: [("token".into(), Secret::new(create_secret()))].into(),
        origins: origins.iter().map(|&(from, to)| (from.into(), to.into())).collect(),
        ..Grant::default()
    };
    let settings =
        Settings::new(&manifest, &manifest.compile_config_schema().unwrap(), &grant, "placeholder-").unwrap();
    Gate::new(manifest.into(), settings, &grant.origins, grant.limits, "placeholder-".into(), Network::new().into())
}

fn create_default_gate() -> Arc<Gate> {
    create_gate(EXAMPLE, &[]).unwrap().into()
}

/// Authorizes one request of a send, without sending it. `TOKEN` in the URL is replaced by the placeholder.
fn authorize_request(
    gate: &Arc<Gate>,
    recipient: (&str, &str),
    request_line: &str,
    content_type: &str,
    body: Body,
) -> Authorization {
    let call_gate = CallGate::new(gate.clone(), Export::Send, Recipient::new(recipient.0, recipient.1), 1);
    let (method, url) = request_line.split_once(' ').unwrap();
    let url = url.replace("TOKEN", gate.settings.get_value("token", SecretMode::Placeholder).unwrap());
    let headers = vec![("content-type".into(), content_type.into())];
    let request = Request { method: method.into(), url, headers, body, timeout: None };
    call_gate.authorize_request(Method::from_http(method).unwrap(), request)
}

fn authorize_empty_request(gate: &Arc<Gate>, request_line: &str) -> Authorization {
    authorize_request(gate, ("org/site#3", ""), request_line, JSON, create_body(""))
}

/// Returns the message with which the gate denies a post, or `None` if the gate authorizes it.
fn get_post_denial(gate: &Arc<Gate>, recipient: (&str, &str), content_type: &str, body: Body) -> Option<String> {
    let result = authorize_request(gate, recipient, "POST https://chat.test/botTOKEN/post", content_type, body);
    result.err().map(|error| error.to_string())
}

fn create_body(text: &str) -> Body {
    Body::Bytes(text.to_owned().into())
}

fn format_outbound_url(authorized: &AuthorizedRequest) -> String {
    authorized.url.to_uri(authorized.url.origin.scheme()).unwrap().to_string()
}

#[test]
fn secret_is_encoded_for_each_slot_type() {
    let gate = create_default_gate();
    let in_path =
        authorize_request(&gate, ("1", ""), "POST https://chat.test/botTOKEN/post", JSON, create_body(r#"{"chat":1}"#))
            .unwrap();
    assert_eq!(in_path.url.path, format!("/bot12:{}%2F%3F/post", "s3".repeat(8)));
    for line in ["GET https://chat.test/files/a?size=2", "GET https://chat.test/files/a?key=TOKEN&size=2"] {
        assert_eq!(
            authorize_empty_request(&gate, line).unwrap().url.query,
            format!("size=2&key=12%3A{}%2F%3F", "s3".repeat(8))
        );
    }
    assert!(authorize_empty_request(&gate, "GET https://chat.test/files/a?key=own").is_err());

    let basic = authorize_empty_request(&gate, "POST https://chat.test/repos/org/site/issues/3").unwrap();
    let pair = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("bot:{}", create_secret()));
    assert_eq!(basic.headers["authorization"], format!("Basic {pair}"));
    assert!(!gate.settings.guest_json.contains("s3"));
}

#[test]
fn thread_binding_applies_to_present_and_absent_threads() {
    let gate = create_default_gate();
    assert_eq!(get_post_denial(&gate, ("1", "2"), JSON, create_body(r#"{"chat":1,"thread":"2"}"#)), None);
    assert_eq!(get_post_denial(&gate, ("1", ""), JSON, create_body(r#"{"chat":"\u0031","thread":null}"#)), None);
    assert_eq!(get_post_denial(&gate, ("1", "2"), FORM, create_body("chat=%31&thread=2")), None);
    assert!(
        get_post_denial(&gate, ("1", "2"), JSON, create_body(r#"{"chat":1}"#))
            .unwrap()
            .contains("`thread` must be `2`")
    );
    assert!(
        get_post_denial(&gate, ("1", ""), JSON, create_body(r#"{"chat":1,"thread":2}"#))
            .unwrap()
            .contains("must be omitted")
    );
    assert!(get_post_denial(&gate, ("", ""), JSON, create_body("{}")).unwrap().contains("has no value"));
}

#[test]
fn body_over_the_scan_budget_is_denied() {
    let create_large_body = |length| create_body(&format!(r#"{{"chat":1,"text":"{}"}}"#, "x".repeat(length)));
    assert_eq!(get_post_denial(&create_default_gate(), ("1", ""), JSON, create_large_body(2 << 20)), None);
    assert!(
        get_post_denial(&create_default_gate(), ("1", ""), JSON, create_large_body(16 << 20))
            .unwrap()
            .contains("this rule can check")
    );
}

#[test]
fn upload_field_must_be_a_file_and_bound_field_must_be_text() {
    let create_text = |text: &str| Part::Text(text.into());
    let create_file = || Part::File(File::default());
    let gate = create_default_gate();
    let get_denial = |chat, photo| {
        get_post_denial(&gate, ("1", ""), "", Body::Multipart(vec![("chat".into(), chat), ("photo".into(), photo)]))
    };
    assert_eq!(get_denial(create_text("1"), create_file()), None);
    assert!(get_denial(create_text("1"), create_text("https://elsewhere.test/")).unwrap().contains("must be a file"));
    assert!(get_denial(create_file(), create_file()).unwrap().contains("is a file"));
}

#[test]
fn filename_cannot_inject_multipart_headers() {
    let file = File { filename: "a\"\r\nb".into(), media_type: "a/b\r\nc: d".into(), bytes: "x".into() };
    let encoded = Body::Multipart(vec![("photo".into(), Part::File(file))]).encode().0.concat();
    let expected = "; filename=\"a%22%0D%0Ab\"\r\nContent-Type: application/octet-stream\r\n\r\nx\r\n--";
    assert!(String::from_utf8(encoded).unwrap().contains(expected));
}

#[test]
fn only_operator_configured_origins_may_be_private() {
    let gate = create_default_gate();
    assert_eq!(
        authorize_empty_request(&gate, "POST http://127.0.0.1:9/hook?id=7").unwrap().address_policy,
        AddressPolicy::Any
    );
    assert_eq!(
        authorize_empty_request(&gate, "GET https://fallback.test/api/sync").unwrap().address_policy,
        AddressPolicy::PublicOnly
    );
    for line in
        ["POST http://127.0.0.1:9/hook", "POST http://127.0.0.1:9/hook/a?id=7", "GET https://fallback.test/sync"]
    {
        assert!(authorize_empty_request(&gate, line).is_err(), "{line}");
    }
}

#[test]
fn origin_override_rewrites_the_url_and_must_match_a_rule() {
    let overridden = create_gate(EXAMPLE, &[("https://chat.test/", "http://127.0.0.1:9/prefix/")]).unwrap().into();
    let authorized = authorize_empty_request(&overridden, "POST https://chat.test/repos/org/site/issues/3").unwrap();
    assert_eq!(format_outbound_url(&authorized), "http://127.0.0.1:9/prefix/repos/org/site/issues/3");
    let error = create_gate(EXAMPLE, &[("https://chta.test", "http://127.0.0.1:9")]).err().unwrap().to_string();
    assert!(error.contains("its origins are: https://chat.test"), "{error}");
}

#[test]
fn denial_names_the_nearest_rule_and_the_mismatch() {
    let gate = create_default_gate();
    let cases = [
        ("GET https://other.test/files/a", "no rule allows the origin https://other.test"),
        ("POST https://chat.test/repos/org/site/issues/4", "`comment`, has the URL https://chat.test/repos/"),
        ("GET https://chat.test/flies/a", "`files`, has the URL https://chat.test/files/"),
        ("PUT https://chat.test/files/a", "`files`, has the method GET"),
        ("GET https://chat.test/files/a?to=1", "`files`, the query parameter `to` is not in `query`"),
    ];
    for (line, expected) in cases {
        let denial = authorize_empty_request(&gate, line).err().unwrap().to_string();
        assert!(denial.contains(expected), "{denial}");
    }
}

#[test]
fn large_body_is_not_rescanned_for_overlapping_rules() {
    let overlapping_rule = r#"
        [rules.overlapping]
        kind = "effect"
        method = "POST"
        url = "https://chat.test/bot{token}/post"
        exports = ["send"]
    "#;
    let gate = create_gate(&format!("{EXAMPLE}{overlapping_rule}"), &[]).unwrap().into();
    let get_denial = |length| {
        get_post_denial(&gate, ("1", ""), JSON, create_body(&json!({ "other": "x".repeat(length) }).to_string()))
    };
    assert_eq!(get_denial(1 << 20), None);
    assert!(get_denial(5 << 20).unwrap().contains("`other` is not in `fields`"));
}

fn concatenate_fragments(fragments: &'static [&'static str], max_count: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(fragments), 0..max_count).prop_map(|fragments| fragments.concat())
}

#[test]
fn authorized_url_matches_its_rule_under_an_independent_parser() {
    const FRAGMENTS: &[&str] =
        &["a", "a", "/", "/", ".", "%2e", "%2F", "%25", "2e", "\\", ";", "?", "size=", "&", "#", "@", "TOKEN"];
    let gate = create_default_gate();
    let authorized_count = std::cell::Cell::new(0);
    let config = ProptestConfig { cases: 4000, ..create_proptest_config() };
    proptest!(config, |(suffix in concatenate_fragments(FRAGMENTS, 7))| {
        let request_line = format!("GET https://chat.test/files/{suffix}");
        let Ok(authorized) = authorize_empty_request(&gate, &request_line) else { return Ok(()) };
        authorized_count.set(authorized_count.get() + 1);
        let decoded = percent_encoding::percent_decode_str(&authorized.url.path).decode_utf8().unwrap();
        for url in [format_outbound_url(&authorized), format!("https://chat.test{decoded}")] {
            let url = url::Url::parse(&url).unwrap();
            prop_assert_eq!(url.host_str(), Some("chat.test"));
            prop_assert!(url.path().starts_with("/files/") && url.path().len() > "/files/".len(), "{url}");
            prop_assert!(!url.path().contains("s3") && !url.as_str().contains("placeholder"), "{url}");
        }
        prop_assert_eq!(authorized.url.query_pairs().filter(|(_, value)| value.contains("s3")).count(), 1);
    });
    assert!(authorized_count.get() > 200, "only {} cases were authorized", authorized_count.get());
}

#[derive(serde::Deserialize)]
struct Recipients {
    chat: serde_json::Value,
    thread: Option<u8>,
}

#[test]
fn authorized_body_names_only_the_bound_recipient() {
    const MEMBERS: &[&str] = &[
        r#""chat":"1","#,
        r#""chat":1,"#,
        r#""chat":2,"#,
        r#""\u0063hat":2,"#,
        r#""Chat":2,"#,
        r#""chat":[1],"#,
        r#""chat":1.0,"#,
        r#""text":{"chat":2},"#,
        r#""text":"\",\"chat\":2","#,
        r#""thread":null,"#,
        r#""thread":2,"#,
    ];
    let gate = create_default_gate();
    let authorized_count = std::cell::Cell::new(0);
    let config = ProptestConfig { cases: 2000, ..create_proptest_config() };
    proptest!(config, |(members in concatenate_fragments(MEMBERS, 4))| {
        let body = format!("{{{}}}", members.trim_end_matches(','));
        if get_post_denial(&gate, ("1", ""), JSON, create_body(&body)).is_none() {
            authorized_count.set(authorized_count.get() + 1);
            // A derived parser fails on a repeated key, so this also shows that there is only one.
            let parsed: Recipients = serde_json::from_str(&body.to_lowercase()).unwrap();
            prop_assert!((parsed.chat == 1 || parsed.chat == "1") && parsed.thread.is_none(), "{body}");
        }
    });
    assert!(authorized_count.get() > 100, "only {} cases were authorized", authorized_count.get());
}
