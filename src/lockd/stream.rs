//! The batched stream.
//!
//! The replies pull from the calls, with no task or channel between them. hyper asks for replies
//! only while the client reads, so a client that stops reading is simply no longer read from.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt};
use tonic::{Status, Streaming};

use super::calls;
use super::hub::{Session, Stopped};
use super::proto::{Call, CallBatch, Reply, ReplyBatch};

/// The most calls applied in one step, and the most decisions collected after it. It keeps a reply
/// batch far below the message limit, and a non-reader's backlog of replies small.
const STEP_SIZE: usize = 2048;

pub(super) struct ReplyStream {
    /// `None` once the stream has ended.
    session: Option<Session>,
    batches: Streaming<CallBatch>,
    unapplied: std::vec::IntoIter<Call>,
    replies: Vec<Reply>,
}

impl ReplyStream {
    pub fn new(session: Session, batches: Streaming<CallBatch>) -> Self {
        Self {
            session: Some(session),
            batches,
            unapplied: Vec::new().into_iter(),
            replies: Vec::new(),
        }
    }

    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<ReplyBatch, Status>>> {
        let Some(session) = &self.session else {
            return Poll::Ready(None);
        };
        loop {
            session.collect(STEP_SIZE, cx.waker(), |decision| {
                self.replies.push(calls::decision_reply(decision));
            })?;
            if !self.replies.is_empty() {
                let replies = std::mem::take(&mut self.replies);
                return Poll::Ready(Some(Ok(ReplyBatch { replies })));
            }

            if self.unapplied.as_slice().is_empty() {
                // Frees the last batch, which an idle stream would otherwise keep.
                self.unapplied = Vec::new().into_iter();
                match std::task::ready!(self.batches.poll_next_unpin(cx)) {
                    Some(batch) => self.unapplied = batch?.calls.into_iter(),
                    None => return Poll::Ready(None),
                }
            }

            let woke_another = apply_some(session, &mut self.unapplied, &mut self.replies)?;
            if woke_another && !self.replies.is_empty() {
                // A key is idle until its next holder hears, so that reply is written first.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }
}

/// Applies the next calls in one step; true if that ended a wait of another task.
fn apply_some(
    session: &Session,
    unapplied: &mut std::vec::IntoIter<Call>,
    replies: &mut Vec<Reply>,
) -> Result<bool, Stopped> {
    let some = unapplied.take(STEP_SIZE);
    replies.reserve(some.len());
    let stepped = session.step(|table, owner| {
        replies.extend(some.filter_map(|call| calls::apply(table, owner, call)));
    })?;
    Ok(stepped.woke_another)
}

impl Stream for ReplyStream {
    type Item = Result<ReplyBatch, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let polled = self.poll_batch(cx);
        if matches!(polled, Poll::Ready(None | Some(Err(_)))) {
            // Frees the locks now, not when the last replies have been written.
            self.session = None;
        }
        polled
    }
}
