//! A made-up workload with daily cycles, bursts and churn. Demand is computed when asked for, so
//! a million VMs need no memory for samples.

use std::str::FromStr;
use std::sync::Arc;

use ebb_core::policy::{Parameter, Params, PolicyError, parse_number};
use ebb_core::random::{self, RngExt, Stream};
use ebb_core::{CacheScore, Class, Label, Mhz, Mib, Resources, Vm};
use rand::SeedableRng;
use rand_xoshiro::SplitMix64;

use super::{PUBLISHED_STEP, Trace, TraceVm, Usage};

const STEPS_PER_HOUR: usize = 12;
const STEPS_PER_DAY: f64 = 288.0;
const VMS_MAX: usize = 10_000_000;
const HOURS_MAX: usize = 24 * 366;
const CORE: Mhz = Mhz(2200.0);
const CORES: [u32; 8] = [2, 4, 4, 8, 8, 8, 16, 16];
const SHORT_LIVED_SHARE: f64 = 0.2;
const HPC_CLASSES: [Class; 6] = [
    Class::Intense,
    Class::Discrete,
    Class::Discrete,
    Class::Concurrent,
    Class::Concurrent,
    Class::Concurrent,
];
/// A burst lasts half an hour, and begins in one half hour of a hundred.
const BURST_STEPS: usize = 6;
const BURST_CHANCE: f64 = 0.01;

/// The settings of a generated trace. It parses from `generated[:vms=N,hours=N,hpc=SHARE,seed=N]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Generator {
    /// In all. A fifth of them live for only a few hours.
    pub vms: usize,
    pub hours: usize,
    /// The share of all VMs that have an HPC class and a cache score. They are among the short-lived.
    pub hpc: f64,
    pub seed: u64,
}

impl Default for Generator {
    /// Keeps 200 default servers about 30% busy.
    fn default() -> Self {
        Self { vms: 2400, hours: 24, hpc: 0.05, seed: 1 }
    }
}

impl Generator {
    pub const NAME: &str = "generated";

    pub fn generate(&self) -> Trace {
        let steps = self.hours * STEPS_PER_HOUR;
        let mut stream = random::stream(self.seed, Self::NAME);
        let mut labels = random::stream(self.seed, "labels");
        let width = self.vms.to_string().len();
        let vms = (1..=self.vms).map(|number| {
            draw_vm(format!("vm-{number:0width$}"), steps, self.hpc, &mut stream, &mut labels)
        });
        let name = format!(
            "{}:vms={},hours={},hpc={},seed={}",
            Self::NAME,
            self.vms,
            self.hours,
            self.hpc,
            self.seed
        );
        Trace { steps, ..Trace::new(name, PUBLISHED_STEP, vms.collect()) }
    }
}

impl FromStr for Generator {
    type Err = PolicyError;

    fn from_str(spec: &str) -> Result<Self, PolicyError> {
        const KEYS: &[Parameter] = &[
            Parameter { key: "vms", default: "2400", about: "" },
            Parameter { key: "hours", default: "24", about: "" },
            Parameter { key: "hpc", default: "5%", about: "" },
            Parameter { key: "seed", default: "1", about: "" },
        ];
        let params =
            Params::parse(Self::NAME, KEYS, spec.split_once(':').map_or("", |(_, rest)| rest))?;
        let up_to = |key, max: usize| {
            params.get(key, &format!("1 to {max}"), |text| {
                text.parse().ok().filter(|n| (1..=max).contains(n))
            })
        };
        Ok(Self {
            vms: up_to("vms", VMS_MAX)?,
            hours: up_to("hours", HOURS_MAX)?,
            hpc: params.get("hpc", "a share from 0 to 20%", |text| {
                parse_number(text).filter(|share| (0.0..=SHORT_LIVED_SHARE).contains(share))
            })?,
            seed: params.count("seed")? as u64,
        })
    }
}

