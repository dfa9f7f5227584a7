//! The commands that work on saved files.

use std::path::{Path, PathBuf};

use super::Exit;
use super::args::{CompareArgs, ReportArgs, ReportFormat};
use super::measure::{deliver, exit_for};
use super::output::{note, say, say_json};
use crate::analysis::compare::{self, Rules, Status};
use crate::analysis::scalability;
use crate::audit::AuditStatus;
use crate::import::{Column, read_load_table};
use crate::model::Error;
use crate::report::{self, ResultFolder, comparison, trackers};
use crate::results::{self, RunResult, Scalability};

fn open(given: &Path) -> Result<RunResult, Error> {
    let mut result = RunResult::open(given)?;
    report::bring_up_to_date(&mut result);
    Ok(result)
}

pub fn report(args: &ReportArgs) -> Result<(), Error> {
    let result = open(&args.result)?;
    let path = RunResult::path(&args.result);
    match args.format {
        ReportFormat::Table => {
            say(report::summary(&result, args.verbose));
            report::write_derived(
                &result,
                args.out
                    .as_deref()
                    .or(path.parent())
                    .unwrap_or(Path::new(".")),
            )?;
        }
        ReportFormat::GithubThroughput => say_json(&trackers::github_action(&result, false)),
        ReportFormat::GithubLatency => say_json(&trackers::github_action(&result, true)),
        ReportFormat::Bencher => say_json(&trackers::bencher(&result)),
        ReportFormat::BencherV1 => say_json(&trackers::bencher_v1(&result)),
    }
    Ok(())
}

pub fn compare(args: &CompareArgs) -> Result<Exit, Error> {
    let baseline = open(&args.baseline)?;

    let rules = Rules {
        tolerance: args.tolerance,
        relative_to: args.relative_to.clone(),
        allowed: args.allow.clone(),
        force: args.force,
    };
    let candidate = args.candidate.as_deref().map(open).transpose()?;
    let candidate = candidate.as_ref().unwrap_or(&baseline);
    let compared = match &args.pair {
        Some(labels) => compare::compare_pair(&baseline, labels, &rules),
        None => compare::compare(&baseline, candidate, &rules),
    }?;
    match (args.json, args.markdown) {
        (true, _) => say_json(&comparison::json(&compared)),
        (_, true) => say(comparison::markdown(&compared)),
        _ => say(comparison::text(&compared, &candidate.path)),
    }
    if let Some(path) = &args.junit {
        report::write_file(
            path,
            &report::junit(&compared, &candidate.workload.name, args.strict),
        )?;
    }
    if let Some(folder) = &args.out {
        report::write_comparison(&compared, &candidate.workload.name, folder)?;
        note(format!("Saved in {}.", folder.display()));
    }
    Ok(match compared.status {
        Status::Regression => Exit::GateFailed,
        Status::NotComparable | Status::NotTested | Status::NotJudged => Exit::CannotTell,
        Status::Inconclusive if args.strict => Exit::CannotTell,
        Status::Inconclusive | Status::Improved | Status::Same => Exit::Done,
    })
}

pub fn fit(file: &Path, by: Option<&Column>, json: bool) -> Result<(), Error> {
    let mut all = read_load_table(file, by)?;
    if all.is_empty() {
        all.insert(String::new(), Vec::new());
    }
    let mut laws = Vec::new();
    for (series, points) in all {
        let name = by.map(|_| series);
        let whose = name.iter().map(|name| format!("`{name}` in "));
        let whose = format!("{}{}", String::from_iter(whose), file.display());
        let law = scalability::of_points(&points)
            .map_err(|why| Error::Input(format!("{whose} cannot be fitted: {why}")))?;
        if let Some((load, times)) = scalability::repeated_load(&points) {
            let cure = if by.is_none() {
                " If the file holds several series, fit each with --by COLUMN."
            } else {
                ""
            };
            note(format!(
                "Note: the load {load} appears {times} times in {whose}, and all are fitted as one curve.{cure}"
            ));
        }
        laws.push(Scalability {
            strategy: name,
            ..law
        });
    }
    match (json, by) {
        (true, None) => say_json(&laws[0]),
        (true, Some(_)) => say_json(&laws),
        (false, _) => laws.iter().for_each(|law| say(report::fit(law))),
    }
    Ok(())
}

/// Merges the results, and exits as the run would have in one process.
pub fn merge(shards: &[PathBuf], out: Option<&Path>, json: bool) -> Result<Exit, Error> {
    let mut result = results::merge(shards)?;
    result
        .cells
        .iter_mut()
        .for_each(results::Cell::derive_figures);
    report::conclude(&mut result);
    deliver(
        &result,
        &ResultFolder::new(out, &result.workload.name)?,
        json,
        false,
    )?;
    let is_short = result.partial
        || result
            .cells
            .iter()
            .any(|cell| cell.audit.status == AuditStatus::Unknown);
    Ok(exit_for(
        &result.cells,
        is_short.then_some(Exit::ServerTrouble),
        result.cells[0].settings.is_empty(),
    ))
}
