//! One thread's share of a trial.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::{JoinSet, spawn_local};

use super::attempt::SubjectClient;
use super::client::LoadClient;
use super::context::WorkerContext;
use super::feed::Feed;
use super::state::{Partition, TrialState};
use crate::clock::{Clock, IO_GRACE, Meter};
use crate::metrics::{OperationStats, Tally};
use crate::model::{MILLISECOND, Nanos, Operation, Outcome, SECOND, seconds};
use crate::platform::thread_cpu;

const WATCH_PERIOD: Nanos = 50 * MILLISECOND;
/// How long operations under way may take to finish, once a trial is stopped.
const STOP_GRACE: Nanos = 2 * SECOND;

/// What one worker did.
pub struct WorkerReport {
    pub tally: Tally,
    /// The share of a core that its thread used during the window.
    pub cpu: f64,
}

/// Runs `clients`, which are `part` of the workload's, until the trial's window has closed and
/// every operation has its outcome.
pub async fn work<S: SubjectClient + 'static>(
    state: Arc<TrialState>,
    clock: Clock,
    part: Partition,
    clients: Vec<(S, Rc<Meter>)>,
) -> WorkerReport {
    let feed = Rc::new(Feed::new(&state, part));
    let context = Rc::new(WorkerContext::new(state, clock));
    let state = &context.state;
    let count = clients.len();
    state.measuring_clients.fetch_add(count as u32, Relaxed);
    let numbered = part.among(state.workload.load.clients).zip(clients);
    let clients: Vec<_> = numbered
        .map(|(number, (subject, meter))| LoadClient::new(context.clone(), number, subject, meter))
        .collect();

    context.clock.sleep_until(state.start()).await;
    let pacer = spawn_local(feed.clone().pace(context.clone(), count));
    let mut running = JoinSet::new();
    for client in clients {
        running.spawn_local(client.run(feed.clone()));
    }
    let cpu = watch(&context, &mut running).await;
    pacer.abort();
    // A client that is cut off gives its operation an outcome as it is dropped.
    running.shutdown().await;

    let mut operation = Operation::default();
    // What a stop leaves queued says nothing about the strategy.
    while !state.is_stopped()
        && let Some(scheduled) = feed.take_queued(state, &mut operation)
    {
        context.record(
            &operation,
            Outcome::Dropped,
            &OperationStats {
                scheduled,
                ended: scheduled,
                ..OperationStats::default()
            },
        );
    }
    let mut tally = context.recorder.borrow().tally(state.window());
    // What a stop cuts off has no outcome, and so does not count as offered.
    let outcomes = &mut tally.metrics.counts.outcomes;
    outcomes.offered = if state.is_stopped() {
        outcomes.ended()
    } else {
        feed.offered(state)
    };
    WorkerReport { tally, cpu }
}

/// Returns when the clients are done or out of time, with the thread's use of a core.
async fn watch<C: 'static>(context: &WorkerContext, running: &mut JoinSet<C>) -> f64 {
    // A client that is done stays, as dropping it would close what a silent crash left open.
    let mut done = Vec::new();
    let workload = &context.state.workload;
    // A closed loop may start its last operation as late as the last measured one's deadline.
    let deadlines = if workload.is_closed_loop() { 2 } else { 1 };
    let overtime = deadlines * workload.load.deadline.0 + workload.longest_hold() + 2 * IO_GRACE;
    let mut first = None;
    let mut last = None;
    loop {
        let now = context.clock.now();
        let window = context.state.window();
        context.publish();
        if now >= window.start {
            first.get_or_insert_with(|| (now, thread_cpu()));
        }
        if now >= window.end {
            last.get_or_insert_with(|| (now, thread_cpu()));
            let stopped = context.state.is_stopped()
                && (context.under_way.get() == 0 || now >= window.end + STOP_GRACE);
            if running.is_empty() || stopped || now >= window.end + overtime {
                break;
            }
        }
        let wake = [window.start, window.end]
            .into_iter()
            .filter(|edge| *edge > now)
            .fold(now + WATCH_PERIOD, Nanos::min);
        if running.is_empty() {
            context.clock.sleep_until(wake).await;
        } else if let Some(Some(ended)) = context.clock.before(wake, running.join_next()).await {
            done.push(
                ended.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic())),
            );
        }
    }
    match first.zip(last) {
        Some(((from, used_before), (to, used))) if to > from => {
            (used - used_before).as_secs_f64() / seconds(to - from)
        }
        _ => 0.0,
    }
}
