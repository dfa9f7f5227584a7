//! The lock table's cost for one acquire and one release, with no network.
//!
//! Each request's keys are allocated inside the measurement, as decoding a message would.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use lockbench::unstable::lockd::table::{Acquired, Ask, Capacity, LockTable, Mode, Owner};
use rand::{SeedableRng, rngs::StdRng};

const KEYS: usize = 10_000;
const HOUR_MICROS: u64 = 3_600_000_000;

struct Bench {
    table: LockTable,
    owner: Owner,
    now: u64,
}

impl Bench {
    fn new() -> Self {
        let mut table = LockTable::new(Capacity::default(), 0, StdRng::seed_from_u64(1));
        let owner = table.open();
        Self {
            table,
            owner,
            now: 0,
        }
    }

    fn acquire(&mut self, keys: &[String]) -> Acquired {
        self.now += 1;
        self.table.advance(self.now);
        let ask = Ask {
            keys: keys.to_vec(),
            mode: Mode::Exclusive,
            wait: HOUR_MICROS,
            lease: HOUR_MICROS,
        };
        let acquired = self.table.acquire(self.owner, 0, ask);
        acquired.expect("the table has room")
    }

    fn hold(&mut self, keys: &[String]) -> u64 {
        match self.acquire(keys) {
            Acquired::Granted(grant) => grant.lease_id,
            other => panic!("the keys were not free: {other:?}"),
        }
    }
}

fn key_names() -> Vec<String> {
    (0..KEYS)
        .map(|key| format!("lockbench:k3j2h1g0:12:{key}"))
        .collect()
}

fn uncontended(bencher: &mut criterion::Bencher, keys_per_request: usize) {
    let mut bench = Bench::new();
    let names = key_names();
    let mut requests = names.chunks_exact(keys_per_request).cycle();
    bencher.iter(|| {
        let lease_id = bench.hold(requests.next().expect("a cycle has no end"));
        black_box(bench.table.release(lease_id))
    });
}

fn free(criterion: &mut Criterion) {
    criterion.bench_function("lock_table/free", |bencher| uncontended(bencher, 1));
}

fn multi_key(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("lock_table/multi_key");
    for keys in [2, 10, 1000] {
        group.bench_function(BenchmarkId::from_parameter(keys), |bencher| {
            uncontended(bencher, keys);
        });
    }
    group.finish();
}

/// One key passes from holder to waiter while its queue keeps its length.
fn contended(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("lock_table/contended");
    let hot = &key_names()[..1];
    for waiters in [10, 1000, 10_000] {
        group.bench_function(BenchmarkId::from_parameter(waiters), |bencher| {
            let mut bench = Bench::new();
            let mut holder = bench.hold(hot);
            for _ in 0..waiters {
                bench.acquire(hot);
            }
            bencher.iter(|| {
                bench.acquire(hot);
                bench.table.release(holder);
                let next = bench.table.decisions().find_map(|decision| decision.grant);
                holder = next.expect("a release grants the next waiter").lease_id;
            });
        });
    }
    group.finish();
}

criterion_group!(benches, free, contended, multi_key);
criterion_main!(benches);
