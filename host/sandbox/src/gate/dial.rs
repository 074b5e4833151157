//! Opens outbound connections: SSRF address checks, proxy tunneling, TLS and connection pooling.

use std::{
    error::Error,
    future::Future,
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Uri, uri::Authority};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{Connected, Connection, HttpConnector, dns::Name, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::{CertificateError, ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::OnceCell,
};
use tokio_rustls::TlsConnector;
use tower_service::Service;

use super::{address::is_public, request::EncodedBody};

/// Applies to connecting, directly or through the proxy, and separately to the TLS handshake.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// Shorter than typical keep-alive timeouts, since a request that races the server's close has an unknown outcome.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(25);

type BoxError = Box<dyn Error + Send + Sync>;
type BoxFuture<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

/// The IP addresses to which a request may connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AddressPolicy {
    /// The connector or its service chose the origin.
    PublicOnly,
    /// The operator chose the origin.
    Any,
}

/// A connection cannot be established. No request bytes were written.
#[derive(Debug, thiserror::Error)]
pub(super) enum DialError {
    #[error("the host is not a public address; only an origin set in the channel's config may be private")]
    NotPublic,
    #[error("{step} timed out after {STEP_TIMEOUT:?}")]
    Timeout { step: &'static str },
    /// Names the proxy, so that its failure is not attributed to the destination.
    #[error("the proxy at {address}: {reason}")]
    Proxy { address: String, reason: String },
    #[error("the proxy URL must use http:// or https://")]
    UnsupportedProxyScheme,
    #[error("the certificate is from an unknown issuer; to trust a private CA, set SSL_CERT_FILE")]
    UnknownIssuer,
    #[error("this system has no root certificates; install them or set SSL_CERT_FILE")]
    NoRootCertificates,
}

/// The HTTP clients that all of a sandbox's channels share.
pub(crate) struct Network {
    dialer_config: Arc<DialerConfig>,
    // Two pools, so that a connection which the operator granted is never reused by a rule that lacks the grant.
    public_client: Client<Dialer, EncodedBody>,
    unrestricted_client: Client<Dialer, EncodedBody>,
}

struct DialerConfig {
    proxies: Matcher,
    /// Initialized at the first TLS connection, because loading the system's root certificates takes milliseconds.
    tls: OnceCell<TlsConnector>,
}

impl Network {
    pub fn new() -> Self {
        let dialer_config = Arc::new(DialerConfig { proxies: Matcher::from_env(), tls: OnceCell::new() });
        let build_client = |address_policy| {
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(POOL_IDLE_TIMEOUT)
                .build(Dialer { dialer_config: dialer_config.clone(), address_policy, use_proxy: true })
        };
        Self {
            public_client: build_client(AddressPolicy::PublicOnly),
            unrestricted_client: build_client(AddressPolicy::Any),
            dialer_config,
        }
    }

    /// The client retries a request only if a pooled connection closed before any of it was written.
    pub(super) fn get_client(&self, address_policy: AddressPolicy) -> &Client<Dialer, EncodedBody> {
        match address_policy {
            AddressPolicy::PublicOnly => &self.public_client,
            AddressPolicy::Any => &self.unrestricted_client,
        }
    }

    /// Opens an unpooled connection.
    pub(super) async fn connect(&self, uri: Uri, address_policy: AddressPolicy) -> Result<Stream, BoxError> {
        let connection =
            Dialer { dialer_config: self.dialer_config.clone(), address_policy, use_proxy: true }.call(uri).await?;
        Ok(connection.0.into_inner())
    }
}

#[derive(Clone)]
pub(super) struct Dialer {
    dialer_config: Arc<DialerConfig>,
    address_policy: AddressPolicy,
    /// `false` when connecting to the proxy itself.
    use_proxy: bool,
}

impl Dialer {
    async fn dial(self, uri: Uri) -> Result<HyperStream, BoxError> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let ip_literal = host.parse::<IpAddr>().ok();
        let is_localhost = host.trim_end_matches('.').rsplit('.').next() == Some("localhost");
        if self.address_policy == AddressPolicy::PublicOnly
            && (is_localhost || ip_literal.is_some_and(|address| !is_public(address)))
        {
            return Err(DialError::NotPublic.into());
        }
        let is_loopback = is_localhost || ip_literal.is_some_and(|address| address.to_canonical().is_loopback());
        let use_tls = uri.scheme_str() == Some("https");

