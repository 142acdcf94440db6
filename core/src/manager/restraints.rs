//! Rules about particular VMs: groups, pins, and the memory of what has failed.

use std::sync::Arc;
use std::time::Duration;

use super::{Effect, Manager};
use crate::message::ToAgent;
use crate::{Affinity, HostId, NameId, OpId, Restraints, Time, VmId};

/// A VM keeps off a host that failed it for this long, and twice as long after each repeat.
const BACKOFF: Duration = Duration::from_secs(60 * 60);
const DOUBLINGS_MAX: u32 = 7;
/// A VM that has failed on this many hosts is itself the cause, and rests until one is forgiven.
const FAILED_HOSTS_MAX: usize = 3;

/// A start or a migration that failed.
pub(super) struct Setback {
    /// Or the job that failed to start.
    vm: VmId,
    host: HostId,
    repeats: u32,
    until: Time,
}

impl Manager {
    /// This VM, and those that must share its host.
    pub(super) fn companions(&self, vm: VmId) -> Vec<VmId> {
        let mut found = vec![vm];
        let mut next = 0;
        while let Some(&member) = found.get(next).filter(|_| self.restraints.grouped.contains(&vm))
        {
            let groups = self.rules.groups.iter().filter(|group| {
                group.affinity == Affinity::Together && group.vms.contains(&member)
            });
            for &other in groups.flat_map(|group| &group.vms) {
                if !found.contains(&other) && self.vms.contains_key(&other) {
                    found.push(other);
                }
            }
            next += 1;
        }
        found
    }

    /// Where a VM is, or will be once its move ends.
    fn destination(&self, vm: VmId) -> Option<HostId> {
        let record = &self.vms[&vm];
        record.op.map(|op| self.moves[&op].target).or(record.host)
    }

    /// The only host that this VM may go to, if its group has one other than `source`.
    pub(super) fn required_host(&self, vm: VmId, source: Option<HostId>) -> Option<HostId> {
        if !self.restraints.grouped.contains(&vm) {
            return None;
        }
        self.companions(vm)
            .into_iter()
            .skip(1)
            .filter_map(|other| self.destination(other))
            .find(|&host| Some(host) != source)
    }

    pub(super) fn keeps_group_together(&self, op: OpId) -> bool {
        let (vm, target) = (self.moves[&op].guest.id(), self.moves[&op].target);
        !self.restraints.grouped.contains(&vm)
            || self
                .companions(vm)
                .into_iter()
                .filter_map(|other| self.destination(other))
                .all(|host| host == target)
    }

    pub(super) fn remember_setback(&mut self, vm: VmId, host: HostId) {
        let earlier =
            self.setbacks.extract_if(.., |known| (known.vm, known.host) == (vm, host)).last();
        let repeats = earlier.map_or(0, |earlier| DOUBLINGS_MAX.min(earlier.repeats + 1));
        self.setbacks.push(Setback {
            vm,
            host,
            repeats,
            until: self.cluster.now + BACKOFF * (1 << repeats),
        });
        self.review_setbacks();
    }

    pub(super) fn review_setbacks(&mut self) {
        let now = self.cluster.now;
        self.setbacks
            .iter()
            .for_each(|setback| self.cluster.bookkeeping(setback.host).shunned_by.clear());
        self.setbacks.retain(|setback| {
            now < setback.until + BACKOFF * (1 << DOUBLINGS_MAX)
                && (self.vms.contains_key(&setback.vm)
                    || self.jobs.records.contains_key(&NameId(setback.vm.0)))
        });
        for setback in self.setbacks.iter().filter(|setback| now < setback.until) {
            self.cluster.bookkeeping(setback.host).shunned_by.push(setback.vm);
        }
        self.update_restraints();
    }

    /// Tells every agent, if anything has changed.
    pub(super) fn update_restraints(&mut self) {
        let active = self
            .setbacks
            .iter()
            .filter(|setback| self.cluster.now < setback.until)
            .map(|setback| setback.vm);
        let failing = active
            .clone()
            .filter(|&vm| active.clone().filter(|&other| other == vm).count() >= FAILED_HOSTS_MAX);
        let together =
            self.rules.groups.iter().filter(|group| group.affinity == Affinity::Together);
        let restraints = Restraints {
            pinned: self.pins.iter().copied().chain(failing).collect(),
            grouped: together.flat_map(|group| group.vms.clone()).collect(),
        };
        if restraints == *self.restraints {
            return;
        }
        self.restraints = Arc::new(restraints);
        for host in (0..self.cluster.hosts().len() as u32).map(HostId) {
            self.cluster.bookkeeping(host).roster.restrain(self.restraints.clone());
        }
        let to = self.cluster.awake().map(|host| host.id).collect();
        self.effects.push_back(Effect::Broadcast {
            to,
            message: ToAgent::Restrain(self.restraints.clone()),
        });
    }
}
