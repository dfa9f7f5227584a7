//! Phrases about one cell, which the verdicts share.

use crate::analysis::evidence::{Undone, mostly_refused, mostly_rejected};
use crate::analysis::ranking::{Exclusion, Measure, worst_success};
use crate::analysis::slo;
use crate::report::words::{latency, p99};
use crate::report::{comparison, race};
use crate::results::figures::{counted, grouped, listed, number, percent, time};
use crate::results::{Cell, Scope, Stage};
use crate::workload::Slo;

const HEADLINE_CHARACTERS: usize = 100;
/// A smaller share of undone operations is not worth a word.
const NOTABLE_SHARE: f64 = 0.01;

pub fn labels<'a>(cells: &[&'a Cell]) -> Vec<&'a str> {
    cells.iter().map(|cell| cell.strategy.as_str()).collect()
}

/// " in stage spike", or nothing for the whole window.
pub fn during(scope: Scope<'_>) -> String {
    let name = scope.stage.map(|place| &scope.cell.stages[place].name);
    String::from_iter(name.map(|name| format!(" in stage {name}")))
}

/// "`order`", or `all` for all operations together.
pub fn operations(scope: Scope<'_>, all: &str) -> String {
    let quoted = scope.operation.map(|name| format!("`{name}`"));
    quoted.unwrap_or(all.into())
}

/// " for order", or nothing for all operations together.
fn whose(scope: Scope<'_>) -> String {
    String::from_iter(scope.operation.map(|name| format!(" for {name}")))
}

pub fn fits_a_headline(text: &str) -> bool {
    text.chars().count() <= HEADLINE_CHARACTERS
}

/// The `opening` with its `rest`, or alone if both are too long for a headline.
pub fn headline_of(opening: &str, rest: &str) -> String {
    let whole = format!("{opening}{rest}.");
    if fits_a_headline(&whole) {
        whole
    } else {
        format!("{opening}.")
    }
}

/// "drops 79% of its operations"
pub fn left_undone(undone: Undone<'_>) -> String {
    let outcomes = undone.scope.pooled().outcomes;
    let by_design = undone.scope.cell.info.traits().rejects_by_design;
    let refuses = if by_design { "rejects" } else { "refuses" };
    let ways = [
        (undone.refused, refuses),
        (outcomes.dropped, "drops"),
        (outcomes.timed_out, "times out on"),
        (outcomes.gave_up, "gives up on"),
    ];
    let all = undone.refused + undone.unsuccessful;
    let only = ways.into_iter().find(|(count, _)| *count == all);
    format!(
        "{} {} of {}{}",
        only.map_or("does not complete", |(_, verb)| verb),
        percent(undone.share()),
        operations(undone.scope, "its operations"),
        during(undone.scope)
    )
}

/// "it drops 79% of its operations"
pub fn notably_undone(cell: &Cell) -> Option<String> {
    let rejects = mostly_rejected(cell)
        .map(|share| format!("it rejects {} of its operations", percent(share)));
    let undone =
        Some(Undone::of(cell.all_operations())).filter(|undone| undone.share() >= NOTABLE_SHARE);
    rejects.or(undone.map(|undone| format!("it {}", left_undone(undone))))
}

/// It follows the strategy's name.
pub fn excluded(cell: &Cell, reason: Exclusion) -> String {
    match reason {
        Exclusion::Control => "is the control, with no lock".into(),
        Exclusion::Race => cell.info.race.map(race::status).unwrap_or_default(),
        Exclusion::StoreLostData => "ran while the store lost data".into(),
        Exclusion::BrokeData => "broke the data".into(),
        Exclusion::NoCommits => format!("committed nothing: {}", what_came_back(cell)),
        Exclusion::NotAudited => {
            let cause = cell.audit.obstacle().unwrap_or("no cause is known");
            format!("could not be audited: {cause}")
        }
        Exclusion::MarkedUnsafe => "is marked unsafe".into(),
        Exclusion::SharesOwnSql => {
            "lets several holders of a key run your SQL at once, and nothing checked your tables"
                .into()
        }
        Exclusion::ApartFromService => {
            "works on lockbench's own table, and not on your service's data".into()
        }
        Exclusion::Refuses => {
            let refused = mostly_refused(cell).map(left_undone).unwrap_or_default();
            format!("{refused}, although the keys have enough")
        }
        Exclusion::FewerRows => {
            let found = cell.fewer_rows.iter().map(comparison::fewer_rows);
            String::from_iter(found) + ", so its speed is not compared"
        }
        Exclusion::Ceiling => "is a ceiling: it fits only work that needs no read".into(),
    }
}

