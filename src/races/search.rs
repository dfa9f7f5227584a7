//! One strategy's search, from its first run alone to its findings.

use std::collections::{HashSet, VecDeque};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use tokio::time::Instant;

use super::case::Case;
use super::explore::MOST_PATHS;
use super::findings::Findings;
use super::judge::RacedCase;
use super::lab::{Bench, Lab, Stop};
use super::masks::Masks;
use super::pairings::{self, Pairing};
use super::paths::Paths;
use super::stepper::Schedule;
use crate::backend::sandbox::{Diff, Joined, Sandbox};
use crate::model::{Error, Outcome};
use crate::results::race::Race;

/// Racing starts after so many draws, so that a short search has tried each operation.
const FIRST_DRAWS: u64 = 4;

pub enum Aim {
    Races,
    /// Only whether there is any race. The `suspects` are tried first.
    AnyRace {
        suspects: Vec<Pairing>,
        may_give_up: bool,
    },
    Crashes,
}

pub enum News<'a> {
    Schedules(u64),
    Race(&'a Race),
}

/// A number that was moved: its operation, and each table, column and direction.
type Moved = (usize, Vec<(usize, usize, i128)>);

pub struct Search<'a> {
    pub(super) bench: Bench<'a>,
    pub(super) paths: Paths,
    /// For each operation.
    pub(super) masks: Vec<Masks>,
    pub(super) findings: Findings,
    pub(super) waiting: VecDeque<Pairing>,
    /// The paths that have followed each other.
    pub(super) turns: HashSet<(usize, usize)>,
    /// Each number with a path on which it was moved, or with none once its limit is known.
    pub(super) limits: HashSet<(Moved, Option<usize>)>,
    /// How many of the paths have been paired.
    paired: usize,
    /// The hashes of the pairings, and the signatures of the cases, that have been tried.
    tried: HashSet<u64>,
    /// Each case with its less likely schedules, and with those that stop both clients.
    deferred: Vec<(RacedCase, [Vec<Schedule>; 2])>,
    pub(super) aim: Aim,
    pub(super) tell: &'a dyn Fn(News<'_>),
}

