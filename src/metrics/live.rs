//! What has happened lately, warm-up included, for those who watch a run. No result is made of it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::by_operation::ByOperation;
use super::{OperationTally, Retries};
use crate::model::{Nanos, Outcome};
use crate::workload::Workload;

/// One worker's figures since it last handed them in.
pub struct LiveRecorder {
    pub offered: u64,
    operations: ByOperation,
    retries: Retries,
}

impl LiveRecorder {
    pub fn new(workload: &Workload) -> Self {
        Self {
            offered: 0,
            operations: ByOperation::new(workload, 2),
            retries: Retries::default(),
        }
    }

    pub fn record(&mut self, class: usize, outcome: Outcome, latency: Nanos, retries: Retries) {
        self.operations.record(class, outcome, latency);
        self.retries += retries;
    }

    pub fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.operations.add(&other.operations);
        self.retries += other.retries;
    }

    pub fn figures(&self, strategy: &str) -> LiveFigures {
        LiveFigures {
            strategy: strategy.into(),
            offered: self.offered,
            operations: self.operations.tallies(),
            retries: self.retries,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LiveFigures {
    pub strategy: String,
    pub offered: u64,
    pub operations: IndexMap<String, OperationTally>,
    pub retries: Retries,
}

impl LiveFigures {
    pub fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.retries += other.retries;
        for (name, tally) in &other.operations {
            self.operations.entry(name.clone()).or_default().add(tally);
        }
    }
}
