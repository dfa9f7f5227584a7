//! `redis-lock`: a key that holds its owner's token and expires. It has no shared mode.

use async_trait::async_trait;
use redis::cmd;

use super::channel::Channel;
use super::cluster_holder::ClusterHolder;
use super::dialer::{Dialer, is_cluster};
use super::holder::{Holder, Release};
use super::options::{Acquire, LockOptions, ReleaseBy, Wait};
use super::scripts::{ACQUIRE, RELEASE, RELEASE_AND_WAKE, RELEASE_ONE, RENEW};
use super::{Admin, Redis};
use crate::backend::{ClientGroup, LockKind, LockStatements, LockTraits, Setup, System};
use crate::model::{Error, Lock};
use crate::systems::connections::Pool;
use crate::workload::{OptionSet, Refusal, StrategySpec, Workload};

pub struct RedisLock;

impl Release {
    async fn choose(setup: &Setup) -> Result<Self, Error> {
        match setup.spec.own.get::<LockOptions>().release {
            ReleaseBy::Del => Ok(Self::Del),
            ReleaseBy::Script if notifies(setup) => Ok(Self::ScriptThatWakes),
            ReleaseBy::Script => Ok(Self::Script),
            ReleaseBy::Native => Self::native(setup).await,
        }
    }

    /// Asks the server which of the two commands it has.
    async fn native(setup: &Setup) -> Result<Self, Error> {
        let admin = Admin::connect(setup.lock.address.first()).await?;
        let probe = setup.names.prefix() + "probe";
        let Err(refusal) = admin
            .ask::<()>(cmd("DELEX").arg(&probe).arg("IFEQ").arg(0))
            .await
        else {
            return Ok(Self::Delex);
        };
        let cure = "release = \"native\" needs DELEX (Redis 8.4) or DELIFEQ (Valkey 9); write \
                    release = \"script\" for this server";
        admin
            .ask::<()>(cmd("DELIFEQ").arg(&probe).arg(0))
            .await
            .map(|()| Self::Delifeq)
            .map_err(|_| refusal.context(cure))
    }
}

fn is_on_cluster(setup: &Setup) -> bool {
    setup.spec.own.get::<LockOptions>().cluster == Some(true)
        || setup.lock.address.0.iter().any(|url| is_cluster(url))
}

fn notifies(setup: &Setup) -> bool {
    setup.spec.own.get::<LockOptions>().wait == Wait::Notify
}

/// The connections that carry everything but waits, and those that `BLPOP` blocks.
fn connection_counts(setup: &Setup) -> (u32, u32) {
    let allowed = setup.multiplexed(setup.lock_beside_store);
    match (
        notifies(setup),
        setup
            .workload
            .load
            .connections
            .filter(|_| !setup.workload.cuts_connections()),
    ) {
        (false, _) => (allowed, 0),
        (true, None) => (allowed, setup.workload.load.clients),
        (true, Some(_)) => (setup.threads, (allowed - setup.threads).max(setup.threads)),
    }
}

#[async_trait(?Send)]
impl LockKind for RedisLock {
    fn traits(&self) -> LockTraits {
        LockTraits {
            options: OptionSet::of::<LockOptions>(),
            expires: true,
            fences: true,
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        Some(&Redis)
    }

    fn validate(&self, spec: &mut StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        let options: LockOptions = spec.own.get();
        // The store stays on its single server.
        if options.cluster == Some(true) && workload.store.kind == Redis.name() {
            spec.server.get_or_insert("redis-cluster".into());
        }
        if options.wait == Wait::Notify && options.release != ReleaseBy::Script {
            return Err((
                "release",
                "only the script can wake a waiter; remove this, or write wait = \"poll\"".into(),
            ));
        }
        if options.acquire == Acquire::GetThenSet
            && (options.wait == Wait::Notify || spec.is_fenced())
        {
            return Err((
                "acquire",
                "waking and fencing need the acquiring script; remove this".into(),
            ));
        }
        Ok(())
    }

    fn risk(&self, spec: &StrategySpec) -> Option<&'static str> {
        let options: LockOptions = spec.own.get();
        match (options.acquire, options.release) {
            (Acquire::GetThenSet, _) => {
                Some("Two clients can both find its lock free, and both take it.")
            }
            (_, ReleaseBy::Del) => {
                Some("A holder that outlasts its lease frees its successor's lock.")
            }
            (Acquire::SetNx, ReleaseBy::Script | ReleaseBy::Native) => None,
        }
    }

