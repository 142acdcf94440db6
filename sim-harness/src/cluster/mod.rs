//! The virtual-time driver: one manager, one agent per host, and the world between them.

mod ahead;
mod convergence;
mod faults;
mod hypervisor;
pub(crate) mod mayhem;
mod network;
mod node;
mod owner;
mod strikes;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::iter::Peekable;
use std::sync::Arc;
use std::time::Duration;

use ebb_core::agent::{self, Agent, HostEvent};
use ebb_core::manager::{self, Manager, Record, VmState};
use ebb_core::message::{Purpose, ToAgent};
use ebb_core::policy::AgentPolicy;
use ebb_core::{Epoch, HostId, Refusal, Rules, Time, Vm, VmId};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::trace::{Change, Seat};
use crate::world::{Ledger, Power, Transfers, Violation};
use crate::{Event, EventKind, Run, Scenario};
pub use faults::Link;
use mayhem::Mayhem;
use node::Node;
use owner::Errand;

/// Runs a scenario to the end of its trace.
pub fn simulate(scenario: &Scenario) -> Result<Run, Violation> {
    Cluster::new(*scenario)?.finish()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wakeup {
    Booted,
    AgentTimer,
}

/// A whole cluster in one process. Messages take no time, and the invariants are checked at every
/// event. Tests can stop it at any time, look inside and inject faults.
pub struct Cluster<'a> {
    scenario: Scenario<'a>,
    now: Time,
    next_step: usize,
    rules: Rules,
    records: Vec<Record>,
    manager: Manager,
    agent_policy: Option<Arc<dyn AgentPolicy>>,
    nodes: Vec<Node>,
    ledger: Ledger<'a>,
    transfers: Transfers<HostId>,
    changes: Peekable<std::vec::IntoIter<Change>>,
    /// For each VM of the trace, whether its owner wants it running.
    wanted: Vec<bool>,
    /// VMs of jobs that the manager has said it is recalling.
    recalled: FxHashSet<VmId>,
    moved_at: FxHashMap<VmId, Time>,

    wakeups: BinaryHeap<Reverse<(Time, Wakeup, HostId)>>,
    outbox: Vec<agent::Effect>,
    pending: VecDeque<(HostId, agent::Effect)>,
    messages: u64,
    /// What the owner has still to ask for.
    errands: VecDeque<Errand>,
    /// With it, messages take time, and anything may fail.
    mayhem: Option<Box<Mayhem>>,
    manager_skew: Duration,
}

/// When a clock that is this far ahead will read `time`.
#[inline]
fn behind(time: Time, skew: Duration) -> Time {
    if skew.is_zero() { time } else { Time(time.0.saturating_sub(skew.as_millis() as u64)) }
}

fn new_manager(
    scenario: &Scenario,
    rules: Rules,
    now: Time,
    epoch: Epoch,
) -> (Manager, Option<Arc<dyn AgentPolicy>>) {
    let config = manager::Config {
        epoch,
        seed: scenario.settings.seed,
        limits: scenario.limits(),
        admission: scenario.policy.has_admission(),
        review_period: scenario.trace.step(),
        reply_timeout: manager::Config::REPLY_TIMEOUT.min(scenario.trace.step() / 10),
        explain: false,
        invitations_per_second: None,
    };
    let policy = scenario.policy.build();
    let agent_policy = policy.agent.clone();
    let mut manager = Manager::new(now, config, rules, policy);
    // In fleet order, so that the manager's host ids are the fleet's.
    scenario.fleet.hosts().iter().for_each(|spec| _ = manager.register(now, spec.clone()));
    (manager, agent_policy)
}

impl<'a> Cluster<'a> {
    /// At time 0: every host awake, and the first VMs spread over them.
    pub fn new(scenario: Scenario<'a>) -> Result<Self, Violation> {
        let pins = scenario
            .trace
            .vms()
            .iter()
            .filter(|entry| !entry.is_movable)
            .map(|entry| entry.vm.id)
            .collect();
        Self::with_rules(scenario, Rules { pins, ..scenario.fleet.rules() })
    }

    /// The same, under an operator's rules.
    pub fn with_rules(scenario: Scenario<'a>, rules: Rules) -> Result<Self, Violation> {
        let (manager, agent_policy) = new_manager(&scenario, rules.clone(), Time::ZERO, Epoch(1));
        let vms = scenario.trace.vms();
        let mut cluster = Self {
            scenario,
            now: Time::ZERO,
            next_step: 1,
            rules,
            records: Vec::new(),
            manager,
            agent_policy,
            nodes: scenario.fleet.ids().map(|_| Node::default()).collect(),
            ledger: Ledger::new(scenario, scenario.limits()),
            transfers: Transfers::default(),
            changes: scenario.trace.changes().into_iter().peekable(),
            wanted: vms.iter().map(|entry| entry.runs_in(0)).collect(),
            recalled: FxHashSet::default(),
            moved_at: FxHashMap::default(),
            wakeups: BinaryHeap::new(),
            outbox: Vec::new(),
            pending: VecDeque::new(),
            messages: 0,
            errands: VecDeque::new(),
            mayhem: None,
            manager_skew: Duration::ZERO,
        };
        let placement = scenario.first_placement();
        for (host, vms) in scenario.fleet.ids().zip(placement.on_host) {
            vms.into_iter().try_for_each(|vm| cluster.happen(host, EventKind::Start { vm }))?;
            cluster.start_agent(host);
            cluster.pump()?;
        }
        placement.waiting.into_iter().try_for_each(|vm| cluster.request(Errand::Place(vm)))?;
        Ok(cluster)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// What the manager believes.
    pub fn manager(&self) -> &Manager {
        &self.manager
    }

    /// What a host's agent believes, unless the host is off.
    pub fn agent(&self, host: HostId) -> Option<&Agent> {
        self.nodes[host.index()].agent.as_ref()
    }

    /// What is true.
    pub fn world(&self) -> &Ledger<'a> {
        &self.ledger
    }

