//! One replay in either model, and its result beside the baseline's.

use ebb_core::policy::{Choice, PolicyError, Registry};
use serde::Serialize;

use crate::cloudsim::{self, CloudSimError};
use crate::{Cluster, Fleet, Results, Run, Scenario, ScenarioError, Settings, Trace, Violation};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Model {
    /// The real manager and agents, in Ebb's simulated world.
    #[default]
    Ebb,
    /// CloudSim 3.0.3's accounting, on its own 800 hosts. Of the settings it heeds only the seed.
    CloudSim,
}

#[derive(Debug, thiserror::Error)]
pub enum CaseError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    #[error(transparent)]
    CloudSim(#[from] CloudSimError),
    #[error(transparent)]
    Violation(#[from] Violation),
}

/// A policy, and the model that it runs in. It prints as its spec.
#[derive(Clone, Debug)]
pub enum Contender {
    Ebb(Choice),
    CloudSim(cloudsim::Policy),
}

impl Contender {
    pub fn choose(registry: &Registry, model: Model, spec: &str) -> Result<Self, CaseError> {
        Ok(match model {
            Model::Ebb => Self::Ebb(registry.choose(spec)?),
            Model::CloudSim => Self::CloudSim(cloudsim::Policy::choose(registry, spec)?),
        })
    }

    pub fn model(&self) -> Model {
        match self {
            Self::Ebb(_) => Model::Ebb,
            Self::CloudSim(_) => Model::CloudSim,
        }
    }
}

impl std::fmt::Display for Contender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ebb(choice) => choice.fmt(f),
            Self::CloudSim(policy) => f.write_str(&policy.spec),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub trace: &'a Trace,
    pub fleet: &'a Fleet,
    pub contender: &'a Contender,
    pub settings: Settings,
}

impl Case<'_> {
    /// Finds what would stop the case from starting.
    pub fn check(&self) -> Result<(), CaseError> {
        match self.contender {
            Contender::Ebb(choice) => {
                _ = Scenario::new(self.trace, self.fleet, choice, self.settings)?
            }
            Contender::CloudSim(_) => cloudsim::check(self.trace)?,
        }
        Ok(())
    }

    /// Calls `on_step` once for each step of the trace.
    pub fn run(&self, mut on_step: impl FnMut()) -> Result<Run, CaseError> {
        let choice = match self.contender {
            Contender::Ebb(choice) => choice,
            Contender::CloudSim(policy) => {
                return Ok(cloudsim::run(self.trace, policy, &self.settings, on_step)?);
            }
        };
        let mut cluster =
            Cluster::new(Scenario::new(self.trace, self.fleet, choice, self.settings)?)?;
        for step in 1..=self.trace.steps() {
            cluster.run_until(self.trace.time_of(step))?;
            on_step();
        }
        Ok(cluster.finish()?)
    }

    /// The same case under the policy `none`.
    pub fn baseline(&self) -> Result<Results, CaseError> {
        let contender = match self.contender {
            Contender::Ebb(_) => Contender::Ebb(Choice::baseline()),
            Contender::CloudSim(_) => Contender::CloudSim(cloudsim::Policy::baseline()),
        };
        let settings = Settings { events: false, host_loads: false, ..self.settings };
        Ok(Case { contender: &contender, settings, ..*self }.run(|| {})?.results)
    }

    /// Runs the case and its baseline at once.
    pub fn run_beside_baseline(
        &self,
        on_step: impl FnMut() + Send,
    ) -> Result<(Run, Results), CaseError> {
        let (run, baseline) = rayon::join(|| self.run(on_step), || self.baseline());
        Ok((run?, baseline?))
    }

    pub fn record(&self, results: Results, baseline: &Results) -> Record {
        let limited =
            matches!(self.contender, Contender::Ebb(choice) if self.settings.is_limited(choice));
        Record {
            trace: self.trace.name.clone(),
            policy: self.contender.to_string(),
            seed: self.settings.seed,
            model: self.contender.model(),
            limits: if limited { "on" } else { "off" },
            admission: if matches!(self.contender, Contender::Ebb(choice) if choice.has_admission())
            {
                "on"
            } else {
                "off"
            },
            warmup_s: self.settings.warmup.as_secs_f64(),
            energy_basis: "modelled",
            baseline_kwh: baseline.energy_kwh,
            saving_pct: if baseline.energy_kwh > 0.0 {
                100.0 * (1.0 - results.energy_kwh / baseline.energy_kwh)
            } else {
                0.0
            },
            results,
        }
    }
}

/// What was run, and what came of it. It serializes as one flat object.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub trace: String,
    pub policy: String,
    pub seed: u64,
    pub model: Model,
    pub limits: &'static str,
    pub admission: &'static str,
    pub warmup_s: f64,
    #[serde(flatten)]
    pub results: Results,
    pub baseline_kwh: f64,
    pub saving_pct: f64,
    pub energy_basis: &'static str,
}
