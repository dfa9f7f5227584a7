//! Two calls from one start: what they give one after the other, and which schedules are worth running.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::lab::{Bench, Run, Stop, with_assertions};
use super::masks::Masks;
use super::pairings::Pairing;
use super::paths::{Footprint, Path};
use super::stepper::{Order, Schedule, Sent};
use crate::audit::Audit;
use crate::backend::sandbox::{Sandbox, TableShape};
use crate::model::Outcome;
use crate::script::Verb;

const MOST_DOUBLE_CUTS: usize = 60;

#[derive(derive_more::Deref)]
pub struct Case {
    #[deref]
    pub pairing: Pairing,
    /// The runs with A first, and with B first.
    pub serial: [Vec<Run>; 2],
    /// Runs that are allowed too: of one client alone, or with the other's rows locked.
    others: Vec<Run>,
    pub masks: Masks,
    /// What the start or a serial order breaks, which so says nothing of a race.
    pub always_broken: Audit,
    /// What the checks found, by the data that they read.
    audits: HashMap<u64, Audit>,
}

/// The schedules of a case, by how likely they are to race.
#[derive(Default)]
pub struct Schedules {
    /// One client stops after a step whose answer the other changes, or before it commits.
    pub likely: Vec<Schedule>,
    /// It stops after any other step on a table that they share.
    pub other: Vec<Schedule>,
    /// Each stops once.
    pub double: Vec<Schedule>,
}

/// The step of `steps` that is `step` of `own` again.
pub fn counterpart<'a>(step: &Sent, own: &[&Sent], steps: &[&'a Sent]) -> Option<&'a Sent> {
    let earlier = own.iter().take_while(|each| !std::ptr::eq(**each, step));
    let occurrence = earlier.filter(|each| each.site == step.site).count();
    steps
        .iter()
        .filter(|each| each.site == step.site)
        .nth(occurrence)
        .copied()
}

fn results(run: &Run) -> [(Outcome, Option<u16>); 2] {
    run.endings
        .each_ref()
        .map(|ending| (ending.outcome, ending.status))
}

impl Case {
    pub fn new(pairing: Pairing, masks: Masks) -> Self {
        let (serial, others, always_broken, audits) = Default::default();
        Self {
            pairing,
            serial,
            others,
            masks,
            always_broken,
            audits,
        }
    }

    pub async fn run(&self, bench: &mut Bench<'_>, schedule: &Schedule) -> Result<Run, Stop> {
        bench
            .run(&self.start, self.calls.each_ref().map(Some), schedule)
            .await
    }

    /// The checks and assertions that `run` broke. The data must be as it left it.
    pub async fn broken(&mut self, bench: &mut Bench<'_>, run: &Run) -> Result<Audit, Stop> {
        let key = FxBuildHasher.hash_one((
            self.masks.fingerprint(run, bench.tables()),
            results(run),
            run.endings.each_ref().map(|ending| &ending.changes),
        ));
        let audit = match self.audits.get(&key) {
            Some(audit) => with_assertions(audit.clone(), Some(run)),
            None => bench.broken(&self.start, Some(run)).await?,
        };
        self.audits.insert(key, audit.clone());
        Ok(audit)
    }

    /// The steps of `client` when it goes first, and when it goes second.
    pub fn serial_steps(&self, client: usize) -> [Vec<&Sent>; 2] {
        [client, 1 - client].map(|first| self.serial[first][0].last_attempt(client))
    }

    /// For each step of `client`: whether the other's going first changes its answer.
    fn sensitivity(&self, client: usize) -> Vec<bool> {
        let [first, second] = self.serial_steps(client);
        let differs = |step: &&Sent| {
            counterpart(step, &first, &second)
                .is_some_and(|later| !later.reply.is_like(&step.reply))
        };
        first.iter().map(differs).collect()
    }

    /// Whether a call goes another path when it comes second, or may do so unseen, inside a function.
    pub fn meets_limit(&self, data: &dyn Sandbox) -> bool {
        let is_call = |step: &Sent| {
            data.indirections()
                .iter()
                .any(|name| step.effects.mentions(name))
        };
        let paths = |client| [0, 1].map(|first| Path::of(&self.serial[first][0], client));
        (0..2).map(paths).any(|[one, other]| one != other)
            || self.serial[0][0].steps.iter().any(is_call)
    }

