//! The baseline: spread VMs by size, move none, and keep every host awake.

use ordered_float::OrderedFloat;

use super::{Definition, ManagerPolicy, Policy, seating};
use crate::HostId;
use crate::manager::{Cluster, Host};
use crate::message::Offer;

pub(super) const DEFINITION: Definition = Definition {
    name: "none",
    about: "Spread VMs by size, move none and keep every host awake: the baseline for savings",
    parameters: &[],
    limited: false,
    admission: false,
    build: |_| Ok(Policy { manager: Box::new(Spread), agent: None }),
};

struct Spread;

impl ManagerPolicy for Spread {
    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        let vm = &offer.guest.vm;
        // A job can wait for its CPU.
        let fits = |host: &&Host| {
            host.is_in_reach_of(source)
                && if vm.job().is_some() { host.free_seats(vm) > 0 } else { host.fit(vm).is_ok() }
        };
        let mut unused = cluster.booting().chain(cluster.sleeping());
        cluster.awake_by_allocation().find(fits).or_else(|| unused.find(fits)).map(|host| host.id)
    }

    fn place_gang(
        &mut self,
        cluster: &Cluster,
        offer: &Offer,
        count: usize,
    ) -> Option<Vec<HostId>> {
        let vm = &offer.guest.vm;
        let allocation = |host: &Host, taken: u32| {
            OrderedFloat(
                (host.roster.load().allocated_cpu + vm.cpu * f64::from(taken))
                    / host.capacity.resources.cpu,
            )
        };
        let hosts =
            cluster.awake_by_allocation().chain(cluster.booting()).chain(cluster.sleeping());
        let roomy = hosts.map(|host| (host, host.free_seats(vm))).filter(|&(_, seats)| seats > 0);
        Some(seating::deal(roomy.take(count), allocation).take(count).collect())
    }

    fn wants_asleep(&self, _cluster: &Cluster, _host: &Host) -> bool {
        false
    }
}
