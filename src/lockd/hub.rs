//! Shares the table between calls: gives it the time, and carries its decisions to the tasks that
//! await them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::busy_poller::BusyPoller;
use super::state_file::{StateError, StateFile};
use super::table::{Capacity, Decision, LockTable, Micros, Owner};

/// Fences count from 2025-01-01, so that they stay below 2^53 until 2096.
const FENCE_EPOCH: Duration = Duration::from_secs(1_735_689_600);

/// More than a server can grant, so that its fences never overtake those of its successor.
const FENCES_PER_MICROSECOND: u64 = 4;

/// The server is shutting down.
#[derive(Debug)]
pub(super) struct Stopped;

impl From<Stopped> for Status {
    fn from(_: Stopped) -> Self {
        Self::unavailable("the lock server is shutting down")
    }
}

pub(super) struct Hub {
    state: Mutex<State>,
    origin: Instant,
    alarm_moved: Notify,
    busy_poller: BusyPoller,
}

struct State {
    table: LockTable,
    mailboxes: FxHashMap<Owner, Mailbox>,
    /// When the timer next fires. Calls only ever bring it forward: firing for nothing once is
    /// cheaper than re-arming at every release.
    alarm: Option<Micros>,
    stopped: bool,
    file: Option<StateFile>,
    /// Whether the file's wait may be for leases that have run out.
    is_file_stale: bool,
    /// Why the hub stopped by itself.
    failure: Option<StateError>,
}

/// Holds at most one decision for each wait that its owner began.
#[derive(Default)]
struct Mailbox {
    decisions: VecDeque<Decision>,
    waker: Option<Waker>,
}

/// What a step on the table returned, and whether it woke a task with news.
pub(super) struct Stepped<T> {
    pub value: T,
    pub woke_another: bool,
}

impl Hub {
    pub fn new(capacity: Capacity, file: Option<StateFile>) -> Arc<Self> {
        let wait = file.as_ref().map(StateFile::wait).unwrap_or_default();
        let table = LockTable::new(capacity, fence_at(SystemTime::now()), rand::make_rng())
            .paused_until(wait.as_micros() as Micros);
        Arc::new(Self {
            state: Mutex::new(State {
                is_file_stale: table.is_paused(),
                table,
                mailboxes: FxHashMap::default(),
                alarm: None,
                stopped: false,
                file,
                failure: None,
            }),
            origin: Instant::now(),
            alarm_moved: Notify::new(),
            busy_poller: BusyPoller::default(),
        })
    }

    pub fn open(self: &Arc<Self>) -> Result<Session, Stopped> {
        let mut state = self.lock_running()?;
        let owner = state.table.open();
        state.mailboxes.insert(owner, Mailbox::default());
        Ok(Session {
            hub: Arc::clone(self),
            owner,
        })
    }

    /// Runs `step` on the table at the present time.
    pub fn step<T>(&self, step: impl FnOnce(&mut LockTable) -> T) -> Result<T, Stopped> {
        let mut state = self.lock_running()?;
        Ok(self.step_locked(&mut state, step)?.value)
    }

    /// Acts as if no lease had been given but those that it holds. Safe only if none is in use.
    pub fn forget_past(&self) -> Result<(), Stopped> {
        let mut state = self.lock_running()?;
        state.is_file_stale = true;
        self.step_locked(&mut state, LockTable::forget_past)
            .map(drop)
    }

    /// Ends leases and waits on time, until the hub stops. Gives the cause if it stopped by itself.
    pub async fn run_timer(self: Arc<Self>) -> Option<StateError> {
        let hub = Arc::clone(&self);
        let busy_poller = tokio::spawn(async move { hub.busy_poller.keep().await });
        while let Ok(alarm) = self.expire_and_rearm() {
            let moved = self.alarm_moved.notified();
            match alarm {
                Some(alarm) => {
                    // Whether it fires or moves, the next round does what is needed.
                    let _ = timeout_at(self.origin + Duration::from_micros(alarm), moved).await;
                }
                None => moved.await,
            }
        }
        busy_poller.abort();
        self.lock().failure.take()
    }

    /// Fails every open and later call. Nothing is granted from here on, as the holders whose
    /// streams are ending may not know it yet.
    pub fn stop(&self) {
        let mut state = self.lock();
        if let Some(mut file) = state.file.take() {
            state.table.advance(self.now());
            // If this fails, the file keeps a longer wait, which is safe.
            _ = file.set(state.table.time_held());
        }
        self.stop_locked(&mut state);
    }

    fn stop_locked(&self, state: &mut State) {
        state.stopped = true;
        let mailboxes = state.mailboxes.drain();
        mailboxes
            .filter_map(|(_, mailbox)| mailbox.waker)
            .for_each(Waker::wake);
        self.alarm_moved.notify_one();
    }

    /// Reads the table as it is, without ending what is due.
    #[cfg(test)]
    pub fn usage(&self) -> super::table::Usage {
        self.lock().table.usage()
    }

