//! The manager's state, as the public API shows it.

use ebb_core::manager::{Host, HostState, Manager, VmState};
use ebb_core::{HostId, Marks, Time, Vm, VmId};
use ebb_proto::v1;
use tonic::Status;

use crate::driver::Driver;

const WARNINGS_MAX: usize = 200;

pub(crate) fn status(driver: &Driver, now: Time) -> v1::Status {
    let manager = &driver.manager;
    let hosts = || manager.cluster().members();
    let count =
        |states: &[HostState]| hosts().filter(|host| states.contains(&host.state)).count() as u32;
    v1::Status {
        policy: driver.policy.clone(),
        epoch: manager.config().epoch.0,
        clock_ms: now.0,
        clock_speed: driver.clock.speed(),
        hosts: hosts().count() as u32,
        hosts_awake: count(&[HostState::Awake]),
        hosts_booting: count(&[HostState::Booting]),
        hosts_asleep: count(&[HostState::Asleep, HostState::PoweringOff]),
        hosts_unreachable: count(&[HostState::Unreachable]),
        vms: manager.vms().len() as u32,
        vms_waiting: manager.vms().filter(|(_, state)| matches!(state, VmState::Waiting(_))).count()
            as u32,
        mode: manager.mode().to_string(),
        paused: manager.is_paused(),
        warnings: warnings(driver),
        beyond_fleet: manager.cluster().is_beyond_capacity(),
        migrations_in_flight: manager.migrations_in_flight() as u32,
        modelled_watts: hosts()
            .filter_map(Host::modelled_power)
            .fold(0.0, |sum, watts| sum + watts.0),
    }
}

pub(crate) fn not_found(kind: &str, name: &str) -> Status {
    Status::not_found(format!(
        "there is no {kind} named `{:.255}`, so nothing was done",
        name.escape_debug().to_string()
    ))
}

/// What needs an operator's attention.
pub(crate) fn warnings(driver: &Driver) -> Vec<String> {
    let (manager, hosts) = (&driver.manager, || driver.manager.cluster().members());
    let ailments = hosts().filter_map(|host| match host.state {
        _ if host.marks.quarantined => {
            Some(format!("{} is quarantined: it failed to sleep or to wake", host.spec.name))
        }
        HostState::Unreachable => Some(format!("{} is unreachable", host.spec.name)),
        HostState::Awake if host.stale => {
            Some(format!("{} has stopped sending samples", host.spec.name))
        }
        _ => None,
    });
    let absent_hosts = driver
        .site
        .switches
        .keys()
        .filter(|name| manager.find(name).is_none())
        .map(|name| format!("the file names the host `{name}`, which has never joined"));
    let absent_vms = driver
        .site
        .grouped_vms
        .iter()
        .filter(|name| manager.vm(VmId::named(name)).is_none())
        .map(|name| format!("a group names the VM `{name}`, which no host runs"));
    let siteless = hosts().filter(|host| {
        !driver.site.rules.sites.is_empty() && manager.cluster().site(host.site).is_none()
    });
    let siteless =
        siteless.map(|host| format!("{} is at none of the file's sites", host.spec.name));
    let budget = manager.farms().statement();
    let overrun = (budget.overrun > 0.0)
        .then(|| format!("ordinary work has spent {:.2} past the cost cap", budget.overrun));
    let overspent = overrun
        .into_iter()
        .chain(budget.deadline_missed.then(|| "the tenants' deadline has been missed".into()));
    let is_unheld = |host: &Host| manager.mode_for(host.id) != manager.mode();
    let unheld = (driver.site.store.is_some() && hosts().any(is_unheld)).then(|| {
        "simulated hosts migrate and sleep whatever the mode; see `guard_simulated`".into()
    });
    let expiring = driver.connections.values().filter_map(|link| link.holder.as_ref()?.warning());
    ailments
        .chain(absent_hosts)
        .chain(absent_vms)
        .chain(siteless)
        .chain(overspent)
        .chain(expiring)
        .chain(unheld)
        .take(WARNINGS_MAX)
        .collect()
}

pub(crate) fn marks(host: &Host) -> Vec<String> {
    let Marks { cordoned, draining, held_awake, drilling, drilled, quarantined } = host.marks;
    let marks = [
        (cordoned, "cordoned"),
        (draining, "draining"),
        (held_awake, "held"),
        (drilling, "drilling"),
        (drilled, "drilled"),
        (quarantined, "quarantined"),
        (host.stale, "stale"),
    ];
    let set = marks.into_iter().filter(|(is_set, _)| *is_set).map(|(_, name)| name.into());
    host.duties.iter().map(ToString::to_string).chain(set).collect()
}

pub(crate) fn host(driver: &Driver, host: &Host) -> v1::HostInfo {
    let from_bmc =
        driver.metered.get(&*host.spec.name).copied().flatten().map(|watts| (watts.0, "bmc"));
    let from_rapl = host
        .condition
        .package_power
        .filter(|_| host.state == HostState::Awake)
        .map(|watts| (watts.0, "rapl"));
    let (metered_watts, meter) = from_bmc.or(from_rapl).unzip();
    // A host that is off keeps its last overhead, which is what it will have when it is woken.
    let [cpu_pct, memory_pct, network_pct] = host
        .utilisation()
        .0
        .map(|share| if host.state == HostState::Asleep { 0.0 } else { share * 100.0 });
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
        metered_watts,
        meter: meter.unwrap_or_default().into(),
        default_curve: host.spec.real.as_ref().is_some_and(|real| real.default_curve),
        marks: marks(host),
        simulated: host.spec.real.is_none(),
        rack: host.spec.location.rack.as_ref().map(ToString::to_string).unwrap_or_default(),
        site: host.spec.location.site.as_ref().map(ToString::to_string).unwrap_or_default(),
        cache_score: host.roster.held().mix.score,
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
        tenant: vm.tenure().map(|tenure| tenure.tenant.to_string()).unwrap_or_default(),
        class: vm.class().to_string(),
        cache_score: vm.score().get(),
        job: vm.job().map(|job| job.name.to_string()).unwrap_or_default(),
        cpu_demand_mhz: entry.map_or(vm.cpu, |entry| entry.guest.demand.cpu).0,
    }
}
