//! What a server knows of the one before it, on a paused clock.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::time::advance;

use crate::lockd::hub::Hub;
use crate::lockd::table::{Acquired, Ask, Capacity, Mode};
use crate::lockd::{StateError, StateFile};

/// Dropping it is a crash.
fn start(path: impl AsRef<Path>) -> Arc<Hub> {
    let file = StateFile::open(path.as_ref()).unwrap();
    Hub::new(Capacity::default(), Some(file))
}

fn wait_ms(path: impl AsRef<Path>) -> u128 {
    StateFile::open(path.as_ref()).unwrap().wait().as_millis()
}

fn ask(hub: &Hub, key: &str, wait_ms: u64, lease_ms: u64) -> Acquired {
    let ask = Ask {
        keys: vec![key.into()],
        mode: Mode::Exclusive,
        wait: wait_ms * 1000,
        lease: lease_ms * 1000,
    };
    let acquired = hub.step(|table| {
        let owner = table.open();
        table.acquire(owner, 0, ask)
    });
    acquired.unwrap().unwrap()
}

#[track_caller]
fn hold(hub: &Hub, key: &str, lease_ms: u64) -> u64 {
    match ask(hub, key, 0, lease_ms) {
        Acquired::Granted(grant) => grant.lease_id,
        other => panic!("expected a grant, got {other:?}"),
    }
}

async fn pass(millis: u64) {
    advance(Duration::from_millis(millis)).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_granted_until_the_old_leases_have_run_out() {
    let file = NamedTempFile::new().unwrap();
    hold(&start(&file), "a", 30_000);

    // A crash during the wait does not shorten it.
    assert_eq!(ask(&start(&file), "a", 0, 1), Acquired::Busy);
    let hub = start(&file);
    for (key, wait_ms) in [("a", 10), ("a", 60_000), ("a", 60_000), ("b", 60_000)] {
        assert_eq!(ask(&hub, key, wait_ms, 500), Acquired::Queued);
    }
    let counts = || {
        let usage = hub.step(|table| table.usage()).unwrap();
        (usage.leases, usage.waiters)
    };
    pass(29_999).await;
    assert_eq!(counts(), (0, 3));
    pass(1).await;
    assert_eq!(counts(), (2, 1));

    drop(hub);
    assert_eq!(wait_ms(&file), 500, "the old lease is forgotten");
}

#[tokio::test(start_paused = true)]
async fn a_renewal_counts_and_a_refused_request_does_not() {
    let file = NamedTempFile::new().unwrap();
    let hub = start(&file);
    let lease_id = hold(&hub, "a", 100);
    assert!(hub.step(|table| table.renew(lease_id, 9_000_000)).unwrap());
    assert_eq!(ask(&hub, "a", 0, 600_000), Acquired::Busy);
    drop(hub);
    assert_eq!(wait_ms(&file), 9_000);
}

#[tokio::test(start_paused = true)]
async fn growing_leases_cost_few_writes_and_at_most_twice_the_wait() {
    let file = NamedTempFile::new().unwrap();
    let hub = start(&file);
    let mut texts = Vec::new();
    for lease_ms in 1..=600 {
        hold(&hub, &lease_ms.to_string(), lease_ms);
        texts.push(fs::read(&file).unwrap());
    }
    texts.dedup();
    drop(hub);
    assert_eq!((texts.len(), wait_ms(&file)), (11, 1_024));
}

#[tokio::test(start_paused = true)]
async fn a_clean_stop_leaves_only_what_is_still_held() {
    let file = NamedTempFile::new().unwrap();
    let hub = start(&file);
    let released = hold(&hub, "a", 600_000);
    hub.step(|table| table.release(released)).unwrap();
    hold(&hub, "b", 5_000);
    pass(2_000).await;
    hub.stop();
    assert_eq!(wait_ms(&file), 3_000);

    for left in [1_000, 0] {
        let hub = start(&file);
        pass(2_000).await;
        hub.stop();
        assert_eq!(wait_ms(&file), left);
    }
}

#[test]
fn a_file_that_is_in_use_or_is_something_else_is_left_alone() {
    let file = NamedTempFile::new().unwrap();
    let open = || StateFile::open(file.path());
    let first = open().unwrap();
    assert!(matches!(open(), Err(StateError::InUse(_))));
    drop(first);
    fs::write(&file, "notes").unwrap();
    assert!(matches!(open(), Err(StateError::Foreign(_))));
    assert_eq!(fs::read(&file).unwrap(), b"notes");
}
