//! The state machine of one host.

mod arrivals;
mod departures;
mod hypervisor;
mod inventory;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::guard::Guard;
use crate::message::{Advice, Expected, Outcome, Snapshot, Terms, ToAgent, ToManager, Trial};
use crate::policy::{AgentPolicy, Local};
use crate::random::{self, RngExt, Stream};
use crate::{
    Capacity, Condition, Epoch, Guest, HostSpec, OpId, Role, Roster, Sample, Time, Vm, VmId,
};
use arrivals::Reservation;
pub use hypervisor::{Command, HostEvent};

/// After this many periods without a sample, a host no longer trusts its own figures.
pub(crate) const STALE_AFTER_PERIODS: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Best effort: what is lost with a connection is made good by the next `Hello`.
    Send(ToManager),
    Host(Command),
}

/// Measures one host, runs its trials and carries out the manager's commands.
///
/// After each call, carry out the effects in order and read [`Agent::next_deadline`] again.
#[repr(C)] // What a bid reads comes first, so that it takes few lines of a cache.
pub struct Agent {
    epoch: Epoch,
    /// `None` under a policy that runs no trials on hosts.
    policy: Option<Arc<dyn AgentPolicy>>,
    advice: Option<Arc<Advice>>,
    stream: Stream,
    fresh_until: Time,
    woken_at: Option<Time>,
    trial_at: Option<Time>,
    explain: bool,
    connected: bool,
    powering_off: bool,
    has_sampled: bool,
    /// A request is waiting for its answer.
    asking: bool,
    spec: HostSpec,
    capacity: Capacity,
    roster: Roster,
    sample_period: Duration,
    vm_rest: Duration,
    condition: Condition,
    /// Where in the policy's monitoring period this host looks at itself, from 0 to 1.
    phase: f64,
    reservations: Vec<Reservation>,
    transfers: Vec<(OpId, VmId)>,
    /// Recent migrations from here, in order, so that a repeated command gets the same answer.
    outcomes: VecDeque<(OpId, Outcome)>,
}

impl Agent {
    /// A bid reads only this many of its first bytes, which a driver may fetch ahead.
    pub const BID_BYTES: usize = std::mem::offset_of!(Self, roster) + Roster::TOTALS_END;

