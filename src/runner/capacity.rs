//! Probing arrival rates, for [`analysis::capacity`](crate::analysis::capacity).

use std::collections::BTreeMap;

use super::retakes::{is_disturbed, may_discard};
use super::run::{Ending, Runner};
use crate::analysis::capacity::{Prober, Search, finding, passes, rate_of, rung_of, strain};
use crate::model::seconds;
use crate::results::{Cell, TrialResult};
use crate::study::Point;
use crate::workload::Override;

const FIRST_RATE: f64 = 200.0;
/// With fewer arrivals a trial says nothing.
const FEWEST_ARRIVALS: f64 = 20.0;

/// One strategy's trials at one rate.
struct Probe {
    /// The probe's cell, with no trial in it.
    empty: Cell,
    rounds: BTreeMap<u32, TrialResult>,
}

impl Probe {
    fn cell_of<'a>(&self, trials: impl IntoIterator<Item = &'a TrialResult>) -> Cell {
        let mut cell = self.empty.clone();
        trials
            .into_iter()
            .for_each(|measured| cell.add_trial(measured.trial.clone(), &measured.profile));
        cell.derive_figures();
        cell
    }

    fn cell(&self) -> Cell {
        self.cell_of(self.rounds.values())
    }
}

/// Runs the probes of the strategy at `place` in the workload.
struct Probes<'a, 'run> {
    runner: &'a mut Runner<'run>,
    place: usize,
    /// The probes of all strategies, by place and rung.
    all: &'a mut BTreeMap<(usize, i32), Probe>,
}

impl Prober for Probes<'_, '_> {
    async fn probe(&mut self, rung: i32, round: u32) -> Option<f64> {
        let runner = &mut *self.runner;
        let place = self.place;
        let changes = [
            Override::new("load.think", ""),
            Override::new("load.rate", &rate_of(rung).to_string()),
        ];
        let point = Point::new(&runner.study.source, &changes)
            .expect("only the rate differs from the checked workload");
        let new = || Probe {
            empty: runner.empty_cell(&point, &point.strategies[place]),
            rounds: BTreeMap::new(),
        };
        let probe = self.all.entry((place, rung)).or_insert_with(new);
        while probe
            .rounds
            .get(&round)
            .is_none_or(|earlier| may_discard(&probe.empty, &earlier.trial))
        {
            let measured = runner.run_trial(&probe.empty, &point, place, round).await?;
            let is_retaken = is_disturbed(&measured.trial)
                && probe.empty.retaken < point.workload().load.retakes;
            probe.rounds.insert(round, measured);
            if !is_retaken {
                break;
            }
            probe.empty.retaken += 1;
        }
        let strain = strain(&probe.cell_of(probe.rounds.get(&round)));
        runner.checkpoint(|| self.all.values().map(Probe::cell).collect());
        (!runner.control.is_halted()).then_some(strain)
    }

    fn passes_pooled(&self, rung: i32) -> bool {
        passes(&self.all[&(self.place, rung)].cell())
    }
}

pub async fn find_capacity(mut runner: Runner<'_>) -> Ending {
    let base = &runner.study.points[0];
    let load = &base.workload().load;
    let count = base.strategies.len();
    let top = rung_of(base.workload().highest_rate() / 1.01);
    let bottom = rung_of((FEWEST_ARRIVALS / seconds(load.duration.0)).max(1.0)).min(top);
    let start = rung_of(load.rate.unwrap_or(FIRST_RATE));
    let mut searches: Vec<_> = (0..count)
        .map(|_| Search::new(bottom..=top, start))
        .collect();
    let mut all = BTreeMap::new();
    for round in 0..load.trials as usize {
        for place in (0..count).map(|turn| (turn + round) % count) {
            searches[place]
                .add_round(&mut Probes {
                    runner: &mut runner,
                    place,
                    all: &mut all,
                })
                .await;
        }
    }
    let mut confirmed = Vec::new();
    for (place, search) in searches.iter_mut().enumerate() {
        confirmed.push(
            search
                .confirm(&mut Probes {
                    runner: &mut runner,
                    place,
                    all: &mut all,
                })
                .await,
        );
    }

    let cells: Vec<_> = all.values().map(Probe::cell).collect();
    let mut findings = Vec::new();
    for ((strategy, search), rate) in base.strategies.iter().zip(&searches).zip(confirmed) {
        let Some(rate) = rate else { continue };
        let probes: Vec<_> = cells
            .iter()
            .filter(|cell| cell.strategy == strategy.label)
            .collect();
        let mut found = finding(&strategy.label, search.limits(), rate, &probes, load.rate);
        found.overturned_probes = search.overturned();
        findings.push(found);
    }
    let mut ending = runner.finish(cells).await;
    if let Some(result) = &mut ending.result {
        result.capacity = findings;
    }
    ending
}
