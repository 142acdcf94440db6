use std::sync::Arc;

use crate::host::{check_name, check_not_negative, check_positive};
use crate::{
    CacheScore, Class, Forecast, Job, Label, Mbps, Mhz, Mib, Mix, NameId, Resources, SpecError,
    Tenure, VmId,
};

/// A VM's identity and size.
#[derive(Clone, Debug, PartialEq)]
pub struct Vm {
    pub id: VmId,
    pub name: Arc<str>,
    pub cores: u32,
    /// Over all its cores.
    pub cpu: Mhz,
    pub memory: Mib,
    /// With none it is non-HPC, has a cache score of 0, and is part of no job.
    pub label: Option<Arc<Label>>,
    /// `None` if it is simulated.
    pub real: Option<Arc<RealVm>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RealVm {
    /// What a host must offer. An offer that ends in a slash meets every need that begins with it.
    pub needs: Vec<String>,
    /// Why it cannot leave its host.
    pub anchor: Option<String>,
    pub autostart: bool,
}

impl Vm {
    /// A simulated VM with no label, whose id follows from its name.
    pub fn new(name: &str, cores: u32, cpu: Mhz, memory: Mib) -> Self {
        Self {
            id: VmId::named(name),
            name: name.into(),
            cores,
            cpu,
            memory,
            label: None,
            real: None,
        }
    }

    pub fn class(&self) -> Class {
        self.label.as_ref().map_or(Class::Ordinary, |label| label.class)
    }

    pub fn score(&self) -> CacheScore {
        self.label.as_ref().map(|label| label.score).unwrap_or_default()
    }

    pub fn job(&self) -> Option<&Job> {
        self.label.as_ref()?.job.as_ref()
    }

    pub fn tenure(&self) -> Option<&Tenure> {
        self.label.as_ref()?.tenure.as_ref()
    }

    /// Whether it is part of a job of several VMs.
    pub fn is_in_gang(&self) -> bool {
        self.job().is_some_and(|job| job.size > 1)
    }

    /// A VM that is part of no job counts as a job of its own.
    pub fn job_id(&self) -> NameId {
        self.job().map_or(NameId(self.id.0), |job| job.name.id())
    }

    pub fn application_id(&self) -> NameId {
        self.label
            .as_ref()
            .and_then(|label| label.application.as_ref())
            .map_or_else(|| self.job_id(), |name| name.id())
    }

    pub fn anchor(&self) -> Option<&str> {
        self.real.as_ref()?.anchor.as_deref()
    }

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
    // Copied from `vm`, so that adding up a roster follows no pointers.
    pub(crate) id: VmId,
    pub(crate) cpu_size: Mhz,
    pub(crate) memory_size: Mib,
    pub(crate) anchored: bool,
    pub(crate) is_in_job: bool,
    class: Class,
    score: CacheScore,
    /// The latest sample or, until there is one, the VM's full size.
    pub demand: Resources,
    /// How many there have been.
    pub samples: u32,
    /// In MHz.
    pub cpu: Forecast,
    /// In Mbit/s.
    pub network: Forecast,
}

impl Guest {
    /// A VM that nobody has measured yet.
    pub fn new(vm: Arc<Vm>) -> Self {
        let demand = Resources { cpu: vm.cpu, memory: vm.memory, network: Mbps(0.0) };
        let cpu = Forecast { next: vm.cpu.0 as f32, ..Forecast::default() };
        Self {
            id: vm.id,
            cpu_size: vm.cpu,
            memory_size: vm.memory,
            anchored: vm.anchor().is_some(),
            is_in_job: vm.job().is_some(),
            class: vm.class(),
            score: vm.score(),
            vm,
            demand,
            samples: 0,
            cpu,
            network: Forecast::default(),
        }
    }

    /// The same measurements, of a VM that has been resized or refitted.
    pub(crate) fn changed_to(&self, vm: Arc<Vm>) -> Self {
        let Self { demand, samples, cpu, network, .. } = *self;
        Self { demand, samples, cpu, network, ..Self::new(vm) }
    }

    pub fn id(&self) -> VmId {
        self.id
    }

    pub fn class(&self) -> Class {
        self.class
    }

    pub fn score(&self) -> CacheScore {
        self.score
    }

    pub fn mix(&self) -> Mix {
        Mix::of(self.class, self.score)
    }

    pub fn is_measured(&self) -> bool {
        self.samples > 0
    }

    #[inline]
    pub(crate) fn record(&mut self, demand: Resources) {
        self.cpu.learn(demand.cpu.0 as f32, self.demand.cpu.0 as f32, self.samples);
        if demand.network > Mbps(0.0) || self.network.level > 0.0 {
            self.network.learn(demand.network.0 as f32, self.demand.network.0 as f32, self.samples);
        }
        (self.demand, self.samples) = (demand, self.samples.saturating_add(1));
    }
}
