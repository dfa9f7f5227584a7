//! A line with the recent figures and the time left. A terminal's is redrawn; a log gets one after
//! two seconds, and then every ten.

use std::cell::{Cell as Slot, RefCell};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::checkpoints::Checkpoints;
use super::exporter::Exporter;
use super::output::{note, say};
use super::steps::{FIRST_PAUSE, Steps};
use crate::metrics::{LiveFigures, OperationTally};
use crate::model::{Nanos, seconds};
use crate::planner::{Point, Study};
use crate::races::News;
use crate::report;
use crate::report::layout::hanging;
use crate::results::figures::counted;
use crate::results::figures::{grouped, percent, time};
use crate::results::{Cell, RunResult, Warning};
use crate::runner::Observer;

const LOG_PERIOD: Duration = Duration::from_secs(10);
/// A shorter stretch of load gives figures that jump about.
const SHORTEST_STRETCH_S: f64 = 0.45;

pub struct Progress<'a> {
    exporter: Option<Exporter>,
    /// Whether it is a child of `--processes`, whose parent shows its figures.
    is_child: bool,
    next_logged: Slot<Instant>,
    strategy: RefCell<String>,
    checkpoints: Option<Checkpoints<'a>>,
    leads: bool,
    /// A hazard's trial goes on for long after its window, so the time left is not known.
    tells_time_left: bool,
    steps: Steps,
    bar: ProgressBar,
    /// Where the other shards are not its children, the rate is this process's times their number.
    processes: u64,
    title: RefCell<String>,
    /// The planned time of the trials before the current one, and of that one.
    before: Slot<Nanos>,
    length: Slot<Nanos>,
    /// When in the trial the figures were last shown, and those since.
    recent: RefCell<(Nanos, OperationTally)>,
}

impl<'a> Progress<'a> {
    /// The trials of the `studies` are run `repeats` times. Of several shards, only the first shows the
    /// line.
    pub fn new(
        studies: &[&Study],
        repeats: u64,
        checkpoints: Option<Checkpoints<'a>>,
        exporter: Option<Exporter>,
    ) -> Self {
        let study = studies[0];
        let has_children = study
            .options
            .sharding
            .is_some_and(|sharding| sharding.local);
        let style =
            ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is fixed");
        // A search repeats its trials, and has no use for a budget.
        let trials = if repeats > 1 {
            Point::least_trials
        } else {
            Point::most_trials
        };
        let loaded = studies.iter().filter(|it| it.options.stepped.is_empty());
        let length = loaded
            .map(|it| it.time_under_load(trials))
            .fold(0, Nanos::saturating_add)
            .saturating_mul(repeats);
        let bar = if study.options.leads() {
            ProgressBar::new(length)
        } else {
            ProgressBar::hidden()
        };
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        let steps = Steps::new(study.options.leads().then_some(&bar));
        steps.begin("starting the servers");
        Self {
            steps,
            checkpoints,
            leads: study.options.leads(),
            tells_time_left: !study.options.narrows_draws,
            bar,
            exporter,
            is_child: has_children && !study.options.leads(),
            next_logged: Slot::new(Instant::now() + FIRST_PAUSE),
            strategy: RefCell::default(),
            processes: if has_children {
                1
            } else {
                study.options.part().of.into()
            },
            title: RefCell::default(),
            before: Slot::new(0),
            length: Slot::new(0),
            recent: RefCell::default(),
        }
    }

    fn line(&self, elapsed: Nanos, state: &str) -> String {
        let done = self.before.get() + elapsed.min(self.length.get());
        // Setting up and auditing take time too; so far they show in the time that has passed.
        let stretch = if self.before.get() == 0 {
            1.0
        } else {
            self.bar.elapsed().as_secs_f64() / seconds(done)
        };
        let left = Duration::from_nanos(self.bar.length().unwrap_or(0).saturating_sub(done))
            .mul_f64(stretch);
        self.bar.set_position(done);
        // A capacity search may need more trials than were planned.
        let left = (self.tells_time_left && !left.is_zero())
            .then(|| format!("; up to {:#} left", HumanDuration(left)));
        format!(
            "{}: {state}{}",
            self.title.borrow(),
            left.unwrap_or_default()
        )
    }
}

impl Observer for Progress<'_> {
    fn warn(&self, warning: &Warning) {
        if self.leads {
            self.bar
                .suspend(|| note(hanging("Warning: ", &warning.message)));
        }
    }

    fn trial_ended(&self, so_far: &dyn Fn() -> Option<RunResult>) {
        self.title.take();
        if let Some(checkpoints) = &self.checkpoints {
            checkpoints.save_if_due(so_far);
        }
    }

    fn step(&self, what: &str) {
        match &self.title.borrow()[..] {
            "" => self.steps.begin(what),
            trial => self.steps.begin(&format!("{trial}: {what}")),
        }
    }

    fn searched(&self, strategy: &str, news: News<'_>) {
        match news {
            News::Race(race) => self
                .bar
                .suspend(|| note(format!("{strategy} has {}.", report::race_found(race)))),
            News::Schedules(count) => {
                let schedules = counted(count, "schedule");
                self.step(&format!(
                    "{strategy}: searching for races, {schedules} so far"
                ));
            }
        }
    }

    fn trial_begins(&self, cell: &Cell, round: u32, length: Nanos) {
        if self.length.get() == 0 {
            self.bar.reset_elapsed();
        }
        self.before
            .set(self.before.get() + self.length.replace(length));
        self.title
            .replace(format!("{}, trial {}", cell.title(), round + 1));
        self.strategy.replace(cell.strategy.clone());
        self.recent.take();
        self.bar.set_position(self.before.get());
        self.step("preparing");
    }

    fn progressed(&self, elapsed: Nanos, all: &[LiveFigures]) {
        let (since, recent) = &mut *self.recent.borrow_mut();
        for figures in all {
            if self.is_child {
                say(serde_json::to_string(figures).expect("every key is a string"));
            }
            self.exporter
                .iter()
                .for_each(|exporter| exporter.add(figures));
            // A child's last figures may come when the next trial has begun.
            if figures.strategy == *self.strategy.borrow() {
                figures
                    .operations
                    .values()
                    .for_each(|tally| recent.add(tally));
            }
        }
        let stretch = seconds(elapsed.min(self.length.get()).saturating_sub(*since));
        let is_logged = self.bar.is_hidden();
        // A short trial never gets a line of figures.
        match *since == 0 && stretch < SHORTEST_STRETCH_S {
            true => self.step("sending load"),
            false => self.steps.end(),
        }
        if !self.leads
            || stretch < SHORTEST_STRETCH_S
            || (is_logged && Instant::now() < self.next_logged.get())
        {
            return;
        }
        *since = elapsed;
        let OperationTally {
            outcomes,
            latency_us,
        } = std::mem::take(recent);
        let rate = grouped((outcomes.committed * self.processes) as f64 / stretch);
        let state = match outcomes.success() {
            Some(success) => format!(
                "{rate} commits/s, p99 {}, {} unsuccessful",
                time(latency_us.p99),
                percent(1.0 - success)
            ),
            None => "no operation has ended lately".into(),
        };
        let line = self.line(elapsed, &state);
        if is_logged {
            self.next_logged.set(Instant::now() + LOG_PERIOD);
            note(line);
        } else {
            self.bar.set_message(line);
        }
    }
}
