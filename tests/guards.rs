//! The guards that let an operator trust Ebb, each against a fault that other consolidators have had.

mod common;

use std::time::Duration;

use common::*;
use ebb_core::manager::{
    Action, Awake, Halt, HostState, Order, OrderError, Record, Stays, VmState,
};
use ebb_core::policy::Registry;
use ebb_core::{Affinity, Duty, Group, HostId, Mode, Refusal, Resources, Rules, Time, VmId};
use ebb_sim::trace::TraceVm;
use ebb_sim::world::Power;
use ebb_sim::{Cluster, EventKind, Link, Run, Scenario, Settings, Trace};

const POLICIES: [&str; 3] = ["ebb", "ecocloud", "pabfd"];
const NO_SPARE: &str = "spare_hosts = 0";

/// A cluster with the limits on, as a real one has them. VM n starts on host n, round and round.
struct Setup {
    trace: Trace,
    hosts: usize,
    limits: &'static str,
    rules: Rules,
    policy: &'static str,
}

impl Setup {
    fn new(trace: Trace, hosts: usize) -> Self {
        Self { trace, hosts, limits: NO_SPARE, rules: Rules::default(), policy: "ebb" }
    }

    /// A day in which the VMs would all fit on one host.
    fn idle(vms: usize, hosts: usize) -> Self {
        Self::new(trace(vms, 288, 500.0, |_, _| cpu(7000.0 / vms as f64)), hosts)
    }

    /// 12 VMs that need one host, and from the second hour on, three.
    fn surging(hosts: usize) -> Self {
        Self::new(
            trace(12, 96, 500.0, |_, step| cpu(if step < 24 { 500.0 } else { 2000.0 })),
            hosts,
        )
    }

    fn guarded(self, mode: Mode) -> Self {
        Self { rules: Rules { mode, guard_simulated: true, ..self.rules }, ..self }
    }

    fn with_group(mut self, affinity: Affinity, vms: &[u64]) -> Self {
        self.rules.groups.push(Group { affinity, vms: vms.iter().copied().map(VmId).collect() });
        self
    }

    fn run(&self, test: impl FnOnce(&mut Cluster)) -> Run {
        let (fleet, policy) =
            (fleet(self.hosts, self.limits), Registry::default().choose(self.policy).unwrap());
        let scenario = Scenario::new(
            &self.trace,
            &fleet,
            &policy,
            Settings { limits: Some(true), ..with_events() },
        )
        .unwrap();
        let mut cluster = Cluster::with_rules(scenario, self.rules.clone()).unwrap();
        test(&mut cluster);
        cluster.finish().unwrap()
    }
}

fn until(cluster: &mut Cluster, hour: f64) {
    cluster.run_until(hours(hour)).unwrap();
}

#[track_caller]
fn order(cluster: &mut Cluster, order: Order) {
    cluster.order(order).unwrap().unwrap();
}

fn host_of(cluster: &Cluster, vm: u64) -> HostId {
    cluster.world().host_of(VmId(vm)).unwrap()
}

fn asleep(cluster: &Cluster) -> Vec<HostId> {
    cluster.manager().cluster().sleeping().map(|host| host.id).collect()
}

/// The time, VM, source and destination of each migration that began.
fn moves(run: &Run) -> Vec<(Time, VmId, HostId, HostId)> {
    run.events
        .iter()
        .filter_map(|event| {
            if let EventKind::MigrateBegin { vm, from } = event.kind {
                Some((event.time, vm, from, event.host))
            } else {
                None
            }
        })
        .collect()
}

fn await_migration(cluster: &mut Cluster) -> (VmId, HostId, HostId) {
    loop {
        let found = cluster.manager().vms().find_map(|(vm, state)| {
            if let VmState::Migrating { from, to } = state { Some((vm.id, from, to)) } else { None }
        });
        match found {
            Some(found) => return found,
            None => assert!(cluster.now() < hours(20.0), "nothing migrates"),
        }
        cluster.run_until(cluster.now() + Duration::from_secs(1)).unwrap();
    }
}

