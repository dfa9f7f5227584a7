//! What was wrong with the data, and what a run's faults did.

use indexmap::IndexSet;
use serde::Serialize;

use super::verdict::phrases::figures;
use super::words::subject;
use crate::audit::{Audit, AuditStatus, Holder};
use crate::metrics::ratio;
use crate::results::figures::{counted, grouped, listed, percent, time};
use crate::results::{Cell, RunResult, Survival, title};
use crate::workload::{Fault, PausePoint};

const BAR_COLUMNS: u64 = 28;

/// Data that a strategy broke, or that could not be audited.
#[derive(Serialize)]
pub struct Breakage {
    pub text: String,
    pub evidence: Vec<String>,
    /// The command that repeats it.
    pub command: Option<String>,
    /// Whether the workload says that it may happen.
    pub is_expected: bool,
    pub is_control: bool,
    pub has_broken_check: bool,
}

/// One for each strategy; in `verify`, one for each hazard unless the strategy is marked unsafe.
pub fn breakages(result: &RunResult) -> Vec<Breakage> {
    let breakage = |cell: &Cell, text, is_expected, command| Breakage {
        text,
        evidence: evidence(result, cell),
        command,
        is_expected,
        is_control: cell.info.is_control(),
        has_broken_check: !super::checks::flaws(&cell.audit).is_empty(),
    };
    let mut told = IndexSet::new();
    if !result.is_verification() {
        let cells = result.cells.iter();
        let firsts = cells.filter(|cell| told.insert((&cell.strategy, cell.audit.status.name())));
        let found = firsts.filter_map(|cell| {
            Some(breakage(
                cell,
                audit_finding(cell)?,
                cell.info.is_unsafe,
                None,
            ))
        });
        return found.collect();
    }
    let rows = result
        .safety
        .iter()
        .filter(|row| row.verdict == Survival::Violated);
    let found = rows
        .filter(|row| row.search.is_none() && row.cut_off.is_none())
        .filter_map(|row| {
            let cell = result.cell_under(&row.strategy, row.hazard)?;
            let flaw = row.note.clone().or(flaws(&cell.audit).into_iter().next())?;
            let text = format!("{} under {}: {flaw}.", subject(&row.strategy), row.hazard);
            let is_news = !cell.info.is_unsafe || told.insert((&row.strategy, ""));
            is_news.then(|| breakage(cell, text, row.accepted, row.command.clone()))
        });
    found.collect()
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

fn flaws(audit: &Audit) -> Vec<String> {
    let twice = audit.ticks.unwrap_or_default().run_twice;
    // The audit covers the warm-up too, so a count could pass the commits that the page shows.
    let lost = match ratio(audit.lost_updates, audit.acknowledged_writes) {
        Some(share @ 0.01..) => format!("{} of the acknowledged writes lost", percent(share)),
        _ => format!("{} lost", counted(audit.lost_updates, "acknowledged write")),
    };
    let some =
        |count: u64, noun, what| (count > 0).then(|| format!("{} {what}", counted(count, noun)));
    let drift = grouped(audit.total_drift as f64);
    let flaws = [
        some(twice, "tick", "run twice"),
        (audit.lost_updates > 0).then_some(lost),
        some(audit.extra_writes, "write", "more than were acknowledged"),
        some(audit.oversold, "unit", "oversold"),
        some(audit.wrong_keys, "key", "wrong"),
        some(audit.torn, "operation", "half written"),
        some(audit.impossible_reads, "read", "stale or torn"),
        some(
            audit.wrongly_rejected,
            "operation",
            "rejected while stock remained",
        ),
        (audit.total_drift > 0).then(|| format!("the total off by {drift}")),
    ];
    flaws
        .into_iter()
        .flatten()
        .chain(super::checks::flaws(audit))
        .collect()
}

fn evidence(result: &RunResult, cell: &Cell) -> Vec<String> {
    let audit = worst_audit(cell);
    let checks = super::checks::evidence(result, &cell.strategy, audit);
    [timeline(audit).unwrap_or_default(), checks].concat()
}

/// A bar for each of two holders, from its read to its write. The later wrote over the earlier.
fn timeline(audit: &Audit) -> Option<Vec<String>> {
    let tables = audit
        .tables
        .iter()
        .map(|(name, table)| (format!(" of {name}"), table));
    let mut all = tables.chain([(String::new(), audit)]);
    let (table, evidence) = all.find_map(|(name, audit)| Some((name, audit.evidence.first()?)))?;
    let [earlier, later] = evidence.holders;
    let start = earlier.read_at_ns.min(later.read_at_ns);
    let length = (earlier.acknowledged_at_ns.max(later.acknowledged_at_ns) - start).max(1);
    let column = |at: u64| ((at - start) * (BAR_COLUMNS - 2) / length) as usize;
    let bar = |holder: Holder, fate: &str| {
        let (client, version, from) = (
            holder.client,
            holder.version_read,
            column(holder.read_at_ns),
        );
        let held = "=".repeat(column(holder.acknowledged_at_ns).saturating_sub(from));
        let (bar, width) = (format!("{:from$}|{held}|", ""), BAR_COLUMNS as usize);
        format!(
            "client {client:<3} {bar:width$} read v{version}, wrote v{}{fate}",
            version + 1
        )
    };
    let lead = format!(
        "Within {}, two clients changed key {}{table}:",
        time(length as f64 / 1e3),
        evidence.key
    );
    Some(vec![lead, bar(earlier, ": lost"), bar(later, "")])
}

/// What struck and when, and then what it cost each strategy. Empty without faults.
pub fn faults(result: &RunResult) -> Vec<String> {
    let struck = result.workload.fault.iter().map(describe_fault);
    let has_faults = !result.workload.fault.is_empty();
    let cells = result
        .cells
        .iter()
        .filter(|cell| has_faults && cell.settings.is_empty());
    let all = struck.chain(cells.map(cost_of_faults));
    all.filter(|_| !result.is_verification()).collect()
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
    let length = fault
        .in_server()
        .and_then(|(_, outage)| outage.length)
        .unwrap_or_default();
    match fault {
        Fault::Pause { length, before, .. } => {
            let step = if *before == PausePoint::Commit {
                "write"
            } else {
                "release"
            };
            format!("{holders} stalled for {length} before its {step}.")
        }
        Fault::Crash { silent: true, .. } => {
            format!("{holders} died, with its connections left open.")
        }
        Fault::Crash { silent: false, .. } => format!("{holders} died without releasing."),
        Fault::Disconnect { .. } => format!("{holders} lost its lock's connection."),
        Fault::Freeze(_) => format!("{server} was frozen for {length}."),
        Fault::Restart(_) => format!("{server} was killed, and started again after {length}."),
        Fault::Failover(_) => {
            format!("{server} lost its primary, so that another node had to take over.")
        }
    }
}

/// The longest time without a commit; none if it was too short to be measured.
pub fn longest_stall_us(cell: &Cell) -> Option<f64> {
    let gaps = cell.trials.iter().map(|trial| trial.longest_stall_s);
    let longest = gaps.fold(0.0, f64::max);
    (longest > 0.0).then_some(longest * 1e6)
}

fn cost_of_faults(cell: &Cell) -> String {
    let outcomes = &cell.counts.outcomes;
    let gap = longest_stall_us(cell)
        .map(|micros| format!(", the longest time without a commit was {}", time(micros)));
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
