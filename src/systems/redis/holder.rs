//! Taking, renewing and freeing Redis locks.

use std::rc::Rc;

use async_trait::async_trait;
use redis::{Cmd, Pipeline, Value};

use super::channel::{Channel, Name};
use super::dialer::Dialer;
use super::options::{Acquire, LockOptions};

use super::scripts::{ACQUIRE, RELEASE, RELEASE_AND_WAKE, RELEASE_ONE, RENEW, Script};
use crate::backend::Setup;
use crate::model::{Failure, Fence, Lock, LockRequest, MILLISECOND, Nanos, Reason};
use crate::systems::connections::Pool;
use crate::systems::random_token;
use crate::workload::Span;

#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    Script,
    ScriptThatWakes,
    /// Redis 8.4 and later.
    Delex,
    /// Valkey 9 and later.
    Delifeq,
    /// A mistake: it frees whoever holds the lock.
    Del,
}

/// One client's lock on one server.
pub struct Holder {
    channel: Channel,
    waiting: Option<Rc<Pool<Dialer>>>,
    release: Release,
    gets_then_sets: bool,
    /// As text, so that it is formatted only once.
    lease_millis: Rc<str>,
    lock: Name,
    wake_list: Name,
    fence_counter: Option<String>,
    token: Name,
    tokens_used: u64,
    command: Cmd,
    /// The names that are held or, after a request with no answer, may be.
    held: Vec<u64>,
}

impl Holder {
    pub fn new(
        setup: &Setup,
        channel: Channel,
        release: Release,
        waiting: Option<Rc<Pool<Dialer>>>,
    ) -> Self {
        let prefix = setup.names.prefix();
        Self {
            channel,
            waiting,
            release,
            gets_then_sets: setup.spec.own.get::<LockOptions>().acquire == Acquire::GetThenSet,
            lease_millis: setup.spec.lease().whole_millis().to_string().into(),
            lock: Name::new(format!("{prefix}lock:")),
            wake_list: Name::new(format!("{prefix}wake:")),
            fence_counter: setup.spec.is_fenced().then(|| format!("{prefix}fence")),
            token: Name::new(random_token()),
            tokens_used: 0,
            command: Cmd::new(),
            held: Vec::new(),
        }
    }

    /// For one name at a time. The fence's counter is in another slot, and so not its business.
    pub fn in_cluster(self, setup: &Setup) -> Self {
        let [lock, wake_list] =
            ["lock:", "wake:"].map(|kind| Name::tagged(setup.names.prefix() + kind));
        Self {
            lock,
            wake_list,
            fence_counter: None,
            ..self
        }
    }