    fn connections(&self, setup: &Setup) -> u32 {
        let (shared, blocking) = connection_counts(setup);
        shared + blocking
    }

    fn statements(&self, setup: &Setup) -> LockStatements {
        let spec = &setup.spec;
        let options: LockOptions = spec.own.get();
        let prefix = setup.names.prefix();
        let on_cluster = is_on_cluster(setup);
        let id = if on_cluster { "{ID}" } else { "ID" };
        let lock = format!("{prefix}lock:{id}");
        let script_fences = spec.is_fenced() && !on_cluster;
        let lease = spec.lease().whole_millis();
        let takes_several = setup.workload.widest() > 1 && !on_cluster;
        let notifies = options.wait == Wait::Notify;
        let lists = if notifies {
            format!(" {prefix}wake:{id} …")
        } else {
            String::new()
        };
        let counter = if script_fences {
            format!(" {prefix}fence")
        } else {
            String::new()
        };
        let script = ACQUIRE.shown(&format!(
            "KEYS {lock} …{lists}{counter} TOKEN {lease} N WAKES WOKEN_FOR"
        ));

        let mut all = Vec::new();
        match options.acquire {
            Acquire::GetThenSet => all.push(format!("GET {lock}\nSET {lock} TOKEN PX {lease}")),
            Acquire::SetNx if notifies || script_fences => all.push(script),
            Acquire::SetNx => {
                all.push(format!("SET {lock} TOKEN NX PX {lease}"));
                all.extend(takes_several.then_some(script));
            }
        }
        if notifies {
            all.push(format!(
                "BLPOP {prefix}wake:{id} SECONDS -- sent together with the next <acquire>"
            ));
        }
        all.extend(
            (spec.is_fenced() && on_cluster)
                .then(|| format!("INCR {prefix}fence -- once it has every name")),
        );
        if spec.renew == Some(true) {
            all.push(RENEW.shown(&format!("N {lock} … TOKEN {lease}")));
        }
        let take = std::mem::take(&mut all);
        match options.release {
            ReleaseBy::Del => all.push(format!("DEL {lock}")),
            ReleaseBy::Native => all.push(format!(
                "DELEX {lock} IFEQ TOKEN -- on Valkey: DELIFEQ {lock} TOKEN"
            )),
            ReleaseBy::Script if notifies => {
                all.push(RELEASE_AND_WAKE.shown(&format!("KEYS {lock} …{lists} TOKEN")))
            }
            ReleaseBy::Script => {
                all.push(RELEASE_ONE.shown(&format!("1 {lock} TOKEN")));
                all.extend(takes_several.then(|| RELEASE.shown(&format!("N {lock} … TOKEN"))));
            }
        }
        LockStatements { take, free: all }
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let url = group.setup.lock.address.first();
        let release = Release::choose(setup).await?;
        let (shared, blocking) = connection_counts(setup);
        let waiting = if blocking > 0 {
            Some(Pool::open(Dialer::new(url)?, group.share_of(blocking)).await?)
        } else {
            None
        };
        let channels = Channel::open(group, &setup.lock, url, shared).await?;
        let lock = |channel: Channel| -> Box<dyn Lock> {
            if !is_cluster(url) {
                return Box::new(Holder::new(setup, channel, release, waiting.clone()));
            }
            let (setup, waiting) = (setup.clone(), waiting.clone());
            Box::new(ClusterHolder::new(
                &group.setup,
                channel.clone(),
                move || {
                    Holder::new(&setup, channel.clone(), release, waiting.clone())
                        .in_cluster(&setup)
                },
            ))
        };
        Ok(channels.into_iter().map(lock).collect())
    }
}
