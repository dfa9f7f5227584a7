//! What a result found, in the words that the terminal and the page share: its faults, and
//! what was wrong with the data.

use indexmap::IndexSet;

use super::verdict::phrases::figures;
use super::words::subject;
use crate::audit::{Audit, AuditStatus};
use crate::metrics::ratio;
use crate::results::figures::{counted, grouped, listed, percent, time};
use crate::results::{Cell, RunResult, title};
use crate::workload::{Fault, PausePoint};

/// For each strategy whose audit is not valid, its first such cell.
pub fn flawed_cells(result: &RunResult) -> Vec<&Cell> {
    let mut seen = IndexSet::new();
    let flawed = result
        .cells
        .iter()
        .filter(|cell| cell.audit.status > AuditStatus::Valid);
    flawed
        .filter(|cell| seen.insert((&cell.strategy, cell.audit.status.name())))
        .collect()
}

/// What is wrong with the data, or unknown about it; none if it is valid.
pub fn audit_finding(cell: &Cell) -> Option<String> {
    let audit = &cell.audit;
    let title = title(subject(&cell.strategy), &cell.settings);
    let broken = audit
        .tables
        .iter()
        .filter(|(_, table)| table.status == AuditStatus::Violated);
    let broken: Vec<_> = broken.map(|(name, _)| name).collect();
    let mut flaws = listed(&flaws(worst_audit(cell)));
    if !broken.is_empty() && !flaws.is_empty() {
        flaws += &format!(", in {}", listed(&broken));
    }
    if cell.trials.len() > 1 && !flaws.is_empty() {
        flaws.insert_str(0, "in its worst trial, ");
    }
    let broke = if cell.info.is_control() {
        "broke the data, as expected"
    } else if cell.info.is_unsafe {
        "broke the data, as an unsafe strategy may"
    } else {
        "BROKE THE DATA"
    };
    Some(match audit.status {
        AuditStatus::Unchecked | AuditStatus::Valid => return None,
        AuditStatus::Unknown => {
            format!(
                "{title} could not be audited: {}.",
                audit.obstacle().unwrap_or("no cause is known")
            )
        }
        AuditStatus::Violated if audit.blames_store() => format!(
            "THE STORE LOST DATA in a trial of {}{}. It restarted, failed over or evicted \
             records or locks, so this says nothing of the strategy.",
            cell.title(),
            if flaws.is_empty() {
                flaws
            } else {
                format!(" ({flaws})")
            }
        ),
        AuditStatus::Violated if flaws.is_empty() => {
            format!("{title} {broke}; shard 0 has the details.")
        }
        AuditStatus::Violated => format!("{title} {broke}: {flaws}."),
    })
}

/// Each trial has data of its own, so a sum over trials could have more wrong keys than there are.
fn worst_audit(cell: &Cell) -> &Audit {
    let audits = cell.trials.iter().map(|trial| &trial.audit);
    let alike = audits.filter(|it| it.status == cell.audit.status && it.cause == cell.audit.cause);
    alike
        .rev()
        .max_by_key(|it| (flaws(it).len(), it.lost_updates))
        .unwrap_or(&cell.audit)
}

pub fn flaws(audit: &Audit) -> Vec<String> {
    let twice = audit.ticks.unwrap_or_default().run_twice;
    // The audit covers the warm-up too, so a count could pass the commits that the page shows.
    let lost = match ratio(audit.lost_updates, audit.acknowledged_writes) {
        Some(share @ 0.01..) => format!("{} of the acknowledged writes lost", percent(share)),
        _ => format!("{} lost", counted(audit.lost_updates, "acknowledged write")),
    };
    let flaws = [
        (twice, format!("{} run twice", counted(twice, "tick"))),
        (audit.lost_updates, lost),
        (
            audit.extra_writes,
            format!(
                "{} more than were acknowledged",
                counted(audit.extra_writes, "write")
            ),
        ),
        (
            audit.oversold,
            format!("{} oversold", counted(audit.oversold, "unit")),
        ),
        (
            audit.wrong_keys,
            format!("{} wrong", counted(audit.wrong_keys, "key")),
        ),
        (
            audit.torn,
            format!("{} half written", counted(audit.torn, "operation")),
        ),
        (
            audit.impossible_reads,
            format!("{} stale or torn", counted(audit.impossible_reads, "read")),
        ),
        (
            audit.wrongly_rejected,
            format!(
                "{} rejected while stock remained",
                counted(audit.wrongly_rejected, "operation")
            ),
        ),
        (
            audit.total_drift,
            format!("the total off by {}", grouped(audit.total_drift as f64)),
        ),
    ];
    flaws
        .into_iter()
        .filter_map(|(count, flaw)| (count > 0).then_some(flaw))
        .chain(super::checks::flaws(audit))
        .collect()
}

