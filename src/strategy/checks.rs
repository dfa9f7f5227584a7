//! Holds the data against the user's own rules: the workload's checks, and its scripts' assertions.

use std::sync::Arc;

use async_trait::async_trait;

use crate::audit::{Audit, AuditStatus, CheckResult, Checker, Coverage, Ledger, RuleLedger, Total};
use crate::backend::sandbox::Sandbox;
use crate::backend::{Setup, Snapshot, StoreKind};
use crate::model::{Error, private_message};
use crate::races::Rules;
use crate::results::figures::counted;
use crate::script::{Exact, Rows, Sql, Token, Value};
use crate::workload::{Check, Statements};

const ROWS_SHOWN: usize = 5;
const LONGEST_VALUE: usize = 200;

pub struct Checks {
    store: &'static dyn StoreKind,
    setup: Arc<Setup>,
    /// Each total before the load; 0 for a check of the other kind.
    before: Vec<Exact>,
}

impl Checks {
    /// Refuses a check that is wrong, or that the fresh data breaks already.
    pub async fn new(store: &'static dyn StoreKind, setup: &Arc<Setup>) -> Result<Self, Error> {
        let mut checks = Self {
            store,
            setup: setup.clone(),
            before: Vec::new(),
        };
        let mut snapshot = store.snapshot(setup).await?;
        for check in &setup.workload.compiled.checks {
            let (count, rows) = checks.select(&mut *snapshot, check).await?;
            if let (None, Some(first)) = (&check.changes, rows.kept.first()) {
                let first = private_message(&Vec::from_iter(first.iter().map(shown)).join(", "));
                return Err(Error::Input(format!(
                    "check.{}: it fails before any load, with {} such as ({first}); mend the query or the data",
                    check.name,
                    counted(count, "row")
                )));
            }
            let total = check
                .changes
                .as_ref()
                .map(|_| total_of(check, count, &rows));
            checks.before.push(total.transpose()?.unwrap_or_default());
        }
        Ok(checks)
    }

    async fn select(
        &self,
        snapshot: &mut dyn Snapshot,
        check: &Check,
    ) -> Result<(u64, Rows), Error> {
        let compiled = &self.setup.workload.compiled;
        let mut values = Vec::new();
        check
            .query
            .bind(&compiled.initial, &compiled.names, &mut values)
            .map_err(Error::Input)?;
        let text = check
            .query
            .with_literals(&values)
            .replace(Statements::TABLE, &self.setup.names.table());
        // The last row that is kept is overwritten by each later one.
        let mut rows = Rows::keeping(ROWS_SHOWN + 1);
        let count = snapshot
            .select(&Sql::verbatim(text, check.query.syntax), &mut rows)
            .await;
        rows.kept.truncate(ROWS_SHOWN);
        Ok((
            count.map_err(|error| error.context(format!("check.{}", check.name)))?,
            rows,
        ))
    }

