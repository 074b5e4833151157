//! The manifest's `drafts` table, and the constraints on `draft` rules.

use std::{num::NonZeroU32, time::Duration};

use chanbox_core::{Capability, DraftLimits};
use serde::Deserialize;

use super::{Export, Manifest, Rule, RuleKind, Template, Unit};

/// The template variable for the id of the message that the draft began.
pub(crate) const DRAFT_VARIABLE: &str = "draft";

const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MIN_SIZE: usize = 64;

/// The length in bytes of a separator and an ellipsis. No unit is smaller than a byte.
const SUFFIX_BYTES: usize = " …".len();

/// The limits of a connector's drafts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DraftSettings {
    /// The minimum time between two updates of one draft.
    #[serde(default, with = "humantime_serde")]
    pub interval: Option<Duration>,
    /// The sustained rate of updates on the whole channel.
    pub max_per_minute: Option<NonZeroU32>,
    /// The maximum text length, in the unit of `parts`, whose size is the default.
    pub size: Option<usize>,
}

/// The manifest's use of drafts is invalid.
#[derive(Debug, thiserror::Error)]
pub(super) enum DraftError {
    #[error("the capability `drafts` requires `send_text`")]
    MissingSendCapability,
    #[error("`drafts` and `draft` rules require the capability `drafts`")]
    MissingCapability,
    #[error("`drafts.interval` must be at least {MIN_INTERVAL:?}")]
    IntervalTooShort,
    #[error("`drafts.size` must be at least {MIN_SIZE}")]
    SizeTooSmall,
    #[error("config: with the capability `drafts`, the name `draft` is reserved for templates")]
    ReservedName,
    #[error("a rule with `draft_id` begins a message, so a `draft` rule for `delete-draft` must exist")]
    MissingDeletion,
    #[error("only a `draft` rule may have `draft_id` or use `{{draft}}`")]
    NotADraftRule,
    #[error("`{0}` may use only `draft`, `read` and `ack` rules")]
    EffectInDraft(Export),
    #[error("a `draft` rule must use `{{destination}}` in `url` or `bind`")]
    UnboundDestination,
    #[error("a rule with `draft_id` begins the draft's message, so it cannot use `{{draft}}`")]
    BeginsAndEdits,
    #[error("`{0}` may not use a `draft` rule")]
    ForbiddenExport(Export),
    #[error("a `draft` rule for `{0}` must use `{{draft}}` in `url` or `bind`")]
    UnboundMessage(Export),
}

impl DraftSettings {
    pub(crate) fn to_limits(self) -> DraftLimits {
        let defaults = DraftLimits::default();
        DraftLimits {
            interval: self.interval.unwrap_or(defaults.interval),
            max_per_minute: self.max_per_minute.map_or(defaults.max_per_minute, NonZeroU32::get),
            ..defaults
        }
    }
}

impl Rule {
    /// Returns `true` if the request is bound to the message that the draft began.
    pub(crate) fn binds_draft(&self) -> bool {
        self.kind == RuleKind::Draft && self.uses_draft_variable()
    }

    fn uses_draft_variable(&self) -> bool {
        let mut names = self.url.templates().chain(self.bind.values()).flat_map(Template::variables);
        names.any(|name| name == DRAFT_VARIABLE)
    }
}

impl Manifest {
    pub(crate) fn has_drafts(&self) -> bool {
        self.capabilities.contains(&Capability::Drafts)
    }

    /// Returns the start of `text` that fits in one draft, followed by an ellipsis, and `true` if it was truncated.
    ///
    /// The ellipsis marks the text as unfinished, and makes the final edit a change: some services refuse any other.
    pub(crate) fn format_draft_text(&self, text: &str) -> (String, bool) {
        let unit = self.parts.map_or(Unit::Chars, |parts| parts.unit);
        let size = self.drafts.and_then(|drafts| drafts.size).or(self.parts.map(|parts| parts.size));
        let end = size.map_or(text.len(), |size| unit.measure_prefix(text, size - SUFFIX_BYTES));
        let visible = text[..end].trim_end();
        // On the line of a code fence, the ellipsis would be read as the block's language, or keep the block open.
        let last_line = visible.lines().next_back().unwrap_or_default().trim_start();
        let separator = if last_line.starts_with("```") || last_line.starts_with("~~~") { '\n' } else { ' ' };
        (format!("{visible}{separator}…"), end < text.len())
    }
}

