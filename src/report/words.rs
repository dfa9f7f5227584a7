//! Wording that the terminal and the page share.

use indexmap::{IndexMap, IndexSet};

use crate::analysis::crossovers;
use crate::audit::{Audit, AuditStatus, Evidence, Holder};
use crate::metrics::Outcomes;
use crate::results::figures::{counted, grouped, listed, number, percent, some_of, time};
use crate::results::{
    Capacity, Cell, Range, RunResult, Scalability, ServerRecord, Verdict, describe,
};

/// A latency of these operations, marked if it is only a floor.
pub fn latency(cell: &Cell, outcomes: &Outcomes, micros: Option<f64>) -> String {
    floor(
        micros.is_some_and(|micros| cell.is_floor(outcomes, micros)),
        time(micros),
    )
}

pub fn p99(cell: &Cell) -> String {
    floor(cell.p99_is_floor(), time(cell.p99_us.estimate))
}

pub fn floor(is_floor: bool, figure: String) -> String {
    if is_floor {
        format!("≥{figure}")
    } else {
        figure
    }
}

pub fn margin(range: &Range) -> String {
    range.relative_margin().map_or("-".into(), |margin| {
        if margin < 0.001 {
            "±0.1%".into()
        } else {
            format!("±{}", percent(margin))
        }
    })
}

/// The load, the trials and the seed.
pub fn conditions(result: &RunResult) -> String {
    let workload = &result.workload;
    let load = &result.workload.load;
    let varied: Vec<_> = result.cells[0]
        .settings
        .keys()
        .map(String::as_str)
        .collect();
    let pace = match (workload.job_period(), load.rate) {
        (Some(every), _) => format!("a tick every {every}"),
        _ if varied.contains(&"load.rate") => "open loop".into(),
        (None, Some(rate)) => format!("{} arrivals a second", number(rate)),
        (None, None) => "closed loop".into(),
    };
    let varied = if varied.is_empty() {
        String::new()
    } else {
        format!("; varying {}", listed(&varied))
    };
    let retaken = match result.retaken_rounds() {
        0 => String::new(),
        rounds => format!(
            " ({} run again, as other processes took the CPU)",
            counted(rounds, "round")
        ),
    };
    let clients = counted(load.clients.into(), "client")
        + &processes(result.environment.processes.unwrap_or(1));
    let keys = counted(workload.keys.count.into(), "key");
    let trials = counted(load.trials.into(), "trial");
    format!(
        "{} store, {keys}, {clients}, {pace}, {trials} of {}{retaken}, seed {}{varied}",
        workload.store.kind, load.duration, workload.seed
    )
}

pub fn processes(count: u32) -> String {
    if count > 1 {
        format!(" in {count} processes")
    } else {
        String::new()
    }
}

pub fn server(server: &ServerRecord) -> String {
    let place = server
        .address
        .as_ref()
        .map_or("throw-away".into(), |address| format!("at {address}"));
    let nodes = if server.nodes > 1 {
        format!(", {} nodes", server.nodes)
    } else {
        String::new()
    };
    format!(
        "{} {} ({place}{nodes}{})",
        server.name,
        server.version,
        if server.tls { ", TLS" } else { "" }
    )
}

/// What is wrong with the data, or unknown about it; none if it is valid.
pub fn audit_finding(cell: &Cell) -> Option<String> {
    let audit = &cell.audit;
    let expected = if cell.info.is_unsafe {
        "broke the data, as an unsafe strategy may"
    } else {
        "BROKE THE DATA"
    };
    match audit.status {
        AuditStatus::Valid => None,
        AuditStatus::Unknown => Some(format!(
            "{} could not be audited: {}.",
            cell.title(),
            audit.cause.as_deref().unwrap_or("no cause is known")
        )),
        AuditStatus::Violated if audit.blames_store() => {
            let flaws = Some(flaws(audit))
                .filter(|flaws| !flaws.is_empty())
                .map(|flaws| format!(" ({})", listed(&flaws)));
            Some(format!(
                "THE STORE LOST DATA while {} ran{}. It restarted, failed over or evicted the \
                 records, so this says nothing of the strategy.",
                cell.title(),
                flaws.unwrap_or_default()
            ))
        }
        AuditStatus::Violated if flaws(audit).is_empty() => Some(format!(
            "{} {expected}; shard 0 has the details.",
            cell.title()
        )),
        AuditStatus::Violated => Some(format!(
            "{} {expected}: {}.",
            cell.title(),
            listed(&flaws(audit))
        )),
    }
}

