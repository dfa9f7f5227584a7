//! When a hot key is the limit: the commands that try a remedy, sized for the load.

use super::explain::{HotKey, Story};
use crate::analysis::ranking::Measure;
use crate::analysis::{hot_key, slo};
use crate::model::seconds;
use crate::results::figures::number;
use crate::results::{CommandLine, NextStep};
use crate::strategy::StrategyConfig;
use crate::workload::{Distribution, StrategySpec};

/// A key that is asked for this share of its ceiling is the limit.
const LIMITING_LOAD: f64 = 0.8;
/// So is one that is asked for this share, if the SLO is missed: its queue makes the tail.
const QUEUEING_LOAD: f64 = 0.5;
/// A remedy is sized for this many times the load, so that its own queues stay short.
const HEADROOM: f64 = 2.0;
const LARGEST_SIZE: u32 = 1024;
const MOST_CLIENTS: u32 = 4096;

pub fn steps(story: &Story<'_>, command: &CommandLine) -> Vec<NextStep> {
    let picked = story.picked();
    let Some(hot_key) = story
        .hot_key()
        .filter(|hot_key| is_the_limit(story, hot_key))
    else {
        return Vec::new();
    };
    let command = with_room(story, &hot_key, command.with("run"));
    let size = size(story, &hot_key);
    let aim = match story.standings.measure {
        Measure::Latency => format!(
            "for {} writes a second, with headroom",
            number(hot_key.demand)
        ),
        Measure::Throughput | Measure::Ticks => "so that its clients need not queue".into(),
    };
    let remedies = [
        (
            "split",
            "slots",
            size,
            format!("Split each hot key into {size} rows, {aim}"),
        ),
        (
            "batch",
            "size",
            2 * size,
            format!(
                "Let up to {} writes of a key share a commit, {aim}",
                2 * size
            ),
        ),
    ];
    let was_tried = |name, size| {
        story
            .cells
            .iter()
            .any(|cell| cell.info.name == name && cell.info.holders >= Some(size))
    };
    remedies
        .into_iter()
        .filter(|(name, _, size, _)| can_run(story, name) && !was_tried(*name, *size))
        .map(|(name, option, size, text)| {
            let mut labels = vec![picked.strategy.clone(), name.into()];
            labels.dedup();
            let field = format!("strategy.{name}.{option}");
            command
                .clone()
                .setting(&field, &size.min(LARGEST_SIZE).to_string())
                .only(labels)
                .step(&text)
        })
        .collect()
}

fn is_the_limit(story: &Story<'_>, hot_key: &HotKey) -> bool {
    let picked = story.picked();
    let load = hot_key.demand / hot_key.ceiling;
    if slo::holds(picked) {
        picked.info.holders == Some(1) && load >= LIMITING_LOAD
    } else {
        load >= QUEUEING_LOAD
    }
}

/// How many writes of the hottest key must be under way at once.
fn size(story: &Story<'_>, hot_key: &HotKey) -> u32 {
    let picked = story.picked();
    let at_once = match story.standings.measure {
        Measure::Latency => HEADROOM * hot_key.demand / hot_key.ceiling,
        Measure::Throughput | Measure::Ticks => {
            let share = hot_key.demand / picked.throughput.estimate.unwrap_or(hot_key.demand);
            share.min(1.0) * f64::from(picked.terms.clients)
        }
    };
    (at_once.ceil() as u32)
        .clamp(2, LARGEST_SIZE / 2)
        .next_power_of_two()
}

/// Gives the remedy what it needs beside its size: enough clients, and every key that is hot.
fn with_room(story: &Story<'_>, hot_key: &HotKey, mut command: CommandLine) -> CommandLine {
    let picked = story.picked();
    let workload = &story.result.workload;
    // An operation waits for about one holder, and then holds.
    let before = workload
        .operation
        .values()
        .filter_map(|operation| operation.before);
    let busy_s =
        2.0 / hot_key.ceiling + before.map(|work| seconds(work.mean())).fold(0.0, f64::max);
    let peak_rate = picked
        .stages
        .iter()
        .map(|stage| stage.rate)
        .chain(picked.terms.rate)
        .fold(0.0, f64::max);
    let clients = (HEADROOM * peak_rate * busy_s).ceil() as u32;
    if clients > picked.terms.clients {
        command.set("load.clients", &clients.min(MOST_CLIENTS).to_string());
    }
    // For a hotspot, `keys.hot` is part of the traffic itself.
    let hot = hot_key::keys_above(picked, QUEUEING_LOAD * hot_key.ceiling);
    let (_, keys) = workload.hottest_table();
    if keys.distribution != Distribution::Hotspot && hot > keys.hot() {
        command.set(&workload.hottest_table_field("hot"), &hot.to_string());
    }
    command
}

/// Whether the workload can take that strategy under its own name.
fn can_run(story: &Story<'_>, name: &str) -> bool {
    let mut workload = story.result.workload.clone();
    let spec = StrategySpec {
        name: Some(name.into()),
        ..StrategySpec::default()
    };
    let earlier = workload.strategy.insert(name.into(), spec);
    earlier.is_none_or(|earlier| earlier.name() == name)
        && StrategyConfig::all(workload).is_ok_and(|all| {
            !all.iter()
                .any(|strategy| strategy.label == name && strategy.shares_own_sql())
        })
}
