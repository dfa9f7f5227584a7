//! The words for where the time went.

use indexmap::IndexSet;
use serde::Serialize;

use super::witness::{cut, one_line};
use crate::analysis::time::{self, Deadlocks, Growth, Spent, Swing};
use crate::metrics::{ANOTHER_SESSION, Activity, LockMode, StatementFigures, Wait, WaitKind};
use crate::model::Joined;
use crate::results::figures::{counted, grouped, listed, number, percent, time as span};
use crate::results::{Cell, RunResult, Safety};

fn excerpt(statement: &str) -> String {
    cut(&one_line(statement), 48)
}

/// "book.sql:4", or else how the statement starts.
pub fn place(cell: &Cell, statement: &str) -> String {
    let place = time::figures_of(cell, statement).and_then(|it| it.place.clone());
    place.unwrap_or_else(|| format!("`{}`", excerpt(statement)))
}

fn lock(activity: &Activity) -> String {
    let table = match activity.table.as_deref() {
        Some("{table}") => "lockbench's table".into(),
        Some(name) => format!("`{name}`"),
        None => "some table".to_owned(),
    };
    let index = match activity.index.as_deref() {
        None | Some("PRIMARY" | "GEN_CLUST_INDEX") => String::new(),
        Some(name) => format!(" (index `{name}`)"),
    };
    match activity.mode {
        Some(LockMode::Row) => format!("a row of {table}{index}"),
        Some(LockMode::Gap) => format!("a gap of {table}{index}"),
        Some(LockMode::ForeignKey) => format!("a row of {table} that a foreign key shares"),
        Some(LockMode::Share) => format!("a row of {table} that others share"),
        Some(LockMode::Scan) => format!("the rows that a scan of {table} locks"),
        Some(LockMode::Duplicate) => format!("a unique value of {table}{index}"),
        Some(LockMode::Table) => format!("a lock on all of {table}"),
        Some(LockMode::Named) => "a named lock".into(),
        None => "a lock".into(),
    }
}

pub fn doing(activity: &Activity) -> String {
    match (activity.kind, &activity.table) {
        (WaitKind::Lock, _) => format!("waiting for {}", lock(activity)),
        (WaitKind::Work, Some(table)) => format!("scanning all of `{table}`"),
        (WaitKind::Work, None) => "working".into(),
        (WaitKind::Flush, _) => "flushing its commit".into(),
        (WaitKind::Sleep, _) => "sleeping".into(),
        (WaitKind::Disk, _) => "waiting for the disk".into(),
        (WaitKind::Latch, _) => "waiting for the server's own latches".into(),
        (WaitKind::Unknown, _) => "working or waiting for a row".into(),
    }
}

/// "waiting for a row of `shows`, at book.sql:5"
pub fn wait_name(cell: &Cell, wait: &Wait) -> String {
    let (doing, at) = (doing(&wait.activity), &wait.activity.statement);
    match time::is_own_lock(cell, wait) {
        true => doing,
        false => format!("{doing}, at {}", place(cell, at)),
    }
}

pub fn holder(cell: &Cell, wait: &Wait) -> Option<String> {
    Some(match time::holder(cell, wait)? {
        ANOTHER_SESSION => "a session outside this run".into(),
        operation => format!("another client's `{operation}`"),
    })
}

pub fn deadlock_count(cell: &Cell) -> String {
    time::deadlocks(cell).map_or("0".into(), |it| {
        super::words::floor(it.is_floor, grouped(it.count as f64))
    })
}

fn deadlocks(found: &Deadlocks<'_>) -> String {
    let floor = if found.is_floor { "at least " } else { "" };
    format!("{floor}{}", counted(found.count, "deadlock"))
}

pub fn spent(cell: &Cell, spent: &Spent<'_>) -> String {
    match spent {
        Spent::Connections { share } => {
            format!("{} of the time waiting for a connection", percent(*share))
        }
        Spent::Deadlocks(found) => {
            let at = found.victim.map(|it| &it.statement);
            let at = at.or(found.commonest.and_then(|it| it.statements.first()));
            let at = at.map(|it| format!(", at {}", place(cell, it)));
            deadlocks(found) + &at.unwrap_or_default()
        }
        Spent::Waiting { wait, share } => {
            format!("{} of the time {}", percent(*share), wait_name(cell, wait))
        }
    }
}

