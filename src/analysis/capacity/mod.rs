//! The highest arrival rate that meets the SLO, and what limits it.

mod bottleneck;
mod search;
#[cfg(test)]
mod tests;
mod verdict;

pub use bottleneck::Bottleneck;
pub use search::{Prober, Search, rate_of, rung_of};
pub use verdict::{Findings, Ranked, findings, rate};

use super::{slo, warnings};
use crate::results::{Capacity, Cell, Environment, Range, RunResult, Sample};
use bottleneck::bottleneck;
use search::STEP;

/// A probe that rejected work, or committed none, proves nothing: rejections are cheap.
pub fn passes(cell: &Cell) -> bool {
    slo::holds(cell)
        && cell.counts.outcomes.committed > 0
        && warnings::sold_out(cell).is_none()
        && warnings::refusing(cell).is_none()
}

/// The highest p99 as a share of its target. It is infinite if the cell fails for another reason.
pub fn strain(cell: &Cell) -> f64 {
    let shares = slo::targets(cell)
        .filter_map(|(slo, scope)| Some(scope.pooled().latency_us.p99? / slo.p99?.micros()));
    let highest = shares.fold(0.0, f64::max);
    if highest > 1.0 || passes(cell) {
        highest
    } else {
        f64::INFINITY
    }
}

fn offered_rate(cell: &Cell) -> f64 {
    cell.terms.rate.unwrap_or(0.0)
}

/// Student's interval of the logarithms of the rounds' `limits`, widened by two rungs below and one
/// above, and to hold the `confirmed` rate.
fn interval(limits: &[f64], confirmed: f64) -> Range {
    let ends = if limits.contains(&0.0) {
        let range = Range::of(limits.iter().copied());
        range.high.map(|high| (0.0, high))
    } else {
        // The p99 of many trials together is set by the worse ones, so the truth may lie a whole
        // standard deviation below the mean of the rounds.
        Sample::of(limits.iter().map(|limit| limit.ln())).and_then(|sample| {
            let (low, high) = sample.interval()?;
            Some(((low - sample.deviation()).exp(), high.exp()))
        })
    };
    Range {
        estimate: Some(confirmed),
        low: ends.map(|(low, _)| low.min(confirmed) / STEP.powi(2)),
        high: ends.map(|(_, high)| high.max(confirmed) * STEP),
    }
}

/// The lowest of the `probes` above the `confirmed` rate that failed, and what it shows.
pub fn limit<'a>(
    probes: impl Iterator<Item = &'a Cell>,
    confirmed: f64,
    environment: &Environment,
) -> (Option<&'a Cell>, Bottleneck<'a>) {
    let failed = probes
        .filter(|cell| offered_rate(cell) > confirmed && !passes(cell))
        .min_by(|a, b| offered_rate(a).total_cmp(&offered_rate(b)));
    let cause = failed.map_or(Bottleneck::Untried, |cell| bottleneck(cell, environment));
    (failed, cause)
}

/// `limits` are the rounds' own, and `probes` the strategy's.
pub fn finding(
    strategy: &str,
    limits: Vec<f64>,
    confirmed: f64,
    probes: &[&Cell],
    own_rate: Option<f64>,
) -> Capacity {
    // No cause that hides the limit depends on the machine.
    let (_, cause) = limit(probes.iter().copied(), confirmed, &Environment::default());
    Capacity {
        strategy: strategy.into(),
        rate: interval(&limits, confirmed),
        is_floor: cause.hides_the_limit(),
        headroom: own_rate.map(|own| confirmed / own),
        limits,
        ..Capacity::default()
    }
}

/// Lowers each saved capacity whose probe misses the SLO to the highest probe that meets it.
pub fn recheck(result: &mut RunResult) {
    let own_rate = result.workload.rate();
    for saved in &mut result.capacity {
        let cells = result.cells.iter();
        let probes = Vec::from_iter(cells.filter(|cell| cell.strategy == saved.strategy));
        let claimed = rate(saved);
        let passing = probes.iter().copied().filter(|cell| passes(cell));
        let rates = passing.map(offered_rate).filter(|rate| *rate <= claimed);
        let confirmed = rates.fold(0.0, f64::max);
        if confirmed < claimed {
            let limits = saved.limits.clone();
            *saved = finding(&saved.strategy, limits, confirmed, &probes, own_rate);
        }
    }
}
