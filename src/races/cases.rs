//! Which operations meet, with which draws, and in which orders. The likeliest to race come first.

use super::Call;
use super::stepper::Schedule;
use crate::script::Pick;

/// With more draws than this, the later ones keep their lowest value.
const MOST_VARIED_DRAWS: usize = 6;

/// What happens to the fresh data before a case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Start {
    Fresh,
    /// So that there is something to cancel, or to take.
    AfterOne(Call),
    /// It runs until it would take just one more to meet a limit.
    NearLimit(Call),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Case {
    pub calls: [Call; 2],
    pub start: Start,
    pub interruptions: usize,
}

/// `draws` counts those of each operation. Pairs take turns, so that a short search tries them all.
pub fn cases(draws: &[usize]) -> Vec<Case> {
    let pairs = (0..draws.len()).flat_map(|a| (a..draws.len()).map(move |b| [a, b]));
    let each = pairs.flat_map(|pair| of_pair(pair, draws).into_iter().enumerate());
    let mut all = Vec::from_iter(each);
    all.sort_by_key(|(turn, _)| *turn);
    all.into_iter().map(|(_, case)| case).collect()
}

/// Equal draws find lost updates. Draws that differ in one place find write skew, and limits that span
/// rows. Draws that are swapped find opposite orders. High and ordinary draws reach other branches.
fn of_pair(pair: [usize; 2], draws: &[usize]) -> Vec<Case> {
    let all = |side: usize, pick, seed| Call {
        operation: pair[side],
        picks: vec![pick; draws[pair[side]]],
        seed,
    };
    let lowest = |side| all(side, Pick::Low(0), 0);
    let with = |side, place: usize, pick| {
        let mut call = lowest(side);
        call.picks[place] = pick;
        call
    };
    let places = |side: usize| 0..draws[pair[side]].min(MOST_VARIED_DRAWS);
    let next = Pick::Low(1);
    let is_same = pair[0] == pair[1];
    let mut simple = vec![[lowest(0), lowest(1)]];
    simple.extend(places(1).map(|place| [lowest(0), with(1, place, next)]));
    simple.extend(
        places(0)
            .filter(|_| !is_same)
            .map(|place| [with(0, place, next), lowest(1)]),
    );
    let mut further = vec![[lowest(0), all(1, next, 0)]];
    for a in places(0) {
        let others = places(1).filter(|b| !is_same || *b >= a);
        further.extend(others.map(|b| [with(0, a, next), with(1, b, next)]));
    }
    let highest = |side, place| with(side, place, Pick::Highest);
    let partner = |place| {
        if is_same {
            highest(1, place)
        } else {
            lowest(1)
        }
    };
    let mut high = Vec::from_iter(places(0).map(|place| [highest(0, place), partner(place)]));
    high.extend(
        places(1)
            .filter(|_| !is_same)
            .map(|place| [lowest(0), highest(1, place)]),
    );
    let ordinary =
        Vec::from_iter((1..=2).map(|seed| [0, 1].map(|side| all(side, Pick::Drawn, seed))));

    let mut cases = indexmap::IndexSet::new();
    let mut add = |calls: &[Call; 2], start, interruptions| {
        cases.insert(Case {
            calls: calls.clone(),
            start,
            interruptions,
        });
    };
    for calls in &simple {
        add(calls, Start::Fresh, 1);
        for call in &calls[..if is_same { 1 } else { 2 }] {
            add(calls, Start::NearLimit(call.clone()), 1);
        }
    }
    // An operation may need another's rows, even to race with itself.
    for class in (0..draws.len()).filter(|class| is_same != pair.contains(class)) {
        let picks = vec![Pick::Low(0); draws[class]];
        add(
            &simple[0],
            Start::AfterOne(Call {
                operation: class,
                picks,
                seed: 0,
            }),
            1,
        );
    }
    for calls in further.iter().chain(&high).chain(&ordinary) {
        add(calls, Start::Fresh, 1);
    }
    for calls in high.iter().filter(|_| is_same) {
        add(calls, Start::NearLimit(calls[0].clone()), 1);
    }
    add(&simple[0], Start::Fresh, 2);
    cases.into_iter().collect()
}

impl Case {
    /// `moves` is how many each client makes when it goes first.
    pub fn schedules(&self, moves: [usize; 2]) -> Vec<Schedule> {
        let mut all = Vec::new();
        for first in 0..if self.calls[0] == self.calls[1] { 1 } else { 2 } {
            for own in 1..moves[first] {
                match self.interruptions {
                    1 => all.push(Schedule::alternating(first, &[own])),
                    _ => all.extend(
                        (1..moves[1 - first])
                            .map(|other| Schedule::alternating(first, &[own, other])),
                    ),
                }
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pair_meets_with_equal_draws_before_any_meets_otherwise() {
        let all = cases(&[2, 0, 30]);
        let first = Vec::from_iter(
            all[..6]
                .iter()
                .map(|it| it.calls.clone().map(|call| call.operation)),
        );
        assert_eq!(first, [[0, 0], [0, 1], [0, 2], [1, 1], [1, 2], [2, 2]]);
        let swapped = [[1, 0], [0, 1]].map(|picks| picks.map(Pick::Low).to_vec());
        assert!(
            all.iter()
                .any(|it| it.calls.clone().map(|call| call.picks) == swapped)
        );
        assert!(all.len() < 300);
    }
}
