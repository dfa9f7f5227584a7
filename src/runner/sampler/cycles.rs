//! Who waits for whom, in one look at a server.

use std::collections::VecDeque;

use indexmap::{IndexMap, IndexSet};

use crate::backend::sessions::SessionState;
use crate::metrics::{Activity, Deadlock};

pub type Sessions<'a> = IndexMap<u64, &'a SessionState>;

/// The sessions that `start` waits for, nearest first, each with the one that led to it.
fn ahead_of<'a>(start: &'a SessionState, all: &Sessions<'a>) -> IndexMap<u64, u64> {
    let mut reached = IndexMap::new();
    let mut queue = VecDeque::from([start]);
    while let Some(waiter) = queue.pop_front() {
        for blocker in waiter.blockers.iter().filter_map(|id| all.get(id)) {
            if !reached.contains_key(&blocker.id) {
                reached.insert(blocker.id, waiter.id);
                queue.push_back(blocker);
            }
        }
    }
    reached
}

/// The nearest session ahead that does not itself wait.
pub fn holder<'a>(waiter: &'a SessionState, all: &Sessions<'a>) -> Option<&'a SessionState> {
    let mut ahead = ahead_of(waiter, all).into_keys().map(|id| all[&id]);
    ahead.find(|it| it.blockers.is_empty())
}

/// The shortest cycles that share no session, each in the order of its sessions' numbers.
pub fn all<'a>(sessions: &Sessions<'a>) -> Vec<Vec<&'a SessionState>> {
    let through = |start: &&'a SessionState| {
        let reached = ahead_of(start, sessions);
        let back = std::iter::successors(Some(*reached.get(&start.id)?), |id| {
            (*id != start.id).then(|| reached[id])
        });
        let mut cycle = Vec::from_iter(back.map(|id| sessions[&id]));
        cycle.sort_by_key(|it| it.id);
        Some(cycle)
    };
    let mut cycles = Vec::from_iter(sessions.values().filter_map(through));
    cycles.sort_by_key(|cycle| (cycle.len(), cycle[0].id));
    let mut taken = IndexSet::new();
    cycles.retain(|cycle| {
        let is_apart = cycle.len() > 1 && cycle.iter().all(|it| !taken.contains(&it.id));
        taken.extend(cycle.iter().map(|it| it.id).filter(|_| is_apart));
        is_apart
    });
    cycles
}

pub fn deadlock(waits: Vec<Activity>) -> Deadlock {
    let tables: IndexSet<_> = waits.iter().filter_map(|it| it.table.clone()).collect();
    Deadlock {
        statements: waits.iter().map(|it| it.statement.clone()).collect(),
        tables: tables.into_iter().collect(),
        count: 0,
        standing: 0,
        waits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::WaitKind;

    #[test]
    fn a_queue_is_no_cycle_and_its_head_is_the_holder() {
        let edges: [&[u64]; 6] = [&[], &[0], &[1], &[4], &[3, 5], &[3]];
        let session = |(id, blockers): (u64, &[u64])| SessionState {
            id,
            is_in_database: true,
            is_busy: true,
            activity: Activity {
                kind: WaitKind::Lock,
                statement: String::new(),
                table: None,
                index: None,
                mode: None,
            },
            since: String::new(),
            blockers: blockers.into(),
        };
        let states = Vec::from_iter((0..).zip(edges).map(session));
        let sessions = states.iter().map(|it| (it.id, it)).collect();
        assert_eq!(holder(&states[2], &sessions), Some(&states[0]));
        assert_eq!(holder(&states[5], &sessions), None);
        assert_eq!(all(&sessions), [[&states[3], &states[4]]]);
    }
}
