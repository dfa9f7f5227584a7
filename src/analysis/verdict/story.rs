//! How each eligible strategy stands to the pick.

use super::causes;
use super::findings::{Gap, Headline, Line, Note, Standing, Why, exclusions, omissions};
use crate::analysis::ranking::{Measure, Pick, Standings, TAIL_RATIO};
use crate::analysis::summary::Summary;
use crate::analysis::{evidence, hot_key, slo, time};
use crate::audit::AuditStatus;
use crate::results::{Cell, RunResult};

/// Below this share of its ceiling, the hottest key is not worth a word.
const NOTABLE_KEY_LOAD: f64 = 0.5;

/// What the load asks of the hottest key, and the most that it carries one holder at a time.
pub struct HotKey {
    pub demand: f64,
    pub ceiling: f64,
    /// Whether the arrivals are fixed, and more than the ceiling.
    pub is_overloaded: bool,
}

/// One point of a result, with some strategy that is eligible.
pub struct Story<'a, 'point> {
    pub result: &'a RunResult,
    pub cells: &'point [&'a Cell],
    pub standings: &'point Standings<'a>,
    pub pick: Pick,
    /// The strategies that a run which was cut short never came to.
    pub not_run: &'point [&'a String],
}

impl<'a> Story<'a, '_> {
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
        let pick = self.picked();
        if !slo::holds(pick) {
            Headline::AllMissSlo { closest: pick }
        } else if !self.not_run.is_empty() {
            Headline::CutShort
        } else if self.standings.cells.len() == 1 {
            Headline::OnlyEligible(pick)
        } else if self.pick.is_decided {
            Headline::Take(pick, self.why())
        } else if self.has_one_trial() {
            Headline::OneTrial(pick)
        } else {
            let threat = self.standings.selection.threats_to(self.pick.place).next();
            let threat = threat.map(|place| self.cell(place));
            Headline::Undecided { pick, threat }
        }
    }

    fn why(&self) -> Why<'a> {
        let (selection, pick) = (&self.standings.selection, self.pick);
        match selection.rivals().find(|place| *place != pick.place) {
            None if self.others().any(|place| slo::holds(self.cell(place))) => Why::OthersDoLess,
            None => Why::AloneMeetsSlo,
            Some(next)
                if pick.preference.is_none() && pick.place == 0 && selection.is_behind(next, 0) =>
            {
                Why::Ahead(self.gap(self.cell(next)))
            }
            Some(_) => Why::Level(pick.preference),
        }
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

    /// The pick's line, and then one for each other eligible strategy, best first.
    pub fn lines(&self) -> Vec<Line<'a>> {
        let picked = Line {
            cause: causes::observed(self.picked()),
            ..Line::new(self.picked(), Standing::Picked)
        };
        let others = self.others().map(|place| self.line_of(place));
        [picked].into_iter().chain(others).collect()
    }

    fn line_of(&self, place: usize) -> Line<'a> {
        let selection = &self.standings.selection;
        let (cell, picked, pick) = (self.cell(place), self.picked(), self.pick.place);
        let misses_slo = slo::holds(picked) && !slo::holds(cell);
        // An overload is the cause, and a mean over calm and storm would only blur it.
        let cause = match self.standings.measure {
            _ if cell.recovered_after_s.is_some() => None,
            Measure::Ticks => causes::missed_ticks(cell),
            Measure::Throughput | Measure::Latency => causes::cause(cell, picked),
        };
        let mut peers = [&picked].into_iter().chain(&self.standings.cells);
        let is_rival = selection.rivals().any(|rival| rival == place);
        if let Some(undone) = peers
            .find_map(|peer| evidence::does_less(cell, peer))
            .filter(|_| !misses_slo && !is_rival)
        {
            let was_tried = undone.refused + undone.scope.pooled().outcomes.dropped == 0;
            return Line {
                cause: cause.filter(|_| was_tried),
                ..Line::new(cell, Standing::DoesLess(undone))
            };
        }
        let is_behind = selection.is_behind(place, pick) || selection.is_out(place);
        let gap = self.gap(cell);
        let standing = if misses_slo {
            Standing::MissesSlo
        } else if is_behind {
            Standing::Apart(gap)
        } else if selection.cannot_beat(place, pick) && selection.cannot_beat(pick, place) {
            Standing::Same
        } else if selection.is_behind(pick, place) || self.has_one_trial() {
            Standing::Apart(gap)
        } else {
            Standing::Unsure(gap)
        };
        let tail = gap.p99.filter(|times| {
            self.standings.measure == Measure::Throughput && times.max(1.0 / times) >= TAIL_RATIO
        });
        let is_worse = tail.map_or(misses_slo || is_behind, |times| times > 1.0);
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
        .chain(exclusions(self.cells))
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
        let selection = &self.standings.selection;
        let threats: Vec<_> = selection.threats_to(self.pick.place).collect();
        let cleared = selection
            .rivals()
            .filter(|place| *place != self.pick.place && !threats.contains(place));
        (!threats.is_empty() && slo::holds(self.picked())).then(|| Note::Threats {
            pick: self.picked(),
            threats: threats.iter().map(|place| self.cell(*place)).collect(),
            cleared: cleared.map(|place| self.cell(place)).collect(),
        })
    }
}
