//! The words for the findings of one point.

use super::next_steps::next_steps;
use super::notes::note;
use super::phrases::{excluded, figures, headline_of, left_undone, miss, notably_undone, recovery};
use crate::analysis::ranking::{Exclusion, Measure, Preference, is_failing, worst_success};
use crate::analysis::verdict::{
    Cause, Findings, Gap, Headline, Line, NoneEligible, Phase, Standing, Why,
};
use crate::audit::AuditStatus;
use crate::results::figures::{counted, number, percent, time};
use crate::results::{Cell, Group, RunResult, StrategyLine, Verdict};

pub fn verdict(result: &RunResult, findings: Findings<'_>) -> Verdict {
    Verdict {
        headline: headline(result, &findings.headline)
            + crate::report::race::only_equal_requests(result),
        lines: findings.lines.iter().map(line).collect(),
        notes: findings.notes.iter().map(note).collect(),
        next_steps: next_steps(result, &findings.verdict.settings, &findings.steps),
        ..findings.verdict
    }
}

pub fn none_eligible(why: &NoneEligible) -> String {
    let NoneEligible::Excluded(reasons) = why else {
        return "Nothing was measured: no operation was committed.".into();
    };
    let each = |reason: &Exclusion| match reason {
        Exclusion::Control => "is the control with no lock",
        Exclusion::Race => "has a race",
        Exclusion::StoreLostData => "ran while the store lost data",
        Exclusion::BrokeData => "broke the data",
        Exclusion::NoCommits => "committed nothing",
        Exclusion::NotAudited => "could not be audited",
        Exclusion::MarkedUnsafe => "is marked unsafe",
        Exclusion::SharesOwnSql => "leaves your own SQL unguarded",
        Exclusion::ApartFromService => "works on other data",
        Exclusion::Refuses => "refuses most of some operation",
        Exclusion::FewerRows => "changes too few rows",
        Exclusion::Ceiling => "fits only work that needs no read",
    };
    let why = match reasons.first() {
        Some(Exclusion::Control) => "only the control with no lock was run".into(),
        _ if reasons.len() > 2 => "each is out, for the reason in its row".into(),
        _ => format!(
            "each {}",
            Vec::from_iter(reasons.iter().map(each)).join(", or ")
        ),
    };
    headline_of("No strategy can be recommended", &format!(": {why}"))
}

fn headline(result: &RunResult, headline: &Headline<'_>) -> String {
    match headline {
        Headline::NoneEligible(why) => none_eligible(why),
        Headline::AllMissSlo { closest } => headline_of(
            "No safe strategy meets the SLO",
            &format!("; {} comes closest", closest.strategy),
        ),
        Headline::Take(pick, why) => headline_of(
            &format!("Take {}", pick.strategy),
            &reason(result, pick, why),
        ),
    }
}

/// What the best of the strategies is, and what each that is level with it is.
fn qualities(cell: &Cell) -> [&'static str; 2] {
    match Measure::of(cell) {
        Measure::Throughput => ["fastest", "fast"],
        Measure::Latency if is_failing(cell) => ["most successful", "successful"],
        Measure::Latency => ["quickest", "quick"],
        Measure::Ticks => ["most punctual", "punctual"],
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
        Some(Preference::ShorterTail) => ", and it has a shorter tail",
        Some(Preference::HoldsAcrossMachines) => ", and it holds across machines",
        Some(Preference::NoFurtherServer) => ", and it needs no further server",
        Some(Preference::KeepsItsLock) => ", and it cannot lose its lock unnoticed",
        Some(Preference::NoCaveat) => ", and it has no caveat",
        None => "",
    }
}

/// What follows "Take NAME".
fn reason(result: &RunResult, pick: &Cell, why: &Why<'_>) -> String {
    let [best, level] = qualities(pick);
    let tested = tested(pick);
    let is_searched = pick.info.race.is_some_and(|search| search.has_answer());
    let is_unchecked = pick.audit.status == AuditStatus::Unchecked;
    match *why {
        Why::CutShort => " for now: the best of those that ran before the run was cut short".into(),
        _ if is_unchecked && !is_searched => " for speed alone: nothing checked the data".into(),
        Why::OnlyEligible if is_unchecked => {
            ": no race was found in it, and no other is eligible".into()
        }
        Why::OnlyEligible => {
            let faults = match result.workload.fault[..] {
                [] => "with no faults",
                _ => "under these faults",
            };
            match result.workload.leaves_sql_unchecked() {
                true => {
                    ": it passed the audit of lockbench's table, and no other is eligible".into()
                }
                false => format!(": it passed the audit {faults}, and no other is eligible"),
            }
        }
        Why::OthersDoLess => ": the others leave more of the work undone".into(),
        Why::AloneMeetsSlo => ": it alone meets the SLO".into(),
        Why::Room(count, preference) => {
            format!(
                ": one of {count} that meet the SLO with room to spare{}",
                besides(preference)
            )
        }
        Why::Ahead(next) => format!(
            ": the {best} {tested}; {} has {}",
            next.cell.strategy,
            gap(&next)
        ),
        Why::Level(preference) => {
            let margin = percent(pick.terms.margin());
            format!(
                ": as {level} as any (within {margin}){}",
                besides(preference)
            )
        }
        Why::Close(preference) => format!(": close to the {best}{}", besides(Some(preference))),
        Why::Leads { close: 0 } => format!(": it was the {best} {tested}"),
        Why::Leads { close: 1 } => {
            format!(": it was the {best} {tested}, and one other is close")
        }
        Why::Leads { close } => {
            format!(": it was the {best} {tested}, and {close} others are close")
        }
        Why::OneTrial(None) => format!(" for now: the {best} {tested}, in only one trial"),
        Why::OneTrial(preference) => {
            format!(
                " for now: close to the {best} in one trial{}",
                besides(preference)
            )
        }
    }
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
            return format!("{} success", percent(worst_success(cell)));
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
        _ if gap.pick.samples().count() == 1 => format!("{text} in one trial"),
        Some(rounds) => format!("{text} in {}", counted(rounds as u64, "shared round")),
        None => text,
    }
}

