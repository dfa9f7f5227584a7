//! Where a strategy's time went, from its statements' figures and the samples of the server.

use crate::metrics::{Activity, Deadlock, LockMode, StatementFigures, Wait, WaitKind, ratio};
use crate::results::{Cell, Trial};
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
const FEWEST_SAMPLES: u64 = 5;
/// From this ratio of the best round to the worst, a run is noisy.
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
    let victims = cell
        .profile
        .statement_figures
        .iter()
        .filter(|it| it.deadlocks > 0);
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

fn longest_wait(cell: &Cell) -> Option<Spent<'_>> {
    let waits = cell.profile.sampled.waits.iter();
    let notable = |wait: &'_ Wait| {
        let share = (wait.seconds * 1e6 / serving_us(cell)).min(1.0);
        let least = match wait.activity.kind {
            WaitKind::Lock => NOTABLE_LOCK_WAIT,
            WaitKind::Flush => NOTABLE_FLUSH,
            _ if is_slow(cell, wait) => NOTABLE_STATEMENT,
            _ => return None,
        };
        (share >= least && wait.samples >= FEWEST_SAMPLES).then_some(share)
    };
    waits.take(1).find_map(|wait| {
        Some(Spent::Waiting {
            wait,
            share: notable(wait)?,
        })
    })
}

/// Whether it is the wait for the very lock that the strategy takes, in a statement of lockbench's.
pub fn is_own_lock(cell: &Cell, wait: &Wait) -> bool {
    let Activity {
        mode,
        table,
        statement,
        ..
    } = &wait.activity;
    let is_users = cell.info.traits().guards_own_data
        || figures_of(cell, statement)
            .is_some_and(|it| it.place.is_some() || it.operation.is_empty());
    let is_own_table = table.as_deref() == Some(Statements::TABLE);
    !is_users && (*mode == Some(LockMode::Named) || (*mode == Some(LockMode::Row) && is_own_table))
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

pub enum DeadlockKind {
    Gap,
    /// Each holds a share of a row, and wants it alone.
    Share,
    Scan,
    OppositeOrders,
}

pub fn kind(cycle: &Deadlock) -> Option<DeadlockKind> {
    let any = |mode| cycle.waits.iter().any(|it| it.mode == Some(mode));
    if any(LockMode::Gap) {
        Some(DeadlockKind::Gap)
    } else if any(LockMode::ForeignKey) || any(LockMode::Share) {
        Some(DeadlockKind::Share)
    } else if any(LockMode::Scan) {
        Some(DeadlockKind::Scan)
    } else {
        let is_plain = |mode| matches!(mode, Some(LockMode::Row | LockMode::Named));
        cycle
            .waits
            .iter()
            .all(|it| is_plain(it.mode))
            .then_some(DeadlockKind::OppositeOrders)
    }
}

/// How the slowest round of a closed loop differed from the fastest.
pub struct Swing<'a> {
    pub cell: &'a Cell,
    pub slowest: &'a Trial,
    pub fastest: &'a Trial,
    pub part: Option<Varied<'a>>,
}

/// Each pair is of the fastest round and the slowest.
pub enum Varied<'a> {
    Commit {
        mean_us: [f64; 2],
        flushes: bool,
    },
    Neighbours {
        cores: [f64; 2],
    },
    Statement {
        statement: &'a str,
        mean_us: [f64; 2],
    },
}

pub fn swing(cell: &Cell) -> Option<Swing<'_>> {
    let by_rate = |a: &&Trial, b: &&Trial| a.throughput.total_cmp(&b.throughput);
    let slowest = cell.samples().min_by(by_rate)?;
    let fastest = cell.samples().max_by(by_rate)?;
    let times = fastest.throughput / slowest.throughput;
    if cell.terms.rate.is_some() || !(WIDE_SWING..f64::INFINITY).contains(&times) {
        return None;
    }
    let means = fastest
        .statement_means_us
        .iter()
        .filter_map(|(statement, quick)| {
            Some((
                statement.as_str(),
                [*quick, *slowest.statement_means_us.get(statement)?],
            ))
        });
    // A lock's wait only follows from its holder's time, so a commit that grew as much comes first.
    let grown = Vec::from_iter(means.filter(|(_, [quick, slow])| slow / quick >= times.sqrt()));
    let waits = &cell.profile.sampled.waits;
    let flushes_at = |statement: &str| {
        waits
            .iter()
            .any(|it| it.activity.kind == WaitKind::Flush && it.activity.statement == statement)
    };
    // A lone write is its own commit.
    let commit = grown
        .iter()
        .find(|(statement, _)| statement.eq_ignore_ascii_case("COMMIT") || flushes_at(statement));
    let flushes = commit.is_some_and(|(statement, _)| flushes_at(statement));
    let cores = fastest
        .cpu
        .others
        .zip(slowest.cpu.others)
        .map(<[f64; 2]>::from);
    let most_grown = grown
        .iter()
        .max_by(|(_, a), (_, b)| (a[1] - a[0]).total_cmp(&(b[1] - b[0])));
    let part = (cores
        .filter(|[few, many]| many - few >= 0.25)
        .map(|cores| Varied::Neighbours { cores }))
    .or(commit.map(|&(_, mean_us)| Varied::Commit { mean_us, flushes }))
    .or(most_grown.map(|&(statement, mean_us)| Varied::Statement { statement, mean_us }));
    Some(Swing {
        cell,
        slowest,
        fastest,
        part,
    })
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
            .statement_figures
            .iter()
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