    pub fn may_hold(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn is_connected(&self) -> bool {
        self.channel.is_connected()
    }

    /// Frees what it may hold without awaiting the answer, as the server may be frozen.
    pub fn release_unconfirmed(&mut self) {
        if self.may_hold() {
            self.call_release();
            self.held.clear();
            self.channel.send_unconfirmed(&mut self.command);
        }
    }

    /// Starts a call of `script` with the held locks' keys, and then the token.
    fn call(&mut self, script: &Script, with_lists: bool, with_counter: bool) -> &mut Cmd {
        let lists = if with_lists { &self.held[..] } else { &[] };
        let counter = self.fence_counter.as_ref().filter(|_| with_counter);
        let command = script.call(
            &mut self.command,
            self.held.len() + lists.len() + usize::from(counter.is_some()),
        );
        self.held
            .iter()
            .for_each(|&name| _ = command.arg(self.lock.of(name)));
        lists
            .iter()
            .for_each(|&name| _ = command.arg(self.wake_list.of(name)));
        command.arg(counter).arg(self.token.current())
    }

    fn call_release(&mut self) {
        let is_one = self.held.len() == 1;
        self.call(if is_one { &RELEASE_ONE } else { &RELEASE }, false, false);
    }

    fn call_acquire(&mut self, woken_for: usize) {
        let lease = self.lease_millis.clone();
        let count = self.held.len();
        let wakes = self.waiting.is_some();
        self.call(&ACQUIRE, wakes, true)
            .arg(&*lease)
            .arg(count)
            .arg(u8::from(wakes))
            .arg(woken_for);
    }

    async fn take(&mut self, deadline: Option<Nanos>) -> Result<Fence, Failure> {
        if self.gets_then_sets {
            return Box::pin(self.get_then_set()).await;
        }
        if let (&[name], None, None) = (&self.held[..], &self.waiting, &self.fence_counter) {
            self.command.clear();
            self.command
                .arg("SET")
                .arg(self.lock.of(name))
                .arg(self.token.current())
                .arg("NX")
                .arg("PX")
                .arg(&*self.lease_millis);
            return if self.channel.ask(&self.command).await? {
                Ok(0)
            } else {
                Err(Failure::Retry(Reason::Busy))
            };
        }
        self.call_acquire(0);
        let mut reply: (usize, i64) = self.channel.ask(&self.command).await?;
        loop {
            reply = match (reply, self.waiting.clone().zip(deadline)) {
                ((0, fence), _) => return Ok(fence),
                (_, None) => return Err(Failure::Retry(Reason::Busy)),
                ((blocker, ttl), Some((pool, deadline))) => {
                    Box::pin(self.wait_and_take(&pool, blocker, ttl, deadline)).await?
                }
            };
        }
    }

    /// A mistake: two clients can both find the lock free.
    async fn get_then_set(&mut self) -> Result<Fence, Failure> {
        let mut gets = Pipeline::new();
        let mut sets = Pipeline::new();
        for &name in &self.held {
            gets.cmd("GET").arg(self.lock.of(name));
            sets.cmd("SET")
                .arg(self.lock.of(name))
                .arg(self.token.current())
                .arg("PX")
                .arg(&*self.lease_millis);
        }
        if self
            .channel
            .ask::<Vec<Option<String>>>(&gets)
            .await?
            .iter()
            .any(Option::is_some)
        {
            return Err(Failure::Retry(Reason::Busy));
        }
        self.channel.ask(&sets).await.map(|()| 0)
    }

    /// The server tries the lock the moment that it wakes us, before the releaser can ask again.
    async fn wait_and_take(
        &mut self,
        pool: &Pool<Dialer>,
        blocker: usize,
        ttl: i64,
        deadline: Nanos,
    ) -> Result<(usize, i64), Failure> {
        let link = self.channel.link.clone();
        if link.clock.now() >= deadline {
            return Err(Failure::TimedOut);
        }
        let connection = pool.take(&link, deadline).await?;
        // No release follows a lease that runs out, so the wait ends with it.
        let wait = Span(
            deadline
                .saturating_sub(link.clock.now())
                .min((ttl.max(0) as u64 + 1) * MILLISECOND),
        );
        self.call_acquire(blocker);
        let mut both = Pipeline::new();
        both.cmd("BLPOP")
            .arg(self.wake_list.of(self.held[blocker - 1]))
            .arg(blocking_seconds(wait));
        both.add_command(self.command.clone());
        let reply: Result<(Value, _), _> = link.call(connection.exchange(&both)).await;
        pool.put(reply.is_ok().then_some(connection));
        Ok(reply?.1)
    }

    async fn free(&mut self) -> Result<usize, Failure> {
        match self.release {
            Release::Script => self.call_release(),
            Release::ScriptThatWakes => _ = self.call(&RELEASE_AND_WAKE, true, false),
            _ if self.held.len() == 1 => self.delete(self.held[0]),
            _ => return Box::pin(self.delete_each()).await,
        }
        self.channel.ask(&self.command).await
    }

    fn delete(&mut self, name: u64) {
        let command = &mut self.command;
        let lock = self.lock.of(name);
        let token = self.token.current();
        command.clear();
        match self.release {
            Release::Del => command.arg("DEL").arg(lock),
            Release::Delifeq => command.arg("DELIFEQ").arg(lock).arg(token),
            _ => command.arg("DELEX").arg(lock).arg("IFEQ").arg(token),
        };
    }

    async fn delete_each(&mut self) -> Result<usize, Failure> {
        let mut all = Pipeline::new();
        for place in 0..self.held.len() {
            self.delete(self.held[place]);
            all.add_command(self.command.clone());
        }
        Ok(self.channel.ask::<Vec<usize>>(&all).await?.iter().sum())
    }
}

#[async_trait(?Send)]
impl Lock for Holder {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        self.tokens_used += 1;
        self.token.of(self.tokens_used);
        self.held.clear();
        self.held.extend(request.names);
        let taken = self.take(request.deadline).await;
        if !matches!(taken, Ok(_) | Err(Failure::Lost(_))) {
            self.held.clear();
        }
        taken
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        let lease = self.lease_millis.clone();
        self.call(&RENEW, false, false).arg(&*lease);
        Ok(self.channel.ask::<usize>(&self.command).await? == self.held.len())
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        if self.held.is_empty() {
            return Ok(true);
        }
        let freed = self.free().await;
        let held = self.held.drain(..).len();
        Ok(freed? == held)
    }

    fn disconnect(&mut self) {
        self.channel.sever(false);
    }

    fn abandon(&mut self, silent: bool) {
        self.held.clear();
        self.channel.sever(silent);
    }
}

/// The time-out of a `BLPOP`. Redis before 7.0.8 truncates it to milliseconds, which turns 0.001
/// into 0 and so into no limit; half a millisecond more is safe from that.
fn blocking_seconds(wait: Span) -> f64 {
    (wait.whole_millis().max(1) as f64 + 0.5) / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_truncates_a_time_out_still_waits_as_long_as_asked() {
        for millis in 0..2_000 {
            let just_below = blocking_seconds(Span::millis(millis))
                .next_down()
                .next_down();
            assert_eq!((just_below * 1e3) as u64, millis.max(1));
        }
    }
}
