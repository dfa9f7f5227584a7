//! Matches each answer on a connection with its statement, and follows its transaction.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;

use super::connection::Port;
use super::protocol::{Answer, Expect, Progress, Protocol, Wire};
use super::shapes::Shape;
use crate::model::{Failure, Locked, Nanos, Reason};
use crate::script::Verb;

/// What the server answers to a lock that it cannot take: on an aggregate, or in a read-only transaction.
const CANNOT_LOCK: [&str; 3] = ["0A000", "25006", "1792"];

/// An answer that is awaited.
pub struct Pending {
    pub expect: Expect,
    pub shape: Option<Arc<Shape>>,
    /// None outside the measured window.
    pub sent_at: Option<Nanos>,
    /// Who gets the answer, if the client is not to get it at once.
    pub keeper: Option<oneshot::Sender<Kept>>,
}

#[derive(Default)]
pub struct Kept {
    pub answer: Answer,
    pub bytes: Vec<u8>,
    /// Where its last frame starts.
    pub last: usize,
}

pub struct Session {
    pub protocol: Box<dyn Protocol>,
    pending: VecDeque<Pending>,
    /// Of the first that is pending.
    so_far: Kept,
    pub is_open: bool,
    pub is_manual: bool,
    has_written: bool,
    /// Whether the server has said nothing since the latest frames were sent.
    pub is_waiting: bool,
}

impl Session {
    pub fn new(protocol: Box<dyn Protocol>) -> Self {
        Self {
            protocol,
            pending: VecDeque::new(),
            so_far: Kept::default(),
            is_open: false,
            is_manual: false,
            has_written: false,
            is_waiting: false,
        }
    }

    pub fn await_answer(&mut self, pending: Pending, port: &Port) {
        match pending.shape.as_ref().map(|shape| shape.verb) {
            Some(Verb::Begin) => self.is_open = true,
            Some(Verb::Commit | Verb::Rollback) => {
                (self.is_open, self.has_written) = (false, false)
            }
            Some(Verb::Write) if port.target.wire != Wire::Redis => {
                let is_first =
                    !std::mem::replace(&mut self.has_written, self.is_open || self.is_manual);
                port.tap
                    .writing_transactions
                    .fetch_add(is_first.into(), Relaxed);
            }
            _ => {}
        }
        self.pending.push_back(pending);
        self.drop_skipped();
    }

    fn drop_skipped(&mut self) {
        while let Some(skipped) = self
            .pending
            .pop_front_if(|first| self.protocol.skips(first.expect))
        {
            if let Some(keeper) = skipped.keeper {
                _ = keeper.send(Kept::default());
            }
        }
    }

    /// Adds the frame to `out`, unless its answer is kept.
    pub fn take_frame(&mut self, frame: &mut [u8], out: &mut Vec<u8>, port: &Port) {
        let first = self.pending.front_mut();
        let (expect, is_kept) = first.as_ref().map_or((None, false), |first| {
            (Some(first.expect), first.keeper.is_some())
        });
        self.so_far.answer.keeps_rows = is_kept;
        let progress = self
            .protocol
            .read_server(frame, expect, &mut self.so_far.answer);
        self.so_far.last = self.so_far.bytes.len();
        if is_kept { &mut self.so_far.bytes } else { out }.extend_from_slice(frame);
        if progress == Progress::More {
            return;
        }
        let (kept, keeper) = (
            std::mem::take(&mut self.so_far),
            first.and_then(|first| first.keeper.take()),
        );
        if progress == Progress::Done {
            let ended = self.pending.pop_front();
            self.note_answer(ended, &kept.answer, port);
            self.drop_skipped();
        }
        if let Some(keeper) = keeper {
            _ = keeper.send(kept);
        }
    }

    fn note_answer(&mut self, ended: Option<Pending>, answer: &Answer, port: &Port) {
        // A statement that was sent later may have begun or ended a transaction since.
        if let Some(is_open) = answer.is_open.filter(|_| self.pending.is_empty()) {
            (self.is_open, self.is_manual) = (is_open, answer.is_manual);
            self.has_written &= is_open;
        }
        let failure =
            answer
                .error
                .as_ref()
                .map(|_| match (answer.is_deadlock(), answer.is_conflict()) {
                    (true, _) => Failure::Retry(Reason::Deadlock),
                    (_, true) => Failure::Retry(Reason::Conflict),
                    _ => Failure::Failed(Box::default()),
                });
        if answer.is_conflict() {
            port.tap.conflicts.fetch_add(1, Relaxed);
        }
        let Some(Pending {
            shape: Some(shape),
            sent_at,
            ..
        }) = ended
        else {
            return;
        };
        if answer.has_code(&CANNOT_LOCK) {
            port.rules.note_refusal(&shape);
        }
        if let Some(sent_at) = sent_at {
            port.tap.figures.locked().record(
                usize::MAX,
                (0, shape.row()),
                port.clock.now() - sent_at,
                failure.as_ref(),
            );
        }
    }
}
