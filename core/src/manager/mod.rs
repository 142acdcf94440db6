//! The state machine of the manager.

mod batches;
mod bursts;
mod cluster;
mod consolidations;
mod effects;
mod gangs;
mod gates;
mod host;
mod interference;
mod invitations;
mod jobs;
mod membership;
mod moves;
mod orders;
mod plans;
mod power;
mod recommendations;
mod reservations;
mod restore;
mod restraints;
mod rounds;
mod stored;
mod tenants;
mod vacancies;
mod vms;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::message::{Advice, Expected, Step, Terms, ToAgent, ToManager};
use crate::policy::{ManagerPolicy, Policy};
use crate::random::{self, Stream};
use crate::tenancy::Farms;
use crate::{Admission, Affinity, Epoch, HostId, Limits, OpId, Restraints, Rules, Time, VmId};
pub use cluster::Cluster;
pub use effects::{Effect, Record};
pub use gates::{Awake, Halt, Stays};
pub use host::{Host, HostState};
pub use jobs::Member;
pub use orders::{Order, OrderError};
pub use recommendations::{Action, Recommendation};
pub use stored::{Change, Stored, StoredHost, StoredVm};
pub use vms::{PlaceError, VmState};

type Table<K, V> = IndexMap<K, V, FxBuildHasher>;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub epoch: Epoch,
    pub seed: u64,
    pub limits: Limits,
    /// Whether classes and cache scores are hard rules.
    pub admission: bool,
    /// The agents' sample period. The cluster is reviewed just after each multiple of it.
    pub review_period: Duration,
    /// How long an agent may take to answer. A review waits this long for the reports.
    pub reply_timeout: Duration,
    /// Have agents report every trial.
    pub explain: bool,
    /// Bounds the invitations for new VMs, though each gets a few.
    pub invitations_per_second: Option<usize>,
}

impl Config {
    pub const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
}

/// Invites hosts, chooses among their bids, orders the moves and decides who sleeps.
///
/// After each call, carry out what [`Manager::poll_effect`] gives, in order, and read
/// [`Manager::next_deadline`] again.
pub struct Manager {
    config: Config,
    rules: Rules,
    paused: bool,
    window_open: bool,
    pins: BTreeSet<VmId>,
    restraints: Arc<Restraints>,
    apart: Arc<Table<VmId, Vec<VmId>>>,
    admission: Option<Arc<Admission>>,
    interference: interference::Interference,
    jobs: jobs::Jobs,
    farms: Farms,
    /// Under a policy that places in batches, when the new VMs get theirs.
    cycle_at: Option<Time>,
    setbacks: Vec<restraints::Setback>,
    recommendations: Table<HostId, Recommendation>,
    last_recommendation: u64,
    /// When the last day's migrations were granted, if there is a daily cap.
    granted: VecDeque<Time>,
    policy: Box<dyn ManagerPolicy>,
    /// Whether agents bid, or the policy chooses hosts alone.
    invites: bool,
    stream: Stream,
    cluster: Cluster,
    names: Table<Arc<str>, HostId>,
    vms: Table<VmId, vms::VmRecord>,
    /// New VMs that are due a round, oldest first.
    arrivals: VecDeque<VmId>,
    /// New VMs whose round found no host, oldest first.
    waiting: VecDeque<VmId>,
    /// VMs that have been told to stop, and perhaps have.
    stopping: Vec<VmId>,
    /// How many hosts had stopped sending samples at the last review.
    stale_hosts: usize,
    /// Room has appeared, so the waiting VMs get another round by this time.
    retry_at: Option<Time>,
    /// Until then, the hosts of its store that have not connected are taken to be about to.
    rejoin_by: Time,
    consolidations: consolidations::Consolidations,
    /// For each site.
    advice: Vec<Advice>,
    beyond_fleet: bool,
    rounds: Table<OpId, rounds::Round>,
    /// While invitations are being sent: the rounds that are next.
    inviting: Option<Vec<rounds::Round>>,
    moves: Table<OpId, moves::Move>,
    /// Moves that may begin as soon as the limits allow, most urgent first.
    ready: VecDeque<OpId>,
    migrations: usize,
    /// Migrations of an earlier manager whose source has not connected yet.
    inherited: Vec<(HostId, Expected)>,
    /// Copies of a VM on hosts other than the one in its record.
    duplicates: Vec<(VmId, HostId)>,
    sequence: u64,
    review_at: Time,
    reviews: u64,
    bursts: bursts::Bursts,
    /// When each woken host may sleep again, soonest first.
    may_sleep_at: VecDeque<(Time, HostId)>,
    /// No later than any round's deadline.
    rounds_due: Option<Time>,
    effects: VecDeque<Effect>,
}

