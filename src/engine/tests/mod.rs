//! Known answers, on a paused clock with a scripted strategy. That clock moves in whole
//! milliseconds, so holds are long.

mod scripted;
mod stages;

use crate::audit::AuditStatus;
use crate::model::*;
use crate::workload::{Arrivals, Workload};
use scripted::{Run, Script, run, run_on};

fn unguarded() -> Script {
    Script {
        unguarded: true,
        ..Script::default()
    }
}

fn refusing(failure: Failure) -> Script {
    Script {
        refusal: Some(failure),
        ..Script::default()
    }
}

async fn run_guarded(settings: &str) -> Run {
    run(Script::default(), settings).await
}

#[track_caller]
fn assert_near(measured: Option<f64>, expected: f64, tolerance: f64) {
    let measured = measured.unwrap();
    assert!(
        (measured / expected - 1.0).abs() <= tolerance,
        "{measured} is not within {tolerance} of {expected}"
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn one_key_commits_once_per_hold_and_obeys_littles_law() {
    let run = run_guarded(
        "operation.op.work=10ms load.clients=8 load.think=20ms load.warmup=1s load.duration=10s",
    )
    .await;
    assert_eq!(run.counts.completed, 1000);
    assert_near(
        run.tally
            .profile
            .latency_us
            .all
            .mean
            .map(|latency| 100.0 * (latency / 1e6 + 0.020)),
        8.0,
        0.002,
    );
    assert_near(run.tally.metrics.service.fairness(), 1.0, 0.0001);
    assert_eq!(
        (run.counts.contended, run.audit.status, run.audit.overlaps),
        (run.counts.begun, AuditStatus::Valid, Some(0))
    );
    assert!(
        run.audit.acknowledged_writes >= 1100,
        "the audit covers the warm-up"
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_hottest_key_is_busy_for_one_hold_a_write_at_any_load() {
    for rate in [10, 80, 500] {
        let run = run_guarded(&format!("operation.op.work=10ms load.rate={rate}")).await;
        let key = run.tally.profile.hottest_keys[0];
        assert_near(Some(key.writes as f64 / seconds(key.busy_ns)), 100.0, 0.01);
    }
}

/// The mean wait at one lock for the arrivals before `end`, in holds, by Lindley's recursion.
fn holds_waited(workload: &Workload, hold: u64, end: u64) -> f64 {
    let (mut free_at, mut waited, mut count) = (0, 0, 0);
    let arrivals = Arrivals::new(workload, 0).unwrap();
    for arrival in arrivals.take_while(|arrival| arrival.at < end) {
        let begins = arrival.at.max(free_at);
        waited += begins - arrival.at;
        free_at = begins + hold;
        count += 1;
    }
    waited as f64 / (count * hold) as f64
}

/// The mean takes an hour to settle. So the engine must match the recursion for some minutes, and
/// the recursion must match the formula for the hour.
#[tokio::test(flavor = "local", start_paused = true)]
async fn poisson_arrivals_wait_as_m_d_1_says() {
    const HOLD: u64 = SECOND / 25;
    for (utilisation, expected, tolerance) in [(0.5, 0.5, 0.05), (0.8, 2.0, 0.08), (0.9, 4.5, 0.15)]
    {
        let rate = utilisation * 25.0;
        let settings =
            format!("operation.op.work=40ms load.rate={rate} load.duration=120s load.deadline=60s");
        let run = run(Script::default(), &settings).await;
        let latency_us = 4e4 * (1.0 + holds_waited(&run.workload, HOLD, 120 * SECOND));
        assert_near(run.tally.profile.latency_us.all.mean, latency_us, 0.015);
        let settled = holds_waited(&run.workload, HOLD, 3200 * SECOND);
        assert_near(Some(settled), expected, tolerance);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stall_shows_in_the_tail_though_only_one_client_met_it() {
    let script = Script {
        stall: SECOND..3 * SECOND,
        ..Script::default()
    };
    let run = run(
        script,
        "load.clients=1 load.rate=100 load.arrivals=even load.duration=10s load.deadline=5s",
    )
    .await;
    assert_eq!(
        (run.counts.outcomes.offered, run.counts.outcomes.committed),
        (1000, 1000)
    );
    assert_near(run.tally.profile.latency_us.all.p90, 1e6, 0.02);
    assert_eq!(run.tally.profile.schedule_lag_us.max, Some(0.0));
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stall_through_the_whole_window_is_not_an_empty_result() {
    let script = Script {
        stall: SECOND / 2..4 * SECOND,
        ..Script::default()
    };
    let run = run(
        script,
        "operation.op.work=1ms load.clients=3 load.warmup=1s load.duration=2s load.deadline=9s",
    )
    .await;
    assert_eq!((run.counts.completed, run.counts.outcomes.offered), (0, 3));
    assert_near(run.tally.profile.latency_us.all.p50, 3.5e6, 0.01);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn overload_is_a_result_and_draining_is_not_throughput() {
    let run = run_guarded(
        "operation.op.work=10ms load.clients=4 load.rate=500 load.arrivals=even load.duration=4s",
    )
    .await;
    let outcomes = run.counts.outcomes;
    assert_eq!(
        (outcomes.offered, outcomes.committed + outcomes.timed_out),
        (2000, 2000)
    );
    assert!(
        run.counts.completed <= 400 && outcomes.committed > 490,
        "{:?}",
        run.counts
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn failing_fast_does_not_improve_the_tail() {
    let script = refusing(Failure::Retry(Reason::Conflict));
    let run = run(
        script,
        "load.rate=10 load.arrivals=even retry.attempts=3 retry.backoff=fixed",
    )
    .await;
    assert_eq!(
        (
            run.counts.outcomes.gave_up,
            run.counts.attempts,
            run.counts.retries.conflict
        ),
        (50, 150, 150)
    );
    assert_near(run.tally.profile.latency_us.all.min, 1e6, 0.001);
    assert_near(run.tally.profile.phases_us.backoff.max, 2e3, 0.001);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_lost_server_is_not_hammered_and_a_refusal_stops_the_trial() {
    let lost = run(
        refusing(Failure::lost("gone")),
        "load.clients=1 retry.backoff=none",
    )
    .await;
    assert_eq!(
        (lost.counts.outcomes.failed, lost.counts.outcomes.offered),
        (5, 5)
    );
    assert!(lost.counts.retries.connection < 60);
    let refused = run(refusing(Failure::fatal("denied")), "load.clients=1").await;
    assert_eq!(
        (refused.script.entered.borrow().len(), refused.took),
        (1, 0)
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_commit_that_never_returns_is_unknown_and_the_trial_still_ends() {
    let run = run(
        Script {
            commit_hangs: true,
            ..Script::default()
        },
        "load.clients=1 load.rate=2 load.arrivals=even",
    )
    .await;
    assert_eq!(
        (
            run.counts.outcomes.unknown,
            run.counts.outcomes.dropped,
            run.audit.status
        ),
        (1, 9, AuditStatus::Unchecked)
    );
    assert_eq!(run.took, (5 + 1 + 10) * SECOND);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn two_buyers_of_ten_leave_nine_unguarded_and_eight_guarded() {
    let settings =
        "operation.op={kind='debit',work='10ms'} keys.initial=10 load.clients=2 load.duration=5ms";
    let raced = run(unguarded(), settings).await;
    let guarded = run_guarded(settings).await;
    assert_eq!(
        (
            raced.script.record.get().value,
            raced.audit.lost_updates,
            raced.audit.overlaps
        ),
        (9, 1, Some(1))
    );
    assert_eq!(
        raced.audit.evidence[0]
            .holders
            .map(|holder| (holder.client, holder.version_read)),
        [(0, 0), (1, 0)]
    );
    assert_eq!(
        (guarded.script.record.get().value, guarded.audit.status),
        (8, AuditStatus::Valid)
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_sold_out_rejection_is_no_throughput() {
    let run = run_guarded(
        "operation.op={kind='debit',work='10ms',amount=80} keys.initial=100 load.clients=2",
    )
    .await;
    assert_eq!(
        (run.counts.completed, run.counts.outcomes.success()),
        (1, Some(1.0))
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn any_number_of_workers_is_offered_the_same_operations() {
    let mut offered = Vec::new();
    for workers in [1, 3] {
        let run = run_on(
            workers,
            unguarded(),
            "load.rate=200 operation.op.work={distribution='exponential',mean='3ms'}",
        )
        .await;
        offered.push(run.script.entered.take());
    }
    offered
        .iter_mut()
        .for_each(|operations| operations.sort_by_key(|operation| operation.number));
    assert!(offered[0].len() > 900);
    assert_eq!(offered[0], offered[1]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn each_tick_of_a_job_runs_once_only_under_a_lock() {
    let settings = "operation.op={kind='job',every='100ms',work='10ms'} load.clients=5";
    let guarded = run_guarded(settings).await;
    let raced = run(unguarded(), settings).await;
    assert_eq!(
        (
            guarded.counts.outcomes.committed,
            guarded.counts.outcomes.skipped
        ),
        (50, 200)
    );
    assert_eq!(
        (guarded.audit.status, guarded.audit.ticks.unwrap().missed),
        (AuditStatus::Valid, 0)
    );
    assert_eq!(
        (raced.audit.status, raced.audit.ticks.unwrap().run_twice),
        (AuditStatus::Violated, 50)
    );
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_crashed_holder_fails_and_is_replaced() {
    let run =
        run_guarded("operation.op.work=1ms load.clients=2 fault=[{kind='crash',share=0.25}]").await;
    let outcomes = run.counts.outcomes;
    assert_near(
        Some(outcomes.failed as f64 / outcomes.offered as f64),
        0.25,
        0.1,
    );
    assert_eq!(run.audit.status, AuditStatus::Valid);
    assert!(run.tally.profile.takeover_us.count + 1 >= outcomes.failed);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn work_before_is_outside_the_lock_and_is_not_repeated() {
    let settings = "operation.op.before=30ms operation.op.work=10ms load.clients=8 load.warmup=1s";
    let held = run_guarded(&format!("{settings} load.duration=10s")).await;
    assert_eq!(held.counts.completed, 1000);

    let busy = refusing(Failure::Retry(Reason::Busy));
    let retried = run(busy, &format!("{settings} retry.attempts=3")).await;
    assert_near(retried.tally.profile.phases_us.work.max, 30_000.0, 0.002);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn max_waiters_bounds_the_queue_and_counts_the_rest_as_dropped() {
    let run = run_guarded(
        "operation.op.work=10ms load.rate=1000 load.duration=10s strategy.scripted.max_waiters=3",
    )
    .await;
    let outcomes = run.counts.outcomes;
    assert_near(Some(run.counts.completed as f64), 1000.0, 0.005);
    assert_eq!(outcomes.dropped, outcomes.offered - outcomes.committed);
    let latencies = &run.tally.profile.latency_us;
    // The last of three waiters sits through the holder and the two before it, and then works.
    assert_near(latencies.committed.max, 40_000.0, 0.03);
    assert_near(latencies.all.p50, 1e6, 0.002);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_closed_loop_keeps_its_load_on_until_the_measured_operations_have_ended() {
    let script = Script {
        polls: true,
        ..Script::default()
    };
    let run = run(
        script,
        "operation.op.work=10ms load.clients=4 load.duration=100ms",
    )
    .await;
    // The holder asks again at once, so the others starve for as long as it is there.
    assert_eq!(
        (run.counts.outcomes.committed, run.counts.outcomes.timed_out),
        (10, 3)
    );
    assert!(run.took < 1_200 * MILLISECOND);
}
