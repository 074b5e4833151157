//! Checks the fields of a request body or a WebSocket frame against a rule.

use std::{borrow::Cow, cmp::Reverse, fmt::Display};

use chanbox_core::Escaped;

use super::{
    json::{self, InspectError, MAX_MEMBERS, Members},
    request::{Body, Part},
};
use crate::{
    auth::{SecretMode, TemplateContext},
    manifest::{Field, FrameRule, Method, Pointer, Rule, Template, UnboundVariable},
};

/// A body cannot be parsed into fields.
#[derive(Debug, thiserror::Error)]
pub(super) enum BodyError {
    #[error("a {0} request may not have a body")]
    NotAllowed(Method),
    #[error("the body is a file, but the rule requires fields")]
    RawFile,
    #[error("the body has more than {MAX_MEMBERS} fields")]
    TooManyFields,
    #[error("the body must be UTF-8 JSON, a form or multipart, with a matching Content-Type")]
    UnsupportedContentType,
    #[error("the body: {0}")]
    Json(InspectError),
}

/// A field violates a rule.
#[derive(Debug, thiserror::Error)]
pub(super) enum FieldError {
    #[error("the field `{}` is not in `fields`", Escaped::truncated(.0, 64))]
    NotAllowed(String),
    #[error("`{0}` must be a file")]
    ExpectedFile(String),
    #[error("`{0}` is a file, but must be text")]
    ExpectedText(String),
    #[error("`{0}` requires a JSON body")]
    ExpectedJson(Pointer),
    #[error("`{pointer}`: {error}")]
    InvalidValue { pointer: Pointer, error: InspectError },
    #[error("`{field}` must be omitted, since `{template}` is empty")]
    ExpectedAbsent { field: String, template: Template },
    #[error("`{field}` must be `{}`, the value of `{template}`", Escaped::truncated(.expected, 64))]
    BindingMismatch { field: String, expected: String, template: Template },
    #[error("`{pointer}` must hold the placeholder for `{template}`")]
    SlotMismatch { pointer: Pointer, template: Template },
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error(transparent)]
    Inspect(#[from] InspectError),
    #[error(transparent)]
    Template(#[from] UnboundVariable),
}

/// The fields of a body, in any supported encoding.
enum Fields<'a> {
    Json(Members<'a>),
    /// A form or multipart body. The value of a file part is `None`.
    Flat(Vec<(Cow<'a, str>, Option<Cow<'a, str>>)>),
}

impl<'a> Fields<'a> {
    fn parse(body: &'a Body, content_type: &str) -> Result<Self, BodyError> {
        let bytes = match body {
            Body::Bytes(bytes) if !bytes.is_empty() => bytes,
            Body::Bytes(_) => return Ok(Self::Flat(Vec::new())),
            Body::File(_) => return Err(BodyError::RawFile),
            Body::Multipart(parts) => {
                let fields = parts.iter().map(|(name, part)| match part {
                    Part::Text(text) => (name.into(), Some(text.into())),
                    Part::File(_) => (name.into(), None),
                });
                return Ok(Self::Flat(fields.collect()));
            }
        };
        // With any other charset, the server would decode different fields from the same bytes.
        let content_type = content_type.to_ascii_lowercase().replace(' ', "");
        match content_type.trim_suffix(";charset=utf-8") {
            "application/json" => Members::parse_object(bytes).map(Self::Json).map_err(BodyError::Json),
            // Some servers also split a form at semicolons.
            "application/x-www-form-urlencoded" if !bytes.contains(&b';') => {
                let pairs = form_urlencoded::parse(bytes).map(|(name, value)| (name, Some(value)));
                let pairs: Vec<_> = pairs.take(MAX_MEMBERS + 1).collect();
                if pairs.len() > MAX_MEMBERS { Err(BodyError::TooManyFields) } else { Ok(Self::Flat(pairs)) }
            }
            _ => Err(BodyError::UnsupportedContentType),
        }
    }

    fn check_allowlist(&self, allowed: &[Pointer]) -> Result<(), FieldError> {
        let disallowed = match self {
            Self::Json(members) => {
                members.find_disallowed_path(&Vec::from_iter(allowed.iter().map(|pointer| &pointer.0[..])))
            }
            Self::Flat(fields) => (fields.iter().map(|(name, _)| &**name))
                .find(|name| !allowed.iter().any(|pointer| pointer.0 == [*name]))
                .map(str::to_owned),
        };
        disallowed.map_or(Ok(()), |name| Err(FieldError::NotAllowed(name)))
    }

    fn get_text(&self, pointer: &Pointer) -> Result<Option<Cow<'a, str>>, FieldError> {
        match (self, pointer.0.as_slice()) {
            (Self::Json(members), keys) => (members.get_value(keys)?.map_or(Ok(None), json::parse_scalar))
                .map_err(|error| FieldError::InvalidValue { pointer: pointer.clone(), error }),
            (Self::Flat(fields), [name]) => match json::get_unique_field(fields, name)? {
                Some(None) => Err(FieldError::ExpectedText(name.clone())),
                value => Ok(value.cloned().flatten()),
            },
            (Self::Flat(_), _) => Err(FieldError::ExpectedJson(pointer.clone())),
        }
    }

    fn has_text(&self, name: &str) -> Result<bool, InspectError> {
        match self {
            Self::Json(members) => Ok(json::get_unique_field(&members.0, name)?.is_some()),
            Self::Flat(fields) => Ok(json::get_unique_field(fields, name)?.is_some_and(Option::is_some)),
        }
    }
}

