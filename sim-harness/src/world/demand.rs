//! What the hosts of a ledger are asked for and draw, from step to step.

use ebb_core::prefetch::{HOSTS_MIN, prefetch};
use ebb_core::{HostId, MIGRATION_LOAD, Mbps, Mhz, Resources, Sample, VmId, slowdown};

use super::ledger::{HostRecord, Ledger, Power};
use super::meter::Activity;
use crate::trace::Seat;

const HOST_LOAD_ROWS_MAX: usize = 2000;

impl Ledger<'_> {
    /// What a host measured in the step that has just ended.
    pub fn samples(&self, host: HostId) -> &[Sample] {
        &self.hosts[host.index()].ended
    }

    pub(crate) fn take_samples(&mut self, host: HostId) -> Vec<Sample> {
        std::mem::take(&mut self.hosts[host.index()].ended)
    }

    pub(super) fn meter_demand(&mut self) {
        self.meter.add_demand(&self.demand, self.demand_since, self.now);
        self.demand_since = self.now;
    }

    pub(super) fn end_step(&mut self) {
        self.meter_demand();
        for host in &mut self.hosts {
            self.meter.add_host(
                &host.activity,
                std::mem::replace(&mut host.since, self.now),
                self.now,
            );
        }
        self.meter.price_step(self.now, self.scenario.trace.step());
        self.timeline
            .watts
            .push(self.meter.take_joules() / self.scenario.trace.step().as_secs_f64());
        self.timeline.awake_hosts.push(self.hosts_on as u32);
        self.timeline.migrations.push(std::mem::take(&mut self.migrations_in_step));
        let steps = self.scenario.trace.steps();
        if self.scenario.settings.host_loads
            && self.step <= steps
            && self.step.is_multiple_of(steps.div_ceil(HOST_LOAD_ROWS_MAX))
        {
            let load = |host: &HostRecord| {
                if host.power == Power::Asleep {
                    f32::NAN
                } else {
                    host.activity.utilisation as f32
                }
            };
            self.timeline.host_loads.push(self.hosts.iter().map(load).collect());
        }
    }

    pub(super) fn begin_step(&mut self) {
        self.demands.clear();
        self.demands.extend(self.scenario.trace.vms().iter().map(|entry| entry.demand(self.step)));
        self.demand = self.job_demand;
        for (demand, record) in self.demands.iter().zip(&self.vms) {
            let Some(demand) = demand else { continue };
            self.demand.cpu += demand.cpu;
            self.demand.network += demand.network;
            self.demand.vms += 1;
            if record.host.is_none() {
                self.demand.waiting_cpu += demand.cpu;
                self.demand.waiting_vms += 1;
            }
        }
        for id in self.scenario.fleet.ids() {
            if self.power(id) != Power::Awake {
                continue;
            }
            self.fetch_after(id);
            let sample = |&vm: &VmId| Some(Sample { vm, demand: self.demand_of(vm)? });
            let mut samples = Vec::with_capacity(self.residents(id).len());
            samples.extend(self.residents(id).iter().filter_map(sample));
            let host = &mut self.hosts[id.index()];
            host.ended = std::mem::replace(&mut host.samples, samples);
            // A job's demand never changes.
            if self.step == 0 || !self.vms.is_empty() {
                self.refresh(id);
            }
        }
    }

    /// Loads what the next hosts will need to begin a step.
    fn fetch_after(&self, id: HostId) {
        if self.hosts.len() >= HOSTS_MIN
            && let [_, near, far, ..] = &self.hosts[id.index()..]
        {
            prefetch(&far.residents[..]);
            prefetch(&**self.scenario.fleet.host(HostId(id.0 + 2)));
            near.residents
                .iter()
                .filter_map(|vm| self.demands.get(vm.0 as usize))
                .for_each(prefetch);
        }
    }

    /// Meters what a host has been doing, and works out what it does from now on.
    pub(super) fn refresh(&mut self, id: HostId) {
        let (host, spec) = (&mut self.hosts[id.index()], self.scenario.fleet.host(id));
        if host.since < self.now {
            self.meter.add_host(
                &host.activity,
                std::mem::replace(&mut host.since, self.now),
                self.now,
            );
        }
        let host = &self.hosts[id.index()];
        let own: Resources = host.samples.iter().map(|sample| sample.demand).sum();
        let inbound: Mhz =
            host.inbound.iter().filter_map(|&vm| Some(self.demand_of(vm)?.cpu)).sum();
        let migration_load = inbound * MIGRATION_LOAD;
        let (cpu, network): (Mhz, Mbps) = (own.cpu + migration_load, own.network);
        let capacity = host.capacity.resources;
        let utilisation = cpu / capacity.cpu;
        let (hpc_vms, hpc_slowdown) = if host.labelled > 0 {
            self.slow_down(id, utilisation.max(1.0).recip())
        } else {
            (0.0, 0.0)
        };
        let host = &mut self.hosts[id.index()];
        host.activity = Activity {
            site: host.activity.site,
            power: match host.power {
                Power::Awake => spec.power.at(utilisation),
                Power::Booting => spec.power.peak(),
                Power::Asleep => spec.sleep_power,
            },
            awake: host.power != Power::Asleep,
            runs_vms: !host.residents.is_empty(),
            overloaded: cpu > capacity.cpu || network > capacity.network,
            utilisation,
            unserved: (cpu - capacity.cpu).max(Mhz(0.0)),
            migration_load,
            memory: own.memory / capacity.memory,
            network: network / capacity.network,
            hpc_vms,
            hpc_slowdown,
        };
    }

    /// Sets the pace of a host's jobs. Gives the count and summed slowdown of its other HPC VMs.
    fn slow_down(&mut self, id: HostId, granted: f64) -> (f64, f64) {
        let (residents, trace) = (&self.hosts[id.index()].residents, self.scenario.trace);
        let score = residents.iter().map(|&vm| trace.footprint(vm).score.get()).sum();
        self.jobs.set_paces(self.now, residents, granted, score);
        let lone =
            residents.iter().filter(|&&vm| Seat::of(vm).is_none()).map(|&vm| trace.footprint(vm));
        let slowdowns = lone
            .filter(|vm| vm.class.is_hpc())
            .map(|vm| slowdown::cache(vm.score, score - vm.score.get()) / granted);
        slowdowns.fold((0.0, 0.0), |(count, sum), slowdown| (count + 1.0, sum + slowdown))
    }
}
