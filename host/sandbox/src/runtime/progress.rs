//! Reports progress while a large connector compiles, so that the delay is not mistaken for a hang.

use std::{pin::pin, time::Duration};

use bytesize::ByteSize;
use tokio::time::{Instant, timeout};

use crate::component::Connector;

/// The log target of progress reports, at level `INFO`. An interactive program should display them.
pub const PROGRESS_TARGET: &str = "chanbox::progress";

/// Smaller connectors compile too quickly to need a report.
const MIN_REPORTED_SIZE: ByteSize = ByteSize::mib(2);

/// Longer than loading from the cache takes.
const FIRST_REPORT_DELAY: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn with_progress_reports<T>(connector: &Connector, compilation: impl Future<Output = T>) -> T {
    let size = ByteSize(connector.bytes().len() as u64);
    if size < MIN_REPORTED_SIZE {
        return compilation.await;
    }
    let started_at = Instant::now();
    let mut report_delay = FIRST_REPORT_DELAY;
    let mut compilation = pin!(compilation);
    loop {
        if let Ok(compiled) = timeout(report_delay, &mut compilation).await {
            return compiled;
        }
        let elapsed_seconds = started_at.elapsed().as_secs();
        let name = &connector.manifest.name;
        tracing::info!(target: PROGRESS_TARGET, connector = %name, %size, elapsed_seconds, "compiling for first use");
        report_delay = REPORT_INTERVAL;
    }
}
