//! What must hold at every event.

use ebb_core::{Class, HostId, Mib, Time, VmId};

use super::ledger::{HostRecord, Ledger, Power};
use crate::trace::Seat;
use crate::{Event, EventKind};

/// A broken invariant. It is a fault in Ebb, never in the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invariant broken at {time} s on {host}: {broken}")]
pub struct Violation {
    pub time: Time,
    pub host: String,
    pub broken: String,
}

impl Ledger<'_> {
    pub(crate) fn violation(&self, host: HostId, broken: impl Into<String>) -> Violation {
        Violation {
            time: self.now,
            host: self.scenario.fleet.host(host).name.to_string(),
            broken: broken.into(),
        }
    }

    /// Call this once all that happens in an instant has happened.
    pub fn check_gangs(&self) -> Result<(), Violation> {
        self.jobs.partial().map_or(Ok(()), |host| Err(self.violation(host, "half a gang runs")))
    }

    fn check_admission(&self, host: &HostRecord, vm: VmId) -> Result<(), &'static str> {
        let (trace, limits) = (self.scenario.trace, self.limits.cache);
        // The first placement is the same for every policy, and heeds no class.
        if !self.scenario.policy.has_admission()
            || (self.now == Time::ZERO && Seat::of(vm).is_none())
        {
            return Ok(());
        }
        let all =
            host.residents.iter().chain(&host.inbound).chain([&vm]).map(|&vm| trace.footprint(vm));
        let has = |class| all.clone().any(|other| other.class == class);
        let score: u32 = all.clone().map(|other| other.score.get()).sum();
        match () {
            () if has(Class::Intense) => all
                .clone()
                .all(|other| other.owner == trace.footprint(vm).owner)
                .then_some(())
                .ok_or("a dedicated host is shared"),
            () if score > limits.alpha => Err("cache scores are over alpha"),
            () if score > limits.beta && has(Class::Discrete) => Err("cache scores are over beta"),
            () => Ok(()),
        }
    }

    pub(super) fn check(&self, event: &Event) -> Result<(), &'static str> {
        let require = |holds: bool, broken| if holds { Ok(()) } else { Err(broken) };
        let host = &self.hosts[event.host.index()];
        let record = |vm: VmId| self.whereabouts(vm);
        let may_take = |vm: VmId| {
            let size = |vm: &VmId| self.scenario.trace.footprint(*vm);
            let held: Mib =
                host.residents.iter().chain(&host.inbound).map(|vm| size(vm).memory).sum();
            require(host.power == Power::Awake, "a VM was sent to a host that is not awake")?;
            let fits = size(&vm).cores <= host.capacity.cores
                && host.capacity.holds(held + size(&vm).memory);
            require(fits, "a VM was sent to a host without the RAM or cores")?;
            self.check_admission(host, vm)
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
                let site = |host| &self.scenario.fleet.host(host).location.site;
                require(
                    self.limits.migrate_between_sites || site(from) == site(event.host),
                    "a VM left its site",
                )?;
                let is_dedicated = self.scenario.policy.has_admission()
                    && self.scenario.trace.footprint(vm).class == Class::Intense;
                require(!is_dedicated, "an IntenseHPC VM left its dedicated host")?;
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
}
