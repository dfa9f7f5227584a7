//! What the workers of one trial share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use super::LiveCounts;
use super::waiters::Waiters;
use crate::audit::Ledger;
use crate::metrics::{LiveFigures, LiveRecorder, Window};
use crate::model::{Locked, Nanos};
use crate::workload::{Order, Retry, StrategySpec, Workload};

/// The clients and operations whose number leaves the remainder `index` when divided by `of`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub index: u32,
    pub of: u32,
}

impl Partition {
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    pub fn split(self, ways: u32) -> impl Iterator<Item = Self> {
        (0..ways).map(move |way| Self {
            index: self.index + way * self.of,
            of: self.of * ways,
        })
    }

    pub fn among(self, total: u32) -> impl Iterator<Item = u32> {
        (self.index..total).step_by(self.of as usize)
    }
}

pub struct TrialState {
    pub workload: Arc<Workload>,
    pub trial: u32,
    pub ledger: Ledger,
    /// Whether a closed loop goes on past its window, for the sake of the last latencies.
    pub keeps_load_on: bool,
    /// The clients of this process that may still be in a measured operation.
    pub(super) measuring_clients: AtomicU32,
    pub(super) order: Order,
    pub(super) retry: Retry,
    pub(super) waiters: Option<Waiters>,
    /// When the warm-up starts.
    start: AtomicU64,
    end: AtomicU64,
    stopped: AtomicBool,
    pub(super) live_counts: Mutex<LiveCounts>,
    pub(super) live_recorders: Mutex<Vec<LiveRecorder>>,
    pub(super) fatal: OnceLock<Box<str>>,
    pub(super) first_loss: OnceLock<Box<str>>,
    /// When a write of key 0 was last acknowledged.
    pub(super) hottest_written_at: AtomicU64,
    /// Keys whose holder crashed, and when.
    pub(super) orphans: Mutex<HashMap<u64, Nanos>>,
}

impl TrialState {
    pub fn new(workload: Arc<Workload>, strategy: &StrategySpec, trial: u32) -> Self {
        let mut ledger = Ledger::new(workload.key_space());
        if workload.has_wide_reads() {
            ledger = ledger.with_torn_read_check();
        }

        Self {
            trial,
            ledger,
            // In a trial that is shorter than the work, each client is meant to make one operation.
            keeps_load_on: workload.load.trial_length() > workload.least_work(),
            measuring_clients: AtomicU32::new(0),
            waiters: strategy
                .max_waiters
                .map(|most| Waiters::new(most, workload.key_count())),
            order: strategy.order,
            retry: strategy.retry.unwrap_or_default().over(&workload.retry),
            start: AtomicU64::new(0),
            end: AtomicU64::new(Nanos::MAX),
            stopped: AtomicBool::new(false),
            live_counts: Mutex::default(),
            live_recorders: Mutex::default(),
            fatal: OnceLock::new(),
            first_loss: OnceLock::new(),
            orphans: Mutex::default(),
            hottest_written_at: AtomicU64::new(0),
            workload,
        }
    }

    /// Sets when the warm-up starts. Call it before any worker works.
    pub fn open(&self, start: Nanos) {
        self.start.store(start, Relaxed);
        self.end.fetch_min(
            start + self.workload.load.warmup.0 + self.workload.load.duration.0,
            Relaxed,
        );
    }

    /// Closes the window early.
    pub fn stop(&self, now: Nanos) {
        self.end.fetch_min(now, Relaxed);
        self.stopped.store(true, Relaxed);
    }

    pub(super) fn is_measuring(&self) -> bool {
        self.measuring_clients.load(Relaxed) > 0 && !self.is_stopped()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    pub fn start(&self) -> Nanos {
        self.start.load(Relaxed)
    }

    pub fn window(&self) -> Window {
        Window {
            start: self.start() + self.workload.load.warmup.0,
            end: self.end.load(Relaxed),
        }
    }

    /// The counts of all workers. Each adds its own every 50 ms, so they may be that old.
    pub fn live_counts(&self) -> LiveCounts {
        *self.live_counts.locked()
    }

    /// What the workers have handed in since the last call.
    pub fn take_recent(&self, strategy: &str) -> LiveFigures {
        let parts = std::mem::take(&mut *self.live_recorders.locked());
        LiveFigures::of(strategy, &self.workload, &parts)
    }

    /// The refusal that stopped the trial, if one did.
    pub fn fatal(&self) -> Option<&str> {
        self.fatal.get().map(AsRef::as_ref)
    }

    pub fn first_loss(&self) -> Option<&str> {
        self.first_loss.get().map(AsRef::as_ref)
    }

    /// How many ticks of a job fell before the end.
    pub fn ticks_due(&self) -> Option<u64> {
        Some(
            self.window()
                .end
                .saturating_sub(self.start())
                .div_ceil(self.workload.job_period()?.0),
        )
    }
}
