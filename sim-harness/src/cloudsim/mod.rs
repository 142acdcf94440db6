//! CloudSim 3.0.3's accounting of its PlanetLab example, faults included, so that published
//! figures can be reproduced. docs/cloudsim.md lists the faults.
//!
//! Sums and products keep CloudSim's order, because rounding breaks its ties.

mod datacenter;
mod planning;

use ebb_core::policy::central::{Detector, Recipe, Trend};
use ebb_core::policy::{PolicyError, Registry};
use serde::Serialize;

use crate::{Run, Settings, Trace};
use datacenter::Datacenter;

const ROUND_S: f64 = 300.0;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CloudSimError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(
        "the CloudSim model cannot run `{0}`; it runs the detector, selector and placer policies, `dvfs` and `npa`"
    )]
    Unsupported(String),
    #[error(
        "the CloudSim model needs a trace like PlanetLab's: one-core VMs that all run throughout, with at least two samples 300 s apart"
    )]
    TraceShape,
    #[error("VM `{0}` does not fit on the CloudSim model's 800 hosts at its full size")]
    NoRoom(String),
}

/// The results that only this model has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Extras {
    /// VMs that the model removed for good, the first time that they were idle.
    pub vms_deleted: usize,
    pub host_shutdowns: u64,
    pub average_sla_violation_pct: f64,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    /// First fit, no migration, and empty hosts off.
    Dvfs,
    /// The same, but every host is charged its peak power.
    NonPowerAware,
    Consolidating(Recipe),
}

/// A policy that this model can run.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) spec: String,
    kind: Kind,
}

impl Policy {
    /// `none` is another name for `dvfs`.
    pub fn choose(registry: &Registry, spec: &str) -> Result<Self, CloudSimError> {
        let name = spec.trim().to_lowercase();
        match name.as_str() {
            "none" | "dvfs" => return Ok(Self { spec: name, kind: Kind::Dvfs }),
            "npa" => return Ok(Self { spec: name, kind: Kind::NonPowerAware }),
            _ => {}
        }
        let choice = registry.choose(spec)?;
        let mut recipe =
            Recipe::of(&choice).ok_or_else(|| CloudSimError::Unsupported(choice.to_string()))?;
        // CloudSim computes LR's and LRR's weights, and then never applies them.
        if let Detector::Regression { trend, .. } = &mut recipe.detector {
            *trend = Trend::new([1.0; 10], false);
        }
        Ok(Self { spec: choice.to_string(), kind: Kind::Consolidating(recipe) })
    }

    pub(crate) fn baseline() -> Self {
        Self { spec: "none".into(), kind: Kind::Dvfs }
    }
}

pub(crate) fn check(trace: &Trace) -> Result<(), CloudSimError> {
    let like_planetlab = trace.step().as_secs_f64() == ROUND_S
        && trace.steps() >= 2
        && trace.jobs().is_empty()
        && trace.vms().iter().all(|entry| {
            entry.vm.cores == 1
                && entry.vm.cpu.0 > 0.0
                && entry.lives().first() == Some(&(0..trace.steps()))
        });
    like_planetlab.then_some(()).ok_or(CloudSimError::TraceShape)
}

pub(crate) fn run(
    trace: &Trace,
    policy: &Policy,
    settings: &Settings,
    mut on_step: impl FnMut(),
) -> Result<Run, CloudSimError> {
    check(trace)?;
    let recipe = if let Kind::Consolidating(recipe) = policy.kind { Some(recipe) } else { None };
    let mut datacenter = Datacenter::new(trace, settings.host_loads);
    planning::place_at_full_size(&mut datacenter, recipe.as_ref())
        .map_err(|vm| CloudSimError::NoRoom(trace.vms()[vm].vm.name.to_string()))?;
    let mut planner = recipe.map(|recipe| planning::Planner::new(recipe, settings.seed));
    // The first sample is never used.
    on_step();
    let mut now = 0.1;
    for _ in 1..trace.steps() {
        now += ROUND_S;
        datacenter.begin_round(now);
        let plan = planner.as_mut().map(|planner| planner.plan(&datacenter)).unwrap_or_default();
        datacenter.migrate(now, &plan);
        on_step();
    }
    Ok(datacenter.finish(matches!(policy.kind, Kind::NonPowerAware)))
}
