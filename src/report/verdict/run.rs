//! The words for the findings of one point.

use super::next_steps::next_steps;
use super::phrases::{
    excluded, figures, fits_a_headline, headline_of, left_undone, miss, notably_undone, recovery,
    success,
};
use super::{changes, notes};
use crate::analysis::ranking::{Exclusion, Measure, Preference, is_eligible, is_failing};
use crate::analysis::slo;
use crate::analysis::verdict::{
    Cause, Doubt, Findings, Gap, Headline, Line, NoneEligible, Standing, Why,
};
use crate::audit::AuditStatus;
use crate::report::race;
use crate::results::figures::{counted, number, percent, time};
use crate::results::{Cell, Group, RunResult, StrategyLine, Verdict};

/// `cells` are those of the point that the findings are about.
pub fn verdict(result: &RunResult, cells: &[&Cell], findings: Findings<'_>) -> Verdict {
    let (headline, subject) = match &findings.headline {
        Headline::NoneEligible(why) => (none_eligible(why), None),
        Headline::AllMissSlo { closest } => {
            let rest = format!("; {} comes closest", closest.strategy);
            (
                headline_of("No safe strategy meets the SLO", &rest),
                Some(*closest),
            )
        }
        Headline::Take { pick, why, doubt } => (take(result, cells, pick, why, doubt), Some(*pick)),
    };
    let pick = findings.verdict.recommended.as_ref();
    let racy = cells
        .iter()
        .filter(|cell| cell.has_race() && pick.is_some());
    let races = racy.filter_map(|cell| {
        let first = format!("{} {}.", cell.strategy, race::status(cell.info.race?));
        let further = race::further(result, &cell.strategy);
        Some(first + &further.map_or(String::new(), |races| format!(" It also has {races}.")))
    });
    let mut subhead = Vec::from_iter(races.take(1));
    subhead.extend(pick.and_then(|pick| changes::sentence(result, pick)));
    subhead.extend(race::only_equal_requests(result));
    Verdict {
        headline,
        subhead: (!subhead.is_empty()).then(|| subhead.join(" ")),
        lines: findings
            .lines
            .iter()
            .map(|each| line(cells, each))
            .collect(),
        notes: notes::of_run(result, cells, subject, findings.hot_key.as_ref()),
        next_steps: next_steps(result, &findings.verdict.settings, &findings.steps),
        ..findings.verdict
    }
}

pub fn none_eligible(why: &NoneEligible) -> String {
    let NoneEligible::Excluded(reasons) = why else {
        return "Nothing was measured: no operation was committed.".into();
    };
    let why = match Vec::from_iter(reasons)[..] {
        [Exclusion::Control] => "only the control with no lock was run",
        [Exclusion::Race] => "each has a race",
        [Exclusion::BrokeData] => "each broke the data",
        [Exclusion::MarkedUnsafe] => "each is marked unsafe",
        _ => "each is out, for the reason in its row",
    };
    headline_of("No strategy can be recommended", &format!(": {why}"))
}

/// "fastest" and "faster"
fn qualities(cell: &Cell) -> [&'static str; 2] {
    match Measure::of(cell) {
        Measure::Throughput => ["fastest", "faster"],
        Measure::Latency if is_failing(cell) => ["most successful", "more successful"],
        Measure::Latency => ["quickest", "quicker"],
        Measure::Ticks => ["most punctual", "more punctual"],
    }
}

/// What the eligible strategies have been through.
fn tested(cell: &Cell) -> &'static str {
    match (cell.audit.status, cell.info.race) {
        (AuditStatus::Valid, _) => "that passed",
        (_, Some(search)) if search.has_answer() => "with no race found",
        _ => "of those that ran",
    }
}

fn besides(preference: Option<Preference>) -> &'static str {
    match preference {
        Some(Preference::ShorterTail) => ", and it has a lower p99",
        Some(Preference::HoldsAcrossMachines) => ", and it holds across machines",
        Some(Preference::NoFurtherServer) => ", and it needs no further server",
        Some(Preference::KeepsItsLock) => ", and it cannot lose its lock unnoticed",
        Some(Preference::NoCaveat) => ", and it has no caveat",
        None => "",
    }
}

