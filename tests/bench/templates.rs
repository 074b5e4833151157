//! The cost of a send in each language, using connectors from `chanbox new` and `chanbox build`.

use std::{path::PathBuf, sync::Arc, time::Instant};

use chanbox::{Dispatcher, Outbound, sandbox::Connector};

use crate::{
    Bench,
    calls::{build_long_message, measure_send_rate},
    measure::report_metric,
};

pub async fn run(bench: Bench, files: Vec<PathBuf>) {
    for file in files {
        let connector = Connector::read(file).unwrap();
        let start_time = Instant::now();
        let name = &connector.manifest().name;
        let dispatcher = Dispatcher::new(None);
        dispatcher.add(Arc::new(bench.create_channel("example", &connector).await)).unwrap();
        report_metric(&format!("{name}: first compile"), start_time.elapsed().as_secs_f64(), "s");
        for (size, message) in [("5 bytes", Outbound::text("1", "hello")), ("250 KiB", build_long_message())] {
            report_metric(
                &format!("{name}: send of {size}"),
                1e3 / measure_send_rate(&dispatcher, "example", &message, 1).await,
                "ms",
            );
        }
    }
}
