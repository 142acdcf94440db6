//! Runs on the published traces, which are not part of this repository. docs/files.md says where
//! to get them; `common::shared` says where they are looked for.

mod common;

use std::collections::BTreeMap;

use common::*;
use serde_json::Value;

fn planetlab_days() -> String {
    let days = std::fs::read_dir(shared("data/planetlab"))
        .unwrap()
        .map(|day| day.unwrap().path().display().to_string());
    days.collect::<Vec<_>>().join(" ")
}

/// Each workload's name, and its options for `ebb compare`.
fn workloads() -> [(&'static str, String); 3] {
    let options =
        |traces: String, fleet| format!("--trace {traces} --fleet {} --warmup 2h", shared(fleet));
    [
        ("planetlab", options(planetlab_days(), "fleets/planetlab.toml")),
        ("google", options(shared("data/google"), "fleets/planetlab.toml")),
        ("bitbrains", options(shared("data/bitbrains"), "fleets/bitbrains.toml")),
    ]
}

fn summaries(options: &str, policies: &str) -> Vec<Value> {
    Scratch::new().json(&format!("compare {options} --policy {policies}"))["summary"]
        .as_array()
        .unwrap()
        .clone()
}

fn mean(summary: &Value, key: &str) -> f64 {
    figure(&summary[key], "mean")
}

#[test]
#[ignore = "needs the public traces"]
fn the_cloudsim_model_reproduces_cloudsims_own_results() {
    let mut reference = csv::Reader::from_path(shared("data/cloudsim-3.0.3.csv")).unwrap();
    let rows: Vec<BTreeMap<String, String>> = reference.deserialize().map(Result::unwrap).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let policy = match row["policy"].split_once('_') {
            Some(("thr", selector)) => {
                format!("pabfd:detector=thr,threshold={},selector={selector}", row["param"])
            }
            Some((detector, selector)) => {
                format!("pabfd:detector={detector},safety={},selector={selector}", row["param"])
            }
            None => row["policy"].clone(),
        };
        let day = shared(&format!("data/planetlab/{}", row["day"]));
        let results =
            Scratch::new().json(&format!("sim --model cloudsim --trace {day} --policy {policy}"));
        for (key, tolerance) in
            [("vms", 0.0), ("energy_kwh", 0.01), ("migrations", 0.03), ("slav_pct", 0.06)]
        {
            assert_within(figure(&results, key), row[key].parse().unwrap(), tolerance);
        }
    }
}

#[test]
#[ignore = "needs the public traces"]
fn every_policy_runs_every_workload_with_the_invariants_on() {
    for (name, options) in workloads() {
        let all = Scratch::new().json(&format!("compare {options}"));
        let moves_vms =
            |run: &&serde_json::Value| run["policy"] != "none" && run["policy"] != "emls";
        for run in all["runs"].as_array().unwrap().iter().filter(moves_vms) {
            assert!(
                figure(run, "floor_kwh") < figure(run, "energy_kwh")
                    && figure(run, "saving_pct") > 10.0,
                "{name}: {run}"
            );
        }
    }
}

#[test]
#[ignore = "needs the public traces"]
fn the_materna_sample_is_read() {
    let results =
        Scratch::new().json(&format!("sim --trace {}", shared("data/formats/materna.csv")));
    assert_eq!((figure(&results, "vms"), figure(&results, "hours")), (1.0, 0.5));
}

#[test]
#[ignore = "needs the public traces"]
fn eight_hundred_agents_over_grpc_use_the_energy_that_the_harness_predicts() {
    for policy in ["ebb", "ecocloud"] {
        let options = format!(
            "--trace {} --fleet {} --policy {policy}",
            shared("data/planetlab/20110303"),
            shared("fleets/planetlab.toml")
        );
        let [sim, demo] = ["sim", "demo --speed 100000"]
            .map(|command| Scratch::new().json(&format!("{command} {options}")));
        assert_within(figure(&demo, "energy_kwh"), figure(&sim, "energy_kwh"), 0.05);
    }
}

#[test]
#[ignore = "needs the public traces"]
fn the_experiments_run_on_the_planetlab_days() {
    let run =
        |name| Scratch::new().json(&format!("experiment {name} --trace {}", planetlab_days()));
    assert!(figure(&run("ecocloud-48h"), "mean_active_utilisation") >= 0.75);
    assert_eq!(run("upcbfd")["findings"].as_array().unwrap().len(), 20);
}

#[test]
#[ignore = "needs the public traces"]
fn the_default_policy_meets_its_targets() {
    let targets = [[0.15, 1.40, 0.35], [0.05, 1.10, 0.6], [0.15, 1330.0, 0.1]];
    for ((name, options), [unserved, energy, migrations]) in workloads().into_iter().zip(targets) {
        let ours = &summaries(&options, "ebb")[0];
        let energy_key = if name == "bitbrains" { "energy_kwh" } else { "energy_over_floor" };
        for (key, target) in [
            ("overload_pct", 1.0),
            ("unserved_pct", unserved),
            (energy_key, energy),
            ("migrations_per_vm_day", migrations),
        ] {
            assert!(
                mean(ours, key) <= target,
                "{name}: {key} is {}, over {target}",
                mean(ours, key)
            );
        }
    }
}

#[test]
#[ignore = "needs the public traces"]
fn no_published_policy_has_both_less_energy_and_less_overload_than_the_default() {
    let sweeps = ["pabfd", "upcbfd"].map(|placer| format!("{placer}:threshold=0.5..0.9+0.1 {placer}:safety=1.1..1.8+0.1 {placer}:detector=mad/iqr,safety=1..3+0.5"));
    for (name, options) in workloads() {
        let all =
            summaries(&options, &format!("ebb ecocloud:ta=0.6..0.9+0.1 {}", sweeps.join(" ")));
        // On Bitbrains the claim is stronger: no policy that keeps the budget uses less energy.
        let overload = if name == "bitbrains" { 1.0 } else { mean(&all[0], "overload_pct") };
        let better = |other: &&Value| {
            mean(other, "energy_kwh") < mean(&all[0], "energy_kwh")
                && mean(other, "overload_pct") < overload
        };
        assert_eq!(all.iter().find(better), None, "{name}: against {}", all[0]);
    }
}

#[test]
#[ignore = "needs the public traces"]
fn each_budget_is_kept_and_more_risk_costs_no_more_energy() {
    for (name, options) in workloads() {
        let all = summaries(&options, "ebb:risk=0.3%/1%/3%");
        for (summary, budget) in all.iter().zip([0.3, 1.0, 3.0]) {
            assert!(mean(summary, "overload_pct") <= 1.25 * budget, "{name}: {summary}");
        }
        assert!(
            all.is_sorted_by(|one, next| mean(one, "energy_kwh") >= mean(next, "energy_kwh")),
            "{name}: {all:?}"
        );
    }
}
