//! A plan for the terminal.

use super::layout::{hanging, lines, paragraph, sections};
use super::table::Table;
use crate::analysis::warnings;
use crate::results::figures::{counted, number, roughly};
use crate::results::{Plan, Stage, Warning};
use crate::workload::Workload;

const REAL_REQUESTS: &str = "Your service gets hundreds of real requests. Turn off its mail, its payments and whatever else reaches the outside.";

fn stages(workload: &Workload) -> Table {
    Table::of(
        Stage::all_of(workload)
            .into_iter()
            .zip(&workload.load.stage),
    )
    .words("stage", |(stage, _)| stage.name.clone())
    .figures("arrivals/s in all", |(stage, _)| number(stage.rate))
    .figures("duration", |(_, spec)| spec.duration.into())
    .figures("of it, ramp", |(_, spec)| {
        spec.ramp.map_or("-".into(), String::from)
    })
    .build()
}

fn trace(plan: &Plan) -> String {
    let Some(trace) = &plan.trace else {
        return String::new();
    };
    let warning = warnings::little_replayed(trace, &plan.workload).map(|warning| {
        let Warning { code, message } = super::warnings::worded(&warning);
        hanging("Warning: ", &format!("{code}: {message}"))
    });
    let understood = super::words::trace(trace).map(|text| paragraph(&text));
    lines(understood.into_iter().chain(warning))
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
            " That is the least: the budget adds trials until the verdict is decided. The most is {}, in about {}, of which {} under load.",
            counted(plan.most_trials, "trial"),
            roughly(plan.most_estimated_seconds),
            roughly(plan.most_seconds_under_load)
        )
    });
    let heading = heading + &budget.unwrap_or_default();
    let servers = Table::of(&plan.servers)
        .words("server", |server| server.name.clone())
        .figures("nodes", |server| server.nodes.to_string())
        .figures("connections", |server| server.connections.to_string())
        .words("where", |server| {
            let program = server.program.as_deref().unwrap_or_default();
            server
                .address
                .clone()
                .unwrap_or(format!("throw-away: {program}"))
        });
    let servers = match plan.servers[..] {
        [] => "It needs no server.".into(),
        _ => servers.build().text(),
    };
    let block = |title: String, statements: &[String]| {
        let mut all = Vec::from_iter(statements.iter().flat_map(|statement| statement.lines()));
        all.extend(
            statements
                .is_empty()
                .then_some("nothing: it stays within this process"),
        );
        format!(
            "{title}\n{}",
            lines(all.iter().map(|line| hanging("  ", line)))
        )
    };
    let strategies = plan.strategies.iter().map(|strategy| {
        let connections = strategy.connections.iter().map(|(server, count)| {
            format!(", {} to {server}", counted((*count).into(), "connection"))
        });
        let connections = String::from_iter(connections);
        let sends = block(
            format!("{}{connections}, sends:", strategy.strategy),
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
    let caution = paragraph(if plan.workload.has_requests() {
        REAL_REQUESTS
    } else {
        ""
    });
    let stages = stages(&plan.workload).text();
    let parts = [
        paragraph(&heading),
        stages,
        trace(plan),
        caution,
        servers,
        creates,
    ];
    sections(parts.into_iter().chain(strategies))
}
