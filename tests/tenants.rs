//! Farms, lending and caps: alone, in the harness, and on a live manager.

mod common;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use common::*;
use ebb_core::tenancy::{Cap, Claim, Decision, Farms, Statement, Tenancy, Tenant};
use ebb_core::{Class, Name, NameId, Time};
use ebb_sim::experiment::cost_cap::{self, Arrival};
use ebb_sim::trace::TraceJob;
use ebb_sim::{Fleet, Settings};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const HOUR: Duration = Duration::from_secs(3600);

fn last_finish_h(statement: &Statement) -> f64 {
    statement.tenants.iter().map(|tenant| tenant.account.last_finish_s).fold(0.0, f64::max) / 3600.0
}

#[test]
fn the_published_cap_leaves_581_slots_and_stretches_a_saturated_load() {
    let terms = cost_cap::terms(true, Some(Cap::Cost(321.1)));
    let mut farms = Farms::new(Time::ZERO, terms.clone());
    for job in 0..20_000 {
        farms
            .submit(
                Time::ZERO,
                NameId(job),
                &Claim {
                    tenant: &terms.tenants[2].name,
                    slots: 1,
                    preemptible: true,
                    duration: Some(HOUR),
                },
            )
            .unwrap();
    }
    assert_eq!(farms.allot(Time::ZERO).len(), 581);

    let jobs: Vec<_> = (0..600 * 24 * 10 / 3)
        .map(|job| Arrival {
            time: Time::ZERO,
            tenant: [0, 1, 1, 2, 2, 2][job % 6],
            work: 3 * HOUR,
        })
        .collect();
    let (free, capped) =
        (cost_cap::replay(&cost_cap::terms(true, None), &jobs), cost_cap::replay(&terms, &jobs));
    assert_within(free.period_spent_max, 331.2, 1e-9);
    assert_within(last_finish_h(&capped) / last_finish_h(&free), 1.0315, 0.01);
}

fn small_terms(cap: Option<Cap>) -> Tenancy {
    let tenants = [("a", 4), ("b", 3), ("c", 2)]
        .map(|(name, slots)| Tenant { name: Name::new(name).unwrap(), slots })
        .into();
    Tenancy { tenants, price: 1.0, period: 6 * HOUR, cap, ..Tenancy::default() }
}

#[test]
fn a_time_cap_takes_only_the_slots_that_its_deadline_needs() {
    let jobs = [Arrival { time: Time::ZERO, tenant: 0, work: HOUR }; 12];
    let run = |deadline| cost_cap::replay(&small_terms(Some(Cap::Time(hours(deadline)))), &jobs);
    // Twelve hours of work over seven, less the longest job, is two slots.
    assert_eq!(
        [7.0, 1.5].map(|deadline| (last_finish_h(&run(deadline)), run(deadline).deadline_missed)),
        [(6.0, false), (2.0, true)]
    );
}

#[test]
fn a_job_that_was_evicted_three_times_waits_for_its_own_farm() {
    let job = |at: f64, tenant, work: u32| Arrival { time: hours(at), tenant, work: work * HOUR };
    let terms = Tenancy {
        tenants: small_terms(None)
            .tenants
            .into_iter()
            .take(2)
            .map(|tenant| Tenant { slots: 1, ..tenant })
            .collect(),
        ..small_terms(None)
    };
    let owners = [2.0, 5.0, 8.0, 11.0].map(|at| job(at, 1, 1));
    let account =
        cost_cap::replay(&terms, &[&[job(0.0, 0, 20), job(0.0, 0, 5)], &owners[..]].concat())
            .tenants
            .swap_remove(0)
            .account;
    assert_eq!(
        (
            account.evictions,
            account.lost_slot_hours,
            account.borrowed_slot_hours,
            account.last_finish_s
        ),
        (3, 6.0, 6.0, 25.0 * 3600.0)
    );
}

#[derive(Clone, Debug)]
struct Work {
    submit: Time,
    tenant: usize,
    slots: u32,
    preemptible: bool,
    /// What it really takes, and what its owner said.
    length: Duration,
    estimate: Option<Duration>,
}

