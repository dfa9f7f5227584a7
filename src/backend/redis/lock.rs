//! `redis-lock`: a key that holds its owner's token and expires. It has no shared mode.

use std::rc::Rc;

use async_trait::async_trait;
use redis::{Cmd, Pipeline, Value, cmd};

use super::channel::{Channel, Dialer, Name, exchange};
use super::scripts::{ACQUIRE, RELEASE, RELEASE_AND_WAKE, RELEASE_ONE, RENEW, Script};
use super::{Admin, Redis};
use crate::backend::connections::Pool;
use crate::backend::{Choice, Crew, LockKind, LockTraits, Setup, System, random_token};
use crate::model::{AnyLock, Claim, Error, Failure, Fence, Lock, MILLISECOND, Nanos, Reason};
use crate::workload::{Span, StrategySpec, Workload};

pub struct RedisLock;

#[derive(Clone, Copy, PartialEq)]
enum Release {
    Script,
    ScriptThatWakes,
    /// Redis 8.4 and later.
    Delex,
    /// Valkey 9 and later.
    Delifeq,
}

impl Release {
    async fn choose(setup: &Setup) -> Result<Self, Error> {
        if !setup.spec.chose("release", "native") {
            return Ok(if notifies(setup) { Self::ScriptThatWakes } else { Self::Script });
        }
        let (admin, probe) = (Admin::connect(setup.lock.address.first()).await?, setup.names.prefix() + "probe");
        let Err(refusal) = admin.ask::<()>(cmd("DELEX").arg(&probe).arg("IFEQ").arg(0)).await else {
            return Ok(Self::Delex);
        };
        let cure = "release = \"native\" needs DELEX (Redis 8.4) or DELIFEQ (Valkey 9); write release = \"script\" for this server";
        admin
            .ask::<()>(cmd("DELIFEQ").arg(&probe).arg(0))
            .await
            .map(|()| Self::Delifeq)
            .map_err(|_| refusal.context(cure))
    }
}

fn notifies(setup: &Setup) -> bool {
    setup.spec.chose("wait", "notify")
}

/// The connections that carry everything but waits, and those that `BLPOP` blocks.
fn connection_counts(setup: &Setup) -> (u32, u32) {
    let allowed = setup.multiplexed(setup.lock_beside_store);
    match (notifies(setup), setup.workload.load.connections.filter(|_| !setup.workload.cuts_connections())) {
        (false, _) => (allowed, 0),
        (true, None) => (allowed, setup.workload.load.clients),
        (true, Some(_)) => (setup.threads, (allowed - setup.threads).max(setup.threads)),
    }
}

