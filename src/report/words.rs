//! Wording that the terminal and the page share.

use indexmap::IndexSet;

use crate::analysis::ranking::sort_best_first;
use crate::metrics::Outcomes;
use crate::model::Joined;
use crate::results::figures::{counted, listed, number, percent, roughly, time};
use crate::results::{Capacity, Cell, RunResult, Scalability, ServerRecord, title};
use crate::workload::TraceRecord;

/// A latency of these operations, marked if it is only a floor.
pub fn latency(cell: &Cell, outcomes: &Outcomes, micros: Option<f64>) -> String {
    let is_floor = micros.is_some_and(|micros| cell.is_floor(outcomes, micros));
    floor(is_floor, time(micros))
}

/// A strategy at the start of a sentence. "none broke the data" would read as good news.
pub fn subject(label: &str) -> &str {
    match label {
        "none" => "The control with no lock",
        _ => label,
    }
}

pub fn p99(cell: &Cell) -> String {
    floor(cell.p99_is_floor(), time(cell.p99_us.estimate))
}

pub fn floor(is_floor: bool, figure: String) -> String {
    let sign = if is_floor { "≥" } else { "" };
    format!("{sign}{figure}")
}

/// The workload, the load, the trials and the seed.
pub fn conditions(result: &RunResult) -> String {
    let workload = &result.workload;
    let setting = format!("{} on {}", workload.name, workload.store.kind);
    let Some(first) = result.cells.first().filter(|_| !result.is_verification()) else {
        return format!("{setting}, seed {}.", workload.seed);
    };
    let load = &workload.load;
    let varied = Vec::from_iter(first.settings.keys().map(String::as_str));
    let pace = match (workload.job_period(), workload.rate()) {
        (Some(every), _) => format!("a tick every {every}"),
        _ if varied.contains(&"load.rate") || varied.contains(&"load.scale") => "open loop".into(),
        _ if !load.stage.is_empty() => {
            let stages = counted(load.stage.len() as u64, "stage");
            let peak = number(workload.peak_rate());
            format!("{stages} of up to {peak} arrivals a second")
        }
        (None, Some(rate)) => format!("{} arrivals a second", number(rate)),
        (None, None) => "closed loop".into(),
    };
    let keys = counted(workload.key_count().into(), "key");
    let is_existing = workload.store.is_existing();
    let data = match workload.table.len() {
        _ if !workload.has_trial_table() => is_existing.then(|| "existing tables".into()),
        0 | 1 => Some(keys),
        tables => Some(format!("{keys} in {tables} tables")),
    };
    let retaken = result.retaken_rounds();
    let clients = counted(load.clients.into(), "client");
    let parts = [
        data,
        Some(clients + &processes(result.environment.processes.unwrap_or(1))),
        Some(pace),
        Some(format!("{} of {}", trials(result), load.duration)),
        (retaken > 0).then(|| format!("{retaken} run again as something else took the CPU")),
        Some(format!("seed {}", workload.seed)),
        (!varied.is_empty()).then(|| format!("varying {}", listed(&varied))),
    ];
    format!("{setting}: {}.", parts.into_iter().flatten().joined(", "))
}

