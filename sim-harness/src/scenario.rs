use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ebb_core::policy::{Choice, PolicyError};
use ebb_core::{Capacity, HostId, Limits, Mhz, Mib, Time, Vm, VmId};
use ordered_float::OrderedFloat;

use crate::trace::TraceVm;
use crate::{Fleet, Trace};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub seed: u64,
    /// Results count only the time after this.
    pub warmup: Duration,
    /// Whether the fleet's limits bind. `None` leaves it to the policy.
    pub limits: Option<bool>,
    /// Keep every event in the [`Run`](crate::Run).
    pub events: bool,
    /// Keep each host's load in each step in the [`Timeline`](crate::Timeline).
    pub host_loads: bool,
}

impl Settings {
    pub(crate) fn is_limited(&self, policy: &Choice) -> bool {
        self.limits.unwrap_or(policy.definition().limited)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { seed: 1, warmup: Duration::ZERO, limits: None, events: false, host_loads: false }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ScenarioError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error("VM `{}` ({} cores, {}) is larger than every host: none has both the cores and the memory", .0.name, .0.cores, .0.memory)]
    VmTooLarge(Arc<Vm>),
    #[error("the warm-up of {} leaves nothing of the trace's {}", humantime::format_duration(*.warmup), humantime::format_duration(*.length))]
    WarmupTooLong { warmup: Duration, length: Duration },
}

/// Everything that decides a run.
#[derive(Clone, Copy)]
pub struct Scenario<'a> {
    pub trace: &'a Trace,
    pub fleet: &'a Fleet,
    pub policy: &'a Choice,
    pub settings: Settings,
}

impl<'a> Scenario<'a> {
    pub fn new(
        trace: &'a Trace,
        fleet: &'a Fleet,
        policy: &'a Choice,
        settings: Settings,
    ) -> Result<Self, ScenarioError> {
        let capacities: Vec<_> = fleet
            .groups()
            .map(|(spec, _)| Capacity::new(spec, fleet.limits.memory_overcommit))
            .collect();
        let fits_nowhere =
            |vm: &&Arc<Vm>| capacities.iter().all(|capacity| capacity.fit(Mib(0.0), vm).is_err());
        if let Some(vm) = trace.vms().iter().map(|entry| &entry.vm).find(fits_nowhere) {
            return Err(ScenarioError::VmTooLarge(vm.clone()));
        }
        policy.check_sites(
            fleet
                .groups()
                .map(|(spec, _)| Some(&fleet.sites[fleet.site_of(spec)?]))
                .collect::<Vec<_>>()
                .into_iter(),
        )?;
        let (warmup, length) = (settings.warmup, trace.end().since(Time::ZERO));
        if warmup >= length {
            return Err(ScenarioError::WarmupTooLong { warmup, length });
        }
        Ok(Self { trace, fleet, policy, settings })
    }

    pub fn limits(&self) -> Limits {
        if self.settings.is_limited(self.policy) {
            self.fleet.limits
        } else {
            self.fleet.limits.lifted()
        }
    }

    pub fn first_placement(&self) -> Placement {
        Placement::first(self.trace, self.fleet)
    }
}

/// Where the VMs of time 0 begin.
pub struct Placement {
    /// In fleet order.
    pub on_host: Vec<Vec<VmId>>,
    /// Those that fit nowhere.
    pub waiting: Vec<VmId>,
}

impl Placement {
    /// Each VM in turn goes to the host with the lowest allocated CPU share that has the RAM and
    /// cores for it, unless the fleet knows the host that its history names.
    pub fn first(trace: &Trace, fleet: &Fleet) -> Self {
        let overcommit = fleet.limits.memory_overcommit;
        let mut hosts: Vec<_> = fleet
            .hosts()
            .iter()
            .map(|spec| (Capacity::new(spec, overcommit), Mhz(0.0), Mib(0.0)))
            .collect();
        let mut order: BTreeSet<_> = fleet.ids().map(|id| (OrderedFloat(0.0), id)).collect();
        let mut placement = Self { on_host: vec![Vec::new(); hosts.len()], waiting: Vec::new() };
        let home = |entry: &TraceVm| fleet.history_names.get(entry.first_host.as_deref()?).copied();
        let (at_home, others): (Vec<_>, Vec<_>) = trace
            .vms()
            .iter()
            .filter(|entry| entry.runs_in(0))
            .partition(|entry| home(entry).is_some());
        for entry in at_home.into_iter().chain(others) {
            let vm = &entry.vm;
            let fits =
                |(_, id): &(_, HostId)| hosts[id.index()].0.fit(hosts[id.index()].2, vm).is_ok();
            let own = home(entry).map(|id| {
                (OrderedFloat(hosts[id.index()].1 / hosts[id.index()].0.resources.cpu), id)
            });
            let Some(key @ (_, id)) = own.into_iter().chain(order.iter().copied()).find(fits)
            else {
                placement.waiting.push(vm.id);
                continue;
            };
            let (capacity, cpu, memory) = &mut hosts[id.index()];
            (*cpu, *memory) = (*cpu + vm.cpu, *memory + vm.memory);
            order.remove(&key);
            order.insert((OrderedFloat(*cpu / capacity.resources.cpu), id));
            placement.on_host[id.index()].push(vm.id);
        }
        placement
    }
}
