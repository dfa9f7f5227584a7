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
    operations: ByOperation<2>,
    retries: Retries,
}

impl LiveRecorder {
    pub fn new(workload: &Workload) -> Self {
        Self {
            offered: 0,
            operations: ByOperation::new(workload.operation.len()),
            retries: Retries::default(),
        }
    }

    pub fn record(&mut self, class: usize, outcome: Outcome, latency: Nanos, retries: Retries) {
        self.operations.record(class, outcome, latency);
        self.retries += retries;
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
    pub fn of(strategy: &str, workload: &Workload, parts: &[LiveRecorder]) -> Self {
        let names = Vec::from_iter(workload.operation.keys().cloned());
        let operations = Vec::from_iter(parts.iter().map(|part| &part.operations));
        let mut retries = Retries::default();
        parts.iter().for_each(|part| retries += part.retries);
        Self {
            strategy: strategy.into(),
            offered: parts.iter().map(|part| part.offered).sum(),
            operations: ByOperation::tallies(&operations, &names),
            retries,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.retries += other.retries;
        for (name, tally) in &other.operations {
            self.operations.entry(name.clone()).or_default().add(tally);
        }
    }
}
