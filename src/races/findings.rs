//! What a search has found so far, and what it has not tested.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::lab::Run;
use super::pairings::Pairing;
use super::{Outline, Site};
use crate::backend::sandbox::TableShape;
use crate::results::race::{Gap, LeftOut, RaceSearch, Unreached};
use crate::script::{StatementKind, Verb};

/// What a cure for a race, or for a deadlock, must deal with.
#[derive(Clone)]
pub struct Lead {
    pub operation: usize,
    /// The read that was stale, or the step that was blocked.
    pub site: Site,
    /// With its values and its comments.
    pub statement: String,
    pub rival: usize,
    /// The tables that it names.
    pub tables: Vec<usize>,
    /// If both inserted into one of those: a column that is equal in their rows, and in no serial order.
    pub duplicate: Option<Duplicate>,
    pub pairing: Pairing,
}

#[derive(Clone)]
pub struct Duplicate {
    pub table: usize,
    /// None if a serial order inserts only one row.
    pub column: Option<usize>,
}

#[derive(Default)]
pub struct Findings {
    pub report: RaceSearch,
    /// One for each race.
    pub leads: Vec<Lead>,
    /// One for each client of the deadlock.
    pub deadlock_leads: Vec<Lead>,
    /// Whether an operation tried again without end, with no rival.
    pub gives_up_alone: bool,
    reached: HashSet<(usize, Site)>,
    decisions: HashSet<(usize, usize, bool)>,
    committed: BTreeSet<usize>,
    /// Each read and column that was stale in an operation which went on to commit.
    pub(super) stale: HashSet<(usize, Site, String)>,
    /// By operation, each line at which the search cannot see what happens.
    blind_spots: BTreeMap<(usize, u32), StatementKind>,
    /// For each two operations: how many of their cases are not done, and how many there are.
    pub(super) cases: BTreeMap<[usize; 2], [u64; 2]>,
}

impl Findings {
    pub(super) fn note_run(&mut self, run: &Run, operations: [usize; 2], tables: &[TableShape]) {
        for (client, operation) in operations.into_iter().enumerate() {
            let mut is_in_transaction = false;
            for step in run.of(client) {
                self.reached.insert((operation, step.site.clone()));
                is_in_transaction = step.verb == Verb::Begin
                    || (is_in_transaction && !matches!(step.verb, Verb::Commit | Verb::Rollback));
                let is_blind = match step.effects.kind {
                    StatementKind::Call => !is_in_transaction && !run.diff.is_empty(),
                    StatementKind::Definition => {
                        let is_harmless = ["lock", "analyze", "temp", "temporary"]
                            .iter()
                            .any(|word| step.effects.mentions(word));
                        !is_harmless
                            && tables
                                .iter()
                                .any(|table| step.effects.mentions(&table.name.to_lowercase()))
                    }
                    _ => false,
                };
                if is_blind {
                    self.blind_spots
                        .insert((operation, step.site.line.unwrap_or(0)), step.effects.kind);
                }
            }
            let decisions = run.endings[client].decisions.iter();
            self.decisions
                .extend(decisions.map(|(branch, held)| (operation, *branch, *held)));
            self.committed
                .extend(run.is_committed(client).then_some(operation));
        }
    }

    pub(super) fn note_gap(&mut self, gap: Gap) {
        if !self.report.gaps.contains(&gap) {
            self.report.gaps.push(gap);
        }
    }

    pub(super) fn has_unreached(&self, operation: usize, outline: &Outline) -> bool {
        outline
            .statements
            .iter()
            .any(|site| !self.has_reached(operation, site))
    }

    /// A strategy may have added a clause to it.
    fn has_reached(&self, operation: usize, site: &Site) -> bool {
        let is_it = |(owner, reached): &(usize, Site)| {
            *owner == operation
                && reached.line == site.line
                && reached.text.starts_with(&*site.text)
        };
        self.reached.iter().any(is_it)
    }

    /// The operation and the line of a condition that always went one way, though it reads what can be stale.
    pub(super) fn open_limit(&self, operations: &[Outline]) -> Option<(usize, u32)> {
        operations
            .iter()
            .enumerate()
            .find_map(|(operation, outline)| {
                let branch = outline.branches.iter().find(|branch| {
                    let went = |held| self.decisions.contains(&(operation, branch.id, held));
                    let is_stale = |(site, column): &(Site, String)| {
                        self.stale
                            .contains(&(operation, site.clone(), column.clone()))
                    };
                    went(true) != went(false) && branch.inputs.iter().any(is_stale)
                })?;
                Some((operation, branch.line))
            })
    }

    /// Adds what was not tested.
    pub(super) fn conclude(&mut self, operations: &[Outline], has_tried_all: bool) {
        let name = |operation: usize| operations[operation].name.clone();
        let limit = self.open_limit(operations);
        let mut unreached = BTreeSet::from_iter(limit);
        for (operation, outline) in operations.iter().enumerate() {
            let statements = outline
                .statements
                .iter()
                .filter(|site| !self.has_reached(operation, site));
            let branches = outline
                .branches
                .iter()
                .filter(|branch| !self.decisions.contains(&(operation, branch.id, true)));
            let lines = statements
                .filter_map(|site| site.line)
                .chain(branches.map(|branch| branch.line));
            unreached.extend(lines.map(|line| (operation, line)));
        }
        let report = &mut self.report;
        report.unreached = unreached
            .into_iter()
            .map(|(operation, line)| Unreached {
                operation: name(operation),
                line,
            })
            .collect();
        let open = self
            .cases
            .iter()
            .filter(|(_, [left, _])| *left > 0 && !report.complete);
        report.left_out = open
            .map(|(pair, &[cases, of])| LeftOut {
                operations: pair.map(name),
                cases,
                of,
            })
            .collect();
        if !has_tried_all {
            return report.gaps.insert(0, Gap::OutOfTime);
        }
        let idle = (0..operations.len()).filter(|operation| !self.committed.contains(operation));
        report
            .gaps
            .extend(idle.map(|operation| Gap::NeverCommitted {
                operation: name(operation),
            }));
        report
            .gaps
            .extend(limit.map(|(operation, line)| Gap::LimitNotReached {
                operation: name(operation),
                line,
            }));
        report
            .gaps
            .extend(self.blind_spots.iter().map(|(&(operation, line), kind)| {
                match (name(operation), kind) {
                    (operation, StatementKind::Call) => Gap::WholeCall { operation, line },
                    (operation, _) => Gap::ChangesTable { operation, line },
                }
            }));
    }
}
