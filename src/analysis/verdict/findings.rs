//! What a verdict can say. `report::verdict` has the words for each.

use super::causes::Cause;
use super::next_steps::Step;
use super::story::HotKey;
use crate::analysis::evidence::{self, Undone};
use crate::analysis::ranking::{Preference, is_sound};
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
    pub steps: Vec<Step<'a>>,
}

pub enum Headline<'a> {
    NoneEligible(NoneEligible),
    AllMissSlo {
        closest: &'a Cell,
    },
    CutShort,
    OnlyEligible(&'a Cell),
    Take(&'a Cell, Why<'a>),
    OneTrial(&'a Cell),
    Undecided {
        pick: &'a Cell,
        threat: Option<&'a Cell>,
    },
}

pub enum NoneEligible {
    NothingMeasured,
    AllRefuse,
    NoCommits,
    OwnSqlUnchecked,
    StoreLostData,
    AllRace,
    NoneSound,
}

impl NoneEligible {
    pub fn among(cells: &[&Cell]) -> Self {
        let any = |holds: fn(&Cell) -> bool| cells.iter().copied().any(holds);
        if !any(evidence::measured_anything) {
            Self::NothingMeasured
        } else if any(|cell| is_sound(cell) && cell.counts.outcomes.committed > 0) {
            Self::AllRefuse
        } else if any(is_sound) {
            Self::NoCommits
        } else if any(|cell| cell.info.shares_own_sql) {
            Self::OwnSqlUnchecked
        } else if cells.iter().all(|cell| cell.has_race()) {
            Self::AllRace
        } else if any(|cell| cell.audit.blames_store()) {
            Self::StoreLostData
        } else {
            Self::NoneSound
        }
    }
}

pub enum Why<'a> {
    OthersDoLess,
    AloneMeetsSlo,
    /// Within the margin of the best, and perhaps preferred to it.
    Level(Option<Preference>),
    /// It is ahead of the next best by this much.
    Ahead(Gap<'a>),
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
    Picked,
    DoesLess(Undone<'a>),
    MissesSlo,
    Same,
    Apart(Gap<'a>),
    Unsure(Gap<'a>),
}

pub enum Note<'a> {
    NotRun(Vec<&'a String>),
    OneTrial,
    /// Which rivals may still beat the pick by more than the margin, and which cannot.
    Threats {
        pick: &'a Cell,
        threats: Vec<&'a Cell>,
        cleared: Vec<&'a Cell>,
    },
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
    NoCommits(&'a Cell),
    Refuses(Undone<'a>),
    SharesOwnSql(&'a Cell),
    NoArrivals(Vec<&'a String>),
    OwnTablesUnchecked,
    /// Its scripts have no check and no assertion.
    SpeedAlone,
    HasRace(&'a Cell),
    NoRaceFound(&'a Cell, RaceStatus),
    /// As the data is real, or else as the search is turned off.
    RacesNotSearched {
        is_existing: bool,
    },
    CheckSkipped {
        name: &'a str,
        why: &'a str,
    },
    /// Where `row-lock` added a lock to the scripts, and where the server could not.
    RowLocks {
        cell: &'a Cell,
        locked: Vec<&'a String>,
        unlockable: Vec<&'a String>,
    },
}

impl<'a> Note<'a> {
    pub fn caveats(cell: &'a Cell) -> Option<Self> {
        (!cell.info.caveats.is_empty()).then_some(Self::Caveats(cell))
    }
}

/// What `row-lock` did to the scripts, and why a strategy that broke no data is not one to take.
pub fn exclusions<'a>(cells: &[&'a Cell]) -> Vec<Note<'a>> {
    let why = |cell: &'a Cell| {
        if cell.counts.outcomes.committed == 0 {
            return Some(Note::NoCommits(cell));
        }
        if cell.has_race() {
            return Some(Note::HasRace(cell));
        }
        let shares = cell.info.shares_own_sql.then_some(Note::SharesOwnSql(cell));
        evidence::mostly_refused(cell).map(Note::Refuses).or(shares)
    };
    let row_locks = cells.iter().copied().filter_map(row_locks);
    row_locks
        .chain(cells.iter().copied().filter_map(why))
        .collect()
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
        None => (cell.info.runs_scripts && result.environment.shard.is_none())
            .then_some(Note::RacesNotSearched { is_existing }),
    };
    [
        idle,
        own_tables,
        races,
        is_unchecked.then_some(Note::SpeedAlone),
    ]
    .into_iter()
    .flatten()
    .chain(skipped)
    .collect()
}

fn row_locks(cell: &Cell) -> Option<Note<'_>> {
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
