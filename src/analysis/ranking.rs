//! The order of the strategies at one point, and which of them to take.

use std::collections::BTreeMap;

use super::selection::Selection;
use super::summary::Summary;
use super::{evidence, rows, slo};
use crate::audit::AuditStatus;
use crate::results::{Cell, Sample, Trial};

/// A p99 is clearly shorter if the other is this many times as long.
pub const TAIL_RATIO: f64 = 1.5;
/// With more of an operation unanswered, its p99 is only a floor.
const ANSWERED_FOR_P99: f64 = 0.99;

/// What strategies are ranked by.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Measure {
    /// In a closed loop.
    Throughput,
    /// In an open loop: the failures of the worst operation, and where those are few, the p99.
    Latency,
    /// For a job: the share of its ticks that were run.
    Ticks,
}

impl Measure {
    pub fn of(cell: &Cell) -> Self {
        match (cell.audit.ticks, cell.terms.rate) {
            (Some(_), _) => Self::Ticks,
            (None, Some(_)) => Self::Latency,
            (None, None) => Self::Throughput,
        }
    }

    /// The logarithm of the figure, where more is better. None counts as half of one.
    fn score(self, cell: &Cell, summary: &Summary) -> Option<f64> {
        let least_throughput = 0.5 / summary.seconds.max(0.001);
        Some(match self {
            Self::Throughput => summary.throughput.max(least_throughput).ln(),
            Self::Ticks => summary.ticks?.share_run().ln(),
            Self::Latency => {
                let deadline = cell.terms.deadline.micros();
                // The odds of failing tell 2% from 7%, and 95% from 99%.
                let odds = |success: f64| (1.0 - success) / success.max(1e-6);
                match summary.worst_success? {
                    success @ ..ANSWERED_FOR_P99 => {
                        (odds(ANSWERED_FOR_P99) / odds(success) / deadline).ln()
                    }
                    _ => -summary.p99_us?.clamp(0.001, deadline).ln(),
                }
            }
        })
    }

    /// Where the cell stands in all the rounds of `reference`, by its lead in those that both ran.
    fn standing(self, cell: &Cell, reference: &Cell) -> f64 {
        let by_lead = || {
            let [mine, theirs] = Summary::of_shared_rounds(cell, reference);
            let lead = self.score(cell, &mine)? - self.score(reference, &theirs)?;
            Some(self.score(reference, &Summary::of(reference))? + lead)
        };
        let alone = self.score(cell, &Summary::of(cell));
        by_lead().or(alone).unwrap_or(f64::NEG_INFINITY)
    }
}

pub fn worst_success(cell: &Cell) -> Option<f64> {
    Summary::of(cell).worst_success
}

/// Whether so many of some operation got no answer that success, and not p99, ranks the cell.
pub fn is_failing(cell: &Cell) -> bool {
    worst_success(cell).is_some_and(|success| success < ANSWERED_FOR_P99)
}

/// Whether it does the whole job, and nothing shows or suggests that it breaks the data.
pub fn is_sound(cell: &Cell) -> bool {
    is_safe(cell) && !cell.info.ceiling && cell.fewer_rows.is_none()
}

pub(super) fn is_safe(cell: &Cell) -> bool {
    !cell.info.is_unsafe
        && !cell.info.shares_own_sql
        && !cell.info.apart_from_service
        && !cell.has_race()
        && cell.audit.status <= AuditStatus::Valid
}

/// An audit of no commits proves nothing.
pub fn is_eligible(cell: &Cell) -> bool {
    exclusion(cell).is_none()
}

fn does_the_work(cell: &Cell) -> bool {
    cell.counts.outcomes.committed > 0
        && evidence::mostly_refused(cell).is_none()
        && cell.fewer_rows.is_none()
}

/// Why a strategy is not eligible.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    Control,
    Race,
    StoreLostData,
    BrokeData,
    NoCommits,
    NotAudited,
    MarkedUnsafe,
    SharesOwnSql,
    ApartFromService,
    Refuses,
    FewerRows,
    Ceiling,
}

pub fn exclusion(cell: &Cell) -> Option<Exclusion> {
    let (info, status) = (&cell.info, cell.audit.status);
    let reasons = [
        (Exclusion::Control, info.is_control()),
        (Exclusion::Race, cell.has_race()),
        (Exclusion::StoreLostData, cell.audit.blames_store()),
        (Exclusion::BrokeData, status == AuditStatus::Violated),
        (Exclusion::NoCommits, cell.counts.outcomes.committed == 0),
        (Exclusion::NotAudited, status == AuditStatus::Unknown),
        (Exclusion::MarkedUnsafe, info.is_unsafe),
        (Exclusion::SharesOwnSql, info.shares_own_sql),
        (Exclusion::ApartFromService, info.apart_from_service),
        (Exclusion::Refuses, evidence::mostly_refused(cell).is_some()),
        (Exclusion::FewerRows, cell.fewer_rows.is_some()),
        (Exclusion::Ceiling, info.ceiling),
    ];
    let (reason, _) = reasons.into_iter().find(|(_, holds)| *holds)?;
    Some(reason)
}

