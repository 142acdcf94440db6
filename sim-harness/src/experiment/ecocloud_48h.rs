//! ecoCloud on 400 servers and 6,000 VMs for two days.

use std::path::Path;
use std::time::Duration;

use ebb_core::policy::Registry;
use ebb_core::random;
use ebb_core::{Mhz, Mib, Resources, Vm, VmId};
use itertools::Itertools;
use rand::seq::IndexedRandom;
use serde_json::json;
use statrs::statistics::Statistics;

use super::{ECOCLOUD_PAPER, Experiment, Report, finding};
use crate::trace::TraceVm;
use crate::{Case, CaseError, Contender, Fleet, Model, Settings, Trace};

const VMS: usize = 6000;
const VM_CPU: Mhz = Mhz(2000.0);
const STEP: Duration = Duration::from_secs(300);
const STEPS: usize = 48 * 12;
const WARMUP_STEPS: usize = 24;

/// RAM is ample, so that CPU alone decides. The paper gives no watts: idle is taken as 70% of peak.
fn fleet() -> Fleet {
    let group = |(cores, count): (u32, u32)| {
        let (idle, peak) = (cores * 28, cores * 40);
        format!(
            "[[hosts]]\nname = 'c{cores}'\ncount = {count}\ncores = {cores}\ncore_mhz = 2000\nmemory = '4TiB'\n\
             network = '1Gbit/s'\nwatts = [{idle}, {peak}]\nsleep_watts = 0\nboot = '120s'\n"
        )
    };
    Fleet::parse(&[(4, 134), (6, 133), (8, 133)].map(group).concat(), Path::new(""))
        .expect("this fleet is valid")
}

fn workload(days: &[Trace], seed: u64) -> Trace {
    let pool = days
        .iter()
        .flat_map(|day| day.vms().iter().map(move |entry| (entry, day.steps())))
        .collect_vec();
    let mut stream = random::stream(seed, "workload");
    let draw = |number| {
        let &(entry, steps) = pool.choose(&mut stream)?;
        let share = |step| {
            entry
                .demand(step % steps)
                .filter(|_| entry.vm.cpu > Mhz(0.0))
                .map_or(0.0, |demand| demand.cpu / entry.vm.cpu)
        };
        let samples = (0..STEPS)
            .map(|step| Resources { cpu: VM_CPU * share(step), ..Resources::default() })
            .collect_vec();
        let vm = Vm {
            id: VmId(0),
            name: format!("vm-{number}").into(),
            cores: 1,
            cpu: VM_CPU,
            memory: Mib(1024.0),
            label: None,
            real: None,
        };
        Some(TraceVm::recorded(vm, 0, &samples))
    };
    Trace::new("ecocloud-48h", STEP, (1..=VMS).filter_map(draw).collect())
}

pub(super) fn report(days: &[Trace], seed: u64) -> Result<Report, CaseError> {
    let (trace, fleet) = (workload(days, seed), fleet());
    let contender = Contender::choose(&Registry::default(), Model::Ebb, "ecocloud:invite=400")?;
    let settings = Settings {
        seed,
        warmup: STEP * WARMUP_STEPS as u32,
        host_loads: true,
        ..Settings::default()
    };
    let run = Case { trace: &trace, fleet: &fleet, contender: &contender, settings }.run(|| {})?;
    let (results, timeline) = (&run.results, &run.timeline);

    let active = timeline.host_loads[WARMUP_STEPS..].iter().flatten().filter(|&&load| load > 0.0);
    let in_band_pct =
        active.map(|load| if (0.5..=0.9).contains(load) { 100.0 } else { 0.0 }).mean();
    let demand = trace.totals()[WARMUP_STEPS..].iter().map(|total| total.cpu.0).collect_vec();
    let correlation = |series: Vec<f64>| {
        demand.iter().covariance(series.iter())
            / (demand.iter().std_dev() * series.iter().std_dev())
    };
    let hosts_follow = correlation(
        timeline.awake_hosts[WARMUP_STEPS..].iter().map(|&hosts| hosts.into()).collect(),
    );
    let power_follows = correlation(timeline.watts[WARMUP_STEPS..].to_vec());
    let over_floor = results.energy_kwh / results.floor_kwh;
    let findings = vec![
        finding(
            "Load of active servers",
            "between 0.5 and 0.9",
            format!(
                "mean {:.2}; in that band {in_band_pct:.0}% of the time",
                results.mean_cpu_pct / 100.0
            ),
            in_band_pct >= 90.0,
        ),
        finding(
            "Server count and power",
            "follow the load",
            format!("correlations of {hosts_follow:.2} and {power_follows:.2}"),
            hosts_follow.min(power_follows) >= 0.5,
        ),
        finding(
            "Migrations per VM-day",
            "under 0.25",
            format!("{:.2}", results.migrations_per_vm_day),
            results.migrations_per_vm_day < 0.25,
        ),
        finding(
            "Demand above capacity",
            "under 0.02% of the time",
            format!("{:.2}% of host time", results.overload_pct),
            results.overload_pct < 0.02,
        ),
        finding(
            "Energy",
            "close to the minimum",
            format!("{over_floor:.2} times the lower bound"),
            over_floor <= 1.25,
        ),
    ];
    let figures = json!({
        "mean_active_utilisation": results.mean_cpu_pct / 100.0,
        "mean_awake_hosts": results.mean_awake_hosts,
        "migrations_per_vm_day": results.migrations_per_vm_day,
        "overload_pct": results.overload_pct,
        "energy_kwh": results.energy_kwh,
        "floor_kwh": results.floor_kwh,
    });
    Ok(Experiment::EcoCloud48h.report(
        ECOCLOUD_PAPER,
        format!("400 servers of 4, 6 and 8 cores at 2 GHz; {VMS} VMs of 2 GHz drawn from the traces given, repeated to fill 48 h; the first 2 h left out"),
        figures,
        findings,
        &[
            "The paper's own 6,000 traces were not available, and its set-up is recalled rather than checked.",
            "Here a host learns of a sample only when its 5 minutes have ended, so each spike is an overload for at least that long. \
             The paper's servers watch their load every few seconds.",
            "Where the paper gives words and no figure, we call it agreement at 90% of the time in the band, correlations of 0.5, and 1.25 times the bound.",
            "Energy is modelled, with an assumed curve that idles at 70% of its peak.",
        ],
    ))
}