/// `data` must be fresh, and is so again afterwards.
pub async fn search(
    lab: &mut Lab,
    data: &mut dyn Sandbox,
    aim: Aim,
    until: Instant,
    tell: &dyn Fn(News<'_>),
) -> Result<Findings, Error> {
    let mut joined;
    let data: &mut dyn Sandbox = match lab.further_table.take() {
        Some(further) => {
            joined = Joined::new(data, further);
            &mut joined
        }
        None => data,
    };
    let ignore = lab.workload.verify.clone().unwrap_or_default().ignore;
    let masks = Masks::ignoring(&ignore, data.tables()).map_err(Error::Input)?;
    // Such as what a dry run has left in a table without transactions.
    let left = data.take_changes().await?;
    data.apply(&Diff::default().minus(&left)).await?;
    let (paths, findings, waiting, turns, limits, tried, deferred) = Default::default();
    let masks = vec![masks; lab.operations.len()];
    let bench = Bench::new(lab, data, until);
    let mut search = Search {
        bench,
        paths,
        masks,
        findings,
        waiting,
        turns,
        limits,
        paired: 0,
        tried,
        deferred,
        aim,
        tell,
    };
    let required = search.try_all().await;
    let has_tried_all = !matches!(required, Err(Stop::OutOfTime));
    let ended = match required {
        Ok(()) => search.try_deferred(1).await,
        stopped => stopped,
    };
    for actor in &mut search.bench.lab.actors {
        actor.close().await;
    }
    search.findings.report.complete = !matches!(ended, Err(Stop::OutOfTime));
    if let Err(Stop::Failed(error)) = ended {
        return Err(error);
    }
    search.bench.go_to(&Diff::default()).await?;
    let mut masks = Masks::default();
    search.masks.iter().for_each(|own| masks.merge(own));
    search.findings.report.unrepeatable = masks.names(search.bench.tables());
    search
        .findings
        .conclude(&search.bench.lab.operations, has_tried_all);
    Ok(search.findings)
}

impl Search<'_> {
    /// All that "no race" needs, the likeliest first.
    async fn try_all(&mut self) -> Result<(), Stop> {
        if let Aim::AnyRace { suspects, .. } = &mut self.aim {
            self.waiting.extend(std::mem::take(suspects));
            self.race_new_paths().await?;
        }
        let (count, draws) = (self.bench.lab.operations.len(), self.bench.lab.effort.draws);
        for operation in 0..count {
            self.survey(operation, 0..FIRST_DRAWS).await?;
            let own = self
                .paths
                .iter()
                .filter(|known| known.operation == operation && !known.run.diff.is_empty());
            let pairings = Vec::from_iter(
                own.flat_map(|known| pairings::of_paths(known, known).into_iter().take(1)),
            );
            self.waiting.extend(pairings);
            self.race_waiting().await?;
        }
        for operation in 0..count {
            self.survey(operation, FIRST_DRAWS..draws).await?;
        }
        self.race_new_paths().await?;
        self.walk().await?;
        for operation in 0..count {
            // A rare branch needs more draws.
            for round in 1..10 {
                if self
                    .findings
                    .has_unreached(operation, &self.bench.lab.operations[operation])
                {
                    self.survey(operation, round * draws..(round + 1) * draws)
                        .await?;
                }
            }
        }
        self.race_new_paths().await?;
        if matches!(self.aim, Aim::Crashes) {
            return self.crash_each_path().await;
        }
        self.try_deferred(0).await?;
        for place in 0..self.paths.len() {
            let limit = self.findings.open_limit(&self.bench.lab.operations);
            let known = &self.paths[place];
            if limit.is_some_and(|(operation, _)| operation == known.operation)
                && !known.run.diff.is_empty()
                && self.findings.leads.is_empty()
            {
                self.press_on(place).await?;
            }
        }
        self.try_deferred(0).await
    }

    /// Takes each new path to its limits, and races it with each that shares a table.
    pub(super) async fn race_new_paths(&mut self) -> Result<(), Stop> {
        self.race_waiting().await?;
        while self.paired < self.paths.len() {
            let (place, known) = (self.paired, &self.paths[self.paired]);
            self.paired += 1;
            if self.paths[..place]
                .iter()
                .filter(|earlier| earlier.operation == known.operation)
                .count()
                >= MOST_PATHS
            {
                continue;
            }
            let writes = !known.run.diff.is_empty();
            let meets = |other: &&super::paths::KnownPath| {
                let other_writes = !other.run.diff.is_empty();
                let both_commit = known.path.outcome == Outcome::Committed
                    && other.path.outcome == Outcome::Committed;
                (writes || other_writes || both_commit)
                    && known.footprint.conflicts_with(&other.footprint)
            };
            let mut pairings = Vec::new();
            for other in self.paths[..=place].iter().rev().filter(meets) {
                let is_refused = known.path.outcome != Outcome::Committed
                    || other.path.outcome != Outcome::Committed;
                pairings.extend(
                    pairings::of_paths(known, other)
                        .into_iter()
                        .take(if is_refused { 1 } else { usize::MAX }),
                );
            }
            self.waiting.extend(pairings);
            if writes {
                self.find_limits(place).await?;
            }
            self.race_waiting().await?;
        }
        Ok(())
    }

    async fn race_waiting(&mut self) -> Result<(), Stop> {
        if matches!(self.aim, Aim::Crashes) {
            self.waiting.clear();
        }
        while let Some(pairing) = self.waiting.pop_front() {
            if self
                .tried
                .insert(FxBuildHasher.hash_one((&pairing.calls, &pairing.start.diff)))
            {
                self.race(pairing).await?;
            }
        }
        Ok(())
    }

    async fn race(&mut self, pairing: Pairing) -> Result<(), Stop> {
        let operations = pairing.calls.each_ref().map(|call| call.operation);
        let mut masks = self.masks[operations[0]].clone();
        masks.merge(&self.masks[operations[1]]);
        let mut case = Case::new(pairing, masks);
        // A cure's index may refuse the start of a race that was found without it.
        if self.bench.go_to(&case.start.diff).await.is_err() {
            return Ok(());
        }
        if !case.start.is_real() {
            case.always_broken = self.bench.broken(&case.start, None).await?;
        }
        for first in 0..2 {
            self.run_serially(&mut case, first).await?;
        }
        if (case.is_at_limit && !case.meets_limit(self.bench.data))
            || !self.tried.insert(case.signature())
        {
            return Ok(());
        }
        self.findings.report.schedules += 2;
        let counts = self.findings.cases.entry(sorted(operations)).or_default();
        *counts = counts.map(|count| count + 1);
        let schedules = case.schedules(self.bench.data);
        let mut raced = RacedCase::new(case);
        for schedule in &schedules.likely {
            self.try_schedule(&mut raced, schedule).await?;
        }
        self.deferred
            .push((raced, [schedules.other, schedules.double]));
        Ok(())
    }

    async fn try_deferred(&mut self, stage: usize) -> Result<(), Stop> {
        let mut deferred = std::mem::take(&mut self.deferred);
        for (raced, schedules) in &mut deferred {
            for schedule in std::mem::take(&mut schedules[stage]) {
                self.try_schedule(raced, &schedule).await?;
            }
            let operations = sorted(raced.case.calls.each_ref().map(|call| call.operation));
            self.findings.cases.entry(operations).or_default()[0] -= u64::from(stage == 1);
        }
        self.deferred = deferred;
        Ok(())
    }
}

fn sorted(mut operations: [usize; 2]) -> [usize; 2] {
    operations.sort_unstable();
    operations
}
