//! The egress gate: the only path from a connector to the network.
//!
//! `policy` authorizes each request and `outcome` classifies each call, both as pure functions of plain data.
//! `exchange` and `websocket` perform the I/O.

mod address;
mod call;
mod dial;
mod error;
mod exchange;
mod fields;
mod headers;
mod input;
mod issued;
mod json;
mod outcome;
mod policy;
mod request;
mod route;
mod websocket;

#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use chanbox_core::CredentialGuard;
use parking_lot::Mutex;

pub use self::websocket::Socket;
pub(crate) use self::{
    call::CallGate,
    dial::Network,
    error::{NetworkError, NetworkErrorKind},
    exchange::{Response, send_request},
    outcome::DraftActivity,
    request::{Body, Part, Request},
    route::AdminError,
    websocket::SocketEvent,
};
use self::{issued::IssuedUrls, route::Route};
use crate::{
    auth::Settings,
    component::Limits,
    manifest::{IssuedFrom, Manifest, Rule},
};

const MAX_VIOLATIONS: usize = 8;

/// Masking a larger input that is dense with escapes would stall the async runtime's I/O.
const MAX_INLINE_MASK_BYTES: usize = 128 << 10;

/// The egress state that all calls of one channel share.
pub(crate) struct Gate {
    pub manifest: Arc<Manifest>,
    pub settings: Settings,
    /// Keeps the channel's secrets out of everything that the guest receives.
    pub guard: CredentialGuard,
    pub limits: Limits,
    /// The first denied requests and overridden results since the last `take_violations`.
    violations: Mutex<Vec<String>>,
    routes: Vec<Route>,
    issued_urls: Mutex<IssuedUrls>,
    placeholder_prefix: Arc<str>,
    network: Arc<Network>,
}

impl Gate {
    pub fn new(
        manifest: Arc<Manifest>,
        settings: Settings,
        origin_overrides: &BTreeMap<String, String>,
        limits: Limits,
        placeholder_prefix: Arc<str>,
        network: Arc<Network>,
    ) -> Result<Self, AdminError> {
        Ok(Self {
            routes: route::resolve_routes(&manifest, &settings, origin_overrides)?,
            guard: settings.guard.clone(),
            manifest,
            settings,
            limits,
            violations: Mutex::default(),
            issued_urls: Mutex::new(IssuedUrls::new()),
            placeholder_prefix,
            network,
        })
    }

    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.violations.lock())
    }

    fn record_violation(&self, reason: &str) {
        let mut violations = self.violations.lock();
        if violations.len() < MAX_VIOLATIONS {
            violations.push(reason.to_owned());
        }
    }

    /// Masks the channel's secrets in `bytes`. Fails only if the async runtime is shutting down.
    async fn mask_secrets(&self, bytes: Vec<u8>) -> Result<Vec<u8>, NetworkError> {
        let guard = self.guard.clone();
        let is_small = bytes.len() <= MAX_INLINE_MASK_BYTES;
        let mask = move || match guard.mask_document(&bytes) {
            Cow::Owned(masked) => masked,
            Cow::Borrowed(_) => bytes,
        };
        if is_small {
            return Ok(mask());
        }
        let result = tokio::task::spawn_blocking(mask).await;
        result.map_err(|_| NetworkError::new(NetworkErrorKind::Broken, "the host is shutting down"))
    }

    /// Records the URLs at the locations in `rule.issues`, from a response or a frame.
    fn record_issued_urls(&self, rule: &Rule, location: Option<&str>, body: &[u8]) {
        for (name, source) in &rule.issues {
            let mut record_url = |url: &str| self.issued_urls.lock().record_url(name, url);
            match source {
                IssuedFrom::Location => location.into_iter().for_each(record_url),
                IssuedFrom::Field(pointer) => {
                    if json::check_scan_budget(body, pointer.0.len() * rule.issues.len()).is_ok() {
                        json::visit_strings(body, &pointer.0, &mut record_url);
                    }
                }
            }
        }
    }
}
