//! What the hosts of a ledger are asked for and draw, from step to step.

use ebb_core::prefetch::{HOSTS_MIN, prefetch};
use ebb_core::{HostId, MIGRATION_LOAD, Mbps, Mhz, Resources, Sample, VmId, slowdown};
use rayon::prelude::*;

use super::ledger::{HostRecord, Ledger, Power};
use super::meter::Activity;
use crate::trace::{Seat, Trace};

const HOST_LOAD_ROWS_MAX: usize = 2000;

/// Less than this much work is not worth handing to another core.
pub(crate) const HOSTS_PER_TASK: usize = 2048;
const VMS_PER_TASK: usize = 16_384;

/// A job's VM always demands the same. Any other's is in `demands`.
#[inline]
pub(super) fn demand_of(
    trace: &Trace,
    demands: &[Option<Resources>],
    vm: VmId,
) -> Option<Resources> {
    Seat::of(vm).map_or_else(|| demands[vm.0 as usize], |seat| Some(trace.jobs()[seat.job].demand))
}

impl HostRecord {
    /// Works out what it does under its samples, but for the slowdown of its VMs.
    fn gauge(&mut self, demand_of: impl Fn(VmId) -> Option<Resources>) {
        let own: Resources = self.samples.iter().map(|sample| sample.demand).sum();
        let inbound: Mhz = self.inbound.iter().filter_map(|&vm| Some(demand_of(vm)?.cpu)).sum();
        let migration_load = inbound * MIGRATION_LOAD;
        let (cpu, network): (Mhz, Mbps) = (own.cpu + migration_load, own.network);
        let capacity = self.capacity.resources;
        let utilisation = cpu / capacity.cpu;
        self.activity = Activity {
            site: self.activity.site,
            power: match self.power {
                Power::Awake => self.curve.at(utilisation),
                Power::Booting => self.curve.peak(),
                Power::Asleep => self.sleep_power,
            },
            awake: self.power != Power::Asleep,
            runs_vms: !self.residents.is_empty(),
            overloaded: cpu > capacity.cpu || network > capacity.network,
            utilisation,
            unserved: (cpu - capacity.cpu).max(Mhz(0.0)),
            migration_load,
            memory: own.memory / capacity.memory,
            network: network / capacity.network,
            hpc_vms: 0.0,
            hpc_slowdown: 0.0,
        };
    }
}

impl Ledger<'_> {
    /// What the hosts measured in the step that has just ended, [`HOSTS_PER_TASK`] at a time.
    pub(crate) fn ended_samples(&mut self) -> rayon::slice::ChunksMut<'_, Vec<Sample>> {
        self.measured.par_chunks_mut(HOSTS_PER_TASK)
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
        let (trace, step) = (self.scenario.trace, self.step);
        let vms = trace.vms().par_iter().with_min_len(VMS_PER_TASK);
        vms.map(|entry| entry.demand(step)).collect_into_vec(&mut self.demands);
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
        self.renew_samples();
    }

    /// Gives each awake host the samples of the new step. Hosts share nothing but their jobs.
    fn renew_samples(&mut self) {
        let (trace, demands) = (self.scenario.trace, &self.demands[..]);
        let demand_of = |vm| demand_of(trace, demands, vm);
        // A job's demand never changes.
        let changes = self.step == 0 || !demands.is_empty();
        let fetches_ahead = changes && self.hosts.len() >= HOSTS_MIN;
        let tasks = self
            .hosts
            .par_chunks_mut(HOSTS_PER_TASK)
            .zip(self.measured.par_chunks_mut(HOSTS_PER_TASK));
        let labelled: Vec<Vec<HostId>> = tasks
            .enumerate()
            .map(|(task, (hosts, measured))| {
                let mut labelled = Vec::new();
                for (index, measured) in measured.iter_mut().enumerate() {
                    if hosts[index].power != Power::Awake {
                        continue;
                    }
                    if fetches_ahead {
                        fetch_following(&hosts[index..], demands);
                    }
                    let host = &mut hosts[index];
                    if !changes {
                        measured.clone_from(&host.samples);
                        continue;
                    }
                    let sample = |&vm: &VmId| Some(Sample { vm, demand: demand_of(vm)? });
                    let mut samples = Vec::with_capacity(host.residents.len());
                    samples.extend(host.residents.iter().filter_map(sample));
                    *measured = std::mem::replace(&mut host.samples, samples);
                    host.gauge(demand_of);
                    if host.labelled > 0 {
                        labelled.push(HostId((task * HOSTS_PER_TASK + index) as u32));
                    }
                }
                labelled
            })
            .collect();
        labelled.into_iter().flatten().for_each(|id| self.slow_down(id));
    }

    /// Meters what a host has been doing, and works out what it does from now on.
    pub(super) fn refresh(&mut self, id: HostId) {
        let host = &mut self.hosts[id.index()];
        if host.since < self.now {
            self.meter.add_host(
                &host.activity,
                std::mem::replace(&mut host.since, self.now),
                self.now,
            );
        }
        host.gauge(|vm| demand_of(self.scenario.trace, &self.demands, vm));
        if host.labelled > 0 {
            self.slow_down(id);
        }
    }

    /// Sets the pace of a host's jobs, and notes the slowdown of its other HPC VMs.
    fn slow_down(&mut self, id: HostId) {
        let (HostRecord { residents, activity, .. }, trace) =
            (&mut self.hosts[id.index()], self.scenario.trace);
        let granted = activity.utilisation.max(1.0).recip();
        let score = residents.iter().map(|&vm| trace.footprint(vm).score.get()).sum();
        self.jobs.set_paces(self.now, residents, granted, score);
        let lone =
            residents.iter().filter(|&&vm| Seat::of(vm).is_none()).map(|&vm| trace.footprint(vm));
        let slowdowns = lone
            .filter(|vm| vm.class.is_hpc())
            .map(|vm| slowdown::cache(vm.score, score - vm.score.get()) / granted);
        (activity.hpc_vms, activity.hpc_slowdown) =
            slowdowns.fold((0.0, 0.0), |(count, sum), slowdown| (count + 1.0, sum + slowdown));
    }
}

/// Loads what the hosts after the first of these will need to begin a step.
fn fetch_following(hosts: &[HostRecord], demands: &[Option<Resources>]) {
    if let [_, _, near, _, far, ..] = hosts {
        prefetch(&far.residents[..]);
        near.residents.iter().filter_map(|vm| demands.get(vm.0 as usize)).for_each(prefetch);
    }
}
