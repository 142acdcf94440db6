//! Runs the real state machines under faults that a seed chooses, then heals and demands agreement.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use ebb_core::policy::Registry;
use ebb_core::random::{self, RngExt, Stream};
use ebb_core::{CacheScore, Class, Label, Mhz, Mib, Resources, Time, Vm};
use rayon::prelude::*;
use serde::Serialize;
use strum::VariantArray;

use crate::cluster::mayhem::Fault;
use crate::trace::{TraceJob, TraceVm, VmType};
use crate::{Cluster, Fleet, Scenario, Settings, Trace};

const STEP: Duration = Duration::from_secs(300);
const TROUBLED_STEPS: usize = 24;
/// A VM keeps off a host that failed it for an hour, and twice as long after each repeat.
const CONVERGENCE_STEPS: usize = 12 * 12;

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub seed: u64,
    pub policy: String,
    pub cause: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub seeds: u64,
    pub violations: usize,
    pub failures: Vec<Failure>,
    /// How often each was injected.
    pub faults: BTreeMap<&'static str, u64>,
    /// How many seeds ran each.
    pub policies: BTreeMap<&'static str, u64>,
    pub migrations: u64,
}

impl Report {
    fn merge(mut self, other: Self) -> Self {
        other
            .faults
            .into_iter()
            .for_each(|(fault, count)| *self.faults.entry(fault).or_default() += count);
        other
            .policies
            .into_iter()
            .for_each(|(policy, count)| *self.policies.entry(policy).or_default() += count);
        self.failures.extend(other.failures);
        Self {
            seeds: self.seeds + other.seeds,
            violations: self.failures.len(),
            migrations: self.migrations + other.migrations,
            ..self
        }
    }
}

fn fleet(stream: &mut Stream) -> Fleet {
    let hosts = |(site, cores): (&str, u32), count: u32| {
        format!(
            "[[sites]]\nname = '{site}'\nco2_g_per_kwh = {cores}\n[[hosts]]\nname = '{site}'\nsite = '{site}'\ncount = {count}\nper_rack = 5\ncores = {cores}\n\
         core_mhz = 2500\nmemory = '12000MiB'\nnetwork = '1Gbit/s'\nwatts = [100, 200]\nsleep_watts = 5\nboot = '120s'\n"
        )
    };
    let text = format!(
        "[limits]\nmigrate_between_sites = {}\n[[tenants]]\nname = 'a'\nslots = 6\ngroups = [0]\n[[tenants]]\nname = 'b'\nslots = 4\ngroups = [1]\n\
         [budget]\nslot_price_per_hour = 1\nperiod = '1h'\n{}\n{}{}",
        stream.random::<bool>(),
        if stream.random() { "cost_cap = 7" } else { "" },
        hosts(("east", 8), stream.random_range(12..=14)),
        hosts(("west", 6), stream.random_range(10..=12)),
    );
    Fleet::parse(&text, Path::new("")).expect("this fleet is valid")
}

