//! Files as people really have them, and files that are wrong.

mod common;

use std::io::Write;

use common::*;
use ebb_core::{Mhz, Mib, Resources};
use ebb_sim::Trace;
use ebb_sim::trace::ReadOptions;
use flate2::write::GzEncoder;

const PLAIN: &str = "time,vm,cpu,memory,network,cores,core_mhz,memory_size_mib\n\
    0,web,12.5,50,8,2,2000,4096\n0,db,80,75,1.5,4,2000,8192\n300,web,25,50,9,2,2000,4096\n300,db,60,75,2,4,2000,8192\n";
const BITBRAINS_HEADER: &str = "Timestamp [ms];\tCPU cores;\tCPU capacity provisioned [MHZ];\tCPU usage [MHZ];\tCPU usage [%];\t\
    Memory capacity provisioned [KB];\tMemory usage [KB];\tNetwork received throughput [KB/s];\tNetwork transmitted throughput [KB/s]\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn read(files: &[(&str, &[u8])]) -> Trace {
    let scratch = Scratch::new();
    files.iter().for_each(|(name, content)| _ = scratch.write(&format!("trace/{name}"), content));
    Trace::read(&scratch.path("trace"), &ReadOptions::default()).unwrap()
}

/// Everything that a replay depends on.
fn contents(trace: &Trace) -> String {
    let vms = trace.vms().iter().map(|entry| {
        (&entry.vm, (0..trace.steps()).map(|step| entry.demand(step)).collect::<Vec<_>>())
    });
    format!("{:?} {:?}", trace.step(), vms.collect::<Vec<_>>())
}

fn cpu_of(trace: &Trace, vm: usize) -> Vec<Option<f64>> {
    (0..trace.steps()).map(|step| trace.vms()[vm].demand(step).map(|demand| demand.cpu.0)).collect()
}

#[test]
fn every_format_survives_windows_gzip_and_blank_lines() {
    let bitbrains = format!("{BITBRAINS_HEADER}1000;\t1;\t2000;\t500;\t25;\t2048;\t1024;\t1;\t2\n");
    for clean in ["24\n34\n0\n", "26.5 34.25\n20 30\n", PLAIN, &bitbrains] {
        let expected = contents(&read(&[("a.csv", clean.as_bytes())]));
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            clean.replace('\n', "\r\n"),
            format!("\u{feff}{clean}"),
            format!("{clean}\n \n\r\n"),
            clean.replace('\n', "\n\n"),
            clean.trim_end().into(),
        ];
        for variant in texts.map(String::into_bytes).into_iter().chain([gzip(clean), utf16]) {
            assert_eq!(contents(&read(&[("a.csv.gz", &variant), (".DS_Store", b"\0")])), expected);
        }
    }
}

#[test]
fn a_plain_csv_reads_the_same_however_a_spreadsheet_saved_it() {
    let clean = read(&[("t.csv", PLAIN.as_bytes())]);
    assert_eq!(clean.vms()[1].demand(0), Some(Resources::new(500.0, 2048.0, 8.0)));
    let dated = |first: &str, second: &str| {
        PLAIN.replace("\n0,", &format!("\n{first},")).replace("\n300,", &format!("\n{second},"))
    };
    let (header, rows) = PLAIN.split_once('\n').unwrap();
    let variants = [
        PLAIN.replace(',', ";").replace('.', ","),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', " , "),
        PLAIN.replace("12.5", "12.5%"),
        format!("Cluster export, March\n,,,\n{PLAIN},,,,,,,\n"),
        format!("{}\n{rows}", header.to_uppercase().replace('_', " ")),
        format!("{header}\n{}", rows.lines().rev().collect::<Vec<_>>().join("\n")),
        dated("2024-03-01T23:58:00Z", "2024-03-02T01:03:00+01:00"),
        dated("01.03.2024 23:58", "02.03.2024 00:03"),
        dated("3/13/2024 11:58 PM", "3/14/2024 12:03 AM"),
        dated("01/03/2024 10:00", "01/03/2024 10:05"),
        dated("1709337480000", "1709337780000"),
    ];
    for variant in variants {
        assert_eq!(
            contents(&read(&[("t.csv", variant.as_bytes())])),
            contents(&clean),
            "{variant}"
        );
    }
}

