//! How large each VM is: what the trace says, else what the user says, else a default.

use ebb_core::{Mhz, Mib};

const DEFAULT_CORE_MHZ: [Mhz; 4] = [Mhz(2500.0), Mhz(2000.0), Mhz(1000.0), Mhz(500.0)];
const DEFAULT_MEMORY: [Mib; 4] = [Mib(870.0), Mib(1740.0), Mib(1740.0), Mib(613.0)];

/// Sizes for VMs whose trace gives none. Each list is dealt over the VMs in equal blocks.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    pub cores: Vec<u32>,
    pub core_mhz: Vec<Mhz>,
    pub memory: Vec<Mib>,
}

/// A size of one-core VM that jobs may be given.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct VmType {
    pub mhz: Mhz,
    pub memory_mib: Mib,
}

/// What a VM's rows have said of its size.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stated {
    /// The latest values. An empty cell leaves them as they were.
    cores: Option<f64>,
    core_mhz: Option<f64>,
    cpu: Option<f64>,
    memory: Option<f64>,
    cores_max: f64,
    cpu_max: f64,
    memory_max: f64,
    /// Sums over the rows that give CPU use both ways. Their ratio is the size.
    used_mhz: f64,
    used_percent: f64,
}

impl Stated {
    pub fn update(
        &mut self,
        cores: Option<f64>,
        core_mhz: Option<f64>,
        cpu: Option<f64>,
        memory: Option<f64>,
    ) {
        (self.cores, self.core_mhz) = (cores.or(self.cores), core_mhz.or(self.core_mhz));
        (self.cpu, self.memory) = (cpu.or(self.cpu), memory.or(self.memory));
        self.cores_max = self.cores_max.max(self.cores.unwrap_or(0.0));
        self.cpu_max = self.cpu_max.max(self.cpu_now().unwrap_or(0.0));
        self.memory_max = self.memory_max.max(self.memory.unwrap_or(0.0));
    }

    pub fn note_both_units(&mut self, mhz: f64, percent: f64) {
        self.used_mhz += mhz;
        self.used_percent += percent;
    }

    pub fn merge(&mut self, other: &Stated) {
        self.cores_max = self.cores_max.max(other.cores_max);
        self.cpu_max = self.cpu_max.max(other.cpu_max);
        self.memory_max = self.memory_max.max(other.memory_max);
        self.note_both_units(other.used_mhz, other.used_percent);
    }

    pub fn has_cores_now(&self) -> bool {
        self.cores != Some(0.0)
    }

    pub fn cpu_now(&self) -> Option<f64> {
        self.cpu
            .filter(|&cpu| cpu > 0.0)
            .or(self.core_mhz.map(|mhz| mhz * self.cores.unwrap_or(1.0)))
    }

    pub fn memory_now(&self) -> Option<f64> {
        self.memory
    }
}

/// A VM's size, and which parts of it had to be assumed.
pub(super) struct Size {
    pub cores: u32,
    pub cpu: Mhz,
    pub memory: Mib,
    pub cpu_basis: Basis,
    pub memory_basis: Basis,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Basis {
    Given,
    Peak,
    Dealt,
    DefaultCore,
}

impl Basis {
    pub fn note(self, resource: &str, option: &str) -> Option<String> {
        let assumed = match self {
            Basis::Given => return None,
            Basis::Peak => "each VM's greatest use stands in",
            Basis::Dealt => "CloudSim's four VM types are dealt in name order",
            Basis::DefaultCore => "each core has 2500 MHz",
        };
        Some(format!("The trace gives no {resource} sizes, so {assumed} (see {option})."))
    }
}

impl Sizes {
    /// For jobs, the two lists are paired. A list of one serves every type.
    pub(super) fn types(&self) -> Result<Vec<VmType>, String> {
        let speeds = if self.core_mhz.is_empty() { &DEFAULT_CORE_MHZ[..] } else { &self.core_mhz };
        let memory = if self.memory.is_empty() { &DEFAULT_MEMORY[..] } else { &self.memory };
        if self.cores.iter().any(|&cores| cores != 1) {
            return Err(
                "a job has a one-core VM for each processor, so --vm-cores does not apply".into()
            );
        }
        if speeds.len() != memory.len() && speeds.len().min(memory.len()) > 1 {
            return Err(
                "for jobs, --vm-mhz and --vm-memory must list as many types as each other".into()
            );
        }
        let pairs =
            speeds.iter().cycle().zip(memory.iter().cycle()).take(speeds.len().max(memory.len()));
        Ok(pairs.map(|(&mhz, &memory_mib)| VmType { mhz, memory_mib }).collect())
    }

    /// The size of VM `index` of `count`. The peaks are of use that was given in absolute units.
    pub(super) fn resolve(
        &self,
        stated: &Stated,
        peaks: (Option<f64>, Option<f64>),
        index: usize,
        count: usize,
    ) -> Size {
        fn deal<T: Copy>(values: &[T], index: usize, count: usize) -> Option<T> {
            values.get(index / count.div_ceil(values.len().max(1))).copied()
        }
        let positive = |value: f64| (value > 0.0 && value.is_finite()).then_some(value);
        let stated_cores = positive(stated.cores_max).map(|cores| cores as u32);
        let cores = stated_cores.or(deal(&self.cores, index, count)).unwrap_or(1);
        let all_cores = |core: Mhz| core * f64::from(cores);

        let given = positive(stated.cpu_max)
            .or(positive(100.0 * stated.used_mhz / stated.used_percent))
            .map(Mhz);
        let (cpu, cpu_basis) =
            match (given.or(deal(&self.core_mhz, index, count).map(all_cores)), peaks.0) {
                (Some(cpu), _) => (cpu, Basis::Given),
                (None, Some(peak)) => (Mhz(peak), Basis::Peak),
                (None, None) if stated_cores.is_some() => {
                    (all_cores(DEFAULT_CORE_MHZ[0]), Basis::DefaultCore)
                }
                (None, None) => {
                    (all_cores(DEFAULT_CORE_MHZ[index / count.div_ceil(4)]), Basis::Dealt)
                }
            };
        let (memory, memory_basis) = match (
            positive(stated.memory_max).map(Mib).or(deal(&self.memory, index, count)),
            peaks.1,
        ) {
            (Some(memory), _) => (memory, Basis::Given),
            (None, Some(peak)) => (Mib(peak), Basis::Peak),
            (None, None) => (DEFAULT_MEMORY[index / count.div_ceil(4)], Basis::Dealt),
        };
        Size { cores, cpu, memory, cpu_basis, memory_basis }
    }
}
