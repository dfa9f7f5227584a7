//! The commands that put load on servers, and the plan of one.

use std::io::{IsTerminal, stdin};
use std::path::Path;

use indexmap::IndexSet;

use super::args::{Axis, RunFlags};
use super::checkpoints::Checkpoints;
use super::exporter::Exporter;
use super::output::{note, say, say_json};
use super::progress::Progress;
use super::study::{Question, study};
use super::{Exit, runtime, signals};
use crate::address::trust::isolate_named_authorities;
use crate::analysis::{evidence, ranking};
use crate::model::{Error, Halt};
use crate::planner::{self, Study};
use crate::report::{self, ResultFolder};
use crate::results::figures::{counted, listed, roughly};
use crate::results::{Cell, Plan, RunResult};
use crate::runner::{self, Ending, Interrupt, Runner};
use crate::shards::ChildConfig;

/// About how many trials a capacity search takes for each round of each strategy.
const PROBES_PER_ROUND: u64 = 8;

pub fn plan(workload: &str, flags: &RunFlags, axes: &[Axis]) -> Result<(), Error> {
    let plan = planner::plan(&study(Question::Run, workload, flags, axes)?);
    if flags.json {
        say_json(&plan)
    } else {
        say(report::plan(&plan))
    }
    Ok(())
}

pub fn measure(
    question: Question,
    workload: &str,
    flags: &RunFlags,
    axes: &[Axis],
) -> Result<Exit, Error> {
    let study = study(question, workload, flags, axes)?;
    isolate_named_authorities(study.options.given.values());
    let leads = study.options.leads();
    let folder = result_folder(&study, flags)?;
    let plan = planner::plan(&study);
    let repeats = if question == Question::Capacity {
        PROBES_PER_ROUND
    } else {
        1
    };
    confirm(&study, &plan, flags.yes)?;
    if question != Question::Run && leads {
        let trials = counted(plan.trials * repeats, "trial");
        note(format!(
            "About {trials}, which take about {}.",
            roughly(plan.estimated_seconds * repeats as f64)
        ));
        if question == Question::Sweep && plan.most_trials > plan.trials {
            note(format!(
                "If every point spends its whole budget, about {}.",
                roughly(plan.most_estimated_seconds)
            ));
        }
    }

    let exporter = flags.metrics.as_deref().map(Exporter::start).transpose()?;
    let progress = Progress::new(
        &[&study],
        repeats,
        folder.as_ref().map(Checkpoints::new),
        exporter,
    );
    let Ending { mut result, halt } = runtime()?.block_on(async {
        Ok::<_, Error>(run(question, &[&study], progress, signals::watch()?).await)
    })?;
    result.iter_mut().for_each(report::conclude);
    let saved = result
        .as_ref()
        .zip(folder.as_ref())
        .map(|(result, folder)| deliver(result, folder, flags.json, flags.verbose));
    let halted = halt.map(report_halt);
    saved.transpose()?;
    // A shard's share says nothing of whether the whole meets its SLO.
    let is_gate = question == Question::Run && leads && study.options.gathers();
    let cells = result.as_ref().map_or(&[][..], |result| &result.cells);
    Ok(match exit_for(cells, halted, is_gate) {
        // Nor need it have any of the commits.
        Exit::ServerTrouble if halted.is_none() && !study.options.gathers() => Exit::Done,
        exit => exit,
    })
}

pub async fn run(
    question: Question,
    studies: &[&Study],
    progress: Progress<'_>,
    interrupt: Interrupt,
) -> Ending {
    match Runner::open(studies, &progress, interrupt).await {
        Ok(runner) if !studies[0].options.leads() => runner::follow(runner).await,
        Ok(runner) if question == Question::Capacity => runner::find_capacity(runner).await,
        Ok(runner) => runner::measure_all(runner, studies).await,
        Err(halt) => Ending {
            result: None,
            halt: Some(halt),
        },
    }
}

/// Says why the run ended early.
pub fn report_halt(halt: Halt) -> Exit {
    match halt {
        Halt::Interrupted => {
            note("Interrupted.");
            Exit::Interrupted
        }
        Halt::Missing(what) => Exit::reporting(&Error::Server(what)),
        Halt::Failed(error) => Exit::reporting(&error),
    }
}

