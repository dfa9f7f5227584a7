//! Makes the outcomes of two runs comparable. It hides what differs between runs of one serial order, such
//! as generated ids and times, and as little more as will do.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::{Captures, Regex};
use rustc_hash::FxBuildHasher;

use super::lab::Run;
use crate::backend::sandbox::{Diff, Row, TableShape};
use crate::model::DataKind;
use crate::workload::suggestion;

/// Starts a value that stands for one that is not compared.
pub const HIDDEN: char = '\u{fdd3}';
/// A time this close to the end of its run is the time of that run.
const NOW_SECONDS: i64 = 30;

/// How much of a value is hidden.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    #[default]
    Nothing,
    /// Each time in it counts as its distance from now, in minutes.
    Times,
    /// So does each word with a digit in it, such as a token in a list.
    Digits,
    All,
}

/// A table, and whether the rows meant were there before the run.
type Part = (usize, bool);

#[derive(Default, Clone)]
pub struct Masks {
    levels: BTreeMap<(Part, usize), Level>,
    /// Those in which the rows themselves differ from run to run.
    parts: BTreeSet<Part>,
    /// What the user lets differ: a table, and one column or all.
    ignored: BTreeSet<(usize, Option<usize>)>,
}

impl Masks {
    pub fn ignoring(entries: &[String], tables: &[TableShape]) -> Result<Self, String> {
        let mut masks = Self::default();
        for entry in entries {
            let named = |name: &str| {
                Vec::from_iter(
                    (0..tables.len())
                        .filter(|table| tables[*table].name.eq_ignore_ascii_case(name)),
                )
            };
            let (start, last) = entry.rsplit_once('.').unwrap_or(("", entry));
            let owners = named(start.rsplit('.').next().unwrap_or_default());
            let columns = owners
                .iter()
                .filter_map(|&table| Some((table, Some(tables[table].column(last)?))));
            let found =
                Vec::from_iter(columns.chain(named(last).into_iter().map(|table| (table, None))));
            if found.is_empty() {
                return Err(match owners.first() {
                    Some(&table) => {
                        let hint = suggestion(
                            last,
                            tables[table].columns.iter().map(|column| &column.name),
                        );
                        format!("verify.ignore: {start} has no column `{last}`; {hint}")
                    }
                    None => {
                        let table = entry.split('.').next().unwrap_or_default();
                        let hint = suggestion(table, tables.iter().map(|table| &table.name));
                        format!("verify.ignore: there is no table `{table}`; {hint}")
                    }
                });
            }
            masks.ignored.extend(found);
        }
        Ok(masks)
    }

    pub fn ignore(&mut self, table: usize, column: Option<usize>) {
        self.ignored.insert((table, column));
    }

    pub fn merge(&mut self, other: &Self) {
        for (column, level) in &other.levels {
            let own = self.levels.entry(*column).or_default();
            *own = (*own).max(*level);
        }
        self.parts.extend(&other.parts);
        self.ignored.extend(&other.ignored);
    }

    fn level(&self, part: Part, column: usize) -> Level {
        match self.ignored.contains(&(part.0, Some(column))) {
            true => Level::All,
            false => self
                .levels
                .get(&(part, column))
                .copied()
                .unwrap_or_default(),
        }
    }

    /// Each row with its part and its count, and with its hidden values replaced.
    fn rows(&self, run: &Run, tables: &[TableShape]) -> Vec<(Part, Row, i64)> {
        let raw = parted(&run.diff, tables);
        let hide = |(part, row, count): &(Part, &Row, i64)| {
            let value = |(column, value): (usize, &Option<String>)| match self.level(*part, column)
            {
                _ if self.ignored.contains(&(part.0, Some(column))) => Some(HIDDEN.into()),
                level => value
                    .as_ref()
                    .map(|value| hidden(value, level, run.ended_at)),
            };
            (
                *part,
                Row::from_iter(row.iter().enumerate().map(value)),
                *count,
            )
        };
        let mut rows = Vec::from_iter(raw.iter().map(hide));
        self.follow_ids(&raw, &mut rows, tables);
        rows.retain(|(part, ..)| {
            !self.parts.contains(part) && !self.ignored.contains(&(part.0, None))
        });
        rows
    }

