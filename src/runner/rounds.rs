//! The trials of a run or a sweep: at each point, rounds in which every strategy has one turn.

use super::retakes::{is_disturbed, may_discard};
use super::run::{Ending, Runner};
use crate::results::{Cell, TrialResult};
use crate::study::Point;

pub async fn measure_all(mut runner: Runner<'_>) -> Ending {
    let mut cells = Vec::new();
    for point in &runner.study.points {
        measure_point(&mut runner, point, &mut cells).await;
    }
    runner.finish(cells).await
}

/// Adds the point's cells to `cells`.
async fn measure_point(runner: &mut Runner<'_>, point: &Point, cells: &mut Vec<Cell>) {
    let first = cells.len();
    cells.extend(
        point
            .strategies
            .iter()
            .map(|strategy| runner.empty_cell(point, strategy)),
    );
    for round in 0..point.workload().load.trials {
        let savepoints: Vec<_> = cells[first..].iter().map(Cell::savepoint).collect();
        while !run_round(runner, point, round, cells).await {
            for (cell, savepoint) in cells[first..].iter_mut().zip(&savepoints) {
                cell.retake_from(savepoint);
            }
        }
    }
}

/// Runs the strategies in turn, in an order that rotates, so that drift hits all alike. Theirs are
/// the last of `cells`. False if the round was disturbed, and is to be run again.
async fn run_round(runner: &mut Runner<'_>, point: &Point, round: u32, cells: &mut [Cell]) -> bool {
    let count = point.strategies.len();
    let first = cells.len() - count;
    let mut may_retake = cells[first].retaken < point.workload().load.retakes;
    for place in (0..count).map(|turn| (turn + round as usize) % count) {
        let cell = &mut cells[first + place];
        let Some(TrialResult { trial, profile, .. }) =
            runner.run_trial(cell, point, place, round).await
        else {
            break;
        };
        may_retake &= may_discard(cell, &trial);
        let is_disturbed = is_disturbed(&trial);
        cell.add_trial(trial, &profile);
        if may_retake && is_disturbed && !runner.control.is_halted() {
            return false;
        }
        runner.checkpoint(|| cells.to_vec());
    }
    true
}
