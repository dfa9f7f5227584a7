//! The generator's own costs.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use lockbench::unstable::*;

/// 64 clients on 10,000 keys, in memory, with no work. `settings` are overrides, apart by spaces.
fn strategy(settings: &str) -> StrategyConfig {
    let text = "seed = 1\nload.warmup = '0s'\noperation.add.kind = 'increment'\nstrategy.it.use = 'local-mutex'";
    let overrides: Vec<_> = settings
        .split_whitespace()
        .map(|setting| setting.parse().unwrap())
        .collect();
    StrategyConfig::all(Source::new("bench", text).with(&overrides).load().unwrap())
        .unwrap()
        .remove(0)
}

/// The time per commit of a short closed loop, with the audit and all histograms on.
async fn time_per_commit(strategy: &StrategyConfig, endpoint: &ServerEndpoint) -> Duration {
    let workload = &strategy.workload;
    let setup = Arc::new(strategy.setup(
        Namespace {
            run: "bench".into(),
            number: 0,
        },
        1,
        |_| endpoint.clone(),
    ));
    let state = Arc::new(TrialState::new(workload.clone(), strategy.spec(), 0));
    let clock = Clock::new(tokio::time::Instant::now()).unwrap();
    let group = ClientGroup::new(setup, clock.clone(), (0..workload.load.clients).collect());
    let clients = strategy.open(&group).await.unwrap();
    state.open(clock.now());
    let report = work(state, clock, Partition::WHOLE, clients).await;
    workload.load.duration.duration() / report.tally.metrics.counts.completed.max(1) as u32
}

fn closed_loops(
    criterion: &mut Criterion,
    group: &str,
    shared: &str,
    cases: &[(&str, &str)],
    endpoint: &ServerEndpoint,
) {
    let mut group = criterion.benchmark_group(group);
    group
        .sample_size(10)
        .sampling_mode(criterion::SamplingMode::Flat);
    for (name, settings) in cases {
        let strategy = strategy(&format!("load.duration=50ms {shared} {settings}"));
        let short_run = || {
            tuned_runtime(Traffic::Multiplexed)
                .unwrap()
                .block_on(time_per_commit(&strategy, endpoint))
        };
        // The engine runs for a time, not a count, so it runs until that many commits' time has
        // passed.
        let mean_over = |commits: u64| {
            let began = Instant::now();
            let mut means = vec![short_run()];
            while began.elapsed() < means[0].mul_f64(commits as f64) {
                means.push(short_run());
            }
            means
                .iter()
                .sum::<Duration>()
                .mul_f64(commits as f64 / means.len() as f64)
        };
        group.bench_function(*name, |bencher| bencher.iter_custom(mean_over));
    }
}

fn attempt(criterion: &mut Criterion) {
    let cases = [
        ("cold", ""),
        ("one hot key", "keys.count=1"),
        ("three keys", "operation.add.keys=3"),
    ];
    closed_loops(criterion, "attempt", "", &cases, &ServerEndpoint::default());
}

/// An acquire and a release over loopback, with the lock server on a thread of its own.
fn grpc(criterion: &mut Criterion) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let endpoint = ServerEndpoint {
        address: Address(vec![format!("http://{}", listener.local_addr().unwrap())]),
        ..ServerEndpoint::default()
    };
    let serving = async {
        lockd::serve(
            listener.try_into().unwrap(),
            lockd::Options::default(),
            std::future::pending(),
        )
        .await
    };
    std::thread::spawn(|| {
        tuned_runtime(Traffic::Multiplexed)
            .unwrap()
            .block_on(serving)
            .unwrap()
    });
    let cases = [
        ("round trips", "load.clients=1"),
        ("batched", ""),
        ("unary", "strategy.it.transport=unary"),
    ];
    closed_loops(
        criterion,
        "grpc",
        "strategy.it.use=grpc-lock",
        &cases,
        &endpoint,
    );
}

fn draw(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("draw");
    for distribution in ["uniform", "hotspot", "zipf"] {
        let drawer = Drawer::new(
            &strategy(&format!("keys.distribution={distribution}")).workload,
            0,
            Order::Sorted,
        );
        let mut operation = Operation::default();
        group.bench_function(distribution, |bencher| {
            bencher.iter(|| drawer.draw(black_box(operation.number + 1), &mut operation))
        });
    }
}

fn record(criterion: &mut Criterion) {
    let mut recorder = Recorder::new(&strategy("").workload);
    let window = Window {
        start: 0,
        end: 5_000_000_000,
    };
    let operation = Operation {
        keys: vec![3],
        ..Operation::default()
    };
    let mut stats = OperationStats {
        attempts: 1,
        ..OperationStats::default()
    };
    criterion.bench_function("record", |bencher| {
        bencher.iter(|| {
            stats.ended = (stats.ended + 7_919) % 10_000_000;
            recorder.record(window, &operation, Outcome::Committed, black_box(&stats));
        });
    });
}

/// How long a sleep of 100 µs really takes.
fn timer(criterion: &mut Criterion) {
    let runtime = tuned_runtime(Traffic::Multiplexed).unwrap();
    let clock = runtime
        .block_on(async { Clock::new(tokio::time::Instant::now()) })
        .unwrap();
    criterion.bench_function("timer/sleep 100us", |bencher| {
        bencher.iter_custom(|iterations| {
            let began = Instant::now();
            runtime.block_on(async {
                for _ in 0..iterations {
                    clock.sleep(100_000).await;
                }
            });
            began.elapsed()
        });
    });
}

criterion_group!(benches, attempt, grpc, draw, record, timer);
criterion_main!(benches);
