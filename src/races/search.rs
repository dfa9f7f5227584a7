//! One strategy's search, from its first case to its finding.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use indexmap::IndexMap;
use tokio::time::{Instant, timeout_at};

use super::cases::{Case, Start, cases};
use super::explain;
use super::oracle::{Masks, Oracle};
use super::pair::{Lab, Pair, Prepared, Ran};
use super::stepper::{MOST_RETRIES, Schedule, Sent, Trace};
use crate::audit::{Audit, AuditStatus, BrokenAssertion};
use crate::backend::sandbox::Diff;
use crate::model::{Error, Outcome};
use crate::results::race::{LeftOut, Race, RaceSearch, Side, WitnessStep};
use crate::script::Exact;

/// A schedule is a race only if it is one that many times more, beside as many more serial runs.
const CONFIRMATIONS: usize = 3;
const MOST_ERRORS_NAMED: usize = 3;

/// What is known of the case in hand.
struct Known<'a> {
    case: &'a Case,
    start: Rc<Prepared>,
    oracle: Oracle,
    /// The checks and assertions that even a serial order breaks, and that so say nothing of a race.
    always_broken: Audit,
    /// The checks' findings, by the data and the totals that they were for.
    audits: HashMap<(Diff, Vec<Exact>), Audit>,
}

pub struct Search {
    pair: Pair,
    masks: Masks,
    /// The statements of the cases so far, as two that send the same are one.
    tried: HashSet<(Diff, Vec<String>, usize)>,
    has_committed: bool,
    found: RaceSearch,
}

impl Search {
    pub fn new(lab: Lab) -> Result<Self, Error> {
        let ignore = lab.workload.verify.clone().unwrap_or_default().ignore;
        Ok(Self {
            masks: Masks::new(&ignore, lab.data.tables()).map_err(Error::Input)?,
            tried: HashSet::new(),
            has_committed: false,
            found: RaceSearch::default(),
            pair: Pair::new(lab),
        })
    }

    /// Searches until it has a race, has tried all, or the time is up. A search in which nothing was ever
    /// committed has no schedules.
    pub async fn run(mut self, until: Instant) -> Result<RaceSearch, Error> {
        let draws = self.pair.lab.operations.iter().map(|outline| outline.draws);
        let all = cases(&Vec::from_iter(draws));
        let mut done = 0;
        let searching = async {
            while done < all.len() && self.found.race.is_none() {
                self.try_case(&all[done], done == 0).await?;
                done += 1;
            }
            Ok::<_, Error>(())
        };
        let ended = timeout_at(until, searching).await;
        for actor in &mut self.pair.lab.actors {
            actor.close().await;
        }
        self.found.complete = ended.is_ok() || self.found.race.is_some();
        ended.unwrap_or(Ok(()))?;
        let mut pairs = IndexMap::<_, LeftOut>::new();
        for (place, case) in all.iter().enumerate().filter(|_| !self.found.complete) {
            let operations = case
                .calls
                .each_ref()
                .map(|call| self.pair.lab.operations[call.operation].name.clone());
            let pair = pairs.entry(operations.clone()).or_insert(LeftOut {
                operations,
                cases: 0,
                of: 0,
            });
            (pair.cases, pair.of) = (pair.cases + u64::from(place >= done), pair.of + 1);
        }
        self.found.left_out = pairs.into_values().filter(|pair| pair.cases > 0).collect();
        self.found.unrepeatable = self.masks.unrepeatable(self.pair.lab.data.tables());
        self.found.schedules *= u64::from(self.has_committed);
        Ok(self.found)
    }