#[test]
fn files_without_sizes_are_dealt_four_types_in_name_order() {
    let trace = read(&["b", "a", "B", "d", "c"].map(|name| (name, &b"50\n"[..])));
    let sizes: Vec<_> = trace
        .vms()
        .iter()
        .map(|entry| (&*entry.vm.name, entry.vm.cpu.0, entry.vm.memory.0))
        .collect();
    assert_eq!(
        sizes,
        [
            ("B", 2500., 870.),
            ("a", 2500., 870.),
            ("b", 2000., 1740.),
            ("c", 2000., 1740.),
            ("d", 1000., 1740.)
        ]
    );
    assert_eq!(cpu_of(&trace, 2), [Some(1000.0)]);
}

#[test]
fn size_options_override_the_dealt_types() {
    let scratch = Scratch::new();
    scratch.write("t/a", "50\n").write("fleet.toml", fleet_text(1, ""));
    let results = scratch.json(
        "sim --trace t --fleet fleet.toml --policy none --vm-cores 2 --vm-mhz 3000 --step 1h",
    );
    assert_within(figure(&results, "energy_kwh"), 0.130, 1e-9);
    scratch
        .refuses("sim --trace t --fleet fleet.toml --vm-memory 20GiB", &["larger than every host"]);
}

#[test]
fn bitbrains_rows_go_to_the_nearest_step_hold_through_gaps_and_stop_without_cores() {
    let row = |time: u32, cores: u32, mhz: &str| {
        format!("{time};\t{cores};\t{};\t{mhz};\t1;\t1048576;\t524288;\t1000;\t125\n", cores * 1000)
    };
    let first = [
        row(1000, 1, "100"),
        row(1299, 1, "200"),
        row(1301, 1, "2.5E2"),
        row(2200, 0, "0"),
        row(2500, 2, "2280"),
    ]
    .concat();
    let [first, late] = [first, row(1601, 1, "7")].map(|rows| format!("{BITBRAINS_HEADER}{rows}"));
    let trace = read(&[("1.csv", first.as_bytes()), ("2.csv", late.as_bytes())]);
    assert_eq!(
        cpu_of(&trace, 0),
        [Some(100.0), Some(250.0), Some(250.0), Some(250.0), None, Some(2000.0)]
    );
    assert_eq!(cpu_of(&trace, 1), [None, None, Some(7.0), None, None, None]);
    let (vm, demand) = (&trace.vms()[0].vm, trace.vms()[0].demand(0).unwrap());
    assert_eq!(
        (&*vm.name, vm.cores, vm.cpu, vm.memory, demand.memory),
        ("1", 2, Mhz(2000.0), Mib(1024.0), Mib(512.0))
    );
    assert_within(demand.network.0, 8.192, 1e-6);
}

#[test]
fn a_materna_vm_gets_its_size_from_the_ratio_of_mhz_to_percent() {
    let text = "\"Timestamp\";\"CPU cores\";\"CPU capacity provisioned [MHZ]\";\"CPU usage [MHZ]\";\"CPU usage [%]\";\"Disk size [GB]\"\n\
        \"31.12.2015 23:55:00\";\"2\";\"0\";\"100\";\"2,5\";\"9\"\n\"01.01.2016 00:00:00\";\"2\";\"0\";\"50\";\"1,25\";\"9\"\n";
    let trace = read(&[("01.csv", text.as_bytes())]);
    assert_eq!(
        (trace.vms()[0].vm.cpu, cpu_of(&trace, 0)),
        (Mhz(4000.0), vec![Some(100.0), Some(50.0)])
    );
}