fn any_work() -> impl Strategy<Value = Work> {
    let minutes = || (1..300u64).prop_map(|minutes| Duration::from_secs(minutes * 60));
    (
        0..40_000_000u64,
        0..3usize,
        1..3u32,
        prop::bool::weighted(0.8),
        minutes(),
        prop::option::of(minutes()),
    )
        .prop_map(|(submit, tenant, slots, preemptible, length, estimate)| Work {
            submit: Time(submit),
            tenant,
            slots,
            preemptible,
            length,
            estimate,
        })
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    /// The test keeps its own books, from the decisions alone.
    #[test]
    fn caps_hold_owners_come_first_and_every_job_finishes_once(
        mut jobs in prop::collection::vec(any_work(), 1..60),
        cap in prop::option::of(13.0..50.0),
        all_preemptible: bool,
    ) {
        jobs.iter_mut().for_each(|job| job.preemptible |= all_preemptible);
        let terms = small_terms(cap.map(Cap::Cost));
        let (mut farms, mut now) = (Farms::new(Time::ZERO, terms.clone()), Time::ZERO);
        let mut left: Vec<Duration> = jobs.iter().map(|job| job.length).collect();
        let (mut ends, mut finished, mut spent) = (BTreeMap::<usize, Time>::new(), vec![0; jobs.len()], BTreeMap::<u64, f64>::new());
        let mut coming: BTreeMap<usize, Time> = jobs.iter().map(|job| job.submit).enumerate().collect();
        while let Some(next) = ends.values().chain(coming.values()).copied().chain(farms.next_deadline()).min() {
            let next = next.min(now.next_beat(terms.period, Duration::ZERO));
            prop_assert!(next < hours(2000.0), "it never ends");
            let spent = spent.entry(now.0 / hours(6.0).0).or_default();
            *spent += ends.keys().map(|&job| f64::from(jobs[job].slots)).sum::<f64>() * next.since(now).as_secs_f64() / 3600.0;
            prop_assert!(next == now || !ends.keys().any(|&job| jobs[job].preemptible) || cap.is_none_or(|cap| *spent <= cap + 1e-6), "{spent} at {next}");
            now = next;
            for (job, _) in ends.extract_if(.., |_, end| *end == now).collect::<Vec<_>>() {
                finished[job] += usize::from(farms.finish(now, NameId(job as u64)));
            }
            for (index, _) in coming.extract_if(.., |_, submit| *submit == now).collect::<Vec<_>>() {
                let Work { tenant, slots, preemptible, estimate: duration, .. } = jobs[index];
                farms.submit(now, NameId(index as u64), &Claim { tenant: &terms.tenants[tenant].name, slots, preemptible, duration }).unwrap();
            }
            for (NameId(job), decision) in farms.allot(now) {
                let (job, end) = (job as usize, ends.remove(&(job as usize)));
                prop_assert!(finished[job] == 0 && end.is_none() == (decision == Decision::Start) && (end.is_none() || jobs[job].preemptible));
                match decision {
                    Decision::Start => _ = ends.insert(job, now + left[job]),
                    Decision::Pause => left[job] = end.unwrap().since(now),
                    Decision::Evict => left[job] = jobs[job].length,
                }
            }
            prop_assert!(ends.keys().map(|&job| jobs[job].slots).sum::<u32>() <= terms.slots());
            for (index, tenant) in terms.tenants.iter().enumerate().filter(|_| cap.is_none()) {
                let own = |job: &usize| jobs[*job].tenant == index;
                let at_home = |job: &usize| farms.progress(NameId(*job as u64)).unwrap().held.iter().filter(|(farm, _)| farm == tenant.name.as_str()).map(|(_, slots)| slots).sum::<u32>();
                let waiting = (0..jobs.len()).filter(own).filter(|job| finished[*job] == 0 && !ends.contains_key(job) && !coming.contains_key(job));
                let first = waiting.min_by_key(|&job| (jobs[job].preemptible, jobs[job].submit));
                let held: u32 = ends.keys().copied().filter(own).map(|job| at_home(&job)).sum();
                prop_assert!(first.is_none_or(|job| held + jobs[job].slots > tenant.slots), "an owner waits for its own slots");
            }
        }
        prop_assert_eq!(finished, vec![1; jobs.len()]);
        let overrun: f64 = spent.values().map(|spent| (spent - cap.unwrap_or(f64::MAX)).max(0.0)).sum();
        prop_assert!((farms.statement().overrun - overrun).abs() < 1e-5);
    }
}

const TENANTS: &str = "[[tenants]]\nname = 'cdf'\nslots = 2\ngroups = [1]\n[[tenants]]\nname = 'star'\nslots = 2\ngroups = [2]\n";

#[test]
fn in_the_harness_an_eviction_loses_work_and_a_pause_does_not_even_across_a_restart() {
    let of = |group, job: TraceJob| TraceJob { group: Some(group), ..job };
    let fleet = |budget: &str| {
        Fleet::parse(
            &format!("{}{TENANTS}[budget]\n{budget}", fleet_text(2, "")),
            Path::new("fleet.toml"),
        )
        .unwrap()
    };
    let run = |trace, fleet| {
        with_cluster(&trace, &fleet, "none", Settings::default(), |mut cluster| {
            cluster
                .run_until(Time(2_000_000))
                .and_then(|()| cluster.restart_manager(true))
                .unwrap();
            cluster.finish().unwrap()
        })
    };

    let lent = run(
        log([
            of(2, job(0, 3600, 4, Class::Ordinary, 0)),
            of(1, job(1800, 900, 1, Class::Ordinary, 0)),
        ]),
        fleet(""),
    );
    let star = &lent.tenants.unwrap().tenants[1].account;
    assert_eq!(
        (
            lent.results.jobs.makespan_s,
            lent.results.jobs.max_wait_s,
            star.evictions,
            star.lost_slot_hours
        ),
        (6300.0, 0.0, 1, 2.0)
    );

    let capped = run(
        log([
            of(1, job(0, 7200, 1, Class::Ordinary, 0)),
            of(2, job(600, 7200, 1, Class::Ordinary, 0)),
        ]),
        fleet("slot_price_per_hour = 1\ncost_cap = 1.5\nperiod = '1h'"),
    );
    let statement = capped.tenants.unwrap();
    assert!(
        statement.period_spent_max <= 1.5 + 1e-9
            && statement.tenants[1].account.pauses > 0
            && capped.results.jobs.jobs_finished == 2
    );
    assert_within(
        statement.tenants.iter().map(|tenant| tenant.account.slot_hours).sum(),
        4.0,
        0.01,
    );
}

