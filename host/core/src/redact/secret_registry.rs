//! The set of secrets that a host knows.

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use super::matcher::CredentialGuard;
use crate::util::{Escaped, Secret};

/// The maximum length of an error message that is logged or stored, in characters.
const MAX_LOGGED_CHARS: usize = 1000;

/// A set of secrets that only grows. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct SecretRegistry(Arc<RwLock<SecretSet>>);

#[derive(Default)]
struct SecretSet {
    secrets: Vec<Secret>,
    /// Built on first use, so that adding a thousand channels builds it once.
    guard: OnceLock<CredentialGuard>,
}

impl SecretRegistry {
    /// Ignores a secret that is too short to mask. The sandbox rejects a grant that has one.
    pub fn insert(&self, secret: Secret) {
        if secret.expose().len() < CredentialGuard::MIN_SECRET_BYTES {
            return;
        }
        let mut set = self.0.write();
        if set.secrets.iter().all(|known| known.expose() != secret.expose()) {
            set.secrets.push(secret);
            set.guard.take();
        }
    }

    /// A number that changes whenever a secret is added.
    pub fn version(&self) -> usize {
        self.0.read().secrets.len()
    }

    /// The guard for every secret added so far.
    pub fn guard(&self) -> CredentialGuard {
        let set = self.0.read();
        set.guard.get_or_init(|| CredentialGuard::unfiltered(&set.secrets)).clone()
    }

    /// Masks, escapes and truncates text from a channel or an agent.
    pub fn sanitize_for_log(&self, text: &str) -> String {
        Escaped::truncated(&self.guard().mask_str(text), MAX_LOGGED_CHARS).to_string()
    }
}
