//! From rows as they were read to a trace: grouped, sorted by time, and numbered by frequency.

use std::cmp::Reverse;
use std::hash::Hasher;
use std::mem::take;

use hashbrown::HashTable;

use super::names::Texts;
use super::variables::Variable;
use super::{Entry, Trace, TraceRecord, spread};
use crate::model::Key;
use crate::workload::limits::{MAX_AMOUNT, MAX_KEYS_PER_OPERATION};

const NAMES_KEPT: usize = 20;

/// A list for each column. Each but `keys` is empty if the file has no such column.
#[derive(Default)]
pub struct Rows {
    pub keys: Vec<Key>,
    pub micros: Vec<i64>,
    pub amounts: Vec<i32>,
    pub counts: Vec<u32>,
    pub classes: Vec<u8>,
    /// A hash of each row's group. Among ten million groups, two share one in 3 of a million files.
    pub groups: Vec<u64>,
    /// These stay in the file's order, and `places` says where in it each row was.
    pub variables: Vec<Variable>,
    pub places: Vec<u32>,
}

/// Keeps the items at `places`, in that order.
fn select<T: Copy>(column: &mut Vec<T>, places: &[u32]) {
    if !column.is_empty() {
        *column = places.iter().map(|place| column[*place as usize]).collect();
    }
}

/// For each row, the first row of its group.
fn first_rows(groups: &[u64]) -> Vec<u32> {
    let mut firsts = Vec::with_capacity(groups.len());
    let hash = |row: &u32| groups[*row as usize];
    let mut known = HashTable::with_capacity(groups.chunk_by(u64::eq).count());
    for run in groups.chunk_by(u64::eq) {
        let entry = known.entry(run[0], |row| hash(row) == run[0], hash);
        let first = *entry.or_insert(firsts.len() as u32).get();
        firsts.extend(std::iter::repeat_n(first, run.len()));
    }
    firsts
}

impl Rows {
    /// `resolution` is in microseconds. If it is not given, the times show it.
    pub fn into_trace(mut self, texts: Texts, resolution: Option<i64>) -> Result<Trace, String> {
        let rows = self.keys.len();
        // Keys are numbered as they appear, so their numbers rise in a file that is sorted by key.
        let is_key_by_key = self.counts.iter().any(|count| *count > 1)
            || (self.groups.is_empty() && self.keys.is_sorted());
        let mut firsts = first_rows(&take(&mut self.groups));
        self.sort(&mut firsts);
        let row_ends = self.merge_groups(firsts, &texts)?;
        let ends = self.counts.iter().scan(0, |sum, count| {
            *sum += u64::from(*count);
            Some(*sum)
        });
        let operation_ends: Vec<_> = ends.collect();
        let operations = operation_ends.last().copied();
        let operations = operations.unwrap_or(self.micros.len() as u64);
        let resolution = resolution
            .filter(|_| !self.micros.is_empty())
            .unwrap_or_else(|| spread::resolution(&self.micros, operations));
        let first = self.micros.first().copied().unwrap_or(0);
        self.micros
            .iter_mut()
            .for_each(|time| *time = time.saturating_sub(first));
        let amounts = || self.amounts.iter().copied().map(i64::from);
        let mut trace = Trace {
            operation_ends,
            resolution,
            shuffles: resolution > 0 && is_key_by_key,
            amount_bounds: amounts().min().zip(amounts().max()).map(Into::into),
            period: period(&self.micros)?,
            keys: self.keys,
            amounts: self.amounts,
            classes: self.classes,
            micros: self.micros,
            variables: self.variables,
            first_rows: self.places,
            row_ends,
            ..Trace::default()
        };
        let frequencies = trace.number_by_frequency(&texts);
        trace.record = trace.describe(rows, &frequencies);
        Ok(trace)
    }

    /// Orders the rows by time, with each group together at the time of its earliest row.
    fn sort(&mut self, firsts: &mut Vec<u32>) {
        for (row, first) in firsts.iter().enumerate().take(self.micros.len()) {
            self.micros[*first as usize] = self.micros[*first as usize].min(self.micros[row]);
        }
        for (row, first) in firsts.iter().enumerate().take(self.micros.len()) {
            self.micros[row] = self.micros[*first as usize];
        }
        let rank = |row: u32| {
            let time = self.micros.get(row as usize).copied().unwrap_or(0);
            (time, firsts.get(row as usize).copied().unwrap_or(row), row)
        };
        let ranks = (0..self.keys.len() as u32).map(rank);
        if ranks.clone().is_sorted() {
            return;
        }
        let mut ranks: Vec<_> = ranks.collect();
        ranks.sort_unstable();
        let mut order: Vec<_> = ranks.into_iter().map(|(.., row)| row).collect();
        order.shrink_to_fit();
        select(&mut self.keys, &order);
        select(&mut self.micros, &order);
        select(&mut self.amounts, &order);
        select(&mut self.counts, &order);
        select(&mut self.classes, &order);
        select(&mut self.places, &order);
        select(firsts, &order);
    }

