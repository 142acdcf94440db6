//! The tokio shell of a host. It decides nothing: it feeds [`ebb_core::agent::Agent`] from a
//! [`Hypervisor`] and the manager's stream, and carries out its effects.

pub mod domain;
#[cfg(feature = "libvirt")]
pub mod libvirt;
mod link;
pub mod metadata;
pub mod settings;
mod shell;
pub mod simulated;

use std::sync::Arc;
use std::time::Duration;

use ebb_core::agent::{Command, HostEvent};
use ebb_core::{HostSpec, Vm};
pub use link::{endpoints, retry, root_cause};
pub use shell::{AgentError, Config, run};

/// A host's VMs and its power switch.
pub trait Hypervisor: Send {
    fn spec(&self) -> Arc<HostSpec>;

    /// The time between two `HostEvent::Sampled`.
    fn sample_period(&self) -> Duration;

    /// The VMs that run here now.
    fn running(&self) -> Vec<Arc<Vm>>;

    /// Begins a command, without blocking. Its result comes from `next_event`.
    fn submit(&mut self, command: Command);

    /// Must be safe to cancel.
    fn next_event(&mut self) -> impl Future<Output = HostEvent> + Send;
}
