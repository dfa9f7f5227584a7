//! Where a strategy's time went, from its statements' figures and the samples of the server.

use indexmap::{IndexMap, IndexSet};

use crate::metrics::{
    ANOTHER_SESSION, Deadlock, LockMode, StatementFigures, Wait, WaitKind, ratio,
};
use crate::results::Cell;
use crate::workload::Statements;

/// The shares of the operations' time from which each is worth naming.
const NOTABLE_POOL_WAIT: f64 = 0.3;
const NOTABLE_LOCK_WAIT: f64 = 0.25;
const NOTABLE_FLUSH: f64 = 0.3;
/// Low, as on a busy CPU much of the time passes between statements, where no sample counts it.
const NOTABLE_STATEMENT: f64 = 0.2;
/// A quicker statement is not slow, though it may be all that an operation does.
const SLOW_US: f64 = 2_000.0;
/// Fewer samples may be chance.
const FEWEST_SAMPLES: u64 = 10;
/// From this ratio of the best trial to the worst, a run is noisy.
const WIDE_SWING: f64 = 1.5;

/// What was seen to take most of the time. Each `share` is of the time in which operations were served.
#[derive(Clone, Copy)]
pub enum Spent<'a> {
    Connections { share: f64 },
    Deadlocks(Deadlocks<'a>),
    Waiting { wait: &'a Wait, share: f64 },
}

#[derive(Clone, Copy)]
pub struct Deadlocks<'a> {
    pub count: u64,
    /// Whether the count is of those that the samples caught, as no client was told of them all.
    pub is_floor: bool,
    pub commonest: Option<&'a Deadlock>,
    /// The statement at which the server most often broke one.
    pub victim: Option<&'a StatementFigures>,
}

pub fn deadlocks(cell: &Cell) -> Option<Deadlocks<'_>> {
    let cycles = &cell.profile.sampled.deadlocks;
    let seen: u64 = cycles.iter().map(|it| it.count).sum();
    let told = cell.counts.retries.deadlock;
    let figures = cell.profile.statement_figures.iter();
    let victims = figures.filter(|it| it.deadlocks > 0);
    (seen + told > 0).then(|| Deadlocks {
        count: seen.max(told),
        is_floor: seen > told,
        commonest: cycles.first(),
        victim: victims.max_by_key(|it| it.deadlocks),
    })
}

pub fn serving_us(cell: &Cell) -> f64 {
    let phases = cell.profile.phases_us.map(|phase| phase.total());
    phases.acquire + phases.work + phases.commit + phases.release + phases.backoff
}

/// The mean share of the clients that had an operation in hand.
pub fn busy_clients(cell: &Cell) -> f64 {
    let window_s: f64 = cell.trials.iter().map(|it| it.measured_s).sum();
    serving_us(cell) / 1e6 / window_s / f64::from(cell.terms.clients)
}

pub fn spent(cell: &Cell) -> Option<Spent<'_>> {
    let share = cell.counts.connection_wait_ns as f64 / 1e3 / serving_us(cell);
    if share >= NOTABLE_POOL_WAIT {
        return Some(Spent::Connections { share });
    }
    let frequent = deadlocks(cell).filter(|found| are_frequent(cell, found));
    frequent
        .map(Spent::Deadlocks)
        .or_else(|| longest_wait(cell))
}

fn are_frequent(cell: &Cell, found: &Deadlocks<'_>) -> bool {
    let sampled = &cell.profile.sampled;
    let looks = sampled.sampling.as_ref().map_or(0, |it| it.looks);
    let standing = sampled.deadlocks.iter().map(|it| it.standing).sum();
    // Of a service's deadlocks, each look shows only the latest.
    let always_new = found.is_floor && ratio(found.count, looks) >= Some(0.8);
    ratio(found.count, cell.counts.attempts) >= Some(0.05)
        || ratio(standing, looks) >= Some(0.2)
        || always_new
}

/// The waits that were sampled often enough, most first, each with its share of the operations' time.
pub fn waits(cell: &Cell) -> impl Iterator<Item = (&Wait, f64)> {
    let all = cell.profile.sampled.waits.iter();
    // The samples can by chance stand for more time than there was.
    let whole_s = (serving_us(cell) / 1e6).max(all.clone().map(|wait| wait.seconds).sum());
    // Samples cannot tell less than a whole percent.
    let share = move |wait: &Wait| (100.0 * wait.seconds / whole_s).round() / 100.0;
    let known = all.filter(move |wait| wait.samples >= FEWEST_SAMPLES && share(wait) > 0.0);
    known.map(move |wait| (wait, share(wait)))
}

fn longest_wait(cell: &Cell) -> Option<Spent<'_>> {
    let (wait, share) = waits(cell).next()?;
    let least = match wait.activity.kind {
        WaitKind::Lock => NOTABLE_LOCK_WAIT,
        WaitKind::Flush => NOTABLE_FLUSH,
        _ if is_slow(cell, wait) => NOTABLE_STATEMENT,
        _ => return None,
    };
    (share >= least).then_some(Spent::Waiting { wait, share })
}

