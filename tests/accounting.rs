//! The results of `ebb sim`, checked against sums done another way.

mod common;

use std::collections::BTreeMap;
use std::fmt::Write;

use common::*;

#[test]
fn two_hosts_agree_with_a_calculation_by_hand() {
    let scratch = Scratch::new();
    let rows = (0..12).flat_map(|step| {
        [format!("{},a,1000,2500,1000\n", step * 300), format!("{},b,6000,7000,1000\n", step * 300)]
    });
    scratch.write(
        "trace.csv",
        "time,vm,cpu_mhz,cpu_size_mhz,memory_size_mib\n".to_owned() + &rows.collect::<String>(),
    );
    scratch.write("fleet.toml", fleet_text(2, ""));

    // Left alone, the hosts draw 110 W and 160 W for an hour. At best 10,000 MHz cost 200 W.
    let idle = scratch.json("sim --trace trace.csv --fleet fleet.toml --policy none");
    assert_within(figure(&idle, "energy_kwh"), 0.270, 1e-9);
    assert_within(figure(&idle, "floor_kwh"), 0.140, 1e-9);
    let late =
        scratch.json("sim --trace trace.csv --fleet fleet.toml --policy none --warmup 1000s");
    assert_within(figure(&late, "energy_kwh"), 0.270 * 2600.0 / 3600.0, 1e-9);

    let results = scratch
        .json("sim --trace trace.csv --fleet fleet.toml --policy ecocloud --events events.csv");
    let events = scratch.read("events.csv");
    let begin: f64 = events.lines().nth(3).unwrap().split(',').next().unwrap().parse().unwrap();
    // 1,000 MiB at 500 Mbit/s.
    let (transfer, end) = (16.777, begin + 16.777);
    let expected = format!(
        "time_s,event,vm,host,from\n0.000,start,a,h-1,\n0.000,start,b,h-2,\n\
         {begin:.3},migrate_begin,a,h-2,h-1\n{end:.3},migrate_end,a,h-2,h-1\n{end:.3},sleep,,h-1,\n"
    );
    assert_eq!(events, expected);
    assert!(begin >= 300.0);
    let joules = 270.0 * begin + 271.0 * transfer + (170.0 + 5.0) * (3600.0 - end);
    assert_within(figure(&results, "energy_kwh"), joules / 3.6e6, 1e-9);
    assert_within(figure(&results, "pdm_pct"), 100.0 * 100.0 * transfer / (7000.0 * 3600.0), 1e-9);
    assert_within(figure(&results, "saving_pct"), 100.0 * (1.0 - joules / 3.6e6 / 0.270), 1e-9);
}

#[test]
fn overload_counts_host_time_and_unserved_counts_demand() {
    let over_for_a_quarter =
        trace(5, 4, 100.0, |_, step| cpu(if step == 2 { 2400.0 } else { 1000.0 }));
    let results = replay(&over_for_a_quarter, &fleet(1, ""), "none", Default::default()).results;
    assert_within(results.overload_pct, 25.0, 1e-9);
    assert_within(results.unserved_pct, 100.0 * 2000.0 / 27_000.0, 1e-9);
}

const VMS: usize = 120;
const STEPS: usize = 96;

/// CPU in MHz and bandwidth in Mbit/s, or `None` while the VM is off.
fn demand(vm: usize, step: usize) -> Option<(f64, f64)> {
    let noise = ((vm * 7919 + step * step * 104_729) % 1000) as f64;
    let surge = if (30..50).contains(&step) { 1.4 } else { 0.6 };
    (!vm.is_multiple_of(5) || (vm / 3..vm / 3 + 25).contains(&step))
        .then_some(((300.0 + noise * surge).round(), (noise * surge / 8.0).round()))
}

fn scratch_with_churn() -> Scratch {
    let mut text = String::from("time,vm,cpu_mhz,network_mbps,cpu_size_mhz,memory_size_mib\n");
    for (vm, step) in (0..VMS).flat_map(|vm| (0..STEPS).map(move |step| (vm, step))) {
        demand(vm, step).into_iter().for_each(|(cpu, network)| {
            writeln!(text, "{},{vm},{cpu},{network},2500,500", step * 300).unwrap()
        });
    }
    let scratch = Scratch::new();
    scratch.write("trace.csv", text).write("fleet.toml", fleet_text(30, ""));
    scratch
}

#[derive(Default)]
struct Host {
    /// While it is booting or asleep.
    fixed_watts: Option<f64>,
    residents: Vec<usize>,
    inbound: Vec<usize>,
}

