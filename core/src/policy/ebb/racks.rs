//! Seats a job in as few racks as it can, and there on the hosts that add the least power.

use std::cmp::Reverse;

use itertools::Itertools;
use ordered_float::OrderedFloat;

use crate::manager::{Cluster, Host, HostState};
use crate::policy::seating::{self, Seats};
use crate::{HostId, Mhz, Mib, Mix, RackId, Vm};

#[derive(Clone, Copy)]
struct Rack {
    id: RackId,
    seats: usize,
    /// Those that need no wake.
    ready: usize,
    /// Those, and the seats on the kind of host that is best to wake.
    cheap: usize,
}

/// What each VM like this would draw on an empty host that they filled, as far as its rules allow.
pub(super) fn watts_a_seat(host: &Host, vm: &Vm) -> f64 {
    let alone = Mix::of(vm.class(), vm.score());
    let by_cache = host.roster.admission.map_or(0.0, |limits| limits.fill(alone)).recip();
    let seats = f64::from(host.capacity.seats(Mib(0.0), Mhz(0.0), vm)).min(by_cache);
    host.model.power_at(vm.cpu * seats).0 / seats
}

/// `cheapest` is the kind of host to wake. With too few seats, it gives fewer than `count` hosts.
pub(super) fn seat(
    cluster: &Cluster,
    vm: &Vm,
    count: usize,
    cheapest: Option<u32>,
    seats: impl Fn(&Host) -> u32,
) -> Vec<HostId> {
    let seated = |host| Some((host, seats(host))).filter(|&(_, seats)| seats > 0);
    let survey = |hosts: &mut dyn Iterator<Item = Seats>| {
        let mut racks =
            cluster.racks().map(|id| Rack { id, seats: 0, ready: 0, cheap: 0 }).collect_vec();
        for (host, seats) in hosts {
            let (rack, is_ready) =
                (&mut racks[host.rack.0 as usize], host.state != HostState::Asleep);
            rack.seats += seats as usize;
            rack.ready += seats as usize * usize::from(is_ready);
            rack.cheap += seats as usize * usize::from(is_ready || Some(host.kind) == cheapest);
        }
        racks
    };
    let mut hosts: Vec<Seats>;
    if count > 1 && vm.class().is_hpc() {
        let roomy = cluster.awake_with_room(vm, Some(vm.cpu)).chain(cluster.booting());
        let racks = fewest(survey(&mut roomy.chain(cluster.sleeping()).filter_map(seated)), count);
        hosts = racks.into_iter().flat_map(|rack| cluster.rack(rack)).filter_map(seated).collect();
    } else {
        // Distance costs it nothing, so no host is woken only to keep it close.
        hosts = cluster
            .awake_with_room(vm, Some(vm.cpu))
            .chain(cluster.booting())
            .filter_map(seated)
            .collect();
        let racks = fewest(survey(&mut hosts.iter().copied()), count);
        hosts.retain(|(host, _)| count == 1 || racks.contains(&host.rack));
    }
    let preference = |&(host, seats): &Seats| {
        let added = Mix { score: vm.score().get() * seats.min(count as u32), ..Mix::default() };
        // The fullest fit for the cache on a host in use, and else the most efficient host.
        let merit = if host.roster.is_empty() {
            watts_a_seat(host, vm)
        } else {
            -host.roster.cache_fill(added)
        };
        (
            host.state == HostState::Asleep,
            host.roster.is_empty(),
            host.state == HostState::Booting,
            OrderedFloat(merit),
        )
    };
    hosts.sort_by_cached_key(preference);
    let asleep = [true, false].into_iter().flat_map(|best| {
        cluster.sleeping().filter(move |host| (Some(host.kind) == cheapest) == best)
    });
    let more = asleep.filter(|_| count == 1 || !vm.class().is_hpc()).filter_map(seated);
    seating::fill(hosts.into_iter().chain(more)).take(count).collect()
}

/// The fewest racks that seat `count`, or all that have a seat.
fn fewest(mut racks: Vec<Rack>, count: usize) -> Vec<RackId> {
    racks.retain(|rack| rack.seats > 0);
    racks.sort_unstable_by_key(|rack| (rack.seats, rack.ready, Reverse(rack.id)));
    let (mut chosen, mut left) = (Vec::new(), count);
    while let Some(largest) = racks.pop_if(|largest| largest.seats < left) {
        left -= largest.seats;
        chosen.push(largest.id);
    }
    // The tightest fit leaves the roomy racks to larger gangs.
    let preference = |rack: &&Rack| {
        (Reverse(rack.ready.min(left)), Reverse(rack.cheap.min(left)), rack.seats, rack.id)
    };
    chosen.extend(
        racks.iter().filter(|rack| rack.seats >= left).min_by_key(preference).map(|rack| rack.id),
    );
    chosen
}
