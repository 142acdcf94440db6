//! One VM's way to a host, from a committed reservation to the verdict, within the limits.

use std::time::Duration;

use super::{HostState, Manager, Record};
use crate::guard::Guard;
use crate::message::{Expected, Outcome, Peer, Purpose, ToAgent};
use crate::{Guest, HostId, OpId, Role, Time, VmId};

/// A step that has gone unanswered this long is asked about again at the next review.
const CHASE_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Move {
    pub guest: Guest,
    /// `None` for a new VM.
    pub source: Option<HostId>,
    pub target: HostId,
    pub purpose: Purpose,
    pub stage: Stage,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// Reserved, while the rest of its round or batch is placed.
    Held,
    /// Waits for the limits, or for its target to boot.
    Queued,
    /// Of a gang: its target is up, and waits for the others.
    Mustered,
    /// Of a gang: its target has been asked whether it holds the room.
    Called,
    /// Of a gang: it does.
    Answered,
    Preparing,
    Transferring,
    Settling,
    Starting,
}

impl Move {
    /// From here on only the hosts can say how it ends.
    pub(crate) fn has_begun(&self) -> bool {
        matches!(self.stage, Stage::Transferring | Stage::Settling | Stage::Starting)
    }

    pub(super) fn holds_slot(&self) -> bool {
        matches!(self.stage, Stage::Preparing | Stage::Transferring | Stage::Settling)
    }

    pub(crate) fn involves(&self, host: HostId) -> bool {
        self.target == host || self.source == Some(host)
    }
}

impl Manager {
    pub(super) fn begin_moves(&mut self) {
        let limits = self.config.limits;
        while self.migrations < limits.migrations_in_cluster(self.cluster.awake().len())
            && let Some(op) = self.ready.pop_front()
        {
            let Some(step) = self.moves.get(&op) else { continue };
            let busy = |&id: &HostId| {
                let host = self.cluster.host(id);
                host.state != HostState::Awake
                    || (host.migrations >= limits.migrations_per_host
                        && Guard::MigrationCaps.stands())
            };
            match step.source.into_iter().chain([step.target]).find(busy) {
                Some(host) => self.cluster.bookkeeping(host).blocked.push(op),
                None => self.begin(op),
            }
        }
    }

    /// Lets the moves that waited for this host try again.
    pub(super) fn unblock(&mut self, host: HostId) {
        let mut blocked = std::mem::take(&mut self.cluster.bookkeeping(host).blocked);
        blocked.retain(|op| self.moves.contains_key(op));
        blocked.sort_by_key(|op| self.moves[op].purpose == Purpose::Consolidation);
        for &op in blocked.iter().rev() {
            if self.moves[&op].source.is_some() {
                self.ready.push_front(op)
            } else {
                self.begin(op)
            }
        }
    }

    pub(super) fn begin(&mut self, op: OpId) {
        let Move { guest, source, target, .. } = &self.moves[&op];
        let (guest, target) = (guest.clone(), *target);
        let Some(source) = *source else {
            if guest.vm.is_in_gang() {
                return self.muster(op, guest.vm.job_id());
            }
            self.enter(op, Stage::Starting);
            self.record(Record::Starting { vm: guest.vm, host: target });
            return self.ask(op);
        };
        self.enter(op, Stage::Preparing);
        self.take_slots(Some(source), target);
        let source = self.cluster.host(source).spec.name.clone();
        self.send(target, ToAgent::Prepare(Expected { op, guest, source }));
    }

    pub(super) fn prepared(&mut self, op: OpId, ok: bool) {
        let Move {
            guest, source: Some(from), target: to, purpose, stage: Stage::Preparing, ..
        } = &self.moves[&op]
        else {
            return;
        };
        let (vm, from, to, purpose) = (guest.vm.clone(), *from, *to, *purpose);
        if !ok {
            self.cancel(op);
            return;
        }
        self.enter(op, Stage::Transferring);
        let spec = &self.cluster.host(to).spec;
        let message = ToAgent::Migrate {
            op,
            vm: vm.id,
            target: Peer { name: spec.name.clone(), network: spec.network },
        };
        self.record(Record::Migrating { vm, from, to, purpose });
        self.send(from, message);
    }

    pub(super) fn migrated(
        &mut self,
        from: HostId,
        op: OpId,
        vm: VmId,
        outcome: Outcome,
        latest: Option<Box<Guest>>,
    ) {
        let awaited = |step: &&mut Move| step.source == Some(from) && step.guest.id() == vm;
        let Some(step) = self.moves.get_mut(&op).filter(awaited) else {
            // An earlier manager's migration, whose destination has yet to connect.
            if latest.is_some() {
                self.vanished(from, vm);
            }
            return;
        };
        if step.stage != Stage::Transferring {
            return;
        }
        if outcome == Outcome::Failed {
            return self.fail(op);
        }
        if let Some(latest) = latest.filter(|latest| latest.id() == vm) {
            step.guest = *latest;
        }
        self.enter(op, Stage::Settling);
        self.vms[&vm].host.take_if(|host| *host == from);
        self.duplicates.retain(|&copy| copy != (vm, from));
        self.cluster.update(from, |host| host.roster.remove(vm));
        self.ask(op);
    }

