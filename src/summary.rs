//! The result of one replay, beside its baseline.

use std::fmt;

use ebb_proto::v1;
use ebb_sim::trace::Skipped;
use ebb_sim::{Case, Fleet, Record, Results, Run};
use serde::Serialize;

use crate::output;

#[derive(Serialize)]
pub struct Summary<'a> {
    #[serde(flatten)]
    record: Record,
    jobs_skipped: &'a Skipped,
    waiting: Vec<Waiting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenancy: Option<v1::TenantList>,
    fleet: &'a Fleet,
    #[serde(skip)]
    baseline: Results,
}

#[derive(Serialize)]
struct Waiting {
    vm: String,
    reason: String,
}

impl<'a> Summary<'a> {
    pub fn new(case: &Case<'a>, run: Run, baseline: Results) -> Self {
        let waiting = run.waiting.into_iter().map(|(vm, reason)| Waiting { vm, reason }).collect();
        Self {
            record: case.record(run.results, &baseline),
            jobs_skipped: &case.trace.skipped,
            tenancy: run.tenants.map(Into::into),
            waiting,
            fleet: case.fleet,
            baseline,
        }
    }

    pub fn print(&self, json: bool) -> anyhow::Result<()> {
        if json { output::print_json(self) } else { output::print(self) }
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record {
            trace, policy, seed, limits, admission, results, warmup_s, saving_pct, ..
        } = &self.record;
        let baseline = &self.baseline;
        write!(
            f,
            "{trace}: {} VMs on {} hosts, {:.1} h",
            results.vms, results.hosts, results.hours
        )?;
        if *warmup_s > 0.0 {
            write!(f, " after a warm-up of {:.1} h", warmup_s / 3600.0)?;
        }
        writeln!(f, "; seed {seed}, limits {limits}, admission {admission}\n")?;

        let row = |label: &str, decimals: usize, figure: fn(&Results) -> f64| {
            vec![
                label.into(),
                format!("{:.decimals$}", figure(results)),
                format!("{:.decimals$}", figure(baseline)),
            ]
        };
        let rows = [
            row("Energy, kWh", 2, |r| r.energy_kwh),
            row("Lower bound, kWh", 2, |r| r.floor_kwh),
            row("Hosts awake, mean", 1, |r| r.mean_awake_hosts),
            row("CPU of hosts in use, %", 1, |r| r.mean_cpu_pct),
            row("Overloaded, % of host time", 2, |r| r.overload_pct),
            row("Demand unserved, %", 3, |r| r.unserved_pct),
            row("Migrations", 0, |r| r.migrations as f64),
            row("Migrations per VM-day", 2, |r| r.migrations_per_vm_day),
            row("Hosts put to sleep", 0, |r| r.sleeps as f64),
            row("Hosts woken", 0, |r| r.wakes as f64),
        ];
        let literature = [
            row("SLATAH, %", 3, |r| r.slatah_pct),
            row("PDM, %", 4, |r| r.pdm_pct),
            row("SLAV, %", 6, |r| r.slav_pct),
        ];
        let jobs = [
            row("Jobs finished", 0, |r| r.jobs.jobs_finished as f64),
            row("Jobs too large ever to run", 0, |r| r.jobs.jobs_rejected as f64),
            row("Makespan, h", 1, |r| r.jobs.makespan_s / 3600.0),
            row("Jobs an hour", 2, |r| r.jobs.throughput_per_h),
            row("Wait, mean, s", 0, |r| r.jobs.mean_wait_s),
            row("Wait, 95th percentile, s", 0, |r| r.jobs.p95_wait_s),
            row("PUE, modelled", 3, |r| r.pue),
        ];
        let co2 = results.co2_kg.map(|_| row("CO2, kg", 2, |r| r.co2_kg.unwrap_or_default()));
        let cost = results.cost.map(|_| row("Cost of energy", 2, |r| r.cost.unwrap_or_default()));
        let slowdown = results
            .jobs
            .hpc_slowdown
            .map(|_| row("HPC slowdown, modelled", 4, |r| r.jobs.hpc_slowdown.unwrap_or(1.0)));
        let rows = rows
            .into_iter()
            .chain(literature.into_iter().filter(|_| results.cloudsim.is_some()))
            .chain(jobs.into_iter().filter(|_| results.jobs.jobs > 0))
            .chain(slowdown)
            .chain(co2)
            .chain(cost);
        writeln!(f, "{}\n", output::table(&["", policy, "none"], rows, 1))?;

        if let Some(tenancy) = &self.tenancy {
            writeln!(f, "{}\n", crate::commands::tenants::describe(tenancy))?;
        }
        if results.beyond_fleet_pct > 0.0 {
            let share = results.beyond_fleet_pct;
            writeln!(
                f,
                "Demand was beyond the whole fleet for {share:.2}% of the time; no policy can avoid that overload."
            )?;
        }
        if let Some(Waiting { vm, reason }) = self.waiting.first() {
            writeln!(
                f,
                "VMs still waiting at the end: {}. `{vm}` waits because {reason}.",
                self.waiting.len()
            )?;
        }
        let (saved, share) = (baseline.energy_kwh - results.energy_kwh, saving_pct.abs());
        let against = match results.cloudsim {
            Some(extras) => {
                let deleted = extras.vms_deleted;
                writeln!(
                    f,
                    "The CloudSim model deleted {deleted} of {} VMs when they first went idle (see docs/cloudsim.md).",
                    results.vms
                )?;
                "CloudSim's static placement"
            }
            None => "keeping every host awake",
        };
        match saved >= 0.0 {
            true => write!(f, "Saving: {share:.1}% ({saved:.2} kWh) against {against}.")?,
            false => write!(f, "No saving: {share:.1}% ({:.2} kWh) more than {against}.", -saved)?,
        }
        write!(f, "\nEnergy is modelled from the hosts' power curves, not metered.")
    }
}
