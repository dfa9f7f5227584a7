//! Every round trip to a server goes through a [`Link`], which counts it, adds the workload's
//! network delay, and gives up on a silent server.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tokio::time::{Sleep, sleep_until};

use super::Clock;
use crate::metrics::StatementRecorder;
use crate::model::{Failure, Nanos, SECOND};

/// How long past an operation's deadline a server may stay silent.
pub const IO_GRACE: Nanos = 5 * SECOND;

/// What one client's links share with the engine.
#[derive(Debug, Default)]
pub struct Meter {
    /// The deadline of the operation in hand.
    pub deadline: Cell<Nanos>,
    pub round_trips: Cell<u64>,
    /// Time spent waiting for a pooled connection.
    pub connection_wait: Cell<Nanos>,
    /// The class of the operation in hand, if it is one of the window's.
    pub measured: Cell<Option<usize>>,
    statements: Rc<RefCell<StatementRecorder>>,
    watchdog: RefCell<Option<Watchdog>>,
}

impl Meter {
    pub fn new(statements: Rc<RefCell<StatementRecorder>>) -> Self {
        Self {
            statements,
            ..Self::default()
        }
    }
}

#[derive(Debug)]
struct Watchdog {
    set_for: Nanos,
    timer: Pin<Box<Sleep>>,
    /// Whom the timer will wake.
    waker: Waker,
}

#[derive(Clone)]
pub struct Link {
    pub clock: Clock,
    pub meter: Rc<Meter>,
    pub rtt: Nanos,
}

impl Link {
    /// Makes one round trip. After [`Failure::Lost`] the connection must not be used again.
    pub async fn call<T>(
        &self,
        exchange: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.meter.round_trips.update(|count| count + 1);
        // Half the delay lies on each side, so that a lock is held for as long as on a real
        // network.
        let mut delayed = 0;
        if self.rtt > 0 {
            let sent = self.clock.now();
            delayed = self.clock.sleep_until(sent + self.rtt / 2).await - sent;
        }
        let reply = self.bounded(pin!(exchange)).await;
        if self.rtt > delayed {
            self.clock.sleep(self.rtt - delayed).await;
        }
        reply
    }

    /// The same for an SQL statement, whose time is kept by its line, or 0, and its text.
    pub async fn call_statement<T>(
        &self,
        statement: (u32, &str),
        exchange: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let class = self.meter.measured.get();
        let sent = self.clock.now();
        let reply = self.call(exchange).await;
        if let Some(class) = class {
            let took = self.clock.now() - sent;
            let mut statements = self.meter.statements.borrow_mut();
            statements.record(class, statement, took, reply.as_ref().err());
        }
        reply
    }

    /// Delays news that a server sent unasked.
    pub async fn travel_back(&self) {
        self.clock.sleep(self.rtt / 2).await;
    }

    /// Applies the I/O time-out alone, as to connecting.
    pub async fn bounded<T>(
        &self,
        exchange: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let limit = IO_GRACE
            + match self.meter.deadline.get() {
                // Before the first operation, nothing keeps the recent reading recent.
                0 => self.clock.now(),
                deadline => deadline.max(self.clock.recent()),
            };
        let mut exchange = pin!(exchange);
        poll_fn(|context| match exchange.as_mut().poll(context) {
            Poll::Pending => self.poll_limit(limit, context).map(|()| {
                Err(Failure::lost(
                    "the server did not answer within 5 s after the deadline",
                ))
            }),
            reply => reply,
        })
        .await
    }

    /// One timer serves all of a client's round trips, and is moved only when it rings too early.
    fn poll_limit(&self, limit: Nanos, context: &mut Context<'_>) -> Poll<()> {
        let mut watchdog = self.meter.watchdog.borrow_mut();
        let Watchdog {
            set_for,
            timer,
            waker,
        } = watchdog.get_or_insert_with(|| Watchdog {
            set_for: limit,
            timer: Box::pin(sleep_until(self.clock.instant(limit))),
            waker: Waker::noop().clone(),
        });
        if limit >= *set_for && waker.will_wake(context.waker()) && !timer.is_elapsed() {
            return Poll::Pending;
        }
        waker.clone_from(context.waker());
        while limit < *set_for || timer.as_mut().poll(context).is_ready() {
            if limit == *set_for {
                return Poll::Ready(());
            }
            *set_for = limit;
            timer.as_mut().reset(self.clock.instant(limit));
        }
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MILLISECOND;

    #[tokio::test(flavor = "local", start_paused = true)]
    async fn counts_delays_and_bounds_a_round_trip() {
        let link = Link {
            clock: Clock::paused(),
            meter: Rc::default(),
            rtt: 10 * MILLISECOND,
        };
        assert_eq!(
            link.call(async { Ok(link.clock.now()) }).await,
            Ok(5 * MILLISECOND)
        );
        assert_eq!(link.clock.now(), 10 * MILLISECOND);

        link.meter.deadline.set(SECOND);
        let silence = link.call(std::future::pending::<Result<(), _>>()).await;
        assert!(matches!(silence, Err(Failure::Lost(_))));
        assert_eq!(link.clock.now(), 6 * SECOND + 5 * MILLISECOND);
        assert_eq!(link.meter.round_trips.get(), 2);
    }
}
