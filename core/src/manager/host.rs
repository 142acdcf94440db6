use std::sync::Arc;

use super::Table;
use crate::guard::Guard;
use crate::prefetch::prefetch_head;
use crate::room::Room;
use crate::{
    Admission, Capacity, Condition, Duty, Guest, Held, HostId, HostSpec, Load, Marks, Mhz, Mib,
    OpId, RackId, Refusal, Roster, SiteId, Time, Utilisation, Vm, VmId, Watts, rules,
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
#[repr(C, align(64))] // What `fit` reads comes first, and takes three lines of a cache.
pub struct Host {
    pub id: HostId,
    pub site: SiteId,
    /// VMs migrate only between hosts with the same one.
    pub zone: SiteId,
    pub state: HostState,
    pub marks: Marks,
    /// Its samples have stopped coming.
    pub stale: bool,
    /// It missed a deadline, and is left out of rounds until it next speaks.
    pub(super) silent: bool,
    /// Invitations that it has left unanswered since its last bid, or the last review.
    pub(super) unanswered: u8,
    /// Its request to consolidate is being heard, so it must be given nothing.
    pub(super) consolidating: bool,
    /// While it sleeps, whether the mode and `min_asleep` let it be woken.
    pub(super) may_wake: bool,
    pub capacity: Capacity,
    /// The first spec of its kind. Its peers share it, so it is in the cache when `spec` is not.
    pub(crate) model: Arc<HostSpec>,
    /// For each VM of the cluster, those that it must not share a host with.
    pub(super) apart: Arc<Table<VmId, Vec<VmId>>>,
    /// `None` while admission is off.
    pub(super) admission: Option<Arc<Admission>>,
    pub duties: Vec<Duty>,
    /// VMs and jobs that have lately failed to start or arrive here.
    pub(super) shunned_by: Vec<VmId>,
    /// As of its last report.
    pub roster: Roster,
    pub rack: RackId,
    /// The same for all hosts of one model; see [`HostSpec::is_like`].
    pub kind: u32,
    pub(super) reported_at: Time,
    /// When it entered its state.
    pub since: Time,
    pub spec: Arc<HostSpec>,
    pub woken_at: Option<Time>,
    pub condition: Condition,
    /// An operator has said that it is gone for good. It keeps its id, in case it comes back.
    pub(super) is_forgotten: bool,
    /// Whether the mode and the drill bind it.
    pub(super) guarded: bool,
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

    /// What its VMs and the host itself demanded in the last sample. A VM with none counts as idle.
    pub fn measured_load(&self) -> crate::Resources {
        self.roster
            .running()
            .filter(|guest| guest.is_measured())
            .map(|guest| guest.demand)
            .fold(self.roster.overhead(), |sum, demand| sum + demand)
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

    /// Whether a VM that is new, or is on `source`, may come here as far as sites go.
    pub fn is_in_reach_of(&self, source: Option<&Host>) -> bool {
        source.is_none_or(|source| source.id != self.id && source.zone == self.zone)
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

    /// Begins to load what [`Host::fit`] will read.
    pub(super) fn prefetch_for_fit(&self) {
        prefetch_head(self, std::mem::offset_of!(Self, roster) + Roster::COUNTS_END);
    }

    /// Every hard rule between this host and this VM. Each route to a host passes through here.
    #[inline]
    pub fn fit(&self, vm: &Vm) -> Result<(), Refusal> {
        self.fit_beside(self.roster.held(), vm)
    }

    /// The same, if `held` were spoken for.
    #[inline]
    pub fn fit_beside(&self, held: Held, vm: &Vm) -> Result<(), Refusal> {
        if !self.is_available() {
            return Err(Refusal::NoHost);
        }
        rules::suits(&self.model, vm)?;
        self.capacity.fit(held.memory, vm)?;
        if vm.label.is_some() || held.mix != Default::default() {
            self.admitted(held, self.roster.vms(), vm)?;
        }
        if self
            .apart
            .get(&vm.id)
            .is_some_and(|others| others.iter().any(|&other| self.roster.get(other).is_some()))
        {
            return Err(Refusal::Apart);
        }
        if self.is_shunned_by(vm) { Err(Refusal::FailedThere) } else { Ok(()) }
    }

    /// What [`Host::fit_beside`] leaves of its RAM and cache, with the `cpu` that the caller counts.
    pub(crate) fn room_beside(&self, held: Held, cpu: Mhz) -> Room {
        let scores = self.admission().map(|admission| admission.scores_left(held.mix));
        let bound = if Guard::Memory.stands() { self.capacity.memory_bound } else { Mib(f64::MAX) };
        let memory = bound - held.memory;
        Room::left(memory, cpu, scores.unwrap_or([f64::INFINITY; 2]))
    }

    /// The same now, with the CPU that [`Host::free_seats`] and [`Host::has_room_for`] count.
    pub(super) fn room(&self) -> Room {
        let held = self.roster.held();
        let free = self.capacity.resources.cpu - self.roster.load().demand.cpu;
        let is_alone = rules::is_idle(held.memory) || self.roster.staying() == 0;
        self.room_beside(held, if is_alone { Mhz(f64::INFINITY) } else { free })
    }

    #[inline]
    fn admission(&self) -> Option<&Admission> {
        self.admission.as_deref().filter(|_| Guard::Admission.stands())
    }

    #[inline]
    fn is_shunned_by(&self, vm: &Vm) -> bool {
        self.shunned_by.iter().any(|&id| id == vm.id || id == vm.job_id().into())
    }

    fn admitted<'a>(
        &self,
        held: Held,
        neighbours: impl Iterator<Item = &'a Vm>,
        vm: &Vm,
    ) -> Result<u32, Refusal> {
        self.admission().map_or(Ok(u32::MAX), |admission| admission.seats(held.mix, neighbours, vm))
    }

    /// How many VMs like this one the hard rules allow, and have their full size of CPU beside `busy`.
    #[inline]
    pub fn seats(&self, vm: &Vm, busy: Mhz) -> u32 {
        let held = self.roster.held();
        let by_size = self.capacity.seats(held.memory, busy, vm);
        if by_size == 0 || self.fit(vm).is_err() {
            return 0;
        }
        let most = if self.apart.contains_key(&vm.id) { 1 } else { by_size };
        most.min(self.admitted(held, self.roster.vms(), vm).unwrap_or(0))
    }

    /// The same, beside what its VMs now demand.
    pub fn free_seats(&self, vm: &Vm) -> u32 {
        self.seats(vm, self.roster.load().demand.cpu)
    }

    /// The same, once every job here has ended.
    pub(super) fn eventual_seats(&self, vm: &Vm) -> u32 {
        if self.state == HostState::Unreachable
            || !self.takes_vms()
            || self.is_shunned_by(vm)
            || rules::suits(&self.model, vm).is_err()
        {
            return 0;
        }
        let lasting = self
            .roster
            .entries()
            .iter()
            .map(|entry| &entry.guest)
            .filter(|guest| guest.vm.job().is_none());
        let held: Held = lasting.clone().map(Held::of).sum();
        let busy =
            lasting.clone().map(|guest| guest.vm.cpu).sum::<Mhz>() + self.roster.overhead().cpu;
        let admitted = self.admitted(held, lasting.map(|guest| &*guest.vm), vm).unwrap_or(0);
        self.capacity
            .seats(held.memory, busy, vm)
            .min(admitted)
            .min(if self.apart.contains_key(&vm.id) { 1 } else { u32::MAX })
    }

    /// The hard rules hold, and no resource goes past capacity unless the VM would be alone.
    pub fn has_room_for(&self, guest: &Guest) -> bool {
        self.fit(&guest.vm).is_ok()
            && (self.roster.staying() == 0 || self.utilisation_with(guest).peak() <= 1.0)
    }
}
