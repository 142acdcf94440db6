//! Jobs in the harness: gangs, the queue, admission, racks and the slowdown model.

mod common;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use common::*;
use ebb_core::Class::{self, Concurrent, Discrete, Intense, Ordinary};
use ebb_core::manager::VmState;
use ebb_core::policy::Registry;
use ebb_core::{CacheScore, HostId, Label, Name, Refusal, Time, Vm};
use ebb_sim::trace::{Seat, TraceJob, TraceVm};
use ebb_sim::world::Ledger;
use ebb_sim::{Event, EventKind, Fleet, Link, Run, Scenario, Settings, Trace};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const POLICIES: [&str; 6] =
    ["ebb", "ecocloud", "eamdobp", "pabfd:admission=on", "mwfd:admission=on", "none:admission=on"];

fn racked(hosts: usize, per_rack: usize) -> Fleet {
    let text = format!("{}per_rack = {per_rack}", fleet_text(hosts, "spare_hosts = 0"));
    Fleet::parse(&text, Path::new("fleet.toml")).unwrap()
}

/// When and where each VM of the job at this position started.
fn starts(run: &Run, job: usize) -> Vec<(Time, HostId)> {
    let of_job = |event: &&Event| matches!(event.kind, EventKind::Start { vm } if Seat::of(vm).unwrap().job == job);
    run.events.iter().filter(of_job).map(|event| (event.time, event.host)).collect()
}

#[test]
fn neighbours_slow_a_job_only_while_they_run() {
    let trace = log([job(0, 1000, 1, Concurrent, 15), job(0, 100, 3, Ordinary, 15)]);
    let results = replay(&trace, &fleet(1, ""), "none", Settings::default()).results.jobs;
    // The three are slowed by 15 x 15 / 9000, and until they end the one by 1.075.
    let shared = 100.0 * 1.025;
    let run_time = shared + 1000.0 - shared / 1.075;
    assert_within(results.makespan_s, run_time, 1e-5);
    assert_within(results.hpc_slowdown.unwrap(), run_time / 1000.0, 1e-5);
    assert_within(results.throughput_per_h, 2.0 * 3600.0 / run_time, 1e-5);
}

#[test]
fn distance_slows_a_gang_and_its_best_placement_counts_as_alone() {
    let trace = log([job(0, 1000, 16, Intense, 30)]);
    let results = replay(&trace, &racked(4, 2), "eamdobp", Settings::default()).results.jobs;
    assert_within(results.makespan_s, 1250.0, 1e-6);
    assert_within(results.hpc_slowdown.unwrap(), 1.0, 1e-6);
    // Spread over four hosts and two racks, where one host would do.
    let trace = log([job(0, 1000, 4, Intense, 30)]);
    let spread = replay(&trace, &racked(4, 2), "none", Settings::default()).results.jobs;
    assert_within(spread.hpc_slowdown.unwrap(), 1.25, 1e-6);
}

#[test]
fn a_discrete_gang_keeps_the_pace_of_its_slowest_vm_and_a_concurrent_one_does_not() {
    for (class, stops) in [(Discrete, 1), (Concurrent, 2)] {
        let trace = log([job(0, 9000, 1, Ordinary, 30), job(0, 1000, 3, class, 10)]);
        let run = replay(&trace, &fleet(2, ""), "none", with_events());
        let ends = run.events.iter().filter(
            |event| matches!(event.kind, EventKind::Stop { vm } if Seat::of(vm).unwrap().job == 1),
        );
        assert_eq!(ends.map(|event| event.time).collect::<BTreeSet<_>>().len(), stops, "{class}");
    }
}

#[test]
fn pue_and_utilisation_are_means_over_awake_hosts() {
    let results =
        replay(&log([job(0, 600, 2, Ordinary, 0)]), &fleet(2, ""), "none", Settings::default())
            .results;
    // Both hosts draw 125 W for two steps, and 100 W in the step in which the job ends.
    let pue = |watts: f64| (10.0 + watts / 3.2 + watts) / watts;
    assert_within(results.pue, (2.0 * pue(125.0) + pue(100.0)) / 3.0, 1e-9);
    assert_within(results.cpu_util_pct, 25.0 * 2.0 / 3.0, 1e-9);
}

