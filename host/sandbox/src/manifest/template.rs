//! String templates with `{variable}` references.

use std::{fmt, str::FromStr};

use serde::Deserialize;

// Each variable may expand to a long default, so without these limits a small manifest could render to gigabytes.
const MAX_BYTES: usize = 1024;
const MAX_VARIABLES: usize = 8;

/// A template is malformed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TemplateError {
    /// The template has an unmatched brace or an invalid variable name.
    #[error("invalid template `{0}`: each pair of braces must enclose a variable name")]
    Syntax(String),
    /// The template exceeds a size limit.
    #[error("a template is limited to {MAX_BYTES} bytes and {MAX_VARIABLES} variables")]
    TooLarge,
}

/// A template variable has no value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{{{0}}}` has no value in this call")]
pub(crate) struct UnboundVariable(String);

/// Text with `{variable}` references to config fields or to the call's recipient.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<Token>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Literal(String),
    Variable(String),
}

impl Template {
    pub(crate) fn tokens(&self) -> &[Token] {
        &self.0
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|token| match token {
            Token::Variable(name) => Some(name.as_str()),
            Token::Literal(_) => None,
        })
    }

    /// Returns the text of a template that has no variables.
    pub(crate) fn as_literal(&self) -> Option<&str> {
        match self.0.as_slice() {
            [] => Some(""),
            [Token::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// Substitutes each variable with the result of `get_value`.
    pub(crate) fn render<'v>(&self, get_value: impl Fn(&str) -> Option<&'v str>) -> Result<String, UnboundVariable> {
        let mut rendered = String::new();
        for token in &self.0 {
            rendered.push_str(match token {
                Token::Literal(text) => text,
                Token::Variable(name) => get_value(name).ok_or_else(|| UnboundVariable(name.clone()))?,
            });
        }
        Ok(rendered)
    }

    /// Matches `text` against the template and returns the value of `variable`.
    ///
    /// A value ends at the first occurrence of the literal that follows it, and is never empty.
    pub(crate) fn capture_variable<'t>(&self, mut text: &'t str, variable: &str) -> Option<&'t str> {
        let mut captured = None;
        for (index, token) in self.0.iter().enumerate() {
            match token {
                Token::Literal(literal) => text = text.strip_prefix(literal.as_str())?,
                Token::Variable(name) => {
                    let end = match self.0.get(index + 1) {
                        Some(Token::Literal(next)) => text.find(next.as_str())?,
                        _ => text.len(),
                    };
                    let (value, rest) = text.split_at(end);
                    if value.is_empty() {
                        return None;
                    }
                    captured = captured.or((name == variable).then_some(value));
                    text = rest;
                }
            }
        }
        if text.is_empty() { captured } else { None }
    }
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(source: &str) -> Result<Self, TemplateError> {
        let syntax_error = || TemplateError::Syntax(source.to_owned());
        let mut tokens = Vec::new();
        let mut rest = source;
        while !rest.is_empty() {
            let (text, after) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()));
            if !text.is_empty() {
                tokens.push(Token::Literal(text.to_owned()));
            }
            if after.is_empty() {
                break;
            }
            let (name, after) =
                after.strip_prefix('{').and_then(|open| open.split_once('}')).ok_or_else(syntax_error)?;
            if !is_identifier(name) {
                return Err(syntax_error());
            }
            tokens.push(Token::Variable(name.to_owned()));
            rest = after;
        }
        let template = Self(tokens);
        if source.len() > MAX_BYTES || template.variables().count() > MAX_VARIABLES {
            return Err(TemplateError::TooLarge);
        }
        Ok(template)
    }
}

impl TryFrom<String> for Template {
    type Error = TemplateError;

    fn try_from(source: String) -> Result<Self, TemplateError> {
        source.parse()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|token| match token {
            Token::Literal(text) => f.write_str(text),
            Token::Variable(name) => write!(f, "{{{name}}}"),
        })
    }
}

pub(super) fn is_identifier(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn substituted_value_is_not_expanded_again() {
        let template: Template = "a{x}b{y}".parse().unwrap();
        assert_eq!(template.render(|name| Some(if name == "x" { "{y}" } else { "2" })).unwrap(), "a{y}b2");
        assert_eq!(template.render(|name| (name == "x").then_some("1")), Err(UnboundVariable("y".into())));
    }

    #[test]
    fn captures_destination_variables() {
        let template: Template = "{owner}/{repo}#{number}".parse().unwrap();
        assert_eq!(template.capture_variable("org/site#12", "repo"), Some("site"));
        assert_eq!(template.capture_variable("org/site#12", "number"), Some("12"));
        assert_eq!(template.capture_variable("org/site", "owner"), None);
        assert_eq!(template.capture_variable("/site#12", "repo"), None);
    }

    #[test]
    fn unmatched_braces_are_rejected() {
        for source in ["{", "}", "a{b", "{}", "{a b}", "{{a}}"] {
            assert!(source.parse::<Template>().is_err(), "{source}");
        }
    }
}
