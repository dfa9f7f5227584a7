//! The words for what a capacity search found.

use indexmap::IndexSet;

use super::notes;
use super::phrases::{describe_slo, headline_of};
use super::relief::next_step;
use super::run::none_eligible;
use crate::analysis::capacity::{self, Bottleneck, Findings, Ranked, rate};
use crate::analysis::slo;
use crate::analysis::time::Spent;
use crate::analysis::verdict::NoneEligible;
use crate::metrics::WaitKind;
use crate::report;
use crate::results::figures::{listed, named, number, percent, time};
use crate::results::{Capacity, Group, RunResult, StrategyLine, Verdict, describe};

/// A capacity of this share of the leader's is close to it.
const CLOSE_SHARE: f64 = 0.85;

/// The bottleneck's name, and the measurements behind it.
pub fn bottleneck(result: &RunResult, search: &Capacity) -> (&'static str, String) {
    let (failed, bottleneck) =
        capacity::limit(result.probes(search), rate(search), &result.environment);
    let cell = failed.unwrap_or(&result.cells[0]);
    let (mean, when) = match cell.stages[..] {
        [] => ("", ""),
        _ => ("a mean of ", " at the peak"),
    };
    let (name, seen) = match bottleneck {
        Bottleneck::Untried => return ("generator", "No higher rate was tried.".into()),
        Bottleneck::Refusals => (
            "refusals",
            "it rejected operations although their keys had enough".into(),
        ),
        Bottleneck::SoldOut if cell.info.traits().has_own_rejections => (
            "rejections",
            "operations were rejected, so the probe proves nothing. If the data ran out, load more"
                .into(),
        ),
        Bottleneck::SoldOut => (
            "sold-out",
            "the data sold out, so the probe proves nothing. Raise keys.initial".into(),
        ),
        Bottleneck::Generator { busy, lag_us } => (
            "generator",
            format!(
                "a generator thread was {} busy, and {} late at p99. Give it more cores",
                percent(busy),
                time(lag_us)
            ),
        ),
        Bottleneck::Spent(spent) => {
            let (name, verb) = match spent {
                Spent::Connections { .. } => ("connections", "spent"),
                Spent::Deadlocks(_) => ("deadlocks", "had"),
                Spent::Waiting { wait, .. } => match wait.activity.kind {
                    WaitKind::Lock => ("lock", "spent"),
                    WaitKind::Flush => ("flush", "spent"),
                    _ => ("statement", "spent"),
                },
            };
            let what = report::time::spent(cell, &spent);
            (name, format!("it {verb} {what}"))
        }
        Bottleneck::Retries { of_attempts, share } => (
            "retries",
            format!(
                "{} of the attempts failed, and retrying took {} of the time",
                percent(of_attempts),
                percent(share)
            ),
        ),
        Bottleneck::HotKey { held, contention } => (
            "hot-key",
            format!(
                "the hottest key was busy {} of the time{when}, and {} of the operations found their key in use",
                percent(held),
                percent(contention)
            ),
        ),
        Bottleneck::Crowded(taken) => (
            "other-processes",
            format!("other processes took up to {} cores", number(taken)),
        ),
        Bottleneck::Server { share, cores } => (
            "server",
            format!(
                "round trips took {} of the time, and the servers used {} cores",
                percent(share),
                number(cores)
            ),
        ),
        Bottleneck::Unknown => ("unknown", "it failed, and no cause was seen".into()),
        Bottleneck::Clients => (
            "connections",
            format!(
                "all {} clients were busy, and arrivals queued for one. Raise load.clients",
                cell.terms.clients
            ),
        ),
        Bottleneck::Work => {
            let p99 = time(cell.profile.phases_us.work.p99);
            ("work", format!("the work alone took {p99} at p99"))
        }
    };
    let rate = number(cell.terms.rate);
    (name, format!("At {mean}{rate} a second {seen}."))
}

/// "995 a second (95%: 857 to 1,133)"
fn described(capacity: &Capacity) -> String {
    let or_more = if capacity.is_floor { " or more" } else { "" };
    let mut text = format!("{} a second{or_more}", number(rate(capacity)));
    if let Some(low) = capacity.rate.low {
        text += &format!(" (95%: {} to {})", number(low), number(capacity.rate.high));
    }
    text
}

