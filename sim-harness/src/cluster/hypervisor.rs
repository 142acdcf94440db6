//! The simulated hypervisor.

use ebb_core::agent::{Command, HostEvent};
use ebb_core::message::Outcome;
use ebb_core::{HostId, VmId};

use super::Cluster;
use crate::EventKind;
use crate::world::Violation;

impl Cluster<'_> {
    pub(super) fn perform_on_host(
        &mut self,
        host: HostId,
        command: Command,
    ) -> Result<(), Violation> {
        match command {
            Command::Start { vm, .. } if self.nodes[host.index()].starts_fail => {
                self.tell_agent(host, HostEvent::Arrived { vm: vm.id, running: false })
            }
            Command::Start { vm, .. } => {
                self.happen(host, EventKind::Start { vm: vm.id })?;
                self.tell_agent(host, HostEvent::Arrived { vm: vm.id, running: true });
            }
            Command::Stop(vm) if self.is_wanted(vm) => {
                return Err(self.ledger.violation(host, "a VM was stopped unasked"));
            }
            Command::Stop(vm) if self.ledger.host_of(vm) != Some(host) => {}
            Command::Stop(vm) => {
                self.end_transfer(vm, Outcome::Failed)?;
                self.happen(host, EventKind::Stop { vm })?;
                self.moved_at.remove(&vm);
                self.tell_agent(host, HostEvent::Stopped(vm));
            }
            Command::Migrate { vm, target } => {
                let to = self
                    .manager
                    .find(&target.name)
                    .ok_or_else(|| self.ledger.violation(host, "a VM was sent to no known host"))?;
                if self.nodes[to.index()].is_dead {
                    self.tell_agent(host, HostEvent::Migrated { vm, outcome: Outcome::Failed });
                    return Ok(());
                }
                self.happen(to, EventKind::MigrateBegin { vm, from: host })?;
                let (memory, link) = (
                    self.scenario.trace.footprint(vm).memory,
                    self.scenario.fleet.host(host).network,
                );
                self.transfers.begin(self.now, vm, memory, (host, link), (to, target.network));
            }
            Command::Receive(vm) => {
                self.tell_agent(
                    host,
                    HostEvent::Arrived {
                        vm: vm.id,
                        running: self.ledger.host_of(vm.id) == Some(host),
                    },
                );
            }
            Command::PowerOff => {
                if self.nodes[host.index()]
                    .agent
                    .take()
                    .is_some_and(|agent| !agent.roster().is_empty())
                {
                    return Err(self.ledger.violation(host, "a host slept with a reservation"));
                }
                self.happen(host, EventKind::Sleep)?;
                match &mut self.mayhem {
                    Some(mayhem) => mayhem.hang_up(self.now, host),
                    None => self.manager.handle_powered_off(self.now, host),
                }
            }
        }
        Ok(())
    }

    pub(super) fn end_transfer(&mut self, vm: VmId, outcome: Outcome) -> Result<(), Violation> {
        let Some([from, to]) = self.transfers.remove(self.now, vm) else { return Ok(()) };

        if outcome != Outcome::Failed {
            self.moved_at.insert(vm, self.now);
            self.happen(to, EventKind::MigrateEnd { vm, from })?;
        } else {
            self.happen(to, EventKind::MigrateAbort { vm, from })?;
        }
        self.tell_agent(from, HostEvent::Migrated { vm, outcome });
        if self.mayhem.is_some() {
            self.take_inventory(to);
        }
        Ok(())
    }
}
