//! The one task that owns the state machine and the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebb_clock::Clock;
use ebb_core::manager::{Effect, HostState, Manager, Record, VmState};
use ebb_core::{HostId, Mode, Time, VmId, Watts};
use ebb_pki::Holder;
use ebb_proto::{Wire, v1};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use crate::explain::Trials;
use crate::power::Switch;
use crate::savings::{self, Savings};
use crate::store::Store;
use crate::{Site, StoreError, history, journal, switchboard};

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

    /// Returns once whatever the job changed is in the store.
    pub async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Driver, Time) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        let job = |driver: &mut Driver, now| {
            let value = job(driver, now);
            driver.deferred.push(Deferred::Reply(Box::new(|| _ = reply.send(value))));
        };
        self.tell(job).await?;
        answer.await.map_err(shutting_down)
    }
}

/// The sending side of an agent's stream.
pub(crate) struct Connection {
    /// Tells this stream from an earlier one of the same host.
    pub serial: u64,
    pub outbound: mpsc::Sender<v1::ToAgent>,
    pub holder: Option<Holder>,
}

/// What may happen only once the store has the records that led to it.
enum Deferred {
    Send { to: HostId, serial: u64, message: Box<v1::ToAgent> },
    PowerOn(HostId),
    Verdict(VmId),
    Reply(Box<dyn FnOnce() + Send>),
}

impl Deferred {
    fn needs_store(&self) -> bool {
        use v1::to_agent::Kind::{Invite, Reserve};
        let Self::Send { message, .. } = self else { return true };
        !matches!(message.kind, Some(Invite(_) | Reserve(_)))
    }
}

pub(crate) struct Driver {
    pub manager: Manager,
    pub clock: Clock,
    pub policy: String,
    pub site: Arc<Site>,
    pub store: Store,
    pub connections: FxHashMap<HostId, Connection>,
    pub last_serial: u64,
    /// The power buttons of simulated hosts that are off.
    pub buttons: FxHashMap<HostId, oneshot::Sender<()>>,
    /// What each BMC last said.
    pub metered: BTreeMap<String, Option<Watts>>,
    pub trials: Trials,
    pub savings: Savings,
    /// The last review that has been accounted for.
    reviewed: u64,
    /// The VMs that the history last had running.
    recorded: BTreeMap<VmId, Arc<str>>,
    /// Calls to `Place` that wait for a verdict.
    watchers: FxHashMap<VmId, Vec<oneshot::Sender<()>>>,

    deferred: Vec<Deferred>,
    handle: Handle,
    inbox: mpsc::Receiver<Job>,
}

impl Driver {
    pub fn new(
        manager: Manager,
        clock: Clock,
        policy: String,
        site: Site,
        store: Store,
    ) -> (Self, Handle) {
        let (sender, inbox) = mpsc::channel(INBOX_MAX);
        let (connections, buttons, metered, trials, watchers, deferred) = Default::default();
        let (site, handle) = (Arc::new(site), Handle(sender));
        let driver = Self {
            manager,
            clock,
            policy,
            site,
            store,
            connections,
            last_serial: 0,
            savings: Savings::default(),
            reviewed: 0,
            recorded: BTreeMap::new(),
            buttons,
            metered,
            trials,
            watchers,
            deferred,
            handle: handle.clone(),
            inbox,
        };
        (driver, handle)
    }

    /// Runs until the store fails: a manager that cannot remember its intent must not act.
    pub async fn run(mut self) -> StoreError {
        for (name, switches) in
            self.site.switches.iter().filter(|(_, switches)| !switches.is_empty())
        {
            tokio::spawn(switchboard::meter(self.handle.clone(), name.clone(), switches.clone()));
        }
        let restored = self
            .manager
            .cluster()
            .hosts()
            .iter()
            .filter(|host| host.state == HostState::PoweringOff);
        restored.for_each(|host| self.confirm_off(host.id));
        let mut jobs = Vec::new();
        loop {
            let due = self.savings.due.into_iter().fold(self.manager.next_deadline(), Time::min);
            tokio::select! {
                biased;
                _ = self.inbox.recv_many(&mut jobs, INBOX_MAX) => {}
                () = self.clock.sleep_until(Some(due)) => {}
                () = self.store.deposed() => return StoreError::Deposed,
            }
            // Replies that have arrived are heard before a deadline that has passed.
            let now = self.clock.now();
            self.manager.set_window_open(self.site.is_window_open());
            for job in jobs.drain(..) {
                job(&mut self, now);
                self.collect_effects(now);
            }
            self.manager.handle_timeout(now);
            self.keep_accounts(now);
            if let Err(error) = self.commit(now).await {
                return error;
            }
        }
    }

