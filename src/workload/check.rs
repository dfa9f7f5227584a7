//! What a well-formed workload must also satisfy, and the limits on its size.

use super::fault::check_faults;
use super::{
    Distribution, DrawnWork, Granularity, Keys, Load, OperationSpec, Problem, Retry, Span, Work,
    Workload, ensure,
};
use crate::model::{Kind, MILLISECOND};

const MAX_CLIENTS: u32 = 100_000;
pub(super) const MAX_KEYS: u32 = 50_000_000;
const MAX_KEYS_PER_OPERATION: u32 = 1_000;
/// Even an arrival that times out in the queue has its keys drawn, and that must keep up.
const MAX_KEYS_A_SECOND: f64 = 10_000_000.0;
const MAX_OPERATIONS: usize = 100;
const MAX_NAME_CHARACTERS: usize = 64;
const MAX_DEADLINE: Span = Span::millis(3_600_000);
/// With [`MAX_AMOUNT`], it keeps every value exact in a Redis script's floating point.
const MAX_INITIAL: i64 = 1_000_000_000_000_000;
const MAX_AMOUNT: i64 = 1_000_000_000;

pub fn check(workload: &Workload) -> Result<(), Problem> {
    check_name(&workload.name, &["name"])?;
    check_keys(&workload.keys)?;
    check_load(&workload.load, workload.highest_rate())?;
    check_retry(&workload.retry, &["retry"])?;
    ensure(
        !workload.operation.is_empty(),
        &["operation"],
        "there is no operation; add [operation.NAME] with kind = \"increment\", for example",
    )?;
    ensure(
        workload.operation.len() <= MAX_OPERATIONS,
        &["operation"],
        format!("the limit is {MAX_OPERATIONS} operations"),
    )?;
    for (name, operation) in &workload.operation {
        check_operation(name, operation, workload)?;
    }
    let weights: f64 = workload
        .operation
        .values()
        .map(|operation| operation.weight)
        .sum();
    ensure(
        weights.is_finite(),
        &["operation"],
        "the weights are too large; scale them down",
    )?;
    ensure(
        !workload.strategy.is_empty(),
        &["strategy"],
        "there is no strategy; add [strategy.optimistic], or another that `lockbench list` shows",
    )?;
    for (label, strategy) in &workload.strategy {
        check_name(label, &["strategy", label])?;
        check_retry(
            &strategy.retry.unwrap_or_default(),
            &["strategy", label, "retry"],
        )?;
        ensure(
            strategy.max_waiters != Some(0),
            &["strategy", label, "max_waiters"],
            "0 would drop every operation; write at least 1, or leave it out for no limit",
        )?;
        let stripes = ["strategy", label, "granularity"];
        ensure(
            strategy.granularity != Some(Granularity::Stripes(0)),
            &stripes,
            "must be at least 1 stripe",
        )?;
    }
    for (section, p99) in [
        ("slo", workload.slo.and_then(|slo| slo.p99)),
        ("stop", workload.stop.and_then(|stop| stop.p99)),
    ] {
        ensure(
            p99 != Some(Span(0)),
            &[section, "p99"],
            "must be more than zero, like \"50ms\"",
        )?;
    }
    check_faults(workload)
}

fn check_name(name: &str, path: &[&str]) -> Result<(), Problem> {
    let fits = (1..=MAX_NAME_CHARACTERS).contains(&name.chars().count());
    ensure(
        fits && !name.contains(char::is_control),
        path,
        format!("a name needs 1 to {MAX_NAME_CHARACTERS} printable characters"),
    )
}

fn within<T: PartialOrd + std::fmt::Display>(
    value: T,
    least: T,
    most: T,
    path: &[&str],
) -> Result<(), Problem> {
    ensure(
        value >= least,
        path,
        format!("{value} is too little; it must be at least {least}"),
    )?;
    ensure(
        value <= most,
        path,
        format!("{value} is past the limit; it can be at most {most}"),
    )
}

fn check_keys(keys: &Keys) -> Result<(), Problem> {
    within(keys.count, 1, MAX_KEYS, &["keys", "count"])?;
    within(keys.hot(), 1, MAX_KEYS, &["keys", "hot"])?;
    let too_many = format!(
        "{} hot keys are more than the {} that exist; lower it, or raise keys.count",
        keys.hot(),
        keys.count
    );
    ensure(keys.hot() <= keys.count, &["keys", "hot"], too_many)?;
    within(keys.exponent, 0.0, 10.0, &["keys", "exponent"])?;
    within(
        keys.initial.unwrap_or(0),
        0,
        MAX_INITIAL,
        &["keys", "initial"],
    )
}