    fn expire_and_rearm(&self) -> Result<Option<Micros>, Stopped> {
        let mut state = self.lock_running()?;
        state.table.advance(self.now());
        self.record_leases(&mut state)?;
        state.deliver();
        state.alarm = state.table.next_deadline();
        Ok(state.alarm)
    }

    fn step_locked<T>(
        &self,
        state: &mut State,
        step: impl FnOnce(&mut LockTable) -> T,
    ) -> Result<Stepped<T>, Stopped> {
        state.table.advance(self.now());
        let value = step(&mut state.table);
        self.record_leases(state)?;
        if state.table.has_decisions() {
            self.busy_poller.note_hand_over();
        }
        let woke_another = state.deliver();
        if let Some(deadline) = state.table.next_deadline()
            && state.alarm.is_none_or(|alarm| deadline < alarm)
        {
            state.alarm = Some(deadline);
            self.alarm_moved.notify_one();
        }
        Ok(Stepped {
            value,
            woke_another,
        })
    }

    /// Comes before anyone hears of a grant. A server that cannot record a lease stops.
    fn record_leases(&self, state: &mut State) -> Result<(), Stopped> {
        let Some(file) = state.file.as_mut().filter(|_| !state.table.is_paused()) else {
            return Ok(());
        };
        let longest = state.table.longest_lease();
        let written = if std::mem::take(&mut state.is_file_stale)
            && longest != file.wait().as_micros() as Micros
        {
            file.set(longest)
        } else {
            file.cover(longest)
        };
        written.map_err(|error| {
            (state.file, state.failure) = (None, Some(error));
            self.stop_locked(state);
            Stopped
        })
    }

    fn now(&self) -> Micros {
        self.origin.elapsed().as_micros() as Micros
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_running(&self) -> Result<MutexGuard<'_, State>, Stopped> {
        let state = self.lock();
        if state.stopped {
            Err(Stopped)
        } else {
            Ok(state)
        }
    }
}

impl State {
    /// Moves the table's decisions to their mailboxes; true if that woke a task.
    fn deliver(&mut self) -> bool {
        let mut woke = false;
        for decision in self.table.decisions() {
            if let Some(mailbox) = self.mailboxes.get_mut(&decision.owner) {
                mailbox.decisions.push_back(decision);
                if let Some(waker) = mailbox.waker.take() {
                    waker.wake();
                    woke = true;
                }
            }
        }
        woke
    }

    fn mailbox(&mut self, owner: Owner) -> &mut Mailbox {
        self.mailboxes.entry(owner).or_default()
    }
}

/// An owner in the table, closed on drop: the only sign that hyper gives of a client's leaving.
pub(super) struct Session {
    hub: Arc<Hub>,
    owner: Owner,
}

impl Session {
    /// Runs `step` on the table at the present time. The caller then [collects](Self::collect)
    /// its own decisions, so they wake nobody.
    pub fn step<T>(
        &self,
        step: impl FnOnce(&mut LockTable, Owner) -> T,
    ) -> Result<Stepped<T>, Stopped> {
        let mut state = self.hub.lock_running()?;
        state.mailbox(self.owner).waker = None;
        let step = |table: &mut LockTable| step(table, self.owner);
        self.hub.step_locked(&mut state, step)
    }

    /// Hands up to `limit` decisions to `receive`. If there are none, `waker` hears of the next.
    pub fn collect(
        &self,
        limit: usize,
        waker: &Waker,
        receive: impl FnMut(Decision),
    ) -> Result<(), Stopped> {
        let mut state = self.hub.lock_running()?;
        let Mailbox {
            decisions,
            waker: registered,
        } = state.mailbox(self.owner);
        if !decisions.is_empty() {
            let count = decisions.len().min(limit);
            decisions.drain(..count).for_each(receive);
        } else if !registered.as_ref().is_some_and(|old| old.will_wake(waker)) {
            *registered = Some(waker.clone());
        }
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Ok(mut state) = self.hub.lock_running() {
            state.mailboxes.remove(&self.owner);
            _ = self
                .hub
                .step_locked(&mut state, |table| table.close(self.owner));
        }
    }
}

/// The fence that a server started at `time` counts up from.
fn fence_at(time: SystemTime) -> u64 {
    let elapsed = time.duration_since(UNIX_EPOCH + FENCE_EPOCH);
    (elapsed.unwrap_or_default().as_micros() as u64).saturating_mul(FENCES_PER_MICROSECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_fit_a_double_for_seventy_years() {
        let seventy_years = Duration::from_secs(70 * 366 * 86_400);
        assert!(fence_at(UNIX_EPOCH + FENCE_EPOCH + seventy_years) < 1 << 53);
    }

    #[test]
    fn an_unset_clock_starts_fences_at_zero() {
        assert_eq!(fence_at(UNIX_EPOCH), 0);
    }
}
