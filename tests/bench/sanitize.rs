//! Sanitizer throughput on JSON lines from standard input, excluding parsing.

use std::{hint::black_box, io, time::Instant};

use chanbox::{CredentialGuard, JsonObject, Summary};

use crate::measure::report_metric;

pub fn run() {
    let cases: Vec<JsonObject> =
        io::stdin().lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    let guard = CredentialGuard::default();
    let mut rounds = [(); 3].map(|()| {
        let start_time = Instant::now();
        for case in &cases {
            black_box(Summary::new(case, &guard));
        }
        start_time.elapsed()
    });
    rounds.sort();
    report_metric("sanitizer", cases.len() as f64 / rounds[1].as_secs_f64(), "/s");
}
