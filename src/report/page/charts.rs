//! The data behind the page's charts, in the shapes that `charts.js` declares. Times are in
//! milliseconds.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::analysis::overload::backlog;
use crate::analysis::{self, slo};
use crate::audit::AuditStatus;
use crate::metrics::{ClientCommits, KeyShare, Spread, ratio};
use crate::report::{time, words};
use crate::results::figures::{self, named};
use crate::results::{
    Capacity, Cell, Range, RunResult, Sample, Scalability, Settings, Stage, Verdict, describe,
    title,
};
use crate::workload::{Distribution, plain_text};

/// Keeps the page of a large sweep small; its other cells are still in the table and the curves.
const MOST_CELLS_IN_DETAIL: usize = 200;
const KEYS_SHOWN: usize = 10;
/// A key is hot if it is drawn this many times as often as the mean, and too often for chance.
const HOT_FACTOR: f64 = 3.0;
const FEWEST_DRAWS: u64 = 10;
/// As many as `style.css` has.
const COLOURS: usize = 24;
const QUANTILES: [f64; 17] = [
    0.0, 0.1, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 0.9995, 0.9999,
    0.99999,
];

/// Those that matter most come first: the picks, and then the others as they rank.
fn labels(result: &RunResult) -> IndexSet<&String> {
    let picks = result.verdicts.iter().flat_map(|it| &it.recommended);
    let first = views(result).first().map(|(_, cells)| words::ranked(cells));
    let cells = first.into_iter().flatten().chain(&result.cells);
    picks.chain(cells.map(|cell| &cell.strategy)).collect()
}

/// The strategy's place in the palette, which it keeps throughout the page.
pub fn colour(result: &RunResult, strategy: &str) -> usize {
    result.workload.strategy.get_index_of(strategy).unwrap_or(0) % COLOURS
}

/// The sets of cells that can be looked at in detail, each with its title.
pub fn views<'a>(result: &'a RunResult) -> Vec<(String, Vec<&'a Cell>)> {
    if result.capacity.is_empty() {
        let most = MOST_CELLS_IN_DETAIL.div_ceil(result.workload.strategy.len().max(1));
        let points = result.points().into_iter().take(most);
        return Vec::from_iter(points.map(|(settings, cells)| (describe(settings), cells)));
    }
    let at_limit = |search: &'a Capacity| {
        let is_at_limit = |cell: &&Cell| cell.terms.rate == search.rate.estimate;
        let probes = || result.probes(search);
        probes().find(is_at_limit).or(probes().next())
    };
    let view = |searches: &'a [Capacity]| {
        let title = title("each strategy at its own limit", &searches[0].settings);
        (title, searches.iter().filter_map(at_limit).collect())
    };
    let points = result.capacity.chunk_by(|a, b| a.settings == b.settings);
    points.map(view).collect()
}

fn millis(micros: Option<f64>) -> Option<f64> {
    micros.map(|micros| micros / 1e3)
}

pub fn in_millis(range: Range) -> Range {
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
    let is_supported = |quantile: &f64| (1.0 - quantile) * spread.count as f64 >= 0.999;
    let point = |quantile| [quantile, histogram.value_at_quantile(quantile) as f64 / 1e6];
    Vec::from_iter(QUANTILES.into_iter().filter(is_supported).map(point))
}

/// The trials laid over each other.
fn timeline(cell: &Cell) -> Vec<Value> {
    let backlogs = Vec::from_iter(cell.trials.iter().map(|it| backlog(&it.metrics.timeline)));
    let point = |place: usize| {
        let timelines = cell.trials.iter().map(|trial| &trial.metrics.timeline);
        let intervals = Vec::from_iter(timelines.filter_map(|timeline| timeline.get(place)));
        let first = intervals.first()?;
        let (mut latency, mut struck, mut length_s) = (Spread::default(), 0, 0.0);
        for interval in &intervals {
            latency.add(&interval.latency_us);
            struck += interval.struck;
            length_s += interval.length_s;
        }
        let throughput = Sample::of(intervals.iter().map(|interval| interval.throughput()))?.mean;
        Some(json!({
            "at": first.start_s + first.length_s / 2.0,
            "throughput": throughput,
            "offered": cell.terms.rate.map(|_| latency.count as f64 / length_s),
            "p99": millis(latency.p99),
            "struck": struck,
            "end": first.start_s + first.length_s,
            // A recovery is that of the worst trial.
            "backlog": backlogs.iter().filter_map(|it| it.get(place).copied()).reduce(f64::max),
        }))
    };
    (0..).map_while(point).collect()
}

