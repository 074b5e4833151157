//! Matches a request or frame against the egress rules, and substitutes its secrets. Performs no I/O.

use std::borrow::Cow;

use chanbox_core::Escaped;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{
    dial::AddressPolicy,
    fields::{self, FieldError},
    headers::{self, HeaderError},
    issued::IssuedUrls,
    json::{self, InspectError},
    request::{Body, Part, Request},
    route::Route,
};
use crate::{
    auth::{SecretMode, TemplateContext},
    manifest::{
        Credential, Export, Field, FrameRule, Method, Rule, Segment, Template, UnboundVariable,
        origin::{Origin, RequestUrl, UrlError},
    },
};

/// Each rule that matches the URL scans the body, and matching cannot be preempted. No rule is tried past this total.
const MAX_RESCANNED_BYTES: usize = 4 << 20;

const SEGMENT_ESCAPE_SET: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':').remove(b'@');

/// The inputs to an authorization decision, other than the request.
#[derive(Clone, Copy)]
pub(super) struct Policy<'a> {
    pub routes: &'a [Route],
    pub context: TemplateContext<'a>,
    pub export: Export,
    pub placeholder_prefix: &'a str,
}

/// The rule that allows a request.
pub(super) struct RuleMatch {
    pub rule_index: usize,
    /// The outbound URL, with the origin override applied and secrets substituted.
    pub url: RequestUrl,
    pub address_policy: AddressPolicy,
}

/// No rule allows a request.
#[derive(Debug, thiserror::Error)]
#[error("{method} {} was refused: {reason}", Escaped::truncated(.url, 200))]
pub(super) struct RequestDenied {
    method: Method,
    url: String,
    reason: DenialReason,
}

#[derive(Debug, thiserror::Error)]
enum DenialReason {
    #[error("invalid URL: {0}")]
    InvalidUrl(UrlError),
    #[error("the connector has no rules")]
    NoRules,
    #[error("no rule allows the origin {0}")]
    Origin(Origin),
    #[error("the nearest rule, `{rule}`, has the URL {pattern}")]
    Path { rule: String, pattern: String },
    #[error("the nearest rule, `{rule}`, has the method {method}")]
    Method { rule: String, method: Method },
    #[error("the nearest rule, `{rule}`, does not list `{export}` in `exports`")]
    Export { rule: String, export: Export },
    #[error("under the nearest rule, `{rule}`, {error}")]
    Content { rule: String, error: ContentError },
}

/// No frame rule allows a frame. Holds each frame rule's name and error.
#[derive(Debug, thiserror::Error)]
#[error("a frame was refused, since it matches none of the rule's `frames`: {}", format_frame_errors(.0))]
pub(super) struct FrameDenied(Vec<(String, ContentError)>);

fn format_frame_errors(errors: &[(String, ContentError)]) -> String {
    errors.iter().map(|(name, error)| format!("as `{name}`, {error}")).collect::<Vec<_>>().join("; ")
}

