use std::sync::Arc;

use crate::host::{check_name, check_not_negative, check_positive};
use crate::{Mbps, Mhz, Mib, Resources, SpecError, VmId};

/// A VM's identity and size.
#[derive(Clone, Debug, PartialEq)]
pub struct Vm {
    pub id: VmId,
    pub name: Arc<str>,
    pub cores: u32,
    /// Over all its cores.
    pub cpu: Mhz,
    pub memory: Mib,
}

impl Vm {
    /// Call this on any VM that comes from a file or the network.
    pub fn validate(&self) -> Result<(), SpecError> {
        check_name(&self.name)?;
        check_positive("cores", self.cores.into())?;
        check_not_negative("cpu", self.cpu.0)?;
        check_not_negative("memory", self.memory.0)
    }
}

/// A VM's mean demand over the sample period that has just ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub vm: VmId,
    pub demand: Resources,
}

/// A VM and what has been measured of it. This is what travels in a migration.
#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    pub vm: Arc<Vm>,
    /// The latest sample or, until there is one, the VM's full size.
    pub demand: Resources,
    pub samples: u32,
}

impl Guest {
    /// A VM that nobody has measured yet.
    pub fn new(vm: Arc<Vm>) -> Self {
        Self {
            demand: Resources { cpu: vm.cpu, memory: vm.memory, network: Mbps(0.0) },
            vm,
            samples: 0,
        }
    }

    pub fn id(&self) -> VmId {
        self.vm.id
    }

    pub fn is_measured(&self) -> bool {
        self.samples > 0
    }

    pub(crate) fn record(&mut self, demand: Resources) {
        self.samples = self.samples.saturating_add(1);
        self.demand = demand;
    }
}
