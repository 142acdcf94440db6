//! VMs that somebody else starts, stops, moves or changes.

use std::sync::Arc;

use super::{Agent, Effect};
use crate::message::ToManager;
use crate::{Guest, Role, Time, Vm, VmId};

impl Agent {
    pub(super) fn take_inventory(
        &mut self,
        now: Time,
        running: Vec<Arc<Vm>>,
        out: &mut Vec<Effect>,
    ) {
        // A migration of our own ends with its own report.
        let missing =
            |&vm: &VmId| !self.is_sending(vm) && running.iter().all(|found| found.id != vm);
        let gone: Vec<VmId> = self.roster.running().map(Guest::id).filter(missing).collect();
        gone.into_iter().for_each(|vm| self.stopped(vm, out));
        for vm in running {
            let (guest, role, rests_until) = match self.roster.get(vm.id) {
                None => (Guest::new(vm), Role::Resident, now),
                Some(known) if known.role == Role::Inbound || known.guest.vm == vm => continue,
                Some(known) => (known.guest.changed_to(vm), known.role, known.rests_until),
            };
            self.roster.insert(guest.clone(), role, rests_until);
            out.push(Effect::Send(ToManager::Found(Box::new(guest))));
        }
    }

    pub(super) fn stopped(&mut self, vm: VmId, out: &mut Vec<Effect>) {
        self.roster.remove(vm);
        out.push(Effect::Send(ToManager::Stopped { vm }));
    }
}
