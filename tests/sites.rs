//! Sites, their rates and the objectives, and EMLS.

mod common;

use common::*;
use ebb_core::policy::emls::{Bin, Goal, Request, first_fit, pareto, solve};
use ebb_core::random;
use ebb_sim::experiment::emls::{hosts, requests};
use serde_json::Value;

/// A group of hosts at each site, whose table has these further lines.
fn sited(limits: &str, hosts: &str, sites: &[(&str, &str)]) -> String {
    let site = |(name, rates): &(&str, &str)| {
        format!(
            "[[sites]]\nname = '{name}'\n{rates}\n[[hosts]]\nname = '{name}'\nsite = '{name}'\n{hosts}\n"
        )
    };
    format!("[limits]\n{limits}\n{}", sites.iter().map(site).collect::<String>())
}

const SMALL: &str = "count = 6\ncores = 4\ncore_mhz = 2500\nmemory = '10000MiB'\nnetwork = '1Gbit/s'\nwatts = [100, 200]\nsleep_watts = 0\nboot = '120s'";
const SITES: [(&str, &str); 2] = [
    ("coal", "co2_g_per_kwh = 800\nprice_per_kwh = 0.1"),
    ("wind", "co2_g_per_kwh = 20\nprice_per_mwh = 300"),
];

/// Twelve VMs for twelve hours. All but the first arrive after `start` seconds.
fn trace_text(start: u32) -> String {
    let rows = |vm: u32| {
        [if vm == 0 { 0 } else { start }, 43_200]
            .map(|time| {
                format!("{time},vm-{vm:02},{},2500,1000\n", if vm == 0 { 10 } else { 1500 })
            })
            .concat()
    };
    format!(
        "time,vm,cpu_mhz,cpu_size_mhz,memory_size_mib\n{}",
        (0..12).map(rows).collect::<String>()
    )
}

fn sim(scratch: &Scratch, policy: &str) -> Value {
    scratch.json(&format!(
        "sim --trace trace.csv --step 300s --fleet fleet.toml --events events.csv --policy {policy}"
    ))
}

#[test]
fn energy_is_charged_at_each_sites_rates_of_the_hour() {
    let scratch = Scratch::new();
    let sites = [
        ("a", "co2_g_per_kwh = 'a.csv'\nprice_per_mwh = 'a.csv'"),
        ("b", "co2_g_per_kwh = 50\nprice_per_kwh = -0.01"),
    ];
    scratch.write(
        "fleet.toml",
        format!(
            "start = '2020-01-01 01:00'\n{}",
            sited("", &SMALL.replace("count = 6", ""), &sites)
        ),
    );
    scratch.write("trace.csv", "time,vm,cpu\n0,idle,0\n6900,idle,0\n");
    let clean = "Time,g\n2020-01-01 00:00,999\n2020-01-01 01:00,100.5\n2020-01-01 02:30,300\n";
    let saved = "\u{feff}Grid intensity\r\n\r\n;\"g\"\r\n01.01.2020 02:30;300\r\n01.01.2020 02:00;\r\n01.01.2020 01:00;100,5\r\n01.01.2020 00:00;999\r\n";
    for series in [clean, saved] {
        let results = sim(scratch.write("a.csv", series), "none");
        // Each host draws 100 W for two hours.
        let at_a = 0.1 * (1.5 * 0.1005 + 0.5 * 0.3);
        assert_within(figure(&results, "co2_kg"), at_a + 0.2 * 0.05, 1e-9);
        assert_within(figure(&results, "cost"), at_a - 0.2 * 0.01, 1e-9);
    }
    let refuses =
        |phrases: &[&str]| scratch.refuses("sim --trace trace.csv --fleet fleet.toml", phrases);
    scratch.write("a.csv", format!("{clean}2020-01-01 03:00,high\n"));
    refuses(&["a.csv, line 5", "not a number"]);
    for (series, cause) in [
        ("hour,co2\n0,100\n6,500\n12,100\n", "under a minute apart"),
        ("time,co2\n2020-01-01 0O:00,9\n2020-01-01 06:00,1\n", "line 2"),
        ("2020-01-01,1\n2020-01-01,9\n2020-01-02,1\n2020-01-02,9\n", "several places"),
        ("time,EUR/kWh\n2020-01-01,1\n", "another unit"),
    ] {
        scratch.write("a.csv", series);
        refuses(&[cause]);
    }
    scratch.write("a.csv", "01/02/2020,5\n01/03/2020,6\n");
    refuses(&["ambiguous"]);
    scratch.refuses("sim --trace trace.csv --policy ebb:objective=carbon", &["co2_g_per_kwh"]);
}

#[test]
fn each_objective_places_new_vms_at_its_own_best_site() {
    let scratch = Scratch::new();
    scratch
        .write("fleet.toml", sited("spare_hosts = 0", SMALL, &SITES))
        .write("trace.csv", trace_text(7200));
    for policy in ["ebb", "emls"] {
        for (objective, site) in [("carbon", "wind"), ("cost", "coal")] {
            sim(&scratch, &format!("{policy}:objective={objective}"));
            let events = scratch.read("events.csv");
            let starts: Vec<&str> = events
                .lines()
                .filter(|line| line.contains(",start,") && !line.contains("vm-00"))
                .collect();
            assert!(
                starts.len() == 11 && starts.iter().all(|line| line.contains(site)),
                "{policy}, {objective}: {starts:?}"
            );
        }
    }
    assert_eq!(sim(&scratch, "emls:objective=energy+carbon+quality")["migrations"], 0);
}