fn flaws(audit: &Audit) -> Vec<String> {
    let writes = grouped(audit.acknowledged_writes as f64);
    let twice = audit.ticks.unwrap_or_default().run_twice;
    [
        (twice, format!("{} run twice", counted(twice, "tick"))),
        (
            audit.lost_updates,
            format!(
                "{} of {writes} acknowledged writes lost",
                grouped(audit.lost_updates as f64)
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
            audit.total_drift,
            format!("the total off by {}", grouped(audit.total_drift as f64)),
        ),
    ]
    .into_iter()
    .filter_map(|(count, flaw)| (count > 0).then_some(flaw))
    .collect()
}

/// A line for each of the two holders.
pub fn evidence(evidence: &Evidence) -> [String; 2] {
    evidence.holders.map(
        |Holder {
             client,
             version_read,
             read_at_ns,
             acknowledged_at_ns,
             ..
         }| {
            let [read, wrote] = [read_at_ns, acknowledged_at_ns].map(|at| at as f64 / 1e6);
            format!(
                "key {}: client {client} read version {version_read} at {read:.3}ms, and wrote {} \
                 at {wrote:.3}ms",
                evidence.key,
                version_read + 1
            )
        },
    )
}

/// "best", "tie", or nothing.
pub fn standing(verdict: &Verdict, strategy: &str) -> &'static str {
    let leads = verdict.recommended.as_deref() == Some(strategy);
    match (leads, verdict.tied_with.iter().any(|tied| tied == strategy)) {
        (true, _) if verdict.tied_with.is_empty() => "best",
        (true, _) | (_, true) => "tie",
        _ => "",
    }
}

/// The answer: for a sweep, where the winner changes and what the winners' users must know.
pub fn verdict(result: &RunResult) -> Vec<String> {
    let mut sentences = crossovers(result);
    if sentences.is_empty() {
        return result
            .verdicts
            .iter()
            .map(|verdict| verdict.reason.clone())
            .collect();
    }
    if result
        .verdicts
        .iter()
        .any(|verdict| verdict.recommended.is_some() && !verdict.proven)
    {
        sentences.push("One trial leaves this unproven.".into());
    }
    let missed: Vec<_> = result
        .verdicts
        .iter()
        .filter(|verdict| verdict.meets_slo == Some(false))
        .map(|verdict| describe(&verdict.settings))
        .collect();
    sentences.extend(
        (!missed.is_empty()).then(|| format!("The leader misses the SLO at {}.", some_of(missed))),
    );
    let winners: IndexSet<_> = result
        .verdicts
        .iter()
        .filter_map(|verdict| verdict.recommended.as_ref())
        .collect();
    for winner in winners {
        let cell = result
            .cells
            .iter()
            .find(|cell| cell.strategy == *winner && !cell.info.caveats.is_empty());
        sentences.extend(
            cell.map(|cell| format!("Caveat of {winner}: {}", cell.info.caveats.join(" "))),
        );
    }
    sentences
}

/// What limits the strategy, and whether the search had to run probes again.
pub fn capacity_evidence(capacity: &Capacity) -> String {
    let overturned = match capacity.overturned_probes {
        0 => String::new(),
        count => format!(
            " {} missed the SLO, but met it when run again.",
            counted(count.into(), "probe")
        ),
    };
    format!("{}: {}{overturned}", capacity.strategy, capacity.evidence)
}

pub const CAPACITY_HEADER: [&str; 7] = [
    "strategy",
    "arrivals/s",
    "95%",
    "p99 there",
    "headroom",
    "bottleneck",
    "audit",
];

pub fn capacity_row(result: &RunResult, capacity: &Capacity) -> [String; 7] {
    let cells = || {
        result
            .cells
            .iter()
            .filter(|cell| cell.strategy == capacity.strategy)
    };
    let rate = &capacity.rate;
    [
        capacity.strategy.clone(),
        floor(capacity.is_floor, number(rate.estimate)),
        rate.low.map_or("-".into(), |low| {
            format!("{} to {}", number(low), number(rate.high))
        }),
        cells()
            .find(|cell| cell.terms.rate == rate.estimate)
            .map_or("-".into(), p99),
        capacity.headroom.map_or("-".into(), |times| {
            floor(capacity.is_floor, format!("{}x", number(times)))
        }),
        capacity.bottleneck.clone(),
        cells()
            .map(|cell| cell.audit.status)
            .max()
            .unwrap_or_default()
            .name()
            .into(),
    ]
}

