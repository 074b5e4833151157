//! Sends one HTTP request, and decodes its server-sent events.

use std::{error::Error, pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{
    Client, Response,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use sse_stream::SseByteStream;
use tokio::{sync::OnceCell, time::timeout};
use url::Url;

use super::{ErrorKind, ProviderError, Setting, limiter::RequestPermit};
use crate::{
    Api, ModelConfig, SetupError,
    completion::{Completion, Emit},
    config::ANTHROPIC_HOST,
    is_loopback_url,
    wire::{StreamDecoder, get_format},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The deadline of a whole response, as a multiple of `timeout`. Keep-alives could otherwise extend it indefinitely.
const DEADLINE_FACTOR: u32 = 10;
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_STREAM_BYTES: usize = 64 << 20;
const ANTHROPIC_VERSION: &str = "2023-06-01";

type BoxError = Box<dyn Error + Send + Sync>;

pub(super) struct Transport {
    url: Url,
    headers: HeaderMap,
    idle_timeout: Duration,
    /// Built on first use, because loading the system's root certificates would delay startup.
    client: OnceCell<Client>,
}

impl Transport {
    pub fn new(config: &ModelConfig) -> Result<Self, SetupError> {
        let url = build_url(config)?;
        let headers = build_headers(config, &url)?;
        Ok(Self { url, headers, idle_timeout: config.timeout, client: OnceCell::new() })
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// Makes one attempt.
    pub async fn send_request(
        &self,
        body: Vec<u8>,
        decoder: Box<dyn StreamDecoder>,
        emit: Emit<'_>,
        permit: &RequestPermit<'_>,
    ) -> Result<Completion, ProviderError> {
        let request = self.get_client().await?.post(self.url.clone()).headers(self.headers.clone()).body(body);
        let deadline = self.idle_timeout.saturating_mul(DEADLINE_FACTOR);
        let attempt = async {
            let response = request.send().await.map_err(|error| self.convert_error(error))?;
            self.read_stream(check_response(response).await?, decoder, emit, permit).await
        };
        timeout(deadline, attempt).await.map_err(|_| {
            ProviderError::transient(format!("the response took over {deadline:?} ({DEADLINE_FACTOR} times `timeout`)"))
        })?
    }

    async fn read_stream(
        &self,
        response: Response,
        mut decoder: Box<dyn StreamDecoder>,
        emit: Emit<'_>,
        permit: &RequestPermit<'_>,
    ) -> Result<Completion, ProviderError> {
        let mut byte_count = 0;
        let chunks = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(|error| self.convert_error(error))?;
            byte_count += chunk.len();
            if byte_count > MAX_STREAM_BYTES {
                return Err(ProviderError::invalid_response(format!("the response exceeds {MAX_STREAM_BYTES} bytes")));
            }
            Ok(chunk)
        });
        let mut events = pin!(SseByteStream::new(chunks));
        let mut has_events = false;
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| match error {
                sse_stream::Error::Body(cause) => {
                    cause.downcast().map_or_else(|cause| ProviderError::transient(cause.to_string()), |error| *error)
                }
                error => ProviderError::invalid_response(format!("the event stream is malformed: {error}")),
            })?;
            match event.data.as_deref().unwrap_or_default().trim() {
                "" => {}
                "[DONE]" if has_events => return Ok(decoder.into_completion()),
                "[DONE]" => break,
                data => {
                    let event = serde_json::from_str(data).map_err(|error| {
                        ProviderError::invalid_response(format!("a stream event is not valid JSON: {error}"))
                    })?;
                    decoder.decode_event(event, emit)?;
                    permit.record_event();
                    has_events = true;
                }
            }
        }
        if !decoder.has_finish_reason() {
            return Err(ProviderError::transient("the event stream ended before the response was complete"));
        }
        Ok(decoder.into_completion())
    }

    async fn get_client(&self) -> Result<&Client, ProviderError> {
        let build = async || {
            let url = self.url.clone();
            let idle_timeout = self.idle_timeout;
            tokio::task::spawn_blocking(move || build_client(&url, idle_timeout)).await?
        };
        let client: Result<_, BoxError> = self.client.get_or_try_init(build).await;
        client.map_err(|error| {
            ProviderError::new(
                ErrorKind::Misconfigured(Setting::Endpoint),
                format!("cannot build the HTTP client: {error}"),
            )
        })
    }

    fn convert_error(&self, error: reqwest::Error) -> ProviderError {
        if error.is_timeout() && !error.is_connect() {
            return ProviderError::transient(format!("no data received for {:?} (`timeout`)", self.idle_timeout));
        }
        let error = error.without_url();
        let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        ProviderError::transient(format!("cannot reach the server at `base_url`: {}", cause.unwrap_or(&error)))
    }
}

fn build_url(config: &ModelConfig) -> Result<Url, SetupError> {
    let mut url = Url::parse(&config.base_url).map_err(|_| SetupError::BaseUrl)?;
    if !matches!(url.scheme(), "http" | "https") || !url.username().is_empty() || url.password().is_some() {
        return Err(SetupError::BaseUrl);
    }
    let api = config.resolve_api();
    let prefix = url.path().trim_end_matches('/');
    // Providers document base URLs for Anthropic's SDKs, which append the version themselves.
    let version = if api == Api::Messages && !prefix.ends_with("/v1") { "/v1" } else { "" };
    url.set_path(&format!("{prefix}{version}{}", get_format(api).path()));
    Ok(url)
}

