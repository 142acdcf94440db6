//! Job logs and labelled traces, through the commands that read them.

mod common;

use common::*;
use serde_json::json;

/// Four kinds of job by memory and length, and three records that are none.
fn records() -> Vec<[f64; 18]> {
    let record = |number: u32, run: f64, processors: f64, memory: f64| {
        let mut fields = [-1.0; 18];
        (fields[0], fields[1], fields[3], fields[4]) =
            (number.into(), f64::from(number) * 100.0, run, processors);
        (fields[6], fields[11]) = (memory, (number % 3).into());
        fields
    };
    let kinds = [(9000.0, 9e6), (900.0, 4e6), (9000.0, 2e4), (90.5, 1e4), (100.0, 1e4)];
    let mut all: Vec<_> = (1..=20)
        .map(|number| {
            let (run, memory) = kinds[number as usize % kinds.len()];
            record(number, run, f64::from(number % 4 + 1), memory)
        })
        .collect();
    all.extend([record(21, 0.0, 1.0, 1.0), record(22, 5.0, -1.0, 1.0), record(23, 5.0, 1.0, 1.0)]);
    all[22][10] = 2.0;
    all
}

fn text(separator: &str) -> String {
    records()
        .iter()
        .map(|record| record.map(|field| field.to_string()).join(separator) + "\n")
        .collect()
}

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("log", format!("; MaxJobs: 7\n;\n{}", text("  ")));
    scratch
}

