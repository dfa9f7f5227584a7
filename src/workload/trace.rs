//! Keys, and perhaps their times, replayed from an export.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::{BuildHasher, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hashbrown::{DefaultHashBuilder, HashTable};
use serde::{Deserialize, Serialize};

use super::check::MAX_KEYS;
use super::{Distribution, Problem, Workload, ensure};
use crate::import::{TableReader, Times};
use crate::model::{Error, Key, Nanos, seconds};

const MAX_ROWS: usize = 100_000_000;
const MAX_KEY_BYTES: usize = 1_024;
const NAMES_KEPT: Key = 20;

#[derive(Debug, PartialEq)]
pub struct Trace {
    /// Each row's key, in order of time if there are times. The most frequent key is 0.
    keys: Vec<Key>,
    /// Each row's microseconds after the first; empty without a time column.
    micros: Vec<i64>,
    /// The microseconds after which it starts again.
    period: f64,
    count: Key,
    /// The text of each key.
    texts: Texts,
    pub record: TraceRecord,
}

/// What a result keeps of a trace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceRecord {
    pub rows: usize,
    /// A hash that is equal for two files that replay alike.
    pub digest: String,
    /// The text of keys 0, 1 and so on.
    pub hottest_keys: Vec<String>,
}

/// Texts by number, with no allocation for each.
#[derive(Debug, Default, PartialEq)]
struct Texts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Texts {
    fn get(&self, number: Key) -> &[u8] {
        let start = number
            .checked_sub(1)
            .map_or(0, |previous| self.ends[previous as usize]);
        &self.bytes[start..self.ends[number as usize]]
    }

    fn push(&mut self, text: &[u8]) -> Key {
        self.bytes.extend(text);
        self.ends.push(self.bytes.len());
        self.ends.len() as Key - 1
    }
}

/// Numbers texts in order of appearance, keeping each once.
#[derive(Default)]
struct Names {
    texts: Texts,
    /// Each with 32 bits of its hash, so that growing the table reads no text.
    numbers: HashTable<(Key, u32)>,
    hasher: DefaultHashBuilder,
}

impl Names {
    fn number(&mut self, text: &[u8]) -> Key {
        let hash = self.hasher.hash_one(text) as u32;
        let widened = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let found = self.numbers.find(widened(hash), |&(number, known)| {
            known == hash && self.texts.get(number) == text
        });
        found.map(|(number, _)| *number).unwrap_or_else(|| {
            let number = self.texts.push(text);
            self.numbers
                .insert_unique(widened(hash), (number, hash), |(_, hash)| widened(*hash));
            number
        })
    }
}

impl Trace {
    fn load(
        Wanted {
            path,
            column,
            time_column,
        }: &Wanted,
    ) -> Result<Self, Error> {
        let Some(time_column) = time_column else {
            return Self::read(path, TableReader::open(path, &[&[column]])?, None);
        };
        let read = |day_first| {
            let table = TableReader::open(path, &[&[column], &[time_column]])?;
            let mut times = Times::new(table.heading(1), day_first);
            Ok::<_, Error>((Self::read(path, table, Some(&mut times)), times.met_slashes))
        };
        let (day_first, met_slashes) = read(true)?;
        if !met_slashes {
            return day_first;
        }
        match (day_first, read(false)?.0) {
            (Ok(one), Ok(other)) if one != other => Err(Error::Input(format!(
                "the dates in {} could be day/month or month/day; export them like 2026-03-31 \
                 14:05:09",
                path.display()
            ))),
            (one, other) => one.or(other),
        }
    }

    fn read(
        path: &Path,
        mut table: TableReader,
        mut times: Option<&mut Times>,
    ) -> Result<Self, Error> {
        let mut names = Names::default();
        let mut keys = Vec::new();
        let mut micros = Vec::new();
        while table.advance()? {
            let key = table.cell(0);
            if key.is_empty() {
                return Err(table.complain(&format!(
                    "the row has no `{}`; fill it in, or remove the row",
                    table.heading(0)
                )));
            }
            if key.len() > MAX_KEY_BYTES || key.contains(&b'\n') {
                let limit = format!(
                    "a key is one line of at most {MAX_KEY_BYTES} bytes; is a quote left open \
                     above?"
                );
                return Err(table.complain(&limit));
            }
            keys.push(names.number(key));
            if keys.len() > MAX_ROWS || names.texts.ends.len() > MAX_KEYS as usize {
                return Err(table.complain(&format!(
                    "the limit is {MAX_ROWS} rows with {MAX_KEYS} keys; export fewer"
                )));
            }
            if let Some(times) = &mut times {
                micros.push(
                    times
                        .read(&String::from_utf8_lossy(table.cell(1)))
                        .map_err(|why| table.complain(&why))?,
                );
            }
        }
        if keys.is_empty() {
            return Err(Error::Input(format!(
                "{} has no row below its header",
                path.display()
            )));
        }
        if !micros.is_sorted() {
            let mut rows: Vec<_> = micros.into_iter().zip(keys).collect();
            rows.sort_by_key(|(time, _)| *time);
            (micros, keys) = rows.into_iter().unzip();
        }
        let mut texts = Texts::default();
        for name in number_by_frequency(&mut keys, names.texts.ends.len()) {
            texts.push(names.texts.get(name));
        }
        let count = texts.ends.len() as Key;
        let first = micros.first().copied().unwrap_or(0);
        micros
            .iter_mut()
            .for_each(|time| *time = time.saturating_sub(first));
        let gaps = micros.windows(2).filter(|pair| pair[0] != pair[1]).count();
        if gaps == 0 && !micros.is_empty() {
            let cure = "export the times with their seconds, or remove keys.time_column";
            return Err(Error::Input(format!(
                "all rows of {} have the same time; {cure}",
                path.display()
            )));
        }
        let mut digest = fnv::FnvHasher::default();
        keys.iter()
            .map(|key| i64::from(*key))
            .chain(micros.iter().copied())
            .for_each(|part| digest.write(&part.to_le_bytes()));
        let record = TraceRecord {
            rows: keys.len(),
            digest: format!("{:016x}", digest.finish()),
            hottest_keys: (0..count.min(NAMES_KEPT))
                .map(|key| String::from_utf8_lossy(texts.get(key)).into())
                .collect(),
        };
        // One mean gap lies between the last row and the first of the next round.
        let period = micros
            .last()
            .map_or(0.0, |last| *last as f64 * (gaps + 1) as f64 / gaps as f64);
        Ok(Self {
            keys,
            micros,
            period,
            count,
            texts,
            record,
        })
    }

