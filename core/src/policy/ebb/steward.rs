//! The half that runs in the manager: it keeps the budget, tells hosts a few numbers about the
//! whole cluster, and wakes. It never chooses which VM moves.

use std::time::Duration;

use itertools::Itertools;

use super::budget::{Budget, Service};
use super::costs::Appraiser;
use super::horizon::{Horizon, Totals};
use super::regret::Regret;
use super::replacement::Replacement;
use super::usher::Usher;
use crate::manager::{Cluster, Host, HostState};
use crate::message::{Advice, Offer};
use crate::policy::{Invitations, ManagerPolicy, Plan};
use crate::random::Stream;
use crate::{HostId, Mhz, Objective, Resources, SiteId, Time, Vm};

const INVITED: usize = 100;
/// A drain looks this many times further ahead than a wake.
const DRAIN_LEADS: f64 = 4.5;
/// Room is counted up to this many deviations past the margin.
const ROOM_SHORTFALL: f64 = 0.3;
/// Sites are weighed by their rates over this long, since a move should pay for hours.
const WEIGHED_SPAN: Duration = Duration::from_secs(4 * 3600);
/// A VM's deviation is taken to be a tenth of its size until the cluster has been measured.
const FIRST_VOLATILITY: f64 = 0.01;
/// Beside the boot, a wake must allow for a sample, the advice that follows it, and the moves.
const LEAD_PERIODS: u32 = 5;

pub(super) struct Steward {
    /// What all sites share.
    pub advice: Advice,
    by_site: Vec<Advice>,
    objective: Objective,
    slowdown: f64,
    budget: Budget,
    horizon: Horizon,
    regret: Regret,
    /// For each zone.
    replacements: Vec<Replacement>,
    reviewed_at: Option<Time>,
    /// One host of each kind at each site.
    kinds: Vec<HostId>,
}

impl Steward {
    pub fn new(risk: f64, slowdown: f64, objective: Objective) -> Self {
        let budget = Budget::new(risk);
        let advice = Advice {
            margin: budget.margin(),
            growth: 1.0,
            later_growth: 1.0,
            strain: 1.0,
            weight: 1.0,
            volatility: FIRST_VOLATILITY,
            ..Advice::default()
        };
        let (by_site, horizon, regret, replacements, kinds) = Default::default();
        Self {
            advice,
            by_site,
            objective,
            slowdown,
            budget,
            horizon,
            regret,
            replacements,
            reviewed_at: None,
            kinds,
        }
    }

