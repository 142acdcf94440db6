//! What a test can do to a cluster.

use ebb_core::manager::{Order, OrderError, VmState};
use ebb_core::message::Outcome;
use ebb_core::{Epoch, HostId, VmId};

use super::{Cluster, Errand, new_manager};
use crate::world::{Power, Violation};

/// The state of the connection between an agent and the manager.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Up,
    /// Open, but nothing gets through in either direction.
    Silent,
    /// Closed, and both ends know it.
    Down,
}

impl Cluster<'_> {
    /// Gives an operator's command. The inner result is the manager's answer.
    pub fn order(&mut self, order: Order) -> Result<Result<(), OrderError>, Violation> {
        let answer = self.manager.order(self.now, order);
        self.pump().map(|()| answer)
    }

    pub fn set_window_open(&mut self, open: bool) {
        self.manager.set_window_open(open);
    }

    /// A link that comes back up is a new connection.
    pub fn set_link(&mut self, host: HostId, link: Link) -> Result<(), Violation> {
        let before = std::mem::replace(&mut self.nodes[host.index()].link, link);
        match link {
            Link::Up if before != Link::Up => self.connect(host),
            Link::Silent if before == Link::Down => self.nodes[host.index()].link = Link::Down,
            Link::Down => {
                self.manager.handle_disconnect(self.now, host);
                self.with_agent(host, |agent, _, _| agent.disconnect());
            }
            Link::Up | Link::Silent => {}
        }
        self.pump()
    }

    /// From now on this host takes no samples.
    pub fn freeze_sampler(&mut self, host: HostId) {
        self.nodes[host.index()].sampler_frozen = true;
    }

    /// From now on this host hangs whenever it boots.
    pub fn break_boot(&mut self, host: HostId) {
        self.nodes[host.index()].boot_hangs = true;
    }

    /// Whether this host's hypervisor refuses to start VMs from now on.
    pub fn fail_starts(&mut self, host: HostId, fail: bool) {
        self.nodes[host.index()].starts_fail = fail;
    }

    /// Makes a VM's migration fail, if it has one.
    pub fn abort_migration(&mut self, vm: VmId) -> Result<(), Violation> {
        self.end_transfer(vm, Outcome::Failed)?;
        self.pump()
    }

    /// Replaces the manager. Links that are not up stay down. Unless it has a store, the new one
    /// remembers nothing, and owners repeat the requests that the old one had not carried out.
    pub fn restart_manager(&mut self, has_store: bool) -> Result<(), Violation> {
        let unplaced = self
            .manager
            .vms()
            .filter(|(_, state)| matches!(state, VmState::Waiting(_) | VmState::Starting(_)));
        let mut repeated: Vec<VmId> = unplaced.map(|(vm, _)| vm.id).collect();
        repeated.retain(|&vm| {
            !has_store
                && self.wanted.get(vm.0 as usize) == Some(&true)
                && self.ledger.host_of(vm).is_none()
        });
        let (stored, epoch) = (self.manager.stored(), Epoch(self.manager.config().epoch.0 + 1));
        (self.manager, self.agent_policy) =
            new_manager(&self.scenario, self.rules.clone(), self.now, epoch);
        if has_store {
            self.manager.restore(self.now, stored);
        }
        for host in self.scenario.fleet.ids() {
            self.with_agent(host, |agent, _, _| agent.disconnect());
            match self.ledger.power(host) {
                Power::Asleep => self.manager.handle_powered_off(self.now, host),
                Power::Awake | Power::Booting => self.connect(host),
            }
        }
        self.pump()?;
        repeated.into_iter().try_for_each(|vm| self.request(Errand::Place(vm)))
    }
}
