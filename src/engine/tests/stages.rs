//! Known answers for overload and recovery.

use super::scripted::{Run, Script, run_on};
use super::{assert_near, unguarded};
use crate::model::SloStatus;
use crate::results;

/// One key that is held for 5 ms, at even rates for these seconds, as the analysis concludes on it.
async fn staged(workers: u32, stages: &[(u32, u32)], more: &str) -> results::Cell {
    let stages: Vec<_> = stages
        .iter()
        .map(|(rate, seconds)| format!("{{rate={rate},duration='{seconds}s'}}"))
        .collect();
    let settings = format!(
        "operation.op.work=5ms load.arrivals=even load.deadline=30s load.stage=[{}] {more}",
        stages.join(",")
    );
    concluded(workers, Script::default(), &settings).await
}

async fn concluded(workers: u32, script: Script, settings: &str) -> results::Cell {
    let Run {
        workload, tally, ..
    } = run_on(workers, script, settings).await;
    let mut cell = results::Cell {
        stages: results::Stage::all_of(&workload),
        ..Default::default()
    };
    cell.terms.slo = workload.slo;
    let trial = results::Trial {
        metrics: tally.metrics,
        ..Default::default()
    };
    cell.add_trial(trial, &tally.profile);
    cell.derive_figures();
    let mut result = results::RunResult::new((*workload).clone(), Default::default(), vec![cell]);
    crate::report::conclude(&mut result);
    result.cells.remove(0)
}

fn overloaded(cell: &results::Cell) -> Vec<bool> {
    cell.stages.iter().map(|stage| stage.overloaded).collect()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_spike_of_one_second_takes_two_to_drain_on_any_number_of_workers() {
    for workers in [1, 3] {
        let cell = staged(workers, &[(100, 1), (400, 1), (100, 4)], "").await;
        let offered: Vec<_> = cell
            .stages
            .iter()
            .map(|stage| stage.tally.all.outcomes.offered)
            .collect();
        assert_eq!(
            (offered, overloaded(&cell)),
            (vec![100, 400, 400], vec![false, true, false])
        );
        assert_near(cell.stages[1].throughput.estimate, 200.0, 0.01);
        assert_near(cell.recovered_after_s.unwrap(), 2.0, 0.05);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn recovery_is_absent_without_overload_and_null_if_the_backlog_stays() {
    assert_eq!(
        staged(1, &[(100, 1), (190, 1)], "").await.recovered_after_s,
        None
    );
    let short = staged(1, &[(100, 1), (400, 1), (100, 1)], "").await;
    assert_eq!(
        (short.recovered_after_s, overloaded(&short)),
        (Some(None), vec![false, true, false])
    );
    let twice = staged(1, &[(100, 1), (400, 1), (300, 1), (100, 5)], "").await;
    assert_eq!(overloaded(&twice), [false, true, true, false]);
    assert_near(twice.recovered_after_s.unwrap(), 3.0, 0.05);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn calm_minutes_do_not_hide_a_peak_from_the_slo() {
    let cell = staged(1, &[(190, 200), (250, 1)], "slo.p99=100ms").await;
    assert!(cell.p99_us.estimate.unwrap() < 10_000.0);
    assert_eq!([cell.slo, cell.stages[1].slo], [Some(SloStatus::Missed); 2]);
    assert_ne!(cell.stages[0].slo, Some(SloStatus::Missed));
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn more_operations_at_work_are_no_overload_but_a_queue_for_clients_is() {
    for (work, clients, is_overloaded) in [
        ("100ms", 500, false),
        ("{distribution='exponential',mean='100ms'}", 500, false),
        ("100ms", 40, true),
    ] {
        let settings = format!(
            "operation.op.work={work} load.clients={clients} load.deadline=30s \
             load.stage=[{{rate=100,duration='1s'}},{{rate=1000,duration='2s',ramp='2s'}}]"
        );
        let cell = concluded(1, unguarded(), &settings).await;
        assert_eq!(overloaded(&cell), [false, is_overloaded], "{settings}");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn each_overload_has_its_recovery_and_the_cell_has_the_worst() {
    let cell = staged(1, &[(100, 1), (400, 1), (100, 4), (250, 1), (100, 2)], "").await;
    assert_eq!(overloaded(&cell), [false, true, false, true, false]);
    assert_near(cell.stages[1].recovered_after_s.unwrap(), 2.0, 0.05);
    assert_near(cell.stages[3].recovered_after_s.unwrap(), 0.5, 0.15);
    assert_eq!(cell.stages[2].recovered_after_s, None);
    assert_eq!(cell.recovered_after_s, cell.stages[1].recovered_after_s);
}
