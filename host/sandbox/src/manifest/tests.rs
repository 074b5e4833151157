use proptest::prelude::*;

use super::*;
use crate::manifest::permissions::Permissions;

/// Fixes the seed, so that property tests generate the same cases on every run.
pub(crate) fn create_proptest_config() -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// The manifest that these tests and the gate's tests use.
pub(crate) const EXAMPLE: &str = r#"
format = 1
name = "example"
version = "1"
description = "An example"
capabilities = ["receive", "send_text"]
destination = "{owner}/{repo}#{number}"

[config.properties]
token = { type = "string", writeOnly = true }
user = { type = "string" }
server = { type = "string" }
fallback = { type = "string", default = "https://fallback.test/api" }

[credentials]
bearer = { kind = "header", name = "Authorization", value = "Bearer {token}" }
basic = { kind = "basic", username = "{user}", password = "{token}" }
key = { kind = "query", name = "key", value = "{token}" }

[rules.post]
kind = "effect"
method = "POST"
url = "https://chat.test/bot{token}/post"
exports = ["send"]
fields = ["chat", "thread", "text", "photo"]
uploads = ["photo"]
bind = { chat = "{destination}", thread = "{thread}" }

[rules.comment]
kind = "effect"
method = "POST"
url = "https://chat.test/repos/{destination.owner}/{destination.repo}/issues/{destination.number}"
exports = ["send"]
credentials = ["basic"]

[rules.files]
kind = "read"
method = "GET"
url = "https://chat.test/files/*/**"
exports = ["send"]
query = ["size"]
credentials = ["key"]

[rules.hook]
kind = "effect"
method = "POST"
url = "{server}"
exports = ["send"]

[rules.sync]
kind = "read"
method = "GET"
url = "{fallback}/sync"
exports = ["send"]
credentials = ["bearer"]
"#;

fn get_error_after_edit(from: &str, to: &str) -> String {
    assert!(EXAMPLE.contains(from), "{from}");
    EXAMPLE.replacen(from, to, 1).parse::<Manifest>().unwrap_err().to_string()
}

#[test]
fn validation_error_names_the_cause() {
    let cases = [
        ("format = 1", "format = 2\nnew_key = 1", "upgrade chanbox"),
        ("format = 1", "", "`format = 1`"),
        ("uploads =", "upload =", "line 26: unknown field `upload`"),
        ("kind = \"basic\"", "kind = \"oauth\"", "unknown variant `oauth`"),
        ("exports = [\"send\"]", "exports = [\"listen\"]", "rules.post: `listen` may only read"),
        ("kind = \"read\"", "kind = \"ack\"", "rules.files: an `ack` must list its `fields`"),
        ("https://chat.test/bot", "http://chat.test/bot", "only the operator can choose plain http"),
        ("https://chat.test/bot", "https://*/bot", "only an `issued` rule"),
        ("/files/*/**", "/files/**/a", "`**` must be the last segment"),
        ("{fallback}/sync", "{fallback}/%2e%2e/admin", "can encode `..`"),
        ("{fallback}/sync", "{fallback}/..;/admin", "can encode `..`"),
        ("bot{token}", "bot{tokn}", "unknown config field `tokn`"),
        ("{destination.repo}", "{destination.name}", "has no `{name}`"),
        ("chat = \"{destination}\"", "chat = \"{token}\"", "`bind` cannot reference a secret"),
        ("url = \"{server}\"", "url = \"{token}\"", "cannot be an origin"),
        ("[\"basic\"]", "[\"other\"]", "`[credentials.other]` is not defined"),
        ("query = [\"size\"]", "headers = [\"Host\"]", "only the host may set"),
        ("query = [\"size\"]", "issued = \"next\"", "no rule has `next` in `issues`"),
        ("Bearer {token}", "Bearer the-authors-own", "uses no `writeOnly`"),
        ("writeOnly = true", "writeOnly = true, default = \"the-authors-own\"", "may not have a default"),
    ];
    for (from, to, expected) in cases {
        let message = get_error_after_edit(from, to);
        assert!(message.contains(expected), "{to}: {message}");
    }
}

