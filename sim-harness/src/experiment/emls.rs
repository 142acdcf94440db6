//! The EMLS-ONC paper's grid of batch sizes and its run of twenty cycles, against first fit.

use ebb_core::policy::emls::{Bin, Goal, Request, SITES, Solution, first_fit, pareto, solve};
use ebb_core::random::{self, RngExt, Stream};
use ebb_core::{Mhz, Mib};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use serde_json::json;
use statrs::statistics::Statistics;

use super::{Experiment, Report, Table, finding};
use crate::compare::charts;

const VMS: [usize; 4] = [1, 10, 40, 100];
const HOSTS: [usize; 4] = [5, 80, 320, 1280];
/// In percent, worked out from the paper's energies.
const PUBLISHED: [[&str; 4]; 4] = [
    ["-", "37", "29", "20"],
    ["-", "-15", "36", "10"],
    ["-", "24", "19", "8"],
    ["-", "4", "6", "-"],
];
const INSTANCES: usize = 30;
const CYCLES: usize = 20;
/// The paper counts processors whatever their speed, so each is taken to be this.
const PROCESSOR: Mhz = Mhz(1000.0);
const GIB: Mib = Mib(1024.0);

pub fn requests(count: usize, stream: &mut Stream) -> Vec<Request> {
    let request = |_| Request {
        cpu: PROCESSOR * (f64::from(stream.random_range(1..=18)) / 2.0),
        memory: GIB * f64::from(stream.random_range(1..=3)),
        hours: stream.random_range(1..=10).into(),
        allowed: Vec::new(),
    };
    (0..count).map(request).collect()
}

pub fn hosts(count: usize, stream: &mut Stream) -> Vec<Bin> {
    let host = |_| {
        let (cores, gib) =
            (f64::from(stream.random_range(1..=24)), f64::from(stream.random_range(2..=24)));
        let (core, taken) = (
            Mhz(stream.random_range(1000.0..3000.0)),
            f64::from(stream.random_range(0..=10)) / 2.0,
        );
        let rates = SITES[stream.random_range(0..SITES.len())]
            .hourly(core)
            .map(|hourly| hourly / PROCESSOR.0);
        Bin {
            free_cpu: PROCESSOR * (cores - taken).max(0.0),
            free_memory: GIB * (gib - taken).max(0.0),
            memory: GIB * gib,
            core,
            rates,
        }
    };
    (0..count).map(host).collect()
}

struct Cell {
    vms: usize,
    hosts: usize,
    /// Over the instances in which both placed as many.
    saving_pct: Option<f64>,
    placed_more: usize,
    worse: usize,
}

fn saving_pct(ours: f64, baseline: f64) -> f64 {
    100.0 * (1.0 - ours / baseline)
}

fn cell(vms: usize, host_count: usize, seed: u64) -> Cell {
    let instance = |number: usize| {
        let stream = &mut random::stream(seed, &format!("{vms} {host_count} {number}"));
        let (requests, bins) = (requests(vms, stream), hosts(host_count, stream));
        (solve(&requests, &bins, &[Goal::Energy], stream.random()), first_fit(&requests, &bins))
    };
    let pairs: Vec<(Solution, Solution)> = (0..INSTANCES).into_par_iter().map(instance).collect();
    let alike =
        pairs.iter().filter(|(ours, baseline)| ours.placed == baseline.placed && ours.placed > 0);
    let savings =
        alike.map(|(ours, baseline)| saving_pct(ours.totals[0], baseline.totals[0])).collect_vec();
    Cell {
        vms,
        hosts: host_count,
        worse: pairs.iter().filter(|(ours, baseline)| ours.placed < baseline.placed).count()
            + savings.iter().filter(|&&saving| saving < -1e-9).count(),
        placed_more: pairs.iter().filter(|(ours, baseline)| ours.placed > baseline.placed).count(),
        saving_pct: (!savings.is_empty()).then(|| savings.mean()),
    }
}

