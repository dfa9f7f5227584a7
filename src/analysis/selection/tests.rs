//! The error rates of the selection, in seeded simulations.

use rand::RngExt;
use rand_distr::StandardNormal;

use rand::seq::SliceRandom;
use statrs::distribution::ContinuousCDF;

use super::*;
use crate::analysis::statistics::student;
use crate::workload::{Stream, stream};

const MARGIN: f64 = 0.1;
const LEAST_ROUNDS: u32 = 3;

struct Ending {
    pick: usize,
    rounds: u32,
    trials: usize,
}

/// Of those that are good enough it picks the last, as if it were the simplest. That is the
/// hardest case, as the truly best is the first.
fn run(truths: &[f64], noise: f64, seed: u64) -> Ending {
    let mut random = stream(seed, 0, Stream::Backoff, 0);
    let mut selection = Selection::new(MARGIN, true, vec![true; truths.len()]);
    let mut trials = 0;
    for rounds in 1.. {
        let mut score = |(place, truth): (usize, &f64)| {
            let runs = rounds <= LEAST_ROUNDS || !selection.is_out(place);
            // Strategies differ in how steady they are.
            let noise = noise * [1.0, 0.8, 1.2][place % 3];
            runs.then(|| truth + noise * random.sample::<f64, _>(StandardNormal))
        };
        let scores: Vec<_> = truths.iter().enumerate().map(&mut score).collect();
        trials += scores.iter().flatten().count();
        selection.add_round(&scores);
        let pick = (0..truths.len()).rev().find(|place| {
            selection.may_become_good_enough(*place) && selection.is_good_enough(*place)
        });
        if let Some(pick) = pick.filter(|_| rounds >= LEAST_ROUNDS) {
            return Ending {
                pick,
                rounds,
                trials,
            };
        }
    }
    unreachable!()
}

/// The rounds after which the highest mean is within the margin of the best 95 times in 100,
/// if the noise is known beforehand (Bechhofer's design, with Bonferroni's bound).
fn fixed_rounds(count: usize, noise: f64) -> f64 {
    let z = student(1e4).inverse_cdf(1.0 - ERROR_CHANCE / (count - 1) as f64);
    (2.0 * (z * noise / MARGIN.ln_1p()).powi(2))
        .ceil()
        .max(LEAST_ROUNDS.into())
}

/// `SELECTIONS=2000` gives the manual's figures.
#[test]
fn a_decided_pick_is_within_the_margin_of_the_best_95_times_in_100() {
    let selections =
        std::env::var("SELECTIONS").map_or(200, |selections| selections.parse().unwrap());
    for count in [2, 5, 15] {
        for noise in [0.03, 0.1, 0.25] {
            // In the worst case, all the others are just past the margin.
            let truths: Vec<_> = (0..count)
                .map(|place| {
                    if place == 0 {
                        1.01 * MARGIN.ln_1p()
                    } else {
                        0.0
                    }
                })
                .collect();
            let spread: Vec<_> = (0..count)
                .map(|place| -0.7 * place as f64 / (count - 1) as f64)
                .collect();
            let mean = |truths: &[f64], selections: u64| {
                let endings: Vec<_> = (0..selections)
                    .map(|seed| run(truths, noise, seed))
                    .collect();
                let figures: [fn(&Ending) -> f64; 3] = [
                    |end| f64::from(end.pick == 0),
                    |end| end.rounds.into(),
                    |end| end.trials as f64,
                ];
                figures.map(|figure| endings.iter().map(figure).sum::<f64>() / selections as f64)
            };
            let [right, rounds, _] = mean(&truths, selections);
            let [_, spread_rounds, spread_trials] = mean(&spread, selections / 10);
            println!(
                "{count} strategies, noise {noise}: right {right:.3} in {rounds:.0} rounds; spread out, \
                     {spread_rounds:.0} rounds and {:.0} a strategy; fixed {}",
                spread_trials / count as f64,
                fixed_rounds(count, noise)
            );
            assert!(right >= 0.95);
        }
    }
}

type Random = rand::rngs::Xoshiro256PlusPlus;

