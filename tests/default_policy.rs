//! The promises of the policy `ebb`, on made-up loads that isolate each one.

mod common;

use std::path::Path;
use std::time::Duration;

use common::*;
use ebb_core::random::{self, RngExt};
use ebb_core::{Class, Resources, Time};
use ebb_sim::{EventKind, Fleet, Generator, Run, Settings, Trace};

const DAY: usize = 288;

/// From 0 to 1, and independent for each VM and step.
fn noise(vm: usize, step: usize) -> f64 {
    random::stream((vm * 1_000_003 + step) as u64, "noise").random()
}

fn run(trace: &Trace, fleet: &Fleet, policy: &str, warmup: Time) -> Run {
    replay(
        trace,
        fleet,
        policy,
        Settings { warmup: warmup.since(Time::ZERO), host_loads: true, ..with_events() },
    )
}

fn no_spare(hosts: usize) -> Fleet {
    fleet(hosts, "spare_hosts = 0")
}

#[test]
fn flat_load_settles_to_no_moves_at_all() {
    for (vms, hosts, limits) in
        [(200, 60, "spare_hosts = 0"), (200, 60, ""), (23, 7, ""), (500, 100, "")]
    {
        let flat = trace(vms, 2 * DAY, 200.0, |vm, _| cpu(100.0 + 1400.0 * noise(vm, 0)));
        let results = run(&flat, &fleet(hosts, limits), "ebb", hours(4.0)).results;
        assert_eq!(
            (results.migrations, results.wakes, results.overload_pct),
            (0, 0, 0.0),
            "{vms} VMs"
        );
        let spare = f64::from(limits.is_empty());
        assert!(
            results.mean_awake_hosts <= (flat.peak().cpu.0 / 9000.0).ceil() + spare,
            "{results:?}"
        );
    }
}

#[test]
fn a_host_that_was_woken_for_a_short_job_sleeps_as_soon_as_min_awake_allows() {
    let jobs = log([0, 7200, 14_400].map(|submit_s| job(submit_s, 60, 4, Class::Ordinary, 0)));
    for minutes in [5, 30] {
        let fleet = fleet(2, &format!("spare_hosts = 0\nmin_awake = '{minutes}min'"));
        let events = run(&jobs, &fleet, "ebb", Time::ZERO).events;
        let mut since_wake = events.iter().skip_while(|event| event.kind != EventKind::Ready);
        let ready = since_wake.next().unwrap().time;
        let sleep = since_wake.find(|event| event.kind == EventKind::Sleep).unwrap().time;
        assert_eq!(sleep.since(ready).as_secs() / 60, minutes);
    }
}

#[test]
fn a_sudden_doubling_is_relieved_within_two_samples_plus_boot_and_transfer() {
    for jitter in [0.0, 0.3] {
        let level = |step| if step < 72 { 1.0 } else { 2.0 };
        let doubling = trace(100, 144, 100.0, |vm, step| {
            cpu(level(step)
                * (300.0 + 600.0 * noise(vm, 0))
                * (1.0 + jitter * (noise(vm, step) - 0.5)))
        });
        // Two samples, a boot of 120 s, and 30 s for transfers of 1.7 s that go four at a time.
        let relieved = doubling.time_of(72 + 2) + Duration::from_secs(150);
        let run = run(&doubling, &no_spare(30), "ebb", relieved);
        assert!(
            run.timeline.host_loads[72].iter().any(|&load| load > 1.5),
            "the doubling must overload"
        );
        assert!(
            run.timeline.host_loads[74].iter().all(|&load| load.is_nan() || load <= 1.0),
            "{:?}",
            run.timeline.host_loads[74]
        );
        assert!(run.results.overload_pct <= jitter * 3.0, "{:?}", run.results);
    }
}

#[test]
fn five_hosts_keep_the_budget_with_at_most_one_more_than_the_fewest_that_could() {
    for vms in [10, 16, 24, 30] {
        let demand = |vm, step| 200.0 + 1400.0 * noise(vm, step);
        let keeps_budget = |hosts: &usize| {
            let over = |(host, step)| {
                (host..vms).step_by(*hosts).map(|vm| demand(vm, step)).sum::<f64>() > 10_000.0
            };
            (0..*hosts)
                .flat_map(|host| (0..3 * DAY).map(move |step| (host, step)))
                .filter(|&at| over(at))
                .count()
                * 100
                <= hosts * 3 * DAY
        };
        let fewest = (1..=5).find(keeps_budget).unwrap() as f64;
        let results = run(
            &trace(vms, 3 * DAY, 100.0, |vm, step| cpu(demand(vm, step))),
            &no_spare(5),
            "ebb",
            hours(2.0),
        )
        .results;
        assert!(
            results.overload_pct <= 1.0 && results.mean_awake_hosts <= fewest + 1.0,
            "{vms} VMs, {fewest} hosts could: {results:?}"
        );
    }
}

#[test]
fn the_budget_holds_on_spiky_correlated_and_bandwidth_bound_loads() {
    type Demand = fn(usize, usize) -> Resources;
    let loads: [(&str, Demand); 4] = [
        ("rare spikes", |vm, step| cpu(if noise(vm, step) < 0.03 { 2500.0 } else { 250.0 })),
        ("shared noise", |vm, step| {
            cpu(200.0 + 400.0 * noise(vm, step) + 300.0 * noise(9999, step).powi(2))
        }),
        ("long bursts", |vm, step| {
            cpu(if noise(vm, (step + vm) / 9) < 0.1 { 2000.0 } else { 300.0 })
        }),
        ("bandwidth", |vm, step| Resources::new(50.0, 0.0, 150.0 * noise(vm, step).powi(2))),
    ];
    for (name, load) in loads {
        let workload = trace(400, 2 * DAY, 100.0, load);
        let hosts = [0.3, 1.0, 3.0].map(|risk| {
            let results =
                run(&workload, &no_spare(80), &format!("ebb:risk={risk}%"), hours(2.0)).results;
            assert!(
                results.overload_pct <= 1.25 * risk && results.mean_awake_hosts < 45.0,
                "{name} at {risk}%: {results:?}"
            );
            results.mean_awake_hosts
        });
        assert!(hosts.is_sorted_by(|one, next| one >= next), "{name}: {hosts:?}");
    }
}

