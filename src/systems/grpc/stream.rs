//! Many clients' calls on one stream. Whatever has gathered when the connection is next ready to
//! write goes out as one batch, so batching adds no delay.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use slab::Slab;
use tokio::task::{AbortHandle, spawn_local};
use tonic::Streaming;

use super::service::Service;
use crate::lockd::proto::{Call, CallBatch, ReplyBatch, call::Request, reply::Answer};
use crate::model::{Failure, Locked};
use crate::systems::grpc_channel::classify;

/// Keeps a batch well below the server's limit on a message.
const KEYS_PER_BATCH: usize = 20_000;

#[derive(Default)]
struct Outbox {
    calls: Vec<Call>,
    writer: Option<Waker>,
    closed: bool,
}

impl Outbox {
    fn next_batch(&mut self, writer: &Waker) -> Poll<Option<CallBatch>> {
        if self.calls.is_empty() {
            self.writer = Some(writer.clone());
            return if self.closed {
                Poll::Ready(None)
            } else {
                Poll::Pending
            };
        }
        let mut keys = 0;
        let fitting = self.calls.iter().take_while(|call| {
            keys += if let Some(Request::Acquire(acquire)) = &call.request {
                acquire.keys.len()
            } else {
                1
            };
            keys <= KEYS_PER_BATCH
        });
        let count = fitting.count();
        Poll::Ready(Some(CallBatch {
            calls: self.calls.drain(..count).collect(),
        }))
    }
}

enum Slot {
    Waiting(Waker),
    Answered(Answer),
    /// Its caller has gone; the tag stays taken until the reply comes.
    Abandoned,
}

/// The calls that await a reply, by tag.
#[derive(Default)]
struct Inbox {
    slots: Slab<Slot>,
    broken: Option<Failure>,
}

pub struct CallStream {
    outbox: Arc<Mutex<Outbox>>,
    inbox: Rc<RefCell<Inbox>>,
    reader: AbortHandle,
}

impl CallStream {
    pub async fn open(mut service: Service) -> Result<Self, Failure> {
        let outbox = Arc::<Mutex<Outbox>>::default();
        let inbox = Rc::<RefCell<Inbox>>::default();
        let source = outbox.clone();
        let batches = futures_util::stream::poll_fn(move |context| {
            source.locked().next_batch(context.waker())
        });
        let replies = service
            .stream(batches)
            .await
            .map_err(classify)?
            .into_inner();
        Ok(Self {
            reader: spawn_local(deliver(replies, inbox.clone())).abort_handle(),
            outbox,
            inbox,
        })
    }

    pub async fn call(&self, request: Request) -> Result<Answer, Failure> {
        let mut awaited = Awaited {
            inbox: &self.inbox,
            tag: None,
        };
        let mut request = Some(request);
        poll_fn(|context| {
            let mut inbox = self.inbox.borrow_mut();
            if let Some(tag) = awaited
                .tag
                .take_if(|tag| matches!(inbox.slots[*tag], Slot::Answered(_)))
                && let Slot::Answered(answer) = inbox.slots.remove(tag)
            {
                return Poll::Ready(Ok(answer));
            }
            if let Some(failure) = &inbox.broken {
                return Poll::Ready(Err(failure.clone()));
            }
            // A client is one task, so the waker stored at first stays right.
            if request.is_some() {
                let tag = *awaited
                    .tag
                    .insert(inbox.slots.insert(Slot::Waiting(context.waker().clone())));
                self.with_outbox(|outbox| {
                    outbox.calls.push(Call {
                        tag: tag as u64,
                        request: request.take(),
                    })
                });
            }
            Poll::Pending
        })
        .await
    }

    fn with_outbox(&self, change: impl FnOnce(&mut Outbox)) {
        let mut outbox = self.outbox.locked();
        change(&mut outbox);
        if let Some(writer) = outbox.writer.take() {
            writer.wake();
        }
    }
}

impl Drop for CallStream {
    fn drop(&mut self) {
        self.with_outbox(|outbox| outbox.closed = true);
        self.reader.abort();
    }
}

struct Awaited<'a> {
    inbox: &'a RefCell<Inbox>,
    tag: Option<usize>,
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if let Some(tag) = self.tag {
            let slots = &mut self.inbox.borrow_mut().slots;
            if let Slot::Answered(_) = std::mem::replace(&mut slots[tag], Slot::Abandoned) {
                slots.remove(tag);
            }
        }
    }
}

async fn deliver(mut replies: Streaming<ReplyBatch>, inbox: Rc<RefCell<Inbox>>) {
    let failure = loop {
        let batch = match replies.message().await {
            Ok(Some(batch)) => batch,
            Ok(None) => break Failure::lost("the lock server ended the stream"),
            Err(status) => break classify(status),
        };
        let slots = &mut inbox.borrow_mut().slots;
        for (tag, answer) in batch
            .replies
            .into_iter()
            .filter_map(|reply| Some((reply.tag as usize, reply.answer?)))
        {
            match slots
                .get_mut(tag)
                .map(|slot| std::mem::replace(slot, Slot::Answered(answer)))
            {
                Some(Slot::Waiting(caller)) => caller.wake(),
                Some(Slot::Abandoned) => _ = slots.remove(tag),
                Some(Slot::Answered(_)) | None => {}
            }
        }
    };
    let mut inbox = inbox.borrow_mut();
    inbox.broken = Some(failure);
    for (_, slot) in &inbox.slots {
        if let Slot::Waiting(caller) = slot {
            caller.wake_by_ref();
        }
    }
}
