//! The Universal Scalability Law, fitted by least squares with α and β not negative.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use rmpfit::{MPFitter, MPPar, MPResult};

use crate::results::{RunResult, Scalability, Settings, describe};

const CLIENTS: &str = "load.clients";
/// Three parameters pass through any three points, so it takes a fourth to judge the fit.
const FEWEST_LOADS: usize = 4;
/// A peak this many times past the highest load that was measured is guesswork.
const FURTHEST_PEAK: f64 = 10.0;

/// The parameters are α, β × the highest load, and γ over its first guess, so that all are near 1.
struct Problem<'a> {
    points: &'a [[f64; 2]],
    highest_load: f64,
    first_gamma: f64,
    limits: [MPPar; 3],
}

impl Problem<'_> {
    fn law(&self, parameters: &[f64]) -> Scalability {
        Scalability {
            alpha: parameters[0],
            beta: parameters[1] / self.highest_load,
            gamma: parameters[2] * self.first_gamma,
            ..Scalability::default()
        }
    }
}

impl MPFitter for Problem<'_> {
    fn eval(&mut self, parameters: &[f64], residuals: &mut [f64]) -> MPResult<()> {
        let law = self.law(parameters);
        for (residual, [load, throughput]) in residuals.iter_mut().zip(self.points) {
            *residual = (law.throughput_at(*load) - throughput) / self.first_gamma;
        }
        Ok(())
    }

    fn number_of_points(&self) -> usize {
        self.points.len()
    }

    fn parameters(&self) -> &[MPPar] {
        &self.limits
    }
}

fn distinct_loads(points: &[[f64; 2]]) -> usize {
    BTreeSet::from_iter(points.iter().map(|[load, _]| load.to_bits())).len()
}

/// Each point is a load and its throughput. None if they are too few, or all zero.
pub fn fit(points: &[[f64; 2]]) -> Option<Scalability> {
    let highest = |figure: fn(&[f64; 2]) -> f64| points.iter().map(figure).fold(0.0, f64::max);
    let not_negative = || MPPar {
        limited_low: true,
        step: 1e-8,
        ..MPPar::new()
    };
    let share = MPPar {
        limited_up: true,
        limit_up: 1.0,
        ..not_negative()
    };
    let mut problem = Problem {
        points,
        highest_load: highest(|[load, _]| *load),
        first_gamma: highest(|[load, throughput]| throughput / load),
        limits: [share, not_negative(), not_negative()],
    };
    if distinct_loads(points) < 3 || problem.first_gamma <= 0.0 {
        return None;
    }
    // Several starts, as one may end in a corner of the limits.
    let starts = [
        [0.001, 0.001, 1.0],
        [0.05, 0.05, 1.0],
        [0.5, 0.5, 1.0],
        [0.0, 0.0, 1.0],
        [1.0, 0.0, 1.0],
    ];
    let fits = starts.into_iter().filter_map(|mut parameters| {
        Some((problem.mpfit(&mut parameters).ok()?.best_norm, parameters))
    });
    let (_, parameters) = fits.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let mut law = problem.law(&parameters);

    let mean_of = |figure: &dyn Fn(&[f64; 2]) -> f64| {
        points.iter().map(figure).sum::<f64>() / points.len() as f64
    };
    let mean = mean_of(&|[_, throughput]| *throughput);
    let unexplained = mean_of(&|[load, measured]| (measured - law.throughput_at(*load)).powi(2));
    let variance = mean_of(&|[_, throughput]| (throughput - mean).powi(2));
    law.r_squared = (variance > 0.0).then(|| 1.0 - unexplained / variance);
    law.relative_error = unexplained.sqrt() / mean;
    // A flat curve leaves nothing for R² to explain, however close the fit.
    let is_close =
        law.relative_error <= 0.03 || (law.relative_error <= 0.1 && law.r_squared >= Some(0.9));
    law.fits_well = is_close && distinct_loads(points) >= FEWEST_LOADS;
    let peak = ((1.0 - law.alpha) / law.beta).sqrt().max(1.0);
    law.peak_load =
        (law.fits_well && law.beta > 1e-12 && peak <= FURTHEST_PEAK * problem.highest_load)
            .then_some(peak);
    law.peak_throughput = law.peak_load.map(|load| law.throughput_at(load));
    law.points = points.into();
    law.relative_error.is_finite().then_some(law)
}

