//! Gives a workload its trace, with the count of keys and the rate that follow from it.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::Trace;
use super::read::{Choice, Wanted, read};
use crate::model::{Error, Kind, Locked, seconds};
use crate::workload::keys::field_of;
use crate::workload::limits::MAX_OPERATIONS;
use crate::workload::{Distribution, Keys, Load, Problem, Workload, ensure};

type Loaded = Vec<(Wanted, Arc<Trace>)>;

/// Reads each trace once, however many points a sweep has.
#[derive(Debug, Clone, Default)]
pub struct Traces(Arc<Mutex<Loaded>>);

impl Traces {
    pub fn attach(&self, workload: &mut Workload, folder: &Path) -> Result<(), Problem> {
        let tables: Vec<_> = workload
            .tables()
            .map(|(name, keys)| (name.to_owned(), keys.clone()))
            .collect();
        for (place, (name, mut keys)) in tables.into_iter().enumerate() {
            let field = |field| field_of(&name, field);
            let is_timed = keys.distribution == Distribution::Trace && keys.time_column.is_some();
            let cure = format!(
                "it scales a trace's own times; add {}, or set load.rate",
                field("time_column").join(".")
            );
            ensure(is_timed || keys.speed.is_none(), &field("speed"), cure)?;
            if keys.distribution != Distribution::Trace {
                continue;
            }
            let blame = field("distribution");
            ensure(
                workload.job_period().is_none(),
                &blame,
                "a job has one key, and replays no trace; remove this",
            )?;
            ensure(
                workload.trace().is_none(),
                &blame,
                "only one table can replay a trace; give this one another distribution",
            )?;
            let (file, key) = keys.file.as_ref().zip(keys.column.clone()).ok_or_else(|| {
                Problem::at(&blame, "a trace needs its file and column, like file = \"orders.csv\" and column = \"sku\"")
            })?;
            ensure(
                keys.entry_start.is_none() || keys.pattern.is_some(),
                &field("entry_start"),
                "it splits a log into entries for a pattern; add pattern, or remove this",
            )?;
            ensure(
                keys.skip_unmatched != Some(true) || keys.operation_column.is_some(),
                &field("skip_unmatched"),
                "it passes over values of an operation_column; add that, or remove this",
            )?;
            let wanted = Wanted {
                path: folder.join(file),
                pattern: keys.pattern.clone(),
                entry_start: keys.entry_start.clone(),
                key,
                time: keys.time_column.clone(),
                group: keys.group_column.clone(),
                amount: keys.amount_column.clone(),
                count: keys.count_column.clone(),
                operation: keys.operation_column.clone(),
                choices: choices(workload, place)?,
                skip_unmatched: keys.skip_unmatched == Some(true),
                resolution: keys.resolution.map(|span| (span.0 / 1_000) as i64),
                variables: workload
                    .compiled
                    .open_to_trace(keys.amount_column.is_some()),
            };
            let trace = self
                .get(wanted)
                .map_err(|error| Problem::at(&field("file"), error.to_string()))?;
            keys.count = trace.record.keys;
            if is_timed {
                set_rate(&name, &mut keys, &trace, &mut workload.load)?;
            }
            Arc::make_mut(&mut workload.compiled).replay(&trace);
            keys.trace = Some(trace);
            *workload.tables_mut().nth(place).expect("it was listed") = keys;
        }
        Ok(())
    }

    fn get(&self, wanted: Wanted) -> Result<Arc<Trace>, Error> {
        let mut all = self.0.locked();
        if let Some((_, trace)) = all.iter().find(|(known, _)| *known == wanted) {
            return Ok(trace.clone());
        }
        let trace = Arc::new(read(&wanted)?);
        all.push((wanted, trace.clone()));
        Ok(trace)
    }
}

/// The values of an `operation_column` that pick each operation which can replay that table.
fn choices(workload: &Workload, table: usize) -> Result<Vec<Choice>, Problem> {
    let mut choices: Vec<Choice> = Vec::new();
    for (class, (name, operation)) in workload.operation.iter().take(MAX_OPERATIONS).enumerate() {
        let steps = operation.steps();
        let step = steps.iter().find(|step| workload.table_of(step).0 == table);
        let Some(step) = step.filter(|_| operation.rate.is_none()) else {
            continue;
        };
        let path = ["operation", name, "matches"];
        for value in &operation.matches {
            let rival = workload.operation.iter().find(|(other, rival)| {
                *other != name
                    && rival
                        .matches
                        .iter()
                        .chain([*other])
                        .any(|theirs| theirs.eq_ignore_ascii_case(value))
            });
            if let Some((other, _)) = rival {
                return Err(Problem::at(
                    &path,
                    format!("`{value}` picks {other} too; leave it to one of them"),
                ));
            }
        }
        choices.extend(
            [name]
                .into_iter()
                .chain(&operation.matches)
                .map(|value| Choice {
                    value: value.clone(),
                    class: class as u8,
                    is_read: step.kind == Kind::Read,
                }),
        );
    }
    Ok(choices)
}

fn set_rate(table: &str, keys: &mut Keys, trace: &Trace, load: &mut Load) -> Result<(), Problem> {
    let blame = field_of(table, "speed");
    let is_paced = load.rate.is_some()
        || load.think.is_some()
        || load.scale.is_some()
        || !load.stage.is_empty();
    let cure = format!(
        "it sets the arrivals; remove load.rate, load.think, load.scale and any stage, and scale them with {}",
        blame.join(".")
    );
    ensure(!is_paced, &field_of(table, "time_column"), cure)?;
    let speed = *keys.speed.get_or_insert(1.0);
    ensure(
        speed > 0.0 && speed.is_finite(),
        &blame,
        "must be more than zero, like 2 for twice as fast",
    )?;
    let arrivals = trace.arrivals_before(load.trial_length(), speed)
        - trace.arrivals_before(load.warmup.0, speed);
    ensure(
        arrivals > 0.0,
        &blame,
        "no row falls into the measured window; raise this, or load.duration",
    )?;
    load.rate = Some(arrivals / seconds(load.duration.0));
    Ok(())
}