pub fn exit_for(cells: &[Cell], halted: Option<Exit>, is_gate: bool) -> Exit {
    match halted {
        Some(Exit::Interrupted) => Exit::Interrupted,
        _ if cells.iter().any(Cell::broke_its_promise) => Exit::DataBroken,
        Some(exit) => exit,
        None if !evidence::unmeasured(cells).is_empty() => Exit::ServerTrouble,
        None if is_gate && ranking::all_miss_slo(cells) => Exit::GateFailed,
        None => Exit::Done,
    }
}

/// One of the further processes of `--processes`. Its parent tells how the run went.
pub fn follow() -> Result<Exit, Error> {
    let (study, parent) = ChildConfig::receive()?;
    isolate_named_authorities(study.options.given.values());
    runtime()?.block_on(async {
        let progress = Progress::new(&[&study], 1, None, None);
        runner::follow(Runner::open_at(parent, &study, &progress, signals::watch()?).await).await;
        Ok(Exit::Done)
    })
}

/// The folder to save in; none for a shard whose figures shard 0 gathers.
fn result_folder(study: &Study, flags: &RunFlags) -> Result<Option<ResultFolder>, Error> {
    let options = &study.options;
    let name = &study.points[0].workload().name;
    let out = flags.out.as_deref();
    let own_folder =
        |parent: &Path| ResultFolder::at(&parent.join(format!("shard-{}", options.part().index)));
    let folder = match (flags.shards.shard.filter(|_| !options.gathers()), out) {
        (None, _) if !options.leads() => return Ok(None),
        (Some(_), None) => own_folder(&ResultFolder::usual_path(name, &options.run_id)),
        (Some(shard), Some(out)) if shard.is_launched => own_folder(out),
        _ => ResultFolder::new(out, name),
    };
    Ok(Some(folder?.saving_values(flags.save_values)))
}

/// Load on another machine, or on existing tables, needs the user's word, after the plan has been shown.
pub fn confirm(study: &Study, plan: &Plan, yes: bool) -> Result<(), Error> {
    let is_used = |name: &String| plan.servers.iter().any(|server| server.name == *name);
    let existing = study
        .points
        .iter()
        .map(|it| &it.workload().store)
        .find(|it| it.is_existing());
    let holds_real_data = |name: &String| existing.is_some_and(|store| store.kind == *name);
    let remote = study.options.given.iter().filter(|(name, address)| {
        is_used(name) && (!address.is_loopback() || holds_real_data(name))
    });
    let services = study
        .strategies()
        .flat_map(|strategy| strategy.subject.remote_origins(&strategy.workload));
    let remote: IndexSet<_> = remote
        .map(|(name, address)| format!("{name} at {address}"))
        .chain(services)
        .collect();
    let remote = Vec::from_iter(remote);
    if remote.is_empty() {
        return Ok(());
    }
    if study.options.leads() {
        note(report::plan(plan) + "\n");
    }
    let mut answer = String::new();
    if !yes && stdin().is_terminal() {
        let harm = existing.map_or("", |_| " It changes the tables there for good.");
        note(format!(
            "Send this load to {}?{harm} [y/N]",
            listed(&remote)
        ));
        _ = stdin().read_line(&mut answer);
    }
    if yes || ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        return Ok(());
    }
    Err(Error::Input(format!(
        "nothing was sent to {}, {}; confirm the load with --yes",
        listed(&remote),
        existing.map_or(
            "which is not on loopback",
            |_| "whose tables the operations would change for good"
        )
    )))
}

/// Prints the result even if it cannot be saved.
pub fn deliver(
    result: &RunResult,
    folder: &ResultFolder,
    json: bool,
    verbose: bool,
) -> Result<(), Error> {
    let saved = folder.save(result);
    let summary = report::summary(&report::with_values(result), verbose);
    if json {
        note(summary)
    } else {
        say(summary)
    }
    if saved.is_ok() {
        note(format!(
            "Saved in {}; open report.html there for the charts and the rest.",
            folder.path.display()
        ));
    }
    // Last, or a container's log, which joins both streams, could put a note inside its one long
    // line.
    if json {
        say(folder.as_saved(result).to_json());
    }
    saved
}
