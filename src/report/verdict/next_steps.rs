//! What to measure next, as commands that run as typed.

use super::phrases::labels;
use crate::analysis::verdict::{Remedy, RemedyKind, RoundsNeeded, Suggestion};
use crate::results::figures::{counted, number, roughly};
use crate::results::{Cell, CommandLine, NextStep, RunResult, Settings};
use crate::strategy::StrategyConfig;
use crate::workload::{Workload, plain_text};

const MOST_STEPS: usize = 3;
/// An estimate from few rounds is rough, so the budget that is suggested has room to spare.
const BUDGET_HEADROOM: f64 = 1.5;
const LONGEST_BUDGET_S: f64 = 24.0 * 3600.0;

pub fn next_steps(
    result: &RunResult,
    settings: &Settings,
    steps: &[Suggestion<'_>],
) -> Vec<NextStep> {
    let mut command = result.environment.command.with("run");
    for (field, value) in settings {
        command.set(field, &plain_text(value));
    }
    let next_step = |step| next_step(&result.workload, command.clone(), step);
    Vec::from_iter(steps.iter().filter_map(next_step).take(MOST_STEPS))
}

fn next_step(workload: &Workload, command: CommandLine, step: &Suggestion<'_>) -> Option<NextStep> {
    Some(match step {
        Suggestion::TestSlo { pick, trials } => command
            .only(&labels(&[pick]))
            .setting("load.trials", &trials.to_string())
            .step("Test the SLO with more trials"),
        Suggestion::AddRounds {
            among,
            round_s,
            needed,
        } => {
            let with_budget = |rounds: f64| {
                let seconds = (rounds * round_s).ceil().min(LONGEST_BUDGET_S);
                let command = command.only(&labels(among));
                command.setting("load.budget", &format!("{seconds}s"))
            };
            match *needed {
                RoundsNeeded::Unknown => with_budget(20.0)
                    .setting("load.trials", "3")
                    .step("Add trials until the pick is proven"),
                RoundsNeeded::About(rounds) => {
                    let allowed = BUDGET_HEADROOM * f64::from(rounds);
                    with_budget(allowed).step(&format!(
                        "Prove the pick, in about {} and at most {} under load",
                        counted(rounds.into(), "trial"),
                        roughly((allowed * round_s).min(LONGEST_BUDGET_S))
                    ))
                }
                RoundsNeeded::TooMany => {
                    let wider = format!("{:.0}%", (300.0 * among[0].terms.margin()).min(100.0));
                    let text = "Prove the pick within a wider margin, as the trials differ too much for this one";
                    with_budget(50.0).setting("load.margin", &wider).step(text)
                }
            }
        }
        Suggestion::Remedy(remedy) => try_remedy(workload, command, remedy)?,
        Suggestion::FindCapacity { pick, p99_ms } => {
            let name = &pick.strategy;
            let command = command.with("capacity").only(&[name]);
            match p99_ms {
                Some(ms) => command
                    .setting("slo.p99", &format!("{ms}ms"))
                    .step(&format!(
                        "Find the highest arrival rate that {name} serves within a p99 of {ms}ms"
                    )),
                None if workload.has_several_rates() => command.step(&format!(
                    "Find how many times this traffic {name} carries within the SLO"
                )),
                None => command.step(&format!(
                    "Find the highest rate at which {name} meets the SLO"
                )),
            }
        }
        Suggestion::VaryHotShare(cells) => {
            let field = workload.hottest_table_field("hot_share");
            let mut command = command.with("sweep").only(&labels(cells));
            command.add("vary", format!("{field}=0.05,0.5,0.95"));
            command.step("See whether the answer changes with the share of hot traffic")
        }
        Suggestion::Verify(pick) => verify_step(command, pick),
        Suggestion::StopRejections => NextStep::advice(
            "Find out why it rejects so much, such as data that ran out or draws that match no row, and run it again",
        ),
        Suggestion::AddCheck => {
            NextStep::advice("Add a [check.NAME] for each rule of your data, and run it again")
        }
        Suggestion::SearchRaces(cell) => {
            let mut command = verify(command, cell);
            command.add("hazard", "race".into());
            let aim = if cell.has_race() {
                "Look for a fix for the race in"
            } else {
                "Finish the search for races in"
            };
            command.step(&format!("{aim} {}", cell.strategy))
        }
        Suggestion::AddLock => {
            let is_new = |name: &&str| {
                !workload.strategy.contains_key(*name)
                    && StrategyConfig::can_be_added(workload, name)
            };
            let locks = ["row-lock", "optimistic", "serializable"];
            match locks.into_iter().find(is_new) {
                Some(name) => command
                    .setting(&format!("strategy.{name}.use"), name)
                    .without("only")
                    .step(&format!("Run it again, with {name} added")),
                None => NextStep::advice(
                    "Add a strategy that guards the data; `lockbench list` has them all",
                ),
            }
        }
        Suggestion::Mend(cell) => NextStep::advice(format!(
            "Put right what the row of {} says, and run it again",
            cell.strategy
        )),
    })
}

pub fn verify_step(command: CommandLine, cell: &Cell) -> NextStep {
    let hazards = match cell.info.sends_requests {
        true => "in a longer search for races, and under more contention",
        false => "through pauses and crashes",
    };
    let name = &cell.strategy;
    let text = format!("See whether {name} keeps the data right {hazards}");
    verify(command, cell).step(&text)
}

fn verify(command: CommandLine, cell: &Cell) -> CommandLine {
    let command = command.with("verify").without("processes");
    command.only(&[&cell.strategy])
}

fn try_remedy(
    workload: &Workload,
    mut command: CommandLine,
    remedy: &Remedy<'_>,
) -> Option<NextStep> {
    let (name, size) = (remedy.kind.strategy(), remedy.size);
    let (option, text) = match remedy.kind {
        RemedyKind::Split => ("slots", format!("Split each hot key into {size} rows")),
        RemedyKind::Batch => (
            "size",
            format!("Let up to {size} writes of a key share a commit"),
        ),
    };
    let aim = match remedy.demand {
        Some(demand) => format!(
            "so that it carries its {} writes a second with ease",
            number(demand)
        ),
        None => "so that its clients need not queue".into(),
    };
    let aim = aim
        + remedy
            .clients
            .map_or("", |_| ", and add the clients for that");
    let changes = [
        ("load.clients".into(), remedy.clients),
        (workload.hottest_table_field("hot"), remedy.hot_keys),
        (format!("strategy.{name}.{option}"), Some(size)),
    ];
    for (field, value) in changes {
        if let Some(value) = value {
            command.set(&field, &value.to_string());
        }
    }
    let mut labels = vec![remedy.pick.strategy.as_str(), name];
    labels.dedup();
    StrategyConfig::can_be_added(workload, name)
        .then(|| command.only(&labels).step(&format!("{text}, {aim}")))
}
