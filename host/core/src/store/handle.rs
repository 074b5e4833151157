//! The handle through which the rest of the host reaches a backend.

use std::{ops::Deref, path::Path, sync::Arc, time::Duration};

use super::{backend::StoreBackend, error::Result};
use crate::{
    contract::ChannelName,
    model::{
        History, MAX_PAIRING_LIFETIME, PAIRING_CODE_PLACEHOLDER, PairingCode, StoredHistory, generate_pairing_code,
        hash_pairing_code,
    },
    store::SqliteBackend,
};

/// A shared handle to a [`StoreBackend`], whose methods it dereferences to.
#[derive(Clone)]
pub struct Store(Arc<dyn StoreBackend>);

impl Store {
    /// Wraps a backend.
    pub fn new(backend: Arc<dyn StoreBackend>) -> Self {
        Self(backend)
    }

    /// Opens a SQLite database for a listener, creating or migrating it. Only one process at a time can.
    ///
    /// Every commit is synced to disk. A file that is rejected is left unchanged. Dropping the last clone waits for
    /// the queued writes, then closes the file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Arc::new(SqliteBackend::open(path.as_ref())?)))
    }

    /// Opens an existing SQLite database to read or repair it, whether or not a listener is running.
    pub fn attach(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(Arc::new(SqliteBackend::attach(path.as_ref())?)))
    }

    /// Generates a pairing code, and stores its digest. `lifetime` is capped at [`MAX_PAIRING_LIFETIME`].
    ///
    /// `connector` and `url_template` are the channel's [`connector_name`](crate::Channel::connector_name) and
    /// [`pairing_url`](crate::Channel::pairing_url).
    pub async fn issue_pairing_code(
        &self,
        channel: &ChannelName,
        connector: &str,
        url_template: Option<&str>,
        lifetime: Duration,
    ) -> Result<PairingCode> {
        let code = generate_pairing_code();
        let lifetime = lifetime.min(MAX_PAIRING_LIFETIME);
        let expires_at = self.create_pairing_code(channel, connector, &hash_pairing_code(&code), lifetime).await?;
        let url = url_template.map(|template| template.replace(PAIRING_CODE_PLACEHOLDER, &code));
        Ok(PairingCode { code, url, expires_at })
    }

    /// Returns a session's current context, with the content of all its files.
    pub async fn read_history(&self, session: &str) -> Result<History> {
        let StoredHistory { summary, rows } = self.load_history(&session.into()).await?;
        let blob_ids = rows.iter().flat_map(|row| &row.files).map(|file| file.id.clone());
        let contents = self.load_blobs(blob_ids.collect()).await?;
        Ok(History { summary, rows: rows.iter().map(|row| row.join(|file| contents.get(&file.id).cloned())).collect() })
    }
}

impl Deref for Store {
    type Target = dyn StoreBackend;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}
