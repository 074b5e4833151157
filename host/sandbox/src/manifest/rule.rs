//! Egress rules: the requests that a connector asks permission to make.

use std::{collections::BTreeSet, fmt};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Manifest, credential::Credential, template::Template, url_pattern::UrlPattern};

const MAX_POINTER_DEPTH: usize = 8;

/// One class of request that the gate allows. `docs/manifest.md` describes each key.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rule {
    /// The side-effect class of the request.
    pub kind: RuleKind,
    /// An HTTP method, or `WEBSOCKET`.
    pub method: Method,
    /// The allowed origin and path.
    pub url: UrlPattern,
    /// The exports that may use the rule.
    pub exports: BTreeSet<Export>,
    /// Names of the credentials that the gate injects.
    #[serde(default)]
    pub credentials: Vec<String>,
    /// The allowed query parameters.
    #[serde(default)]
    pub query: Vec<String>,
    /// The allowed headers, in addition to `Accept`, `Content-Type` and `User-Agent`.
    #[serde(default)]
    pub headers: Vec<String>,
    /// The allowed body fields. `None` allows any body.
    pub fields: Option<Vec<Pointer>>,
    /// Multipart fields that must be files.
    #[serde(default)]
    pub uploads: Vec<String>,
    /// Fields whose values are fixed.
    #[serde(default)]
    pub bind: IndexMap<Field, Template>,
    /// A field of the response that must be `true`.
    pub success: Option<Pointer>,
    /// The field of the response with the id of the message that a `draft` request began.
    pub draft_id: Option<Pointer>,
    /// The locations of service-issued URLs to record from the response, by name.
    #[serde(default)]
    pub issues: IndexMap<String, IssuedFrom>,
    /// The name under which the URL must have been issued.
    pub issued: Option<String>,
    /// The allowed outbound WebSocket frames, by name.
    #[serde(default)]
    pub frames: IndexMap<String, FrameRule>,
}

impl Rule {
    /// Returns `true` if the request is bound to the current call's destination.
    pub fn binds_destination(&self) -> bool {
        let mut names = self.url.templates().chain(self.bind.values()).flat_map(Template::variables);
        names.any(|name| name == "destination" || name.starts_with("destination."))
    }

    /// Returns the secret config fields that the request or its frames carry.
    pub fn secrets<'a>(&'a self, manifest: &'a Manifest) -> BTreeSet<&'a str> {
        let slots = self.frames.values().flat_map(|frame| frame.slots.values());
        let templated = self.url.templates().chain(slots).flat_map(Template::variables);
        let credentials = self.credentials.iter().filter_map(|name| manifest.credentials.get(name));
        templated
            .chain(credentials.flat_map(Credential::config_fields))
            .filter(|name| manifest.is_secret(name))
            .collect()
    }
}

/// One class of JSON frame that a connector may send on a WebSocket.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FrameRule {
    /// The allowed fields.
    pub fields: Vec<Pointer>,
    /// Fields whose values are fixed.
    #[serde(default)]
    pub bind: IndexMap<Pointer, Template>,
    /// Fields into which the gate injects a secret.
    #[serde(default)]
    pub slots: IndexMap<Pointer, Template>,
}

/// The side-effect class of a request. The gate tries rules in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleKind {
    /// A request that begins, edits or deletes a draft.
    Draft,
    /// A request with a user-visible side effect.
    Effect,
    /// An upload that is not user-visible until a later effect.
    Prepare,
    /// A protocol acknowledgement with fixed fields.
    Ack,
    /// A request with no side effect.
    Read,
}

impl RuleKind {
    /// Returns `true` if a failure of this kind of request blocks all further egress in the call.
    pub(crate) fn is_single_attempt(self) -> bool {
        matches!(self, Self::Draft | Self::Effect | Self::Prepare)
    }

    /// Returns `true` if this kind of request counts against the call's effect limit.
    pub(crate) fn is_user_visible(self) -> bool {
        matches!(self, Self::Draft | Self::Effect)
    }
}

