//! The words for the findings of one point.

use super::next_steps::next_steps;
use super::notes::note;
use super::phrases::{figures, headline_of, left_undone, miss, recovery};
use crate::analysis::ranking::{Measure, Preference, is_failing, worst_success};
use crate::analysis::verdict::{
    Cause, Findings, Gap, Headline, Line, NoneEligible, Phase, Standing, Why,
};
use crate::audit::AuditStatus;
use crate::report::words::p99;
use crate::results::figures::{counted, number, percent, time};
use crate::results::{Cell, RunResult, StrategyLine, Verdict};

pub fn verdict(result: &RunResult, findings: Findings<'_>) -> Verdict {
    Verdict {
        headline: headline(result, &findings.headline),
        lines: findings.lines.iter().map(line).collect(),
        notes: findings.notes.iter().map(note).collect(),
        next_steps: next_steps(result, &findings.verdict.settings, &findings.steps),
        ..findings.verdict
    }
}

pub fn none_eligible(why: &NoneEligible) -> String {
    let why = match why {
        NoneEligible::NothingMeasured => {
            return "Nothing was measured: no operation was committed.".into();
        }
        NoneEligible::AllRefuse => "each safe one refuses most of some operation",
        NoneEligible::NoCommits => "no safe strategy committed anything",
        NoneEligible::OwnSqlUnchecked => "nothing checked the outcome of your own SQL",
        NoneEligible::StoreLostData => "the store lost data",
        NoneEligible::AllRace => "each has a race",
        NoneEligible::NoneSound => "each is unsafe, is a ceiling, or has no valid audit",
    };
    format!("No strategy can be recommended: {why}.")
}

fn headline(result: &RunResult, headline: &Headline<'_>) -> String {
    let looks_best = |pick: &Cell| format!("Undecided: {} looks best", pick.strategy);
    let (opening, rest) = match headline {
        Headline::NoneEligible(why) => return none_eligible(why),
        Headline::AllMissSlo { closest } => (
            "No safe strategy meets the SLO".into(),
            format!("; {} comes closest", closest.strategy),
        ),
        Headline::CutShort => (
            "Undecided".into(),
            ": the run was cut short before every strategy had a trial".into(),
        ),
        Headline::OnlyEligible(pick) if pick.audit.status == AuditStatus::Unchecked => (
            format!("{} ran, but nothing checked its data", pick.strategy),
            "; no other strategy is eligible".into(),
        ),
        Headline::OnlyEligible(pick) => {
            let faults = match result.workload.fault[..] {
                [] => "with no faults",
                _ => "under these faults",
            };
            let table = result
                .workload
                .leaves_sql_unchecked()
                .then_some(" of lockbench's table");
            (
                format!("{} passed the audit{}", pick.strategy, table.unwrap_or("")),
                format!(" {faults}; no other strategy is eligible"),
            )
        }
        Headline::Take(pick, _) if pick.audit.status == AuditStatus::Unchecked => (
            format!("Take {}", pick.strategy),
            " for speed alone: nothing checked the data".into(),
        ),
        Headline::Take(pick, why) => (
            format!("Take {}", pick.strategy),
            format!(": {}", reason(pick, why)),
        ),
        Headline::OneTrial(pick) => (looks_best(pick), ", after only one trial".into()),
        Headline::Undecided { pick, threat } => {
            let margin = percent(pick.terms.margin());
            let doubt =
                threat.map(|it| format!(", but {} could be over {margin} better", it.strategy));
            (looks_best(pick), doubt.unwrap_or_default())
        }
    };
    headline_of(&opening, &rest)
}

fn reason(pick: &Cell, why: &Why<'_>) -> String {
    match why {
        Why::OthersDoLess => "the others leave more of the work undone".into(),
        Why::AloneMeetsSlo => "it alone meets the SLO".into(),
        Why::Ahead(next) => format!(
            "{}, where {} has {}",
            figures(pick),
            next.cell.strategy,
            gap(next)
        ),
        Why::Level(preference) => {
            let quality = match Measure::of(pick) {
                Measure::Throughput => "fast",
                Measure::Latency if is_failing(pick) => "successful",
                Measure::Latency => "quick",
                Measure::Ticks => "punctual",
            };
            let besides = match preference {
                Some(Preference::ShorterTail) => ", with a clearly shorter tail",
                Some(Preference::HoldsAcrossMachines) => ", and it holds across machines",
                Some(Preference::NoFurtherServer) => ", and it needs no further server",
                Some(Preference::KeepsItsLock) => ", and it cannot lose its lock unnoticed",
                Some(Preference::NoCaveat) => ", and it has no caveat",
                None => "",
            };
            let margin = percent(pick.terms.margin());
            format!("as {quality} as any (within {margin}){besides}")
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
        Measure::Latency => return format!("a p99 of {}", p99(cell)),
        Measure::Ticks => return figures(cell),
    };
    match gap.shared_rounds {
        Some(rounds) => format!("{text} in {}", counted(rounds as u64, "shared round")),
        None => text,
    }
}

fn line(line: &Line<'_>) -> StrategyLine {
    let cell = line.cell;
    let mut text = match &line.standing {
        Standing::Picked => figures(cell),
        Standing::DoesLess(undone) => {
            format!("{}, so its speed is not compared", left_undone(*undone))
        }
        Standing::MissesSlo => miss(cell),
        Standing::Same => format!("the same within {}", percent(cell.terms.margin())),
        Standing::Apart(by) => gap(by),
        Standing::Unsure(by) => format!("{}, not shown to differ", gap(by)),
    };
    text.extend(line.tail.map(|times| match times {
        1.0.. => format!("; p99 {times:.1} times as long"),
        _ => format!(
            "; but its p99 is only {}, so weigh it if the tail matters more",
            p99(cell)
        ),
    }));
    text.extend(line.cause.iter().map(|it| format!(": {}", cause(it))));
    text.extend(recovery(cell).map(|recovery| format!("; {recovery}")));
    StrategyLine {
        strategy: cell.strategy.clone(),
        text,
    }
}

fn cause(cause: &Cause<'_>) -> String {
    match cause {
        Cause::Spent(cell, spent) => crate::report::time::spent(cell, spent),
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
