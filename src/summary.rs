//! The result of one replay, beside its baseline.

use std::fmt;

use ebb_sim::{Fleet, Results, Run, Scenario};
use serde::Serialize;

use crate::output;

#[derive(Serialize)]
pub struct Summary<'a> {
    trace: &'a str,
    policy: String,
    seed: u64,
    model: &'static str,
    limits: &'static str,
    warmup_s: f64,
    #[serde(flatten)]
    results: &'a Results,
    baseline_kwh: f64,
    baseline_overload_pct: f64,
    saving_pct: f64,
    energy_basis: &'static str,
    waiting: Vec<Waiting<'a>>,
    fleet: &'a Fleet,
    #[serde(skip)]
    baseline: &'a Results,
}

#[derive(Serialize)]
struct Waiting<'a> {
    vm: &'a str,
    reason: &'a str,
}

impl<'a> Summary<'a> {
    pub fn new(scenario: &Scenario<'a>, run: &'a Run, baseline: &'a Results) -> Self {
        Self {
            trace: &scenario.trace.name,
            policy: scenario.policy.to_string(),
            seed: scenario.settings.seed,
            model: "ebb",
            limits: if scenario.is_limited() { "on" } else { "off" },
            warmup_s: scenario.settings.warmup.as_secs_f64(),
            results: &run.results,
            baseline_kwh: baseline.energy_kwh,
            baseline_overload_pct: baseline.overload_pct,
            saving_pct: 100.0
                * (1.0 - run.results.energy_kwh / baseline.energy_kwh.max(f64::MIN_POSITIVE)),
            energy_basis: "modelled",
            waiting: run.waiting.iter().map(|(vm, reason)| Waiting { vm, reason }).collect(),
            fleet: scenario.fleet,
            baseline,
        }
    }

    pub fn print(&self, json: bool) -> anyhow::Result<()> {
        if json { output::print_json(self) } else { output::print(self) }
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { trace, policy, seed, limits, results, baseline, .. } = self;
        write!(
            f,
            "{trace}: {} VMs on {} hosts, {:.1} h",
            results.vms, results.hosts, results.hours
        )?;
        if self.warmup_s > 0.0 {
            write!(f, " after a warm-up of {:.1} h", self.warmup_s / 3600.0)?;
        }
        writeln!(f, "; seed {seed}, limits {limits}\n")?;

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
        writeln!(f, "{}\n", output::table(&["", policy, "none"], rows, 1))?;

        if let Some(Waiting { vm, reason }) = self.waiting.first() {
            writeln!(
                f,
                "VMs still waiting at the end: {}. `{vm}` waits because {reason}.",
                self.waiting.len()
            )?;
        }
        let (saved, share) = (baseline.energy_kwh - results.energy_kwh, self.saving_pct.abs());
        match saved >= 0.0 {
            true => {
                write!(f, "Saving: {share:.1}% ({saved:.2} kWh) against keeping every host awake.")?
            }
            false => write!(
                f,
                "No saving: {share:.1}% ({:.2} kWh) more than keeping every host awake.",
                -saved
            )?,
        }
        write!(f, "\nEnergy is modelled from the hosts' power curves, not metered.")
    }
}
