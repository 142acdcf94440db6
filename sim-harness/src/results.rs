use serde::Serialize;

use crate::Event;

/// What a run measured, after its warm-up. docs/simulation.md defines each figure.
/// Energy is modelled from power curves, never metered.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Results {
    pub vms: usize,
    pub hosts: usize,
    pub hours: f64,
    pub energy_kwh: f64,
    /// `None` unless every host has a site with that rate.
    pub co2_kg: Option<f64>,
    pub cost: Option<f64>,
    pub floor_kwh: f64,
    pub overload_pct: f64,
    pub unserved_pct: f64,
    /// The share of time in which demand exceeded the whole fleet's CPU or bandwidth.
    pub beyond_fleet_pct: f64,
    pub migrations: u64,
    pub migrations_per_vm_day: f64,
    pub wakes: u64,
    pub sleeps: u64,
    pub pdm_pct: f64,
    pub slatah_pct: f64,
    pub slav_pct: f64,
    pub esv: f64,
    pub mean_awake_hosts: f64,
    /// Of the hosts that run a VM.
    pub mean_cpu_pct: f64,
    /// The time that VMs spent without a host.
    pub waiting_vm_hours: f64,
    /// Over the time that hosts are awake.
    pub cpu_util_pct: f64,
    pub memory_util_pct: f64,
    pub network_util_pct: f64,
    pub pue: f64,
    #[serde(flatten)]
    pub jobs: JobResults,
    #[serde(flatten)]
    pub cloudsim: Option<crate::cloudsim::Extras>,
}

/// Of the jobs that were submitted after the warm-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct JobResults {
    pub jobs: usize,
    pub jobs_finished: usize,
    /// Too large for the empty fleet.
    pub jobs_rejected: usize,
    pub makespan_s: f64,
    pub throughput_per_h: f64,
    /// Modelled. With no HPC job it is of the HPC VMs, and with none of those `None`.
    pub hpc_slowdown: Option<f64>,
    pub mean_wait_s: f64,
    pub p95_wait_s: f64,
    pub max_wait_s: f64,
}

/// A run step by step, warm-up included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// At the end of the step, booting hosts included.
    pub awake_hosts: Vec<u32>,
    /// Mean over the step.
    pub watts: Vec<f64>,
    pub migrations: Vec<u32>,
    /// For each step, or of a long trace for 2,000 evenly spaced ones, each host's CPU utilisation at its end; NaN while asleep.
    /// Empty unless [`Settings::host_loads`](crate::Settings) is set.
    pub host_loads: Vec<Vec<f32>>,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub results: Results,
    pub timeline: Timeline,
    /// Empty unless [`Settings::events`](crate::Settings) is set.
    pub events: Vec<Event>,
    /// The name of each VM that was still waiting at the end, and why.
    pub waiting: Vec<(String, String)>,
    pub tenants: Option<ebb_core::tenancy::Statement>,
}
