//! Overload detectors (Beloglazov and Buyya, 2012).

use super::history::WINDOW;
use crate::Mhz;

/// Stands in for the adaptive detectors until they have enough history.
const EARLY_THRESHOLD: f64 = 0.7;
const SPREAD_SAMPLES_MIN: usize = 12;
const FIT_SAMPLES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detector {
    /// THR: utilisation is above a fixed threshold.
    Threshold(f64),
    /// MAD: the threshold is 1 less `safety` times the median absolute deviation.
    Deviation { safety: f64 },
    /// IQR: the threshold is 1 less `safety` times the interquartile range.
    Range { safety: f64 },
    /// LR and LRR: `safety` times the next value of a fitted line reaches 1.
    Regression { safety: f64, trend: Trend },
}

impl Detector {
    /// Whether a host with this demand is overloaded. `history` is in MHz, newest first.
    #[inline]
    pub fn fires(&self, demand: Mhz, history: &[f64], capacity: Mhz) -> bool {
        let utilisation = demand / capacity;
        match self {
            Self::Threshold(threshold) => utilisation > *threshold,
            Self::Deviation { safety } if history.len() >= SPREAD_SAMPLES_MIN => {
                utilisation > 1.0 - safety * median_absolute_deviation(history) / capacity.0
            }
            Self::Range { safety } if history.len() >= SPREAD_SAMPLES_MIN => {
                utilisation > 1.0 - safety * interquartile_range(history) / capacity.0
            }
            Self::Regression { safety, trend } => match history.first_chunk() {
                Some(recent) => safety * trend.forecast(recent) >= capacity.0,
                None => utilisation > EARLY_THRESHOLD,
            },
            Self::Deviation { .. } | Self::Range { .. } => utilisation > EARLY_THRESHOLD,
        }
    }
}

/// Extends a weighted least-squares line through the ten newest samples by one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trend {
    weights: [f64; FIT_SAMPLES],
    /// The forecast is linear in the samples, with these factors.
    factors: [f64; FIT_SAMPLES],
    robust: bool,
}

impl Trend {
    /// `weights` are newest first. With `robust`, it refits once with outliers weighted down.
    pub fn new(weights: [f64; FIT_SAMPLES], robust: bool) -> Self {
        let only = |index| std::array::from_fn(|age| f64::from(age == index));
        let factors =
            std::array::from_fn(|index| fit(&only(index), &weights).map_or(0.0, |line| line(-1.0)));
        Self { weights, factors, robust }
    }

    /// Local regression's tricube weights, in which the two oldest samples count as the third.
    pub fn local(robust: bool) -> Self {
        Self::new(
            std::array::from_fn(|age| (1.0 - (age.min(7) as f64 / 9.0).powi(3)).powi(3)),
            robust,
        )
    }

    #[inline]
    fn forecast(&self, samples: &[f64; FIT_SAMPLES]) -> f64 {
        let plain =
            || samples.iter().zip(&self.factors).map(|(sample, factor)| sample * factor).sum();
        self.robust.then(|| self.robust_forecast(samples)).flatten().unwrap_or_else(plain)
    }

    /// `None` if the first fit is already exact for most samples.
    fn robust_forecast(&self, samples: &[f64; FIT_SAMPLES]) -> Option<f64> {
        let line = fit(samples, &self.weights)?;
        let residuals: [f64; FIT_SAMPLES] =
            std::array::from_fn(|age| (samples[age] - line(age as f64)).abs());
        let cutoff = Some(6.0 * median(&mut residuals.clone())).filter(|&cutoff| cutoff > 1e-9)?;
        let bisquare = |age: usize| (1.0 - (residuals[age] / cutoff).powi(2)).max(0.0).powi(2);
        Some(fit(samples, &std::array::from_fn(|age| self.weights[age] * bisquare(age)))?(-1.0))
    }
}

