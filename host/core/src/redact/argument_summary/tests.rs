use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::Secret;

/// Credential formats, in which `{}` stands for 30 random characters.
const FORMS: &[&str] = &[
    "Bearer {}",
    "https://user:{}@example.com",
    "client_secret={}",
    "run --token {}",
    "curl -u {}",
    "eyJhbGc.eyJzdWI.{}",
    "sk-{}",
    "ghp_{}",
    "xoxb-{}",
    "syt_{}",
    "whsec_{}",
    "123456789:{}",
    "/bot123456789:{}/getMe",
    "MTAAAAAAAAAAAAAAAAAAAAAA.AAAAAA.{}",
    "hooks.slack.com/services/{}",
    "discord.com/api/webhooks/1/{}",
];

fn sanitize_with_guard(arguments: &Value, guard: &CredentialGuard) -> Value {
    Summary::new(arguments.as_object().unwrap(), guard).0.into()
}

fn sanitize(arguments: Value) -> Value {
    sanitize_with_guard(&arguments, &CredentialGuard::default())
}

fn generate_arguments() -> impl Strategy<Value = Value> {
    let object = |entries: Vec<(String, Value)>| Value::Object(entries.into_iter().collect());
    let key = || prop_oneof![4 => "[a-z_]{1,70}", 1 => ".{0,5}"];
    let leaf = prop_oneof!["[ -~]{0,90}", "[é日🙂]{70,90}", ".{0,20}"].prop_map(Value::from);
    let value =
        prop_oneof![4 => leaf, 1 => any::<u64>().prop_map(Value::from)].prop_recursive(7, 60, 6, move |inner| {
            prop_oneof![vec(inner.clone(), 0..20).prop_map(Value::from), vec((key(), inner), 0..4).prop_map(object)]
        });
    vec((key(), value), 0..20).prop_map(object)
}

/// Collects every value with its depth, and every key as a string at depth 0.
fn flatten_json(value: &Value, depth: usize, values: &mut Vec<(usize, Value)>) {
    values.push((depth, value.clone()));
    value.as_array().into_iter().flatten().for_each(|item| flatten_json(item, depth + 1, values));
    for (key, child) in value.as_object().into_iter().flatten() {
        values.push((0, key.as_str().into()));
        flatten_json(child, depth + 1, values);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_summary_is_bounded_and_every_string_in_it_is_a_marker_or_whole(arguments in generate_arguments()) {
        let summary = sanitize(arguments.clone());
        prop_assert!(summary.to_string().len() <= MAX_JSON_BYTES);
        let (mut input_values, mut output_values) = (Vec::new(), Vec::new());
        flatten_json(&arguments, 0, &mut input_values);
        flatten_json(&summary, 0, &mut output_values);
        output_values.retain(|(_, value)| value != true && ![REDACTED, REDACTED_KEY, TRUNCATED].iter().any(|mark| value == mark));
        prop_assert!(output_values.iter().filter(|(depth, _)| *depth > 0).count() < MAX_NODES);
        for (depth, value) in &output_values {
            prop_assert!(*depth <= MAX_DEPTH);
            if let Some(text) = value.as_str() {
                prop_assert!(text.chars().count() <= 80 && text.chars().all(crate::is_displayable));
                prop_assert!(input_values.iter().any(|(_, original)| original == value));
            }
        }
    }

    #[test]
    fn no_prefix_of_a_hidden_value_is_shown(
        form in select(FORMS), secret in "[A-Z0-9]{30}", before in "(see |é |x=)?", after in "( .{0,60})?", passes in 0..3,
    ) {
        let encode = |text: String, _| utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string();
        let text = (0..passes).fold(format!("{before}{}{after}", form.replace("{}", &secret)), encode);
        prop_assert_eq!(
            sanitize(json!({"query": text, text.clone(): 1, "api_key": [secret]})),
            json!({"query": REDACTED, REDACTED_KEY: REDACTED, "api_key": REDACTED})
        );
    }
}

#[test]
fn ordinary_arguments_are_shown_whole() {
    let arguments = json!({
        "path": "src/main.rs", "start_line": 20, "keyboard": [null, true, 1.5, "task-list", "50% + café 日本語 🙂"],
        "url": "https://example.com/a?b=1", "longest": "é".repeat(80),
    });
    assert_eq!(sanitize(arguments.clone()), arguments);
}

#[test]
fn long_and_unprintable_strings_are_redacted_even_when_encoded() {
    for text in [&"x".repeat(81), "a\nb", "a%0Ab", "a%250Ab", "a\u{200b}b", "a\u{a0}b", "a\u{378}b", "paſſword=1"] {
        assert_eq!(sanitize(json!({"name": text})), json!({"name": REDACTED}), "{text}");
    }
}

#[test]
fn omitted_values_are_marked() {
    assert_eq!(sanitize(json!({"a": [[[[1]]]]})), json!({"a": [[[[TRUNCATED]]]]}));
    assert_eq!(sanitize(json!({"a": vec![0; 17]}))["a"][16], TRUNCATED);
    assert_eq!(sanitize(json!({"a": vec![vec![0; 16]; 4], "b": 1}))[TRUNCATED], true);
    assert_eq!(sanitize(json!({"a": vec!["🙂".repeat(80); 16]})), json!({TRUNCATED: true}));
}

#[test]
fn a_configured_secret_is_redacted_under_any_key() {
    let guard = CredentialGuard::new([&Secret::new("20270104")]);
    assert_eq!(
        sanitize_with_guard(&json!({"name": "on 20270104", "count": 20_270_104, "x20270104": 1}), &guard),
        json!({"name": REDACTED, "count": REDACTED, REDACTED_KEY: REDACTED})
    );
}
