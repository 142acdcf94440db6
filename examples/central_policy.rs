//! A central policy of your own, which then has every command:
//! `cargo run --release --example central_policy -- compare --trace generated --policy emptiest pabfd`

use ebb_core::Role;
use ebb_core::manager::{Cluster, Host};
use ebb_core::message::Purpose;
use ebb_core::policy::{Definition, ManagerPolicy, Move, Parameter, Plan, Policy, Registry};
use ebb_core::random::Stream;

pub const EMPTIEST: Definition = Definition {
    name: "emptiest",
    about: "Each round, relieve the full hosts, and move the emptiest host's VMs to the fullest",
    parameters: &[Parameter { key: "fill", default: "0.7", about: "Fill no host past this" }],
    limited: true,
    admission: false,
    build: |params| {
        Ok(Policy { manager: Box::new(Emptiest(params.fraction("fill")?)), agent: None })
    },
};

struct Emptiest(f64);

impl ManagerPolicy for Emptiest {
    fn review(&mut self, cluster: &Cluster, _: &mut Stream) -> Plan {
        let load = |host: &Host| host.utilisation().peak();
        let mut hosts: Vec<&Host> =
            cluster.awake().filter(|host| host.roster.staying() > 0).collect();
        hosts.sort_by(|a, b| load(b).total_cmp(&load(a)));
        let emptiest = hosts.pop_if(|host| load(host) < self.0);
        let full = hosts.iter().filter(|host| load(host) > 0.95);
        let relief = full.filter_map(|host| host.roster.with_role(Role::Resident).next());
        let drain = emptiest.into_iter().flat_map(|host| host.roster.rested(cluster.now()));

        // Each target is used once, so the loads need no updating. The manager checks every move.
        let mut targets: Vec<&Host> = hosts.iter().copied().chain(cluster.sleeping()).collect();
        let mut plan = Plan::default();
        let wishes = relief
            .map(|vm| (Purpose::Relief, vm))
            .chain(drain.map(|vm| (Purpose::Consolidation, vm)));
        for (purpose, guest) in wishes {
            if let Some(at) =
                targets.iter().position(|to| to.utilisation_with(guest).peak() <= self.0)
            {
                plan.batches
                    .push((purpose, vec![Move { vm: guest.id(), target: targets.remove(at).id }]));
            }
        }
        plan
    }
}

fn main() -> std::process::ExitCode {
    ebb::main(Registry::default().with(EMPTIEST))
}
