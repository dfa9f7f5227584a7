//! The words for what `verify` found.

use indexmap::{IndexMap, IndexSet};

use super::phrases::{fits_a_headline, what_came_back};
use super::{changes, notes};
use crate::analysis::safety::{Finding, judge, strikes, untested};
use crate::report::words::subject;
use crate::report::{cures, race};
use crate::results::figures::{counted, listed, named};
use crate::results::race::{Anomaly, Flaw};
use crate::results::{NextStep, RunResult, Safety, StrategyLine, Survival, Verdict};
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
        Finding::Survived { unreached } => format!("{} never ran", listed(&unreached)),
        Finding::StayedLocked => "nobody got the lock again after its holder died".into(),
        Finding::StoreLostData => "the store itself lost data".into(),
        Finding::NotAudited => "the data could not be audited".into(),
        Finding::CutShort => "the run ended during its trial".into(),
        Finding::NothingChecks => "nothing checks the data; add a [check.NAME]".into(),
        Finding::NoCommits(cell) if cell.trials.iter().any(|trial| !trial.faults.is_empty()) => {
            "no operation was committed around the outage, so there was nothing to check".into()
        }
        Finding::NoCommits(cell) => what_came_back(cell),
        Finding::LeaseOutlasted => {
            "its lease did not run out when it should have, so the hazard did not strike".into()
        }
        Finding::DidNotStrike => "the hazard did not strike".into(),
    })
}

fn line(result: &RunResult, strategy: &str) -> StrategyLine {
    let rows = Vec::from_iter(result.safety.iter().filter(|row| row.strategy == strategy));
    let with = |verdict| {
        Vec::from_iter(
            rows.iter()
                .filter(|row| row.verdict == verdict)
                .map(|row| row.hazard.to_string()),
        )
    };
    let (broken, survived) = (with(Survival::Violated), with(Survival::Survived));
    let search = rows.iter().find(|row| row.search.is_some());
    let searched = search.and_then(|row| Some((row.verdict, row.note.clone()?)));
    let text = match (broken.len(), survived.len(), searched) {
        (0, _, Some((Survival::Unknown, note)))
        | (0, 1, Some((Survival::Survived, note)))
        | (1, _, Some((Survival::Violated, note))) => note,
        (0, 0, _) => "no hazard struck it".into(),
        (0, count, _) => format!(
            "survived the {} that struck it",
            counted(count as u64, "hazard")
        ),
        _ => format!("broke under {}", named(&broken, "hazards")),
    };
    StrategyLine {
        strategy: strategy.into(),
        group: None,
        text,
    }
}

/// The gravest thing that a search found, and whose it is. What fails the command comes first.
fn gravest(result: &RunResult) -> Option<(&Safety, Flaw)> {
    let found = race::searches(result).filter_map(|(row, search)| Some((row, search.flaw(true)?)));
    found.min_by_key(|(row, flaw)| (row.verdict != Survival::Violated, row.accepted, *flaw as u8))
}

/// A fix that was tested: the search's first, or what a strategy without the race does otherwise.
fn fix(result: &RunResult, row: &Safety) -> Option<String> {
    let search = row.search.as_ref()?;
    let sound = race::searches(result).filter(|(other, search)| {
        other.verdict == Survival::Survived && search.flaw(true).is_none()
    });
    let theirs =
        Vec::from_iter(sound.filter_map(|(other, _)| changes::of(result, &other.strategy)));
    let found = search.cures.first().map(cures::action);
    // No cure that the search tries moves an unlock.
    let mut fix = match search.races.first().and_then(|race| race.name) {
        Some(Anomaly::EarlyUnlock) => theirs.into_iter().next().or(found),
        _ => found.or(theirs.into_iter().next()),
    }?;
    fix.get_mut(..1)?.make_ascii_uppercase();
    Some(fix + ".")
}

/// The findings, a sentence each. The first is the headline.
fn sentences(result: &RunResult) -> Vec<String> {
    let labels = |wanted: &dyn Fn(&Safety) -> bool| {
        let rows = result.safety.iter().filter(|row| wanted(row));
        Vec::from_iter(IndexSet::<_>::from_iter(
            rows.map(|row| row.strategy.as_str()),
        ))
    };
    let mut all = Vec::new();
    let mut harmless = Vec::new();
    if let Some((row, flaw)) = gravest(result) {
        let name = row.race_status().and_then(|race| race.name);
        let finding = format!("{} {}.", subject(&row.strategy), race::flaw(flaw, name));
        let fix = fix(result, row);
        let also = fix.as_ref().map_or("It also has", |_| "That also fixes");
        let further = race::further(result, &row.strategy).map(|races| format!("{also} {races}."));
        let said = if row.verdict == Survival::Violated {
            &mut all
        } else {
            &mut harmless
        };
        said.extend([finding].into_iter().chain(fix).chain(further));
    }
    let is_said = |row: &Safety| {
        gravest(result).is_some_and(|(said, _)| {
            said.strategy == row.strategy && said.verdict == Survival::Violated
        })
    };
    match labels(&|row| row.fails_the_gate() && !is_said(row))[..] {
        [] => {}
        [only] => all.push(format!("{} {}.", subject(only), line(result, only).text)),
        ref several => all.push(format!(
            "{} broke under a hazard.",
            named(several, "strategies")
        )),
    }
    for row in result
        .safety
        .iter()
        .filter(|row| row.verdict == Survival::Unknown)
        .take(1)
    {
        all.push(format!(
            "It is not known whether {} has a race.",
            row.strategy
        ));
    }
    let broken = labels(&|row| row.verdict == Survival::Violated);
    match untested(result)[..] {
        _ if result.partial && all.is_empty() => {
            let what = broken.first().map_or("nothing", |_| "only what is allowed");
            all.push(format!("The run was cut short. Until then, {what} broke."))
        }
        _ if labels(&|row| row.verdict != Survival::NotApplicable).is_empty() => {
            all.push("No hazard struck, so nothing is known.".into())
        }
        [first, ..] => all.push(format!(
            "No hazard struck {first}, so nothing is known of it."
        )),
        [] => {}
    }
    if all.is_empty() {
        let name = |label| {
            if label == "none" {
                "the control"
            } else {
                label
            }
        };
        let allowed = Vec::from_iter(broken.into_iter().map(name));
        all.push(match named(&allowed, "strategies") {
            who if !who.is_empty() => format!("Only {who} broke, as the workload allows."),
            _ if result.cells.is_empty() => "No race was found.".into(),
            _ => "Nothing broke under the hazards that struck.".into(),
        });
    }
    all.into_iter()
        .chain(harmless)
        .chain(race::only_equal_requests(result))
        .collect()
}

