//! Means and confidence intervals.

use serde::Serialize;
use serde::ser::SerializeMap;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::Record;

/// A column of the comparison.
pub struct Measure {
    pub key: &'static str,
    pub heading: &'static str,
    pub decimals: usize,
    pub of: fn(&Record) -> f64,
}

pub const MEASURES: [Measure; 8] = [
    Measure {
        key: "energy_kwh",
        heading: "Energy, kWh",
        decimals: 1,
        of: |run| run.results.energy_kwh,
    },
    Measure {
        key: "energy_over_floor",
        heading: "/ floor",
        decimals: 3,
        of: |run| run.results.energy_kwh / run.results.floor_kwh,
    },
    Measure { key: "saving_pct", heading: "Saving, %", decimals: 1, of: |run| run.saving_pct },
    Measure {
        key: "overload_pct",
        heading: "Overload, %",
        decimals: 2,
        of: |run| run.results.overload_pct,
    },
    Measure {
        key: "unserved_pct",
        heading: "Unserved, %",
        decimals: 3,
        of: |run| run.results.unserved_pct,
    },
    Measure {
        key: "migrations",
        heading: "Migrations",
        decimals: 0,
        of: |run| run.results.migrations as f64,
    },
    Measure {
        key: "migrations_per_vm_day",
        heading: "/ VM-day",
        decimals: 2,
        of: |run| run.results.migrations_per_vm_day,
    },
    Measure { key: "slav_pct", heading: "SLAV, %", decimals: 5, of: |run| run.results.slav_pct },
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub mean: f64,
    /// Half the width of the 95% interval, by Student's t. One sample has none.
    pub ci95: Option<f64>,
}

impl Estimate {
    pub fn of(samples: &[f64]) -> Self {
        let count = samples.len() as f64;
        let t = StudentsT::new(0.0, 1.0, count - 1.0).ok();
        Self {
            mean: samples.mean(),
            ci95: t.map(|t| t.inverse_cdf(0.975) * samples.std_dev() / count.sqrt()),
        }
    }

    pub fn text(&self, decimals: usize) -> String {
        let Self { mean, ci95 } = self;
        ci95.map_or_else(
            || format!("{mean:.decimals$}"),
            |half| format!("{mean:.decimals$} ±{half:.decimals$}"),
        )
    }
}

/// One policy over all its runs.
#[derive(Clone, Debug)]
pub struct Summary {
    pub policy: String,
    pub limits: &'static str,
    /// In the order of [`MEASURES`].
    estimates: [Estimate; MEASURES.len()],
}

impl Summary {
    /// Seeds of one trace are not independent samples of traces, so they are averaged first.
    pub(super) fn new(runs: &[Record], seeds: usize) -> Self {
        let group = if runs.len() > seeds { seeds } else { 1 };
        let estimate = |measure: &Measure| {
            Estimate::of(
                &runs
                    .chunks(group)
                    .map(|runs| runs.iter().map(measure.of).mean())
                    .collect::<Vec<_>>(),
            )
        };
        Self {
            policy: runs[0].policy.clone(),
            limits: runs[0].limits,
            estimates: MEASURES.each_ref().map(estimate),
        }
    }

    /// Panics unless `key` is that of one of the [`MEASURES`].
    pub fn get(&self, key: &str) -> Estimate {
        self.estimates
            [MEASURES.iter().position(|measure| measure.key == key).expect("a key of MEASURES")]
    }

    pub fn cells(&self) -> impl Iterator<Item = String> {
        MEASURES
            .iter()
            .zip(self.estimates)
            .map(|(measure, estimate)| estimate.text(measure.decimals))
    }
}

impl Serialize for Summary {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("policy", &self.policy)?;
        map.serialize_entry("limits", self.limits)?;
        MEASURES
            .iter()
            .zip(&self.estimates)
            .try_for_each(|(measure, estimate)| map.serialize_entry(measure.key, estimate))?;
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_follows_students_t() {
        // t = 4.3027 for two degrees of freedom, and the standard error is 2 / sqrt(3).
        assert_eq!(Estimate::of(&[8.0, 10.0, 12.0]).text(3), "10.000 ±4.968");
        assert_eq!(Estimate::of(&[8.0]), Estimate { mean: 8.0, ci95: None });
    }
}
