//! `chanbox:connector/inbox`.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use chanbox_core::{Batch, ReceiveError};

use super::{
    bindings::imported::{
        inbox::{self, Host},
        types,
    },
    convert::convert_entries,
    state::InstanceState,
};

impl Host for InstanceState {
    async fn receive(
        &mut self,
        entries: Vec<types::Entry>,
        cursor: Option<String>,
        timeout_ms: Option<u32>,
    ) -> wasmtime::Result<Result<Vec<types::Verdict>, inbox::ReceiveError>> {
        let Some(sink) = &self.sink else {
            return Ok(Err(inbox::ReceiveError::Failed("only `listen` may use the inbox".into())));
        };
        let batch = Batch { entries: convert_entries(entries)?, cursor };
        let has_entries = !batch.entries.is_empty();
        self.channel.is_blocked_on_inbox.store(has_entries, Relaxed);
        let verdicts = sink.receive(batch, timeout_ms.map(|millis| Duration::from_millis(millis.into()))).await;
        if has_entries {
            *self.channel.last_progress.lock() = Some(Instant::now());
            self.channel.is_blocked_on_inbox.store(false, Relaxed);
        }
        Ok(match verdicts {
            Ok(verdicts) => Ok(verdicts.into_iter().map(Into::into).collect()),
            Err(ReceiveError::Full) => Err(inbox::ReceiveError::Full),
            Err(ReceiveError::Failed(reason)) => Err(inbox::ReceiveError::Failed(reason)),
        })
    }

    fn allows(&mut self, sender_id: String) -> wasmtime::Result<bool> {
        Ok(self.sink.as_ref().is_some_and(|sink| sink.allows(&sender_id)))
    }
}
