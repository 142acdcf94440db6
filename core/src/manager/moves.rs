//! One VM's way to a host, from the reservation to the verdict, within the limits.

use std::time::Duration;

use super::{HostState, Manager, Record};
use crate::guard::Guard;
use crate::message::{Expected, Offer, Outcome, Peer, Purpose, ToAgent};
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
    pub fn has_begun(&self) -> bool {
        matches!(self.stage, Stage::Transferring | Stage::Settling | Stage::Starting)
    }

    fn holds_slot(&self) -> bool {
        matches!(self.stage, Stage::Preparing | Stage::Transferring | Stage::Settling)
    }

    pub fn involves(&self, host: HostId) -> bool {
        self.target == host || self.source == Some(host)
    }
}

impl Manager {
    /// The host and latest figures of a VM, if it may be moved for this purpose.
    pub(super) fn movable(&self, vm: VmId, purpose: Purpose) -> Option<(HostId, &Guest)> {
        let record =
            self.vms.get(&vm).filter(|record| record.op.is_none() && !record.must_stop())?;
        let host = self.cluster.host(record.host.filter(|_| self.why_anchored(vm).is_none())?);
        let entry = host.roster.get(vm).filter(|_| host.state == HostState::Awake)?;
        (purpose == Purpose::Relief || entry.rests_until <= self.cluster.now)
            .then_some((host.id, &entry.guest))
    }

    /// Books room for a VM in the manager's view, if every rule allows the move.
    pub(super) fn hold(
        &mut self,
        offer: &Offer,
        source: Option<HostId>,
        target: HostId,
    ) -> Option<OpId> {
        let guest = offer.guest.clone();
        let host = self.cluster.hosts().get(target.index())?;
        let wakes_in_vain =
            host.state == HostState::Asleep && offer.purpose == Purpose::Consolidation;
        let record = self.vms.get(&guest.id())?;
        let free = record.host == source
            && record.op.is_none()
            && !record.must_stop()
            && record.vm == guest.vm;
        if !free
            || wakes_in_vain
            || !host.is_in_reach_of(source.map(|source| self.cluster.host(source)))
            || host.fit(&guest.vm).is_err()
            || host.roster.get(guest.id()).is_some()
        {
            return None;
        }
        let op = self.next_op();
        let (purpose, since) = (offer.purpose, self.cluster.now);
        self.book(op, Move { guest, source, target, purpose, stage: Stage::Held, since });
        Some(op)
    }

    /// Holds room on a host that did not bid, and tells it so that its own bids count the VM.
    pub(super) fn impose(
        &mut self,
        offer: &Offer,
        source: Option<HostId>,
        target: HostId,
    ) -> Option<OpId> {
        let op = self.hold(offer, source, target)?;
        self.announce(op);
        Some(op)
    }

    pub(super) fn announce(&mut self, op: OpId) {
        if self.invites {
            self.demand_room(op);
        }
    }

    pub(super) fn demand_room(&mut self, op: OpId) {
        let Move { guest, target, purpose, .. } = &self.moves[&op];
        let offer = Offer::new(guest.clone(), *purpose);
        self.send(*target, ToAgent::Reserve { op, offer, forced: true });
    }

    pub(super) fn book(&mut self, op: OpId, step: Move) {
        self.vms[&step.guest.id()].op = Some(op);
        self.cluster.update(step.target, |host| {
            host.roster.insert(step.guest.clone(), Role::Inbound, Time::ZERO)
        });
        if step.holds_slot() {
            self.take_slots(step.source, step.target);
        }
        self.moves.insert(op, step);
    }

    pub(super) fn commit_or_withdraw(&mut self, held: &[OpId], commit: bool) {
        for &op in held {
            if commit { self.commit(op) } else { self.withdraw(op) }
        }
    }

    fn commit(&mut self, op: OpId) {
        let Move { guest, source, target, purpose, .. } = self.enter(op, Stage::Queued);
        let (vm, source, target, purpose) = (guest.vm.clone(), *source, *target, *purpose);
        match source {
            Some(source) => self.cluster.update(source, |host| {
                host.roster.change_role(vm.id, Role::Resident, Role::Leaving)
            }),
            None if vm.is_in_gang() || self.cluster.host(target).state != HostState::Awake => {
                self.record(Record::Reserved { vm, host: target })
            }
            None => {}
        }
        if source.is_some() {
            self.count_towards_daily_cap(self.cluster.now);
        }
        self.wake(target);
        match purpose {
            Purpose::Arrival if self.cluster.host(target).state == HostState::Awake => {
                self.begin(op)
            }
            Purpose::Arrival => self.cluster.bookkeeping(target).blocked.push(op),
            Purpose::Relief => self.ready.push_front(op),
            Purpose::Consolidation => self.ready.push_back(op),
        }
    }

    /// Drops a move that has not begun. Returns false if it is too late.
    pub(super) fn cancel(&mut self, op: OpId) -> bool {
        let Some(step) = self.moves.get(&op).filter(|step| {
            !step.has_begun() || (step.source.is_none() && !Guard::OneStart.stands())
        }) else {
            return false;
        };
        let (guest, source, granted) = (step.guest.clone(), step.source, step.stage != Stage::Held);
        self.withdraw(op);
        match source {
            Some(source) if granted => self.send(source, ToAgent::Keep { vm: guest.id() }),
            None if granted => self.wait(&guest),
            _ => {}
        }
        true
    }

    /// Ends a move that did not deliver its VM, and frees the room held for it.
    pub(super) fn withdraw(&mut self, op: OpId) {
        let Some(Move { guest, source, target, .. }) = self.close(op) else { return };
        self.send(target, ToAgent::Release { op });
        self.cluster.update(target, |host| host.roster.remove(guest.id()));
        if let Some(source) = source {
            self.cluster.update(source, |host| {
                host.roster.change_role(guest.id(), Role::Leaving, Role::Resident)
            });
        }
    }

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

    fn begin(&mut self, op: OpId) {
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

    pub(super) fn cancel_where(&mut self, unwanted: impl Fn(&Move) -> bool) {
        self.moves_where(unwanted).into_iter().for_each(|op| _ = self.cancel(op));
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

    fn take_slots(&mut self, source: Option<HostId>, target: HostId) {
        self.migrations += 1;
        source
            .into_iter()
            .chain([target])
            .for_each(|host| self.cluster.bookkeeping(host).migrations += 1);
    }

    fn close(&mut self, op: OpId) -> Option<Move> {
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
