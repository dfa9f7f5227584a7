//! The notes below a verdict. Those that limit what it vouches for come first.

use super::phrases::{describe_slo, excluded, figures};
use crate::analysis::ranking::{Exclusion, Measure, exclusion};
use crate::analysis::verdict::HotKey;
use crate::analysis::{evidence, slo, time::swing};
use crate::audit::AuditStatus;
use crate::model::SloStatus;
use crate::report::{self, race};
use crate::results::figures::{listed, number, some_of, time};
use crate::results::{Cell, RunResult};

/// `subject` is the pick, or else the one that comes closest to the SLO.
pub fn of_run(
    result: &RunResult,
    cells: &[&Cell],
    subject: Option<&Cell>,
    key: Option<&HotKey<'_>>,
) -> Vec<String> {
    let locks = cells.iter().filter_map(|cell| unlocked(cell));
    let Some(pick) = subject else {
        return locks.chain(omissions(result, cells[0])).collect();
    };
    let ceiling = cells
        .iter()
        .find(|cell| cell.info.ceiling && cell.audit.status == AuditStatus::Valid);
    let (overload, load) = (
        key.filter(|key| key.is_overloaded),
        key.filter(|key| !key.is_overloaded),
    );
    let first = [
        overload.map(hot_key),
        slo_status(pick),
        caveats(pick).filter(|_| slo::holds(pick)),
    ];
    let last = [
        pipes(cells),
        load.map(hot_key),
        ceiling.map(|ceiling| without_a_read(ceiling, pick)),
        swing(pick).map(|swing| report::time::swing(&swing)),
    ];
    let limits = omissions(result, pick)
        .into_iter()
        .chain(locks)
        .chain(race::remarks(result));
    first
        .into_iter()
        .flatten()
        .chain(limits)
        .chain(last.into_iter().flatten())
        .collect()
}

pub fn caveats(cell: &Cell) -> Option<String> {
    let all = &cell.info.caveats;
    (!all.is_empty()).then(|| format!("{} has a caveat. {}", cell.strategy, all.join(" ")))
}

/// Why it is not one to take, unless it is the control or a ceiling.
pub fn not_recommended(cell: &Cell) -> Option<String> {
    let reason = exclusion(cell)
        .filter(|reason| ![Exclusion::Control, Exclusion::Ceiling].contains(reason))?;
    Some(format!(
        "{} is not recommended: it {}.",
        cell.title(),
        excluded(cell, reason)
    ))
}

/// The checks that read nothing which the strategy writes.
pub fn checks_not_reached(cell: &Cell) -> Option<String> {
    let checks = cell.audit.checks.iter();
    let unreached =
        checks.filter(|(_, check)| check.verdict == AuditStatus::Unchecked && check.note.is_none());
    let names = Vec::from_iter(unreached.map(|(name, _)| format!("check.{name}")));
    let label = &cell.strategy;
    (!names.is_empty()).then(|| {
        format!(
            "{label} writes only lockbench's own table, so it was not tested by {}.",
            some_of(names)
        )
    })
}

/// What the run did not test.
pub fn omissions(result: &RunResult, cell: &Cell) -> Vec<String> {
    let workload = &result.workload;
    let idle = Vec::from_iter(
        evidence::without_arrivals(cell)
            .iter()
            .map(|name| format!("`{name}`")),
    );
    let is_unchecked =
        cell.audit.status == AuditStatus::Unchecked && cell.counts.outcomes.committed > 0;
    let skipped = cell.audit.checks.iter().filter_map(|(name, check)| {
        let why = check.note.as_ref()?;
        Some(format!(
            "The check {name} was not judged, as an operation's change is not known: {why}."
        ))
    });
    let all = [
        (!idle.is_empty()).then(|| {
            format!("No arrival was of {}, so that was not tested; raise its rate or weight, or load.duration.", some_of(idle))
        }),
        workload.leaves_sql_unchecked().then(|| OWN_TABLES_UNCHECKED.into()),
        checks_not_reached(cell),
        search(result, cell),
        is_unchecked.then(|| "Nothing checked the data under load; add a [check.NAME].".into()),
    ];
    all.into_iter().flatten().chain(skipped).collect()
}

const OWN_TABLES_UNCHECKED: &str = "The audit covered only lockbench's own table. What your SQL did to your tables was not checked.";