    /// Learns from the hosts' latest reports. Gives the forecast for the hosts that are not draining.
    fn measure(&mut self, cluster: &Cluster, period: Duration) -> Mhz {
        let (mut hosts, mut overloaded, mut unserved) = (0.0, 0.0, Mhz(0.0));
        let (mut totals, mut squared_sizes, mut needed) = (Totals::default(), 0.0, Mhz(0.0));
        for host in
            cluster.awake_with_vms_fetched().filter(|host| host.roster.running().next().is_some())
        {
            let (mut load, capacity) = (host.roster.overhead(), host.capacity.resources);
            let mut forecast = Mhz(0.0);
            for guest in host.roster.running().filter(|guest| guest.is_measured()) {
                load += guest.demand;
                totals.forecast += Mhz(guest.cpu.next.into());
                forecast += Mhz(guest.cpu.next.into());
                totals.variance += f64::from(guest.cpu.variance);
                // A variance takes two samples.
                squared_sizes += if guest.samples > 1 { guest.cpu_size.0.powi(2) } else { 0.0 };
            }
            needed += if host.is_draining() { Mhz(0.0) } else { forecast };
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
        needed
    }

    fn advise(&mut self, cluster: &Cluster, period: Duration, needed: Mhz) {
        let reachable =
            || cluster.hosts().iter().filter(|host| host.state != HostState::Unreachable);
        let model = |host: &Host| (host.kind, host.site);
        self.kinds.clear();
        for host in reachable().dedup_by(|one, next| model(one) == model(next)) {
            if !self.kinds.iter().any(|&kind| model(cluster.host(kind)) == model(host)) {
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

            ..self.advice
        };
        let mut rooms = vec![Resources::default(); cluster.sites().len()];
        for host in
            cluster.awake().chain(cluster.booting()).filter(|host| host.roster.staying() > 0)
        {
            let (load, capacity) = (host.roster.load(), host.capacity.resources.cpu);
            let (mean, deviation) =
                Appraiser::of(host, &advice, advice.later_growth).cpu_shares(load);
            let room = &mut rooms[host.zone.index()];
            let spare = capacity * (1.0 - mean - (advice.margin - ROOM_SHORTFALL) * deviation);
            room.cpu += spare.max(capacity - load.allocated_cpu);
            room.memory += host.capacity.memory_bound - load.allocated_memory;
        }

        advice.strain = (needed * advice.growth
            / reachable().map(|host| host.capacity.resources.cpu).sum::<Mhz>().max(Mhz(1.0)))
        .max(1.0);
        self.advice = advice;
        self.localise(cluster, &rooms);
    }

    /// Adds to the advice what differs between sites. `rooms` is for each zone.
    fn localise(&mut self, cluster: &Cluster, rooms: &[Resources]) {
        self.by_site = weighted(&self.advice, cluster, self.objective);
        self.replacements.resize_with(self.by_site.len(), Replacement::default);
        for site in cluster.sites() {
            let (zone, kinds) =
                (cluster.zone(site), self.kinds.iter().map(|&kind| cluster.host(kind)));
            let costs = kinds.filter(|host| host.zone == zone).map(|host| {
                Appraiser::of(host, &self.by_site[host.site.index()], 1.0).unit_costs()
            });
            let unit_costs =
                costs.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1])]).unwrap_or_default();
            let (advice, room) = (&mut self.by_site[site.index()], rooms[zone.index()]);
            (advice.unit_costs, advice.room) =
                (unit_costs, Resources::new(room.cpu.0.max(0.0), room.memory.0.max(0.0), 0.0));
            advice.all_awake =
                !cluster.sleeping().any(|host| host.zone == zone && host.is_available());
        }
        for site in cluster.sites() {
            let zone = cluster.zone(site);
            self.by_site[site.index()].replacing =
                self.replacements[zone.index()].is_under_way(cluster, zone, &self.by_site);
        }
    }

    fn usher<'a>(&'a self, cluster: &'a Cluster) -> Usher<'a> {
        // Sites that have joined since the last review have no advice yet.
        let advice = match self.by_site.len() == cluster.sites().len() {
            true => self.by_site.as_slice().into(),
            false => weighted(&self.advice, cluster, self.objective).into(),
        };
        Usher {
            cluster,
            advice,
            kinds: &self.kinds,
            slowdown: self.slowdown,
            heeds_sites: self.objective != Objective::Energy,
        }
    }
}

fn weighted(advice: &Advice, cluster: &Cluster, objective: Objective) -> Vec<Advice> {
    cluster
        .weights(objective, WEIGHED_SPAN)
        .into_iter()
        .map(|weight| Advice { weight, ..*advice })
        .collect()
}

impl ManagerPolicy for Steward {
    fn review(&mut self, cluster: &Cluster, _stream: &mut Stream) -> Plan {
        let period = self
            .reviewed_at
            .replace(cluster.now())
            .map_or(Duration::ZERO, |then| cluster.now().since(then));
        let needed = self.measure(cluster, period);
        self.advise(cluster, period, needed);
        let wake = match self.advice.strain > 1.0 {
            true => cluster.sleeping().map(|host| host.id).collect(),
            false => cluster
                .sites()
                .zip(&mut self.replacements)
                .flat_map(|(zone, replacement)| {
                    replacement.attempt(cluster, zone, &self.kinds, &self.by_site)
                })
                .collect(),
        };
        Plan { wake, advice: self.by_site.clone(), ..Plan::default() }
    }

    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        self.usher(cluster).place(offer, source)
    }

    fn place_gang(
        &mut self,
        cluster: &Cluster,
        offer: &Offer,
        count: usize,
    ) -> Option<Vec<HostId>> {
        Some(self.usher(cluster).seat(offer, count))
    }

    fn risk(&self) -> Option<f64> {
        Some(self.budget.risk)
    }

    fn objectives(&self) -> Vec<Objective> {
        vec![self.objective]
    }

    fn site_for(&self, cluster: &Cluster, offer: &Offer) -> Option<SiteId> {
        (self.objective != Objective::Energy)
            .then(|| self.usher(cluster).best_site(offer, 1))
            .flatten()
    }

    fn keeps_in_rack(&self, vm: &Vm) -> bool {
        vm.is_in_gang() && vm.class().is_hpc()
    }

    fn wants_asleep(&self, cluster: &Cluster, host: &Host) -> bool {
        let is_awaited = |attempt: &Replacement| attempt.awaits(host, cluster.now());
        self.advice.strain <= 1.0
            && !self.replacements.get(host.zone.index()).is_some_and(is_awaited)
    }

    fn invitations(&self) -> Invitations {
        Invitations { first: INVITED, second: 0 }
    }
}
