//! The streamable HTTP transport to a remote MCP server.

use std::{collections::BTreeMap, time::Duration};

use chanbox_core::Secret;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransport, StreamableHttpClientTransportConfig};
use url::Url;

use super::McpError;
use crate::provider::build_client;

/// The address and the credentials of a remote MCP server.
#[derive(Clone, Debug, Default)]
pub struct McpEndpoint {
    /// The URL of its streamable HTTP endpoint. Redirects are not followed.
    pub url: String,
    /// Headers for every request.
    pub headers: BTreeMap<String, String>,
    /// Additional headers, which are masked in errors.
    pub secret_headers: BTreeMap<String, Secret>,
}

impl McpEndpoint {
    /// Returns each secret header's value, and the token of one that has the form `SCHEME TOKEN`.
    pub(super) fn list_secrets(&self) -> Vec<Secret> {
        let tokens = self.secret_headers.values().filter_map(|value| value.expose().split_once(' '));
        tokens.map(|(_, token)| Secret::new(token.trim())).chain(self.secret_headers.values().cloned()).collect()
    }

    /// Replaces the URL in `message` with its origin, because some services put a key in the path or the query.
    pub(super) fn shorten_url(&self, message: &str) -> String {
        match Url::parse(&self.url) {
            Ok(url) => message.replace(url.as_str(), &url.origin().ascii_serialization()),
            Err(_) => message.into(),
        }
    }

    pub(super) fn create_transport(
        &self,
        timeout: Duration,
    ) -> Result<StreamableHttpClientTransport<reqwest::Client>, McpError> {
        let url = Url::parse(&self.url).map_err(|_| McpError::Url)?;
        if !matches!(url.scheme(), "http" | "https") || !url.username().is_empty() || url.password().is_some() {
            return Err(McpError::Url);
        }
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        let plain_headers = self.headers.iter().map(|(name, value)| (name, value.as_str()));
        let secret_headers = self.secret_headers.iter().map(|(name, value)| (name, value.expose()));
        for (name, value) in plain_headers.chain(secret_headers) {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.ok_or_else(|| McpError::Header(name.clone()))?;
            value.set_sensitive(true);
            config.custom_headers.insert(name, value);
        }
        let client = build_client(&url, timeout).map_err(|error| McpError::Handshake(error.to_string()))?;
        Ok(StreamableHttpClientTransport::with_client(client, config))
    }
}
