//! What a verdict can say. `report::verdict` has the words for each.

use std::collections::BTreeSet;

use super::causes::Cause;
use crate::analysis::evidence::{self, Undone};
use crate::analysis::ranking::{Exclusion, Preference, exclusion};
use crate::analysis::time::Swing;
use crate::audit::AuditStatus;
use crate::model::SloStatus;
use crate::results::race::RaceStatus;
use crate::results::{Cell, RunResult, Verdict};

pub struct Findings<'a> {
    /// The saved verdict, without its words.
    pub verdict: Verdict,
    pub headline: Headline<'a>,
    pub lines: Vec<Line<'a>>,
    pub notes: Vec<Note<'a>>,
    /// The most useful first.
    pub steps: Vec<Suggestion<'a>>,
}

pub enum Headline<'a> {
    NoneEligible(NoneEligible),
    AllMissSlo { closest: &'a Cell },
    Take(&'a Cell, Why<'a>),
}

pub enum NoneEligible {
    NothingMeasured,
    Excluded(BTreeSet<Exclusion>),
}

impl NoneEligible {
    pub fn among(cells: &[&Cell]) -> Self {
        if !cells.iter().copied().any(evidence::measured_anything) {
            return Self::NothingMeasured;
        }
        let mut reasons = BTreeSet::from_iter(cells.iter().copied().filter_map(exclusion));
        // Nobody hoped to take the control.
        if reasons.len() > 1 {
            reasons.remove(&Exclusion::Control);
        }
        Self::Excluded(reasons)
    }
}

pub enum Why<'a> {
    /// The run ended before every strategy had a trial.
    CutShort,
    OnlyEligible,
    OthersDoLess,
    AloneMeetsSlo,
    /// This many meet the SLO with room to spare.
    Room(usize, Option<Preference>),
    /// It is ahead of the next best by this much.
    Ahead(Gap<'a>),
    /// Shown to be within the margin of the best, and perhaps preferred to it.
    Level(Option<Preference>),
    /// It only seems so.
    Close(Preference),
    /// It has the best figure, but that is not proven. This many others are close.
    Leads {
        close: usize,
    },
    OneTrial(Option<Preference>),
}

/// A cell's figures over the pick's, in the rounds that both ran.
#[derive(Clone, Copy)]
pub struct Gap<'a> {
    pub cell: &'a Cell,
    pub pick: &'a Cell,
    pub throughput: f64,
    pub p99: Option<f64>,
    /// Only if either ran more.
    pub shared_rounds: Option<usize>,
}

pub struct Line<'a> {
    pub cell: &'a Cell,
    pub standing: Standing<'a>,
    /// Its p99 over the pick's, if they differ much.
    pub tail: Option<f64>,
    pub cause: Option<Cause<'a>>,
}

impl<'a> Line<'a> {
    pub fn new(cell: &'a Cell, standing: Standing<'a>) -> Self {
        Self {
            cell,
            standing,
            tail: None,
            cause: None,
        }
    }
}

pub enum Standing<'a> {
    Picked {
        leads: bool,
        is_alone: bool,
    },
    /// It seems near the best, and is not shown to be out.
    Close(Gap<'a>),
    /// It seems far from the best, though the rounds do not prove it. It trailed the pick in `lost` of them.
    Behind {
        gap: Gap<'a>,
        lost: usize,
        rounds: usize,
    },
    Beaten(Gap<'a>),
    MissesSlo,
    DoesLess(Undone<'a>),
    Excluded(Exclusion),
}

/// A line for each strategy that is not eligible, the control last.
pub fn excluded_lines<'a>(cells: &[&'a Cell]) -> Vec<Line<'a>> {
    let line = |cell: &&'a Cell| Some(Line::new(cell, Standing::Excluded(exclusion(cell)?)));
    let mut lines = Vec::from_iter(cells.iter().filter_map(line));
    lines.sort_by_key(|line| line.cell.info.is_control());
    lines
}

