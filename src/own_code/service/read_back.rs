//! A service's own data, by the user's query or URL.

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
use crate::script::{Rows, Sql};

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
    let workload = &setup.workload;
    let mut sums = HashMap::<(String, String), i64>::new();
    let mut rows = Rows::keeping(usize::MAX);
    let query = Sql::verbatim(query, workload.syntax());
    store
        .snapshot(setup)
        .await?
        .select(&query, &mut rows)
        .await?;
    for row in rows.kept {
        let row = Vec::from_iter(row.iter().map(ToString::to_string));
        let (table, key, value) = match (&row[..], workload.table.len()) {
            ([key, value], 0 | 1) => (workload.hottest_table().0, key, value),
            ([table, key, value], 1..) => (table.trim(), key, value),
            (_, 0 | 1) => return Err(Error::Input("it must select two columns: a key, and its value".into())),
            _ => return Err(Error::Input("it must select three columns: a table's name, a key, and its value; join the tables with UNION ALL".into())),
        };
        let sum = sums.entry((table.into(), key.clone())).or_default();
        *sum = sum.saturating_add(whole_number(value)?);
    }
    let keys = workload.tables().flat_map(|(name, keys)| {
        (0..keys.count).map(move |key| (name.into(), key_text(keys, key).into()))
    });
    Ok(keys.map(|key| sums.get(&key).copied()).collect())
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