/// What was not tested, and why.
fn omissions(result: &RunResult) -> impl Iterator<Item = String> {
    let mut hazards = IndexMap::<_, Vec<_>>::new();
    let is_untested = |row: &&Safety| {
        row.verdict == Survival::NotApplicable
            || (row.verdict == Survival::Survived && row.search.is_none())
    };
    let mut rows = Vec::from_iter(result.safety.iter().filter(is_untested));
    // A trial that proved nothing matters more than a hazard that does not apply.
    rows.sort_by_key(|row| result.cell_under(&row.strategy, row.hazard).is_none());
    for (row, reason) in rows
        .iter()
        .filter_map(|row| Some((row, row.note.as_ref()?)))
    {
        let own = hazards.entry((reason, &row.strategy)).or_default();
        own.push(row.hazard.to_string());
    }
    // Strategies share a sentence only if all of it is true of each.
    let mut strategies = IndexMap::<_, Vec<_>>::new();
    for ((reason, strategy), own) in hazards {
        strategies.entry((reason, own)).or_default().push(strategy);
    }
    strategies.into_iter().map(|((reason, hazards), labels)| {
        let (hazards, labels) = (named(&hazards, "hazards"), named(&labels, "strategies"));
        format!("Not tested under {hazards}, for {labels}: {reason}.")
    })
}

fn next_steps(result: &RunResult) -> Vec<NextStep> {
    let search = gravest(result).and_then(|(row, _)| row.search.as_ref());
    let rank = search.and_then(|search| {
        let text = match search.cures.len() {
            1 => "Measure the fix under load".into(),
            count => format!("Rank the {count} fixes by speed"),
        };
        let command =
            Some(search.cures.first()?.command.clone()).filter(|command| !command.is_empty());
        Some(NextStep { text, command })
    });
    let failing = result.safety.iter().find(|row| row.fails_the_gate());
    let mend = failing.map(|Safety { strategy, hazard, command, .. }| match hazard {
        Hazard::Race | Hazard::Contention | Hazard::TwoProcesses => NextStep { text: format!("Change {strategy}, and test it again"), command: command.clone() },
        _ => NextStep::advice(format!("Use a strategy that survives {hazard}. If you can live with it, add accepts = [\"{hazard}\"] under [strategy.{strategy}]")),
    });
    let unknown = result
        .safety
        .iter()
        .find(|row| row.verdict == Survival::Unknown);
    let settle =
        unknown.and_then(|row| Some(format!("For {}, {}", row.strategy, row.note.as_ref()?)));
    let finish = (result.partial).then(|| {
        result
            .environment
            .command
            .with("verify")
            .step("Run it again, to its end")
    });
    let mut steps = Vec::from_iter(
        [rank, mend, finish, settle.map(NextStep::advice)]
            .into_iter()
            .flatten(),
    );
    if steps.is_empty() && untested(result).is_empty() {
        steps.push(
            result
                .environment
                .command
                .with("run")
                .step("Measure the speed under load"),
        );
    }
    steps
}

pub fn verdict(result: &RunResult) -> Verdict {
    let mut rest = sentences(result).into_iter().peekable();
    let mut headline = rest.next().unwrap_or_default();
    while let Some(next) = rest.next_if(|next| fits_a_headline(&format!("{headline} {next}"))) {
        headline = format!("{headline} {next}");
    }
    let labels = IndexSet::<_>::from_iter(result.safety.iter().map(|row| &row.strategy));
    let unreached = result.cells.iter().filter_map(notes::checks_not_reached);
    let notes = IndexSet::<_>::from_iter(
        unreached
            .chain(race::remarks(result))
            .chain(omissions(result)),
    );
    Verdict {
        headline,
        subhead: rest.reduce(|first, second| format!("{first} {second}")),
        lines: labels.iter().map(|label| line(result, label)).collect(),
        notes: Vec::from_iter(notes),
        next_steps: next_steps(result),
        ..Verdict::default()
    }
}