    /// The checks and assertions that the run broke. The data must be as the run left it.
    async fn audit(&mut self, known: &mut Known<'_>, ran: &Ran) -> Result<Audit, Error> {
        let totals = ran.rules.totals.iter().map(|it| it.committed).collect();
        let key = (
            known.oracle.masked(&ran.seen.diff, &self.masks, false),
            totals,
        );
        let mut audit = match known.audits.get(&key) {
            Some(audit) => audit.clone(),
            None => {
                self.pair
                    .lab
                    .rules
                    .audit(&mut *self.pair.lab.data, &ran.rules)
                    .await?
            }
        };
        known.audits.insert(key, audit.clone());
        let always = &known.always_broken;
        audit.checks.retain(|name, it| {
            it.verdict == AuditStatus::Violated && !always.checks.contains_key(name)
        });
        let broken = ran.run.endings.iter().flat_map(|it| &it.broken);
        let is_new = |it: &&BrokenAssertion| {
            !always
                .assertions
                .iter()
                .any(|old| (&old.operation, old.line) == (&it.operation, it.line))
        };
        broken
            .filter(is_new)
            .for_each(|it| it.add_to(&mut audit.assertions));
        Ok(audit)
    }

    async fn run_serially(&mut self, known: &mut Known<'_>, first: usize) -> Result<Trace, Error> {
        let calls = known.case.calls.each_ref().map(Some);
        let ran = self
            .pair
            .execute(&known.start, calls, &Schedule::serial(first))
            .await?;
        self.has_committed |= ran.seen.outcomes.contains(&Outcome::Committed);
        for earlier in &known.oracle.serial[first] {
            self.masks.learn(&earlier.diff, &ran.seen.diff);
        }
        known.oracle.serial[first].push(ran.seen.clone());
        let audit = self.audit(known, &ran).await?;
        known.always_broken.add(&audit);
        Ok(ran.run)
    }

    /// With what the schedule broke, if it is a race by all that is known so far.
    async fn try_schedule(
        &mut self,
        known: &mut Known<'_>,
        schedule: &Schedule,
    ) -> Result<(Ran, Option<Audit>), Error> {
        let calls = known.case.calls.each_ref();
        let ran = self
            .pair
            .execute(&known.start, calls.map(Some), schedule)
            .await?;
        let audit = self.audit(known, &ran).await?;
        let stayed = ran.seen.outcomes.map(|it| it != Outcome::Skipped);
        if stayed != [true; 2] && !known.oracle.allows(&ran.seen, &self.masks) {
            let calls = [0, 1].map(|side| stayed[side].then_some(calls[side]));
            let alone = self
                .pair
                .execute(&known.start, calls, &Schedule::serial(0))
                .await?;
            for earlier in known
                .oracle
                .partial
                .iter()
                .filter(|it| it.outcomes == alone.seen.outcomes)
            {
                self.masks.learn(&earlier.diff, &alone.seen.diff);
            }
            known.oracle.partial.push(alone.seen);
        }
        let is_race = !audit.checks.is_empty()
            || !audit.assertions.is_empty()
            || !known.oracle.allows(&ran.seen, &self.masks);
        Ok((ran, is_race.then_some(audit)))
    }