    /// What the managers have recorded, apart from consolidating moves, if [`Settings::events`](crate::Settings) is set.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// How many messages have been sent, in both directions.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Runs everything that happens before `until`, or before the run ends.
    pub fn run_until(&mut self, until: Time) -> Result<(), Violation> {
        let until = until.max(self.now);
        loop {
            if self.recalled.is_empty() && self.mayhem.is_none() {
                self.ledger.check_gangs()?;
            }
            let (chore, happening) = (
                self.ledger.next_chore_at(),
                self.mayhem.as_ref().and_then(|mayhem| mayhem.next_at()),
            );
            let step_at = self.scenario.trace.time_of(self.next_step);
            let transfer = self.transfers.next_end();
            let wakeup = self.wakeups.peek().map(|next| next.0);
            let times = [
                transfer.map(|next| next.0),
                wakeup.map(|next| next.0),
                self.has_manager()
                    .then(|| behind(self.manager.next_deadline(), self.manager_skew).max(self.now)),
                chore,
                happening,
            ];
            self.now = times.into_iter().flatten().fold(step_at, Time::min).min(until);
            if self.now == until || (self.now == step_at && self.ledger.is_over_at(self.next_step))
            {
                return Ok(());
            }
            if self.now == step_at {
                self.begin_step()?;
            } else if let Some((_, vm)) = transfer.filter(|next| next.0 == self.now) {
                self.finish_transfer(vm)?;
            } else if let Some((_, wakeup, host)) = wakeup.filter(|next| next.0 == self.now) {
                self.wakeups.pop();
                self.wake_up(wakeup, host)?;
            } else if chore == Some(self.now) {
                self.do_chore()?;
            } else if happening == Some(self.now) {
                self.suffer_next()?;
            } else {
                self.manager.handle_timeout(self.manager_now());
            }
            self.pump()?;
        }
    }

    pub fn finish(mut self) -> Result<Run, Violation> {
        self.run_until(Time(u64::MAX))?;
        let waiting = self.manager.vms().filter_map(|(vm, state)| match state {
            VmState::Waiting(reason) => {
                Some((vm.name.to_string(), reason.unwrap_or(Refusal::NoHost).to_string()))
            }
            _ => None,
        });
        let waiting = waiting.collect();
        Ok(Run { waiting, tenants: self.manager.statement(self.now), ..self.ledger.finish() })
    }

    fn has_manager(&self) -> bool {
        self.mayhem.as_ref().is_none_or(|mayhem| mayhem.manager_runs)
    }

    fn manager_now(&self) -> Time {
        self.now + self.manager_skew
    }

    fn begin_step(&mut self) -> Result<(), Violation> {
        let step = self.next_step;
        self.next_step += 1;
        self.ledger.advance_to(self.now);
        while let Some(Change { vm, .. }) =
            self.changes.next_if(|change| change.step == step && !change.starts)
        {
            self.wanted[vm.0 as usize] = false;
            self.request(Errand::Remove(vec![vm]))?;
        }
        self.sample_hosts();
        self.pump()?;
        while let Some(Change { vm, .. }) = self.changes.next_if(|change| change.step == step) {
            self.wanted[vm.0 as usize] = true;
            self.request(Errand::Place(vm))?;
        }
        Ok(())
    }

    fn wake_up(&mut self, wakeup: Wakeup, host: HostId) -> Result<(), Violation> {
        match wakeup {
            Wakeup::Booted
                if self.nodes[host.index()].boot_hangs
                    || self.ledger.power(host) != Power::Booting => {}
            Wakeup::Booted => {
                self.happen(host, EventKind::Ready)?;
                self.start_agent(host);
            }
            Wakeup::AgentTimer => self.with_agent(host, Agent::handle_timeout),
        }
        Ok(())
    }

    fn start_agent(&mut self, host: HostId) {
        let Scenario { trace, fleet, .. } = self.scenario;
        let (running, node) = (self.residents(host), &mut self.nodes[host.index()]);
        node.is_dead = false;
        node.agent =
            Some(Agent::new(self.now + node.skew, fleet.host(host).clone(), trace.step(), running));
        self.connect(host);
    }

