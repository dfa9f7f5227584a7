//! Coarse times must replay as the fine ones that they were cut from.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::tests::{load, replayed};
use crate::model::{MILLISECOND, Nanos, SECOND, seconds};
use crate::workload::{Arrivals, Workload};

const TIMED: &str = "column='k', time_column='at'";

/// Random arrivals over `length` seconds, with their times cut to `unit` microseconds.
fn orders(count: usize, length: u64, unit: u64, fields: &str) -> Workload {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let rows = (0..count).map(|row| {
        let time = random.random_range(0..length * 1_000_000) / unit * unit;
        format!("{},{}\n", row % 7, 1_772_618_400_000_000 + time)
    });
    let file = format!("k,at\n{}", String::from_iter(rows));
    load(&file, &format!("{TIMED}{fields}")).unwrap()
}

fn times(workload: &Workload, count: usize) -> Vec<Nanos> {
    let arrivals = Arrivals::new(workload, 0).unwrap();
    arrivals.take(count).map(|arrival| arrival.at).collect()
}

/// At one lock that is held for `hold`.
fn mean_wait(times: &[Nanos], hold: Nanos) -> f64 {
    let mut free = 0;
    let waits = times.iter().map(|time| {
        free = free.max(*time) + hold;
        (free - hold - time) as f64
    });
    waits.sum::<f64>() / times.len() as f64
}

#[test]
fn coarse_times_queue_as_random_arrivals_do() {
    // At half load, M/D/1 waits half a hold. Even gaps would wait for nothing.
    for unit in [1, 100_000, 1_000_000, 60_000_000] {
        let workload = orders(24_000, 120, unit, "");
        let holds = mean_wait(&times(&workload, 24_000), 5 * MILLISECOND / 2) / 2.5e6;
        assert!((0.45..0.55).contains(&holds), "{unit}: {holds}");
    }
}

#[test]
fn the_resolution_is_found_and_fine_times_are_left_alone() {
    for (count, length, unit, expected) in [
        (600, 3, 1, None),
        (600, 3, 1_000, None),
        (9_000, 1, 1_000, Some(0.001)),
        (600, 3, 10_000, Some(0.01)),
        (600, 3, 1_000_000, Some(1.0)),
        (600, 180, 60_000_000, Some(60.0)),
        (600, 900, 300_000_000, Some(300.0)),
        (600, 700, 7_000_000, Some(7.0)),
    ] {
        let spread = orders(count, length, unit, "");
        let unspread = orders(count, length, unit, ", resolution='0s'");
        let [record, plain] = [&spread, &unspread].map(|each| each.trace_record().unwrap());
        assert_eq!((record.resolution_s, plain.resolution_s), (expected, None));
        assert_eq!(record.digest, plain.digest);

        // Each stays within its own unit, in the second round too, so the mean rate is kept.
        let [moved, given] = [&spread, &unspread].map(|each| times(each, 2 * count));
        assert!(moved.is_sorted());
        assert_eq!(moved == given, expected.is_none());
        let mut pairs = moved.iter().zip(&given);
        assert!(
            pairs.all(|(moved, given)| moved >= given && moved - given <= unit as Nanos * 1_000)
        );
    }
}

#[test]
fn the_stated_rate_is_that_of_the_arrivals() {
    for fields in ["", ", speed=0.37", ", speed=90", ", resolution='1h'"] {
        let workload = orders(600, 180, 60_000_000, fields);
        let load = &workload.load;
        let arrivals = Arrivals::new(&workload, 0).unwrap();
        let measured = arrivals
            .take_while(|arrival| arrival.at < load.trial_length())
            .filter(|arrival| arrival.at >= load.warmup.0);
        let rate = measured.count() as f64 / seconds(load.duration.0);
        assert_eq!(load.rate, Some(rate), "{fields}");
    }
}

#[test]
fn the_operations_of_counted_rows_are_spread_and_mixed() {
    let counted = "k,n,at\na,500,0\nb,500,0\na,1,60\n".to_owned();
    let by_key = format!(
        "k,n,at\na,1,60\n{}{}",
        "a,1,0\n".repeat(500),
        "b,1,0\n".repeat(500)
    );
    for file in [counted, by_key] {
        let workload = load(&file, &format!("{TIMED}, count_column='n'")).unwrap();
        let times = times(&workload, 1_000);
        let early = times.partition_point(|time| *time < 30 * SECOND);
        assert!((450..550).contains(&early), "{early}");
        let is_a: Vec<_> = replayed(&workload)[..1_000]
            .iter()
            .map(|(_, changes)| changes.contains_key("a"))
            .collect();
        assert_eq!(is_a.iter().filter(|is_a| **is_a).count(), 500);
        let repeats = is_a.windows(2).filter(|pair| pair[0] == pair[1]).count();
        assert!((450..550).contains(&repeats), "{repeats}");
    }
}

#[test]
fn the_digest_is_that_of_the_first_release() {
    let file = "k,n,at\na,3,1772618400\nb,1,1772618400\nb,1,1772618401\n";
    let workload = load(file, &format!("{TIMED}, count_column='n'")).unwrap();
    let record = workload.trace_record().unwrap();
    assert_eq!(
        (&*record.digest, record.resolution_s),
        ("514303424807f4ca", Some(1.0))
    );
}
