//! Whether an outcome is one that running the operations one at a time can give.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::backend::sandbox::{Diff, Row, TableDiff, TableShape};
use crate::model::Outcome;
use crate::workload::suggestion;

/// Stands for a value that is not compared.
pub const ANY: &str = "?";

/// A table, whether it is of the added rows, and a column.
type Column = (usize, bool, usize);

/// The columns that are not compared, or only in the values that repeat.
#[derive(Default)]
pub struct Masks {
    ignored_tables: HashSet<usize>,
    ignored: HashSet<(usize, usize)>,
    /// Generated ids, what refers to them, times, and draws that the SQL makes itself.
    unrepeatable: BTreeSet<Column>,
}

fn columns(diff: &Diff) -> impl Iterator<Item = (Column, Vec<&String>)> {
    let sides = diff
        .iter()
        .enumerate()
        .flat_map(|(table, it)| [(table, false, &it.removed), (table, true, &it.added)]);
    sides.flat_map(|(table, is_added, rows)| {
        (0..rows.first().map_or(0, Vec::len)).map(move |column| {
            let mut values = Vec::from_iter(rows.iter().map(|row| &row[column]));
            values.sort_unstable();
            ((table, is_added, column), values)
        })
    })
}

impl Masks {
    pub fn new(ignore: &[String], tables: &[TableShape]) -> Result<Self, String> {
        let mut masks = Self::default();
        for entry in ignore {
            let named = |name: &str| {
                tables
                    .iter()
                    .position(|it| it.name.eq_ignore_ascii_case(name))
            };
            let (start, last) = entry.rsplit_once('.').unwrap_or(("", entry));
            let owner = start.rsplit('.').next().and_then(named);
            let column = owner.and_then(|it| {
                tables[it]
                    .columns
                    .iter()
                    .position(|it| it.eq_ignore_ascii_case(last))
            });
            match (owner, column, named(last)) {
                (Some(table), Some(column), _) => _ = masks.ignored.insert((table, column)),
                (Some(table), None, _) => {
                    let hint = suggestion(last, &tables[table].columns);
                    return Err(format!(
                        "verify.ignore: {start} has no column `{last}`; {hint}"
                    ));
                }
                // A table that this strategy's scripts do not write needs no ignoring.
                (None, _, table) => masks.ignored_tables.extend(table),
            }
        }
        Ok(masks)
    }

    /// Learns from two runs of one serial order.
    pub fn learn(&mut self, one: &Diff, other: &Diff) {
        let theirs = HashMap::<_, _>::from_iter(columns(other));
        let differing = columns(one)
            .filter(|(column, values)| theirs.get(column).is_some_and(|it| it != values));
        self.unrepeatable
            .extend(differing.map(|(column, _)| column));
    }

    pub fn unrepeatable(&self, tables: &[TableShape]) -> Vec<String> {
        let name = |(table, _, column): &Column| {
            format!(
                "{}.{}",
                tables[*table].name, tables[*table].columns[*column]
            )
        };
        Vec::from_iter(BTreeSet::from_iter(self.unrepeatable.iter().map(name)))
    }
}

#[derive(Clone, PartialEq)]
pub struct Seen {
    /// An operation that was not run, or that an error ended, counts as skipped.
    pub outcomes: [Outcome; 2],
    pub diff: Diff,
}

/// What one case has given when its operations ran one at a time.
#[derive(Default)]
pub struct Oracle {
    /// The runs with A first, and with B first.
    pub serial: [Vec<Seen>; 2],
    /// The runs of only one of them, or of neither.
    pub partial: Vec<Seen>,
}

impl Oracle {
    /// A value that every serial run gave is no new one, and is compared even in a column that has those.
    fn repeats(&self) -> HashSet<(Column, &String)> {
        let values = |diff| {
            columns(diff)
                .flat_map(|(column, values)| values.into_iter().map(move |it| (column, it)))
        };
        let each = self
            .serial
            .iter()
            .flatten()
            .map(|seen| HashSet::from_iter(values(&seen.diff)));
        each.reduce(|all, next| &all & &next).unwrap_or_default()
    }

    /// With `ignores`, it leaves out what the user lets differ, too.
    pub fn masked(&self, diff: &Diff, masks: &Masks, ignores: bool) -> Diff {
        let repeats = self.repeats();
        let rows = |table: usize, is_added: bool, rows: &[Row]| {
            let value = |(column, value): (usize, &String)| {
                let place = (table, is_added, column);
                let is_new =
                    masks.unrepeatable.contains(&place) && !repeats.contains(&(place, value));
                let is_ignored = ignores && masks.ignored.contains(&(table, column));
                if is_new || is_ignored {
                    ANY.into()
                } else {
                    value.clone()
                }
            };
            let kept = rows
                .iter()
                .filter(|_| !(ignores && masks.ignored_tables.contains(&table)));
            let mut rows =
                Vec::from_iter(kept.map(|row| Row::from_iter(row.iter().enumerate().map(value))));
            rows.sort_unstable();
            rows
        };
        let table = |(place, it): (usize, &TableDiff)| TableDiff {
            removed: rows(place, false, &it.removed),
            added: rows(place, true, &it.added),
        };
        diff.iter().enumerate().map(table).collect()
    }

    /// Whether it ends as a serial order does. An operation that was ended by an error and changed
    /// nothing is as one that never ran.
    pub fn allows(&self, seen: &Seen, masks: &Masks) -> bool {
        let diff = self.masked(&seen.diff, masks, true);
        let known = self.serial.iter().flatten().chain(&self.partial);
        known
            .filter(|it| it.outcomes == seen.outcomes)
            .any(|it| self.masked(&it.diff, masks, true) == diff)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tickets(rows: &[[&str; 2]]) -> Seen {
        let added = rows
            .iter()
            .map(|row| row.map(String::from).to_vec())
            .collect();
        Seen {
            outcomes: [Outcome::Committed; 2],
            diff: vec![TableDiff {
                removed: Vec::new(),
                added,
            }],
        }
    }

    #[test]
    fn new_ids_are_left_out_but_a_seeded_seat_that_is_sold_twice_shows() {
        let serial =
            [[["1", "s1"], ["2", "s2"]], [["3", "s1"], ["4", "s2"]]].map(|rows| tickets(&rows));
        let mut masks = Masks::default();
        masks.learn(&serial[0].diff, &serial[1].diff);
        let oracle = Oracle {
            serial: serial.map(|it| vec![it]),
            partial: Vec::new(),
        };
        assert!(oracle.allows(&tickets(&[["5", "s2"], ["6", "s1"]]), &masks));
        assert!(!oracle.allows(&tickets(&[["5", "s1"], ["6", "s1"]]), &masks));
    }
}
