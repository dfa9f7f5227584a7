//! Takes an operation to its limits, however far away: the last seat, or the last of a discount.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::lab::{Event, Start, Stop, newly_broken};
use super::paths::{Example, Path};
use super::search::Search;
use super::{Call, Refusal};
use crate::backend::sandbox::{Diff, Row, TableShape};
use crate::model::DataKind;
use crate::script::{Bias, Steering};

const MOST_NUMBERS: usize = 16;
const MOST_TARGETS: usize = 6;
/// Repeats that are tried even where numbers can be moved, as a real history is the plainer witness.
const FEW_REPEATS: u64 = 4;
/// As far as a 32-bit column goes.
const FAR: f64 = 2e9;
const OVERFLOWS: [&str; 3] = ["22003", "1264", "1690"];

/// A number that one run changed. Its values are in units of its last digit.
#[derive(Clone)]
struct Number {
    table: usize,
    row: Row,
    column: usize,
    value: i128,
    step: i128,
    digits: usize,
}

impl Number {
    fn all(diff: &Diff, tables: &[TableShape]) -> Vec<Self> {
        let mut all = Vec::new();
        for table in diff.tables() {
            for [old, new] in diff.updates(table, &tables[table]) {
                let is_number = |column: &usize| {
                    let shape = &tables[table].columns[*column];
                    shape.kind == DataKind::Number && shape.references.is_none()
                };
                let columns = (0..old.len()).filter(is_number);
                all.extend(columns.filter_map(|column| Self::new(table, old, new, column)));
            }
        }
        all.truncate(MOST_NUMBERS);
        all
    }

    fn new(table: usize, old: &Row, new: &Row, column: usize) -> Option<Self> {
        let parts = [old[column].as_ref()?, new[column].as_ref()?]
            .map(|text| text.split_once('.').unwrap_or((text, "")));
        let digits = parts[0].1.len().max(parts[1].1.len());
        let [value, next] = parts
            .map(|(whole, fraction)| format!("{whole}{fraction:0<digits$}").parse::<i64>().ok());
        let (value, next) = (i128::from(value?), i128::from(next?));
        (value != next).then(|| Self {
            table,
            row: old.clone(),
            column,
            value,
            step: next - value,
            digits,
        })
    }

    fn after(&self, runs: i128) -> String {
        let value = self.value + self.step * runs;
        let text = format!("{:0>width$}", value.abs(), width = self.digits + 1);
        let (whole, fraction) = text.split_at(text.len() - self.digits);
        format!(
            "{}{whole}{}{fraction}",
            if value < 0 { "-" } else { "" },
            if self.digits > 0 { "." } else { "" }
        )
    }

    /// After how many runs it reaches `target`; none if it moves away from that.
    fn runs_to(&self, target: f64) -> Option<i128> {
        let runs = ((target * 10_f64.powi(self.digits as i32) - self.value as f64)
            / self.step as f64)
            .ceil();
        (1.0..1e18).contains(&runs).then_some(runs as i128)
    }
}

fn moved(start: &Start, numbers: &[Number], runs: i128) -> Start {
    let mut diff = Diff::default();
    for (table, row) in
        BTreeSet::from_iter(numbers.iter().map(|number| (number.table, &number.row)))
    {
        let mut new = row.clone();
        for number in numbers
            .iter()
            .filter(|number| (number.table, &number.row) == (table, row))
        {
            new[number.column] = Some(number.after(runs));
        }
        diff.add(table, row.clone(), -1);
        diff.add(table, new, 1);
    }
    let mut start = start.clone();
    if !diff.is_empty() {
        start.push(Event::Moved(diff, runs));
    }
    start
}

#[derive(PartialEq, Clone, Copy)]
enum Probe {
    Same,
    OtherPath,
    /// The start is no real one: it overflows, or breaks a constraint or an assertion.
    Impossible,
}

