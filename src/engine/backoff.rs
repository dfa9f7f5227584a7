//! How long a client waits between attempts.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::model::{MILLISECOND, Nanos};
use crate::workload::{Backoff, Retry};

const RECONNECT_BASE: Nanos = 5 * MILLISECOND;
const RECONNECT_MAX: Nanos = 200 * MILLISECOND;

pub struct Delays {
    kind: Backoff,
    base: Nanos,
    max: Nanos,
    previous: Nanos,
    jitter: Xoshiro256PlusPlus,
}

impl Delays {
    pub fn new(retry: &Retry, jitter: Xoshiro256PlusPlus) -> Self {
        Self {
            kind: retry.backoff.unwrap_or_default(),
            base: retry.base().0,
            max: retry.max().0,
            previous: 0,
            jitter,
        }
    }

    /// The delay after an operation's failed attempt number `attempt`, from 1.
    pub fn after(&mut self, attempt: u64) -> Nanos {
        let ceiling = doubled(self.base, attempt, self.max);
        self.previous = match self.kind {
            Backoff::None => 0,
            Backoff::Fixed => self.base,
            Backoff::Exponential => ceiling,
            Backoff::FullJitter => self.jitter.random_range(0..=ceiling),
            Backoff::Decorrelated => {
                let previous = if attempt == 1 {
                    self.base
                } else {
                    self.previous.max(self.base)
                };
                self.jitter
                    .random_range(self.base..=previous * 3)
                    .min(self.max)
            }
        };
        self.previous
    }

    /// The delay after that many lost connections in a row, whatever the workload's policy: a
    /// server that is down must not be hammered.
    pub fn after_losses(&mut self, losses: u64) -> Nanos {
        let ceiling = doubled(RECONNECT_BASE, losses, RECONNECT_MAX);
        self.jitter.random_range(ceiling / 2..=ceiling)
    }
}

fn doubled(base: Nanos, attempt: u64, max: Nanos) -> Nanos {
    base.saturating_mul(1 << (attempt - 1).min(62)).min(max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{Span, Stream, stream};

    fn delays(backoff: Backoff) -> Vec<Nanos> {
        let retry = Retry {
            backoff: Some(backoff),
            base: Some(Span(100)),
            max: Some(Span(500)),
            attempts: None,
        };
        let mut delays = Delays::new(&retry, stream(1, 0, Stream::Backoff, 0));
        (1..=1000).map(|attempt| delays.after(attempt)).collect()
    }

    #[test]
    fn each_policy_keeps_its_shape() {
        assert_eq!(delays(Backoff::None)[..2], [0, 0]);
        assert_eq!(delays(Backoff::Fixed)[..2], [100, 100]);
        assert_eq!(delays(Backoff::Exponential)[..5], [100, 200, 400, 500, 500]);
        let jittered = delays(Backoff::FullJitter);
        assert!(jittered[0] <= 100 && (jittered.iter().sum::<u64>() / 1000).abs_diff(250) < 15);
        let decorrelated = delays(Backoff::Decorrelated);
        assert!(
            decorrelated
                .windows(2)
                .all(|pair| (100..=500.min(3 * pair[0])).contains(&pair[1]))
        );
    }
}