pub(super) fn validate_draft_settings(manifest: &Manifest) -> Result<(), DraftError> {
    let settings = manifest.drafts.unwrap_or_default();
    if !manifest.has_drafts() {
        return if manifest.drafts.is_some() { Err(DraftError::MissingCapability) } else { Ok(()) };
    }
    if !manifest.capabilities.contains(&Capability::SendText) {
        return Err(DraftError::MissingSendCapability);
    }
    if manifest.has_config_field(DRAFT_VARIABLE) {
        return Err(DraftError::ReservedName);
    }
    let has_rule_for =
        |export| manifest.rules.values().any(|rule| rule.binds_draft() && rule.exports.contains(&export));
    if manifest.rules.values().any(|rule| rule.draft_id.is_some()) && !has_rule_for(Export::DeleteDraft) {
        return Err(DraftError::MissingDeletion);
    }
    if settings.interval.is_some_and(|interval| interval < MIN_INTERVAL) {
        return Err(DraftError::IntervalTooShort);
    }
    if settings.size.is_some_and(|size| size < MIN_SIZE) {
        return Err(DraftError::SizeTooSmall);
    }
    Ok(())
}

pub(super) fn validate_draft_rule(manifest: &Manifest, rule: &Rule) -> Result<(), DraftError> {
    if rule.kind != RuleKind::Draft {
        // Without the capability, `{draft}` is an ordinary config field.
        if rule.draft_id.is_some() || (manifest.has_drafts() && rule.uses_draft_variable()) {
            return Err(DraftError::NotADraftRule);
        }
        return match rule.exports.iter().find(|export| export.is_draft()) {
            Some(&export) if rule.kind.is_single_attempt() => Err(DraftError::EffectInDraft(export)),
            _ => Ok(()),
        };
    }
    if !manifest.has_drafts() {
        return Err(DraftError::MissingCapability);
    }
    if !rule.binds_destination() {
        return Err(DraftError::UnboundDestination);
    }
    if rule.draft_id.is_some() && rule.binds_draft() {
        return Err(DraftError::BeginsAndEdits);
    }
    rule.exports.iter().try_for_each(|&export| match export {
        Export::UpdateDraft => Ok(()),
        Export::Send | Export::DeleteDraft if rule.binds_draft() => Ok(()),
        Export::Send | Export::DeleteDraft => Err(DraftError::UnboundMessage(export)),
        _ => Err(DraftError::ForbiddenExport(export)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = r#"
        format = 1
        name = "example"
        version = "1"
        description = ""
        capabilities = ["send_text", "drafts"]
        parts = { size = 64, unit = "bytes" }
        [rules.edit]
        kind = "draft"
        method = "PUT"
        url = "https://chat.test/{destination}/{draft}"
        exports = ["update-draft", "send"]
    "#;

    #[test]
    fn invalid_draft_declarations_are_rejected() {
        let cases = [
            ("{destination}/", "", "must use `{destination}`"),
            ("/{draft}", "/*", "rule for `send` must use `{draft}`"),
            ("\"send\"]", "\"action\"]", "`action` may not use a `draft` rule"),
            ("kind = \"draft\"", "kind = \"effect\"", "only a `draft` rule may"),
            ("method", "draft_id = \"/id\"\nmethod", "`delete-draft` must exist"),
            ("\"send\"]", "\"delete-draft\"]\ndraft_id = \"/id\"", "cannot use `{draft}`"),
            (", \"drafts\"", "", "require the capability `drafts`"),
            ("\"send_text\", ", "", "requires `send_text`"),
            ("parts", "drafts.interval = \"10ms\"\nparts", "at least 250ms"),
            ("parts", "drafts.size = 3\nparts", "at least 64"),
            ("parts", "config.properties.draft = {}\nparts", "`draft` is reserved"),
        ];
        for (original, replacement, expected) in cases {
            let error = MANIFEST.replace(original, replacement).parse::<Manifest>().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn draft_text_fits_one_message_and_ends_in_an_ellipsis() {
        let manifest: Manifest = MANIFEST.parse().unwrap();
        assert_eq!(manifest.format_draft_text("Hello"), ("Hello …".into(), false));
        assert_eq!(manifest.format_draft_text("```\na\n```").0, "```\na\n```\n…");
        assert_eq!(manifest.format_draft_text(&"語".repeat(21)), (format!("{} …", "語".repeat(20)), true));
    }
}
