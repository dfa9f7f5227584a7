//! What the analysis concluded from the cells.

use serde::{Deserialize, Serialize};

use super::{Cell, Range, Settings, title};

/// A reason to doubt a figure, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub code: String,
    pub message: String,
}

/// The verdict for one set of settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub settings: Settings,
    /// The eligible strategy with the best figure.
    #[serde(default)]
    pub leader: Option<String>,
    /// The strategy to take; none if none is eligible, or none meets the SLO.
    pub recommended: Option<String>,
    /// Whether no eligible strategy can be better than that one by more than the margin.
    #[serde(default)]
    pub decided: bool,
    /// The strategies that are not shown to be worse than that one.
    pub tied_with: Vec<String>,
    #[serde(default)]
    pub headline: String,
    /// What stands below the headline: how to change the user's own code, or what else broke.
    #[serde(default)]
    pub subhead: Option<String>,
    #[serde(default)]
    pub lines: Vec<StrategyLine>,
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub next_steps: Vec<NextStep>,
    /// The headline, lines and notes as one text.
    pub reason: String,
    /// False if there were too few trials to test the lead.
    pub proven: bool,
    /// Whether the leader's estimates meet the SLO, if there is one.
    pub meets_slo: Option<bool>,
}

impl Verdict {
    /// Fills in `reason` from the other words.
    pub fn with_reason(mut self) -> Self {
        let lines = self
            .lines
            .iter()
            .map(|line| format!("{}: {}.", line.strategy, line.text));
        let sentences: Vec<_> = [self.headline.clone()]
            .into_iter()
            .chain(self.subhead.clone())
            .chain(lines)
            .chain(self.notes.clone())
            .collect();
        self.reason = sentences.join(" ");
        self
    }
}

/// How one strategy stands in a verdict.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StrategyLine {
    pub strategy: String,
    /// None in the verdict of `verify`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    Take,
    Close,
    /// It seems far from the best, but the rounds do not prove that.
    Behind,
    Out,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NextStep {
    pub text: String,
    pub command: Option<String>,
}

impl NextStep {
    /// One that no command can do.
    pub fn advice(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            command: None,
        }
    }
}

/// The highest arrival rate at which a strategy met the SLO.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub strategy: String,
    /// The fields that `--vary` set.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    pub rate: Range,
    pub bottleneck: String,
    /// The measurements behind the bottleneck.
    pub evidence: String,
    /// The true limit may be higher: the search ended for a reason that is not the strategy's.
    pub is_floor: bool,
    /// The rate over the workload's own.
    pub headroom: Option<f64>,
    /// Each round's own limit; the interval comes from these.
    pub limits: Vec<f64>,
    /// Probes that failed, and passed when they were run again. Only the later run is kept.
    #[serde(default)]
    pub overturned_probes: u32,
}

impl Capacity {
    /// Whether `cell` is one of the probes of this search.
    pub fn covers(&self, cell: &Cell) -> bool {
        cell.strategy == self.strategy
            && self
                .settings
                .iter()
                .all(|(field, value)| cell.settings.get(field) == Some(value))
    }

    pub fn title(&self) -> String {
        title(&self.strategy, &self.settings)
    }
}

/// The Universal Scalability Law, fitted: throughput = γN / (1 + α(N − 1) + βN(N − 1)).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scalability {
    pub strategy: Option<String>,
    pub settings: Settings,
    pub alpha: f64,
    pub beta: f64,
    pub gamma: f64,
    /// The load at the peak; none where the curve has none, or fits too poorly to predict one.
    pub peak_load: Option<f64>,
    pub peak_throughput: Option<f64>,
    pub r_squared: Option<f64>,
    /// The root mean square of the residuals, over the mean throughput.
    pub relative_error: f64,
    pub fits_well: bool,
    /// Each load and its throughput.
    pub points: Vec<[f64; 2]>,
}

impl Scalability {
    pub fn throughput_at(&self, load: f64) -> f64 {
        self.gamma * load / (1.0 + self.alpha * (load - 1.0) + self.beta * load * (load - 1.0))
    }
}
