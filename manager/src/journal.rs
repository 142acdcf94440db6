//! Turns the manager's records into log lines, and into changes to the store.

use ebb_core::manager::{Action, Host, Manager, Recommendation, Record};
use ebb_core::message::Purpose;
use ebb_core::{HostId, Time, VmId};
use itertools::Itertools;
use tracing::Level;

use crate::store::{Decision, Store};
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

fn reason(source: &Host, purpose: Purpose) -> String {
    let load = 100.0 * (source.measured_load().cpu / source.spec.cpu());
    match purpose {
        _ if source.marks.draining => "an operator is draining its host".into(),
        Purpose::Consolidation => format!("its host is at {load:.0}% CPU, and could sleep"),
        _ => format!("its host, at {load:.0}% CPU, is too full"),
    }
}

fn sentence(manager: &Manager, record: &Record) -> Option<(Level, String)> {
    let name = |host: &HostId| &manager.cluster().host(*host).spec.name;
    let info = |text| (Level::INFO, text);
    Some(match record {
        Record::Starting { vm, host } => info(format!("{} is to start on {}", vm.name, name(host))),
        Record::Reserved { vm, host } => info(format!(
            "{} has a place on {}, and waits for hosts to be ready",
            vm.name,
            name(host)
        )),
        Record::Recalled { vm, paused } => info(format!(
            "{} is {}, and queues again with its job",
            vm.name,
            if *paused { "paused for the budget" } else { "taken back" }
        )),
        Record::Accepted { .. } | Record::Ticket(_) | Record::Books => return None,
        Record::Running { vm, host } => info(format!("{} has started on {}", vm.name, name(host))),
        Record::Found { vm, host } => info(format!("{} was found on {}", vm.name, name(host))),
        Record::Waiting { vm, reason } => info(format!("{} is waiting: {reason}", vm.name)),
        Record::Stopping { vm } => info(format!("{} is to stop, as asked", vm.name)),
        Record::Stopped { vm } => info(format!("{} no longer runs where it was", vm.name)),
        Record::Migrating { vm, from, to, purpose } => info(format!(
            "{} is migrating from {} to {}, for {purpose}: {}",
            vm.name,
            name(from),
            name(to),
            reason(manager.cluster().host(*from), *purpose)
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
        Record::Sleeping(host) => info(format!(
            "{} is told to sleep: it is empty, and the others have room to spare",
            name(host)
        )),
        Record::Forgotten(host) => info(format!("{} is forgotten", name(host))),
        Record::Asleep(host) => info(format!("{} is off", name(host))),
        Record::Waking(host) => {
            let Host { roster, marks, .. } = manager.cluster().host(*host);
            let cause = match roster.vms().next() {
                Some(vm) => format!("{} needs the room", vm.name),
                None if marks.held_awake || marks.drilling => "an operator asked".into(),
                None => "for spare capacity, or to replace a host that costs more".into(),
            };
            info(format!("{} is being woken: {cause}", name(host)))
        }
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

pub(crate) fn note(manager: &Manager, now: Time, record: &Record, store: &mut Store) {
    manager.changes(record).for_each(|change| store.stage(change));
    let Some((level, text)) = sentence(manager, record) else { return };
    match level {
        Level::ERROR => tracing::error!("{text}"),
        Level::WARN => tracing::warn!("{text}"),
        _ => tracing::info!("{text}"),
    }
    let (vm, hosts) = record.subjects();
    let hosts = hosts
        .into_iter()
        .flatten()
        .map(|host| VmId::named(&manager.cluster().host(host).spec.name));
    store.log(Decision {
        time_ms: now.0,
        subjects: vm.map(|vm| vm.id).into_iter().chain(hosts).map(|id| id.0).collect(),
        text,
    });
}