impl Search<'_> {
    /// Looks for the limits of the path at `place`, and has it raced one run before each.
    pub(super) async fn find_limits(&mut self, place: usize) -> Result<(), Stop> {
        let known = &self.paths[place];
        let (start, example, run) = (
            known.start.clone(),
            known.examples[0].clone(),
            known.run.clone(),
        );
        let (tables, operation) = (self.bench.tables(), known.operation);
        let numbers = Number::all(&run.diff, tables);
        let is_only_moved = |table: usize| {
            let updated = run.diff.updates(table, &tables[table]).len();
            numbers.iter().any(|number| number.table == table)
                && [1, -1].map(|sign| run.diff.rows(table, sign).count()) == [updated; 2]
        };
        // A limit on a count of rows needs real repeats.
        let counts_rows = run
            .diff
            .tables()
            .into_iter()
            .any(|table| !is_only_moved(table) && known.footprint.read.contains(&table));
        let repeats = if counts_rows {
            self.bench.lab.effort.repeats
        } else {
            FEW_REPEATS
        };
        self.repeat(&start, &example.call, repeats).await?;
        if !counts_rows && start.is_real() && !run.is_partial() {
            self.check_past_zero(&start, &example, &numbers).await?;
        }
        // Each moves alone, or the nearest limit would hide the others.
        let alone = numbers.iter().map(|number| vec![number.clone()]);
        for group in alone.chain((numbers.len() > 1).then(|| numbers.clone())) {
            let name = (
                operation,
                Vec::from_iter(
                    group
                        .iter()
                        .map(|number| (number.table, number.column, number.step.signum())),
                ),
            );
            if !self.limits.contains(&(name.clone(), None))
                && self.limits.insert((name.clone(), Some(place)))
                && let Some(runs) = self.last_before_limit(place, &example, &group).await?
            {
                self.limits.insert((name, None));
                // What lies past the limit is a path too.
                self.observe(&moved(&start, &group, runs + 1), &example.call)
                    .await?;
                self.race_at_limit(Rc::new(moved(&start, &group, runs)), &example, place);
            }
        }
        Ok(())
    }

    async fn repeat(&mut self, start: &Start, call: &Call, times: u64) -> Result<(), Stop> {
        let again = |number: u64| Call {
            seed: call.seed.wrapping_add(number << 33),
            ..call.clone()
        };
        self.follow(start, (0..times).map(again), true).await
    }

    /// For an operation with a limit that was not reached: long repeats, and histories in which only one
    /// draw stays the same, as a limit for each buyer may hide one for each show.
    pub(super) async fn press_on(&mut self, place: usize) -> Result<(), Stop> {
        let (start, example) = (
            self.paths[place].start.clone(),
            self.paths[place].examples[0].clone(),
        );
        let (operation, most) = (example.call.operation, 10 * self.bench.lab.effort.repeats);
        self.repeat(&start, &example.call, most).await?;
        self.race_new_paths().await?;
        for draw in example.draws.iter().filter(|_| example.draws.len() > 1) {
            if self
                .findings
                .open_limit(&self.bench.lab.operations)
                .is_none()
            {
                break;
            }
            let steering = Steering {
                bias: Bias::None,
                pins: [(draw.id, draw.value)].into(),
            };
            let first = self.call(operation, 1 << 20, Bias::None);
            let call = |number| Call {
                seed: first.seed.wrapping_add(number),
                steering: steering.clone(),
                operation,
            };
            self.follow(&start, (0..most / 2).map(call), false).await?;
            self.race_new_paths().await?;
        }
        Ok(())
    }

    /// Reports a check that breaks when nothing stops a number at zero.
    async fn check_past_zero(
        &mut self,
        start: &Start,
        example: &Example,
        numbers: &[Number],
    ) -> Result<(), Stop> {
        let Some(runs) = numbers
            .iter()
            .filter_map(|number| number.runs_to(0.0))
            .min()
        else {
            return Ok(());
        };
        let mut start = moved(start, numbers, runs - 1);
        if self.bench.lab.workload.check.is_empty() || self.bench.go_to(&start.diff).await.is_err()
        {
            return Ok(());
        }
        let known = self.bench.broken(&start, None).await?;
        let mut first = None;
        for _ in 0..2 {
            let run = self.bench.run_alone(&start, &example.call).await?;
            if run.diff.is_empty() || *first.get_or_insert(Path::of(&run, 0)) != Path::of(&run, 0) {
                break;
            }
            let mut broken = self.bench.broken(&start, Some(&run)).await?;
            broken.assertions.clear();
            if let Some(audit) = newly_broken(broken, &known) {
                self.note_broken_alone(&start, [example.call.operation; 2], &run, audit);
                break;
            }
            start.push(Event::Ran(example.call.operation, Rc::new(run)));
        }
        Ok(())
    }

    async fn probe(
        &mut self,
        place: usize,
        example: &Example,
        numbers: &[Number],
        runs: i128,
    ) -> Result<Probe, Stop> {
        let start = moved(&self.paths[place].start, numbers, runs);
        if self.bench.go_to(&start.diff).await.is_err() {
            return Ok(Probe::Impossible);
        }
        let run = self.bench.run_alone(&start, &example.call).await?;
        let overflows = |step: &super::stepper::Sent| matches!(&step.reply.refusal, Some(Refusal::Error(code)) if OVERFLOWS.contains(&code.as_str()));
        // An unsigned column that ends at zero overflows too, and that is a real limit.
        let is_far = numbers.iter().all(|number| {
            number
                .runs_to(0.0)
                .is_none_or(|zero| (zero - runs).abs() > 1)
        });
        Ok(match Path::of(&run, 0) == self.paths[place].path {
            _ if !run.endings[0].broken.is_empty()
                || (is_far && run.steps.iter().any(overflows)) =>
            {
                Probe::Impossible
            }
            true => Probe::Same,
            false => Probe::OtherPath,
        })
    }

    /// After how many runs' worth the next run is the last that goes the path.
    async fn last_before_limit(
        &mut self,
        place: usize,
        example: &Example,
        numbers: &[Number],
    ) -> Result<Option<i128>, Stop> {
        // A test for equality is met only at its very value, so the numbers that it may be are tried first.
        let known = &self.paths[place];
        let replies = known
            .run
            .steps
            .iter()
            .flat_map(|step| step.reply.rows.first())
            .flatten();
        let mut targets = Vec::from_iter(replies.filter_map(|value| value.float().ok()));
        targets.extend(&self.bench.lab.operations[known.operation].constants);
        let mut candidates = BTreeSet::new();
        for number in numbers {
            let beside = number
                .row
                .iter()
                .flatten()
                .filter_map(|value| value.parse().ok());
            let runs = BTreeSet::from_iter(
                beside
                    .chain(targets.iter().copied())
                    .filter_map(|target| number.runs_to(target)),
            );
            candidates.extend(runs.into_iter().rev().take(if numbers.len() == 1 {
                MOST_TARGETS
            } else {
                0
            }));
            let far = FAR.max(4.0 * number.value.abs() as f64 / 10_f64.powi(number.digits as i32));
            candidates.extend(
                [0.0, far, -far]
                    .into_iter()
                    .filter_map(|target| number.runs_to(target)),
            );
        }
        let (mut low, mut changed) = (0, None);
        for runs in candidates {
            match self.probe(place, example, numbers, runs).await? {
                Probe::Same => low = runs,
                other => {
                    changed = Some((runs, other));
                    break;
                }
            }
        }
        let Some((mut high, mut found)) = changed else {
            return Ok(None);
        };
        // The limit is most often right at the number that was tried.
        let mut middle = high - 1;
        while high - low > 1 {
            match self.probe(place, example, numbers, middle).await? {
                Probe::Same => low = middle,
                other => (high, found) = (middle, other),
            }
            middle = low + (high - low) / 2;
        }
        Ok((found == Probe::OtherPath).then_some(low))
    }
}
