//! How much the hottest key can carry, and how much the load asks of it.

use super::summary::window_s;
use crate::metrics::KeyShare;
use crate::model::seconds;
use crate::results::Cell;

/// With fewer writes, or a smaller share of the operations, no key counts as hot.
const FEWEST_WRITES: u64 = 10;
const LEAST_SHARE: f64 = 0.01;

fn hottest(cell: &Cell) -> Option<&KeyShare> {
    let is_hot = |key: &&KeyShare| {
        key.writes >= FEWEST_WRITES
            && key.operations as f64 >= LEAST_SHARE * cell.counts.outcomes.offered as f64
    };
    cell.profile.hottest_keys.first().filter(is_hot)
}

/// The key's writes for each second in which it was busy, or in which all its holders were. There
/// is none for a strategy that lets writes overlap without limit.
pub fn ceiling(cell: &Cell) -> Option<f64> {
    let key = hottest(cell)?;
    let busy = match cell.info.holders? {
        // Each process counts the time in which it waited for another's holder too.
        1 => seconds(key.busy_ns).min(window_s(cell)),
        holders => seconds(key.held_ns) / f64::from(holders),
    };
    (busy > 0.0).then(|| key.writes as f64 / busy)
}

/// How many of the first keys it takes to include each that was offered over `rate` writes a second.
pub fn keys_above(cell: &Cell, rate: f64) -> u32 {
    let is_above = |key: &&KeyShare| offered(cell, key) > rate;
    let above = cell.profile.hottest_keys.iter().filter(is_above);
    above.map(|key| key.key + 1).max().unwrap_or(0)
}

/// The writes a second that were offered to the key, in the busiest stage if there are stages.
fn offered(cell: &Cell, key: &KeyShare) -> f64 {
    key.writes_offered as f64 / window_s(cell) * cell.terms.peak_ratio.unwrap_or(1.0)
}

pub fn demand(cell: &Cell) -> Option<f64> {
    Some(offered(cell, hottest(cell)?))
}