#[test]
fn flat_load_never_sends_a_vm_back_where_it_came_from_and_then_stops_moving() {
    for policy in POLICIES {
        let run = Setup {
            policy,
            ..Setup::new(trace(60, 288, 300.0, |vm, _| cpu(200.0 + 30.0 * vm as f64)), 20)
        }
        .run(|_| {});
        let moves = moves(&run);
        let returns = |&(time, vm, from, _): &(Time, _, _, _)| {
            moves.iter().any(|&(later, other, _, to)| {
                (other, to) == (vm, from)
                    && later > time
                    && later < time + Duration::from_secs(1800)
            })
        };
        assert!(
            !moves.is_empty()
                && !moves.iter().any(returns)
                && moves.last().unwrap().0 < hours(12.0),
            "{policy}"
        );
    }
}

#[test]
fn no_drain_starts_if_one_vm_has_nowhere_to_go() {
    for policy in ["ebb", "pabfd"] {
        let setup = Setup { policy, ..Setup::idle(6, 2) };
        assert_eq!(setup.run(|_| {}).results.sleeps, 1);
        assert_eq!(moves(&setup.with_group(Affinity::Apart, &[0, 1]).run(|_| {})), []);
    }
}

#[test]
fn the_daily_cap_holds_across_restarts() {
    let restless = Setup {
        limits: "migrations_per_day = 10",
        policy: "pabfd",
        ..Setup::new(
            trace(40, 576, 100.0, |vm, step| cpu(((vm * 7919 + step * step * 131) % 2400) as f64)),
            20,
        )
    };
    let run = restless.run(|cluster| {
        for hour in 1..24 {
            until(cluster, f64::from(hour));
            cluster.restart_manager(true).unwrap();
        }
        assert_eq!(
            cluster.manager().halt(ebb_core::message::Purpose::Relief, 1),
            Some(Halt::DailyCap)
        );
    });
    assert_eq!(
        (
            moves(&run).iter().filter(|(time, ..)| *time < hours(24.0)).count(),
            run.results.migrations
        ),
        (10, 20)
    );
}

#[test]
fn a_move_never_overloads_its_destination() {
    for policy in POLICIES {
        let run =
            Setup { policy, ..Setup::new(trace(5, 72, 100.0, |_, _| cpu(2350.0)), 2) }.run(|_| {});
        assert_eq!(run.results.overload_pct, 0.0, "{policy}");
    }
}

#[test]
fn fifty_arrivals_at_once_never_take_more_ram_than_exists_even_though_all_are_idle() {
    let vms = (0..50).map(|number| {
        TraceVm::recorded(vm(number, 3000.0), 1, &[Resources::new(1.0, 1.0, 0.0); 3])
    });
    for (limits, placed) in [(NO_SPARE, 6), ("memory_overcommit = 1.5", 10)] {
        let run =
            Setup { limits, ..Setup::new(Trace::new("test", STEP, vms.clone().collect()), 2) }
                .run(|_| {});
        assert_eq!(run.waiting.len(), 50 - placed);
    }
}

#[test]
fn a_host_whose_sampler_freezes_raises_an_alert_and_neither_accepts_nor_sleeps() {
    // The frozen host is the empty one, which would otherwise sleep, and be the first to be used.
    let frozen = HostId(12);
    let run = Setup::surging(13).run(|cluster| {
        cluster.freeze_sampler(frozen);
        order(cluster, Order::Hold(frozen));
        until(cluster, 0.5);
        order(cluster, Order::Release(frozen));
        assert!(cluster.records().contains(&Record::Stale(frozen)));
        assert_eq!(cluster.manager().why_awake(frozen), Some(Awake::Unresponsive));
    });
    assert!(run.results.wakes > 0 && run.events.iter().all(|event| event.host != frozen));
}

#[test]
fn replicas_that_leave_different_hosts_at_once_never_land_together() {
    for policy in POLICIES {
        Setup { policy, ..Setup::idle(12, 6) }.with_group(Affinity::Apart, &[0, 1, 2]).run(
            |cluster| {
                [0, 1].into_iter().for_each(|host| order(cluster, Order::Drain(HostId(host))));
                for second in (0..6 * 3600).step_by(5) {
                    cluster.run_until(Time(second * 1000)).unwrap();
                    let [a, b, c] = [0, 1, 2].map(|vm| host_of(cluster, vm));
                    assert!(a != b && b != c && a != c, "{policy}");
                }
                assert!(
                    [0, 1].iter().all(|&host| cluster.world().residents(HostId(host)).is_empty()),
                    "{policy}"
                );
            },
        );
    }
}

