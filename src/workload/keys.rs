//! `[keys]`, or the `[table.*]` sections that stand in its place.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OperationStep, Share, Span, Trace, Workload};
use crate::import::Column;
use crate::model::{Key, KeySpace, KeyTable, Kind};

/// The keys, and how often each is drawn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Keys {
    pub count: u32,
    pub distribution: Distribution,
    /// How many of the first keys are hot. The default is 1%, and at least 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hot: Option<u32>,
    /// For `hotspot`: the share of draws that go to the hot keys.
    pub hot_share: Share,
    /// For `zipf`: the larger, the more skewed.
    pub exponent: f64,
    /// Each key's starting value. The default is 0, or 10^12 if an operation takes any away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial: Option<i64>,
    /// For `trace`: a CSV export or a log, relative to the workload file. It sets `count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// For `trace`: the column of keys, by its header or its number from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<Column>,
    /// For `trace`: a column of ISO or epoch times, at which the rows then arrive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_column: Option<Column>,
    /// For `trace`: rows with the same value in it are one operation, on all their keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_column: Option<Column>,
    /// For `trace`: the amount for the row's key. A negative debit gives back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount_column: Option<Column>,
    /// For `trace`: how many requests the row stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count_column: Option<Column>,
    /// For `trace`: picks the operation with that name, or with that value in its `matches`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation_column: Option<Column>,
    /// For `trace`: a regular expression for the lines of a log. Its named groups are the columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// With `pattern`: a regular expression for the first line of an entry. The pattern then sees whole entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry_start: Option<String>,
    /// With `operation_column`: pass over the rows that pick no operation. By default they are refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_unmatched: Option<bool>,
    /// With `time_column`: rows with the same time are spread over this long. By default the times show it; "0s" spreads none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolution: Option<Span>,
    /// With `time_column`: 2 replays the trace twice as fast. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
    #[serde(skip)]
    pub trace: Option<Arc<Trace>>,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            count: 10_000,
            distribution: Distribution::Uniform,
            hot: None,
            hot_share: Share(0.8),
            exponent: 0.99,
            initial: None,
            file: None,
            column: None,
            time_column: None,
            group_column: None,
            amount_column: None,
            count_column: None,
            operation_column: None,
            pattern: None,
            entry_start: None,
            skip_unmatched: None,
            resolution: None,
            speed: None,
            trace: None,
        }
    }
}

impl Keys {
    pub fn hot(&self) -> u32 {
        self.hot.unwrap_or((self.count / 100).max(1))
    }