#[test]
fn a_bad_trace_gets_a_message_that_names_the_file_the_line_and_the_cause() {
    let scratch = Scratch::new();
    let whole = gzip(&"17\n".repeat(5000));
    let cases: [(&[u8], &[&str]); 17] = [
        (&whole[..whole.len() - 10], &["gzip", "truncated"]),
        (b"", &["empty"]),
        (b"10\n\nabc\n", &["line 3", "`abc` is not a number"]),
        (b"10\n-5\n", &["line 2", "negative"]),
        (b"10\nNaN\n", &["line 2", "not a number"]),
        (b"10 20\n30\n", &["line 2", "not two numbers"]),
        (b"12,5\n", &["line 1", "ambiguous", "--format"]),
        (b"time,vm,cpu\r\n0,a,1\r\n\r\n300,a,-1\r\n", &["line 4", "`cpu`", "negative"]),
        (b"time,vm,cpu\n0,a,1\n300,a\n", &["line 3", "2 cells"]),
        (b"time,vm,cpu\nsoon,a,1\n", &["line 2", "not a time"]),
        (b"time,vm,cpu\n0,a,1800\n", &["line 2", "cpu_mhz"]),
        (b"time,vm,load\n0,a,1\n", &["line 1", "no `cpu`"]),
        (b"time,vm,cpu\n0,Web,1\n300,web,1\n", &["`Web`", "spelled two ways"]),
        (b"time,server,cpu\n0,a,1\n0,b,2\n", &["line 1", "no `vm` column"]),
        (b"time;cpu_mhz\n0;1,234\n", &["line 2", "ambiguous"]),
        (b"time,cpu\n01/02/2024,1\n02/02/2024,1\n", &["dates are ambiguous"]),
        (b"time,cpu\n0,1\n300,1\n1700000000,1\n", &["wrong timestamp"]),
    ];
    for (content, phrases) in cases {
        scratch
            .write("bad.csv", content)
            .refuses("sim --trace bad.csv", &[&["bad.csv"], phrases].concat());
    }
    std::fs::create_dir(scratch.path("nothing")).unwrap();
    scratch.refuses("sim --trace nothing", &["nothing", "folder is empty"]);
    scratch.refuses("sim --trace missing", &["missing", "cannot be read"]);
    scratch
        .write("mixed/a", "1\n")
        .write("mixed/b", "1 2\n")
        .refuses("sim --trace mixed", &["mixed/b", "google", "planetlab"]);
}

#[test]
fn a_bad_policy_fleet_or_option_gets_a_message_that_names_the_cause() {
    let scratch = Scratch::new();
    scratch.write("t.csv", PLAIN);
    scratch
        .refuses("sim --trace t.csv --policy ecoclod", &["unknown policy `ecoclod`", "ecocloud"]);
    scratch.refuses("sim --trace t.csv --policy ecocloud:q=3", &["no key `q`", "alpha"]);
    scratch.refuses("sim --trace t.csv --policy ecocloud:p=x", &["`p=x`", "number"]);
    scratch.refuses("sim --trace t.csv --policy ecocloud:ta=0.4", &["tl < ta"]);
    scratch.refuses("sim --trace t.csv --warmup 2h", &["warm-up"]);
    scratch.refuses("sim --trace t.csv --events t.csv", &["written over the input"]);
    scratch.refuses("sim --trace generated:vms=0", &["`vms=0`"]);
    assert_eq!(scratch.read("t.csv"), PLAIN);

    let cases: [(&str, &str, &[&str]); 5] = [
        ("cores = 4", "cores = 2", &["VM `db`", "larger than every host"]),
        ("10000MiB", "5GiB", &["VM `db`", "larger than every host"]),
        ("cores = 4", "coers = 4", &["fleet.toml, line 6", "coers"]),
        ("10000MiB", "10000", &["fleet.toml, line 3", "`10000` is not an amount of memory"]),
        ("sleep_watts = 5", "sleep_watts = -5", &["fleet.toml", "sleep_watts", "negative"]),
    ];
    for (good, bad, phrases) in cases {
        scratch
            .write("fleet.toml", fleet_text(2, "").replace(good, bad))
            .refuses("sim --trace t.csv --fleet fleet.toml", phrases);
    }
}

#[test]
fn with_no_fleet_one_is_sized_to_the_trace_and_the_output_says_so() {
    let (summary, notes) = Scratch::new().run("sim --trace generated:vms=300,hours=4", 0);
    assert!(
        notes.contains("sized to the trace's peak")
            && summary.contains("Saving: ")
            && summary.contains("modelled")
    );
}

#[test]
fn a_vm_name_stays_text_in_the_events_file() {
    let scratch = Scratch::new();
    scratch
        .write("t.csv", "time,vm,cpu\n0,\"=SUM(1,2)\",5\n")
        .run("sim --trace t.csv --events events.csv", 0);
    assert!(scratch.read("events.csv").contains("start,\"'=SUM(1,2)\",host-1"));
}
