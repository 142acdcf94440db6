use std::sync::Arc;
use std::time::Duration;

use ebb_agent::Hypervisor;
use ebb_agent::simulated::{Replay, SimulatedHost};
use ebb_clock::{Clock, Hands};
use ebb_core::agent::{Command, HostEvent};
use ebb_core::message::{Outcome, Peer};
use ebb_core::{Mbps, Mhz, Mib, Resources, Sample, Time, Vm, VmId};
use ebb_sim::trace::TraceVm;
use ebb_sim::{Fleet, Trace};
use tokio_test::{assert_pending, assert_ready_eq, task};

/// One VM whose RAM takes 10 s to send, and that uses 100 and then 200 MHz.
fn host() -> (SimulatedHost, Arc<Hands>, VmId) {
    let memory = Mib(50_000.0 / Mib(1.0).megabits());
    let vm = Vm {
        label: None,
        id: VmId(0),
        name: "web".into(),
        cores: 1,
        cpu: Mhz(1000.0),
        memory,
        real: None,
    };
    let samples = [100.0, 200.0].map(|cpu| Resources::new(cpu, 0.0, 0.0));
    let trace =
        Trace::new("test", Duration::from_secs(300), vec![TraceVm::recorded(vm, 0, &samples)]);
    let (replay, (clock, hands)) =
        (Replay::new(Arc::new(trace)), Clock::manual(Duration::from_secs(1)));
    let (spec, vm) = (Fleet::of_default_servers(1).hosts()[0].clone(), replay.live(VmId(0)));
    (SimulatedHost::new(spec, replay, clock, vec![vm.clone()], None), hands, vm.id)
}

#[track_caller]
fn expect_at(host: &mut SimulatedHost, hands: &Hands, seconds: u64, event: HostEvent) {
    let mut next = task::spawn(host.next_event());
    hands.advance_to(Time(seconds * 1000 - 1000));
    assert_pending!(next.poll());
    hands.advance_to(Time(seconds * 1000));
    assert!(next.is_woken());
    assert_ready_eq!(next.poll(), event);
}

fn migrate(vm: VmId) -> Command {
    Command::Migrate { vm, target: Peer { name: "other".into(), network: Mbps(10_000.0) } }
}

#[test]
fn a_sample_comes_only_when_its_step_has_ended_and_the_trace_repeats() {
    let (mut host, hands, vm) = host();
    for (seconds, cpu) in [(300, 100.0), (600, 200.0), (900, 100.0)] {
        let sample = Sample { vm, demand: Resources::new(cpu, 0.0, 0.0) };
        expect_at(&mut host, &hands, seconds, HostEvent::Sampled(vec![sample]));
    }
}

#[test]
fn a_vm_runs_on_its_source_until_its_ram_is_sent() {
    let (mut host, hands, vm) = host();
    host.submit(migrate(vm));
    assert_eq!(host.running().len(), 1);
    expect_at(&mut host, &hands, 10, HostEvent::Migrated { vm, outcome: Outcome::Moved });
    assert_eq!(host.running(), []);
}

#[test]
fn stopping_a_vm_first_aborts_its_migration() {
    let (mut host, _, vm) = host();
    host.submit(migrate(vm));
    host.submit(Command::Stop(vm));
    assert_ready_eq!(
        task::spawn(host.next_event()).poll(),
        HostEvent::Migrated { vm, outcome: Outcome::Failed }
    );
    assert_ready_eq!(task::spawn(host.next_event()).poll(), HostEvent::Stopped(vm));
}
