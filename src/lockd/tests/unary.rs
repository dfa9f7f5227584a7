//! `Acquire`, `Renew` and `Release`, and the limits.

use tonic::Code;

use super::harness::*;
use crate::lockd::Options;
use crate::lockd::limits::{MAX_KEY_BYTES, MAX_KEYS, MAX_LEASE_MS, MAX_MESSAGE_BYTES, MAX_WAIT_MS};
use crate::lockd::proto::{AcquireReply, AcquireRequest, RenewRequest};
use crate::lockd::table::Capacity;

#[tokio::test]
async fn a_lock_excludes_others_until_it_is_released() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let response = client.acquire(try_once("a")).await.unwrap();
    assert!(response.metadata().contains_key("lockbench-version"));
    let first = response.into_inner();
    let busy = acquire(&mut client, try_once("a")).await;
    assert_eq!(busy, AcquireReply::default());

    let waiter = server.waiter("a").await;
    assert!(release(&mut client, first.lease_id).await);
    assert!(!release(&mut client, first.lease_id).await);
    let second = soon(waiter).await.unwrap().unwrap();
    assert!(second.fence > first.fence);
    assert!(release(&mut client, second.lease_id).await);
    server.until_idle().await;
}

#[tokio::test]
async fn readers_share_a_key() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let mut read = try_once("a");
    read.shared = true;
    assert!(acquire(&mut client, read.clone()).await.granted);
    assert!(acquire(&mut client, read).await.granted);
    assert!(!acquire(&mut client, try_once("a")).await.granted);
}

#[tokio::test]
async fn a_wait_runs_out() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    acquire(&mut client, try_once("a")).await;
    let mut brief = wait_for("a");
    brief.wait_ms = 5;
    assert!(!acquire(&mut client, brief).await.granted);
}

#[tokio::test]
async fn a_lease_that_ends_passes_the_key_on() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let lease_id = acquire(&mut client, try_once("a")).await.lease_id;
    let waiter = server.waiter("a").await;

    let shorten = RenewRequest {
        lease_id,
        lease_ms: 5,
    };
    assert!(client.renew(shorten).await.unwrap().into_inner().held);
    assert!(soon(waiter).await.unwrap().unwrap().granted);
    assert!(!client.renew(shorten).await.unwrap().into_inner().held);
}

#[tokio::test]
async fn a_cancelled_acquire_leaves_nothing() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    let holder = acquire(&mut client, try_once("a")).await;

    // On a connection that stays open, so that only the cancellation can free it.
    let mut cancelled = client.clone();
    tokio::select! {
        reply = cancelled.acquire(wait_for("a")) => panic!("did not wait: {reply:?}"),
        () = server.until(|usage| usage.waiters == 1) => {}
    }
    server.until(|usage| usage.waiters == 0).await;
    assert!(release(&mut client, holder.lease_id).await);
    server.until_idle().await;
}

#[tokio::test]
async fn the_largest_request_is_granted() {
    let server = TestServer::start().await;
    let mut largest = wait_for("");
    largest.keys = (0..MAX_KEYS)
        .map(|key| format!("{key:0MAX_KEY_BYTES$}"))
        .collect();
    assert!(acquire(&mut server.client().await, largest).await.granted);
}

#[tokio::test]
async fn a_request_past_a_limit_is_invalid() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    type Spoil = fn(&mut AcquireRequest);
    let cases: [(Spoil, &str); 7] = [
        (|r| r.keys.clear(), "keys, not 0"),
        (|r| r.keys.resize(MAX_KEYS + 1, "a".into()), "not 1001"),
        (|r| r.keys.push(String::new()), "bytes, not 0"),
        (|r| r.keys.push("a".repeat(MAX_KEY_BYTES + 1)), "not 1025"),
        (|r| r.lease_ms = 0, "lease_ms"),
        (|r| r.lease_ms = MAX_LEASE_MS + 1, "lease_ms"),
        (|r| r.wait_ms = MAX_WAIT_MS + 1, "wait_ms"),
    ];
    for (spoil, complaint) in cases {
        let mut request = wait_for("a");
        spoil(&mut request);
        let status = client.acquire(request).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().contains(complaint), "{status}");
    }

    let status = client.renew(RenewRequest::default()).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    let oversized = wait_for(&"a".repeat(MAX_MESSAGE_BYTES));
    let status = client.acquire(oversized).await.unwrap_err();
    assert_eq!(status.code(), Code::OutOfRange);
    server.until_idle().await;
}

#[tokio::test]
async fn a_full_server_is_exhausted() {
    let capacity = Capacity {
        waiters: 1,
        ..Capacity::default()
    };
    let server = TestServer::start_with(Options::default(), capacity).await;
    let mut client = server.client().await;
    acquire(&mut client, try_once("a")).await;
    let _waiter = server.waiter("a").await;
    let status = client.acquire(wait_for("a")).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
}
