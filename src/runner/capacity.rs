//! Probing arrival rates, for [`analysis::capacity`](crate::analysis::capacity).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Bench, Halt, Point};
use crate::analysis::capacity::{cell_passes, finding, rate_of, round_passes, rung_of, search};
use crate::model::seconds;
use crate::results::{Capacity, Cell, RunResult, Sample};
use crate::workload::Override;

const FIRST_RATE: f64 = 200.0;
/// With fewer arrivals a trial says nothing.
const FEWEST_ARRIVALS: f64 = 20.0;
/// In rungs. The first round knows nothing; the later ones start near the limit.
const FIRST_STRIDE: i32 = 16;

/// One strategy's search.
struct Search {
    /// The strategy's place in the workload.
    place: usize,
    probes: BTreeMap<i32, Cell>,
    /// Each round's highest passing rate, or 0.
    limits: Vec<f64>,
}

impl Search {
    fn best_guess(&self) -> Option<i32> {
        // Rates are rounded, so a limit may lie a hair below its own rung.
        Sample::of(self.limits.iter().copied()).map(|limits| rung_of(limits.mean.max(0.001) * 1.01))
    }
}

impl Bench<'_> {
    pub async fn find_capacity(mut self) -> (Option<RunResult>, Option<Halt>) {
        let base = &self.study.points[0];
        let (load, count) = (&base.workload().load, base.contenders.len());
        let top = rung_of(base.workload().highest_rate() / 1.01);
        let ladder = rung_of((FEWEST_ARRIVALS / seconds(load.duration.0)).max(1.0)).min(top)..=top;
        let mut searches: Vec<_> =
            (0..count).map(|place| Search { place, probes: BTreeMap::new(), limits: Vec::new() }).collect();
        for round in 0..load.trials {
            for turn in 0..count {
                let this = &mut searches[(turn + round as usize) % count];
                let (start, stride) = this
                    .best_guess()
                    .map_or((rung_of(load.rate.unwrap_or(FIRST_RATE)), FIRST_STRIDE), |guess| (guess, 2));
                let passes = async |rung| round_passes(self.probe(this, rung, round).await?, round);
                let limit = search(ladder.clone(), start, stride, passes).await;
                this.limits.extend(limit.map(|rung| if ladder.contains(&rung) { rate_of(rung) } else { 0.0 }));
            }
        }
        let mut findings = Vec::new();
        for this in &mut searches {
            findings.extend(self.confirm(this, &ladder).await);
        }
        let (mut result, halt) =
            self.conclude(searches.into_iter().flat_map(|this| this.probes.into_values()).collect()).await;
        if let Some(result) = &mut result {
            result.capacity = findings;
        }
        (result, halt)
    }

    /// Steps down from the rounds' mean limit until a rate passes over all rounds together.
    async fn confirm(&mut self, this: &mut Search, ladder: &RangeInclusive<i32>) -> Option<Capacity> {
        let base = &self.study.points[0];
        let (load, guess) = (&base.workload().load, this.best_guess()?);
        let passes = async |rung| {
            for round in 0..load.trials {
                self.probe(this, rung, round).await?;
            }
            Some(cell_passes(&this.probes[&rung]))
        };
        let rung = search(*ladder.start()..=guess, guess, 1, passes).await?;
        let (confirmed, probes) = (ladder.contains(&rung).then(|| rate_of(rung)), Vec::from_iter(this.probes.values()));
        Some(finding(&base.contenders[this.place].label, this.limits.clone(), confirmed, &probes, load.rate))
    }

    /// Runs that round at that rung, unless it has been run; none once the run is halted.
    async fn probe<'a>(&mut self, this: &'a mut Search, rung: i32, round: u32) -> Option<&'a Cell> {
        let changes = [Override::new("load.think", ""), Override::new("load.rate", &rate_of(rung).to_string())];
        let point = Point::new(&self.study.source, &changes).expect("only the rate differs from the checked workload");
        let contender = &point.contenders[this.place];
        let cell = this.probes.entry(rung).or_insert_with(|| self.empty_cell(&point, contender));
        if !cell.trials.iter().any(|trial| trial.round == round) {
            self.add_trial(cell, &point, this.place, round).await;
        }
        (!self.is_halted()).then_some(cell)
    }
}