/// How far it was searched for races, if none was found.
fn search(result: &RunResult, cell: &Cell) -> Option<String> {
    let Some(search) = cell.info.race else {
        let why = match result.workload.store.is_existing() {
            true => "existing data cannot be reset",
            false => "verify.budget is 0s",
        };
        let could_be =
            cell.info.traits().can_be_searched_for_races && result.environment.shard.is_none();
        return could_be.then(|| format!("There was no search for races, as {why}."));
    };
    let found = match search.has_answer() {
        true => format!("showed {}", race::no_race_in(search.schedules)),
        false => "was not searched for races far enough to tell".into(),
    };
    let further = if search.complete && search.has_answer() {
        ""
    } else {
        "; `lockbench verify` looks further"
    };
    search
        .found_at
        .is_none()
        .then(|| format!("{} {found}{further}.", cell.strategy))
}

fn pipes(cells: &[&Cell]) -> Option<String> {
    let cost = |cell: &&Cell| {
        Some(format!(
            "{} to {}",
            time(cell.empty_call_us?),
            cell.strategy
        ))
    };
    let costs = Vec::from_iter(cells.iter().filter_map(cost));
    (!costs.is_empty()).then(|| {
        format!("An empty call through the pipe takes {}. Each acquire and each release includes that, and it is not the library's.", some_of(costs))
    })
}

fn hot_key(key: &HotKey<'_>) -> String {
    let under = match key.locks[..] {
        [only] => &only.strategy,
        _ if key.are_all_eligible => "any of these strategies",
        _ => "any of those that admit one writer at a time",
    };
    let (ceiling, demand) = (number(key.ceiling), number(key.demand));
    let when = key.locks[0].terms.peak_ratio.map_or("", |_| " at its peak");
    let overload = format!(
        ", and the load asks {demand} of it{when}. No choice among the locks that were run will help"
    );
    let overload = if key.is_overloaded { &overload } else { "" };
    format!(
        "The hottest key carries at most about {ceiling} writes a second under {under}{overload}."
    )
}

fn without_a_read(ceiling: &Cell, pick: &Cell) -> String {
    let [most, picked] = [ceiling, pick].map(|cell| cell.throughput.estimate.unwrap_or(0.0));
    let gain = match most / picked {
        times if Measure::of(pick) != Measure::Throughput || !times.is_finite() => figures(ceiling),
        ..1.0 => format!("{}/s, which is less than {}", number(most), pick.strategy),
        times => format!("{} times the throughput", number(times)),
    };
    let name = &ceiling.strategy;
    format!("If the work needed no read, and moved to `before`, {name} would give {gain}.")
}

/// What `row-lock` could not lock of the user's scripts or service.
pub fn unlocked(cell: &Cell) -> Option<String> {
    let (name, last) = (&cell.strategy, cell.trials.last()?);
    let adds_none = super::changes::locked(cell)?.is_empty();
    let opening = if adds_none {
        format!("{name} adds no lock. ")
    } else {
        String::new()
    };
    let unlockable = match &last.unlockable_lines[..] {
        [] if !adds_none => return None,
        [] if cell.info.sends_requests => {
            return Some(opening + "It could lock no SELECT of those tables within a transaction.");
        }
        [] => {
            return Some(
                opening
                    + "No plain SELECT reads a table that its script writes; name one with lines = [N].",
            );
        }
        all if cell.info.sends_requests => some_of(
            all.iter()
                .map(|sql| format!("`{}`", report::witness::shortened(sql)))
                .collect(),
        ),
        all => listed(all),
    };
    Some(format!(
        "{opening}The server cannot lock the rows of {unlockable}, so {name} leaves that as it is."
    ))
}

fn slo_status(pick: &Cell) -> Option<String> {
    let (name, target) = (&pick.strategy, describe_slo(pick));
    let untested = listed(&slo::untested(pick));
    Some(match pick.worst_slo()? {
        SloStatus::Unproven if !untested.is_empty() => {
            format!("The SLO of {untested} was not tested, as none was committed.")
        }
        SloStatus::Unproven if pick.audit.refused > 0 => format!(
            "The SLO of {target} is unproven: {name} refuses some of the work, and refusing is quick."
        ),
        SloStatus::Unproven => format!(
            "{name} stayed within the SLO of {target}, but more trials must prove that it holds."
        ),
        SloStatus::Met => format!("{name} meets the SLO of {target}."),
        SloStatus::Missed => format!("The SLO is {target}."),
    })
}
