//! The one task that owns the state machine.

use ebb_clock::Clock;
use ebb_core::manager::{Effect, HostState, Manager, Record, VmState};
use ebb_core::{HostId, Time, VmId};
use ebb_proto::{Wire, v1};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

/// Past this, handlers wait, and HTTP/2 flow control slows their senders.
const INBOX_MAX: usize = 4096;

type Job = Box<dyn FnOnce(&mut Driver, Time) + Send>;

/// Lets a handler run code on the driver's task.
#[derive(Clone)]
pub(crate) struct Handle(mpsc::Sender<Job>);

fn shutting_down<E>(_: E) -> Status {
    Status::unavailable("the manager is shutting down")
}

impl Handle {
    pub async fn tell(
        &self,
        job: impl FnOnce(&mut Driver, Time) + Send + 'static,
    ) -> Result<(), Status> {
        self.0.send(Box::new(job)).await.map_err(shutting_down)
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Driver, Time) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.tell(|driver, now| _ = reply.send(job(driver, now))).await?;
        answer.await.map_err(shutting_down)
    }
}

/// The sending side of an agent's stream.
pub(crate) struct Connection {
    /// Tells this stream from an earlier one of the same host.
    pub serial: u64,
    pub outbound: mpsc::Sender<v1::ToAgent>,
}

pub(crate) struct Driver {
    pub manager: Manager,
    pub clock: Clock,
    pub policy: String,
    pub connections: FxHashMap<HostId, Connection>,
    pub last_serial: u64,
    /// The power buttons of simulated hosts that are off.
    pub switches: FxHashMap<HostId, oneshot::Sender<()>>,
    /// Calls to `Place` that wait for a verdict.
    watchers: FxHashMap<VmId, Vec<oneshot::Sender<()>>>,
    inbox: mpsc::Receiver<Job>,
}

impl Driver {
    pub fn new(manager: Manager, clock: Clock, policy: String) -> (Self, Handle) {
        let (sender, inbox) = mpsc::channel(INBOX_MAX);
        let (connections, switches, watchers) = Default::default();
        (
            Self { manager, clock, policy, connections, last_serial: 0, switches, watchers, inbox },
            Handle(sender),
        )
    }

    /// Runs until every handle is gone, or the future is dropped.
    pub async fn run(mut self) {
        let mut jobs = Vec::new();
        loop {
            tokio::select! {
                biased;
                count = self.inbox.recv_many(&mut jobs, INBOX_MAX) => if count == 0 { return },
                () = self.clock.sleep_until(Some(self.manager.next_deadline())) => {}
            }
            // Replies that have arrived are heard before a deadline that has passed.
            let now = self.clock.now();
            for job in jobs.drain(..) {
                job(&mut self, now);
                self.perform_effects(now);
            }
            self.manager.handle_timeout(now);
            self.perform_effects(now);
        }
    }