/// A few sentences, and the statements that they speak of.
#[derive(Default, Serialize)]
pub struct Passage {
    pub text: String,
    pub statements: Vec<String>,
    pub cure: Option<&'static str>,
}

fn quoted(cell: &Cell, statement: &str) -> String {
    let place = time::figures_of(cell, statement).and_then(|it| it.place.as_ref());
    place.map_or(statement.into(), |place| format!("{place}  {statement}"))
}

pub fn cure(spent: &Spent<'_>) -> Option<&'static str> {
    use LockMode::{ForeignKey, Gap, Named, Row, Scan, Share};
    const INDEX: &str = "If that statement needs only a few rows, add an index that finds them.";
    let waits = match spent {
        Spent::Connections { .. } => return None,
        Spent::Waiting { wait, .. } => return (wait.activity.mode == Some(Scan)).then_some(INDEX),
        Spent::Deadlocks(found) => &found.commonest?.waits,
    };
    let has = |mode| waits.iter().any(|wait| wait.mode == Some(mode));
    Some(if has(Gap) {
        "Locking a row that is not there locks its gap. Insert first and handle the duplicate, or use read-committed."
    } else if has(ForeignKey) {
        "Each client first inserted a row that refers to it, which takes a shared lock on it. Lock the row before that INSERT. On PostgreSQL, FOR NO KEY UPDATE does not wait for that lock."
    } else if has(Share) {
        "Each client already has a shared lock on that row, from an INSERT that refers to it or from a serializable read. Lock the row before that INSERT, or use FOR UPDATE in that read."
    } else if has(Scan) {
        "A scan locks every row that it passes. Add an index that finds the rows."
    } else if waits
        .iter()
        .all(|wait| matches!(wait.mode, Some(Row | Named)))
    {
        "Usually, two clients take the same locks in opposite orders. Take the locks in one order, such as by id."
    } else {
        return None;
    })
}

fn deadlock_passage(cell: &Cell) -> Option<Passage> {
    let found = time::deadlocks(cell)?;
    let mut text = format!("Under load, {} had {}.", cell.title(), deadlocks(&found));
    let mut statements = Vec::new();
    if let Some(cycle) = found.commonest {
        let waits =
            |wait: &Activity| format!("at {} for {}", place(cell, &wait.statement), lock(wait));
        let waits = IndexSet::<_>::from_iter(cycle.waits.iter().map(waits));
        let who = if waits.len() == 1 { "each" } else { "one" };
        let waits = waits.iter().joined(". Another waits ");
        text += &format!(" Most often, {who} client waits {waits}.");
        statements.extend(cycle.statements.iter().map(|it| quoted(cell, it)));
        statements.dedup();
    } else if let Some(victim) = found.victim {
        text += &format!(" Most ended at {}.", place(cell, &victim.statement));
        statements.push(quoted(cell, &victim.statement));
    }
    Some(Passage {
        text,
        statements,
        cure: cure(&Spent::Deadlocks(found)),
    })
}

fn has_deadlock_steps(row: &Safety, cell: &Cell) -> bool {
    let has_steps = row.search.iter().any(|search| !search.deadlock.is_empty());
    has_steps && row.strategy == cell.strategy && row.settings == cell.settings
}

/// What goes under the steps of that entry's deadlock. A cure that was tried replaces the usual one.
pub fn deadlocks_under_load(result: &RunResult, row: &Safety) -> Option<String> {
    let cell = result
        .cells
        .iter()
        .find(|cell| has_deadlock_steps(row, cell));
    let Passage { text, cure, .. } = deadlock_passage(cell?)?;
    let cure = cure.filter(|_| row.search.iter().all(|search| search.cures.is_empty()));
    Some(one_line(&format!("{text} {}", cure.unwrap_or_default())))
}

fn wait_passage(cell: &Cell) -> Option<Passage> {
    let found @ Spent::Waiting { wait, share } = time::spent(cell)? else {
        return None;
    };
    let figures = time::figures_of(cell, &wait.activity.statement);
    let at = match figures.and_then(|it| it.place.as_deref()) {
        _ if time::is_own_lock(cell, wait) => String::new(),
        place => format!(", at {}", place.unwrap_or("the statement below")),
    };
    let (share, doing) = (percent(share), doing(&wait.activity));
    let mut text = format!("{} spends {share} of the time {doing}{at}.", cell.title());
    if let Some(holder) = holder(cell, wait).filter(|_| !time::is_own_lock(cell, wait)) {
        text += &format!(" Most often, {holder} holds the lock.");
    }
    Some(Passage {
        text,
        statements: vec![quoted(cell, &wait.activity.statement)],
        cure: cure(&found),
    })
}

/// The strategy that the result is about: the one to take, or else the first.
pub fn subject(result: &RunResult) -> Option<&Cell> {
    let verdict = result
        .verdicts
        .first()
        .filter(|it| it.settings.is_empty())?;
    let label = verdict.recommended.as_ref().or(verdict.leader.as_ref());
    let mut cells = result.cells.iter().filter(|it| it.settings.is_empty());
    cells.find(|cell| label.is_none_or(|label| cell.strategy == *label))
}

fn unseen(result: &RunResult, cell: &Cell) -> Option<Passage> {
    let sampling = cell.profile.sampled.sampling.as_ref()?;
    let text = match (&sampling.error, &sampling.missing_grants[..]) {
        (Some(error), _) if result.workload.fault.is_empty() => {
            format!("lockbench could not watch the server's locks to the end: {error}.")
        }
        (_, []) => return None,
        (_, grants) => format!("To see who holds the locks, grant {}.", listed(grants)),
    };
    Some(Passage {
        text,
        ..Passage::default()
    })
}

/// Most important first: what slows the subject, a strategy's deadlocks, and what could not be seen.
/// A deadlock whose steps are known is told with those.
pub fn passages(result: &RunResult) -> Vec<Passage> {
    let count = |cell: &&Cell| time::deadlocks(cell).map(|found| found.count);
    let is_untold = |cell: &&Cell| {
        !result
            .safety
            .iter()
            .any(|row| has_deadlock_steps(row, cell))
    };
    let deadlocked = subject(result).filter(|cell| count(cell).is_some() && is_untold(cell));
    let deadlocked = deadlocked.or(result.cells.iter().filter(is_untold).max_by_key(count));
    let all = [
        subject(result).and_then(wait_passage),
        deadlocked.and_then(deadlock_passage),
        result.cells.iter().find_map(|cell| unseen(result, cell)),
    ];
    all.into_iter().flatten().collect()
}

pub fn statement_name(figures: &StatementFigures, has_several_operations: bool) -> String {
    match &figures.place {
        Some(place) => format!("{place} {}", excerpt(&figures.statement)),
        None if has_several_operations && !figures.operation.is_empty() => {
            format!("{}: {}", figures.operation, excerpt(&figures.statement))
        }
        None => excerpt(&figures.statement),
    }
}

pub fn swing(swing: &Swing<'_>) -> String {
    let (label, [slowest, fastest]) = (&swing.cell.strategy, swing.throughputs.map(number));
    format!("The trials of {label} ranged from {slowest} to {fastest} commits a second.")
}

pub fn growth(title: &str, growth: &Growth) -> String {
    let at = String::from_iter(growth.place.iter().map(|place| format!(" at {place}")));
    let (now, statement) = (span(growth.candidate_us), one_line(&growth.statement));
    let change = match growth.baseline_us {
        Some(before) => format!(
            "It took {} for each operation, and now takes {now}",
            span(before)
        ),
        None => format!("The statement is new or changed, and takes {now} for each operation"),
    };
    let apart = String::from_iter(
        growth
            .is_behind_lock
            .then_some("Apart from waits for locks, "),
    );
    format!("{apart}{title}'s time grew most{at}. {change}: {statement}")
}
