//! The truth about where each VM runs, kept apart from what the manager and agents believe.
//! It checks each event against the invariants, and feeds the meter.

use ebb_core::{Capacity, HostId, Limits, PowerCurve, Resources, Sample, Time, VmId, Watts};

use super::Violation;
use super::demand::demand_of;
use super::jobs::{Chore, Jobs};
use super::meter::{Activity, Demand, Meter};
use crate::trace::Seat;
use crate::{Event, EventKind, Run, Scenario, Timeline};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Awake,
    Booting,
    Asleep,
}

pub(super) struct HostRecord {
    pub capacity: Capacity,
    pub curve: PowerCurve,
    pub sleep_power: Watts,
    pub power: Power,
    pub residents: Vec<VmId>,
    /// The residents' demand in this step. Kept here, it is read in order.
    pub samples: Vec<Sample>,
    pub inbound: Vec<VmId>,
    pub migrations: u32,
    /// How many residents have a class or a score, or are part of a job.
    pub labelled: usize,
    pub activity: Activity,
    pub since: Time,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Whereabouts {
    pub host: Option<HostId>,
    pub bound_for: Option<HostId>,
}

pub struct Ledger<'a> {
    pub(super) scenario: Scenario<'a>,
    pub(super) limits: Limits,
    pub(super) hosts: Vec<HostRecord>,
    /// What each host measured in the step that has just ended.
    pub(super) measured: Vec<Vec<Sample>>,
    pub(super) vms: Vec<Whereabouts>,
    pub(super) jobs: Jobs<'a>,
    /// Of the jobs' VMs that run.
    pub(super) job_demand: Demand,
    /// Set as the last step ends.
    ended: bool,
    /// Each VM's demand in this step; `None` while the trace has it stopped.
    pub(super) demands: Vec<Option<Resources>>,

    pub(super) demand: Demand,
    pub(super) demand_since: Time,
    pub(super) step: usize,
    pub(super) now: Time,
    pub(super) hosts_on: usize,
    /// The most hosts on in this millisecond, within which the manager may act in any order.
    pub(super) hosts_on_high: usize,
    pub(super) migrations: usize,
    pub(super) migrations_in_step: u32,
    pub(super) meter: Meter,
    pub(super) timeline: Timeline,
    events: Vec<Event>,
}