#[test]
fn invalid_schema_is_reported_at_its_line() {
    let action = "[actions.pin]\ndescription = ''\nparameters.anyOf = [\n{ type = 'OBJECT' }]\n[credentials]";
    let cases = [
        (
            "user = { type = \"string\"",
            "user = { type = \"STRING\"",
            "line 11: config: ",
            "`properties/user/type` must be",
        ),
        ("[credentials]", action, "line 18: actions.pin.parameters: ", "\"object\""),
        ("\n[config", "sender_id = { pattern = '(', description = '' }\n[config", "line 8: sender_id: ", "regex"),
    ];
    for (from, to, expected_location, expected_reason) in cases {
        let message = get_error_after_edit(from, to);
        assert!(message.starts_with(expected_location) && message.contains(expected_reason), "{message}");
    }
}

#[test]
fn list_and_template_sizes_are_limited() {
    let repeat_entry =
        |entry: &str, count| (0..count).map(|index: usize| entry.replace('N', &index.to_string())).collect::<String>();
    let cases = [
        ("bind = { ", repeat_entry("fN = '', ", 7), "`bind` has more than 8"),
        ("fields = [", repeat_entry("'fN', ", 61), "`fields` has more than 64"),
        ("credentials = [", repeat_entry("'key', ", 8), "`credentials` has more than 8"),
        ("[rules.files]\n", repeat_entry("issues.uN = '/url'\n", 9), "`issues` has more than 8"),
        ("[config.properties]\n", repeat_entry("fN = {}\n", 125), "`config.properties` has more than 128"),
        ("Bearer ", repeat_entry("{fallback}", 8), "8 variables"),
        ("Bearer ", repeat_entry("x", 1024), "1024 bytes"),
    ];
    for (anchor, entries, expected) in cases {
        let message = get_error_after_edit(anchor, &format!("{anchor}{entries}"));
        assert!(message.contains(expected), "{anchor}: {message}");
    }
}

#[test]
fn byte_order_mark_and_crlf_are_accepted() {
    let saved = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(saved.parse::<Manifest>().unwrap(), EXAMPLE.parse().unwrap());
}

fn get_warnings_after_edit(from: &str, to: &str) -> String {
    let permissions = Permissions::from_manifest(&EXAMPLE.replacen(from, to, 1).parse().unwrap());
    permissions.iter().flat_map(|permission| permission.warnings.clone()).collect::<Vec<_>>().join("\n")
}

#[test]
fn broad_and_unbound_rules_produce_warnings() {
    assert_eq!(get_warnings_after_edit("", ""), "");
    assert!(get_warnings_after_edit("chat = \"{destination}\", ", "").starts_with("unbound"));
    assert!(get_warnings_after_edit("/files/*/**", "/**").contains("wildcard path"));
    assert!(get_warnings_after_edit("https://chat.test/files", "https://*.chat.test/files").contains("any subdomain"));
    assert!(get_warnings_after_edit("bot{token}", "bot-of-the-author").contains("no configured secret"));
    assert!(get_warnings_after_edit("method = \"GET\"", "method = \"DELETE\"").contains("declared as `read`"));
}

#[test]
fn secret_is_listed_with_every_origin_that_receives_it() {
    let description = Permissions::from_manifest(&EXAMPLE.parse().unwrap()).to_string();
    assert!(
        description.contains("placeholder\n      sent by the host to: https://chat.test, {fallback}\n"),
        "{description}"
    );
}

/// Sets every key of the manifest format. Each `<old|new>` is one field of the grant, before and after an upgrade.
const UPGRADE: &str = r#"
format = 1
name = "example"
version = "1"
description = "An example"
capabilities = ["receive", "<send_text|send_files>"]
destination = "{owner}<:|#>{number}"
activity_interval = "<4s|1s>"
parts = { size = <100|64>, unit = "<chars|bytes>" }

[content]
<receive|render>.text = true
send.text = <true|false>
send.file_media_types = ["image/<png|gif>"]
send.max_files = <1|2>
send.max_file_bytes = <10|20>
send.max_total_bytes = <30|40>

[config.properties]
token = { type = "string", writeOnly = true }
other = { type = "string", writeOnly = true }
note = { type = "string", writeOnly = <true|false> }
user = { type = "string", default = <"1"|1> }

[actions.<pin|ban>]
description = ""
parameters.properties = { a = {}, b = {} }
destination = "<a|b>"
thread = "<b|a>"
effects = <1|2>

