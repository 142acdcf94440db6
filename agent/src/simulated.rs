//! A host that exists only in this process, and whose VMs replay a trace.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ebb_clock::Clock;
use ebb_core::agent::{Command, HostEvent};
use ebb_core::message::Outcome;
use ebb_core::{HostSpec, NameId, Sample, Time, Vm, VmId};
use ebb_proto::Wire;
use ebb_proto::v1::agent_link_client::AgentLinkClient;
use ebb_sim::trace::{Seat, TraceVm};
use ebb_sim::world::Transfers;
use ebb_sim::{Event, EventKind, Fleet, Trace};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::{AgentError, Config, Hypervisor, retry};

/// What the simulated hosts of one process share: a trace, which starts again when it ends, and
/// the network that their migrations cross.
pub struct Replay {
    trace: Arc<Trace>,
    /// From a VM's live id to its id in the trace.
    positions: FxHashMap<VmId, VmId>,
    /// The same for jobs, whose VMs are too many to list.
    jobs: FxHashMap<NameId, usize>,
    transfers: Mutex<Transfers<Arc<str>>>,
    /// A migration has begun or ended, which may change the speed of others.
    rates_changed: Notify,
}

impl Replay {
    pub fn new(trace: Arc<Trace>) -> Arc<Self> {
        let positions =
            trace.vms().iter().map(|entry| (VmId::named(&entry.vm.name), entry.vm.id)).collect();
        let jobs = trace
            .jobs()
            .iter()
            .enumerate()
            .map(|(index, job)| (NameId::of(&job.name()), index))
            .collect();
        Arc::new(Self {
            trace,
            positions,
            jobs,
            transfers: Mutex::default(),
            rates_changed: Notify::new(),
        })
    }

    fn transfers(&self) -> MutexGuard<'_, Transfers<Arc<str>>> {
        self.transfers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its id in the trace.
    fn position(&self, vm: &Vm) -> Option<VmId> {
        let Some(job) = vm.job() else { return self.positions.get(&vm.id).copied() };
        let member = vm.name.rsplit_once('-')?.1.parse::<usize>().ok()?.checked_sub(1)?;
        Some(Seat { job: *self.jobs.get(&job.name.id())?, member }.id())
    }

    /// A VM of the trace, with the id that it has in a live cluster.
    pub fn live(&self, vm: VmId) -> Arc<Vm> {
        let vm = &self.trace.vm(vm).vm;
        Arc::new(Vm { id: VmId::named(&vm.name), ..Vm::clone(vm) })
    }
}

/// Hears what happens to the fleet's hosts and the trace's VMs.
pub struct Witness {
    pub fleet: Arc<Fleet>,
    pub events: std::sync::mpsc::Sender<Event>,
}

struct Hosted {
    vm: Arc<Vm>,
    /// Its id in the trace.
    position: Option<VmId>,
    /// For a VM that the trace lacks.
    made_up: Option<TraceVm>,
    /// It is first sampled for the step that holds this time.
    started: Time,
}

/// Follows the harness's world, except that migrations in other processes do not slow its own.
pub struct SimulatedHost {
    spec: Arc<HostSpec>,
    replay: Arc<Replay>,
    clock: Clock,
    witness: Option<Witness>,
    hosted: Vec<Hosted>,
    sample_at: Time,
    events: VecDeque<HostEvent>,
}

impl SimulatedHost {
    pub fn new(
        spec: Arc<HostSpec>,
        replay: Arc<Replay>,
        clock: Clock,
        running: Vec<Arc<Vm>>,
        witness: Option<Witness>,
    ) -> Self {
        let sample_at = clock.now().next_beat(replay.trace.step(), Duration::ZERO);
        let (hosted, events) = Default::default();
        let mut host = Self { spec, replay, clock, witness, hosted, sample_at, events };
        running.into_iter().for_each(|vm| host.start(vm));
        host
    }

    /// Runs an agent here for ever: through every sleep, and the boot that the manager then orders.
    pub async fn run(mut self, config: Config) -> AgentError {
        let spec = self.spec.clone();
        loop {
            if let Err(error) = crate::run(&config, &mut self).await {
                return error;
            }
            let spec = &spec;
            retry(&config.managers, |channel| async move {
                AgentLinkClient::new(channel).await_power_on(spec.encode()).await
            })
            .await;
            tracing::info!(host = %spec.name, "booting");
            self.witness(&spec.name, |_| Some(EventKind::Wake));
            self.clock.sleep_until(Some(self.clock.now() + spec.boot)).await;
            self.witness(&spec.name, |_| Some(EventKind::Ready));
            self.sample_at = self.clock.now().next_beat(self.sample_period(), Duration::ZERO);
        }
    }

    fn start(&mut self, vm: Arc<Vm>) {
        self.witness(&self.spec.name, |_| {
            Some(EventKind::Start { vm: self.replay.position(&vm)? })
        });
        self.host(vm, self.clock.now());
    }

    fn host(&mut self, vm: Arc<Vm>, started: Time) {
        let position = self.replay.position(&vm);
        let made_up = position.is_none().then(|| TraceVm::generated(vm.clone()));
        self.hosted.push(Hosted { vm, position, made_up, started });
    }