    async fn try_case(&mut self, case: &Case, is_first: bool) -> Result<(), Error> {
        let Some(start) = self.pair.prepare(&case.start).await? else {
            return Ok(());
        };
        let mut known = Known {
            case,
            start,
            oracle: Oracle::default(),
            always_broken: Audit::default(),
            audits: HashMap::new(),
        };
        let a_first = self.run_serially(&mut known, 0).await?;
        if is_first && a_first.endings[0].outcome == Outcome::GaveUp {
            let name = &self.pair.lab.operations[case.calls[0].operation].name;
            return Err(Error::Input(format!(
                "the script of {name} never ends: alone on the fresh data, it tried again {MOST_RETRIES} times; \
                 a retry has the same draws, so use \\reject where another try cannot help"
            )));
        }
        let sent = a_first
            .steps
            .iter()
            .map(|step| step.statement.clone())
            .collect();
        if !self
            .tried
            .insert((known.start.diff.clone(), sent, case.interruptions))
        {
            return Ok(());
        }
        let b_first = self.run_serially(&mut known, 1).await?;
        self.found.schedules += 2;
        let turns = |run: &Trace, client| run.of(client).next_back().map_or(0, |step| step.turn);
        for schedule in case.schedules([turns(&a_first, 0), turns(&b_first, 1)]) {
            let (mut ran, mut broken) = self.try_schedule(&mut known, &schedule).await?;
            self.found.schedules += 1;
            let deadlock = ran.run.up_to_deadlock();
            if !deadlock.is_empty() && !(1..=deadlock.len()).contains(&self.found.deadlock.len()) {
                self.found.deadlock = self.shown(deadlock, &case.calls);
            }
            if self.found.race.is_some() && ran.run.steps.len() >= self.found.witness.len() {
                continue;
            }
            // A value that never repeats, or the next second on the clock, shows in further serial runs.
            for _ in 0..CONFIRMATIONS {
                if broken.is_some() {
                    self.run_serially(&mut known, 0).await?;
                    self.run_serially(&mut known, 1).await?;
                    (ran, broken) = self.try_schedule(&mut known, &schedule).await?;
                }
            }
            match broken {
                Some(audit) => self.note_race(&known, &ran, audit),
                None => self.note_errors(case, &ran, [&a_first, &b_first]),
            }
        }
        Ok(())
    }

    fn note_race(&mut self, known: &Known<'_>, ran: &Ran, audit: Audit) {
        let differences = explain::differences(
            &ran.seen,
            &known.oracle,
            &self.masks,
            self.pair.lab.data.tables(),
            &self.pair.lab.workload,
        );
        let isolation = self.pair.lab.isolation;
        self.found.witness = self.shown(&ran.run.steps, &known.case.calls);
        let earlier = match &known.case.start {
            Start::AfterOne(call) | Start::NearLimit(call) => call,
            Start::Fresh => &known.case.calls[0],
        };
        self.found.race = Some(Race {
            name: explain::name(
                &ran.run,
                &differences,
                isolation,
                self.pair.lab.workload.syntax(),
            ),
            found_at: self
                .found
                .race
                .as_ref()
                .map_or(self.found.schedules, |it| it.found_at),
            before: self.shown(&known.start.steps, std::slice::from_ref(earlier)),
            operations_before: known.start.operations,
            session: isolation.map(|level| level.for_session(self.pair.lab.workload.syntax())),
            differences,
            audit,
            cures_tried: 0,
        });
    }

    fn note_errors(&mut self, case: &Case, ran: &Ran, serial: [&Trace; 2]) {
        let is_usual = |step: &Sent| {
            serial
                .iter()
                .flat_map(|run| &run.steps)
                .any(|usual| usual.site == step.site && usual.reply.refusal.is_some())
        };
        let failed = (0..2).filter(|client| ran.run.endings[*client].error.is_some());
        let errors = failed.filter_map(|client| {
            ran.run
                .of(client)
                .rfind(|step| step.reply.refusal.is_some())
        });
        for error in self.shown(
            &Vec::from_iter(errors.filter(|step| !is_usual(step)).cloned()),
            &case.calls,
        ) {
            let named = &mut self.found.harmless_errors;
            if named.len() < MOST_ERRORS_NAMED
                && named
                    .iter()
                    .all(|known| (&known.operation, known.line) != (&error.operation, error.line))
            {
                named.push(error);
            }
        }
    }

    fn shown(&self, steps: &[Sent], calls: &[super::Call]) -> Vec<WitnessStep> {
        let shown = |step: &Sent| WitnessStep {
            client: [Side::A, Side::B][step.client],
            operation: self.pair.lab.operations[calls[step.client].operation]
                .name
                .clone(),
            line: step.site.line,
            statement: step.statement.clone(),
            result: step.reply.shown.clone(),
            waited: step.waited,
        };
        steps.iter().map(shown).collect()
    }
}
