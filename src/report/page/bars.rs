//! The chart that ranks the strategies: by the figure that the verdict used, and in its order.

use serde_json::{Value, json};

use super::charts::in_millis;
use crate::analysis::ranking::{Exclusion, Measure, exclusion, is_failing, worst_success};
use crate::report::answer::share_of_ticks;
use crate::report::verdict::phrases::describe_slo;
use crate::report::words;
use crate::results::figures::{number, percent};
use crate::results::{Capacity, Cell, Range, RunResult, Settings, title};

/// A figure, its text, and whether the true one may be higher.
type Figure = (Range, String, bool);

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

fn bar(result: &RunResult, cell: &Cell, settings: &Settings, figure: Figure) -> Value {
    let verdict = result.verdicts.iter().find(|it| it.settings == *settings);
    // One that is set apart has no bar: it might be the longest, and look like a win.
    let (range, text, is_floor) = match why_apart(cell) {
        Some(why) => (Range::default(), why.into(), false),
        None => figure,
    };
    json!({
        "strategy": cell.strategy,
        "name": title(&cell.strategy, settings),
        "estimate": range.estimate,
        "low": range.low.filter(|_| !is_floor),
        "high": range.high.filter(|_| !is_floor),
        "text": text,
        "floor": is_floor,
        "pick": verdict.is_some_and(|it| it.recommended.as_ref() == Some(&cell.strategy)),
    })
}

fn chart(title: &str, axis: &str, bars: Vec<Value>) -> Value {
    let mut caption = format!("{title}.");
    for (field, remark) in [
        ("pick", " ★ is the one to take."),
        ("high", " A line is the 95% interval."),
        ("floor", " ≥ means that much or more."),
    ] {
        let has = |bar: &Value| bar[field] == true || bar[field].is_number();
        caption.extend(bars.iter().any(has).then_some(remark));
    }
    json!({"caption": caption, "axis": axis, "bars": bars})
}

fn share(share: Option<f64>) -> Figure {
    let range = Range::of(share.map(|share| 100.0 * share));
    (range, percent(share), false)
}

pub fn of(result: &RunResult) -> Option<Value> {
    if !result.capacity.is_empty() {
        return Some(limits(result));
    }
    let first = result.cells.first().filter(|it| it.settings.is_empty())?;
    let cells = words::ranked(&Vec::from_iter(&result.cells));
    let (title, axis, figure): (_, _, fn(&Cell) -> Figure) = match Measure::of(first) {
        Measure::Throughput => ("Throughput, where more is better", "commits/s", |cell| {
            (cell.throughput, number(cell.throughput.estimate), false)
        }),
        Measure::Ticks => ("The job's ticks that were run", "ticks run (%)", |cell| {
            share(share_of_ticks(cell))
        }),
        Measure::Latency if !is_failing(cells[0]) => {
            ("p99, where less is better", "p99 (ms)", |cell| {
                (
                    in_millis(cell.p99_us),
                    words::p99(cell),
                    cell.p99_is_floor(),
                )
            })
        }
        // If even the best fails often, every p99 is only a floor.
        Measure::Latency => (
            "The success of each strategy's worst operation",
            "worst operation's success (%)",
            |cell| share(worst_success(cell)),
        ),
    };
    let bars = cells
        .iter()
        .map(|cell| bar(result, cell, &cell.settings, figure(cell)));
    Some(chart(title, axis, bars.collect()))
}

fn limits(result: &RunResult) -> Value {
    let of_search = |search: &Capacity| {
        let gravity = |cell: &&Cell| (cell.audit.status, cell.counts.outcomes.committed);
        let probe = result.probes(search).max_by_key(gravity)?;
        let text = words::floor(search.is_floor, number(search.rate.estimate));
        Some(bar(
            result,
            probe,
            &search.settings,
            (search.rate, text, search.is_floor),
        ))
    };
    let mut bars = Vec::from_iter(result.capacity.iter().filter_map(of_search));
    let rate = |bar: &Value| bar["estimate"].as_f64().unwrap_or(-1.0);
    bars.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let slo = describe_slo(&result.cells[0]);
    chart(
        &format!("The highest rate that keeps {slo}"),
        "arrivals/s",
        bars,
    )
}
