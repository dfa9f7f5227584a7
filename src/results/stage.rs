//! One stage of a cell, over its trials.

use serde::{Deserialize, Deserializer, Serialize};

use super::{Range, Trial};
use crate::metrics::StageTally;
use crate::model::{SloStatus, seconds};
use crate::workload::Workload;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    /// From the start of the measured window.
    pub start_s: f64,
    pub length_s: f64,
    /// The arrivals a second after its ramp, the operations' own rates included.
    pub rate: f64,
    pub throughput: Range,
    /// The worst of `[slo]` and the operations' own, in this stage alone.
    pub slo: Option<SloStatus>,
    /// Whether its own rate made the backlog grow, or operations fail.
    pub overloaded: bool,
    /// Only on the last of each run of overloading stages: the time from its end until the strategy
    /// was well again, if it ever was.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "present"
    )]
    pub recovered_after_s: Option<Option<f64>>,
    #[serde(flatten)]
    pub tally: StageTally,
}

/// Tells a field that is null from one that is absent.
pub(super) fn present<'de, D: Deserializer<'de>>(
    field: D,
) -> Result<Option<Option<f64>>, D::Error> {
    Option::deserialize(field).map(Some)
}

impl Stage {
    /// The workload's stages, with no figures yet.
    pub fn all_of(workload: &Workload) -> Vec<Self> {
        let load = &workload.load;
        let stages = load.stage.iter().scan(0, |end, stage| {
            *end += stage.duration.0;
            Some(Self {
                name: stage.name.clone(),
                start_s: seconds(*end - stage.duration.0),
                length_s: seconds(stage.duration.0),
                rate: workload.rate_with(Some(stage.rate * load.scale()))?,
                ..Self::default()
            })
        });
        stages.collect()
    }

    pub fn end_s(&self) -> f64 {
        self.start_s + self.length_s
    }

    /// Works out its figures as the stage at `place` of these trials.
    pub(super) fn derive_figures(&mut self, place: usize, trials: &[Trial]) {
        self.tally = StageTally::default();
        let mut throughputs = Vec::new();
        for trial in trials {
            let Some(tally) = trial.metrics.stages.get(place) else {
                continue;
            };
            self.tally.add(tally);
            let is_whole = !trial.cut_short || trial.measured_s >= self.end_s();
            throughputs.extend(is_whole.then(|| tally.completed as f64 / self.length_s));
        }
        self.throughput = Range::of(throughputs);
    }
}
