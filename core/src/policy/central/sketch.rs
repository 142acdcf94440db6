//! A scratch copy of the cluster, which a plan is tried out on.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;

use super::{Bin, Gauge, History, Recipe, Volume};
use crate::manager::{Cluster, Host, HostState};
use crate::room::{self, Room, Rooms};
use crate::{Class, Guest, Held, HostId, Load, Mhz, RackId, Resource, Role, SiteId, VmId, Watts};

/// A VM with its history.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub guest: &'a Guest,
    measured: Option<&'a History>,
    gauge: Gauge,
}

impl<'a> Item<'a> {
    pub fn volume(&self) -> Volume {
        Volume {
            cpu: self.guest.demand.cpu,
            memory: self.guest.memory_size,
            network: self.guest.demand.network,
        }
    }

    pub fn measured(&self) -> &'a [f64] {
        self.measured.map_or(&[], History::values)
    }

    fn history(&self) -> History {
        self.measured.copied().unwrap_or_else(|| self.gauge.assume(&self.guest.demand))
    }
}

pub(super) struct Slot<'a> {
    index: usize,
    pub host: &'a Host,
    pub load: Load,
    pub vms: usize,
    held: Held,
    /// What it draws in the plan so far. Every search asks, for every slot.
    power: Watts,
    /// Summed only when a detector first asks.
    history: OnceCell<History>,
    barred: bool,
    /// The plan sends a VM here.
    pub given: bool,
}

impl Slot<'_> {
    /// Whether it is open to the plan, and no VM is on its way here.
    pub fn may_be_emptied(&self) -> bool {
        let is_awaiting = || self.host.roster.with_role(Role::Inbound).next().is_some();
        !self.barred && !self.given && !is_awaiting()
    }

    fn update_power(&mut self) {
        let spec = &self.host.model;
        self.power =
            if (&*self).is_on() { spec.power_at(self.load.demand.cpu) } else { spec.sleep_power };
    }

    #[inline]
    fn has_cpu_for(&self, added: &Load) -> bool {
        self.load.demand.cpu + added.demand.cpu <= self.host.capacity.resources.cpu
    }
}

impl Bin for &Slot<'_> {
    fn id(&self) -> HostId {
        self.host.id
    }

    fn is_on(&self) -> bool {
        self.host.state != HostState::Asleep || self.vms > 0
    }

    fn capacity(&self) -> Volume {
        Volume {
            cpu: self.host.capacity.resources.cpu,
            memory: self.host.capacity.memory_bound,
            network: self.host.capacity.resources.network,
        }
    }

    fn load(&self) -> Volume {
        Volume {
            cpu: self.load.demand.cpu,
            memory: self.load.allocated_memory,
            network: self.load.demand.network,
        }
    }

    fn peak_power(&self) -> Watts {
        self.host.model.power.peak()
    }

    fn added_power(&self, cpu: Mhz) -> Watts {
        self.host.model.power_at(self.load.demand.cpu + cpu) - self.power
    }
}

pub(super) struct Sketch<'a> {
    /// Every available host that is on, in order of id, then some that sleep.
    pub slots: Vec<Slot<'a>>,
    /// Sleeping hosts by kind. Only the first of a kind has a slot, since the rest can do no better.
    sleeping: FxHashMap<Kind, VecDeque<&'a Host>>,
    rooms: OnceCell<Rooms>,
    pub scale: Volume,
    histories: &'a FxHashMap<VmId, History>,
    pub recipe: &'a Recipe,
}

/// A model of host, its zone and, where a VM may be bound to one, its rack.
type Kind = (u32, SiteId, Option<RackId>);

