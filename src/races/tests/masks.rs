//! What the oracle hides, and what it still tells apart.

use jiff::{SignedDuration, Timestamp};

use super::super::lab::Run;
use super::super::masks::Masks;
use super::super::stepper::Trace;
use crate::backend::sandbox::{Column, Diff, TableShape};
use crate::model::{DataKind, Outcome};

/// `orders (id, note)` and `items (id, order_id)`.
fn tables() -> [TableShape; 2] {
    let column = |references| Column {
        name: String::new(),
        sql_name: String::new(),
        kind: DataKind::Text,
        references,
        set_counter: None,
    };
    [None, Some((0, 0))].map(|references| TableShape {
        columns: vec![column(None), column(references)],
        key: vec![0],
        ..TableShape::default()
    })
}

/// A run that inserted those rows, each behind its table.
fn run(rows: &[(usize, [&str; 2])]) -> Run {
    let mut diff = Diff::default();
    for (table, row) in rows {
        diff.add(*table, row.map(|value| Some(value.into())).into(), 1);
    }
    let trace = Trace {
        steps: Vec::new(),
        endings: [Outcome::Committed; 2].map(Into::into),
    };
    Run {
        trace,
        diff,
        ended_at: Timestamp::now(),
    }
}

/// Whether, having learnt from the first two, it takes each further run for the same.
fn are_alike<const N: usize>(runs: [Run; N]) -> Vec<bool> {
    let (mut masks, tables) = (Masks::default(), tables());
    masks.learn([&runs[0], &runs[1]], &tables);
    runs[1..]
        .iter()
        .map(|run| masks.apply(run, &tables) == masks.apply(&runs[0], &tables))
        .collect()
}

#[test]
fn generated_ids_are_hidden_but_not_which_row_they_refer_to() {
    let order = |[a, b, first, second]: [&str; 4]| {
        run(&[
            (0, [a, "x"]),
            (0, [b, "x"]),
            (1, [a, first]),
            (1, [b, second]),
        ])
    };
    let runs = [
        ["1", "2", "1", "2"],
        ["3", "4", "3", "4"],
        ["5", "6", "6", "5"],
        ["7", "8", "8", "8"],
    ];
    assert_eq!(are_alike(runs.map(order)), [true, true, false]);
}

#[test]
fn a_time_counts_as_its_distance_from_now_and_a_list_keeps_its_length() {
    let at = |days: i64, millis: i64| {
        let time = Timestamp::now() + SignedDuration::from_millis(days * 86_400_000 + millis);
        run(&[(0, ["1", &format!("{{\"until\": \"{time}\"}}")])])
    };
    assert_eq!(
        are_alike([at(60, 0), at(60, 1_500), at(60, -900), at(30, 0)]),
        [true, true, false]
    );
    let lists = ["[a1, b2]", "[c3, d4]", "[e5, f6]", "[g7]"].map(|list| run(&[(0, ["1", list])]));
    assert_eq!(are_alike(lists), [true, true, false]);
}
