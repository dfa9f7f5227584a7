//! One line on a terminal, with the live rate and the time left. Elsewhere, nothing.

use std::cell::{Cell as Slot, RefCell};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::checkpoints::Checkpoints;
use super::output::note;
use crate::model::{Nanos, seconds};
use crate::report::layout::hanging;
use crate::results::figures::grouped;
use crate::results::{Cell, RunResult, Warning};
use crate::runner::Observer;
use crate::study::{Point, Study};

pub struct Progress<'a> {
    checkpoints: Option<Checkpoints<'a>>,
    leads: bool,
    bar: ProgressBar,
    /// The rate is this process's, times their number.
    processes: u64,
    title: RefCell<String>,
    /// The planned time of the trials before the current one, and of that one.
    before: Slot<Nanos>,
    length: Slot<Nanos>,
    /// The time and the commits when the rate was last worked out.
    last: Slot<(Nanos, u64)>,
}

impl<'a> Progress<'a> {
    /// The study's trials are run `repeats` times. Of several shards, only the first shows the
    /// line.
    pub fn new(study: &Study, repeats: u64, checkpoints: Option<Checkpoints<'a>>) -> Self {
        let style =
            ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is fixed");
        // A search repeats its trials, and has no use for a budget.
        let trials = if repeats > 1 {
            Point::least_trials
        } else {
            Point::most_trials
        };
        let length = study.time_under_load(trials).saturating_mul(repeats);
        let bar = if study.options.leads() {
            ProgressBar::new(length)
        } else {
            ProgressBar::hidden()
        };
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        bar.set_message("starting the servers");
        Self {
            checkpoints,
            leads: study.options.leads(),
            bar,
            processes: study.options.part().of.into(),
            title: RefCell::default(),
            before: Slot::new(0),
            length: Slot::new(0),
            last: Slot::default(),
        }
    }

    fn show(&self, elapsed: Nanos, state: &str) {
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
        self.bar.set_message(format!(
            "up to {:#} left  {}: {state}",
            HumanDuration(left),
            self.title.borrow()
        ));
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
        if let Some(checkpoints) = &self.checkpoints {
            checkpoints.save_if_due(so_far);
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
        self.last.take();
        self.show(0, "preparing");
    }

    fn progressed(&self, elapsed: Nanos, commits: u64) {
        let (then, earlier) = self.last.get();
        if seconds(elapsed.saturating_sub(then)) >= 0.45 {
            self.last.set((elapsed, commits));
            self.show(
                elapsed,
                &format!(
                    "{} commits/s",
                    grouped(
                        ((commits - earlier) * self.processes) as f64 / seconds(elapsed - then)
                    )
                ),
            );
        }
    }
}
