use crate::{
    auth::{Grant, Settings},
    manifest::Manifest,
};

/// Contains characters that each kind of slot must escape.
pub const SECRET: &str = "12:Ab/?\"%41 é";
pub const PLACEHOLDER_PREFIX: &str = "placeholder-";

const MANIFEST_HEAD: &str = r#"
format = 1
name = "example"
version = "1"
description = ""
capabilities = []
destination = "{owner}:{number}"
config.properties.token = { type = "string", writeOnly = true }
config.properties.server = { type = "string", default = "https://server.test/base" }
credentials.key = { kind = "query", name = "key", value = "{token}" }
"#;

/// Returns a manifest with `rules`, and its settings.
pub fn create_fixture(rules: &str) -> (Manifest, Settings) {
    let manifest: Manifest = format!("{MANIFEST_HEAD}{rules}").parse().unwrap();
    let grant = Grant::default().with_secret("token", SECRET);
    // A constant placeholder makes each failure reproducible.
    fastrand::seed(1);
    let settings = Settings::new(&manifest, &manifest.compile_config_schema().unwrap(), &grant, PLACEHOLDER_PREFIX);
    (manifest, settings.unwrap())
}
