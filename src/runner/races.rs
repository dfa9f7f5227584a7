//! The searches for races: a short one before a run's load, and those of `verify`.

use std::sync::Arc;

use tokio::time::Instant;

use super::run::{Ending, Runner};
use crate::model::{Halt, SECOND};
use crate::planner::Point;
use crate::races::Search;
use crate::results::race::{Change, Cure, RaceSearch, Tested};
use crate::results::{Safety, Survival};
use crate::strategy::StrategyConfig;
use crate::workload::{Hazard, Span, Workload};

const USUAL_BUDGET: Span = Span(30 * SECOND);
/// For a run, and for each cure. With the making and the removal of its data, it takes at most 5 s.
const SHORT_BUDGET: Span = Span::millis(4_000);
/// A search's database is numbered apart from the trials', which all shards count alike.
const FIRST_NUMBER: u64 = 2_000_000;

fn budget(workload: &Workload) -> Option<Span> {
    workload.verify.as_ref()?.budget
}

impl Runner<'_> {
    /// Searches each strategy of a point that is about to be loaded, unless that is done or turned off.
    pub(super) async fn screen_for_races(&mut self, point: &Point) {
        let workload = point.workload();
        let budget = budget(workload).unwrap_or(USUAL_BUDGET).min(SHORT_BUDGET);
        if workload.store.is_existing() || point.hazard.is_some() || budget.0 == 0 {
            return;
        }
        for strategy in &point.strategies {
            let subject = strategy.search_key();
            if self.races.iter().all(|(known, _)| *known != subject)
                && let Some(search) = self.search(strategy, budget).await
            {
                self.races.push((subject, entry(point, strategy, search)));
            }
        }
    }

    /// None if the run is halted, or the subject cannot be stepped.
    async fn search(&mut self, strategy: &StrategyConfig, budget: Span) -> Option<RaceSearch> {
        let subject = strategy
            .subject
            .steppable()
            .filter(|_| !self.control.is_halted())?;
        self.observer.search_begins(&strategy.label);
        self.searches_begun += 1;
        let number = FIRST_NUMBER + self.searches_begun;
        let setup = Arc::new(
            self.study
                .setup(strategy, number, |role| self.servers.endpoint(role)),
        );
        let (mut run, own_tables) = self.context();
        let interrupt = run.control.interrupt.clone();
        let searching = async {
            own_tables.make(&run, strategy, &setup).await?;
            let search = async {
                let search = Search::new(subject.open_lab(strategy, &setup).await?)?;
                search.run(Instant::now() + budget.duration()).await
            };
            Ok::<_, Halt>(interrupt.unless(search).await.ok_or(Halt::Interrupted)??)
        };
        let found = searching.await;
        let removed = own_tables.remove(&mut run, strategy, &setup, false).await;
        let found = found.and_then(|found| Ok(removed.map(|()| found)?));
        found
            .map_err(|halt| self.control.halt_for(&strategy.label, halt))
            .ok()
    }

    async fn find_cures(
        &mut self,
        strategy: &StrategyConfig,
        search: &mut RaceSearch,
        budget: Span,
    ) {
        let mut command = self.study.options.command.with("run");
        let mut passed = Vec::new();
        let subject = strategy.subject.steppable();
        for candidate in subject
            .map(|subject| subject.cures(strategy, search))
            .unwrap_or_default()
        {
            if matches!(candidate.change, Change::LockAll) && !passed.is_empty() {
                continue;
            }
            let mut source = self.study.source.clone();
            source.only = vec![candidate.label.clone()];
            // Such as a lock, where no operation says what to lock.
            let Ok(point) = Point::new(&source, std::slice::from_ref(&candidate.added)) else {
                continue;
            };
            let Some(tried) = self.search(&point.strategies[0], budget).await else {
                break;
            };
            let race = search.race.as_mut().expect("it has a race");
            race.cures_tried += 1;
            if tried.race.is_none()
                && tried.schedules > 0
                && (tried.complete || tried.schedules >= race.found_at)
            {
                command.set(&candidate.added.field, &candidate.added.text);
                let tested = Tested {
                    change: candidate.change,
                    schedules: tried.schedules,
                    can_deadlock: !tried.deadlock.is_empty(),
                };
                passed.push((candidate.label, tested));
            }
        }
        let labels = Vec::from_iter(passed.iter().map(|(label, _)| label.as_str()));
        let command = command.only(&labels).step("").command.unwrap_or_default();
        let cure = |(_, tested)| Cure {
            text: String::new(),
            tested: Some(tested),
            command: command.clone(),
        };
        search.cures = passed.into_iter().map(cure).collect();
    }
}

/// Its note and its command are put into words later.
fn entry(point: &Point, strategy: &StrategyConfig, search: RaceSearch) -> Safety {
    let spec = strategy.spec();
    Safety {
        strategy: strategy.label.clone(),
        hazard: Hazard::Race,
        verdict: match search.race {
            Some(_) => Survival::Violated,
            None if search.schedules == 0 => Survival::NotApplicable,
            None => Survival::Survived,
        },
        struck: search.schedules,
        accepted: spec.is_unsafe || spec.accepts.contains(&Hazard::Race),
        note: None,
        command: None,
        settings: point.settings(),
        search: Some(search),
    }
}

/// For `verify`: searches each strategy for as long as its budget allows, and looks for cures.
pub async fn find_races(mut runner: Runner<'_>) -> Ending {
    let point = &runner.study.points[0];
    let budget = budget(point.workload())
        .filter(|it| it.0 > 0)
        .unwrap_or(USUAL_BUDGET);
    for strategy in &point.strategies {
        let Some(mut search) = runner.search(strategy, budget).await else {
            break;
        };
        if search.race.is_some() {
            runner
                .find_cures(strategy, &mut search, budget.min(SHORT_BUDGET))
                .await;
        }
        runner
            .races
            .push((strategy.search_key(), entry(point, strategy, search)));
    }
    runner.finish(Vec::new()).await
}