    fn keep_accounts(&mut self, now: Time) {
        self.savings.look(now, &self.manager, &self.metered);
        if std::mem::replace(&mut self.reviewed, self.manager.reviews()) == self.manager.reviews() {
            return;
        }
        self.savings.mark_review(now);
        self.store.keep(savings::DOCUMENT, &self.savings);
        if let Some(folder) =
            self.site.history.clone().filter(|_| self.manager.mode() == Mode::Observe)
        {
            let rows = history::rows(&self.manager, now, &mut self.recorded);
            let record = move || {
                rows.and_then(|rows| {
                    if rows.is_empty() { Ok(()) } else { history::append(&folder, now, &rows) }
                })
            };
            tokio::task::spawn_blocking(|| {
                record().inspect_err(|error| tracing::warn!("cannot record the history: {error}"))
            });
        }
    }

    /// Fires once the VM runs, has a booting host, must wait or is gone.
    pub fn watch(&mut self, vm: VmId) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let watchers = self.watchers.entry(vm).or_default();
        watchers.retain(|watcher| !watcher.is_closed());
        watchers.push(sender);
        self.deferred.push(Deferred::Verdict(vm));
        receiver
    }

    pub fn disconnect(&mut self, now: Time, host: HostId) {
        self.connections.remove(&host);
        self.manager.handle_disconnect(now, host);
    }

    /// One write to the store serves everything that a batch of jobs led to.
    async fn commit(&mut self, now: Time) -> Result<(), StoreError> {
        loop {
            self.collect_effects(now);
            // An invitation or a reservation binds nobody, so it need not wait for the disk.
            if self.deferred.is_empty() || self.deferred.iter().any(Deferred::needs_store) {
                self.store.flush().await?;
            }
            if self.deferred.is_empty() {
                return Ok(());
            }
            for deferred in std::mem::take(&mut self.deferred) {
                match deferred {
                    Deferred::Send { to, serial, message } => self.send(now, to, serial, *message),
                    Deferred::PowerOn(host) => self.power_on(now, host),
                    Deferred::Verdict(vm) => self.notify(vm),
                    Deferred::Reply(reply) => reply(),
                }
            }
        }
    }

    fn collect_effects(&mut self, now: Time) {
        while let Some(effect) = self.manager.poll_effect() {
            match effect {
                Effect::Send { to, message } => self.defer_send(to, message.encode()),
                Effect::Broadcast { to, message } => {
                    let message = message.encode();
                    to.into_iter().for_each(|to| self.defer_send(to, message.clone()));
                }
                Effect::PowerOn(host) => self.deferred.push(Deferred::PowerOn(host)),
                Effect::Record(record) => self.record(now, &record),
            }
        }
    }

    fn defer_send(&mut self, to: HostId, message: v1::ToAgent) {
        let serial = self.connections.get(&to).map(|link| link.serial);
        self.deferred.extend(serial.map(|serial| Deferred::Send {
            to,
            serial,
            message: Box::new(message),
        }));
    }

    fn record(&mut self, now: Time, record: &Record) {
        journal::note(&self.manager, now, record, &mut self.store);
        match record {
            Record::Sleeping(host) => self.confirm_off(*host),
            // An agent that is still there will dial again, and say how things stand.
            Record::Lost(host) => _ = self.connections.remove(host),
            Record::Stopped { vm } => self.trials.forget(vm.id),
            _ => {}
        }
        let watched = record.subjects().0.filter(|vm| self.watchers.contains_key(&vm.id));
        self.deferred.extend(watched.map(|vm| Deferred::Verdict(vm.id)));
    }

    fn notify(&mut self, vm: VmId) {
        let undecided = match self.manager.vm(vm) {
            Some((_, VmState::Waiting(None))) => true,
            Some((_, VmState::Starting(host))) => {
                self.manager.cluster().host(host).state == HostState::Awake
                    && !self.manager.is_mustering(vm)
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

    fn send(&mut self, now: Time, to: HostId, serial: u64, message: v1::ToAgent) {
        let link = self.connections.get(&to).filter(|link| link.serial == serial);
        let Some(error) = link.and_then(|link| link.outbound.try_send(message).err()) else {
            return;
        };
        tracing::warn!(
            "dropping the agent of {}: {error}",
            self.manager.cluster().host(to).spec.name
        );
        self.disconnect(now, to);
    }

    /// `None` for a simulated host, which reports its own power.
    fn switches(&self, host: HostId) -> Option<Vec<Switch>> {
        let spec = &self.manager.cluster().host(host).spec;
        spec.real.as_ref().map(|_| self.site.switches.get(&*spec.name).cloned().unwrap_or_default())
    }

    fn confirm_off(&self, host: HostId) {
        if let Some(switches) = self.switches(host) {
            tokio::spawn(switchboard::confirm_off(self.handle.clone(), host, switches));
        }
    }

    fn power_on(&mut self, now: Time, host: HostId) {
        if let Some(switches) = self.switches(host) {
            let name = self.manager.cluster().host(host).spec.name.clone();
            tokio::spawn(switchboard::turn_on(self.handle.clone(), host, name, switches));
        } else if self.buttons.remove(&host).is_none_or(|button| button.send(()).is_err()) {
            self.manager.handle_wake_failed(now, host);
        }
    }
}

#[cfg(test)]
mod tests {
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
            admission: false,
            invitations_per_second: None,
            epoch: Epoch(1),
            seed: 1,
            limits: Limits::default(),
            review_period: Duration::from_secs(300),
            reply_timeout: Duration::from_secs(1),
            explain: false,
        };
        let policy = Registry::default().choose("ecocloud").unwrap().build();
        let (clock, hands) = Clock::manual(Duration::from_millis(1));
        let (driver, handle) = Driver::new(
            Manager::new(Time::ZERO, config, Default::default(), policy),
            clock,
            "ecocloud".into(),
            Site::default(),
            assert_ready_ok!(task::spawn(Store::open(None)).poll()).0,
        );
        (driver, handle, hands)
    }

    fn spec() -> HostSpec {
        HostSpec {
            location: Default::default(),
            name: "host".into(),
            cores: 4,
            core_mhz: Mhz(1000.0),
            memory: Mib(1000.0),
            network: Mbps(1000.0),
            power: PowerCurve::new(&[100.0, 200.0]).unwrap(),
            sleep_power: Watts(0.0),
            boot: Duration::ZERO,
            real: None,
        }
    }

    fn join(driver: &mut Driver, queue_max: usize) -> mpsc::Receiver<v1::ToAgent> {
        let (outbound, queue) = mpsc::channel(queue_max);
        let (session, _) = driver.attach(Time::ZERO, spec(), None, outbound).unwrap();
        driver.receive(Time::ZERO, session, vec![ToManager::Hello(Box::default())]);
        queue
    }

    fn place(driver: &mut Driver, id: u64) {
        let vm = Vm {
            label: None,
            id: VmId(id),
            name: format!("vm-{id}").into(),
            cores: 1,
            cpu: Mhz(1.0),
            memory: Mib(1.0),
            real: None,
        };
        driver.manager.place(Time::ZERO, Arc::new(vm), None).unwrap();
        assert_ready_ok!(task::spawn(driver.commit(Time::ZERO)).poll());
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
    fn the_stream_of_a_host_that_is_given_up_for_lost_is_closed() {
        let (mut driver, ..) = driver();
        let queue = join(&mut driver, 10);
        driver.record(Time::ZERO, &Record::Lost(HostId(0)));
        assert!(queue.is_closed());
    }

    #[test]
    fn an_agent_that_never_reads_is_dropped_when_its_queue_fills() {
        let (mut driver, ..) = driver();
        let _unread = join(&mut driver, 2);
        assert_err!(
            driver.attach(Time::ZERO, spec(), None, mpsc::channel(1).0),
            "the name is in use"
        );
        (1..=3).for_each(|id| place(&mut driver, id));
        assert_eq!(driver.manager.cluster().hosts()[0].state, HostState::Unreachable);
        assert!(driver.connections.is_empty());
    }
}
