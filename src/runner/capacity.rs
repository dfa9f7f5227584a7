//! Probing arrival rates, for [`analysis::capacity`](crate::analysis::capacity).

use std::collections::BTreeMap;

use super::retakes::{is_disturbed, may_discard};
use super::run::{Ending, Runner};
use crate::analysis::capacity::{Prober, Search, finding, passes, rate_of, rung_of, strain};
use crate::audit::AuditStatus;
use crate::model::seconds;
use crate::planner::Point;
use crate::results::{Capacity, Cell, TrialResult};
use crate::workload::{Override, Workload};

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
    base: &'a Point,
    /// The probes of the earlier points.
    finished: &'a [Cell],
    place: usize,
    /// The probes of all strategies, by place and rung.
    all: &'a mut BTreeMap<(usize, i32), Probe>,
}

/// What gives the workload that mean rate. Several rates keep their proportions.
fn at_rate(workload: &Workload, rate: f64) -> Vec<Override> {
    let changes = match workload.rate().filter(|_| workload.has_several_rates()) {
        Some(own) => vec![(
            "load.scale",
            format!("{:.4e}", workload.load.scale() * rate / own),
        )],
        None => vec![
            ("load.think", String::new()),
            ("load.scale", String::new()),
            ("load.rate", rate.to_string()),
        ],
    };
    changes
        .iter()
        .map(|(field, value)| Override::new(field, value))
        .collect()
}

impl Probes<'_, '_> {
    /// False for the control, and for a strategy that has a race or has broken the data.
    fn may_be_taken(&self) -> bool {
        let mut own = self
            .all
            .iter()
            .filter(|((place, _), _)| *place == self.place);
        own.all(|(_, probe)| {
            let cell = probe.cell();
            !cell.info.is_control()
                && !cell.has_race()
                && cell.audit.status != AuditStatus::Violated
        })
    }
}

impl Prober for Probes<'_, '_> {
    async fn probe(&mut self, rung: i32, round: u32) -> Option<f64> {
        let runner = &mut *self.runner;
        let place = self.place;
        let changes = [
            self.base.changes.clone(),
            at_rate(self.base.workload(), rate_of(rung)),
        ]
        .concat();
        let point = Point::new(&runner.study.source, &changes)
            .expect("only the rate differs from the checked workload");
        let new = || {
            let mut empty = runner.empty_cell(&point, &point.strategies[place]);
            // A scaled rate is exact but for its last digits.
            empty.terms.rate = Some(rate_of(rung));
            Probe {
                empty,
                rounds: BTreeMap::new(),
            }
        };
        let probe = self.all.entry((place, rung)).or_insert_with(new);
        while probe
            .rounds
            .get(&round)
            .is_none_or(|earlier| may_discard(&probe.empty, &earlier.trial))
        {
            let measured = runner.run_trial(&probe.empty, &point, place, round).await?;
            // A disturbance can only make a probe fail.
            let is_retaken = is_disturbed(&measured.trial)
                && !passes(&probe.cell_of([&measured]))
                && probe.empty.retaken < point.workload().load.retakes;
            probe.rounds.insert(round, measured);
            if !is_retaken {
                break;
            }
            probe.empty.retaken += 1;
        }
        let strain = strain(&probe.cell_of(probe.rounds.get(&round)));
        runner.checkpoint(|| {
            self.finished
                .iter()
                .cloned()
                .chain(self.all.values().map(Probe::cell))
                .collect()
        });
        (!runner.control.is_halted()).then_some(strain)
    }

    fn passes_pooled(&self, rung: i32) -> bool {
        passes(&self.all[&(self.place, rung)].cell())
    }
}

pub async fn find_capacity(mut runner: Runner<'_>) -> Ending {
    let mut cells = Vec::new();
    let mut findings = Vec::new();
    for point in &runner.study.points {
        super::races::screen_for_races(&mut runner, point).await;
        findings.extend(search_point(&mut runner, point, &mut cells).await);
    }
    let mut ending = runner.finish(cells).await;
    if let Some(result) = &mut ending.result {
        result.capacity = findings;
    }
    ending
}

/// Searches each strategy of `base`, and adds its probes to `cells`.
async fn search_point(
    runner: &mut Runner<'_>,
    base: &Point,
    cells: &mut Vec<Cell>,
) -> Vec<Capacity> {
    let workload = base.workload();
    let count = base.strategies.len();
    let own_rate = workload.rate();
    let peak_ratio = workload
        .peak_rate()
        .zip(own_rate)
        .map_or(1.0, |(peak, mean)| peak / mean);
    let top = rung_of(workload.highest_rate() / peak_ratio / 1.01);
    let bottom = rung_of((FEWEST_ARRIVALS / seconds(workload.load.duration.0)).max(1.0)).min(top);
    let start = rung_of(own_rate.unwrap_or(FIRST_RATE));
    let mut searches: Vec<_> = (0..count)
        .map(|_| Search::new(bottom..=top, start))
        .collect();
    let mut all = BTreeMap::new();
    let mut probes = Probes {
        runner,
        base,
        finished: cells,
        place: 0,
        all: &mut all,
    };
    for round in 0..workload.load.trials as usize {
        for place in (0..count).map(|turn| (turn + round) % count) {
            probes.place = place;
            // Further trials could not make it one to take.
            if round > 0 && !probes.may_be_taken() {
                continue;
            }
            if let Some(limit) = searches.iter().find_map(Search::median) {
                searches[place].start_near(limit);
            }
            searches[place].add_round(&mut probes).await;
        }
    }
    let mut confirmed = Vec::new();
    for (place, search) in searches.iter_mut().enumerate() {
        probes.place = place;
        confirmed.push(search.confirm(&mut probes).await);
    }
    let probed: Vec<_> = all.values().map(Probe::cell).collect();
    let mut findings = Vec::new();
    for ((strategy, search), rate) in base.strategies.iter().zip(&searches).zip(confirmed) {
        let Some(rate) = rate else { continue };
        let probes: Vec<_> = probed
            .iter()
            .filter(|cell| cell.strategy == strategy.label)
            .collect();
        findings.push(Capacity {
            settings: base.settings(),
            overturned_probes: search.overturned(),
            ..finding(&strategy.label, search.limits(), rate, &probes, own_rate)
        });
    }
    cells.extend(probed);
    findings
}
