//! One result from those of a run's shards. Counts and histograms add up exactly.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::figures::some_of;
use super::{Cell, RunResult, Shard};
use crate::audit::{Audit, AuditStatus};
use crate::model::Error;

/// Each of `given` is a shard's result, or a folder of `shard-*` folders. It holds two results at a
/// time.
pub fn merge(given: &[PathBuf]) -> Result<RunResult, Error> {
    let mut whole = None::<(RunResult, PathBuf)>;
    let mut seen = BTreeMap::new();
    for path in given.iter().flat_map(|path| shards_in(path)) {
        let refuse = |why: String| Err(Error::Input(format!("{} {why}", path.display())));
        let mut result = RunResult::open(&path)?;
        let Some(Shard { index, .. }) = result.environment.shard else {
            return refuse(
                "is the result of a whole run, and no shard's; give only results of --shard".into(),
            );
        };
        if let Some((other, first)) = &whole
            && let Some(difference) = mismatch(&result, other)
        {
            return refuse(format!(
                "(shard {index}) is not of the same run as {}: {difference}",
                first.display()
            ));
        }
        if let Some(earlier) = seen.insert(index, path.clone()) {
            return refuse(format!(
                "and {} are both shard {index}; give each shard once",
                earlier.display()
            ));
        }
        let Some((sum, _)) = &mut whole else {
            whole = Some((result, path));
            continue;
        };
        if index == 0 {
            std::mem::swap(sum, &mut result);
        }
        sum.add_shard(result);
    }
    let (mut whole, _) = whole.ok_or_else(|| Error::Input("there is no result to merge".into()))?;
    let environment = &mut whole.environment;
    let count = seen.len() as u32;
    let all = environment.processes.unwrap_or(count);
    let missing: Vec<_> = (0..all)
        .filter(|index| !seen.contains_key(index))
        .map(|index| format!("shard {index}"))
        .collect();
    if !missing.is_empty() {
        let run = &environment.run_id;
        return Err(Error::Input(format!(
            "the run {run} had {all} shards, but {} is missing; give them all",
            some_of(missing)
        )));
    }
    environment.shard = None;
    Ok(whole)
}

fn shards_in(given: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(given).into_iter().flatten().flatten();
    let mut inner: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("shard-"))
        .map(|entry| entry.path())
        .collect();
    inner.sort();
    if inner.is_empty() {
        vec![given.into()]
    } else {
        inner
    }
}

fn mismatch(one: &RunResult, other: &RunResult) -> Option<String> {
    let [mine, theirs] = [one, other].map(|result| &result.environment);
    let tokens = [mine, theirs].map(|environment| {
        environment
            .shard
            .as_ref()
            .and_then(|shard| shard.token.as_ref())
    });
    [
        (
            mine.run_id != theirs.run_id,
            format!("its run id is {}, not {}", mine.run_id, theirs.run_id),
        ),
        (
            one.method != other.method,
            format!(
                "it was measured by method {}, not {}",
                one.method, other.method
            ),
        ),
        (
            mine.processes != theirs.processes,
            "it had another number of shards".into(),
        ),
        (
            one.workload != other.workload,
            "it had another workload".into(),
        ),
        (
            matches!(tokens, [Some(mine), Some(theirs)] if mine != theirs),
            "the run id was used twice".into(),
        ),
    ]
    .into_iter()
    .find_map(|(differs, how)| differs.then_some(how))
}

impl RunResult {
    fn add_shard(&mut self, mut other: Self) {
        self.partial |= other.partial;
        self.stopped_by = self.stopped_by.take().or(other.stopped_by);
        self.environment.threads += other.environment.threads;
        for cell in &mut self.cells {
            let place = other.cells.iter().position(|theirs| {
                theirs.strategy == cell.strategy && theirs.settings == cell.settings
            });
            cell.add_shard(
                place
                    .map(|place| other.cells.remove(place))
                    .unwrap_or_default(),
            );
        }
        for mut cell in other.cells {
            cell.add_shard(Cell::default());
            self.cells.push(cell);
        }
    }
}

impl Cell {
    /// A trial that only one side has is no whole trial. Only a run that was cut short has such.
    fn add_shard(&mut self, other: Self) {
        self.profile.add(&other.profile);
        let mut unpaired: Vec<_> = (0..self.trials.len()).collect();
        for theirs in other.trials {
            match self
                .trials
                .iter()
                .position(|mine| mine.round == theirs.round)
            {
                Some(place) => {
                    self.trials[place].add_shard(&theirs);
                    unpaired.retain(|other| *other != place);
                }
                None => {
                    unpaired.push(self.trials.len());
                    self.trials.push(theirs);
                }
            }
        }
        for place in unpaired {
            let trial = &mut self.trials[place];
            trial.cut_short = true;
            if trial.audit.status == AuditStatus::Valid {
                trial.audit.add(&Audit::unknown(
                    "a shard has no figures for this trial".into(),
                ));
            }
        }
    }
}
