//! CloudSim's hosts and VMs: grants, energy, deletion and the logs behind its metrics.

use ebb_core::HostSpec;
use ebb_core::policy::central::History;
use itertools::Itertools;

use super::{Extras, ROUND_S};
use crate::world::Floor;
use crate::{Fleet, Results, Run, Timeline, Trace};

/// Half of a gigabit link, with megabytes and megabits both decimal.
const MIGRATION_MB_PER_S: f64 = 62.5;

/// One of the two servers, each with two cores.
pub(super) struct Server {
    pub core: f64,
    pub capacity: f64,
    pub watts: [f64; 11],
    /// For each point of the curve: its utilisation, and the watts for each percent from there on.
    segments: [(f64, f64); 11],
}

impl Server {
    fn new(spec: &HostSpec) -> Self {
        let watts: [f64; 11] = std::array::from_fn(|point| spec.power.points()[point].0);
        let segment =
            |point: usize| (point as f64 / 10.0, (watts[10.min(point + 1)] - watts[point]) / 10.0);
        Self {
            core: spec.core_mhz.0,
            capacity: spec.cpu().0,
            watts,
            segments: std::array::from_fn(segment),
        }
    }

    #[inline]
    pub fn power(&self, utilisation: f64) -> f64 {
        let below = (utilisation * 10.0) as u8;
        let (low, (start, slope)) =
            (self.watts[usize::from(below)], self.segments[usize::from(below)]);
        let slope = if utilisation * 10.0 > f64::from(below) { slope } else { 0.0 };
        low + slope * (utilisation - start) * 100.0
    }
}

/// What was granted and requested, from `since` until the next record.
#[derive(Clone, Copy, Default)]
struct Record {
    since: f64,
    granted: f64,
    requested: f64,
    /// Of a host, that it is short of CPU. Of a VM, that it is leaving.
    flag: bool,
}

#[derive(Default)]
pub(super) struct Host {
    pub residents: Vec<usize>,
    incoming: Vec<usize>,
    pub utilisation: f64,
    /// `None` until its first refresh, and until then it is presumed active.
    record: Option<Record>,
}

pub(super) struct Vm {
    pub mips: f64,
    pub ram: f64,
    pub request: f64,
    pub history: History,
    /// This round's sample, and its slope towards the next.
    ramp: (f64, f64),
    /// The next round's sample.
    next: Option<f64>,
    host: usize,
    outgoing: bool,
    record: Record,
}

#[derive(Default)]
struct Totals {
    joules: f64,
    active_s: f64,
    violated_s: f64,
    short_s: f64,
    utilisation_s: f64,
    requested: f64,
    unserved: f64,
    unserved_while_leaving: f64,
    shortfall_shares: f64,
    shortfalls: f64,
    migrations: u64,
    wakes: u64,
}

pub(super) struct Datacenter<'a> {
    trace: &'a Trace,
    /// Even hosts are of the first kind, and odd ones of the second.
    pub servers: [Server; 2],
    pub hosts: Vec<Host>,
    pub vms: Vec<Vm>,
    /// Those not yet deleted.
    alive: Vec<usize>,
    refreshed_at: f64,
    totals: Totals,
    extras: Extras,
    timeline: Timeline,
    charted_joules: f64,
    host_loads: bool,
}

impl<'a> Datacenter<'a> {
    pub fn new(trace: &'a Trace, host_loads: bool) -> Self {
        let fleet = Fleet::planetlab();
        let vms = trace.vms().iter().map(|entry| {
            let (history, ramp, record) = Default::default();
            Vm {
                mips: entry.vm.cpu.0,
                ram: entry.vm.memory.0,
                request: 0.0,
                history,
                ramp,
                next: None,
                host: 0,
                outgoing: false,
                record,
            }
        });
        Self {
            trace,
            servers: fleet
                .groups()
                .map(|(spec, _)| Server::new(spec))
                .collect_array()
                .expect("the fleet has two kinds of server"),
            hosts: fleet.ids().map(|_| Host::default()).collect(),
            vms: vms.collect(),
            alive: (0..trace.vms().len()).collect(),
            refreshed_at: 0.0,
            totals: Totals::default(),
            extras: Extras::default(),
            timeline: Timeline::default(),
            charted_joules: 0.0,
            host_loads,
        }
    }

    pub fn server(&self, host: usize) -> &Server {
        &self.servers[host % 2]
    }

