//! What a well-formed workload must also satisfy, and the limits on its size.

use super::check_operation::check_operations;
use super::fault::check_faults;
use super::keys::field_of;
use super::limits::{MAX_KEYS, MAX_KEYS_PER_OPERATION, check_name, within};
use super::{Distribution, Granularity, Keys, Load, Problem, Retry, Span, Workload, ensure};
use crate::model::MILLISECOND;

const MAX_CLIENTS: u32 = 100_000;
/// Even an arrival that times out in the queue has its keys drawn, and that must keep up.
const MAX_KEYS_A_SECOND: f64 = 10_000_000.0;
const MAX_TABLES: usize = 100;
const MAX_STAGES: usize = 100;
const MAX_DEADLINE: Span = Span::millis(3_600_000);
const MAX_INITIAL: i64 = 1_000_000_000_000_000;

pub fn check(workload: &Workload) -> Result<(), Problem> {
    check_name(&workload.name, &["name"])?;
    check_tables(workload)?;
    check_load(&workload.load, workload.highest_rate())?;
    check_stages(&workload.load, workload.highest_rate())?;
    check_retry(&workload.retry, &["retry"])?;
    check_operations(workload)?;
    check_scale(workload)?;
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

fn check_tables(workload: &Workload) -> Result<(), Problem> {
    ensure(
        workload.table.len() <= MAX_TABLES,
        &["table"],
        format!("the limit is {MAX_TABLES} tables"),
    )?;
    for name in workload.table.keys() {
        check_name(name, &["table", name])?;
    }
    for (name, keys) in workload.tables() {
        check_keys(name, keys)?;
    }
    let too_many = format!("the limit is {MAX_KEYS} keys in all tables together");
    ensure(workload.key_count() <= MAX_KEYS, &["table"], too_many)
}

fn check_keys(name: &str, keys: &Keys) -> Result<(), Problem> {
    let field = |field| field_of(name, field);
    let may_be_cold = !name.is_empty() && keys.distribution == Distribution::Uniform;
    within(keys.count, 1, MAX_KEYS, &field("count"))?;
    within(keys.hot(), u32::from(!may_be_cold), MAX_KEYS, &field("hot"))?;
    let too_many = format!(
        "{} hot keys are more than the {} that exist; lower it, or raise {}",
        keys.hot(),
        keys.count,
        field("count").join(".")
    );
    ensure(keys.hot() <= keys.count, &field("hot"), too_many)?;
    within(keys.exponent, 0.0, 10.0, &field("exponent"))?;
    within(keys.initial.unwrap_or(0), 0, MAX_INITIAL, &field("initial"))
}

fn check_stages(load: &Load, highest_rate: f64) -> Result<(), Problem> {
    if load.stage.is_empty() {
        return Ok(());
    }
    let all = ["load", "stage"];
    ensure(
        load.stage.len() <= MAX_STAGES,
        &all,
        format!("the limit is {MAX_STAGES} stages"),
    )?;
    ensure(
        load.rate.is_none(),
        &["load", "rate"],
        "the stages set the rate; remove this, or multiply them all with load.scale",
    )?;
    ensure(
        load.think.is_none(),
        &["load", "think"],
        "only a closed loop has think time; remove it or the stages",
    )?;
    for (place, stage) in load.stage.iter().enumerate() {
        let number = place.to_string();
        let field = |name| ["load", "stage", &number, name];
        check_name(&stage.name, &field("name"))?;
        let is_new = load.stage[..place]
            .iter()
            .all(|earlier| earlier.name != stage.name);
        ensure(
            is_new,
            &field("name"),
            "an earlier stage has this name too; choose another",
        )?;
        within(stage.rate, 0.0, highest_rate, &field("rate"))?;
        within(
            stage.duration,
            Span(MILLISECOND),
            Span::LONGEST,
            &field("duration"),
        )?;
        let too_long = format!(
            "it is a part of the stage, which lasts only {}; shorten it",
            stage.duration
        );
        ensure(stage.ramp <= Some(stage.duration), &field("ramp"), too_long)?;
    }
    ensure(
        load.duration <= Span::LONGEST,
        &all,
        "together they are past the limit of 24h",
    )?;
    ensure(
        load.stage.iter().any(|stage| stage.rate > 0.0),
        &all,
        "no stage has any arrivals; give one a rate",
    )
}

fn check_scale(workload: &Workload) -> Result<(), Problem> {
    let highest = workload.highest_rate();
    let path: &[&str] = match workload.load.scale {
        None => &["load"],
        Some(scale) => {
            let path = &["load", "scale"];
            ensure(
                scale > 0.0,
                path,
                "must be more than zero, like 2 for twice the traffic",
            )?;
            ensure(
                workload.rate().is_some(),
                path,
                "a closed loop has no rate to multiply; set load.rate",
            )?;
            path
        }
    };
    let peak = workload.peak_rate().unwrap_or(0.0);
    ensure(
        peak <= highest,
        path,
        format!("the rates come to {peak} a second, past the limit of {highest}"),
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
        "no number of trials shows two strategies to be exactly equal; write one like \"10%\"",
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