/// Any doubt stands in the headline, and nowhere else.
fn take(
    result: &RunResult,
    cells: &[&Cell],
    pick: &Cell,
    why: &Why,
    doubt: &Option<Doubt>,
) -> String {
    let ([best, better], tested) = (qualities(pick), tested(pick));
    let is_unchecked =
        pick.audit.status == AuditStatus::Unchecked && tested != "with no race found";
    let reason = match (why, doubt) {
        (_, Some(Doubt::Rejects(share))) => format!(
            "it rejects {} of its operations, so its figures say little",
            percent(*share)
        ),
        (_, Some(Doubt::MayRace)) => {
            "it may have a race, as the search for races gave no answer".into()
        }
        (_, Some(Doubt::CutShort)) => {
            "the run was cut short before all strategies had a trial".into()
        }
        _ if is_unchecked => {
            return headline_of(
                &format!("Take {} for speed alone", pick.strategy),
                ": nothing checked the data",
            );
        }
        (Why::NoRival, _) => without_a_rival(result, cells, pick),
        (Why::Room(count, preference), _) => format!(
            "one of {count} that meet the SLO with room to spare{}",
            besides(*preference)
        ),
        (Why::Best, None) => format!("it is the {best} {tested}"),
        (Why::Best, Some(Doubt::OneTrial)) => {
            format!("it was the {best} {tested}, but in only one trial")
        }
        (Why::Best, Some(Doubt::Noise)) => {
            format!("it was the {best} {tested}, but its lead may be noise")
        }
        (Why::Close(preference), None) => format!(
            "no other is over {} {better}{}",
            percent(pick.terms.margin()),
            besides(*preference)
        ),
        (Why::Close(preference), Some(_)) => {
            format!("it seems close to the {best}{}", besides(*preference))
        }
    };
    let opening = format!("Take {}", pick.strategy);
    let is_long = !fits_a_headline(&format!("{opening}: {reason}."));
    let is_doubted = doubt
        .as_ref()
        .is_some_and(|doubt| *doubt != Doubt::Noise || is_long);
    headline_of(
        &(opening + if is_doubted { " for now" } else { "" }),
        &format!(": {reason}"),
    )
}

fn without_a_rival(result: &RunResult, cells: &[&Cell], pick: &Cell) -> String {
    let mut others = cells
        .iter()
        .filter(|cell| cell.strategy != pick.strategy && is_eligible(cell))
        .peekable();
    let passed = match pick.audit.status {
        _ if others.peek().is_some() && others.any(|cell| slo::holds(cell)) => {
            return "the others leave more of the work undone".into();
        }
        _ if cells.iter().filter(|cell| is_eligible(cell)).count() > 1 => {
            return "it alone meets the SLO".into();
        }
        AuditStatus::Unchecked => "no race was found in it",
        _ if result.workload.leaves_sql_unchecked() => "it passed the audit of lockbench's table",
        _ if result.workload.fault.is_empty() => "it passed the audit with no faults",
        _ => "it passed the audit under these faults",
    };
    format!("{passed}, and no other is eligible")
}

fn gap(gap: &Gap<'_>) -> String {
    let cell = gap.cell;
    let text = match Measure::of(gap.pick) {
        Measure::Throughput => match gap.throughput {
            ratio if !ratio.is_finite() => format!("{}/s", number(cell.throughput.estimate)),
            ratio @ ..1.0 => format!("{} fewer commits", percent(1.0 - ratio)),
            1.0 => "as many commits".into(),
            ratio => format!("{} more commits", percent(ratio - 1.0)),
        },
        Measure::Latency if is_failing(cell) || is_failing(gap.pick) => {
            return success(cell);
        }
        Measure::Latency => match gap.p99.unwrap_or(1.0) {
            1.0 => "the same p99".into(),
            ratio @ ..1.0 => format!("a p99 {} shorter", percent(1.0 - ratio)),
            ratio @ ..2.0 => format!("a p99 {} longer", percent(ratio - 1.0)),
            ratio => format!("a p99 {ratio:.1} times as long"),
        },
        Measure::Ticks => return figures(cell),
    };
    match gap.shared_rounds {
        Some(trials) => format!(
            "{text} in the {} that both ran",
            counted(trials as u64, "trial")
        ),
        None => text,
    }
}