/// The server faults that these cells met.
fn marks(cells: &[&Cell]) -> Vec<Value> {
    let mut struck = IndexMap::<_, IndexSet<_>>::new();
    for cell in cells {
        for trial in &cell.trials {
            for fault in &trial.faults {
                // A fault with no length is still drawn wide enough to see.
                let length = fault.length_s.unwrap_or(0.0).max(trial.measured_s / 500.0);
                let mark = json!({
                    "name": format!("{} of {}", fault.kind, fault.server),
                    "from": fault.at_s,
                    "to": (fault.at_s + length).min(trial.measured_s),
                });
                struck.entry(mark).or_default().insert(&cell.strategy);
            }
        }
    }
    let with_names = |(mut mark, labels): (Value, IndexSet<_>)| {
        mark["whose"] = named(&Vec::from_iter(labels), "strategies").into();
        mark
    };
    struck.into_iter().map(with_names).collect()
}

/// Each run of stages that overloaded it, and when it recovered.
fn overloads(cell: &Cell) -> Vec<Value> {
    let runs = cell.stages.chunk_by(|a, b| a.overloaded == b.overloaded);
    let describe = |stages: &[Stage]| {
        let last = stages.last().filter(|it| it.overloaded)?;
        let after_s = last.recovered_after_s.flatten();
        let text = match after_s {
            None => "did not recover".into(),
            Some(0.0) => "recovered at once".into(),
            Some(seconds) => format!("recovered after {}", figures::time(seconds * 1e6)),
        };
        let well = after_s.map(|it| last.end_s() + it);
        Some(json!({"from": stages[0].start_s, "to": last.end_s(), "well": well, "text": text}))
    };
    runs.filter_map(describe).collect()
}

/// The hot ones of `count` keys, or all of a few. `names` are their texts in a trace.
fn keys(cell: &Cell, count: u32, names: &[String]) -> Vec<Value> {
    let phases = &cell.profile.phases_us;
    let waiting_ns = 1e3 * (phases.acquire.total() + phases.backoff.total());
    let mean = cell.counts.outcomes.offered as f64 / f64::from(count);
    let least = match count as usize {
        ..=KEYS_SHOWN => 1,
        _ => FEWEST_DRAWS.max((HOT_FACTOR * mean) as u64),
    };
    let hottest = cell.profile.hottest_keys.iter();
    let drawn = hottest.filter(|key| key.operations >= least);
    let describe = |key: &KeyShare| {
        json!({
            "key": names.get(key.key as usize).cloned().unwrap_or_else(|| key.key.to_string()),
            "traffic": ratio(key.operations, cell.counts.outcomes.offered),
            "waiting": (waiting_ns > 0.0).then(|| (key.waiting_ns as f64 / waiting_ns).min(1.0)),
        })
    };
    drawn.take(KEYS_SHOWN).map(describe).collect()
}

/// The commits of the worst and the best served client, as multiples of the mean.
fn service(cell: &Cell) -> Value {
    let relative = |commits: fn(&ClientCommits) -> u64| {
        cell.mean(|trial| {
            let service = &trial.metrics.service;
            ratio(commits(service) * service.clients, service.commits)
        })
    };
    json!({
        "fewest": relative(|service| service.fewest),
        "most": relative(|service| service.most),
        "fairness": cell.fairness,
    })
}

/// The time that an operation spends in each statement.
fn statements(cell: &Cell) -> Vec<(String, f64)> {
    let operations = cell.counts.outcomes.offered.max(1) as f64;
    let mut parts = IndexMap::<_, f64>::new();
    for figures in cell.profile.statements() {
        let name = figures.place.clone();
        let name = name.unwrap_or_else(|| time::statement_name(figures, false));
        *parts.entry(name).or_default() += figures.latency_us.total() / 1e3 / operations;
    }
    parts.into_iter().collect()
}

fn detail(cell: &Cell, key_count: u32, names: &[String]) -> Value {
    let (latencies, counts) = (&cell.profile.latency_us, &cell.counts);
    let decisive = counts.attempts.saturating_sub(counts.retries.total());
    let attempts = [&[("decisive", decisive)][..], &counts.retries.named()].concat();
    let phases = cell.profile.phases_us.named();
    let phases = phases.map(|(name, phase)| (name, millis(phase.mean).unwrap_or(0.0)));
    let wait = |(wait, share)| {
        (
            time::wait_name(cell, wait).replace('`', ""),
            share,
            figures::percent(share),
        )
    };
    json!({
        "strategy": cell.strategy,
        "percentiles": {
            "all": percentiles(&latencies.all),
            "hot": percentiles(&latencies.hot),
            "cold": percentiles(&latencies.cold),
        },
        "phases": phases,
        "statements": statements(cell),
        "waits": Vec::from_iter(analysis::time::waits(cell).map(wait)),
        "outcomes": counts.outcomes.named(),
        "attempts": attempts,
        "timeline": timeline(cell),
        "overloads": overloads(cell),
        "keys": keys(cell, key_count, names),
        "service": service(cell),
    })
}

