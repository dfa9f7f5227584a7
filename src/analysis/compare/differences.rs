//! How two results' workloads and surroundings differ.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::method::has_spread_trace;
use super::{MethodChange, Side};
use crate::analysis::warnings::crowded;
use crate::results::RunResult;
use crate::workload::plain_text;

/// A field that has another value on each side; none where it is not set.
#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

const CAPACITY_SEARCH: &str = "capacity search";
const VERIFICATION: &str = "verification";

impl Field {
    /// Whether it shows that another command made each side.
    pub fn is_of_command(&self) -> bool {
        [CAPACITY_SEARCH, VERIFICATION].contains(&self.name.as_str())
    }
}

/// What forbids a comparison, unless it is forced.
#[derive(Debug, Clone, PartialEq)]
pub enum Difference {
    Field(Field),
    /// `Both` is the one result of a pair.
    Partial(Side),
}

/// What the reader of a comparison should know.
#[derive(Debug, Clone, PartialEq)]
pub enum Note {
    Field(Field),
    NewStrategy(String),
    /// Something else took the CPU.
    Disturbed(Side),
    /// That many rounds were run again.
    Retaken(Side, u64),
    Paired([String; 2]),
    /// That strategy's capacity is only a floor.
    Floor(String),
    /// The cells with these titles miss their SLO in the candidate, and did not in the baseline.
    MissesSlo(Vec<String>),
    /// Throughput is scaled to the planned arrivals.
    OpenLoop,
    Method(MethodChange),
}

/// These change how much was measured, not what.
const HARMLESS: [&str; 9] = [
    "verify.budget",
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
const TRACE_SOURCE: [&str; 10] = [
    ".entry_start",
    ".skip_unmatched",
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
        Some(table) => {
            for (name, value) in table {
                let path = format!("{path}.{name}");
                flatten(value, path.trim_start_matches('.'), fields);
            }
        }
        None => _ = fields.insert(path.into(), plain_text(value)),
    }
}

fn differing(sides: [Value; 2]) -> Vec<Field> {
    let [before, after] = sides.map(|side| {
        let mut fields = IndexMap::new();
        flatten(&side, "", &mut fields);
        fields
    });
    let names: indexmap::IndexSet<_> = before.keys().chain(after.keys()).collect();
    let field = |name: &String| Field {
        name: name.clone(),
        before: before.get(name).cloned(),
        after: after.get(name).cloned(),
    };
    let fields = names.into_iter().map(field);
    fields.filter(|it| it.before != it.after).collect()
}

/// What was measured, as a tree of fields. Strategies that only one side has are left out.
fn comparable_workload(result: &RunResult, other: &RunResult) -> Value {
    let is_search = !result.capacity.is_empty();
    let mut workload = result.workload.clone();
    workload.strategy.retain(|label, strategy| {
        strategy.accepts.clear();
        other.workload.strategy.contains_key(label)
    });
    workload.stop = None;
    workload.verify.get_or_insert_default();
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
    let of_search = result.capacity.first().map(|search| &search.settings);
    let settings = of_search.or(result.cells.first().map(|cell| &cell.settings));
    // A hazard that only one side tried is a finding.
    let settings = settings.filter(|_| !result.is_verification());
    for field in settings.into_iter().flat_map(|it| it.keys()) {
        let values = result.cells.iter().filter_map(|it| it.settings.get(field));
        let values: BTreeSet<_> = values.map(plain_text).collect();
        fields["varied"][field] = Vec::from_iter(values).join(",").into();
    }
    fields[CAPACITY_SEARCH] = is_search.into();
    fields[VERIFICATION] = result.is_verification().into();
    fields
}

/// Where it was measured. Servers that only one side has are left out.
fn comparable_environment(result: &RunResult, other: &RunResult) -> Value {
    let environment = &result.environment;
    let mut servers = serde_json::Map::new();
    let others = &other.environment.servers;
    for server in &environment.servers {
        if others.iter().any(|theirs| theirs.name == server.name) {
            // A hazard may add a second server of that name.
            servers.entry(&server.name).or_insert(json!(server));
        }
    }
    json!({
        "lockbench": environment.lockbench,
        "method": result.method,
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

/// Whether the field differs only because the method does.
fn follows_method(field: &Field, baseline: &RunResult, candidate: &RunResult) -> bool {
    let (older, newer) = match baseline.method.cmp(&candidate.method) {
        Ordering::Less => (&field.before, &field.after),
        Ordering::Greater => (&field.after, &field.before),
        Ordering::Equal => return false,
    };
    let is = |text: &Option<String>, value| *text == Some(plain_text(&value));
    // A saved workload has its defaults written out.
    let is_default_retry =
        field.name.ends_with(".status.retry") && is(older, json!([429, 503])) && newer.is_none();
    is_default_retry
        || (field.name == "trace" && [baseline, candidate].into_iter().any(has_spread_trace))
}

/// The differences that forbid a comparison, and those that are only worth a note.
pub fn differences(
    baseline: &RunResult,
    candidate: &RunResult,
    allowed: &[String],
) -> (Vec<Difference>, Vec<Note>) {
    let both = |tree: fn(&RunResult, &RunResult) -> Value| {
        [tree(baseline, candidate), tree(candidate, baseline)]
    };
    let mut grave = Vec::new();
    let mut notes = Vec::new();
    for field in differing(both(comparable_workload)) {
        if may_differ(&field.name, allowed) || follows_method(&field, baseline, candidate) {
            notes.push(Note::Field(field));
        } else {
            grave.push(Difference::Field(field));
        }
    }
    let surroundings = differing(both(comparable_environment));
    notes.extend(surroundings.into_iter().map(Note::Field));
    for label in candidate.workload.strategy.keys() {
        if !baseline.workload.strategy.contains_key(label) {
            notes.push(Note::NewStrategy(label.clone()));
        }
    }
    for (side, result) in [(Side::Baseline, baseline), (Side::Candidate, candidate)] {
        let is_disturbed = |cell| crowded(cell, &result.environment).is_some();
        // No speed is judged under a hazard.
        if !result.is_verification() && result.cells.iter().any(is_disturbed) {
            notes.push(Note::Disturbed(side));
        }
        let rounds = result.retaken_rounds();
        notes.extend((rounds > 0).then_some(Note::Retaken(side, rounds)));
        grave.extend(result.partial.then_some(Difference::Partial(side)));
    }
    (grave, notes)
}