pub(super) fn check_body(
    rule: &Rule,
    context: TemplateContext<'_>,
    body: &Body,
    content_type: &str,
) -> Result<(), FieldError> {
    if !rule.method.allows_body() && !body.is_empty() {
        return Err(BodyError::NotAllowed(rule.method).into());
    }
    let mut bindings = (rule.bind.iter())
        .filter_map(|(field, template)| match field {
            Field::Body(pointer) => Some((pointer, template)),
            Field::Query(_) => None,
        })
        .peekable();
    if rule.fields.is_none() && rule.uploads.is_empty() && bindings.peek().is_none() {
        return Ok(());
    }
    if let Body::Bytes(bytes) = body {
        let count_nested_levels = |pointer: &Pointer| pointer.0.len() - 1;
        let allowlist_scans = rule.fields.iter().flatten().map(count_nested_levels).max().unwrap_or(0);
        let binding_scans: usize = bindings.clone().map(|(pointer, _)| count_nested_levels(pointer)).sum();
        json::check_scan_budget(bytes, 1 + allowlist_scans + binding_scans)?;
    }
    let fields = Fields::parse(body, content_type)?;
    if let Some(allowed) = &rule.fields {
        fields.check_allowlist(allowed)?;
    }
    for name in &rule.uploads {
        if fields.has_text(name)? {
            return Err(FieldError::ExpectedFile(name.clone()));
        }
    }
    for (pointer, template) in bindings {
        check_binding(pointer, fields.get_text(pointer)?.as_deref(), template, context)?;
    }
    Ok(())
}

pub(super) fn check_binding(
    field: &impl Display,
    actual: Option<&str>,
    template: &Template,
    context: TemplateContext<'_>,
) -> Result<(), FieldError> {
    let expected = context.render_template(template, SecretMode::Placeholder)?;
    match actual {
        None if expected.is_empty() => Ok(()),
        Some(_) if expected.is_empty() => {
            Err(FieldError::ExpectedAbsent { field: field.to_string(), template: template.clone() })
        }
        Some(actual) if actual == expected => Ok(()),
        _ => Err(FieldError::BindingMismatch { field: field.to_string(), expected, template: template.clone() }),
    }
}

/// Checks `frame` against `rule`, and returns it with each slot rendered in `slot_mode`, or emptied if that is `None`.
pub(super) fn render_frame(
    rule: &FrameRule,
    context: TemplateContext<'_>,
    frame: &str,
    slot_mode: Option<SecretMode>,
) -> Result<String, FieldError> {
    let members = Members::parse_object(frame.as_bytes())?;
    let mut slots = Vec::new();
    for (pointer, template) in &rule.slots {
        let slot_mismatch = || FieldError::SlotMismatch { pointer: pointer.clone(), template: template.clone() };
        let value = members.get_value(&pointer.0)?.ok_or_else(slot_mismatch)?;
        if json::parse_scalar(value)?.as_deref() != Some(&context.render_template(template, SecretMode::Placeholder)?) {
            return Err(slot_mismatch());
        }
        // A raw value borrows from `frame`, so the address difference is its byte offset.
        let start = value.get().as_ptr().addr() - frame.as_ptr().addr();
        slots.push((start..start + value.get().len(), template));
    }
    let fields = Fields::Json(members);
    fields.check_allowlist(&rule.fields)?;
    for (pointer, template) in &rule.bind {
        check_binding(pointer, fields.get_text(pointer)?.as_deref(), template, context)?;
    }

    let mut rendered = frame.to_owned();
    slots.sort_by_key(|(range, _)| Reverse(range.start));
    for (range, template) in slots {
        let value = slot_mode.map_or(Ok(String::new()), |mode| context.render_template(template, mode))?;
        rendered.replace_range(range, &serde_json::Value::String(value).to_string());
    }
    Ok(rendered)
}