/// The guest-controlled content of a request or frame violates a rule.
#[derive(Debug, thiserror::Error)]
enum ContentError {
    #[error("a path segment is empty, is `.` or `..`, or encodes a separator")]
    InvalidSegment,
    #[error("a secret's placeholder is outside its slot")]
    MisplacedPlaceholder,
    #[error("the URL must be one that the service issued as `{0}`")]
    NotIssued(String),
    #[error("the draft already has a message, and may not begin another")]
    DraftAlreadyBegun,
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Inspect(#[from] InspectError),
    #[error(transparent)]
    Template(#[from] UnboundVariable),
}

#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error("the query has more than {} parameters", RequestUrl::MAX_QUERY_PARAMETERS)]
    TooManyParameters,
    #[error("the query must keep the configured parameter `{}`", Escaped::truncated(.0, 64))]
    MissingParameter(String),
    #[error("the query parameter `{name}` must hold the placeholder for `{template}`")]
    SlotMismatch { name: String, template: Template },
    #[error("the query parameter `{}` is not in `query`", Escaped::truncated(.0, 64))]
    NotAllowed(String),
}

/// The first check of a rule that a request fails.
enum Mismatch {
    Origin,
    Path { segments_matched: usize },
    Method,
    Export,
    Content(ContentError),
}

impl Mismatch {
    /// Returns a key that is greater the more of the rule the request matched.
    fn progress(&self) -> (u8, usize) {
        match self {
            Self::Origin => (0, 0),
            Self::Path { segments_matched } => (1, *segments_matched),
            Self::Method => (2, 0),
            Self::Export => (3, 0),
            Self::Content(_) => (4, 0),
        }
    }
}

impl Policy<'_> {
    /// Returns the first rule that allows `request`, or an error that names the nearest rule and the mismatch.
    pub fn match_request(
        &self,
        method: Method,
        request: &Request,
        issued_urls: &IssuedUrls,
    ) -> Result<RuleMatch, Box<RequestDenied>> {
        let deny = |reason| Box::new(RequestDenied { method, url: request.url.clone(), reason });
        let url = request.url.parse::<RequestUrl>().map_err(|error| deny(DenialReason::InvalidUrl(error)))?;
        let rules = &self.context.manifest.rules;
        // Among equally near rules, prefer one with the request's method, and then the first.
        let rank = |mismatch: &Mismatch, rule_index: usize| (mismatch.progress(), rules[rule_index].method == method);
        let mut nearest: Option<(Mismatch, usize)> = None;
        let mut scanned_bytes = 0;
        for route in self.routes {
            let rule_index = route.rule_index;
            // Such a rule cannot match a send without a draft, and must not be reported as the nearest one.
            if self.export == Export::Send
                && self.context.recipient.draft_id.is_empty()
                && rules[rule_index].binds_draft()
            {
                continue;
            }
            let mismatch = match self.match_route(route, method, &url, request, issued_urls) {
                Ok(url) => return Ok(RuleMatch { rule_index, url, address_policy: route.address_policy }),
                Err(mismatch) => mismatch,
            };
            if matches!(mismatch, Mismatch::Content(_)) {
                scanned_bytes += request.body.count_scanned_bytes();
            }
            if nearest.as_ref().is_none_or(|(best, best_index)| rank(&mismatch, rule_index) > rank(best, *best_index)) {
                nearest = Some((mismatch, rule_index));
            }
            if scanned_bytes > MAX_RESCANNED_BYTES {
                break;
            }
        }
        let Some((mismatch, rule_index)) = nearest else { return Err(deny(DenialReason::NoRules)) };
        let (name, rule) = rules.get_index(rule_index).expect("a route refers to a rule");
        Err(deny(match mismatch {
            Mismatch::Origin => DenialReason::Origin(url.origin),
            Mismatch::Path { .. } => DenialReason::Path { rule: name.clone(), pattern: rule.url.to_string() },
            Mismatch::Method => DenialReason::Method { rule: name.clone(), method: rule.method },
            Mismatch::Export => DenialReason::Export { rule: name.clone(), export: self.export },
            Mismatch::Content(error) => DenialReason::Content { rule: name.clone(), error },
        }))
    }

    /// Returns `frame` with its secrets substituted, if one of the frame rules of `rule` allows it.
    pub fn match_frame(&self, rule: &Rule, frame: &str) -> Result<String, FrameDenied> {
        let match_frame_rule = |frame_rule: &FrameRule| -> Result<String, ContentError> {
            self.reject_placeholder(fields::render_frame(frame_rule, self.context, frame, None)?.as_bytes())?;
            Ok(fields::render_frame(frame_rule, self.context, frame, Some(SecretMode::Plaintext))?)
        };
        let mut errors = Vec::new();
        for (name, frame_rule) in &rule.frames {
            match match_frame_rule(frame_rule) {
                Ok(rendered) => return Ok(rendered),
                Err(error) => errors.push((name.clone(), error)),
            }
        }
        Err(FrameDenied(errors))
    }