/// Why its speed does not count.
fn flaw(cell: &Cell) -> Option<&'static str> {
    let is_broken = cell.audit.status == AuditStatus::Violated && !cell.audit.blames_store();
    let race = cell.has_race().then_some("has a race");
    is_broken.then_some("broke the data").or(race)
}

fn values(settings: &Settings) -> Vec<String> {
    settings.values().map(plain_text).collect()
}

fn view(result: &RunResult, title: &str, cells: &[&Cell]) -> Value {
    let terms = &cells[0].terms;
    let (_, keys) = result.workload.hottest_table();
    let stage = |stage: &Stage| json!({"name": stage.name, "from": stage.start_s});
    let key_names = match (&result.trace, keys.distribution) {
        (Some(trace), Distribution::Trace) => &trace.hottest_keys[..],
        _ => &[],
    };
    json!({
        "title": title,
        "slo": millis(terms.slo.and_then(|slo| slo.p99).map(|p99| p99.micros())),
        "deadline": terms.deadline.micros() / 1e3,
        "scripts": !result.workload.has_trial_table(),
        "marks": marks(cells),
        "stages": Vec::from_iter(cells[0].stages.iter().map(stage)),
        "cells": cells.iter().map(|cell| detail(cell, keys.count, key_names)).collect::<Vec<_>>(),
    })
}

fn summary(result: &RunResult, cell: &Cell) -> Value {
    let search = result.capacity.iter().find(|search| search.covers(cell));
    json!({
        "strategy": cell.strategy,
        "search": search.map(Capacity::title),
        "rate": cell.terms.rate,
        "at": values(&cell.settings),
        "broken": flaw(cell),
        "met": slo::holds(cell),
        "throughput": cell.throughput,
        "p99": in_millis(cell.p99_us),
    })
}

fn winner(verdict: &Verdict) -> Value {
    json!({
        "at": values(&verdict.settings),
        "strategy": verdict.recommended,
        "decided": verdict.decided,
        "headline": verdict.headline,
    })
}

fn fit(law: &Scalability) -> Value {
    let highest = law.points.iter().map(|[load, _]| *load).fold(1.0, f64::max);
    let loads = (0..=40).map(|step| 1.0 + (highest - 1.0) * (f64::from(step) / 40.0).powi(2));
    json!({
        "strategy": law.strategy,
        "group": describe(&law.settings),
        "good": law.fits_well,
        "points": law.points,
        "curve": loads.map(|load| [load, law.throughput_at(load)]).collect::<Vec<_>>(),
    })
}

pub fn of(result: &RunResult) -> Value {
    let strategies = labels(result).into_iter().map(|label| {
        let mut cells = result.cells.iter().filter(|cell| cell.strategy == *label);
        let broken = cells.find_map(flaw);
        json!({"label": label, "colour": colour(result, label), "broken": broken})
    });
    let mut views = views(result);
    views.retain(|(_, cells)| !cells.is_empty());
    let views = views
        .iter()
        .map(|(title, cells)| view(result, title, cells));
    let capacities = result.capacity.iter().map(|search| {
        let text = words::floor(search.is_floor, figures::number(search.rate.estimate));
        json!({"strategy": search.strategy, "rate": search.rate.estimate, "text": text})
    });
    let passed_beyond = |search: &Capacity| {
        let mut probes = result.probes(search);
        probes.any(|it| it.terms.rate > search.rate.estimate && slo::holds(it))
    };
    json!({
        "strategies": strategies.collect::<Vec<_>>(),
        "fields": result.cells[0].settings.keys().collect::<Vec<_>>(),
        "open": result.cells[0].terms.rate.is_some(),
        "cells": result.cells.iter().map(|cell| summary(result, cell)).collect::<Vec<_>>(),
        "views": views.collect::<Vec<_>>(),
        "winners": result.verdicts.iter().map(winner).collect::<Vec<_>>(),
        "ranking": super::bars::of(result),
        "capacity": capacities.collect::<Vec<_>>(),
        "passedBeyond": result.capacity.iter().any(passed_beyond),
        "fits": result.scalability.iter().map(fit).collect::<Vec<_>>(),
    })
}