#[test]
fn vms_leave_their_site_only_if_allowed_and_then_for_the_cleaner_one() {
    let scratch = Scratch::new();
    scratch.write("trace.csv", trace_text(0));
    let crossings = || {
        scratch
            .read("events.csv")
            .lines()
            .filter(|line| {
                line.contains("migrate_end") && line.contains("coal") && line.contains("wind")
            })
            .count()
    };
    scratch.write("fleet.toml", sited("spare_hosts = 0", SMALL, &SITES));
    for policy in ["ecocloud", "pabfd", "eamdobp", "ebb:objective=carbon"] {
        assert!(figure(&sim(&scratch, policy), "migrations") > 0.0 && crossings() == 0, "{policy}");
    }
    let inside = sim(&scratch, "ebb:objective=carbon");
    scratch
        .write("fleet.toml", sited("spare_hosts = 0\nmigrate_between_sites = true", SMALL, &SITES));
    let across = sim(&scratch, "ebb:objective=carbon");
    assert!(
        crossings() >= 5 && figure(&across, "co2_kg") < figure(&inside, "co2_kg") / 3.0,
        "{across}"
    );
}

/// The most that can be placed, and then the least energy, by enumeration.
fn optimum(requests: &[Request], bins: &mut [Bin]) -> (usize, f64) {
    let Some((first, rest)) = requests.split_first() else { return (0, 0.0) };
    let mut best = optimum(rest, bins);
    for host in 0..bins.len() {
        let before = bins[host];
        if first.cpu <= before.free_cpu && first.memory <= before.free_memory {
            bins[host] = Bin {
                free_cpu: before.free_cpu - first.cpu,
                free_memory: before.free_memory - first.memory,
                ..before
            };
            let (placed, energy) = optimum(rest, bins);
            let found = (placed + 1, energy + first.cpu.0 * first.hours * before.rates[0]);
            best = if (found.0, -found.1) > (best.0, -best.1) { found } else { best };
            bins[host] = before;
        }
    }
    best
}

#[test]
fn emls_is_within_a_percent_of_the_optimum_and_overfills_no_host() {
    let stream = &mut random::stream(7, "small instances");
    for instance in 0..300 {
        let (requests, mut bins) =
            (requests(3 + instance % 6, stream), hosts(2 + instance % 4, stream));
        let (ours, (placed, energy)) =
            (solve(&requests, &bins, &[Goal::Energy], 1), optimum(&requests, &mut bins));
        assert!(
            ours.placed == placed && (energy * 0.999_999..=energy * 1.01).contains(&ours.totals[0]),
            "{instance}: {ours:?} against {placed}, {energy}"
        );
        for (host, bin) in bins.iter().enumerate() {
            let here = || requests.iter().zip(&ours.hosts).filter(|(_, at)| **at == Some(host));
            assert!(
                here().map(|(vm, _)| vm.cpu.0).sum::<f64>() <= bin.free_cpu.0
                    && here().map(|(vm, _)| vm.memory.0).sum::<f64>() <= bin.free_memory.0
            );
        }
    }
}

#[test]
fn the_pareto_front_trades_energy_for_quality_and_beats_first_fit() {
    let stream = &mut random::stream(3, "front");
    let (requests, bins) = (requests(30, stream), hosts(80, stream));
    let (front, baseline) =
        (pareto(&requests, &bins, &[Goal::Energy, Goal::Quality], 1), first_fit(&requests, &bins));
    assert!(
        front.solutions.len() > 3 && (1..front.solutions.len() - 1).contains(&front.compromise)
    );
    assert!(
        front.solutions.is_sorted_by(|a, b| a.totals[0] < b.totals[0] && a.totals[3] > b.totals[3])
    );
    assert!(
        front
            .solutions
            .iter()
            .any(|ours| ours.totals[0] < baseline.totals[0] && ours.totals[3] < baseline.totals[3])
    );
}

#[test]
fn the_published_grid_is_never_worse_than_first_fit_and_saves_enough() {
    let scratch = Scratch::new();
    let report = scratch.json("experiment emls --chart front.svg");
    assert!(report["grid"].as_array().unwrap().iter().all(|cell| cell["worse"] == 0));
    assert!(
        figure(&report, "saving_pct") >= 28.6 && scratch.read("front.svg").contains("Pareto front")
    );
}

#[test]
#[ignore = "needs the public carbon series and job logs"]
fn on_real_grids_the_carbon_objective_emits_less_than_the_energy_objective() {
    let rates = ["ger", "gb", "fr"].map(|country| {
        (country, format!("co2_g_per_kwh = '{}'", shared(&format!("data/carbon/{country}_ci.csv"))))
    });
    let hosts = SMALL.replace("count = 6", "count = 140");
    let scratch = Scratch::new();
    scratch.write(
        "fleet.toml",
        format!(
            "start = '2020-01-01'\n{}",
            sited("", &hosts, &rates.each_ref().map(|(name, rate)| (*name, rate.as_str())))
        ),
    );
    let log = shared("data/swf/NASA-iPSC-1993-3.1-cln.swf.gz");
    let runs = scratch.json(&format!("compare --trace {log} --until 30d --fleet fleet.toml --policy ebb:objective=energy/carbon emls:objective=energy/carbon"))["runs"].take();
    let co2 = [0, 1, 2, 3].map(|run| figure(&runs[run], "co2_kg"));
    assert!(co2[1] < co2[0] && co2[3] < co2[2], "{co2:?}");
}