        let proxy = if self.use_proxy && !is_loopback { self.dialer_config.proxies.intercept(&uri) } else { None };
        let stream: Stream = match proxy {
            Some(proxy) if matches!(proxy.uri().scheme_str(), Some("http" | "https")) => {
                let proxy_dialer = Self {
                    dialer_config: self.dialer_config.clone(),
                    address_policy: AddressPolicy::Any,
                    use_proxy: false,
                };
                let mut tunnel = Tunnel::new(proxy.uri().clone(), proxy_dialer);
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                let address = proxy.uri().authority().map_or("", Authority::as_str).to_owned();
                let result = with_step_timeout("connecting", tunnel.call(uri)).await;
                let connection = result
                    .map_err(|error| DialError::Proxy { address, reason: find_root_cause(&*error).to_string() })?;
                connection.0.into_inner()
            }
            Some(_) => return Err(DialError::UnsupportedProxyScheme.into()),
            None => {
                let mut tcp = HttpConnector::new_with_resolver(FilteringResolver(self.address_policy));
                tcp.enforce_http(false);
                tcp.set_nodelay(true);
                Box::new(with_step_timeout("connecting", tcp.call(uri)).await?.into_inner())
            }
        };
        if !use_tls {
            return Ok(HyperStream(TokioIo::new(stream)));
        }
        let tls = self
            .dialer_config
            .tls
            .get_or_try_init(|| async { tokio::task::spawn_blocking(create_tls_connector).await? })
            .await?;
        let name = ServerName::try_from(host)?;
        let handshake = async { tls.connect(name, stream).await.map_err(convert_tls_error) };
        Ok(HyperStream(TokioIo::new(Box::new(with_step_timeout("the TLS handshake", handshake).await?))))
    }
}

async fn with_step_timeout<T>(
    step: &'static str,
    future: impl Future<Output = Result<T, impl Into<BoxError>>>,
) -> Result<T, BoxError> {
    let result = tokio::time::timeout(STEP_TIMEOUT, future).await;
    result.map_err(|_| DialError::Timeout { step })?.map_err(Into::into)
}

/// Returns the innermost source of `error`, which contains no URL and therefore no secret.
pub(super) fn find_root_cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}

fn convert_tls_error(error: io::Error) -> BoxError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => DialError::UnknownIssuer.into(),
        _ => error.into(),
    }
}

fn create_tls_connector() -> Result<TlsConnector, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(DialError::NoRootCertificates.into());
    }
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

impl Service<Uri> for Dialer {
    type Response = HyperStream;
    type Error = BoxError;
    type Future = BoxFuture<HyperStream>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().dial(uri))
    }
}

/// Returns only addresses that the policy allows. The connection uses those addresses, which prevents DNS rebinding.
#[derive(Clone)]
struct FilteringResolver(AddressPolicy);

impl Service<Name> for FilteringResolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = BoxFuture<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let address_policy = self.0;
        Box::pin(async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<_> =
                resolved.filter(|address| address_policy == AddressPolicy::Any || is_public(address.ip())).collect();
            if allowed.is_empty() { Err(DialError::NotPublic.into()) } else { Ok(allowed.into_iter()) }
        })
    }
}

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) type Stream = Box<dyn Duplex>;

/// Adapts a [`Stream`] to hyper's I/O traits.
pub(super) struct HyperStream(TokioIo<Stream>);

impl Connection for HyperStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for HyperStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl Write for HyperStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn resolver_rejects_loopback_unless_the_policy_allows_any_address() {
        let resolve = |address_policy| FilteringResolver(address_policy).call("localhost".parse().unwrap());
        assert!(
            resolve(AddressPolicy::PublicOnly)
                .await
                .unwrap_err()
                .downcast_ref::<DialError>()
                .is_some_and(|error| matches!(error, DialError::NotPublic))
        );
        assert!(resolve(AddressPolicy::Any).await.unwrap().all(|address| address.ip().is_loopback()));
    }
}
