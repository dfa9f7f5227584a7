//! Holds the search against brute force, on transactions that nobody chose.

use indexmap::IndexSet;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::store::Op;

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

/// Two clients and their rows, with none of the search's own code.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct World {
    rows: [i64; 2],
    holders: [Option<usize>; 2],
    clients: [Progress; 2],
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Progress {
    next: usize,
    read: i64,
    written: [Option<i64>; 2],
    is_committed: Option<bool>,
}

type End = ([bool; 2], [i64; 2]);

impl World {
    fn end_transaction(&mut self, client: usize, commits: bool) {
        for row in 0..2 {
            self.rows[row] = self.clients[client].written[row]
                .take()
                .filter(|_| commits)
                .unwrap_or(self.rows[row]);
            self.holders[row].take_if(|holder| *holder == client);
        }
    }

    /// None if the client has ended, or must wait.
    fn after_step(&self, client: usize, program: &[Op]) -> Option<Self> {
        let (mut world, own) = (self.clone(), &self.clients[client]);
        own.is_committed.is_none().then_some(())?;
        world.clients[client].next += 1;
        match program.get(own.next) {
            Some(Op::RejectAt(least)) if own.read > *least => {}
            Some(Op::ReadSlowly(_)) => unreachable!("it is not generated"),
            Some(Op::Commit) => world.end_transaction(client, true),
            ending @ (None | Some(Op::RejectAt(_))) => {
                world.end_transaction(client, ending.is_none());
                world.clients[client].is_committed = Some(ending.is_none());
            }
            Some(
                &op
                @ (Op::Read(id) | Op::ReadForUpdate(id) | Op::WriteBack(id) | Op::Decrement(id)),
            ) => {
                let row = id as usize - 1;
                if !matches!(op, Op::Read(_)) && *world.holders[row].get_or_insert(client) != client
                {
                    return None;
                }
                let (now, new) = (
                    own.written[row].unwrap_or(self.rows[row]),
                    &mut world.clients[client],
                );
                match op {
                    Op::WriteBack(_) => new.written[row] = Some(own.read - 1),
                    Op::Decrement(_) => new.written[row] = Some(now - 1),
                    _ => new.read = now,
                }
            }
        }
        Some(world)
    }
}

/// How two programs can end, under every interleaving.
fn ends(rows: [i64; 2], programs: [&[Op]; 2]) -> Vec<End> {
    let mut worlds = IndexSet::from([World {
        rows,
        ..World::default()
    }]);
    let (mut ends, mut place) = (Vec::new(), 0);
    while let Some(world) = worlds.get_index(place).cloned() {
        place += 1;
        let next =
            Vec::from_iter((0..2).filter_map(|client| world.after_step(client, programs[client])));
        if let [Some(a), Some(b)] = world.clients.each_ref().map(|client| client.is_committed) {
            ends.push(([a, b], world.rows));
        }
        // In a deadlock, either may be the one that starts again.
        for victim in
            (0..2).filter(|client| next.is_empty() && world.clients[*client].is_committed.is_none())
        {
            let mut world = world.clone();
            world.end_transaction(victim, false);
            world.clients[victim] = Progress::default();
            worlds.insert(world);
        }
        worlds.extend(next);
    }
    ends
}

/// Whether any two of them, from any data that they can reach, can end as no serial order does.
fn has_race(programs: [&[Op]; 2]) -> bool {
    let alone = |rows, program| {
        let ([is_committed, _], rows) = ends(rows, [program, &[]])[0];
        (is_committed, rows)
    };
    let (mut starts, mut place) = (IndexSet::from([[10, 10]]), 0);
    while let Some(&start) = starts.get_index(place) {
        place += 1;
        // Every limit is at 8, so much lower values hold nothing new.
        starts.extend(
            programs
                .map(|program| alone(start, program).1)
                .into_iter()
                .filter(|rows| rows.iter().all(|value| *value > 0)),
        );
        for [a, b] in [[0, 0], [0, 1], [1, 1]].map(|pair| pair.map(|operation| programs[operation]))
        {
            let (a_first, b_first) = (alone(start, a), alone(start, b));
            let (b_second, a_second) = (alone(a_first.1, b), alone(b_first.1, a));
            let allowed = [
                ([a_first.0, b_second.0], b_second.1),
                ([a_second.0, b_first.0], a_second.1),
                ([a_first.0, false], a_first.1),
                ([false, b_first.0], b_first.1),
                ([false; 2], start),
            ];
            if ends(start, [a, b]).iter().any(|end| !allowed.contains(end)) {
                return true;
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
            has_race(programs),
            !super::search(&programs).await.races.is_empty(),
        );
        assert!(is_racy || !is_found, "a false race in {programs:?}");

        (racy, found) = (racy + u32::from(is_racy), found + u32::from(is_found));
    }
    println!("{found} of {racy} found, in {PAIRS} pairs");
    assert!(racy >= 40 && 100 * found >= 95 * racy, "{found} of {racy}");
}