#[async_trait(?Send)]
impl LockKind for RedisLock {
    fn traits(&self) -> LockTraits {
        LockTraits {
            choices: &[
                Choice { name: "wait", values: &["poll", "notify"] },
                Choice { name: "release", values: &["script", "native"] },
            ],
            expires: true,
            fences: true,
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        Some(&Redis)
    }

    fn settle(&self, spec: &mut StrategySpec, _: &Workload) -> Result<(), (&'static str, String)> {
        if spec.chose("wait", "notify") && spec.own.contains_key("release") && !spec.chose("release", "script") {
            return Err(("release", "only the script can wake a waiter; remove this, or write wait = \"poll\"".into()));
        }
        Ok(())
    }

    fn connections(&self, setup: &Setup) -> u32 {
        let (shared, blocking) = connection_counts(setup);
        shared + blocking
    }

    fn statements(&self, setup: &Setup) -> Vec<String> {
        let (spec, prefix, several) = (&setup.spec, setup.names.prefix(), setup.workload.widest() > 1);
        let (lock, lease, native) =
            (format!("{prefix}lock:ID"), spec.lease().whole_millis(), spec.chose("release", "native"));
        let lists = if notifies(setup) { format!(" {prefix}wake:ID …") } else { String::new() };
        let counter = if spec.is_fenced() { format!(" {prefix}fence") } else { String::new() };
        let scripted = notifies(setup) || spec.is_fenced();
        [
            (!scripted).then(|| format!("SET {lock} TOKEN NX PX {lease}")),
            (scripted || several)
                .then(|| ACQUIRE.shown(&format!("KEYS {lock} …{lists}{counter} TOKEN {lease} N WAKES WOKEN_FOR"))),
            notifies(setup).then(|| format!("BLPOP {prefix}wake:ID SECONDS -- sent together with the next <acquire>")),
            (spec.renew == Some(true)).then(|| RENEW.shown(&format!("N {lock} … TOKEN {lease}"))),
            native.then(|| format!("DELEX {lock} IFEQ TOKEN -- on Valkey: DELIFEQ {lock} TOKEN")),
            notifies(setup).then(|| RELEASE_AND_WAKE.shown(&format!("KEYS {lock} …{lists} TOKEN"))),
            (!native && !notifies(setup)).then(|| RELEASE_ONE.shown(&format!("1 {lock} TOKEN"))),
            (!native && !notifies(setup) && several).then(|| RELEASE.shown(&format!("N {lock} … TOKEN"))),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    async fn open(&self, crew: &Crew) -> Result<Vec<Box<dyn AnyLock>>, Error> {
        let (setup, url) = (&crew.setup, crew.setup.lock.address.first());
        let (release, (shared, blocking)) = (Release::choose(setup).await?, connection_counts(setup));
        let waiting =
            if blocking > 0 { Some(Pool::open(Dialer::new(url)?, crew.share_of(blocking)).await?) } else { None };
        let channels = Channel::open(crew, &setup.lock, url, shared).await?;
        Ok(channels
            .into_iter()
            .map(|channel| Box::new(Client { release, waiting: waiting.clone(), ..Client::new(setup, channel) }) as _)
            .collect())
    }
}

/// One client's lock on one server.
pub(super) struct Client {
    channel: Channel,
    waiting: Option<Rc<Pool<Dialer>>>,
    release: Release,
    lease_millis: u64,
    lock: Name,
    wake_list: Name,
    fence_counter: Option<String>,
    token: Name,
    tokens_used: u64,
    command: Cmd,
    /// The names that are held or, after a request with no answer, may be.
    held: Vec<u64>,
}

impl Client {
    pub(super) fn new(setup: &Setup, channel: Channel) -> Self {
        let prefix = setup.names.prefix();
        Self {
            channel,
            waiting: None,
            release: Release::Script,
            lease_millis: setup.spec.lease().whole_millis(),
            lock: Name::new(format!("{prefix}lock:")),
            wake_list: Name::new(format!("{prefix}wake:")),
            fence_counter: setup.spec.is_fenced().then(|| format!("{prefix}fence")),
            token: Name::new(random_token()),
            tokens_used: 0,
            command: Cmd::new(),
            held: Vec::new(),
        }
    }

    /// Starts a call of `script` with the held locks' keys, and then the token.
    fn call(&mut self, script: &Script, with_lists: bool, with_counter: bool) -> &mut Cmd {
        let (lists, counter) =
            (if with_lists { &self.held[..] } else { &[] }, self.fence_counter.as_ref().filter(|_| with_counter));
        let command = script.call(&mut self.command, self.held.len() + lists.len() + usize::from(counter.is_some()));
        self.held.iter().for_each(|&name| _ = command.arg(self.lock.of(name)));
        lists.iter().for_each(|&name| _ = command.arg(self.wake_list.of(name)));
        command.arg(counter).arg(self.token.current())
    }

    fn call_acquire(&mut self, woken_for: usize) {
        let (lease, count, wakes) = (self.lease_millis, self.held.len(), self.waiting.is_some());
        self.call(&ACQUIRE, wakes, true).arg(lease).arg(count).arg(u8::from(wakes)).arg(woken_for);
    }

    async fn take(&mut self, deadline: Option<Nanos>) -> Result<Fence, Failure> {
        if let (&[name], None, None) = (&self.held[..], &self.waiting, &self.fence_counter) {
            self.command.clear();
            self.command
                .arg("SET")
                .arg(self.lock.of(name))
                .arg(self.token.current())
                .arg("NX")
                .arg("PX")
                .arg(self.lease_millis);
            return if self.channel.ask(&self.command).await? { Ok(0) } else { Err(Failure::Retry(Reason::Busy)) };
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
        let wait = Span(deadline.saturating_sub(link.clock.now()).min((ttl.max(0) as u64 + 1) * MILLISECOND));
        self.call_acquire(blocker);
        let mut both = Pipeline::new();
        both.cmd("BLPOP").arg(self.wake_list.of(self.held[blocker - 1])).arg(wait.whole_millis().max(1) as f64 / 1e3);
        both.add_command(self.command.clone());
        let reply: Result<(Value, _), _> = link.call(exchange(&connection, &both)).await;
        pool.put(reply.is_ok().then_some(connection));
        Ok(reply?.1)
    }

    async fn free(&mut self) -> Result<usize, Failure> {
        match self.release {
            Release::Script => _ = self.call(if self.held.len() == 1 { &RELEASE_ONE } else { &RELEASE }, false, false),
            Release::ScriptThatWakes => _ = self.call(&RELEASE_AND_WAKE, true, false),
            _ if self.held.len() == 1 => self.delete(self.held[0]),
            _ => return Box::pin(self.delete_each()).await,
        }
        self.channel.ask(&self.command).await
    }

    fn delete(&mut self, name: u64) {
        let (command, lock, token) = (&mut self.command, self.lock.of(name), self.token.current());
        command.clear();
        match self.release {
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

impl Lock for Client {
    async fn acquire(&mut self, claim: Claim<'_>) -> Result<Fence, Failure> {
        self.tokens_used += 1;
        self.token.of(self.tokens_used);
        self.held.clear();
        self.held.extend(claim.names);
        let taken = self.take(claim.deadline).await;
        if !matches!(taken, Ok(_) | Err(Failure::Lost(_))) {
            self.held.clear();
        }
        taken
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        let lease = self.lease_millis;
        self.call(&RENEW, false, false).arg(lease);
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
