//! A host's view of the stored senders: a cache of the admitted ones, and a write buffer for the denied ones.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    contract::ChannelName,
    model::{SenderFilter, SenderInfo},
    store::{MAX_DENIED_SENDERS, Store, StoreError},
};

/// The admitted sender ids by channel and connector, as of one revision.
#[derive(Default)]
pub(crate) struct AdmittedSenders {
    revision: Option<u64>,
    ids: HashMap<ChannelName, HashMap<String, HashSet<String>>>,
}

impl AdmittedSenders {
    fn get_ids(&self, channel: &ChannelName, connector: &str) -> Option<&HashSet<String>> {
        self.ids.get(channel)?.get(connector)
    }
}

pub(crate) struct SenderDirectory {
    store: Store,
    admitted: watch::Sender<AdmittedSenders>,
    /// The senders that were denied since the last flush, by channel and id. Anyone can cause a denial, so one must
    /// not cost a commit.
    denied: Mutex<HashMap<ChannelName, HashMap<String, SenderInfo>>>,
}

impl SenderDirectory {
    pub fn new(store: Store) -> Self {
        Self { store, admitted: watch::Sender::default(), denied: Mutex::default() }
    }

    pub(super) fn is_admitted(&self, channel: &ChannelName, connector: &str, sender_id: &str) -> bool {
        self.admitted.borrow().get_ids(channel, connector).is_some_and(|ids| ids.contains(sender_id))
    }

    pub(super) fn count_admitted(&self, channel: &ChannelName, connector: &str) -> usize {
        self.admitted.borrow().get_ids(channel, connector).map_or(0, HashSet::len)
    }

    pub fn watch_admitted(&self) -> watch::Receiver<AdmittedSenders> {
        self.admitted.subscribe()
    }

    /// Applies every admission and revocation that any process committed before this call.
    pub async fn refresh_admitted(&self) -> Result<(), StoreError> {
        // The revision is read first, so the rows are at least as recent.
        let revision = Some(self.store.get_sender_revision().await?);
        if self.admitted.borrow().revision >= revision {
            return Ok(());
        }
        let mut loaded = AdmittedSenders { revision, ids: HashMap::new() };
        for record in self.store.list_senders(SenderFilter { channel: None, admitted: Some(true) }).await? {
            let SenderInfo { channel, connector, id, .. } = record.sender;
            loaded.ids.entry(channel).or_default().entry(connector).or_default().insert(id);
        }
        self.admitted.send_if_modified(|current| {
            let is_newer = current.revision < revision;
            if is_newer {
                *current = loaded;
            }
            is_newer
        });
        Ok(())
    }

    pub(super) fn record_denied(&self, sender: SenderInfo) {
        let mut denied = self.denied.lock();
        let senders = denied.entry(sender.channel.clone()).or_default();
        if senders.len() < MAX_DENIED_SENDERS {
            senders.insert(sender.id.clone(), sender);
        }
    }

    /// Stores the buffered denials in one commit. After an error they are dropped.
    pub async fn flush_denied(&self) -> Result<(), StoreError> {
        let denied = std::mem::take(&mut *self.denied.lock());
        if denied.is_empty() {
            return Ok(());
        }
        self.store.record_denied_senders(denied.into_values().flat_map(HashMap::into_values).collect()).await
    }
}