    pub(super) fn settled(&mut self, op: OpId, running: bool) {
        if !matches!(self.moves[&op].stage, Stage::Settling | Stage::Starting) {
            return;
        }
        if !running {
            return self.fail(op);
        }
        let Some(Move { guest, source, target, .. }) = self.close(op) else { return };
        let (vm, now) = (guest.vm.clone(), self.cluster.now);
        let rests_until = if source.is_some() { now + self.config.limits.vm_rest } else { now };
        self.cluster.update(target, |host| host.roster.insert(guest, Role::Resident, rests_until));
        if source.is_some() && self.awaits_start(vm.id) {
            self.leave_job(&vm);
        }
        if let Some(other) = self.vms[&vm.id].host.replace(target).filter(|&other| other != target)
        {
            self.duplicates.push((vm.id, other));
            self.record(Record::Duplicate { vm: vm.clone(), host: other });
        }
        // A job may be recalled, and started again.
        self.vms[&vm.id].definition.take_if(|_| vm.job().is_none());
        self.pursue_stop(vm.id);
        self.record(if source.is_some() {
            Record::Migrated { vm, to: target }
        } else {
            Record::Running { vm, host: target }
        });
        source.into_iter().for_each(|source| self.room_appeared(source));
    }

    /// The hosts say that the VM did not arrive.
    fn fail(&mut self, op: OpId) {
        let Move { guest, source, target, .. } = &self.moves[&op];
        let (guest, is_new, to) = (guest.clone(), source.is_none(), *target);
        self.withdraw(op);
        if !self.vms[&guest.id()].must_stop() {
            self.remember_setback(if is_new { guest.vm.job_id().into() } else { guest.id() }, to);
        }
        if is_new {
            self.wait(&guest);
        } else {
            self.record(Record::MigrationFailed { vm: guest.vm.clone(), to });
            // An earlier manager's migration can outlive the recall of its VM, which then still waits.
            if self.vms[&guest.id()].host.is_none() && !self.awaits_start(guest.id()) {
                self.forget(guest.id());
            }
        }
        self.pursue_stop(guest.id());
    }

    /// Sends, or sends again, the question whose answer ends the move's present stage.
    pub(super) fn ask(&mut self, op: OpId) {
        let Move { guest, source, target, stage, .. } = &self.moves[&op];
        let (to, message) = match (*stage, *source) {
            (Stage::Starting, _) => (
                *target,
                ToAgent::Start {
                    op,
                    guest: guest.clone(),
                    definition: self.definition(guest.id()).cloned(),
                },
            ),
            // A host that has slept since holds no VM, and remembers none.
            (Stage::Transferring, Some(source))
                if self.cluster.host(source).state == HostState::Asleep =>
            {
                return self.migrated(source, op, guest.id(), Outcome::Unknown, None);
            }
            (Stage::Transferring, Some(source)) => {
                (source, ToAgent::Inspect { op, vm: guest.id() })
            }
            (Stage::Settling, _) => (*target, ToAgent::Settle { op, guest: guest.clone() }),
            _ => return,
        };
        self.send(to, message);
    }

    pub(super) fn chase_moves(&mut self) {
        let now = self.cluster.now;
        for op in self.moves_where(|step| step.since + CHASE_AFTER <= now) {
            match self.moves.get(&op).map(|step| (step.stage, step.target)) {
                Some((Stage::Preparing, _)) => _ = self.cancel(op),
                Some((Stage::Called, target)) => {
                    self.cluster.bookkeeping(target).silent = true;
                    self.cancel(op);
                }
                Some(_) => self.ask(op),
                None => {}
            }
        }
    }

    pub(super) fn moves_where(&self, wanted: impl Fn(&Move) -> bool) -> Vec<OpId> {
        self.moves.iter().filter(|(_, step)| wanted(step)).map(|(&op, _)| op).collect()
    }

    /// The moves into and out of a host.
    pub(super) fn moves_of(&self, id: HostId) -> Vec<OpId> {
        let host = self.cluster.host(id);
        // The source of a migration that is being settled no longer lists the VM.
        if host.migrations > 0 {
            return self.moves_where(|step| step.involves(id));
        }
        let ops = host.roster.vms().filter_map(|vm| self.vms.get(&vm.id)?.op);
        ops.filter(|op| self.moves[op].involves(id)).collect()
    }

    pub(super) fn enter(&mut self, op: OpId, stage: Stage) -> &Move {
        let step = &mut self.moves[&op];
        (step.stage, step.since) = (stage, self.cluster.now);
        step
    }

    pub(super) fn take_slots(&mut self, source: Option<HostId>, target: HostId) {
        self.migrations += 1;
        source
            .into_iter()
            .chain([target])
            .for_each(|host| self.cluster.bookkeeping(host).migrations += 1);
    }

    pub(super) fn close(&mut self, op: OpId) -> Option<Move> {
        let step = self.moves.swap_remove(&op)?;
        self.vms[&step.guest.id()].op = None;
        if step.holds_slot() {
            self.migrations -= 1;
            for host in step.source.into_iter().chain([step.target]) {
                self.cluster.bookkeeping(host).migrations -= 1;
                self.unblock(host);
            }
        }
        Some(step)
    }
}