    /// Returns the outbound URL if `route` allows the request.
    fn match_route(
        &self,
        route: &Route,
        method: Method,
        url: &RequestUrl,
        request: &Request,
        issued_urls: &IssuedUrls,
    ) -> Result<RequestUrl, Mismatch> {
        let rule = &self.context.manifest.rules[route.rule_index];
        let path = match &route.override_url {
            _ if route.origin.matches(&url.origin) => url.path.as_str(),
            // A server that overrides the service's origin issues URLs with its own origin.
            Some(override_url) if override_url.origin == url.origin => {
                strip_path_prefix(&url.path, override_url.path_prefix())?
            }
            _ => return Err(Mismatch::Origin),
        };
        let path = self.render_path(rule, route.base_url.as_ref(), path)?;
        if rule.method != method {
            return Err(Mismatch::Method);
        }
        if !rule.exports.contains(&self.export) {
            return Err(Mismatch::Export);
        }
        if rule.draft_id.is_some() && !self.context.recipient.draft_id.is_empty() {
            return Err(Mismatch::Content(ContentError::DraftAlreadyBegun));
        }
        let trusted_url = match &rule.issued {
            Some(name) => {
                let issued_url = issued_urls.find_match(name, url);
                Some(issued_url.ok_or_else(|| Mismatch::Content(ContentError::NotIssued(name.clone())))?)
            }
            None => route.base_url.as_ref(),
        };
        let query = self.render_query(rule, trusted_url, url).map_err(Mismatch::Content)?;
        self.check_headers_and_body(rule, request).map_err(Mismatch::Content)?;
        Ok(match &route.override_url {
            Some(override_url) => {
                let path = format!("{}{path}", override_url.path_prefix());
                RequestUrl { origin: override_url.origin.clone(), path, query }
            }
            None => RequestUrl { origin: url.origin.clone(), path, query },
        })
    }

    /// Matches `path` against the rule's pattern, and returns it with secrets substituted.
    fn render_path(&self, rule: &Rule, base_url: Option<&RequestUrl>, path: &str) -> Result<String, Mismatch> {
        let pattern = &rule.url;
        if pattern.segments.is_empty() && !pattern.is_open_ended {
            let expected = base_url.map_or("/", |base_url| &base_url.path);
            return if path == expected { Ok(path.to_owned()) } else { Err(Mismatch::Path { segments_matched: 0 }) };
        }
        let base_path = base_url.map_or("", RequestUrl::path_prefix);
        let mut raw_segments = strip_path_prefix(path, base_path)?.split('/').skip(1).peekable();
        let mut rendered = base_path.to_owned();
        let mut first_error = None;
        for (segments_matched, segment) in pattern.segments.iter().enumerate() {
            let path_mismatch = || Mismatch::Path { segments_matched };
            let raw = raw_segments.next().ok_or_else(path_mismatch)?;
            let outbound = match segment {
                Segment::Template(template) if template.as_literal() == Some(raw) => raw.into(),
                Segment::Template(template) => {
                    let render_segment =
                        |mode| self.context.render_template(template, mode).map_err(|_| path_mismatch());
                    let expected = render_segment(SecretMode::Placeholder)?;
                    if decode_segment(raw).is_none_or(|decoded| decoded != expected) {
                        return Err(path_mismatch());
                    }
                    let plaintext = render_segment(SecretMode::Plaintext)?;
                    Cow::Owned(utf8_percent_encode(&plaintext, SEGMENT_ESCAPE_SET).to_string())
                }
                Segment::Wildcard => {
                    first_error = first_error.or(self.check_wildcard_segment(raw).err());
                    raw.into()
                }
            };
            rendered.extend(["/", &outbound]);
        }
        if !pattern.is_open_ended && raw_segments.peek().is_some() {
            return Err(Mismatch::Path { segments_matched: pattern.segments.len() });
        }
        // The service wrote an issued URL, and the gate compares it as a whole.
        let is_issued_path = rule.issued.is_some() && pattern.segments.is_empty();
        while let Some(raw) = raw_segments.next() {
            let is_trailing_slash = raw.is_empty() && raw_segments.peek().is_none();
            if !is_issued_path && !is_trailing_slash {
                first_error = first_error.or(self.check_wildcard_segment(raw).err());
            }
            rendered.extend(["/", raw]);
        }
        first_error.map_or(Ok(rendered), |error| Err(Mismatch::Content(error)))
    }

    fn check_wildcard_segment(&self, raw: &str) -> Result<(), ContentError> {
        let decoded = decode_segment(raw).ok_or(ContentError::InvalidSegment)?;
        self.reject_placeholder(decoded.as_bytes())
    }

