//! The one place where what happens to an operation reaches the audit's ledger and the histograms.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::context::WorkerContext;
use crate::audit::{Holder, ReadStart};
use crate::metrics::OperationStats;
use crate::model::{
    Decision, ErrorReply, Exclusion, Failure, HolderFault, Kind, Locked, Nanos, Operation, Outcome,
    PartialWrite, Read, Reason, Record,
};
use crate::script::Variables;
use crate::workload::Changes;

/// An operation under way.
#[derive(Default)]
pub struct Progress {
    pub operation: Operation,
    /// What its current attempt has read.
    pub records: Vec<Record>,
    pub read: Read,
    pub stats: OperationStats,
    /// What came back for its latest attempt that failed.
    pub error: Option<ErrorReply>,
    /// For a script: what it adds to the checks' totals, and the names of its locks.
    pub changes: Option<Changes>,
    pub lock_names: Vec<u64>,
    /// The latest clock reading, at which the current phase began.
    pub now: Nanos,
}

impl Progress {
    /// What it holds, for another to take over after a crash.
    fn claims(&self) -> impl Iterator<Item = u64> {
        let keys = self.operation.keys.iter().map(|key| u64::from(*key));
        keys.chain(self.lock_names.iter().copied())
    }
}

pub enum Event<'a> {
    /// The client has taken the operation from the feed.
    Taken,
    /// The operation's first attempt begins.
    Began,
    /// The operation has its locks, and has read.
    Entered {
        exclusion: Exclusion,
    },
    /// The operation no longer claims its keys.
    LetGo,
    Writing,
    /// The write, which was sent at `sent_at`, has ended.
    Wrote {
        result: &'a Result<Decision, Failure>,
        sent_at: Nanos,
    },
    /// The client is about to die as it holds the keys.
    Crashing,
    Crashed(PartialWrite),
    /// The trial ends while its write has no answer.
    CutOffInWrite,
    Ended(Outcome),
}

/// Reports the events of one client's operations.
pub struct Reporter {
    context: Rc<WorkerContext>,
    client: u32,
    /// Whether some holder may crash, so that takeovers are to be timed.
    watches_orphans: bool,
    /// Whether the ledger counts the operation as inside its keys.
    is_inside: bool,
    exclusion: Exclusion,
    began_at: Nanos,
    entered_at: Nanos,
    read_start: ReadStart,
    commits: u64,
}

impl Reporter {
    pub fn new(context: Rc<WorkerContext>, client: u32) -> Self {
        let is_crash = |(_, fault)| matches!(fault, HolderFault::Crash { .. });
        let watches_orphans = context.state.workload.holder_faults().any(is_crash);
        Self {
            context,
            client,
            watches_orphans,
            is_inside: false,
            exclusion: Exclusion::Never,
            began_at: 0,
            entered_at: 0,
            read_start: ReadStart::default(),
            commits: 0,
        }
    }

    // Each caller passes a fixed event, so inlining leaves only that event's code.
    #[inline(always)]
    pub fn report(&mut self, event: Event<'_>, progress: &mut Progress) {
        let state = &self.context.state;
        let Progress {
            operation, records, ..
        } = &*progress;
        match event {
            Event::Taken => self.context.under_way.update(|count| count + 1),
            // A plain read competes for nothing, and is promised nothing.
            Event::Began if operation.is_plain_read => progress.stats.wanted_keys = true,
            Event::Entered { .. } if operation.is_plain_read => {}
            Event::Began => self.began(progress),
            Event::Entered { exclusion } => self.entered(exclusion, progress),
            Event::LetGo => {
                if std::mem::take(&mut self.is_inside) {
                    state.ledger.leave(operation);
                }
            }
            Event::Writing => state.ledger.note_sent(operation),
            Event::Wrote { result, sent_at } => match result {
                Ok(Decision::Committed) => {
                    self.add_to_totals(progress, true);
                    self.committed(sent_at, progress)
                }
                Err(failure) if failure.may_have_written() => self.may_have_written(progress),
                Err(Failure::Torn) => state.ledger.record_torn(operation, records),
                Ok(Decision::Rejected) | Err(_) => {
                    state.ledger.note_unwritten(operation);
                    let is_fenced = *result == Err(Failure::Retry(Reason::Fenced));
                    progress.stats.leases.fenced_writes += u64::from(is_fenced);
                }
            },
            Event::Crashing => {
                let orphans = progress.claims().map(|name| (name, progress.now));
                state.orphans.locked().extend(orphans);
            }
            Event::Crashed(PartialWrite::Nothing) => {}
            Event::Crashed(PartialWrite::Possible) | Event::CutOffInWrite => {
                self.may_have_written(progress)
            }
            Event::Crashed(PartialWrite::Certain) => state.ledger.record_torn(operation, records),
            Event::Ended(outcome) => self.ended(outcome, progress),
        }
    }

