//! Times EMLS and the OpenNebula driver: `cargo bench --bench planning`.

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::Instant;

use common::Scratch;
use common::opennebula::{Cloud, Vm};
use ebb_core::policy::emls::{Goal, solve};
use ebb_core::random;
use ebb_sim::experiment::emls::{hosts, requests};

fn main() {
    println!("EMLS: the median and the slowest of 31 instances");
    let stream = &mut random::stream(1, "benchmark");
    for (vms, count) in [(10, 80), (100, 1280), (500, 12_800)] {
        let time = |seed| {
            let (requests, bins, started) =
                (requests(vms, stream), hosts(count, stream), Instant::now());
            std::hint::black_box(solve(&requests, &bins, &[Goal::Energy], seed));
            started.elapsed()
        };
        let mut times: Vec<_> = (0..31).map(time).collect();
        times.sort();
        println!("  {vms:>5} VMs on {count:>5} hosts {:>9.1?} {:>9.1?}", times[15], times[30]);
    }

    println!("The OpenNebula driver, from start to exit");
    for (task, hosts, count) in [
        ("optimize", 113, 1577),
        ("optimize", 113, 15_769),
        ("place", 500, 100),
        ("place", 500, 1000),
    ] {
        let vm = |index: usize| Vm {
            cores: [0.25, 0.5, 1.0][index % 3],
            host: (task == "optimize").then_some(index % hosts),
            ..Vm::default()
        };
        let (scratch, xml) =
            (Scratch::new(), Cloud::new(hosts, 128, (0..count).map(vm).collect()).xml());
        let input = std::fs::File::open(scratch.write("input", &xml).path("input")).unwrap();
        let started = Instant::now();
        let output = scratch.command(&format!("opennebula {task}")).stdin(input).output().unwrap();
        let (elapsed, actions) = (
            started.elapsed(),
            String::from_utf8_lossy(&output.stdout).matches("<ACTION>").count(),
        );
        assert!(output.status.success() && actions > 0);
        println!(
            "  {task:<8} {count:>5} VMs on {hosts} hosts {elapsed:>9.1?}, {actions} actions from {} MB",
            xml.len() / 1_000_000
        );
    }
}
