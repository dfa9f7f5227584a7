//! Whether a script changes the rows that its rivals do. A write that matches nothing is quick.
//!
//! Totals alone cannot tell, as a right script may write a lock's row more. So a script is held to
//! the tables that it sets out to write. The server's count covers functions and triggers.

use super::ranking::is_safe;
use crate::metrics::{Write, Writes};
use crate::results::{Cell, FewerRows};

/// Fewer missing writes may be chance.
const FEWEST_MISSING: f64 = 10.0;
/// Where only totals are known, a script must change less than this share of its rival's rows.
const FAR_FEWER: f64 = 0.1;

fn statements(cell: &Cell) -> impl Iterator<Item = &Write> {
    let operations = cell.profile.writes.values();
    operations.flat_map(|writes| &writes.statements)
}

fn commits(cell: &Cell) -> f64 {
    let operations = cell.profile.writes.values();
    operations.map(|writes| writes.commits as f64).sum()
}

fn is_call(write: &Write) -> bool {
    write.table.is_none() && write.runs > 0
}

/// The rows per commit that its statements' own counts show.
fn counted(cell: &Cell) -> f64 {
    let plain = statements(cell).filter(|write| write.table.is_some());
    plain.map(|write| write.rows as f64).sum::<f64>() / commits(cell)
}

/// All the rows that it changed per commit, if that is known.
fn total(cell: &Cell) -> Option<f64> {
    match cell.mean(|trial| trial.rows_per_commit) {
        _ if commits(cell) == 0.0 => None,
        Some(by_server) => Some(by_server.max(counted(cell))),
        None => (!statements(cell).any(is_call)).then(|| counted(cell)),
    }
}

/// The rows per commit that only the server saw.
fn unseen(cell: &Cell) -> f64 {
    total(cell).map_or(0.0, |total| total - counted(cell))
}

fn in_table(cell: &Cell, rival: &Cell, operation: &str, table: &str) -> Option<FewerRows> {
    let mine = cell.profile.writes.get(operation)?;
    let theirs = rival.profile.writes.get(operation)?;
    let is_of_table = |write: &&Write| write.table.as_deref() == Some(table);
    let per_commit = |writes: &Writes, count: fn(&Write) -> u64| {
        let of_table = writes.statements.iter().filter(is_of_table);
        of_table.map(count).sum::<u64>() as f64 / writes.commits.max(1) as f64
    };
    let [my_lines, their_lines] =
        [mine, theirs].map(|writes| Vec::from_iter(writes.statements.iter().filter(is_of_table)));
    let matched = per_commit(mine, |write| write.matched);
    let runs = per_commit(mine, |write| write.runs);
    let expected = if their_lines.is_empty() && theirs.statements.iter().any(is_call) {
        runs.min(matched + total(rival)? - total(cell)?)
    } else {
        // A further statement may only take a lock, and a trigger may write in a statement's stead.
        let has_more = their_lines.len() > my_lines.len() && runs > 0.0;
        let most = if has_more { runs } else { runs.max(1.0) };
        per_commit(theirs, |write| write.matched).min(most)
            - (unseen(cell) - unseen(rival)).max(0.0)
    };
    let missing = expected - matched;
    let is_clear = missing > expected.min(1.0) / 2.0
        && missing * mine.commits.min(theirs.commits) as f64 >= FEWEST_MISSING;
    let write = my_lines
        .iter()
        .min_by_key(|write| (write.runs == 0, write.matched))?;
    is_clear.then(|| FewerRows {
        place: Some(write.place.clone()),
        rows: write.rows as f64 / mine.commits as f64,
        rival: Some(rival.strategy.clone()),
    })
}

/// For a script that names no table to hold it to.
fn in_total(cell: &Cell, rival: &Cell) -> Option<FewerRows> {
    let call = statements(cell).find(|write| is_call(write));
    let (rows, expected) = (total(cell)?, total(rival)?.min(1.0));
    let is_clear = (call.is_some() || statements(cell).next().is_none())
        && rows < FAR_FEWER * expected
        && expected * commits(cell).min(commits(rival)) >= FEWEST_MISSING;
    is_clear.then(|| FewerRows {
        place: call.map(|write| write.place.clone()),
        rows,
        rival: Some(rival.strategy.clone()),
    })
}

/// Where `cell` changes far fewer rows than `rival` does.
pub fn fewer(cell: &Cell, rival: &Cell) -> Option<FewerRows> {
    let in_operation = |(operation, writes): (&String, &Writes)| {
        let mut tables = writes.statements.iter().flat_map(|write| &write.table);
        tables.find_map(|table| in_table(cell, rival, operation, table))
    };
    let found = cell.profile.writes.iter().find_map(in_operation);
    found.or_else(|| in_total(cell, rival))
}

