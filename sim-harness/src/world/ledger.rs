//! The truth about where each VM runs, kept apart from what the manager and agents believe.
//! It checks each event against the invariants, and feeds the meter.

use ebb_core::{Capacity, HostId, Limits, Mbps, Mhz, Mib, Resources, Sample, Time, VmId};

use super::meter::{Activity, Demand, Meter};
use crate::{Event, EventKind, Run, Scenario, Timeline};

/// The extra load on a migration's destination, as a share of the VM's CPU demand.
const MIGRATION_LOAD: f64 = 0.1;

/// A broken invariant. It is a fault in Ebb, never in the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invariant broken at {time} s on {host}: {broken}")]
pub struct Violation {
    pub time: Time,
    pub host: String,
    pub broken: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Awake,
    Booting,
    Asleep,
}

struct HostRecord {
    capacity: Capacity,
    power: Power,
    residents: Vec<VmId>,
    inbound: Vec<VmId>,
    migrations: u32,
    activity: Activity,
    since: Time,
}

#[derive(Clone, Copy, Default)]
struct VmRecord {
    host: Option<HostId>,
    bound_for: Option<HostId>,
}

pub struct Ledger<'a> {
    scenario: Scenario<'a>,
    limits: Limits,
    hosts: Vec<HostRecord>,
    vms: Vec<VmRecord>,
    /// Each VM's demand in this step and the one before; `None` while the trace has it stopped.
    demands: Vec<Option<Resources>>,
    previous_demands: Vec<Option<Resources>>,
    demand: Demand,
    demand_since: Time,
    step: usize,
    now: Time,
    hosts_on: usize,
    /// The most hosts on in this millisecond, within which the manager may act in any order.
    hosts_on_high: usize,
    migrations: usize,
    migrations_in_step: u32,
    meter: Meter,
    timeline: Timeline,
    events: Vec<Event>,
}

impl<'a> Ledger<'a> {
    /// At time 0, with every host awake and empty. Events are checked against `limits`.
    pub fn new(scenario: Scenario<'a>, limits: Limits) -> Self {
        let Scenario { trace, fleet, settings, .. } = scenario;
        let hosts = fleet.hosts().iter().map(|spec| HostRecord {
            capacity: Capacity::new(spec, limits.memory_overcommit),
            power: Power::Awake,
            residents: Vec::new(),
            inbound: Vec::new(),
            migrations: 0,
            activity: Activity::default(),
            since: Time::ZERO,
        });
        let mut ledger = Self {
            scenario,
            limits,
            hosts: hosts.collect(),
            vms: vec![VmRecord::default(); trace.vms().len()],
            demands: Vec::new(),
            previous_demands: Vec::new(),
            demand: Demand::default(),
            demand_since: Time::ZERO,
            step: 0,
            now: Time::ZERO,
            hosts_on: fleet.hosts().len(),
            hosts_on_high: fleet.hosts().len(),
            migrations: 0,
            migrations_in_step: 0,
            meter: Meter::new(fleet, Time::ZERO + settings.warmup),
            timeline: Timeline::default(),
            events: Vec::new(),
        };
        ledger.begin_step();
        ledger
    }

    pub fn host_of(&self, vm: VmId) -> Option<HostId> {
        self.vms[vm.0 as usize].host
    }

    pub fn residents(&self, host: HostId) -> &[VmId] {
        &self.hosts[host.index()].residents
    }

    pub fn power(&self, host: HostId) -> Power {
        self.hosts[host.index()].power
    }

