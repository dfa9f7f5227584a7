//! Which two calls meet, and on which data.

use std::rc::Rc;

use super::Call;
use super::lab::Start;
use super::paths::{Example, KnownPath};
use crate::script::Draw;

/// With more draws than this, the later ones are not varied one by one.
const MOST_VARIED_DRAWS: usize = 8;

#[derive(Clone)]
pub struct Pairing {
    pub start: Rc<Start>,
    pub calls: [Call; 2],
    /// Whether its start was chosen for a limit, so that it counts only if the second call meets that.
    pub is_at_limit: bool,
}

/// The draw of `a` that `draw` would have to equal, for both to mean one row.
fn partner<'a>(draw: &Draw, a: &'a Example) -> Option<&'a Draw> {
    let fitting = || {
        a.draws
            .iter()
            .filter(|other| (draw.low..=draw.high).contains(&other.value))
    };
    (fitting().find(|other| other.id == draw.id))
        .or_else(|| fitting().find(|other| (other.low, other.high) == (draw.low, draw.high)))
}

/// `b`, with the draws at the chosen places as `a` has them.
pub fn sharing(a: &Example, b: &Example, is_shared: impl Fn(usize) -> bool) -> Call {
    // Another seed, so that unique ids differ.
    let mut call = Call {
        seed: a.call.seed.wrapping_add(1 << 32),
        ..b.call.clone()
    };
    let shared = b
        .draws
        .iter()
        .enumerate()
        .filter(|(place, _)| is_shared(*place));
    call.steering
        .pins
        .extend(shared.filter_map(|(_, draw)| Some((draw.id, partner(draw, a)?.value))));
    call
}

/// Equal draws find lost updates. One row's lock can hide a race on another row, so each draw is also
/// shared alone, and left out alone. Strangers find a race on the whole table, such as `max + 1`.
pub fn rivals(a: &Example, examples: &[Example]) -> Vec<Call> {
    let shared = |b: &&Example| {
        b.draws
            .iter()
            .filter(|draw| partner(draw, a).is_some_and(|other| other.value == draw.value))
            .count()
    };
    let stranger = examples
        .iter()
        .min_by_key(shared)
        .expect("each path has an example");
    let mut calls = vec![
        sharing(a, &examples[0], |_| true),
        sharing(a, stranger, |_| false),
    ];
    for place in 0..stranger.draws.len().min(MOST_VARIED_DRAWS) {
        calls.push(sharing(a, stranger, |each| each == place));
        let mut apart = sharing(a, stranger, |each| each != place);
        // A rare path may have no example that differs in this draw, so the next value stands in.
        let draw = &stranger.draws[place];
        if partner(draw, a).is_some_and(|other| other.value == draw.value) {
            apart.steering.pins.insert(
                draw.id,
                if draw.value < draw.high {
                    draw.value + 1
                } else {
                    draw.low
                },
            );
        }
        calls.push(apart);
    }
    calls.push(sharing(a, &examples[0], |_| false));
    calls
}

/// Two draws from one range, swapped, find rows that are locked in opposite orders.
fn swapped(path: &KnownPath, other: &KnownPath) -> Vec<[Call; 2]> {
    let alike = |a: &Example| {
        let pairs = a
            .draws
            .iter()
            .flat_map(|one| a.draws.iter().map(move |two| [*one, *two]));
        let is_alike = |[one, two]: &[Draw; 2]| {
            (one.low, one.high) == (two.low, two.high) && one.value < two.value
        };
        Vec::from_iter(pairs.filter(is_alike).take(MOST_VARIED_DRAWS))
    };
    let Some(a) = path.examples.iter().find(|a| !alike(a).is_empty()) else {
        return Vec::new();
    };
    let swap = |[one, two]: [Draw; 2]| {
        let mut b = sharing(a, &other.examples[0], |_| true);
        b.steering
            .pins
            .extend([(one.id, two.value), (two.id, one.value)]);
        [a.call.clone(), b]
    };
    alike(a).into_iter().map(swap).collect()
}

/// On the data from which `path` was first gone.
pub fn of_paths(path: &KnownPath, other: &KnownPath) -> Vec<Pairing> {
    let a = &path.examples[0];
    let mut all = Vec::from_iter(
        rivals(a, &other.examples)
            .into_iter()
            .map(|b| [a.call.clone(), b]),
    );
    all.extend(swapped(path, other));
    // The first example has the lowest draws, which may be a special case. And a request may be sent twice.
    let ordinary = path.examples.last().expect("each path has an example");
    all.push([
        ordinary.call.clone(),
        sharing(ordinary, &other.examples[0], |_| true),
    ]);
    all.extend((path.operation == other.operation).then(|| [a.call.clone(), a.call.clone()]));
    let pairing = |calls| Pairing {
        start: path.start.clone(),
        calls,
        is_at_limit: false,
    };
    all.into_iter().map(pairing).collect()
}