    /// Checks the query of `url`, and returns it with credentials added.
    ///
    /// `trusted_url` is the configured or issued URL, whose own parameters are both allowed and required.
    fn render_query(
        &self,
        rule: &Rule,
        trusted_url: Option<&RequestUrl>,
        url: &RequestUrl,
    ) -> Result<String, ContentError> {
        let mut pairs: Vec<_> = url.query_pairs().take(RequestUrl::MAX_QUERY_PARAMETERS + 1).collect();
        if pairs.len() > RequestUrl::MAX_QUERY_PARAMETERS {
            return Err(QueryError::TooManyParameters.into());
        }
        let required: Vec<_> = trusted_url.into_iter().flat_map(RequestUrl::query_pairs).collect();
        if let Some((name, _)) = required.iter().find(|pair| !pairs.contains(pair)) {
            return Err(QueryError::MissingParameter(name.to_string()).into());
        }
        let mut secrets = Vec::new();
        for credential in &rule.credentials {
            let Credential::Query { name, value } = &self.context.manifest.credentials[credential] else { continue };
            let placeholder = self.context.render_template(value, SecretMode::Placeholder)?;
            if json::get_unique_field(&pairs, name)?.is_some_and(|actual| *actual != placeholder) {
                return Err(QueryError::SlotMismatch { name: name.clone(), template: value.clone() }.into());
            }
            pairs.retain(|(key, _)| key != name);
            secrets.push((name, self.context.render_template(value, SecretMode::Plaintext)?));
        }
        for (name, value) in pairs.iter().filter(|pair| !required.contains(pair)) {
            if !rule.query.iter().any(|allowed| allowed == name) {
                return Err(QueryError::NotAllowed(name.to_string()).into());
            }
            json::get_unique_field(&pairs, name)?;
            self.reject_placeholder(value.as_bytes())?;
        }
        for (field, template) in &rule.bind {
            if let Field::Query(name) = field {
                let actual = json::get_unique_field(&pairs, name)?.map(AsRef::as_ref);
                fields::check_binding(field, actual, template, self.context)?;
            }
        }
        // A signed URL must be sent byte for byte. Any other query is re-encoded, to rule out parser differentials.
        Ok(match trusted_url {
            Some(trusted_url) if secrets.is_empty() && trusted_url.query == url.query => trusted_url.query.clone(),
            _ => form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).extend_pairs(secrets).finish(),
        })
    }

    fn check_headers_and_body(&self, rule: &Rule, request: &Request) -> Result<(), ContentError> {
        for (_, value) in headers::check_headers(rule, self.context, &request.headers)? {
            self.reject_placeholder(value.as_bytes())?;
        }
        match &request.body {
            Body::Bytes(bytes) => self.reject_placeholder(bytes)?,
            Body::File(_) => {}
            Body::Multipart(parts) => parts.iter().try_for_each(|(_, part)| match part {
                Part::Text(text) => self.reject_placeholder(text.as_bytes()),
                Part::File(_) => Ok(()),
            })?,
        }
        Ok(fields::check_body(rule, self.context, &request.body, headers::get_content_type(&request.headers))?)
    }

    /// A placeholder outside its slot leaks nothing, but indicates a bug or an attack, so it is reported.
    fn reject_placeholder(&self, text: &[u8]) -> Result<(), ContentError> {
        match memchr::memmem::find(text, self.placeholder_prefix.as_bytes()) {
            Some(_) => Err(ContentError::MisplacedPlaceholder),
            None => Ok(()),
        }
    }
}

/// Removes `prefix` from `path` at a segment boundary.
fn strip_path_prefix<'p>(path: &'p str, prefix: &str) -> Result<&'p str, Mismatch> {
    let rest = path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    rest.ok_or(Mismatch::Path { segments_matched: 0 })
}

/// Percent-decodes a path segment. Returns `None` if a server could interpret it as anything but exactly one segment.
fn decode_segment(raw: &str) -> Option<Cow<'_, str>> {
    let decoded = percent_decode_str(raw).decode_utf8().ok()?;
    let double_decoded = percent_decode_str(&decoded).decode_utf8_lossy();
    let has_separator =
        double_decoded.contains(['/', '\\']) || double_decoded.chars().any(char::is_control) || raw.contains(';');
    let is_empty_or_dot = matches!(double_decoded.split(';').next().unwrap_or_default().trim(), "" | "." | "..");
    (!has_separator && !is_empty_or_dot).then_some(decoded)
}