/// A fit for each strategy of a closed-loop sweep over the number of clients.
pub fn of_sweep(result: &RunResult) -> Vec<Scalability> {
    let mut curves: IndexMap<_, (Settings, Vec<[f64; 2]>)> = IndexMap::new();
    for cell in &result.cells {
        let mut rest = cell.settings.clone();
        if rest.shift_remove(CLIENTS).is_some() && cell.terms.rate.is_none() {
            let curve = curves.entry((&cell.strategy, describe(&rest)));
            let (_, points) = curve.or_insert((rest, Vec::new()));
            let point = |throughput| [cell.terms.clients.into(), throughput];
            points.extend(cell.throughput.estimate.map(point));
        }
    }
    let curves = curves.into_iter();
    let fits = curves.filter_map(|((strategy, _), (settings, points))| {
        Some(Scalability {
            strategy: Some(strategy.clone()),
            settings,
            ..fit(&points)?
        })
    });
    fits.collect()
}

/// Fits a user's own points, or says why they cannot be fitted.
pub fn of_points(points: &[[f64; 2]]) -> Result<Scalability, String> {
    let loads = distinct_loads(points);
    if loads < FEWEST_LOADS {
        return Err(format!(
            "it has {loads} different loads; measure at least {FEWEST_LOADS}"
        ));
    }
    fit(points).ok_or_else(|| "its throughputs are all zero, or too extreme".into())
}

/// The load that appears most often and how often, if any appears twice.
pub fn repeated_load(points: &[[f64; 2]]) -> Option<(f64, usize)> {
    let mut loads: Vec<_> = points.iter().map(|[load, _]| *load).collect();
    loads.sort_by(|one, other| other.total_cmp(one));
    let most = loads.chunk_by(f64::eq).max_by_key(|same| same.len())?;
    (most.len() > 1).then_some((most[0], most.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(throughput: impl Fn(f64) -> f64) -> Scalability {
        fit(&[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0].map(|load| [load, throughput(load)])).unwrap()
    }

    /// SPEC SDM91, as the R package `usl` fits it.
    #[test]
    fn agrees_with_the_published_fit() {
        let loads = [1.0, 18.0, 36.0, 72.0, 108.0, 144.0, 216.0];
        let throughputs = [64.9, 995.9, 1652.4, 1853.2, 1828.9, 1775.0, 1702.2];
        let points = loads.into_iter().zip(throughputs).map(Into::into);
        let law = fit(&Vec::from_iter(points)).unwrap();
        for (figure, published) in [
            (law.alpha, 0.02773),
            (law.beta, 0.0001044),
            (law.gamma, 89.995),
            (law.peak_load.unwrap(), 96.5),
            (law.peak_throughput.unwrap(), 1884.0),
        ] {
            let error = (figure / published - 1.0).abs();
            assert!(error < 5e-4, "{figure} against {published}");
        }
    }

    #[test]
    fn linear_flat_and_superlinear_curves_have_no_peak_and_no_negative_parameter() {
        let flat = fitted(|_| 900.0);
        assert!(flat.fits_well && flat.alpha > 0.999);
        let superlinear = fitted(|load| load.powf(1.1));
        for law in [fitted(|load| 50.0 * load), flat, superlinear] {
            assert!(law.alpha >= 0.0 && law.beta >= 0.0, "{law:?}");
            assert_eq!(law.peak_load, None);
        }
    }

    #[test]
    fn a_poor_fit_predicts_nothing() {
        let is_dip = |load: f64| load.log2() % 2.0 == 0.0;
        let law = fitted(|load| if is_dip(load) { 100.0 } else { 900.0 });
        assert!(!law.fits_well && law.peak_load.is_none());
    }
}