fn draw_label(chance: f64, stream: &mut Stream) -> Option<Arc<Label>> {
    let class = HPC_CLASSES[stream.random_range(0..HPC_CLASSES.len())];
    let score = CacheScore::new(stream.random_range(0..=CacheScore::MAX)).ok()?;
    Label { class, score, ..Label::default() }.shared().filter(|_| stream.random::<f64>() < chance)
}

fn draw_vm(
    name: String,
    steps: usize,
    hpc: f64,
    stream: &mut Stream,
    labels: &mut Stream,
) -> TraceVm {
    let cores = CORES[stream.random_range(0..CORES.len())];
    let memory = Mib(f64::from(cores) * 1024.0 * f64::from(stream.random_range(1..=3)));
    let mut vm = Vm::new(&name, cores, CORE * f64::from(cores), memory);
    let life = if stream.random_bool(SHORT_LIVED_SHARE) {
        let start = stream.random_range(0..steps);
        vm.label = draw_label(hpc / SHORT_LIVED_SHARE, labels).filter(|_| start > 0);
        start..steps.min(start + stream.random_range(STEPS_PER_HOUR..8 * STEPS_PER_HOUR))
    } else {
        0..steps
    };
    TraceVm {
        vm: Arc::new(vm),
        first_host: None,
        is_movable: true,
        lives: vec![life],
        usage: Usage::Generated(Profile::draw(stream)),
    }
}

impl TraceVm {
    /// A made-up load for any VM, which never ends.
    pub fn generated(vm: Arc<Vm>) -> Self {
        let usage = Usage::Generated(Profile::draw(&mut random::stream(0, &vm.name)));
        Self {
            vm,
            first_host: None,
            is_movable: true,
            lives: std::iter::once(0..usize::MAX).collect(),
            usage,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Profile {
    seed: u64,
    /// Mean CPU demand, as a share of the VM's size.
    mean: f32,
    /// How far the daily cycle swings, as a share of the mean.
    swing: f32,
    /// The busiest time, as a share of the day.
    peak_at: f32,
    memory_share: f32,
}

impl Profile {
    fn draw(stream: &mut Stream) -> Self {
        Self {
            seed: stream.random(),
            mean: 0.08 + 0.52 * stream.random::<f32>().powi(2),
            swing: stream.random_range(0.2..0.8),
            peak_at: stream.random_range(0.5..0.7),
            memory_share: stream.random_range(0.3..0.9),
        }
    }

    /// From 0 to 1, and the same whenever it is asked for.
    fn noise(&self, layer: u64, index: usize) -> f64 {
        SplitMix64::seed_from_u64(self.seed.wrapping_add(index as u64 * 4 + layer)).random()
    }

    pub(super) fn demand(&self, vm: &Vm, step: usize) -> Resources {
        // A smoothed triangle wave: close to a cosine, and the same on every platform.
        let from_peak = (step as f64 / STEPS_PER_DAY + 1.0 - f64::from(self.peak_at)).fract();
        let height = (2.0 * from_peak - 1.0).abs();
        let daily = 2.0 * height * height * (3.0 - 2.0 * height) - 1.0;

        let (hour, within) =
            (step / STEPS_PER_HOUR, (step % STEPS_PER_HOUR) as f64 / STEPS_PER_HOUR as f64);
        let drift = self.noise(0, hour) * (1.0 - within) + self.noise(0, hour + 1) * within - 0.5;
        let jitter = self.noise(1, step) - 0.5;
        let offset = self.seed as usize % BURST_STEPS;
        let burst =
            if self.noise(2, (step + offset) / BURST_STEPS) < BURST_CHANCE { 0.4 } else { 0.0 };

        let level = f64::from(self.mean) * (1.0 + f64::from(self.swing) * daily);
        let cpu = vm.cpu * (level * (1.0 + 0.4 * drift + 0.3 * jitter) + burst).min(1.0);
        Resources::new(cpu.0, vm.memory.0 * f64::from(self.memory_share), cpu.0 / 50.0)
    }
}
