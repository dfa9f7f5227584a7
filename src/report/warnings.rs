//! The words for each reason to doubt a figure.

use indexmap::IndexMap;

use super::verdict::phrases::{during, operations};
use crate::analysis::warnings::{self, Warning};
use crate::results::figures::{counted, listed, named, number, percent, time};
use crate::results::{self, Cell, RunResult};

/// Of one kind of warning, more cells than this share the last one's line.
const MOST_LINES_A_WARNING: usize = 4;

pub fn worded(warning: &Warning<'_>) -> results::Warning {
    let (code, message) = match *warning {
        Warning::DebugBuild => (
            "debug-build",
            "This is a debug build, which is many times slower. Build with --release.".into(),
        ),
        Warning::Saturated { busy } => (
            "generator-saturated",
            format!(
                "A generator thread was {} busy, so the figures may show the generator's limit. \
             Raise --threads if there are cores to spare.",
                percent(busy)
            ),
        ),
        Warning::Lagging { p99_us } => (
            "generator-lagging",
            format!(
                "The generator noticed 1% of the arrivals {} late or more, and the latencies \
             include that. Give it a core of its own.",
                time(p99_us)
            ),
        ),
        Warning::Crowded { taken, cores } => (
            "other-processes",
            format!(
                "Other processes or virtual machines took up to {} of {} during a trial. Stop \
             what else is running, or use a quieter machine.",
                number(taken),
                counted(cores.into(), "core")
            ),
        ),
        Warning::Drifting(change) => (
            "drifting",
            format!(
                "Throughput {} by {} of its mean from the first third of a trial to the last. \
             Lengthen load.warmup.",
                if change > 0.0 { "rose" } else { "fell" },
                percent(change.abs())
            ),
        ),
        Warning::Starved { accounted } => (
            "starved-clients",
            format!(
                "The latencies cover only {} of the clients' time, as some waited from before \
             the window far into it. Lengthen load.duration, or set load.rate.",
                percent(accounted)
            ),
        ),
        Warning::HiddenMiss(scope) => (
            "operation-misses-slo",
            format!(
                "`{name}` alone misses [slo]{}, with a p99 of {} and {} success; the other \
             operations hide that. To have it judged, give [operation.{name}] an slo of its own.",
                during(scope),
                time(scope.pooled().latency_us.p99),
                percent(scope.pooled().outcomes.success()),
                name = scope.operation.unwrap_or_default()
            ),
        ),
        Warning::SoldOut(scope, share) if scope.cell.info.traits().has_own_rejections => (
            "rejections",
            format!(
                "{} of {} were rejected. A rejection is quick, and is no commit. If the data ran out, load more of it.",
                percent(share),
                operations(scope, "the operations")
            ),
        ),
        Warning::ScriptError(error, ref place) => (
            "errors",
            format!(
                "{place} failed {}: {} ({}). {}",
                counted(error.count, "time"),
                error.message.trim_end_matches('.'),
                error.code,
                match error.code.as_str() {
                    "script" => String::new(),
                    code =>
                        format!("If that is expected, add on_error = {{ {code} = \"reject\" }}."),
                }
            )
            .trim_end()
            .into(),
        ),
        Warning::SoldOut(scope, share) => (
            "sold-out",
            format!(
                "The stock ran out, and {} of {} were rejected. A rejection is no commit, so the \
             throughput shows the stock as well as the lock.",
                percent(share),
                operations(scope, "the operations")
            ),
        ),
        Warning::Refusing(scope, share) => (
            "refusals",
            format!(
                "It rejected {} of {}, although their keys had enough. A rejection is quick, so \
             its latencies are not those of the work.",
                percent(share),
                operations(scope, "the operations")
            ),
        ),
        Warning::UnlistedStatus(error) => (
            "unlisted-status",
            format!(
                "The service answered {} to {} of `{}`, which leaves their outcome unknown. If \
             you know what it means, list it in `status`.",
                error.code,
                counted(error.count, "request"),
                error.operation
            ),
        ),
        Warning::IdleUpdate(statement) => (
            "update-matched-nothing",
            format!(
                "Your statement matched no row in a whole trial, so it changed and locked \
             nothing: {statement}. Check that store.schema or store.setup makes the rows that it \
             looks for; keys are numbered from 0."
            ),
        ),
        Warning::OtherLease { asked, granted } => (
            "lease-changed",
            format!("The server granted a lease of {granted}, not the {asked} that was asked."),
        ),
        Warning::FewSamples(count) => (
            "few-samples",
            format!(
                "Its p99 rests on only {}. Raise load.duration or load.trials.",
                counted(count, "operation")
            ),
        ),
        Warning::ConnectionsLost(cause) => (
            "connections-lost",
            format!("Connections were lost ({cause}), so the figures include an outage."),
        ),
        Warning::SharedCores(ref servers) => (
            "shared-cores",
            format!(
                "The generator shares this machine's cores with {}. For absolute figures, run \
             the servers on another machine.",
                listed(servers)
            ),
        ),
        Warning::LittleReplayed {
            share,
            operations,
            speed_for_all,
        } => {
            let cure = match speed_for_all {
                Some(speed) => format!(
                    "To replay all of it, set speed = {speed}, which multiplies the load as well, or lengthen load.duration"
                ),
                None => {
                    "Lengthen load.duration, or shuffle the file so that its start is a fair sample"
                        .into()
                }
            };
            (
                "little-replayed",
                format!(
                    "A trial replays only the first {} of the trace, which is {} of it. {cure}.",
                    counted(operations, "operation"),
                    percent(share)
                ),
            )
        }
    };
    let code = code.into();
    results::Warning { code, message }
}