impl Manager {
    pub fn new(now: Time, config: Config, rules: Rules, policy: Policy) -> Self {
        let mut apart: Table<VmId, Vec<VmId>> = Table::default();
        for group in rules.groups.iter().filter(|group| group.affinity == Affinity::Apart) {
            for &vm in &group.vms {
                apart.entry(vm).or_default().extend(group.vms.iter().filter(|&&other| other != vm));
            }
        }
        let cluster = Cluster::new(now, config.limits, &rules.sites);
        let mut manager = Self {
            farms: Farms::new(now, rules.tenancy.clone()),
            cycle_at: None,
            pins: rules.pins.clone(),
            rules,
            paused: false,
            window_open: true,

            restraints: Arc::default(),
            apart: Arc::new(apart),
            admission: config.admission.then(|| Arc::new(Admission::new(config.limits.cache))),
            interference: Default::default(),
            jobs: Default::default(),
            setbacks: Vec::new(),
            recommendations: Table::default(),
            last_recommendation: 0,
            granted: VecDeque::new(),
            invites: policy.agent.is_some(),
            policy: policy.manager,
            stream: random::stream(config.seed, ""),
            cluster,
            names: Table::default(),
            vms: Table::default(),
            arrivals: VecDeque::new(),
            waiting: VecDeque::new(),
            stopping: Vec::new(),
            stale_hosts: 0,
            retry_at: None,
            rejoin_by: Time::ZERO,
            consolidations: consolidations::Consolidations::default(),
            advice: Vec::new(),
            beyond_fleet: false,
            rounds: Table::default(),
            inviting: None,
            moves: Table::default(),
            ready: VecDeque::new(),
            migrations: 0,
            inherited: Vec::new(),
            duplicates: Vec::new(),
            sequence: 0,
            review_at: now.next_beat(config.review_period, Duration::ZERO) + config.reply_timeout,
            rounds_due: None,
            reviews: 0,
            bursts: Default::default(),
            may_sleep_at: VecDeque::new(),
            effects: VecDeque::new(),
            config,
        };
        manager.update_restraints();
        manager
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What to tell each agent as it connects.
    pub fn terms(&self) -> Terms {
        let Limits { memory_overcommit, vm_rest, .. } = self.config.limits;
        let Config { seed, explain, .. } = self.config;
        let admission = self.admission.as_ref().map(|admission| admission.limits);
        Terms { seed, memory_overcommit, vm_rest, admission, explain }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Each VM whose RAM is on its way, with its source and its destination.
    pub fn migrations(&self) -> impl Iterator<Item = (&crate::Guest, HostId, HostId)> {
        self.moves
            .values()
            .filter(|step| step.has_begun())
            .filter_map(|step| Some((&step.guest, step.source?, step.target)))
    }

    /// How many times it has reviewed the cluster.
    pub fn reviews(&self) -> u64 {
        self.reviews
    }

    pub fn migrations_in_flight(&self) -> usize {
        self.migrations
    }

    pub fn handle_message(&mut self, now: Time, from: HostId, message: ToManager) {
        self.cluster.now = now;
        self.cluster.bookkeeping(from).silent = false;
        match message {
            ToManager::Bid { op, bid } => {
                if !self.bid(from, op, bid) {
                    return;
                }
            }
            ToManager::Trial(_) => return,
            ToManager::Report(samples) => {
                let host = self.cluster.bookkeeping(from);
                (host.reported_at, host.stale) = (now, false);
                return self.cluster.update(from, |host| host.roster.record(&samples));
            }
            ToManager::Hello(snapshot) => self.hello(from, *snapshot),
            ToManager::Request(request) => self.request(from, request),
            ToManager::Ack { op, step, ok } => match step {
                _ if self.moves.get(&op).is_none_or(|step| step.target != from) => {}
                Step::Reserved => self.reserved(op, ok),
                Step::Prepared => self.prepared(op, ok),
                Step::Settled => self.settled(op, ok),
            },
            ToManager::Migrated { op, vm, outcome, guest } => {
                self.migrated(from, op, vm, outcome, guest)
            }
            ToManager::Stopped { vm } => self.vanished(from, vm),
            ToManager::Found(guest) => self.found(from, *guest),
            ToManager::Condition(condition) => {
                self.cluster.bookkeeping(from).condition = *condition
            }
            ToManager::Trouble { vm, cause } => {
                let vm = self.vms.get(&vm).map(|record| record.vm.clone());
                vm.into_iter().for_each(|vm| {
                    self.record(Record::Trouble { vm, host: from, cause: cause.clone() })
                });
            }
            ToManager::StayingAwake => self.stayed_awake(from),
        }
        self.advance();
    }

    /// Harmless when early or repeated.
    pub fn handle_timeout(&mut self, now: Time) {
        self.cluster.now = now;
        if self.rounds_due.is_some_and(|due| due <= now) {
            self.expire_rounds();
        }
        if self.review_at <= now {
            self.review_at = now.next_beat(self.config.review_period, self.config.reply_timeout);
            self.review();
        }
        self.consolidations.release(now);
        if self.cycle_at.take_if(|due| *due <= now).is_some() {
            self.place_batch();
        }
        if self.retry_at.is_some_and(|due| due <= now) {
            self.retry_waiting();
        }
        self.advance();
        while let Some((_, host)) = self.may_sleep_at.pop_front_if(|(due, _)| *due <= now) {
            self.consider_sleep(host);
        }
    }

    pub fn next_deadline(&self) -> Time {
        [
            self.rounds_due,
            self.retry_at,
            self.cycle_at,
            self.farms.next_deadline(),
            self.consolidations.gathering_until(),
            self.may_sleep_at.front().map(|&(due, _)| due),
        ]
        .into_iter()
        .flatten()
        .fold(self.review_at, Time::min)
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    fn review(&mut self) {
        self.reviews += 1;
        self.resume_inherited();
        self.chase_moves();
        self.chase_stops();
        self.review_hosts();
        self.review_setbacks();
        self.review_admission();
        if self.farms.has_tenants() {
            self.record(Record::Books);
        }
        self.expire_recommendations();
        self.retry_waiting();
        self.open_rounds();
        self.open_jobs();
        let plan = self.policy.review(&self.cluster, &mut self.stream);
        self.carry_out(plan);
        self.balance_power();
        if self.cluster.is_beyond_capacity() != self.beyond_fleet {
            self.beyond_fleet = !self.beyond_fleet;
            self.record(Record::BeyondFleet(self.beyond_fleet));
        }
    }

    /// Begins whatever the last input has made possible.
    fn advance(&mut self) {
        self.allot_slots();
        self.open_rounds();
        self.open_jobs();
        self.begin_moves();
    }

    fn next_op(&mut self) -> OpId {
        self.sequence += 1;
        OpId { epoch: self.config.epoch, sequence: self.sequence }
    }

    fn send(&mut self, to: HostId, message: ToAgent) {
        if self.cluster.host(to).state == HostState::Awake {
            self.effects.push_back(Effect::Send { to, message });
        }
    }

    fn record(&mut self, record: Record) {
        self.effects.push_back(Effect::Record(record));
    }
}
