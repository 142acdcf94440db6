//! The half that runs on each host. Everything here follows from the host's own state and the
//! manager's few numbers. Prices are shares of the host's overhead.

use ordered_float::OrderedFloat;

use super::costs::Appraiser;
use super::neighbours::worst_slowdown;
use crate::message::{Advice, Bid, Offer, Purpose, Request};
use crate::policy::{AgentPolicy, Chance, Local};
use crate::random::Stream;
use crate::{Guest, Load, Mix, Role, Watts};

// Each pair is where a trial's probability is 0, and where it is 1. The gap between accepting and
// shedding keeps a VM from bouncing.
const ACCEPT_SHORTFALLS: [f64; 2] = [1.1, 0.8];
const ACCEPT_FILLS: [f64; 2] = [-0.5, 0.5];
const SHED_SHORTFALLS: [f64; 2] = [1.35, 1.65];
const DRAIN_FILLS: [f64; 2] = [5.0, 0.5];

/// The same for a host of jobs, whose cache scores count as its fill. The second pair holds once no
/// host is left to wake, when every one that is freed shortens the queue.
const JOB_DRAIN_FILLS: [[f64; 2]; 2] = [[0.9, 0.3], [1.5, 0.5]];
const MOVE_PRICE: f64 = 0.005;
/// So that a host with very many small VMs can still be emptied.
const MOVES_PRICE_MAX: f64 = 0.4;
/// A drain must save this much, and this much more for each VM and each unit of wake rate.
const DRAIN_PRICE: f64 = 0.1;
const REGRET_PRICE: f64 = 0.3;
/// A drain is worth trying if the cluster has room for this share of its load. Bids decide the rest.
const ROOM_NEEDED: f64 = 0.5;
/// Among drains, wasteful hosts go first and those with many VMs last.
const PRIORITY_PER_WASTE: f64 = 1.0;
const PRIORITY_PER_MOVE: f64 = 0.003;

// What a whole host's room is taken to cost: when choosing the VM to shed, and in a bid's score.
const SHED_RENT: f64 = 1.0;
const RENT: f64 = 2.5;
const RENT_IF_EMPTY: f64 = 0.3;
const RENT_IF_UNLIKE: f64 = 7.5;
/// In a bid for a job's VM, the other resources only settle ties.
const JOB_FILL_WEIGHT: f64 = 0.01;

pub(super) struct Trials {
    /// Stands in until the manager has sent its own.
    pub first_advice: Advice,
    /// The most by which an HPC VM may be slowed.
    pub slowdown: f64,
}

/// 0 at `from`, 1 at `to`, and linear between.
fn ramp(value: f64, [from, to]: [f64; 2]) -> f64 {
    ((value - from) / (to - from)).clamp(0.0, 1.0)
}

impl Trials {
    /// A drain is judged by the load of the coming hours, and any other move by that of the next.
    #[inline]
    fn appraiser<'a>(&'a self, host: &Local<'a>, purpose: Purpose) -> Appraiser<'a> {
        let advice = host.advice.unwrap_or(&self.first_advice);
        let growth =
            if purpose == Purpose::Consolidation { advice.later_growth } else { advice.growth };
        Appraiser::new(host.spec, host.capacity, advice, growth)
    }

    fn shedding_probability(&self, host: &Local) -> f64 {
        let now = self.appraiser(host, Purpose::Relief).appraise(host.roster.load());
        // A load that is expected past capacity is shed however narrow the margin.
        ramp(now.shortfall, SHED_SHORTFALLS)
            .max(f64::from(now.shortfall >= host.advice.unwrap_or(&self.first_advice).margin))
    }

    /// Offers the VM whose going helps most, for the room that it will take elsewhere.
    fn shed(&self, host: &Local) -> Option<Request> {
        let (appraiser, load) = (self.appraiser(host, Purpose::Relief), *host.roster.load());
        let now = appraiser.appraise(&load);
        let measured = host.roster.sheddable().filter(|guest| guest.is_measured());
        let options = measured.map(|guest| (guest, appraiser.appraise(&(load - Load::of(guest)))));
        let (guest, after) = options.min_by_key(|(_, after)| {
            OrderedFloat((after.risk - appraiser.overhead * (SHED_RENT * after.fill)).0)
        })?;
        let budget = Some(now.cost() - after.cost() - appraiser.overhead * MOVE_PRICE);
        Some(Request {
            budget: budget.map(|budget| budget * appraiser.advice.weight),
            ..Request::new(Purpose::Relief, vec![guest.id()])
        })
    }

    /// What emptying this host would save after the moves and a likely wake, if that is worth trying.
    fn drain_budget(&self, host: &Local) -> Option<Watts> {
        let (appraiser, load) = (self.appraiser(host, Purpose::Consolidation), host.roster.load());
        let (advice, vms) = (appraiser.advice, host.roster.entries().len());
        let has_room = load.cpu.mean * ROOM_NEEDED <= advice.room.cpu.0
            && load.allocated_memory <= advice.room.memory;
        let wanted = if advice.replacing { appraiser.is_wasteful() } else { has_room };
        if !wanted || host.roster.rested(host.now).filter(|guest| guest.is_measured()).count() < vms
        {
            return None;
        }
        let moves = (MOVE_PRICE * vms as f64).min(MOVES_PRICE_MAX);
        // Jobs come and go whatever is drained, so the wakes that they cause are no regret.
        let wake_rate =
            if advice.replacing || host.roster.runs_only_jobs() { 0.0 } else { advice.wake_rate };
        let regret = DRAIN_PRICE + REGRET_PRICE * wake_rate * vms as f64;
        let saving = appraiser.appraise(load).cost() - host.spec.sleep_power;
        Some(saving - appraiser.overhead * (moves + regret)).filter(|&budget| budget > Watts(0.0))
    }

