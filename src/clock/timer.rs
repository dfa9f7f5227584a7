//! tokio rounds every sleep up to a millisecond, which would distort each hold time. This timer
//! keeps all of a worker's sleepers in order and sets one precise alarm for the earliest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::Nanos;
use crate::platform::{Alarm, monotonic_nanos};

#[derive(Clone)]
pub struct Clock(Rc<Timer>);

struct Timer {
    origin: Instant,
    /// The same by [`monotonic_nanos`].
    origin_nanos: u64,
    sleepers: RefCell<BTreeMap<(Nanos, u64), Waker>>,
    tickets: Cell<u64>,
    last_reading: Cell<Nanos>,
    earliest: Cell<Nanos>,
    armed_for: Cell<Nanos>,
    bell: Bell,
}

enum Bell {
    Precise(Alarm),
    #[cfg(test)]
    Paused(tokio::sync::watch::Sender<Instant>),
}

/// All threads convert by one pair of readings, so that their clocks agree exactly.
fn in_nanos(moment: Instant) -> u64 {
    static PAIR: LazyLock<(u64, Instant)> =
        LazyLock::new(|| (monotonic_nanos(), std::time::Instant::now().into()));
    let (nanos, instant) = *PAIR;
    let [later, earlier] = [moment - instant, instant - moment].map(|it| it.as_nanos() as u64);
    nanos.wrapping_add(later).wrapping_sub(earlier)
}

impl Clock {
    /// A clock that reads zero at `origin`. Its task runs on the current local runtime.
    pub fn new(origin: Instant) -> io::Result<Self> {
        Ok(Self::start(origin, Bell::Precise(Alarm::new()?)))
    }

    /// A clock that follows tokio's paused one, in whole milliseconds.
    #[cfg(test)]
    pub fn paused() -> Self {
        Self::start(
            Instant::now(),
            Bell::Paused(tokio::sync::watch::Sender::new(Instant::now())),
        )
    }

    fn start(origin: Instant, bell: Bell) -> Self {
        let never = || Cell::new(Nanos::MAX);
        let clock = Self(Rc::new(Timer {
            origin,
            origin_nanos: in_nanos(origin),
            sleepers: RefCell::default(),
            tickets: Cell::new(0),
            last_reading: Cell::new(0),
            earliest: never(),
            armed_for: never(),
            bell,
        }));
        tokio::task::spawn_local(clock.clone().answer_bell());
        clock
    }

    /// Also wakes the sleepers that are due, so that a thread too busy to poll for I/O keeps time.
    pub fn now(&self) -> Nanos {
        let now = match self.0.bell {
            Bell::Precise(_) => monotonic_nanos().wrapping_sub(self.0.origin_nanos),
            #[cfg(test)]
            Bell::Paused(_) => self.0.origin.elapsed().as_nanos() as Nanos,
        };
        self.0.last_reading.set(now);
        if now >= self.0.earliest.get() {
            self.wake_due(now);
        }
        now
    }

    /// The thread's last reading, which costs nothing. The engine takes one before each step.
    pub fn recent(&self) -> Nanos {
        self.0.last_reading.get()
    }

    pub fn instant(&self, at: Nanos) -> Instant {
        self.0.origin + Duration::from_nanos(at)
    }

    /// Resolves to the time at which it woke.
    pub fn sleep_until(&self, at: Nanos) -> Sleep<'_> {
        Sleep {
            clock: self,
            at,
            ticket: None,
        }
    }

    pub fn sleep(&self, length: Nanos) -> Sleep<'_> {
        self.sleep_until(self.now() + length)
    }

    /// Gives up on `future` at `deadline`, unless it is ready at once.
    pub async fn before<T>(&self, deadline: Nanos, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        let mut sleep = self.sleep_until(deadline);
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => Pin::new(&mut sleep).poll(context).map(|_| None),
        })
        .await
    }

    fn wake_due(&self, now: Nanos) {
        let mut sleepers = self.0.sleepers.borrow_mut();
        while let Some(due) = sleepers.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
        }
        self.0.earliest.set(
            sleepers
                .first_key_value()
                .map_or(Nanos::MAX, |((at, _), _)| *at),
        );
    }

    fn arm(&self, at: Nanos, now: Nanos) {
        if at < self.0.armed_for.get() {
            self.0.armed_for.set(at);
            match &self.0.bell {
                Bell::Precise(alarm) => alarm.set(Duration::from_nanos(at.saturating_sub(now))),
                #[cfg(test)]
                Bell::Paused(setting) => drop(setting.send_replace(self.instant(at))),
            }
        }
    }

    async fn answer_bell(self) {
        loop {
            match &self.0.bell {
                Bell::Precise(alarm) => alarm.rung().await,
                #[cfg(test)]
                Bell::Paused(setting) => {
                    let mut setting = setting.subscribe();
                    let due = *setting.borrow();
                    tokio::select! {
                        () = tokio::time::sleep_until(due), if self.0.armed_for.get() != Nanos::MAX => {}
                        _ = setting.changed() => continue,
                    }
                }
            }
            self.0.armed_for.set(Nanos::MAX);
            let now = self.now();
            self.arm(self.0.earliest.get(), now);
        }
    }
}

pub struct Sleep<'a> {
    clock: &'a Clock,
    at: Nanos,
    ticket: Option<u64>,
}

impl Future for Sleep<'_> {
    type Output = Nanos;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Nanos> {
        let clock = self.clock;
        let at = self.at;
        let timer = &clock.0;
        let now = clock.now();
        if now >= at {
            // Reading the clock has taken this sleeper off the list.
            self.ticket = None;
            return Poll::Ready(now);
        }
        let ticket = *self
            .ticket
            .get_or_insert_with(|| timer.tickets.replace(timer.tickets.get() + 1));
        timer
            .sleepers
            .borrow_mut()
            .insert((at, ticket), context.waker().clone());
        timer.earliest.set(timer.earliest.get().min(at));
        clock.arm(at, now);
        Poll::Pending
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.clock
                .0
                .sleepers
                .borrow_mut()
                .remove(&(self.at, ticket));
        }
    }
}

/// Lets the other clients run. Unlike tokio's, it costs no poll for I/O.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{MILLISECOND, SECOND};

    #[tokio::test(flavor = "local")]
    async fn an_earlier_sleeper_moves_the_alarm_and_none_wakes_early() {
        let clock = Clock::new(Instant::now()).unwrap();
        for length in [1, 100_000, 2 * MILLISECOND] {
            let due = clock.now() + length;
            let woke = clock
                .before(3600 * SECOND, async {
                    yield_now().await;
                    clock.sleep_until(due).await
                })
                .await;
            assert!(woke.unwrap() >= due);
        }
        assert!(
            clock.0.sleepers.borrow().is_empty(),
            "cancelled sleepers must not pile up"
        );
    }

    #[tokio::test(flavor = "local", start_paused = true)]
    async fn a_wait_is_given_up_at_its_deadline() {
        let clock = Clock::paused();
        assert_eq!(
            clock.before(30 * MILLISECOND, clock.sleep(SECOND)).await,
            None
        );
        assert_eq!(clock.now(), 30 * MILLISECOND);
    }
}
