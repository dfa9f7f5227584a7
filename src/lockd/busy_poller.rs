//! Keeps the server's thread from sleeping while a key changes hands quickly.
//!
//! Waking a thread costs more than a whole hand-over, and on a hot key all waiters pay for it. So
//! for a moment after each quick one, the thread polls its sockets instead. A key that is held for
//! longer, or that nobody awaits, never starts this.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

const POLL_WINDOW: Duration = Duration::from_micros(250);

#[derive(Default)]
pub(super) struct BusyPoller {
    last_hand_over: Mutex<Option<Instant>>,
    begun: Notify,
}

impl BusyPoller {
    pub fn note_hand_over(&self) {
        let now = Instant::now();
        if self.last_hand_over.lock().is_ok_and(|mut last| {
            last.replace(now)
                .is_some_and(|last| now - last < POLL_WINDOW)
        }) {
            self.begun.notify_one();
        }
    }

    pub async fn keep(&self) {
        loop {
            self.begun.notified().await;
            while self
                .last_hand_over
                .lock()
                .is_ok_and(|last| last.is_some_and(|last| last.elapsed() < POLL_WINDOW))
            {
                tokio::task::yield_now().await;
            }
        }
    }
}
