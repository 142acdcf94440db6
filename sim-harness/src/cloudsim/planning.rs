//! CloudSim's planning loop around the shared detectors, selectors and placers.

use ebb_core::policy::central::{
    Bin, Candidate, Detector, History, Placer, Recipe, Selector, Volume,
};
use ebb_core::random::{self, Stream};
use ebb_core::{HostId, Mhz, Mib, Watts};

use super::datacenter::{Datacenter, Server, Vm};

const HOST_RAM: f64 = 4096.0;
/// Each VM asks for a tenth of the link.
const VMS_PER_HOST_MAX: usize = 10;

/// A host in the plan so far.
struct Slot<'a> {
    host: usize,
    server: &'a Server,
    vms: Vec<usize>,
    /// Requests capped at one core, and uncapped.
    allocated: f64,
    requested: f64,
    ram: f64,
    history: History,
    /// As the round began. It stays frozen, and an off host is credited with its idle power.
    utilisation: f64,
    power_before: f64,
    barred: bool,
}

impl Bin for &Slot<'_> {
    fn id(&self) -> HostId {
        HostId(self.host as u32)
    }

    fn is_on(&self) -> bool {
        self.utilisation > 0.0 || !self.vms.is_empty()
    }

    fn capacity(&self) -> Volume {
        Volume { cpu: Mhz(self.server.capacity), memory: Mib(HOST_RAM), ..Volume::default() }
    }

    /// A VM that has been placed demands no RAM.
    fn load(&self) -> Volume {
        Volume { cpu: Mhz(self.allocated), memory: Mib(0.0), ..Volume::default() }
    }

    fn peak_power(&self) -> Watts {
        Watts(self.server.watts[10])
    }

    fn added_power(&self, cpu: Mhz) -> Watts {
        Watts(
            self.server.power((self.allocated + cpu.0) / self.server.capacity) - self.power_before,
        )
    }
}

impl<'a> Slot<'a> {
    fn new(datacenter: &'a Datacenter, host: usize) -> Self {
        let (server, utilisation) = (datacenter.server(host), datacenter.hosts[host].utilisation);
        let (vms, history, power_before) = (
            datacenter.hosts[host].residents.clone(),
            History::default(),
            server.power(utilisation),
        );
        let mut slot = Self {
            host,
            server,
            vms,
            allocated: 0.0,
            requested: 0.0,
            ram: 0.0,
            history,
            utilisation,
            power_before,
            barred: false,
        };
        slot.total(&datacenter.vms);
        slot
    }

    fn count(&mut self, vm: &Vm) {
        self.allocated += vm.request.min(self.server.core);
        self.requested += vm.request;
        self.history.add(&vm.history);
    }

    fn total(&mut self, vms: &[Vm]) {
        (self.allocated, self.requested, self.history) = Default::default();
        (0..self.vms.len()).for_each(|position| self.count(&vms[self.vms[position]]));
    }

    fn fires(&self, detector: &Detector, requested: f64, history: &History) -> bool {
        let values = history.values();
        let without_old_zeros =
            &values[..values.iter().rposition(|&value| value != 0.0).map_or(0, |last| last + 1)];
        detector.fires(Mhz(requested), without_old_zeros, Mhz(self.server.capacity))
    }

    fn is_overloaded(&self, detector: &Detector) -> bool {
        self.fires(detector, self.requested, &self.history)
    }
}

fn scale(datacenter: &Datacenter) -> Volume {
    Volume { cpu: Mhz(datacenter.server(1).capacity), memory: Mib(HOST_RAM), ..Volume::default() }
}

fn volume(cpu: f64) -> Volume {
    Volume { cpu: Mhz(cpu), memory: Mib(0.0), ..Volume::default() }
}

/// The first placement, and the only moment at which RAM and bandwidth matter. `Err` holds a VM.
pub(super) fn place_at_full_size(
    datacenter: &mut Datacenter,
    recipe: Option<&Recipe>,
) -> Result<(), usize> {
    let mut slots: Vec<Slot> =
        (0..datacenter.hosts.len()).map(|host| Slot::new(datacenter, host)).collect();
    let placer = recipe.map_or(Placer::Ff, |recipe| recipe.placer);
    let mut hosts = Vec::new();
    for (index, vm) in datacenter.vms.iter().enumerate() {
        let fits = |slot: &&Slot| {
            vm.mips <= slot.server.core
                && slot.allocated + vm.mips <= slot.server.capacity
                && slot.ram + vm.ram <= HOST_RAM
                && slot.vms.len() < VMS_PER_HOST_MAX
        };
        // The detector is consulted, but sees only the new VM.
        let calm = |slot: &&Slot| {
            slot.vms.is_empty()
                || recipe.is_none_or(|recipe| !slot.fires(&recipe.detector, vm.mips, &slot.history))
        };
        let host = match recipe {
            Some(_) => {
                placer.choose(volume(vm.mips), scale(datacenter), slots.iter().filter(fits), calm)
            }
            None => slots.iter().find(fits),
        };
        let host = host.ok_or(index)?.host;
        slots[host].vms.push(index);
        slots[host].allocated += vm.mips;
        slots[host].ram += vm.ram;
        hosts.push(host);
    }
    hosts.into_iter().enumerate().for_each(|(vm, host)| datacenter.settle(vm, host));
    Ok(())
}

pub(super) struct Planner {
    recipe: Recipe,
    selector: Selector,
    stream: Stream,
}