#[test]
fn a_log_is_classified_and_its_skipped_records_are_counted_by_reason() {
    let classified = scratch().json("classify log");
    let column = |key: &str| {
        classified["clusters"]
            .as_array()
            .unwrap()
            .iter()
            .map(|cluster| cluster[key].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(column("class"), ["IntenseHPC", "DiscreteHPC", "ConcurrentHPC", "non-HPC"]);
    assert_eq!(column("jobs"), [4, 4, 4, 8]);
    assert_eq!(column("mean_length_s"), [9000.0, 900.0, 9000.0, 95.25]);
    assert_eq!(column("vm_types")[1], json!([{ "mhz": 2000.0, "memory_mib": 1740.0 }]));
    assert_eq!(
        classified["jobs_skipped"],
        json!({ "no_processors": 1, "no_run_time": 1, "partial_execution": 1 })
    );
    assert!(
        figure(&classified, "silhouette") > 0.99
            && classified["applications"].as_array().unwrap().len() == 3
    );
}

#[test]
fn a_tenants_group_that_has_no_job_is_pointed_out() {
    let (scratch, tenant) =
        (Scratch::new(), "[[tenants]]\nname = 'a'\nslots = 8\ngroups = [3, 77]");
    scratch.write("log", "1 0 0 60 1 -1 -1 -1 -1 -1 1 1 3 -1 -1 -1 -1 -1\n");
    scratch.write("fleet.toml", fleet_text(2, "") + tenant);
    assert!(scratch.run("sim --trace log --fleet fleet.toml", 0).1.contains("no job here: [77]"));
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let scratch = scratch();
    let clean = scratch.json("sim --trace log");
    assert_eq!(clean["jobs_finished"], 20);
    let reversed: String = text(" ").lines().rev().map(|line| format!("{line}\r\n\r\n")).collect();
    let quoted = text("\",\"").lines().map(|line| format!("\"{line}\"\n")).collect();
    for saved in [
        text("\t"),
        text(", "),
        text(";").replace('.', ","),
        reversed,
        quoted,
        format!("Jobs of March\njob submit wait\n{}", text(" ")),
    ] {
        assert_eq!(scratch.write("log", &saved).json("sim --trace log"), clean, "{saved}");
    }
}

#[test]
fn a_window_and_a_count_select_jobs_and_a_record_may_name_its_own_class() {
    let scratch = scratch();
    assert_eq!(scratch.json("sim --trace log --from 500s --until 1500s")["jobs"], 10);
    assert_eq!(scratch.json("sim --trace log --from 500s --jobs 3")["jobs"], 3);
    scratch.refuses("sim --trace log --from 2d", &["none of the log's 20 jobs"]);
    let explicit =
        scratch.write("log", text(" ").replace('\n', " discrete 7\n")).json("classify log");
    assert_eq!(
        (&explicit["clusters"][1]["jobs"], &explicit["clusters"][1]["mean_cache_score"]),
        (&json!(20), &json!(7.0))
    );
}

#[test]
fn a_damaged_log_is_refused_with_its_line() {
    let scratch = Scratch::new();
    let line = "9 9 -1 9 9 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1";
    for (last, cause) in [
        ("9 9 -1 9", "this has 4"),
        (&line.replacen("-1", "NaN", 1), "field 3"),
        (&format!("{line} fast"), "the classes are"),
        (&line.replace("9 -1 -1", "2e6 -1 -1"), "up to 1048576"),
    ] {
        scratch.write("log", text(" ") + last).refuses("sim --trace log", &["log, line 24", cause]);
    }
    scratch
        .write("log", text(" ") + &line.replacen("9 9", "9 9e9", 1))
        .refuses("sim --trace log", &["look for a wrong time"]);
    scratch
        .write("log", text(" "))
        .refuses("sim --trace log --model cloudsim", &["like PlanetLab's"]);
}

#[test]
fn the_plain_csv_carries_a_class_and_a_score() {
    let rows = "time,vm,cpu,Class,Cache Score\n0,a,10,ConcurrentHPC,15\n0,b,10,,30\n300,a,10,,\n300,b,10,non-hpc,30\n";
    let scratch = Scratch::new();
    scratch.write("fleet.toml", fleet_text(1, "")).write("trace.csv", rows);
    assert_within(
        figure(&scratch.json("sim --trace trace.csv --fleet fleet.toml"), "hpc_slowdown"),
        1.05,
        1e-9,
    );
    scratch
        .write("trace.csv", format!("{rows}600,a,10,intense,15"))
        .refuses("sim --trace trace.csv", &["line 6", "a different class"]);
    scratch
        .write("trace.csv", format!("{rows}600,c,10,,31"))
        .refuses("sim --trace trace.csv", &["line 6", "0 to 30"]);
}

#[test]
fn the_demo_runs_eamdobp_on_its_own_hpc_work_and_runs_a_log_as_the_harness_does() {
    let scratch = scratch();
    let demo =
        scratch.json("demo --policy eamdobp --trace generated:vms=200,hours=6,hpc=15% --speed 1e6");
    assert!(
        figure(&demo, "hpc_slowdown") >= 1.0
            && figure(&demo, "saving_pct") > 0.0
            && demo["admission"] == "on"
    );
    let [live, replayed] = ["demo --speed 1e6", "sim"]
        .map(|command| scratch.json(&format!("{command} --trace log --policy eamdobp")));
    assert_eq!(live["jobs_finished"], 20);
    assert_within(figure(&live, "energy_kwh"), figure(&replayed, "energy_kwh"), 0.03);
}

#[test]
fn the_experiment_sets_four_policies_side_by_side() {
    let report = scratch().json("experiment eamdobp --trace log");
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(
        runs.iter().map(|run| &run["policy"]).collect::<Vec<_>>(),
        ["eamdobp", "pabfd", "mwfd", "ebb"]
    );
    assert!(runs.iter().all(|run| run["jobs_finished"] == 20 && run["hosts"] == 800));
    Scratch::new().refuses("experiment eamdobp", &["needs one job log"]);
}

#[test]
#[ignore = "needs the public job logs"]
fn on_metacentrum_ebb_halves_pabfds_slowdown_and_beats_eamdobp_on_energy_and_wait() {
    let log = shared("data/swf/METACENTRUM-2009-2.swf.gz");
    let runs =
        Scratch::new().json(&format!("compare --trace {log} --policy ebb eamdobp pabfd"))["runs"]
            .take();
    let [ebb, eamdobp, pabfd] = [0, 1, 2].map(|policy| &runs[policy]);
    assert!([ebb, eamdobp, pabfd].iter().all(|run| run["jobs_finished"] == 99_944));
    assert!(figure(ebb, "hpc_slowdown") - 1.0 <= (figure(pabfd, "hpc_slowdown") - 1.0) / 2.0);
    assert!(
        ["energy_kwh", "mean_wait_s"].iter().all(|key| figure(ebb, key) <= figure(eamdobp, key)),
        "{ebb}\n{eamdobp}"
    );
}

#[test]
#[ignore = "needs the public job logs"]
fn every_public_log_reads_and_its_jobs_finish() {
    for (log, valid, replayed) in [
        ("NASA-iPSC-1993-3.1-cln", 18_066, 18_066),
        ("LLNL-Thunder-2007-1.1-cln", 113_613, 1000),
        ("RICC-2010-2", 447_784, 300),
    ] {
        let (log, scratch) = (shared(&format!("data/swf/{log}.swf.gz")), Scratch::new());
        assert_eq!(scratch.json(&format!("classify {log}"))["jobs"], valid);
        assert_eq!(
            scratch.json(&format!("sim --trace {log} --jobs {replayed}"))["jobs_finished"],
            replayed
        );
    }
}
