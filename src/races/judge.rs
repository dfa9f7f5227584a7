//! Runs one schedule of a case, and takes note of what it shows: a race, an error or a deadlock.

use std::collections::{BTreeSet, HashSet};

use super::Site;
use super::blame::{self, Stale};
use super::case::Case;
use super::explain::Explainer;
use super::findings::Findings;
use super::lab::{Run, Start, Stop, newly_broken};
use super::search::{Aim, News, Search};
use super::stepper::{Schedule, Sent};
use crate::audit::Audit;
use crate::results::race::{Gap, Race};
use crate::script::Verb;

/// A schedule is a race only if it is one that many times more, each after two more runs of each serial order.
const CONFIRMATIONS: usize = 2;

const MOST_RACES: usize = 5;

/// A case, with what its schedules have shown.
pub struct RacedCase {
    pub case: Case,
    /// The reads that were stale and did no harm.
    harmless: HashSet<(usize, Site)>,
    /// The reads that are at fault, and the tables and columns that they made differ.
    blamed: HashSet<(usize, Site)>,
    explained: BTreeSet<(usize, Option<usize>)>,
}

impl RacedCase {
    pub fn new(case: Case) -> Self {
        let (harmless, blamed, explained) = Default::default();
        Self {
            case,
            harmless,
            blamed,
            explained,
        }
    }
}