/// The success that a cell is ranked by. "Success" alone is that of all its operations.
pub fn success(cell: &Cell) -> String {
    let worst = percent(worst_success(cell));
    if worst == percent(cell.counts.outcomes.success()) {
        format!("{worst} success")
    } else {
        format!("{worst} success in its worst operation")
    }
}

/// The figures that a cell is ranked by.
pub fn figures(cell: &Cell) -> String {
    let ticks = cell.audit.ticks.unwrap_or_default();
    let (missed, due) = (grouped(ticks.missed as f64), counted(ticks.due, "tick"));
    let (throughput, p99) = (number(cell.throughput.estimate), p99(cell));
    let but = String::from_iter(notably_undone(cell).map(|undone| format!(", but {undone}")));
    match Measure::of(cell) {
        Measure::Throughput => format!("{throughput}/s, p99 {p99}{but}"),
        Measure::Latency => format!("p99 {p99}, {}", success(cell)),
        Measure::Ticks => format!("missed {missed} of {due}"),
    }
}

/// "misses the SLO", and by which figures.
pub fn miss(cell: &Cell) -> String {
    let is_part = |scope: &Scope<'_>| scope.stage.is_some() || scope.operation.is_some();
    let Some(scope) = slo::worst_miss(cell).filter(is_part) else {
        return format!("misses the SLO, with {}", figures(cell));
    };
    let (part, pooled) = (whose(scope) + &during(scope), scope.pooled());
    let p99 = latency(cell, pooled.outcomes, pooled.latency_us.p99);
    let success = percent(pooled.outcomes.success());
    format!("misses the SLO{part}, with p99 {p99} and {success} success there")
}

/// Which stages overloaded it, and when it recovered after each overload; none without stages.
pub fn recovery(cell: &Cell) -> Option<String> {
    let last = cell.stages.last()?;
    let runs = cell.stages.chunk_by(|a, b| a.overloaded == b.overloaded);
    let overloads = runs.filter(|stages| stages[0].overloaded);
    let described = |stages: &[Stage]| {
        let end = &stages[stages.len() - 1];
        let after = match end.recovered_after_s.flatten() {
            None if end.name == last.name => "the trial ends before it can recover".into(),
            None => "it has not recovered when the trial ends".into(),
            Some(0.0) => "it recovers at once".into(),
            Some(seconds) => format!("it recovers {} later", time(seconds * 1e6)),
        };
        let names: Vec<_> = stages.iter().map(|stage| &stage.name).collect();
        let noun = if names.len() == 1 { "stage" } else { "stages" };
        format!("it is overloaded in {noun} {}, and {after}", listed(&names))
    };
    Some(match &Vec::from_iter(overloads.map(described))[..] {
        [] => "no stage overloads it".into(),
        all => all.join("; "),
    })
}

/// "a p99 of 50ms with 99.90% success", for each SLO of the cell.
pub fn describe_slo(cell: &Cell) -> String {
    let describe = |(slo, scope): (Slo, Scope<'_>)| {
        let p99 = String::from_iter(slo.p99.map(|p99| format!("a p99 of {p99} with ")));
        format!("{p99}{} success{}", percent(slo.success.0), whose(scope))
    };
    let mut all = listed(&Vec::from_iter(slo::declared(cell).map(describe)));
    if !all.is_empty() && !cell.stages.is_empty() {
        all += ", in every stage";
    }
    all
}

/// What became of the operations of a cell that committed none.
pub fn what_came_back(cell: &Cell) -> String {
    let outcomes = &cell.counts.outcomes;
    let all = counted(outcomes.offered, "operation");
    let errors = &cell.profile.errors;
    let status = errors.first().filter(|first| {
        let alike = errors.iter().filter(|error| error.code == first.code);
        !first.code.is_empty()
            && first.line.is_none()
            && alike.map(|error| error.count).sum::<u64>() == outcomes.offered
    });
    if let Some(error) = status {
        let cure = if error.code.starts_with('2') {
            "list it in `status.committed`"
        } else {
            "mend the request or the service, or list it in `status`"
        };
        return format!(
            "all {} answers were {}; {cure}",
            grouped(outcomes.offered as f64),
            error.code
        );
    }
    let named = outcomes.named().into_iter();
    let ended = Vec::from_iter(named.filter(|(_, count)| *count > 0));
    let cause = String::from_iter(errors.first().map(|error| format!(" ({})", error.message)));
    match ended[..] {
        [] => {
            "no operation arrived in the measured window; raise load.rate or load.duration".into()
        }
        [(outcome, _)] => format!("all {all} ended as {outcome}{cause}"),
        _ => {
            let part =
                |&(outcome, count): &(_, u64)| format!("{} {outcome}", grouped(count as f64));
            let parts = Vec::from_iter(ended.iter().map(part));
            format!("of {all}, {}{cause}", listed(&parts))
        }
    }
}
