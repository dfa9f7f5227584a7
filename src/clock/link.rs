//! Every round trip to a server goes through a [`Link`], which counts it, adds the workload's
//! network delay, and gives up on a silent server.

use std::cell::Cell;
use std::rc::Rc;

use super::Clock;
use crate::model::{Failure, Nanos, SECOND};

/// How long past an operation's deadline a server may stay silent.
pub const IO_GRACE: Nanos = 5 * SECOND;

/// What one client's links share with the engine.
#[derive(Debug, Default)]
pub struct Meter {
    /// Of the operation in hand.
    pub deadline: Cell<Nanos>,
    pub round_trips: Cell<u64>,
    /// Time spent waiting for a pooled connection.
    pub connection_wait: Cell<Nanos>,
}

#[derive(Clone)]
pub struct Link {
    pub clock: Clock,
    pub meter: Rc<Meter>,
    pub rtt: Nanos,
}

impl Link {
    /// Makes one round trip. After [`Failure::Lost`] the connection must not be used again.
    pub async fn call<T>(&self, exchange: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        self.meter.round_trips.update(|count| count + 1);
        // Half the delay lies on each side, so that a lock is held for as long as on a real network.
        let mut delayed = 0;
        if self.rtt > 0 {
            let sent = self.clock.now();
            delayed = self.clock.sleep_until(sent + self.rtt / 2).await - sent;
        }
        let reply = self.bounded(exchange).await;
        if self.rtt > delayed {
            self.clock.sleep(self.rtt - delayed).await;
        }
        reply
    }

    /// Applies the I/O time-out alone, as to connecting.
    pub async fn bounded<T>(&self, exchange: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let limit = self.meter.deadline.get().max(self.clock.now()) + IO_GRACE;
        let reply = tokio::time::timeout_at(self.clock.instant(limit), exchange).await;
        reply.unwrap_or_else(|_| Err(Failure::lost("the server did not answer within 5 s after the deadline")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MILLISECOND;

    #[tokio::test(flavor = "local", start_paused = true)]
    async fn counts_delays_and_bounds_a_round_trip() {
        let link = Link { clock: Clock::paused(), meter: Rc::default(), rtt: 10 * MILLISECOND };
        assert_eq!(link.call(async { Ok(link.clock.now()) }).await, Ok(5 * MILLISECOND));
        assert_eq!(link.clock.now(), 10 * MILLISECOND);

        link.meter.deadline.set(SECOND);
        let silence = link.call(std::future::pending::<Result<(), _>>()).await;
        assert!(matches!(silence, Err(Failure::Lost(_))));
        assert_eq!(link.clock.now(), 6 * SECOND + 5 * MILLISECOND);
        assert_eq!(link.meter.round_trips.get(), 2);
    }
}
