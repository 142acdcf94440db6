//! What the manager asks its driver to do, and to remember.

use std::sync::Arc;

use super::Recommendation;
use crate::message::{Purpose, ToAgent};
use crate::{HostId, NameId, Refusal, Vm, VmId};

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Best effort. Every message travels with the manager's epoch.
    Send {
        to: HostId,
        message: ToAgent,
    },
    Broadcast {
        to: Vec<HostId>,
        message: ToAgent,
    },
    PowerOn(HostId),
    /// Comes before any command that follows from it, so a store can make it durable first.
    Record(Record),
}

/// Something that the manager decided or learned.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// It has been asked for, and must not be forgotten.
    Accepted {
        vm: Arc<Vm>,
    },
    /// Room is held for it there, while that host boots or its gang is made ready.
    Reserved {
        vm: Arc<Vm>,
        host: HostId,
    },
    /// It is to stop and queue again, with the rest of its job.
    Recalled {
        vm: Arc<Vm>,
        /// It goes on from where it was, and not from its start.
        paused: bool,
    },
    /// What a job holds of its tenant's slots has changed, or it has ended.
    Ticket(NameId),
    /// The tenants' accounts are due to be stored.
    Books,
    Starting {
        vm: Arc<Vm>,
        host: HostId,
    },
    Running {
        vm: Arc<Vm>,
        host: HostId,
    },
    Waiting {
        vm: Arc<Vm>,
        reason: Refusal,
    },
    Stopping {
        vm: Arc<Vm>,
    },
    Stopped {
        vm: Arc<Vm>,
    },
    /// It runs there, though this manager did not put it there.
    Found {
        vm: Arc<Vm>,
        host: HostId,
    },
    Trouble {
        vm: Arc<Vm>,
        host: HostId,
        cause: Box<str>,
    },
    Migrating {
        vm: Arc<Vm>,
        from: HostId,
        to: HostId,
        purpose: Purpose,
    },
    Migrated {
        vm: Arc<Vm>,
        to: HostId,
    },
    MigrationFailed {
        vm: Arc<Vm>,
        to: HostId,
    },
    /// Two hosts each run a VM of this name. Ebb moves neither, and keeps both hosts awake.
    Duplicate {
        vm: Arc<Vm>,
        host: HostId,
    },
    Joined(HostId),
    Lost(HostId),
    /// Its samples have stopped coming.
    Stale(HostId),
    Marked(HostId),
    Forgotten(HostId),
    Paused(bool),
    Pinned {
        vm: VmId,
        pinned: bool,
    },
    Recommended(Recommendation),
    Sleeping(HostId),
    Asleep(HostId),
    Waking(HostId),
    WakeFailed(HostId),
    /// Demand has gone past the whole fleet's capacity, or come back within it.
    BeyondFleet(bool),
}
