//! Means and confidence intervals.

use serde::Serialize;
use serde::ser::SerializeMap;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::{JobResults, Record};

/// A column of the comparison. It is left out unless every run has it.
#[derive(Debug)]
struct Measure {
    key: &'static str,
    heading: &'static str,
    decimals: usize,
    of: fn(&Record) -> Option<f64>,
}

const fn measure(
    key: &'static str,
    heading: &'static str,
    decimals: usize,
    of: fn(&Record) -> Option<f64>,
) -> Measure {
    Measure { key, heading, decimals, of }
}

fn jobs(run: &Record) -> Option<&JobResults> {
    Some(&run.results.jobs).filter(|jobs| jobs.jobs > 0)
}

const MEASURES: &[Measure] = &[
    measure("energy_kwh", "Energy, kWh", 1, |run| Some(run.results.energy_kwh)),
    measure("energy_over_floor", "/ floor", 3, |run| {
        Some(run.results.energy_kwh / run.results.floor_kwh)
    }),
    measure("saving_pct", "Saving, %", 1, |run| Some(run.saving_pct)),
    measure("co2_kg", "CO2, kg", 1, |run| run.results.co2_kg),
    measure("cost", "Cost", 2, |run| run.results.cost),
    measure("overload_pct", "Overload, %", 2, |run| Some(run.results.overload_pct)),
    measure("unserved_pct", "Unserved, %", 3, |run| Some(run.results.unserved_pct)),
    measure("migrations", "Migrations", 0, |run| Some(run.results.migrations as f64)),
    measure("migrations_per_vm_day", "/ VM-day", 2, |run| Some(run.results.migrations_per_vm_day)),
    measure("slav_pct", "SLAV, %", 5, |run| Some(run.results.slav_pct)),
    measure("hpc_slowdown", "HPC slowdown", 4, |run| run.results.jobs.hpc_slowdown),
    measure("mean_wait_s", "Mean wait, s", 0, |run| Some(jobs(run)?.mean_wait_s)),
    measure("throughput_per_h", "Jobs an hour", 2, |run| Some(jobs(run)?.throughput_per_h)),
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
    estimates: Vec<(&'static Measure, Estimate)>,
}

impl Summary {
    /// Seeds of one trace are not independent samples of traces, so they are averaged first.
    /// `all` are the runs of every policy.
    pub(super) fn new(runs: &[Record], seeds: usize, all: &[Record]) -> Self {
        let group = if runs.len() > seeds { seeds } else { 1 };
        let estimate = |measure: &'static Measure| {
            let means: Vec<f64> =
                runs.chunks(group).map(|runs| runs.iter().filter_map(measure.of).mean()).collect();
            (measure, Estimate::of(&means))
        };
        let shared =
            MEASURES.iter().filter(|measure| all.iter().all(|run| (measure.of)(run).is_some()));
        Self {
            policy: runs[0].policy.clone(),
            limits: runs[0].limits,
            estimates: shared.map(estimate).collect(),
        }
    }

    /// Panics unless the comparison has a column with this key.
    pub fn get(&self, key: &str) -> Estimate {
        self.estimates
            .iter()
            .find(|(measure, _)| measure.key == key)
            .expect("the key of a column")
            .1
    }

    pub fn headings(&self) -> impl Iterator<Item = &'static str> {
        self.estimates.iter().map(|(measure, _)| measure.heading)
    }

    pub fn cells(&self) -> impl Iterator<Item = String> {
        self.estimates.iter().map(|(measure, estimate)| estimate.text(measure.decimals))
    }
}

impl Serialize for Summary {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("policy", &self.policy)?;
        map.serialize_entry("limits", self.limits)?;
        self.estimates
            .iter()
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
