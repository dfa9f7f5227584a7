//! The searches for races: a short one before a run's load, and those of `verify`.

use std::sync::Arc;

use tokio::time::Instant;

use super::run::Runner;
use super::templates::known_sql;
use crate::backend::Setup;
use crate::backend::sandbox::{Diff, Sandbox, TableShape};
use crate::model::{Halt, SECOND};
use crate::planner::Point;
use crate::races::{self, Aim, Findings, News};
use crate::results::race::RaceSearch;
use crate::results::{Safety, Survival};
use crate::strategy::StrategyConfig;
use crate::workload::{Hazard, Span, Statements, Workload};

const USUAL_BUDGET: Span = Span(30 * SECOND);
/// For a run. With the making and the removal of its data, it takes at most 5 s.
const SHORT_BUDGET: Span = Span::millis(4_000);
/// A search's database is numbered apart from the trials', which all shards count alike.
const FIRST_NUMBER: u64 = 2_000_000;

fn budget(workload: &Workload) -> Option<Span> {
    workload.verify.as_ref()?.budget
}

/// Runs searches. Each leaves the data fresh, so the next can use the same database.
pub(super) struct Searcher<'r, 'a> {
    pub runner: &'r mut Runner<'a>,
    pub budget: Span,
    database: Option<SearchDatabase>,
}

struct SearchDatabase {
    /// The strategy for which it was made.
    maker: StrategyConfig,
    setup: Arc<Setup>,
    /// None until it is ready, and after a search that failed.
    data: Option<Box<dyn Sandbox>>,
}

impl SearchDatabase {
    fn suits(&self, strategy: &StrategyConfig) -> bool {
        let store = &strategy.workload.store;
        let names_trial = store
            .setup
            .iter()
            .any(|sql| sql.contains(Statements::TABLE));
        self.data.is_some()
            && self.maker.spec().setup == strategy.spec().setup
            && store.teardown.is_empty()
            && !names_trial
    }
}

impl<'r, 'a> Searcher<'r, 'a> {
    fn new(runner: &'r mut Runner<'a>, budget: Span) -> Self {
        Self {
            runner,
            budget,
            database: None,
        }
    }

    pub fn tables(&self) -> &[TableShape] {
        let data = self
            .database
            .as_ref()
            .and_then(|database| database.data.as_ref());
        data.map_or(&[], |data| data.tables())
    }

    async fn remove_database(&mut self) -> Result<(), Halt> {
        if let Some(SearchDatabase { maker, setup, data }) = self.database.take() {
            drop(data);
            let (mut run, own_tables) = self.runner.context();
            own_tables.remove(&mut run, &maker, &setup, false).await?;
        }
        Ok(())
    }

    async fn close(mut self) {
        if let Err(halt) = self.remove_database().await {
            self.runner.control.halt(halt);
        }
    }

    pub async fn search(&mut self, strategy: &StrategyConfig, aim: Aim) -> Result<Findings, Halt> {
        let subject = strategy.subject.steppable().expect("it was planned");
        if !self
            .database
            .as_ref()
            .is_some_and(|database| database.suits(strategy))
        {
            self.remove_database().await?;
        }
        let runner = &mut *self.runner;
        let (observer, interrupt) = (runner.observer, runner.control.interrupt.clone());
        runner.searches_begun += 1;
        let number = FIRST_NUMBER + runner.searches_begun;
        let mut setup = runner
            .study
            .setup(strategy, number, |role| runner.servers.endpoint(role));
        let is_borrowed = self
            .database
            .as_ref()
            .inspect(|database| setup.share_database(&database.setup))
            .is_some();
        let setup = Arc::new(setup);
        let database = self.database.get_or_insert_with(|| SearchDatabase {
            maker: strategy.clone(),
            setup: setup.clone(),
            data: None,
        });
        let (mut run, own_tables) = runner.context();
        let is_trying_cure = matches!(aim, Aim::AnyRace { .. });
        let tell = |news: News<'_>| {
            if !is_trying_cure || matches!(news, News::Schedules(_)) {
                observer.searched(&strategy.label, news);
            }
        };
        let budget = self.budget.duration();
        let searching = async {
            let mut data = match database.data.take() {
                Some(data) => data,
                None => {
                    observer.step("preparing the tables for the search");
                    strategy
                        .store
                        .sandbox(&setup, known_sql(&strategy.workload).as_deref())
                        .await?
                }
            };
            let task = match aim {
                Aim::Crashes => "cutting each operation off after each commit",
                _ => "searching for races",
            };
            observer.step(&format!("{}: {task}", strategy.label));
            let mut lab = match subject.open_lab(strategy, &setup, &mut *data).await {
                Ok(lab) => lab,
                Err(error) => {
                    // Such as what a service has written before it failed.
                    let left = data.take_changes().await?;
                    data.apply(&Diff::default().minus(&left)).await?;
                    database.data = Some(data);
                    return Err(error);
                }
            };
            let findings =
                races::search(&mut lab, &mut *data, aim, Instant::now() + budget, &tell).await?;
            database.data = Some(data);
            Ok(findings)
        };
        if !is_borrowed {
            own_tables.make(&run, strategy, &setup).await?;
        }
        let found = interrupt.unless(searching).await;
        if is_borrowed && strategy.lock.is_some() {
            own_tables.remove(&mut run, strategy, &setup, false).await?;
        }
        let mut findings = found.ok_or(Halt::Interrupted)??;
        findings.report.align_first_race();
        Ok(findings)
    }

    /// None if the run is halted.
    async fn search_or_halt(
        &mut self,
        strategy: &StrategyConfig,
        hazard: Hazard,
    ) -> Option<Findings> {
        if self.runner.control.is_halted() {
            return None;
        }
        let found = self
            .search(
                strategy,
                if hazard == Hazard::Crash {
                    Aim::Crashes
                } else {
                    Aim::Races
                },
            )
            .await;
        found
            .map_err(|halt| self.runner.control.halt_for(&strategy.label, halt))
            .ok()
    }
}

