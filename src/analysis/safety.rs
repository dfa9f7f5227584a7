//! Whether a strategy survived a hazard. It has not, unless the hazard struck.

use indexmap::IndexSet;

use super::evidence::what_came_back;
use crate::audit::AuditStatus;
use crate::results::figures::{counted, listed};
use crate::results::{Cell, CommandLine, RunResult, Safety, StrategyLine, Survival, Verdict};
use crate::workload::{Hazard, StrategySpec};

/// How often the hazard struck in the cell's trial.
fn strikes(cell: &Cell, spec: &StrategySpec, hazard: Hazard) -> u64 {
    let timelines = cell.trials.iter().flat_map(|trial| &trial.metrics.timeline);
    let holders_struck: u64 = timelines.map(|interval| interval.struck).sum();
    let outages: u64 = cell
        .trials
        .iter()
        .map(|trial| trial.faults.len() as u64)
        .sum();
    let outcomes = &cell.counts.outcomes;
    let leases = &cell.counts.leases;
    // A holder that nobody else was waiting for was put to no test.
    let holders_struck = holders_struck * u64::from(cell.counts.contended > 0);
    match hazard {
        Hazard::Contention | Hazard::TwoProcesses => cell.counts.contended.min(outcomes.committed),
        // Our own clock only says that the lease should have ended. The lock must show that it did.
        Hazard::LongPause | Hazard::LateRelease if spec.lease.is_some() => leases
            .expired
            .min(leases.not_owned.max(cell.audit.overlaps.unwrap_or(0))),
        Hazard::LongPause | Hazard::LateRelease | Hazard::Disconnect => holders_struck,
        Hazard::Crash if outages > 0 => outages.min(outcomes.committed),
        Hazard::Crash => holders_struck,
        Hazard::Restart | Hazard::Failover => {
            // The other client must have reached the server again: to be kept out, or to get in.
            let latencies = &cell.profile;
            let waited_and_wrote = latencies.latency_us.committed.max
                > latencies.phases_us.work.min.map(|work| work + 200_000.0);
            let was_put_to_the_test =
                was_kept_out(cell) || outcomes.committed > 1 || waited_and_wrote;
            outages * u64::from(was_put_to_the_test)
        }
    }
}

fn was_kept_out(cell: &Cell) -> bool {
    cell.counts.outcomes.timed_out + cell.counts.outcomes.skipped > 0
}

/// The operations of the user's that the trial never came to.
fn unreached(cell: &Cell) -> Option<String> {
    let operations = cell.profile.operations.iter();
    let idle = operations.filter(|(_, operation)| operation.tally.outcomes.offered == 0);
    let names: Vec<_> = idle.map(|(name, _)| name).collect();
    (!names.is_empty()).then(|| format!("{} was not tested", listed(&names)))
}

/// How the strategy `label` bore `hazard`. `obstacle` says why it was not tried, if it was not.
pub fn judge(result: &RunResult, label: &str, hazard: Hazard, obstacle: Option<&str>) -> Safety {
    let spec = &result.workload.strategy[label];
    let cell = result.cell_under(label, hazard);
    let struck = cell.map_or(0, |cell| strikes(cell, spec, hazard));
    let inapplicable = |note: &str| (Survival::NotApplicable, Some(note.to_owned()));
    let (verdict, note) = match cell {
        None => inapplicable(obstacle.unwrap_or("the run ended before its turn")),
        Some(cell) if cell.audit.blames_store() => inapplicable("the store itself lost data"),
        Some(cell) if cell.audit.status == AuditStatus::Violated => (Survival::Violated, None),
        Some(cell) if cell.audit.status == AuditStatus::Unknown => {
            inapplicable("the data could not be audited")
        }
        Some(cell) if struck > 0 && hazard == Hazard::Crash && stayed_locked(cell) => (
            Survival::Violated,
            Some("nobody got the lock again after its holder died".into()),
        ),
        Some(cell) if struck == 0 && cell.counts.outcomes.committed == 0 => {
            inapplicable(&what_came_back(cell))
        }
        Some(cell) if struck == 0 && cell.counts.leases.expired > 0 => inapplicable(
            "its lease did not run out when it should have, so the hazard did not strike",
        ),
        Some(cell) if struck == 0 || cell.trials[0].cut_short => {
            inapplicable("the hazard did not strike")
        }
        Some(cell) => (Survival::Survived, unreached(cell)),
    };
    let mut command = CommandLine::parse(&result.environment.command).only([label.to_owned()]);
    command.add("hazard", hazard.to_string());
    Safety {
        strategy: label.into(),
        hazard,
        verdict,
        struck,
        accepted: spec.is_unsafe || spec.accepts.contains(&hazard),
        note,
        command: (verdict == Survival::Violated).then(|| command.to_string()),
    }
}

