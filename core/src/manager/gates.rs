//! The checks between a policy's wish and an action. `ebb explain` reads the same ones.

use std::sync::Arc;
use std::time::Duration;

use super::{Host, Manager};
use crate::guard::Guard;
use crate::message::Purpose;
use crate::{Class, DAY, Duty, HostId, Mode, OpId, Time, VmId};

/// Many silent hosts are a tenth of those that should be on, and at least this many.
const SILENT_MIN: usize = 2;
/// After this, an unreachable host is taken to be dead by itself.
const SILENCE_REMEMBERED: Duration = Duration::from_secs(3600);

/// Why a host is not asleep.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Awake {
    #[error("it has the {0} role")]
    Duty(Duty),
    #[error("{0}")]
    Blocked(String),
    #[error("the manager's file gives no way to wake it")]
    NoPowerDriver,
    #[error("it is held awake; see `ebb release`")]
    Held,
    #[error("it is cordoned; see `ebb uncordon`")]
    Cordoned,
    #[error("it has not passed `ebb drill`")]
    NotDrilled,
    #[error("the VM `{0}` cannot move: {1}")]
    Anchored(Arc<str>, Stays),
    #[error("it has VMs, or VMs on their way")]
    HasVms,
    #[error("its agent is not answering, or its samples are stale")]
    Unresponsive,
    #[error("it was woken too recently")]
    JustWoken,
    #[error("the policy wants it awake")]
    Wanted,
    #[error("the other hosts could not then absorb the loss of the largest (spare_hosts)")]
    Spare,
    #[error(transparent)]
    Halted(Halt),
}

/// Why a VM may not move.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stays {
    #[error("{0}")]
    Anchor(String),
    #[error("it is pinned; see `ebb unpin`")]
    Pinned,
    #[error("it is IntenseHPC, and keeps its dedicated host until it ends")]
    Dedicated,
    #[error("its recent migrations failed")]
    KeepsFailing,
    #[error("two hosts run a VM of this name")]
    Duplicate,
    #[error("it is resting after a move")]
    Resting,
}

/// Why nothing of a kind may begin anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("the manager is paused; see `ebb resume`")]
    Paused,
    #[error("it is outside every time window")]
    OutsideWindow,
    #[error("the last 24 hours have used up `migrations_per_day`")]
    DailyCap,
    #[error("many hosts have gone silent within the hour, so the fault may be the manager's own")]
    ManySilent,
}

impl Manager {
    /// Outside its windows the manager relieves and wakes, but neither consolidates nor sleeps.
    pub fn set_window_open(&mut self, open: bool) {
        self.window_open = open;
    }

    pub fn risk(&self) -> Option<f64> {
        self.policy.risk()
    }

    pub fn mode(&self) -> Mode {
        self.rules.mode
    }

    pub fn mode_for(&self, host: HostId) -> Mode {
        if self.cluster.host(host).guarded { self.rules.mode } else { Mode::Full }
    }

    /// What stops this many migrations from being granted now.
    pub fn halt(&self, purpose: Purpose, count: usize) -> Option<Halt> {
        let today = || {
            self.granted.len()
                - self.granted.partition_point(|&time| time + DAY <= self.cluster.now)
        };
        match purpose {
            Purpose::Arrival => None,
            _ if self.paused => Some(Halt::Paused),
            Purpose::Consolidation if !self.window_open => Some(Halt::OutsideWindow),
            Purpose::Consolidation if self.are_many_silent() => Some(Halt::ManySilent),
            _ if count > 0
                && self
                    .config
                    .limits
                    .migrations_per_day
                    .is_some_and(|cap| today() + count > cap as usize) =>
            {
                Some(Halt::DailyCap)
            }
            _ => None,
        }
    }

    fn are_many_silent(&self) -> bool {
        let lately = self
            .cluster
            .unreachable()
            .filter(|host| !host.is_forgotten && self.cluster.now < host.since + SILENCE_REMEMBERED)
            .count();
        let silent = lately + self.stale_hosts;
        silent >= SILENT_MIN.max((self.cluster.awake().len() + lately).div_ceil(10))
    }

    /// An operator's drain is not held to the daily cap, though it counts towards it.
    pub(super) fn is_halted(&self, source: HostId, purpose: Purpose, count: usize) -> bool {
        self.halt(purpose, if self.cluster.host(source).marks.draining { 0 } else { count })
            .is_some()
    }

    pub(super) fn count_towards_daily_cap(&mut self, time: Time) {
        if self.config.limits.migrations_per_day.is_some() {
            while self.granted.pop_front_if(|earlier| *earlier + DAY <= time).is_some() {}
            self.granted.push_back(time);
        }
    }