fn standing(cell: &Cell, standing: &Standing<'_>) -> (Group, String) {
    match standing {
        Standing::Picked { leads, is_alone } => {
            let ([best, _], tested) = (qualities(cell), tested(cell));
            let text = match Measure::of(cell) {
                Measure::Ticks => figures(cell),
                _ if *is_alone => "the only one eligible".into(),
                _ if *leads => format!("the {best} {tested}"),
                _ => format!("close to the {best}"),
            };
            (Group::Take, text + &notably_undone(cell))
        }
        Standing::Close(by) => (Group::Close, gap(by)),
        Standing::Behind {
            gap: by,
            rounds: ..2,
            ..
        } => (Group::Behind, gap(by)),
        Standing::Behind {
            gap: by,
            lost,
            rounds,
        } => (
            Group::Behind,
            format!("{}, behind in {lost} of {rounds} rounds", gap(by)),
        ),
        Standing::Beaten(by) => (Group::Out, gap(by)),
        Standing::MissesSlo => (Group::Out, miss(cell)),
        Standing::DoesLess(undone) => (
            Group::Out,
            format!("{}, so its speed is not compared", left_undone(*undone)),
        ),
        Standing::Excluded(reason) => (Group::Out, excluded(cell, *reason)),
    }
}

fn line(line: &Line<'_>) -> StrategyLine {
    let cell = line.cell;
    let (group, standing) = standing(cell, &line.standing);
    let tail = line.tail.map(|times| match times {
        1.0.. => format!("a p99 {times:.1} times as long"),
        _ => "but a much shorter tail".into(),
    });
    let is_excluded = matches!(line.standing, Standing::Excluded(_));
    let recovery = recovery(cell).filter(|_| !is_excluded);
    let parts = [
        Some(standing),
        tail,
        line.cause.as_ref().map(cause),
        recovery,
    ];
    StrategyLine {
        strategy: cell.strategy.clone(),
        group: Some(group),
        text: Vec::from_iter(parts.into_iter().flatten()).join("; "),
    }
}

fn cause(cause: &Cause<'_>) -> String {
    match cause {
        Cause::Spent(cell, spent) => crate::report::time::spent(cell, spent),
        Cause::Queueing { share } => format!(
            "{} of the time waiting for its keys and reading them",
            percent(*share)
        ),
        Cause::Resent { share_of_attempts } => {
            format!(
                "{} of its requests were refused and sent again",
                percent(*share_of_attempts)
            )
        }
        Cause::Polls { retries_per_commit } => format!(
            "it polls, with {} retries a commit",
            number(*retries_per_commit)
        ),
        Cause::Retries {
            reason,
            share_of_attempts,
        } => {
            let fate = match *reason {
                "conflict" | "deadlock" => reason,
                "fenced" => "are refused by the fence",
                _ => "lose their connection",
            };
            format!("{} of its attempts {fate}", percent(*share_of_attempts))
        }
        Cause::RoundTrips {
            trips,
            better,
            fewer,
        } => format!(
            "it makes {trips:.1} round trips a commit, and {} {fewer:.digits$}",
            better.strategy,
            digits = if *fewer < 1.0 { 2 } else { 1 }
        ),
        Cause::SlowPhase {
            phase,
            mean_us,
            better,
            shorter_us,
        } => {
            let doing = match phase {
                Phase::Acquire => "locking and reading",
                Phase::Commit => "committing",
                Phase::Release => "releasing",
                Phase::Backoff => "backing off",
            };
            let [longer, shorter] = [*mean_us, *shorter_us].map(time);
            format!(
                "it spends {longer} {doing}, and {} {shorter}",
                better.strategy
            )
        }
        Cause::Takeover { median_us } => {
            format!("after a crash, another took over in {}", time(*median_us))
        }
    }
}
