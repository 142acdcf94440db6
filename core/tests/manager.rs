//! The manager alone, with its agents' words written out.

use std::sync::Arc;
use std::time::Duration;

use ebb_core::manager::{Config, Effect, Manager, VmState};
use ebb_core::message::{Bid, Expected, Snapshot, Step, ToAgent, ToManager};
use ebb_core::policy::Registry;
use ebb_core::{
    Epoch, Guest, HostId, HostSpec, Limits, Mbps, Mhz, Mib, OpId, PowerCurve, Time, Vm, VmId, Watts,
};

const NOW: Time = Time::ZERO;

/// Its hosts are named by their ids, and have not connected.
fn manager(hosts: u32) -> Manager {
    let config = Config {
        epoch: Epoch(2),
        seed: 1,
        limits: Limits::default(),
        admission: false,
        review_period: Duration::from_secs(300),
        reply_timeout: Config::REPLY_TIMEOUT,
        explain: false,
        invitations_per_second: Some(1),
    };
    let policy = Registry::default().choose("ebb").unwrap().build();
    let mut manager = Manager::new(NOW, config, Default::default(), policy);
    for id in 0..hosts {
        let spec = HostSpec {
            name: id.to_string().into(),
            cores: 4,
            core_mhz: Mhz(1000.0),
            memory: Mib(1000.0),
            network: Mbps(1000.0),
            power: PowerCurve::new(&[100.0, 200.0]).unwrap(),
            sleep_power: Watts(0.0),
            boot: Duration::ZERO,
            location: Default::default(),
            real: None,
        };
        manager.register(NOW, Arc::new(spec));
    }
    manager
}

fn vm(id: u64, memory: f64) -> Arc<Vm> {
    Arc::new(Vm { id: VmId(id), ..Vm::new(&format!("vm-{id}"), 1, Mhz(100.0), Mib(memory)) })
}

fn join(manager: &mut Manager, host: u32, guests: Vec<Guest>, expected: Vec<Expected>) {
    let snapshot = Snapshot { guests, expected, ..Snapshot::default() };
    manager.handle_message(NOW, HostId(host), ToManager::Hello(Box::new(snapshot)));
}

#[test]
fn a_burst_wakes_no_host_while_awake_ones_have_room() {
    let mut manager = manager(110);
    for host in 0..100 {
        join(&mut manager, host, vec![Guest::new(vm(1000 + u64::from(host), 100.0))], Vec::new());
    }
    (100..110).for_each(|host| manager.handle_powered_off(NOW, HostId(host)));
    for id in 0..90 {
        manager.place(NOW, vm(id, 800.0), None).unwrap();
        while let Some(effect) = manager.poll_effect() {
            match effect {
                Effect::Broadcast { to, message: ToAgent::Invite { op, .. } } => {
                    let bid = || ToManager::Bid { op, bid: Some(Bid::default()) };
                    to.into_iter().for_each(|host| manager.handle_message(NOW, host, bid()));
                }
                Effect::Send { to, message: ToAgent::Reserve { op, .. } } => manager
                    .handle_message(NOW, to, ToManager::Ack { op, step: Step::Reserved, ok: true }),
                _ => {}
            }
        }
        let state = manager.vm(VmId(id)).unwrap().1;
        assert!(matches!(state, VmState::Starting(host) if host.0 < 100), "{id}: {state:?}");
    }
}

#[test]
fn a_new_manager_wakes_no_host_until_the_awake_ones_have_had_time_to_connect() {
    let mut manager = manager(2);
    manager.restore(NOW, Default::default());
    manager.handle_powered_off(NOW, HostId(1));
    manager.place(NOW, vm(1, 100.0), None).unwrap();
    let woken_at = loop {
        let now = manager.next_deadline();
        manager.handle_timeout(now);
        if manager.vm(VmId(1)).unwrap().1 == VmState::Starting(HostId(1)) {
            break now;
        }
    };
    assert_eq!(woken_at, Time(3000));
}

#[test]
fn a_migration_that_an_earlier_manager_prepared_is_dropped_once_its_vm_has_gone_elsewhere() {
    let (mut manager, guest) = (manager(3), Guest::new(vm(1, 100.0)));
    let op = OpId { epoch: Epoch(1), sequence: 1 };
    join(&mut manager, 0, Vec::new(), Vec::new());
    join(&mut manager, 1, vec![guest.clone()], Vec::new());
    join(&mut manager, 2, Vec::new(), vec![Expected { op, guest, source: "0".into() }]);

    let is_release = |effect| matches!(effect, Effect::Send { to: HostId(2), message: ToAgent::Release { op: released } } if released == op);
    assert!(std::iter::from_fn(|| manager.poll_effect()).any(is_release));
    assert_eq!(manager.vm(VmId(1)).unwrap().1, VmState::Running(HostId(1)));
    assert!(manager.cluster().host(HostId(2)).roster.is_empty());
}