pub enum Note<'a> {
    NotRun(Vec<&'a String>),
    OneTrial,
    /// The rounds do not show the pick to be within the margin of the best.
    Unproven(&'a Cell),
    Swing(Swing<'a>),
    Slo(&'a Cell, SloStatus),
    /// `locks` admit one writer at a time, and may be all that are eligible.
    HotKey {
        key: HotKey,
        locks: Vec<&'a Cell>,
        are_all: bool,
    },
    Ceiling {
        ceiling: &'a Cell,
        pick: &'a Cell,
    },
    /// These are adapters, whose calls go through a pipe.
    Piped(Vec<&'a Cell>),
    Caveats(&'a Cell),
    Excluded(&'a Cell, Exclusion),
    NoArrivals(Vec<&'a String>),
    OwnTablesUnchecked,
    /// Its scripts have no check and no assertion.
    SpeedAlone,
    NoRaceFound(&'a Cell, RaceStatus),
    /// As the data is real, or else as the search is turned off.
    RacesNotSearched {
        is_existing: bool,
    },
    CheckSkipped {
        name: &'a str,
        why: &'a str,
    },
    /// These checks read nothing that the strategy writes.
    ChecksNotReached(&'a Cell, Vec<&'a String>),
    /// Where `row-lock` added a lock to the scripts, and where the server could not.
    RowLocks {
        cell: &'a Cell,
        locked: Vec<&'a String>,
        unlockable: Vec<&'a String>,
    },
}

/// What the load asks of the hottest key, and the most that it carries one holder at a time.
pub struct HotKey {
    pub demand: f64,
    pub ceiling: f64,
    /// Whether the arrivals are fixed, and more than the ceiling.
    pub is_overloaded: bool,
}

pub enum Suggestion<'a> {
    TestSlo {
        pick: &'a Cell,
        trials: u32,
    },
    /// More rounds, of `round_s` each, among those that may still win.
    AddRounds {
        among: Vec<&'a Cell>,
        round_s: f64,
        needed: RoundsNeeded,
    },
    Remedy(Remedy<'a>),
    /// Within the SLO or, if there is none, within this p99.
    FindCapacity {
        pick: &'a Cell,
        p99_ms: Option<u32>,
    },
    VaryHotShare(Vec<&'a Cell>),
    Verify(&'a Cell),
    AddCheck,
    FindCure(&'a Cell),
    /// Nothing that was run is safe.
    AddLock,
    /// What its line says must be put right first.
    Mend(&'a Cell),
}

pub enum RoundsNeeded {
    Unknown,
    About(u32),
    TooMany,
}

pub struct Remedy<'a> {
    pub kind: RemedyKind,
    pub size: u32,
    pub pick: &'a Cell,
    /// The writes a second that an open loop asks of the key.
    pub demand: Option<f64>,
    /// How many clients and hot keys it needs, where the workload has too few.
    pub clients: Option<u32>,
    pub hot_keys: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum RemedyKind {
    Split,
    Batch,
}

impl RemedyKind {
    pub fn strategy(self) -> &'static str {
        match self {
            Self::Split => "split",
            Self::Batch => "batch",
        }
    }
}

impl<'a> Note<'a> {
    pub fn caveats(cell: &'a Cell) -> Option<Self> {
        (!cell.info.caveats.is_empty()).then_some(Self::Caveats(cell))
    }

    pub fn checks_not_reached(cell: &'a Cell) -> Option<Self> {
        let unreached =
            cell.audit.checks.iter().filter(|(_, check)| {
                check.verdict == AuditStatus::Unchecked && check.note.is_none()
            });
        let names = Vec::from_iter(unreached.map(|(name, _)| name));
        (!names.is_empty()).then_some(Self::ChecksNotReached(cell, names))
    }
}

/// Why a strategy that is neither the control nor a ceiling is not one to take.
pub fn exclusions<'a>(cells: &[&'a Cell]) -> Vec<Note<'a>> {
    let why = |cell: &&'a Cell| match exclusion(cell)? {
        Exclusion::Control | Exclusion::Ceiling => None,
        reason => Some(Note::Excluded(cell, reason)),
    };
    cells
        .iter()
        .filter_map(why)
        .chain(row_locks(cells))
        .collect()
}

/// What `row-lock` did to the scripts.
pub fn row_locks<'a>(cells: &[&'a Cell]) -> Vec<Note<'a>> {
    cells.iter().copied().filter_map(added_locks).collect()
}

/// What the run did not test.
pub fn omissions<'a>(result: &RunResult, cell: &'a Cell) -> Vec<Note<'a>> {
    let idle = evidence::without_arrivals(cell);
    let idle = (!idle.is_empty()).then_some(Note::NoArrivals(idle));
    let own_tables = result
        .workload
        .leaves_sql_unchecked()
        .then_some(Note::OwnTablesUnchecked);
    let is_unchecked =
        cell.audit.status == AuditStatus::Unchecked && cell.counts.outcomes.committed > 0;
    let skipped = cell.audit.checks.iter().filter_map(|(name, check)| {
        Some(Note::CheckSkipped {
            name,
            why: check.note.as_deref()?,
        })
    });
    let is_existing = result.workload.store.is_existing();
    let races = match cell.info.race {
        Some(search) => search
            .found_at
            .is_none()
            .then_some(Note::NoRaceFound(cell, search)),
        None => (cell.info.traits().can_be_searched_for_races
            && result.environment.shard.is_none())
        .then_some(Note::RacesNotSearched { is_existing }),
    };
    [
        idle,
        own_tables,
        Note::checks_not_reached(cell),
        races,
        is_unchecked.then_some(Note::SpeedAlone),
    ]
    .into_iter()
    .flatten()
    .chain(skipped)
    .collect()
}

fn added_locks(cell: &Cell) -> Option<Note<'_>> {
    if let Some(last) = cell
        .trials
        .last()
        .filter(|_| cell.info.sends_requests && cell.info.locked_lines.is_some())
    {
        return Some(Note::RowLocks {
            cell,
            locked: last.locked_tables.iter().collect(),
            unlockable: last.unlockable_lines.iter().collect(),
        });
    }
    let is_unlockable = |line: &&String| {
        cell.trials
            .iter()
            .any(|it| it.unlockable_lines.contains(line))
    };
    let (unlockable, locked) = cell
        .info
        .locked_lines
        .as_ref()?
        .iter()
        .partition(is_unlockable);
    Some(Note::RowLocks {
        cell,
        locked,
        unlockable,
    })
}