    fn residents(&self, host: HostId) -> Vec<Arc<Vm>> {
        let Scenario { trace, fleet, .. } = self.scenario;
        let describe = |&vm: &VmId| {
            Seat::of(vm).map_or_else(
                || Some(trace.vm(vm).vm.clone()),
                |seat| trace.gang(seat.job, fleet).nth(seat.member),
            )
        };
        self.ledger.residents(host).iter().filter_map(describe).collect()
    }

    fn connect(&mut self, host: HostId) {
        match &mut self.mayhem {
            Some(mayhem) => mayhem.dial(self.now, host),
            None if self.nodes[host.index()].link == Link::Up => self.greet(host),
            None => {}
        }
    }

    fn greet(&mut self, host: HostId) {
        let (epoch, terms, policy) =
            (self.manager.config().epoch, self.manager.terms(), self.agent_policy.clone());
        self.with_agent(host, |agent, now, out| _ = agent.connect(now, epoch, terms, policy, out));
    }

    fn with_agent(
        &mut self,
        host: HostId,
        call: impl FnOnce(&mut Agent, Time, &mut Vec<agent::Effect>),
    ) {
        let due = self.nodes[host.index()].call(self.now, &mut self.outbox, call);
        self.wakeups.extend(due.map(|due| Reverse((due, Wakeup::AgentTimer, host))));
        for effect in self.outbox.drain(..) {
            self.pending.push_back((host, effect));
        }
    }

    fn tell_agent(&mut self, host: HostId, event: HostEvent) {
        self.with_agent(host, |agent, now, out| agent.handle_host_event(now, event, out));
    }

    /// Carries out effects, and the effects of those, until there are none.
    fn pump(&mut self) -> Result<(), Violation> {
        loop {
            if self.mayhem.is_some() {
                self.commit()?;
            }
            while let Some(effect) = self.manager.poll_effect() {
                self.perform_for_manager(effect)?;
            }
            match self.pending.pop_front() {
                Some((from, agent::Effect::Send(message))) => {
                    self.fetch_next_reports();
                    self.messages += 1;
                    if let Some(mayhem) = &mut self.mayhem {
                        mayhem.send(self.now, from, network::Load::Up(message));
                    } else if self.nodes[from.index()].link == Link::Up {
                        self.manager.handle_message(self.now, from, message);
                    }
                }
                Some((host, agent::Effect::Host(command))) => {
                    self.perform_on_host(host, command)?
                }
                None => return Ok(()),
            }
        }
    }

    fn perform_for_manager(&mut self, effect: manager::Effect) -> Result<(), Violation> {
        match effect {
            manager::Effect::Send { to, message } => self.deliver(to, &message),
            manager::Effect::Broadcast { to, message } => {
                for (index, &host) in to.iter().enumerate() {
                    self.fetch_recipients(&to[index..]);
                    self.deliver(host, &message);
                }
            }
            // A power driver does nothing to a host that is on, as one may be that rose by itself.
            manager::Effect::PowerOn(host)
                if self.mayhem.is_some() && self.ledger.power(host) != Power::Asleep => {}
            manager::Effect::PowerOn(host) => {
                self.happen(host, EventKind::Wake)?;
                self.wakeups.push(Reverse((
                    self.now + self.scenario.fleet.host(host).boot,
                    Wakeup::Booted,
                    host,
                )));
            }
            manager::Effect::Record(Record::Migrating {
                vm,
                from,
                purpose: Purpose::Consolidation,
                ..
            }) => {
                let rest = self.manager.config().limits.vm_rest;
                // A manager that has restarted does not know of earlier moves.
                let knows = self.manager.config().epoch == Epoch(1) && self.manager_skew.is_zero();
                if knows
                    && self.moved_at.get(&vm.id).is_some_and(|&moved_at| self.now < moved_at + rest)
                {
                    return Err(self.ledger.violation(from, "a resting VM was moved"));
                }
            }
            manager::Effect::Record(record) => {
                match &record {
                    Record::Recalled { vm, paused } => {
                        self.recalled.insert(vm.id);
                        Seat::of(vm.id)
                            .into_iter()
                            .for_each(|seat| self.ledger.keep_progress(seat, *paused));
                    }
                    Record::Waiting { vm, .. } | Record::Stopped { vm } => {
                        _ = self.recalled.remove(&vm.id)
                    }
                    _ => {}
                }
                if self.scenario.settings.events {
                    self.records.push(record);
                }
            }
        }
        Ok(())
    }

    fn deliver(&mut self, to: HostId, message: &ToAgent) {
        self.messages += 1;
        let epoch = self.manager.config().epoch;
        if let Some(mayhem) = &mut self.mayhem {
            mayhem.send(self.now, to, network::Load::Down(epoch, message.clone()));
        } else if self.nodes[to.index()].link == Link::Up {
            self.with_agent(to, |agent, now, out| agent.handle_message(now, epoch, message, out));
        }
    }

    fn happen(&mut self, host: HostId, kind: EventKind) -> Result<(), Violation> {
        self.ledger.apply(Event { time: self.now, kind, host })
    }
}
