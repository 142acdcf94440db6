//! Whole clusters in virtual time. The fixture checks the invariants at every event.

mod common;

use std::collections::BTreeMap;
use std::time::Duration;

use common::*;
use ebb_core::manager::VmState;
use ebb_core::policy::Registry;
use ebb_core::{HostId, Refusal, Resources, Time, VmId};
use ebb_sim::trace::TraceVm;
use ebb_sim::{Event, EventKind, Fleet, Generator, Link, Run, Settings, Trace};

fn final_hosts(run: &Run) -> u32 {
    *run.timeline.awake_hosts.last().unwrap()
}

fn times(run: &Run, wanted: impl Fn(&EventKind) -> bool) -> Vec<Time> {
    run.events.iter().filter(|event| wanted(&event.kind)).map(|event| event.time).collect()
}

#[test]
fn hundreds_of_agents_gather_their_vms_and_follow_the_day() {
    let (trace, fleet) = (
        Generator { vms: 3600, ..Generator::default() }.generate(),
        Fleet::of_default_servers(300),
    );
    let (run, baseline) = (
        replay(&trace, &fleet, "ecocloud", Settings::default()),
        replay(&trace, &fleet, "none", Settings::default()),
    );
    let (night, afternoon) = (run.timeline.awake_hosts[3 * 12], run.timeline.awake_hosts[15 * 12]);
    assert!(
        night < 130 && afternoon > night + 30,
        "{night} hosts at night, {afternoon} in the afternoon"
    );
    assert!(
        run.results.floor_kwh < run.results.energy_kwh
            && run.results.energy_kwh < 0.8 * baseline.results.energy_kwh
    );
    assert_eq!(
        (baseline.results.migrations, baseline.results.sleeps, baseline.results.mean_awake_hosts),
        (0, 0, 300.0)
    );
}

#[test]
fn whichever_resource_is_scarcest_decides_how_many_hosts_stay_awake() {
    let hosts = |memory, demand: Resources| {
        final_hosts(&replay(
            &trace(120, 144, memory, |_, _| demand),
            &fleet(60, ""),
            "ecocloud",
            Settings::default(),
        ))
    };
    assert!(hosts(100.0, cpu(100.0)) <= 3);
    // Each VM takes an eighth of a host, so 7 fit under T_a = 0.9, and 4 reach T_l = 0.5.
    for (memory, demand) in
        [(100.0, cpu(1250.0)), (1250.0, cpu(100.0)), (100.0, Resources::new(100.0, 0.0, 125.0))]
    {
        let awake = hosts(memory, demand);
        assert!((18..=30).contains(&awake), "{awake} hosts for {demand:?} and {memory} MiB");
    }
}

#[test]
fn a_rise_in_bandwidth_alone_wakes_hosts() {
    let rising = trace(40, 72, 100.0, |_, step| {
        Resources::new(100.0, 0.0, if step < 36 { 10.0 } else { 100.0 })
    });
    let run = replay(&rising, &fleet(10, ""), "ecocloud", Settings::default());
    assert_eq!(run.timeline.awake_hosts[35], 1);
    assert!(final_hosts(&run) >= 5, "4,000 Mbit/s needs five hosts under T_h");
}

#[test]
fn no_policy_sees_a_sample_before_its_step_ends() {
    let changed_from = 30;
    let noisy = |vm: usize, step: usize| cpu(((vm * 7919 + step * 104_729) % 1500) as f64);
    let changed =
        trace(
            150,
            60,
            300.0,
            |vm, step| if step < changed_from { noisy(vm, step) } else { cpu(2400.0) },
        );
    let step_ends = changed.time_of(changed_from + 1);
    for definition in Registry::default()
        .definitions()
        .iter()
        .filter(|definition| !["none", "emls"].contains(&definition.name))
    {
        let [one, other] = [&trace(150, 60, 300.0, noisy), &changed]
            .map(|trace| replay(trace, &fleet(60, ""), definition.name, with_events()).events);
        let before = |events: &[Event]| {
            events.iter().copied().take_while(|event| event.time < step_ends).collect::<Vec<_>>()
        };
        assert!(before(&one).len() > 200, "{} did too little to tell", definition.name);
        assert_eq!(before(&one), before(&other), "{}", definition.name);
        assert_ne!(one, other, "{}", definition.name);
    }
}

#[test]
fn a_vm_that_fits_nowhere_waits_with_the_reason_and_the_oldest_goes_first() {
    let life = |number, first, steps| {
        TraceVm::recorded(vm(number, 6000.0), first, &vec![cpu(1000.0); steps])
    };
    let trace = Trace::new("test", STEP, vec![life(0, 0, 4), life(1, 1, 9), life(2, 4, 6)]);
    for policy in ["none", "ecocloud"] {
        let run = with_cluster(&trace, &fleet(1, ""), policy, with_events(), |mut cluster| {
            cluster.run_until(trace.time_of(2)).unwrap();
            assert_eq!(
                cluster.manager().vm(VmId(1)).unwrap().1,
                VmState::Waiting(Some(Refusal::Memory))
            );
            cluster.finish().unwrap()
        });
        assert_eq!(
            times(&run, |kind| *kind == EventKind::Start { vm: VmId(1) }),
            [trace.time_of(4)]
        );
        assert_eq!(run.waiting, [("vm-2".into(), "no available host has enough free RAM".into())]);
        assert_within(run.results.unserved_pct, 100.0 * 9.0 / 19.0, 1e-9);
    }
}