fn build_headers(config: &ModelConfig, url: &Url) -> Result<HeaderMap, SetupError> {
    let parse_value = |value: &str| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some(value)
    };
    let is_messages = config.resolve_api() == Api::Messages;
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if is_messages {
        headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
    }
    if let Some(key) = config.api_key.as_ref().map(|key| key.expose()).filter(|key| !key.is_empty()) {
        if is_messages {
            headers.insert("x-api-key", parse_value(key).ok_or(SetupError::ApiKey)?);
        }
        // Other servers that implement Messages read either header.
        if !is_messages || url.host_str() != Some(ANTHROPIC_HOST) {
            headers.insert("authorization", parse_value(&format!("Bearer {key}")).ok_or(SetupError::ApiKey)?);
        }
    }
    let plain_headers = config.headers.iter().map(|(name, value)| (name, value.as_str()));
    let secret_headers = config.secret_headers.iter().map(|(name, value)| (name, value.expose()));
    for (name, value) in plain_headers.chain(secret_headers) {
        let header = HeaderName::try_from(name).ok().zip(parse_value(value));
        let (name, value) = header.ok_or_else(|| SetupError::Header(name.clone()))?;
        headers.insert(name, value);
    }
    Ok(headers)
}

pub(crate) fn build_client(url: &Url, idle_timeout: Duration) -> Result<Client, BoxError> {
    let is_loopback = is_loopback_url(url.as_str());
    let mut roots = rustls::RootCertStore::empty();
    // A proxy may use TLS even if the server does not.
    if url.scheme() == "https" || !is_loopback {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("chanbox/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(idle_timeout)
        .redirect(Policy::none());
    Ok(if is_loopback { builder.no_proxy() } else { builder }.build()?)
}

/// Returns `response` if it can be an event stream, and otherwise the error that it describes.
async fn check_response(mut response: Response) -> Result<Response, ProviderError> {
    let status = response.status();
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_document = ["text/html", "application/json"].into_iter().any(|name| content_type.starts_with(name));
    if status.is_success() && !is_document {
        return Ok(response);
    }
    let retry_after = parse_retry_after(response.headers(), Timestamp::now());
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    if !status.is_success() {
        return Err(ProviderError::from_response(status.as_u16(), &String::from_utf8_lossy(&body), retry_after));
    }
    let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    if json["error"].is_object() {
        return Err(ProviderError::from_stream_error(&json["error"]));
    }
    let reason = "the response is an HTML or JSON document, not an event stream";
    Err(ProviderError::new(ErrorKind::Misconfigured(Setting::Endpoint), reason))
}

/// Reads `retry-after-ms`, or else `Retry-After` as seconds or as an HTTP date.
fn parse_retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let parse_duration = |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let milliseconds = headers.get("retry-after-ms").and_then(|value| parse_duration(value.to_str().ok()?, 0.001));
    milliseconds.or_else(|| {
        let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
        parse_duration(text, 1.0).or_else(|| {
            let date = DateTimeParser::new().parse_timestamp(text).ok()?;
            Some(date.duration_since(now).try_into().unwrap_or_default())
        })
    })
}

#[cfg(test)]
mod tests {
    use chanbox_core::Secret;

    use super::*;

    #[test]
    fn retry_delay_is_read_in_each_form() {
        let now = "2026-09-21T14:13:20Z".parse().unwrap();
        for (headers, expected_millis) in [
            (&[("retry-after", "2")][..], Some(2000)),
            (&[("retry-after", "2"), ("retry-after-ms", "1500")], Some(1500)),
            (&[("retry-after", "Mon, 21 Sep 2026 14:14:20 GMT")], Some(60_000)),
            (&[("retry-after", "Mon, 21 Sep 2026 14:00:00 GMT")], Some(0)),
            (&[("retry-after", "-1"), ("retry-after-ms", "NaN")], None),
        ] {
            let map = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(parse_retry_after(&map, now), expected_millis.map(Duration::from_millis), "{headers:?}");
        }
    }

    #[test]
    fn url_and_key_header_follow_the_api() {
        for (base_url, expected_url, expected_header) in [
            ("https://api.anthropic.com", "https://api.anthropic.com/v1/messages", "x-api-key"),
            ("https://api.anthropic.com/v1/", "https://api.anthropic.com/v1/messages", "x-api-key"),
            ("https://api.openai.com/v1", "https://api.openai.com/v1/responses", "authorization"),
            ("https://example.org/a?v=1", "https://example.org/a/chat/completions?v=1", "authorization"),
        ] {
            let mut config = ModelConfig::new(base_url, "test");
            config.api_key = Some(Secret::new("key"));
            let Transport { url, headers, .. } = Transport::new(&config).unwrap();
            assert_eq!(url.as_str(), expected_url);
            let key_headers = ["authorization", "x-api-key"].into_iter().filter(|name| headers.contains_key(*name));
            assert_eq!(Vec::from_iter(key_headers), [expected_header]);
        }
    }
}