    /// The last word on a round or a batch. In observe mode it becomes a recommendation.
    pub(super) fn permit(&mut self, held: &[OpId], approved: bool) -> bool {
        // A reservation can fall away while the rest of its round runs.
        if !held.iter().all(|op| self.moves.contains_key(op)) {
            return false;
        }
        let Some(first) = held.first().map(|op| &self.moves[op]) else { return true };
        let Some(source) = first.source else { return self.mode_for(first.target) > Mode::Observe };
        if self.is_halted(source, first.purpose, held.len())
            || !held.iter().all(|&op| self.keeps_group_together(op))
        {
            return false;
        }
        let acts = approved || self.mode_for(source) > Mode::Observe;
        if !acts {
            self.recommend_moves(source, held);
        }
        acts
    }

    /// Why this VM cannot leave its host, whatever the purpose.
    pub fn why_anchored(&self, vm: VmId) -> Option<Stays> {
        let known = &self.vms.get(&vm)?.vm;
        match known.anchor() {
            Some(anchor) => Some(Stays::Anchor(anchor.into())),
            None if self.admission.is_some() && known.class() == Class::Intense => {
                Some(Stays::Dedicated)
            }
            None if self.pins.contains(&vm) => Some(Stays::Pinned),
            None if self.restraints.pinned.contains(&vm) => Some(Stays::KeepsFailing),
            None => self.duplicates.iter().any(|&(copy, _)| copy == vm).then_some(Stays::Duplicate),
        }
    }

    pub fn why_stays(&self, vm: VmId) -> Option<Stays> {
        let entry = self.cluster.host(self.vms.get(&vm)?.host?).roster.get(vm)?;
        self.why_anchored(vm).or((entry.rests_until > self.cluster.now).then_some(Stays::Resting))
    }

    /// What rules out even a drill.
    pub(super) fn unsafe_to_power_off(&self, host: &Host) -> Option<Awake> {
        let unwakeable =
            host.spec.real.is_some() && !self.rules.wakeable.contains(&*host.spec.name);
        let duty = host.duties.first().map(|&duty| Awake::Duty(duty));
        duty.or_else(|| host.condition.blockers.first().cloned().map(Awake::Blocked))
            .or(unwakeable.then_some(Awake::NoPowerDriver))
    }

    /// What would keep this host awake even after a drain, which is then not worth starting.
    pub(super) fn why_drain_is_futile(&self, host: &Host) -> Option<Awake> {
        // Short of full mode nothing sleeps anyway, and the point is to see what would move.
        let sleeps = self.mode_for(host.id) == Mode::Full;
        let anchored = |guest: &crate::Guest| {
            Some(Awake::Anchored(guest.vm.name.clone(), self.why_anchored(guest.id())?))
        };
        let may_have_anchors = host.spec.real.is_some()
            || host.roster.held().mix.intense > 0
            || !self.restraints.pinned.is_empty()
            || !self.duplicates.is_empty();
        match self.unsafe_to_power_off(host) {
            Some(reason) if sleeps || matches!(reason, Awake::Duty(_)) => Some(reason),
            _ if host.marks.held_awake => Some(Awake::Held),
            _ if host.marks.cordoned => Some(Awake::Cordoned),
            _ if sleeps && host.guarded && !host.marks.drilled => Some(Awake::NotDrilled),
            _ if may_have_anchors => host.roster.running().find_map(anchored),
            _ => None,
        }
    }

    pub(super) fn is_worth_draining(&self, host: HostId) -> bool {
        self.why_drain_is_futile(self.cluster.host(host)).is_none()
            && self.cluster.keeps_spare(Some(host))
    }

    /// The gate that every sleep but a drill's passes.
    pub fn why_awake(&self, id: HostId) -> Option<Awake> {
        let host = self.cluster.host(id);
        let just_woken =
            |woken_at: Time| self.cluster.now < woken_at + self.config.limits.min_awake;
        let reason = match () {
            () if (!host.roster.is_empty() || host.migrations > 0)
                && Guard::SleepEmpty.stands() =>
            {
                Some(Awake::HasVms)
            }
            () if host.guarded && !host.marks.drilled => Some(Awake::NotDrilled),
            () if host.silent || host.stale => Some(Awake::Unresponsive),
            () if host.woken_at.is_some_and(just_woken) => Some(Awake::JustWoken),
            () if !self.policy.wants_asleep(&self.cluster, host) => Some(Awake::Wanted),
            () if !self.cluster.keeps_spare(Some(id)) => Some(Awake::Spare),
            () => self.halt(Purpose::Consolidation, 0).map(Awake::Halted),
        };
        self.unsafe_to_power_off(host).or_else(|| self.why_drain_is_futile(host)).or(reason)
    }
}