impl<'a> Ledger<'a> {
    /// At time 0, with every host awake and empty. Events are checked against `limits`.
    pub fn new(scenario: Scenario<'a>, limits: Limits) -> Self {
        let Scenario { trace, fleet, settings, .. } = scenario;
        let hosts = fleet.hosts().iter().map(|spec| HostRecord {
            capacity: Capacity::new(spec, limits.memory_overcommit),
            curve: spec.power.clone(),
            sleep_power: spec.sleep_power,
            power: Power::Awake,
            residents: Vec::new(),
            samples: Vec::new(),
            inbound: Vec::new(),
            migrations: 0,
            labelled: 0,
            activity: Activity { site: fleet.site_of(spec).unwrap_or(0), ..Activity::default() },
            since: Time::ZERO,
        });
        let mut ledger = Self {
            scenario,
            limits,
            hosts: hosts.collect(),
            measured: vec![Vec::new(); fleet.hosts().len()],
            vms: vec![Whereabouts::default(); trace.vms().len()],
            jobs: Jobs::new(&scenario),
            job_demand: Demand::default(),
            ended: false,
            demands: Vec::new(),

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
        self.whereabouts(vm).host
    }

    pub(super) fn whereabouts(&self, vm: VmId) -> Whereabouts {
        Seat::of(vm).map_or_else(|| self.vms[vm.0 as usize], |seat| self.jobs.whereabouts(seat))
    }

    fn set_whereabouts(&mut self, vm: VmId, whereabouts: Whereabouts) {
        match Seat::of(vm) {
            Some(seat) => self.jobs.set_whereabouts(self.now, seat, whereabouts),
            None => self.vms[vm.0 as usize] = whereabouts,
        }
    }

    #[inline]
    pub(super) fn demand_of(&self, vm: VmId) -> Option<Resources> {
        demand_of(self.scenario.trace, &self.demands, vm)
    }

    /// Its owner has given up on this job. Gives its VMs.
    pub(crate) fn abandon(&mut self, job: usize) -> Vec<VmId> {
        self.jobs.abandon(self.now, job)
    }

    /// Whether every job has come and gone.
    pub(crate) fn are_jobs_done(&self) -> bool {
        self.jobs.are_done()
    }

    /// The VMs that are migrating to a host.
    pub fn inbound(&self, host: HostId) -> &[VmId] {
        &self.hosts[host.index()].inbound
    }

    /// Whether this VM, if it is stopped early, will go on from where it was.
    pub(crate) fn keep_progress(&mut self, seat: Seat, keep: bool) {
        self.jobs.keep_progress(seat, keep)
    }

    /// Whether this VM of a job has done its work.
    pub(crate) fn is_done(&self, seat: Seat) -> bool {
        self.jobs.is_done(seat)
    }

    /// Call this after any event, before time moves on.
    pub fn next_chore_at(&mut self) -> Option<Time> {
        self.jobs.next_chore_at()
    }

    pub fn take_chore(&mut self, now: Time) -> Option<Chore> {
        self.advance_to(now);
        self.jobs.take_chore(self.now)
    }

    /// Whether a step that ended now would be the last: the trace is over, and so are its jobs.
    pub fn is_over_at(&self, step: usize) -> bool {
        step >= self.scenario.trace.steps() && self.jobs.is_over(self.scenario.trace.time_of(step))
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

    /// Time never goes back, and stops at the end of the run.
    pub fn advance_to(&mut self, time: Time) {
        let trace = self.scenario.trace;
        if time > self.now {
            self.hosts_on_high = self.hosts_on;
        }
        while !self.ended && trace.time_of(self.step + 1) <= time {
            self.step += 1;
            self.now = trace.time_of(self.step);
            self.end_step();
            self.ended = self.is_over_at(self.step);
            if !self.ended {
                self.begin_step();
            }
        }
        if !self.ended {
            self.now = time.max(self.now);
        }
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

    /// Runs to the end of the trace, or of this step if that is later, with no further events.
    pub fn finish(mut self) -> Run {
        let trace = self.scenario.trace;
        self.advance_to(trace.end().max(trace.time_of(self.step + 1)));
        let mut results = self.meter.results(trace.vm_count(), self.hosts.len(), self.now);
        let jobs = self.jobs.results();
        results.jobs = crate::JobResults {
            hpc_slowdown: jobs.hpc_slowdown.or(results.jobs.hpc_slowdown),
            ..jobs
        };
        Run { results, timeline: self.timeline, events: self.events, ..Run::default() }
    }

    fn set_host(&mut self, vm: VmId, host: Option<HostId>) {
        let (before, trace) = (self.host_of(vm), self.scenario.trace);
        self.set_whereabouts(vm, Whereabouts { host, bound_for: None });
        let labelled = usize::from(Seat::of(vm).is_some() || trace.vm(vm).vm.label.is_some());
        if let Some(before) = before {
            let record = &mut self.hosts[before.index()];
            record.residents.retain(|&other| other != vm);
            record.samples.retain(|sample| sample.vm != vm);
            record.labelled -= labelled;
            self.refresh(before);
        }
        if let Some(host) = host {
            self.hosts[host.index()].residents.push(vm);
            self.hosts[host.index()].labelled += labelled;
            let sample = self.demand_of(vm).map(|demand| Sample { vm, demand });
            self.hosts[host.index()].samples.extend(sample);
        }
        let Some(demand) = self.demand_of(vm).filter(|_| before.is_some() != host.is_some()) else {
            return;
        };
        self.meter_demand();
        let sign = if host.is_some() { 1.0 } else { -1.0 };
        if Seat::of(vm).is_some() {
            // A job that waits is delayed, and loses nothing, so only one that runs has a demand.
            for total in [&mut self.demand, &mut self.job_demand] {
                (total.cpu, total.network) =
                    (total.cpu + demand.cpu * sign, total.network + demand.network * sign);
                total.vms = total.vms.strict_add_signed(sign as isize);
            }
        } else {
            self.demand.waiting_cpu -= demand.cpu * sign;
            self.demand.waiting_vms = self.demand.waiting_vms.strict_add_signed(-sign as isize);
        }
    }

    fn set_migrating(&mut self, vm: VmId, from: HostId, to: HostId, migrating: bool) {
        self.set_whereabouts(
            vm,
            Whereabouts { host: Some(from), bound_for: migrating.then_some(to) },
        );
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
}