    pub fn cpu_utilisation(&self, host: HostId) -> f64 {
        self.hosts[host.index()].activity.utilisation
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// What a host measured in the step that has just ended.
    pub fn samples(&self, host: HostId) -> Vec<Sample> {
        let sample =
            |&vm: &VmId| Some(Sample { vm, demand: self.previous_demands[vm.0 as usize]? });
        let mut samples = Vec::with_capacity(self.residents(host).len());
        samples.extend(self.residents(host).iter().filter_map(sample));
        samples
    }

    /// Time never goes back, and stops at the end of the trace.
    pub fn advance_to(&mut self, time: Time) {
        let trace = self.scenario.trace;
        if time > self.now {
            self.hosts_on_high = self.hosts_on;
        }
        while self.step < trace.steps() && trace.time_of(self.step + 1) <= time {
            self.step += 1;
            self.now = trace.time_of(self.step);
            self.end_step();
            self.begin_step();
        }
        self.now = time.clamp(self.now, trace.end());
    }

    pub fn apply(&mut self, event: Event) -> Result<(), Violation> {
        self.advance_to(event.time);
        self.check(&event).map_err(|broken| self.violation(event.host, broken))?;
        let (host, counts) = (event.host, u64::from(self.meter.counts(self.now)));
        match event.kind {
            EventKind::Start { vm } => self.set_host(vm, Some(host)),
            EventKind::Stop { vm } => self.set_host(vm, None),
            EventKind::MigrateBegin { vm, from } => self.set_migrating(vm, from, host, true),
            EventKind::MigrateAbort { vm, from } => self.set_migrating(vm, from, host, false),
            EventKind::MigrateEnd { vm, from } => {
                self.set_migrating(vm, from, host, false);
                self.set_host(vm, Some(host));
                self.meter.migrations += counts;
                self.migrations_in_step += 1;
            }
            EventKind::Wake => {
                self.hosts[host.index()].power = Power::Booting;
                self.hosts_on += 1;
                self.hosts_on_high = self.hosts_on_high.max(self.hosts_on);
                self.meter.wakes += counts;
            }
            EventKind::Ready => self.hosts[host.index()].power = Power::Awake,
            EventKind::Sleep => {
                self.hosts[host.index()].power = Power::Asleep;
                self.hosts_on -= 1;
                self.meter.sleeps += counts;
            }
        }
        self.refresh(host);
        if self.scenario.settings.events {
            self.events.push(Event { time: self.now, ..event });
        }
        Ok(())
    }

    pub fn violation(&self, host: HostId, broken: impl Into<String>) -> Violation {
        Violation {
            time: self.now,
            host: self.scenario.fleet.host(host).name.to_string(),
            broken: broken.into(),
        }
    }

    /// Runs to the end of the trace with no further events.
    pub fn finish(mut self) -> Run {
        let end = self.scenario.trace.end();
        self.advance_to(end);
        let results = self.meter.results(self.vms.len(), self.hosts.len(), end);
        Run { results, timeline: self.timeline, events: self.events, waiting: Vec::new() }
    }

    fn check(&self, event: &Event) -> Result<(), &'static str> {
        let require = |holds: bool, broken| if holds { Ok(()) } else { Err(broken) };
        let host = &self.hosts[event.host.index()];
        let record = |vm: VmId| self.vms[vm.0 as usize];
        let may_take = |vm: VmId| {
            let size = |vm: &VmId| &self.scenario.trace.vm(*vm).vm;
            let held: Mib =
                host.residents.iter().chain(&host.inbound).map(|vm| size(vm).memory).sum();
            require(host.power == Power::Awake, "a VM was sent to a host that is not awake")?;
            require(
                host.capacity.fit(held, size(&vm)).is_ok(),
                "a VM was sent to a host without the RAM or cores",
            )
        };
        match event.kind {
            EventKind::Start { vm } => {
                require(record(vm).host.is_none(), "a VM runs twice").and(may_take(vm))
            }
            EventKind::Stop { vm } => require(
                record(vm).host == Some(event.host) && record(vm).bound_for.is_none(),
                "a VM stopped where it did not run",
            ),
            EventKind::MigrateBegin { vm, from } => {
                require(
                    record(vm).host == Some(from) && from != event.host,
                    "a VM left a host that it was not on",
                )?;
                require(record(vm).bound_for.is_none(), "a VM is in two migrations")?;
                let busiest = host.migrations.max(self.hosts[from.index()].migrations);
                require(
                    busiest < self.limits.migrations_per_host,
                    "a host is over its cap on migrations",
                )?;
                let cap = self.limits.migrations_in_cluster(self.hosts_on_high);
                require(self.migrations < cap, "the cluster is over its cap on migrations")
                    .and(may_take(vm))
            }
            EventKind::MigrateEnd { vm, from } | EventKind::MigrateAbort { vm, from } => require(
                record(vm).host == Some(from) && record(vm).bound_for == Some(event.host),
                "a migration ended that had not begun",
            ),
            EventKind::Wake => {
                require(host.power == Power::Asleep, "a host was woken that was not asleep")
            }
            EventKind::Ready => {
                require(host.power == Power::Booting, "a host came up without a boot")
            }
            EventKind::Sleep => {
                require(host.power == Power::Awake, "a host slept that was not awake")?;
                require(
                    host.residents.is_empty() && host.inbound.is_empty(),
                    "a host slept with a VM",
                )
            }
        }
    }

