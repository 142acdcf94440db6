//! Hard rules: what no policy may gamble on. The manager, the agents and the harness's checker
//! all call [`Capacity::fit`].

use crate::guard::Guard;
use crate::{HostSpec, Load, Mhz, Mib, Resources, Utilisation, Vm};

/// Sums of RAM taken in different orders can differ by rounding. This is one byte.
const MEMORY_TOLERANCE: Mib = Mib(1.0 / 1_048_576.0);

/// Why a VM has no place. Later variants got further, so the greatest is the one to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
pub enum Refusal {
    #[error("no host is available")]
    NoHost,
    #[error("no available host is of its kind, with its networks and storage")]
    Unsuited,
    #[error("no available host has enough cores")]
    Cores,
    #[error("no available host has enough free RAM")]
    Memory,
    #[error("every host with room is dedicated to an IntenseHPC job")]
    Dedicated,
    #[error("IntenseHPC needs dedicated hosts, and every host with room runs another job")]
    NotEmpty,
    #[error("on every host with room, the cache scores would pass a threshold (alpha)")]
    Alpha,
    #[error(
        "on every host with room, the cache scores would pass a threshold (beta, for DiscreteHPC)"
    )]
    Beta,
    #[error("every host with room runs an application that it is known to interfere with")]
    Interferes,
    #[error("every host with room runs a VM that it must be kept apart from")]
    Apart,
    #[error("it has lately failed on every host with room")]
    FailedThere,
    #[error("every host with enough RAM is too busy")]
    Load,
    #[error("there is room for only a part of its job, which starts whole or not at all")]
    Gang,
    #[error("earlier jobs go first")]
    Queue,
    #[error("its tenant has no slots free for it, or the budget holds it back; see `ebb tenants`")]
    Slots,
}

impl Refusal {
    /// The same, said of one host.
    pub fn of_a_host(self) -> &'static str {
        match self {
            Self::NoHost => {
                "unavailable (cordoned, unreachable, a witness, or not to be woken yet)"
            }
            Self::Unsuited => "lacking a network or storage that it needs",
            Self::Cores => "short of cores",
            Self::Memory => "short of RAM",
            Self::Apart => "running a VM that it must be kept apart from",
            Self::FailedThere => "left alone after it failed there",
            Self::Dedicated => "dedicated to an IntenseHPC job",
            Self::NotEmpty => "running another job, and IntenseHPC needs dedicated hosts",
            Self::Alpha => "its cache score would pass the threshold alpha",
            Self::Beta => "its cache score would pass the threshold beta, for DiscreteHPC",
            Self::Interferes => "running an application that it is known to interfere with",
            Self::Load | Self::Gang | Self::Queue | Self::Slots => "too busy",
        }
    }
}

/// A real VM needs a real host with all that it is plugged into, and a simulated one a simulated.
pub(crate) fn suits(host: &HostSpec, vm: &Vm) -> Result<(), Refusal> {
    let meets = |offer: &String, need: &String| {
        offer == need || (offer.ends_with('/') && need.starts_with(offer))
    };
    match (&host.real, &vm.real) {
        (None, None) => Ok(()),
        (Some(host), Some(vm))
            if vm.needs.iter().all(|need| host.offers.iter().any(|offer| meets(offer, need))) =>
        {
            Ok(())
        }
        _ => Err(Refusal::Unsuited),
    }
}

/// Whether a host on which this much RAM is spoken for has no VM.
pub(crate) fn is_idle(held: Mib) -> bool {
    held < MEMORY_TOLERANCE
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
        } else if !self.holds(held + vm.memory) && Guard::Memory.stands() {
            Err(Refusal::Memory)
        } else {
            Ok(())
        }
    }

    pub fn holds(&self, memory: Mib) -> bool {
        memory <= self.memory_bound + MEMORY_TOLERANCE
    }

    /// How many VMs like `vm` fit beside `held` RAM and `busy` CPU. One fits an idle host, however fast.
    pub fn seats(&self, held: Mib, busy: Mhz, vm: &Vm) -> u32 {
        if self.fit(held, vm).is_err() {
            return 0;
        }
        let by_memory = (self.memory_bound + MEMORY_TOLERANCE - held) / vm.memory;
        let by_cpu = (self.resources.cpu - busy + Mhz(1e-6)) / vm.cpu;
        (by_memory.min(by_cpu) as u32).max(u32::from(is_idle(held)))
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
