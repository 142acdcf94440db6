//! Turns the manager's records into log lines, and into changes to the store.

use std::sync::Arc;

use ebb_core::manager::{Action, Manager, Recommendation, Record};
use ebb_core::{HostId, Time, Vm};
use itertools::Itertools;
use tracing::Level;

use crate::store::{Change, Decision};
use crate::views;

pub(crate) fn describe(manager: &Manager, recommendation: &Recommendation) -> String {
    let name = |host: HostId| &manager.cluster().host(host).spec.name;
    match &recommendation.action {
        Action::Sleep => format!("put {} to sleep", name(recommendation.host)),
        Action::Migrate(purpose, moves) => {
            let mut moves = moves.iter().filter_map(|planned| {
                Some(format!("{} to {}", manager.vm(planned.vm)?.0.name, name(planned.target)))
            });
            format!("for {purpose}, move {}", moves.join(", "))
        }
    }
}

/// The VM that a record is about, if any, and its hosts.
pub(crate) fn subjects(record: &Record) -> (Option<&Arc<Vm>>, [Option<HostId>; 2]) {
    use Record::*;
    match record {
        Migrating { vm, from, to, .. } => (Some(vm), [Some(*from), Some(*to)]),
        Reserved { vm, host }
        | Starting { vm, host }
        | Running { vm, host }
        | Found { vm, host }
        | Duplicate { vm, host }
        | Trouble { vm, host, .. }
        | Migrated { vm, to: host }
        | MigrationFailed { vm, to: host } => (Some(vm), [Some(*host), None]),
        Recalled { vm, .. } | Waiting { vm, .. } | Stopping { vm } | Stopped { vm } => {
            (Some(vm), [None; 2])
        }
        Joined(host) | Lost(host) | Stale(host) | Marked(host) | Sleeping(host) | Asleep(host)
        | Waking(host) | WakeFailed(host) => (None, [Some(*host), None]),
        Recommended(recommendation) => (None, [Some(recommendation.host), None]),
        Ticket(_) | Books | Paused(_) | Pinned { .. } | BeyondFleet(_) => (None, [None; 2]),
    }
}

fn sentence(manager: &Manager, record: &Record) -> Option<(Level, String)> {
    let name = |host: &HostId| &manager.cluster().host(*host).spec.name;
    let info = |text| (Level::INFO, text);
    Some(match record {
        Record::Starting { vm, host } => info(format!("{} is to start on {}", vm.name, name(host))),
        Record::Reserved { vm, host } => {
            info(format!("{} has a place on {}, until its whole job is ready", vm.name, name(host)))
        }
        Record::Recalled { vm, paused } => info(format!(
            "{} is {}, and queues again with its job",
            vm.name,
            if *paused { "paused for the budget" } else { "taken back" }
        )),
        Record::Ticket(_) | Record::Books => return None,
        Record::Running { vm, host } => info(format!("{} has started on {}", vm.name, name(host))),
        Record::Found { vm, host } => info(format!("{} was found on {}", vm.name, name(host))),
        Record::Waiting { vm, reason } => info(format!("{} is waiting: {reason}", vm.name)),
        Record::Stopping { vm } => info(format!("{} is to stop, as asked", vm.name)),
        Record::Stopped { vm } => info(format!("{} no longer runs where it was", vm.name)),
        Record::Migrating { vm, from, to, purpose } => info(format!(
            "{} is migrating from {} to {}, for {purpose}",
            vm.name,
            name(from),
            name(to)
        )),
        Record::Migrated { vm, to } => info(format!("{} has arrived on {}", vm.name, name(to))),
        Record::MigrationFailed { vm, to } => {
            (Level::WARN, format!("{} did not reach {}", vm.name, name(to)))
        }
        Record::Trouble { vm, host, cause } => {
            (Level::WARN, format!("{} on {}: {cause}", vm.name, name(host)))
        }
        Record::Duplicate { vm, host } => (
            Level::WARN,
            format!("{} is on {} and, by its last word, on another host too", vm.name, name(host)),
        ),
        Record::Joined(host) => info(format!("{} is awake", name(host))),
        Record::Lost(host) => (Level::WARN, format!("{} is unreachable", name(host))),
        Record::Stale(host) => {
            (Level::ERROR, format!("{} has stopped sending samples", name(host)))
        }
        Record::Marked(host) => info(format!(
            "{} is now marked [{}]",
            name(host),
            views::marks(manager.cluster().host(*host)).join(", ")
        )),
        Record::Sleeping(host) => info(format!("{} is told to sleep", name(host))),
        Record::Asleep(host) => info(format!("{} is off", name(host))),
        Record::Waking(host) => info(format!("{} is being woken", name(host))),
        Record::WakeFailed(host) => {
            (Level::ERROR, format!("{} did not wake, and is quarantined", name(host)))
        }
        Record::Paused(paused) => info(if *paused { "paused" } else { "resumed" }.into()),
        Record::Pinned { vm, pinned } => {
            let name =
                manager.vm(*vm).map_or_else(|| vm.to_string(), |(vm, _)| vm.name.to_string());
            info(format!("{name} is {}", if *pinned { "pinned" } else { "unpinned" }))
        }
        Record::Recommended(advice) => info(format!(
            "recommendation {} on {}: {}",
            advice.id,
            name(&advice.host),
            describe(manager, advice)
        )),
        Record::BeyondFleet(true) => (Level::WARN, "demand is beyond the whole fleet".into()),
        Record::BeyondFleet(false) => info("demand is within the fleet again".into()),
    })
}

pub(crate) fn note(manager: &Manager, now: Time, record: &Record, changes: &mut Vec<Change>) {
    match record {
        Record::Ticket(job) => changes.push(Change::Ticket(*job, manager.farms().progress(*job))),
        Record::Books => changes.push(Change::Books(manager.farms().books().clone())),
        _ => {}
    }
    let Some((level, text)) = sentence(manager, record) else { return };
    match level {
        Level::ERROR => tracing::error!("{text}"),
        Level::WARN => tracing::warn!("{text}"),
        _ => tracing::info!("{text}"),
    }
    let (vm, hosts) = subjects(record);
    changes.extend(match (record, vm, hosts[0]) {
        (Record::Paused(paused), ..) => Some(Change::Paused(*paused)),
        (Record::Pinned { vm, pinned }, ..) => Some(Change::Pin(*vm, *pinned)),
        (Record::Migrating { .. }, ..) => Some(Change::Migration(now)),
        (_, Some(vm), _) => Some(
            manager.stored_vm(vm.id).map_or_else(|| Change::VmGone(vm.name.clone()), Change::Vm),
        ),
        (_, None, host) => host.map(|host| Change::Host(manager.stored_host(host))),
    });
    let hosts = hosts.map(|host| host.map(|host| manager.cluster().host(host).spec.name.clone()));
    changes.push(Change::Decision(Decision {
        time: now,
        vm: vm.map(|vm| vm.name.clone()),
        hosts,
        text,
    }));
}
