//! The half that runs in the manager: it keeps the budget, tells hosts a few numbers about the
//! whole cluster, and wakes. It never chooses which VM moves.

use std::time::Duration;

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::budget::{Budget, Service};
use super::costs::Appraiser;
use super::horizon::{Horizon, Totals};
use super::neighbours::worst_slowdown;
use super::racks;
use super::regret::Regret;
use super::replacement::{self, Replacement};
use crate::manager::{Cluster, Host, HostState};
use crate::message::{Advice, Offer};
use crate::policy::{Invitations, ManagerPolicy, Plan};
use crate::random::Stream;
use crate::{HostId, Load, Mhz, Resource, Resources, Time, Vm};

const INVITED: usize = 100;
/// A drain looks this many times further ahead than a wake.
const DRAIN_LEADS: f64 = 4.5;
/// Room is counted up to this many deviations past the margin.
const ROOM_SHORTFALL: f64 = 0.3;
/// A relief must gain this share of a host's overhead to be worth a wake.
const WAKE_PRICE: f64 = 0.05;
/// A VM's deviation is taken to be a tenth of its size until the cluster has been measured.
const FIRST_VOLATILITY: f64 = 0.01;
/// Beside the boot, a wake must allow for a sample, the advice that follows it, and the moves.
const LEAD_PERIODS: u32 = 5;

pub(super) struct Steward {
    pub advice: Advice,
    slowdown: f64,
    budget: Budget,
    horizon: Horizon,
    regret: Regret,
    replacement: Replacement,
    reviewed_at: Option<Time>,
    /// One host of each kind in the fleet.
    kinds: Vec<HostId>,
}

impl Steward {
    pub fn new(risk: f64, slowdown: f64) -> Self {
        let budget = Budget::new(risk);
        let advice = Advice {
            margin: budget.margin(),
            growth: 1.0,
            later_growth: 1.0,
            strain: 1.0,
            volatility: FIRST_VOLATILITY,
            ..Advice::default()
        };
        let (horizon, regret, replacement, kinds) = Default::default();
        Self { advice, slowdown, budget, horizon, regret, replacement, reviewed_at: None, kinds }
    }

    /// Learns from the hosts' latest reports.
    fn measure(&mut self, cluster: &Cluster, period: Duration) {
        let (mut hosts, mut overloaded, mut unserved) = (0.0, 0.0, Mhz(0.0));
        let (mut totals, mut squared_sizes) = (Totals::default(), 0.0);
        for host in cluster.awake().filter(|host| host.roster.running().next().is_some()) {
            let (mut load, capacity) = (host.roster.overhead(), host.capacity.resources);
            for guest in host.roster.running().filter(|guest| guest.is_measured()) {
                load += guest.demand;
                totals.forecast += Mhz(guest.cpu.next.into());
                totals.variance += f64::from(guest.cpu.variance);
                // A variance takes two samples.
                squared_sizes += if guest.samples > 1 { guest.cpu_size.0.powi(2) } else { 0.0 };
            }
            hosts += 1.0;
            overloaded += f64::from(load.cpu > capacity.cpu || load.network > capacity.network);
            unserved += (load.cpu - capacity.cpu).max(Mhz(0.0));
            totals.measured += load.cpu - host.roster.overhead().cpu;
        }
        self.horizon.record(cluster.now(), totals);
        if squared_sizes > 0.0 {
            self.advice.volatility = totals.variance / squared_sizes;
        }
        // With the whole fleet too small, a wider margin could only shuffle VMs about.
        if hosts > 0.0 && self.advice.strain <= 1.0 {
            self.budget.spend(
                Service {
                    overloaded: overloaded / hosts,
                    unserved: unserved / totals.measured.max(Mhz(1.0)),
                },
                period,
            );
        }
        self.advice.wake_rate = self.regret.update(cluster, period);
    }

