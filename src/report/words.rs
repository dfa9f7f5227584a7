//! Wording that the terminal and the page share.

use crate::analysis::ranking::sort_best_first;
use crate::metrics::{OperationTally, Outcomes};
use crate::model::{Joined, SloStatus};
use crate::results::figures::{counted, grouped, listed, number, percent, roughly, time};
use crate::results::{Capacity, Cell, Range, RunResult, Scalability, ServerRecord, Verdict, title};
use crate::workload::TraceRecord;

/// A latency of these operations, marked if it is only a floor.
pub fn latency(cell: &Cell, outcomes: &Outcomes, micros: Option<f64>) -> String {
    floor(
        micros.is_some_and(|micros| cell.is_floor(outcomes, micros)),
        time(micros),
    )
}

/// A strategy at the start of a sentence. "none broke the data" would read as good news.
pub fn subject(label: &str) -> &str {
    if label == "none" {
        "The control with no lock"
    } else {
        label
    }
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

/// "1,478  ±11%", padded so that the figures of a column line up.
pub fn with_margin(figure: String, range: &Range) -> String {
    match range.relative_margin() {
        Some(margin) => format!("{figure} {:>5}", format!("±{}", percent(margin.max(0.001)))),
        None => figure,
    }
}

/// A row for each operation of each cell; none if there is only one kind of operation.
pub fn operations_table(cells: &[&Cell]) -> Option<(Vec<&'static str>, Vec<Vec<String>>)> {
    let has_slo = cells
        .iter()
        .any(|cell| !cell.terms.operation_slos.is_empty());
    let mut header = vec!["strategy", "operation", "offered", "success", "p50", "p99"];
    header.extend(has_slo.then_some("own SLO"));
    let mut rows = Vec::new();
    for cell in cells
        .iter()
        .filter(|cell| cell.profile.operations.len() > 1)
    {
        for (name, operation) in &cell.profile.operations {
            let outcomes = &operation.tally.outcomes;
            let spread = &operation.tally.latency_us;
            let mut row = vec![
                cell.title(),
                name.clone(),
                grouped(outcomes.offered as f64),
                percent(outcomes.success()),
            ];
            row.extend([spread.p50, spread.p99].map(|micros| latency(cell, outcomes, micros)));
            row.extend(has_slo.then(|| operation.slo.map_or("-", SloStatus::name).into()));
            rows.push(row);
        }
    }
    (!rows.is_empty()).then_some((header, rows))
}

/// The load, the trials and the seed.
pub fn conditions(result: &RunResult) -> String {
    let workload = &result.workload;
    if result.cells.is_empty() {
        return format!(
            "{} store, your operations in pairs, a statement at a time",
            workload.store.kind
        );
    }
    if result.is_verification() {
        return format!(
            "{} store, your operations on a few keys, one short trial for each strategy and hazard",
            workload.store.kind
        );
    }
    let load = &result.workload.load;
    let varied: Vec<_> = result.cells[0]
        .settings
        .keys()
        .map(String::as_str)
        .collect();
    let pace = match (workload.job_period(), workload.rate()) {
        (Some(every), _) => format!("a tick every {every}"),
        _ if varied.contains(&"load.rate") || varied.contains(&"load.scale") => "open loop".into(),
        _ if !load.stage.is_empty() => format!(
            "{} of up to {} arrivals a second",
            counted(load.stage.len() as u64, "stage"),
            number(workload.peak_rate())
        ),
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
            " ({} run again, as something else took the CPU)",
            counted(rounds, "round")
        ),
    };
    let clients = counted(load.clients.into(), "client")
        + &processes(result.environment.processes.unwrap_or(1));
    let mut keys = counted(workload.key_count().into(), "key");
    if workload.table.len() > 1 {
        keys += &format!(" in {} tables", workload.table.len());
    }
    if !workload.has_trial_table() {
        keys = counted(
            workload.operation.len() as u64,
            if workload.has_requests() {
                "operation"
            } else {
                "script"
            },
        );
        keys.extend(
            workload
                .store
                .is_existing()
                .then_some(" on existing tables"),
        );
    }
    let trials = trials(result);
    format!(
        "{} store, {keys}, {clients}, {pace}, {trials} of {}{retaken}, seed {}{varied}",
        workload.store.kind, load.duration, workload.seed
    )
}

/// A row for each stage of each cell; none without stages.
pub fn stages_table(cells: &[&Cell]) -> Option<(Vec<&'static str>, Vec<Vec<String>>)> {
    let has_slo = cells.iter().any(|cell| cell.worst_slo().is_some());
    let mut header = vec![
        "strategy",
        "stage",
        "arrivals/s",
        "commits/s",
        "success",
        "p50",
        "p99",
    ];
    header.extend(has_slo.then_some("SLO"));
    header.push("");
    let mut rows = Vec::new();
    for cell in cells {
        for stage in &cell.stages {
            let OperationTally {
                outcomes,
                latency_us,
            } = &stage.tally.all;
            let seconds = cell
                .trials
                .iter()
                .map(|trial| (trial.measured_s - stage.start_s).clamp(0.0, stage.length_s));
            let arrivals = Some(outcomes.offered as f64 / seconds.sum::<f64>())
                .filter(|rate| rate.is_finite());
            let mut row = vec![
                cell.title(),
                stage.name.clone(),
                number(arrivals),
                number(stage.throughput.estimate),
                percent(outcomes.success()),
            ];
            row.extend(
                [latency_us.p50, latency_us.p99].map(|micros| latency(cell, outcomes, micros)),
            );
            row.extend(has_slo.then(|| stage.slo.map_or("-", SloStatus::name).into()));
            row.push(if stage.overloaded { "overloaded" } else { "" }.into());
            rows.push(row);
        }
    }
    (!rows.is_empty()).then_some((header, rows))
}