#[test]
fn a_logs_groups_serve_as_tenants() {
    let record = |number: u32| {
        format!(
            "{number} {} -1 3000 2 -1 -1 -1 -1 -1 1 1 {} -1 -1 -1 -1 -1\n",
            number * 10,
            number % 2 + 1
        )
    };
    let scratch = Scratch::new();
    scratch
        .write("log", (1..=20).map(record).collect::<String>())
        .write("fleet.toml", fleet_text(2, "") + TENANTS);
    for (options, names) in
        [("--tenants groups", ["group-1", "group-2"]), ("--fleet fleet.toml", ["cdf", "star"])]
    {
        let results = scratch.json(&format!("sim --trace log {options}"));
        assert_eq!([0, 1].map(|index| &results["tenancy"]["tenants"][index]["name"]), names);
        assert!(
            results["jobs_finished"] == 20
                && results["tenancy"]["tenants"][0]["jobs_finished"] == 10
        );
    }
    scratch
        .write(
            "fleet.toml",
            fleet_text(2, "") + TENANTS + "[budget]\ncost_cap = 1\ndeadline = '2h'",
        )
        .refuses("sim --trace log --fleet fleet.toml", &["and not both"]);
}

#[test]
fn the_published_case_keeps_its_cap_and_sharing_cuts_stars_wait() {
    let report = Scratch::new().json("experiment cost-cap");
    assert!(
        (300.0..=321.1).contains(&figure(&report, "daily_cost_max"))
            && figure(&report["shared"], "daily_cost_max") > 321.1
    );
    let [fixed, shared] =
        ["static", "shared"].map(|run| figure(&report[run]["tenants"][2], "mean_wait_s"));
    assert!(shared < fixed / 10.0);
}

#[test]
fn a_live_manager_lends_reclaims_and_remembers() {
    let scratch = Scratch::new();
    let configure = |listen: &str| {
        _ = scratch.write("manager.toml", format!("listen = '{listen}'\nstore = 'ebb.db'\n{TENANTS}[budget]\nslot_price_per_hour = 3600"))
    };
    configure("127.0.0.1:0");
    let (manager, address) = Daemon::manager(&scratch, "--config manager.toml");
    configure(&address);
    let _agent =
        Daemon::start(&scratch, "agent.log", &format!("agent --name host --manager {address}"));
    let ask = |command: &str| scratch.json(&format!("{command} --manager {address}"));
    let await_running = |names: &[&str]| {
        eventually(&format!("only {names:?} run"), || {
            let vms = ask("vms")["vms"].take();
            vms.as_array()
                .unwrap()
                .iter()
                .filter(|vm| vm["state"] == "running")
                .map(|vm| vm["name"].as_str().unwrap())
                .eq(names.iter().copied())
                .then_some(())
        })
    };

    ask("place db --tenant star --cores 2");
    assert!(
        ask("place web --tenant star")["reason"].as_str().unwrap().contains("no slots"),
        "ordinary work never borrows"
    );
    ask("place batch --count 2 --tenant star --preemptible");
    await_running(&["batch-1", "batch-2", "db"]);
    assert_eq!(ask("tenants")["tenants"][0]["lent"], 2);
    ask("place owner --tenant cdf");
    await_running(&["db", "owner"]);
    scratch.refuses(
        &format!("place x --tenant atlas --manager {address}"),
        &["no tenant named `atlas`"],
    );

    ask("place marker --tenant cdf");
    let before = ask("tenants")["tenants"][1].take();
    drop(manager);
    let _manager = Daemon::manager(&scratch, "--config manager.toml");
    let after = ask("tenants")["tenants"][1].take();
    assert!(
        after["evictions"] == 1
            && after["jobs_waiting"] == 2
            && figure(&after, "cost") > figure(&before, "cost"),
        "{after}"
    );
    ["owner", "marker", "db"].into_iter().for_each(|vm| _ = ask(&format!("stop {vm}")));
    await_running(&["batch-1", "batch-2", "web"]);
}
