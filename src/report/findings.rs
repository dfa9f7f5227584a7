//! What was wrong with the data, and what a run's faults did.

use indexmap::IndexSet;
use serde::Serialize;

use super::checks;
use super::verdict::phrases::{excluded, figures};
use super::words::subject;
use crate::analysis::ranking::Exclusion;
use crate::audit::{Audit, AuditStatus, Holder};
use crate::metrics::ratio;
use crate::results::figures::{counted, grouped, listed, percent, time};
use crate::results::{Cell, RunResult, Survival, title};
use crate::workload::{Fault, Outage, PausePoint};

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
        has_broken_check: !checks::flaws(&cell.audit).is_empty(),
    };
    let mut told = IndexSet::new();
    if !result.is_verification() {
        let cells = result.cells.iter();
        let firsts = cells.filter(|cell| told.insert((&cell.strategy, cell.audit.status.name())));
        let found = firsts.filter_map(|cell| {
            let text = audit_finding(cell)?;
            Some(breakage(cell, text, cell.info.is_unsafe, None))
        });
        return found.collect();
    }
    let rows = result.safety.iter();
    let found = rows
        .filter(|row| row.verdict == Survival::Violated)
        .filter(|row| row.search.is_none() && row.cut_off.is_none())
        .filter_map(|row| {
            let cell = result.cell_under(&row.strategy, row.hazard)?;
            let audit = worst_audit(cell);
            // The evidence has the rows of every broken check, so each is named.
            let all = flaws(audit);
            let named = all.iter().take(audit.broken_checks().count().max(1));
            let found = (!all.is_empty()).then(|| listed(&Vec::from_iter(named)));
            let flaw = row.note.clone().or(found)?;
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
    let tables = audit.tables.iter();
    let broken = tables.filter(|(_, table)| table.status == AuditStatus::Violated);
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
        AuditStatus::Unknown => format!("{title} {}.", excluded(cell, Exclusion::NotAudited)),
        AuditStatus::Violated if audit.blames_store() => format!(
            "THE STORE LOST DATA in a trial of {}{}. It restarted, failed over or evicted \
             records or locks, so this says nothing of the strategy.",
            cell.title(),
            String::from_iter((!flaws.is_empty()).then(|| format!(" ({flaws})")))
        ),
        AuditStatus::Violated if flaws.is_empty() => {
            format!("{title} {broke}; shard 0 has the details.")
        }
        AuditStatus::Violated => format!("{title} {broke}: {flaws}."),
    })
}

/// Each trial has data of its own, so a sum over trials could have more wrong keys than there are.
fn worst_audit(cell: &Cell) -> &Audit {
    let audits = cell.trials.iter().rev().map(|trial| &trial.audit);
    let alike =
        audits.filter(|audit| audit.status == cell.audit.status && audit.cause == cell.audit.cause);
    let worst = alike.max_by_key(|audit| (flaws(audit).len(), audit.lost_updates));
    worst.unwrap_or(&cell.audit)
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
    let (rejected, drift) = (audit.wrongly_rejected, grouped(audit.total_drift as f64));
    let flaws = [
        some(twice, "tick", "run twice"),
        (audit.lost_updates > 0).then_some(lost),
        some(audit.extra_writes, "write", "more than were acknowledged"),
        some(audit.oversold, "unit", "oversold"),
        some(audit.wrong_keys, "key", "wrong"),
        some(audit.torn, "operation", "half written"),
        some(audit.impossible_reads, "read", "stale or torn"),
        some(rejected, "operation", "rejected while stock remained"),
        (audit.total_drift > 0).then(|| format!("the total off by {drift}")),
    ];
    Vec::from_iter(flaws.into_iter().flatten().chain(checks::flaws(audit)))
}

fn evidence(result: &RunResult, cell: &Cell) -> Vec<String> {
    let audit = worst_audit(cell);
    let checks = checks::evidence(result, &cell.strategy, audit);
    [timeline(audit).unwrap_or_default(), checks].concat()
}

/// A bar for each of two holders, from its read to its write. The later wrote over the earlier.
fn timeline(audit: &Audit) -> Option<Vec<String>> {
    let tables = audit.tables.iter();
    let tables = tables.map(|(name, table)| (format!(" of {name}"), table));
    let mut all = tables.chain([(String::new(), audit)]);
    let (table, evidence) = all.find_map(|(name, audit)| Some((name, audit.evidence.first()?)))?;
    let [earlier, later] = evidence.holders;
    let start = earlier.read_at_ns.min(later.read_at_ns);
    let length = (earlier.acknowledged_at_ns.max(later.acknowledged_at_ns) - start).max(1);
    let column = |at: u64| ((at - start) * (BAR_COLUMNS - 2) / length) as usize;
    let bar = |holder: Holder, fate: &str| {
        let (client, read) = (holder.client, holder.version_read);
        let (from, wrote) = (column(holder.read_at_ns), read + 1);
        let held = "=".repeat(column(holder.acknowledged_at_ns).saturating_sub(from));
        let (bar, width) = (format!("{:from$}|{held}|", ""), BAR_COLUMNS as usize);
        format!("client {client:<3} {bar:width$} read v{read}, wrote v{wrote}{fate}")
    };
    let (span, key) = (time(length as f64 / 1e3), evidence.key);
    let lead = format!("Within {span}, two clients changed key {key}{table}:");
    Some(vec![lead, bar(earlier, ": lost"), bar(later, "")])
}

/// What struck and when, and then what it cost each strategy. Empty without faults.
pub fn faults(result: &RunResult) -> Vec<String> {
    if result.workload.fault.is_empty() || result.is_verification() {
        return Vec::new();
    }
    let struck = result.workload.fault.iter().map(describe_fault);
    let cells = result.cells.iter().filter(|cell| cell.settings.is_empty());
    struck.chain(cells.map(cost_of_faults)).collect()
}

fn describe_fault(fault: &Fault) -> String {
    let share = percent(fault.in_holder().map(|(share, _)| share));
    let holders = format!("In {share} of the operations, the holder");
    let server =
        |outage: &Outage| format!("{} into each trial's window, {}", outage.at, outage.server);
    let length = |outage: &Outage| outage.length.unwrap_or_default();
    match fault {
        Fault::Pause { length, before, .. } => {
            let is_write = *before == PausePoint::Commit;
            let step = if is_write { "write" } else { "release" };
            format!("{holders} stalled for {length} before its {step}.")
        }
        Fault::Crash { silent: true, .. } => {
            format!("{holders} died, with its connections left open.")
        }
        Fault::Crash { silent: false, .. } => format!("{holders} died without releasing."),
        Fault::Disconnect { .. } => format!("{holders} lost its lock's connection."),
        Fault::Freeze(outage) => format!("{} was frozen for {}.", server(outage), length(outage)),
        Fault::Restart(outage) => {
            server(outage) + &format!(" was killed, and started again after {}.", length(outage))
        }
        Fault::Failover(outage) => {
            server(outage) + " lost its primary, so that another node had to take over."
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
    let recovery = match &*super::tables::recovery(cell) {
        "-" => String::new(),
        "never" => " It never recovered its throughput.".into(),
        after => format!(" It recovered its throughput after {after}."),
    };
    let name = subject(&cell.strategy);
    if cell.audit.ticks.is_some() {
        return format!("{name} {}, and {data}.", figures(cell));
    }
    format!(
        "{name}: {} of {} were unsuccessful{}, and {data}.{recovery}",
        grouped(outcomes.unsuccessful() as f64),
        counted(outcomes.offered, "operation"),
        gap.unwrap_or_default()
    )
}
