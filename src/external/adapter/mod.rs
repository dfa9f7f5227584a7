//! `adapter`: a lock that is the user's own program, spoken to in JSON lines. The program only
//! acquires, renews and releases.

mod process;
mod protocol;

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use self::process::Process;
use self::protocol::{Call, Reply};
use super::command;
use crate::backend::{ClientGroup, LockKind, LockStatements, LockTraits, Setup, System};
use crate::clock::{Clock, Link};
use crate::model::{Error, Failure, Fence, Lock, LockRequest, MILLISECOND, Nanos, Reason};
use crate::platform::allow_open_files;
use crate::workload::{Refusal, Span, StrategySpec, Workload};

/// More at once would only make each slower, and a runtime that starts slowly miss its hello.
const STARTS_AT_ONCE: usize = 4;
const EMPTY_CALLS: usize = 21;

pub struct Adapter;

fn instances(spec: &StrategySpec, workload: &Workload) -> u32 {
    spec.instances
        .unwrap_or(u32::MAX)
        .min(workload.load.clients)
}

#[async_trait(?Send)]
impl LockKind for Adapter {
    fn traits(&self) -> LockTraits {
        LockTraits {
            expires: true,
            fences: true,
            shortest_lease: Span::millis(1000),
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        None
    }

    fn validate(&self, spec: &mut StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        let count = instances(spec, workload);
        let most = StrategySpec::MOST_INSTANCES;
        if spec.command.is_empty() {
            Err((
                "use",
                "an adapter needs its program, like command = [\"python3\", \"my_lock.py\"]".into(),
            ))
        } else if count > most {
            Err((
                "instances",
                format!("each client would get a process, past the limit of {most}; set this"),
            ))
        } else if count < workload.load.clients && workload.cuts_connections() {
            let why =
                "a crash or disconnect kills the holder's process, so each client needs its own";
            Err(("instances", format!("{why}; remove this")))
        } else {
            Ok(())
        }
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.workload.load.clients
    }

    fn statements(&self, setup: &Setup) -> LockStatements {
        let count = instances(&setup.spec, &setup.workload);
        let calls = [
            "acquire {client, names, shared, wait_ms, lease_ms}",
            "renew {client, lease_ms}",
            "release {client}",
        ];
        let is_sent = |call: &&str| !call.starts_with("renew") || setup.spec.renew == Some(true);
        let calls = calls.into_iter().filter(is_sent).map(String::from);
        let all = [command::described(setup, count, &[])]
            .into_iter()
            .chain(calls);
        LockStatements::freed_by_last(all.collect())
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let count = instances(&setup.spec, &setup.workload);
        allow_open_files(u64::from(count) * 8 + 10_000);
        let started: Vec<_> = stream::iter(0..group.share_of(count))
            .map(|_| Instance::start(setup.clone()))
            .buffer_unordered(STARTS_AT_ONCE)
            .try_collect()
            .await?;
        let empty_call = time_empty_call(&started[0].current(), &group.clock).await?;
        setup.empty_call.get_or_init(|| empty_call);

        let closing = started.clone();
        group.on_leaving(async move {
            join_all(
                closing
                    .iter()
                    .map(async |instance| instance.current().close().await),
            )
            .await;
        });
        let clients = group.clients.iter().zip(group.links(&setup.lock));
        let client = |((number, link), instance): ((&u32, Link), &Rc<Instance>)| {
            Box::new(AdapterClient {
                number: *number,
                link,
                instance: instance.clone(),
                prefix: setup.names.prefix(),
                names: Vec::new(),
                holder: None,
                paused: None,
            }) as _
        };
        Ok(clients.zip(started.iter().cycle()).map(client).collect())
    }
}

/// The median time of a hello, which asks nothing of the library.
async fn time_empty_call(process: &Process, clock: &Clock) -> Result<Nanos, Failure> {
    let mut times = Vec::new();
    for _ in 0..EMPTY_CALLS {
        let began = clock.now();
        process.hello().await?;
        times.push(clock.now() - began);
    }
    times.sort_unstable();
    Ok(times[EMPTY_CALLS / 2])
}

/// A process of the adapter, which is started again after a fault has ended it.
struct Instance {
    setup: Arc<Setup>,
    process: RefCell<Rc<Process>>,
    restarting: Mutex<()>,
    /// The processes of holders that died silently. They stay frozen, with their connections open.
    abandoned: RefCell<Vec<Rc<Process>>>,
}

impl Instance {
    async fn start(setup: Arc<Setup>) -> Result<Rc<Self>, Failure> {
        let process = Process::start(command::invocation(&setup)).await?;
        Ok(Rc::new(Self {
            setup,
            process: RefCell::new(process),
            restarting: Mutex::new(()),
            abandoned: RefCell::default(),
        }))
    }

