//! What `lockbench verify` found.

use serde::{Deserialize, Serialize};

use super::race::{Race, RaceSearch, RaceStatus};
use super::{Cell, RunResult, Settings};
use crate::workload::Hazard;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Survival {
    Survived,
    Violated,
    /// The hazard cannot be done to the strategy, or did not strike.
    NotApplicable,
    /// No race was found, but the search could have missed an ordinary one.
    Unknown,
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
    /// For a race in a sweep: the first point that has it.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    /// For a crash: an operation that breaks a check if it is cut off after a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_off: Option<Race>,
    #[serde(flatten)]
    pub search: Option<RaceSearch>,
}

impl Safety {
    pub fn race_status(&self) -> Option<RaceStatus> {
        let search = self.search.as_ref()?;
        let first = search.race.as_ref();
        Some(RaceStatus {
            schedules: search.schedules,
            complete: search.complete,
            found_at: (self.verdict == Survival::Violated)
                .then(|| first.map_or(0, |race| race.found_at)),
            name: first.and_then(|race| race.name),
            flaw: search.flaw(true).unwrap_or_default(),
            is_unknown: self.verdict == Survival::Unknown,
            accepted: self.accepted,
        })
    }

    pub fn fails_the_gate(&self) -> bool {
        self.verdict == Survival::Violated && !self.accepted
    }
}

impl RunResult {
    /// Whether it is of `verify`. A run of scripts has `safety` entries too, for its races.
    pub fn is_verification(&self) -> bool {
        !self.safety.is_empty()
            && self
                .cells
                .iter()
                .all(|cell| cell.settings.contains_key("hazard"))
    }

    /// The trial of that strategy under that hazard.
    pub fn cell_under(&self, strategy: &str, hazard: Hazard) -> Option<&Cell> {
        let hazard = hazard.to_string().into();
        self.cells
            .iter()
            .find(|cell| cell.strategy == strategy && cell.settings.get("hazard") == Some(&hazard))
    }
}