    /// The key as the export has it.
    pub fn text(&self, key: Key) -> Cow<'_, str> {
        String::from_utf8_lossy(self.texts.get(key))
    }

    /// The key of `row`. Past the last row the trace starts again.
    pub fn key(&self, row: u64) -> Key {
        self.keys[(row % self.keys.len() as u64) as usize]
    }

    /// When `row` arrives, from the start. The trace must have times.
    pub fn time(&self, row: u64, speed: f64) -> Nanos {
        let rows = self.micros.len() as u64;
        let micros = (row / rows) as f64 * self.period + self.micros[(row % rows) as usize] as f64;
        // Far past any trial, yet safe to add to.
        (micros * 1e3 / speed).round().min(1e18) as Nanos
    }

    fn rows_before(&self, time: Nanos, speed: f64) -> f64 {
        let micros = time as f64 / 1e3 * speed;
        let rounds = micros.div_euclid(self.period);
        let rest = micros.rem_euclid(self.period);
        rounds * self.micros.len() as f64
            + self.micros.partition_point(|row| (*row as f64) < rest) as f64
    }
}

/// Renumbers `keys`, ties by first appearance, and returns each one's old number.
fn number_by_frequency(keys: &mut [Key], count: usize) -> Vec<Key> {
    let mut frequency = vec![0_u32; count];
    let mut order = Vec::with_capacity(count);
    for &key in &*keys {
        order.extend((frequency[key as usize] == 0).then_some(key));
        frequency[key as usize] += 1;
    }
    order.sort_by_key(|key| Reverse(frequency[*key as usize]));
    let mut rank = frequency;
    (0..)
        .zip(&order)
        .for_each(|(place, key)| rank[*key as usize] = place);
    keys.iter_mut().for_each(|key| *key = rank[*key as usize]);

    order
}

#[derive(Debug, PartialEq)]
struct Wanted {
    path: PathBuf,
    column: String,
    time_column: Option<String>,
}

type Loaded = Vec<(Wanted, Arc<Trace>)>;

/// Reads each trace once, however many points a sweep has.
#[derive(Debug, Clone, Default)]
pub(super) struct Traces(Arc<Mutex<Loaded>>);

impl Traces {
    /// Gives `workload` its trace, with the count of keys and the rate that follow from it.
    pub fn attach(&self, workload: &mut Workload, folder: &Path) -> Result<(), Problem> {
        let is_job = workload.job_period().is_some();
        let keys = &mut workload.keys;
        let load = &mut workload.load;
        let untimed = keys.speed.is_some() && keys.time_column.is_none();
        ensure(
            !untimed,
            &["keys", "speed"],
            "it scales a trace's own times; add keys.time_column, or set load.rate",
        )?;
        if keys.distribution != Distribution::Trace {
            return Ok(());
        }
        let blame = ["keys", "distribution"];
        ensure(
            !is_job,
            &blame,
            "a job has one key, and replays no trace; remove this",
        )?;
        let (file, column) = keys.file.as_ref().zip(keys.column.clone()).ok_or_else(|| {
            Problem::at(
                &blame,
                "a trace needs its file and column, like file = \"orders.csv\" and column = \
                 \"sku\"",
            )
        })?;
        let wanted = Wanted {
            path: folder.join(file),
            column,
            time_column: keys.time_column.clone(),
        };
        let trace = self
            .get(wanted)
            .map_err(|error| Problem::at(&["keys", "file"], error.to_string()))?;
        keys.count = trace.count;
        if keys.time_column.is_some() {
            let paced = load.rate.is_some() || load.think.is_some();
            let cure = "it sets the arrivals; remove load.rate and load.think, and scale them \
                        with keys.speed";
            ensure(!paced, &["keys", "time_column"], cure)?;
            let (speed, blame) = (*keys.speed.get_or_insert(1.0), ["keys", "speed"]);
            ensure(
                speed > 0.0 && speed.is_finite(),
                &blame,
                "must be more than zero, like 2 for twice as fast",
            )?;
            let rows = trace.rows_before(load.warmup.0 + load.duration.0, speed)
                - trace.rows_before(load.warmup.0, speed);
            ensure(
                rows > 0.0,
                &blame,
                "no row falls into the measured window; raise this, or load.duration",
            )?;
            load.rate = Some(rows / seconds(load.duration.0));
        }
        keys.trace = Some(trace);
        Ok(())
    }

    fn get(&self, wanted: Wanted) -> Result<Arc<Trace>, Error> {
        let mut all = self.0.lock().expect("no holder panics");
        if let Some((_, trace)) = all.iter().find(|(known, _)| *known == wanted) {
            return Ok(trace.clone());
        }
        let trace = Arc::new(Trace::load(&wanted)?);
        all.push((wanted, trace.clone()));
        Ok(trace)
    }
}
