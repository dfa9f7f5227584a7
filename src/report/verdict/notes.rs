//! The words for the notes below a verdict.

use super::phrases::{describe_slo, figures, labels, left_undone, what_came_back};
use crate::analysis::ranking::Measure;
use crate::analysis::slo;
use crate::analysis::verdict::Note;
use crate::model::SloStatus;
use crate::report::race;
use crate::results::Cell;
use crate::results::figures::{listed, number, percent, time};

pub fn note(note: &Note<'_>) -> String {
    match note {
        Note::NotRun(labels) => format!("There is no trial of {}.", listed(labels)),
        Note::OneTrial => "One trial leaves this unproven.".into(),
        Note::Threats { pick, threats, cleared } => {
            let known = (!cleared.is_empty()).then(|| format!(" They do rule it out for {}.", listed(&labels(cleared))));
            format!(
                "{} rounds do not rule out that {} beats {} by more than {}.{}",
                pick.samples().count(),
                labels(threats).join(" or "),
                pick.strategy,
                percent(pick.terms.margin()),
                known.unwrap_or_default()
            )
        }
        Note::Swing(swing) => crate::report::time::swing(swing),
        Note::Slo(pick, status) => slo_status(pick, *status),
        Note::HotKey { key, locks, are_all } => {
            let under = match locks[..] {
                [only] => &only.strategy,
                _ if *are_all => "any of these strategies",
                _ => "any of those that admit one writer at a time",
            };
            let overload = key.is_overloaded.then(|| format!(
                ", and the load asks {} of it{}. No choice among the locks that were run will help",
                number(key.demand),
                locks[0].terms.peak_ratio.map_or("", |_| " at its peak")
            ));
            format!(
                "The hottest key carries at most about {} writes a second under {under}{}.",
                number(key.ceiling),
                overload.unwrap_or_default()
            )
        }
        Note::Ceiling { ceiling, pick } => {
            let [most, picked] = [ceiling, pick].map(|cell| cell.throughput.estimate.unwrap_or(0.0));
            let gain = match most / picked {
                times if Measure::of(pick) != Measure::Throughput || !times.is_finite() => figures(ceiling),
                ..1.0 => format!("{}/s, which is less than {}", number(most), pick.strategy),
                times => format!("{} times the throughput", number(times)),
            };
            format!("If the work needed no read, and moved to `before`, {} would give {gain}.", ceiling.strategy)
        }
        Note::Piped(cells) => {
            let cost = |cell: &&Cell| format!("{} to {}", time(cell.empty_call_us), cell.strategy);
            format!(
                "An empty call through the pipe takes {}. Each acquire and each release includes that, and it is not the library's.",
                listed(&Vec::from_iter(cells.iter().map(cost)))
            )
        }
        Note::Caveats(cell) => format!("Caveat of {}: {}", cell.strategy, cell.info.caveats.join(" ")),
        Note::NoCommits(cell) => format!("{} committed nothing: {}.", cell.strategy, what_came_back(cell)),
        Note::Refuses(undone) => format!(
            "{} is not recommended: it {}, although the keys have enough.",
            undone.scope.cell.strategy,
            left_undone(*undone)
        ),
        Note::SharesOwnSql(cell) => format!(
            "{} is not recommended: it lets several holders of a key run your SQL at once, and nothing checked your tables.",
            cell.strategy
        ),
        Note::NoArrivals(names) => format!(
            "No arrival was {}, so it was not tested; raise its rate or weight, or load.duration.",
            Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(" or ")
        ),
Note::HasRace(cell) => format!("{} is not recommended, as it has {}.", cell.strategy, race::named(cell.info.race.and_then(|it| it.name))),
Note::NoRaceFound(cell, search) if search.schedules == 0 => format!("The search for races in {} got nowhere; see why with `lockbench verify`.", cell.strategy),
Note::NoRaceFound(cell, search) => {
 let further = (!search.complete).then_some("; `lockbench verify` looks further");
 format!("{} showed {}{}.", cell.strategy, race::no_race_in(search.schedules), further.unwrap_or(""))
}
Note::RacesNotSearched { is_existing: true } => "There was no search for races, as existing data cannot be reset.".into(),
Note::RacesNotSearched { is_existing: false } => "There was no search for races, as verify.budget is 0s.".into(),
Note::SpeedAlone => "Nothing checked the data, so this ranks speed alone. Add a [check.NAME], or an \\assert.".into(),
Note::CheckSkipped { name, why } => format!("The check {name} was not judged, as an operation's change is not known: {why}."),
Note::RowLocks { cell, locked, unlockable } => {
 let name = &cell.strategy;
 let added = match locked[..] {
   [] if unlockable.is_empty() => format!("{name} adds no lock, as no plain SELECT reads a table that its script writes; name one with lines = [N]."),
   [] => format!("{name} adds no lock."),
   _ => format!("{name} locks the rows of {}.", listed(locked)),
 };
 match unlockable[..] {
   [] => added,
   _ => format!("{added} The server cannot lock those of {}, which stays as it is.", listed(unlockable)),
 }
}
        Note::OwnTablesUnchecked => "The audit covered only lockbench's own table. What your SQL did to your tables was not checked.".into(),
    }
}

fn slo_status(pick: &Cell, status: SloStatus) -> String {
    let (name, target) = (&pick.strategy, describe_slo(pick));
    let untested = slo::untested(pick);
    match status {
        SloStatus::Unproven if !untested.is_empty() => format!(
            "The SLO of {} was not tested, as none was committed.",
            listed(&untested)
        ),
        SloStatus::Unproven if pick.audit.refused > 0 => format!(
            "The SLO of {target} is unproven: {name} refuses some of the work, and refusing is quick."
        ),
        SloStatus::Unproven => format!(
            "The SLO of {target} is unproven: the estimate of {name} is within it, but more trials must show that it holds."
        ),
        SloStatus::Met => format!("{name} meets the SLO of {target}."),
        SloStatus::Missed => format!("The SLO is {target}."),
    }
}