/// Whether there is an SLO, and every safe strategy misses it.
pub fn all_miss_slo(cells: &[Cell]) -> bool {
    // A ceiling counts only where nothing else was run.
    let is_judged = |cell: &&Cell| {
        is_safe(cell) && does_the_work(cell) && (!cell.info.ceiling || !cells.iter().any(is_sound))
    };
    cells.iter().any(slo::applies_to) && !cells.iter().filter(is_judged).any(slo::holds)
}

/// Sorts the cells of one point: the eligible first, as they stand, and then the rest.
pub fn sort_best_first(cells: &mut [&Cell]) {
    let eligible = Standings::of(cells).map_or(Vec::new(), |standings| standings.cells);
    let group = |cell: &Cell| {
        let mut labels = eligible.iter().map(|other| &other.strategy);
        let place = labels.position(|label| *label == cell.strategy);
        let (is_idle, misses) = (!does_the_work(cell), !slo::holds(cell));
        (
            place.unwrap_or(usize::MAX),
            is_idle,
            cell.audit.status,
            misses,
        )
    };
    let score = |cell: &Cell| Measure::of(cell).standing(cell, cell);
    cells.sort_by(|a, b| group(a).cmp(&group(b)).then(score(b).total_cmp(&score(a))));
}

/// Why one strategy is taken over another that is as good, in the order in which they count.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Preference {
    ShorterTail,
    HoldsAcrossMachines,
    NoFurtherServer,
    KeepsItsLock,
    NoCaveat,
}

impl Preference {
    const ALL: [Self; 5] = [
        Self::ShorterTail,
        Self::HoldsAcrossMachines,
        Self::NoFurtherServer,
        Self::KeepsItsLock,
        Self::NoCaveat,
    ];

    fn favours(self, cell: &Cell, over: &Cell) -> bool {
        let (mine, theirs) = (cell.info.drawbacks, over.info.drawbacks);
        match self {
            Self::ShorterTail => has_clearly_shorter_tail(cell, over),
            Self::HoldsAcrossMachines => !mine.one_machine && theirs.one_machine,
            Self::NoFurtherServer => !mine.further_server && theirs.further_server,
            Self::KeepsItsLock => !mine.can_lose_lock && theirs.can_lose_lock,
            Self::NoCaveat => cell.info.caveats.is_empty() && !over.info.caveats.is_empty(),
        }
    }
}

/// It must be much shorter over their shared rounds, and shorter by their paired 95% interval.
fn has_clearly_shorter_tail(cell: &Cell, than: &Cell) -> bool {
    let [mine, theirs] = Summary::of_shared_rounds(cell, than);
    let p99s = mine.p99_us.zip(theirs.p99_us);
    let is_much_shorter = p99s.is_some_and(|(mine, theirs)| theirs >= TAIL_RATIO * mine);
    // A job's latency is that of skipping a tick.
    if !is_much_shorter || Measure::of(cell) == Measure::Ticks {
        return false;
    }
    let theirs = BTreeMap::from_iter(than.samples().map(|trial| (trial.round, trial.p99_us)));
    let ratio = |trial: &Trial| Some(((*theirs.get(&trial.round)?)? / trial.p99_us?).ln());
    let ratios = cell.samples().filter_map(ratio);
    Sample::of(ratios).is_some_and(|sample| sample.interval().is_none_or(|(low, _)| low > 0.0))
}

/// The eligible strategies of one point.
pub struct Standings<'a> {
    /// Best first. The selection knows each by its place here.
    pub cells: Vec<&'a Cell>,
    pub selection: Selection,
    pub measure: Measure,
}

#[derive(Clone, Copy)]
pub struct Pick {
    pub place: usize,
    /// What set it above the best of those that were as good, if any was.
    pub preference: Option<Preference>,
    /// Whether it is shown to be within the margin of the best.
    pub is_decided: bool,
    /// How many meet the SLO with room to spare, if it was picked among those.
    pub with_room: Option<usize>,
}

