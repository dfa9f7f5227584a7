//! A cell's operations, either all together or those of one kind.

use super::{Cell, Range, Trial};
use crate::metrics::{Outcomes, Spread};

/// What some operations came to, in one trial or in all.
#[derive(Clone, Copy)]
pub struct Figures<'a> {
    pub outcomes: &'a Outcomes,
    pub latency_us: &'a Spread,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub cell: &'a Cell,
    /// The name of the operation; none for all operations together.
    pub operation: Option<&'a str>,
}

impl Cell {
    pub fn all_operations(&self) -> Scope<'_> {
        Scope {
            cell: self,
            operation: None,
        }
    }

    pub fn each_operation(&self) -> impl ExactSizeIterator<Item = Scope<'_>> {
        self.profile.operations.keys().map(|name| Scope {
            cell: self,
            operation: Some(name),
        })
    }
}

impl<'a> Scope<'a> {
    pub fn pooled(self) -> Figures<'a> {
        match self
            .operation
            .map(|name| &self.cell.profile.operations[name].tally)
        {
            Some(tally) => Figures {
                outcomes: &tally.outcomes,
                latency_us: &tally.latency_us,
            },
            None => Figures {
                outcomes: &self.cell.counts.outcomes,
                latency_us: &self.cell.profile.latency_us.all,
            },
        }
    }

    /// One trial's figures; none in a result from before trials kept their operations apart.
    pub fn in_trial(self, trial: &'a Trial) -> Option<Figures<'a>> {
        let metrics = &trial.metrics;
        match self
            .operation
            .filter(|_| self.cell.profile.operations.len() > 1)
        {
            Some(name) => {
                let tally = metrics.operations.get(name)?;
                Some(Figures {
                    outcomes: &tally.outcomes,
                    latency_us: &tally.latency_us,
                })
            }
            None => Some(Figures {
                outcomes: &metrics.counts.outcomes,
                latency_us: &metrics.latency_us,
            }),
        }
    }

    fn samples(self) -> impl Iterator<Item = Figures<'a>> {
        self.cell
            .samples()
            .filter_map(move |trial| self.in_trial(trial))
    }

    /// The p99 of all trials' operations together. The interval comes from how the trials differ.
    pub fn p99_us(self) -> Range {
        let trials: Vec<_> = self.samples().map(|figures| figures.latency_us).collect();
        Range::pooled(
            self.pooled().latency_us.p99,
            Spread::p99s_leaving_one_out(&trials),
        )
    }

    pub fn success(self) -> Range {
        let trials = Range::of(
            self.samples()
                .filter_map(|figures| figures.outcomes.success()),
        );
        Range {
            estimate: self.pooled().outcomes.success(),
            ..trials
        }
    }
}
