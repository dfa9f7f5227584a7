//! What a workload's operations must satisfy.

use std::fmt::Display;

use super::limits::{MAX_AMOUNT, MAX_KEYS_PER_OPERATION, MAX_OPERATIONS, check_name, within};
use super::{
    Count, Distribution, DrawnWork, OperationSpec, OperationStep, Problem, Span, Work, Workload,
    ensure, suggestion,
};
use crate::model::{Kind, MILLISECOND};

pub fn check_operations(workload: &Workload) -> Result<(), Problem> {
    let all = &workload.operation;
    ensure(
        !all.is_empty(),
        &["operation"],
        "there is no operation; add [operation.NAME] with kind = \"increment\", for example",
    )?;
    ensure(
        all.len() <= MAX_OPERATIONS,
        &["operation"],
        format!("the limit is {MAX_OPERATIONS} operations"),
    )?;
    for (name, operation) in all {
        check_operation(name, operation, workload)?;
    }
    let weights: f64 = all.values().map(|operation| operation.weight).sum();
    ensure(
        weights.is_finite(),
        &["operation"],
        "the weights are too large; scale them down",
    )?;
    ensure(
        workload.load.mix_rate().is_none()
            || all.values().any(|operation| operation.rate.is_none()),
        &["load"],
        "every operation has a rate of its own, so none is left for this one; remove one of them",
    )
}

fn check_operation(
    name: &str,
    operation: &OperationSpec,
    workload: &Workload,
) -> Result<(), Problem> {
    let field = |field| ["operation", name, field];
    check_name(name, &["operation", name])?;
    check_steps(name, operation, workload)?;
    ensure(
        operation.weight > 0.0,
        &field("weight"),
        "must be more than zero; remove an operation that is not wanted",
    )?;
    let has_zero_target = operation.slo.is_some_and(|slo| slo.p99 == Some(Span(0)));
    ensure(
        !has_zero_target,
        &["operation", name, "slo", "p99"],
        "must be more than zero, like \"50ms\"",
    )?;
    ensure(
        !operation.is_plain_read() || operation.kind() == Kind::Read,
        &field("guarded"),
        "only a read can go without the strategy; to write with no guard, add [strategy.none]",
    )?;
    ensure(
        operation.matches.is_empty()
            || workload
                .tables()
                .any(|(_, keys)| keys.operation_column.is_some()),
        &field("matches"),
        "it lists values of a trace's operation_column; add that, or remove this",
    )?;
    check_work(operation.work, &field("work"))?;
    check_work(operation.before.unwrap_or_default(), &field("before"))?;
    if operation.kind() == Kind::Job {
        return check_job(name, operation, workload);
    }
    ensure(
        operation.every.is_none(),
        &field("every"),
        "only a job has ticks; use load.rate to pace other operations",
    )?;
    check_own_rate(name, operation, workload)
}

fn check_own_rate(
    name: &str,
    operation: &OperationSpec,
    workload: &Workload,
) -> Result<(), Problem> {
    let field = |field| ["operation", name, field];
    let Some(rate) = operation.rate else {
        return Ok(());
    };
    within(rate, 0.001, workload.highest_rate(), &field("rate"))?;
    ensure(
        operation.weight == 1.0,
        &field("weight"),
        "an operation with a rate of its own is not in the mix; remove this",
    )?;
    let is_open = workload.load.mix_rate().is_some()
        || workload
            .operation
            .values()
            .all(|other| other.rate.is_some());
    ensure(
        is_open && workload.load.think.is_none(),
        &field("rate"),
        "a closed loop leaves no client free for it; set load.rate, or give it a weight instead",
    )
}

fn check_steps(name: &str, operation: &OperationSpec, workload: &Workload) -> Result<(), Problem> {
    let steps = ["operation", name, "steps"];
    let is_keyless = operation.is_own_code() && operation.steps().is_empty();
    if operation.steps.is_empty() && !is_keyless {
        let cure = "missing field `kind`; write one like kind = \"debit\", list its steps or its requests, or name a script";
        let own = operation
            .steps()
            .pop()
            .ok_or_else(|| Problem::at(&steps[..2], cure))?;
        check_step(&own, &steps[..2], workload)?;
    }
    for (place, step) in operation.steps.iter().enumerate() {
        let number = place.to_string();
        check_step(step, &[&steps[..], &[&number]].concat(), workload)?;
        ensure(
            step.kind != Kind::Job,
            &steps,
            "a job cannot be a step; write kind = \"job\" on the operation",
        )?;
    }
    for (field, is_given) in [
        ("kind", operation.kind.is_some()),
        ("table", operation.table.is_some()),
        ("keys", operation.keys.is_some()),
        ("amount", operation.amount.is_some()),
    ] {
        ensure(
            !is_given || operation.steps.is_empty(),
            &["operation", name, field],
            "each step has its own; move this into one",
        )?;
    }
    let blame = [
        "operation",
        name,
        if operation.steps.is_empty() {
            "keys"
        } else {
            "steps"
        },
    ];
    let too_many = format!("the limit is {MAX_KEYS_PER_OPERATION} keys an operation");
    ensure(
        workload.keys_of(operation)[1] <= MAX_KEYS_PER_OPERATION,
        &blame,
        too_many,
    )?;
    check_drawable(operation, &blame, workload)
}

