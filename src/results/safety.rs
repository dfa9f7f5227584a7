//! What `lockbench verify` found.

use serde::{Deserialize, Serialize};

use super::{Cell, RunResult};
use crate::workload::Hazard;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Survival {
    Survived,
    Violated,
    /// The hazard cannot be done to the strategy, or did not strike.
    NotApplicable,
}

/// How one strategy bore one hazard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Safety {
    pub strategy: String,
    pub hazard: Hazard,
    pub verdict: Survival,
    /// How often the hazard struck.
    pub struck: u64,
    /// Whether the strategy is `unsafe`, or `accepts` the hazard.
    pub accepted: bool,
    /// Why it is not applicable, or what broke if the data did not.
    pub note: Option<String>,
    /// For a violation: the command that repeats it.
    pub command: Option<String>,
}

impl Safety {
    pub fn fails_the_gate(&self) -> bool {
        self.verdict == Survival::Violated && !self.accepted
    }
}

impl RunResult {
    /// The trial of that strategy under that hazard.
    pub fn cell_under(&self, strategy: &str, hazard: Hazard) -> Option<&Cell> {
        let hazard = hazard.to_string().into();
        self.cells
            .iter()
            .find(|cell| cell.strategy == strategy && cell.settings.get("hazard") == Some(&hazard))
    }
}
