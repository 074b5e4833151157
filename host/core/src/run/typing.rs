//! Shows typing concurrently with a run, so that a slow indicator never delays the model.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, task::JoinHandle};

use super::notices::NOTICE_TIMEOUT;
use crate::{channels::ChannelHandle, contract::Activity};

/// The lower bound on a channel's renewal interval.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// Renews the typing indicator until it is stopped or dropped.
pub(super) struct TypingIndicator {
    stop_sender: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl TypingIndicator {
    pub fn start(channel: Arc<ChannelHandle>, mut activity: Activity) -> Self {
        let (stop_sender, mut stopped) = oneshot::channel();
        let interval =
            channel.instance().binding.descriptor.activity_interval.unwrap_or(Duration::MAX).max(MIN_INTERVAL);
        let task = tokio::spawn(async move {
            loop {
                send_activity(&channel, &activity).await;
                tokio::select! {
                    biased;
                    _ = &mut stopped => break,
                    () = tokio::time::sleep(interval) => {}
                }
            }
            // Even a start that failed or timed out may have reached the platform.
            activity.active = false;
            send_activity(&channel, &activity).await;
        });
        Self { stop_sender, task }
    }

    /// Returns once the channel has been told to stop.
    pub async fn stop(self) {
        drop(self.stop_sender);
        let _ = self.task.await;
    }
}

async fn send_activity(channel: &ChannelHandle, activity: &Activity) {
    let sending = channel.call_channel(|channel| async move { channel.activity(activity).await });
    let _ = tokio::time::timeout(NOTICE_TIMEOUT, sending).await;
}