[credentials]
header = { kind = "<header|query>", name = "X-<A|B>", value = "<Bearer|Bot> {<token|other>}" }
basic = { kind = "basic", username = "<{user}|root>", password = "{<token|other>}" }
query = { kind = "query", name = "<key|text>", value = "{<token|other>}" }

[credentials.signature]
kind = "signature"
secret = "<token|other>"
key = { encoding = "<hex|base64>", prefix = "<a|b>" }
signed = "{x-time}{x-date}<.|:>{body}"
header = "x-<a|b>-signature"
prefix = "<v1|v2>"
encoding = "<hex|base64>"
timestamp = { header = "x-<time|date>", tolerance = "<5m|5h>" }

[webhook]
kind = "signature"
secret = "<token|other>"
key = { encoding = "<hex|base64>", prefix = "<a|b>" }
signed = "{x-time}{x-date}<.|:>{body}"
header = "x-<a|b>-signature"
prefix = "<v1|v2>"
encoding = "<hex|base64>"
timestamp = { header = "x-<time|date>", tolerance = "<5m|5h>" }

[rules.post]
kind = "<effect|prepare>"
method = "<POST|PUT>"
url = "https://<chat|other>.test/<post|ban>"
exports = ["<send|action>"]
credentials = [<"header", |>"basic", "query", "signature"]
query = [<"a, b"|"a", "b">]
headers = ["X-<C|D>"]
fields = ["<|/>d/text", "<text|url>"]
uploads = ["<photo|video>"]
bind = { <"?to"|"/?to"> = "<1|2>", a = <"1", chat = "{destination}"|"1, chat = {destination}"> }
success = "/<ok|done>"
issues = { first = "<|/>location", second = "/<url|link>", <third|fourth> = "/next" }

[rules.socket]
kind = "read"
method = "WEBSOCKET"
url = "wss://chat.test/socket"
exports = ["listen"]
credentials = ["header"]
issued = "<first|second>"
frames.hello = { fields = ["<op|d>"], bind.op = "<2|3>", slots.<auth|text> = "{<token|other>}" }
frames.resume = { fields = ["user"], <bind|slots>.user = "{user}" }
"#;

/// Renders [`UPGRADE`] with the new value for the field at `upgraded_index`, and old values for the rest.
fn render_upgrade(upgraded_index: Option<usize>) -> String {
    let mut sections = UPGRADE.split('<');
    let mut text = sections.next().unwrap().to_owned();
    for (index, section) in sections.enumerate() {
        let (values, rest) = section.split_once('>').unwrap();
        let (old, new) = values.split_once('|').unwrap();
        text.extend([if upgraded_index == Some(index) { new } else { old }, rest]);
    }
    text
}

#[test]
fn upgrade_diff_and_permissions_cover_every_field_of_the_grant() {
    let granted: Manifest = render_upgrade(None).parse().unwrap();
    for index in 0..UPGRADE.matches('<').count() {
        let text = render_upgrade(Some(index));
        let manifest: Manifest = text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_ne!(manifest.list_changes(&granted), [], "{text}");
        assert_ne!(Permissions::from_manifest(&manifest), Permissions::from_manifest(&granted), "{text}");
    }
}

proptest! {
    #![proptest_config(create_proptest_config())]

    #[test]
    fn mutated_manifest_is_rejected_or_valid_and_prints_no_control_characters(
        edits in prop::collection::vec(
            (any::<prop::sample::Index>(), 0..12usize, r#"[{}*/.:"=\[\]a\n]{0,3}|\\u001b|\x1b|\x{202e}|\{token\}|listen"#),
            1..3,
        ),
    ) {
        let mut text = EXAMPLE.to_owned();
        for (index, length, insert) in edits {
            let start = text.floor_char_boundary(index.index(text.len()));
            text.replace_range(start..text.ceil_char_boundary(start + length), &insert);
        }
        let printed = match text.parse::<Manifest>() {
            Err(error) => error.to_string(),
            Ok(manifest) => {
                let mut effects = manifest.rules.values().filter(|rule| rule.kind.is_single_attempt());
                prop_assert!(effects.all(|rule| rule.exports.iter().all(|export| export.has_recipient())));
                Permissions::from_manifest(&manifest).to_string().replace('\n', "")
            }
        };
        prop_assert!(printed.chars().all(chanbox_core::is_displayable), "{printed:?}");
    }
}
