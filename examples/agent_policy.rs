//! An agent-side policy of your own, which then has every command:
//! `cargo run --release --example agent_policy -- compare --trace generated --policy linear ecocloud`

use std::sync::Arc;

use ebb_core::Role;
use ebb_core::message::{Bid, Offer, Purpose, Request};
use ebb_core::policy::{
    AgentPolicy, Chance, Definition, Local, Matchmaker, Parameter, Policy, Registry,
};
use ebb_core::random::Stream;

pub const LINEAR: Definition = Definition {
    name: "linear",
    about: "Bid with a probability equal to the load; try to empty below half of `fill`",
    parameters: &[Parameter { key: "fill", default: "0.8", about: "Bid up to this utilisation" }],
    limited: true,
    admission: false,
    build: |params| {
        let agent = Arc::new(Linear(params.fraction("fill")?));
        Ok(Policy { manager: Box::new(Matchmaker), agent: Some(agent) })
    },
};

struct Linear(f64);

impl AgentPolicy for Linear {
    fn assignment(&self, host: &Local, offer: &Offer) -> Option<Chance> {
        let after = host.utilisation_with(&offer.guest).peak();
        (after <= self.0)
            .then(|| Chance { probability: after, bid: Bid { score: after, ..Bid::default() } })
    }

    fn migration_probability(&self, host: &Local) -> f64 {
        if self.is_too_full(host) { 1.0 } else { 1.0 - host.utilisation().peak() / (self.0 / 2.0) }
    }

    fn request(&self, host: &Local, _: &mut Stream) -> Option<Request> {
        let (purpose, count) = match self.is_too_full(host) {
            true => (Purpose::Relief, 1),
            false => (Purpose::Consolidation, usize::MAX),
        };
        let vms = host.roster.with_role(Role::Resident).take(count).map(|guest| guest.id());
        Some(Request::new(purpose, vms.collect()))
    }
}

fn main() -> std::process::ExitCode {
    ebb::main(Registry::default().with(LINEAR))
}
