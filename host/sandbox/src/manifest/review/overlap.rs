//! Decides whether a request under one rule can invoke the same operation as another rule.
//!
//! Every comparison errs toward an overlap, because services fold case, serve one API under several host names, and
//! accept a body's fields in the query of another method.

use super::secret_routes::get_site;
use crate::manifest::{Field, Rule, Segment, Token, UrlPattern};

pub(super) fn can_overlap(rule: &Rule, other: &Rule) -> bool {
    get_site(rule) == get_site(other)
        && can_paths_overlap(&rule.url, &other.url)
        && (rule.method == other.method || can_carry_parameters_of(rule, other))
}

fn can_carry_parameters_of(rule: &Rule, other: &Rule) -> bool {
    let accepts_any_body = |rule: &Rule| rule.method.allows_body() && rule.fields.is_none();
    let other_names = list_parameter_names(other);
    accepts_any_body(rule)
        || list_parameter_names(rule)
            .iter()
            .any(|name| other_names.iter().any(|other| name.eq_ignore_ascii_case(other)))
}

/// Returns the names of the query parameters and of the top-level body fields.
fn list_parameter_names(rule: &Rule) -> Vec<&str> {
    let fields = rule.fields.iter().flatten().map(|pointer| &pointer.0[0]);
    let bound_fields = rule.bind.keys().map(|field| match field {
        Field::Body(pointer) => &pointer.0[0],
        Field::Query(name) => name,
    });
    fields.chain(bound_fields).chain(&rule.query).chain(&rule.uploads).map(String::as_str).collect()
}

fn can_paths_overlap(pattern: &UrlPattern, other: &UrlPattern) -> bool {
    let segments = list_segments(pattern);
    let other_segments = list_segments(other);
    let shorter = if segments.len() < other_segments.len() { pattern } else { other };
    (segments.len() == other_segments.len() || shorter.is_open_ended)
        && segments.iter().zip(&other_segments).all(|(segment, other)| segment.can_equal(other))
}

/// Omits empty segments, which servers collapse.
fn list_segments(pattern: &UrlPattern) -> Vec<SegmentShape> {
    let shapes = pattern.segments.iter().map(SegmentShape::new);
    shapes.filter(|shape| !matches!(shape, SegmentShape::Literal(text) if text.is_empty())).collect()
}

/// The fixed text of a path segment, in lower case.
enum SegmentShape {
    Literal(String),
    Variable { prefix: String, suffix: String },
}

impl SegmentShape {
    fn new(segment: &Segment) -> Self {
        let Segment::Template(template) = segment else {
            return Self::Variable { prefix: String::new(), suffix: String::new() };
        };
        if let Some(text) = template.as_literal() {
            return Self::Literal(text.to_lowercase());
        }
        let get_literal = |token: Option<&Token>| match token {
            Some(Token::Literal(text)) => text.to_lowercase(),
            _ => String::new(),
        };
        Self::Variable { prefix: get_literal(template.tokens().first()), suffix: get_literal(template.tokens().last()) }
    }

    fn can_equal(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Literal(text), Self::Literal(other_text)) => text == other_text,
            (Self::Literal(text), Self::Variable { prefix, suffix })
            | (Self::Variable { prefix, suffix }, Self::Literal(text)) => {
                text.starts_with(prefix) && text.ends_with(suffix)
            }
            (Self::Variable { prefix, suffix }, Self::Variable { prefix: other_prefix, suffix: other_suffix }) => {
                (prefix.starts_with(other_prefix) || other_prefix.starts_with(prefix))
                    && (suffix.ends_with(other_suffix) || other_suffix.ends_with(suffix))
            }
        }
    }
}