impl Workload {
    pub fn highest_rate(&self) -> f64 {
        (MAX_KEYS_A_SECOND / f64::from(self.widest().clamp(1, MAX_KEYS_PER_OPERATION))).floor()
    }
}

fn check_load(load: &Load, highest_rate: f64) -> Result<(), Problem> {
    within(load.clients, 1, MAX_CLIENTS, &["load", "clients"])?;
    within(load.trials, 1, Load::MAX_TRIALS, &["load", "trials"])?;
    within(load.retakes, 0, Load::MAX_TRIALS, &["load", "retakes"])?;
    within(
        load.connections.unwrap_or(1),
        1,
        MAX_CLIENTS,
        &["load", "connections"],
    )?;
    within(
        load.deadline,
        Span(MILLISECOND),
        MAX_DEADLINE,
        &["load", "deadline"],
    )?;
    within(
        load.duration,
        Span(MILLISECOND),
        Span(u64::MAX),
        &["load", "duration"],
    )?;
    let has_room = load.margin.is_none_or(|margin| margin.0 >= 0.001);
    ensure(
        has_room,
        &["load", "margin"],
        "no number of rounds shows two strategies to be exactly equal; write one like \"10%\"",
    )?;
    if let Some(rate) = load.rate {
        ensure(
            rate > 0.0,
            &["load", "rate"],
            "must be more than zero; leave it out for a closed loop",
        )?;
        within(rate, 0.001, highest_rate, &["load", "rate"])?;
        ensure(
            load.think.is_none(),
            &["load", "think"],
            "only a closed loop has think time; remove it or load.rate",
        )?;
    }
    Ok(())
}

fn check_retry(retry: &Retry, section: &[&str]) -> Result<(), Problem> {
    let field = |name| [section, &[name]].concat();
    within(retry.attempts.unwrap_or(1), 1, u32::MAX, &field("attempts"))?;
    for (name, delay) in [("base", retry.base), ("max", retry.max)] {
        ensure(
            delay != Some(Span(0)),
            &field(name),
            "must be more than zero; for no delay, write backoff = \"none\"",
        )?;
    }
    let ordered = retry.max.is_none_or(|max| max >= retry.base());
    ensure(
        ordered,
        &field("max"),
        format!("must be at least the base of {}", retry.base()),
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

fn check_operation(
    name: &str,
    operation: &OperationSpec,
    workload: &Workload,
) -> Result<(), Problem> {
    let field = |field| ["operation", name, field];
    check_name(name, &["operation", name])?;
    within(operation.amount, 1, MAX_AMOUNT, &field("amount"))?;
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
    let [fewest, most] = operation.keys().bounds();
    within(fewest, 1, MAX_KEYS_PER_OPERATION, &field("keys"))?;
    within(most, 1, MAX_KEYS_PER_OPERATION, &field("keys"))?;
    ensure(
        fewest <= most,
        &field("keys"),
        format!("the range runs backwards; write [{most}, {fewest}]"),
    )?;
    let keys = &workload.keys;
    let drawable = match (keys.distribution, keys.hot_share.0) {
        (Distribution::Hotspot, 1.0) => keys.hot(),
        (Distribution::Hotspot, 0.0) if keys.hot() < keys.count => keys.count - keys.hot(),
        _ => keys.count,
    };
    ensure(
        most <= drawable,
        &field("keys"),
        format!(
            "it takes {most} distinct keys, but only {drawable} can be drawn; lower it, or give \
             [keys] more"
        ),
    )?;
    ensure(
        operation.kind != Kind::Transfer || [fewest, most] == [2, 2],
        &field("keys"),
        "a transfer takes exactly 2 keys",
    )?;

    check_work(operation.work, &field("work"))?;
    check_work(operation.before.unwrap_or_default(), &field("before"))?;

    if operation.kind != Kind::Job {
        return ensure(
            operation.every.is_none(),
            &field("every"),
            "only a job has ticks; use load.rate to pace other operations",
        );
    }
    let every = operation.every.ok_or_else(|| {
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
    ensure(most == 1, &field("keys"), "a job has one key; remove this")?;
    ensure(
        workload.initial() == 0,
        &["keys", "initial"],
        "a job's key holds the last tick run, so it starts at 0; remove this",
    )?;
    ensure(
        workload.load.rate.is_none() && workload.load.think.is_none(),
        &field("every"),
        "a job is paced by its ticks; remove load.rate and load.think",
    )
}