/// The load swings while faults strike, so that there are always moves to interrupt.
fn trace(heaviest: Class, stream: &mut Stream) -> Trace {
    let label = |stream: &mut Stream| {
        (
            Class::ALL[stream.random_range(0..9_usize).div_ceil(3)],
            CacheScore::new(stream.random_range(0..=CacheScore::MAX)).unwrap_or_default(),
        )
    };
    let vm = |number: usize| {
        let first =
            if number.is_multiple_of(5) { stream.random_range(1..TROUBLED_STEPS) } else { 0 };
        let steps = if number.is_multiple_of(7) {
            stream.random_range(1..12)
        } else {
            TROUBLED_STEPS + CONVERGENCE_STEPS + 1 - first
        };
        let cpu = |step: usize| {
            if step < TROUBLED_STEPS && (step / 4 + number / 80) % 2 == 1 { 2300.0 } else { 700.0 }
        };
        let samples: Vec<Resources> =
            (first..first + steps).map(|step| Resources::new(cpu(step), 500.0, 1.0)).collect();
        let (class, score) = label(stream);
        let label = Label { class: class.max(Class::Discrete), score, ..Label::default() }
            .shared()
            .filter(|_| number.is_multiple_of(20));
        TraceVm::recorded(
            Vm {
                label,
                ..Vm::new(
                    &format!("vm-{number}"),
                    1,
                    Mhz(2500.0),
                    Mib(stream.random_range(500.0..1500.0)),
                )
            },
            first,
            &samples,
        )
    };
    let vms = (0..100).map(vm).collect();
    let job = |number: i64| {
        let (submit, work) = (
            Time(stream.random_range(1000..6_000_000)),
            Duration::from_secs(stream.random_range(30..1500)),
        );
        let job = TraceJob::new(
            number,
            submit,
            work,
            stream.random_range(1..=4),
            VmType { mhz: Mhz(2000.0), memory_mib: Mib(1000.0) },
        );

        let (class, score) = label(stream);
        TraceJob {
            class: class.max(heaviest),
            score,
            group: Some(stream.random_range(0..3)),
            ..job
        }
    };
    Trace::new("chaos", STEP, vms).with_jobs((0..14).map(job).collect())
}

/// One seed always gives the same faults, policy and result.
pub fn run_seed(registry: &Registry, seed: u64) -> Report {
    let mut stream = random::stream(seed, "chaos");
    let definitions = registry.definitions();
    // The default policy gets a third of the seeds.
    let name = if seed.is_multiple_of(3) {
        Registry::DEFAULT_POLICY
    } else {
        definitions[stream.random_range(0..definitions.len())].name
    };
    let spec = if stream.random_ratio(1, 3) { format!("{name}:admission=on") } else { name.into() };
    // An IntenseHPC job would wait for ever for an empty host, under a policy that empties none.
    let heaviest = if ["none", "emls"].contains(&name) { Class::Discrete } else { Class::Intense };
    let (fleet, trace) = (fleet(&mut stream), trace(heaviest, &mut stream));
    let settings =
        Settings { seed, limits: Some(stream.random_ratio(3, 4)), ..Settings::default() };
    let mut report = Report { seeds: 1, policies: [(name, 1)].into(), ..Report::default() };
    let run = || -> Result<(), Box<dyn std::error::Error>> {
        let policy = registry.choose(&spec)?;
        let mut cluster = Cluster::new(Scenario::new(&trace, &fleet, &policy, settings)?)?;
        cluster.unleash(stream);
        let troubled = cluster.run_until(trace.time_of(TROUBLED_STEPS));
        report.faults = Fault::VARIANTS
            .iter()
            .map(|&fault| (fault.into(), cluster.mayhem().counts[fault as usize]))
            .collect();
        report.migrations =
            cluster.world().timeline().migrations.iter().copied().map(u64::from).sum();
        troubled?;
        for step in TROUBLED_STEPS + 1..=TROUBLED_STEPS + CONVERGENCE_STEPS {
            cluster.heal();
            cluster.run_until(trace.time_of(step))?;
            if cluster.check_agreement().is_ok() {
                break;
            }
        }
        Ok(cluster.check_agreement()?)
    };
    let cause = catch_unwind(AssertUnwindSafe(run))
        .map_or(Some("a state machine panicked".into()), |result| {
            result.err().map(|error| error.to_string())
        });
    Report::default().merge(Report {
        failures: cause.map(|cause| Failure { seed, policy: spec, cause }).into_iter().collect(),
        ..report
    })
}

/// On all cores.
pub fn run(registry: &Registry, seeds: std::ops::Range<u64>, on_seed: impl Fn() + Sync) -> Report {
    seeds
        .into_par_iter()
        .map(|seed| run_seed(registry, seed))
        .inspect(|_| on_seed())
        .reduce(Report::default, Report::merge)
}