fn stayed_locked(cell: &Cell) -> bool {
    cell.profile.takeover_us.count == 0 && was_kept_out(cell) && cell.trials[0].faults.is_empty()
}

fn line(result: &RunResult, strategy: &str) -> StrategyLine {
    let with = |verdict| {
        let rows = result
            .safety
            .iter()
            .filter(|row| row.strategy == strategy && row.verdict == verdict);
        let name = |row: &Safety| {
            let is_excused = verdict == Survival::Violated
                && row.accepted
                && !result.workload.strategy[strategy].is_unsafe;
            format!(
                "{}{}",
                row.hazard,
                if is_excused { " (accepted)" } else { "" }
            )
        };
        rows.map(name).collect::<Vec<_>>()
    };
    let text = match (
        &with(Survival::Violated)[..],
        with(Survival::Survived).len() as u64,
    ) {
        ([], 0) => "no hazard struck it".into(),
        ([], survived) => format!(
            "survived the {} that struck it",
            counted(survived, "hazard")
        ),
        (broken, _) => format!("broke under {}", listed(broken)),
    };
    StrategyLine {
        strategy: strategy.into(),
        text,
    }
}

/// The strategies that were tried, and that no hazard struck; or all, if none struck any.
pub fn untested(result: &RunResult) -> Vec<&str> {
    let is_tested = |row: &Safety| row.verdict != Survival::NotApplicable;
    let any_tested = result.safety.iter().any(is_tested);
    let is_untested = |label: &&str| {
        let was_tried = result.cells.iter().any(|cell| cell.strategy == *label);
        (was_tried || !any_tested)
            && !result
                .safety
                .iter()
                .any(|row| row.strategy == *label && is_tested(row))
    };
    result
        .workload
        .strategy
        .keys()
        .map(String::as_str)
        .filter(is_untested)
        .collect()
}

pub fn verdict(result: &RunResult) -> Verdict {
    let labels = |wanted: fn(&&Safety) -> bool| -> IndexSet<_> {
        result
            .safety
            .iter()
            .filter(wanted)
            .map(|row| row.strategy.as_str())
            .collect()
    };
    let all = labels(|_| true);
    let failing = labels(|row| row.fails_the_gate());
    let headline = match failing.len() {
        0 if result.partial => {
            "The run was cut short; nothing had broken that is not accepted.".into()
        }
        0 if labels(|row| row.verdict != Survival::NotApplicable).is_empty() => {
            "No hazard struck, so nothing is known.".into()
        }
        0 if !untested(result).is_empty() => {
            format!(
                "No hazard struck {}, so nothing is known of it.",
                untested(result)[0]
            )
        }
        0 if labels(|row| row.verdict == Survival::Violated).is_empty() => {
            "Nothing broke under the hazards that struck.".into()
        }
        0 => "Whatever broke is marked unsafe, or accepts that hazard.".into(),
        1 => format!("{} broke under a hazard.", failing[0]),
        count => format!("{count} of {} strategies broke under a hazard.", all.len()),
    };
    let advice =
        "If you can live with a hazard, list it in the strategy, like accepts = [\"long-pause\"].";
    Verdict {
        headline,
        lines: all.iter().map(|label| line(result, label)).collect(),
        notes: Vec::from_iter((!failing.is_empty()).then(|| advice.into())),
        ..Verdict::default()
    }
    .with_reason()
}
