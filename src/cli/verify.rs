//! `lockbench verify`.

use super::args::RunFlags;
use super::exporter::Exporter;
use super::measure::{confirm, deliver, report_halt, run};
use super::output::note;
use super::progress::Progress;
use super::study::{Question, study};
use super::{Exit, runtime, signals};
use crate::address::trust::isolate_named_authorities;
use crate::analysis::safety;
use crate::model::Error;
use crate::planner::{Inapplicable, Study, Verification, plan};
use crate::report::{self, ResultFolder};
use crate::results::figures::counted;
use crate::results::{RunResult, Safety, Survival};
use crate::runner::Ending;
use crate::workload::Hazard;

pub fn verify(workload: &str, chosen: &[Hazard], flags: &RunFlags) -> Result<Exit, Error> {
    if flags.shards.shard.is_some() {
        return Err(Error::Input(
            "verify starts its own processes; remove --shard".into(),
        ));
    }
    let mut base = study(Question::Verify, workload, flags, &[])?;
    let can_be_stepped = base.points[0].workload().can_be_stepped();
    let is_chosen = |hazard: &Hazard| match chosen {
        [] => can_be_stepped || *hazard != Hazard::Race,
        _ => chosen.contains(hazard),
    };
    let hazards: Vec<_> = Hazard::all().iter().copied().filter(is_chosen).collect();
    for hazard in chosen {
        base.options.command.add("hazard", hazard.to_string());
    }
    let Verification {
        studies,
        stepped,
        inapplicable,
    } = Verification::new(&base, &hazards)?;
    base.options.stepped = stepped;
    let searches_races = !base.options.stepped.is_empty();
    if studies.is_empty() && !searches_races {
        let reason = &inapplicable[0].reason;
        return Err(Error::Input(format!(
            "no such hazard applies ({reason}); leave --hazard out"
        )));
    }
    isolate_named_authorities(base.options.given.values());
    let folder = ResultFolder::new(flags.out.as_deref(), &base.points[0].workload().name)?
        .saving_values(flags.save_values);
    let all = Vec::from_iter(searches_races.then_some(&base).into_iter().chain(&studies));
    for study in &all {
        confirm(study, &plan(study), flags.yes)?;
    }
    let trials = studies.iter().flat_map(Study::strategies).count();
    if trials > 0 {
        note(format!(
            "{}, of up to a few seconds each.",
            counted(trials as u64, "trial")
        ));
    }

    let exporter = flags.metrics.as_deref().map(Exporter::start).transpose()?;
    let progress = Progress::new(&all, 1, None, exporter);
    let Ending { mut result, halt } = runtime()?.block_on(async {
        Ok::<_, Error>(run(Question::Verify, &all, progress, signals::watch()?).await)
    })?;
    if let Some(result) = &mut result {
        result.workload = (**base.points[0].workload()).clone();
        result.safety = matrix(result, &hazards, &inapplicable);
        report::cures::name_command(result, &folder.path);
        report::conclude(result);
    }
    let saved = result
        .as_ref()
        .map(|result| deliver(result, &folder, flags.json, flags.verbose));
    let halted = halt.map(report_halt);
    saved.transpose()?;
    Ok(match (halted, result.as_ref().map(exit_of_verify)) {
        (Some(Exit::Interrupted), _) => Exit::Interrupted,
        (_, Some(Exit::DataBroken)) => Exit::DataBroken,
        (halted, judged) => halted.or(judged).unwrap_or(Exit::ServerTrouble),
    })
}

pub fn exit_of_verify(result: &RunResult) -> Exit {
    if result.safety.iter().any(Safety::fails_the_gate) {
        Exit::DataBroken
    } else if safety::untested(result).is_empty()
        && result
            .safety
            .iter()
            .all(|row| row.verdict != Survival::Unknown)
    {
        Exit::Done
    } else {
        Exit::ServerTrouble
    }
}

fn matrix(result: &RunResult, hazards: &[Hazard], inapplicable: &[Inapplicable]) -> Vec<Safety> {
    let mut rows = Vec::new();
    for label in result.workload.strategy.keys() {
        for &hazard in hazards {
            let obstacle = inapplicable
                .iter()
                .find(|case| case.label == *label && case.hazard == hazard);
            let obstacle = obstacle.map(|case| case.reason.as_str());
            let searched = result
                .safety
                .iter()
                .find(|row| row.strategy == *label && row.hazard == hazard);
            rows.push(
                searched
                    .cloned()
                    .unwrap_or_else(|| report::safety_row(result, label, hazard, obstacle)),
            );
        }
    }
    rows
}
