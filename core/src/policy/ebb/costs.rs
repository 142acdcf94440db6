//! What a load costs on a host, in watts: its power, and a price on its risk of overload.

use crate::manager::Host;
use crate::message::Advice;
use crate::{Capacity, HostSpec, Load, Mhz, Outlook, Watts};

/// At the margin, the risk costs this share of the host's overhead.
const RISK_PRICE: f64 = 0.08;
/// The price grows by e to this power with each deviation of headroom that is lost.
const RISK_STEEPNESS: f64 = 4.0;
/// Beyond capacity the overload is certain, and its price grows with the square of such steps.
const EXCESS_STEP: f64 = 0.01;
/// No load is taken to be steadier than this share of capacity.
const DEVIATION_MIN: f64 = 0.002;
/// Overcommitted RAM has no forecast: its last sample is taken to be this uncertain.
const MEMORY_DEVIATION: f64 = 0.03;
/// Stands in for the cluster's volatility, which is measured only for CPU.
const NETWORK_VOLATILITY: f64 = 0.1;
/// Hosts are compared for efficiency at this CPU load.
const WELL_FILLED: f64 = 0.75;
/// A host is wasteful if it does the same work for this share more than the fleet's best.
const WASTE_TOLERATED: f64 = 0.1;

/// How a host would fare under a load.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prospect {
    pub power: Watts,
    pub risk: Watts,
    /// Risk-adjusted utilisation, (mean + margin x deviation) / capacity, of the fullest resource.
    pub fill: f64,
    /// The same in deviations: how far the tightest resource falls short of the margin.
    pub shortfall: f64,
}

impl Prospect {
    pub fn cost(&self) -> Watts {
        self.power + self.risk
    }
}

/// Appraises loads on one host.
#[derive(Clone, Copy)]
pub(super) struct Appraiser<'a> {
    spec: &'a HostSpec,
    capacity: &'a Capacity,
    pub advice: &'a Advice,
    growth: f64,
    /// What being on costs, and the unit of every price here.
    pub overhead: Watts,
}

impl<'a> Appraiser<'a> {
    /// Demand is taken to grow by the factor `growth`.
    #[inline]
    pub fn new(
        spec: &'a HostSpec,
        capacity: &'a Capacity,
        advice: &'a Advice,
        growth: f64,
    ) -> Self {
        // Idle power would understate it, because power curves are steep at first.
        let overhead = (spec.power.at(0.1) - spec.sleep_power).max(Watts(1.0));
        Self { spec, capacity, advice, growth, overhead }
    }

    pub fn of(host: &'a Host, advice: &'a Advice, growth: f64) -> Self {
        Self::new(&host.model, &host.capacity, advice, growth)
    }

    /// The mean and the deviation of CPU demand, as shares of capacity.
    #[inline]
    pub fn cpu_shares(&self, load: &Load) -> (f64, f64) {
        let (advice, capacity) = (self.advice, self.capacity.resources.cpu.0);
        let (mean, deviation) =
            self.shares(&load.cpu, advice.volatility, advice.common_variance, capacity);
        // However wild their past, VMs whose sizes fit together are never past the margin.
        match load.allocated_cpu.0 < capacity && mean < 1.0 {
            true => (mean, deviation.min((1.0 - mean) / advice.margin.max(1.0))),
            false => (mean, deviation),
        }
    }

    #[inline]
    fn shares(
        &self,
        outlook: &Outlook,
        volatility: f64,
        common_variance: f64,
        capacity: f64,
    ) -> (f64, f64) {
        let scale = self.growth / (capacity * self.advice.strain);
        let variance =
            outlook.total_variance(volatility) + common_variance * outlook.mean * outlook.mean;
        (outlook.mean * scale, variance.sqrt() * scale + DEVIATION_MIN)
    }

    #[inline(always)] // Most callers want only a part, and the rest is then not worked out.
    pub fn appraise(&self, load: &Load) -> Prospect {
        let (capacity, margin) = (&self.capacity.resources, self.advice.margin);
        let mut prospect = Prospect {
            power: self.spec.power_at(Mhz(load.cpu.mean * self.growth)),
            risk: Watts(0.0),
            fill: load.allocated_memory / self.capacity.memory_bound,
            shortfall: f64::MIN,
        };
        let mut weigh = |(mean, deviation): (f64, f64)| {
            let shortfall = margin - (1.0 - mean).max(0.0) / deviation;
            // Further down, the price is too small to be worth an exponential.
            if shortfall > -4.0 {
                let excess = (mean - 1.0).max(0.0) / EXCESS_STEP;
                prospect.risk += self.overhead
                    * (RISK_PRICE * (RISK_STEEPNESS * shortfall).exp() * (1.0 + excess).powi(2));
            }
            prospect.fill = prospect.fill.max(mean + margin * deviation);
            prospect.shortfall = prospect.shortfall.max(shortfall);
        };
        weigh(self.cpu_shares(load));
        if load.network.mean > 0.0 {
            weigh(self.shares(&load.network, NETWORK_VOLATILITY, 0.0, capacity.network.0));
        }
        if load.allocated_memory > capacity.memory {
            weigh((load.demand.memory / capacity.memory, MEMORY_DEVIATION));
        }
        prospect
    }

    /// From 0 to 1: how unlike two loads are in variance over mean. Likes share headroom best.
    #[inline]
    pub fn mismatch(&self, one: &Load, other: &Load) -> f64 {
        let crossed = |one: &Load, other: &Load| {
            (one.cpu.total_variance(self.advice.volatility) * other.cpu.mean.max(0.0)).sqrt()
        };
        let (a, b) = (crossed(one, other), crossed(other, one));
        if a + b > 0.0 { (a - b).abs() / (a + b) } else { 0.0 }
    }

    /// Weighted watts for each MHz, when this host is well filled with work that has this many MiB a MHz.
    pub fn unit_cost(&self, memory_per_mhz: f64) -> f64 {
        let cpu = (self.capacity.resources.cpu.0 * WELL_FILLED)
            .min(self.capacity.memory_bound.0 / memory_per_mhz);
        (self.spec.power_at(Mhz(cpu)) - self.spec.sleep_power).0.max(1e-9) * self.advice.weight
            / cpu
    }

    /// For work that needs only CPU, and for the cluster's usual mix.
    pub fn unit_costs(&self) -> [f64; 2] {
        [0.0, self.advice.memory_per_mhz].map(|mix| self.unit_cost(mix))
    }

    /// From 0 to 1: how much dearer than the fleet's best this host is, at the work that suits it.
    pub fn waste(&self) -> f64 {
        let (own, best) = (self.unit_costs(), self.advice.unit_costs);
        ((own[0] / best[0]).min(own[1] / best[1]) - 1.0).clamp(0.0, 1.0)
    }

    pub fn is_wasteful(&self) -> bool {
        self.waste() > WASTE_TOLERATED
    }
}
