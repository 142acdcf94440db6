//! Whether a cluster has come to rest, with the manager, each agent and the world telling one story.

use ebb_core::manager::{HostState, VmState};
use ebb_core::{HostId, Role, Roster, VmId};

use super::Cluster;
use crate::world::{Power, Violation};

impl Cluster<'_> {
    pub fn check_agreement(&self) -> Result<(), Violation> {
        let require = |holds: bool, host: HostId, broken: &str| {
            if holds {
                Ok(())
            } else {
                Err(self.ledger.violation(host, format!("no agreement: {broken}")))
            }
        };
        require(
            self.has_manager() && self.errands.is_empty(),
            HostId(0),
            "a request has not been taken",
        )?;
        for host in self.manager.cluster().hosts() {
            let expected = if self.ledger.power(host.id) == Power::Asleep {
                HostState::Asleep
            } else {
                HostState::Awake
            };
            require(
                host.state == expected,
                host.id,
                &format!("the manager has it as {}", host.state),
            )?;
            let residents = self.ledger.residents(host.id);
            let agrees = |roster: &Roster| {
                roster.entries().len() == residents.len()
                    && residents.iter().all(|&vm| roster.role(vm) == Some(Role::Resident))
            };
            require(agrees(&host.roster), host.id, "the manager has other VMs there")?;
            require(
                self.agent(host.id).is_none_or(|agent| agrees(agent.roster())),
                host.id,
                "its agent has other VMs or reservations",
            )?;
        }
        for (vm, state) in self.manager.vms() {
            let host = self.ledger.host_of(vm.id);
            require(
                Some(state) == host.map(VmState::Running),
                host.unwrap_or(HostId(0)),
                &format!("the manager has {} as {state:?}", vm.name),
            )?;
        }
        for (vm, &is_wanted) in (0..).map(VmId).zip(&self.wanted) {
            let host = self.ledger.host_of(vm);
            require(
                host.is_some() == is_wanted,
                host.unwrap_or(HostId(0)),
                if is_wanted { "a VM was lost" } else { "a VM was never stopped" },
            )?;
        }
        require(self.ledger.are_jobs_done(), HostId(0), "a job has not finished")
    }
}
