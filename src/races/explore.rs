//! Runs the operations alone, to learn their paths: on the fresh data, and after short histories.

use std::rc::Rc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Call;
use super::lab::{Event, Run, Start, Stop, newly_broken};
use super::pairings::{self, Pairing};
use super::paths::Example;
use super::search::{Aim, Search};
use super::stepper::MOST_RETRIES;
use crate::backend::sandbox::TableShape;
use crate::model::{Error, Outcome};
use crate::results::race::Gap;
use crate::script::{Bias, Steering};

/// Further paths of one operation are mostly mixtures of the earlier ones.
pub const MOST_PATHS: usize = 24;
/// Once every statement has run, a survey ends after so many draws that show no new path.
const QUIET_DRAWS: u32 = 40;
const WALK_LENGTH: usize = 12;
/// A history ends after so many calls in a row that change nothing.
const MOST_IDLE_CALLS: usize = 12;

impl Search<'_> {
    pub(super) fn call(&self, operation: usize, number: u64, bias: Bias) -> Call {
        let seed = self
            .bench
            .lab
            .workload
            .seed
            .wrapping_mul(1_000_003)
            .wrapping_add(number);
        Call {
            operation,
            seed,
            steering: Steering {
                bias,
                ..Steering::default()
            },
        }
    }

    /// Runs `call` alone, and learns from it. Returns the place of its path too, and whether that is new.
    pub(super) async fn observe(
        &mut self,
        start: &Start,
        call: &Call,
    ) -> Result<(Rc<Run>, usize, bool), Stop> {
        let run = Rc::new(self.bench.run_alone(start, call).await?);
        self.findings
            .note_run(&run, [call.operation; 2], self.bench.tables());
        let (place, is_new) = self.paths.note(start, call, &run, self.bench.data);
        if is_new || !run.endings[0].broken.is_empty() {
            self.check_alone(start, [call.operation; 2], &run).await?;
        }
        if is_new && !run.diff.is_empty() {
            self.learn_what_repeats(start, call, &run).await?;
        }
        self.note_endless(&run)?;
        Ok((run, place, is_new))
    }

    /// Makes `run` again, and masks what differs. If a restart makes less differ, one precedes every later run.
    async fn learn_what_repeats(
        &mut self,
        start: &Start,
        call: &Call,
        run: &Run,
    ) -> Result<(), Stop> {
        let known = self.masks[call.operation].clone();
        let compare = |runs: [&Run; 2], tables: &[TableShape]| {
            let mut masks = known.clone();
            masks.learn(runs, tables);
            let is_unsteady = runs[0].endings[0].status != runs[1].endings[0].status;
            ((is_unsteady, masks.names(tables).len()), masks)
        };
        let again = self.bench.run_alone(start, call).await?;
        let (mut apart, mut masks) = compare([run, &again], self.bench.tables());
        if self.bench.lab.has_memory && apart > (false, known.names(self.bench.tables()).len()) {
            let has_forgotten = std::mem::replace(&mut self.bench.forgets, true);
            let runs = [
                self.bench.run_alone(start, call).await?,
                self.bench.run_alone(start, call).await?,
            ];
            let (restarted, fewer) = compare(runs.each_ref(), self.bench.tables());
            self.bench.forgets = has_forgotten || restarted < apart;
            if restarted < apart {
                (apart, masks) = (restarted, fewer);
            }
        }
        if apart.0 {
            self.findings.note_gap(Gap::Unsteady {
                operation: self.bench.lab.operations[call.operation].name.clone(),
            });
        }
        self.masks[call.operation] = masks;
        Ok(())
    }

    /// A cure under which an operation tries again for ever, with no rival, has changed what it does.
    pub(super) fn note_endless(&mut self, run: &Run) -> Result<(), Stop> {
        self.findings.gives_up_alone |= run
            .endings
            .iter()
            .any(|ending| ending.outcome == Outcome::GaveUp);
        match self.aim {
            Aim::AnyRace {
                may_give_up: false, ..
            } if self.findings.gives_up_alone => Err(Stop::FoundEnough),
            _ => Ok(()),
        }
    }

    /// Reports what `run` has broken with no rival, unless its start is not one that operations made.
    pub(super) async fn check_alone(
        &mut self,
        start: &Start,
        operations: [usize; 2],
        run: &Run,
    ) -> Result<bool, Stop> {
        if !start.is_real() || run.is_partial() {
            return Ok(false);
        }
        let broken = newly_broken(
            self.bench.broken(start, Some(run)).await?,
            &Default::default(),
        );
        Ok(broken
            .map(|audit| self.note_broken_alone(start, operations, run, audit))
            .is_some())
    }

    /// The lowest draws come first, as two operations are likeliest to meet there.
    pub(super) async fn survey(
        &mut self,
        operation: usize,
        numbers: std::ops::Range<u64>,
    ) -> Result<(), Stop> {
        let (fresh, mut quiet) = (Start::default(), 0);
        for number in numbers {
            let bias = [Bias::Lowest(0), Bias::Lowest(1), Bias::Highest]
                .get(number as usize)
                .copied();
            let call = self.call(operation, number, bias.unwrap_or_default());
            let (run, _, is_new) = self.observe(&fresh, &call).await?;
            quiet = if is_new { 0 } else { quiet + 1 };
            if number == 0 && run.endings[0].outcome == Outcome::GaveUp {
                let name = &self.bench.lab.operations[operation].name;
                if self.bench.lab.workload.has_requests() {
                    return Err(Stop::Failed(Error::Input(format!(
                        "{name} never ends: alone on the fresh data, it was tried again {MOST_RETRIES} times; turn off the service's rate limit, or free the lock that it waits for"
                    ))));
                }
                return Err(Stop::Failed(Error::Input(format!(
                    "the script of {name} never ends: alone on the fresh data, it tried again {MOST_RETRIES} times; \
                     a retry has the same draws, so use \\reject where another try cannot help"
                ))));
            }
            let is_done = quiet >= QUIET_DRAWS
                && !self
                    .findings
                    .has_unreached(operation, &self.bench.lab.operations[operation]);
            if is_done || (run.endings[0].draws.is_empty() && number >= 2) {
                break;
            }
        }
        Ok(())
    }

    /// Runs `calls` one after the other. Where a path follows the path of the latest change for
    /// the first time, those two calls are raced from just before that change. A repeat ends there.
    pub(super) async fn follow(
        &mut self,
        start: &Start,
        calls: impl Iterator<Item = Call>,
        is_repeat: bool,
    ) -> Result<(), Stop> {
        let (mut before, mut now) = (start.clone(), start.clone());
        let (mut latest, mut idle) = (None::<(Example, usize)>, 0);
        for (count, call) in calls.enumerate() {
            let (run, place, is_new) = self.observe(&now, &call).await?;
            let example = Example::new(&call, &run);
            let is_due = !run.diff.is_empty() && count.is_power_of_two();
            if !is_new && is_due && self.check_alone(&now, [call.operation; 2], &run).await? {
                break;
            }
            if let Some((earlier, earlier_place)) = &latest {
                if is_repeat && place != *earlier_place {
                    self.race_at_limit(Rc::new(before), earlier, *earlier_place);
                    break;
                }
                if !is_repeat && self.turns.insert((*earlier_place, place)) {
                    let calls = [earlier.call.clone(), example.call.clone()];
                    self.waiting.push_back(Pairing {
                        start: Rc::new(before.clone()),
                        calls,
                        is_at_limit: false,
                    });
                }
            }
            if run.diff.is_empty() {
                idle += 1;
                if idle >= MOST_IDLE_CALLS || is_repeat {
                    break;
                }
                continue;
            }
            (latest, idle) = (Some((example, place)), 0);
            if let Some(event) = now.history.get(before.history.len()) {
                before.push(event.clone());
            }
            now.push(Event::Ran(call.operation, run));
        }
        Ok(())
    }

    /// `start` is one run of `example` before a limit.
    pub(super) fn race_at_limit(&mut self, start: Rc<Start>, example: &Example, path: usize) {
        let known = &self.paths[path];
        let mut rivals = pairings::rivals(example, &known.examples);
        let others = self.paths.iter().filter(|other| {
            other.operation != known.operation && other.footprint.conflicts_with(&known.footprint)
        });
        rivals.extend(others.map(|other| pairings::sharing(example, &other.examples[0], |_| true)));
        for rival in rivals {
            let calls = [example.call.clone(), rival];
            self.waiting.push_back(Pairing {
                start: start.clone(),
                calls,
                is_at_limit: true,
            });
        }
    }

    /// Runs the mix in small worlds, where draws from one range share a few values. That reaches what
    /// needs a history, such as a refund after a payment.
    pub(super) async fn walk(&mut self) -> Result<(), Stop> {
        let count = self.bench.lab.operations.len();
        for world in 0..self.bench.lab.effort.walks.min(2 + 2 * count as u64) {
            let mut random =
                Xoshiro256PlusPlus::seed_from_u64(self.call(0, world, Bias::None).seed);
            // Every other world has one value for each range, so that a long history reaches its end.
            let bias = Bias::World {
                number: world / 2,
                values: 1 + world as u8 % 2,
            };
            let draw = |_| {
                self.call(
                    random.random_range(0..count),
                    random.random::<u32>().into(),
                    bias,
                )
            };
            let calls = Vec::from_iter((0..WALK_LENGTH * (count + 1).min(8)).map(draw));
            self.follow(&Start::default(), calls.into_iter(), false)
                .await?;
            self.race_new_paths().await?;
        }
        Ok(())
    }
}