    fn current(&self) -> Rc<Process> {
        self.process.borrow().clone()
    }

    fn needs_restart(&self) -> bool {
        let current = self.current();
        let is_abandoned = self
            .abandoned
            .borrow()
            .last()
            .is_some_and(|last| Rc::ptr_eq(last, &current));
        is_abandoned || matches!(current.check(), Err(Failure::Lost(_)))
    }

    async fn running(&self) -> Result<Rc<Process>, Failure> {
        if self.needs_restart() {
            let _turn = self.restarting.lock().await;
            if self.needs_restart() {
                let process = Box::pin(Process::start(command::invocation(&self.setup))).await?;
                self.process.replace(process);
            }
        }
        Ok(self.current())
    }
}

struct AdapterClient {
    number: u32,
    link: Link,
    instance: Rc<Instance>,
    prefix: String,
    names: Vec<String>,
    /// The process that holds this client's lock.
    holder: Option<Rc<Process>>,
    /// The process that is stopped for this client's pause.
    paused: Option<Rc<Process>>,
}

impl AdapterClient {
    fn lease_ms(&self) -> u64 {
        self.instance.setup.spec.lease().whole_millis()
    }

    async fn ask(&self, process: &Process, call: Call<'_>) -> Result<Reply, Failure> {
        let answered = self.link.call(async { Ok(process.call(call).await) }).await;
        answered.unwrap_or_else(|silence| {
            // Under a fault, a library may well hang. Its late grant must not stay held.
            if self.instance.setup.workload.fault.is_empty() {
                return Err(process.fail(
                    "did not answer within 5 s after the deadline; an acquire must give up after \
                     `wait_ms`, and must not block the other clients of its process",
                ));
            }
            process.kill();
            Err(silence)
        })
    }

    fn resume(&mut self) {
        self.paused.take().inspect(|process| process.resume());
    }
}

#[async_trait(?Send)]
impl Lock for AdapterClient {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        let process = self.instance.running().await?;
        self.names.resize(request.names.len(), String::new());
        for (text, name) in self.names.iter_mut().zip(request.names) {
            text.clear();
            _ = write!(text, "{}{name}", self.prefix);
        }
        let wait = request
            .deadline
            .unwrap_or(0)
            .saturating_sub(self.link.clock.now());
        let call = Call::Acquire {
            client: self.number,
            names: &self.names,
            shared: request.shared,
            wait_ms: wait.div_ceil(MILLISECOND),
            lease_ms: self.lease_ms(),
        };
        let reply = self.ask(&process, call).await?;
        if reply.ok != Some(true) {
            let is_late = request
                .deadline
                .is_some_and(|deadline| self.link.clock.now() >= deadline);
            return Err(if is_late {
                Failure::TimedOut
            } else {
                Failure::Retry(Reason::Busy)
            });
        }
        if reply.fence.is_none() && self.instance.setup.spec.is_fenced() && !request.shared {
            return Err(
                process.fail("granted a lock with no `fence`; send one, or remove `fencing`")
            );
        }
        self.holder = Some(process);
        Ok(reply.fence.unwrap_or(0))
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        self.resume();
        let Some(process) = &self.holder else {
            return Ok(false);
        };
        let call = Call::Renew {
            client: self.number,
            lease_ms: self.lease_ms(),
        };
        Ok(self.ask(process, call).await?.ok == Some(true))
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        self.resume();
        let Some(process) = self.holder.take() else {
            return Ok(true);
        };
        let call = Call::Release {
            client: self.number,
        };
        Ok(self.ask(&process, call).await?.ok == Some(true))
    }

    /// Only its death closes another program's connections.
    fn disconnect(&mut self) {
        self.instance.current().kill();
    }

    fn abandon(&mut self, silent: bool) {
        let Some(process) = self.holder.take() else {
            return;
        };
        if silent {
            process.pause();
            self.instance.abandoned.borrow_mut().push(process);
        } else {
            process.kill();
        }
    }

    fn stall(&mut self) {
        self.paused = self.holder.clone().inspect(|process| process.pause());
    }
}