    fn may_have_written(&self, progress: &Progress) {
        let ledger = &self.context.state.ledger;
        ledger.record_unknown(&progress.operation, &progress.records);
        self.add_to_totals(progress, false);
    }

    fn add_to_totals(&self, progress: &Progress, is_certain: bool) {
        let state = &self.context.state;
        let compiled = &state.workload.compiled;
        if !compiled.has_totals() {
            return;
        }
        let changes = progress.changes.clone().unwrap_or_else(|| {
            let mut variables = Variables::default();
            compiled.start(
                &progress.operation,
                self.client,
                0,
                state.ledger.tables(),
                &mut variables,
            );
            compiled.changes(progress.operation.class, &variables)
        });
        state.ledger.rules().add(&changes, is_certain);
    }

    fn began(&mut self, progress: &mut Progress) {
        let ledger = &self.context.state.ledger;
        self.began_at = progress.now;
        progress.stats.wanted_keys = !progress.operation.keys.is_empty();
        progress.stats.contended = ledger.begin(&progress.operation);
        if progress.operation.kind == Kind::Read {
            ledger.begin_read(&progress.operation, &mut self.read_start);
        }
    }

    fn entered(&mut self, exclusion: Exclusion, progress: &Progress) {
        let exclusive = exclusion.is_exclusive();
        self.exclusion = exclusion;
        let ledger = &self.context.state.ledger;
        self.entered_at = progress.now;
        self.is_inside = exclusive;
        if exclusive {
            ledger.enter(&progress.operation);
        }
        if progress.operation.kind == Kind::Read && progress.read == Read::Records {
            ledger.check_read(&progress.operation, &progress.records, &self.read_start);
        }
        if self.watches_orphans {
            self.time_takeover(progress);
        }
    }

    /// Records how long the operation's keys stood unused after their last holder crashed.
    fn time_takeover(&self, progress: &Progress) {
        let mut orphans = self.context.state.orphans.locked();
        let crashed_at = progress
            .claims()
            .filter_map(|name| orphans.remove(&name))
            .min();
        if let Some(crashed_at) = crashed_at {
            self.context
                .recorder
                .borrow_mut()
                .record_takeover(progress.now.saturating_sub(crashed_at));
        }
    }

    fn committed(&self, sent_at: Nanos, progress: &mut Progress) {
        let state = &self.context.state;
        let Progress {
            operation,
            records,
            read,
            stats,
            now,
            ..
        } = progress;
        stats.held = *now
            - if *read == Read::Deferred && self.exclusion == Exclusion::Never {
                sent_at
            } else {
                self.entered_at
            };
        state.ledger.acknowledge(operation, records);
        if operation.keys.contains(&0) {
            self.time_hottest_write(*now);
        }
        let start = state.start();
        for (&key, record) in operation.keys.iter().zip(records) {
            let holder = Holder {
                client: self.client,
                version_read: record.version,
                read_at_ns: self.entered_at - start,
                write_sent_at_ns: sent_at - start,
                acknowledged_at_ns: *now - start,
            };
            state.ledger.evidence.saw(key, holder);
        }
    }

    /// A write that had to wait kept the key busy since the last one. One that did not kept it busy
    /// from its read or, with an outside lock, from asking for that.
    fn time_hottest_write(&self, now: Nanos) {
        let state = &self.context.state;
        let previous = state.hottest_written_at.fetch_max(now, Relaxed);
        let since = if self.began_at < previous {
            previous
        } else if self.exclusion == Exclusion::UntilRelease {
            self.began_at
        } else {
            self.entered_at
        };
        if state.window().contains(now) {
            self.context
                .recorder
                .borrow_mut()
                .record_hottest_write(now.saturating_sub(since));
        }
    }

    fn ended(&mut self, outcome: Outcome, progress: &mut Progress) {
        let context = &self.context;
        if let Some(reply) = progress.error.take()
            && matches!(outcome, Outcome::Failed | Outcome::Unknown)
        {
            context.record_error(&progress.operation, progress.stats.scheduled, reply);
        }
        if progress.stats.attempts > 0 && !progress.operation.is_plain_read {
            context.state.ledger.end(&progress.operation);
        }
        if outcome == Outcome::Rejected {
            context.state.ledger.record_rejection(&progress.operation);
        }
        context.record(&progress.operation, outcome, &progress.stats);
        if outcome == Outcome::Committed {
            self.commits += u64::from(context.state.window().contains(progress.now));
        }
        context.under_way.update(|count| count - 1);
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.context
            .recorder
            .borrow_mut()
            .record_client(self.commits);
    }
}
