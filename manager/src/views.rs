//! The manager's state, as the public API shows it.

use ebb_core::manager::{Host, HostState, Manager, VmState};
use ebb_core::{HostId, Time, Vm};
use ebb_proto::v1;

use crate::driver::Driver;

pub(crate) fn status(driver: &Driver, now: Time) -> v1::Status {
    let manager = &driver.manager;
    let hosts = manager.cluster().hosts();
    let count = |states: &[HostState]| {
        hosts.iter().filter(|host| states.contains(&host.state)).count() as u32
    };
    v1::Status {
        policy: driver.policy.clone(),
        epoch: manager.config().epoch.0,
        clock_ms: now.0,
        clock_speed: driver.clock.speed(),
        hosts: hosts.len() as u32,
        hosts_awake: count(&[HostState::Awake]),
        hosts_booting: count(&[HostState::Booting]),
        hosts_asleep: count(&[HostState::Asleep, HostState::PoweringOff]),
        hosts_unreachable: count(&[HostState::Unreachable]),
        vms: manager.vms().len() as u32,
        vms_waiting: manager.vms().filter(|(_, state)| matches!(state, VmState::Waiting(_))).count()
            as u32,
        beyond_fleet: manager.cluster().is_beyond_capacity(),
        migrations_in_flight: manager.migrations_in_flight() as u32,
        modelled_watts: hosts
            .iter()
            .filter_map(Host::modelled_power)
            .fold(0.0, |sum, watts| sum + watts.0),
    }
}

pub(crate) fn host(host: &Host) -> v1::HostInfo {
    let [cpu_pct, memory_pct, network_pct] = host.utilisation().0.map(|share| share * 100.0);
    v1::HostInfo {
        name: host.spec.name.to_string(),
        state: host.state.to_string(),
        vms: host.roster.running().count() as u32,
        cores: host.spec.cores,
        memory_mib: host.spec.memory.0,
        cpu_pct,
        memory_pct,
        network_pct,
        modelled_watts: host.modelled_power().unwrap_or_default().0,
    }
}

/// With no state, the VM has stopped.
pub(crate) fn vm(manager: &Manager, vm: &Vm, state: Option<VmState>) -> v1::VmInfo {
    let cluster = manager.cluster();
    let (label, host, target, reason) = match state {
        None => ("stopped", None, None, None),
        Some(VmState::Waiting(reason)) => ("waiting", None, None, reason),
        Some(VmState::Starting(host)) => ("starting", Some(host), None, None),
        Some(VmState::Running(host)) if cluster.host(host).state == HostState::Unreachable => {
            ("unreachable", Some(host), None, None)
        }
        Some(VmState::Running(host)) => ("running", Some(host), None, None),
        Some(VmState::Migrating { from, to }) => ("migrating", Some(from), Some(to), None),
    };
    let name = |host: Option<HostId>| {
        host.map(|host| cluster.host(host).spec.name.to_string()).unwrap_or_default()
    };
    let entry = host.and_then(|host| cluster.host(host).roster.get(vm.id));
    v1::VmInfo {
        name: vm.name.to_string(),
        state: label.into(),
        host: name(host),
        target: name(target),
        reason: reason.map(|reason| reason.to_string()).unwrap_or_default(),
        cores: vm.cores,
        cpu_mhz: vm.cpu.0,
        memory_mib: vm.memory.0,
        cpu_demand_mhz: entry.map_or(vm.cpu, |entry| entry.guest.demand.cpu).0,
    }
}
