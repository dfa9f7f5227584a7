//! The outcomes and latencies of each kind of operation, as they are recorded.

use hdrhistogram::Histogram;
use indexmap::IndexMap;

use super::spread::{histogram, note};
use super::{OperationTally, Outcomes, Spread};
use crate::model::{Nanos, Outcome};

/// So many times take as much memory as a histogram.
const MOST_LISTED: usize = 16_384;

/// Times in a list until they are many, as most operations are rare in most stages.
#[derive(Clone)]
enum Times {
    Few(Vec<Nanos>),
    Many(Box<Histogram<u64>>),
}

impl Times {
    #[inline]
    fn record(&mut self, time: Nanos, digits: u8) {
        match self {
            Self::Many(all) => note(all, time),
            Self::Few(listed) if listed.len() < MOST_LISTED => listed.push(time),
            Self::Few(_) => {
                *self = Self::Many(Box::new(together([&*self], digits)));
                self.record(time, digits);
            }
        }
    }
}

fn together<'a>(parts: impl IntoIterator<Item = &'a Times>, digits: u8) -> Histogram<u64> {
    let mut all = histogram(digits);
    for part in parts {
        match part {
            Times::Few(listed) => listed.iter().for_each(|time| note(&mut all, *time)),
            Times::Many(many) => all.add(&**many).expect("it grows as needed"),
        }
    }
    all
}

/// By the operation's place in the workload, and exact to that many digits.
#[derive(Clone)]
pub(super) struct ByOperation<const DIGITS: u8 = 3>(Vec<(Outcomes, Times)>);

impl<const DIGITS: u8> ByOperation<DIGITS> {
    pub fn new(count: usize) -> Self {
        Self(vec![(Outcomes::default(), Times::Few(Vec::new())); count])
    }

    #[inline]
    pub fn record(&mut self, class: usize, outcome: Outcome, latency: Nanos) {
        let (outcomes, latencies) = &mut self.0[class];
        outcomes.count(outcome);
        latencies.record(latency, DIGITS);
    }

    /// Of all kinds of operation in all the `parts`.
    pub fn total(parts: &[&Self]) -> OperationTally {
        tally(parts.iter().flat_map(|part| &part.0), DIGITS)
    }

    pub fn tallies(parts: &[&Self], names: &[String]) -> IndexMap<String, OperationTally> {
        let of_class = |(class, name): (usize, &String)| {
            (
                name.clone(),
                tally(parts.iter().map(|part| &part.0[class]), DIGITS),
            )
        };
        names.iter().enumerate().map(of_class).collect()
    }
}

fn tally<'a>(
    parts: impl Iterator<Item = &'a (Outcomes, Times)> + Clone,
    digits: u8,
) -> OperationTally {
    let latencies = together(parts.clone().map(|(_, times)| times), digits);
    let mut outcomes = Outcomes::default();
    parts.for_each(|(more, _)| outcomes += *more);
    outcomes.offered = latencies.len();
    OperationTally {
        outcomes,
        latency_us: Spread::new(&latencies),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_becomes_a_histogram_loses_nothing() {
        let mut parts: [ByOperation; 2] = [ByOperation::new(2), ByOperation::new(2)];
        let times = 1..=2 * MOST_LISTED as Nanos;
        times.clone().for_each(|time| {
            parts[usize::from(time % 9 == 0)].record(0, Outcome::Committed, 1000 * time)
        });
        assert!(matches!(
            parts[0].0[..],
            [(_, Times::Many(_)), (_, Times::Few(_))]
        ));
        let expected = Spread::of_counts(times.map(|time| (time as f64, 1)));
        let found = ByOperation::total(&[&parts[0], &parts[1]]).latency_us;
        let figures = |it: Spread| (it.count, it.min, it.mean, it.p99, it.max);
        assert_eq!(figures(found), figures(expected));
    }
}