#[test]
fn the_budget_holds_with_daily_cycles_and_churn() {
    let generated = Generator { hpc: Default::default(), vms: 1200, hours: 48, seed: 7 }.generate();
    let results = run(&generated, &Fleet::of_default_servers(100), "ebb", hours(2.0)).results;
    assert!(
        results.overload_pct <= 1.0 && results.energy_kwh < 1.15 * results.floor_kwh,
        "{results:?}"
    );
}

#[test]
fn hosts_are_woken_ahead_of_a_rise_that_came_the_day_before() {
    let office = trace(100, 3 * DAY, 100.0, |vm, step| {
        cpu((400.0 + 60.0 * noise(vm, step))
            * if (108..204).contains(&(step % DAY)) { 2.0 } else { 1.0 })
    });
    let timeline = run(&office, &no_spare(20), "ebb", Time::ZERO).timeline;
    let overloaded =
        |step: usize| timeline.host_loads[step].iter().filter(|&&load| load > 1.0).count();
    assert!(overloaded(108) >= 4, "the first rise is a surprise");
    for rise in [DAY + 108, 2 * DAY + 108] {
        assert_eq!((rise..rise + 6).map(overloaded).sum::<usize>(), 0);
        assert!(
            timeline.awake_hosts[rise - 1] >= 9 && timeline.awake_hosts[rise - 24] <= 6,
            "{:?}",
            &timeline.awake_hosts[rise - 24..rise]
        );
    }
}

#[test]
fn no_drain_starts_if_one_vm_has_nowhere_to_go() {
    assert_eq!(
        run(&trace(6, 72, 2000.0, |_, _| cpu(100.0)), &no_spare(2), "ebb", Time::ZERO)
            .results
            .migrations,
        0
    );
    assert_eq!(
        run(&trace(6, 72, 1600.0, |_, _| cpu(100.0)), &no_spare(2), "ebb", Time::ZERO)
            .results
            .migrations,
        3
    );
}

#[test]
fn no_drain_starts_if_it_would_save_nothing() {
    let proportional = fleet_text(4, "spare_hosts = 0").replace("[100, 200]", "[5, 205]");
    let fleet = Fleet::parse(&proportional, Path::new("")).unwrap();
    assert_eq!(
        run(&trace(8, 72, 100.0, |_, _| cpu(500.0)), &fleet, "ebb", Time::ZERO).results.migrations,
        0
    );
}

#[test]
fn efficient_hosts_are_preferred_and_replace_wasteful_ones_over_time() {
    let group = |name, watts| {
        fleet_text(10, "")
            .replace("[limits]", "")
            .replace("\"h\"", name)
            .replace("[100, 200]", watts)
    };
    let text = format!(
        "[limits]\nspare_hosts = 0\n{}{}",
        group("'old'", "[200, 300]"),
        group("'new'", "[80, 160]")
    );
    let fleet = Fleet::parse(&text, Path::new("")).unwrap();
    // With 10 VMs the efficient hosts begin empty, and so go to sleep first.
    for vms in [10, 60] {
        let timeline =
            run(&trace(vms, DAY, 100.0, |_, _| cpu(1100.0)), &fleet, "ebb", Time::ZERO).timeline;
        assert!(
            timeline.host_loads[72..]
                .iter()
                .all(|loads| loads[..10].iter().all(|load| load.is_nan())),
            "{vms} VMs: {:?}",
            timeline.host_loads[72]
        );
    }
}

#[test]
fn load_beyond_the_whole_fleet_is_shared_evenly_and_reported() {
    let swamping = trace(80, DAY, 100.0, |vm, step| {
        cpu(if step < 48 { 300.0 } else { 800.0 + 1600.0 * noise(vm, 0) })
    });
    let run = run(&swamping, &no_spare(10), "ebb", hours(8.0));
    let last = run.timeline.host_loads.last().unwrap();
    let mean = last.iter().sum::<f32>() / 10.0;
    assert!(mean > 1.2 && last.iter().all(|load| (load - mean).abs() < 0.12), "{last:?}");
    assert_eq!((run.results.overload_pct, run.results.beyond_fleet_pct), (100.0, 100.0));
    assert!(run.results.migrations < 20, "VMs must not be shuffled about: {:?}", run.results);

    let scratch = Scratch::new();
    scratch
        .write("fleet.toml", fleet_text(1, ""))
        .write("t.csv", "time,vm,cpu_mhz\n0,a,6000\n0,b,6000\n");
    assert!(
        scratch.run("sim --trace t.csv --fleet fleet.toml", 0).0.contains("beyond the whole fleet")
    );
}

#[test]
fn the_messages_of_a_migration_do_not_grow_with_the_cluster() {
    let messages_per_migration = |hosts| {
        with_cluster(
            &trace(hosts * 2, 12, 100.0, |vm, _| cpu(2000.0 * noise(vm, 0))),
            &no_spare(hosts),
            "ebb",
            Settings::default(),
            |mut cluster| {
                cluster.run_until(hours(1.0)).unwrap();
                cluster.messages() as f64 / cluster.finish().unwrap().results.migrations as f64
            },
        )
    };
    let [small, large] = [400, 4000].map(messages_per_migration);
    assert!(large < 1.2 * small, "{small} and {large}");
}
