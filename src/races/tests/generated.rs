//! Holds the search against brute force, on transactions that nobody chose.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::super::Call;
use super::super::stepper::{self, Order, Schedule};
use super::store::{self, Op};
use crate::model::Outcome;

const PAIRS: u64 = 150;

/// Two or three statements, perhaps with a limit that lies two runs away.
fn program(random: &mut impl RngExt) -> Vec<Op> {
    let mut all = Vec::new();
    let mut has_read = false;
    for _ in 0..random.random_range(2..=3) {
        let id = random.random_range(1..=2);
        let op = match random.random_range(0..if has_read { 7 } else { 4 }) {
            0 | 1 => Op::Read(id),
            2 => Op::ReadForUpdate(id),
            3 | 4 => Op::Decrement(id),
            _ => Op::WriteBack(id),
        };
        let reads = matches!(op, Op::Read(_) | Op::ReadForUpdate(_));
        all.push(op);
        has_read |= reads;
        all.extend((reads && random.random_ratio(1, 3)).then_some(Op::RejectAt(8)));
    }
    // A deadlock's victim starts again from its first step, so only a read may stand before a commit.
    if matches!(all[0], Op::Read(_) | Op::ReadForUpdate(_)) && random.random_ratio(1, 5) {
        all.insert(1, Op::Commit);
    }
    all
}

/// Every order of so many turns of each client.
fn orders(turns: [usize; 2]) -> Vec<Vec<Order>> {
    if turns.contains(&0) {
        return vec![Vec::new()];
    }
    let then = |client: usize| {
        let mut left = turns;
        left[client] -= 1;
        orders(left)
            .into_iter()
            .map(move |rest| [vec![Order::Go { client, turns: 1 }], rest].concat())
    };
    (0..2).flat_map(then).collect()
}

/// Whether any interleaving of any two of them, from any data that they can reach, ends as no serial order does.
async fn has_race(programs: &[&[Op]]) -> bool {
    let (mut lab, store) = store::lab(programs);
    let mut run = async |start: &[i64; 2], operations: [Option<usize>; 2], schedule: Schedule| {
        store
            .state
            .send_modify(|state| state.rows = [(1, start[0]), (2, start[1])].into());
        let calls = operations.map(|operation| {
            operation.map(|operation| Call {
                operation,
                seed: 0,
                steering: Default::default(),
            })
        });
        let trace = stepper::run(
            &mut lab.actors,
            calls.each_ref().map(Option::as_ref),
            0,
            &schedule,
            &mut *lab.waits,
        )
        .await
        .unwrap();
        let rows = &store.state.borrow().rows;
        (
            trace
                .endings
                .map(|ending| ending.outcome == Outcome::Committed),
            [rows[&1], rows[&2]],
        )
    };
    let mut starts = indexmap::IndexSet::from([[10, 10]]);
    let mut place = 0;
    while let Some(&start) = starts.get_index(place) {
        place += 1;
        for pair in [[0, 0], [0, 1], [1, 1]] {
            let mut allowed = vec![([false; 2], start)];
            for calls in [pair.map(Some), [Some(pair[0]), None], [None, Some(pair[1])]] {
                for first in 0..2 {
                    allowed.push(run(&start, calls, Schedule::serial(first)).await);
                }
            }
            // Every limit is at 8, so lower values hold nothing new.
            starts.extend(
                allowed
                    .iter()
                    .map(|(_, rows)| rows.map(|value| value.max(7))),
            );
            let turns = pair.map(|operation| {
                programs[operation]
                    .iter()
                    .filter(|op| !matches!(op, Op::RejectAt(_)))
                    .count()
                    + 1
            });
            for plan in orders(turns) {
                if !allowed.contains(&run(&start, pair.map(Some), Schedule { plan, then: 0 }).await)
                {
                    return true;
                }
            }
        }
    }
    false
}

#[tokio::test(start_paused = true)]
async fn it_raises_no_false_alarm_and_finds_nearly_all_that_brute_force_does() {
    let (mut racy, mut found) = (0, 0);
    for seed in 0..PAIRS {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let programs = [(); 2].map(|()| program(&mut random));
        let programs = programs.each_ref().map(Vec::as_slice);
        let (is_racy, is_found) = (
            has_race(&programs).await,
            !super::search(&programs).await.races.is_empty(),
        );
        assert!(is_racy || !is_found, "a false race in {programs:?}");
        if is_racy && !is_found {
            println!("missed: {programs:?}");
        }
        (racy, found) = (racy + u32::from(is_racy), found + u32::from(is_found));
    }
    println!("{found} of {racy} found, in {PAIRS} pairs");
    assert!(racy >= 40 && 100 * found >= 95 * racy, "{found} of {racy}");
}
