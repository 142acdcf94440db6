//! A manager and one agent per host in one process, talking real gRPC over loopback.
//!
//! The clock is fast but fair: it stands still while the cluster is busy, so a slow machine makes
//! the demo take longer and does not change what it shows.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use ebb_agent::simulated::{Replay, SimulatedHost, Witness};
use ebb_clock::{Clock, Hands};
use ebb_core::policy::Registry;
use ebb_core::{Limits, Time, VmId};
use ebb_manager::{Server, ServerError};
use ebb_proto::v1::cluster_client::ClusterClient;
use ebb_proto::{Wire, v1};
use ebb_sim::world::{Chore, Ledger};
use ebb_sim::{Run, Scenario, Violation};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

/// Timers are rounded up to this, so that what is due together shares its messages.
const TICK: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// A message passes through fewer tasks than this on its way from one state machine to another.
const QUIET_TURNS: u32 = 24;
/// Each host has two sockets, and briefly two more as it sleeps.
const FILES_PER_HOST: u64 = 4;

#[derive(Debug, thiserror::Error)]
pub enum DemoError {
    #[error(
        "this fleet needs {needed} open files, but the limit is {limit}; raise it with `ulimit -n`"
    )]
    OpenFiles { needed: u64, limit: u64 },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error(transparent)]
    Agent(#[from] ebb_agent::AgentError),
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
    #[error(transparent)]
    Call(#[from] tonic::Status),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
    #[error(transparent)]
    Violation(#[from] Violation),
}

/// What a watcher is shown, once the hosts have joined and after each step.
pub struct Progress<'a> {
    /// Any client of the public API can call here.
    pub manager: std::net::SocketAddr,
    pub step: usize,
    pub world: &'a Ledger<'a>,
}

/// Replays a scenario at up to `speed` times real time.
pub fn run(
    scenario: Scenario,
    registry: &Registry,
    speed: f64,
    watch: impl FnMut(Progress),
) -> Result<Run, DemoError> {
    let needed = FILES_PER_HOST * scenario.fleet.hosts().len() as u64 + 64;
    let limit = rlimit::increase_nofile_limit(needed)?;
    if limit < needed {
        return Err(DemoError::OpenFiles { needed, limit });
    }
    // One thread, so that a turn of the scheduler in which nothing happens means nothing is left.
    // By default a turn ends after 61 tasks, and a large fleet's messages would be left behind.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .event_interval(u32::MAX)
        .max_io_events_per_tick(needed as usize)
        .enable_all()
        .build()?;
    runtime.block_on(replay(scenario, registry, speed, watch))
}

async fn replay(
    scenario: Scenario<'_>,
    registry: &Registry,
    speed: f64,
    mut watch: impl FnMut(Progress),
) -> Result<Run, DemoError> {
    let trace = scenario.trace;
    let (clock, hands) = Clock::manual(TICK);
    let mut site = ebb_manager::Site::default();
    site.rules = scenario.fleet.rules();
    let server = Server::bind(ebb_manager::Config {
        listen: ([127, 0, 0, 1], 0).into(),
        policy: scenario.policy.clone(),
        seed: scenario.settings.seed,
        limits: scenario.limits(),
        review_period: trace.step(),
        reply_timeout: REPLY_TIMEOUT.min(trace.step() / 2),
        clock: clock.clone(),
        access: ebb_manager::Access::Anyone,
        explain: false,
        site,
    })
    .await?;
    let address = server.address();
    let mut tasks: JoinSet<Result<(), DemoError>> = JoinSet::new();
    tasks.spawn(async { Ok(server.serve(CancellationToken::new()).await?) });

    let config = ebb_agent::Config {
        managers: ebb_agent::endpoints(&address.to_string(), None)?,
        clock,
        registry: registry.clone(),
    };
    let mut owner = Owner {
        client: ClusterClient::new(config.managers[0].connect().await?),
        replay: Replay::new(Arc::new(trace.clone())),
    };
    let (sender, events) = mpsc::channel();
    let (fleet, placement) = (Arc::new(scenario.fleet.clone()), scenario.first_placement());
    for (spec, vms) in fleet.hosts().iter().zip(&placement.on_host) {
        let running = vms.iter().map(|&vm| owner.replay.live(vm)).collect();
        let witness = Witness { fleet: fleet.clone(), events: sender.clone() };
        let host = SimulatedHost::new(
            spec.clone(),
            owner.replay.clone(),
            config.clock.clone(),
            running,
            Some(witness),
        );
        let config = config.clone();
        tasks.spawn(async { Err(host.run(config).await.into()) });
    }
    while owner.hosts_awake().await? < fleet.hosts().len() {
        tasks.try_join_next().transpose()?.transpose()?;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    for &vm in &placement.waiting {
        owner.change(vm, true).await?;
    }

    // Hosts report their own events, so the cluster's cap cannot be checked to the millisecond.
    let mut world =
        Ledger::new(scenario, Limits { migrations_total: Some(u32::MAX), ..scenario.limits() });
    let mut changes = trace.changes().into_iter().peekable();
    let started = Instant::now();
    for step in 0.. {
        if world.is_over_at(step) {
            break;
        }
        while let Some(change) = changes.next_if(|change| change.step == step) {
            owner.change(change.vm, change.starts).await?;
        }
        let end = trace.time_of(step + 1);
        while hands.now() < end {
            settle(&hands).await;
            events.try_iter().try_for_each(|event| world.apply(event))?;
            if let Some(chore) = world.take_chore(hands.now()) {
                owner.perform(&scenario, chore).await?;
                continue;
            }
            let next =
                hands.next_alarm().into_iter().chain(world.next_chore_at()).fold(end, Time::min);
            let due = started + next.since(Time::ZERO).div_f64(speed);
            if due > Instant::now() {
                tokio::time::sleep_until(due).await;
            }
            hands.advance_to(next);
        }
        events.try_iter().try_for_each(|event| world.apply(event))?;
        tasks.try_join_next().transpose()?.transpose()?;
        world.advance_to(end);
        watch(Progress { manager: address, step: step + 1, world: &world });
    }
    Ok(Run { waiting: owner.waiting().await?, ..world.finish() })
}

/// Returns once no state machine has had an input for a while.
async fn settle(hands: &Hands) {
    let (mut quiet, mut reads) = (0, hands.reads());
    while quiet < QUIET_TURNS {
        tokio::task::yield_now().await;
        quiet = if std::mem::replace(&mut reads, hands.reads()) == reads { quiet + 1 } else { 0 };
    }
}

/// Starts and stops the trace's VMs through the public API.
struct Owner {
    client: ClusterClient<Channel>,
    replay: Arc<Replay>,
}

impl Owner {
    async fn hosts_awake(&mut self) -> Result<usize, tonic::Status> {
        Ok(self.client.get_status(v1::GetStatusRequest {}).await?.into_inner().hosts_awake as usize)
    }

    async fn change(&mut self, vm: VmId, starts: bool) -> Result<(), tonic::Status> {
        let request = self.replay.live(vm).encode();
        match starts {
            true => self.client.place(request).await.map(drop),
            false => self.client.stop(v1::StopRequest { name: request.name }).await.map(drop),
        }
    }

    async fn perform(
        &mut self,
        Scenario { trace, fleet, .. }: &Scenario<'_>,
        chore: Chore,
    ) -> Result<(), tonic::Status> {
        match chore {
            Chore::Submit(job) => {
                let (name, vms) = (
                    trace.jobs()[job].name(),
                    trace.gang(job, fleet).map(|vm| vm.encode()).collect(),
                );
                self.client.submit(v1::SubmitRequest { name, vms }).await?;
            }
            Chore::Stop(vms) => {
                for vm in vms {
                    self.client.stop(v1::StopRequest { name: trace.vm_name(vm).into() }).await?;
                }
            }
        }
        Ok(())
    }

    async fn waiting(&mut self) -> Result<Vec<(String, String)>, tonic::Status> {
        let vms =
            ebb_proto::rows(self.client.list_vms(v1::ListVmsRequest {}).await?, |page| page.vms)
                .await?;
        Ok(vms
            .into_iter()
            .filter(|vm| !vm.reason.is_empty())
            .map(|vm| (vm.name, vm.reason))
            .collect())
    }
}