    fn set_host(&mut self, vm: VmId, host: Option<HostId>) {
        let before = std::mem::replace(&mut self.vms[vm.0 as usize].host, host);
        if let Some(before) = before {
            self.hosts[before.index()].residents.retain(|&other| other != vm);
            self.refresh(before);
        }
        if let Some(host) = host {
            self.hosts[host.index()].residents.push(vm);
        }
        if let Some(demand) =
            self.demands[vm.0 as usize].filter(|_| before.is_some() != host.is_some())
        {
            self.meter_demand();
            let waiting = &mut self.demand;
            (waiting.waiting_cpu, waiting.waiting_vms) = match host {
                Some(_) => (waiting.waiting_cpu - demand.cpu, waiting.waiting_vms - 1),
                None => (waiting.waiting_cpu + demand.cpu, waiting.waiting_vms + 1),
            };
        }
    }

    fn set_migrating(&mut self, vm: VmId, from: HostId, to: HostId, migrating: bool) {
        self.vms[vm.0 as usize].bound_for = migrating.then_some(to);
        let inbound = &mut self.hosts[to.index()].inbound;
        if migrating {
            inbound.push(vm)
        } else {
            inbound.retain(|&other| other != vm)
        }
        let change = if migrating { 1 } else { -1 };
        self.migrations = self.migrations.strict_add_signed(change as isize);
        for host in [from, to] {
            let count = &mut self.hosts[host.index()].migrations;
            *count = count.strict_add_signed(change);
        }
    }

    fn meter_demand(&mut self) {
        self.meter.add_demand(&self.demand, self.demand_since, self.now);
        self.demand_since = self.now;
    }

    fn end_step(&mut self) {
        self.meter_demand();
        for host in &mut self.hosts {
            self.meter.add_host(
                &host.activity,
                std::mem::replace(&mut host.since, self.now),
                self.now,
            );
        }
        self.timeline
            .watts
            .push(self.meter.take_joules() / self.scenario.trace.step().as_secs_f64());
        self.timeline.awake_hosts.push(self.hosts_on as u32);
        self.timeline.migrations.push(std::mem::take(&mut self.migrations_in_step));
        if self.scenario.settings.host_loads {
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

    fn begin_step(&mut self) {
        std::mem::swap(&mut self.demands, &mut self.previous_demands);
        self.demands.clear();
        self.demands.extend(self.scenario.trace.vms().iter().map(|entry| entry.demand(self.step)));
        self.demand = Demand::default();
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
        for host in self.scenario.fleet.ids() {
            if self.power(host) == Power::Awake {
                self.refresh(host);
            }
        }
    }

    /// Meters what a host has been doing, and works out what it does from now on.
    fn refresh(&mut self, id: HostId) {
        let (host, spec) = (&mut self.hosts[id.index()], self.scenario.fleet.host(id));
        if host.since < self.now {
            self.meter.add_host(
                &host.activity,
                std::mem::replace(&mut host.since, self.now),
                self.now,
            );
        }
        let total = |vms: &[VmId]| {
            vms.iter().filter_map(|vm| self.demands[vm.0 as usize]).sum::<Resources>()
        };
        let (own, migration_load): (Resources, Mhz) =
            (total(&host.residents), total(&host.inbound).cpu * MIGRATION_LOAD);
        let (cpu, network): (Mhz, Mbps) = (own.cpu + migration_load, own.network);
        let capacity = host.capacity.resources;
        let utilisation = cpu / capacity.cpu;
        host.activity = Activity {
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
        };
    }
}
