use std::sync::Arc;

use crate::{
    Capacity, Guest, HostId, HostSpec, Load, OpId, Refusal, Roster, Time, Utilisation, Vm, Watts,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum HostState {
    Awake,
    /// Told to sleep, and not yet seen to be off.
    PoweringOff,
    Asleep,
    Booting,
    /// Its agent is not connected. Its VMs are taken to be still running.
    Unreachable,
}

/// The manager's view of one host.
#[derive(Clone, Debug)]
pub struct Host {
    pub id: HostId,
    pub spec: Arc<HostSpec>,
    pub capacity: Capacity,
    pub state: HostState,
    /// When it entered this state.
    pub since: Time,
    /// As of its last report.
    pub roster: Roster,
    pub woken_at: Option<Time>,
    /// It missed a deadline, and is left out of rounds until it next speaks.
    pub(super) silent: bool,
    /// Its request to consolidate is being heard, so it must be given nothing.
    pub(super) consolidating: bool,
    pub(super) migrations: u32,
    /// Moves that wait for this host to boot or to finish another.
    pub(super) blocked: Vec<OpId>,
}

impl Host {
    pub fn utilisation(&self) -> Utilisation {
        self.capacity.utilisation(self.roster.load())
    }

    pub fn utilisation_with(&self, guest: &Guest) -> Utilisation {
        self.capacity.utilisation(&(*self.roster.load() + Load::of(guest)))
    }

    /// What its curve says it draws. `None` if it is unreachable.
    pub fn modelled_power(&self) -> Option<Watts> {
        match self.state {
            HostState::Awake | HostState::PoweringOff => {
                Some(self.spec.power_at(self.roster.running().map(|guest| guest.demand.cpu).sum()))
            }
            HostState::Booting => Some(self.spec.power.peak()),
            HostState::Asleep => Some(self.spec.sleep_power),
            HostState::Unreachable => None,
        }
    }

    /// Whether every VM on it is on its way out.
    pub fn is_draining(&self) -> bool {
        self.roster.staying() == 0 && !self.roster.is_empty()
    }

    /// Whether it can be given a VM, now or after a boot.
    pub fn is_available(&self) -> bool {
        let powered =
            matches!(self.state, HostState::Awake | HostState::Booting | HostState::Asleep);
        powered && !self.silent && !self.consolidating
    }

    /// Every hard rule between this host and this VM. Each route to a host passes through here.
    pub fn fit(&self, vm: &Vm) -> Result<(), Refusal> {
        if !self.is_available() {
            return Err(Refusal::NoHost);
        }
        self.capacity.fit(self.roster.held_memory(), vm)
    }

    /// The hard rules hold, and no resource goes past capacity unless the VM would be alone.
    pub fn has_room_for(&self, guest: &Guest) -> bool {
        self.fit(&guest.vm).is_ok()
            && (self.roster.staying() == 0 || self.utilisation_with(guest).peak() <= 1.0)
    }
}