    fn position(&self, vm: VmId) -> Option<VmId> {
        self.find(vm)?.position
    }

    fn find(&self, vm: VmId) -> Option<&Hosted> {
        self.hosted.iter().find(|hosted| hosted.vm.id == vm)
    }

    fn sample(&mut self, now: Time) {
        let trace = &self.replay.trace;
        let step = trace.step_at(now) - 1;
        let measured = self.hosted.iter().filter(|hosted| hosted.started < trace.time_of(step + 1));
        let samples = measured.map(|hosted| {
            let replayed = hosted.position.and_then(|position| match Seat::of(position) {
                Some(seat) => Some(trace.jobs()[seat.job].demand),
                None => trace.vm(position).demand(step % trace.steps()),
            });
            let mut demand =
                replayed.or_else(|| hosted.made_up.as_ref()?.demand(step)).unwrap_or_default();
            (demand.cpu, demand.memory) =
                (demand.cpu.min(hosted.vm.cpu), demand.memory.min(hosted.vm.memory));
            Sample { vm: hosted.vm.id, demand }
        });
        self.events.push_back(HostEvent::Sampled(samples.collect()));
        self.sample_at = trace.time_of(step + 2);
    }

    fn end_transfer(&mut self, now: Time, vm: VmId, outcome: Outcome) {
        let Some([_, to]) = self.replay.transfers().remove(now, vm) else { return };
        self.replay.rates_changed.notify_waiters();
        self.witness(&to, |from| {
            let vm = self.position(vm)?;
            Some(if outcome == Outcome::Moved {
                EventKind::MigrateEnd { vm, from }
            } else {
                EventKind::MigrateAbort { vm, from }
            })
        });
        self.hosted.retain(|hosted| hosted.vm.id != vm || outcome != Outcome::Moved);
        self.events.push_back(HostEvent::Migrated { vm, outcome });
    }

    /// `kind` is given this host's id in the fleet.
    fn witness(&self, host: &str, kind: impl FnOnce(ebb_core::HostId) -> Option<EventKind>) {
        let Some(Witness { fleet, events }) = &self.witness else { return };
        if let (Some(host), Some(kind)) =
            (fleet.find(host), fleet.find(&self.spec.name).and_then(kind))
        {
            // Nobody listens once a demo is over.
            _ = events.send(Event { time: self.clock.now(), kind, host });
        }
    }
}

impl Hypervisor for SimulatedHost {
    fn spec(&self) -> Arc<HostSpec> {
        self.spec.clone()
    }

    fn sample_period(&self) -> Duration {
        self.replay.trace.step()
    }

    fn running(&self) -> Vec<Arc<Vm>> {
        self.hosted.iter().map(|hosted| hosted.vm.clone()).collect()
    }

    fn submit(&mut self, command: Command) {
        let now = self.clock.now();
        match command {
            Command::Start { vm, .. } => {
                self.events.push_back(HostEvent::Arrived { vm: vm.id, running: true });
                self.start(vm);
            }
            Command::Stop(vm) if self.find(vm).is_some() => {
                self.end_transfer(now, vm, Outcome::Failed);
                self.witness(&self.spec.name, |_| Some(EventKind::Stop { vm: self.position(vm)? }));
                self.hosted.retain(|hosted| hosted.vm.id != vm);
                self.events.push_back(HostEvent::Stopped(vm));
            }
            Command::Stop(_) => {}
            Command::Migrate { vm, target } => {
                let Some(memory) = self.find(vm).map(|hosted| hosted.vm.memory) else {
                    return self
                        .events
                        .push_back(HostEvent::Migrated { vm, outcome: Outcome::Failed });
                };
                self.witness(&target.name, |from| {
                    Some(EventKind::MigrateBegin { vm: self.position(vm)?, from })
                });
                self.replay.transfers().begin(
                    now,
                    vm,
                    memory,
                    (self.spec.name.clone(), self.spec.network),
                    (target.name, target.network),
                );
                self.replay.rates_changed.notify_waiters();
            }
            // No RAM really travels, so a VM that has left its source has arrived.
            Command::Receive(vm) => {
                self.events.push_back(HostEvent::Arrived { vm: vm.id, running: true });
                self.host(vm, Time::ZERO);
            }
            Command::PowerOff => self.witness(&self.spec.name, |_| Some(EventKind::Sleep)),
        }
    }

    async fn next_event(&mut self) -> HostEvent {
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            let replay = self.replay.clone();
            let rates_changed = replay.rates_changed.notified();
            let (now, transfer) =
                (self.clock.now(), replay.transfers().next_end_from(&self.spec.name));
            match transfer {
                _ if self.sample_at <= now => self.sample(now),
                Some((end, vm)) if end <= now => self.end_transfer(now, vm, Outcome::Moved),
                Some((end, _)) => tokio::select! {
                    () = self.clock.sleep_until(Some(end.min(self.sample_at))) => {}
                    () = rates_changed => {}
                },
                None => self.clock.sleep_until(Some(self.sample_at)).await,
            }
        }
    }
}
