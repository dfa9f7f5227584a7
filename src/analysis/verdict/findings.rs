//! What a verdict can say. `report::verdict` has the words for each.

use std::collections::BTreeSet;

use super::causes::Cause;
use crate::analysis::evidence::{self, Undone};
use crate::analysis::ranking::{Exclusion, Preference, exclusion};
use crate::results::race::Flaw;
use crate::results::{Cell, Verdict};

pub struct Findings<'a> {
    /// The saved verdict, without its words.
    pub verdict: Verdict,
    pub headline: Headline<'a>,
    pub lines: Vec<Line<'a>>,
    pub hot_key: Option<HotKey<'a>>,
    /// The most useful first.
    pub steps: Vec<Suggestion<'a>>,
}

pub enum Headline<'a> {
    NoneEligible(NoneEligible),
    AllMissSlo {
        closest: &'a Cell,
    },
    Take {
        pick: &'a Cell,
        why: Why,
        doubt: Option<Doubt>,
    },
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
        let reason = |cell: &&Cell| match cell.info.race {
            Some(search) if search.flaw == Flaw::BrokenAlone => Some(Exclusion::BrokeData),
            _ => exclusion(cell),
        };
        let mut reasons = BTreeSet::from_iter(cells.iter().filter_map(reason));
        // Nobody hoped to take the control.
        if reasons.len() > 1 {
            reasons.remove(&Exclusion::Control);
        }
        Self::Excluded(reasons)
    }
}

pub enum Why {
    /// The others are not eligible, miss the SLO, or leave more of the work undone.
    NoRival,
    /// This many meet the SLO with room to spare.
    Room(usize, Option<Preference>),
    /// It has the best figure.
    Best,
    /// It is near the best, and perhaps preferred to it.
    Close(Option<Preference>),
}

/// What keeps a pick from being proven, the gravest first.
#[derive(PartialEq)]
pub enum Doubt {
    /// It rejects this share of its operations, which is most of them.
    Rejects(f64),
    MayRace,
    /// The run ended before every strategy had a trial.
    CutShort,
    OneTrial,
    Noise,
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
    pub has_much_shorter_tail: bool,
    pub cause: Option<Cause<'a>>,
}

impl<'a> Line<'a> {
    pub fn new(cell: &'a Cell, standing: Standing<'a>) -> Self {
        Self {
            cell,
            standing,
            has_much_shorter_tail: false,
            cause: None,
        }
    }
}

pub enum Standing<'a> {
    Picked,
    /// It seems near the best, and is not shown to be out.
    Close(Gap<'a>),
    /// It seems far from the best, though the trials do not prove it.
    Behind(Gap<'a>),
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

/// What the load asks of the hottest key, and the most that it carries one holder at a time.
pub struct HotKey<'a> {
    /// The eligible strategies that admit one writer at a time.
    pub locks: Vec<&'a Cell>,
    pub are_all_eligible: bool,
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
    StopRejections,
    /// Search for its races to the end, and for their cures.
    SearchRaces(&'a Cell),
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
