use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

fn create_guard(secret: &str) -> CredentialGuard {
    CredentialGuard::new([&Secret::new(secret)])
}

fn create_token(number: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    format!("{}:{}", 4_000_000_000 + number, (0..35).map(|_| rng.alphanumeric()).collect::<String>())
}

/// Escapes `%` and a random half of the other bytes, in either case.
fn percent_encode(text: &str, rng: &mut fastrand::Rng) -> String {
    let encode = |byte: u8| match rng.u8(..4) {
        0 | 1 if byte.is_ascii() && byte != b'%' => char::from(byte).to_string(),
        2 => format!("%{byte:02x}"),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

fn json_escape(text: &str, rng: &mut fastrand::Rng) -> String {
    let encode = |character: char| match character {
        _ if rng.bool() => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        '"' | '\\' | '/' => format!("\\{character}"),
        _ => character.to_string(),
    };
    text.chars().map(encode).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn masks_exactly_the_secret_under_any_mix_of_escapes(
        secret in "[A-Z]{4}[a-f0-9%/\\\\\":+ é🙂]{4,30}[A-Z]", seed: u64, percent in 0..3, json in 0..3,
    ) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let encoded = (0..percent).fold(secret.clone(), |text, _| percent_encode(&text, &mut rng));
        let encoded = (0..json).fold(encoded, |text, _| json_escape(&text, &mut rng));
        let document = |inner: &str| format!(r#"{{"a":"\u00e9\n%2541 {inner}\/%20"}}"#);
        prop_assert_eq!(create_guard(&secret).mask_str(&document(&encoded)).into_owned(), document(&"*".repeat(encoded.len())));
    }

    #[test]
    fn masks_a_secret_anywhere_in_binary_data(before: Vec<u8>, after: Vec<u8>, seed: u64, is_encoded: bool) {
        let secret = format!("{:.12}é", &create_token(1)[11..]);
        let encoded = if is_encoded { percent_encode(&secret, &mut fastrand::Rng::with_seed(seed)) } else { secret.clone() };
        let file = |inner: &str| [&before, inner.as_bytes(), &after].concat();
        prop_assert_eq!(create_guard(&secret).mask(&file(&encoded)).into_owned(), file(&"*".repeat(encoded.len())));
    }

    #[test]
    fn finds_a_secret_in_base64_at_any_alignment(secret in "[A-Z][ -~]{7,40}", before in ".{0,5}", after in ".{0,5}") {
        for alphabet in [STANDARD, URL_SAFE] {
            let encoded = alphabet.encode(format!("{before}{secret}{after}")).replace('/', "\\/");
            prop_assert!(create_guard(&secret).contains(encoded.as_bytes()));
        }
    }

    #[test]
    fn other_bytes_are_unchanged(text in r"[%\\u0-9a-fd8/é]{0,200}") {
        prop_assert!(matches!(create_guard(&create_token(1)).mask(text.as_bytes()), Cow::Borrowed(_)));
    }
}

#[test]
fn finds_the_private_half_of_a_token_but_not_the_public_one() {
    let token = create_token(1);
    let (id, key) = token.split_once(':').unwrap();
    assert_eq!(create_guard(&token).mask_str(&format!("{id} {key}")), format!("{id} {}", "*".repeat(35)));
}

#[test]
fn masks_secrets_that_overlap() {
    let guard = CredentialGuard::new(&[Secret::new("AAAA1234"), Secret::new("1234BBBB")]);
    assert_eq!(guard.mask_str("<AAAA1234BBBB>"), "<************>");
}

#[test]
fn masks_a_secret_that_a_service_trimmed_or_escaped_as_html() {
    assert_eq!(create_guard(" Pw7#k2x9 ").mask_str("<Pw7#k2x9>"), "<********>");
    for reflected in ["Pw7&amp;k&#39;2x9", "Pw7&amp;k&#x27;2x9", "Pw7&amp;k'2x9"] {
        assert_eq!(create_guard("Pw7&k'2x9").mask_str(reflected), "*".repeat(reflected.len()));
    }
}

#[test]
fn masked_json_document_stays_valid() {
    for (secret, document, expected) in [
        ("nabcde", r#"{"a":"x\nabcde"}"#, r#"{"a":"x*******"}"#),
        ("de42xy", r#"["\ud83d\ude42xy"]"#, r#"["**************"]"#),
        (r"abcde\", r#"["abcde\""]"#, r#"["*******"]"#),
        ("123456789012", r#"{"id":9123456789012, "b":1}"#, r#"{"id":"***********", "b":1}"#),
        (r#"ab","cd"#, r#"["xab","cdx"]"#, r#"["x**","**x"]"#),
    ] {
        let masked = CredentialGuard::unfiltered([&Secret::new(secret)]).mask_document(document.as_bytes());
        assert_eq!(String::from_utf8_lossy(&masked), expected);
    }
}

#[test]
fn a_placeholder_key_is_not_masked() {
    for placeholder in ["", "ollama", "EMPTY", "lm-studio", "not-needed"] {
        assert!(!create_guard(placeholder).contains(format!("I use {placeholder} here").as_bytes()), "{placeholder}");
    }
}

#[test]
fn checks_and_masks_keys_values_and_numbers() {
    let guard = create_guard("20270104");
    for mut value in [json!({"a": [{"x20270104": 1}]}), json!({"a": ["x20270104"]}), json!({"a": 20_270_104})] {
        assert!(guard.contains_json(&value));
        guard.mask_json(&mut value);
        assert!(value.to_string().contains("********") && !guard.contains_json(&value));
    }
}

#[test]
fn is_small_for_one_secret_and_finds_each_of_a_thousand() {
    let size = create_guard(&create_token(1)).matcher.unwrap().automaton.memory_usage();
    assert!(size < 12 << 10, "{size} bytes");
    let secrets: Vec<_> = (0..1000).map(|number| Secret::new(create_token(number))).collect();
    let guard = CredentialGuard::new(&secrets);
    assert!(secrets.iter().all(|secret| guard.contains(secret.expose().as_bytes())));
    assert!(!guard.contains(create_token(1000).as_bytes()));
}
