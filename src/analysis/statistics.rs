//! Tests over trials.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::results::Sample;

/// The chance of even one false regression in a comparison.
pub const SIGNIFICANCE: f64 = 0.02;
const POWER: f64 = 0.8;
const MOST_TRIALS: usize = 1_000;

pub fn student(freedom: f64) -> StudentsT {
    StudentsT::new(0.0, 1.0, freedom).expect("there is at least one degree of freedom")
}

/// Student's test of how far the mean of one set of trials lies above that of another. It takes
/// both to be equally noisy, as they are if nothing has changed.
#[derive(Debug, Clone, Copy)]
pub struct TwoSamples {
    pub difference: f64,
    error: f64,
    freedom: f64,
    /// The variance of one trial's figure.
    variance: f64,
}

impl TwoSamples {
    /// Tests the two samples; none with fewer than two trials on a side.
    pub fn of(from: Sample, to: Sample) -> Option<Self> {
        let squares = |side: Sample| side.error.powi(2) * (side.count * (side.count - 1)) as f64;
        let freedom = (from.count + to.count - 2) as f64;
        let variance = (squares(from) + squares(to)) / freedom;
        let error = (variance / from.count as f64 + variance / to.count as f64).sqrt();
        error.is_finite().then_some(Self {
            difference: to.mean - from.mean,
            error,
            freedom,
            variance,
        })
    }

    /// Tests the `differences` within pairs of trials; none with fewer than two pairs.
    pub fn paired(differences: Sample) -> Option<Self> {
        differences.error.is_finite().then(|| Self {
            difference: differences.mean,
            error: differences.error,
            freedom: differences.count as f64 - 1.0,
            variance: differences.deviation().powi(2) / 2.0,
        })
    }

    /// Whether no trial differs from any other, so that there is nothing to test.
    pub fn is_constant(&self) -> bool {
        self.error == 0.0 && self.difference == 0.0
    }

    /// The chance of a rise at least this large, had nothing changed.
    pub fn p_of_rise(&self) -> f64 {
        let t = self.difference / self.error;
        if t.is_nan() {
            0.5
        } else {
            student(self.freedom).sf(t)
        }
    }

    /// Half the width of the difference's interval, which leaves out that `chance` at each end.
    pub fn margin(&self, chance: f64) -> f64 {
        student(self.freedom).inverse_cdf(1.0 - chance) * self.error
    }

    /// The trials a side that would show a rise of `size` four times in five, among that many
    /// `tests`; none if no allowed number would.
    pub fn trials_to_show(&self, size: f64, tests: usize) -> Option<usize> {
        let counts: Vec<_> = (2..=MOST_TRIALS).collect();
        let too_few = |&count: &usize| {
            let t = student(2.0 * (count as f64 - 1.0));
            (t.inverse_cdf(1.0 - SIGNIFICANCE / tests as f64) + t.inverse_cdf(POWER))
                * (2.0 * self.variance / count as f64).sqrt()
                > size
        };
        counts.get(counts.partition_point(too_few)).copied()
    }
}

/// Holm's adjustment: the chance of even one false finding among all stays at the chosen level.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|a, b| p_values[*a].total_cmp(&p_values[*b]));
    let mut adjusted = vec![1.0; p_values.len()];
    let mut highest = 0.0_f64;
    for (rank, place) in order.into_iter().enumerate() {
        highest = highest.max(p_values[place] * (p_values.len() - rank) as f64);
        adjusted[place] = highest.min(1.0);
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compared(from: &[f64], to: &[f64]) -> Option<TwoSamples> {
        TwoSamples::of(Sample::of(from.to_vec())?, Sample::of(to.to_vec())?)
    }

    /// Student's sleep data, for which R's `t.test` with `var.equal` gives p = 0.07919 and -0.2039
    /// to 3.3639.
    #[test]
    fn the_test_agrees_with_r() {
        let first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0];
        let second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4];
        let test = compared(&first, &second).unwrap();
        assert!((2.0 * test.p_of_rise() - 0.07919).abs() < 1e-5);
        assert!((test.difference + test.margin(0.025) - 3.3639).abs() < 1e-4);
    }

    /// The same data by patient, for which R's paired `t.test` gives p = 0.002833.
    #[test]
    fn the_paired_test_agrees_with_r() {
        let differences = [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4];
        let test = TwoSamples::paired(Sample::of(differences).unwrap()).unwrap();
        assert!((2.0 * test.p_of_rise() - 0.002833).abs() < 1e-6);
    }

    #[test]
    fn constant_figures_differ_for_certain_and_one_trial_proves_nothing() {
        assert_eq!(compared(&[3.0; 2], &[4.0; 2]).unwrap().p_of_rise(), 0.0);
        assert_eq!(compared(&[3.0; 2], &[3.0; 2]).unwrap().p_of_rise(), 0.5);
        assert!(compared(&[3.0], &[4.0, 4.1]).is_none());
    }

    /// The textbook size for one standard deviation, one-sided at 1% with a power of 80%.
    #[test]
    fn a_rise_of_one_deviation_takes_22_trials() {
        let test = compared(&[-1.0, 0.0, 1.0], &[-1.0, 0.0, 1.0]).unwrap();
        assert_eq!(test.trials_to_show(1.0, 2), Some(22));
    }

    #[test]
    fn holm_steps_down() {
        assert_eq!(holm(&[0.04, 0.01, 0.03, 0.9]), [0.09, 0.04, 0.09, 0.9]);
    }
}
