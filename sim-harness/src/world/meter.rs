//! Adds up energy and service over time.

use std::time::Duration;

use ebb_core::{Mbps, Mhz, Objective, Resources, Site, Time, Watts};

use super::Floor;
use crate::{Fleet, JobResults, Results};

const JOULES_PER_KWH: f64 = 3.6e6;
/// An awake host's cooling takes this much, and its own power over the coefficient.
const COOLING_BASE: Watts = Watts(10.0);
const COOLING_COEFFICIENT: f64 = 3.2;

/// What one host is doing, until the next change.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Activity {
    /// Its position in the fleet's.
    pub site: usize,
    pub power: Watts,
    pub awake: bool,
    pub runs_vms: bool,
    pub overloaded: bool,
    pub utilisation: f64,
    pub unserved: Mhz,
    pub migration_load: Mhz,
    /// Shares of capacity.
    pub memory: f64,
    pub network: f64,
    /// Of HPC VMs that are part of no job: how many, and the sum of their slowdowns.
    pub hpc_vms: f64,
    pub hpc_slowdown: f64,
}

/// The fleet's demand, until the next change.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    pub cpu: Mhz,
    pub network: Mbps,
    pub vms: usize,
    pub waiting_cpu: Mhz,
    pub waiting_vms: usize,
}

/// Integrals over the time after the warm-up, in seconds times the unit named.
#[derive(Debug, Default)]
pub(super) struct Meter {
    warmup_ends: Time,
    floor: Floor,
    capacity: Resources,
    /// Since the last call to `take_joules`, warm-up or not.
    recent_joules: f64,
    joules: f64,
    floor_joules: f64,
    /// Each site, its joules in this step, and the kg of CO2 and the cost of them all so far.
    sites: Vec<(Site, f64)>,
    co2_kg: f64,
    cost: f64,
    awake_hosts: f64,
    hosts_with_vms: f64,
    overloaded_hosts: f64,
    utilisation: f64,
    memory: f64,
    network: f64,
    pue: f64,
    hpc_vms: f64,
    hpc_slowdown: f64,
    demand_mhz: f64,
    unserved_mhz: f64,
    migration_mhz: f64,
    vms: f64,
    waiting_vms: f64,
    beyond_fleet: f64,
    pub migrations: u64,
    pub wakes: u64,
    pub sleeps: u64,
}

impl Meter {
    pub fn new(fleet: &Fleet, warmup_ends: Time) -> Self {
        let capacity = fleet.hosts().iter().map(|spec| spec.resources()).sum();
        Self {
            warmup_ends,
            floor: Floor::new(fleet),
            capacity,
            sites: fleet.sites.iter().map(|site| (site.clone(), 0.0)).collect(),
            ..Self::default()
        }
    }

    pub fn counts(&self, time: Time) -> bool {
        time >= self.warmup_ends
    }

    fn seconds(&self, from: Time, to: Time) -> f64 {
        Time(to.0.saturating_sub(from.max(self.warmup_ends).0)).as_secs()
    }

    pub fn add_host(&mut self, activity: &Activity, from: Time, to: Time) {
        self.recent_joules += activity.power.0 * Time(to.0 - from.0).as_secs();
        let seconds = self.seconds(from, to);
        self.joules += activity.power.0 * seconds;
        if let Some((_, joules)) = self.sites.get_mut(activity.site) {
            *joules += activity.power.0 * seconds;
        }
        if activity.awake {
            self.awake_hosts += seconds;
            self.pue +=
                (1.0 + COOLING_COEFFICIENT.recip() + COOLING_BASE / activity.power.max(Watts(1.0)))
                    * seconds;
            self.unserved_mhz += activity.unserved.0 * seconds;
            self.migration_mhz += activity.migration_load.0 * seconds;
        }
        if activity.runs_vms {
            self.hosts_with_vms += seconds;
            self.memory += activity.memory.min(1.0) * seconds;
            self.network += activity.network.min(1.0) * seconds;
            self.hpc_vms += activity.hpc_vms * seconds;
            self.hpc_slowdown += activity.hpc_slowdown * seconds;
            self.utilisation += activity.utilisation.min(1.0) * seconds;
            self.overloaded_hosts += if activity.overloaded { seconds } else { 0.0 };
        }
    }

