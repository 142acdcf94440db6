//! A KVM host, through libvirt. Every call blocks, so one worker thread makes them, in order.

mod connection;
mod doctor;
mod machine;
mod migration;
mod sampler;
mod worker;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use ebb_clock::Clock;
use ebb_core::agent::{Command, HostEvent};
use ebb_core::{HostSpec, Vm};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::settings::Settings;
use crate::{AgentError, Config, Hypervisor};
pub use doctor::examine;
pub use migration::check_destination;
use worker::{Task, Worker};

#[derive(Debug, thiserror::Error)]
pub enum LibvirtError {
    #[error("libvirt: {}", .0.message())]
    Call(#[from] virt::error::Error),
    #[error("{0}")]
    Other(String),
}

impl From<String> for LibvirtError {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

pub struct LibvirtHost {
    spec: Arc<HostSpec>,
    period: Duration,
    running: Vec<Arc<Vm>>,
    tasks: mpsc::Sender<Task>,
    /// The worker sends a few for each poll and each command, and the shell never stops reading.
    events: UnboundedReceiver<HostEvent>,
    /// Fires if the host is still up after it was told to power off.
    still_up: UnboundedReceiver<()>,
}

impl LibvirtHost {
    /// Blocks until libvirt has listed the host's domains.
    pub fn open(name: &str, settings: Settings, clock: Clock) -> Result<Self, LibvirtError> {
        let period = settings.period;
        let ((tasks, inbox), (outbox, events)) =
            (mpsc::channel(), tokio::sync::mpsc::unbounded_channel());
        let (survived, still_up) = tokio::sync::mpsc::unbounded_channel();
        let (worker, running) =
            Worker::new(name, settings, clock, tasks.clone(), outbox, survived)?;
        let spec = worker.spec.clone();
        std::thread::spawn(move || worker.run(&inbox));
        Ok(Self { spec, period, running, tasks, events, still_up })
    }

    /// Runs an agent here until the process ends.
    pub async fn run(mut self, config: Config) -> AgentError {
        loop {
            if let Err(error) = crate::run(&config, &mut self).await {
                return error;
            }
            self.still_up.recv().await;
        }
    }
}

impl Hypervisor for LibvirtHost {
    fn spec(&self) -> Arc<HostSpec> {
        self.spec.clone()
    }

    fn sample_period(&self) -> Duration {
        self.period
    }

    fn running(&self) -> Vec<Arc<Vm>> {
        self.running.clone()
    }

    fn submit(&mut self, command: Command) {
        // If the worker is gone, `next_event` says so.
        _ = self.tasks.send(Task::Command(command));
    }

    async fn next_event(&mut self) -> HostEvent {
        let event = self.events.recv().await.expect("the libvirt worker has panicked");
        if let HostEvent::Inventory(running) = &event {
            self.running.clone_from(running);
        }
        event
    }
}