    pub fn settle(&mut self, vm: usize, host: usize) {
        self.vms[vm].host = host;
        self.hosts[host].residents.push(vm);
    }

    pub fn begin_round(&mut self, now: f64) {
        let (step, last) = ((now / ROUND_S) as usize, self.trace.steps() - 1);
        for &index in &self.alive {
            let entry = &self.trace.vms()[index];
            let share = |step| entry.demand(step).unwrap_or_default().cpu / entry.vm.cpu;
            let (vm, next) = (&mut self.vms[index], share(last.min(step + 1)));
            let this = vm.next.replace(next).unwrap_or_else(|| share(step));
            vm.ramp = (this, (next - this) / ROUND_S);
        }
        self.refresh_all(now);
        for &index in &self.alive {
            let vm = &mut self.vms[index];
            vm.history.push(vm.request);
        }
        let joules =
            self.totals.joules - std::mem::replace(&mut self.charted_joules, self.totals.joules);
        self.timeline.watts.push(joules / ROUND_S);
        self.timeline
            .awake_hosts
            .push(self.hosts.iter().filter(|host| host.utilisation > 0.0).count() as u32);
        if self.host_loads {
            let load = |host: &Host| {
                if host.utilisation > 0.0 { host.utilisation as f32 } else { f32::NAN }
            };
            self.timeline.host_loads.push(self.hosts.iter().map(load).collect());
        }
    }

    /// Starts every move at once, and runs until the last has ended. A VM may be in the plan twice.
    pub fn migrate(&mut self, now: f64, plan: &[(usize, usize)]) {
        self.totals.migrations += plan.len() as u64;
        self.timeline.migrations.push(plan.len() as u32);
        for &(vm, target) in plan {
            self.vms[vm].outgoing = true;
            self.hosts[target].incoming.push(vm);
        }
        let touched = plan
            .iter()
            .flat_map(|&(vm, target)| [self.vms[vm].host, target])
            .sorted_unstable()
            .dedup();
        touched.for_each(|host| self.refresh(now, host));
        for ram in
            plan.iter().map(|&(vm, _)| self.vms[vm].ram).sorted_unstable_by(f64::total_cmp).dedup()
        {
            let then = now + ram / MIGRATION_MB_PER_S;
            self.refresh_all(then);
            for &(vm, target) in plan {
                if self.vms[vm].ram == ram {
                    self.hosts[self.vms[vm].host].residents.retain(|&other| other != vm);
                    self.hosts[target].incoming.retain(|&other| other != vm);
                    self.vms[vm].outgoing = false;
                    self.settle(vm, target);
                }
            }
            self.refresh_all(then);
        }
    }

    fn refresh_all(&mut self, now: f64) {
        let into_step = now - ROUND_S * (now / ROUND_S).floor();
        for &index in &self.alive {
            let vm = &mut self.vms[index];
            vm.request = (vm.ramp.0 + vm.ramp.1 * into_step) * vm.mips;
        }
        let elapsed = now - std::mem::replace(&mut self.refreshed_at, now);
        for index in 0..self.hosts.len() {
            let host = &self.hosts[index];
            let before = host.utilisation;
            if before == 0.0
                && host.residents.is_empty()
                && host.incoming.is_empty()
                && host.record.is_some()
            {
                continue;
            }
            self.refresh(now, index);
            // A host that was empty is off, and switching it on is free.
            if before > 0.0 {
                let server = self.server(index);
                self.totals.joules += elapsed
                    * server.power(before).midpoint(server.power(self.hosts[index].utilisation));
            }
        }
        let idle =
            |index: &mut usize| self.vms[*index].request == 0.0 && !self.vms[*index].outgoing;
        for vm in self.alive.extract_if(.., idle) {
            self.hosts[self.vms[vm].host].residents.retain(|&other| other != vm);
            self.extras.vms_deleted += 1;
        }
    }

