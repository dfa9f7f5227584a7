//! The outcomes and latencies of each kind of operation, as they are recorded.

use hdrhistogram::Histogram;
use indexmap::IndexMap;

use super::spread::{histogram, note};
use super::{OperationTally, Outcomes, Spread};
use crate::model::{Nanos, Outcome};
use crate::workload::Workload;

#[derive(Clone)]
pub(super) struct ByOperation(Vec<(String, Outcomes, Histogram<u64>)>);

impl ByOperation {
    pub fn new(workload: &Workload, digits: u8) -> Self {
        let names = workload.operation.keys();
        Self(
            names
                .map(|name| (name.clone(), Outcomes::default(), histogram(digits)))
                .collect(),
        )
    }

    pub fn record(&mut self, class: usize, outcome: Outcome, latency: Nanos) {
        let (_, outcomes, latencies) = &mut self.0[class];
        outcomes.count(outcome);
        note(latencies, latency);
    }

    pub fn add(&mut self, other: &Self) {
        for ((_, outcomes, latencies), (_, theirs, more)) in self.0.iter_mut().zip(&other.0) {
            *outcomes += *theirs;
            latencies.add(more).expect("it grows as needed");
        }
    }

    /// Those of all kinds together.
    pub fn latencies(&self) -> Spread {
        let mut all = Histogram::new_from(&self.0[0].2);
        for (.., latencies) in &self.0 {
            all.add(latencies).expect("it grows as needed");
        }
        Spread::new(&all)
    }

    pub fn tallies(&self) -> IndexMap<String, OperationTally> {
        let each = self.0.iter().map(|(name, outcomes, latencies)| {
            let outcomes = Outcomes {
                offered: latencies.len(),
                ..*outcomes
            };
            (
                name.clone(),
                OperationTally {
                    outcomes,
                    latency_us: Spread::new(latencies),
                },
            )
        });
        each.collect()
    }
}