    fn advise(&mut self, cluster: &Cluster, period: Duration) {
        let reachable =
            || cluster.hosts().iter().filter(|host| host.state != HostState::Unreachable);
        self.kinds.clear();
        for host in reachable().dedup_by(|one, next| one.kind == next.kind) {
            if !self.kinds.iter().any(|&kind| cluster.host(kind).kind == host.kind) {
                self.kinds.push(host.id);
            }
        }
        let kinds = || self.kinds.iter().map(|&kind| cluster.host(kind));
        let lead =
            kinds().map(|host| host.spec.boot).max().unwrap_or_default() + period * LEAD_PERIODS;
        let mut advice = Advice {
            margin: self.budget.margin(),
            growth: self.horizon.growth(lead),
            later_growth: self.horizon.cautious_growth(lead.mul_f64(DRAIN_LEADS)),
            strain: 1.0,
            common_variance: self.horizon.common_variance(),
            memory_per_mhz: cluster.load().allocated_memory.0.max(0.0)
                / self.horizon.usual().0.max(1.0),
            all_awake: !cluster.sleeping().any(Host::is_available),
            ..self.advice
        };
        let (mut room, mut needed) = (Resources::default(), Mhz(0.0));
        for host in
            cluster.awake().chain(cluster.booting()).filter(|host| host.roster.staying() > 0)
        {
            let (load, capacity) = (host.roster.load(), host.capacity.resources.cpu);
            let (mean, deviation) =
                Appraiser::of(host, &advice, advice.later_growth).cpu_shares(load);
            room.cpu += capacity * (1.0 - mean - (advice.margin - ROOM_SHORTFALL) * deviation);
            room.memory += host.capacity.memory_bound - load.allocated_memory;
            needed += host
                .roster
                .running()
                .filter(|guest| guest.is_measured())
                .map(|guest| Mhz(guest.cpu.next.into()))
                .sum();
        }
        advice.room = Resources::new(room.cpu.0.max(0.0), room.memory.0.max(0.0), 0.0);
        advice.strain = (needed * advice.growth
            / reachable().map(|host| host.capacity.resources.cpu).sum::<Mhz>().max(Mhz(1.0)))
        .max(1.0);
        let costs = kinds().map(|host| Appraiser::of(host, &advice, 1.0).unit_costs());
        advice.unit_costs =
            costs.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1])]).unwrap_or_default();
        advice.replacing = self.replacement.is_under_way(cluster, &advice);
        self.advice = advice;
    }

    /// The sleeping host that would do this VM's kind of work for the least.
    fn cheapest_asleep<'a>(&self, cluster: &'a Cluster, offer: &Offer) -> Option<&'a Host> {
        let (vm, load) = (&offer.guest.vm, Load::of(&offer.guest));
        let cost = |host: &&Host| {
            if vm.job().is_some() {
                return OrderedFloat(racks::watts_a_seat(host, vm));
            }
            OrderedFloat(
                Appraiser::of(host, &self.advice, 1.0)
                    .unit_cost(load.allocated_memory.0 / load.cpu.mean.max(1.0)),
            )
        };
        let fitting = || cluster.sleeping().filter(|host| host.fit(vm).is_ok());
        let mut kinds =
            self.kinds.iter().map(|&kind| cluster.host(kind)).sorted_by_cached_key(cost);
        kinds
            .find_map(|kind| fitting().find(|host| host.kind == kind.kind))
            .or_else(|| fitting().next())
    }
}

impl ManagerPolicy for Steward {
    fn review(&mut self, cluster: &Cluster, _stream: &mut Stream) -> Plan {
        let period = self
            .reviewed_at
            .replace(cluster.now())
            .map_or(Duration::ZERO, |then| cluster.now().since(then));
        self.measure(cluster, period);
        self.advise(cluster, period);
        let wake = match self.advice.strain > 1.0 {
            true => cluster.sleeping().map(|host| host.id).collect(),
            false => self.replacement.attempt(cluster, &self.advice),
        };
        Plan { wake, advice: Some(self.advice), ..Plan::default() }
    }

    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        let vm = &offer.guest.vm;
        if vm.job().is_some() && source.is_none() {
            return self.place_gang(cluster, offer, 1)?.pop();
        }
        let is_worth_it = |host: &&Host| {
            let (appraiser, load) =
                (Appraiser::of(host, &self.advice, self.advice.growth), *host.roster.load());
            let (before, after) =
                (appraiser.appraise(&load), appraiser.appraise(&(load + Load::of(&offer.guest))));
            let opening =
                appraiser.overhead * if host.roster.is_empty() { WAKE_PRICE } else { 0.0 };
            let is_safe = host.roster.is_empty() || after.shortfall <= 0.0;
            host.fit(vm).is_ok()
                && worst_slowdown(&host.roster, vm, 1) <= self.slowdown
                && is_safe
                && offer
                    .budget
                    .is_none_or(|budget| after.cost() - before.cost() + opening <= budget)
        };
        let unused = cluster.booting().chain(cluster.empty()).find(is_worth_it);
        // A new VM, or one that an operator wants moved, is better off on a full host than on none.
        let least_full = || {
            let on = cluster
                .awake()
                .chain(cluster.booting())
                .filter(|host| offer.budget.is_none() && host.fit(vm).is_ok());
            on.min_by_key(|host| OrderedFloat(host.utilisation_with(&offer.guest)[Resource::Cpu]))
        };
        unused
            .or_else(|| self.cheapest_asleep(cluster, offer).filter(is_worth_it))
            .or_else(least_full)
            .map(|host| host.id)
    }

    fn place_gang(
        &mut self,
        cluster: &Cluster,
        offer: &Offer,
        count: usize,
    ) -> Option<Vec<HostId>> {
        let vm = &offer.guest.vm;
        let considerate = |host: &Host| {
            let most = host.free_seats(vm).min(count as u32);
            (1..=most)
                .rev()
                .find(|&count| worst_slowdown(&host.roster, vm, count) <= self.slowdown)
                .unwrap_or(0)
        };
        let cheapest = self.cheapest_asleep(cluster, offer).map(|host| host.kind);
        let hosts = racks::seat(cluster, vm, count, cheapest, considerate);
        Some(if hosts.len() == count {
            hosts
        } else {
            racks::seat(cluster, vm, count, cheapest, |host| host.free_seats(vm))
        })
    }

    fn keeps_in_rack(&self, vm: &Vm) -> bool {
        vm.is_in_gang() && vm.class().is_hpc()
    }

    fn wants_asleep(&self, cluster: &Cluster, host: &Host) -> bool {
        self.advice.strain <= 1.0
            && host.woken_at.is_none_or(|woken_at| woken_at + replacement::ATTEMPT <= cluster.now())
    }

    fn invitations(&self) -> Invitations {
        Invitations { first: INVITED, second: 0 }
    }
}
