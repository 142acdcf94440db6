use ebb_clock::Clock;
use ebb_core::agent::{Agent, Command, Effect};
use ebb_core::policy::{PolicyError, Registry};
use tonic::transport::Endpoint;

use crate::Hypervisor;
use crate::link::Link;

#[derive(Clone)]
pub struct Config {
    /// Of which one leads at a time.
    pub managers: Vec<Endpoint>,
    pub clock: Clock,
    /// Must know the policy that the manager names.
    pub registry: Registry,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("this agent cannot run the manager's policy: {0}")]
    Policy(#[from] PolicyError),
}

/// Runs an agent until it has told its host to power off. To stop it sooner, drop the future.
///
/// With no manager it keeps sampling and finishes its migrations, and begins nothing.
pub async fn run(config: &Config, hypervisor: &mut impl Hypervisor) -> Result<(), AgentError> {
    let (spec, period, clock) = (hypervisor.spec(), hypervisor.sample_period(), &config.clock);
    let mut agent = Agent::new(clock.now(), spec.clone(), period, hypervisor.running());
    let dial = |joined, again| Link::dial(&config.managers, joined, &spec, period, again);
    let (mut dialling, mut link, mut joined) = (Box::pin(dial(None, false)), None::<Link>, None);
    let mut effects = Vec::new();
    loop {
        let mut broken = None;
        tokio::select! {
            biased;
            event = hypervisor.next_event() => agent.handle_host_event(clock.now(), event, &mut effects),
            () = clock.sleep_until(agent.next_deadline()) => agent.handle_timeout(clock.now(), &mut effects),
            (index, opened) = &mut dialling => {
                let policy = config.registry.choose(&opened.policy)?.build().agent;
                if agent.connect(clock.now(), opened.epoch, opened.terms, policy, &mut effects) {
                    tracing::info!(host = %spec.name, policy = %opened.policy, "joined the manager");
                    (link, joined) = (Some(opened), Some(index));
                } else {
                    tracing::warn!(host = %spec.name, "refused a manager, since a later one has been seen");
                }
                dialling.set(dial(joined, true));
            }
            Some(received) = async { Some(link.as_mut()?.receive().await) } => match received {
                Ok((epoch, messages)) => {
                    let now = clock.now();
                    messages.iter().for_each(|message| agent.handle_message(now, epoch, message, &mut effects));
                }
                Err(status) => broken = Some(status),
            },
        }
        for effect in effects.drain(..) {
            match effect {
                Effect::Send(message) => {
                    broken = broken.or_else(|| link.as_ref()?.send(&message).err())
                }
                Effect::Host(Command::PowerOff) => {
                    tracing::info!(host = %spec.name, "powering off");
                    hypervisor.submit(Command::PowerOff);
                    return Ok(());
                }
                Effect::Host(command) => hypervisor.submit(command),
            }
        }
        if let Some(status) = broken {
            tracing::warn!(host = %spec.name, "lost the manager: {}", status.message());
            agent.disconnect();
            (link, joined) = (None, None);
            dialling.set(dial(None, true));
        }
    }
}
