//! What a detector is shown of a host: its CPU or, in HLRHOD, all three resources merged.

use super::history::WINDOW;
use super::{Detector, History};
use crate::{Mhz, Resource, Resources};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gauge {
    Cpu,
    Hybrid,
}

/// Each input is a utilisation. With CPU alone, this is the CPU's.
pub fn hybrid_load(utilisation: [f64; 3]) -> f64 {
    let [cpu, memory, network] = utilisation.map(|used| 1.0 - used.clamp(0.0, 1.0));
    1.0 - cpu * (memory * network).sqrt().sqrt()
}

fn amounts(resources: &Resources) -> [f64; 3] {
    Resource::ALL.map(|resource| resources.amount(resource))
}

impl Gauge {
    #[inline]
    pub(super) fn record(self, history: &mut History, demand: &Resources) {
        match self {
            Self::Cpu => history.push(demand.cpu.0),
            Self::Hybrid => history.push_sample(amounts(demand)),
        }
    }

    pub(super) fn assume(self, demand: &Resources) -> History {
        match self {
            Self::Cpu => History::assumed([demand.cpu.0]),
            Self::Hybrid => History::assumed(amounts(demand)),
        }
    }

    /// As [`Detector::pressure`]. A merged load does not add up, so there only demand is bounded.
    pub(super) fn pressure(self, detector: &Detector, demand: Mhz, history: &History) -> Mhz {
        if self == Self::Cpu { detector.pressure(demand, history) } else { demand }
    }

    pub(super) fn pressure_max(self, detector: &Detector, history: &History, capacity: Mhz) -> Mhz {
        if self == Self::Cpu { detector.pressure_max(history, capacity) } else { capacity }
    }

    #[inline]
    pub(super) fn fires(
        self,
        detector: &Detector,
        demand: &Resources,
        history: &History,
        capacity: &Resources,
    ) -> bool {
        if self == Self::Cpu {
            return detector.fires(demand.cpu, history.values(), capacity.cpu);
        }
        let capacity = amounts(capacity);
        let merge =
            |sample: &[f64; 3]| hybrid_load([0, 1, 2].map(|index| sample[index] / capacity[index]));
        let (samples, mut merged) = (history.values().as_chunks().0, [0.0; WINDOW / 3]);
        merged.iter_mut().zip(samples).for_each(|(merged, sample)| *merged = merge(sample));
        detector.fires(Mhz(merge(&amounts(demand))), &merged[..samples.len()], Mhz(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::super::Trend;
    use super::*;

    #[test]
    fn the_check_values_hold() {
        assert!((hybrid_load([0.5, 0.8, 0.0]) - 0.665_630).abs() < 1e-6);
        assert!((hybrid_load([0.37, 0.0, 0.0]) - 0.37).abs() < 1e-12);
        assert_eq!(hybrid_load([0.1, 1.5, 0.0]), 1.0);
    }

    #[test]
    fn hlrhod_fires_above_seven_tenths_at_first_and_by_its_forecast_from_ten_samples() {
        let detector = Detector::Regression { safety: 1.2, trend: Trend::local(false) };
        let fires = |gauge: Gauge, samples: usize, memory: f64| {
            let (demand, mut history) = (Resources::new(60.0, memory, 0.0), History::default());
            (0..samples).for_each(|_| gauge.record(&mut history, &demand));
            gauge.fires(&detector, &demand, &history, &Resources::new(100.0, 100.0, 100.0))
        };
        // The merged loads are 0.775 and 0.850.
        assert_eq!([9, 10].map(|samples| fires(Gauge::Hybrid, samples, 90.0)), [true, false]);
        assert!(fires(Gauge::Hybrid, 10, 98.0));
        assert!(!fires(Gauge::Cpu, 10, 98.0));
    }
}
