//! The default policy: the least energy that keeps an overload budget. docs/default-policy.md
//! explains it.

mod budget;
mod costs;
mod horizon;
mod neighbours;
mod racks;
mod regret;
mod replacement;
mod steward;
mod trials;
mod usher;

use std::sync::Arc;

use super::{Definition, Parameter, Policy, parse_number};

pub(super) const DEFINITION: Definition = Definition {
    name: "ebb",
    about: "The least energy that keeps an overload budget; each host forecasts its own VMs",
    parameters: &[
        Parameter {
            key: "risk",
            default: "1%",
            about: "The share of host time in which CPU or bandwidth may be saturated",
        },
        Parameter {
            key: "slowdown",
            default: "4%",
            about: "The most that neighbours' cache scores may slow an HPC VM, while hosts can be woken",
        },
        Parameter {
            key: "objective",
            default: "energy",
            about: "What to minimise across sites: energy, cost or carbon",
        },
    ],
    limited: true,
    admission: true,
    build: |params| {
        let in_range = |text: &str| parse_number(text).filter(|risk| (1e-4..=0.25).contains(risk));
        let risk = params.get("risk", "a share from 0.01% to 25%, such as 1% or 0.01", in_range)?;
        let slowdown = params.fraction("slowdown")?;
        let steward = steward::Steward::new(risk, slowdown, params.choice("objective")?);
        let trials = trials::Trials { first_advice: steward.advice, slowdown };
        Ok(Policy { manager: Box::new(steward), agent: Some(Arc::new(trials)) })
    },
};
