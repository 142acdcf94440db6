use std::sync::Arc;

use super::Table;
use crate::{
    Capacity, Condition, Duty, Guest, HostId, HostSpec, Load, Marks, Mib, OpId, Refusal, Roster,
    Time, Utilisation, Vm, VmId, Watts, rules,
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
    pub marks: Marks,
    pub duties: Vec<Duty>,
    pub condition: Condition,
    /// Its samples have stopped coming.
    pub stale: bool,
    pub(super) reported_at: Time,
    /// Whether the mode and the drill bind it.
    pub(super) guarded: bool,
    /// While it sleeps, whether the mode and `min_asleep` let it be woken.
    pub(super) may_wake: bool,
    /// VMs that have lately failed to start or arrive here.
    pub(super) shunned_by: Vec<VmId>,
    /// For each VM of the cluster, those that it must not share a host with.
    pub(super) apart: Arc<Table<VmId, Vec<VmId>>>,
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
            HostState::Awake | HostState::PoweringOff => Some(
                self.spec.power_at(
                    self.roster
                        .running()
                        .map(|guest| guest.demand.cpu)
                        .fold(self.roster.overhead().cpu, |sum, cpu| sum + cpu),
                ),
            ),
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
        let powered = match self.state {
            HostState::Awake => !self.silent && !self.stale,
            HostState::Booting => true,
            HostState::Asleep => self.may_wake,
            HostState::PoweringOff | HostState::Unreachable => false,
        };
        powered && !self.consolidating && self.takes_vms()
    }

    pub(super) fn takes_vms(&self) -> bool {
        !self.marks.cordoned && !self.marks.drilling && !self.duties.contains(&Duty::Witness)
    }

    /// Every hard rule between this host and this VM. Each route to a host passes through here.
    pub fn fit(&self, vm: &Vm) -> Result<(), Refusal> {
        self.fit_beside(self.roster.held_memory(), vm)
    }

    /// The same, if `held` RAM were spoken for.
    #[inline]
    pub fn fit_beside(&self, held: Mib, vm: &Vm) -> Result<(), Refusal> {
        if !self.is_available() {
            return Err(Refusal::NoHost);
        }
        rules::suits(&self.spec, vm)?;
        self.capacity.fit(held, vm)?;
        if self
            .apart
            .get(&vm.id)
            .is_some_and(|others| others.iter().any(|&other| self.roster.get(other).is_some()))
        {
            return Err(Refusal::Apart);
        }
        if self.shunned_by.contains(&vm.id) { Err(Refusal::FailedThere) } else { Ok(()) }
    }

    /// The hard rules hold, and no resource goes past capacity unless the VM would be alone.
    pub fn has_room_for(&self, guest: &Guest) -> bool {
        self.fit(&guest.vm).is_ok()
            && (self.roster.staying() == 0 || self.utilisation_with(guest).peak() <= 1.0)
    }
}
