//! Result reporting, and process statistics from Linux.

use std::{fs, time::Duration};

pub fn report_metric(name: &str, value: f64, unit: &str) {
    println!("{name:<58}{value:>12.2} {unit}");
}

pub fn report_percentiles(name: &str, mut samples: Vec<Duration>) {
    samples.sort();
    for (label, quantile) in [("median", 0.5), ("p99", 0.99)] {
        let sample = samples[((samples.len() as f64 * quantile).ceil() as usize).max(1) - 1];
        report_metric(&format!("{name}, {label}"), sample.as_secs_f64() * 1e3, "ms");
    }
}

/// Reads a `/proc/self/status` field whose unit is KiB, such as `VmRSS`.
pub fn read_status_kib(field: &str) -> f64 {
    parse_status_field(&fs::read_to_string("/proc/self/status").unwrap(), field)
}

/// Reads the proportional set size, which counts a page once however often it is mapped. `VmRSS` counts each mapping.
pub fn read_pss_kib() -> f64 {
    parse_status_field(&fs::read_to_string("/proc/self/smaps_rollup").unwrap(), "Pss:")
}

/// Returns the CPU time of all threads of this process.
pub fn get_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().unwrap()
}

/// Counts the wakeups of the thread that advances the epoch.
pub fn count_epoch_wakeups() -> f64 {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let statuses = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
    statuses
        .filter(|status| status.contains("chanbox-epoch"))
        .map(|status| parse_status_field(&status, "voluntary_ctxt_switches"))
        .sum()
}

fn parse_status_field(status: &str, field: &str) -> f64 {
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}
