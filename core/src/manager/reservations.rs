//! Room that is held on a host for a VM, until its move is committed or dropped.

use super::moves::{Move, Stage};
use super::{HostState, Manager, Record};
use crate::guard::Guard;
use crate::message::{Offer, Purpose, ToAgent};
use crate::{Guest, HostId, OpId, Role, Time, VmId};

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

    pub(super) fn cancel_where(&mut self, unwanted: impl Fn(&Move) -> bool) {
        self.moves_where(unwanted).into_iter().for_each(|op| _ = self.cancel(op));
    }
}
