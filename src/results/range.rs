//! A figure with its uncertainty. The unit of evidence is the trial.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The mean of some trials' figures, and its standard error.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    pub count: usize,
    pub mean: f64,
    /// Not a number for a single trial.
    pub error: f64,
}

impl Sample {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().collect();
        let count = values.len();
        (count > 0).then(|| Self {
            count,
            mean: (&values).mean(),
            error: (values.variance() / count as f64).sqrt(),
        })
    }

    /// The standard deviation of one trial's figure.
    pub fn deviation(&self) -> f64 {
        self.error * (self.count as f64).sqrt()
    }

    /// Student's 95% interval; none for a single trial.
    pub fn interval(&self) -> Option<(f64, f64)> {
        let margin = StudentsT::new(0.0, 1.0, self.count as f64 - 1.0)
            .ok()?
            .inverse_cdf(0.975)
            * self.error;
        Some((self.mean - margin, self.mean + margin))
    }
}

/// The ends are none when there are too few trials, and the estimate when there is nothing at all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub estimate: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Range {
    /// The mean and Student's interval of figures that cannot be negative.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let sample = Sample::of(values);
        let (low, high) = sample.and_then(|sample| sample.interval()).unzip();
        Self {
            estimate: sample.map(|sample| sample.mean),
            low: low.map(|low| low.max(0.0)),
            high,
        }
    }

    /// For a figure of all trials pooled, from its value with each trial left out (the jackknife).
    pub fn pooled(estimate: Option<f64>, leaving_one_out: Vec<f64>) -> Self {
        let sample = Sample::of(leaving_one_out).zip(estimate);
        let sample = sample.map(|(sample, mean)| Sample {
            mean,
            error: sample.error * (sample.count - 1) as f64,
            ..sample
        });
        let (low, high) = sample.and_then(|sample| sample.interval()).unzip();
        Self {
            estimate,
            low: low.map(|low| low.max(0.0)),
            high,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_trials_take_t_of_2_776() {
        let range = Range::of([8.0, 9.0, 10.0, 11.0, 12.0]);
        assert_eq!(range.estimate, Some(10.0));
        assert!((range.high.unwrap() - 10.0 - 2.776_445 * 0.5_f64.sqrt()).abs() < 1e-5);
    }

    #[test]
    fn the_jackknife_of_a_mean_is_students_interval() {
        let pooled = Range::pooled(Some(10.0), vec![10.5, 10.0, 9.5]);
        let plain = Range::of([9.0, 10.0, 11.0]);
        assert!((pooled.high.unwrap() - plain.high.unwrap()).abs() < 1e-9);
    }

    #[test]
    fn one_trial_has_no_interval() {
        assert_eq!(
            Range::of([3.0]),
            Range {
                estimate: Some(3.0),
                low: None,
                high: None
            }
        );
    }
}
