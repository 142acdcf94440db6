//! The standard round, without CloudSim's faults: RAM is checked, waking a host costs its idle
//! power, each choice sees the plan so far, and a VM moves once.

use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;

use super::sketch::{Item, Sketch};
use super::{Bin, Candidate, History, Recipe, Selector};
use crate::manager::{Cluster, Host, HostState};
use crate::message::{Offer, Purpose};
use crate::policy::{ManagerPolicy, Matchmaker, Move, Plan, seating};
use crate::random::Stream;
use crate::{HostId, VmId};

pub(in crate::policy) struct Planner {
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
            self.recipe.gauge.record(self.histories.entry(guest.id()).or_default(), &guest.demand);
            count += 1;
        }
        // VMs that have gone are cleared out once they are many.
        if self.histories.len() > count + count / 4 {
            let mut all = std::mem::take(&mut self.histories);
            self.histories = guests().filter_map(|guest| all.remove_entry(&guest.id())).collect();
        }
    }
}

impl ManagerPolicy for Planner {
    fn review(&mut self, cluster: &Cluster, stream: &mut Stream) -> Plan {
        self.observe(cluster);
        let (mut sketch, mut plan) =
            (Sketch::new(cluster, &self.histories, &self.recipe), Plan::default());
        relieve(&mut sketch, &mut self.selector, stream, &mut plan);
        drain(&mut sketch, cluster, &mut plan);
        plan
    }

    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        let sketch = Sketch::new(cluster, &self.histories, &self.recipe);
        let found = sketch.find(
            &sketch.item(&offer.guest),
            true,
            sketch.slots.iter().filter(|slot| slot.host.is_in_reach_of(source)),
        );
        // A host that the detector dislikes is better than no host.
        found
            .map(|index| sketch.slots[index].host.id)
            .or_else(|| Matchmaker.place(cluster, offer, source))
    }

    fn place_gang(
        &mut self,
        cluster: &Cluster,
        offer: &Offer,
        count: usize,
    ) -> Option<Vec<HostId>> {
        let mut sketch = Sketch::new(cluster, &self.histories, &self.recipe);
        let chosen = sketch.deal(&sketch.item(&offer.guest), count);
        let mut hosts: Vec<HostId> =
            chosen.into_iter().map(|index| sketch.slots[index].host.id).collect();
        if hosts.len() < count {
            // Likewise.
            let mut taken = vec![0; cluster.hosts().len()];
            hosts.iter().for_each(|host| taken[host.index()] += 1);
            let left = cluster.hosts().iter().map(|host| {
                (host, host.free_seats(&offer.guest.vm).saturating_sub(taken[host.id.index()]))
            });
            hosts.extend(seating::fill(left).take(count - hosts.len()));
        }
        Some(hosts)
    }
}

fn relieve(sketch: &mut Sketch, selector: &mut Selector, stream: &mut Stream, plan: &mut Plan) {
    let overloaded: Vec<usize> = (0..sketch.slots.len())
        .filter(|&index| sketch.is_overloaded(&sketch.slots[index]))
        .collect();
    selector.begin_round(
        &overloaded.iter().map(|&index| sketch.slots[index].host.id).collect::<Vec<_>>(),
    );
    let mut evicted = Vec::new();
    for source in overloaded {
        sketch.bar(source);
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
    sketch.recipe.placer.sort(&mut evicted, sketch.scale, |(item, ..)| item.volume());
    for (item, pick, source, may_strain) in evicted {
        let Some(index) = sketch.find_target(&item, source, may_strain) else { continue };
        let slot = &sketch.slots[index];
        let target = slot.host.id;
        selector.moved(pick, sketch.slots[source].host.id, target, !slot.is_on());
        sketch.give(index, &item);
        sketch.slots[index].given = true;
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
fn drain(sketch: &mut Sketch, cluster: &Cluster, plan: &mut Plan) {
    for index in 0..sketch.slots.len() {
        if sketch.slots[index].vms == 0 {
            sketch.bar(index);
        }
    }
    let mut order: Vec<usize> = (0..sketch.slots.len())
        .filter(|&index| sketch.slots[index].host.state == HostState::Awake)
        .collect();
    order.sort_by_cached_key(|&index| OrderedFloat(sketch.slots[index].host.utilisation().peak()));
    for source in order {
        let slot = &sketch.slots[source];
        let rested = slot.host.roster.rested(cluster.now());
        if !slot.may_be_emptied() || rested.clone().count() < slot.vms {
            continue;
        }
        let mut items: Vec<Item> = rested.map(|guest| sketch.item(guest)).collect();
        sketch.recipe.placer.sort(&mut items, sketch.scale, Item::volume);
        sketch.bar(source);
        let place = |item: &Item| {
            sketch.find_target(item, source, false).inspect(|&index| sketch.give(index, item))
        };
        let targets: Vec<usize> = items.iter().map_while(place).collect();
        if targets.len() < items.len() {
            targets.into_iter().zip(&items).for_each(|(index, item)| sketch.revoke(index, item));
            continue;
        }
        targets.iter().for_each(|&index| sketch.slots[index].given = true);
        let moves = items
            .iter()
            .zip(targets)
            .map(|(item, index)| Move { vm: item.guest.id(), target: sketch.slots[index].host.id });
        plan.batches.push((Purpose::Consolidation, moves.collect()));
    }
}