/// The weighted least-squares line, as a function of age.
fn fit(
    samples: &[f64; FIT_SAMPLES],
    weights: &[f64; FIT_SAMPLES],
) -> Option<impl Fn(f64) -> f64 + use<>> {
    let sum = |term: &dyn Fn(f64, f64) -> f64| {
        (0..FIT_SAMPLES).map(|age| weights[age] * term(age as f64, samples[age])).sum::<f64>()
    };
    let total = sum(&|_, _| 1.0);
    let (mean_age, mean) = (sum(&|age, _| age) / total, sum(&|_, sample| sample) / total);
    let slope =
        sum(&|age, sample| (age - mean_age) * sample) / sum(&|age, _| (age - mean_age).powi(2));
    slope.is_finite().then_some(move |age: f64| mean + slope * (age - mean_age))
}

fn median(values: &mut [f64]) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn copy_into<'a>(buffer: &'a mut [f64; WINDOW], history: &[f64]) -> &'a mut [f64] {
    let values = &mut buffer[..history.len().min(WINDOW)];
    values.copy_from_slice(&history[..values.len()]);
    values
}

fn median_absolute_deviation(history: &[f64]) -> f64 {
    let mut buffer = [0.0; WINDOW];
    let values = copy_into(&mut buffer, history);
    let middle = median(values);
    values.iter_mut().for_each(|value| *value = (*value - middle).abs());
    median(values)
}

/// The quartiles are the values of rank (n + 1) / 4 and 3 (n + 1) / 4, with halves rounded up.
fn interquartile_range(history: &[f64]) -> f64 {
    let mut buffer = [0.0; WINDOW];
    let values = copy_into(&mut buffer, history);
    values.sort_unstable_by(f64::total_cmp);
    let quartile = |which: usize| values[(which * (values.len() + 1) + 2) / 4 - 1];
    quartile(3) - quartile(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fires(detector: Detector, demand: f64, history: &[f64]) -> bool {
        detector.fires(Mhz(demand), history, Mhz(100.0))
    }

    #[test]
    fn spread_lowers_the_threshold_once_there_are_twelve_samples() {
        let ramp: Vec<f64> = (1..=30).map(f64::from).collect();
        assert_eq!((median_absolute_deviation(&ramp), interquartile_range(&ramp)), (7.5, 15.0));
        for (detector, threshold) in
            [(Detector::Deviation { safety: 2.0 }, 85.0), (Detector::Range { safety: 1.5 }, 77.5)]
        {
            assert!(
                fires(detector, threshold + 0.1, &ramp) && !fires(detector, threshold - 0.1, &ramp)
            );
            assert!(fires(detector, 70.1, &ramp[..11]) && !fires(detector, 70.1, &ramp[..12]));
        }
    }

    #[test]
    fn regression_extends_a_line_and_ignores_the_present_demand() {
        let rising: [f64; 10] = std::array::from_fn(|age| 80.0 - 4.0 * age as f64);
        for robust in [false, true] {
            assert!((Trend::local(robust).forecast(&rising) - 84.0).abs() < 1e-9);
            let detector = |safety| Detector::Regression { safety, trend: Trend::local(robust) };
            assert!(fires(detector(1.2), 0.0, &rising) && !fires(detector(1.19), 99.0, &rising));
        }
    }

    #[test]
    fn local_regression_favours_recent_samples_and_the_robust_one_discounts_an_outlier() {
        let turned_up = [70.0, 60.0, 50.0, 40.0, 40.0, 40.0, 40.0, 40.0, 40.0, 40.0];
        assert!(
            Trend::local(false).forecast(&turned_up)
                > Trend::new([1.0; 10], false).forecast(&turned_up) + 4.0
        );
        let spike = [50.0, 51.0, 49.0, 150.0, 50.0, 51.0, 49.0, 50.0, 51.0, 49.0];
        assert!(Trend::local(false).forecast(&spike) > 60.0);
        assert!((Trend::local(true).forecast(&spike) - 50.0).abs() < 2.0);
    }
}
