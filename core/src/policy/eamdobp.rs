//! EAMDOBP (Kamran, El-Moursy and Abdelsamea, 2022): a rack-aware plan and MDOBP for new work, and
//! the standard round under HLRHOD. docs/hpc.md keeps the published rules apart from ours.

use std::cmp::Reverse;

use ordered_float::OrderedFloat;

use super::central::{Detector, Gauge, Placer, Planner, Recipe, Rule, Trend, Volume};
use super::seating::{self, Seats};
use super::{Definition, ManagerPolicy, Parameter, Plan, Policy};
use crate::manager::{Cluster, Host, HostState};
use crate::message::Offer;
use crate::random::Stream;
use crate::{Class, Guest, HostId};

pub(super) const DEFINITION: Definition = Definition {
    name: "eamdobp",
    about: "HPC-aware placement by rack and shape (MDOBP), with hybrid overload detection (HLRHOD)",
    parameters: &[Parameter {
        key: "safety",
        default: "1.2",
        about: "A host is overloaded if this times its forecast reaches 1",
    }],
    limited: false,
    admission: true,
    build: |params| {
        let detector =
            Detector::Regression { safety: params.positive("safety")?, trend: Trend::local(false) };
        let recipe =
            Recipe { detector, gauge: Gauge::Hybrid, selector: Rule::Mmt, placer: Placer::Mdobp };
        Ok(Policy { manager: Box::new(Eamdobp(Planner::new(recipe))), agent: None })
    },
};

struct Eamdobp(Planner);

/// Counted against reserved CPU, and not against demand.
fn host_capacity<'a>(host: &'a Host, guest: &Guest) -> Seats<'a> {
    let reserved = host.roster.load().allocated_cpu + host.roster.overhead().cpu;
    (host, host.seats(&guest.vm, reserved))
}

/// Racks by their capacity, and the hosts of each by theirs, greatest first.
fn rack_plan<'a>(cluster: &'a Cluster, guest: &Guest) -> impl Iterator<Item = Vec<Seats<'a>>> {
    let capacities = move |rack| cluster.rack(rack).map(move |host| host_capacity(host, guest));
    let mut racks: Vec<_> = cluster.racks().collect();
    racks.sort_by_cached_key(|&rack| {
        Reverse(capacities(rack).map(|(_, seats)| u64::from(seats)).sum::<u64>())
    });
    racks.into_iter().map(move |rack| {
        let mut hosts: Vec<Seats> = capacities(rack).collect();
        hosts.sort_by_key(|&(host, seats)| (Reverse(seats), host.state == HostState::Asleep));
        hosts
    })
}

/// Hosts that are on come first, by shape. Then the most efficient one is woken.
fn mdobp<'a>(
    hosts: impl IntoIterator<Item = Seats<'a>>,
    guest: &'a Guest,
) -> impl Iterator<Item = HostId> {
    let vm = Volume { cpu: guest.vm.cpu, memory: guest.vm.memory, network: guest.demand.network };
    seating::deal(hosts, move |host, taken| {
        if host.state == HostState::Asleep && taken == 0 {
            return (true, OrderedFloat(-host.model.peak_efficiency()), OrderedFloat(0.0));
        }
        let (load, capacity, taken) = (host.roster.load(), &host.capacity, f64::from(taken));
        let load = Volume {
            cpu: load.allocated_cpu + vm.cpu * taken,
            memory: load.allocated_memory + vm.memory * taken,
            network: load.demand.network + vm.network * taken,
        };
        let capacity = Volume {
            cpu: capacity.resources.cpu,
            memory: capacity.memory_bound,
            network: capacity.resources.network,
        };
        let (angle, room) = vm.misalignment(load, capacity);
        (false, OrderedFloat(angle), OrderedFloat(room))
    })
}

fn seat(cluster: &Cluster, guest: &Guest, count: usize, source: Option<&Host>) -> Vec<HostId> {
    let elsewhere = |&host: &HostId| cluster.host(host).is_in_reach_of(source);
    match guest.class() {
        Class::Intense => rack_plan(cluster, guest)
            .flat_map(seating::fill)
            .filter(elsewhere)
            .take(count)
            .collect(),
        Class::Discrete => rack_plan(cluster, guest)
            .flat_map(|rack| mdobp(rack, guest))
            .filter(elsewhere)
            .take(count)
            .collect(),
        Class::Concurrent | Class::Ordinary => {
            let on = cluster
                .awake_with_room(&guest.vm, None)
                .chain(cluster.booting())
                .map(|host| host_capacity(host, guest));
            // They come most efficient first, so no more than these can be wanted.
            let asleep = cluster
                .sleeping()
                .map(|host| host_capacity(host, guest))
                .filter(|&(host, seats)| seats > 0 && host.is_in_reach_of(source))
                .take(count);
            mdobp(on.chain(asleep), guest).filter(elsewhere).take(count).collect()
        }
    }
}

impl ManagerPolicy for Eamdobp {
    fn review(&mut self, cluster: &Cluster, stream: &mut Stream) -> Plan {
        self.0.review(cluster, stream)
    }

    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        let reserved = seat(cluster, &offer.guest, 1, source).pop();
        // A job waits for its reservation. Any other VM is judged on demand, or an overcommitted
        // cluster could start nothing.
        reserved.or_else(|| {
            offer.guest.vm.job().is_none().then(|| self.0.place(cluster, offer, source))?
        })
    }

    fn place_gang(
        &mut self,
        cluster: &Cluster,
        offer: &Offer,
        count: usize,
    ) -> Option<Vec<HostId>> {
        Some(seat(cluster, &offer.guest, count, None))
    }
}