impl Search<'_> {
    pub(super) async fn run_serially(&mut self, case: &mut Case, first: usize) -> Result<(), Stop> {
        let operations = case.calls.each_ref().map(|call| call.operation);
        let run = case.run(&mut self.bench, &Schedule::serial(first)).await?;
        self.findings
            .note_run(&run, operations, self.bench.tables());
        self.note_endless(&run)?;
        let broken = case.broken(&mut self.bench, &run).await?;
        if let Some(audit) = newly_broken(broken, &case.always_broken) {
            case.always_broken.add(&audit);
            if case.start.is_real() && !run.is_partial() {
                self.note_broken_alone(&case.start, operations, &run, audit);
            }
        }
        // The first run may be from long ago, when a fixed time was further from now.
        if let [_, .., earlier] = &case.serial[first][..] {
            case.masks.learn([earlier, &run], self.bench.tables());
        }
        case.serial[first].push(run);
        Ok(())
    }

    /// Runs one schedule. Returns the broken checks too if it is a race, by all that is known so far.
    async fn judge(
        &mut self,
        case: &mut Case,
        schedule: &Schedule,
    ) -> Result<(Run, Option<Audit>), Stop> {
        let mut run = case.run(&mut self.bench, schedule).await?;
        let is_void = |run: &Run| run.endings.iter().any(|ending| ending.has_outlasted_lease);
        if is_void(&run) {
            run = case.run(&mut self.bench, schedule).await?;
        }
        if is_void(&run) {
            self.findings.note_gap(Gap::LeaseTooShort);
            return Ok((run, None));
        }
        let broken = newly_broken(
            case.broken(&mut self.bench, &run).await?,
            &case.always_broken,
        );
        if broken.is_none() && !case.allows(&run, &case.masks, self.bench.tables()) {
            case.widen(&mut self.bench, &run).await?;
        }
        let differs = !case.allows(&run, &case.masks, self.bench.tables());
        Ok((run, broken.or(differs.then(Audit::default))))
    }

    pub(super) async fn try_schedule(
        &mut self,
        raced: &mut RacedCase,
        schedule: &Schedule,
    ) -> Result<(), Stop> {
        let (mut run, mut broken) = self.judge(&mut raced.case, schedule).await?;
        let operations = raced.case.calls.each_ref().map(|call| call.operation);
        self.findings.report.schedules += 1;
        (self.tell)(News::Schedules(self.findings.report.schedules));
        self.findings
            .note_run(&run, operations, self.bench.tables());
        self.note_deadlock(&raced.case, &run);
        // A value that never repeats, or the next second on the clock, shows in further serial runs.
        for _ in 0..CONFIRMATIONS {
            if broken.is_none() {
                break;
            }
            if self.fault(raced, &run).is_none() {
                return Ok(());
            }
            for first in [0, 1, 0, 1] {
                self.run_serially(&mut raced.case, first).await?;
            }
            (run, broken) = self.judge(&mut raced.case, schedule).await?;
        }
        for operation in operations
            .into_iter()
            .filter(|_| operations[0] == operations[1])
        {
            self.masks[operation].merge(&raced.case.masks);
        }
        match broken {
            Some(audit) => self.note_race(raced, &run, audit),
            None => {
                self.note_harmless(raced, &run);
                self.note_error(&raced.case, &run);
                Ok(())
            }
        }
    }

    /// The read at fault in a racing run; none if the run adds nothing to the races that are known.
    fn fault<'r>(&self, raced: &mut RacedCase, run: &'r Run) -> Option<&'r Sent> {
        let (tables, client) = (self.bench.tables(), blame::loser(run));
        let differing = raced.case.differing(run, tables);
        let new = differing.difference(&raced.explained);
        let names = Vec::from_iter(new.map(|(table, _)| tables[*table].name.to_lowercase()));
        let key = |step: &Sent| (raced.case.calls[step.client].operation, step.site.clone());
        let stale = Vec::from_iter(
            blame::stale_reads(&raced.case, run, client)
                .into_iter()
                .map(|stale| stale.step),
        );
        let is_explained = !raced.blamed.is_empty() && names.is_empty();
        let rank = |step: &&Sent| {
            let is_new = raced.blamed.contains(&key(step)) == is_explained;
            (
                is_new,
                !raced.harmless.contains(&key(step)),
                step.effects.is_plain_read(),
            )
        };
        let read = stale
            .iter()
            .copied()
            .max_by_key(rank)
            .or_else(|| blame::suspect(run, client, &names))?;
        let leads = &self.findings.leads;
        let known = leads
            .iter()
            .position(|lead| (lead.operation, lead.site.clone()) == key(read));
        // A guess at a read is no evidence of a further race.
        let is_repeat = known.is_some()
            || is_explained
            || (stale.is_empty()
                && self.findings.report.races.iter().any(|race| {
                    names.iter().all(|name| {
                        race.tables
                            .iter()
                            .any(|table| table.eq_ignore_ascii_case(name))
                    })
                }));
        let is_plainer = known
            .is_some_and(|place| !self.findings.report.races[place].is_between_transactions)
            && !blame::splits_a_transaction(run);
        if is_repeat && !is_plainer {
            raced.blamed.insert(key(read));
            raced.explained.extend(differing);
            return None;
        }
        Some(read)
    }

    fn note_race(&mut self, raced: &mut RacedCase, run: &Run, audit: Audit) -> Result<(), Stop> {
        let Some(read) = self.fault(raced, run) else {
            return Ok(());
        };
        let explainer = self.explainer(raced.case.calls.each_ref().map(|call| call.operation));
        let lead = explainer.lead(&raced.case, run, read);
        let mut race = explainer.race_of_case(&raced.case, run, read, audit);
        raced.blamed.insert((lead.operation, lead.site.clone()));
        raced
            .explained
            .extend(raced.case.differing(run, self.bench.tables()));
        let Findings { leads, report, .. } = &mut self.findings;
        race.found_at = report.schedules;
        match leads
            .iter()
            .position(|known| (known.operation, &known.site) == (lead.operation, &lead.site))
        {
            Some(place) => {
                report.races[place] = Race {
                    found_at: report.races[place].found_at,
                    ..race
                }
            }
            None => {
                (self.tell)(News::Race(&race));
                leads.push(lead);
                report.races.push(race);
            }
        }
        match leads.len() >= MOST_RACES || matches!(self.aim, Aim::AnyRace { .. }) {
            true => Err(Stop::FoundEnough),
            false => Ok(()),
        }
    }

    fn note_harmless(&mut self, raced: &mut RacedCase, run: &Run) {
        let (client, tables) = (blame::loser(run), self.bench.tables());
        let operation = raced.case.calls[client].operation;
        let has_written = run
            .last_attempt(client)
            .iter()
            .any(|step| step.verb == Verb::Write && step.reply.count > 0);
        let goes_on = run.is_committed(client) && has_written;
        for Stale { step, columns } in blame::stale_reads(&raced.case, run, client)
            .into_iter()
            .filter(|stale| goes_on && !stale.step.effects.locks_rows)
        {
            raced.harmless.insert((operation, step.site.clone()));
            for (place, table) in tables
                .iter()
                .enumerate()
                .filter(|(_, table)| step.effects.mentions(&table.name.to_lowercase()))
            {
                let is_read = |name: &str| {
                    step.effects.mentions(name) || columns.iter().any(|column| column == name)
                };
                let is_hidden = |column: &usize| {
                    !table.key.contains(column)
                        && is_read(&table.columns[*column].name.to_lowercase())
                        && raced.case.masks.hides_updates(place, *column, table)
                };
                let gap = (0..table.columns.len())
                    .find(is_hidden)
                    .filter(|_| run.diff.rows(place, -1).next().is_some());
                let gap = gap.map(|column| Gap::Unrepeatable {
                    column: format!("{}.{}", table.name, table.columns[column].name),
                });
                gap.into_iter().for_each(|gap| self.findings.note_gap(gap));
            }
            self.findings.stale.extend(
                columns
                    .into_iter()
                    .map(|column| (operation, step.site.clone(), column)),
            );
        }
    }

    fn note_deadlock(&mut self, case: &Case, run: &Run) {
        let (steps, known) = (run.up_to_deadlock(), self.findings.report.deadlock.len());
        if !steps.is_empty() && (known == 0 || steps.len() < known) {
            let explainer = self.explainer(case.calls.each_ref().map(|call| call.operation));
            let blocked =
                (0..2).filter_map(|client| steps.iter().rfind(|step| step.client == client));
            let leads = blocked
                .map(|step| explainer.lead(case, run, step))
                .collect();
            (self.findings.report.deadlock, self.findings.deadlock_leads) =
                (explainer.steps(steps), leads);
        }
    }

    /// An operation fails, or both are refused, as in no serial order.
    fn note_error(&mut self, case: &Case, run: &Run) {
        let serial = || case.serial.iter().flatten();
        let error = |run: &Run, client: usize| {
            run.endings[client]
                .error
                .as_ref()
                .map(|error| (error.line, error.code.clone()))
        };
        let is_new = |client: &usize| {
            error(run, *client).is_some_and(|own| {
                serial().all(|usual| (0..2).all(|each| error(usual, each).as_ref() != Some(&own)))
            })
        };
        let are_refused = |run: &Run| !run.is_committed(0) && !run.is_committed(1);
        let failed = (0..2).find(is_new);
        let is_deadlock = !run.up_to_deadlock().is_empty();
        let known = self.findings.report.error.len();
        if ((failed.is_some() && !is_deadlock) || (are_refused(run) && !serial().any(are_refused)))
            && (known == 0 || run.steps.len() < known)
        {
            let explainer = self.explainer(case.calls.each_ref().map(|call| call.operation));
            (self.findings.report.error, self.findings.report.failure) =
                explainer.error(run, failed);
        }
    }

    pub(super) fn note_broken_alone(
        &mut self,
        start: &Start,
        operations: [usize; 2],
        run: &Run,
        audit: Audit,
    ) {
        let race = self.explainer(operations).race(start, run, audit);
        let length = |race: &Race| race.before.len() + race.witness.len();
        let known = &mut self.findings.report.broken_alone;
        if known
            .as_ref()
            .is_none_or(|known| length(&race) < length(known))
        {
            *known = Some(race);
        }
    }

    pub(super) fn explainer(&self, operations: [usize; 2]) -> Explainer<'_> {
        Explainer {
            lab: self.bench.lab,
            tables: self.bench.tables(),
            operations,
        }
    }
}
