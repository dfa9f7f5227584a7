//! What to try against a capacity search's bottleneck.

use super::Bottleneck;
use crate::analysis::time::{Spent, busy_clients};
use crate::metrics::{LockMode, WaitKind};
use crate::results::{Cell, Environment};

/// With this share of its clients busy, a strategy that gathers writes cannot gather more.
const FULLY_BUSY: f64 = 0.8;

/// Those with a text have the statement that waits.
pub enum Relief<'a> {
    ClientsToGather,
    ClientsForArrivals,
    ClientsToShareFlushes,
    ClientsToTellTheLimit,
    Connections,
    Threads(u32),
    MoreData,
    LastingStock,
    QuietMachine,
    RowLock,
    Split,
    Batch,
    EndDeadlocks(Spent<'a>),
    Index(&'a str),
    ShorterHold(&'a str),
    QuickerStatement(&'a str),
}

/// `cell` is the probe that failed, and `can_add` tells whether a strategy can be tried beside it.
pub fn relief<'a>(
    cell: &Cell,
    bottleneck: Bottleneck<'a>,
    environment: &Environment,
    can_add: impl Fn(&str) -> bool,
) -> Option<Relief<'a>> {
    let is_busy = busy_clients(cell) >= FULLY_BUSY;
    if is_busy && ["batch", "split"].contains(&cell.info.name.as_str()) {
        return Some(Relief::ClientsToGather);
    }
    let threads = 2 * environment.threads;
    Some(match bottleneck {
        Bottleneck::SoldOut if cell.info.traits().has_own_rejections => Relief::MoreData,
        Bottleneck::SoldOut => Relief::LastingStock,
        Bottleneck::Crowded(_) => Relief::QuietMachine,
        Bottleneck::Generator { .. } if threads <= environment.cores => Relief::Threads(threads),
        Bottleneck::Clients => Relief::ClientsForArrivals,
        Bottleneck::Retries { .. } if can_add("row-lock") => Relief::RowLock,
        Bottleneck::HotKey { .. } if can_add("split") => Relief::Split,
        Bottleneck::HotKey { .. } if can_add("batch") => Relief::Batch,
        Bottleneck::Spent(Spent::Connections { .. }) => Relief::Connections,
        Bottleneck::Spent(spent @ Spent::Deadlocks(_)) => Relief::EndDeadlocks(spent),
        Bottleneck::Spent(Spent::Waiting { wait, .. }) => {
            let statement = &wait.activity.statement;
            match (wait.activity.mode, wait.activity.kind) {
                (Some(LockMode::Scan), _) => Relief::Index(statement),
                (_, WaitKind::Lock) => Relief::ShorterHold(statement),
                (_, WaitKind::Flush) => Relief::ClientsToShareFlushes,
                _ => Relief::QuickerStatement(statement),
            }
        }
        Bottleneck::Server { .. } | Bottleneck::Unknown if is_busy => Relief::ClientsToTellTheLimit,
        _ => return None,
    })
}
