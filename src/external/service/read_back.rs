//! A service's own data, by the user's query or URL.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::StatusCode;

use super::client::Caller;
use super::options::Service;
use super::request::RequestTemplate;
use super::template::key_text;
use crate::audit::{Audit, Auditor, Checker, Ledger, PendingWrites};
use crate::backend::{LONG_TIMEOUT, Setup, StoreKind, within};
use crate::model::{Error, Kind, Operation};
use crate::script::{RowSink, Sql, Value};
use crate::workload::Workload;

const REQUESTS_AT_ONCE: usize = 4;

/// The value of each key; none for one that the service does not have.
type KeyValues = Vec<Option<i64>>;

/// What one trial leaves for the next to allow for.
pub type Pending = Rc<RefCell<PendingWrites>>;

/// Holds the change of the service's values against what it acknowledged.
pub struct ReadBack {
    setup: Arc<Setup>,
    store: &'static dyn StoreKind,
    before: KeyValues,
    pending: Pending,
}

impl ReadBack {
    /// `store` is the workload's own, which a query is sent to.
    pub async fn new(
        setup: &Arc<Setup>,
        store: &'static dyn StoreKind,
        pending: Pending,
    ) -> Result<Self, Error> {
        Ok(Self {
            before: read_back(setup, store).await?,
            setup: setup.clone(),
            store,
            pending,
        })
    }
}

#[async_trait(?Send)]
impl Checker for ReadBack {
    async fn check(&self, ledger: &Ledger, _: Option<u64>) -> Result<Audit, Error> {
        let after = read_back(&self.setup, self.store).await?;
        let mut auditor = Auditor::new(ledger, false, None);
        auditor.allow_for(&self.pending.borrow());
        let (audit, left) =
            auditor.judge_service([&self.before, &after], self.setup.workload.largest_amount());
        self.pending.replace(left);
        Ok(audit)
    }
}

async fn read_back(setup: &Arc<Setup>, store: &dyn StoreKind) -> Result<KeyValues, Error> {
    let options: Service = setup.spec.own.get();
    let values = if options.reads_back_by_url() {
        by_url(setup, &options).await
    } else {
        by_query(setup, &options, store).await
    };
    values.map_err(|error| error.context("read_back"))
}

fn whole_number(text: &str) -> Result<i64, Error> {
    let text = text.trim().trim_matches('"');
    // A DECIMAL column, or a SUM, may come with zeros after its point.
    let whole = text
        .split_once('.')
        .filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'));
    whole.map_or(text, |(whole, _)| whole).parse().map_err(|_| {
        let start: String = text
            .chars()
            .filter(|character| !character.is_control())
            .take(60)
            .collect();
        Error::Input(format!(
            "it gave `{start}`, where a key's value must be one whole number"
        ))
    })
}

async fn by_query(
    setup: &Setup,
    options: &Service,
    store: &dyn StoreKind,
) -> Result<KeyValues, Error> {
    let query = options.read_back.replace("{table}", &setup.names.table());
    let query = Sql::verbatim(query, setup.workload.syntax());
    let mut sums = Sums::new(&setup.workload);
    store
        .snapshot(setup)
        .await?
        .select(&query, &mut sums)
        .await?;
    sums.failure.map_or(Ok(sums.values), Err)
}

/// Adds up the rows of each key as they arrive.
struct Sums<'a> {
    workload: &'a Workload,
    tables: HashMap<&'a str, ReadTable<'a>>,
    values: KeyValues,
    failure: Option<Error>,
}

struct ReadTable<'a> {
    first: usize,
    count: usize,
    /// The numbers of a trace's keys, by their text. Other keys are their numbers.
    traced: Option<HashMap<Cow<'a, str>, usize>>,
}

impl<'a> Sums<'a> {
    fn new(workload: &'a Workload) -> Self {
        let tables = workload.tables().scan(0, |next, (name, keys)| {
            let count = keys.count as usize;
            let first = std::mem::replace(next, *next + count);
            let texts = || {
                (0..keys.count)
                    .map(|key| key_text(keys, key))
                    .zip(0..)
                    .collect()
            };
            let traced = keys.trace.is_some().then(texts);
            Some((
                name,
                ReadTable {
                    first,
                    count,
                    traced,
                },
            ))
        });
        Self {
            workload,
            tables: tables.collect(),
            values: vec![None; workload.key_count() as usize],
            failure: None,
        }
    }

    fn place(&self, table: &str, key: &str) -> Option<usize> {
        let table = self.tables.get(table)?;
        let number = match &table.traced {
            Some(numbers) => *numbers.get(key)?,
            None => key.parse().ok()?,
        };
        (number < table.count).then(|| table.first + number)
    }

    fn add(&mut self, row: &[String]) -> Result<(), Error> {
        const TWO: &str = "it must select two columns: a key, and its value";
        const THREE: &str = "it must select three columns: a table's name, a key, and its value; \
            join the tables with UNION ALL";
        let (table, key, value) = match (row, self.workload.table.len()) {
            ([key, value], 0 | 1) => (self.workload.hottest_table().0, key, value),
            ([table, key, value], 1..) => (table.trim(), key, value),
            (_, 0 | 1) => return Err(Error::Input(TWO.into())),
            _ => return Err(Error::Input(THREE.into())),
        };
        let value = whole_number(value)?;
        if let Some(place) = self.place(table, key) {
            let sum = self.values[place].get_or_insert(0);
            *sum = sum.saturating_add(value);
        }
        Ok(())
    }
}

impl RowSink for Sums<'_> {
    fn push(&mut self, row: Vec<Value>) {
        if self.failure.is_none() {
            self.failure = self
                .add(&Vec::from_iter(row.iter().map(Value::to_string)))
                .err();
        }
    }
}

async fn by_url(setup: &Arc<Setup>, options: &Service) -> Result<KeyValues, Error> {
    let caller = Caller::new(
        setup,
        &options.read_back,
        RequestTemplate::of_read_back(options),
    )?;
    let value_of = async |key| {
        let operation = Operation::new(Kind::Read, 0, &[key]);
        match within(LONG_TIMEOUT, caller.send(&operation)).await? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (StatusCode::OK, body) => whole_number(&String::from_utf8_lossy(&body)).map(Some),
            (status, _) => Err(Error::Server(format!("the service answered {status}"))),
        }
    };
    stream::iter(0..setup.workload.key_count())
        .map(&value_of)
        .buffered(REQUESTS_AT_ONCE)
        .try_collect()
        .await
}