    fn refresh(&mut self, now: f64, index: usize) {
        let (host, server, totals) =
            (&mut self.hosts[index], &self.servers[index % 2], &mut self.totals);
        let capped = |vm: &Vm| vm.request.min(server.core);
        let own: f64 = host.residents.iter().map(|&vm| capped(&self.vms[vm])).sum();
        let needed = host.incoming.iter().fold(own, |sum, &vm| sum + capped(&self.vms[vm]) * 0.1);
        let short = needed > server.capacity;
        let scaled =
            |grant: f64| if short { (grant * (server.capacity / needed)).floor() } else { grant };

        let (mut granted, mut requested) = (0.0, 0.0);
        for &vm in &host.residents {
            let vm = &mut self.vms[vm];
            let grant = scaled(if vm.outgoing { capped(vm) * 0.9 } else { capped(vm) });
            granted += if vm.outgoing { grant / 0.9 } else { grant };
            requested += vm.request;
            let record =
                Record { since: now, granted: grant, requested: vm.request, flag: vm.outgoing };
            totals.close_vm_record(std::mem::replace(&mut vm.record, record), now);
        }
        // An incoming VM is granted a tenth but requests all, so its host counts as violated.
        for &vm in &host.incoming {
            granted += scaled(capped(&self.vms[vm]) * 0.1);
            requested += self.vms[vm].request;
        }
        let before = host.record.replace(Record { since: now, granted, requested, flag: short });
        if let Some(before) = before.filter(|before| before.granted > 0.0) {
            let seconds = now - before.since;
            totals.active_s += seconds;
            totals.utilisation_s += host.utilisation * seconds;
            totals.violated_s += if before.granted < before.requested { seconds } else { 0.0 };
            totals.short_s += if before.flag { seconds } else { 0.0 };
        }
        let was_active = before.is_none_or(|before| before.granted > 0.0);
        self.extras.host_shutdowns += u64::from(was_active && granted == 0.0);
        totals.wakes += u64::from(!was_active && granted > 0.0);
        host.utilisation = (granted / server.capacity).min(1.0);
    }

    pub fn finish(mut self, charge_peak_power: bool) -> Run {
        let Totals { active_s, requested, migrations, .. } = self.totals;
        let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        let seconds = self.refreshed_at - ROUND_S - 0.1;
        if charge_peak_power {
            let watts: f64 = (0..self.hosts.len()).map(|host| self.server(host).watts[10]).sum();
            self.totals.joules = watts * self.refreshed_at;
            self.timeline.watts.fill(watts);
        }
        let floor = Floor::new(&Fleet::planetlab());
        let floor_watts = self
            .trace
            .totals()
            .into_iter()
            .skip(1)
            .dropping_back(1)
            .map(|total| floor.power(total.cpu).0);
        let energy_kwh = self.totals.joules / 3.6e6;
        let (slatah, pdm) = (
            ratio(self.totals.violated_s, active_s),
            ratio(self.totals.unserved_while_leaving, requested),
        );
        let average_sla_violation_pct =
            100.0 * ratio(self.totals.shortfall_shares, self.totals.shortfalls);
        let results = Results {
            vms: self.vms.len(),
            hosts: self.hosts.len(),
            hours: seconds / 3600.0,
            energy_kwh,
            floor_kwh: floor_watts.sum::<f64>() * ROUND_S / 3.6e6,
            overload_pct: 100.0 * ratio(self.totals.short_s, active_s),
            unserved_pct: 100.0 * ratio(self.totals.unserved, requested),
            migrations,
            migrations_per_vm_day: ratio(
                migrations as f64,
                self.vms.len() as f64 * self.trace.end().as_secs() / 86_400.0,
            ),
            wakes: self.totals.wakes,
            sleeps: self.extras.host_shutdowns,
            pdm_pct: 100.0 * pdm,
            slatah_pct: 100.0 * slatah,
            slav_pct: 100.0 * slatah * pdm,
            esv: energy_kwh * 100.0 * slatah * pdm,
            mean_awake_hosts: ratio(active_s, seconds),
            mean_cpu_pct: 100.0 * ratio(self.totals.utilisation_s, active_s),

            cloudsim: Some(Extras { average_sla_violation_pct, ..self.extras }),
            ..Results::default()
        };
        Run { results, timeline: self.timeline, ..Run::default() }
    }
}

impl Totals {
    fn close_vm_record(&mut self, record: Record, now: f64) {
        let (seconds, shortfall) = (now - record.since, record.requested - record.granted);
        self.requested += record.requested * seconds;
        if shortfall > 0.0 && seconds > 0.0 {
            self.unserved += shortfall * seconds;
            self.unserved_while_leaving += if record.flag { shortfall * seconds } else { 0.0 };
            self.shortfall_shares += shortfall / record.requested;
            self.shortfalls += 1.0;
        }
    }
}
