//! The standard round, without CloudSim's faults: RAM is checked, waking a host costs its idle
//! power, each choice sees the plan so far, and a VM moves once.

use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;

use super::sketch::{Item, Sketch};
use super::{Bin, Candidate, History, Placer, Recipe, Selector};
use crate::manager::{Cluster, Host, HostState};
use crate::message::{Offer, Purpose};
use crate::policy::{ManagerPolicy, Matchmaker, Move, Plan};
use crate::random::Stream;
use crate::{HostId, VmId};

pub(super) struct Planner {
    recipe: Recipe,
    selector: Selector,
    histories: FxHashMap<VmId, History>,
}

impl Planner {
    pub fn new(recipe: Recipe) -> Self {
        Self { recipe, selector: Selector::new(recipe.selector), histories: FxHashMap::default() }
    }

    fn observe(&mut self, cluster: &Cluster) {
        let guests = || {
            cluster
                .hosts()
                .iter()
                .flat_map(|host| host.roster.running())
                .filter(|guest| guest.is_measured())
        };
        let mut count = 0;
        for guest in guests() {
            self.histories.entry(guest.id()).or_default().push(guest.demand.cpu.0);
            count += 1;
        }
        if self.histories.len() > count {
            let mut all = std::mem::take(&mut self.histories);
            self.histories = guests().filter_map(|guest| all.remove_entry(&guest.id())).collect();
        }
    }
}

impl ManagerPolicy for Planner {
    fn review(&mut self, cluster: &Cluster, stream: &mut Stream) -> Plan {
        self.observe(cluster);
        let (mut sketch, mut plan) =
            (Sketch::new(cluster, &self.histories, &self.recipe.detector), Plan::default());
        relieve(&mut sketch, self.recipe.placer, &mut self.selector, stream, &mut plan);
        drain(&mut sketch, self.recipe.placer, cluster, &mut plan);
        plan
    }

    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        let sketch = Sketch::new(cluster, &self.histories, &self.recipe.detector);
        let found = sketch.find(self.recipe.placer, &sketch.item(&offer.guest), true, |_| true);
        // A host that the detector dislikes is better than no host.
        found
            .map(|index| sketch.slots[index].host.id)
            .or_else(|| Matchmaker.place(cluster, offer, source))
    }
}

fn relieve(
    sketch: &mut Sketch,
    placer: Placer,
    selector: &mut Selector,
    stream: &mut Stream,
    plan: &mut Plan,
) {
    let overloaded: Vec<usize> = (0..sketch.slots.len())
        .filter(|&index| sketch.is_overloaded(&sketch.slots[index]))
        .collect();
    selector.begin_round(
        &overloaded.iter().map(|&index| sketch.slots[index].host.id).collect::<Vec<_>>(),
    );
    let mut evicted = Vec::new();
    for source in overloaded {
        sketch.slots[source].barred = true;
        let host = sketch.slots[source].host;
        let mut items: Vec<Item> =
            host.roster.sheddable().map(|guest| sketch.item(guest)).collect();
        let mut candidates: Vec<Candidate> = items.iter().map(candidate).collect();
        while sketch.is_overloaded(&sketch.slots[source])
            && let Some(pick) = selector.select(
                &candidates,
                sketch.slots[source].load.demand.cpu,
                host.capacity.resources.cpu,
                stream,
            )
        {
            candidates.remove(pick.index);
            let item = items.remove(pick.index);
            sketch.take(source, &item);
            // The last VM gains nothing from an empty host that it would overload as well.
            evicted.push((item, pick, source, sketch.slots[source].vms > 0));
        }
    }
    placer.sort(&mut evicted, sketch.scale, |(item, ..)| item.volume());
    for (item, pick, source, may_strain) in evicted {
        let Some(index) = sketch.find(placer, &item, may_strain, |_| true) else { continue };
        let slot = &sketch.slots[index];
        let target = slot.host.id;
        selector.moved(pick, sketch.slots[source].host.id, target, !slot.is_on());
        sketch.give(index, &item);
        sketch.slots[index].receiving = true;
        plan.batches.push((Purpose::Relief, vec![Move { vm: item.guest.id(), target }]));
    }
}

fn candidate<'a>(item: &Item<'a>) -> Candidate<'a> {
    let guest = item.guest;
    Candidate {
        demand: guest.demand.cpu,
        size: guest.vm.cpu,
        memory: guest.vm.memory,
        history: item.measured(),
    }
}

/// Tries the hosts from the least used up. Each is emptied whole or not at all, and wakes none.
fn drain(sketch: &mut Sketch, placer: Placer, cluster: &Cluster, plan: &mut Plan) {
    let mut order: Vec<usize> = (0..sketch.slots.len())
        .filter(|&index| sketch.slots[index].host.state == HostState::Awake)
        .collect();
    order.sort_by_cached_key(|&index| OrderedFloat(sketch.slots[index].host.utilisation().peak()));
    for source in order {
        let slot = &sketch.slots[source];
        let rested = slot.host.roster.rested(cluster.now());
        if slot.barred || slot.receiving || slot.vms == 0 || rested.clone().count() < slot.vms {
            continue;
        }
        let mut items: Vec<Item> = rested.map(|guest| sketch.item(guest)).collect();
        placer.sort(&mut items, sketch.scale, Item::volume);
        sketch.slots[source].barred = true;
        let place = |item: &Item| {
            sketch
                .find(placer, item, false, |slot| slot.vms > 0)
                .inspect(|&index| sketch.give(index, item))
        };
        let targets: Vec<usize> = items.iter().map_while(place).collect();
        if targets.len() < items.len() {
            targets.into_iter().zip(&items).for_each(|(index, item)| sketch.revoke(index, item));
            continue;
        }
        targets.iter().for_each(|&index| sketch.slots[index].receiving = true);
        let moves = items
            .iter()
            .zip(targets)
            .map(|(item, index)| Move { vm: item.guest.id(), target: sketch.slots[index].host.id });
        plan.batches.push((Purpose::Consolidation, moves.collect()));
    }
}
