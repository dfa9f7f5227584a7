//! The words for each reason to doubt a figure.

use indexmap::IndexMap;

use super::verdict::phrases::{during, operations};
use crate::analysis::warnings::Warning;
use crate::results::figures::{counted, listed, named, number, percent, time};
use crate::results::{self, RunResult};

/// These only make figures less exact, so they come last.
const ON_PRECISION: [&str; 5] = [
    "debug-build",
    "other-processes",
    "starved-clients",
    "drifting",
    "few-samples",
];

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
             Raise --threads if there are cores to spare, or build with --profile max.",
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
                "Other processes or virtual machines took up to {} of {}. Use a quieter machine.",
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
        Warning::ScriptError(error, ref place) => {
            let (code, times) = (&error.code, counted(error.count, "time"));
            let cause = error.message.trim_end_matches('.');
            let mut text = format!("{place} failed {times}: {cause} ({code}).");
            if code != "script" {
                text += &format!(" If that is expected, add on_error = {{ {code} = \"reject\" }}.");
            }
            ("errors", text)
        }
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

/// A line for each kind of warning, the gravest first, with the cells that it holds for.
pub fn lines(result: &RunResult) -> Vec<String> {
    // A search passes through rates far from the answer, whose warnings would only distract.
    let cells = match result.capacity[..] {
        [] if !result.is_verification() => Vec::from_iter(&result.cells),
        _ => super::page::cells_in_detail(result),
    };
    let mut kinds = IndexMap::new();
    for cell in &cells {
        for warning in &cell.warnings {
            let (code, message) = (warning.code.as_str(), &warning.message);
            // Each error is news, and other warnings differ only in their figures.
            let error = (code == "errors").then(|| message.split(" failed ").next());
            let (_, titles) = kinds.entry((code, error)).or_insert((message, Vec::new()));
            titles.push(cell.title());
        }
    }
    // Cores are shared in every local run, so the line about the servers says that.
    kinds.retain(|(code, _), _| *code != "shared-cores");
    kinds.sort_by_key(|(code, _), _| ON_PRECISION.iter().position(|other| other == code));
    let mut lines = Vec::new();
    for server in &result.environment.servers {
        let warnings = server.warnings.iter();
        lines.extend(warnings.map(|warning| format!("{}: {}", warning.code, warning.message)));
    }
    for ((code, _), (message, titles)) in kinds {
        lines.push(match &titles[..] {
            [only] => format!("{code}, for {only}: {message}"),
            [first, others @ ..] if code != "debug-build" => {
                let others = named(others, "others");
                format!("{code}, for {first}: {message} Likewise for {others}.")
            }
            _ => format!("{code}: {message}"),
        });
    }
    lines
}
