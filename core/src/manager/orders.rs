//! Operators' commands, and the moves that a drain needs.

use std::sync::Arc;

use super::gates::Awake;
use super::{HostState, Manager, Record};
use crate::message::{Expected, Purpose, Request};
use crate::{Guest, HostId, Marks, Mode, Role, Time, VmId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Begin no move and put no host to sleep. New VMs are still placed, and hosts woken for them.
    Pause,
    Resume,
    Cordon(HostId),
    /// Also ends a drain.
    Uncordon(HostId),
    /// Cordon, and move every VM off.
    Drain(HostId),
    /// Wake it, and keep it awake.
    Hold(HostId),
    Release(HostId),
    /// Put an empty host to sleep and wake it again, to prove that it can.
    Drill(HostId),
    /// Drop an unreachable host that is gone for good, and its VMs.
    Forget(HostId),
    Pin(VmId),
    Unpin(VmId),
    Approve(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OrderError {
    #[error("the manager is in observe mode, and touches nothing; set `mode` in its file")]
    Observing,
    #[error("the host cannot sleep: {0}")]
    MustStayAwake(Awake),
    #[error("the host is {0}")]
    NotAwake(HostState),
    #[error(
        "only an unreachable host can be forgotten, and not while a migration to or from it is unsettled"
    )]
    StillNeeded,
    #[error("there is no such VM")]
    NoSuchVm,
    #[error("there is no such recommendation; it may have lapsed")]
    NoSuchRecommendation,
    #[error("the recommendation no longer holds: a rule or limit now forbids it")]
    Outdated,
}

impl Manager {
    pub fn order(&mut self, now: Time, order: Order) -> Result<(), OrderError> {
        self.cluster.now = now;
        if let Order::Drain(host) | Order::Hold(host) | Order::Drill(host) = order
            && self.mode_for(host) == Mode::Observe
        {
            return Err(OrderError::Observing);
        }
        match order {
            Order::Pause | Order::Resume => {
                self.paused = order == Order::Pause;
                self.record(Record::Paused(self.paused));
                self.cancel_where(|step| order == Order::Pause && step.source.is_some());
            }
            Order::Cordon(host) | Order::Drain(host) => {
                self.mark(host, |marks| {
                    (marks.cordoned, marks.draining) =
                        (true, marks.draining || order == Order::Drain(host))
                });
                self.cancel_where(|step| step.target == host);
                self.evacuate(host);
            }
            Order::Uncordon(host) => {
                self.mark(host, |marks| (marks.cordoned, marks.draining) = (false, false));
                self.retry_waiting();
            }
            Order::Hold(host) => {
                self.mark(host, |marks| marks.held_awake = true);
                self.wake_if_wanted(host);
            }
            Order::Release(host) => self.mark(host, |marks| marks.held_awake = false),
            Order::Drill(host) => self.drill(host)?,
            Order::Forget(host) => self.forget_host(host)?,
            Order::Pin(vm) if !self.vms.contains_key(&vm) => return Err(OrderError::NoSuchVm),
            Order::Unpin(vm) if !self.pins.contains(&vm) && !self.vms.contains_key(&vm) => {
                return Err(OrderError::NoSuchVm);
            }
            Order::Pin(vm) | Order::Unpin(vm) => {
                let pinned = order == Order::Pin(vm);
                _ = if pinned { self.pins.insert(vm) } else { self.pins.remove(&vm) };
                self.record(Record::Pinned { vm, pinned });
                self.cancel_where(|step| pinned && step.source.is_some() && step.guest.id() == vm);
                self.update_restraints();
            }
            Order::Approve(id) => self.approve(id)?,
        }
        self.advance();
        Ok(())
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub(super) fn mark(&mut self, host: HostId, change: impl FnOnce(&mut Marks)) {
        let before = self.cluster.host(host).marks;
        self.cluster.update(host, |host| change(&mut host.marks));
        if self.cluster.host(host).marks != before {
            self.record(Record::Marked(host));
        }
    }

    fn forget_host(&mut self, id: HostId) -> Result<(), OrderError> {
        let (host, moves) = (self.cluster.host(id), self.moves_of(id));
        let is_source = |(_, expected): &(HostId, Expected)| expected.source == host.spec.name;
        let is_migrating = moves.iter().any(|op| self.moves[op].source.is_some())
            || self.inherited.iter().any(is_source);
        if host.state != HostState::Unreachable || is_migrating {
            return Err(OrderError::StillNeeded);
        }
        let vms: Vec<VmId> = host.roster.running().map(Guest::id).collect();
        moves.into_iter().for_each(|op| self.settled(op, false));
        vms.into_iter().for_each(|vm| self.vanished(id, vm));
        self.cluster.update(id, |host| (host.is_forgotten, host.marks) = (true, Marks::default()));
        self.record(Record::Forgotten(id));
        Ok(())
    }

    fn drill(&mut self, id: HostId) -> Result<(), OrderError> {
        let host = self.cluster.host(id);
        if host.state != HostState::Awake {
            return Err(OrderError::NotAwake(host.state));
        }
        if let Some(reason) =
            self.unsafe_to_power_off(host).or((!host.roster.is_empty()).then_some(Awake::HasVms))
        {
            return Err(OrderError::MustStayAwake(reason));
        }
        self.mark(id, |marks| (marks.drilling, marks.drilled) = (true, false));
        self.power_off(id);
        Ok(())
    }

    /// Asks for a round for each VM that is still on a draining host.
    pub(super) fn evacuate(&mut self, id: HostId) {
        let host = self.cluster.host(id);
        if !host.marks.draining {
            return;
        }
        let residents: Vec<VmId> = host.roster.with_role(Role::Resident).map(Guest::id).collect();
        let mut asked = Vec::new();
        for vm in residents {
            if !asked.contains(&vm) {
                let vms = self.companions(vm);
                asked.extend(&vms);
                self.hear(id, &Request::new(Purpose::Relief, vms));
            }
        }
    }

    /// The domain XML that a VM was submitted with, until it has started.
    pub fn definition(&self, vm: VmId) -> Option<&Arc<str>> {
        self.vms.get(&vm)?.definition.as_ref()
    }
}
