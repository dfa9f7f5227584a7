//! Whether a strategy survived a hazard. It has not, unless the hazard struck.

use indexmap::IndexSet;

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
    match hazard {
        Hazard::Contention | Hazard::TwoProcesses => cell.counts.contended.min(outcomes.committed),
        Hazard::LongPause | Hazard::LateRelease if spec.lease.is_some() => {
            cell.counts.leases.expired
        }
        Hazard::LongPause | Hazard::LateRelease | Hazard::Disconnect => holders_struck,
        Hazard::Crash if outages > 0 => outages.min(outcomes.committed),
        Hazard::Crash => holders_struck,
        Hazard::Restart | Hazard::Failover => {
            // The other client must have reached the server again: to be kept out, or to get in.
            let latencies = &cell.profile;
            let waited_and_wrote = latencies.latency_us.committed.max
                > latencies.phases_us.work.min.map(|work| work + 200_000.0);
            let was_put_to_the_test =
                outcomes.timed_out > 0 || outcomes.committed > 1 || waited_and_wrote;
            outages * u64::from(was_put_to_the_test)
        }
    }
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
        Some(cell) if struck == 0 || cell.trials[0].cut_short => {
            inapplicable("the hazard did not strike")
        }
        Some(cell) if hazard == Hazard::Crash && stayed_locked(cell) => (
            Survival::Violated,
            Some("nobody got the lock again after its holder died".into()),
        ),
        Some(_) => (Survival::Survived, None),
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
    cell.profile.takeover_us.count == 0
        && cell.counts.outcomes.timed_out > 0
        && cell.trials[0].faults.is_empty()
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