/// One round's scratch lists.
struct Round<'a> {
    datacenter: &'a Datacenter<'a>,
    recipe: &'a Recipe,
    slots: Vec<Slot<'a>>,
    /// Off hosts of each kind that have no slot yet, lowest id last. They can do no better than the
    /// first of their kind, which has one.
    off: [Vec<usize>; 2],
}

impl Planner {
    pub fn new(recipe: Recipe, seed: u64) -> Self {
        Self { recipe, selector: Selector::new(recipe.selector), stream: random::stream(seed, "") }
    }

    /// Each VM to move, with its destination.
    pub fn plan(&mut self, datacenter: &Datacenter) -> Vec<(usize, usize)> {
        let (mut round, vms) = (Round::new(datacenter, &self.recipe), &datacenter.vms);
        let (mut evicted, mut overloaded) = (Vec::new(), Vec::new());
        for slot in &mut round.slots {
            slot.barred = slot.is_overloaded(&self.recipe.detector);
            overloaded.extend(slot.barred.then_some((&*slot).id()));
        }
        self.selector.begin_round(&overloaded);
        for slot in round.slots.iter_mut().filter(|slot| slot.barred) {
            let mut candidates: Vec<_> = slot.vms.iter().map(|&vm| candidate(&vms[vm])).collect();
            while slot.is_overloaded(&self.recipe.detector)
                && let Some(pick) = self.selector.select(
                    &candidates,
                    Mhz(slot.requested),
                    Mhz(slot.server.capacity),
                    &mut self.stream,
                )
            {
                candidates.remove(pick.index);
                evicted.push((slot.vms.remove(pick.index), pick, (&*slot).id()));
                slot.total(vms);
            }
        }
        self.recipe
            .placer
            .sort(&mut evicted, scale(datacenter), |&(vm, ..)| volume(vms[vm].request));
        let mut plan = Vec::new();
        for (vm, pick, source) in evicted {
            let Some(index) = round.place(vm) else { continue };
            let slot = &round.slots[index];
            let was_off = slot.utilisation == 0.0 && slot.vms.len() == 1;
            self.selector.moved(pick, source, slot.id(), was_off);
            plan.push((vm, slot.host));
            if was_off {
                round.open_next_off(slot.host % 2);
            }
        }
        round.drain(&mut plan);
        plan
    }
}

fn candidate(vm: &Vm) -> Candidate<'_> {
    Candidate {
        demand: Mhz(vm.request),
        size: Mhz(vm.mips),
        memory: Mib(vm.ram),
        history: vm.history.values(),
    }
}

impl<'a> Round<'a> {
    fn new(datacenter: &'a Datacenter, recipe: &'a Recipe) -> Self {
        let mut round = Self { datacenter, recipe, slots: Vec::new(), off: Default::default() };
        for (index, host) in datacenter.hosts.iter().enumerate() {
            if host.utilisation > 0.0 {
                round.slots.push(Slot::new(datacenter, index))
            } else {
                round.off[index % 2].push(index)
            }
        }
        for kind in 0..2 {
            round.off[kind].reverse();
            round.open_next_off(kind);
        }
        round
    }

    fn open_next_off(&mut self, kind: usize) {
        self.slots.extend(self.off[kind].pop().map(|host| Slot::new(self.datacenter, host)));
    }

    /// Finds a slot for a VM and appends it there. RAM is not checked.
    fn place(&mut self, index: usize) -> Option<usize> {
        let vm = &self.datacenter.vms[index];
        let fits = |slot: &&Slot| {
            !slot.barred
                && vm.request <= slot.server.core
                && vm.request <= slot.server.capacity - slot.allocated
        };
        let calm = |slot: &&Slot| {
            let history = slot.history.plus(&vm.history);
            slot.allocated == 0.0
                || !slot.fires(&self.recipe.detector, slot.requested + vm.request, &history)
        };
        let chosen = self.recipe.placer.choose(
            volume(vm.request),
            scale(self.datacenter),
            self.slots.iter().filter(fits),
            calm,
        )?;
        let position = self.slots.element_offset(chosen)?;
        self.slots[position].vms.push(index);
        self.slots[position].count(vm);
        Some(position)
    }

    /// A destination of relief is still a candidate here, so a VM can move twice.
    fn drain(&mut self, plan: &mut Vec<(usize, usize)>) {
        let vms = &self.datacenter.vms;
        self.slots.retain(|slot| !slot.barred && slot.utilisation > 0.0);
        let mut order: Vec<usize> =
            (0..self.slots.len()).filter(|&index| self.slots[index].utilisation < 1.0).collect();
        order.sort_by(|&a, &b| self.slots[a].utilisation.total_cmp(&self.slots[b].utilisation));
        let mut received = vec![false; self.slots.len()];
        for source in order {
            if received[source] {
                continue;
            }
            self.slots[source].barred = true;
            let mut leaving = std::mem::take(&mut self.slots[source].vms);
            self.recipe
                .placer
                .sort(&mut leaving, scale(self.datacenter), |&vm| volume(vms[vm].request));
            let targets: Vec<usize> = leaving.iter().map_while(|&vm| self.place(vm)).collect();
            for (&vm, &target) in leaving.iter().zip(&targets) {
                if targets.len() == leaving.len() {
                    received[target] = true;
                    plan.push((vm, self.slots[target].host));
                } else {
                    self.slots[target].vms.pop();
                    self.slots[target].total(vms);
                }
            }
        }
    }
}