/// Whether its functions may have left work out, though they may only have spared a lock's row.
pub fn may_be_fewer(cell: &Cell, rival: &Cell) -> bool {
    let totals = total(cell).zip(total(rival));
    statements(cell).any(is_call) && totals.is_some_and(|(mine, theirs)| mine < 0.75 * theirs)
}

/// Its first write, if none of them ever changed a row. MySQL counts a few rows of its own too.
pub fn none(cell: &Cell) -> Option<FewerRows> {
    let write = statements(cell).find(|write| write.table.is_some() && write.runs > 0)?;
    let is_idle = counted(cell) == 0.0 && total(cell)? < FAR_FEWER;
    (is_idle && commits(cell) >= FEWEST_MISSING).then(|| FewerRows {
        place: Some(write.place.clone()),
        rows: 0.0,
        rival: None,
    })
}

/// Holds `cell` against each strategy in `all` that has its settings, at the nearest rate.
pub fn among(cell: &Cell, all: &[&Cell]) -> Option<FewerRows> {
    if cell.profile.writes.is_empty() {
        return None;
    }
    let is_alike = |other: &&&Cell| {
        let mut settings = cell.settings.iter();
        other.strategy != cell.strategy
            && settings.all(|(field, value)| {
                field == "load.rate" || other.settings.get(field) == Some(value)
            })
    };
    let rivals = Vec::from_iter(all.iter().filter(is_alike));
    let rate = |cell: &Cell| cell.terms.rate.unwrap_or(0.0);
    let distance = |other: &Cell| (rate(other) - rate(cell)).abs();
    let is_nearest = |rival: &Cell| {
        let mut own = rivals.iter().filter(|own| own.strategy == rival.strategy);
        own.all(|own| distance(own) >= distance(rival))
    };
    // One that breaks the data may match more often because it does, as when it oversells.
    let against =
        |rival: &Cell| fewer(cell, rival).filter(|found| is_safe(rival) || found.rows == 0.0);
    let mut nearest = rivals.iter().filter(|rival| is_nearest(rival));
    let found = nearest.find_map(|rival| against(rival));
    found.or_else(|| none(cell))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::closed;

    /// Each write is a table, or "" for a call, and in how many of 100 commits it matched.
    fn script(writes: &[(&str, u64)], by_server: Option<f64>) -> Cell {
        let mut cell = closed("a", &[100.0]);
        let write = |(line, (table, matched)): (u32, &(&str, u64))| Write {
            place: line.to_string(),
            table: (!table.is_empty()).then(|| table.to_string()),
            runs: 100,
            matched: *matched,
            rows: *matched,
        };
        let writes = Writes {
            commits: 100,
            statements: (1..).zip(writes).map(write).collect(),
        };
        cell.profile.writes.insert("add".into(), writes);
        cell.trials[0].rows_per_commit = by_server;
        cell
    }

    #[test]
    fn right_scripts_pass_and_the_line_that_misses_is_named() {
        let (show, ticket) = (("shows", 100), ("tickets", 100));
        let plain = script(&[show, ticket], Some(2.0));
        let call = script(&[("", 100)], Some(2.0));
        let right = [
            plain.clone(),
            call.clone(),
            script(&[("", 100)], None),
            script(&[("locks", 100), show, ticket], Some(3.0)),
            script(&[show, show, ticket], Some(3.0)),
            // A trigger sends the row to another table.
            script(&[show, ("tickets", 0)], Some(2.0)),
        ];
        for cell in &right {
            for rival in &right {
                assert_eq!(fewer(cell, rival), None);
            }
        }
        for (wrong, line) in [
            (script(&[("shows", 0), ticket], Some(1.0)), "1"),
            (script(&[show, ("tickets", 20)], Some(1.2)), "2"),
            (script(&[("", 100)], Some(0.0)), "1"),
        ] {
            for rival in [&plain, &call] {
                assert_eq!(fewer(&wrong, rival).unwrap().place.unwrap(), line);
            }
        }
        let upsert = script(&[("shows", 10), ("shows", 90), ticket], Some(2.0));
        assert_eq!(fewer(&upsert, &plain), None);
        assert_eq!(fewer(&upsert, &call), None);
        let [half, whole] = [0, 100].map(|credits| script(&[show, ("shows", credits)], None));
        assert_eq!(fewer(&half, &whole).unwrap().place.unwrap(), "2");
        assert_eq!(fewer(&half, &closed("old", &[100.0])), None);
    }
}