pub fn verdict(result: &RunResult, findings: Findings<'_>) -> Verdict {
    let (mut verdict, ranked, at_limit) = (findings.verdict, findings.ranked, findings.at_limit);
    let left_out = findings.left_out.iter();
    let excluded = left_out.filter_map(|cell| notes::not_recommended(cell));
    let mut searches = ranked.iter().map(|ranked| ranked.search);
    let Some(leader) = searches.clone().next() else {
        verdict.headline = none_eligible(&NoneEligible::among(&findings.left_out));
        verdict.notes = excluded.collect();
        return verdict;
    };
    verdict.next_steps = Vec::from_iter(next_step(result, leader));
    let notes = &mut verdict.notes;
    notes.push(format!("The SLO is {}.", describe_slo(at_limit)));
    if rate(leader) == 0.0 {
        let floor = searches.find(|search| search.is_floor);
        notes.extend(floor.map(|floor| format!("{}: {}", floor.strategy, floor.evidence)));
        verdict.headline = match floor {
            Some(_) => "No limit was found: the lowest rate that was tried proves nothing.",
            None => "No safe strategy meets the SLO at any rate that was tried.",
        }
        .into();
        return verdict;
    }
    let name = &leader.strategy;
    let is_proven =
        findings.is_steady && slo::untested(at_limit).is_empty() && findings.unfinished.is_empty();
    let for_now = if is_proven { "" } else { " for now" };
    // A mean of several rates says little, so the multiple of them all comes first.
    let has_several_rates = result.workload.has_several_rates();
    let times = |search: &Capacity| {
        let times = search.headroom.filter(|_| has_several_rates)?;
        Some(format!("{} times this traffic", number(times)))
    };
    let or_more = if leader.is_floor { " or more" } else { "" };
    let at = times(leader).unwrap_or(format!("{} a second", number(rate(leader)))) + or_more;
    let doubt = match leader.limits.len() {
        _ if !findings.unfinished.is_empty() => ", but the others' search was cut short",
        ..2 => ", but in only one trial",
        _ if !findings.is_steady => ", but its trials disagree widely",
        _ => "",
    };
    let reason = format!(": it met the SLO at {at}{doubt}");
    verdict.headline = headline_of(&format!("Take {name}{for_now}"), &reason);
    for (place, Ranked { search, is_behind }) in ranked.iter().enumerate() {
        let share = rate(search) / rate(leader);
        let (group, gap) = match place {
            0 => (Group::Take, String::new()),
            _ if *is_behind => (Group::Out, format!(": {} less", percent(1.0 - share))),
            _ if share >= CLOSE_SHARE => {
                (Group::Close, format!(": not shown to be less than {name}"))
            }
            _ => (Group::Behind, format!(": not shown to be less than {name}")),
        };
        let mean = String::from_iter(times(search).map(|times| times + ", a mean of "));
        verdict.lines.push(StrategyLine {
            strategy: search.strategy.clone(),
            group: Some(group),
            text: format!("{mean}{}{gap}", described(search)),
        });
    }
    if !findings.unfinished.is_empty() {
        let labels = named(&findings.unfinished, "strategies");
        notes.push(format!(
            "The search was cut short, and leaves out {labels}."
        ));
    }
    notes.extend(notes::caveats(at_limit));
    notes.extend(notes::omissions(result, at_limit));
    notes.extend(excluded);
    let is_short = leader.headroom.is_some_and(|times| times < 1.0) && !leader.is_floor;
    let shortfall = is_short.then(|| "That is less than the workload's own load.".to_owned());
    let subhead = shortfall
        .into_iter()
        .chain(super::changes::sentence(result, name));
    verdict.subhead = subhead.reduce(|first, second| format!("{first} {second}"));
    if !findings.is_steady && verdict.settings.is_empty() {
        let trials = (2 * leader.limits.len()).max(5).to_string();
        let command = result.environment.command.with("capacity").only(&[name]);
        let step = command
            .setting("load.trials", &trials)
            .step("Narrow it down with more trials");
        // Trials that disagree may have named the wrong bottleneck.
        match leader.limits.len() {
            ..2 => verdict.next_steps.push(step),
            _ => verdict.next_steps.insert(0, step),
        }
    }
    verdict
}

/// The verdicts of several points, taken together.
pub fn summary(result: &RunResult) -> Verdict {
    let verdicts = &result.verdicts;
    let capacity = |verdict: &Verdict| {
        let is_pick = |search: &&Capacity| {
            search.settings == verdict.settings
                && verdict.recommended.as_ref() == Some(&search.strategy)
        };
        result.capacity.iter().find(is_pick).map_or(0.0, rate)
    };
    let [lowest, highest] =
        [f64::min, f64::max].map(|pick| verdicts.iter().map(capacity).reduce(pick));
    let (from, to) = (number(lowest), number(highest));
    let headline = match &verdicts[..] {
        _ if highest == Some(0.0) => "No strategy can be recommended at any point.".into(),
        // A run that was cut short may have finished only one point, which is no range.
        [only] => headline_of(
            &format!("The capacity is {from} a second"),
            &format!(" with {}", describe(&only.settings)),
        ),
        _ => {
            let fields = listed(&Vec::from_iter(verdicts[0].settings.keys()));
            let range = format!("The capacity runs from {from} to {to} a second");
            headline_of(&range, &format!(" over {fields}"))
        }
    };
    let doubted = verdicts.iter().filter(|verdict| !verdict.proven);
    let doubts = doubted
        .map(|verdict| format!("With {}: {}", describe(&verdict.settings), verdict.headline));
    let notes = verdicts.iter().flat_map(|verdict| verdict.notes.clone());
    Verdict {
        headline,
        notes: Vec::from_iter(IndexSet::<_>::from_iter(notes.chain(doubts))),
        next_steps: super::sweep::next_steps(result),
        ..Verdict::default()
    }
}