/// Energy in kWh and overload in percent after the first hour, from the events and the trace alone.
fn recompute(events: &str) -> (f64, f64) {
    let mut hosts: BTreeMap<String, Host> =
        (1..=30).map(|number| (format!("h-{number}"), Host::default())).collect();
    let rows: Vec<Vec<&str>> =
        events.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let mut moments: Vec<(f64, Option<&Vec<&str>>)> =
        rows.iter().map(|row| (row[0].parse().unwrap(), Some(row))).collect();
    assert!(moments.is_sorted_by(|a, b| a.0 <= b.0));
    moments.extend((1..=STEPS).map(|step| (step as f64 * 300.0, None)));
    moments.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (mut now, mut joules, mut busy, mut overloaded) = (0.0, 0.0, 0.0, 0.0);
    for (time, row) in moments {
        let seconds = if now < 3600.0 { 0.0 } else { time - now };
        let total = |vms: &[usize]| {
            vms.iter()
                .filter_map(|&vm| demand(vm, (now / 300.0) as usize))
                .fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1))
        };
        for host in hosts.values() {
            let (own, inbound) = (total(&host.residents), total(&host.inbound));
            let load: f64 = (own.0 + 0.1 * inbound.0) / 10_000.0;
            joules += seconds * host.fixed_watts.unwrap_or(100.0 + 100.0 * load.min(1.0));
            busy += if host.residents.is_empty() { 0.0 } else { seconds };
            overloaded += if load > 1.0 || own.1 > 1000.0 { seconds } else { 0.0 };
        }
        now = time;
        let Some(row) = row else { continue };
        let (event, vm) = (row[1], row[2].parse().unwrap_or(usize::MAX));
        for host in hosts.values_mut() {
            host.inbound.retain(|&other| other != vm);
            host.residents.retain(|&other| other != vm || !matches!(event, "stop" | "migrate_end"));
        }
        let host = hosts.get_mut(row[3]).unwrap();
        match event {
            "start" | "migrate_end" => host.residents.push(vm),
            "migrate_begin" => host.inbound.push(vm),
            "wake" => host.fixed_watts = Some(200.0),
            "ready" => host.fixed_watts = None,
            "sleep" => host.fixed_watts = Some(5.0),
            _ => assert!(matches!(event, "stop" | "migrate_abort"), "{event}"),
        }
    }
    (joules / 3.6e6, 100.0 * overloaded / busy)
}

#[test]
fn energy_and_overload_can_be_recomputed_from_the_events() {
    let scratch = scratch_with_churn();
    let results = scratch.json("sim --trace trace.csv --fleet fleet.toml --policy ecocloud --warmup 1h --events events.csv");
    let (energy_kwh, overload_pct) = recompute(&scratch.read("events.csv"));
    assert!(overload_pct > 1.0 && figure(&results, "wakes") > 0.0, "the trace must exercise both");
    assert_within(figure(&results, "energy_kwh"), energy_kwh, 1e-6);
    assert_within(figure(&results, "overload_pct"), overload_pct, 1e-6);
}

#[test]
fn one_seed_gives_the_same_events_byte_for_byte_and_another_does_not() {
    let scratch = scratch_with_churn();
    let events = |seed| {
        scratch.run(
            &format!("sim --trace trace.csv --fleet fleet.toml --seed {seed} --events events.csv"),
            0,
        );
        scratch.read("events.csv")
    };
    assert!(events(7) == events(7) && events(7) != events(8));
}

#[test]
fn a_fleet_that_is_sampled_on_several_cores_gives_the_same_events_as_on_one() {
    let scratch = Scratch::new();
    let host = "name = 'h'\ncores = 32\ncore_mhz = 2200\nmemory = '128GiB'\nnetwork = '10Gbit/s'\nwatts = [100, 300]\nsleep_watts = 0\nboot = '60s'";
    scratch.write("fleet.toml", format!("[[hosts]]\ncount = 4500\n{host}"));
    let [one, four] = ["1", "4"].map(|threads| {
        let sim =
            "sim --trace generated:vms=17000,hours=1 --fleet fleet.toml --events events.csv --json";
        (
            common::output(scratch.command(sim).env("RAYON_NUM_THREADS", threads)),
            scratch.read("events.csv"),
        )
    });
    // The last hosts ask to be emptied only if their samples have reached them.
    let source = |row: &str| row.rsplit_once(",h-")?.1.parse::<u32>().ok();
    assert!(one.1.lines().any(|row| row.contains("migrate_begin") && source(row) > Some(4400)));
    assert!(one == four);
}

#[test]
fn the_demo_over_grpc_agrees_with_the_harness() {
    let scratch = scratch_with_churn();
    let [sim, demo] = ["sim", "demo --speed 1000000"].map(|command| {
        scratch.json(&format!("{command} --trace trace.csv --fleet fleet.toml --policy ecocloud"))
    });
    assert_within(figure(&demo, "energy_kwh"), figure(&sim, "energy_kwh"), 0.08);
    assert!(figure(&demo, "wakes") > 0.0 && figure(&demo, "saving_pct") > 20.0, "{demo}");
}
