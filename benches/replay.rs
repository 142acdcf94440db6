//! Times the `ebb` binary from start to exit, reading included: `cargo bench --bench replay`.
//!
//! It needs the public traces. To compare with CloudSim in the same run, set `CLOUDSIM` to a shell
//! command that replays 20110303 under LR-MMT; otherwise it is taken to need 28 s and 295 MB.
//! `-- PART...` runs only some of the parts that `main` lists.

#[path = "../tests/common/mod.rs"]
mod common;

use std::process::{Command, Stdio};
use std::time::Instant;

use common::{Scratch, shared};
use ebb_sim::Trace;
use wait4::Wait4;

// As in the binary, for the part that reads in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Seconds and megabytes.
const CLOUDSIM: (f64, f64) = (28.0, 295.0);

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

fn against_cloudsim() {
    let (cloudsim, its_megabytes) =
        std::env::var("CLOUDSIM").map_or(CLOUDSIM, |script| shell(&script));
    println!(
        "A PlanetLab day on 800 hosts, against CloudSim's {cloudsim:.1} s and {its_megabytes:.0} MB"
    );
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
}

fn central_policies() {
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
}

fn bitbrains() {
    println!("Bitbrains, 30 days");
    let month = shared("data/bitbrains");
    let (seconds, megabytes) =
        ebb(&format!("sim --trace {month} --fleet {}", shared("fleets/bitbrains.toml")), 3);
    println!("  {:<40} {seconds:6.3} s {megabytes:5.0} MB", "read and replayed");
}

fn reading() {
    let month = shared("data/bitbrains");
    let run = |_| {
        let started = Instant::now();
        Trace::read(month.as_ref(), &Default::default()).unwrap();
        (started.elapsed().as_secs_f64(), shell(&format!("zcat {month}/*")).0)
    };
    let mut runs: Vec<_> = (0..5).map(run).collect();
    runs.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let (ours, zcat) = runs[runs.len() / 2];
    println!("Reading Bitbrains' 30 days takes {ours:.2} s, and zcat {zcat:.2} s");
}

fn job_logs() {
    println!("Job logs, whole, on their automatic fleets");
    for log in ["NASA-iPSC-1993-3.1-cln", "LLNL-Thunder-2007-1.1-cln", "RICC-2010-2"] {
        let (seconds, megabytes) =
            ebb(&format!("sim --trace {}", shared(&format!("data/swf/{log}.swf.gz"))), 1);
        println!("  {log:<40} {seconds:6.1} s {megabytes:5.0} MB");
    }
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
}

/// The path of a fleet of like hosts, shared equally between `sites`.
fn fleet(hosts: u32, sites: u32, scratch: &Scratch) -> String {
    let site = |site| {
        format!(
            "[[sites]]\nname = 's{site}'\nco2_g_per_kwh = {}\n[[hosts]]\nname = 'h{site}'\nsite = 's{site}'\ncount = {}\n\
             cores = 64\ncore_mhz = 2200\nmemory = '512GiB'\nnetwork = '10Gbit/s'\nwatts = [137, 491]\nsleep_watts = 10\nboot = '180s'\n",
            100 * site,
            hosts / sites
        )
    };
    let text: String = (1..=sites).map(site).collect();
    scratch.write("fleet.toml", text).path("fleet.toml").display().to_string()
}

fn growth() {
    println!("A generated day on 240 hosts, and on ten times the hosts and VMs");
    let scratch = Scratch::new();
    for (command, sites, vms_a_host) in [
        ("sim --policy ebb", 1, 10),
        ("sim --policy ebb:objective=carbon", 3, 10),
        ("sim --policy ebb", 1, 40),
        ("sim --policy ecocloud", 1, 10),
        ("sim --policy emls", 1, 10),
        ("sim --policy ffd", 1, 10),
        ("sim --policy pabfd", 1, 10),
        ("sim --policy pabfd:detector=mad", 1, 10),
        ("sim --policy eamdobp", 1, 10),
        ("compare --policy ebb ecocloud", 1, 10),
        ("advise", 1, 10),
    ] {
        let [usual, tenfold] = [(240, 9), (2400, 3)].map(|(hosts, runs)| {
            let (vms, fleet) = (hosts * vms_a_host, fleet(hosts, sites, &scratch));
            ebb(&format!("{command} --trace generated:vms={vms} --fleet {fleet}"), runs)
        });
        println!(
            "  {command:<34} {sites} sites, {vms_a_host} VMs a host {:6.2} s {:6.2} s {:5.1} times as long {:4.1} times the memory",
            usual.0,
            tenfold.0,
            tenfold.0 / usual.0,
            tenfold.1 / usual.1
        );
    }
}

fn scaling() {
    println!("A generated day, with ten VMs for each host");
    let scratch = Scratch::new();
    for (hosts, runs) in [(1000, 9), (10_000, 3), (100_000, 1)] {
        let fleet = fleet(hosts, 1, &scratch);
        let (seconds, megabytes) =
            ebb(&format!("sim --trace generated:vms={} --fleet {fleet}", hosts * 10), runs);
        println!(
            "  {:<40} {seconds:6.1} s {megabytes:5.0} MB {:5.0} ns a VM and step",
            format!("{hosts} hosts"),
            seconds * 1e9 / f64::from(hosts * 10) / 288.0
        );
    }
}

fn main() {
    // A child's peak memory starts from this process's own, so the parts that grow it come last.
    let parts: [(&str, fn()); 7] = [
        ("cloudsim", against_cloudsim),
        ("central", central_policies),
        ("growth", growth),
        ("scaling", scaling),
        ("bitbrains", bitbrains),
        ("jobs", job_logs),
        ("reading", reading),
    ];
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    for (name, part) in parts {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            part();
        }
    }
}
