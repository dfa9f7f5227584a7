//! The table's rules by example, and its bounds.

use rand::SeedableRng;

use super::*;

const WAIT: Micros = 1000;
const LEASE: Micros = 100;

fn table_with(capacity: Capacity) -> (LockTable, Owner) {
    let mut table = LockTable::new(capacity, 0, StdRng::seed_from_u64(1));
    let owner = table.open();
    (table, owner)
}

fn ask(keys: &[&str], mode: Mode) -> Ask {
    Ask {
        keys: keys.iter().map(|&key| key.to_owned()).collect(),
        mode,
        wait: WAIT,
        lease: LEASE,
    }
}

fn write(keys: &[&str]) -> Ask {
    ask(keys, Mode::Exclusive)
}

fn hold(table: &mut LockTable, owner: Owner, ask: Ask) -> u64 {
    match table.acquire(owner, 0, ask) {
        Ok(Acquired::Granted(grant)) => grant.lease_id,
        other => panic!("expected a grant, got {other:?}"),
    }
}

fn queue(table: &mut LockTable, owner: Owner, tag: u64, ask: Ask) {
    assert_eq!(table.acquire(owner, tag, ask), Ok(Acquired::Queued));
}

/// The tag and lease id of the one waiter just granted.
fn only_grant(table: &mut LockTable) -> (u64, u64) {
    let decisions: Vec<_> = table.decisions().collect();
    assert_eq!(decisions.len(), 1, "{decisions:?}");
    (decisions[0].tag, decisions[0].grant.unwrap().lease_id)
}

#[test]
fn a_later_reader_does_not_overtake_a_writer() {
    let (mut table, owner) = table_with(Capacity::default());
    let reader = hold(&mut table, owner, ask(&["a"], Mode::Shared));
    queue(&mut table, owner, 1, write(&["a"]));
    queue(&mut table, owner, 2, ask(&["a"], Mode::Shared));

    table.release(reader);
    let (tag, writer) = only_grant(&mut table);
    assert_eq!(tag, 1);
    table.release(writer);
    assert_eq!(only_grant(&mut table).0, 2);
}

#[test]
fn a_lease_runs_from_its_grant() {
    let (mut table, owner) = table_with(Capacity::default());
    hold(&mut table, owner, write(&["a"]));
    queue(&mut table, owner, 1, write(&["a"]));

    table.advance(LEASE + 30);
    assert_eq!(only_grant(&mut table).0, 1);
    assert_eq!(table.next_deadline(), Some(2 * LEASE + 30));
}

#[test]
fn a_detached_lease_outlives_its_owner() {
    let (mut table, owner) = table_with(Capacity::default());
    let kept = hold(&mut table, owner, write(&["a"]));
    let lost = hold(&mut table, owner, write(&["b"]));
    table.detach(kept);
    table.close(owner);
    assert!(table.release(kept));
    assert!(!table.release(lost));
}

#[test]
fn ten_thousand_waiters_are_served_in_order() {
    let (mut table, owner) = table_with(Capacity::default());
    let mut holder = hold(&mut table, owner, write(&["hot"]));
    for tag in 0..10_000 {
        queue(&mut table, owner, tag, write(&["hot"]));
    }
    for expected in 0..10_000 {
        table.release(holder);
        let (tag, next) = only_grant(&mut table);
        assert_eq!(tag, expected);
        holder = next;
    }
}

#[test]
fn a_full_queue_refuses_only_those_who_would_wait() {
    let (mut table, owner) = table_with(Capacity {
        waiters: 1,
        ..Capacity::default()
    });
    hold(&mut table, owner, write(&["a"]));
    queue(&mut table, owner, 1, write(&["a"]));

    let refused = table.acquire(owner, 2, write(&["b", "a"]));
    assert_eq!(refused, Err(Full::Waiters));
    hold(&mut table, owner, write(&["b"]));
}

#[test]
fn waiters_count_towards_the_limit_of_leases() {
    let (mut table, owner) = table_with(Capacity {
        leases: 2,
        ..Capacity::default()
    });
    hold(&mut table, owner, write(&["a"]));
    queue(&mut table, owner, 1, write(&["a"]));
    assert_eq!(table.acquire(owner, 2, write(&["b"])), Err(Full::Leases));
}

#[test]
fn a_release_gives_key_memory_back() {
    let (mut table, owner) = table_with(Capacity {
        key_memory: 2 * (1 + KEY_OVERHEAD_BYTES),
        ..Capacity::default()
    });
    let lease = hold(&mut table, owner, write(&["a", "b"]));
    assert_eq!(table.acquire(owner, 1, write(&["c"])), Err(Full::KeyMemory));
    table.release(lease);
    hold(&mut table, owner, write(&["c"]));
}

#[test]
fn an_emptied_table_gives_back_the_room_of_a_burst() {
    let (mut table, owner) = table_with(Capacity::default());
    for key in 0..=RETAINED_SLOTS {
        hold(&mut table, owner, write(&[&key.to_string()]));
    }
    table.close(owner);
    assert_eq!(table.usage(), Usage::default());
    assert_eq!(table.requests.capacity(), 0);
}
