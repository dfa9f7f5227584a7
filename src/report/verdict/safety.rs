//! The words for what `verify` found.

use indexmap::IndexSet;

use super::phrases::what_came_back;
use crate::analysis::safety::{Finding, judge, strikes, untested};
use crate::analysis::verdict::Note;
use crate::report::words::subject;
use crate::results::figures::{counted, listed, named};
use crate::results::{RunResult, Safety, StrategyLine, Survival, Verdict};
use crate::workload::Hazard;

/// How the strategy `label` bore `hazard`. `obstacle` says why it was not tried, if it was not.
pub fn row(result: &RunResult, label: &str, hazard: Hazard, obstacle: Option<&str>) -> Safety {
    let spec = &result.workload.strategy[label];
    let cell = result.cell_under(label, hazard);
    let struck = cell.map_or(0, |cell| strikes(cell, spec, hazard));
    let finding = cell.map(|cell| judge(cell, hazard, struck));
    let verdict = finding
        .as_ref()
        .map_or(Survival::NotApplicable, Finding::survival);
    let untried = obstacle.unwrap_or("the run ended before its turn");
    let mut command = result.environment.command.with("verify").only(&[label]);
    command.add("hazard", hazard.to_string());
    Safety {
        strategy: label.into(),
        hazard,
        verdict,
        struck,
        settings: Default::default(),
        search: None,
        cut_off: None,
        accepted: spec.is_unsafe || spec.accepts.contains(&hazard),
        note: finding.map_or(Some(untried.into()), note),
        command: command
            .step("")
            .command
            .filter(|_| verdict == Survival::Violated),
    }
}

fn note(finding: Finding<'_>) -> Option<String> {
    Some(match finding {
        Finding::BrokeData => return None,
        Finding::Survived { unreached } if unreached.is_empty() => return None,
        Finding::Survived { unreached } => format!("{} was not tested", listed(&unreached)),
        Finding::StayedLocked => "nobody got the lock again after its holder died".into(),
        Finding::StoreLostData => "the store itself lost data".into(),
        Finding::NotAudited => "the data could not be audited".into(),
        Finding::NothingChecks => "nothing checks the data; add a [check.NAME]".into(),
        Finding::NoCommits(cell) => what_came_back(cell),
        Finding::LeaseOutlasted => {
            "its lease did not run out when it should have, so the hazard did not strike".into()
        }
        Finding::DidNotStrike => "the hazard did not strike".into(),
    })
}

fn line(result: &RunResult, strategy: &str) -> StrategyLine {
    let with = |verdict| {
        let rows = result
            .safety
            .iter()
            .filter(|row| row.strategy == strategy && row.verdict == verdict);
        let name = |row: &Safety| {
            let is_excused = verdict == Survival::Violated
                && row.accepted
                && !result.workload.strategy[strategy].is_unsafe;
            format!(
                "{}{}",
                row.hazard,
                if is_excused { " (accepted)" } else { "" }
            )
        };
        rows.map(name).collect::<Vec<_>>()
    };
    let race = result
        .safety
        .iter()
        .find(|row| row.strategy == strategy && row.search.is_some());
    let text = match (
        &with(Survival::Violated)[..],
        with(Survival::Survived).len() as u64,
    ) {
        ([], _) if race.is_some_and(|row| row.verdict == Survival::Unknown) => {
            race.and_then(|row| row.note.clone()).unwrap_or_default()
        }
        ([], 0) => "no hazard struck it".into(),
        ([], 1) if race.is_some_and(|row| row.verdict == Survival::Survived) => {
            race.and_then(|row| row.note.clone()).unwrap_or_default()
        }
        ([_], _) if race.is_some_and(|row| row.verdict == Survival::Violated) => format!(
            "has {}",
            race.and_then(|row| row.note.as_deref()).unwrap_or_default()
        ),
        ([], survived) => format!(
            "survived the {} that struck it",
            counted(survived, "hazard")
        ),
        (broken, _) => format!("broke under {}", named(broken, "hazards")),
    };
    StrategyLine {
        strategy: strategy.into(),
        group: None,
        text,
    }
}

pub fn verdict(result: &RunResult) -> Verdict {
    let labels = |wanted: fn(&&Safety) -> bool| -> IndexSet<_> {
        result
            .safety
            .iter()
            .filter(wanted)
            .map(|row| row.strategy.as_str())
            .collect()
    };
    let all = labels(|_| true);
    let racy = labels(|row| row.search.is_some() && row.verdict == Survival::Violated);
    let failing = labels(|row| row.fails_the_gate());
    let unknown = labels(|row| row.verdict == Survival::Unknown);
    let has = |label: &str| {
        let row = result
            .safety
            .iter()
            .find(|row| row.strategy == label && row.search.is_some());
        format!(
            "{} has {}.",
            subject(label),
            row.and_then(|row| row.note.as_deref()).unwrap_or_default()
        )
    };
    let headline: String = match failing.len() {
        0 if result.partial => {
            "The run was cut short; nothing had broken that is not accepted.".into()
        }
        0 if !unknown.is_empty() => format!("It is not known whether {} has a race.", unknown[0]),
        0 if labels(|row| row.verdict != Survival::NotApplicable).is_empty() => {
            "No hazard struck, so nothing is known.".into()
        }
        0 if !untested(result).is_empty() => {
            format!(
                "No hazard struck {}, so nothing is known of it.",
                untested(result)[0]
            )
        }
        0 if labels(|row| row.verdict == Survival::Violated).is_empty() => {
            "Nothing broke under the hazards that struck.".into()
        }
        0 if !racy.is_empty() => format!(
            "{} Whatever broke is marked unsafe, or accepts that hazard.",
            has(racy[0])
        ),
        0 => "Whatever broke is marked unsafe, or accepts that hazard.".into(),
        1 if result
            .safety
            .iter()
            .all(|row| !row.fails_the_gate() || row.search.is_some()) =>
        {
            has(failing[0])
        }
        1 => format!("{} broke under a hazard.", failing[0]),
        count => format!("{count} of {} strategies broke under a hazard.", all.len()),
    };
    let headline = headline + &crate::report::race::beside_a_rival(result);
    let advice =
        "If you can live with a hazard, list it in the strategy, like accepts = [\"long-pause\"].";
    let unreached = result.cells.iter().filter_map(Note::checks_not_reached);
    let mut notes = IndexSet::<_>::from_iter(unreached.map(|note| super::notes::note(&note)));
    notes.extend((!failing.is_empty()).then(|| advice.to_owned()));
    Verdict {
        headline,
        lines: all.iter().map(|label| line(result, label)).collect(),
        notes: Vec::from_iter(notes),
        ..Verdict::default()
    }
}
