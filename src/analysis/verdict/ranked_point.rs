//! How each eligible strategy stands to the pick.

use super::causes;
use super::findings::{
    Gap, Headline, HotKey, Line, Note, Standing, Why, excluded_lines, omissions, row_locks,
};
use crate::analysis::ranking::{Measure, Pick, Standings, TAIL_RATIO};
use crate::analysis::summary::Summary;
use crate::analysis::{evidence, hot_key, slo, time};
use crate::audit::AuditStatus;
use crate::results::{Cell, RunResult};

/// Below this share of its ceiling, the hottest key is not worth a word.
const NOTABLE_KEY_LOAD: f64 = 0.5;

/// One point of a result, with some strategy that is eligible.
pub struct RankedPoint<'a, 'point> {
    pub result: &'a RunResult,
    pub cells: &'point [&'a Cell],
    pub standings: &'point Standings<'a>,
    pub pick: Pick,
    /// The strategies that a run which was cut short never came to.
    pub not_run: &'point [&'a String],
}

impl<'a> RankedPoint<'a, '_> {
    pub fn picked(&self) -> &'a Cell {
        self.cell(self.pick.place)
    }

    fn cell(&self, place: usize) -> &'a Cell {
        self.standings.cells[place]
    }

    fn has_one_trial(&self) -> bool {
        self.picked().samples().count() == 1
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.standings.cells.len()).filter(|place| *place != self.pick.place)
    }

    /// The eligible strategies that let one write of a key succeed at a time.
    fn plain_locks(&self) -> impl Iterator<Item = &'a Cell> {
        let eligible = self.standings.cells.iter().copied();
        eligible.filter(|cell| cell.info.holders == Some(1))
    }

    pub fn hot_key(&self) -> Option<HotKey> {
        let ceiling = self
            .plain_locks()
            .filter_map(|cell| cell.hot_key_ceiling)
            .reduce(f64::max)?;
        let demand = hot_key::demand(self.picked())?;
        let is_overloaded = self.standings.measure == Measure::Latency && demand > ceiling;
        let is_notable =
            self.standings.measure != Measure::Ticks && demand >= NOTABLE_KEY_LOAD * ceiling;
        is_notable.then_some(HotKey {
            demand,
            ceiling,
            is_overloaded,
        })
    }

    pub fn headline(&self) -> Headline<'a> {
        match self.picked() {
            pick if slo::holds(pick) => Headline::Take(pick, self.why()),
            closest => Headline::AllMissSlo { closest },
        }
    }

    fn why(&self) -> Why<'a> {
        let (selection, pick) = (&self.standings.selection, self.pick);
        if !self.not_run.is_empty() {
            return Why::CutShort;
        }
        let Some(next) = selection.rivals().find(|place| *place != pick.place) else {
            return match self.others().next() {
                None => Why::OnlyEligible,
                _ if self.others().any(|place| slo::holds(self.cell(place))) => Why::OthersDoLess,
                _ => Why::AloneMeetsSlo,
            };
        };
        let over_leader = pick.preference.filter(|_| pick.place > 0);
        if let Some(count) = pick.with_room {
            Why::Room(count, pick.preference)
        } else if self.has_one_trial() {
            Why::OneTrial(over_leader)
        } else if !pick.is_decided {
            let close = self.others().filter(|place| self.is_close(*place)).count();
            over_leader.map_or(Why::Leads { close }, Why::Close)
        } else if pick.preference.is_none() && pick.place == 0 && selection.is_behind(next, 0) {
            Why::Ahead(self.gap(self.cell(next)))
        } else {
            Why::Level(pick.preference)
        }
    }

    fn is_rival(&self, place: usize) -> bool {
        self.standings
            .selection
            .rivals()
            .any(|rival| rival == place)
    }

    /// Whether it is shown to trail the pick or another rival, and seems to by more than the margin.
    fn is_out(&self, place: usize) -> bool {
        self.standings.selection.is_out(place)
    }

    fn is_close(&self, place: usize) -> bool {
        let has_room = self.pick.with_room.is_some() && slo::has_room(self.cell(place));
        self.standings.selection.is_close(place)
            || (has_room && self.is_rival(place) && !self.is_out(place))
    }

    fn gap(&self, cell: &'a Cell) -> Gap<'a> {
        let pick = self.picked();
        let [mine, theirs] = Summary::of_shared_rounds(cell, pick);
        let all_rounds = cell.samples().count().max(pick.samples().count());
        let p99s = mine.p99_us.zip(theirs.p99_us);
        Gap {
            cell,
            pick,
            throughput: mine.throughput / theirs.throughput,
            p99: p99s.map(|(mine, theirs)| mine / theirs),
            shared_rounds: Some(mine.rounds).filter(|rounds| *rounds != all_rounds),
        }
    }

    /// A line for each strategy: the pick, those that are close, and then the rest, best first.
    pub fn lines(&self) -> Vec<Line<'a>> {
        let standing = match slo::holds(self.picked()) {
            true => Standing::Picked {
                leads: self.pick.place == 0,
                is_alone: self.others().next().is_none(),
            },
            false => Standing::MissesSlo,
        };
        let picked = Line {
            cause: causes::observed(self.picked()).or(causes::queueing(self.picked())),
            ..Line::new(self.picked(), standing)
        };
        let mut others = Vec::from_iter(self.others().map(|place| self.line_of(place)));
        others.sort_by_key(|line| match line.standing {
            Standing::Close(_) => 0,
            Standing::Behind { .. } => 1,
            _ => 2,
        });
        [picked]
            .into_iter()
            .chain(others)
            .chain(excluded_lines(self.cells))
            .collect()
    }

    fn line_of(&self, place: usize) -> Line<'a> {
        let (cell, picked) = (self.cell(place), self.picked());
        // An overload is the cause, and a mean over calm and storm would only blur it.
        let cause = match self.standings.measure {
            _ if cell.recovered_after_s.is_some() => None,
            Measure::Ticks => causes::missed_ticks(cell),
            Measure::Throughput | Measure::Latency => causes::cause(cell, picked),
        };
        if !slo::holds(cell) {
            return Line {
                cause,
                ..Line::new(cell, Standing::MissesSlo)
            };
        }
        let mut peers = [&picked].into_iter().chain(&self.standings.cells);
        let undone = peers.find_map(|peer| evidence::does_less(cell, peer));
        if let Some(undone) = undone.filter(|_| !self.is_rival(place)) {
            let was_tried = undone.refused + undone.scope.pooled().outcomes.dropped == 0;
            return Line {
                cause: cause.filter(|_| was_tried),
                ..Line::new(cell, Standing::DoesLess(undone))
            };
        }
        let gap = self.gap(cell);
        let (lost, rounds) = self.standings.selection.rounds_lost(place, self.pick.place);
        let standing = if self.is_close(place) {
            Standing::Close(gap)
        } else if self.is_out(place) {
            Standing::Beaten(gap)
        } else {
            Standing::Behind { gap, lost, rounds }
        };
        let tail = gap.p99.filter(|times| {
            self.standings.measure == Measure::Throughput && times.max(1.0 / times) >= TAIL_RATIO
        });
        let is_worse = tail.map_or(!self.is_close(place), |times| times > 1.0);
        Line {
            tail,
            cause: cause.filter(|_| is_worse),
            ..Line::new(cell, standing)
        }
    }

    pub fn notes(&self) -> Vec<Note<'a>> {
        let pick = self.picked();
        let hot_key = self.hot_key().map(|key| Note::HotKey {
            key,
            locks: self.plain_locks().collect(),
            are_all: self.plain_locks().count() == self.standings.cells.len(),
        });
        let mut all = self.cells.iter().copied();
        let piped = all.clone().filter(|cell| cell.empty_call_us.is_some());
        let piped = Vec::from_iter(piped);
        let ceiling = all.find(|cell| cell.info.ceiling && cell.audit.status == AuditStatus::Valid);
        [
            self.doubt(),
            time::swing(pick).map(Note::Swing),
            pick.worst_slo().map(|status| Note::Slo(pick, status)),
            hot_key,
            ceiling.map(|ceiling| Note::Ceiling { ceiling, pick }),
            (!piped.is_empty()).then_some(Note::Piped(piped)),
            Note::caveats(pick).filter(|_| slo::holds(pick)),
        ]
        .into_iter()
        .flatten()
        .chain(row_locks(self.cells))
        .chain(omissions(self.result, pick))
        .collect()
    }

    /// What is known and what is not, while the verdict is undecided.
    fn doubt(&self) -> Option<Note<'a>> {
        if !self.not_run.is_empty() {
            return Some(Note::NotRun(self.not_run.into()));
        }
        if self.has_one_trial() {
            return Some(Note::OneTrial);
        }
        let is_settled = self.pick.is_decided || self.pick.with_room.is_some();
        (!is_settled && slo::holds(self.picked())).then(|| Note::Unproven(self.picked()))
    }
}
