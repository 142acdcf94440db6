//! The central policies, the CloudSim model, `ebb compare`, and policies of one's own.

mod common;

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../examples/agent_policy.rs"]
mod agent_policy;
#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../examples/central_policy.rs"]
mod central_policy;

use common::*;
use ebb_core::policy::Registry;
use ebb_sim::compare::{Matrix, expand};
use ebb_sim::{CaseError, Contender, EventKind, Fleet, Generator, Model, Settings};

const TRACES: &str = "--trace generated:vms=120,hours=6,seed=1 generated:vms=120,hours=6,seed=2";

#[test]
fn every_combination_runs_with_the_invariants_on_and_saves_energy() {
    let (trace, fleet) = (
        Generator { hpc: Default::default(), vms: 100, hours: 12, seed: 3 }.generate(),
        Fleet::of_default_servers(12),
    );
    let baseline = replay(&trace, &fleet, "none", Settings::default()).results.energy_kwh;
    for placer in
        ["pabfd", "mwfd", "upcbfd", "percentageutil", "absolutecapacity", "ff", "ffd", "bfd", "wfd"]
    {
        let specs = expand(&format!(
            "{placer}:detector=thr/mad/iqr/lr/lrr,selector=mmt/mc/mu/rs/maxutil/bmh"
        ))
        .unwrap();
        for (index, spec) in specs.iter().enumerate() {
            let results = replay(
                &trace,
                &fleet,
                spec,
                Settings { limits: Some(index % 2 == 0), ..Settings::default() },
            )
            .results;
            assert!(
                results.energy_kwh < 0.8 * baseline && results.waiting_vm_hours < 1.0,
                "{spec}: {results:?}"
            );
        }
    }
}

#[test]
fn each_setting_of_a_central_policy_changes_its_results() {
    let noisy = trace(80, 96, 0.0, |vm, step| {
        cpu(((vm * vm * 7919 + step * step * (vm + 104_729)) % 1900) as f64)
    });
    let specs = [
        "pabfd:detector=mad/iqr/lr/lrr",
        "pabfd:threshold=0.6/0.8",
        "pabfd:safety=1.5",
        "pabfd:selector=mc/mu/rs/maxutil/bmh",
    ];
    let results = specs
        .iter()
        .flat_map(|spec| expand(spec).unwrap())
        .map(|spec| replay(&noisy, &fleet(40, ""), &spec, Settings::default()).results);
    let energies: std::collections::BTreeSet<u64> =
        results.map(|results| results.energy_kwh.to_bits()).collect();
    assert_eq!(energies.len(), 12);
}

#[test]
fn a_central_policy_respects_ram_and_drains_a_host_whole_or_not_at_all() {
    // Three hosts with two VMs each. A host has RAM for three, so only one drain is possible.
    let run =
        replay(&trace(6, 24, 3000.0, |_, _| cpu(100.0)), &fleet(3, ""), "pabfd", with_events());
    assert_eq!((run.results.migrations, run.results.sleeps), (2, 1));
    // With three VMs each on two hosts that have RAM for five, one VM has nowhere to go.
    let run =
        replay(&trace(6, 24, 2000.0, |_, _| cpu(100.0)), &fleet(2, ""), "pabfd", with_events());
    assert!(run.events.iter().all(|event| matches!(event.kind, EventKind::Start { .. })));
}

#[test]
fn the_cloudsim_model_deletes_idle_vms_and_says_so() {
    let scratch = Scratch::new();
    scratch
        .write("day/busy", "40\n".repeat(13))
        .write("day/idle", "50\n50\n0\n0\n".to_owned() + &"90\n".repeat(9));
    // Both start on one G5, with 1,000 MIPS each. The first round is free, the second ramps down
    // from 2,000 of 5,320 MIPS, and ten more run at 1,000.
    let (both, one) = (105.0 + 5.0 * (2000.0 / 532.0 - 3.0), 97.0 + 4.0 * (1000.0 / 532.0 - 1.0));
    let results = scratch.json("sim --model cloudsim --trace day --policy dvfs");
    assert_within(
        figure(&results, "energy_kwh"),
        ((both + one) / 2.0 + 10.0 * one) * 300.0 / 3.6e6,
        1e-5,
    );
    assert_eq!(results["vms_deleted"], 1);
    assert!(
        scratch
            .run("sim --model cloudsim --trace day --policy pabfd", 0)
            .0
            .contains("deleted 1 of 2 VMs")
    );
    assert_eq!(scratch.json("sim --trace day")["model"], "ebb");

    scratch
        .refuses("sim --model cloudsim --trace day --policy ecocloud", &["cannot run `ecocloud`"]);
    scratch.refuses("sim --model cloudsim --trace day --warmup 10min", &["takes no --warmup"]);
    scratch.refuses("sim --model cloudsim --trace generated", &["like PlanetLab's"]);
}