/// One line for each different warning, with the cells that it holds for.
pub fn lines(result: &RunResult) -> Vec<String> {
    // A search passes through rates far from the answer, whose warnings would only distract.
    let is_near = |cell: &&Cell| {
        let capacity = result
            .capacity
            .iter()
            .find(|capacity| capacity.covers(cell));
        capacity
            .and_then(|capacity| capacity.rate.estimate)
            .is_none_or(|limit| limit == 0.0 || cell.terms.rate == Some(limit))
    };
    let cells: Vec<_> = result.cells.iter().filter(is_near).collect();
    let mut kinds: IndexMap<String, IndexMap<String, Vec<String>>> = IndexMap::new();
    for cell in &cells {
        let mut all = warnings::of(cell, result);
        // That one holds for every local run, so the heading says it.
        all.retain(|warning| !matches!(warning, Warning::SharedCores(_)));
        for warning in all.iter().map(worded) {
            let messages = kinds.entry(warning.code).or_default();
            messages
                .entry(warning.message)
                .or_default()
                .push(cell.title());
        }
    }
    let of_servers = result
        .environment
        .servers
        .iter()
        .flat_map(|server| &server.warnings);
    let mut lines: Vec<_> = of_servers
        .map(|warning| format!("{}: {}", warning.code, warning.message))
        .collect();
    for (code, mut messages) in kinds {
        let shown = if messages.len() > MOST_LINES_A_WARNING {
            1
        } else {
            messages.len()
        };
        let rest: Vec<_> = messages
            .drain(shown..)
            .flat_map(|(_, titles)| titles)
            .collect();
        let likewise = (!rest.is_empty()).then(|| {
            format!(
                " Likewise, with figures of their own, for {}.",
                named(&rest, "others")
            )
        });
        for (message, titles) in messages {
            let scope = if titles.len() == cells.len() && titles.len() > 1 {
                "all".into()
            } else {
                named(&titles, "of them")
            };
            lines.push(format!(
                "{code}, for {scope}: {message}{}",
                likewise.as_deref().unwrap_or_default()
            ));
        }
    }
    lines
}
