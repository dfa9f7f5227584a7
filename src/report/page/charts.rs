//! The data behind the page's charts, in the shapes that `charts.js` declares. Times are in
//! milliseconds.

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::audit::AuditStatus;
use crate::metrics::{Interval, Spread, ratio};
use crate::results::{Cell, Range, RunResult, Sample, describe};
use crate::workload::plain_text;

/// Keeps the page of a large sweep small; its other cells are still in the table and the curves.
const MOST_CELLS_IN_DETAIL: usize = 200;
const KEYS_SHOWN: usize = 10;
const QUANTILES: [f64; 17] = [
    0.0, 0.1, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9995, 0.9999,
    0.99999,
];

fn labels(result: &RunResult) -> IndexSet<&String> {
    result
        .workload
        .strategy
        .keys()
        .filter(|label| result.cells.iter().any(|cell| cell.strategy == **label))
        .chain(result.cells.iter().map(|cell| &cell.strategy))
        .collect()
}

/// The strategy's place in the palette, which it keeps throughout the page.
pub fn colour(result: &RunResult, strategy: &str) -> usize {
    result.workload.strategy.get_index_of(strategy).unwrap_or(0) % 12
}

/// The sets of cells that can be looked at in detail, each with its title.
pub fn views(result: &RunResult) -> Vec<(String, Vec<&Cell>)> {
    if result.capacity.is_empty() {
        let most = MOST_CELLS_IN_DETAIL.div_ceil(result.workload.strategy.len().max(1));
        return result
            .points()
            .into_iter()
            .take(most)
            .map(|(settings, cells)| (describe(settings), cells))
            .collect();
    }
    let at_limit = result.capacity.iter().filter_map(|capacity| {
        let probes = || {
            result
                .cells
                .iter()
                .filter(|cell| cell.strategy == capacity.strategy)
        };
        probes()
            .find(|cell| cell.terms.rate == capacity.rate.estimate)
            .or_else(|| probes().next())
    });
    vec![("each strategy at its own limit".into(), at_limit.collect())]
}

fn millis(micros: Option<f64>) -> Option<f64> {
    micros.map(|micros| micros / 1e3)
}

fn in_millis(range: Range) -> Range {
    Range {
        estimate: millis(range.estimate),
        low: millis(range.low),
        high: millis(range.high),
    }
}

/// Stops where the samples do.
fn percentiles(spread: &Spread) -> Vec<[f64; 2]> {
    let Some(histogram) = spread.histogram.as_ref().map(|packed| packed.unpack()) else {
        return Vec::new();
    };
    let supported = QUANTILES
        .into_iter()
        .filter(|quantile| (1.0 - quantile) * spread.count as f64 >= 0.999);
    supported
        .map(|quantile| [quantile, histogram.value_at_quantile(quantile) as f64 / 1e6])
        .collect()
}

/// The trials laid over each other.
fn timeline(cell: &Cell) -> Vec<Value> {
    let point = |place: usize| {
        let intervals: Vec<&Interval> = cell
            .trials
            .iter()
            .filter_map(|trial| trial.metrics.timeline.get(place))
            .collect();
        let mut latency = Spread::default();
        intervals
            .iter()
            .for_each(|interval| latency.add(&interval.latency_us));
        let first = intervals.first()?;
        let throughput = Sample::of(intervals.iter().map(|interval| interval.throughput()))?.mean;
        let struck: u64 = intervals.iter().map(|interval| interval.struck).sum();
        Some(
            json!({"at": first.start_s + first.length_s / 2.0, "throughput": throughput, "p99": millis(latency.p99), "struck": struck}),
        )
    };
    (0..).map_while(point).collect()
}

/// The server faults that these cells met.
fn marks(cells: &[&Cell]) -> Vec<Value> {
    let faults = cells
        .iter()
        .flat_map(|cell| &cell.trials)
        .flat_map(|trial| trial.faults.iter().map(|strike| (strike, trial.measured_s)));
    let marks = faults.map(|(strike, end)| json!({"name": format!("{} of {}", strike.kind, strike.server), "from": strike.at_s, "to": (strike.at_s + strike.length_s.unwrap_or(0.0).max(end / 500.0)).min(end)}));
    marks.collect::<IndexSet<_>>().into_iter().collect()
}