#[test]
fn a_group_that_is_kept_together_moves_as_one_and_is_joined_by_its_late_member() {
    let vms = (0..9).map(|number| {
        TraceVm::recorded(vm(number, 500.0), if number == 8 { 36 } else { 0 }, &[cpu(600.0); 72])
    });
    for policy in POLICIES {
        Setup { policy, ..Setup::new(Trace::new("test", STEP, vms.clone().collect()), 4) }
            .with_group(Affinity::Together, &[1, 5, 8])
            .run(|cluster| {
                order(cluster, Order::Drain(HostId(1)));
                until(cluster, 4.0);
                let homes = [1, 5, 8].map(|vm| host_of(cluster, vm));
                assert!(homes[0] != HostId(1) && homes == [homes[0]; 3], "{policy}: {homes:?}");
            });
    }
}

#[test]
fn a_pinned_vm_keeps_its_host_awake_with_no_futile_drain_until_it_is_unpinned() {
    for policy in POLICIES {
        let run = Setup { policy, ..Setup::idle(8, 2) }.run(|cluster| {
            [0, 1].into_iter().for_each(|vm| order(cluster, Order::Pin(VmId(vm))));
            until(cluster, 6.0);
            assert_eq!(
                cluster.manager().why_awake(HostId(1)),
                Some(Awake::Anchored("vm-1".into(), Stays::Pinned))
            );
            order(cluster, Order::Unpin(VmId(1)));
        });
        assert!(moves(&run)[0].0 >= hours(6.0) && run.results.sleeps == 1, "{policy}");
    }
}

#[test]
fn a_pair_that_failed_is_left_alone_for_longer_each_time() {
    let run = Setup::idle(2, 2).run(|cluster| {
        order(cluster, Order::Drain(HostId(0)));
        for _ in 0..4 {
            let (vm, ..) = await_migration(cluster);
            cluster.abort_migration(vm).unwrap();
            assert_eq!(
                (host_of(cluster, 0), cluster.world().power(HostId(0))),
                (HostId(0), Power::Awake)
            );
        }
    });
    let pauses: Vec<u64> =
        moves(&run).windows(2).map(|pair| pair[1].0.since(pair[0].0).as_secs() / 3600).collect();
    assert_eq!(pauses, [1, 2, 4, 8]);
}

#[test]
fn the_vms_of_a_host_that_is_cut_off_for_an_hour_are_never_started_elsewhere() {
    let run = Setup::idle(8, 4).run(|cluster| {
        cluster.set_link(HostId(0), Link::Down).unwrap();
        until(cluster, 0.5);
        cluster.restart_manager(true).unwrap();
        until(cluster, 1.0);
        assert_eq!(cluster.manager().vm(VmId(0)).unwrap().1, VmState::Running(HostId(0)));
        assert_eq!(cluster.manager().cluster().host(HostId(0)).state, HostState::Unreachable);
        cluster.set_link(HostId(0), Link::Up).unwrap();
    });
    assert!(run.events.iter().all(|event| event.time == Time::ZERO
        || !matches!(event.kind, EventKind::Start { .. } | EventKind::Stop { .. })));
}

#[test]
fn a_host_that_hangs_in_its_boot_is_quarantined_and_another_is_woken() {
    let given_up_at = |limits| {
        let mut time = Time::ZERO;
        Setup { limits, ..Setup::surging(6) }.run(|cluster| {
            until(cluster, 1.9);
            let first = asleep(cluster)[0];
            cluster.break_boot(first);
            while !cluster.records().contains(&Record::WakeFailed(first))
                && cluster.now() < hours(5.0)
            {
                cluster.run_until(cluster.now() + STEP).unwrap();
            }
            time = cluster.now();
            until(cluster, 6.0);
            assert!(cluster.manager().cluster().host(first).marks.quarantined);
            assert!((0..6).all(|host| cluster.world().cpu_utilisation(HostId(host)) <= 1.0));
        });
        time
    };
    assert!(
        given_up_at(NO_SPARE) < hours(2.5)
            && given_up_at("spare_hosts = 0\npower_timeout = '1h'") > hours(3.0)
    );
}

