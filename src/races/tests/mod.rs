//! The stepper and the search, on a paused clock and a store in memory.

mod generated;
mod masks;
mod store;

use std::time::Duration;

use tokio::time::Instant;

use super::stepper::{self, Order, Schedule};
use super::{Aim, Call};
use crate::results::race::{Anomaly, RaceSearch};
use store::Op::{self, *};

/// Each step as its client and line, with `~` if it waited; and the rows afterwards.
async fn stepped(programs: [&[Op]; 2], schedule: Schedule) -> (String, Vec<i64>) {
    let (mut lab, store) = store::lab(&programs);
    let calls = [0, 1].map(|operation| Call {
        operation,
        steering: Default::default(),
        seed: 0,
    });
    let calls = calls.each_ref().map(Some);
    let trace = stepper::run(&mut lab.actors, calls, 0, &schedule, &mut *lab.waits)
        .await
        .unwrap();
    let steps = trace.steps.iter().map(|step| {
        let mark = if step.waited { "~" } else { "" };
        format!(
            "{}{}{mark}",
            ["A", "B"][step.client],
            step.site.line.unwrap()
        )
    });
    let rows = store.state.borrow().rows.values().copied().collect();
    (Vec::from_iter(steps).join(" "), rows)
}

async fn search(programs: &[&[Op]]) -> RaceSearch {
    let (mut lab, mut store) = store::lab(programs);
    let until = Instant::now() + Duration::from_secs(3600);
    super::search(&mut lab, &mut store, Aim::Races, until, &|_| {})
        .await
        .unwrap()
        .report
}

#[tokio::test(start_paused = true)]
async fn a_blocked_client_waits_until_its_rival_commits() {
    let program = &[ReadForUpdate(1), WriteBack(1)];
    let stepped = stepped([program, program], Schedule::alternating(0, &[1])).await;
    assert_eq!(stepped, ("A1 B1~ A2 A3 B2 B3".into(), vec![8, 10]));
}

#[tokio::test(start_paused = true)]
async fn the_later_waiter_of_a_deadlock_is_cancelled_and_tries_again() {
    let programs: [&[Op]; 2] = [&[Decrement(1), Decrement(2)], &[Decrement(2), Decrement(1)]];
    let stepped = stepped(programs, Schedule::alternating(0, &[1])).await;
    assert_eq!(stepped, ("A1 B1 B2~ A2~ B3 A1 A2 A3".into(), vec![8, 8]));
    assert_eq!(search(&programs).await.deadlock.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_cut_off_frees_its_locks_and_writes_nothing() {
    let plan = vec![
        Order::Go {
            client: 0,
            turns: 1,
        },
        Order::CutOff { client: 0 },
    ];
    let stepped = stepped([&[Decrement(1)]; 2], Schedule { plan, then: 1 }).await;
    assert_eq!(stepped, ("A1 B1 B2".into(), vec![9, 10]));
}

#[tokio::test(start_paused = true)]
async fn a_race_is_found_on_fresh_data_or_at_its_limit_and_not_under_a_lock() {
    let name = async |program: &[Op]| search(&[program]).await.races.first().map(|race| race.name);
    assert_eq!(
        name(&[Read(1), WriteBack(1)]).await,
        Some(Some(Anomaly::LostUpdate))
    );
    assert_eq!(
        name(&[Read(1), RejectAt(0), Decrement(1)]).await,
        Some(Some(Anomaly::DoubleBooking))
    );
    assert_eq!(
        name(&[ReadForUpdate(1), RejectAt(0), WriteBack(1)]).await,
        None
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_statement_changes_no_order() {
    let program: &[Op] = &[ReadSlowly(1), WriteBack(1)];
    let serial = stepped([program; 2], Schedule::serial(0)).await;
    assert_eq!(serial, ("A1 A2 A3 B1 B2 B3".into(), vec![8, 10]));
    let raced = stepped([program; 2], Schedule::alternating(0, &[1])).await;
    assert_eq!(raced, ("A1 B1 B2 B3 A2 A3".into(), vec![9, 10]));
}