/// The operation, or [`ANOTHER_SESSION`], that held the lock in most samples. A server shows only a
/// holder's latest statement, which names an operation if no other one sends it.
pub fn holder<'a>(cell: &'a Cell, wait: &Wait) -> Option<&'a str> {
    let mut samples = IndexMap::<&str, u64>::new();
    for (latest, count) in &wait.holders {
        let same = cell
            .profile
            .statements()
            .filter(|it| it.statement == *latest);
        let mut senders = IndexSet::<_>::from_iter(same.map(|it| it.operation.as_str()));
        senders.extend((latest == ANOTHER_SESSION).then_some(ANOTHER_SESSION));
        if senders.len() == 1 && !senders[0].is_empty() {
            *samples.entry(senders[0]).or_default() += count;
        }
    }
    let mut samples = samples.into_iter();
    samples.find_map(|(holder, count)| (2 * count > wait.samples).then_some(holder))
}

/// Whether it is the wait for the very lock that the strategy takes, in a statement of lockbench's.
pub fn is_own_lock(cell: &Cell, Wait { activity, .. }: &Wait) -> bool {
    let is_users = cell.info.traits().guards_own_data
        || figures_of(cell, &activity.statement)
            .is_some_and(|it| it.place.is_some() || it.operation.is_empty());
    let is_own_table = activity.table.as_deref() == Some(Statements::TABLE);
    let is_own_row = activity.mode == Some(LockMode::Row) && is_own_table;
    !is_users && (activity.mode == Some(LockMode::Named) || is_own_row)
}

fn is_slow(cell: &Cell, wait: &Wait) -> bool {
    let figures = figures_of(cell, &wait.activity.statement);
    let count = figures.map_or(cell.counts.attempts, |it| it.count);
    wait.seconds * 1e6 >= SLOW_US * count as f64
}

/// Of the places that have this text, the one that took longest.
pub fn figures_of<'a>(cell: &'a Cell, statement: &str) -> Option<&'a StatementFigures> {
    let all = cell.profile.statement_figures.iter();
    all.filter(|it| it.statement == statement)
        .max_by(|a, b| a.latency_us.total().total_cmp(&b.latency_us.total()))
}

/// The throughputs of a closed loop's slowest and fastest trial, if they are far apart.
pub struct Swing<'a> {
    pub cell: &'a Cell,
    pub throughputs: [f64; 2],
}

pub fn swing(cell: &Cell) -> Option<Swing<'_>> {
    let all = || cell.samples().map(|trial| trial.throughput);
    let throughputs = [all().reduce(f64::min)?, all().reduce(f64::max)?];
    let is_wide = (WIDE_SWING..f64::INFINITY).contains(&(throughputs[1] / throughputs[0]));
    (is_wide && cell.terms.rate.is_none()).then_some(Swing { cell, throughputs })
}

/// The statement whose time grew most between two results, in microseconds an operation.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Growth {
    pub statement: String,
    pub place: Option<String>,
    /// None if the baseline did not send it.
    pub baseline_us: Option<f64>,
    pub candidate_us: f64,
    /// Whether a statement that waited for a lock grew more.
    pub is_behind_lock: bool,
}

pub fn growth(before: &Cell, after: &Cell) -> Option<Growth> {
    let each = |cell: &Cell, statement: &str| {
        let same = cell
            .profile
            .statements()
            .filter(|it| it.statement == statement);
        let total = same.map(|it| it.latency_us.total()).reduce(|a, b| a + b)?;
        Some(total / cell.counts.outcomes.offered.max(1) as f64)
    };
    let grown = after.profile.statements().map(|it| Growth {
        statement: it.statement.clone(),
        place: it.place.clone(),
        baseline_us: each(before, &it.statement),
        candidate_us: each(after, &it.statement).unwrap_or(0.0),
        is_behind_lock: false,
    });
    let rise = |it: &Growth| it.candidate_us - it.baseline_us.unwrap_or(0.0);
    let whole = |cell: &Cell| serving_us(cell) / cell.counts.outcomes.offered.max(1) as f64;
    let lost = whole(after) - whole(before);
    let by_rise = |a: &Growth, b: &Growth| rise(a).total_cmp(&rise(b));
    let most = grown.clone().max_by(by_rise)?;
    let waits_for_lock = |growth: &Growth| {
        let waits = after.profile.sampled.waits.iter();
        let own = waits.filter(|wait| wait.activity.statement == growth.statement);
        own.max_by_key(|wait| wait.samples)
            .is_some_and(|wait| wait.activity.kind == WaitKind::Lock)
    };
    // A wait only follows from the holder's time, for which every client in the queue pays.
    let explains = |growth: &Growth| {
        growth.candidate_us >= 2.0 * growth.baseline_us.unwrap_or(0.0)
            && rise(growth) * f64::from(after.terms.clients) >= 0.3 * lost
    };
    let working = grown.filter(|growth| !waits_for_lock(growth) && explains(growth));
    let found = match working.max_by(by_rise) {
        _ if rise(&most) >= 0.3 * lost && !waits_for_lock(&most) => Some(most),
        Some(cause) => Some(Growth {
            is_behind_lock: rise(&most) > rise(&cause),
            ..cause
        }),
        None => Some(most).filter(|most| rise(most) >= 0.3 * lost),
    };
    found.filter(|_| !before.profile.statement_figures.is_empty() && lost > 0.0)
}
