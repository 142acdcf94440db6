//! What each VM demands over time: read from files, or generated. docs/files.md has the formats.

mod classes;
mod clusters;
mod columns;
mod generator;
mod grid;
mod headerless;
mod history;
mod jobs;
mod numbers;
pub(crate) mod rates;
mod read;
mod sizes;
mod swf;
mod table;
mod timestamps;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use classes::{Classification, Cluster};
use ebb_core::{CacheScore, Class, Mib, Resources, Time, Vm, VmId};
pub use generator::Generator;
pub use history::{Observation, Recording, SeenHost, SeenHosts};
pub use jobs::{Seat, Selection, TraceJob};
pub use rates::instant;
pub use read::{Format, ReadOptions};
pub use sizes::{Sizes, VmType};
pub use swf::Skipped;

/// The step of every published format.
const PUBLISHED_STEP: Duration = Duration::from_secs(300);
const STEPS_MAX: usize = 1_000_000;
/// How many lines of title and notes may stand above the header.
const PREAMBLE_LINES_MAX: usize = 50;

/// VMs and their demand on a regular grid, and jobs. A VM's id is its position, or its [`Seat`].
#[derive(Clone, Debug)]
pub struct Trace {
    pub name: String,
    /// What was assumed in reading it, for the user to see.
    pub notes: Vec<String>,
    /// Those that a history names.
    pub hosts: SeenHosts,
    /// Of a job log.
    pub skipped: Skipped,
    pub classification: Option<Classification>,
    step: Duration,
    steps: usize,
    vms: Vec<TraceVm>,
    jobs: Vec<TraceJob>,
}

#[derive(Clone, Debug)]
pub struct TraceVm {
    pub vm: Arc<Vm>,
    /// Where a history first has it.
    pub first_host: Option<Arc<str>>,
    pub is_movable: bool,
    /// The steps in which it runs, in order.
    lives: Vec<Range<usize>>,
    usage: Usage,
}

#[derive(Clone, Debug)]
enum Usage {
    /// In MHz, MiB and Mbit/s, from step `first`. A resource that was not measured is empty.
    Recorded {
        first: usize,
        cpu: Vec<f32>,
        memory: Vec<f32>,
        network: Vec<f32>,
    },
    Generated(generator::Profile),
}

impl TraceVm {
    /// A VM that runs from step `first` for as long as it has samples.
    pub fn recorded(vm: Vm, first: usize, samples: &[Resources]) -> Self {
        let series = |amount: fn(&Resources) -> f64| {
            samples.iter().map(|sample| amount(sample) as f32).collect()
        };
        let usage = Usage::Recorded {
            first,
            cpu: series(|s| s.cpu.0),
            memory: series(|s| s.memory.0),
            network: series(|s| s.network.0),
        };
        Self {
            vm: Arc::new(vm),
            first_host: None,
            is_movable: true,
            lives: std::iter::once(first..first + samples.len()).collect(),
            usage,
        }
    }

    pub(crate) fn lives(&self) -> &[Range<usize>] {
        &self.lives
    }

    pub fn runs_in(&self, step: usize) -> bool {
        let later = self.lives.partition_point(|life| life.end <= step);
        self.lives.get(later).is_some_and(|life| life.start <= step)
    }

    /// Its demand throughout a step, capped at its size. `None` if it is stopped.
    pub fn demand(&self, step: usize) -> Option<Resources> {
        if !self.runs_in(step) {
            return None;
        }
        let raw = match &self.usage {
            Usage::Recorded { first, cpu, memory, network } => {
                let at = |series: &[f32]| series.get(step - first).copied().map_or(0.0, f64::from);
                Resources::new(at(cpu), at(memory), at(network))
            }
            Usage::Generated(profile) => profile.demand(&self.vm, step),
        };
        Some(Resources {
            cpu: raw.cpu.min(self.vm.cpu),
            memory: raw.memory.min(self.vm.memory),
            ..raw
        })
    }
}

