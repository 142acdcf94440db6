//! A scratch copy of the cluster, which a plan is tried out on.

use std::cell::OnceCell;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Bin, Detector, History, Placer, Volume};
use crate::manager::{Cluster, Host, HostState};
use crate::{Guest, HostId, Load, Mhz, Mib, Resource, Role, VmId, Watts};

/// A VM with its history.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub guest: &'a Guest,
    measured: Option<&'a History>,
}

impl<'a> Item<'a> {
    pub fn volume(&self) -> Volume {
        Volume { cpu: self.guest.demand.cpu, memory: self.guest.vm.memory }
    }

    pub fn measured(&self) -> &'a [f64] {
        self.measured.map_or(&[], History::values)
    }

    fn history(&self) -> History {
        self.measured.copied().unwrap_or_else(|| History::assumed(self.guest.demand.cpu.0))
    }
}

pub(super) struct Slot<'a> {
    index: usize,
    pub host: &'a Host,
    pub load: Load,
    pub vms: usize,
    held_memory: Mib,
    /// Summed only when a detector first asks.
    history: OnceCell<History>,
    /// It may be given no VM.
    pub barred: bool,
    /// A VM is on its way here, so it must not be emptied.
    pub receiving: bool,
}

impl Bin for &Slot<'_> {
    fn id(&self) -> HostId {
        self.host.id
    }

    fn is_on(&self) -> bool {
        self.host.state != HostState::Asleep || self.vms > 0
    }

    fn capacity(&self) -> Volume {
        Volume { cpu: self.host.capacity.resources.cpu, memory: self.host.capacity.memory_bound }
    }

    fn load(&self) -> Volume {
        Volume { cpu: self.load.demand.cpu, memory: self.load.allocated_memory }
    }

    fn peak_power(&self) -> Watts {
        self.host.spec.power.peak()
    }

    fn added_power(&self, cpu: Mhz) -> Watts {
        let (spec, load) = (&self.host.spec, self.load.demand.cpu);
        spec.power_at(load + cpu)
            - if self.is_on() { spec.power_at(load) } else { spec.sleep_power }
    }
}

pub(super) struct Sketch<'a> {
    /// Every available host that is on, in order of id, then some that sleep.
    pub slots: Vec<Slot<'a>>,
    /// Sleeping hosts by kind. Only the first of a kind has a slot, since the rest can do no better.
    sleeping: Vec<VecDeque<&'a Host>>,
    pub scale: Volume,
    histories: &'a FxHashMap<VmId, History>,
    detector: &'a Detector,
}

impl<'a> Sketch<'a> {
    pub fn new(
        cluster: &'a Cluster,
        histories: &'a FxHashMap<VmId, History>,
        detector: &'a Detector,
    ) -> Self {
        let mut sketch = Self {
            slots: Vec::new(),
            sleeping: Vec::new(),
            scale: Volume::default(),
            histories,
            detector,
        };
        for host in cluster.hosts() {
            sketch.scale.cpu = sketch.scale.cpu.max(host.capacity.resources.cpu);
            sketch.scale.memory = sketch.scale.memory.max(host.capacity.memory_bound);
            if host.is_available() && host.state == HostState::Asleep {
                match sketch.sleeping.iter_mut().find(|kind| kind[0].spec.is_like(&host.spec)) {
                    Some(kind) => kind.push_back(host),
                    None => sketch.sleeping.push([host].into()),
                }
            } else if host.is_available() {
                sketch.open(host);
            }
        }
        (0..sketch.sleeping.len()).for_each(|kind| sketch.open(sketch.sleeping[kind][0]));
        sketch
    }

