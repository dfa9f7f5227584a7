//! When a hot key is the limit: the remedies to try, sized for the load.

use super::findings::{HotKey, Remedy, RemedyKind};
use super::ranked_point::RankedPoint;
use crate::analysis::ranking::Measure;
use crate::analysis::{hot_key, slo};
use crate::model::seconds;
use crate::workload::Distribution;

/// A key that is asked for this share of its ceiling is the limit.
const LIMITING_LOAD: f64 = 0.8;
/// So is one that is asked for this share, if the SLO is missed: its queue makes the tail.
const QUEUEING_LOAD: f64 = 0.5;
/// A remedy is sized for this many times the load, so that its own queues stay short.
const HEADROOM: f64 = 2.0;
const LARGEST_SIZE: u32 = 1024;
const MOST_CLIENTS: u32 = 4096;

pub fn of<'a>(point: &RankedPoint<'a, '_>) -> Vec<Remedy<'a>> {
    let Some(hot_key) = point.hot_key().filter(|key| is_the_limit(point, key)) else {
        return Vec::new();
    };
    let size = size(point, &hot_key);
    let is_new = |(kind, size): &(RemedyKind, u32)| {
        let mut tried = point.cells.iter().map(|cell| &cell.info);
        !tried.any(|info| info.name == kind.strategy() && info.holders >= Some(*size))
    };
    let remedy = |(kind, size)| Remedy {
        kind,
        size,
        pick: point.picked(),
        demand: (point.standings.measure == Measure::Latency).then_some(hot_key.demand),
        clients: clients_needed(point, &hot_key),
        hot_keys: hot_keys_needed(point, &hot_key),
    };
    let sizes = [(RemedyKind::Split, size), (RemedyKind::Batch, 2 * size)];
    sizes.into_iter().filter(is_new).map(remedy).collect()
}

fn is_the_limit(point: &RankedPoint<'_, '_>, hot_key: &HotKey<'_>) -> bool {
    let picked = point.picked();
    let load = hot_key.demand / hot_key.ceiling;
    if slo::holds(picked) {
        picked.info.holders == Some(1) && load >= LIMITING_LOAD
    } else {
        load >= QUEUEING_LOAD
    }
}

/// How many writes of the hottest key must be under way at once.
fn size(point: &RankedPoint<'_, '_>, hot_key: &HotKey<'_>) -> u32 {
    let picked = point.picked();
    let at_once = match point.standings.measure {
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

fn clients_needed(point: &RankedPoint<'_, '_>, hot_key: &HotKey<'_>) -> Option<u32> {
    let picked = point.picked();
    let workload = &point.result.workload;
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
    (clients > picked.terms.clients).then_some(clients.min(MOST_CLIENTS))
}

fn hot_keys_needed(point: &RankedPoint<'_, '_>, hot_key: &HotKey<'_>) -> Option<u32> {
    let hot = hot_key::keys_above(point.picked(), QUEUEING_LOAD * hot_key.ceiling);
    let (_, keys) = point.result.workload.hottest_table();
    // For a hotspot, `keys.hot` is part of the traffic itself.
    (keys.distribution != Distribution::Hotspot && hot > keys.hot()).then_some(hot)
}