/// Searches each strategy of a point that is about to be loaded, unless that is done or turned off.
pub(super) async fn screen_for_races(runner: &mut Runner<'_>, point: &Point) {
    let workload = point.workload();
    let budget = budget(workload).unwrap_or(SHORT_BUDGET);
    if workload.store.is_existing() || point.hazard.is_some() || budget.0 == 0 {
        return;
    }
    let mut searcher = Searcher::new(runner, budget);
    for strategy in point
        .strategies
        .iter()
        .filter(|strategy| strategy.subject.steppable().is_some())
    {
        let key = strategy.search_key();
        if searcher.runner.races.iter().all(|(known, _)| *known != key)
            && let Some(findings) = searcher.search_or_halt(strategy, Hazard::Race).await
        {
            searcher
                .runner
                .races
                .push((key, entry(point, strategy, findings.report)));
        }
    }
    searcher.close().await;
}

pub(super) fn verdict(search: &RaceSearch, workload: &Workload) -> Survival {
    match search.flaw(workload.verify.as_ref().is_some_and(|verify| verify.strict)) {
        Some(_) => Survival::Violated,
        None if search.gaps.is_empty() => Survival::Survived,
        None => Survival::Unknown,
    }
}

/// Its note and its command are put into words later.
fn entry(point: &Point, strategy: &StrategyConfig, mut search: RaceSearch) -> Safety {
    let (spec, cut_off) = (strategy.spec(), search.broken_by_crash.take());
    let hazard = if cut_off.is_some() {
        Hazard::Crash
    } else {
        Hazard::Race
    };
    Safety {
        strategy: strategy.label.clone(),
        hazard,
        verdict: if cut_off.is_some() {
            Survival::Violated
        } else {
            verdict(&search, &strategy.workload)
        },
        struck: search.schedules,
        accepted: spec.is_unsafe || spec.accepts.contains(&hazard),
        note: None,
        command: None,
        settings: point.settings(),
        search: cut_off.is_none().then_some(search),
        cut_off,
    }
}

/// For `verify`: searches each strategy for as long as its budget allows, and looks for cures.
pub(super) async fn find_races(runner: &mut Runner<'_>) {
    let (point, hazards) = (&runner.study.points[0], &runner.study.options.stepped);
    let budget = budget(point.workload()).filter(|budget| budget.0 > 0);
    let mut searcher = Searcher::new(runner, budget.unwrap_or(USUAL_BUDGET));
    for strategy in &point.strategies {
        if hazards.contains(&Hazard::Race)
            && let Some(mut findings) = searcher.search_or_halt(strategy, Hazard::Race).await
        {
            searcher.find_cures(strategy, &mut findings).await;
            searcher.runner.races.push((
                strategy.search_key(),
                entry(point, strategy, findings.report),
            ));
        }
        if hazards.contains(&Hazard::Crash)
            && strategy.can_crash_halfway()
            && let Some(findings) = searcher.search_or_halt(strategy, Hazard::Crash).await
            && findings.report.broken_by_crash.is_some()
        {
            searcher
                .runner
                .races
                .push((Default::default(), entry(point, strategy, findings.report)));
        }
    }
    searcher.close().await;
}
