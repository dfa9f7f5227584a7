//! The trials of any shard but the first: those that shard 0 asks for.

use super::run::{Ending, Runner};
use crate::planner::Point;
use crate::results::{Cell, Savepoint};
use crate::shards::TrialRequest;

pub async fn follow(mut runner: Runner<'_>) -> Ending {
    let study = runner.study;
    let mut cells = Vec::new();
    for point in &study.points {
        cells.extend(
            point
                .strategies
                .iter()
                .map(|strategy| runner.empty_cell(point, strategy)),
        );
    }
    let mut last: Option<TrialRequest> = None;
    // The place of each cell of the current point, and its state before the current round.
    let mut savepoints: Vec<(usize, Savepoint)> = Vec::new();
    while let Some(request) = runner.next_request().await {
        let point =
            Point::new(&study.source, &request.changes).expect("shard 0 has the same workload");
        let settings = point.settings();
        match last.filter(|last| last.changes == request.changes && last.round == request.round) {
            Some(last) if last.retaken == request.retaken => {}
            Some(_) => {
                for (place, savepoint) in &savepoints {
                    cells[*place].retake_from(savepoint);
                }
            }
            None => {
                let of_point = cells
                    .iter()
                    .enumerate()
                    .filter(|(_, cell)| cell.settings == settings);
                savepoints = of_point
                    .map(|(place, cell)| (place, cell.savepoint()))
                    .collect();
            }
        }
        let measured = runner.execute(&point, &request).await;
        // The probes of a search have no cell here: shard 0 gathers them.
        let is_requested =
            |cell: &&mut Cell| cell.strategy == request.label && cell.settings == settings;
        if let Some((cell, measured)) = cells.iter_mut().find(is_requested).zip(measured) {
            cell.add_trial(measured.trial, &measured.profile);
            runner.checkpoint(|| cells.clone());
        }
        last = Some(request);
    }
    runner.finish(cells).await
}