#[test]
fn a_large_gang_is_not_starved_by_a_stream_of_small_jobs() {
    for policy in POLICIES {
        let small = (0..300).map(|index| job(index * 100, 500, 1, Ordinary, 0));
        let trace = log(small.chain([job(1050, 100, 16, Ordinary, 0)]));
        let position = trace.jobs().iter().position(|job| job.size == 16).unwrap();
        let run = replay(&trace, &fleet(4, ""), policy, with_events());
        let gang = starts(&run, position);
        // The last small job before it ends at 1,500 s, or a boot later, and its own hosts may boot.
        assert!(
            gang.len() == 16
                && gang.iter().all(|&(time, _)| time == gang[0].0)
                && gang[0].0 < Time(1_800_000),
            "{policy}: {gang:?}"
        );
        assert_eq!(run.results.jobs.jobs_finished, 301, "{policy}");
    }
}

#[test]
fn a_job_too_large_for_the_fleet_under_its_rules_is_rejected_and_holds_up_nobody() {
    let trace = log([job(0, 100, 5, Discrete, 30), job(1, 100, 1, Ordinary, 0)]);
    for (policy, rejected) in [("ebb", 1), ("pabfd", 0)] {
        let results = replay(&trace, &fleet(4, ""), policy, Settings::default()).results.jobs;
        assert_eq!(
            (results.jobs_rejected, results.jobs_finished, results.max_wait_s),
            (rejected, 2 - rejected, 0.0)
        );
    }
}

#[test]
fn a_gang_that_lasting_vms_leave_no_room_for_holds_up_nobody() {
    let trace = trace(4, 24, 1000.0, |_, _| cpu(2500.0)).with_jobs(
        log([job(10, 100, 6, Ordinary, 0), job(20, 100, 2, Ordinary, 0)]).jobs().to_vec(),
    );
    let run = replay(&trace, &fleet(2, ""), "none", with_events());
    let first = |job| {
        run.events.iter().find(|event| matches!(event.kind, EventKind::Start { vm } if Seat::of(vm).is_some_and(|seat| seat.job == job))).unwrap().time
    };
    assert_eq!(first(1), Time(20_000));
    assert!(
        run.waiting.len() == 6 && run.waiting[0].1 == Refusal::Gang.to_string(),
        "{:?}",
        run.waiting
    );
}

#[test]
fn ebb_and_eamdobp_keep_a_gang_in_one_rack_where_pabfd_does_not() {
    // The first job takes part of the first rack, so that fleet order would straddle two.
    let trace = log([job(3600, 9000, 6, Discrete, 0), job(7200, 1000, 14, Discrete, 0)]);
    let racks = |policy| {
        let run = replay(&trace, &racked(12, 4), policy, with_events());
        starts(&run, 1).into_iter().map(|(_, host)| host.0 / 4).collect::<BTreeSet<_>>().len()
    };
    assert_eq!(["ebb", "eamdobp"].map(racks), [1, 1]);
    assert!(racks("pabfd") > 1);
}

#[test]
fn applications_that_slow_each_other_are_kept_apart_from_their_third_sample() {
    let of = |name: &str, job: TraceJob| TraceJob { application: Name::new(name).ok(), ..job };
    let second_wait = |first_run_s| {
        let pair = |at| {
            [
                of("a", job(at, first_run_s, 1, Ordinary, 30)),
                of("b", job(at, first_run_s, 1, Ordinary, 30)),
            ]
        };
        let run = replay(
            &log(pair(10).into_iter().chain(pair(5000))),
            &fleet(1, ""),
            "none:admission=on",
            with_events(),
        );
        starts(&run, 3)[0].0.since(Time(5_000_000)).as_secs()
    };
    assert_eq!((second_wait(600), second_wait(900)), (0, 901));
}

#[test]
fn a_start_that_fails_takes_back_the_whole_gang_and_tries_elsewhere() {
    for policy in POLICIES {
        let trace = log([job(10, 1000, 12, Ordinary, 0)]);
        let run = with_cluster(&trace, &fleet(4, ""), policy, with_events(), |mut cluster| {
            (0..3).for_each(|host| cluster.fail_starts(HostId(host), host == 1));
            cluster.run_until(Time(10_500)).unwrap();
            let is_waiting =
                cluster.manager().vms().all(|(_, state)| matches!(state, VmState::Waiting(_)));
            let running: usize =
                (0..4).map(|host| cluster.world().residents(HostId(host)).len()).sum();
            assert!((is_waiting && running == 0) || running == 12, "{policy}");
            cluster.finish().unwrap()
        });
        assert_eq!(run.results.jobs.jobs_finished, 1, "{policy}");
        assert!(policy != "none:admission=on" || starts(&run, 0).len() > 12);
    }
}

fn labelled(number: usize, class: Class, score: u32) -> TraceVm {
    let label =
        Label { class, score: CacheScore::new(score).unwrap(), ..Label::default() }.shared();
    TraceVm::recorded(Vm { label, ..vm(number, 1000.0) }, 0, &[cpu(100.0); 12])
}

