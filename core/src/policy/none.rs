//! The baseline: spread VMs by size, move none, and keep every host awake.

use super::{Definition, ManagerPolicy, Policy};
use crate::HostId;
use crate::manager::{Cluster, Host};
use crate::message::Offer;

pub(super) const DEFINITION: Definition = Definition {
    name: "none",
    about: "Spread VMs by size, move none and keep every host awake: the baseline for savings",
    parameters: &[],
    limited: false,
    build: |_| Ok(Policy { manager: Box::new(Spread), agent: None }),
};

struct Spread;

impl ManagerPolicy for Spread {
    fn place(
        &mut self,
        cluster: &Cluster,
        offer: &Offer,
        _source: Option<&Host>,
    ) -> Option<HostId> {
        let fits = |host: &&Host| host.fit(&offer.guest.vm).is_ok();
        let mut unused = cluster.booting().chain(cluster.sleeping());
        cluster.awake_by_allocation().find(fits).or_else(|| unused.find(fits)).map(|host| host.id)
    }

    fn wants_asleep(&self, _cluster: &Cluster, _host: &Host) -> bool {
        false
    }
}