    /// An agent that has just started, on a host where these VMs run.
    pub fn new(
        now: Time,
        spec: Arc<HostSpec>,
        sample_period: Duration,
        running: impl IntoIterator<Item = Arc<Vm>>,
    ) -> Self {
        let mut roster = Roster::default();
        running.into_iter().for_each(|vm| roster.insert(Guest::new(vm), Role::Resident, now));
        Self {
            capacity: Capacity::new(&spec, 1.0),
            stream: random::stream(0, &spec.name),
            spec: Arc::unwrap_or_clone(spec),
            sample_period,
            roster,
            epoch: Epoch::default(),
            policy: None,
            vm_rest: Duration::ZERO,
            explain: false,
            condition: Condition::default(),
            connected: false,
            powering_off: false,
            woken_at: None,
            advice: None,
            has_sampled: false,
            fresh_until: now + sample_period * STALE_AFTER_PERIODS,
            phase: 0.0,
            trial_at: None,
            asking: false,
            reservations: Vec::new(),
            transfers: Vec::new(),
            outcomes: VecDeque::new(),
        }
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Greets a manager. Returns false, and changes nothing, if a later one has been seen.
    #[must_use]
    pub fn connect(
        &mut self,
        now: Time,
        epoch: Epoch,
        terms: Terms,
        policy: Option<Arc<dyn AgentPolicy>>,
        out: &mut Vec<Effect>,
    ) -> bool {
        if epoch < self.epoch {
            return false;
        }
        self.disconnect();
        (self.epoch, self.policy, self.vm_rest) = (epoch, policy, terms.vm_rest);
        self.capacity = Capacity::new(&self.spec, terms.memory_overcommit);
        // The time keeps a host from repeating its draws after every boot.
        self.stream = random::stream(terms.seed ^ now.0.rotate_left(32), &self.spec.name);
        self.phase = self.stream.random();
        (self.connected, self.advice, self.explain) = (true, None, terms.explain);
        self.roster.restrain(Arc::default());
        self.roster.admission = terms.admission;
        let expected: Vec<Expected> = self.expected().collect();
        let guests = self.roster.running().cloned().collect();
        out.push(Effect::Send(ToManager::Hello(Box::new(Snapshot {
            guests,
            expected,
            condition: self.condition.clone(),
        }))));
        self.schedule_trial(now);
        true
    }

    /// Forgets every move that has not begun, as the manager does on its side.
    pub fn disconnect(&mut self) {
        (self.connected, self.asking, self.trial_at) = (false, false, None);
        self.drop_leases(|_| true);
        let leaving: Vec<VmId> = self.roster.with_role(Role::Leaving).map(Guest::id).collect();
        leaving.into_iter().for_each(|vm| self.keep(vm));
    }

    /// A message from any epoch but the current one is ignored.
    pub fn handle_message(
        &mut self,
        now: Time,
        epoch: Epoch,
        message: &ToAgent,
        out: &mut Vec<Effect>,
    ) {
        if (epoch != self.epoch && Guard::Epoch.stands()) || self.powering_off {
            return;
        }
        match message {
            ToAgent::Invite { op, offer } => return self.bid(now, *op, offer, out),
            ToAgent::Advice(advice) => self.advice = Some(advice.clone()),
            ToAgent::Woken => self.woken_at = Some(now),
            ToAgent::Reserve { op, offer, forced } => self.reserve(now, *op, offer, *forced, out),
            ToAgent::Release { op } => self.release(*op),
            ToAgent::Start { op, guest, definition } => self.start(*op, guest, definition, out),
            ToAgent::Restrain(restraints) => self.roster.restrain(restraints.clone()),
            ToAgent::Prepare(expected) => self.prepare(expected, out),
            ToAgent::Settle { op, guest } => self.settle(*op, guest, out),
            ToAgent::Migrate { op, vm, target } => self.migrate(*op, *vm, target, out),
            ToAgent::Inspect { op, vm } => self.inspect(*op, *vm, out),
            ToAgent::Answer { granted } => self.answered(now, granted, out),
            ToAgent::Keep { vm } => self.keep(*vm),
            ToAgent::Stop { vm } => self.stop(*vm, out),
            ToAgent::Sleep => self.sleep(now, out),
        }
        self.schedule_trial(now);
    }

    pub fn handle_host_event(&mut self, now: Time, event: HostEvent, out: &mut Vec<Effect>) {
        match event {
            HostEvent::Sampled(samples) => self.sampled(now, samples, out),
            HostEvent::Arrived { vm, running } => self.arrived(now, vm, running, out),
            HostEvent::Migrated { vm, outcome } => self.migrated(vm, outcome, out),
            HostEvent::Stopped(vm) => self.stopped(vm, out),
            HostEvent::Inventory(running) => self.take_inventory(now, running, out),
            HostEvent::Trouble { vm, cause } => {
                out.push(Effect::Send(ToManager::Trouble { vm, cause: cause.into() }))
            }
            HostEvent::Condition(condition) if condition == self.condition => {}
            HostEvent::Condition(condition) => {
                self.condition = condition.clone();
                out.push(Effect::Send(ToManager::Condition(Box::new(condition))));
            }
        }
        self.schedule_trial(now);
    }

    /// Harmless when early or repeated.
    pub fn handle_timeout(&mut self, now: Time, out: &mut Vec<Effect>) {
        if self.trial_at.take_if(|due| *due <= now).is_some() {
            self.run_migration_trial(now, out);
            self.schedule_trial(now);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.trial_at
    }

    fn sampled(&mut self, now: Time, samples: Vec<Sample>, out: &mut Vec<Effect>) {
        self.roster.record(&samples);
        self.has_sampled = true;
        self.fresh_until = now + self.sample_period * STALE_AFTER_PERIODS;
        self.drop_leases(|until| until <= now);
        out.push(Effect::Send(ToManager::Report(samples)));
        if self.policy.as_ref().is_some_and(|policy| policy.monitoring_period().is_none()) {
            self.run_migration_trial(now, out);
        }
    }

    fn stop(&mut self, vm: VmId, out: &mut Vec<Effect>) {
        if self.runs(vm) {
            out.push(Effect::Host(Command::Stop(vm)));
        }
    }

    fn sleep(&mut self, now: Time, out: &mut Vec<Effect>) {
        self.powering_off = (self.roster.is_empty() || !Guard::SleepEmpty.stands())
            && self.condition.blockers.is_empty()
            && now <= self.fresh_until;
        out.push(match self.powering_off {
            true => Effect::Host(Command::PowerOff),
            false => Effect::Send(ToManager::StayingAwake),
        });
    }

    /// Whether a Bernoulli trial succeeds. With no probability, it fails without a draw.
    #[inline]
    fn run_trial(
        &mut self,
        vm: Option<VmId>,
        probability: Option<f64>,
        out: &mut Vec<Effect>,
    ) -> bool {
        let draw = probability.map(|_| self.stream.random::<f64>());
        if self.explain {
            let utilisation = self.capacity.utilisation(self.roster.load());
            let trial = Trial { vm, utilisation, probability: probability.unwrap_or(0.0), draw };
            out.push(Effect::Send(ToManager::Trial(Box::new(trial))));
        }
        draw < probability
    }

    /// The policy and its view of this host, unless the host's figures are stale.
    fn consult(&self, now: Time) -> Option<(&dyn AgentPolicy, Local<'_>)> {
        let policy = self.policy.as_deref().filter(|_| now <= self.fresh_until)?;
        let local = Local {
            now,
            spec: &self.spec,
            capacity: &self.capacity,
            roster: &self.roster,
            woken_at: self.woken_at,
            advice: self.advice.as_deref(),
        };
        Some((policy, local))
    }
}
