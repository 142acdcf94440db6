use derive_more::{Add, AddAssign, Sub, SubAssign, Sum};

use crate::{Guest, Mhz, Mib, Resources, Sample, Time, VmId};

/// What a set of VMs asks of a host. Loads add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, AddAssign, Sub, SubAssign, Sum)]
pub struct Load {
    pub demand: Resources,
    pub allocated_cpu: Mhz,
    pub allocated_memory: Mib,
}

impl Load {
    pub fn of(guest: &Guest) -> Self {
        Self {
            demand: guest.demand,
            allocated_cpu: guest.vm.cpu,
            allocated_memory: guest.vm.memory,
        }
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
pub struct Roster {
    entries: Vec<Entry>,
    load: Load,
    held_memory: Mib,
    staying: usize,
}

impl Roster {
    /// The load once every move under way has ended.
    pub fn load(&self) -> &Load {
        &self.load
    }

    /// RAM that is spoken for now: that of leaving and inbound VMs too.
    pub fn held_memory(&self) -> Mib {
        self.held_memory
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

    /// Residents that are not resting after a move.
    pub fn rested(&self, now: Time) -> impl Iterator<Item = &Guest> + Clone {
        let rested = move |entry: &&Entry| entry.role == Role::Resident && entry.rests_until <= now;
        self.entries.iter().filter(rested).map(|entry| &entry.guest)
    }

    pub fn get(&self, vm: VmId) -> Option<&Entry> {
        self.position(vm).map(|index| &self.entries[index])
    }

    pub fn role(&self, vm: VmId) -> Option<Role> {
        self.get(vm).map(|entry| entry.role)
    }

    /// Replaces any entry for the same VM.
    pub(crate) fn insert(&mut self, guest: Guest, role: Role, rests_until: Time) {
        self.entries.retain(|entry| entry.guest.id() != guest.id());
        self.entries.push(Entry { guest, role, rests_until });
        self.total();
    }

    pub(crate) fn remove(&mut self, vm: VmId) -> Option<Guest> {
        let entry = self.entries.remove(self.position(vm)?);
        self.total();
        Some(entry.guest)
    }

    /// Does nothing unless the VM has the role `from`.
    pub(crate) fn change_role(&mut self, vm: VmId, from: Role, to: Role) {
        if let Some(index) = self.position(vm).filter(|&index| self.entries[index].role == from) {
            self.entries[index].role = to;
            self.total();
        }
    }

    /// A VM that the samples lack keeps its last figure: it may have arrived after they were taken.
    pub(crate) fn record(&mut self, samples: &[Sample]) {
        let mut next = 0;
        for sample in samples {
            // Samples mostly come in the roster's order, so the search starts where the last ended.
            let mut order = (next..self.entries.len()).chain(0..next);
            if let Some(index) = order.find(|&index| self.entries[index].guest.id() == sample.vm) {
                self.entries[index].guest.record(sample.demand);
                next = index + 1;
            }
        }
        self.total();
    }

    fn position(&self, vm: VmId) -> Option<usize> {
        self.entries.iter().position(|entry| entry.guest.id() == vm)
    }

    /// Sums afresh, so that rounding never builds up.
    fn total(&mut self) {
        (self.load, self.held_memory, self.staying) = Default::default();
        for entry in &self.entries {
            self.held_memory += entry.guest.vm.memory;
            if entry.role != Role::Leaving {
                self.load += Load::of(&entry.guest);
                self.staying += 1;
            }
        }
    }
}