impl<'a> Sketch<'a> {
    pub fn new(
        cluster: &'a Cluster,
        histories: &'a FxHashMap<VmId, History>,
        recipe: &'a Recipe,
    ) -> Self {
        let slots = Vec::with_capacity(cluster.awake().len() + 8);
        let mut sketch = Self {
            slots,
            sleeping: FxHashMap::default(),
            rooms: OnceCell::new(),
            scale: Volume::default(),
            histories,
            recipe,
        };
        let mut first_asleep = Vec::new();
        for host in cluster.hosts() {
            sketch.scale.cpu = sketch.scale.cpu.max(host.capacity.resources.cpu);
            sketch.scale.memory = sketch.scale.memory.max(host.capacity.memory_bound);
            if host.is_available() && host.state == HostState::Asleep {
                let kind = sketch.sleeping.entry(sketch.kind(host)).or_default();
                first_asleep.extend(kind.is_empty().then_some(host));
                kind.push_back(host);
            } else if host.is_available() {
                sketch.open(host);
            }
        }
        first_asleep.into_iter().for_each(|host| sketch.open(host));
        sketch
    }

    fn kind(&self, host: &Host) -> Kind {
        (host.kind, host.zone, self.recipe.heeds_racks().then_some(host.rack))
    }

    pub fn item(&self, guest: &'a Guest) -> Item<'a> {
        Item { guest, measured: self.histories.get(&guest.id()), gauge: self.recipe.gauge }
    }

    /// Beside what the detector says, any resource that is past its capacity counts too.
    pub fn is_overloaded(&self, slot: &Slot<'a>) -> bool {
        slot.vms > 0
            && (Self::is_over_capacity(slot, &slot.load)
                || self.fires(slot, &slot.load, self.history(slot)))
    }

    /// Of these slots, the one that the placer likes best. An empty one is never refused for load
    /// if `may_strain`, since a VM that overloads any host by itself has to run somewhere.
    #[inline]
    pub fn find<'s>(
        &'s self,
        item: &Item,
        may_strain: bool,
        among: impl Iterator<Item = &'s Slot<'a>>,
    ) -> Option<usize> {
        let (added, history) = (Load::of(item.guest), item.history());
        let waived = |slot: &Slot| may_strain && slot.vms == 0;
        let candidates =
            among.filter(|slot| !slot.barred && (slot.has_cpu_for(&added) || waived(slot)));
        let feasible = |slot: &&Slot<'a>| {
            slot.host.fit_beside(slot.held, &item.guest.vm).is_ok()
                && (waived(slot) || self.stays_calm(slot, &added, &history))
        };
        self.recipe
            .placer
            .choose(item.volume(), self.scale, candidates, feasible)
            .map(|slot| slot.index)
    }

    /// The same, of the slots that a VM on `source` may move to, as far as sites and racks go. The
    /// first call reads every VM's history.
    #[inline]
    pub fn find_target(&self, item: &Item, source: usize, may_strain: bool) -> Option<usize> {
        let source = self.slots[source].host;
        let is_bound = self.recipe.heeds_racks() && item.guest.class() == Class::Discrete;
        let in_reach = |slot: &&Slot<'a>| {
            slot.host.zone == source.zone && (!is_bound || slot.host.rack == source.rack)
        };
        let rooms =
            self.rooms.get_or_init(|| self.slots.iter().map(|slot| self.room(slot)).collect());
        let (demand, Recipe { gauge, detector, .. }) = (item.guest.demand.cpu, self.recipe);
        let pressure = gauge.pressure(detector, demand, &item.history());
        let roomy = rooms.covering(Room::needed(&item.guest.vm, Some(pressure)));
        let found =
            self.find(item, may_strain, roomy.map(|index| &self.slots[index]).filter(in_reach));
        debug_assert!(
            self.slots.len() > room::CHECKED_MAX
                || found == self.find(item, may_strain, self.slots.iter().filter(in_reach))
        );
        found
    }

    #[inline]
    fn stays_calm(&self, slot: &Slot<'a>, added: &Load, added_history: &History) -> bool {
        let (load, history) = (slot.load + *added, added_history.plus(self.history(slot)));
        !Self::is_over_capacity(slot, &load) && !self.fires(slot, &load, &history)
    }

    fn room(&self, slot: &Slot<'a>) -> Room {
        let Recipe { gauge, detector, .. } = self.recipe;
        let cpu = match slot.vms {
            _ if slot.barred => return Room::NONE,
            0 => Mhz(f64::INFINITY),
            _ => {
                let (history, capacity) = (self.history(slot), slot.host.capacity.resources.cpu);
                gauge.pressure_max(detector, history, capacity)
                    - gauge.pressure(detector, slot.load.demand.cpu, history)
            }
        };
        slot.host.room_beside(slot.held, cpu)
    }

    /// From now on it may be given no VM.
    pub fn bar(&mut self, index: usize) {
        self.slots[index].barred = true;
        self.refresh(index);
    }

    /// Call this after any change to a slot.
    fn refresh(&mut self, index: usize) {
        self.slots[index].update_power();
        let room = self.rooms.get().map(|_| self.room(&self.slots[index]));
        self.rooms.get_mut().zip(room).into_iter().for_each(|(rooms, room)| rooms.set(index, room));
    }

    /// What [`Sketch::find`] and [`Sketch::give`] would do for many like VMs, without a search for each.
    pub fn deal(&mut self, item: &Item, count: usize) -> Vec<usize> {
        let entry = |sketch: &Self, index: usize| {
            let slot = &sketch.slots[index];
            let (off, first, second, third) =
                sketch.recipe.placer.cost(item.volume(), sketch.scale, &slot);
            Reverse((off, [first, second, third].map(OrderedFloat), slot.host.id, index))
        };
        let added = Load::of(item.guest);
        let roomy = self.slots.iter().filter(|slot| slot.vms == 0 || slot.has_cpu_for(&added));
        let mut queue: BinaryHeap<_> = roomy.map(|slot| entry(self, slot.index)).collect();
        let mut chosen = Vec::new();
        while chosen.len() < count
            && let Some(Reverse((.., index))) = queue.pop()
        {
            if self.find(item, true, std::iter::once(&self.slots[index])).is_some() {
                let known = self.slots.len();
                self.give(index, item);
                queue.extend(
                    (known..self.slots.len()).chain([index]).map(|index| entry(self, index)),
                );
                chosen.push(index);
            }
        }
        chosen
    }

    /// Books a VM on a destination.
    pub fn give(&mut self, index: usize, item: &Item) {
        let host = self.slots[index].host;
        if host.state == HostState::Asleep
            && let Some(kind) = self.sleeping.get_mut(&self.kind(host))
            && kind.pop_front_if(|first| first.id == host.id).is_some()
        {
            kind.front().copied().into_iter().for_each(|next| self.open(next));
        }
        self.slots[index].held += Held::of(item.guest);
        self.add(index, item);
    }

    /// Undoes [`Sketch::give`] on a host that is on.
    pub fn revoke(&mut self, index: usize, item: &Item) {
        self.slots[index].held -= Held::of(item.guest);
        self.take(index, item);
    }

    /// Takes a VM's load off its source. Its RAM stays there until it has gone.
    pub fn take(&mut self, index: usize, item: &Item) {
        let mut history = *self.history(&self.slots[index]);
        history.subtract(&item.history());
        let slot = &mut self.slots[index];
        (slot.load, slot.vms, slot.history) =
            (slot.load - Load::of(item.guest), slot.vms - 1, history.into());
        self.refresh(index);
    }

    fn add(&mut self, index: usize, item: &Item) {
        let mut history = *self.history(&self.slots[index]);
        history.add(&item.history());
        let slot = &mut self.slots[index];
        (slot.load, slot.vms, slot.history) =
            (slot.load + Load::of(item.guest), slot.vms + 1, history.into());
        self.refresh(index);
    }

    fn open(&mut self, host: &'a Host) {
        self.slots.push(Slot {
            power: Watts(0.0),
            index: self.slots.len(),
            host,
            load: *host.roster.load(),
            vms: host.roster.staying(),
            held: host.roster.held(),
            history: OnceCell::new(),
            barred: host.is_draining(),
            given: false,
        });
        self.refresh(self.slots.len() - 1);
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
        self.recipe.gauge.fires(
            &self.recipe.detector,
            &load.demand,
            history,
            &slot.host.capacity.resources,
        )
    }

    fn is_over_capacity(slot: &Slot, load: &Load) -> bool {
        Resource::ALL.into_iter().any(|resource| {
            load.demand.amount(resource) > slot.host.capacity.resources.amount(resource)
        })
    }
}
