//! The room that a plan has left. oned runs a plan's actions at once, and checks no capacity for a
//! migration, so room that a VM leaves is never counted as free.

use std::collections::BTreeMap;

use crate::cloud::{Cloud, Host, Id, Pool, Vm};
use crate::plan::{Action, Nic, Operation};

/// A migration may not take a host's measured CPU past this share.
const BUSY_MAX: f64 = 0.8;

/// Why a VM cannot go to a host. Later ones got further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("no host meets its requirements")]
    NotAllowed,
    #[error("no allowed host has the CPU and memory")]
    Capacity,
    #[error("its VM group rules out every host with room")]
    Group,
    #[error("no host with room has its PCI devices free")]
    Pci,
    #[error("no allowed datastore has the space")]
    Datastore,
    #[error("no allowed network has a free lease")]
    Network,
}

#[derive(Clone)]
pub(crate) struct Board<'a> {
    cloud: &'a Cloud<'a>,
    pub hosts: Vec<Host<'a>>,
    /// What the plan takes of each datastore, and of each network.
    taken: [BTreeMap<Id, f64>; 2],
}

impl<'a> Board<'a> {
    pub fn new(cloud: &'a Cloud<'a>) -> Self {
        let mut hosts = cloud.hosts.clone();
        let positions: BTreeMap<Id, usize> =
            hosts.iter().enumerate().map(|(index, host)| (host.id, index)).collect();
        for vm in cloud.vms.values().filter(|vm| !vm.is_pending) {
            vm.history
                .and_then(|(host, _)| positions.get(&host))
                .into_iter()
                .for_each(|&index| hosts[index].vms.push(vm.id));
        }
        for host in &mut hosts {
            host.vms.sort_unstable();
            host.vms.dedup();
        }
        Self { cloud, hosts, taken: Default::default() }
    }

    /// The checks that need no copy of anything.
    pub fn screen(&self, vms: &[&Vm], host: &Host) -> Result<(), Refusal> {
        let sum = |amount: fn(&Vm) -> f64| vms.iter().map(|vm| amount(vm)).sum::<f64>();
        let is_allowed = |vm: &&Vm| {
            vm.allowed.as_ref().is_some_and(|allowed| allowed.hosts.contains(&host.id))
                && (vm.is_pending || vm.history.is_none_or(|(own, _)| own != host.id))
        };
        let is_calm = vms.iter().all(|vm| vm.is_pending || vm.wants_to_move)
            || host.real_cpu.1 + sum(|vm| vm.used_cpu) <= host.real_cpu.0 * BUSY_MAX;
        match () {
            () if !host.is_up => Err(Refusal::NotAllowed),
            () if host.cpu.1 + sum(|vm| vm.cpu) > host.cpu.0
                || host.memory.1 + sum(|vm| vm.memory) > host.memory.0
                || !is_calm =>
            {
                Err(if vms.iter().all(is_allowed) {
                    Refusal::Capacity
                } else {
                    Refusal::NotAllowed
                })
            }
            () if !vms.iter().all(is_allowed) => Err(Refusal::NotAllowed),
            () if !vms.iter().all(|vm| self.cloud.groups.allow(vm.id, host.id, &host.vms)) => {
                Err(Refusal::Group)
            }
            () => Ok(()),
        }
    }

    /// Puts all these VMs on the host at this position, or none.
    pub fn seat(&mut self, vms: &[&Vm], index: usize) -> Result<Vec<Action>, Refusal> {
        self.screen(vms, &self.hosts[index])?;
        let (mut host, mut taken) = (self.hosts[index].clone(), self.taken.clone());
        let actions =
            vms.iter().map(|vm| self.add(vm, &mut host, &mut taken)).collect::<Result<_, _>>()?;
        (self.hosts[index], self.taken) = (host, taken);
        Ok(actions)
    }

