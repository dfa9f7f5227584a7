//! A result as the services that track benchmarks over time read it.

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::results::{Range, RunResult, Settings, title};

/// One figure of a cell, or in a capacity search, of a strategy.
struct Figure<'a> {
    /// The workload's name and the strategy's.
    name: String,
    settings: &'a Settings,
    range: Range,
}

impl Figure<'_> {
    fn title(&self) -> String {
        title(&self.name, self.settings)
    }
}

fn figures<'a>(result: &'a RunResult, latency: bool) -> Vec<Figure<'a>> {
    let figure = |strategy: &str, settings: &'a Settings, range| Figure {
        name: format!("{}/{strategy}", result.workload.name),
        settings,
        range,
    };
    let cells = result.cells.iter().filter(|_| result.capacity.is_empty());
    let cells = cells.map(|cell| {
        figure(
            &cell.strategy,
            &cell.settings,
            if latency {
                cell.p99_us
            } else {
                cell.throughput
            },
        )
    });
    let searches = result.capacity.iter().filter(|_| !latency);
    let all =
        cells.chain(searches.map(|search| figure(&search.strategy, &search.settings, search.rate)));
    all.filter(|figure| figure.range.estimate.is_some())
        .collect()
}

/// For github-action-benchmark's `customBiggerIsBetter`, or with `latency`,
/// `customSmallerIsBetter`.
pub fn github_action(result: &RunResult, latency: bool) -> Value {
    let entry = |figure: Figure<'_>| {
        let range = figure.range;
        let mut entry = json!({"name": figure.title(), "unit": if latency { "us at p99" } else { "operations/s" }, "value": range.estimate});
        if let Some((high, estimate)) = range.high.zip(range.estimate) {
            entry["range"] = format!("± {:.1}", high - estimate).into();
        }
        entry
    };
    figures(result, latency).into_iter().map(entry).collect()
}

/// Each figure with Bencher's measure for it, and its values. The built-in `latency` is in nanoseconds.
fn bencher_metrics(result: &RunResult) -> impl Iterator<Item = (Figure<'_>, &str, Value)> {
    let measures = [("throughput", false, 1.0), ("latency", true, 1e3)];
    measures.into_iter().flat_map(|(measure, latency, scale)| {
        figures(result, latency).into_iter().map(move |figure| {
            let Range {
                estimate,
                low,
                high,
            } = figure.range;
            let fields = [
                ("value", estimate),
                ("lower_value", low),
                ("upper_value", high),
            ];
            let values = fields
                .into_iter()
                .filter_map(|(field, value)| Some((field, value? * scale)));
            (figure, measure, Value::from_iter(values))
        })
    })
}

pub fn bencher(result: &RunResult) -> Value {
    let mut benchmarks = json!({});
    for (figure, measure, values) in bencher_metrics(result) {
        benchmarks[figure.title()][measure] = values;
    }
    benchmarks
}

/// A sweep's settings become the parameters of one benchmark. Those must be scalars.
pub fn bencher_v1(result: &RunResult) -> Value {
    let mut benchmarks = IndexMap::<String, IndexMap<String, Value>>::new();
    for (figure, measure, values) in bencher_metrics(result) {
        let scalar = |value: &Value| {
            if value.is_array() || value.is_object() {
                value.to_string().into()
            } else {
                value.clone()
            }
        };
        let parameters = Value::from_iter(
            figure
                .settings
                .iter()
                .map(|(field, value)| (field, scalar(value))),
        );
        let entry = benchmarks
            .entry(figure.name.clone())
            .or_default()
            .entry(figure.title());
        entry.or_insert_with(|| json!({"parameters": parameters}))["measures"][measure] = values;
    }
    benchmarks
        .into_iter()
        .map(|(name, entries)| (name, Value::from_iter(entries.into_values())))
        .collect()
}