/// A function that a connector exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "each is the function of that name in wit/exports.wit")]
pub enum Export {
    Open,
    Close,
    Listen,
    Send,
    Action,
    OnEvent,
    Activity,
    FetchAttachment,
    Webhook,
    UpdateDraft,
    DeleteDraft,
}

impl Export {
    /// Returns `true` if the call has a recipient, and so may make effect requests.
    pub(crate) fn has_recipient(self) -> bool {
        matches!(self, Self::Send | Self::Action | Self::OnEvent | Self::Activity) || self.is_draft()
    }

    pub(crate) fn is_draft(self) -> bool {
        matches!(self, Self::UpdateDraft | Self::DeleteDraft)
    }

    /// Returns the name of the WIT interface that declares this function.
    pub(crate) fn interface_name(self) -> &'static str {
        match self {
            Self::Open | Self::Close => "lifecycle",
            Self::Listen => "listener",
            Self::Send => "sender",
            Self::Action => "actions",
            Self::OnEvent => "notices",
            Self::Activity => "indicator",
            Self::FetchAttachment => "attachments",
            Self::Webhook => "webhooks",
            Self::UpdateDraft | Self::DeleteDraft => "drafts",
        }
    }
}

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An HTTP method, or a WebSocket handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[expect(missing_docs, reason = "the variants are the standard method names")]
pub enum Method {
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
    Websocket,
}

impl Method {
    pub(crate) fn from_http(name: &str) -> Option<Self> {
        let methods = [Self::Get, Self::Head, Self::Post, Self::Put, Self::Patch, Self::Delete];
        methods.into_iter().find(|method| method.to_http() == name)
    }

    pub(crate) fn to_http(self) -> http::Method {
        match self {
            Self::Get | Self::Websocket => http::Method::GET,
            Self::Head => http::Method::HEAD,
            Self::Post => http::Method::POST,
            Self::Put => http::Method::PUT,
            Self::Patch => http::Method::PATCH,
            Self::Delete => http::Method::DELETE,
        }
    }

    pub(crate) fn allows_body(self) -> bool {
        !matches!(self, Self::Get | Self::Head | Self::Websocket)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The path to a field: a JSON pointer, or a bare top-level name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Pointer(pub(crate) Vec<String>);

/// A JSON pointer has too many keys.
#[derive(Debug, thiserror::Error)]
#[error("JSON pointer `{0}` has more than {MAX_POINTER_DEPTH} keys")]
pub struct PointerTooDeep(String);

impl TryFrom<String> for Pointer {
    type Error = PointerTooDeep;

    fn try_from(text: String) -> Result<Self, PointerTooDeep> {
        let Some(path) = text.strip_prefix('/') else { return Ok(Self(vec![text])) };
        let keys: Vec<_> = path.split('/').map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
        if keys.len() > MAX_POINTER_DEPTH { Err(PointerTooDeep(text)) } else { Ok(Self(keys)) }
    }
}

/// Uses manifest syntax, so that distinct pointers never have the same text in a permission diff.
impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [name] if !name.starts_with(['/', '?']) => f.write_str(name),
            keys => keys.iter().try_for_each(|key| write!(f, "/{}", key.replace('~', "~0").replace('/', "~1"))),
        }
    }
}

/// A body field or query parameter of a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum Field {
    /// A field of the body.
    Body(Pointer),
    /// A query parameter, written `?name`.
    Query(String),
}

impl TryFrom<String> for Field {
    type Error = PointerTooDeep;

    fn try_from(text: String) -> Result<Self, PointerTooDeep> {
        match text.strip_prefix('?') {
            Some(name) => Ok(Self::Query(name.to_owned())),
            None => text.try_into().map(Self::Body),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body(pointer) => pointer.fmt(f),
            Self::Query(name) => write!(f, "?{name}"),
        }
    }
}

/// The location of a service-issued URL in a response.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum IssuedFrom {
    /// The `Location` header.
    Location,
    /// A JSON field; `*` is any index or key.
    Field(Pointer),
}

impl TryFrom<String> for IssuedFrom {
    type Error = PointerTooDeep;

    fn try_from(text: String) -> Result<Self, PointerTooDeep> {
        if text == "location" { Ok(Self::Location) } else { text.try_into().map(Self::Field) }
    }
}
