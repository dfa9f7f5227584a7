//! Some of a cell's operations: all or those of one kind, in the whole window or in one stage.

use super::{Cell, Range, Trial};
use crate::metrics::{OperationTally, Outcomes, Spread, StageTally};

/// What some operations came to, in one trial or in all.
#[derive(Clone, Copy)]
pub struct Figures<'a> {
    pub outcomes: &'a Outcomes,
    pub latency_us: &'a Spread,
}

impl<'a> From<&'a OperationTally> for Figures<'a> {
    fn from(tally: &'a OperationTally) -> Self {
        Self {
            outcomes: &tally.outcomes,
            latency_us: &tally.latency_us,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub cell: &'a Cell,
    /// The name of the operation; none for all operations together.
    pub operation: Option<&'a str>,
    /// The place of the stage; none for the whole window.
    pub stage: Option<usize>,
}

impl Cell {
    pub fn all_operations(&self) -> Scope<'_> {
        Scope {
            cell: self,
            operation: None,
            stage: None,
        }
    }

    /// All operations together and each by itself, in the whole window and in each stage.
    pub fn each_scope(&self) -> impl Iterator<Item = Scope<'_>> {
        let wholes = [self.all_operations()]
            .into_iter()
            .chain(self.each_operation());
        wholes.flat_map(|whole| [whole].into_iter().chain(whole.each_stage()))
    }

    pub fn each_operation(&self) -> impl ExactSizeIterator<Item = Scope<'_>> {
        self.profile.operations.keys().map(|name| Scope {
            cell: self,
            operation: Some(name),
            stage: None,
        })
    }
}

impl<'a> Scope<'a> {
    /// The same operations in each stage that had any of them.
    pub fn each_stage(self) -> impl Iterator<Item = Self> {
        let stages = (0..self.cell.stages.len()).map(move |place| Self {
            stage: Some(place),
            ..self
        });
        stages.filter(|scope| scope.pooled().outcomes.offered > 0)
    }

    fn in_stage(self, stage: &'a StageTally) -> Figures<'a> {
        let of_kind = self.operation.and_then(|name| stage.operations.get(name));
        of_kind.unwrap_or(&stage.all).into()
    }

    pub fn pooled(self) -> Figures<'a> {
        match (self.stage, self.operation) {
            (Some(place), _) => self.in_stage(&self.cell.stages[place].tally),
            (None, Some(name)) => (&self.cell.profile.operations[name].tally).into(),
            (None, None) => Figures {
                outcomes: &self.cell.counts.outcomes,
                latency_us: &self.cell.profile.latency_us.all,
            },
        }
    }

    /// One trial's figures; none in a result from before trials kept their operations apart.
    pub fn in_trial(self, trial: &'a Trial) -> Option<Figures<'a>> {
        let metrics = &trial.metrics;
        if let Some(place) = self.stage {
            return Some(self.in_stage(metrics.stages.get(place)?));
        }
        match self
            .operation
            .filter(|_| self.cell.profile.operations.len() > 1)
        {
            Some(name) => Some(metrics.operations.get(name)?.into()),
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
