//! The chart that ranks the strategies: by the figure that the verdict used, and in its order.

use serde::Serialize;

use super::charts::in_millis;
use crate::analysis::ranking::{Exclusion, Measure, exclusion, is_failing, worst_success};
use crate::report::answer::share_of_ticks;
use crate::report::verdict::phrases::describe_slo;
use crate::report::words;
use crate::results::figures::{number, percent};
use crate::results::{Capacity, Cell, Range, RunResult, Settings};

#[derive(Serialize)]
pub struct Ranking {
    caption: String,
    axis: &'static str,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    strategy: String,
    name: String,
    /// Empty for one that is set apart: its bar might be the longest, and look like a win.
    #[serde(flatten)]
    range: Range,
    text: String,
    /// Whether the true figure may be higher.
    floor: bool,
    pick: bool,
}

pub fn why_apart(cell: &Cell) -> Option<&'static str> {
    Some(match exclusion(cell)? {
        Exclusion::Control => "the control",
        Exclusion::Race => "has a race",
        Exclusion::StoreLostData => "the store lost data",
        Exclusion::BrokeData => "broke the data",
        Exclusion::NoCommits => "no commits",
        Exclusion::NotAudited => "not audited",
        Exclusion::MarkedUnsafe => "marked unsafe",
        Exclusion::SharesOwnSql => "your SQL not checked",
        Exclusion::ApartFromService => "not on your service's data",
        Exclusion::Refuses => "refuses work",
        Exclusion::FewerRows => "changes too few rows",
        Exclusion::Ceiling => "a ceiling",
    })
}

fn is_pick(result: &RunResult, settings: &Settings, strategy: &str) -> bool {
    let verdict = result.verdicts.iter().find(|it| it.settings == *settings);
    verdict.is_some_and(|it| it.recommended.as_deref() == Some(strategy))
}

impl Bar {
    fn new(cell: &Cell, mut range: Range, text: String, floor: bool) -> Self {
        if floor {
            (range.low, range.high) = (None, None);
        }
        let apart = why_apart(cell);
        Self {
            strategy: cell.strategy.clone(),
            name: cell.strategy.clone(),
            range: if apart.is_some() {
                Range::default()
            } else {
                range
            },
            text: apart.map_or(text, String::from),
            floor: floor && apart.is_none(),
            pick: false,
        }
    }

    fn of_share(cell: &Cell, share: Option<f64>) -> Self {
        let range = Range {
            estimate: share.map(|it| 100.0 * it),
            ..Range::default()
        };
        Self::new(cell, range, percent(share), false)
    }
}

impl Ranking {
    fn new(title: &str, axis: &'static str, bars: Vec<Bar>) -> Self {
        let remarks = [
            (bars.iter().any(|it| it.pick), " ★ is the one to take."),
            (
                bars.iter().any(|it| it.range.high.is_some()),
                " A line is the 95% interval.",
            ),
            (
                bars.iter().any(|it| it.floor),
                " An arrow means that much or more.",
            ),
        ];
        let remarks = remarks
            .into_iter()
            .filter_map(|(holds, text)| holds.then_some(text));
        Self {
            caption: format!("{title}.{}", String::from_iter(remarks)),
            axis,
            bars,
        }
    }
}

pub fn of(result: &RunResult) -> Option<Ranking> {
    if !result.capacity.is_empty() {
        return Some(limits(result));
    }
    let first = result.cells.first().filter(|it| it.settings.is_empty())?;
    let cells = words::ranked(&Vec::from_iter(&result.cells));
    let (title, axis, bar): (_, _, fn(&Cell) -> Bar) = match Measure::of(first) {
        Measure::Throughput => ("Throughput, where more is better", "commits/s", |cell| {
            Bar::new(
                cell,
                cell.throughput,
                number(cell.throughput.estimate),
                false,
            )
        }),
        Measure::Ticks => ("The job's ticks that were run", "ticks run (%)", |cell| {
            Bar::of_share(cell, share_of_ticks(cell))
        }),
        // If even the best fails often, every p99 is only a floor.
        Measure::Latency if is_failing(cells[0]) => {
            ("Success of the worst operation", "success (%)", |cell| {
                Bar::of_share(cell, worst_success(cell))
            })
        }
        Measure::Latency => ("p99, where less is better", "p99 (ms)", |cell| {
            Bar::new(
                cell,
                in_millis(cell.p99_us),
                words::p99(cell),
                cell.p99_is_floor(),
            )
        }),
    };
    let marked = |cell: &&Cell| Bar {
        pick: is_pick(result, &cell.settings, &cell.strategy),
        ..bar(cell)
    };
    Some(Ranking::new(
        title,
        axis,
        cells.iter().map(marked).collect(),
    ))
}

fn limits(result: &RunResult) -> Ranking {
    let bar = |search: &Capacity| {
        let gravity = |cell: &&Cell| (cell.audit.status, cell.counts.outcomes.committed);
        let probe = result.probes(search).max_by_key(gravity)?;
        let text = words::floor(search.is_floor, number(search.rate.estimate));
        Some(Bar {
            name: search.title(),
            pick: is_pick(result, &search.settings, &search.strategy),
            ..Bar::new(probe, search.rate, text, search.is_floor)
        })
    };
    let mut bars = Vec::from_iter(result.capacity.iter().filter_map(bar));
    let rate = |bar: &Bar| bar.range.estimate.unwrap_or(-1.0);
    bars.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let title = format!(
        "The highest rate that keeps {}",
        describe_slo(&result.cells[0])
    );
    Ranking::new(&title, "arrivals/s", bars)
}
