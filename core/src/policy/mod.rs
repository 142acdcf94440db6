//! What to place where, and when to move it.
//!
//! A policy has a manager half and, if it is decentralized, an agent half. Neither can break a
//! hard rule or a limit: the state machines check what they propose.

pub mod central;
mod eamdobp;
mod ebb;
pub mod ecocloud;
pub mod emls;
mod none;
mod registry;
mod seating;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use crate::manager::{Cluster, Host};
use crate::message::{Advice, Bid, Offer, Purpose, Request};
use crate::random::Stream;
use crate::{
    Capacity, Guest, HostId, HostSpec, Load, Objective, Roster, SiteId, Time, Utilisation, Vm, VmId,
};
pub use registry::{Choice, Definition, Registry};
pub use spec::{Parameter, Params, PolicyError, parse_number};

/// A policy, ready for one run.
pub struct Policy {
    pub manager: Box<dyn ManagerPolicy>,
    pub agent: Option<Arc<dyn AgentPolicy>>,
}

/// All that an agent knows of its own host.
#[derive(Clone, Copy)]
pub struct Local<'a> {
    pub now: Time,
    pub spec: &'a HostSpec,
    pub capacity: &'a Capacity,
    pub roster: &'a Roster,
    /// When the manager woke this host, if it did.
    pub woken_at: Option<Time>,
    /// The latest that the manager broadcast.
    pub advice: Option<&'a Advice>,
}

impl Local<'_> {
    /// Counts inbound VMs, and leaves out departing ones.
    pub fn utilisation(&self) -> Utilisation {
        self.capacity.utilisation(self.roster.load())
    }

    pub fn utilisation_with(&self, guest: &Guest) -> Utilisation {
        self.capacity.utilisation(&(*self.roster.load() + Load::of(guest)))
    }
}

/// The odds of a host's assignment trial, and what it bids if it wins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chance {
    pub probability: f64,
    pub bid: Bid,
}

/// The half of a policy that runs on each host. It gives probabilities; the agent draws.
pub trait AgentPolicy: Send + Sync {
    /// `None` refuses outright. The winner of a round is asked again before it reserves, and
    /// then only `None` counts. The hard rules have already passed.
    fn assignment(&self, host: &Local, offer: &Offer) -> Option<Chance>;

    fn migration_probability(&self, host: &Local) -> f64;

    /// Which VMs to send away, once the migration trial has succeeded.
    fn request(&self, host: &Local, stream: &mut Stream) -> Option<Request>;

    /// A host that is still too full after a granted request runs another trial at once.
    fn is_too_full(&self, host: &Local) -> bool {
        host.utilisation().peak() > 1.0
    }

    /// How often the migration trial runs. `None` runs it after each sample.
    fn monitoring_period(&self) -> Option<Duration> {
        None
    }
}

/// How many hosts hear of a VM, so that the cost of a decision does not grow with the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invitations {
    pub first: usize,
    /// Invited if none of the first bids.
    pub second: usize,
}

/// One VM to migrate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub vm: VmId,
    pub target: HostId,
}

/// What a policy wants done after a review.
#[derive(Debug, Default)]
pub struct Plan {
    /// Each batch is carried out whole or not at all. A sleeping target is woken.
    pub batches: Vec<(Purpose, Vec<Move>)>,
    /// Hosts to wake though no VM is bound for them yet.
    pub wake: Vec<HostId>,
    /// For the awake agents of each site, in the order of [`Cluster::sites`].
    pub advice: Vec<Advice>,
}

/// The half of a policy that runs in the manager. The defaults suit an agent-side policy.
pub trait ManagerPolicy: Send {
    /// Looks at the whole cluster once a sample period, just after the agents have reported.
    fn review(&mut self, _cluster: &Cluster, _stream: &mut Stream) -> Plan {
        Plan::default()
    }

    /// Chooses a host for a VM that got no bid or, under a central policy, for any new VM.
    /// A sleeping host is woken. Never asked about consolidation.
    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        let fits = |host: &&Host| host.is_in_reach_of(source) && host.has_room_for(&offer.guest);
        let mut unused = cluster.booting().chain(cluster.empty()).chain(cluster.sleeping());
        let used = || cluster.awake_with_room(&offer.guest.vm, Some(offer.guest.demand.cpu));
        unused.find(fits).or_else(|| used().find(fits)).map(|host| host.id)
    }

    /// Chooses a host for each of `count` like VMs at once. With fewer, the job waits. With `None`,
    /// they are placed one after another, as any new VM is.
    fn place_gang(
        &mut self,
        _cluster: &Cluster,
        _offer: &Offer,
        _count: usize,
    ) -> Option<Vec<HostId>> {
        None
    }

    /// With a cycle, new VMs that are part of no job wait for its end, and go to `place_batch`.
    fn cycle(&self) -> Option<Duration> {
        None
    }

    /// A host for each offer, or `None` if it must wait.
    fn place_batch(
        &mut self,
        _cluster: &Cluster,
        _offers: &[Offer],
        _stream: &mut Stream,
    ) -> Vec<Option<HostId>> {
        Vec::new()
    }

    /// What it minimises, the foremost first. Every site must have a rate for each.
    fn objectives(&self) -> Vec<Objective> {
        Vec::new()
    }

    /// The share of host time that it lets be overloaded, if it keeps such a budget.
    fn risk(&self) -> Option<f64> {
        None
    }

    /// The only site whose hosts are invited to bid for this new VM.
    fn site_for(&self, _cluster: &Cluster, _offer: &Offer) -> Option<SiteId> {
        None
    }

    /// Whether only hosts of its own rack are invited when this VM moves.
    fn keeps_in_rack(&self, _vm: &Vm) -> bool {
        false
    }

    /// [`Cluster::sleeping`] lists hosts by this, greatest first.
    fn wake_preference(&self, spec: &HostSpec) -> f64 {
        spec.peak_efficiency()
    }

    /// Whether an empty host should sleep, where the limits allow it.
    fn wants_asleep(&self, _cluster: &Cluster, _host: &Host) -> bool {
        true
    }

    fn invitations(&self) -> Invitations {
        Invitations { first: 100, second: 1000 }
    }
}

/// The manager half of an agent-side policy that needs nothing special.
pub struct Matchmaker;

impl ManagerPolicy for Matchmaker {}
