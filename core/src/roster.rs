use std::sync::Arc;

use derive_more::{Add, AddAssign, Sub, SubAssign, Sum};

use crate::{
    CacheLimits, Class, Guest, Mhz, Mib, Mix, Outlook, Resources, Restraints, Sample, Time, Vm,
    VmId,
};

/// A load has stepped if it passes its forecast by this factor and this many deviations.
const STEP_FACTOR: f64 = 1.1;
const STEP_DEVIATIONS: f64 = 3.0;

/// What a set of VMs asks of a host. Loads add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, AddAssign, Sub, SubAssign, Sum)]
pub struct Load {
    pub demand: Resources,
    pub allocated_cpu: Mhz,
    pub allocated_memory: Mib,
    /// In MHz.
    pub cpu: Outlook,
    /// In Mbit/s.
    pub network: Outlook,
}

impl Load {
    #[inline]
    pub fn of(guest: &Guest) -> Self {
        let (allocated_cpu, allocated_memory) = (guest.cpu_size, guest.memory_size);
        Self {
            demand: guest.demand,
            allocated_cpu,
            allocated_memory,
            cpu: Outlook::of(&guest.cpu, allocated_cpu.0, guest.samples),
            // Bandwidth has no size, so its level stands in.
            network: Outlook::of(&guest.network, guest.network.level.into(), guest.samples),
        }
    }
}

/// What the hard rules count of a set of VMs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, AddAssign, Sub, SubAssign, Sum)]
pub struct Held {
    pub memory: Mib,
    pub mix: Mix,
}

