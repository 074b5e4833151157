use serde_json::json;

use super::*;
use crate::manifest::Manifest;

const BASE: &str = r#"
format = 1
name = "example"
version = "1"
description = "An example"
capabilities = ["receive", "send_text"]
config.properties.token = { type = "string", writeOnly = true }
config.properties.unused = { type = "string", writeOnly = true }
config.properties.server = { type = "string", default = "https://api.example.com" }
credentials.bot = { kind = "header", name = "Authorization", value = "Bearer {token}" }
credentials.text = { kind = "query", name = "text", value = "{token}" }

[rules.post]
kind = "effect"
method = "POST"
url = "https://api.example.com/rooms/{destination}/messages"
exports = ["send"]
credentials = ["bot"]
fields = ["text"]
"#;

/// Returns [`BASE`] with one more rule, `extra`, which is a `read` that carries the token.
fn add_read_rule(request_line: &str, keys: &str) -> Manifest {
    let (method, url) = request_line.split_once(' ').unwrap();
    let rule =
        format!("kind = 'read'\nmethod = '{method}'\nurl = '{url}'\nexports = ['listen']\ncredentials = ['bot']");
    format!("{BASE}[rules.extra]\n{rule}\n{keys}").parse().unwrap()
}

fn edit_base(from: &str, to: &str) -> Manifest {
    assert!(BASE.contains(from), "{from}");
    BASE.replacen(from, to, 1).parse().unwrap()
}

fn join_names(flags: Vec<Flag>) -> String {
    flags.into_iter().map(|flag| flag.name).collect::<Vec<_>>().join(" ")
}

#[test]
fn secret_that_goes_to_several_sites_is_flagged() {
    let issued = "issued = 'url'\nissues.url = '/url'";
    for (request_line, keys, expected) in [
        ("GET https://files.example.com/a", "", ""),
        ("WEBSOCKET wss://*.example.com/socket", issued, ""),
        ("GET https://*.example.com/a", "", "secret:token:*.example.com"),
        ("GET https://example.net/a", "", "secret:token:api.example.com secret:token:example.net"),
        ("GET https://example.net/a", issued, "secret:token:api.example.com secret:token:example.net"),
        ("GET {server}/a", "", "secret:token:api.example.com secret:token:{server}=api.example.com"),
    ] {
        assert_eq!(join_names(add_read_rule(request_line, keys).list_flags()), expected, "{request_line}");
    }
}

#[test]
fn tenants_of_a_public_suffix_are_different_sites() {
    let second_rule =
        "[rules.extra]\nkind = 'read'\nmethod = 'GET'\nurl = 'https://b.github.io/{token}'\nexports = ['open']";
    let manifest: Manifest = (BASE.replace("api.example.com", "a.github.io") + second_rule).parse().unwrap();
    assert_eq!(join_names(manifest.list_flags()), "secret:token:a.github.io secret:token:b.github.io");
}

#[test]
fn read_that_can_invoke_an_effect_is_flagged() {
    for (request_line, keys, expected) in [
        ("POST https://api.example.com/rooms/*/messages", "fields = ['text']", "overlap:extra"),
        ("POST https://www.example.com/Rooms/lobby//MESSAGES/", "fields = ['body']", "overlap:extra"),
        ("POST https://api.example.com/rooms/**", "fields = []", "overlap:extra"),
        ("GET https://api.example.com/rooms/*/messages", "query = ['Text']", "overlap:extra"),
        ("PUT https://api.example.com/rooms/*/messages", "", "overlap:extra writable:extra"),
        ("POST https://api.example.com/broadcast", "", "writable:extra"),
        ("GET https://api.example.com/rooms/*/messages", "query = ['after']", ""),
        ("POST https://api.example.com/rooms/*/members", "fields = ['text']", ""),
        ("POST https://api.example.com/rooms/*/messages/search", "fields = ['text']", ""),
    ] {
        assert_eq!(join_names(add_read_rule(request_line, keys).list_flags()), expected, "{request_line}");
    }
}

#[test]
fn unbound_recipient_is_flagged_and_summarized() {
    let manifest = edit_base("{destination}", "*");
    assert_eq!(join_names(manifest.list_flags()), "unbound:post");
    assert_eq!(GrantSummary::from_manifest(&manifest).effects, ["any recipient that the connector chooses: post"]);
}

#[test]
fn summary_lists_each_secret_and_each_rule_with_parameters() {
    let expected = "\
Where each secret can go
  token: api.example.com (header authorization); example.net (header authorization, path /bot{token})
  unused: never leaves the host
What can reach people
  only the chat that the host addresses: post
  declared invisible, but with parameters that the connector chooses: extra
";
    let manifest = add_read_rule("GET https://example.net/bot{token}/poll", "query = ['after']");
    assert_eq!(GrantSummary::from_manifest(&manifest).to_string(), expected);
}

#[test]
fn upgrade_that_gives_a_saved_secret_a_new_route_is_flagged() {
    let base: Manifest = BASE.parse().unwrap();
    let saved = json!({ "token": "value", "server": "value" });
    let list_names =
        |manifest: Manifest, previous| join_names(manifest.list_upgrade_flags(previous, saved.as_object().unwrap()));
    assert_eq!(list_names(add_read_rule("GET https://api.example.com/me", ""), Some(&base)), "");
    assert_eq!(list_names(edit_base("/rooms", "/{unused}"), Some(&base)), "");
    for (from, to, expected) in [
        ("api.example.com/rooms", "other.example.com/rooms", "secret:token:other.example.com"),
        ("[\"bot\"]", "[\"bot\", \"text\"]", "secret:token:api.example.com"),
        ("/messages", "/messages/{token}", "secret:token:api.example.com"),
    ] {
        assert_eq!(list_names(edit_base(from, to), Some(&base)), expected, "{to}");
    }
    let exposing = BASE.replace("{token}", "{unused}").replacen("writeOnly = true", "writeOnly = false", 1);
    assert_eq!(list_names(exposing.parse().unwrap(), Some(&base)), "exposed:token");
    assert_eq!(list_names(base.clone(), None), "secret:token:api.example.com exposed:server");
}

#[test]
fn diff_gives_the_old_and_new_value_of_each_key() {
    let base: Manifest = BASE.parse().unwrap();
    assert_eq!(edit_base("version = \"1\"", "version = \"2\" # a comment").list_changes(&base), []);
    let changes = edit_base("fields = [\"text\"]", "fields = []\nbind.'?a.b' = '1'").list_changes(&base);
    assert_eq!(
        changes.iter().map(Change::to_string).collect::<Vec<_>>(),
        ["+ rules.post.bind.\"?a.b\" = \"1\"", "- rules.post.fields = [\"text\"]\n+ rules.post.fields = []"]
    );
}

#[test]
fn preview_that_can_invoke_an_effect_is_flagged() {
    use crate::manifest::RuleKind;

    let manifest: Manifest = BASE.parse().unwrap();
    let mut rule = manifest.rules.values().find(|rule| rule.kind == RuleKind::Effect).unwrap().clone();
    rule.kind = RuleKind::Draft;
    assert_eq!(join_names(super::flags::list_rule_flags(&manifest, "preview", &rule)), "overlap:preview");
}
