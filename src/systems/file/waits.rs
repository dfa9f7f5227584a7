//! Waiting for `flock`, which blocks a thread and cannot be cancelled.
//!
//! A wait that its client gave up is taken over by the next one for that name. Otherwise a lock
//! that is never freed would gather threads and open files without end.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use crate::clock::Clock;
use crate::model::{Locked, Nanos};

/// Who gets the locked file; none once the wait has ended.
type Recipient = Arc<Mutex<Option<oneshot::Sender<io::Result<File>>>>>;

/// The `flock` waits of one worker.
#[derive(Default)]
pub struct Waits {
    /// The waits that their clients gave up, by name and by whether the mode is shared.
    given_up: RefCell<HashMap<(u64, bool), Vec<Recipient>>>,
}

impl Waits {
    /// None if the deadline comes first. A lock that is granted to nobody is dropped at once.
    pub async fn lock(
        &self,
        file: File,
        name: u64,
        shared: bool,
        clock: &Clock,
        deadline: Nanos,
    ) -> Option<io::Result<File>> {
        let (sender, granted) = oneshot::channel();
        let mut sender = Some(sender);
        let mut take_over = |recipient: &Recipient| {
            let mut recipient = recipient.locked();
            recipient
                .is_some()
                .then(|| *recipient = sender.take())
                .is_some()
        };
        let next_given_up = || self.given_up.borrow_mut().get_mut(&(name, shared))?.pop();
        let recipient = std::iter::from_fn(next_given_up)
            .find(|recipient| take_over(recipient))
            .unwrap_or_else(|| {
                let recipient = Recipient::new(Mutex::new(sender));
                let awaiting = recipient.clone();
                spawn_blocking(move || {
                    let locked = if shared {
                        file.lock_shared()
                    } else {
                        file.lock()
                    }
                    .map(|()| file);
                    if let Some(recipient) = awaiting.locked().take() {
                        _ = recipient.send(locked);
                    }
                });
                recipient
            });
        let locked = clock.before(deadline, granted).await;
        if locked.is_none() {
            self.given_up
                .borrow_mut()
                .entry((name, shared))
                .or_default()
                .push(recipient);
        }
        locked?.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND;

    #[tokio::test(flavor = "local")]
    async fn one_wait_serves_all_who_give_up_and_then_the_one_who_stays() {
        let waits = Waits::default();
        let clock = Clock::new(tokio::time::Instant::now()).unwrap();
        let path = tempfile::NamedTempFile::new().unwrap();
        let (open, holder) = (|| File::open(&path).unwrap(), File::open(&path).unwrap());
        holder.lock().unwrap();
        for _ in 0..3 {
            assert!(waits.lock(open(), 0, false, &clock, 0).await.is_none());
        }
        assert_eq!(waits.given_up.borrow()[&(0, false)].len(), 1);
        let (locked, ()) =
            tokio::join!(waits.lock(open(), 0, false, &clock, 3600 * SECOND), async {
                drop(holder)
            });
        assert!(matches!(locked, Some(Ok(_))) && open().try_lock().is_err());
    }
}
