//! The words and the tables for where the time went.

use serde::Serialize;

use crate::analysis::time::{self, DeadlockKind, Deadlocks, Growth, Spent, Swing, Varied};
use crate::metrics::{Activity, LockMode, StatementFigures, WaitKind};
use crate::results::figures::{counted, grouped, listed, number, percent, time as span};
use crate::results::{Cell, RunResult};

const LONGEST_EXCERPT: usize = 48;

pub fn on_one_line(statement: &str) -> String {
    Vec::from_iter(statement.split_whitespace()).join(" ")
}

fn excerpt(statement: &str) -> String {
    let text = on_one_line(statement);
    match text.char_indices().nth(LONGEST_EXCERPT) {
        Some((end, _)) => format!("{}…", text[..end].trim_end()),
        None => text,
    }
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
    let index = activity
        .index
        .as_deref()
        .filter(|it| !["PRIMARY", "GEN_CLUST_INDEX"].contains(it));
    let index = index
        .map(|it| format!(" (index `{it}`)"))
        .unwrap_or_default();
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
            let at = (!time::is_own_lock(cell, wait))
                .then(|| format!(", at {}", place(cell, &wait.activity.statement)));
            format!(
                "{} of the time {}{}",
                percent(*share),
                doing(&wait.activity),
                at.unwrap_or_default()
            )
        }
    }
}

/// A few sentences, and the statements that they speak of.
#[derive(Serialize)]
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
    const INDEX: &str = "If that statement needs only a few rows, add an index that finds them.";
    match spent {
        Spent::Connections { .. } => None,
        Spent::Waiting { wait, .. } => {
            (wait.activity.mode == Some(LockMode::Scan)).then_some(INDEX)
        }
        Spent::Deadlocks(found) => Some(match time::kind(found.commonest?)? {
            DeadlockKind::Gap => {
                "Locking a row that is not there locks its gap. Insert first and handle the duplicate, or use read-committed."
            }
            DeadlockKind::Share => {
                "Each holds a share of the row, as a child's foreign key or a serializable read takes, and then wants it alone. Lock the row FOR UPDATE first."
            }
            DeadlockKind::Scan => {
                "A scan locks every row that it passes. Add an index that finds the rows."
            }
            DeadlockKind::OppositeOrders => {
                "The usual cause is opposite orders. Take the locks in one order, such as by id."
            }
        }),
    }
}

fn deadlock_passage(cell: &Cell) -> Option<Passage> {
    let found = time::deadlocks(cell)?;
    let mut text = format!("{} had {}.", cell.title(), deadlocks(&found));
    let mut statements = Vec::new();
    if let Some(cycle) = found.commonest {
        let name = |place: usize| char::from(b'A' + (place % 26) as u8);
        let waits = cycle.waits.iter().enumerate().map(|(number, wait)| {
            let holder = match cycle.waits.len() {
                2 => format!("{} holds", name(1 - number)),
                _ => "another of them holds or queues for".into(),
            };
            let at = place(cell, &wait.statement);
            format!(
                "{} waits at {at} for {}, which {holder}",
                name(number),
                lock(wait)
            )
        });
        text += &format!(" In the commonest, {}.", Vec::from_iter(waits).join("; "));
        statements.extend(cycle.statements.iter().map(|it| quoted(cell, it)));
        statements.dedup();
    } else if let Some(victim) = found.victim {
        text += " The server broke most of them here:";
        statements.push(quoted(cell, &victim.statement));
    }
    let cure = cure(&Spent::Deadlocks(found));
    Some(Passage {
        text,
        statements,
        cure,
    })
}

fn wait_passage(cell: &Cell) -> Option<Passage> {
    let found @ Spent::Waiting { wait, share } = time::spent(cell)? else {
        return None;
    };
    let holder = wait
        .blocked_by
        .as_ref()
        .filter(|_| !time::is_own_lock(cell, wait));
    let holder = holder.map(|it| {
        format!(
            " The holder's latest statement was most often {}.",
            place(cell, it)
        )
    });
    Some(Passage {
        text: format!(
            "{} spends {} of its time {}.{}",
            cell.title(),
            percent(share),
            doing(&wait.activity),
            holder.unwrap_or_default()
        ),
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

/// The subject's longest wait, the deadlocks of the strategy that had most, and what was not seen.
pub fn passages(result: &RunResult) -> Vec<Passage> {
    let counts = result
        .cells
        .iter()
        .filter_map(|cell| Some((time::deadlocks(cell)?.count, cell)));
    let deadlocked = counts.max_by_key(|(count, _)| *count).map(|(_, cell)| cell);
    let deadlocked = subject(result)
        .filter(|it| time::deadlocks(it).is_some())
        .or(deadlocked);
    let mut samplings = result
        .cells
        .iter()
        .filter_map(|it| it.profile.sampled.sampling.as_ref());
    let unseen = samplings.find_map(|it| match (&it.error, &it.missing_grants[..]) {
        (Some(error), _) if result.workload.fault.is_empty() => Some(format!(
            "The server's waits were not sampled throughout: {error}."
        )),
        (_, []) => None,
        (_, grants) => Some(format!(
            "To see more of the locks and their holders, grant {}.",
            listed(grants)
        )),
    });
    let unseen = unseen.map(|text| Passage {
        text,
        statements: Vec::new(),
        cure: None,
    });
    let all = [
        subject(result).and_then(wait_passage),
        deadlocked.and_then(deadlock_passage),
        unseen,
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
    let took = |[quick, slow]: [f64; 2]| {
        format!(
            "took {}, against {} in the fastest",
            span(slow),
            span(quick)
        )
    };
    let part = swing.part.as_ref().map(|part| match *part {
        Varied::Commit {
            mean_us,
            flushes: true,
        } => format!("a commit, with the disk's flush, {}", took(mean_us)),
        Varied::Commit { mean_us, .. } => format!("a commit {}", took(mean_us)),
        Varied::Statement { statement, mean_us } => {
            format!("{} {}", place(swing.cell, statement), took(mean_us))
        }
        Varied::Neighbours { cores: [few, many] } => {
            format!("other programs used {many:.1} cores, against {few:.1} in the fastest")
        }
    });
    format!(
        "The rounds of {} ran from {} to {} commits a second.{}",
        swing.cell.strategy,
        number(swing.slowest.throughput),
        number(swing.fastest.throughput),
        part.map(|it| format!(" In the slowest, {it}."))
            .unwrap_or_default()
    )
}

pub fn growth(title: &str, growth: &Growth) -> String {
    let at = growth
        .place
        .as_ref()
        .map(|it| format!(" at {it}"))
        .unwrap_or_default();
    let now = span(growth.candidate_us);
    let change = match growth.baseline_us {
        Some(before) => format!("from {} to {now} an operation", span(before)),
        None => format!("to {now} an operation, in a statement that is new or changed"),
    };
    let apart = if growth.is_behind_lock {
        "Apart from waits for locks, "
    } else {
        ""
    };
    format!(
        "{apart}{title}'s time grew most{at}, {change}: {}",
        on_one_line(&growth.statement)
    )
}