    pub fn add_demand(&mut self, demand: &Demand, from: Time, to: Time) {
        let seconds = self.seconds(from, to);
        self.demand_mhz += demand.cpu.0 * seconds;
        self.vms += demand.vms as f64 * seconds;
        if demand.cpu > self.capacity.cpu || demand.network > self.capacity.network {
            self.beyond_fleet += seconds;
        }
        if demand.waiting_vms > 0 {
            self.unserved_mhz += demand.waiting_cpu.0 * seconds;
            self.waiting_vms += demand.waiting_vms as f64 * seconds;
        }
        self.floor_joules += self.floor.power(demand.cpu).0 * seconds;
    }

    /// Charges the step that has just ended at each site's mean rates in it.
    pub fn price_step(&mut self, now: Time, step: Duration) {
        let from = Time(now.0 - step.as_millis() as u64);
        for (site, joules) in &mut self.sites {
            let kwh = std::mem::take(joules) / JOULES_PER_KWH;
            let [co2, price] = [&site.co2, &site.price]
                .map(|rate| rate.as_ref().map_or(0.0, |rate| rate.mean(from, step)));
            (self.co2_kg, self.cost) = (self.co2_kg + kwh * co2, self.cost + kwh * price);
        }
    }

    fn all_sites(&self, objective: Objective) -> bool {
        !self.sites.is_empty() && self.sites.iter().all(|(site, _)| site.rate(objective).is_some())
    }

    pub fn take_joules(&mut self) -> f64 {
        std::mem::take(&mut self.recent_joules)
    }

    pub fn results(&self, vms: usize, hosts: usize, end: Time) -> Results {
        let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        let seconds = self.seconds(Time::ZERO, end);
        let energy_kwh = self.joules / JOULES_PER_KWH;
        let overload = ratio(self.overloaded_hosts, self.hosts_with_vms);
        let pdm = ratio(self.migration_mhz, self.demand_mhz);
        let slav_pct = 100.0 * overload * pdm;
        Results {
            vms,
            hosts,
            hours: seconds / 3600.0,
            energy_kwh,
            co2_kg: self.all_sites(Objective::Carbon).then_some(self.co2_kg),
            cost: self.all_sites(Objective::Cost).then_some(self.cost),
            floor_kwh: self.floor_joules / JOULES_PER_KWH,
            overload_pct: 100.0 * overload,
            unserved_pct: 100.0 * ratio(self.unserved_mhz, self.demand_mhz),
            beyond_fleet_pct: 100.0 * ratio(self.beyond_fleet, seconds),
            migrations: self.migrations,
            migrations_per_vm_day: ratio(self.migrations as f64, self.vms / 86_400.0),
            wakes: self.wakes,
            sleeps: self.sleeps,
            pdm_pct: 100.0 * pdm,
            slatah_pct: 100.0 * overload,
            slav_pct,
            esv: energy_kwh * slav_pct,
            mean_awake_hosts: ratio(self.awake_hosts, seconds),
            mean_cpu_pct: 100.0 * ratio(self.utilisation, self.hosts_with_vms),
            waiting_vm_hours: self.waiting_vms / 3600.0,
            cpu_util_pct: 100.0 * ratio(self.utilisation, self.awake_hosts),
            memory_util_pct: 100.0 * ratio(self.memory, self.awake_hosts),
            network_util_pct: 100.0 * ratio(self.network, self.awake_hosts),
            pue: ratio(self.pue, self.awake_hosts),
            jobs: JobResults {
                hpc_slowdown: (self.hpc_vms > 0.0).then(|| self.hpc_slowdown / self.hpc_vms),
                ..JobResults::default()
            },
            cloudsim: None,
        }
    }
}
