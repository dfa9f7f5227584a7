//! Tries each kind of cure on a strategy's races, until one form of it ends them all.

use super::races::{Searcher, verdict};
use crate::model::{Error, Halt};
use crate::planner::Point;
use crate::races::{Aim, Findings, Lead};
use crate::results::Survival;
use crate::results::race::{Change, Cure, Gap};
use crate::strategy::{Remedy, StrategyConfig};
use crate::workload::{Isolation, Override};

/// Each with its label. The last needs a database of its own.
const FOR_RACES: [(Remedy, &str); 5] = [
    (Remedy::RowLock, "row-lock"),
    (Remedy::NamedLock, NAMED_LOCK),
    (Remedy::Level(Isolation::RepeatableRead), "repeatable-read"),
    (Remedy::Level(Isolation::Serializable), "serializable"),
    (Remedy::UniqueIndex, "unique-index"),
];
const FOR_DEADLOCKS: [(Remedy, &str); 2] = [
    (Remedy::WeakerLock, "weaker-lock"),
    (Remedy::LockFirst, "lock-first"),
];
const NAMED_LOCK: &str = "named-lock";
const MOST_FORMS: usize = 16;

fn locks_a_row(change: &Change) -> bool {
    matches!(
        change,
        Change::LockRead { .. } | Change::LockParent { .. } | Change::LockReads { .. }
    )
}

impl Searcher<'_, '_> {
    pub(super) async fn find_cures(&mut self, strategy: &StrategyConfig, findings: &mut Findings) {
        let (remedies, leads) = match findings.leads[..] {
            _ if findings.report.broken_alone.is_some() => return,
            [] => (&FOR_DEADLOCKS[..], findings.deadlock_leads.clone()),
            _ => (&FOR_RACES[..], findings.leads.clone()),
        };
        let (tables, mut listed) = (self.tables().to_vec(), Vec::new());
        let subject = strategy.subject.steppable().expect("it was searched");
        let is_alone = self.runner.races.iter().all(|(_, entry)| {
            entry
                .search
                .as_ref()
                .is_none_or(|search| search.cures.is_empty())
        });
        let number = self.runner.races.len() + 1;
        let label_of = |name: &str| match is_alone {
            true => format!("cure-{name}"),
            false => format!("cure-{name}-{number}"),
        };
        for &(remedy, name) in remedies {
            let mut known = findings.report.cures.iter();
            if known.any(|cure| cure.label == label_of(name)) {
                continue;
            }
            // One change may end several races, so the others are taken up only as they show again.
            let is_first = |lead: &&Lead| remedy != Remedy::UniqueIndex || lead.duplicate.is_some();
            let first = leads
                .iter()
                .filter(is_first)
                .take(if findings.leads.is_empty() { 2 } else { 1 });
            let mut faults = Vec::from_iter(first.map(|lead| (lead.clone(), 0)));
            for _ in 0..MOST_FORMS {
                let candidate = subject.cure(strategy, remedy, &faults, &tables);
                let Some(candidate) =
                    candidate.filter(|candidate| !listed.contains(&candidate.strategy))
                else {
                    break;
                };
                // Where no row can be locked, the search for a row lock ends at a named one.
                let locks_no_row =
                    remedy == Remedy::RowLock && !candidate.changes.iter().any(locks_a_row);
                let label = label_of(if locks_no_row { NAMED_LOCK } else { name });
                findings.report.cures_tried += 1;
                let suspects = faults
                    .iter()
                    .map(|(lead, _)| lead)
                    .chain(&leads)
                    .map(|lead| lead.pairing.clone())
                    .collect();
                let aim = Aim::AnyRace {
                    suspects,
                    may_give_up: findings.gives_up_alone,
                };
                let cured = match self.try_cure(&label, &candidate.strategy, aim).await {
                    Ok(cured) => cured,
                    // The server refuses it as it is written.
                    Err(Halt::Failed(Error::Input(_))) => {
                        faults.iter_mut().for_each(|(_, failed)| *failed += 1);
                        continue;
                    }
                    Err(halt) => return self.runner.control.halt_for(&label, halt),
                };
                if let Some(lead) = cured.leads.first() {
                    let is_same = |known: &Lead| {
                        known.operation == lead.operation
                            && lead.site.text.starts_with(&*known.site.text)
                    };
                    match faults
                        .iter_mut()
                        .find(|(known, _)| is_same(known) && known.rival == lead.rival)
                    {
                        Some((_, failed)) => *failed += 1,
                        None => faults.push((lead.clone(), 0)),
                    }
                    continue;
                }
                let (report, ends_deadlock) = (&cured.report, findings.leads.is_empty());
                findings.report.cures_unfinished +=
                    u64::from(report.gaps.contains(&Gap::OutOfTime));
                let is_endless = cured.gives_up_alone && !findings.gives_up_alone;
                if verdict(report, &strategy.workload) == Survival::Survived
                    && !is_endless
                    && (report.deadlock.is_empty() || !ends_deadlock)
                {
                    let serde_json::Value::Object(fields) = serde_json::json!(candidate.strategy)
                    else {
                        unreachable!("a table is an object");
                    };
                    listed.push(candidate.strategy);
                    findings.report.cures.push(Cure {
                        label,
                        strategy: fields,
                        changes: candidate.changes,
                        schedules: report.schedules,
                        can_deadlock: !report.deadlock.is_empty(),
                        can_fail: !report.error.is_empty(),
                        ..Cure::default()
                    });
                }
                break;
            }
        }
    }

    async fn try_cure(
        &mut self,
        label: &str,
        fields: &toml::Table,
        aim: Aim,
    ) -> Result<Findings, Halt> {
        let mut source = self.runner.study.source.clone();
        source.only = vec![label.into()];
        let added = Override::new(
            &format!("strategy.{label}"),
            &toml::Value::from(fields.clone()).to_string(),
        );
        let point = Point::new(&source, &[added])?;
        self.search(&point.strategies[0], aim).await
    }
}