    /// A reference to a generated id stands for the row that has it, and the id for how many refer to it.
    fn follow_ids(
        &self,
        raw: &[(Part, &Row, i64)],
        rows: &mut [(Part, Row, i64)],
        tables: &[TableShape],
    ) {
        let mut owners = HashMap::new();
        for (place, (part, row, _)) in raw
            .iter()
            .enumerate()
            .filter(|(_, (part, _, count))| !part.1 && *count > 0)
        {
            let hidden = (0..row.len()).filter(|column| self.level(*part, *column) > Level::Times);
            owners.extend(hidden.map(|column| ((part.0, column, &row[column]), place)));
        }
        let mut links = Vec::new();
        for (place, (part, row, _)) in raw.iter().enumerate() {
            for (column, shape) in tables[part.0].columns.iter().enumerate() {
                let is_compared =
                    row[column].is_some() && !self.ignored.contains(&(part.0, Some(column)));
                if let Some((table, target)) = shape.references.filter(|_| is_compared)
                    && let Some(&owner) = owners.get(&(table, target, &row[column]))
                {
                    links.push((place, column, owner, target));
                    rows[place].1[column] = None;
                }
            }
        }
        let labels = Vec::from_iter(
            links
                .iter()
                .map(|link| FxBuildHasher.hash_one(&rows[link.2].1)),
        );
        for ((place, column, owner, target), label) in links.into_iter().zip(labels) {
            rows[place].1[column] = Some(format!("{HIDDEN}{label:x}"));
            rows[owner].1[target].get_or_insert_default().push('+');
        }
    }

    /// What the run changed, as far as that is compared.
    pub fn apply(&self, run: &Run, tables: &[TableShape]) -> Diff {
        let mut diff = Diff::default();
        for (part, row, count) in self.rows(run, tables) {
            diff.add(part.0, row, count);
        }
        diff
    }

    /// Hides what differs between two runs of one serial order.
    pub fn learn(&mut self, runs: [&Run; 2], tables: &[TableShape]) {
        loop {
            let (mut values, mut rows) = (BTreeMap::<_, i64>::new(), BTreeMap::<_, i64>::new());
            for (run, sign) in runs.into_iter().zip([1, -1]) {
                for (part, row, count) in self.rows(run, tables) {
                    for (column, value) in row.iter().enumerate() {
                        *values.entry(((part, column), value.clone())).or_default() += sign * count;
                    }
                    *rows.entry((part, row)).or_default() += sign * count;
                }
            }
            let differing = values
                .into_iter()
                .filter(|(_, count)| *count != 0)
                .map(|((column, _), _)| column);
            let open = BTreeSet::from_iter(
                differing.filter(|(part, column)| self.level(*part, *column) < Level::All),
            );
            if open.is_empty() {
                let differing = rows.into_iter().filter(|(_, count)| *count != 0);
                return self.parts.extend(differing.map(|((part, _), _)| part));
            }
            for column in open {
                let level = self.levels.entry(column).or_default();
                *level = match level {
                    Level::Nothing => Level::Times,
                    Level::Times => Level::Digits,
                    Level::Digits | Level::All => Level::All,
                };
            }
        }
    }

