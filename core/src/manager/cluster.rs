use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ordered_float::OrderedFloat;

use super::vacancies::{HostSet, Vacancies};
use super::{Host, HostState, Table};
use crate::guard::Guard;
use crate::prefetch::{self, prefetch};
use crate::{
    Capacity, HostId, HostSpec, Limits, Load, Location, Name, Objective, RackId, Resources, Roster,
    Site, SiteId, Time,
};

const WEIGHT_KNEE: f64 = 0.05;

type Key = OrderedFloat<f64>;
/// CPU, the RAM bound and bandwidth.
type Size = [Key; 3];

/// The manager's view of all hosts, indexed so that no decision has to scan them.
#[derive(Debug)]
pub struct Cluster {
    pub(super) now: Time,
    limits: Limits,
    hosts: Vec<Host>,
    /// Those of the file come first.
    sites: Table<Option<Name>, Option<Site>>,
    racks: Table<Location, Vec<HostId>>,
    /// One spec of each model that has been seen.
    kinds: Vec<Arc<HostSpec>>,
    wake_preference: Vec<Key>,
    awake: HostSet,
    /// Built when first asked for, since few policies need it and every move changes it.
    by_allocation: OnceCell<BTreeSet<(Key, HostId)>>,
    pub(super) vacancies: Vacancies,
    empty: BTreeSet<(Reverse<Key>, HostId)>,
    booting: BTreeSet<HostId>,
    unreachable: BTreeSet<HostId>,
    sleeping: BTreeSet<(Reverse<Key>, HostId)>,
    /// How many hosts of each size are awake or booting, and not draining.
    serving: BTreeMap<Size, u32>,
    load: Load,
}

/// What the indexes know of a host.
#[derive(Clone, Copy, PartialEq)]
struct Standing {
    state: HostState,
    empty: bool,
    allocated_share: Key,
    serving: Option<Size>,
}

impl Standing {
    fn of(host: &Host) -> Self {
        let on = matches!(host.state, HostState::Awake | HostState::Booting);
        let Capacity { resources, memory_bound, .. } = host.capacity;
        Self {
            state: host.state,
            empty: host.roster.is_empty(),
            allocated_share: OrderedFloat(host.roster.load().allocated_cpu / resources.cpu),
            serving: (on && !host.is_draining() && host.takes_vms())
                .then(|| [resources.cpu.0, memory_bound.0, resources.network.0].map(OrderedFloat)),
        }
    }
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, before: Option<T>, after: Option<T>) {
    if before != after {
        before.map(|key| set.remove(&key));
        set.extend(after);
    }
}

