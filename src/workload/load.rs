//! `[load]` and its stages, and the rates that follow from them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Problem, Share, Span, Workload, ensure};
use crate::model::{Nanos, seconds};

/// How much is asked, and for how long.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Load {
    pub clients: u32,
    /// Arrivals a second, in an open loop. Leave it out for a closed loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// In place of `rate` and `duration`: rates that follow each other within a trial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stage: Vec<StageSpec>,
    /// Multiplies every rate: `rate`, those of the stages, and the operations' own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    pub arrivals: Spacing,
    /// In a closed loop: a client's rest between operations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub think: Option<Span>,
    /// Per server. The default is one per client where a wait blocks it, else three per thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u32>,
    /// Counted from arrival; no new wait or attempt starts after it.
    pub deadline: Span,
    pub warmup: Span,
    /// The measured part of each trial.
    pub duration: Span,
    /// The number of trials of each strategy; with a `budget`, the least number.
    pub trials: u32,
    /// Adds trials until the verdict is decided, or this much time under load is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Span>,
    /// A difference that is too small to choose by. The default is 10%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<Share>,
    /// How many times the strategies may run a trial again because other processes took the CPU.
    pub retakes: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StageSpec {
    /// The default is its number, from 1.
    #[serde(default)]
    pub name: String,
    /// Arrivals a second.
    pub rate: f64,
    pub duration: Span,
    /// The first part of its duration, in which the rate moves evenly from that of the stage before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ramp: Option<Span>,
}

/// A time in which the rate moves evenly from one value to another.
#[derive(Debug, Clone, Copy)]
pub struct Slope {
    pub length: Nanos,
    pub from: f64,
    pub to: f64,
}

impl Slope {
    pub fn arrivals(self) -> f64 {
        (self.from + self.to) / 2.0 * seconds(self.length)
    }
}

impl Load {
    pub const MAX_TRIALS: u32 = 1_000;
    pub const DEFAULT_MARGIN: Share = Share(0.1);

    /// The time under load of one trial.
    pub fn trial_length(&self) -> Nanos {
        self.warmup.0 + self.duration.0
    }

    pub fn scale(&self) -> f64 {
        self.scale.unwrap_or(1.0)
    }

    /// Each stage's ramp, and then its rest. A first stage ramps up from nothing.
    pub fn slopes(&self) -> impl Iterator<Item = [Slope; 2]> {
        self.stage.iter().scan(0.0, |rate, stage| {
            let to = stage.rate * self.scale();
            let from = std::mem::replace(rate, to);
            let ramp = stage.ramp.unwrap_or_default().0;
            let rest = stage.duration.0.saturating_sub(ramp);
            Some([
                Slope {
                    length: ramp,
                    from,
                    to,
                },
                Slope {
                    length: rest,
                    from: to,
                    to,
                },
            ])
        })
    }

    /// The mean arrivals a second of the operations that have no rate of their own.
    pub fn mix_rate(&self) -> Option<f64> {
        let arrivals = self
            .slopes()
            .flatten()
            .map(Slope::arrivals)
            .reduce(|sum, more| sum + more);
        let of_stages = arrivals.map(|arrivals| arrivals / seconds(self.duration.0));
        of_stages.or(self.rate.map(|rate| rate * self.scale()))
    }

    /// The same in the busiest stage.
    pub fn peak_mix_rate(&self) -> Option<f64> {
        let peak = self.slopes().map(|[_, rest]| rest.to).reduce(f64::max);
        peak.or(self.mix_rate())
    }

    /// Makes `duration` that of all stages together. If it `was_set` on the command line, the stages
    /// stretch to it instead.
    pub(super) fn settle_stages(&mut self, is_written: bool, was_set: bool) -> Result<(), Problem> {
        if self.stage.is_empty() {
            return Ok(());
        }
        let length = |stages: &[StageSpec]| {
            stages
                .iter()
                .map(|stage| stage.duration.0)
                .fold(0, Nanos::saturating_add)
        };
        ensure(
            !is_written || was_set || self.duration.0 == length(&self.stage),
            &["load", "duration"],
            "the stages give a trial its length; remove this",
        )?;
        let stretch = self.duration.0 as f64 / length(&self.stage).max(1) as f64;
        for (number, stage) in (1..).zip(&mut self.stage) {
            if stage.name.is_empty() {
                stage.name = number.to_string();
            }
            for span in [&mut stage.duration]
                .into_iter()
                .chain(&mut stage.ramp)
                .filter(|_| was_set)
            {
                span.0 = (span.0 as f64 * stretch / 1e6).round() as Nanos * 1_000_000;
            }
        }
        self.duration = Span(length(&self.stage));
        Ok(())
    }
}

impl Default for Load {
    fn default() -> Self {
        Self {
            clients: 64,
            rate: None,
            stage: Vec::new(),
            scale: None,
            arrivals: Spacing::Poisson,
            think: None,
            connections: None,
            deadline: Span::millis(1000),
            warmup: Span::millis(1000),
            duration: Span::millis(5000),
            trials: 5,
            budget: None,
            margin: None,
            retakes: 0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Spacing {
    Poisson,
    Even,
}

impl Workload {
    /// Each operation that has a rate of its own, by its place.
    pub fn own_rates(&self) -> impl Iterator<Item = (usize, f64)> {
        let operations = self.operation.values().enumerate();
        operations
            .filter_map(|(class, operation)| Some((class, operation.rate? * self.load.scale())))
    }

    /// `mix_rate` and the operations' own rates together; none for a closed loop.
    pub fn rate_with(&self, mix_rate: Option<f64>) -> Option<f64> {
        let own = self.own_rates().map(|(_, rate)| rate);
        own.chain(mix_rate).reduce(|sum, rate| sum + rate)
    }

    /// The mean arrivals a second of all operations; none for a closed loop.
    pub fn rate(&self) -> Option<f64> {
        self.rate_with(self.load.mix_rate())
    }

    pub fn peak_rate(&self) -> Option<f64> {
        self.rate_with(self.load.peak_mix_rate())
    }

    /// Whether `load.rate` alone cannot set the load.
    pub fn has_several_rates(&self) -> bool {
        !self.load.stage.is_empty() || self.own_rates().next().is_some()
    }
}