#[test]
fn a_burst_of_arrivals_wakes_only_the_hosts_it_needs_and_starts_after_the_boot() {
    let first = TraceVm::recorded(vm(0, 100.0), 0, &[cpu(2000.0); 12]);
    let burst = (1..=8).map(|number| TraceVm::recorded(vm(number, 100.0), 6, &[cpu(2000.0); 6]));
    let trace = Trace::new("test", STEP, [first].into_iter().chain(burst).collect());
    let run = replay(&trace, &fleet(20, ""), "ecocloud", with_events());
    assert!((2..=3).contains(&run.results.wakes), "{} wakes", run.results.wakes);
    let starts = times(&run, |kind| matches!(kind, EventKind::Start { .. }));
    assert_eq!((starts.len(), starts[8]), (9, trace.time_of(6) + Duration::from_secs(120)));
}

#[test]
fn every_limit_binds_when_limits_are_on() {
    let wave = trace(100, 96, 400.0, |vm, step| {
        cpu(if (step / 4 + vm / 80) % 2 == 0 { 200.0 } else { 1500.0 })
    });
    let run = |limits: &str| {
        replay(
            &wave,
            &fleet(40, limits),
            "ecocloud:grace=0s",
            Settings { limits: Some(true), ..with_events() },
        )
    };
    // The most migrations at once in all and on one host, and the shortest time awake.
    let extremes = |run: Run| {
        let (mut on_host, mut woken) = (BTreeMap::<HostId, i32>::new(), BTreeMap::new());
        let (mut total_max, mut host_max, mut awake_min) = (0, 0, Duration::MAX);
        for Event { time, kind, host } in run.events {
            match kind {
                EventKind::MigrateBegin { from, .. } => {
                    [host, from].into_iter().for_each(|end| *on_host.entry(end).or_default() += 1)
                }
                EventKind::MigrateEnd { from, .. } => {
                    [host, from].into_iter().for_each(|end| *on_host.entry(end).or_default() -= 1)
                }
                EventKind::Ready => _ = woken.insert(host, time),
                EventKind::Sleep => {
                    awake_min = woken
                        .get(&host)
                        .map_or(awake_min, |&ready| awake_min.min(time.since(ready)))
                }
                _ => {}
            }
            total_max = total_max.max(on_host.values().sum::<i32>() / 2);
            host_max = on_host.values().copied().fold(host_max, i32::max);
        }
        (total_max, host_max, awake_min)
    };
    let (total, per_host, awake) = extremes(run(""));
    assert!((total, per_host) == (4, 2) && awake >= Duration::from_secs(1800));
    let (total, per_host, awake) = extremes(run(
        "migrations_total = 9\nmigrations_per_host = 3\nmin_awake = \"1min\"\nvm_rest = \"0s\"",
    ));
    assert!((total, per_host) == (9, 3) && awake < Duration::from_secs(1800));
    assert!(
        run("vm_rest = \"8h\"").results.migrations < run("vm_rest = \"0s\"").results.migrations
    );
}

#[test]
fn spare_hosts_and_memory_overcommit_change_how_many_stay_awake() {
    let idle = trace(16, 144, 1000.0, |_, _| cpu(10.0));
    let hosts = |limits| {
        final_hosts(&replay(
            &idle,
            &fleet(16, limits),
            "ecocloud:tl=0.85",
            Settings { limits: Some(true), ..Settings::default() },
        ))
    };
    assert_eq!(
        ["spare_hosts = 0", "spare_hosts = 3", "spare_hosts = 0\nmemory_overcommit = 2"].map(hosts),
        [2, 5, 1]
    );
}

#[test]
fn a_silent_agent_does_not_stall_the_others_and_is_never_put_to_sleep() {
    let idle = trace(30, 72, 100.0, |_, _| cpu(600.0));
    let run = with_cluster(&idle, &fleet(30, ""), "ecocloud", with_events(), |mut cluster| {
        cluster.set_link(HostId(7), Link::Silent).unwrap();
        cluster.finish().unwrap()
    });
    assert!(final_hosts(&run) <= 5);
    assert_eq!(
        run.events.iter().filter(|event| event.host == HostId(7)).count(),
        1,
        "only its VM's start"
    );
}

#[test]
fn the_messages_of_a_decision_do_not_grow_with_the_cluster() {
    let messages_per_arrival = |hosts: usize| {
        let residents =
            (0..hosts * 3).map(|number| TraceVm::recorded(vm(number, 100.0), 0, &[cpu(2000.0); 2]));
        let arrivals = (0..50)
            .map(|number| TraceVm::recorded(vm(hosts * 3 + number, 100.0), 1, &[cpu(100.0)]));
        let trace = Trace::new("test", STEP, residents.chain(arrivals).collect());
        with_cluster(&trace, &fleet(hosts, ""), "ecocloud", Settings::default(), |mut cluster| {
            cluster.run_until(trace.end()).unwrap();
            (cluster.messages() - 2 * hosts as u64) / 50
        })
    };
    let [small, large] = [200, 3000].map(messages_per_arrival);
    assert!(large <= small + 1 && large <= 2 * 100 + 4, "{small} and {large}");
}
