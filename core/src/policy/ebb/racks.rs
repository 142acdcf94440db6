//! Seats a gang in as few racks as can hold it, and there wakes as few hosts as it can.

use std::cmp::Reverse;

use ordered_float::OrderedFloat;

use crate::manager::{Cluster, Host, HostState};
use crate::policy::seating::{self, Seats};
use crate::{HostId, RackId};

#[derive(Clone, Copy)]
struct Rack {
    id: RackId,
    seats: usize,
    /// Those that need no wake.
    ready: usize,
}

pub(super) fn seat(cluster: &Cluster, count: usize, seats: impl Fn(&Host) -> u32) -> Vec<HostId> {
    let survey = |id| {
        cluster.rack(id).fold(Rack { id, seats: 0, ready: 0 }, |rack, host| {
            let seats = seats(host) as usize;
            let ready = if host.state == HostState::Asleep { 0 } else { seats };
            Rack { id, seats: rack.seats + seats, ready: rack.ready + ready }
        })
    };
    let mut racks: Vec<Rack> = cluster.racks().map(survey).collect();
    racks.sort_by_key(|rack| (rack.seats, rack.ready, Reverse(rack.id)));
    let (mut chosen, mut left) = (Vec::new(), count);
    while let Some(largest) = racks.pop_if(|largest| largest.seats < left) {
        left -= largest.seats;
        chosen.push(largest);
    }
    // The tightest fit leaves the roomy racks to larger gangs.
    chosen.extend(
        racks
            .iter()
            .filter(|rack| rack.seats >= left)
            .min_by_key(|rack| (Reverse(rack.ready.min(left)), rack.seats, rack.id)),
    );
    let mut hosts: Vec<Seats> = chosen
        .iter()
        .flat_map(|rack| cluster.rack(rack.id))
        .map(|host| (host, seats(host)))
        .collect();
    hosts.sort_by_key(|&(host, seats)| {
        let watts_a_seat = host.spec.power.at(0.5).0 / f64::from(seats);
        (
            host.state == HostState::Asleep,
            host.roster.is_empty(),
            host.state == HostState::Booting,
            OrderedFloat(watts_a_seat),
        )
    });
    seating::fill(hosts).take(count).collect()
}
