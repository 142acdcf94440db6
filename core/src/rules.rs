//! Hard rules: what no policy may gamble on. The manager, the agents and the harness's checker
//! all call [`Capacity::fit`].

use crate::{HostSpec, Load, Mib, Resources, Utilisation, Vm};

/// Sums of RAM taken in different orders can differ by rounding. This is one byte.
const MEMORY_TOLERANCE: Mib = Mib(1.0 / 1_048_576.0);

/// Why a VM has no place. Later variants got further, so the greatest is the one to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Refusal {
    #[error("no host is available")]
    NoHost,
    #[error("no available host has enough cores")]
    Cores,
    #[error("no available host has enough free RAM")]
    Memory,
    #[error("every host with enough RAM is too busy")]
    Load,
}

/// What a host can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capacity {
    pub cores: u32,
    pub resources: Resources,
    /// The most RAM that may be allocated: the host's own times the overcommit.
    pub memory_bound: Mib,
}

impl Capacity {
    pub fn new(spec: &HostSpec, memory_overcommit: f64) -> Self {
        let memory_bound = spec.memory * memory_overcommit;
        Self { cores: spec.cores, resources: spec.resources(), memory_bound }
    }

    /// Whether the hard rules let `vm` join a host on which `held` RAM is spoken for.
    pub fn fit(&self, held: Mib, vm: &Vm) -> Result<(), Refusal> {
        if vm.cores > self.cores {
            Err(Refusal::Cores)
        } else if held + vm.memory > self.memory_bound + MEMORY_TOLERANCE {
            Err(Refusal::Memory)
        } else {
            Ok(())
        }
    }

    /// RAM counts by use or by allocation, whichever is fuller.
    pub fn utilisation(&self, load: &Load) -> Utilisation {
        let (demand, capacity) = (&load.demand, &self.resources);
        Utilisation([
            demand.cpu / capacity.cpu,
            (demand.memory / capacity.memory).max(load.allocated_memory / self.memory_bound),
            demand.network / capacity.network,
        ])
    }
}