impl<'a> Standings<'a> {
    /// None if no strategy is eligible.
    pub fn of(point: &[&'a Cell]) -> Option<Self> {
        let eligible = Vec::from_iter(point.iter().copied().filter(|cell| is_eligible(cell)));
        let reference = *eligible.iter().max_by_key(|cell| cell.samples().count())?;
        let measure = Measure::of(reference);
        let class = |cell: &Cell| {
            let holds = slo::holds(cell);
            let mut peers = eligible.iter().filter(|peer| slo::holds(peer) >= holds);
            let does_less = peers.any(|peer| evidence::does_less(cell, peer).is_some());
            (!holds, does_less)
        };
        let rank = |cell: &'a Cell| (cell, class(cell), measure.standing(cell, reference));
        let mut ranked = Vec::from_iter(eligible.iter().copied().map(rank));
        ranked.sort_by(|a, b| a.1.cmp(&b.1).then(b.2.total_cmp(&a.2)));
        let best_class = ranked[0].1;
        let selection_of = |ranked: &[(&'a Cell, (bool, bool), f64)]| {
            let cells = ranked.iter().map(|(cell, ..)| *cell);
            let is_rival = ranked.iter().map(|(_, class, _)| *class == best_class);
            Self::selection(cells.collect(), is_rival.collect(), measure)
        };
        let standings = selection_of(&ranked);
        // One that was dropped as out must not lead because the others' later rounds were slow.
        let selection = &standings.selection;
        let leader = selection.rivals().find(|place| !selection.is_out(*place));
        match leader {
            Some(leader @ 1..) => {
                ranked[..=leader].rotate_right(1);
                Some(selection_of(&ranked))
            }
            _ => Some(standings),
        }
    }

    fn selection(cells: Vec<&'a Cell>, is_rival: Vec<bool>, measure: Measure) -> Self {
        let terms = &cells[0].terms;
        let mut selection = Selection::new(terms.margin(), terms.budget.is_some(), is_rival)
            .with_perfect_score((measure == Measure::Ticks).then_some(0.0));
        let mut rounds = BTreeMap::new();
        for (place, cell) in cells.iter().enumerate() {
            for trial in cell.samples() {
                let round = rounds.entry(trial.round);
                let scores = round.or_insert_with(|| vec![None; cells.len()]);
                scores[place] = measure.score(cell, &Summary::of_trials(cell, &[trial]));
            }
        }
        rounds
            .values()
            .for_each(|scores| selection.add_round(scores));
        Self {
            cells,
            selection,
            measure,
        }
    }

    fn places(&self, wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        Vec::from_iter((0..self.cells.len()).filter(|place| wanted(*place)))
    }

    /// Of `places`, which are best first, the one that an engineer would take.
    fn prefer(&self, mut places: Vec<usize>) -> Option<(usize, Option<Preference>)> {
        let mut passed_over = BTreeMap::new();
        for preference in Preference::ALL {
            let others = Vec::from_iter(places.iter().map(|place| self.cells[*place]));
            let is_outdone = |cell| others.iter().any(|other| preference.favours(other, cell));
            let outdone = places.extract_if(.., |place| is_outdone(self.cells[*place]));
            passed_over.extend(outdone.map(|place| (place, preference)));
        }
        Some((*places.first()?, passed_over.into_values().next()))
    }

    /// The one to take of those that are shown to be good enough; or else of several that meet the
    /// SLO with room to spare; or else of those that are close to the best.
    pub fn pick(&self) -> Pick {
        let shown = self.prefer(self.places(|place| self.selection.is_good_enough(place)));
        let roomy = self.with_room().filter(|_| shown.is_none());
        let with_room = roomy.as_ref().map(Vec::len);
        let seeming = || self.places(|place| self.selection.is_close(place));
        let picked = shown.or_else(|| self.prefer(roomy.unwrap_or_else(seeming)));
        let (place, preference) = picked.unwrap_or((0, None));
        Pick {
            place,
            preference,
            is_decided: shown.is_some(),
            with_room,
        }
    }

    /// In an open loop, the rivals that meet the SLO with room to spare, if there are several.
    fn with_room(&self) -> Option<Vec<usize>> {
        let has_room =
            |place: &usize| slo::has_room(self.cells[*place]) && !self.selection.is_out(*place);
        let places = Vec::from_iter(self.selection.rivals().filter(has_room));
        (self.measure == Measure::Latency && places.len() > 1).then_some(places)
    }

    /// Whether several have room to spare, or the pick is decided and no strategy that would be
    /// preferred is still likely to catch up.
    fn is_settled(&self) -> bool {
        let selection = &self.selection;
        let hopefuls = self.places(|place| {
            selection.is_good_enough(place) || selection.may_become_good_enough(place)
        });
        let preferred = self.prefer(hopefuls);
        let may_change = preferred.is_some_and(|(place, _)| !selection.is_good_enough(place));
        self.with_room().is_some() || (self.pick().is_decided && !may_change)
    }
}

/// The places in `point` of the strategies that need another round; none once the verdict is settled.
pub fn still_competing(point: &[Cell]) -> Vec<usize> {
    // `fewer_rows` is filled in only when the run has ended.
    let all = Vec::from_iter(point);
    let mut working = all.clone();
    working.retain(|cell| rows::among(cell, &all).is_none());
    let Some(standings) = Standings::of(&working).filter(|found| !found.is_settled()) else {
        return Vec::new();
    };
    let competing = standings.places(|place| !standings.selection.is_out(place));
    let label = |place: usize| &standings.cells[place].strategy;
    let labels = Vec::from_iter(competing.into_iter().map(label));
    Vec::from_iter((0..point.len()).filter(|place| labels.contains(&&point[*place].strategy)))
}
