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
    let figure = |strategy: &str, settings: &'a Settings, range: Range| {
        range.estimate.map(|_| Figure {
            name: format!("{}/{strategy}", result.workload.name),
            settings,
            range,
        })
    };
    let mut figures = Vec::new();
    for cell in result.cells.iter().filter(|_| result.capacity.is_empty()) {
        let range = if latency {
            cell.p99_us
        } else {
            cell.throughput
        };
        figures.extend(figure(&cell.strategy, &cell.settings, range));
    }
    for search in result.capacity.iter().filter(|_| !latency) {
        figures.extend(figure(&search.strategy, &search.settings, search.rate));
    }
    figures
}

/// For github-action-benchmark's `customBiggerIsBetter`, or with `latency`,
/// `customSmallerIsBetter`.
pub fn github_action(result: &RunResult, latency: bool) -> Value {
    let entry = |figure: Figure<'_>| {
        let range = figure.range;
        let unit = if latency { "us at p99" } else { "operations/s" };
        let mut entry = json!({"name": figure.title(), "unit": unit, "value": range.estimate});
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
            let names = ["value", "lower_value", "upper_value"].into_iter();
            let fields = names.zip([figure.range.estimate, figure.range.low, figure.range.high]);
            let values = fields.filter_map(|(name, value)| Some((name, value? * scale)));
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
        let parameters = figure.settings.iter().map(|(field, value)| match value {
            Value::Array(_) | Value::Object(_) => (field, value.to_string().into()),
            scalar => (field, scalar.clone()),
        });
        let parameters = Value::from_iter(parameters);
        let entries = benchmarks.entry(figure.name.clone()).or_default();
        let entry = entries.entry(figure.title());
        entry.or_insert_with(|| json!({"parameters": parameters}))["measures"][measure] = values;
    }
    benchmarks
        .into_iter()
        .map(|(name, entries)| (name, Value::from_iter(entries.into_values())))
        .collect()
}
