//! Issues a channel's pairing codes, and redeems them under a rate limit.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::unsync::Cache;

use super::{handle::ChannelHandle, instance::ChannelInstance};
use crate::{
    contract::{Capability, ChannelName},
    model::{DEFAULT_PAIRING_LIFETIME, PairingCode, SenderInfo, hash_pairing_code},
    store::{Store, StoreError},
    util::{Escaped, TokenBucket},
};

/// The limit is for each sender, so that a guesser cannot use up the attempts of the code's recipient.
const ATTEMPT_BURST: u64 = 5;
const ATTEMPT_REFILL_INTERVAL: Duration = Duration::from_secs(60);
const MAX_TRACKED_SENDERS: usize = 4096;

pub(crate) struct Pairing {
    store: Store,
    attempt_limiters: Mutex<Cache<(ChannelName, String), TokenBucket>>,
}

impl Pairing {
    pub fn new(store: Store) -> Self {
        Self { store, attempt_limiters: Mutex::new(Cache::new(MAX_TRACKED_SENDERS)) }
    }

    pub async fn issue_code(&self, instance: &ChannelInstance) -> Result<PairingCode, StoreError> {
        let channel = &instance.binding.name;
        let url = instance.pairing_url.get().map(String::as_str);
        self.store.issue_pairing_code(channel, &instance.connector_name, url, DEFAULT_PAIRING_LIFETIME).await
    }

    /// Logs a code if the channel can receive `/pair` and would deny every message.
    pub(super) async fn log_first_code(&self, handle: &ChannelHandle, instance: &ChannelInstance) {
        if !instance.binding.descriptor.supports(Capability::Commands) || handle.has_admitted_sender() {
            return;
        }
        let channel = &handle.name;
        match self.issue_code(instance).await {
            Ok(PairingCode { code, url, .. }) => tracing::warn!(
                %channel,
                command = format_args!("/pair {code}"),
                link = url.map(tracing::field::display),
                "no sender is admitted; to pair, send this command to the bot within an hour"
            ),
            Err(error) => tracing::error!(%channel, %error, "could not create a pairing code"),
        }
    }

    /// Admits `sender` if `code` is valid, and the sender's rate limit allows the attempt.
    pub(super) async fn redeem_code(&self, sender: SenderInfo, code: &str) -> Result<bool, StoreError> {
        if !self.try_acquire_attempt(&sender, Instant::now())
            || !self.store.redeem_pairing_code(&hash_pairing_code(code), sender.clone()).await?
        {
            return Ok(false);
        }
        let SenderInfo { channel, id, name, .. } = &sender;
        tracing::info!(%channel, sender = %Escaped::new(id), name = %Escaped::new(name), "admitted a sender by pairing");
        Ok(true)
    }

    fn try_acquire_attempt(&self, sender: &SenderInfo, now: Instant) -> bool {
        let key = (sender.channel.clone(), sender.id.clone());
        let mut limiters = self.attempt_limiters.lock();
        let mut limiter = limiters
            .get(&key)
            .cloned()
            .unwrap_or_else(|| TokenBucket::new(ATTEMPT_BURST, ATTEMPT_REFILL_INTERVAL, now));
        let is_acquired = limiter.try_acquire(1, now);
        limiters.insert(key, limiter);
        is_acquired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limited_sender_regains_one_attempt_each_interval() {
        let directory = tempfile::tempdir().unwrap();
        let pairing = Pairing::new(Store::open(directory.path().join("test.db")).unwrap());
        let sender = SenderInfo::from_id("chat".parse().unwrap(), "", "sender-1").unwrap();
        let count_attempts = |now| (0..100).filter(|_| pairing.try_acquire_attempt(&sender, now)).count();
        let start_time = Instant::now();
        assert_eq!([start_time, start_time + ATTEMPT_REFILL_INTERVAL].map(count_attempts), [5, 1]);
    }
}