impl Held {
    #[inline]
    pub fn of(guest: &Guest) -> Self {
        Self { memory: guest.memory_size, mix: guest.mix() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Runs here.
    Resident,
    /// Runs here, and has a place elsewhere.
    Leaving,
    /// Has a place here, and does not run here yet.
    Inbound,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub guest: Guest,
    pub role: Role,
    /// Until then only overload relief may move it.
    pub rests_until: Time,
}

/// The VMs on one host or bound for it. The agent keeps the original, and the manager a copy.
#[derive(Clone, Debug, Default)]
#[repr(C)] // The totals come first, as most readers want nothing else.
pub struct Roster {
    entries: Vec<Entry>,
    held: Held,
    staying: usize,
    load: Load,
    /// What the host uses for itself.
    overhead: Resources,
    restraints: Option<Arc<Restraints>>,
    /// `None` while admission is off.
    pub(crate) admission: Option<CacheLimits>,
    /// For CPU and bandwidth: the bound that the last sample broke, if it broke one.
    alarms: [Option<f64>; 2],
}

impl Roster {
    /// The bytes that hold what the hard rules read, and with those the load.
    pub(crate) const COUNTS_END: usize = std::mem::offset_of!(Self, load);
    pub(crate) const TOTALS_END: usize = std::mem::offset_of!(Self, overhead);

    /// The load once every move under way has ended.
    pub fn load(&self) -> &Load {
        &self.load
    }

    /// What is spoken for now: by leaving and inbound VMs too.
    pub fn held(&self) -> Held {
        self.held
    }

    /// The cache scores here, with `added`, over the threshold that binds them. 0 if none does.
    pub fn cache_fill(&self, added: Mix) -> f64 {
        self.admission.map_or(0.0, |limits| limits.fill(self.held.mix + added))
    }

    /// Whether all that it holds are VMs of jobs.
    pub fn runs_only_jobs(&self) -> bool {
        self.entries.iter().all(|entry| entry.guest.is_in_job)
    }

    /// Whatever their role.
    pub fn vms(&self) -> impl Iterator<Item = &Vm> + Clone {
        self.entries.iter().map(|entry| &*entry.guest.vm)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many VMs will be here once every move under way has ended.
    pub fn staying(&self) -> usize {
        self.staying
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Guest> + Clone {
        self.entries.iter().filter(move |entry| entry.role == role).map(|entry| &entry.guest)
    }

    /// Resident and leaving VMs.
    pub fn running(&self) -> impl Iterator<Item = &Guest> + Clone {
        self.entries.iter().filter(|entry| entry.role != Role::Inbound).map(|entry| &entry.guest)
    }

    /// Residents that may move by themselves, resting or not: those that can relieve this host.
    pub fn sheddable(&self) -> impl Iterator<Item = &Guest> + Clone {
        let is_grouped = |guest: &Guest| {
            self.restraints.as_ref().is_some_and(|known| known.grouped.contains(&guest.id()))
        };
        self.with_role(Role::Resident)
            .filter(move |guest| self.is_free(guest) && !is_grouped(guest))
    }

    /// Residents that may move, and are not resting after a move.
    pub fn rested(&self, now: Time) -> impl Iterator<Item = &Guest> + Clone {
        let rested = move |entry: &&Entry| entry.role == Role::Resident && entry.rests_until <= now;
        self.entries
            .iter()
            .filter(rested)
            .map(|entry| &entry.guest)
            .filter(|guest| self.is_free(guest))
    }

    fn is_free(&self, guest: &Guest) -> bool {
        let is_dedicated = self.admission.is_some() && guest.class() == Class::Intense;
        !guest.anchored
            && !is_dedicated
            && self.restraints.as_ref().is_none_or(|known| !known.pinned.contains(&guest.id()))
    }

    pub(crate) fn restrain(&mut self, restraints: Arc<Restraints>) {
        self.restraints =
            Some(restraints).filter(|restraints| **restraints != Restraints::default());
    }

    /// What the host uses for itself. It is part of [`Roster::load`].
    pub fn overhead(&self) -> Resources {
        self.overhead
    }

    fn bare_load(&self) -> Load {
        let steady = |mean| Outlook { mean, ..Outlook::default() };
        Load {
            demand: self.overhead,
            cpu: steady(self.overhead.cpu.0),
            network: steady(self.overhead.network.0),
            ..Load::default()
        }
    }

    pub fn get(&self, vm: VmId) -> Option<&Entry> {
        self.position(vm).map(|index| &self.entries[index])
    }

    pub fn role(&self, vm: VmId) -> Option<Role> {
        self.get(vm).map(|entry| entry.role)
    }

    /// Replaces any entry for the same VM.
    pub(crate) fn insert(&mut self, guest: Guest, role: Role, rests_until: Time) {
        self.remove(guest.id());
        self.entries.push(Entry { guest, role, rests_until });
        self.count(self.entries.len() - 1);
    }

    pub(crate) fn remove(&mut self, vm: VmId) -> Option<Guest> {
        let index = self.position(vm)?;
        self.discount(index);
        Some(self.entries.remove(index).guest)
    }

    /// Does nothing unless the VM has the role `from`.
    pub(crate) fn change_role(&mut self, vm: VmId, from: Role, to: Role) {
        if let Some(index) = self.position(vm).filter(|&index| self.entries[index].role == from) {
            self.discount(index);
            self.entries[index].role = to;
            self.count(index);
        }
    }

    /// A VM that the samples lack keeps its last figure: it may have arrived after they were taken.
    pub(crate) fn record(&mut self, samples: &[Sample]) {
        if self.entries.is_empty() && samples.is_empty() {
            (self.alarms, self.held.memory) = Default::default();
            return;
        }
        let mut next = 0;
        let (expected, mut measured) = (self.load, self.overhead);
        for sample in samples {
            if sample.vm == VmId::HOST {
                self.overhead = sample.demand;
            }
            // Samples mostly come in the roster's order, so that is tried before a search.
            let is_next = self.entries.get(next).is_some_and(|entry| entry.guest.id() == sample.vm);
            if let Some(index) = if is_next { Some(next) } else { self.position(sample.vm) } {
                let entry = &mut self.entries[index];
                entry.guest.record(sample.demand);
                if entry.role != Role::Leaving {
                    measured += sample.demand;
                }
                next = index + 1;
            }
        }
        if has_stepped(&mut self.alarms[0], &expected.cpu, measured.cpu.0) {
            self.entries
                .iter_mut()
                .for_each(|Entry { guest, .. }| guest.cpu.restart_at(guest.demand.cpu.0 as f32));
        }
        if has_stepped(&mut self.alarms[1], &expected.network, measured.network.0) {
            self.entries.iter_mut().for_each(|Entry { guest, .. }| {
                guest.network.restart_at(guest.demand.network.0 as f32)
            });
        }
        self.total();
    }

    fn position(&self, vm: VmId) -> Option<usize> {
        self.entries.iter().position(|entry| entry.guest.id() == vm)
    }

    /// Sums afresh, so that rounding never builds up.
    fn total(&mut self) {
        let (mut load, mut memory) = (self.bare_load(), Mib(0.0));
        for Entry { guest, role, .. } in &self.entries {
            memory += guest.memory_size;
            if *role != Role::Leaving {
                load += Load::of(guest);
            }
        }
        (self.load, self.held.memory) = (load, memory);
    }

    #[inline]
    fn count(&mut self, index: usize) {
        let Entry { guest, role, .. } = &self.entries[index];
        self.held += Held::of(guest);
        if *role != Role::Leaving {
            self.load += Load::of(guest);
            self.staying += 1;
        }
    }

    fn discount(&mut self, index: usize) {
        let Entry { guest, role, .. } = &self.entries[index];
        self.held -= Held::of(guest);
        if *role != Role::Leaving {
            self.staying -= 1;
            // No rounding is left behind on an empty host.
            self.load =
                if self.staying == 0 { self.bare_load() } else { self.load - Load::of(guest) };
        }
    }
}

/// Whether a host's load has been far above its forecast twice running. One VM's noise can hide a
/// step that their sum shows plainly.
fn has_stepped(alarm: &mut Option<f64>, expected: &Outlook, measured: f64) -> bool {
    if let Some(bound) = alarm.take() {
        return measured > bound;
    }
    if measured <= expected.mean * STEP_FACTOR {
        return false;
    }
    let bound = expected.mean * STEP_FACTOR + STEP_DEVIATIONS * expected.variance.max(0.0).sqrt();
    *alarm = (measured > bound).then_some(bound);
    false
}