fn line(cells: &[&Cell], line: &Line<'_>) -> StrategyLine {
    let cell = line.cell;
    let (group, standing) = match &line.standing {
        Standing::Picked if Measure::of(cell) == Measure::Ticks => {
            (Group::Take, Some(figures(cell)))
        }
        Standing::Picked => (Group::Take, notably_undone(cell)),
        Standing::Close(by) if Measure::of(cell) == Measure::Latency && slo::has_room(cell) => (
            Group::Close,
            Some(format!("{}, and well within the SLO", gap(by))),
        ),
        Standing::Close(by) => (Group::Close, Some(gap(by))),
        Standing::Behind(by) => (
            Group::Behind,
            Some(format!("{}, which may be noise", gap(by))),
        ),
        Standing::Beaten(by) => (Group::Out, Some(gap(by))),
        Standing::MissesSlo => (Group::Out, Some(miss(cell))),
        Standing::DoesLess(undone) => (
            Group::Out,
            Some(format!(
                "{}, so its speed is not compared",
                left_undone(*undone)
            )),
        ),
        Standing::Excluded(reason) => (Group::Out, Some(excluded(cell, *reason))),
    };
    let has_late_commits = cell.counts.completed == 0 && is_eligible(cell);
    let broke_too =
        cell.has_race() && cell.audit.status == AuditStatus::Violated && !cell.audit.blames_store();
    let parts = [
        standing,
        broke_too.then(|| "it also broke the data under load".into()),
        has_late_commits.then(|| "all its commits came after the measured time".into()),
        line.has_much_shorter_tail
            .then(|| "but a much lower p99".into()),
        line.cause.as_ref().map(|found| cause(cell, found)),
        recovery(cell).filter(|_| !matches!(line.standing, Standing::Excluded(_))),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    let is_alone = cells.iter().filter(|cell| is_eligible(cell)).count() == 1;
    StrategyLine {
        strategy: cell.strategy.clone(),
        group: Some(group),
        text: match parts[..] {
            [] if is_alone => "the only one eligible".into(),
            [] => "the one to take".into(),
            _ => parts.join("; "),
        },
    }
}

fn cause(cell: &Cell, cause: &Cause<'_>) -> String {
    match *cause {
        Cause::Spent(cell, ref spent) => crate::report::time::spent(cell, spent),
        Cause::Queueing { share } => format!(
            "{} of the time waiting for its keys and reading them",
            percent(share)
        ),
        Cause::Polls {
            retries_per_commit: retries,
        } => format!("it polls, with {} retries a commit", number(retries)),
        Cause::Retries {
            reason,
            share_of_attempts: share,
        } => {
            let fate = match reason {
                "busy" | "conflict" if cell.info.traits().resends_requests => {
                    "requests were refused and sent again"
                }
                "conflict" => "attempts conflict",
                "deadlock" => "attempts deadlock",
                "fenced" => "attempts are refused by the fence",
                _ => "attempts lose their connection",
            };
            format!("{} of its {fate}", percent(share))
        }
        Cause::RoundTrips {
            trips,
            better,
            fewer,
        } => {
            let (name, digits) = (&better.strategy, if fewer < 1.0 { 2 } else { 1 });
            format!("it makes {trips:.1} round trips a commit, and {name} {fewer:.digits$}")
        }
        Cause::Takeover { median_us } => {
            format!("after a crash, another took over in {}", time(median_us))
        }
    }
}
