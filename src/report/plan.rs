//! A plan for the terminal.

use super::layout::{hanging, lines, paragraph, sections, table};
use crate::analysis::warnings;
use crate::results::figures::{counted, number, roughly};
use crate::results::{Plan, Stage};
use crate::workload::{StageSpec, Workload};

fn stages(workload: &Workload) -> String {
    let stages = Stage::all_of(workload)
        .into_iter()
        .zip(&workload.load.stage);
    let row = |(stage, spec): (Stage, &StageSpec)| {
        let ramp = spec.ramp.map_or("-".into(), String::from);
        vec![stage.name, number(stage.rate), spec.duration.into(), ramp]
    };
    match workload.load.stage[..] {
        [] => String::new(),
        _ => table(
            &["stage", "arrivals/s in all", "duration", "of it, ramp"],
            &[0],
            stages.map(row),
        ),
    }
}

fn trace(plan: &Plan) -> String {
    let Some(trace) = &plan.trace else {
        return String::new();
    };
    let warning = warnings::little_replayed(trace, &plan.workload);
    let warning = warning
        .as_ref()
        .map(super::warnings::worded)
        .map(|warning| {
            hanging(
                "Warning: ",
                &format!("{}: {}", warning.code, warning.message),
            )
        });
    lines(
        super::words::trace(trace)
            .map(|text| paragraph(&text))
            .into_iter()
            .chain(warning),
    )
}

pub fn plan(plan: &Plan) -> String {
    let load = &plan.workload.load;
    let heading = format!(
        "{}: {} and {} in all, of {} warm-up and {} each, with {} on {}. That takes about {}, of \
         which {} under load.",
        plan.workload.name,
        counted(plan.cells as u64, "cell"),
        counted(plan.trials, "trial"),
        load.warmup,
        load.duration,
        counted(load.clients.into(), "client"),
        counted(plan.threads.into(), "thread") + &super::words::processes(plan.processes),
        roughly(plan.estimated_seconds),
        roughly(plan.seconds_under_load),
    );
    let budget = (plan.most_trials > plan.trials).then(|| {
        format!(
            " That is the least: the budget adds rounds until the verdict is decided. The most is {}, in about {}, of which {} under load.",
            counted(plan.most_trials, "trial"),
            roughly(plan.most_estimated_seconds),
            roughly(plan.most_seconds_under_load)
        )
    });
    let heading = heading + &budget.unwrap_or_default();
    let servers = plan.servers.iter().map(|server| {
        let place = server.address.clone().unwrap_or_else(|| {
            format!(
                "throw-away: {}",
                server.program.as_deref().unwrap_or_default()
            )
        });
        vec![
            server.name.clone(),
            server.nodes.to_string(),
            server.connections.to_string(),
            place,
        ]
    });
    let servers = if plan.servers.is_empty() {
        "It needs no server.".into()
    } else {
        table(
            &["server", "nodes", "connections", "where"],
            &[0, 3],
            servers,
        )
    };
    let block = |title: String, statements: &[String]| {
        let indented = statements
            .iter()
            .flat_map(|statement| statement.lines())
            .map(|line| hanging("  ", line));
        lines(
            [title].into_iter().chain(indented).chain(
                statements
                    .is_empty()
                    .then(|| "  nothing: it stays within this process".into()),
            ),
        )
    };
    let strategies = plan.strategies.iter().map(|strategy| {
        let connections = strategy.connections.iter().map(|(server, count)| {
            format!(", {} to {server}", counted((*count).into(), "connection"))
        });
        let sends = block(
            format!(
                "{}{}, sends:",
                strategy.strategy,
                String::from_iter(connections)
            ),
            &strategy.statements,
        );
        let history = strategy.history.as_ref().map(|history| {
            let in_all = history
                .most_bytes
                .map(|bytes| format!(", and about {} MB in all", number(bytes / 1e6)));
            hanging(
                "  ",
                &format!(
                    "It adds about {} MB of history to {} for each 10,000 locks{}. That stays \
                     until the server is compacted, which lockbench never does to yours; it stops \
                     at half of the server's quota.",
                    number(history.bytes_per_lock as f64 / 100.0),
                    history.server,
                    in_all.unwrap_or_default()
                ),
            )
        });
        lines([sends].into_iter().chain(history))
    });
    let creates = match (plan.workload.store.is_existing(), &plan.creates[..]) {
        (true, []) => paragraph(
            "It makes nothing. The operations run on the tables that are there, and what they change stays.",
        ),
        (true, own) => block(
            "The operations run on the tables that are there, and what they change stays. It also runs:".into(),
            own,
        ),
        (false, all) => block(
            "Each trial makes, under its own run id and number, and removes again:".into(),
            all,
        ),
    };
    sections(
        [
            paragraph(&heading),
            stages(&plan.workload),
            trace(plan),
paragraph(if plan.workload.has_requests() { "Your service gets hundreds of real requests. Turn off its mail, its payments and whatever else reaches the outside." } else { "" }),
servers,
            creates,
        ]
        .into_iter()
        .chain(strategies),
    )
}
