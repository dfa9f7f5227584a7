//! Ending a run early, on request or for a failure.

use tokio::sync::watch;

use crate::model::Halt;

/// Whether the run must end, and why.
pub struct Control {
    pub interrupt: Interrupt,
    halt: Option<Halt>,
}

impl Control {
    pub fn new(interrupt: Interrupt) -> Self {
        Self {
            interrupt,
            halt: None,
        }
    }

    /// Only the first cause is kept.
    pub fn halt(&mut self, cause: impl Into<Halt>) {
        self.halt.get_or_insert(cause.into());
    }

    /// Like `halt`, and names the strategy in an error.
    pub fn halt_for(&mut self, label: &str, cause: impl Into<Halt>) {
        self.halt(match cause.into() {
            Halt::Failed(error) => error.context(label).into(),
            other => other,
        });
    }

    pub fn cause(&mut self) -> Option<&Halt> {
        if self.interrupt.is_raised() {
            self.halt(Halt::Interrupted);
        }
        self.halt.as_ref()
    }

    pub fn is_halted(&mut self) -> bool {
        self.cause().is_some()
    }

    pub fn into_cause(self) -> Option<Halt> {
        self.halt
    }
}

#[derive(Clone, Default)]
pub struct Interrupt(watch::Sender<bool>);

impl Interrupt {
    pub fn raise(&self) {
        self.0.send_replace(true);
    }

    pub fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn raised(&self) {
        // It cannot fail while we hold the sender.
        _ = self.0.subscribe().wait_for(|raised| *raised).await;
    }

    /// Awaits `future`; none if the interrupt comes first.
    pub async fn unless<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.raised() => None,
            output = future => Some(output),
        }
    }
}
