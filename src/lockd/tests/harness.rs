//! A server to test, and short ways to call it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use crate::lockd::hub::Hub;
use crate::lockd::limits::{MAX_LEASE_MS, MAX_WAIT_MS};
use crate::lockd::proto::lock_service_client::LockServiceClient;
use crate::lockd::proto::{
    AcquireReply, AcquireRequest, Call, CallBatch, ReleaseRequest, Reply, ReplyBatch,
    call::Request, reply::Answer,
};
use crate::lockd::server::serve_hub;
use crate::lockd::table::{Capacity, Usage};
use crate::lockd::{Options, ServeError};

pub type TestClient = LockServiceClient<Channel>;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("timed out")
}

pub struct TestServer {
    pub address: SocketAddr,
    pub hub: Arc<Hub>,
    shutdown: oneshot::Sender<()>,
    task: JoinHandle<Result<(), ServeError>>,
}

impl TestServer {
    pub async fn start() -> Self {
        Self::start_with(Options::default(), Capacity::default()).await
    }

    pub async fn start_with(options: Options, capacity: Capacity) -> Self {
        let listener = listen().await;
        let hub = Hub::new(capacity, None);
        let (shutdown, signal) = oneshot::channel();
        Self {
            address: listener.local_addr().unwrap(),
            hub: Arc::clone(&hub),
            shutdown,
            task: tokio::spawn(serve_hub(hub, listener, options, async {
                let _ = signal.await;
            })),
        }
    }

    /// A client on a connection of its own.
    pub async fn client(&self) -> TestClient {
        TestClient::new(connect(self.address).await)
    }

    pub async fn until(&self, condition: impl Fn(Usage) -> bool) {
        soon(async {
            while !condition(self.hub.usage()) {
                sleep(Duration::from_millis(1)).await;
            }
        })
        .await;
    }

    pub async fn until_idle(&self) {
        self.until(|usage| usage == Usage::default()).await;
    }

    /// Starts a unary call that has to wait for `key`, and returns once it is queued.
    pub async fn waiter(&self, key: &str) -> JoinHandle<Result<AcquireReply, Status>> {
        let mut client = self.client().await;
        let request = wait_for(key);
        let before = self.hub.usage().waiters;
        let call = tokio::spawn(async move { Ok(client.acquire(request).await?.into_inner()) });
        self.until(|usage| usage.waiters > before).await;
        call
    }

    pub async fn stop(self) {
        self.shutdown.send(()).unwrap();
        soon(self.task).await.unwrap().unwrap();
    }
}

pub async fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").await.unwrap()
}

pub async fn connect(address: SocketAddr) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    endpoint.connect().await.unwrap()
}

/// An exclusive request whose wait and lease outlast any test.
pub fn wait_for(key: &str) -> AcquireRequest {
    AcquireRequest {
        keys: vec![key.to_owned()],
        shared: false,
        wait_ms: MAX_WAIT_MS,
        lease_ms: MAX_LEASE_MS,
    }
}

pub fn try_once(key: &str) -> AcquireRequest {
    AcquireRequest {
        wait_ms: 0,
        ..wait_for(key)
    }
}

pub async fn acquire(client: &mut TestClient, request: AcquireRequest) -> AcquireReply {
    soon(client.acquire(request)).await.unwrap().into_inner()
}

pub async fn release(client: &mut TestClient, lease_id: u64) -> bool {
    let reply = soon(client.release(ReleaseRequest { lease_id })).await;
    reply.unwrap().into_inner().held
}

pub fn call(tag: u64, request: Request) -> Call {
    let request = Some(request);
    Call { tag, request }
}

pub struct TestStream {
    pub calls: mpsc::Sender<CallBatch>,
    pub replies: Streaming<ReplyBatch>,
    unread: VecDeque<Reply>,
}

impl TestStream {
    /// Returns once the response headers have come, with no call sent.
    pub async fn open(client: &mut TestClient) -> Self {
        let (calls, mut receiver) = mpsc::channel(1);
        let batches = futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx));
        let response = soon(client.stream(batches)).await.unwrap();
        let version = response.metadata().get("lockbench-version").unwrap();
        assert_eq!(version, env!("CARGO_PKG_VERSION"));
        Self {
            calls,
            replies: response.into_inner(),
            unread: VecDeque::new(),
        }
    }

    pub async fn send(&self, calls: impl IntoIterator<Item = Call>) {
        let calls = calls.into_iter().collect();
        soon(self.calls.send(CallBatch { calls })).await.unwrap();
    }

    pub async fn reply(&mut self) -> (u64, Answer) {
        loop {
            if let Some(reply) = self.unread.pop_front() {
                return (reply.tag, reply.answer.unwrap());
            }
            let batch = soon(self.replies.message()).await.unwrap().unwrap();
            self.unread.extend(batch.replies);
        }
    }

    /// The next reply, which must grant the call `tag`.
    pub async fn grant(&mut self, tag: u64) -> AcquireReply {
        match self.reply().await {
            (replied, Answer::Acquire(reply)) if replied == tag && reply.granted => reply,
            other => panic!("expected a grant for {tag}, got {other:?}"),
        }
    }

    pub async fn hold(&mut self, key: &str) -> AcquireReply {
        self.send([call(0, Request::Acquire(try_once(key)))]).await;
        self.grant(0).await
    }
}
