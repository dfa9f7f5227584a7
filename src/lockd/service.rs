//! The four gRPC calls.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status, Streaming};

use super::hub::{Hub, Session, Stopped};
use super::proto::{
    AcquireReply, AcquireRequest, CallBatch, ReleaseReply, ReleaseRequest, RenewReply,
    RenewRequest, lock_service_server::LockService,
};
use super::stream::ReplyStream;
use super::{FORGET_HEADER, VERSION_HEADER, calls};

pub(super) struct Service {
    pub hub: Arc<Hub>,
    pub is_throw_away: bool,
}

#[tonic::async_trait]
impl LockService for Service {
    async fn acquire(
        &self,
        request: Request<AcquireRequest>,
    ) -> Result<Response<AcquireReply>, Status> {
        // If the call is cancelled, the session takes its wait or its unannounced lease with it.
        let session = self.hub.open()?;
        let request = request.into_inner();
        let stepped = session.step(|table, owner| calls::acquire(table, owner, 0, request))?;
        let reply = match stepped.value? {
            Some(reply) => reply,
            None => end_of_wait(&session).await?,
        };
        if reply.granted {
            self.hub.step(|table| table.detach(reply.lease_id))?;
        }
        Ok(with_version(reply))
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<RenewReply>, Status> {
        let request = request.into_inner();
        let reply = self.hub.step(|table| calls::renew(table, request))??;
        Ok(Response::new(reply))
    }

    async fn release(
        &self,
        request: Request<ReleaseRequest>,
    ) -> Result<Response<ReleaseReply>, Status> {
        let request = request.into_inner();
        let reply = self.hub.step(|table| calls::release(table, request))?;
        Ok(Response::new(reply))
    }

    type StreamStream = ReplyStream;

    async fn stream(
        &self,
        request: Request<Streaming<CallBatch>>,
    ) -> Result<Response<ReplyStream>, Status> {
        if self.is_throw_away && request.metadata().contains_key(FORGET_HEADER) {
            self.hub.forget_past()?;
        }
        let replies = ReplyStream::new(self.hub.open()?, request.into_inner());
        Ok(with_version(replies))
    }
}

async fn end_of_wait(session: &Session) -> Result<AcquireReply, Stopped> {
    poll_fn(|cx| {
        let mut polled = Poll::Pending;
        session.collect(1, cx.waker(), |decision| {
            polled = Poll::Ready(Ok(calls::acquire_reply(decision.grant)));
        })?;
        polled
    })
    .await
}

fn with_version<T>(message: T) -> Response<T> {
    let mut response = Response::new(message);
    let version = MetadataValue::from_static(env!("CARGO_PKG_VERSION"));
    response.metadata_mut().insert(VERSION_HEADER, version);
    response
}