fn detail(cell: &Cell, names: &[String]) -> Value {
    let profile = &cell.profile;
    let counts = &cell.counts;
    let waiting_ns = 1e3 * (profile.phases_us.acquire.total() + profile.phases_us.backoff.total());
    let mut hottest = profile.hottest_keys.clone();
    hottest.truncate(KEYS_SHOWN);
    let keys = hottest.iter().map(|key| json!({"key": names.get(key.key as usize).cloned().unwrap_or_else(|| key.key.to_string()), "traffic": ratio(key.operations, counts.outcomes.offered), "waiting": (key.waiting_ns as f64 / waiting_ns).min(1.0)}));
    let retries = counts.retries.named();
    let attempts: Vec<_> = [(
        "decisive",
        counts.attempts.saturating_sub(counts.retries.total()),
    )]
    .into_iter()
    .chain(retries)
    .collect();
    let service = cell
        .trials
        .iter()
        .map(|trial| trial.metrics.service)
        .filter(|service| service.commits > 0 && cell.fairness.is_some());
    let [fewest, most] = [0, 1].map(|end| {
        Sample::of(service.clone().map(|service| {
            ([service.fewest, service.most][end] * service.clients) as f64 / service.commits as f64
        }))
        .map(|sample| sample.mean)
    });
    json!({
        "strategy": cell.strategy,
        "percentiles": {"all": percentiles(&profile.latency_us.all), "hot": percentiles(&profile.latency_us.hot), "cold": percentiles(&profile.latency_us.cold)},
        "phases": profile.phases_us.named().map(|(name, phase)| (name, millis(phase.mean).unwrap_or(0.0))),
        "outcomes": counts.outcomes.named(),
        "attempts": attempts,
        "timeline": timeline(cell),
        "keys": keys.collect::<Vec<_>>(),
        "service": {"fewest": fewest, "most": most, "fairness": cell.fairness},
    })
}

pub fn of(result: &RunResult) -> Value {
    let strategies = labels(result).into_iter().map(|label| {
        let broken = result.cells.iter().any(|cell| {
            cell.strategy == *label
                && cell.audit.status == AuditStatus::Violated
                && !cell.audit.blames_store()
        });
        json!({"label": label, "colour": colour(result, label), "broken": broken})
    });
    let views = views(result).into_iter().filter(|(_, cells)| !cells.is_empty()).map(|(title, cells)| {
        let terms = &cells[0].terms;
        let slo = millis(terms.slo.and_then(|slo| slo.p99).map(|p99| p99.micros()));
        json!({"title": title, "slo": slo, "deadline": terms.deadline.micros() / 1e3, "marks": marks(&cells), "cells": cells.into_iter().map(|cell| detail(cell, result.trace.as_ref().map_or(&[], |trace| &trace.hottest_keys))).collect::<Vec<_>>()})
    });
    let values =
        |settings: &crate::results::Settings| settings.values().map(plain_text).collect::<Vec<_>>();
    let cells = result.cells.iter().map(|cell| {
        let broken = cell.audit.status == AuditStatus::Violated && !cell.audit.blames_store();
        json!({"strategy": cell.strategy, "at": values(&cell.settings), "broken": broken, "throughput": cell.throughput, "p99": in_millis(cell.p99_us)})
    });
    let winners = result.verdicts.iter().map(
        |verdict| json!({"at": values(&verdict.settings), "strategy": verdict.recommended, "tied": verdict.tied_with}),
    );
    let fits = result.scalability.iter().map(|law| {
        let highest = law.points.iter().map(|[load, _]| *load).fold(1.0, f64::max);
        let loads = (0..=40).map(|step| 1.0 + (highest - 1.0) * (f64::from(step) / 40.0).powi(2));
        json!({"strategy": law.strategy, "group": describe(&law.settings), "good": law.fits_well, "points": law.points, "curve": loads.map(|load| [load, law.throughput_at(load)]).collect::<Vec<_>>()})
    });
    json!({
        "strategies": strategies.collect::<Vec<_>>(),
        "fields": result.cells[0].settings.keys().collect::<Vec<_>>(),
        "open": result.cells[0].terms.rate.is_some(),
        "cells": cells.collect::<Vec<_>>(),
        "views": views.collect::<Vec<_>>(),
        "winners": winners.collect::<Vec<_>>(),
        "capacity": result.capacity.iter().map(|capacity| json!({"strategy": capacity.strategy, "rate": capacity.rate})).collect::<Vec<_>>(),
        "fits": fits.collect::<Vec<_>>(),
    })
}