/// What was understood of a trace; none for a result that did not record that.
pub fn trace(trace: &TraceRecord) -> Option<String> {
    let shares = trace.hottest_keys.iter().zip(&trace.hottest_shares).take(3);
    let hottest = Vec::from_iter(shares.map(|(key, share)| {
        let key = key.replace(char::is_control, " ");
        format!("`{key:.40}` ({})", percent(*share))
    }));
    let span = trace.span_s.map(|span_s| match span_s {
        ..120.0 => format!(", over {}", time(span_s * 1e6)),
        _ => format!(", over {}", roughly(span_s)),
    });
    let passed_over = (trace.passed_over > 0)
        .then(|| format!(", passing over {}", counted(trace.passed_over, "line")));
    let spread = trace.resolution_s.map(|step_s| {
        let step = time(step_s * 1e6);
        format!(" Its times go in steps of {step}, over which the rows are spread.")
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
    String::from_iter((count > 1).then(|| format!(" in {count} processes")))
}

pub fn server(server: &ServerRecord, version: &str) -> String {
    let address = server.address.as_ref();
    let place = address.map_or("throw-away".into(), |address| format!("at {address}"));
    let nodes = (server.nodes > 1).then(|| format!("{} nodes", server.nodes));
    let facts = [Some(place), nodes, server.tls.then(|| "TLS".into())];
    let facts = facts.into_iter().flatten().joined(", ");
    format!("{} {version} ({facts})", server.name)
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
    let local = all.iter().filter(|server| server.on_this_machine);
    let local = Vec::from_iter(IndexSet::<_>::from_iter(local.map(|server| &server.name)));
    let cores = counted(result.environment.cores.into(), "core");
    let sharing = match local.len() {
        0 => String::new(),
        _ if all.iter().all(|server| server.on_this_machine) => {
            format!("; on the generator's own {cores}")
        }
        _ => format!("; {} on the generator's own {cores}", listed(&local)),
    };
    let briefly = |record: &ServerRecord| {
        server(record, record.version.split(' ').next().unwrap_or_default())
    };
    // A hazard may add a second server that is like the first.
    let kinds = IndexSet::<_>::from_iter(all.iter().map(briefly));
    (!all.is_empty()).then(|| kinds.iter().joined(", ") + &sharing)
}

/// "3 trials", or with a budget perhaps "3 to 17 trials".
fn trials(result: &RunResult) -> String {
    let load = &result.workload.load;
    let counts = || result.cells.iter().map(|cell| cell.trials.len() as u64);
    let can_vary = load.budget.is_some() && result.capacity.is_empty();
    match counts().min().zip(counts().max()).filter(|_| can_vary) {
        Some((fewest, most)) if fewest < most => format!("{fewest} to {most} trials"),
        Some((_, all)) => counted(all, "trial"),
        None => counted(load.trials.into(), "trial"),
    }
}

/// What limits the strategy, and whether the search had to run probes again.
pub fn capacity_evidence(capacity: &Capacity) -> String {
    let mut text = format!("{}: {}", capacity.title(), capacity.evidence);
    if capacity.overturned_probes > 0 {
        let probes = counted(capacity.overturned_probes.into(), "probe");
        text += &format!(" {probes} missed the SLO, but met it when run again.");
    }
    text
}

pub fn fit(law: &Scalability) -> String {
    let whose = |strategy: &String| format!("{}: ", title(strategy, &law.settings));
    let whose = String::from_iter(law.strategy.iter().map(whose));
    let r_squared = String::from_iter(law.r_squared.map(|share| format!("R² {share:.3}, ")));
    let quality = format!("{r_squared}typical error {}", percent(law.relative_error));
    let well = format!("The law fits well ({quality})");
    let outlook = match (law.fits_well, law.peak_load) {
        (false, _) if law.points.len() < 4 => {
            "Three loads are too few, so it predicts nothing.".into()
        }
        (false, _) => format!(
            "The fit is poor or rests on too few loads ({quality}), so it predicts nothing."
        ),
        (true, None) => format!("{well}, and has no peak within reach of these loads."),
        (true, Some(load)) => {
            let is_beyond = law.points.iter().all(|[measured, _]| *measured < load);
            let beyond = String::from_iter(is_beyond.then_some(", beyond what was measured"));
            let (peak, load) = (number(law.peak_throughput), number(load));
            format!("{well}, and peaks at {peak} a second with a load of {load}{beyond}.")
        }
    };
    format!(
        "{whose}contention α {:.5}, coherency β {:.7}, γ {:.3} a second for a load of one. {outlook}",
        law.alpha, law.beta, law.gamma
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
    let cut = format!("PARTIAL: the run was cut short ({cause})");
    let cut = result
        .partial
        .then(|| format!("{cut}, {}", progress(result)));
    let share = result.environment.shard.as_ref().map(|shard| {
        format!(
            "SHARD {}: these figures are only its share of the run. `lockbench merge` gives the \
             whole.",
            shard.index
        )
    });
    let parts = cut.into_iter().chain(share);
    parts.reduce(|first, second| format!("{first} {second}"))
}