/// In how many of 1,000 runs one of five equals was called beaten: in 2, 3, 6 and 16 fixed rounds, and
/// at any look of 40 rounds.
fn false_losses(round: impl Fn(&mut Random) -> [f64; 5]) -> [usize; 5] {
    let mut random = stream(1, 0, Stream::Backoff, 0);
    let names_a_loser = |it: &Selection| (0..25).any(|pair| it.is_behind(pair / 5, pair % 5));
    [(2, false), (3, false), (6, false), (16, false), (40, true)].map(|(rounds, is_sequential)| {
        let errs = |_: &usize| {
            let mut selection = Selection::new(MARGIN, is_sequential, vec![true; 5]);
            (1..=rounds).any(|done| {
                selection.add_round(&round(&mut random).map(Some));
                let looks = done == rounds || (is_sequential && done >= LEAST_ROUNDS);
                looks && names_a_loser(&selection)
            })
        };
        (0..1000).filter(errs).count()
    })
}

/// It prints the manual's figures.
#[test]
fn simulation_of_five_equal_strategies_seldom_calls_one_beaten() {
    let normal = |random: &mut Random| random.sample::<f64, _>(StandardNormal);
    let noisy = |noise: f64| false_losses(|random| [(); 5].map(|()| noise * normal(random)));
    let wild = false_losses(|random| {
        [(); 5].map(|()| 0.1 * normal(random) - 2.0 * f64::from(random.random_bool(0.05)))
    });
    // The throughputs of five locks in 49 real rounds. Shuffled within a round, they are equals.
    let recorded = include_str!("../../../tests/fixtures/flash-sale-rounds.json");
    let recorded: [Vec<f64>; 5] = serde_json::from_str(recorded).unwrap();
    let real = false_losses(|random| {
        let round = random.random_range(0..recorded[0].len());
        let mut scores = recorded.each_ref().map(|rounds| rounds[round].ln());
        scores.shuffle(random);
        scores
    });
    let cases = [
        ("5%", noisy(0.05)),
        ("25%", noisy(0.25)),
        ("100%", noisy(1.0)),
        ("wild", wild),
        ("real", real),
    ];
    println!("{cases:?}");
    assert!(
        cases
            .iter()
            .flat_map(|(_, counts)| counts)
            .all(|count| *count <= 50)
    );
}

/// Six strategies, of which the second has these shares of the first's figure.
fn trailing(shares: &[f64], is_sequential: bool) -> Selection {
    let mut selection = Selection::new(MARGIN, is_sequential, vec![true; 6]);
    for (round, share) in shares.iter().enumerate() {
        let best = 0.2 * (round % 2) as f64;
        selection.add_round(&[Some(best), Some(best + share.ln()), None, None, None, None]);
    }
    selection
}

#[test]
fn neither_a_wild_round_nor_an_uneven_rout_hides_a_loss() {
    let steady = (0..15).map(|round| 0.15 + 0.05 * f64::from(round));
    let steady = Vec::from_iter(steady.chain([9.0]));
    for is_sequential in [false, true] {
        assert!(trailing(&steady, is_sequential).is_out(1));
        assert!(trailing(&[0.1, 0.02, 0.001], is_sequential).is_out(1));
        assert!(trailing(&[0.55, 0.3, 0.5, 0.35, 0.45, 0.56], is_sequential).is_out(1));
        assert!(!trailing(&[0.5, 0.9, 0.6], is_sequential).is_out(1));
        assert!(trailing(&[0.04, 0.03], is_sequential).is_out(1));
        assert!(!trailing(&[0.76], is_sequential).is_out(1));
    }
    assert!(trailing(&[0.5, 0.51, 0.49, 0.5, 0.52, 0.48, 0.5, 4.0], false).is_out(1));
}

#[test]
fn nothing_can_beat_a_score_that_is_nearly_perfect() {
    let mut selection = Selection::new(MARGIN, false, vec![true; 2]);
    for shares in [[0.95, 0.2], [0.96, 0.9], [0.95, 0.5]] {
        selection.add_round(&shares.map(|share: f64| Some(share.ln())));
    }
    assert!(!selection.is_good_enough(0));
    assert!(selection.with_perfect_score(Some(0.0)).is_good_enough(0));
}