fn check_range<T: Copy + PartialOrd + Display + From<u8>>(
    count: Count<T>,
    most: T,
    path: &[&str],
) -> Result<(), Problem> {
    let [low, high] = count.bounds();
    within(low, 1.into(), most, path)?;
    within(high, 1.into(), most, path)?;
    ensure(
        low <= high,
        path,
        format!("the range runs backwards; write [{high}, {low}]"),
    )
}

fn check_step(step: &OperationStep, path: &[&str], workload: &Workload) -> Result<(), Problem> {
    let field = |field| [path, &[field]].concat();
    let tables = || workload.table.keys();
    match &step.table {
        Some(name) if !workload.table.contains_key(name) => {
            let message = format!("there is no [table.{name}]; {}", suggestion(name, tables()));
            return Err(Problem::at(&field("table"), message));
        }
        None if workload.table.len() > 1 => {
            let message = format!(
                "add the table that it draws from, like table = \"{}\"",
                workload.hottest_table().0
            );
            return Err(Problem::at(path, message));
        }
        _ => {}
    }
    check_range(step.amount(), MAX_AMOUNT, &field("amount"))?;
    check_range(step.keys(), MAX_KEYS_PER_OPERATION, &field("keys"))?;
    if step.kind != Kind::Transfer {
        return Ok(());
    }
    ensure(
        step.keys().bounds() == [2, 2],
        &field("keys"),
        "a transfer takes exactly 2 keys",
    )?;
    ensure(
        workload.table_of(step).1.group_column.is_none(),
        &field("kind"),
        "a group's rows do not say which key a transfer takes from; use an increment with signed amounts",
    )
}

/// The keys of an operation are distinct, so each table must have enough for all steps on it.
fn check_drawable(
    operation: &OperationSpec,
    blame: &[&str],
    workload: &Workload,
) -> Result<(), Problem> {
    let steps = workload.steps_of(operation);
    for (place, (name, keys)) in workload.tables().enumerate() {
        let on_it = steps
            .iter()
            .filter(|(step, _)| workload.table_of(step).0 == place);
        let most: u32 = on_it.map(|(_, [_, most])| most).sum();
        let drawable = match (keys.distribution, keys.hot_share.0) {
            (Distribution::Hotspot, 1.0) => keys.hot(),
            (Distribution::Hotspot, 0.0) if keys.hot() < keys.count => keys.count - keys.hot(),
            _ => keys.count,
        };
        let section = if name.is_empty() {
            "keys".into()
        } else {
            format!("table.{name}")
        };
        let message = format!(
            "it takes {most} distinct keys, but only {drawable} can be drawn; lower it, or give [{section}] more"
        );
        ensure(most <= drawable, blame, message)?;
    }
    Ok(())
}

fn check_job(name: &str, job: &OperationSpec, workload: &Workload) -> Result<(), Problem> {
    let field = |field| ["operation", name, field];
    let every = job.every.ok_or_else(|| {
        Problem::at(
            &field("kind"),
            "a job needs the time between its ticks, like every = \"100ms\"",
        )
    })?;
    within(
        every,
        Span(MILLISECOND),
        workload.load.duration,
        &field("every"),
    )?;
    ensure(
        workload.operation.len() == 1,
        &field("kind"),
        "a job must be the workload's only operation",
    )?;
    ensure(
        workload.keys_of(job)[1] == 1,
        &field("keys"),
        "a job has one key; remove this",
    )?;
    ensure(
        workload.table.is_empty(),
        &["table"],
        "a job has one key; remove the tables",
    )?;
    ensure(
        workload.key_space()[0].initial == 0,
        &["keys", "initial"],
        "a job's key holds the last tick run, so it starts at 0; remove this",
    )?;
    ensure(
        workload.rate().is_none() && workload.load.think.is_none(),
        &field("every"),
        "a job is paced by its ticks; remove load.rate and load.think",
    )
}

fn check_work(work: Work, path: &[&str]) -> Result<(), Problem> {
    match work {
        Work::Drawn(DrawnWork::Exponential { mean }) => {
            ensure(mean.0 > 0, path, "the mean must be more than zero")
        }
        Work::Drawn(DrawnWork::Lognormal { median, p99 }) => ensure(
            median.0 > 0 && p99 >= median,
            path,
            "the median must be more than zero, and p99 at least the median",
        ),
        Work::Fixed(_) => Ok(()),
    }
}
