//! What an operator lets the manager do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::tenancy::Tenancy;
use crate::{Site, VmId};

/// How far the manager may act by itself on real hosts.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Recommends, and touches nothing.
    #[default]
    Observe,
    /// Moves VMs and wakes hosts, but only recommends a sleep.
    Migrate,
    Full,
}

/// A job that keeps a host awake, even with no VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Duty {
    Manager,
    Storage,
    Quorum,
    /// It is also never given a VM.
    Witness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Affinity {
    /// All on one host. They move as one, or not at all.
    Together,
    /// No two on one host.
    Apart,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub affinity: Affinity,
    pub vms: Vec<VmId>,
}

/// The part of the manager's file that its decisions depend on. Hosts go by name.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub mode: Mode,
    /// Simulated hosts may always migrate and sleep, unless this treats them as real.
    pub guard_simulated: bool,
    /// The manager's own machine, which gets [`Duty::Manager`].
    pub own_hostname: String,
    pub duties: BTreeMap<String, Vec<Duty>>,
    /// The hosts that a power driver can switch on.
    pub wakeable: BTreeSet<String>,
    pub groups: Vec<Group>,
    /// VMs that never move, from the start.
    pub pins: BTreeSet<VmId>,
    pub sites: Vec<Site>,
    pub tenancy: Tenancy,
}

/// What operators' commands, and their results, have left on a host. It outlives the manager.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    /// It is given no VM, and stays awake.
    pub cordoned: bool,
    /// Its VMs are being moved off.
    pub draining: bool,
    pub held_awake: bool,
    pub drilling: bool,
    /// It has slept and woken on command.
    pub drilled: bool,
    /// It failed to wake, and must pass a new drill.
    pub quarantined: bool,
}

/// VMs that a host must not offer. The manager and every agent hold the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Restraints {
    /// They never move.
    pub pinned: BTreeSet<VmId>,
    /// They move only with their group, so never to relieve a host.
    pub grouped: BTreeSet<VmId>,
}

/// What a real host tells the manager beside its load.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    /// Why it must stay awake, even with no VM running.
    pub blockers: Vec<String>,
    /// What its CPU packages draw, by RAPL.
    pub package_power: Option<crate::Watts>,
}