impl Cluster {
    pub(super) fn new(now: Time, limits: Limits, sites: &[Site]) -> Self {
        Self {
            sites: sites.iter().map(|site| (Some(site.name.clone()), Some(site.clone()))).collect(),
            now,
            limits,
            hosts: Vec::new(),
            racks: Table::default(),
            kinds: Vec::new(),
            wake_preference: Vec::new(),
            awake: HostSet::default(),
            by_allocation: OnceCell::new(),
            vacancies: Vacancies::default(),
            empty: BTreeSet::new(),
            booting: BTreeSet::new(),
            unreachable: BTreeSet::new(),
            sleeping: BTreeSet::new(),
            serving: BTreeMap::new(),
            load: Load::default(),
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// In order of id.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The same, less those that an operator has had forgotten.
    pub fn members(&self) -> impl Iterator<Item = &Host> + Clone {
        self.hosts.iter().filter(|host| !host.is_forgotten)
    }

    pub fn host(&self, id: HostId) -> &Host {
        &self.hosts[id.index()]
    }

    pub fn sites(&self) -> impl ExactSizeIterator<Item = SiteId> + Clone + use<> {
        (0..self.sites.len() as u32).map(SiteId)
    }

    /// `None` for one that the file does not describe.
    pub fn site(&self, site: SiteId) -> Option<&Site> {
        self.sites[site.index()].as_ref()
    }

    pub fn zone(&self, site: SiteId) -> SiteId {
        if self.limits.migrate_between_sites || !Guard::Site.stands() { SiteId(0) } else { site }
    }

    /// For each site, what a kWh counts for over the coming `span`, beside the mean of all sites.
    /// It is 1 where that is unknown, and always above 0, so that waste never pays.
    pub fn weights(&self, objective: Objective, span: Duration) -> Vec<f64> {
        let rates: Vec<Option<f64>> = self
            .sites()
            .map(|site| Some(self.site(site)?.rate(objective)?.mean(self.now, span)))
            .collect();
        let known = rates.iter().flatten();
        let mean = known.clone().map(|rate| rate.abs()).sum::<f64>() / known.count() as f64;
        // A low or negative rate is squeezed towards 0, and keeps its order.
        let weigh = |share: f64| {
            if share >= WEIGHT_KNEE {
                share
            } else {
                WEIGHT_KNEE * WEIGHT_KNEE / (2.0 * WEIGHT_KNEE - share)
            }
        };
        rates
            .iter()
            .map(|rate| rate.filter(|_| mean > 0.0).map_or(1.0, |rate| weigh(rate / mean)))
            .collect()
    }

    pub fn racks(&self) -> impl ExactSizeIterator<Item = RackId> + use<> {
        (0..self.racks.len() as u32).map(RackId)
    }

    pub fn rack(&self, rack: RackId) -> impl ExactSizeIterator<Item = &Host> + Clone {
        self.racks[rack.0 as usize].iter().map(|&id| self.host(id))
    }

    /// The sum of every host's load.
    pub fn load(&self) -> &Load {
        &self.load
    }

    /// In no particular order, but the same one in every run.
    pub fn awake(&self) -> impl ExactSizeIterator<Item = &Host> + Clone {
        self.awake.iter().map(|&id| self.host(id))
    }

    /// The same, for a pass over every VM.
    pub fn awake_with_vms_fetched(&self) -> impl Iterator<Item = &Host> {
        self.awake().enumerate().map(|(index, host)| {
            if self.awake.len() >= prefetch::HOSTS_MIN && index + 2 < self.awake.len() {
                self.awake_at(index + 2).prefetch_for_fit();
                prefetch(self.awake_at(index + 1).roster.entries());
            }
            host
        })
    }

    /// The awake hosts at these positions.
    pub(super) fn awake_among(&self, positions: Vec<usize>) -> impl Iterator<Item = &Host> {
        let hosts: Vec<&Host> = positions.into_iter().map(|index| self.awake_at(index)).collect();
        if self.awake.len() >= prefetch::HOSTS_MIN {
            hosts.iter().for_each(|host| host.prefetch_for_fit());
        }
        hosts.into_iter()
    }

    pub(super) fn awake_at(&self, index: usize) -> &Host {
        self.host(self.awake[index])
    }

    /// Awake hosts, by the share of their CPU that is allocated, least first.
    pub fn awake_by_allocation(&self) -> impl Iterator<Item = &Host> + Clone {
        let build =
            || self.awake().map(|host| (Standing::of(host).allocated_share, host.id)).collect();
        self.by_allocation.get_or_init(build).iter().map(|&(_, id)| self.host(id))
    }

    /// Awake hosts with no VM, in the policy's order of preference.
    pub fn empty(&self) -> impl DoubleEndedIterator<Item = &Host> + Clone {
        self.empty.iter().map(|&(_, id)| self.host(id))
    }

    pub fn unreachable(&self) -> impl ExactSizeIterator<Item = &Host> + Clone {
        self.unreachable.iter().map(|&id| self.host(id))
    }

    pub fn booting(&self) -> impl ExactSizeIterator<Item = &Host> + Clone {
        self.booting.iter().map(|&id| self.host(id))
    }

    /// In the policy's order of preference.
    pub fn sleeping(&self) -> impl ExactSizeIterator<Item = &Host> + Clone {
        self.sleeping.iter().map(|&(_, id)| self.host(id))
    }

    /// Whether demand is past what every reachable host together could serve, awake or not.
    pub fn is_beyond_capacity(&self) -> bool {
        let reachable = self.hosts.iter().filter(|host| host.state != HostState::Unreachable);
        let (capacity, demand): (Resources, Resources) = reachable
            .map(|host| (host.capacity.resources, host.roster.load().demand))
            .fold(Default::default(), |sum, next| (sum.0 + next.0, sum.1 + next.1));
        demand.cpu > capacity.cpu || demand.network > capacity.network
    }

    /// Whether the hosts that are on, less `without`, could lose their `spare_hosts` largest and
    /// still hold the load. Each resource is judged in total, not VM by VM.
    pub fn keeps_spare(&self, without: Option<HostId>) -> bool {
        if self.limits.spare_hosts == 0 {
            return true;
        }
        let without = without.and_then(|id| Standing::of(self.host(id)).serving);
        let needed =
            [self.load.demand.cpu.0, self.load.allocated_memory.0, self.load.demand.network.0];
        needed.into_iter().enumerate().all(|(resource, needed)| {
            let count = |size: &Size, count: u32| count - u32::from(without.as_ref() == Some(size));
            let mut sizes: Vec<_> =
                self.serving.iter().map(|(size, &n)| (size[resource], count(size, n))).collect();
            sizes.sort_unstable_by_key(|&(size, _)| Reverse(size));
            let mut to_lose = self.limits.spare_hosts;
            let mut left = 0.0;
            for (size, count) in sizes {
                let lost = to_lose.min(count);
                to_lose -= lost;
                left += size.0 * f64::from(count - lost);
            }
            // The running total of the load can be off by rounding.
            to_lose == 0 && left + 1e-3 >= needed
        })
    }

    pub(super) fn add(&mut self, spec: Arc<HostSpec>, wake_preference: f64) -> HostId {
        let id = HostId(self.hosts.len() as u32);
        self.wake_preference.push(OrderedFloat(wake_preference));
        self.unreachable.insert(id);
        let (site, zone, rack, kind) = self.file(id, &spec);
        self.hosts.push(Host {
            id,
            site,
            zone,
            rack,
            kind,
            model: self.kinds[kind as usize].clone(),
            admission: None,
            capacity: Capacity::new(&spec, self.limits.memory_overcommit),
            spec,
            state: HostState::Unreachable,
            since: self.now,
            roster: Roster::default(),
            woken_at: None,
            marks: Default::default(),
            duties: Vec::new(),
            condition: Default::default(),
            stale: false,
            is_forgotten: false,
            reported_at: self.now,
            guarded: false,
            may_wake: true,
            shunned_by: Vec::new(),
            apart: Arc::default(),
            silent: false,
            unanswered: 0,
            consolidating: false,
            migrations: 0,
            blocked: Vec::new(),
        });
        id
    }

    /// Enters a host in its site and rack, and finds its zone and model.
    fn file(&mut self, id: HostId, spec: &Arc<HostSpec>) -> (SiteId, SiteId, RackId, u32) {
        let entry = self.sites.entry(spec.location.site.clone());
        let site = SiteId(entry.index() as u32);
        entry.or_default();
        let entry = self.racks.entry(spec.location.clone());
        let rack = RackId(entry.index() as u32);
        entry.or_default().push(id);
        let kind = self.kinds.iter().rposition(|known| known.is_like(spec)).unwrap_or_else(|| {
            self.kinds.push(spec.clone());
            self.kinds.len() - 1
        });
        (site, self.zone(site), rack, kind as u32)
    }

    /// Takes a host's new hardware into account.
    pub(super) fn refit(&mut self, id: HostId, spec: Arc<HostSpec>, wake_preference: f64) {
        let (state, overcommit) = (self.host(id).state, self.limits.memory_overcommit);
        self.update(id, |host| host.state = HostState::Unreachable);
        self.wake_preference[id.index()] = OrderedFloat(wake_preference);
        self.racks[self.hosts[id.index()].rack.0 as usize].retain(|&other| other != id);
        self.vacancies = Vacancies::default();
        let filed = self.file(id, &spec);
        let model = self.kinds[filed.3 as usize].clone();
        self.update(id, |host| {
            host.model = model;
            (host.site, host.zone, host.rack, host.kind) = filed;
            (host.capacity, host.spec, host.state) = (Capacity::new(&spec, overcommit), spec, state)
        });
    }

    /// For the fields that no index depends on.
    pub(super) fn bookkeeping(&mut self, id: HostId) -> &mut Host {
        &mut self.hosts[id.index()]
    }

    pub(super) fn set_state(&mut self, id: HostId, state: HostState) {
        self.hosts[id.index()].is_forgotten &= state == HostState::Unreachable;
        let now = self.now;
        self.update(id, |host| (host.state, host.since) = (state, now));
    }

    /// Changes a host, and brings the indexes up to date.
    pub(super) fn update<T>(&mut self, id: HostId, change: impl FnOnce(&mut Host) -> T) -> T {
        let host = &mut self.hosts[id.index()];
        let (before, load_before) = (Standing::of(host), *host.roster.load());
        let room_before = self.vacancies.are_kept().then(|| host.room());
        let result = change(host);
        self.load += *host.roster.load() - load_before;
        let after = Standing::of(host);
        let has_other_room = room_before.is_some_and(|room| room != host.room());
        if before != after {
            self.reindex(id, before, after);
        }
        if has_other_room || before.state != after.state {
            self.vacancies.refresh(&self.hosts[id.index()], &self.awake);
        }
        result
    }

    fn reindex(&mut self, id: HostId, before: Standing, after: Standing) {
        let preferred = (Reverse(self.wake_preference[id.index()]), id);
        let awake = |standing: Standing| standing.state == HostState::Awake;
        let allocation =
            |standing: Standing| awake(standing).then_some((standing.allocated_share, id));
        let empty = |standing: Standing| (awake(standing) && standing.empty).then_some(preferred);
        let booting = |standing: Standing| (standing.state == HostState::Booting).then_some(id);
        let sleeping =
            |standing: Standing| (standing.state == HostState::Asleep).then_some(preferred);
        if let Some(by_allocation) = self.by_allocation.get_mut() {
            toggle(by_allocation, allocation(before), allocation(after));
        }
        toggle(&mut self.empty, empty(before), empty(after));
        let lost = |standing: Standing| (standing.state == HostState::Unreachable).then_some(id);
        toggle(&mut self.unreachable, lost(before), lost(after));
        toggle(&mut self.booting, booting(before), booting(after));
        toggle(&mut self.sleeping, sleeping(before), sleeping(after));
        match (awake(before), awake(after)) {
            (false, true) => _ = self.awake.insert(id),
            (true, false) => {
                let position = self.awake.swap_remove_full(&id).map(|(position, _)| position);
                let moved = position.and_then(|position| self.awake.get_index(position));
                self.vacancies.shrink(moved.map(|id| &self.hosts[id.index()]), &self.awake);
            }
            _ => {}
        }
        if before.serving != after.serving {
            before.serving.map(|size| self.serving.entry(size).and_modify(|count| *count -= 1));
            after.serving.into_iter().for_each(|size| *self.serving.entry(size).or_default() += 1);
        }
    }
}
