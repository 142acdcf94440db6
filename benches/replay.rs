//! Times the `ebb` binary from start to exit, reading included: `cargo bench --bench replay`.
//!
//! It needs the public traces. To compare with CloudSim in the same run, set `CLOUDSIM` to a shell
//! command that replays 20110303 under LR-MMT; otherwise its time is taken to be 28 s.

#[path = "../tests/common/mod.rs"]
mod common;

use std::process::{Command, Stdio};
use std::time::Instant;

use common::{Scratch, shared};
use wait4::Wait4;

const CLOUDSIM_SECONDS: f64 = 28.0;

/// The median seconds, and the peak resident megabytes.
fn measure(command: &mut Command, runs: usize) -> (f64, f64) {
    let run = |_| {
        let started = Instant::now();
        #[allow(clippy::zombie_processes, reason = "wait4 reaps it")]
        let usage =
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap().wait4().unwrap();
        assert!(usage.status.success(), "{command:?} failed");
        (started.elapsed().as_secs_f64(), usage.rusage.maxrss as f64 / 1e6)
    };
    let mut runs: Vec<_> = (0..runs).map(run).collect();
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    runs[runs.len() / 2]
}

fn ebb(arguments: &str, runs: usize) -> (f64, f64) {
    measure(Command::new(env!("CARGO_BIN_EXE_ebb")).args(arguments.split_whitespace()), runs)
}

fn shell(script: &str) -> (f64, f64) {
    measure(Command::new("sh").args(["-c", script]), 1)
}

/// The path of a log that is this one several times, one after another.
fn repeated(log: &str, times: i64, scratch: &Scratch) -> String {
    let text = ebb_sim::with_text(log.as_ref(), |text| Ok(text.to_owned())).unwrap();
    let records: Vec<Vec<i64>> = text
        .lines()
        .map(|line| line.split_whitespace().map(|field| field.parse().unwrap()).collect())
        .collect();
    let spans = [0, 1].map(|field| records.iter().map(|record| record[field]).max().unwrap() + 1);
    let copy = |round: i64| {
        records.iter().map(move |record| {
            let shifted = record.iter().enumerate().map(|(field, value)| {
                (value + spans.get(field).map_or(0, |span| span * round)).to_string()
            });
            shifted.collect::<Vec<_>>().join(" ") + "\n"
        })
    };
    scratch
        .write("repeated.swf", (0..times).flat_map(copy).collect::<String>())
        .path("repeated.swf")
        .display()
        .to_string()
}

fn main() {
    let cloudsim = std::env::var("CLOUDSIM").map_or(CLOUDSIM_SECONDS, |script| shell(&script).0);
    println!("A PlanetLab day on 800 hosts, against CloudSim's {cloudsim:.1} s");
    let day = shared("data/planetlab/20110303");
    for options in [
        "--fleet planetlab --policy ebb",
        "--fleet planetlab --policy ecocloud",
        "--fleet planetlab --policy pabfd",
        "--model cloudsim --policy pabfd",
    ] {
        let (seconds, megabytes) = ebb(&format!("sim --trace {day} {options}"), 21);
        println!(
            "  {options:<40} {seconds:6.3} s {megabytes:5.0} MB {:5.0} times faster",
            cloudsim / seconds
        );
    }

    println!("The slowest central policy on the largest day");
    let day = shared("data/planetlab/20110409");
    for model in ["--fleet planetlab", "--model cloudsim"] {
        let placers = [
            "pabfd",
            "mwfd",
            "upcbfd",
            "percentageutil",
            "absolutecapacity",
            "ff",
            "ffd",
            "bfd",
            "wfd",
        ];
        let sweep = |placer| {
            ebb_sim::compare::expand(&format!(
                "{placer}:detector=thr/mad/iqr/lr/lrr,selector=mmt/mc/mu/rs/maxutil/bmh"
            ))
            .unwrap()
        };
        let time =
            |spec: &str, runs| ebb(&format!("sim --trace {day} {model} --policy {spec}"), runs).0;
        let mut times: Vec<_> =
            placers.into_iter().flat_map(sweep).map(|spec| (time(&spec, 1), spec)).collect();
        times.sort_by(|a, b| b.0.total_cmp(&a.0));
        // One run is noisy, so the slowest few are timed again.
        let (seconds, spec) = times[..5]
            .iter()
            .map(|(_, spec)| (time(spec, 5), spec))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap();
        println!("  {model:<40} {seconds:6.3} s  {spec}");
    }

    println!("Bitbrains, 30 days");
    let month = shared("data/bitbrains");
    let (seconds, megabytes) =
        ebb(&format!("sim --trace {month} --fleet {}", shared("fleets/bitbrains.toml")), 3);
    println!(
        "  {:<40} {seconds:6.3} s {megabytes:5.0} MB {:5.2} of zcat's time",
        "read and replayed",
        seconds / shell(&format!("zcat {month}/*")).0
    );

    println!("Job logs, whole, on their automatic fleets");
    let log = shared("data/swf/METACENTRUM-2009-2.swf.gz");
    let (scratch, once) = (Scratch::new(), ebb(&format!("sim --trace {log}"), 3));
    let tenfold = ebb(&format!("sim --trace {}", repeated(&log, 10, &scratch)), 1);
    println!("  {:<40} {:6.1} s {:5.0} MB", "MetaCentrum", once.0, once.1);
    println!(
        "  {:<40} {:6.1} s {:5.0} MB {:5.1} times as long",
        "MetaCentrum ten times over",
        tenfold.0,
        tenfold.1,
        tenfold.0 / once.0
    );
    for log in ["NASA-iPSC-1993-3.1-cln", "LLNL-Thunder-2007-1.1-cln", "RICC-2010-2"] {
        let (seconds, megabytes) =
            ebb(&format!("sim --trace {}", shared(&format!("data/swf/{log}.swf.gz"))), 1);
        println!("  {log:<40} {seconds:6.1} s {megabytes:5.0} MB");
    }

    println!("A generated day, with ten VMs for each host");
    for (hosts, runs) in [(1000, 9), (10_000, 3), (100_000, 1)] {
        let kind = "name = 'h'\ncores = 64\ncore_mhz = 2200\nmemory = '512GiB'\nnetwork = '10Gbit/s'\nwatts = [137, 491]\nsleep_watts = 10\nboot = '180s'";
        let fleet = scratch
            .write("fleet.toml", format!("[[hosts]]\ncount = {hosts}\n{kind}"))
            .path("fleet.toml");
        let (seconds, megabytes) = ebb(
            &format!("sim --trace generated:vms={} --fleet {}", hosts * 10, fleet.display()),
            runs,
        );
        println!(
            "  {:<40} {seconds:6.1} s {megabytes:5.0} MB {:5.0} ns a VM and step",
            format!("{hosts} hosts"),
            seconds * 1e9 / f64::from(hosts * 10) / 288.0
        );
    }
}