    /// Leaves each group one row for each key, and one time, count and class. Returns where each ends.
    fn merge_groups(&mut self, firsts: Vec<u32>, texts: &Texts) -> Result<Vec<u32>, String> {
        let mut ends = Vec::new();
        let (mut row, mut kept) = (0, 0);
        for group in firsts.chunk_by(u32::eq) {
            let start = kept;
            let name = self.keys[row];
            let refuse = |why: String| {
                let name = String::from_utf8_lossy(texts.get(name));
                Err(format!(
                    "the group that begins with the key `{name:.40}` {why}"
                ))
            };
            if self
                .counts
                .get(row..row + group.len())
                .is_some_and(|counts| counts.iter().any(|count| *count != counts[0]))
            {
                return refuse(
                    "has rows with different counts; give them one, or remove count_column".into(),
                );
            }
            self.move_entry(row, ends.len());
            for row in row..row + group.len() {
                let Some(place) = self.merge_row(row, start..kept) else {
                    return refuse(format!(
                        "has an amount of over {MAX_AMOUNT} in all; count in a larger unit"
                    ));
                };
                kept = kept.max(place + 1);
                if kept - start > MAX_KEYS_PER_OPERATION as usize {
                    return refuse(format!(
                        "has over {MAX_KEYS_PER_OPERATION} keys, which is the limit; remove it, or choose another group_column"
                    ));
                }
            }
            row += group.len();
            ends.push(kept as u32);
        }
        if !ends.is_empty() {
            self.keys.truncate(kept);
            self.amounts.truncate(kept);
            self.micros.truncate(ends.len());
            self.counts.truncate(ends.len());
            self.classes.truncate(ends.len());
            self.places.truncate(ends.len());
        }
        Ok(ends)
    }

    fn move_entry(&mut self, from: usize, to: usize) {
        fn copy<T: Copy>(column: &mut [T], from: usize, to: usize) {
            if !column.is_empty() {
                column[to] = column[from];
            }
        }
        copy(&mut self.micros, from, to);
        copy(&mut self.counts, from, to);
        copy(&mut self.classes, from, to);
        copy(&mut self.places, from, to);
    }

    /// Adds `row` to the one of `group` that has its key, or else puts it after them. Returns where
    /// it went; none if the amounts add up to too much.
    fn merge_row(&mut self, row: usize, group: std::ops::Range<usize>) -> Option<usize> {
        let key = self.keys[row];
        let twin = group.clone().find(|earlier| self.keys[*earlier] == key);
        let place = twin.unwrap_or(group.end);
        self.keys[place] = key;
        if !self.amounts.is_empty() {
            let sum = self.amounts[row] + twin.map_or(0, |twin| self.amounts[twin]);
            self.amounts[place] = Some(sum).filter(|sum| i64::from(sum.abs()) <= MAX_AMOUNT)?;
        }
        Some(place)
    }
}

/// One mean gap lies between the last row and the first of the next round.
fn period(micros: &[i64]) -> Result<f64, String> {
    let gaps = micros.windows(2).filter(|pair| pair[0] != pair[1]).count();
    match micros.last() {
        None => Ok(0.0),
        Some(_) if gaps == 0 => Err("all rows have the same time; export the times with their seconds, or remove time_column".into()),
        Some(last) => Ok(*last as f64 * (gaps + 1) as f64 / gaps as f64),
    }
}

impl Trace {
    /// Renumbers the keys, ties by first appearance. Returns how many operations take each hottest one.
    fn number_by_frequency(&mut self, texts: &Texts) -> Vec<u64> {
        let mut frequency = vec![0_u64; texts.count()];
        let mut order = Vec::with_capacity(texts.count());
        for place in 0..self.entry_count() {
            let operations = self.operations_before(place + 1) - self.operations_before(place);
            let rows = Entry { trace: self, place }.row_range();
            self.widest = self.widest.max(rows.len() as u32);
            for &key in &self.keys[rows] {
                order.extend((frequency[key as usize] == 0).then_some(key));
                frequency[key as usize] += operations;
            }
        }
        order.sort_by_key(|key| Reverse(frequency[*key as usize]));
        let mut rank = vec![0; order.len()];
        for key in &order {
            rank[*key as usize] = self.texts.push(texts.get(*key));
        }
        self.keys
            .iter_mut()
            .for_each(|key| *key = rank[*key as usize]);
        order
            .iter()
            .take(NAMES_KEPT)
            .map(|key| frequency[*key as usize])
            .collect()
    }

    fn describe(&self, rows: usize, frequencies: &[u64]) -> TraceRecord {
        let mut digest = fnv::FnvHasher::default();
        let parts = self
            .keys
            .iter()
            .copied()
            .map(i64::from)
            .chain(self.micros.iter().copied())
            .chain(self.amounts.iter().copied().map(i64::from))
            .chain(self.row_ends.iter().copied().map(i64::from))
            .chain(self.operation_ends.iter().map(|end| *end as i64))
            .chain(self.classes.iter().copied().map(i64::from));
        parts.for_each(|part| digest.write(&part.to_le_bytes()));
        let mut variables = Vec::from_iter(&self.variables);
        variables.sort_by_key(|it| &it.name);
        for variable in variables {
            variable.hash(&self.first_rows, &mut digest);
        }
        let operations = self.operations_before(self.entry_count());
        let shares: Vec<_> = frequencies
            .iter()
            .map(|count| *count as f64 / operations as f64)
            .collect();
        let last_tick = self.micros.len().checked_sub(1).map(|last| self.tick(last));
        TraceRecord {
            rows,
            digest: format!("{:016x}", digest.finish()),
            hottest_keys: (0..shares.len() as Key)
                .map(|key| self.text(key).into())
                .collect(),
            operations,
            keys: self.texts.count() as u32,
            hottest_share: shares[0],
            hottest_shares: shares,
            span_s: last_tick.map(|tick| (tick.start + tick.width) / 1e6),
            resolution_s: (self.resolution > 0).then(|| self.resolution as f64 / 1e6),
            ..TraceRecord::default()
        }
    }
}
