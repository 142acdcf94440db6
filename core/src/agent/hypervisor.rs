use std::sync::Arc;

use crate::message::{Outcome, Peer};
use crate::{Condition, Sample, Vm, VmId};

/// What an agent asks of its own host. Each but `PowerOff` is answered by a [`HostEvent`].
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Start {
        vm: Arc<Vm>,
        definition: Option<Arc<str>>,
    },
    /// Also aborts the VM's migration. A real guest is asked to shut down, and may take its time.
    Stop(VmId),
    Migrate {
        vm: VmId,
        target: Peer,
    },
    /// Look whether a VM that has left its source runs here.
    Receive(Arc<Vm>),
    PowerOff,
}

/// What a host tells its agent.
#[derive(Clone, Debug, PartialEq)]
pub enum HostEvent {
    /// A sample period has ended.
    Sampled(Vec<Sample>),
    /// Answers `Start` and `Receive`.
    Arrived {
        vm: VmId,
        running: bool,
    },
    /// Answers `Stop`, or reports a VM that stopped by itself.
    Stopped(VmId),
    /// Every VM that runs here now, whoever started it.
    Inventory(Vec<Arc<Vm>>),
    Trouble {
        vm: VmId,
        cause: String,
    },
    Condition(Condition),
    Migrated {
        vm: VmId,
        outcome: Outcome,
    },
}