pub fn fit(law: &Scalability) -> String {
    let whose = law.strategy.iter().map(|strategy| {
        if law.settings.is_empty() {
            format!("{strategy}: ")
        } else {
            format!("{strategy} ({}): ", describe(&law.settings))
        }
    });
    let r_squared = law
        .r_squared
        .map(|r_squared| format!("R² {r_squared:.3}, "))
        .unwrap_or_default();
    let quality = format!("{r_squared}typical error {}", percent(law.relative_error));
    let outlook = match (law.fits_well, law.peak_load) {
        (false, _) => format!(
            "The fit is poor or rests on too few loads ({quality}), so it predicts nothing."
        ),
        (true, None) => {
            format!("The law fits well ({quality}), and has no peak within reach of these loads.")
        }
        (true, Some(load)) => {
            let beyond = if law.points.iter().all(|[measured, _]| *measured < load) {
                ", beyond what was measured"
            } else {
                ""
            };
            format!(
                "The law fits well ({quality}), and peaks at {} a second with a load of \
                 {}{beyond}.",
                number(law.peak_throughput),
                number(load)
            )
        }
    };
    format!(
        "{}contention α {:.5}, coherency β {:.7}, γ {:.3} a second for a load of one. {outlook}",
        String::from_iter(whose),
        law.alpha,
        law.beta,
        law.gamma
    )
}

/// One line for each kind of warning: the first cell's message, and which cells it holds for.
pub fn warnings(result: &RunResult) -> Vec<String> {
    let mut kinds: IndexMap<&str, (&str, Vec<String>)> = IndexMap::new();
    // A search passes through rates far from the answer, whose warnings would only distract.
    let is_near = |cell: &&Cell| {
        let limit = result
            .capacity
            .iter()
            .find(|capacity| capacity.strategy == cell.strategy)
            .and_then(|capacity| capacity.rate.estimate);
        limit.is_none_or(|limit| limit == 0.0 || cell.terms.rate == Some(limit))
    };
    let cells: Vec<_> = result.cells.iter().filter(is_near).collect();
    for cell in &cells {
        for warning in &cell.warnings {
            kinds
                .entry(&warning.code)
                .or_insert((&warning.message, Vec::new()))
                .1
                .push(cell.title());
        }
    }
    let line = |(code, (message, titles)): (&str, (&str, Vec<String>))| {
        let scope = if titles.len() == cells.len() && titles.len() > 1 {
            "all".into()
        } else {
            some_of(titles)
        };
        format!("{code}, for {scope}: {message}")
    };
    let of_servers = result
        .environment
        .servers
        .iter()
        .flat_map(|server| &server.warnings);
    of_servers
        .map(|warning| format!("{}: {}", warning.code, warning.message))
        .chain(kinds.into_iter().map(line))
        .collect()
}

/// For each strategy whose audit is not valid, its first such cell.
pub fn flawed_cells(result: &RunResult) -> Vec<&Cell> {
    let mut seen = IndexSet::new();
    result
        .cells
        .iter()
        .filter(|cell| {
            cell.audit.status != AuditStatus::Valid
                && seen.insert((&cell.strategy, cell.audit.status.name()))
        })
        .collect()
}

pub fn partial(result: &RunResult) -> Option<String> {
    let cause = result.stopped_by.as_deref().unwrap_or("cause unknown");
    let cut = result
        .partial
        .then(|| format!("PARTIAL: the run was cut short ({cause})."));
    let share = result.environment.shard.as_ref().map(|shard| {
        format!(
            "SHARD {}: these figures are only its share of the run. `lockbench merge` gives the \
             whole.",
            shard.index
        )
    });
    cut.into_iter()
        .chain(share)
        .reduce(|first, second| format!("{first} {second}"))
}

/// The answer in a few words.
pub fn headline(result: &RunResult) -> String {
    let clear = result
        .verdicts
        .iter()
        .filter(|verdict| verdict.tied_with.is_empty());
    let clear: IndexSet<_> = clear
        .filter_map(|verdict| verdict.recommended.clone())
        .collect();
    let leading = |verdict: &Verdict| {
        verdict
            .recommended
            .iter()
            .chain(&verdict.tied_with)
            .cloned()
            .collect::<Vec<_>>()
    };
    let all_lead = |label: &String| {
        result
            .verdicts
            .iter()
            .all(|verdict| leading(verdict).contains(label))
    };
    match (&result.verdicts[..], Vec::from_iter(clear).as_slice()) {
        (verdicts, _) if verdicts.iter().all(|verdict| verdict.recommended.is_none()) => {
            "No strategy can be recommended".into()
        }
        ([only], _) if only.meets_slo == Some(false) => {
            format!("{} leads, but misses the SLO", leading(only)[0])
        }
        ([only], []) => format!("A tie: {}", some_of(leading(only))),
        (verdicts, [winner])
            if all_lead(winner) && verdicts.iter().all(|verdict| verdict.proven) =>
        {
            format!("Take {winner}")
        }
        (_, [winner]) if all_lead(winner) => format!("{winner} leads, unproven"),
        (_, []) => "No clear winner at any point".into(),
        (_, winners) => format!("It depends: {}", winners.join(", then ")),
    }
}
