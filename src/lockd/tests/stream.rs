//! The batched stream, and the ways in which it ends.

use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tonic::Code;

use super::harness::*;
use crate::lockd::limits::MAX_MESSAGE_BYTES;
use crate::lockd::proto::{
    Call, CallBatch, ReleaseReply, ReleaseRequest, RenewReply, RenewRequest, call::Request,
    reply::Answer,
};
use crate::lockd::server::{PING_INTERVAL, PING_TIMEOUT};

#[tokio::test]
async fn a_waiting_call_does_not_hold_up_later_ones() {
    let server = TestServer::start().await;
    let mut stream = TestStream::open(&mut server.client().await).await;
    let lease_id = stream.hold("a").await.lease_id;

    let renew = RenewRequest {
        lease_id,
        lease_ms: 600_000,
    };
    let calls = [
        call(1, Request::Acquire(wait_for("a"))),
        call(2, Request::Renew(renew)),
        call(3, Request::Release(ReleaseRequest { lease_id })),
    ];
    stream.send(calls).await;
    let renewed = Answer::Renew(RenewReply { held: true });
    assert_eq!(stream.reply().await, (2, renewed));
    let released = Answer::Release(ReleaseReply { held: true });
    assert_eq!(stream.reply().await, (3, released));
    stream.grant(1).await;
}

#[tokio::test]
async fn a_release_reaches_a_waiter_on_another_stream() {
    let server = TestServer::start().await;
    let mut holder = TestStream::open(&mut server.client().await).await;
    let mut waiter = TestStream::open(&mut server.client().await).await;
    let lease_id = holder.hold("a").await.lease_id;
    let wait = call(1, Request::Acquire(wait_for("a")));
    waiter.send([wait]).await;
    server.until(|usage| usage.waiters == 1).await;

    let release = call(2, Request::Release(ReleaseRequest { lease_id }));
    holder.send([release]).await;
    waiter.grant(1).await;
    let released = Answer::Release(ReleaseReply { held: true });
    assert_eq!(holder.reply().await, (2, released));
}

#[tokio::test]
async fn a_refusal_leaves_the_stream_open() {
    let server = TestServer::start().await;
    let mut stream = TestStream::open(&mut server.client().await).await;
    stream.send([]).await;
    let calls = [Call::default(), call(1, Request::Acquire(wait_for("")))];
    stream.send(calls).await;
    for expected in 0..2 {
        let (tag, Answer::Refusal(refusal)) = stream.reply().await else {
            panic!("call {expected} was not refused");
        };
        assert_eq!(tag, expected);
        assert_eq!(Code::from_i32(refusal.code), Code::InvalidArgument);
    }
    stream.hold("a").await;
}

#[tokio::test]
async fn a_large_batch_and_a_large_wake_up_are_answered_in_full() {
    const READERS: u64 = 10_000;
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let writer = acquire(&mut client, try_once("a")).await;
    let mut stream = TestStream::open(&mut client).await;
    let mut read = wait_for("a");
    read.shared = true;
    let calls = (0..READERS).map(|tag| call(tag, Request::Acquire(read.clone())));
    stream.send(calls).await;
    server.until(|usage| usage.waiters as u64 == READERS).await;

    assert!(release(&mut client, writer.lease_id).await);
    for tag in 0..READERS {
        stream.grant(tag).await;
    }
}

#[tokio::test]
async fn a_half_closed_stream_frees_its_locks_and_waiters() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let mut stream = TestStream::open(&mut client).await;
    stream.hold("a").await;
    let wait = call(1, Request::Acquire(wait_for("a")));
    stream.send([wait]).await;
    server.until(|usage| usage.waiters == 1).await;
    let waiter = server.waiter("a").await;

    drop(stream.calls);
    assert_eq!(soon(stream.replies.message()).await.unwrap(), None);
    let next = soon(waiter).await.unwrap().unwrap();
    assert!(release(&mut client, next.lease_id).await);
    server.until_idle().await;
}

#[tokio::test]
async fn an_oversized_batch_ends_the_stream() {
    let server = TestServer::start().await;
    let mut stream = TestStream::open(&mut server.client().await).await;
    stream.hold("a").await;
    let oversized = wait_for(&"a".repeat(MAX_MESSAGE_BYTES));
    stream.send([call(1, Request::Acquire(oversized))]).await;
    let status = soon(stream.replies.message()).await.unwrap_err();
    assert_eq!(status.code(), Code::OutOfRange);
    server.until_idle().await;
}

type Sockets = (TcpStream, TcpStream);

/// A client behind a relay. At the signal the relay stops, and returns its sockets still open.
async fn relayed(server: &TestServer) -> (TestClient, oneshot::Sender<()>, JoinHandle<Sockets>) {
    let listener = listen().await;
    let address = listener.local_addr().unwrap();
    let mut back = TcpStream::connect(server.address).await.unwrap();
    let (stop, stopped) = oneshot::channel();
    let relay = tokio::spawn(async move {
        let (mut front, _) = listener.accept().await.unwrap();
        tokio::select! {
            _ = copy_bidirectional(&mut front, &mut back) => {}
            _ = stopped => {}
        }
        (front, back)
    });
    (TestClient::new(connect(address).await), stop, relay)
}

#[tokio::test]
async fn a_broken_connection_frees_its_locks() {
    let server = TestServer::start().await;
    let (mut client, stop, relay) = relayed(&server).await;
    let mut stream = TestStream::open(&mut client).await;
    stream.hold("a").await;
    let waiter = server.waiter("a").await;

    stop.send(()).unwrap();
    drop(relay.await.unwrap());
    assert!(soon(waiter).await.unwrap().unwrap().granted);
}

#[tokio::test]
async fn pings_find_a_silent_peer() {
    let server = TestServer::start().await;
    let (mut client, stop, relay) = relayed(&server).await;
    let mut stream = TestStream::open(&mut client).await;
    stream.hold("a").await;

    stop.send(()).unwrap();
    let _open_sockets = relay.await.unwrap();
    tokio::time::pause();
    let silent_since = Instant::now();
    server.until_idle().await;
    assert!(silent_since.elapsed() < PING_INTERVAL + PING_TIMEOUT + Duration::from_secs(1));
}

#[tokio::test]
async fn a_client_that_stops_reading_is_held_back_alone() {
    // Far more than the windows and buffers between client and server can take.
    const TOO_MANY_BATCHES: usize = 200;
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let mut stalled = TestStream::open(&mut client).await;
    stalled.hold("a").await;

    // Each is refused, which makes a long reply and leaves nothing in the table.
    let mut invalid = wait_for(&"k".repeat(40));
    invalid.lease_ms = 0;
    let calls = vec![call(1, Request::Acquire(invalid)); 2000];
    let mut sent = 0;
    // A slow machine can only end this early; the server must end it in any case.
    while let Ok(permit) = timeout(Duration::from_millis(200), stalled.calls.reserve()).await {
        let calls = calls.clone();
        permit.unwrap().send(CallBatch { calls });
        sent += 1;
        assert!(sent < TOO_MANY_BATCHES, "the server kept reading");
    }

    TestStream::open(&mut server.client().await)
        .await
        .hold("b")
        .await;
    assert!(!acquire(&mut client, try_once("a")).await.granted);
    server.stop().await;
}