    /// The same for two cases that differ only in which rows they mean.
    pub fn signature(&self) -> u64 {
        let paths =
            [0, 1].map(|first| [0, 1].map(|client| Path::of(&self.serial[first][0], client)));
        let [a, b] = [0, 1].map(|client| self.serial[client][0].last_attempt(client));
        let condition = |step: &Sent| {
            let start = step.statement.to_ascii_uppercase().rfind("WHERE")?;
            Some((
                step.effects.tables().next().cloned(),
                step.statement[start..].to_owned(),
            ))
        };
        let theirs = Vec::from_iter(b.iter().map(|step| condition(step)));
        let same_rows = a.iter().map(|step| {
            condition(step)
                .and_then(|own| theirs.iter().position(|their| their.as_ref() == Some(&own)))
        });
        // Two calls that change one row leave fewer changed rows.
        let diff = &self.serial[0][0].diff;
        let rows = Vec::from_iter(
            diff.tables()
                .into_iter()
                .map(|table| (table, diff.rows(table, -1).count().min(4))),
        );
        let limit = self.is_at_limit.then_some(&self.start.diff);
        let operations = self.calls.each_ref().map(|call| call.operation);
        FxBuildHasher.hash_one((
            operations,
            paths,
            [0, 1].map(|client| self.sensitivity(client)),
            Vec::from_iter(same_rows),
            rows,
            limit,
        ))
    }

    pub fn schedules(&self, data: &dyn Sandbox) -> Schedules {
        let footprint = |client: usize| {
            let mut footprint = Footprint::of(self.serial_steps(client).concat(), data);
            // Such as what a trigger writes.
            footprint.held.extend(
                self.serial[0][0]
                    .diff
                    .tables()
                    .difference(&Footprint::of(self.serial_steps(1 - client).concat(), data).held),
            );
            footprint
        };
        let (mut schedules, mut cuts, mut has_parts) =
            (Schedules::default(), [Vec::new(), Vec::new()], false);
        for (client, own_cuts) in cuts.iter_mut().enumerate() {
            let ([steps, _], rival) = (self.serial_steps(client), footprint(1 - client));
            let last = steps.last().map_or(0, |step| step.turn);
            let mut turns = std::collections::BTreeMap::new();
            for (place, (step, is_sensitive)) in
                steps.iter().zip(self.sensitivity(client)).enumerate()
            {
                let ends_part = step.verb == Verb::Commit || step.effects.frees_named_lock;
                let precedes_commit = steps
                    .get(place + 1)
                    .is_some_and(|next| next.verb == Verb::Commit);
                let is_likely = is_sensitive || ends_part || precedes_commit;
                let matters = Footprint::of([*step], data).conflicts_with(&rival);
                if step.turn < last && (is_likely || matters) {
                    *turns.entry(step.turn).or_insert(false) |= is_likely;
                    has_parts |= ends_part
                        && steps[place + 1..].iter().any(|later| {
                            matches!(later.verb, Verb::Read | Verb::Write)
                                && !later.effects.frees_named_lock
                        });
                }
            }
            let mirrors_first = client == 1
                && self.calls[0].operation == self.calls[1].operation
                && self.calls[0].steering == self.calls[1].steering;
            for (&turn, &is_likely) in turns.iter().filter(|_| !mirrors_first) {
                let list = if is_likely {
                    &mut schedules.likely
                } else {
                    &mut schedules.other
                };
                list.push(Schedule::alternating(client, &[turn]));
            }
            *own_cuts = turns.into_keys().collect();
        }
        // Two transactions that are each in one piece need no second stop to race.
        for first in (0..2).filter(|_| has_parts) {
            let pairs = cuts[first]
                .iter()
                .flat_map(|own| cuts[1 - first].iter().map(move |other| [*own, *other]));
            schedules.double.extend(
                pairs
                    .take(MOST_DOUBLE_CUTS)
                    .map(|turns| Schedule::alternating(first, &turns)),
            );
        }
        schedules
    }

    pub fn allows(&self, run: &Run, masks: &Masks, tables: &[TableShape]) -> bool {
        let diff = masks.apply(run, tables);
        let matches = |known: &Run| {
            let is_like = |client: usize| match known.endings[client].outcome {
                // An operation that lost, and was refused, is as one that never ran.
                Outcome::Skipped => !run.is_committed(client),
                _ => results(known)[client] == results(run)[client],
            };
            (0..2).all(is_like) && masks.apply(known, tables) == diff
        };
        let are_both_refused = !run.is_committed(0) && !run.is_committed(1) && diff.is_empty();
        are_both_refused
            || self
                .serial
                .iter()
                .flatten()
                .chain(&self.others)
                .any(matches)
    }

