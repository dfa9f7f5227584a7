//! A request to stop early.

use tokio::sync::watch;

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

    /// None if the interrupt comes first.
    pub async fn unless<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.raised() => None,
            output = future => Some(output),
        }
    }
}