#[test]
fn vms_that_were_found_breaking_a_rule_are_parted() {
    // The first placement deals them in turn over the two hosts.
    for (class, score) in [(Intense, 0), (Discrete, 30)] {
        let vms =
            vec![labelled(0, class, score), labelled(1, Ordinary, 0), labelled(2, Ordinary, 20)];
        let trace = Trace::new("test", STEP, vms);
        with_cluster(
            &trace,
            &fleet(2, ""),
            "none:admission=on",
            Settings::default(),
            |mut cluster| {
                let hosts = |cluster: &ebb_sim::Cluster| {
                    [0, 2].map(|vm| cluster.world().host_of(ebb_core::VmId(vm)).unwrap().0)
                };
                assert_eq!(hosts(&cluster), [0, 0]);
                cluster.run_until(hours(0.5)).unwrap();
                assert_eq!(hosts(&cluster), if class == Intense { [0, 1] } else { [1, 0] });
            },
        );
    }
}

#[test]
fn the_world_notices_each_broken_rule() {
    let cases = [
        ([(Ordinary, 30, 2), (Ordinary, 1, 1)], "over alpha"),
        ([(Discrete, 20, 2), (Ordinary, 1, 1)], "over beta"),
        ([(Intense, 0, 2), (Ordinary, 0, 1)], "dedicated host is shared"),
        ([(Ordinary, 0, 2), (Ordinary, 0, 2)], "half a gang"),
    ];
    for (jobs, broken) in cases {
        let (trace, fleet) =
            (log(jobs.map(|(class, score, size)| job(0, 100, size, class, score))), fleet(1, ""));
        let policy = Registry::default().choose("ebb").unwrap();
        let scenario = Scenario::new(&trace, &fleet, &policy, Settings::default()).unwrap();
        let mut world = Ledger::new(scenario, scenario.limits());
        let mut start = |job, member| {
            world.apply(Event {
                time: Time::ZERO,
                kind: EventKind::Start { vm: Seat { job, member }.id() },
                host: HostId(0),
            })
        };
        start(0, 0).and(start(0, 1)).unwrap();
        let error = start(1, 0).and(world.check_gangs()).unwrap_err();
        assert!(error.broken.contains(broken), "{error}");
    }
}

fn any_job() -> impl Strategy<Value = TraceJob> {
    let class = prop::sample::select(vec![
        Intense, Discrete, Discrete, Concurrent, Concurrent, Ordinary, Ordinary,
    ]);
    (0..20_000u64, 10..9000u64, 1..9u32, class, 0..=30u32, 0.05..1.0).prop_map(
        |(submit, work, size, class, score, busy)| {
            let job = job(submit, work, size, class, score);
            TraceJob {
                demand: cpu(2500.0 * busy),
                vm_type: ebb_sim::trace::VmType {
                    memory_mib: ebb_core::Mib(2000.0),
                    ..job.vm_type
                },
                ..job
            }
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    /// The world checks alpha, beta, dedicated hosts and whole gangs at every event.
    #[test]
    fn no_order_of_arrivals_migrations_and_faults_breaks_a_rule_or_loses_a_job(
        jobs in prop::collection::vec(any_job(), 20..60),
        policy in prop::sample::select(&POLICIES[..]),
        faults in prop::collection::vec((1..1500u64, 0..12u32, 0..6u8), 0..30),
        seed in 0..100u64,
    ) {
        let (trace, count) = (log(jobs.clone()), jobs.len());
        let run = with_cluster(&trace, &racked(12, 4), policy, Settings { seed, ..Settings::default() }, |mut cluster| {
            for (pause, host, fault) in faults {
                cluster.run_until(cluster.now() + Duration::from_secs(pause))?;
                let migrating = cluster.manager().vms().find(|(_, state)| matches!(state, VmState::Migrating { .. })).map(|(vm, _)| Arc::clone(vm));
                match fault {
                    0 => cluster.set_link(HostId(host), Link::Down)?,
                    1 => cluster.set_link(HostId(host), Link::Up)?,
                    2 => cluster.fail_starts(HostId(host), true),
                    3 => cluster.restart_manager(true)?,
                    _ => migrating.map_or(Ok(()), |vm| cluster.abort_migration(vm.id))?,
                }
            }
            for host in (0..12).map(HostId) {
                cluster.fail_starts(host, false);
                cluster.set_link(host, Link::Up)?;
            }
            cluster.finish()
        });
        prop_assert_eq!(run?.results.jobs.jobs_finished, count);
    }
}