/// What was understood of a trace; none for a result that did not record that.
pub fn trace(trace: &TraceRecord) -> Option<String> {
    let shares = trace.hottest_keys.iter().zip(&trace.hottest_shares).take(3);
    let hottest: Vec<_> = shares
        .map(|(key, share)| {
            format!(
                "`{:.40}` ({})",
                key.replace(char::is_control, " "),
                percent(*share)
            )
        })
        .collect();
    let span = trace.span_s.map(|span_s| {
        format!(
            ", over {}",
            if span_s < 120.0 {
                time(span_s * 1e6)
            } else {
                roughly(span_s)
            }
        )
    });
    let passed_over = (trace.passed_over > 0)
        .then(|| format!(", passing over {}", counted(trace.passed_over, "line")));
    let spread = trace.resolution_s.map(|step| {
        format!(
            " Its times go in steps of {}, over which the rows are spread.",
            time(step * 1e6)
        )
    });
    let replayed = match trace.replayed_share {
        Some(1.0) => "A trial replays all of it, and starts it again if there is time".into(),
        Some(share) => format!("A trial replays the first {} of it", percent(share)),
        None => "A closed loop replays as much of it as it has time for".to_owned(),
    };
    (trace.operations > 0).then(|| {
        format!(
            "The trace has {} on {}{}, from {}{}.{} Its hottest keys, with the share of the operations that take each: {}. {replayed}.",
            counted(trace.operations, "operation"),
            counted(trace.keys.into(), "key"),
            span.unwrap_or_default(),
            counted(trace.rows as u64, "row"),
            passed_over.unwrap_or_default(),
spread.unwrap_or_default(),
            listed(&hottest)
        )
    })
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

/// How a verdict marks a strategy's row. Nothing is marked if nothing is recommended.
pub fn standing(verdict: &Verdict, strategy: &str) -> &'static str {
    match verdict.recommended.as_deref() {
        Some(pick) if pick == strategy => "take",
        _ => "",
    }
}

/// The cells of one point, best first.
pub fn ranked<'a>(cells: &[&'a Cell]) -> Vec<&'a Cell> {
    let mut ranked = cells.to_vec();
    sort_best_first(&mut ranked);
    ranked
}

/// The run's servers, and whether they shared the generator's cores.
pub fn servers(result: &RunResult) -> Option<String> {
    let all = &result.environment.servers;
    let local: Vec<_> = all
        .iter()
        .filter(|server| server.on_this_machine)
        .map(|server| &server.name)
        .collect();
    let cores = counted(result.environment.cores.into(), "core");
    let sharing = match local.len() {
        0 => String::new(),
        count if count == all.len() => format!("; on the generator's own {cores}"),
        _ => format!("; {} on the generator's own {cores}", listed(&local)),
    };
    (!all.is_empty()).then(|| all.iter().map(server).joined(", ") + &sharing)
}

/// "3 trials", or with a budget perhaps "3 to 17 trials".
fn trials(result: &RunResult) -> String {
    let load = &result.workload.load;
    let counts = || result.cells.iter().map(|cell| cell.trials.len() as u64);
    match counts()
        .min()
        .zip(counts().max())
        .filter(|_| load.budget.is_some() && result.capacity.is_empty())
    {
        Some((fewest, most)) if fewest < most => format!("{fewest} to {most} trials"),
        Some((_, all)) => counted(all, "trial"),
        None => counted(load.trials.into(), "trial"),
    }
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
    format!("{}: {}{overturned}", capacity.title(), capacity.evidence)
}

pub const CAPACITY_HEADER: [&str; 7] = [
    "strategy",
    "arrivals/s",
    "95% interval",
    "p99 there",
    "headroom",
    "bottleneck",
    "audit",
];

pub fn capacity_row(result: &RunResult, capacity: &Capacity) -> [String; 7] {
    let cells = || result.probes(capacity);
    let rate = &capacity.rate;
    [
        capacity.title(),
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
    let whose = law
        .strategy
        .iter()
        .map(|strategy| format!("{}: ", title(strategy, &law.settings)));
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

/// How far a run got, and what of it stands.
fn progress(result: &RunResult) -> String {
    let trials = result.cells.iter().flat_map(|cell| &cell.trials);
    let whole = trials.filter(|trial| !trial.cut_short).count() as u64;
    let planned = result.workload.strategy.len() as u64 * u64::from(result.workload.load.trials);
    let is_plain =
        !result.is_verification() && result.cells.iter().all(|cell| cell.settings.is_empty());
    let done = match whole {
        0 => return "before any trial was whole. Its figures are of part of one.".into(),
        _ if is_plain && whole < planned => format!("{whole} of its {planned} trials"),
        _ => counted(whole, "whole trial"),
    };
    format!("after {done}. The figures and audits of those stand.")
}

pub fn partial(result: &RunResult) -> Option<String> {
    let cause = result.stopped_by.as_deref().unwrap_or("cause unknown");
    let cut = result.partial.then(|| {
        format!(
            "PARTIAL: the run was cut short ({cause}), {}",
            progress(result)
        )
    });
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

/// The audit's verdict, and whether a race was found too.
pub fn audit(cell: &Cell) -> String {
    let race = if cell.has_race() { ", RACE" } else { "" };
    format!("{}{race}", cell.audit.status.name())
}