    fn add(
        &self,
        vm: &Vm,
        host: &mut Host,
        [disks, leases]: &mut [BTreeMap<Id, f64>; 2],
    ) -> Result<Action, Refusal> {
        let allowed = vm.allowed.as_ref().ok_or(Refusal::NotAllowed)?;
        if !self.cloud.groups.allow(vm.id, host.id, &host.vms) {
            return Err(Refusal::Group);
        }
        for wanted in &vm.pci {
            let matches = |device: &[Option<&str>; 4]| {
                wanted.iter().zip(device).all(|(wanted, has)| {
                    wanted.is_none_or(|wanted| {
                        has.is_some_and(|has| has.eq_ignore_ascii_case(wanted))
                    })
                })
            };
            host.free_pci.swap_remove(host.free_pci.iter().position(matches).ok_or(Refusal::Pci)?);
        }
        let (cluster, is_new) = (host.cluster, vm.history.is_none());
        let left = |pools: &BTreeMap<Id, Pool>, taken: &BTreeMap<Id, f64>, id: Id| {
            pools
                .get(&id)
                .filter(|pool| pool.clusters.is_empty() || pool.clusters.contains(&cluster))
                .map(|pool| pool.free - taken.get(&id).unwrap_or(&0.0))
        };
        for &(id, size) in vm.image_disks.iter().filter(|_| is_new) {
            left(&self.cloud.datastores, disks, id)
                .filter(|&left| size < left)
                .ok_or(Refusal::Datastore)?;
            *disks.entry(id).or_default() += size;
        }

        // A VM that has run keeps its datastore, where a shared one already holds its disks.
        let own = vm
            .history
            .map(|(_, datastore)| datastore)
            .filter(|own| !vm.is_pending || allowed.datastores.contains(own));
        let space = |&id: &Id| {
            let shared = left(&self.cloud.datastores, disks, id)?;
            let space = match self.cloud.datastores[&id].is_shared {
                true if own.is_some() => f64::INFINITY,
                true => shared,
                false => *host.disks.0.get(&id).unwrap_or(&host.disks.1),
            };
            (vm.system_disk < space || vm.system_disk == 0.0).then_some((id, space))
        };
        let candidates = if own.is_some() { own.as_slice() } else { &allowed.datastores };
        let (datastore, space) = candidates
            .iter()
            .rev()
            .filter_map(space)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .ok_or(Refusal::Datastore)?;
        match self.cloud.datastores[&datastore].is_shared {
            true if own.is_none() => *disks.entry(datastore).or_default() += vm.system_disk,
            true => {}
            false => _ = host.disks.0.insert(datastore, space - vm.system_disk),
        }

        let mut nics: Vec<Nic> = Vec::new();
        for (nic, networks) in allowed.networks.iter().filter(|_| is_new) {
            let has_lease = networks.iter().copied().filter(|&id| {
                left(&self.cloud.networks, leases, id).is_some_and(|left| left >= 1.0)
            });
            // As OpenNebula's own scheduler does, it gives each NIC another network where it can.
            let network = has_lease
                .min_by_key(|&id| nics.iter().any(|other| other.network_id == id))
                .ok_or(Refusal::Network)?;
            *leases.entry(network).or_default() += 1.0;
            nics.push(Nic { nic_id: *nic, network_id: network });
        }
        (host.cpu.1, host.memory.1, host.real_cpu.1) =
            (host.cpu.1 + vm.cpu, host.memory.1 + vm.memory, host.real_cpu.1 + vm.used_cpu);
        host.vms.push(vm.id);
        let operation = if vm.is_pending { Operation::Deploy } else { Operation::Migrate };
        Ok(Action { vm_id: vm.id, operation, host_id: host.id, ds_id: datastore, nic: nics })
    }
}

impl Host<'_> {
    /// Of allocated CPU or RAM, whichever is fuller.
    pub fn fill(&self) -> f64 {
        (self.cpu.1 / self.cpu.0.max(1.0)).max(self.memory.1 / self.memory.0.max(1.0))
    }

    pub fn is_empty(&self) -> bool {
        self.vms.is_empty() && self.fill() == 0.0
    }
}