/// The VMs placed and the kWh, when each cycle's VMs keep their room.
fn long_run(seed: u64, place: impl Fn(&[Request], &[Bin]) -> Solution) -> (usize, f64) {
    let stream = &mut random::stream(seed, "cycles");
    let (mut bins, mut waiting, mut total) = (hosts(HOSTS[3], stream), Vec::new(), (0, 0.0));
    for _ in 0..CYCLES {
        waiting.extend(requests(VMS[3], stream));
        let solution = place(&waiting, &bins);
        total = (total.0 + solution.placed, total.1 + solution.totals[0]);
        for (request, host) in std::mem::take(&mut waiting).into_iter().zip(solution.hosts) {
            match host.map(|host| &mut bins[host]) {
                Some(bin) => {
                    (bin.free_cpu, bin.free_memory) =
                        (bin.free_cpu - request.cpu, bin.free_memory - request.memory)
                }
                None => waiting.push(request),
            }
        }
    }
    total
}

pub(super) fn report(seed: u64) -> std::io::Result<Report> {
    let cells = iproduct!(VMS, HOSTS).map(|(vms, hosts)| cell(vms, hosts, seed)).collect_vec();
    let mean_saving =
        cells.iter().filter(|cell| cell.hosts >= 80).filter_map(|cell| cell.saving_pct).mean();
    let worse: usize = cells.iter().map(|cell| cell.worse).sum();
    let (ours, baseline) = (
        long_run(seed, |requests, bins| solve(requests, bins, &[Goal::Energy], seed)),
        long_run(seed, first_fit),
    );
    let (long_saving, more) =
        (saving_pct(ours.1, baseline.1), -saving_pct(ours.0 as f64, baseline.0 as f64) + 0.0);

    let stream = &mut random::stream(seed, "pareto");
    let (batch, bins) = (requests(VMS[3], stream), hosts(HOSTS[2], stream));
    let front = pareto(&batch, &bins, &[Goal::Energy, Goal::Quality], seed);
    let point = |solution: &Solution| (solution.totals[0], solution.totals[3]);
    let points = front.solutions.iter().map(point).collect_vec();
    let chart = charts::pareto_front(
        ["Energy, kWh (modelled)", "Slowness Q: less is better"],
        &points,
        points[front.compromise],
        point(&first_fit(&batch, &bins)),
    )?;

    let row = |(cell, published): (&Cell, &str)| {
        let saving = cell.saving_pct.map_or("-".into(), |saving| format!("{saving:.1}"));
        vec![
            format!("{} on {}", cell.vms, cell.hosts),
            published.into(),
            saving,
            cell.placed_more.to_string(),
        ]
    };
    let table = Table {
        headings: vec![
            "VMs on hosts",
            "Published saving, %",
            "Ours, %",
            "Instances with more placed",
        ],
        rows: cells.iter().zip(PUBLISHED.concat()).map(row).collect(),
    };
    let grid = cells.iter().map(|cell| json!({ "vms": cell.vms, "hosts": cell.hosts, "saving_pct": cell.saving_pct, "placed_more": cell.placed_more, "worse": cell.worse }));
    let report = Experiment::Emls.report(
        "Kessaci, Melab and Talbi, \"An Energy-aware Multi-start Local Search Heuristic for Scheduling VMs on the OpenNebula Cloud Distribution\" (2012)",
        format!("{INSTANCES} instances in each cell, and {CYCLES} cycles of 100 VMs on 1,280 hosts"),
        json!({
            "saving_pct": mean_saving,
            "grid": grid.collect_vec(),
            "cycles": { "saving_pct": long_saving, "placed": ours.0, "baseline_placed": baseline.0, "energy_kwh": ours.1, "baseline_kwh": baseline.1 },
            "pareto": points.iter().map(|(energy, slowness)| json!({ "energy_kwh": energy, "slowness": slowness })).collect_vec(),
        }),
        vec![
            finding("Mean saving on 80 or more hosts", "-15 to 37%", format!("{mean_saving:.1}%"), mean_saving > 0.0),
            finding("Instances worse than first fit", "some", worse.to_string(), worse > 0),
            finding("Saving over 20 cycles", "28.6%", format!("{long_saving:.1}%"), (long_saving - 28.6).abs() < 5.0),
            finding("More VMs placed over 20 cycles", "2.75%", format!("{more:.2}%"), (more - 2.75).abs() < 2.0),
        ],
        &[
            "Our hosts are drawn more unevenly than the paper's seem to be, so a greater saving does not mean a better search.",
            "One start begins from first fit, so ours cannot be worse than it.",
            "Energy is modelled, and in the grid is compared only where both placed as many VMs.",
        ],
    );
    Ok(Report { table: Some(table), chart: Some(chart), ..report })
}