    /// About the share of the draws that go to the first key.
    fn first_keys_share(&self) -> f64 {
        match self.distribution {
            Distribution::Uniform => 1.0 / f64::from(self.count),
            Distribution::Hotspot => self.hot_share.0 / f64::from(self.hot()),
            Distribution::Zipf => {
                let ranks = (1..=self.count.min(100_000)).map(f64::from);
                1.0 / ranks.map(|rank| rank.powf(-self.exponent)).sum::<f64>()
            }
            Distribution::Trace => self
                .trace
                .as_ref()
                .map_or(0.0, |trace| trace.record.hottest_share),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Distribution {
    Uniform,
    Hotspot,
    Zipf,
    Trace,
}

/// Where a field of the table called `name` stands in the file.
pub(super) fn field_of<'a>(name: &'a str, field: &'a str) -> Vec<&'a str> {
    match name {
        "" => vec!["keys", field],
        _ => vec!["table", name, field],
    }
}

impl Workload {
    /// Each table with its name, in the order of their keys. That of `[keys]` is empty.
    pub fn tables(&self) -> impl Iterator<Item = (&str, &Keys)> {
        let named = self.table.iter().map(|(name, keys)| (name.as_str(), keys));
        self.keys.iter().map(|keys| ("", keys)).chain(named)
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut Keys> {
        self.keys.iter_mut().chain(self.table.values_mut())
    }

    /// The table that holds key 0, which is the one that is written most often.
    pub fn hottest_table(&self) -> (&str, &Keys) {
        self.tables().next().expect("a workload has a table")
    }

    /// The dotted path of a field of that table.
    pub fn hottest_table_field(&self, field: &str) -> String {
        let is_bare =
            |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
        let name = self.hottest_table().0;
        let quoted = toml::Value::from(name).to_string();
        field_of(
            if name.chars().all(is_bare) {
                name
            } else {
                &quoted
            },
            field,
        )
        .join(".")
    }

    /// The place of the step's table, and its keys.
    pub fn table_of(&self, step: &OperationStep) -> (usize, &Keys) {
        let named = step
            .table
            .as_ref()
            .and_then(|name| self.table.get_full(name));
        named.map_or((0, self.hottest_table().1), |(place, _, keys)| {
            (place, keys)
        })
    }

    /// The table that `key` lies in, and its number there.
    pub fn locate(&self, mut key: Key) -> (&Keys, Key) {
        let mut tables = self.tables().map(|(_, keys)| keys);
        let keys = tables.find(|keys| key.checked_sub(keys.count).map(|rest| key = rest).is_none());
        (keys.expect("the key is in a table"), key)
    }

    pub fn key_count(&self) -> u32 {
        self.tables()
            .map(|(_, keys)| keys.count)
            .fold(0, u32::saturating_add)
    }

    /// At most one table replays a trace.
    pub fn trace(&self) -> Option<&Arc<Trace>> {
        self.tables().find_map(|(_, keys)| keys.trace.as_ref())
    }

    /// The speed of a trace that sets the arrivals by its own times.
    pub fn replay_speed(&self) -> Option<f64> {
        self.tables().find_map(|(_, keys)| keys.speed)
    }

    /// The lowest and the highest change that a write can make to a key of the table at `place`.
    fn changes(&self, place: usize) -> [i64; 2] {
        let mut all = vec![0];
        for operation in self.operation.values() {
            let replaying = self.replaying_step(operation);
            for (index, step) in operation.steps().iter().enumerate() {
                let trace = self.trace().filter(|_| replaying == Some(index));
                let amounts = trace
                    .and_then(|trace| trace.amounts())
                    .unwrap_or(step.amount().bounds());
                if self.table_of(step).0 == place {
                    all.extend(
                        amounts
                            .iter()
                            .flat_map(|amount| [0, 1].map(|key| step.kind.change(*amount, key))),
                    );
                }
            }
        }
        all.sort_unstable();
        [all[0], all[all.len() - 1]]
    }

    pub fn key_space(&self) -> KeySpace {
        let mut end = 0;
        let table = |(place, (name, keys)): (usize, (&str, &Keys))| {
            let [lowest, highest] = self.changes(place);
            end += keys.count;
            KeyTable {
                name: name.into(),
                keys: end - keys.count..end,
                hot: keys.hot(),
                initial: keys
                    .initial
                    .unwrap_or(if lowest < 0 { 1_000_000_000_000 } else { 0 }),
                largest_change: ((lowest == 0) != (highest == 0)).then_some(lowest + highest),
            }
        };
        KeySpace(self.tables().enumerate().map(table).collect())
    }

    /// In proportion to how often the first key of the table called `name` is written.
    fn heat(&self, name: &str) -> f64 {
        let in_mix = self
            .operation
            .values()
            .filter(|operation| operation.rate.is_none());
        let weights: f64 = in_mix.map(|operation| operation.weight).sum();
        let mix_rate = self.load.mix_rate().unwrap_or(1.0);
        let writes = self.operation.values().flat_map(|operation| {
            let rate = operation
                .rate
                .unwrap_or(mix_rate * operation.weight / weights);
            let steps = operation.steps().into_iter();
            steps
                .filter(|step| step.kind != Kind::Read && step.table.as_deref() == Some(name))
                .map(move |step| rate * f64::from(step.keys().bounds()[1]))
        });
        writes.sum::<f64>() * self.table[name].first_keys_share()
    }

    /// Writes out each table's defaults, and puts the hottest table first.
    pub(super) fn resolve_tables(&mut self) {
        if self.job_period().is_some() {
            self.tables_mut()
                .for_each(|keys| (keys.count, keys.hot) = (1, None));
        }
        let is_one_of_several = self.table.len() > 1;
        let space = self.key_space();
        for (keys, table) in self.tables_mut().zip(space.iter()) {
            let is_cold = is_one_of_several && keys.distribution == Distribution::Uniform;
            keys.hot.get_or_insert(if is_cold { 0 } else { table.hot });
            keys.initial = Some(table.initial);
        }
        let heat: indexmap::IndexMap<_, _> = self
            .table
            .keys()
            .map(|name| (name.clone(), self.heat(name)))
            .collect();
        self.table
            .sort_by(|one, _, other, _| heat[other].total_cmp(&heat[one]));
    }
}
