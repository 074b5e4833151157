//! The `url` of a rule.

use std::fmt;

use serde::Deserialize;

use super::{
    origin::{OriginPattern, UrlError, split_origin},
    template::{Template, TemplateError},
};

/// A URL pattern is malformed.
#[derive(Debug, thiserror::Error)]
#[error("invalid URL pattern `{pattern}`: {reason}")]
pub struct UrlPatternError {
    pattern: String,
    reason: SyntaxError,
}

#[derive(Debug, thiserror::Error)]
enum SyntaxError {
    #[error("list query parameters under `query`")]
    QueryOrFragment,
    #[error("use https or wss; only the operator can choose plain http")]
    InsecureScheme,
    #[error("`*` must be a whole segment, and `**` must be the last segment")]
    MisplacedWildcard,
    #[error("a segment may not be `.` or `..`")]
    DotSegment,
    #[error("a segment may not contain `%` or `;`, which can encode `..`")]
    AmbiguousSegment,
    #[error(transparent)]
    Origin(#[from] UrlError),
    #[error(transparent)]
    Template(#[from] TemplateError),
}

/// An origin and a path pattern.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct UrlPattern {
    source: String,
    pub(crate) origin: OriginSource,
    pub(crate) segments: Vec<Segment>,
    /// The pattern ends in `**`.
    pub(crate) is_open_ended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OriginSource {
    Fixed(OriginPattern),
    /// The name of the config field that holds a URL.
    Config(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Wildcard,
    Template(Template),
}

impl UrlPattern {
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Template(template) => Some(template),
            Segment::Wildcard => None,
        })
    }

    /// Returns the origin as written in the manifest.
    pub(crate) fn origin_text(&self) -> &str {
        split_origin(&self.source).0
    }

    fn parse(source: &str) -> Result<Self, SyntaxError> {
        if source.contains(['?', '#']) {
            return Err(SyntaxError::QueryOrFragment);
        }
        let (origin, path) = split_origin(source);
        let origin = match origin.strip_circumfix('{', '}') {
            Some(field) => OriginSource::Config(field.to_owned()),
            None => match origin.parse::<OriginPattern>()? {
                pattern if pattern.is_secure() => OriginSource::Fixed(pattern),
                _ => return Err(SyntaxError::InsecureScheme),
            },
        };
        let is_open_ended = path.ends_with("/**");
        let segments = path.trim_suffix("/**").split('/').skip(1).map(|segment| match segment {
            "*" => Ok(Segment::Wildcard),
            _ if segment.contains('*') => Err(SyntaxError::MisplacedWildcard),
            "." | ".." => Err(SyntaxError::DotSegment),
            _ if segment.contains(['%', ';']) => Err(SyntaxError::AmbiguousSegment),
            _ => Ok(Segment::Template(segment.parse()?)),
        });
        Ok(Self { source: source.to_owned(), origin, segments: segments.collect::<Result<_, _>>()?, is_open_ended })
    }
}

impl TryFrom<String> for UrlPattern {
    type Error = UrlPatternError;

    fn try_from(pattern: String) -> Result<Self, UrlPatternError> {
        Self::parse(&pattern).map_err(|reason| UrlPatternError { pattern, reason })
    }
}

impl fmt::Display for UrlPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}
