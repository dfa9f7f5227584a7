//! `grpc-lock`, over the batched stream or unary calls.

use std::rc::Rc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::service::{self, Service};
use super::stream::CallStream;
use super::{Grpc, forget_earlier_trials};
use crate::backend::{ClientGroup, LockKind, LockStatements, LockTraits, Setup, System};
use crate::clock::Link;
use crate::lockd::limits::MAX_LEASE_MS;
use crate::lockd::proto::{
    AcquireRequest, ReleaseRequest, RenewRequest, call::Request, reply::Answer,
};
use crate::model::{Error, Failure, Fence, Lock, LockRequest, Reason};
use crate::systems::connections::{Dial, SharedConnection};
use crate::systems::grpc_channel::{Target, classify};
use crate::workload::{OptionSet, Refusal, Span, StrategySpec, Workload};

pub struct GrpcLock;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Options {
    transport: CallStyle,
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum CallStyle {
    #[default]
    Stream,
    Unary,
}

fn is_unary(setup: &Setup) -> bool {
    setup.spec.own.get::<Options>().transport == CallStyle::Unary
}

#[async_trait(?Send)]
impl LockKind for GrpcLock {
    fn traits(&self) -> LockTraits {
        LockTraits {
            options: OptionSet::of::<Options>(),
            expires: true,
            fences: true,
            caveat: Some(
                "Its server is one node, and after a crash it grants nothing for the length of a lease.",
            ),
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        Some(&Grpc)
    }

    fn validate(&self, spec: &mut StrategySpec, _: &Workload) -> Result<(), Refusal> {
        let longest = Span::millis(MAX_LEASE_MS.into());
        if spec.lease() > longest {
            Err(("lease", format!("the lock server grants at most {longest}")))
        } else {
            Ok(())
        }
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.multiplexed(false)
    }

    fn statements(&self, setup: &Setup) -> LockStatements {
        let prefix = setup.names.prefix();
        let lease = setup.spec.lease().whole_millis();
        let way = if is_unary(setup) {
            ""
        } else {
            " -- batched on Stream"
        };
        let mut calls = vec![format!(
            "Acquire {{keys: [\"{prefix}ID\", …], shared, wait_ms, lease_ms: {lease}}}{way}"
        )];
        calls.extend(
            (setup.spec.renew == Some(true))
                .then(|| format!("Renew {{lease_id, lease_ms: {lease}}}{way}")),
        );
        calls.push(format!("Release {{lease_id}}{way}"));
        LockStatements::freed_by_last(calls)
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let dialer = Dialer {
            target: Target::new(setup.lock.address.first())?,
            unary: is_unary(setup),
        };
        forget_earlier_trials(&dialer.target).await?;
        let lines = SharedConnection::open(dialer, group.share_of(self.connections(setup))).await?;
        let prefix = Rc::<str>::from(setup.names.prefix());
        let lease_ms = setup.spec.lease().whole_millis() as u32;
        let client = |(link, line)| {
            Box::new(GrpcClient {
                line,
                link,
                prefix: prefix.clone(),
                lease_ms,
                lease_id: None,
            }) as _
        };
        Ok(group.links(&setup.lock).zip(lines).map(client).collect())
    }
}

struct Dialer {
    target: Target,
    unary: bool,
}

enum Transport {
    Unary(Box<Service>),
    Stream(CallStream),
}

impl Dial for Dialer {
    type Connection = Transport;

    async fn dial(&self) -> Result<Transport, Failure> {
        let service = service::connect(&self.target).await?;
        Ok(if self.unary {
            Transport::Unary(Box::new(service))
        } else {
            Transport::Stream(CallStream::open(service).await?)
        })
    }
}

async fn unary(mut service: Service, request: Request) -> Result<Answer, Status> {
    Ok(match request {
        Request::Acquire(request) => Answer::Acquire(service.acquire(request).await?.into_inner()),
        Request::Renew(request) => Answer::Renew(service.renew(request).await?.into_inner()),
        Request::Release(request) => Answer::Release(service.release(request).await?.into_inner()),
    })
}

struct GrpcClient {
    line: Rc<SharedConnection<Dialer>>,
    link: Link,
    prefix: Rc<str>,
    lease_ms: u32,
    lease_id: Option<u64>,
}

impl GrpcClient {
    async fn call(&self, request: Request) -> Result<Answer, Failure> {
        let exchange = async |transport: &Transport| {
            let answer = match transport {
                Transport::Stream(stream) => stream.call(request).await?,
                Transport::Unary(service) => Box::pin(unary((**service).clone(), request))
                    .await
                    .map_err(classify)?,
            };
            match answer {
                Answer::Refusal(refusal) => {
                    Err(classify(Status::new(refusal.code.into(), refusal.message)))
                }
                answer => Ok(answer),
            }
        };
        self.line.call(&self.link, false, exchange).await
    }
}

#[async_trait(?Send)]
impl Lock for GrpcClient {
    async fn acquire(&mut self, lock_request: LockRequest<'_>) -> Result<Fence, Failure> {
        let keys = lock_request
            .names
            .iter()
            .map(|name| [&self.prefix, itoa::Buffer::new().format(*name)].concat())
            .collect();
        let wait_ms = lock_request.deadline.map_or(0, |deadline| {
            Span(deadline.saturating_sub(self.link.clock.recent())).whole_millis() as u32
        });
        self.lease_id = None;
        match self
            .call(Request::Acquire(AcquireRequest {
                keys,
                shared: lock_request.shared,
                wait_ms,
                lease_ms: self.lease_ms,
            }))
            .await?
        {
            Answer::Acquire(grant) if grant.granted => {
                self.lease_id = Some(grant.lease_id);
                Ok(grant.fence as Fence)
            }
            _ => Err(if lock_request.deadline.is_some() {
                Failure::TimedOut
            } else {
                Failure::Retry(Reason::Busy)
            }),
        }
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        let request = RenewRequest {
            lease_id: self.lease_id.unwrap_or(0),
            lease_ms: self.lease_ms,
        };
        Ok(matches!(self.call(Request::Renew(request)).await?, Answer::Renew(reply) if reply.held))
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        let Some(lease_id) = self.lease_id.take() else {
            return Ok(true);
        };
        Ok(
            matches!(self.call(Request::Release(ReleaseRequest { lease_id })).await?, Answer::Release(reply) if reply.held),
        )
    }

    fn disconnect(&mut self) {
        self.line.sever(false);
    }

    fn abandon(&mut self, silent: bool) {
        self.lease_id = None;
        self.line.sever(silent);
    }
}