    pub fn item(&self, guest: &'a Guest) -> Item<'a> {
        Item { guest, measured: self.histories.get(&guest.id()) }
    }

    /// The detector judges CPU. Any resource that is past its capacity counts too.
    pub fn is_overloaded(&self, slot: &Slot<'a>) -> bool {
        slot.vms > 0
            && (Self::is_over_capacity(slot, &slot.load)
                || self.fires(slot, &slot.load, self.history(slot)))
    }

    /// The slot that the placer likes best. An empty one is never refused for load if `may_strain`,
    /// since a VM that overloads any host by itself has to run somewhere.
    pub fn find(
        &self,
        placer: Placer,
        item: &Item,
        may_strain: bool,
        allowed: impl Fn(&Slot) -> bool,
    ) -> Option<usize> {
        let (added, added_history) = (Load::of(item.guest), item.history());
        let waived = |slot: &Slot| may_strain && slot.vms == 0;
        let has_cpu = |slot: &Slot| {
            slot.load.demand.cpu + added.demand.cpu <= slot.host.capacity.resources.cpu
        };
        let candidates = self
            .slots
            .iter()
            .filter(|slot| !slot.barred && (has_cpu(slot) || waived(slot)) && allowed(slot));
        let feasible = |slot: &&Slot<'a>| {
            let stays_calm = || {
                let (load, mut history) = (slot.load + added, added_history);
                history.add(self.history(slot));
                !Self::is_over_capacity(slot, &load) && !self.fires(slot, &load, &history)
            };
            slot.host.fit_beside(slot.held_memory, &item.guest.vm).is_ok()
                && (waived(slot) || stays_calm())
        };
        placer.choose(item.volume(), self.scale, candidates, feasible).map(|slot| slot.index)
    }

    /// Books a VM on a destination.
    pub fn give(&mut self, index: usize, item: &Item) {
        let host = self.slots[index].host;
        if let Some(kind) = self
            .sleeping
            .iter_mut()
            .find(|kind| kind.front().is_some_and(|first| first.id == host.id))
        {
            kind.pop_front();
            kind.front().copied().into_iter().for_each(|next| self.open(next));
        }
        self.slots[index].held_memory += item.guest.vm.memory;
        self.add(index, item);
    }

    /// Undoes [`Sketch::give`] on a host that is on.
    pub fn revoke(&mut self, index: usize, item: &Item) {
        self.slots[index].held_memory -= item.guest.vm.memory;
        self.take(index, item);
    }

    /// Takes a VM's load off its source. Its RAM stays there until it has gone.
    pub fn take(&mut self, index: usize, item: &Item) {
        let mut history = *self.history(&self.slots[index]);
        history.subtract(&item.history());
        let slot = &mut self.slots[index];
        (slot.load, slot.vms, slot.history) =
            (slot.load - Load::of(item.guest), slot.vms - 1, history.into());
    }

    fn add(&mut self, index: usize, item: &Item) {
        let mut history = *self.history(&self.slots[index]);
        history.add(&item.history());
        let slot = &mut self.slots[index];
        (slot.load, slot.vms, slot.history) =
            (slot.load + Load::of(item.guest), slot.vms + 1, history.into());
    }

    fn open(&mut self, host: &'a Host) {
        self.slots.push(Slot {
            index: self.slots.len(),
            host,
            load: *host.roster.load(),
            vms: host.roster.staying(),
            held_memory: host.roster.held_memory(),
            history: OnceCell::new(),
            barred: host.is_draining(),
            receiving: host.roster.with_role(Role::Inbound).next().is_some(),
        });
    }

    fn history<'s>(&self, slot: &'s Slot<'a>) -> &'s History {
        slot.history.get_or_init(|| {
            let mut sum = History::default();
            let staying =
                slot.host.roster.entries().iter().filter(|entry| entry.role != Role::Leaving);
            staying.for_each(|entry| sum.add(&self.item(&entry.guest).history()));
            sum
        })
    }

    fn fires(&self, slot: &Slot, load: &Load, history: &History) -> bool {
        self.detector.fires(load.demand.cpu, history.values(), slot.host.capacity.resources.cpu)
    }

    fn is_over_capacity(slot: &Slot, load: &Load) -> bool {
        Resource::ALL.into_iter().any(|resource| {
            load.demand.amount(resource) > slot.host.capacity.resources.amount(resource)
        })
    }
}
