//! How each eligible strategy stands to the pick.

use super::causes;
use super::findings::{Doubt, Gap, Headline, HotKey, Line, Standing, Why, excluded_lines};
use crate::analysis::ranking::{Measure, Pick, Standings, TAIL_RATIO};
use crate::analysis::summary::Summary;
use crate::analysis::{evidence, hot_key, slo};
use crate::results::{Cell, RunResult};

/// Below this share of its ceiling, the hottest key is not worth a word.
const NOTABLE_KEY_LOAD: f64 = 0.5;

/// One point of a result, with some strategy that is eligible.
pub struct RankedPoint<'a, 'point> {
    pub result: &'a RunResult,
    pub cells: &'point [&'a Cell],
    pub standings: &'point Standings<'a>,
    pub pick: Pick,
    /// Whether the run ended before every strategy had a trial.
    pub is_cut_short: bool,
}

impl<'a> RankedPoint<'a, '_> {
    pub fn picked(&self) -> &'a Cell {
        self.cell(self.pick.place)
    }

    fn cell(&self, place: usize) -> &'a Cell {
        self.standings.cells[place]
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.standings.cells.len()).filter(|place| *place != self.pick.place)
    }

    pub fn hot_key(&self) -> Option<HotKey<'a>> {
        let eligible = self.standings.cells.iter().copied();
        let locks = Vec::from_iter(eligible.filter(|cell| cell.info.holders == Some(1)));
        let ceiling = locks
            .iter()
            .filter_map(|cell| cell.hot_key_ceiling)
            .reduce(f64::max)?;
        let demand = hot_key::demand(self.picked())?;
        let is_overloaded = self.standings.measure == Measure::Latency && demand > ceiling;
        let is_notable =
            self.standings.measure != Measure::Ticks && demand >= NOTABLE_KEY_LOAD * ceiling;
        is_notable.then_some(HotKey {
            are_all_eligible: locks.len() == self.standings.cells.len(),
            locks,
            demand,
            ceiling,
            is_overloaded,
        })
    }

    pub fn headline(&self) -> Headline<'a> {
        match self.picked() {
            pick if slo::holds(pick) => Headline::Take {
                pick,
                why: self.why(),
                doubt: self.doubt(),
            },
            closest => Headline::AllMissSlo { closest },
        }
    }

    fn why(&self) -> Why {
        let (selection, pick) = (&self.standings.selection, self.pick);
        let Some(next) = selection.rivals().find(|place| *place != pick.place) else {
            return Why::NoRival;
        };
        let is_ahead = pick.preference.is_none() && selection.is_behind(next, 0);
        match pick.with_room {
            Some(count) => Why::Room(count, pick.preference),
            None if pick.place == 0 && (is_ahead || !pick.is_decided) => Why::Best,
            None => Why::Close(pick.preference),
        }
    }

    pub fn doubt(&self) -> Option<Doubt> {
        let pick = self.picked();
        let is_ranked = matches!(self.why(), Why::Best | Why::Close(_));
        let may_race = pick.info.race.is_some_and(|search| !search.has_answer());
        let doubts = [
            evidence::mostly_rejected(pick).map(Doubt::Rejects),
            may_race.then_some(Doubt::MayRace),
            self.is_cut_short.then_some(Doubt::CutShort),
            (is_ranked && pick.samples().count() == 1).then_some(Doubt::OneTrial),
            (is_ranked && !self.pick.is_decided).then_some(Doubt::Noise),
        ];
        doubts.into_iter().flatten().next()
    }

    fn is_rival(&self, place: usize) -> bool {
        self.standings
            .selection
            .rivals()
            .any(|rival| rival == place)
    }

    fn is_close(&self, place: usize) -> bool {
        let has_room = self.pick.with_room.is_some() && slo::has_room(self.cell(place));
        self.standings.selection.is_close(place)
            || (has_room && self.is_rival(place) && !self.standings.selection.is_out(place))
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
            true => Standing::Picked,
            false => Standing::MissesSlo,
        };
        let picked = Line {
            cause: causes::observed(self.picked()).or(causes::queueing(self.picked())),
            ..Line::new(self.picked(), standing)
        };
        let mut others = Vec::from_iter(self.others().map(|place| self.line_of(place)));
        others.sort_by_key(|line| match line.standing {
            Standing::Close(_) => 0,
            Standing::Behind(_) => 1,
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

        let standing = if self.is_close(place) {
            Standing::Close(gap)
        } else if self.standings.selection.is_out(place) {
            Standing::Beaten(gap)
        } else {
            Standing::Behind(gap)
        };
        let is_by_throughput = self.standings.measure == Measure::Throughput;
        Line {
            cell,
            standing,
            has_much_shorter_tail: is_by_throughput
                && gap.p99.is_some_and(|times| times * TAIL_RATIO <= 1.0),
            cause: cause.filter(|_| !self.is_close(place)),
        }
    }
}