#[test]
fn compare_gives_the_same_runs_as_sim_in_json_csv_and_events() {
    let scratch = Scratch::new();
    let options = "--warmup 1h --limits on --seed 5";
    let all = scratch.json(&format!("compare {TRACES} --policy ecocloud pabfd:threshold=0.6..0.8+0.1 --seeds 2 --csv runs.csv --events events {options}"));
    let (runs, summary) = (all["runs"].as_array().unwrap(), all["summary"].as_array().unwrap());
    assert_eq!(
        (runs.len(), summary.len(), summary[3]["policy"].as_str()),
        (16, 4, Some("pabfd:threshold=0.8"))
    );

    let one = scratch.json(&format!(
        "sim --trace generated:vms=120,hours=6,seed=2 --policy ecocloud --events one.csv {options}"
    ));
    assert!(
        runs[2].as_object().unwrap().iter().all(|(key, value)| one[key] == *value),
        "{} {one}",
        runs[2]
    );
    assert_eq!(scratch.read("events/run-3.csv"), scratch.read("one.csv"));
    let mean = runs[..4].iter().map(|run| figure(run, "energy_kwh")).sum::<f64>() / 4.0;
    assert_within(figure(&summary[0]["energy_kwh"], "mean"), mean, 1e-12);
    assert!(figure(&summary[0]["energy_kwh"], "ci95") > 0.0);

    let rows: Vec<std::collections::BTreeMap<String, String>> =
        csv::Reader::from_path(scratch.path("runs.csv"))
            .unwrap()
            .deserialize()
            .map(Result::unwrap)
            .collect();
    assert_eq!((rows.len(), &rows[2]["migrations"]), (16, &one["migrations"].to_string()));
}

#[test]
fn the_report_is_self_contained_and_keeps_names_as_text() {
    let scratch = Scratch::new();
    for vm in 0..20 {
        scratch.write(&format!("=<script>/{vm}"), format!("{}\n", 5 + vm).repeat(30));
    }
    scratch.run("compare --trace =<script> --fleet planetlab --policy pabfd ecocloud none --report report.html --csv runs.csv", 0);
    let page = scratch.read("report.html");
    assert_eq!((page.matches("<svg").count(), page.matches("data:image/png").count()), (7, 2));
    assert!(page.contains("=&lt;script&gt;") && !page.contains("<script"));
    assert!(!page.replace("xmlns=\"http://www.w3.org/2000/svg\"", "").contains("://"));
    assert!(scratch.read("runs.csv").contains("\n'=<script>,"));
}

#[test]
fn a_bad_sweep_or_setting_is_refused_before_anything_is_written() {
    let scratch = Scratch::new();
    scratch.refuses(
        &format!("compare {TRACES} --policy pabfd:safety=1..2 --csv runs.csv"),
        &["`1..2` is not a range"],
    );
    scratch.refuses(
        &format!("compare {TRACES} --policy pabfd:detector=lr/thr,safety=2 --csv runs.csv"),
        &["takes `threshold`"],
    );
    scratch.refuses(
        &format!("compare {TRACES} --policy pabfd:selector=best --csv runs.csv"),
        &["one of mmt, mc"],
    );
    assert!(!scratch.path("runs.csv").exists());
}

#[test]
fn policies_are_listed_with_their_settings() {
    let listing = Scratch::new().run("policies", 0).0;
    for definition in Registry::default().definitions() {
        assert!(
            listing.contains(definition.name)
                && definition.parameters.iter().all(|parameter| listing.contains(parameter.key))
        );
    }
}

#[test]
fn a_central_policy_runs_over_grpc_as_it_does_in_the_harness() {
    let scratch = Scratch::new();
    let [sim, demo] = ["sim", "demo --speed 1000000"].map(|command| {
        scratch.json(&format!("{command} --trace generated:vms=300 --policy pabfd"))
    });
    assert_within(figure(&demo, "energy_kwh"), figure(&sim, "energy_kwh"), 0.02);
    assert!(figure(&demo, "wakes") > 0.0);
}

#[test]
fn the_examples_register_policies_that_can_be_swept_and_compared() {
    let registry = Registry::default().with(agent_policy::LINEAR).with(central_policy::EMPTIEST);
    let specs = ["linear:fill=0.6/0.9", "emptiest:fill=0.5/0.8"]
        .into_iter()
        .flat_map(|spec| expand(spec).unwrap());
    let contenders: Vec<_> =
        specs.map(|spec| Contender::choose(&registry, Model::Ebb, &spec).unwrap()).collect();
    let traces = [(
        Generator { vms: 200, ..Generator::default() }.generate(),
        Fleet::of_default_servers(24),
    )];
    let matrix = Matrix {
        traces: &traces,
        contenders: &contenders,
        seeds: 1,
        settings: Settings::default(),
    };
    let runs = matrix.run::<CaseError>(|| {}, |_, _, _| Ok(())).unwrap().runs;
    let savings: Vec<f64> = runs.iter().map(|run| run.saving_pct).collect();
    assert!(savings.chunks(2).all(|pair| 10.0 < pair[0] && pair[0] < pair[1]), "{savings:?}");
    for source in
        [include_str!("../examples/agent_policy.rs"), include_str!("../examples/central_policy.rs")]
    {
        assert!(source.lines().count() < 60);
    }
}

#[test]
fn an_experiment_shows_our_result_beside_the_published_one() {
    let scratch = Scratch::new();
    let (text, results) = (scratch.run("experiment fluid", 0).0, scratch.json("experiment fluid"));
    assert!(
        text.contains("Published")
            && text.contains("fitted")
            && (41.0..=45.0).contains(&figure(&results, "active_servers"))
    );
    scratch.refuses("experiment upcbfd", &["--trace"]);
}