    /// Fires once the VM runs, has a booting host, must wait or is gone.
    pub fn watch(&mut self, vm: VmId) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let watchers = self.watchers.entry(vm).or_default();
        watchers.retain(|watcher| !watcher.is_closed());
        watchers.push(sender);
        self.notify(vm);
        receiver
    }

    pub fn disconnect(&mut self, now: Time, host: HostId) {
        self.connections.remove(&host);
        self.manager.handle_disconnect(now, host);
    }

    fn notify(&mut self, vm: VmId) {
        let undecided = match self.manager.vm(vm) {
            Some((_, VmState::Waiting(None))) => true,
            Some((_, VmState::Starting(host))) => {
                self.manager.cluster().host(host).state == HostState::Awake
            }
            _ => false,
        };
        if !undecided {
            self.watchers
                .remove(&vm)
                .into_iter()
                .flatten()
                .for_each(|watcher| _ = watcher.send(()));
        }
    }

    fn perform_effects(&mut self, now: Time) {
        while let Some(effect) = self.manager.poll_effect() {
            match effect {
                Effect::Send { to, message } => self.send(now, to, message.encode()),
                Effect::Broadcast { to, message } => {
                    let message = message.encode();
                    to.into_iter().for_each(|to| self.send(now, to, message.clone()));
                }
                Effect::PowerOn(host) => {
                    if self.switches.remove(&host).is_none_or(|switch| switch.send(()).is_err()) {
                        self.manager.handle_wake_failed(now, host);
                    }
                }
                Effect::Record(record) => self.record(record),
            }
        }
    }

    fn send(&mut self, now: Time, to: HostId, message: v1::ToAgent) {
        let Some(error) =
            self.connections.get(&to).and_then(|link| link.outbound.try_send(message).err())
        else {
            return;
        };
        tracing::warn!(host = %self.manager.cluster().host(to).spec.name, "dropping the agent: {error}");
        self.disconnect(now, to);
    }

    fn record(&mut self, record: Record) {
        let name = |host: &HostId| self.manager.cluster().host(*host).spec.name.clone();
        match &record {
            Record::Starting { vm, host } => {
                tracing::debug!(vm = %vm.name, host = %name(host), "starting")
            }
            Record::Running { vm, host } => {
                tracing::info!(vm = %vm.name, host = %name(host), "started")
            }
            Record::Waiting { vm, reason } => tracing::info!(vm = %vm.name, "waiting: {reason}"),
            Record::Stopped { vm } => tracing::info!(vm = %vm.name, "stopped"),
            Record::Migrating { vm, from, to, purpose } => {
                tracing::info!(vm = %vm.name, from = %name(from), to = %name(to), %purpose, "migrating")
            }
            Record::Migrated { vm, to } => {
                tracing::info!(vm = %vm.name, to = %name(to), "migrated")
            }
            Record::MigrationFailed { vm, to } => {
                tracing::warn!(vm = %vm.name, to = %name(to), "migration failed")
            }
            Record::Duplicate { vm, host } => {
                tracing::error!(vm = %vm.name, host = %name(host), "another host runs a VM of this name too")
            }
            Record::Sleeping(host) => tracing::info!(host = %name(host), "going to sleep"),
            Record::Waking(host) => tracing::info!(host = %name(host), "waking"),
            Record::BeyondFleet(true) => tracing::warn!("demand is beyond the whole fleet"),
            Record::BeyondFleet(false) => tracing::info!("demand is within the fleet again"),
            Record::WakeFailed(host) => tracing::error!(host = %name(host), "did not wake"),
        }
        if let Record::Starting { vm, .. }
        | Record::Running { vm, .. }
        | Record::Waiting { vm, .. }
        | Record::Stopped { vm } = record
        {
            self.notify(vm.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use ebb_core::message::ToManager;
    use ebb_core::policy::Registry;
    use ebb_core::{
        Epoch, HostSpec, Limits, Mbps, Mhz, Mib, PowerCurve, Refusal, Vm, Watts, manager,
    };
    use tokio_test::{assert_err, assert_pending, assert_ready, assert_ready_ok, task};

    use super::*;

    fn driver() -> (Driver, Handle, Arc<ebb_clock::Hands>) {
        let config = manager::Config {
            epoch: Epoch(1),
            seed: 1,
            limits: Limits::default(),
            review_period: Duration::from_secs(300),
            reply_timeout: Duration::from_secs(1),
        };
        let policy = Registry::default().choose("ecocloud").unwrap().build();
        let (clock, hands) = Clock::manual(Duration::from_millis(1));
        let (driver, handle) =
            Driver::new(Manager::new(Time::ZERO, config, policy), clock, "ecocloud".into());
        (driver, handle, hands)
    }

    fn spec() -> HostSpec {
        HostSpec {
            name: "host".into(),
            cores: 4,
            core_mhz: Mhz(1000.0),
            memory: Mib(1000.0),
            network: Mbps(1000.0),
            power: PowerCurve::new(&[100.0, 200.0]).unwrap(),
            sleep_power: Watts(0.0),
            boot: Duration::ZERO,
        }
    }

    fn join(driver: &mut Driver, queue_max: usize) -> mpsc::Receiver<v1::ToAgent> {
        let (outbound, queue) = mpsc::channel(queue_max);
        let (session, _) = driver.attach(Time::ZERO, spec(), outbound).unwrap();
        driver.receive(Time::ZERO, session, vec![ToManager::Hello(Box::default())]);
        queue
    }

    fn place(driver: &mut Driver, id: u64) {
        let vm = Vm {
            id: VmId(id),
            name: format!("vm-{id}").into(),
            cores: 1,
            cpu: Mhz(1.0),
            memory: Mib(1.0),
        };
        driver.manager.place(Time::ZERO, Arc::new(vm)).unwrap();
        driver.perform_effects(Time::ZERO);
    }

    #[test]
    fn a_full_inbox_makes_callers_wait_until_the_driver_catches_up() {
        let (driver, handle, _) = driver();
        (0..INBOX_MAX).for_each(|_| assert_ready_ok!(task::spawn(handle.tell(|_, _| {})).poll()));
        let mut call = task::spawn(handle.tell(|_, _| {}));
        assert_pending!(call.poll());
        let mut running = task::spawn(driver.run());
        assert_pending!(running.poll());
        assert_ready_ok!(call.poll());
    }

    #[test]
    fn a_silent_agent_delays_a_verdict_only_until_the_deadline() {
        let (mut driver, handle, hands) = driver();
        let _unread = join(&mut driver, 10);
        place(&mut driver, 1);
        let mut verdict = task::spawn(driver.watch(VmId(1)));
        let mut running = task::spawn(driver.run());
        assert_pending!(running.poll());
        assert_pending!(verdict.poll());

        hands.advance_to(Time(1000));
        assert_pending!(running.poll());
        assert_ready_ok!(verdict.poll());
        let mut state = task::spawn(handle.ask(|driver, _| driver.manager.vm(VmId(1)).unwrap().1));
        assert_pending!(state.poll());
        assert_pending!(running.poll());
        assert_eq!(assert_ready!(state.poll()).unwrap(), VmState::Waiting(Some(Refusal::NoHost)));
    }

    #[test]
    fn an_agent_that_never_reads_is_dropped_when_its_queue_fills() {
        let (mut driver, ..) = driver();
        let _unread = join(&mut driver, 2);
        assert_err!(driver.attach(Time::ZERO, spec(), mpsc::channel(1).0), "the name is in use");
        (1..=3).for_each(|id| place(&mut driver, id));
        assert_eq!(driver.manager.cluster().hosts()[0].state, HostState::Unreachable);
        assert!(driver.connections.is_empty());
    }
}
