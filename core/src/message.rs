//! What the manager and an agent say to each other. docs/architecture.md shows the sequences.

use std::sync::Arc;
use std::time::Duration;

use crate::{
    CacheLimits, Condition, Guest, Mbps, OpId, Resource, Resources, Restraints, Sample,
    Utilisation, VmId, Watts,
};

/// The manager's settings that an agent must share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub seed: u64,
    pub memory_overcommit: f64,
    pub vm_rest: Duration,
    /// `None` while admission is off.
    pub admission: Option<CacheLimits>,
    /// Report every trial, for `ebb explain`.
    pub explain: bool,
}

/// Why a VM needs a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Purpose {
    /// It is new.
    Arrival,
    /// Its host is too full. This may wake a host.
    Relief,
    /// Its host is too empty. This never wakes a host.
    Consolidation,
}

/// A utilisation that the destination must stay under, so that the VM does not bounce back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ceiling {
    pub resource: Resource,
    pub utilisation: f64,
}

/// A VM that is looking for a host.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub guest: Guest,
    pub purpose: Purpose,
    pub ceiling: Option<Ceiling>,
    /// What is left of the request's budget. No bid may cost more.
    pub budget: Option<Watts>,
}

impl Offer {
    pub fn new(guest: Guest, purpose: Purpose) -> Self {
        Self { guest, purpose, ceiling: None, budget: None }
    }
}

/// An agent's wish to be rid of some VMs: all of them, or none.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// Placed in this order.
    pub vms: Vec<VmId>,
    pub purpose: Purpose,
    pub ceiling: Option<Ceiling>,
    /// The most that the winning bids may cost together.
    pub budget: Option<Watts>,
    /// Consolidations that have one are gathered for a moment and heard greatest first, until a
    /// few have failed. The others are heard at once.
    pub priority: Option<f64>,
}

impl Request {
    pub fn new(purpose: Purpose, vms: Vec<VmId>) -> Self {
        Self { vms, purpose, ceiling: None, budget: None, priority: None }
    }
}

/// A host's willingness to take a VM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bid {
    /// The highest wins; the manager draws among equals.
    pub score: f64,
    /// What taking the VM would cost this host.
    pub cost: Watts,
}

/// A few numbers about the cluster as one site sees it, which a policy may broadcast after a review.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Advice {
    /// How many standard deviations of headroom keep the overload budget.
    pub margin: f64,
    /// Demand is expected to grow by this factor before a sleeping host could help.
    pub growth: f64,
    /// The same over the hours for which a drained host should stay asleep.
    pub later_growth: f64,
    /// Above 1, the load is this many times the whole fleet's capacity.
    pub strain: f64,
    /// The usual variance of a VM's CPU demand, over its squared size.
    pub volatility: f64,
    /// The variance that all VMs' CPU demand shares, over its squared mean.
    pub common_variance: f64,
    /// What the hosts in use could still take.
    pub room: Resources,
    /// Recent wakes for each host in use: how likely a drain is to be undone.
    pub wake_rate: f64,
    /// The cluster's allocated MiB for each MHz of demand.
    pub memory_per_mhz: f64,
    /// The fleet's least watts for each MHz: of work that needs only CPU, and of the usual mix.
    pub unit_costs: [f64; 2],
    /// Efficient hosts have been woken, for the wasteful ones to empty into.
    pub replacing: bool,
    /// No host is left to wake.
    pub all_awake: bool,
    /// What a watt counts for at this site, by the objective. The unit costs include it.
    pub weight: f64,
}

/// One Bernoulli trial, as a host ran it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    /// The VM on offer or, in a migration trial, `None`.
    pub vm: Option<VmId>,
    /// Of the host, without that VM.
    pub utilisation: Utilisation,
    pub probability: f64,
    /// It succeeded if this is below the probability. None is drawn for an outright refusal.
    pub draw: Option<f64>,
}

/// The other end of a migration.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub name: Arc<str>,
    pub network: Mbps,
}

/// How a migration ended, as far as its source can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Moved,
    /// The VM did not reach the destination.
    Failed,
    /// The VM is not on the source. Only the destination can say more.
    Unknown,
}

/// A migration that a destination has prepared for.
#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    pub op: OpId,
    pub guest: Guest,
    pub source: Arc<str>,
}

/// Everything a manager needs to know of a host, whatever either has missed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub guests: Vec<Guest>,
    pub expected: Vec<Expected>,
    pub condition: Condition,
}

/// Each is safe to repeat, and travels with the manager's epoch.
#[derive(Clone, Debug, PartialEq)]
pub enum ToAgent {
    /// This host has just been woken for the load that is about to come.
    Woken,
    /// The policy's figures for the whole cluster, once a period.
    Advice(Arc<Advice>),
    /// Which VMs may not move, or only together.
    Restrain(Arc<Restraints>),
    /// Run the assignment trial, and answer with `Bid`.
    Invite { op: OpId, offer: Offer },
    /// Check again and hold room under a lease. With `forced`, check only the hard rules.
    Reserve { op: OpId, offer: Offer, forced: bool },
    /// Give up the room held for this move.
    Release { op: OpId },
    /// Start a new VM. Answered with `Step::Settled`.
    Start { op: OpId, guest: Guest, definition: Option<Arc<str>> },
    /// A transfer is about to begin: hold the room until it is settled, however long that takes.
    Prepare(Expected),
    /// Send the VM to the host that has prepared for it. Answered with `Migrated`.
    Migrate { op: OpId, vm: VmId, target: Peer },
    /// Say how this migration ended, unless it is still running.
    Inspect { op: OpId, vm: VmId },
    /// The VM has left its source: look whether the VM is here.
    Settle { op: OpId, guest: Guest },
    /// The end of this agent's request: the VMs that now have a place elsewhere.
    Answer { granted: Vec<VmId> },
    /// A granted move is off.
    Keep { vm: VmId },
    /// The VM's owner wants it stopped.
    Stop { vm: VmId },
    /// Shut down if the host is empty, and else answer with `StayingAwake`.
    Sleep,
}

/// The part of a move that an `Ack` answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Reserved,
    Prepared,
    Settled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToManager {
    /// The first message after every connection.
    Hello(Box<Snapshot>),
    /// What each VM demanded in the period that has just ended.
    Report(Vec<Sample>),
    /// The migration trial has succeeded. Answered with `Answer`.
    Request(Box<Request>),
    /// `None` declines.
    Bid { op: OpId, bid: Option<Bid> },
    /// Answers `Reserve`, `Prepare`, `Start` or `Settle`.
    Ack { op: OpId, step: Step, ok: bool },
    /// `guest` holds the source's latest measurements, if it still had the VM.
    Migrated { op: OpId, vm: VmId, outcome: Outcome, guest: Option<Box<Guest>> },
    /// The VM no longer runs here, whoever ended it.
    Stopped { vm: VmId },
    /// A VM that somebody else started, moved here or changed.
    Found(Box<Guest>),
    /// Why a start, stop or migration went wrong. Its outcome follows.
    Trouble { vm: VmId, cause: Box<str> },
    /// What is known of the host itself has changed.
    Condition(Box<Condition>),
    /// For `ebb explain`.
    Trial(Box<Trial>),
    /// Refuses `Sleep`.
    StayingAwake,
}