impl Trace {
    /// Numbers the VMs in this order. The trace ends when the last of them does.
    pub fn new(name: impl Into<String>, step: Duration, mut vms: Vec<TraceVm>) -> Self {
        for (index, entry) in vms.iter_mut().enumerate() {
            Arc::make_mut(&mut entry.vm).id = VmId(index as u64);
        }
        let steps = vms
            .iter()
            .filter_map(|entry| entry.lives.last())
            .map(|life| life.end)
            .max()
            .unwrap_or(0);
        let (notes, skipped, classification, jobs) = Default::default();
        Self {
            name: name.into(),
            hosts: SeenHosts::default(),
            notes,
            skipped,
            classification,
            step,
            steps,
            vms,
            jobs,
        }
    }

    pub fn step(&self) -> Duration {
        self.step
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    /// When a step begins.
    pub fn time_of(&self, step: usize) -> Time {
        Time(self.step.as_millis() as u64 * step as u64)
    }

    /// The step that holds this time.
    pub fn step_at(&self, time: Time) -> usize {
        (time.0 / self.time_of(1).0) as usize
    }

    /// Jobs that are slowed or must wait make a run last longer.
    pub fn end(&self) -> Time {
        self.time_of(self.steps)
    }

    pub fn vms(&self) -> &[TraceVm] {
        &self.vms
    }

    pub fn unpin_all(&mut self) {
        self.vms.iter_mut().for_each(|entry| entry.is_movable = true);
    }

    /// Marks the VM of this name as one that cannot migrate. False if there is none.
    pub fn pin(&mut self, name: &str) -> bool {
        self.vms
            .iter_mut()
            .find(|entry| *entry.vm.name == *name)
            .map(|entry| entry.is_movable = false)
            .is_some()
    }

    /// Those of jobs too.
    pub fn vm_count(&self) -> usize {
        self.vms.len() + self.jobs.iter().map(|job| job.size as usize).sum::<usize>()
    }

    pub fn vm_name(&self, id: VmId) -> std::borrow::Cow<'_, str> {
        match Seat::of(id) {
            Some(Seat { job, member }) => self.jobs[job].vm_name(member).into(),
            None => (&*self.vm(id).vm.name).into(),
        }
    }

    /// What the world needs to know of any VM.
    #[inline]
    pub(crate) fn footprint(&self, id: VmId) -> Footprint {
        match Seat::of(id) {
            Some(Seat { job, .. }) => {
                let TraceJob { vm_type, class, score, .. } = self.jobs[job];
                Footprint {
                    cores: 1,
                    memory: vm_type.memory_mib,
                    class,
                    score,
                    owner: Seat { job, member: 0 }.id(),
                }
            }
            None => {
                let vm = &self.vm(id).vm;
                Footprint {
                    cores: vm.cores,
                    memory: vm.memory,
                    class: vm.class(),
                    score: vm.score(),
                    owner: id,
                }
            }
        }
    }

    /// Not for a VM of a job.
    pub fn vm(&self, id: VmId) -> &TraceVm {
        &self.vms[id.0 as usize]
    }

    /// Each step's total CPU demand, allocated RAM and bandwidth demand.
    pub fn totals(&self) -> Vec<Resources> {
        let mut totals = vec![Resources::default(); self.steps];
        for entry in &self.vms {
            for step in entry.lives.iter().cloned().flatten() {
                totals[step] +=
                    Resources { memory: entry.vm.memory, ..entry.demand(step).unwrap_or_default() };
            }
        }
        totals
    }

    /// The greatest of the [`Trace::totals`], for each resource.
    pub fn peak(&self) -> Resources {
        let greatest = |a: Resources, b: Resources| Resources {
            cpu: a.cpu.max(b.cpu),
            memory: a.memory.max(b.memory),
            network: a.network.max(b.network),
        };
        self.totals().into_iter().fold(Resources::default(), greatest)
    }

    /// Every start after time 0 and every stop before the end, by step, stops first.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for entry in &self.vms {
            for life in &entry.lives {
                let change = |step, starts| Change { step, starts, vm: entry.vm.id };
                changes.extend((life.start > 0).then(|| change(life.start, true)));
                changes.extend((life.end < self.steps).then(|| change(life.end, false)));
            }
        }
        changes.sort_unstable();
        changes
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub cores: u32,
    pub memory: Mib,
    pub class: Class,
    pub score: CacheScore,
    /// The same for all VMs of a job.
    pub owner: VmId,
}

/// A VM that starts or stops as a step begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub step: usize,
    pub starts: bool,
    pub vm: VmId,
}