#[test]
fn only_a_host_that_has_passed_a_drill_is_ever_put_to_sleep() {
    let run = Setup::idle(2, 4).guarded(Mode::Full).run(|cluster| {
        until(cluster, 2.0);
        assert_eq!(cluster.manager().why_awake(HostId(3)), Some(Awake::NotDrilled));
        assert_eq!(
            cluster.order(Order::Drill(HostId(0))).unwrap(),
            Err(OrderError::MustStayAwake(Awake::HasVms))
        );
        cluster.break_boot(HostId(2));
        [2, 3].into_iter().for_each(|host| order(cluster, Order::Drill(HostId(host))));
        until(cluster, 4.0);
        assert_eq!(asleep(cluster), [HostId(3)]);
        assert!(!cluster.manager().cluster().host(HostId(2)).marks.drilled);
    });
    assert_eq!((run.results.sleeps, run.results.migrations), (3, 0));
}

#[test]
fn after_a_restart_the_store_tells_a_sleeping_host_from_a_dead_one() {
    Setup::idle(2, 3).run(|cluster| {
        cluster.set_link(HostId(0), Link::Down).unwrap();
        until(cluster, 1.0);
        let told: Vec<bool> =
            cluster.manager().stored().hosts.values().map(|host| host.told_to_sleep).collect();
        assert_eq!(told, [false, false, true]);
    });
}

#[test]
fn hosts_with_a_role_stay_awake_and_a_witness_is_never_given_a_vm() {
    for duty in [Duty::Manager, Duty::Storage, Duty::Quorum, Duty::Witness] {
        let mut setup = Setup::surging(13);
        setup.rules.duties.insert("h-13".into(), vec![duty]);
        let run = setup.run(|cluster| {
            assert_eq!(cluster.manager().why_awake(HostId(12)), Some(Awake::Duty(duty)))
        });
        let on_it = || run.events.iter().filter(|event| event.host == HostId(12));
        assert!(on_it().all(|event| event.kind != EventKind::Sleep));
        assert_eq!(on_it().count() == 0, duty == Duty::Witness, "{duty}");
    }
}

#[test]
fn a_host_with_too_few_cores_is_never_a_target() {
    Setup::idle(2, 2).run(|cluster| {
        let wide = ebb_core::Vm { cores: 5, ..vm(9, 1.0) };
        assert_eq!(cluster.manager().cluster().host(HostId(0)).fit(&wide), Err(Refusal::Cores));
    });
}

#[test]
fn after_any_sleep_the_awake_hosts_can_still_lose_one() {
    let run = Setup { limits: "", ..Setup::idle(8, 6) }.run(|_| {});
    assert_eq!(run.timeline.awake_hosts.iter().min(), Some(&2));
}

#[test]
fn when_every_host_overloads_at_once_the_caps_hold_and_nearly_empty_hosts_relieve_them() {
    // Hosts 0 to 9 fill up. The other 30 run one small, pinned VM each, so none sleeps.
    let demand = |vm: usize, step| {
        cpu(if vm % 40 >= 10 {
            10.0
        } else if step < 3 {
            1500.0
        } else {
            2500.0
        })
    };
    for policy in POLICIES {
        Setup { policy, ..Setup::new(trace(200, 24, 1500.0, demand), 40) }.run(|cluster| {
            order(cluster, Order::Pause);
            until(cluster, 0.3);
            order(cluster, Order::Resume);
            (10..40).for_each(|vm| order(cluster, Order::Pin(VmId(vm))));
            // The world fails the run if a cap is broken.
            until(cluster, 0.75);
            assert!(
                (0..40).all(|host| cluster.world().cpu_utilisation(HostId(host)) <= 1.0),
                "{policy}"
            );
        });
    }
}

#[test]
fn a_cordon_cancels_the_moves_that_were_accepted_but_have_not_begun() {
    let (mut target, mut cordoned_at) = (HostId(0), Time::ZERO);
    let run = Setup::idle(12, 2).run(|cluster| {
        (_, _, target) = await_migration(cluster);
        order(cluster, Order::Cordon(target));
        cordoned_at = cluster.now();
        assert_eq!(cluster.manager().why_awake(target), Some(Awake::Cordoned));
    });
    assert!(
        moves(&run).len() == 2
            && moves(&run).iter().all(|&(time, _, _, to)| to == target && time < cordoned_at)
    );
}

