//! `redis-lock`: a key that holds its owner's token and expires. It has no shared mode.

use async_trait::async_trait;
use redis::cmd;

use super::channel::Channel;
use super::dialer::Dialer;
use super::holder::{Holder, Release};
use super::scripts::{ACQUIRE, RELEASE, RELEASE_AND_WAKE, RELEASE_ONE, RENEW};
use super::{Admin, Redis};
use crate::backend::connections::Pool;
use crate::backend::{Choice, Crew, LockKind, LockTraits, Setup, System};
use crate::model::{AnyLock, Error};
use crate::workload::{StrategySpec, Workload};

pub struct RedisLock;

impl Release {
    async fn choose(setup: &Setup) -> Result<Self, Error> {
        if setup.spec.chose("release", "del") {
            return Ok(Self::Del);
        }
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
                Choice { name: "release", values: &["script", "native", "del"] },
                Choice { name: "acquire", values: &["set-nx", "get-then-set"] },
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
        if spec.chose("acquire", "get-then-set") && (spec.chose("wait", "notify") || spec.is_fenced()) {
            return Err(("acquire", "waking and fencing need the acquiring script; remove this".into()));
        }
        Ok(())
    }

    fn connections(&self, setup: &Setup) -> u32 {
        let (shared, blocking) = connection_counts(setup);
        shared + blocking
    }

    fn statements(&self, setup: &Setup) -> Vec<String> {
        let (spec, prefix, several) = (&setup.spec, setup.names.prefix(), setup.workload.widest() > 1);
        let (lock, lease, plain) = (
            format!("{prefix}lock:ID"),
            spec.lease().whole_millis(),
            spec.chose("release", "native") || spec.chose("release", "del"),
        );
        let lists = if notifies(setup) { format!(" {prefix}wake:ID …") } else { String::new() };
        let counter = if spec.is_fenced() { format!(" {prefix}fence") } else { String::new() };
        let (scripted, racy) = (notifies(setup) || spec.is_fenced(), spec.chose("acquire", "get-then-set"));
        [
            racy.then(|| format!("GET {lock}\nSET {lock} TOKEN PX {lease}")),
            (!scripted && !racy).then(|| format!("SET {lock} TOKEN NX PX {lease}")),
            (scripted || (several && !racy))
                .then(|| ACQUIRE.shown(&format!("KEYS {lock} …{lists}{counter} TOKEN {lease} N WAKES WOKEN_FOR"))),
            notifies(setup).then(|| format!("BLPOP {prefix}wake:ID SECONDS -- sent together with the next <acquire>")),
            (spec.renew == Some(true)).then(|| RENEW.shown(&format!("N {lock} … TOKEN {lease}"))),
            spec.chose("release", "del").then(|| format!("DEL {lock}")),
            spec.chose("release", "native")
                .then(|| format!("DELEX {lock} IFEQ TOKEN -- on Valkey: DELIFEQ {lock} TOKEN")),
            notifies(setup).then(|| RELEASE_AND_WAKE.shown(&format!("KEYS {lock} …{lists} TOKEN"))),
            (!plain && !notifies(setup)).then(|| RELEASE_ONE.shown(&format!("1 {lock} TOKEN"))),
            (!plain && !notifies(setup) && several).then(|| RELEASE.shown(&format!("N {lock} … TOKEN"))),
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
            .map(|channel| Box::new(Holder::new(setup, channel, release, waiting.clone())) as _)
            .collect())
    }
}
