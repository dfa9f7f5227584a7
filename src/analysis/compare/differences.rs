//! How two results' workloads and surroundings differ.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::results::RunResult;
use crate::results::figures::counted;
use crate::workload::plain_text;

/// These change how much was measured, not what.
const HARMLESS: [&str; 8] = [
    "name",
    "seed",
    "load.trials",
    "load.retakes",
    "load.budget",
    "load.margin",
    "load.warmup",
    "load.duration",
];
/// These say only where a trace is read from. Its digest shows whether it differs.
const TRACE_SOURCE: [&str; 8] = [
    ".file",
    ".pattern",
    ".column",
    ".time_column",
    ".group_column",
    ".amount_column",
    ".count_column",
    ".operation_column",
];

fn flatten(value: &Value, path: &str, fields: &mut IndexMap<String, String>) {
    match value.as_object() {
        Some(table) => table.iter().for_each(|(name, value)| {
            flatten(
                value,
                format!("{path}.{name}").trim_start_matches('.'),
                fields,
            )
        }),
        None => _ = fields.insert(path.into(), plain_text(value)),
    }
}

/// Each field that differs, and a line that says how.
fn differing(sides: [Value; 2]) -> Vec<(String, String)> {
    let [before, after] = sides.map(|side| {
        let mut fields = IndexMap::new();
        flatten(&side, "", &mut fields);
        fields
    });
    let names: indexmap::IndexSet<_> = before.keys().chain(after.keys()).collect();
    let shown = |value: Option<&String>| value.map_or("not set".into(), String::clone);
    let line = |name: &String| {
        (
            name.clone(),
            format!(
                "{name}: {} → {}",
                shown(before.get(name)),
                shown(after.get(name))
            ),
        )
    };
    names
        .into_iter()
        .filter(|name| before.get(*name) != after.get(*name))
        .map(line)
        .collect()
}

/// What was measured, as a tree of fields. Strategies that only one side has are left out.
fn comparable_workload(result: &RunResult, other: &RunResult) -> Value {
    let is_search = !result.capacity.is_empty();
    let mut workload = result.workload.clone();
    workload
        .strategy
        .retain(|label, _| other.workload.strategy.contains_key(label));
    workload.stop = None;
    workload
        .strategy
        .values_mut()
        .for_each(|strategy| strategy.accepts.clear());
    // A target changes what is concluded, and only in a search what is measured.
    for operation in workload.operation.values_mut().filter(|_| !is_search) {
        operation.slo = None;
    }
    // A replayed rate follows from the trace and the window.
    if workload.replay_speed().is_some() {
        workload.load.rate = None;
    }
    let mut fields = json!(workload);
    fields["trace"] = json!(result.trace.as_ref().map(|trace| &trace.digest));
    fields["shard"] = json!(result.environment.shard.as_ref().map(|shard| shard.index));
    let settings = result
        .capacity
        .first()
        .map_or(&result.cells[0].settings, |search| &search.settings);
    for field in settings.keys() {
        let values = result
            .cells
            .iter()
            .filter_map(|cell| cell.settings.get(field));
        let values: BTreeSet<_> = values.map(plain_text).collect();
        fields["varied"][field] = Vec::from_iter(values).join(",").into();
    }
    fields["capacity search"] = is_search.into();
    fields
}

/// Where it was measured. Servers that only one side has are left out.
fn comparable_environment(result: &RunResult, other: &RunResult) -> Value {
    let environment = &result.environment;
    let mut servers = serde_json::Map::new();
    for server in &environment.servers {
        if other
            .environment
            .servers
            .iter()
            .any(|theirs| theirs.name == server.name)
        {
            servers.insert(server.name.clone(), json!(server));
        }
    }
    json!({
        "lockbench": environment.lockbench,
        "debug_build": environment.debug_build,
        "cores": environment.cores,
        "threads": environment.threads,
        "processes": environment.processes.unwrap_or(1),
        "server": servers,
    })
}

/// Whether `name` is harmless, or is one of the `allowed` fields or lies under one.
fn may_differ(name: &str, allowed: &[String]) -> bool {
    let covers = |field: &String| {
        let rest = name
            .trim_start_matches("varied.")
            .strip_prefix(field.trim());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    HARMLESS.contains(&name)
        || TRACE_SOURCE.iter().any(|field| name.ends_with(field))
        || allowed.iter().any(covers)
}

fn disturbances(side: &str, result: &RunResult) -> Vec<String> {
    let mut notes = Vec::new();
    let mut warnings = result.cells.iter().flat_map(|cell| &cell.warnings);
    if warnings.any(|warning| warning.code == "other-processes") {
        notes.push(format!("something else took the CPU during the {side}"));
    }
    if result.retaken_rounds() > 0 {
        let rounds = counted(result.retaken_rounds(), "round");
        notes.push(format!(
            "the {side} ran {rounds} again, as something else took the CPU"
        ));
    }
    notes
}

/// The differences that forbid a comparison, and those that are only worth a note.
pub fn differences(
    baseline: &RunResult,
    candidate: &RunResult,
    allowed: &[String],
) -> (Vec<String>, Vec<String>) {
    let both = |tree: fn(&RunResult, &RunResult) -> Value| {
        [tree(baseline, candidate), tree(candidate, baseline)]
    };
    let mut grave = Vec::new();
    let mut notes = Vec::new();
    for (name, line) in differing(both(comparable_workload)) {
        if may_differ(&name, allowed) {
            &mut notes
        } else {
            &mut grave
        }
        .push(line);
    }
    notes.extend(
        differing(both(comparable_environment))
            .into_iter()
            .map(|(_, line)| line),
    );
    for label in candidate.workload.strategy.keys() {
        if !baseline.workload.strategy.contains_key(label) {
            notes.push(format!("{label} is new, and has no baseline"));
        }
    }
    for (side, result) in [("baseline", baseline), ("candidate", candidate)] {
        notes.extend(disturbances(side, result));
        if result.partial {
            grave.push(format!("the {side} is partial: its run was cut short"));
        }
    }
    (grave, notes)
}
