//! A result as the services that track benchmarks over time read it.

use serde_json::{Map, Value, json};

use crate::results::{Range, RunResult};

/// Each cell's title with one of its figures; for a capacity search, each strategy's rate.
fn figures(result: &RunResult, latency: bool) -> Vec<(String, Range)> {
    let named = |title: &str| format!("{}/{title}", result.workload.name);
    let all: Vec<_> = match (result.capacity.is_empty(), latency) {
        (true, _) => result
            .cells
            .iter()
            .map(|cell| {
                (
                    named(&cell.title()),
                    if latency {
                        cell.p99_us
                    } else {
                        cell.throughput
                    },
                )
            })
            .collect(),
        (false, false) => result
            .capacity
            .iter()
            .map(|capacity| (named(&capacity.title()), capacity.rate))
            .collect(),
        (false, true) => Vec::new(),
    };
    all.into_iter()
        .filter(|(_, range)| range.estimate.is_some())
        .collect()
}

/// For github-action-benchmark's `customBiggerIsBetter`, or with `latency`,
/// `customSmallerIsBetter`.
pub fn github_action(result: &RunResult, latency: bool) -> Value {
    let entry = |(name, range): (String, Range)| {
        let mut entry = json!({"name": name, "unit": if latency { "us at p99" } else { "operations/s" }, "value": range.estimate});
        if let Some((high, estimate)) = range.high.zip(range.estimate) {
            entry["range"] = format!("± {:.1}", high - estimate).into();
        }
        entry
    };
    figures(result, latency).into_iter().map(entry).collect()
}

/// The Bencher Metric Format. Its built-in `latency` is in nanoseconds.
pub fn bencher(result: &RunResult) -> Value {
    let mut benchmarks = json!({});
    for (measure, latency, scale) in [("throughput", false, 1.0), ("latency", true, 1e3)] {
        for (name, range) in figures(result, latency) {
            let fields = [
                ("value", range.estimate),
                ("lower_value", range.low),
                ("upper_value", range.high),
            ];
            let metric: Map<_, _> = fields
                .into_iter()
                .filter_map(|(field, figure)| Some((field.to_owned(), (figure? * scale).into())))
                .collect();
            benchmarks[name][measure] = metric.into();
        }
    }
    benchmarks
}
