//! The trials of a run or a sweep: at each point, rounds in which each strategy has one turn.

use super::races::{find_races, screen_for_races};
use super::retakes::{is_disturbed, may_discard};
use super::run::{Ending, Runner};
use crate::analysis::ranking::still_competing;
use crate::audit::AuditStatus;
use crate::model::Nanos;
use crate::planner::{Point, Study};
use crate::results::{Cell, Trial, TrialResult};
use crate::workload::Load;

/// Runs the `studies` that `runner` was opened with. One with hazards to step is only searched.
pub async fn measure_all<'a>(mut runner: Runner<'a>, studies: &[&'a Study]) -> Ending {
    let mut finished = Vec::new();
    for (place, study) in studies.iter().enumerate() {
        if place > 0 {
            if runner.control.is_halted() {
                break;
            }
            runner.turn_to(study).await;
        }
        if !study.options.stepped.is_empty() {
            find_races(&mut runner).await;
            continue;
        }
        for point in &study.points {
            measure_point(&mut runner, point, &mut finished).await;
        }
    }
    runner.finish(finished).await
}

/// A hazard may take several points for one strategy. They share a cell, and end once the data broke.
async fn measure_point(runner: &mut Runner<'_>, point: &Point, finished: &mut Vec<Cell>) {
    let goes_on = finished.last().is_some_and(|last| {
        point.hazard.is_some()
            && last.settings == point.settings()
            && last.strategy == point.strategies[0].label
    });
    let mut earlier = finished.last().into_iter().flat_map(|last| &last.trials);
    if goes_on && earlier.any(|trial| trial.audit.status == AuditStatus::Violated) {
        return;
    }
    screen_for_races(runner, point).await;
    let cells = Rounds::new(runner, point, finished).run().await;
    let Some(shared) = finished.last_mut().filter(|_| goes_on) else {
        return finished.extend(cells);
    };
    for Cell {
        trials, profile, ..
    } in cells
    {
        shared.profile.add(&profile);
        for trial in trials {
            let round = shared.trials.len() as u32;
            shared.trials.push(Trial { round, ..trial });
        }
    }
}

/// The rounds of one point.
struct Rounds<'a, 'run> {
    runner: &'a mut Runner<'run>,
    point: &'a Point,
    /// The cells of the earlier points.
    finished: &'a [Cell],
    cells: Vec<Cell>,
    /// The same with every shard's share in them, to decide by. Empty without a budget.
    whole_cells: Vec<Cell>,
    under_load: Nanos,
}

impl<'a, 'run> Rounds<'a, 'run> {
    fn new(runner: &'a mut Runner<'run>, point: &'a Point, finished: &'a [Cell]) -> Self {
        let cells: Vec<_> = point
            .strategies
            .iter()
            .map(|strategy| runner.empty_cell(point, strategy))
            .collect();
        let whole_cells = if point.workload().load.budget.is_some() {
            cells.clone()
        } else {
            Vec::new()
        };
        Self {
            runner,
            point,
            finished,
            cells,
            whole_cells,
            under_load: 0,
        }
    }

    async fn run(mut self) -> Vec<Cell> {
        for round in 0..Load::MAX_TRIALS {
            let places = self.places_in(round);
            if places.is_empty() || self.runner.control.is_halted() {
                break;
            }
            let savepoints: Vec<_> = self
                .cells
                .iter()
                .chain(&self.whole_cells)
                .map(Cell::savepoint)
                .collect();
            while !self.run_round(round, &places).await {
                for (cell, savepoint) in self
                    .cells
                    .iter_mut()
                    .chain(&mut self.whole_cells)
                    .zip(&savepoints)
                {
                    cell.retake_from(savepoint);
                }
            }
        }
        self.cells
    }

    /// The strategies that have a turn in `round`: all in the least rounds, and then those that
    /// the verdict still needs, if the budget has room for them all.
    fn places_in(&mut self, round: u32) -> Vec<usize> {
        let load = &self.point.workload().load;
        if round < load.trials {
            return (0..self.cells.len()).collect();
        }
        let Some(budget) = load.budget else {
            return Vec::new();
        };
        self.whole_cells.iter_mut().for_each(Cell::derive_figures);
        let competing = still_competing(&self.whole_cells);
        let fits = self.under_load + competing.len() as u64 * load.trial_length() <= budget.0;
        if fits { competing } else { Vec::new() }
    }

    /// Runs the strategies in an order that rotates, so that drift hits all alike. False if the
    /// round was disturbed, and is to be run again.
    async fn run_round(&mut self, round: u32, places: &[usize]) -> bool {
        let load = &self.point.workload().load;
        let mut may_retake = self.cells[0].retaken < load.retakes;
        for &place in places
            .iter()
            .cycle()
            .skip(round as usize % places.len())
            .take(places.len())
        {
            let Some(measured) = self
                .runner
                .run_trial(&self.cells[place], self.point, place, round)
                .await
            else {
                break;
            };
            self.under_load += load.trial_length();
            may_retake &= may_discard(&self.cells[place], &measured.trial);
            let is_disturbed = is_disturbed(&measured.trial);
            self.add_trial(place, measured);
            if may_retake && is_disturbed && !self.runner.control.is_halted() {
                return false;
            }
            self.runner
                .checkpoint(|| [self.finished, &self.cells].concat());
        }
        true
    }

    fn add_trial(&mut self, place: usize, measured: TrialResult) {
        if let Some(whole) = self.whole_cells.get_mut(place) {
            let mut trial = measured.trial.clone();
            for (share, profile) in &measured.other_shards {
                trial.add_shard(share);
                whole.profile.add(profile);
            }
            whole.add_trial(trial, &measured.profile);
        }
        self.cells[place].add_trial(measured.trial, &measured.profile);
    }
}
