//! The time that each SQL statement took, as its client saw it.

use std::hash::{BuildHasher, Hash};

use hdrhistogram::Histogram;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::Spread;
use super::spread::{histogram, note};
use crate::model::{Failure, Nanos, Reason};
use crate::workload::Workload;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StatementFigures {
    /// Empty for a statement that a service sent.
    pub operation: String,
    /// Whether it is a whole request to a service, whose time includes that of its statements.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_request: bool,
    /// A line of a script, or the number of a request.
    pub line: Option<u32>,
    /// Like "book.sql:4".
    pub place: Option<String>,
    /// As it is written, with no values.
    pub statement: String,
    pub count: u64,
    pub latency_us: Spread,
    /// How often it met a conflict, a deadlock or a lock that was taken.
    pub retries: u64,
    pub deadlocks: u64,
    /// How often it failed in another way, or ran out of time.
    pub errors: u64,
}

pub fn add_figures(all: &mut Vec<StatementFigures>, other: &StatementFigures) {
    let is_same = |it: &&mut StatementFigures| {
        (&it.operation, it.line, &it.statement) == (&other.operation, other.line, &other.statement)
    };
    match all.iter_mut().find(is_same) {
        Some(known) => {
            known.count += other.count;
            known.latency_us.add(&other.latency_us);
            known.retries += other.retries;
            known.deadlocks += other.deadlocks;
            known.errors += other.errors;
        }
        None => all.push(other.clone()),
    }
}

/// One worker's statements, in the order in which they were first answered.
#[derive(Debug, Default)]
pub struct StatementRecorder {
    places: FxHashMap<u64, usize>,
    all: Vec<(usize, StatementFigures, Histogram<u64>)>,
}

impl StatementRecorder {
    /// `class` is the operation's place in the workload, or past the last if that is not known.
    pub fn record(
        &mut self,
        class: usize,
        (line, text): (u32, &str),
        took: Nanos,
        failure: Option<&Failure>,
    ) {
        let place = self.places.entry(hash((class, line, text)));
        let place = *place.or_insert_with(|| {
            let figures = StatementFigures {
                line: (line > 0).then_some(line),
                statement: text.into(),
                ..StatementFigures::default()
            };
            self.all.push((class, figures, histogram(2)));
            self.all.len() - 1
        });
        let (_, figures, latency) = &mut self.all[place];
        figures.count += 1;
        note(latency, took);
        match failure {
            Some(Failure::Retry(reason)) => {
                figures.retries += 1;
                figures.deadlocks += u64::from(*reason == Reason::Deadlock);
            }
            Some(_) => figures.errors += 1,
            None => {}
        }
    }

    /// `label` is the strategy's, which may have scripts of its own.
    pub fn figures(&self, workload: &Workload, label: &str) -> Vec<StatementFigures> {
        let mut all = Vec::from_iter(&self.all);
        all.sort_by_key(|(class, ..)| *class);
        let describe = |(class, figures, latency): &(usize, StatementFigures, _)| {
            let operation = workload
                .operation
                .get_index(*class)
                .map_or("", |(name, _)| name);
            let is_request = figures.line.is_some() && workload.has_requests();
            let place = |line| workload.place_in_script(label, operation, line);
            StatementFigures {
                operation: operation.into(),
                is_request,
                place: figures.line.filter(|_| !is_request).map(place),
                latency_us: Spread::new(latency),
                ..figures.clone()
            }
        };
        all.into_iter().map(describe).collect()
    }
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