    /// The same for two runs that no check can tell apart: new ids keep only their order.
    pub fn fingerprint(&self, run: &Run, tables: &[TableShape]) -> u64 {
        let rows = parted(&run.diff, tables);
        let mut ranked = BTreeMap::<_, BTreeSet<_>>::new();
        let sortable =
            |value: &Option<String>| value.as_ref().map(|value| (value.len(), value.clone()));
        for (part, row, _) in &rows {
            for (column, value) in row.iter().enumerate() {
                let is_id = !part.1 && self.levels.contains_key(&(*part, column));
                if is_id
                    || value
                        .as_ref()
                        .is_some_and(|value| hidden(value, Level::Nothing, run.ended_at) != *value)
                {
                    ranked
                        .entry((part.0, column))
                        .or_default()
                        .insert(sortable(value));
                }
            }
        }
        let mut diff = Diff::default();
        for (part, row, count) in rows {
            let value = |(column, value): (usize, &Option<String>)| {
                let known = ranked.get(&(part.0, column));
                let rank =
                    known.and_then(|known| known.iter().position(|each| *each == sortable(value)));
                value
                    .as_ref()
                    .map(|value| rank.map_or(value.clone(), |rank| format!("{HIDDEN}{rank}")))
            };
            diff.add(part.0, row.iter().enumerate().map(value).collect(), count);
        }
        FxBuildHasher.hash_one(diff)
    }

    /// Whether a lost update of that column would not show.
    pub fn hides_updates(&self, table: usize, column: usize, shape: &TableShape) -> bool {
        let part = (table, !shape.key.is_empty());
        let least = if shape.columns[column].kind == DataKind::Number {
            Level::Digits
        } else {
            Level::All
        };
        !self.ignored.contains(&(table, None))
            && !self.ignored.contains(&(table, Some(column)))
            && (self.parts.contains(&(table, true)) || self.level(part, column) >= least)
    }

    /// The tables and columns whose new values are not compared.
    pub fn names(&self, tables: &[TableShape]) -> Vec<String> {
        let columns = self
            .levels
            .iter()
            .filter(|((part, _), level)| **level > Level::Times && !self.parts.contains(part));
        let columns = columns.map(|(((table, _), column), _)| {
            format!(
                "{}.{}",
                tables[*table].name, tables[*table].columns[*column].name
            )
        });
        let whole = self
            .parts
            .iter()
            .map(|(table, _)| tables[*table].name.clone());
        BTreeSet::from_iter(columns.chain(whole))
            .into_iter()
            .collect()
    }
}

fn parted<'a>(diff: &'a Diff, tables: &[TableShape]) -> Vec<(Part, &'a Row, i64)> {
    let key = |table: usize, row: &'a Row| Some((table, tables[table].key_of(row)?));
    let removed = diff.iter().filter(|(.., count)| *count < 0);
    let old = BTreeSet::from_iter(removed.filter_map(|(table, row, _)| key(table, row)));
    let is_old = |table, row| key(table, row).is_some_and(|key| old.contains(&key));
    diff.iter()
        .map(|(table, row, count)| ((table, is_old(table, row)), row, count))
        .collect()
}

fn hidden(value: &str, level: Level, now: Timestamp) -> String {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[-+]\d\d(?::?\d\d)?)?|\b([12]\d{9})(?:\.?\d{1,6})?\b";
        Regex::new(pattern).expect("the pattern is fixed")
    });
    static WORD_WITH_DIGIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\w.+/=-]*\d[\w.+/=-]*").expect("the pattern is fixed"));
    let distance = |found: &Captures<'_>| {
        let second = match found.get(1) {
            Some(time) => {
                let zone = found.get(2).map_or("Z", |zone| zone.as_str());
                format!("{}{zone}", time.as_str())
                    .parse()
                    .ok()
                    .map(Timestamp::as_second)
            }
            None => found[3].parse().ok(),
        };
        match second.map(|second| second - now.as_second()) {
            Some(distance) if level > Level::Nothing || distance.abs() < NOW_SECONDS => {
                format!("{HIDDEN}{}m", (distance + NOW_SECONDS - 2).div_euclid(60))
            }
            _ => found[0].to_owned(),
        }
    };
    match level {
        Level::Nothing | Level::Times if value.len() < 10 => value.into(),
        Level::Nothing | Level::Times => TIME.replace_all(value, distance).into(),
        Level::Digits => format!("{HIDDEN}{}", WORD_WITH_DIGIT.replace_all(value, "#")),
        Level::All => HIDDEN.into(),
    }
}