#[test]
fn observe_mode_only_recommends_and_migrate_mode_never_sleeps() {
    for policy in POLICIES {
        let observed = Setup { policy, ..Setup::idle(8, 4) }.guarded(Mode::Observe);
        let run = observed.run(|cluster| {
            until(cluster, 12.0);
            assert_eq!(cluster.order(Order::Drain(HostId(0))).unwrap(), Err(OrderError::Observing));
            let advice = cluster.manager().recommendations().next().unwrap().clone();
            order(cluster, Order::Approve(advice.id));
            assert_eq!(
                cluster.order(Order::Approve(advice.id)).unwrap(),
                Err(OrderError::NoSuchRecommendation)
            );
        });
        assert!(
            run.results.sleeps == 0
                && !moves(&run).is_empty()
                && moves(&run).iter().all(|(time, ..)| (hours(12.0)..hours(12.1)).contains(time)),
            "{policy}"
        );
    }
    let run = Setup::idle(2, 3).guarded(Mode::Migrate).run(|cluster| {
        order(cluster, Order::Drill(HostId(2)));
        until(cluster, 12.0);
        assert_eq!(asleep(cluster), []);
        let id = cluster
            .manager()
            .recommendations()
            .find(|advice| advice.action == Action::Sleep)
            .unwrap()
            .id;
        order(cluster, Order::Approve(id));
        assert_eq!(asleep(cluster), [HostId(2)]);
    });
    assert_eq!(run.results.migrations, 1);
}

#[test]
fn a_pause_stops_everything_and_a_closed_window_stops_all_but_relief() {
    let paused = Setup::idle(8, 9).run(|cluster| order(cluster, Order::Pause));
    assert_eq!((paused.results.migrations, paused.results.sleeps), (0, 0));
    let closed = Setup::idle(8, 9).run(|cluster| cluster.set_window_open(false));
    assert_eq!((closed.results.migrations, closed.results.sleeps), (0, 0));
    let relieved = Setup::surging(6).run(|cluster| {
        until(cluster, 1.9);
        cluster.set_window_open(false);
    });
    assert!(relieved.results.wakes >= 2);
}

#[test]
fn a_held_host_is_woken_and_stays_awake_until_it_is_released() {
    for (limits, woken_by) in [(NO_SPARE, 1.01), ("spare_hosts = 0\nmin_asleep = '3h'", 3.2)] {
        let run = Setup { limits, ..Setup::idle(1, 2) }.run(|cluster| {
            until(cluster, 1.0);
            order(cluster, Order::Hold(HostId(1)));
            until(cluster, 10.0);
            assert_eq!(cluster.manager().why_awake(HostId(1)), Some(Awake::Held));
            order(cluster, Order::Release(HostId(1)));
        });
        let wake = run.events.iter().find(|event| event.kind == EventKind::Wake).unwrap().time;
        assert!(
            hours(woken_by - 0.2) <= wake && wake <= hours(woken_by) && run.results.sleeps == 2
        );
    }
}

#[test]
fn when_many_hosts_go_silent_at_once_none_is_put_to_sleep() {
    let sleeps_within_an_hour = |silent: u32| {
        let run = Setup::idle(6, 12).run(|cluster| {
            (0..silent).for_each(|host| cluster.set_link(HostId(host), Link::Down).unwrap())
        });
        let is_sleep = |event: &&ebb_sim::Event| event.kind == EventKind::Sleep;
        let first = run.events.iter().find(is_sleep).expect("a long outage is lived with");
        first.time < hours(1.0)
    };
    assert_eq!([1, 3].map(sleeps_within_an_hour), [true, false]);
}

#[test]
fn a_retired_host_is_forgotten_with_its_vms_until_it_comes_back() {
    Setup { policy: "none", ..Setup::idle(3, 3) }.run(|cluster| {
        let counts = |cluster: &Cluster| {
            let stored = cluster.manager().stored();
            (stored.hosts.len(), stored.vms.len())
        };
        assert_eq!(cluster.order(Order::Forget(HostId(0))).unwrap(), Err(OrderError::StillNeeded));
        cluster.set_link(HostId(0), Link::Down).unwrap();
        cluster.order(Order::Forget(HostId(0))).unwrap().unwrap();
        assert_eq!(counts(cluster), (2, 2));
        cluster.set_link(HostId(0), Link::Up).unwrap();
        assert_eq!(counts(cluster), (3, 3));
    });
}
