//! Overload detectors (Beloglazov and Buyya, 2012).

use super::history::{History, WINDOW};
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

    /// A measure of load that adds up over VMs: the forecast where that does, and else the demand.
    pub(super) fn pressure(&self, demand: Mhz, history: &History) -> Mhz {
        match self {
            Self::Regression { trend, .. } if !trend.robust => {
                Mhz(trend.forecast(history.newest()))
            }
            _ => demand,
        }
    }

    /// With more [`Detector::pressure`] than this, a host with this history or a longer one is
    /// overloaded or past its capacity.
    pub(super) fn pressure_max(&self, history: &History, capacity: Mhz) -> Mhz {
        match self {
            Self::Threshold(threshold) => capacity * *threshold,
            Self::Regression { safety, trend } if !trend.robust => {
                let is_early = history.values().len() < FIT_SAMPLES;
                if is_early { Mhz(f64::INFINITY) } else { capacity * safety.recip() }
            }
            _ => capacity,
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
        let cutoff =
            Some(6.0 * Sorted::new(&residuals).median()).filter(|&cutoff| cutoff > 1e-9)?;
        let bisquare = |age: usize| (1.0 - (residuals[age] / cutoff).powi(2)).max(0.0).powi(2);
        Some(fit(samples, &std::array::from_fn(|age| self.weights[age] * bisquare(age)))?(-1.0))
    }
}

/// The weighted least-squares line, as a function of age.
#[inline]
fn fit(
    samples: &[f64; FIT_SAMPLES],
    weights: &[f64; FIT_SAMPLES],
) -> Option<impl Fn(f64) -> f64 + use<>> {
    let [mut total, mut x, mut y, mut xx, mut xy] = [0.0; 5];
    for (age, (sample, weight)) in samples.iter().zip(weights).enumerate() {
        let weighted_age = weight * age as f64;
        (total, x, y) = (total + weight, x + weighted_age, y + weight * sample);
        (xx, xy) = (xx + weighted_age * age as f64, xy + weighted_age * sample);
    }
    let slope = (total * xy - x * y) / (total * xx - x * x);
    let newest = (y - slope * x) / total;
    slope.is_finite().then_some(move |age: f64| newest + slope * age)
}

/// Up to [`WINDOW`] amounts in rising order. They are sorted by their bits, which for numbers that
/// are not negative gives the same order several times faster. These detectors spend their time here.
struct Sorted([u64; WINDOW], usize);

impl Sorted {
    #[inline]
    fn new(amounts: &[f64]) -> Self {
        let (mut bits, len) = ([0; WINDOW], amounts.len().min(WINDOW));
        bits.iter_mut().zip(amounts).for_each(|(bits, amount)| *bits = amount.abs().to_bits());
        bits[..len].sort_unstable();
        Self(bits, len)
    }

    fn at(&self, index: usize) -> f64 {
        f64::from_bits(self.0[index])
    }

    /// The median of `ranked`, which gives the value at each index of a sorted list of this length.
    fn middle(&self, ranked: impl Fn(usize) -> f64) -> f64 {
        (ranked((self.1 - 1) / 2) + ranked(self.1 / 2)) / 2.0
    }

    fn median(&self) -> f64 {
        self.middle(|index| self.at(index))
    }
}

fn median_absolute_deviation(history: &[f64]) -> f64 {
    let sorted = Sorted::new(history);
    let median = sorted.median();
    // The values nearest the median are neighbours, so no second sort is needed.
    let reach =
        |first: usize, last: usize| (median - sorted.at(first)).max(sorted.at(last) - median);
    sorted.middle(|index| {
        (index..sorted.1).map(|last| reach(last - index, last)).fold(f64::MAX, f64::min)
    })
}

/// The quartiles are the values of rank (n + 1) / 4 and 3 (n + 1) / 4, with halves rounded up.
fn interquartile_range(history: &[f64]) -> f64 {
    let sorted = Sorted::new(history);
    let quartile = |which: usize| sorted.at((which * (sorted.1 + 1) + 2) / 4 - 1);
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
