//! How two results' workloads and surroundings differ.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::Value;

use crate::results::figures::counted;
use crate::results::{RunResult, ServerRecord};
use crate::workload::plain_text;

/// These change how much was measured, not what.
const HARMLESS: [&str; 8] = [
    "name",
    "seed",
    "load.trials",
    "load.retakes",
    "load.duration",
    "keys.file",
    "keys.column",
    "keys.time_column",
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

/// The differences that forbid a comparison, and those that are only worth a note.
pub fn differences(
    baseline: &RunResult,
    candidate: &RunResult,
    allowed: &[String],
) -> (Vec<String>, Vec<String>) {
    let is_allowed = |name: &str| {
        let rests = allowed.iter().filter_map(|field| {
            name.trim_start_matches("varied.")
                .strip_prefix(field.trim())
        });
        HARMLESS.contains(&name)
            || rests
                .into_iter()
                .any(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let sides = [baseline, candidate];
    let workloads = sides.map(|result| {
        let mut workload = result.workload.clone();
        workload.strategy.retain(|label, _| {
            sides
                .iter()
                .all(|side| side.workload.strategy.contains_key(label))
        });
        workload.stop = None;
        // A target changes what is concluded, and only in a search what is measured.
        if result.capacity.is_empty() {
            workload
                .operation
                .values_mut()
                .for_each(|operation| operation.slo = None);
        }
        // A replayed rate follows from the trace and the window.
        workload.load.rate = workload
            .load
            .rate
            .filter(|_| workload.keys.time_column.is_none());
        let mut workload = serde_json::json!(workload);
        workload["trace"] = result
            .trace
            .as_ref()
            .map(|trace| trace.digest.clone())
            .into();
        workload["shard"] = result
            .environment
            .shard
            .as_ref()
            .map(|shard| shard.index)
            .into();
        for field in result.cells[0]
            .settings
            .keys()
            .filter(|_| result.capacity.is_empty())
        {
            let values: BTreeSet<_> = result
                .cells
                .iter()
                .filter_map(|cell| cell.settings.get(field))
                .map(plain_text)
                .collect();
            workload["varied"][field] = Vec::from_iter(values).join(",").into();
        }
        workload["capacity search"] = (!result.capacity.is_empty()).into();
        workload
    });
    let (harmless, grave): (Vec<_>, Vec<_>) = differing(workloads)
        .into_iter()
        .partition(|(name, _)| is_allowed(name));

    let surroundings = sides.map(|result| {
        let environment = &result.environment;
        let on_both = |server: &&ServerRecord| sides.iter().all(|side| side.environment.servers.iter().any(|other| other.name == server.name));
        let servers: serde_json::Map<_, _> = environment.servers.iter().filter(on_both).map(|server| (server.name.clone(), serde_json::json!(server))).collect();
        serde_json::json!({"lockbench": environment.lockbench, "debug_build": environment.debug_build, "cores": environment.cores, "threads": environment.threads, "processes": environment.processes.unwrap_or(1), "server": servers})
    });
    let added = candidate
        .workload
        .strategy
        .keys()
        .filter(|label| !baseline.workload.strategy.contains_key(*label));
    let notes = harmless
        .into_iter()
        .chain(differing(surroundings))
        .map(|(_, line)| line)
        .chain(added.map(|label| format!("{label} is new, and has no baseline")));
    let crowded = |result: &RunResult| {
        result
            .cells
            .iter()
            .flat_map(|cell| &cell.warnings)
            .any(|warning| warning.code == "other-processes")
    };
    let crowded = ["baseline", "candidate"]
        .into_iter()
        .zip(sides)
        .filter(|(_, result)| crowded(result));
    let notes = notes
        .chain(crowded.map(|(side, _)| format!("other processes took the CPU during the {side}")));
    let retaken = ["baseline", "candidate"]
        .into_iter()
        .zip(sides)
        .filter_map(|(side, result)| {
            let rounds = Some(result.retaken_rounds()).filter(|rounds| *rounds > 0)?;
            Some(format!(
                "the {side} ran {} again, as other processes took the CPU",
                counted(rounds, "round")
            ))
        });
    let notes = notes.chain(retaken);
    let partial = ["baseline", "candidate"]
        .into_iter()
        .zip(sides)
        .filter(|(_, result)| result.partial)
        .map(|(side, _)| format!("the {side} is partial: its run was cut short"));
    (
        grave
            .into_iter()
            .map(|(_, line)| line)
            .chain(partial)
            .collect(),
        notes.collect(),
    )
}
