//! `redis-lock`: a key that holds its owner's token and expires. It has no shared mode.

use async_trait::async_trait;
use redis::cmd;

use super::channel::Channel;
use super::dialer::Dialer;
use super::holder::{Holder, Release};
use super::options::{Acquire, LockOptions, ReleaseBy, Wait};
use super::scripts::{ACQUIRE, RELEASE, RELEASE_AND_WAKE, RELEASE_ONE, RENEW};
use super::{Admin, Redis};
use crate::backend::connections::Pool;
use crate::backend::{ClientGroup, LockKind, LockTraits, Setup, System};
use crate::model::{AnyLock, Error};
use crate::workload::{OptionSet, StrategySpec, Workload};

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

    fn validate(
        &self,
        spec: &mut StrategySpec,
        _: &Workload,
    ) -> Result<(), (&'static str, String)> {
        let options: LockOptions = spec.own.get();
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

    fn statements(&self, setup: &Setup) -> Vec<String> {
        let spec = &setup.spec;
        let options: LockOptions = spec.own.get();
        let prefix = setup.names.prefix();
        let lock = format!("{prefix}lock:ID");
        let lease = spec.lease().whole_millis();
        let takes_several = setup.workload.widest() > 1;
        let notifies = options.wait == Wait::Notify;
        let lists = if notifies {
            format!(" {prefix}wake:ID …")
        } else {
            String::new()
        };
        let counter = if spec.is_fenced() {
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
            Acquire::SetNx if notifies || spec.is_fenced() => all.push(script),
            Acquire::SetNx => {
                all.push(format!("SET {lock} TOKEN NX PX {lease}"));
                all.extend(takes_several.then_some(script));
            }
        }
        if notifies {
            all.push(format!(
                "BLPOP {prefix}wake:ID SECONDS -- sent together with the next <acquire>"
            ));
        }
        if spec.renew == Some(true) {
            all.push(RENEW.shown(&format!("N {lock} … TOKEN {lease}")));
        }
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
        all
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn AnyLock>>, Error> {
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
        Ok(channels
            .into_iter()
            .map(|channel| Box::new(Holder::new(setup, channel, release, waiting.clone())) as _)
            .collect())
    }
}
