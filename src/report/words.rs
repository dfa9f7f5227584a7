//! Wording that the terminal and the page share.

use crate::audit::{Audit, Evidence, Holder, Verdict};
use crate::metrics::Outcomes;
use crate::results::figures::{counted, grouped, listed, number, percent, time};
use crate::results::{Cell, Range, RunResult, ServerRecord};

/// A latency of these operations, marked if it is only a floor.
pub fn latency(cell: &Cell, outcomes: &Outcomes, micros: Option<f64>) -> String {
    floor(micros.is_some_and(|micros| cell.is_floor(outcomes, micros)), time(micros))
}

pub fn p99(cell: &Cell) -> String {
    floor(cell.p99_is_floor(), time(cell.p99_us.estimate))
}

pub fn floor(is_floor: bool, figure: String) -> String {
    if is_floor { format!("≥{figure}") } else { figure }
}

pub fn margin(range: &Range) -> String {
    range
        .relative_margin()
        .map_or("-".into(), |margin| if margin < 0.001 { "±0.1%".into() } else { format!("±{}", percent(margin)) })
}

/// The load, the trials and the seed.
pub fn conditions(result: &RunResult) -> String {
    let (workload, load) = (&result.workload, &result.workload.load);
    let varied: Vec<_> = result.cells[0].settings.keys().map(String::as_str).collect();
    let pace = match (workload.job_period(), load.rate) {
        (Some(every), _) => format!("a tick every {every}"),
        _ if varied.contains(&"load.rate") => "open loop".into(),
        (None, Some(rate)) => format!("{} arrivals a second", number(rate)),
        (None, None) => "closed loop".into(),
    };
    let varied = if varied.is_empty() { String::new() } else { format!("; varying {}", listed(&varied)) };
    let (clients, keys, trials) = (
        counted(load.clients.into(), "client"),
        counted(workload.keys.count.into(), "key"),
        counted(load.trials.into(), "trial"),
    );
    format!(
        "{} store, {keys}, {clients}, {pace}, {trials} of {}, seed {}{varied}",
        workload.store.kind, load.duration, workload.seed
    )
}

pub fn server(server: &ServerRecord) -> String {
    let place = server.address.as_ref().map_or("throw-away".into(), |address| format!("at {address}"));
    let nodes = if server.nodes > 1 { format!(", {} nodes", server.nodes) } else { String::new() };
    format!("{} {} ({place}{nodes}{})", server.name, server.version, if server.tls { ", TLS" } else { "" })
}

/// What is wrong with the data, or unknown about it; none if it is valid.
pub fn audit_finding(cell: &Cell) -> Option<String> {
    let audit = &cell.audit;
    let expected = if cell.entry.is_unsafe { "broke the data, as an unsafe strategy may" } else { "BROKE THE DATA" };
    match audit.verdict {
        Verdict::Valid => None,
        Verdict::Unknown => Some(format!(
            "{} could not be audited: {}.",
            cell.title(),
            audit.cause.as_deref().unwrap_or("no cause is known")
        )),
        Verdict::Violated => Some(format!("{} {expected}: {}.", cell.title(), listed(&flaws(audit)))),
    }
}

fn flaws(audit: &Audit) -> Vec<String> {
    let writes = grouped(audit.acknowledged_writes as f64);
    let twice = audit.ticks.unwrap_or_default().run_twice;
    [
        (twice, format!("{} run twice", counted(twice, "tick"))),
        (audit.lost_updates, format!("{} of {writes} acknowledged writes lost", grouped(audit.lost_updates as f64))),
        (audit.oversold, format!("{} oversold", counted(audit.oversold, "unit"))),
        (audit.wrong_keys, format!("{} wrong", counted(audit.wrong_keys, "key"))),
        (audit.total_drift, format!("the total off by {}", grouped(audit.total_drift as f64))),
    ]
    .into_iter()
    .filter_map(|(count, flaw)| (count > 0).then_some(flaw))
    .collect()
}

/// A line for each of the two holders.
pub fn evidence(evidence: &Evidence) -> [String; 2] {
    evidence.holders.map(|Holder { client, version_read, read_at_ns, acknowledged_at_ns, .. }| {
        let [read, wrote] = [read_at_ns, acknowledged_at_ns].map(|at| at as f64 / 1e6);
        format!(
            "key {}: client {client} read version {version_read} at {read:.3}ms, and wrote {} at {wrote:.3}ms",
            evidence.key,
            version_read + 1
        )
    })
}