    /// Runs what else may explain `run`: its winner alone, or a client that passed over its rival's locks.
    pub async fn widen(&mut self, bench: &mut Bench<'_>, run: &Run) -> Result<(), Stop> {
        for client in 0..2 {
            let alone = |side: usize| {
                [0, 1].map(|each| (each == side).then_some(&self.pairing.calls[each]))
            };
            let serial = Schedule::serial(0);
            if !run.is_committed(1 - client) {
                let winner = self
                    .run(
                        bench,
                        &Schedule {
                            plan: vec![Order::Skip { client: 1 - client }],
                            then: client,
                        },
                    )
                    .await?;
                if let Some(earlier) = self
                    .others
                    .iter()
                    .rfind(|earlier| results(earlier) == results(&winner))
                {
                    self.masks.learn([earlier, &winner], bench.tables());
                }
                self.others.push(winner);
            }
            let Some(skip) = run
                .steps
                .iter()
                .rposition(|step| step.client == client && step.effects.skips_locked)
            else {
                continue;
            };
            let Some(holder) = run.steps[..skip].iter().rfind(|step| step.client != client) else {
                continue;
            };
            // The rival only holds its locks meanwhile, and is then cut off. It runs whole before or after.
            let plan = vec![
                Order::Go {
                    client: 1 - client,
                    turns: holder.turn,
                },
                Order::Go {
                    client,
                    turns: run.steps[skip].turn,
                },
                Order::CutOff { client: 1 - client },
            ];
            let (both, held) = (
                self.pairing.calls.each_ref().map(Some),
                Schedule { plan, then: client },
            );
            for is_rival_first in [false, true] {
                let mut parts = [(both, &held), (alone(1 - client), &serial)];
                parts.rotate_left(is_rival_first.into());
                let first = bench.run(&self.start, parts[0].0, parts[0].1).await?;
                let second = bench.go_on(&self.start, parts[1].0, parts[1].1).await?;
                let [mut whole, rival] = if is_rival_first {
                    [second, first]
                } else {
                    [first, second]
                };
                whole.diff.merge(&rival.diff, 1);
                whole.trace.endings[1 - client] = rival.endings[1 - client].clone();
                self.others.push(whole);
            }
        }
        Ok(())
    }

    /// The serial run that `run` is most like, by its outcomes and then by its data.
    pub fn nearest(&self, run: &Run, tables: &[TableShape]) -> &Run {
        let diff = self.masks.apply(run, tables);
        let distance = |known: &&Run| {
            let apart = self.masks.apply(known, tables).minus(&diff);
            (
                results(known) != results(run),
                apart.tables().len(),
                apart.iter().count(),
            )
        };
        self.serial
            .iter()
            .filter_map(|runs| runs.last())
            .min_by_key(distance)
            .expect("both orders have run")
    }

    /// Each table and column in which `run` differs from the nearest serial order. No column means the rows.
    pub fn differing(&self, run: &Run, tables: &[TableShape]) -> BTreeSet<(usize, Option<usize>)> {
        let apart = self
            .masks
            .apply(run, tables)
            .minus(&self.masks.apply(self.nearest(run, tables), tables));
        let mut all = BTreeSet::new();
        for table in apart.tables() {
            let rows = [1, -1].map(|sign| Vec::from_iter(apart.rows(table, sign)));
            let updates = apart.updates(table, &tables[table]);
            let differs = |column: &usize| {
                let [ours, theirs] = rows
                    .each_ref()
                    .map(|rows| BTreeSet::from_iter(rows.iter().map(|row| &row[*column])));
                ours != theirs
                    || updates
                        .iter()
                        .any(|[one, other]| one[*column] != other[*column])
            };
            let columns = Vec::from_iter((0..tables[table].columns.len()).filter(differs));
            match rows[0].len() == rows[1].len() && !columns.is_empty() {
                true => all.extend(columns.into_iter().map(|column| (table, Some(column)))),
                false => _ = all.insert((table, None)),
            }
        }
        all
    }
}