    fn drain(&self, host: &Local) -> Option<Request> {
        let (budget, appraiser, load) = (
            self.drain_budget(host)?,
            self.appraiser(host, Purpose::Consolidation),
            host.roster.load(),
        );
        let mut guests: Vec<&Guest> = host.roster.with_role(Role::Resident).collect();
        // The hardest to place goes first, so that a hopeless drain ends early.
        guests.sort_by_cached_key(|guest| {
            (
                std::cmp::Reverse(guest.score()),
                OrderedFloat(-appraiser.appraise(&Load::of(guest)).fill),
            )
        });
        let work =
            load.cpu.mean.max(load.allocated_memory.0 / appraiser.advice.memory_per_mhz.max(1e-9));
        let weight = appraiser.advice.weight;
        let gain =
            appraiser.appraise(load).power - Watts(appraiser.advice.unit_costs[1] * work / weight);
        let priority = gain
            + appraiser.overhead
                * (PRIORITY_PER_WASTE * appraiser.waste()
                    - PRIORITY_PER_MOVE * guests.len() as f64);
        let priority = if host.roster.runs_only_jobs() {
            appraiser.overhead * (1.0 - host.roster.cache_fill(Mix::default()))
        } else {
            priority
        };
        let request =
            Request::new(Purpose::Consolidation, guests.into_iter().map(Guest::id).collect());
        Some(Request {
            budget: Some(budget * weight),
            priority: Some(priority.0 * weight),
            ..request
        })
    }
}

impl AgentPolicy for Trials {
    fn assignment(&self, host: &Local, offer: &Offer) -> Option<Chance> {
        let (appraiser, load, added) =
            (self.appraiser(host, offer.purpose), host.roster.load(), Load::of(&offer.guest));
        let harms = || {
            offer.guest.score().get() > 0
                && !appraiser.advice.all_awake
                && worst_slowdown(host.roster, &offer.guest.vm, 1) > self.slowdown
        };
        // An empty host could sleep, so it bids only to replace a wasteful one.
        let replaces = || {
            appraiser.advice.replacing
                && offer.purpose == Purpose::Consolidation
                && !appraiser.is_wasteful()
        };
        if (host.roster.staying() == 0 && !replaces()) || harms() {
            return None;
        }
        let after = appraiser.appraise(&(*load + added));
        // With no host left to wake, any move that costs less than it relieves evens the load.
        let last_resort = offer.purpose == Purpose::Relief && appraiser.advice.all_awake;
        let safety = if last_resort { 1.0 } else { ramp(after.shortfall, ACCEPT_SHORTFALLS) };
        if safety == 0.0 {
            return None;
        }
        let before = appraiser.appraise(load);
        let weight = appraiser.advice.weight;
        let cost = (after.cost() - before.cost()) * weight;
        // Jobs are steady, and mostly held back by their cache scores, so the fullest fit is the best.
        if offer.guest.vm.job().is_some() {
            let score =
                host.roster.cache_fill(offer.guest.mix()) + JOB_FILL_WEIGHT * after.fill - weight;
            return Some(Chance { probability: safety, bid: Bid { score, cost } });
        }
        // Room is dearer on a host that is little used or unlike the VM, so VMs gather with their likes.
        let emptiness = 1.0 - before.fill.midpoint(after.fill);
        let rent =
            RENT + RENT_IF_EMPTY * emptiness + RENT_IF_UNLIKE * appraiser.mismatch(load, &added);
        let score = -(cost + appraiser.overhead * (weight * rent * (after.fill - before.fill))).0;
        let appetite = ramp(after.fill, ACCEPT_FILLS);
        Some(Chance { probability: safety * appetite, bid: Bid { score, cost } })
    }

    fn migration_probability(&self, host: &Local) -> f64 {
        let shedding = self.shedding_probability(host);
        if shedding > 0.0 {
            return shedding;
        }
        let appraiser = self.appraiser(host, Purpose::Consolidation);
        let (ends, cache) = match host.roster.runs_only_jobs() {
            true => (
                JOB_DRAIN_FILLS[usize::from(appraiser.advice.all_awake)],
                host.roster.cache_fill(Mix::default()),
            ),
            false => (DRAIN_FILLS, 0.0),
        };
        if cache >= ends[0] || self.drain_budget(host).is_none() {
            return 0.0;
        }
        ramp(appraiser.appraise(host.roster.load()).fill.max(cache), ends)
    }

    fn request(&self, host: &Local, _stream: &mut Stream) -> Option<Request> {
        if self.is_too_full(host) { self.shed(host) } else { self.drain(host) }
    }

    fn is_too_full(&self, host: &Local) -> bool {
        self.shedding_probability(host) > 0.0
    }
}