    /// A number is saved only if the catalogue shows that its column is a key, or one that is used.
    async fn marked(
        &self,
        snapshot: &mut dyn Snapshot,
        check: &Check,
        rows: &Rows,
    ) -> Result<Vec<Vec<String>>, Error> {
        if rows.kept.is_empty() {
            return Ok(Vec::new());
        }
        let (workload, words) = (&self.setup.workload, check.query.words());
        let mut columns = snapshot.columns().await?;
        columns.retain(|column| check.query.effects.mentions(&column.table));
        let is_used = |name: &String| {
            let name = name.to_lowercase();
            let is_alias =
                |pair: &[Token<'_>]| pair[0].is("AS") && pair[1].name().as_ref() == Some(&name);
            let meant = Vec::from_iter(columns.iter().filter(|column| column.name == name));
            !meant.is_empty()
                && !words.windows(2).any(is_alias)
                && (meant.iter())
                    .all(|column| column.is_in_key || workload.compiled.uses(&column.table, &name))
        };
        let used = Vec::from_iter(rows.columns.iter().map(is_used));
        let mark =
            |(value, is_used): (&Value, &bool)| workload.marked(value, &shown(value), *is_used);
        Ok(rows
            .kept
            .iter()
            .map(|row| row.iter().zip(&used).map(mark).collect())
            .collect())
    }

    pub async fn judge(
        &self,
        snapshot: &mut dyn Snapshot,
        rules: &RuleLedger,
    ) -> Result<Audit, Error> {
        let mut audit = Audit::default();
        for (place, check) in self.setup.workload.compiled.checks.iter().enumerate() {
            let (count, rows) = self.select(snapshot, check).await?;
            let result = match check.changes {
                Some(_) => {
                    let total = rules.totals.get(place).cloned().unwrap_or_default();
                    let mut result =
                        judge_total(self.before[place], total, total_of(check, count, &rows)?);
                    if let Some(share) = rules
                        .too_uncertain()
                        .filter(|_| result.verdict == AuditStatus::Valid && result.range.is_some())
                    {
                        result.verdict = AuditStatus::Unknown;
                        result.note = Some(format!(
                            "{:.0}% of the operations may or may not have written, so almost any total would pass",
                            100.0 * share
                        ));
                    }
                    result
                }
                None => CheckResult {
                    verdict: verdict(count == 0),
                    row_count: Some(count),
                    rows: self.marked(snapshot, check, &rows).await?,
                    columns: rows.columns,
                    ..CheckResult::default()
                },
            };
            audit.checks.insert(check.name.clone(), result);
        }
        let has_checked = audit
            .checks
            .values()
            .any(|it| matches!(it.verdict, AuditStatus::Valid | AuditStatus::Violated));
        audit.conclude(has_checked.then_some(Coverage::Checks), Vec::new());
        Ok(audit)
    }
}

fn verdict(holds: bool) -> AuditStatus {
    if holds {
        AuditStatus::Valid
    } else {
        AuditStatus::Violated
    }
}

fn shown(value: &Value) -> String {
    let text = value.to_string().replace(char::is_control, " ");
    format!("{text:.LONGEST_VALUE$}")
}

fn total_of(check: &Check, count: u64, rows: &Rows) -> Result<Exact, Error> {
    let total = match (count, rows.kept.concat().as_slice()) {
        // The sum of no rows.
        (1, [Value::Null]) => Some(Exact::default()),
        (1, [value]) => Exact::of(value),
        _ => None,
    };
    total.ok_or_else(|| {
        Error::Input(format!(
            "check.{}.total: it must select one number, like SELECT sum(…) FROM …",
            check.name
        ))
    })
}

fn judge_total(before: Exact, total: Total, found: Exact) -> CheckResult {
    if total.obstacle.is_some() {
        return CheckResult {
            note: total.obstacle,
            ..CheckResult::default()
        };
    }
    let expected = before + total.committed;
    let [low, high] = total.unknown.map(|change| expected + change);
    CheckResult {
        verdict: verdict((low..=high).contains(&found)),
        expected: Some(expected.to_json()),
        found: Some(found.to_json()),
        range: (low < high).then(|| [low, high].map(Exact::to_json)),
        ..CheckResult::default()
    }
}

#[async_trait(?Send)]
impl Checker for Checks {
    async fn check(&self, ledger: &Ledger, _: Option<u64>) -> Result<Audit, Error> {
        let rules = ledger.rules().clone();
        self.judge(&mut *self.store.snapshot(&self.setup).await?, &rules)
            .await
    }
}

pub struct Assertions;

#[async_trait(?Send)]
impl Checker for Assertions {
    async fn check(&self, ledger: &Ledger, _: Option<u64>) -> Result<Audit, Error> {
        let rules = ledger.rules();
        let mut audit = Audit {
            assertions: rules.broken.clone(),
            ..Audit::default()
        };
        audit.conclude(
            rules.has_asserted.then_some(Coverage::Assertions),
            Vec::new(),
        );
        Ok(audit)
    }
}

#[async_trait(?Send)]
impl Rules for Checks {
    async fn audit(&self, data: &mut dyn Sandbox, ledger: &RuleLedger) -> Result<Audit, Error> {
        self.judge(data.snapshot(), ledger).await
    }
}