pub fn evidence(result: &RunResult, cell: &Cell) -> Vec<String> {
    let audit = worst_audit(cell);
    [
        holders(audit),
        super::checks::evidence(result, &cell.strategy, audit),
    ]
    .concat()
}

/// A line for each of two holders, of which the later wrote over the earlier; none without evidence.
fn holders(audit: &Audit) -> Vec<String> {
    let tables = audit
        .tables
        .iter()
        .map(|(name, table)| (format!("{name} "), table));
    let mut all = tables.chain([(String::new(), audit)]);
    let Some((table, evidence)) =
        all.find_map(|(name, audit)| Some((name, audit.evidence.first()?)))
    else {
        return Vec::new();
    };
    let [earlier, later] = evidence.holders.map(|holder| {
        format!(
            "{table}key {}: client {} read version {} at {:.3}ms, and wrote {} at {:.3}ms",
            evidence.key,
            holder.client,
            holder.version_read,
            holder.read_at_ns as f64 / 1e6,
            holder.version_read + 1,
            holder.acknowledged_at_ns as f64 / 1e6,
        )
    });
    vec![earlier, later + "; one of the two writes was lost"]
}

/// What struck and when, and then what it cost each strategy. Empty without faults.
pub fn faults(result: &RunResult) -> Vec<String> {
    let struck = result.workload.fault.iter().map(describe_fault);
    let is_run = result.cells[0].settings.is_empty() && !result.workload.fault.is_empty();
    struck
        .chain(result.cells.iter().filter(|_| is_run).map(cost_of_faults))
        .collect()
}

fn describe_fault(fault: &Fault) -> String {
    let holders = fault
        .in_holder()
        .map(|(share, _)| format!("In {} of the operations, the holder", percent(share)))
        .unwrap_or_default();
    let server = fault
        .in_server()
        .map(|(_, outage)| format!("{} into each trial's window, {}", outage.at, outage.server))
        .unwrap_or_default();
    match fault {
        Fault::Pause {
            length,
            before: PausePoint::Commit,
            ..
        } => format!("{holders} stalled for {length} before its write."),
        Fault::Pause {
            length,
            before: PausePoint::Release,
            ..
        } => format!("{holders} stalled for {length} before its release."),
        Fault::Crash { silent: true, .. } => {
            format!("{holders} died, with its connections left open.")
        }
        Fault::Crash { silent: false, .. } => format!("{holders} died without releasing."),
        Fault::Disconnect { .. } => format!("{holders} lost its lock's connection."),
        Fault::Freeze(outage) => format!(
            "{server} was frozen for {}.",
            outage.length.unwrap_or_default()
        ),
        Fault::Restart(outage) => format!(
            "{server} was killed, and started again after {}.",
            outage.length.unwrap_or_default()
        ),
        Fault::Failover(_) => {
            format!("{server} lost its primary, so that another node had to take over.")
        }
    }
}

/// The longest time without a commit; none if it was too short to be measured.
pub fn longest_gap(cell: &Cell) -> Option<String> {
    let gaps = cell.trials.iter().map(|trial| trial.longest_stall_s);
    let longest = gaps.fold(0.0, f64::max);
    (longest > 0.0).then(|| time(longest * 1e6))
}

fn cost_of_faults(cell: &Cell) -> String {
    let outcomes = &cell.counts.outcomes;
    let gap = longest_gap(cell).map(|gap| format!(", the longest time without a commit was {gap}"));
    let data = match cell.audit.status {
        AuditStatus::Unchecked if outcomes.committed > 0 => "nothing checked the data",
        AuditStatus::Unchecked => "nothing was committed",
        AuditStatus::Valid => "the data stayed right",
        AuditStatus::Unknown => "the data could not be audited",
        AuditStatus::Violated => "the data was broken",
    };
    let name = subject(&cell.strategy);
    if cell.audit.ticks.is_some() {
        return format!("{name} {}, and {data}.", figures(cell));
    }
    format!(
        "{name}: {} of {} were unsuccessful{}, and {data}.",
        grouped(outcomes.unsuccessful() as f64),
        counted(outcomes.offered, "operation"),
        gap.unwrap_or_default()
    )
}
