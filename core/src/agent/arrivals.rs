//! An agent as a destination: bids, reservations, and VMs that start or migrate in.

use std::sync::Arc;
use std::time::Duration;

use super::{Agent, Command, Effect};
use crate::message::{Bid, Expected, Offer, Step, ToManager};
use crate::policy::Chance;
use crate::{Guest, OpId, Role, Time, VmId, rules};

/// Long enough for a large drain to work through its queue.
const LEASE: Duration = Duration::from_secs(60 * 60);

pub(super) struct Reservation {
    op: OpId,
    vm: VmId,
    hold: Hold,
}

enum Hold {
    Lease {
        until: Time,
    },
    /// RAM may be streaming in, so only the manager's verdict ends this.
    Transfer {
        source: Arc<str>,
        looking: bool,
    },
    Starting,
}

fn ack(op: OpId, step: Step, ok: bool) -> Effect {
    Effect::Send(ToManager::Ack { op, step, ok })
}

impl Agent {
    pub(super) fn bid(&mut self, now: Time, op: OpId, offer: &Offer, out: &mut Vec<Effect>) {
        let chance = self.chance(now, offer);
        let won =
            self.run_trial(Some(offer.guest.id()), chance.map(|chance| chance.probability), out);
        let bid: Option<Bid> = chance.filter(|_| won).map(|chance| chance.bid);
        out.push(Effect::Send(ToManager::Bid { op, bid }));
    }

    fn chance(&self, now: Time, offer: &Offer) -> Option<Chance> {
        self.capacity.fit(self.roster.held().memory, &offer.guest.vm).ok()?;
        let (policy, local) = self.consult(now)?;
        policy
            .assignment(&local, offer)
            .filter(|chance| offer.budget.is_none_or(|budget| chance.bid.cost <= budget))
    }

    pub(super) fn reserve(
        &mut self,
        now: Time,
        op: OpId,
        offer: &Offer,
        forced: bool,
        out: &mut Vec<Effect>,
    ) {
        let ok = self.reservation(op).is_some()
            || ((forced || self.chance(now, offer).is_some())
                && self.hold(op, &offer.guest, Hold::Lease { until: now + LEASE }));
        out.push(ack(op, Step::Reserved, ok));
    }

    pub(super) fn prepare(&mut self, expected: &Expected, out: &mut Vec<Effect>) {
        let hold = Hold::Transfer { source: expected.source.clone(), looking: false };
        let ok = self.hold(expected.op, &expected.guest, hold);
        out.push(ack(expected.op, Step::Prepared, ok));
    }

    pub(super) fn start(
        &mut self,
        op: OpId,
        guest: &Guest,
        definition: &Option<Arc<str>>,
        out: &mut Vec<Effect>,
    ) {
        if self.reservation(op).is_some_and(|held| matches!(held.hold, Hold::Starting)) {
            return;
        }
        out.push(match self.hold(op, guest, Hold::Starting) {
            true => Effect::Host(Command::Start {
                vm: guest.vm.clone(),
                definition: definition.clone(),
            }),
            false => ack(op, Step::Settled, self.runs(guest.id())),
        });
    }

    pub(super) fn settle(&mut self, op: OpId, guest: &Guest, out: &mut Vec<Effect>) {
        let Some(Hold::Transfer { looking, .. }) = self.reservation(op).map(|held| &mut held.hold)
        else {
            return out.push(ack(op, Step::Settled, self.runs(guest.id())));
        };
        if !std::mem::replace(looking, true) {
            self.roster.insert(guest.clone(), Role::Inbound, Time::ZERO);

            out.push(Effect::Host(Command::Receive(guest.vm.clone())));
        }
    }

    pub(super) fn arrived(&mut self, now: Time, vm: VmId, running: bool, out: &mut Vec<Effect>) {
        let Some(index) = self.reservations.iter().position(|held| held.vm == vm) else { return };
        let Reservation { op, hold, .. } = self.reservations.swap_remove(index);
        if let Some(guest) = self.roster.remove(vm).filter(|_| running) {
            let rests_until = if matches!(hold, Hold::Starting) { now } else { now + self.vm_rest };
            self.roster.insert(guest, Role::Resident, rests_until);
        }
        out.push(ack(op, Step::Settled, running));
    }

    pub(super) fn release(&mut self, op: OpId) {
        if let Some(index) = self.reservations.iter().position(|held| held.op == op) {
            self.roster.remove(self.reservations.swap_remove(index).vm);
        }
    }

    pub(super) fn drop_leases(&mut self, expired: impl Fn(Time) -> bool) {
        let lapsed =
            |held: &mut Reservation| matches!(held.hold, Hold::Lease { until } if expired(until));
        for held in self.reservations.extract_if(.., lapsed) {
            self.roster.remove(held.vm);
        }
    }

    pub(super) fn expected(&self) -> impl Iterator<Item = Expected> {
        self.reservations.iter().filter_map(|held| {
            let Hold::Transfer { source, .. } = &held.hold else { return None };
            let guest = self.roster.get(held.vm)?.guest.clone();
            Some(Expected { op: held.op, guest, source: source.clone() })
        })
    }

    /// Holds room for a move, or changes the terms on which it is held.
    fn hold(&mut self, op: OpId, guest: &Guest, hold: Hold) -> bool {
        if let Some(held) = self.reservation(op) {
            held.hold = hold;
            return true;
        }
        let fits = self.roster.get(guest.id()).is_none()
            && rules::suits(&self.spec, &guest.vm).is_ok()
            && self.capacity.fit(self.roster.held().memory, &guest.vm).is_ok();
        if fits {
            self.roster.insert(guest.clone(), Role::Inbound, Time::ZERO);
            self.reservations.push(Reservation { op, vm: guest.id(), hold });
        }
        fits
    }

    fn reservation(&mut self, op: OpId) -> Option<&mut Reservation> {
        self.reservations.iter_mut().find(|held| held.op == op)
    }

    pub(super) fn runs(&self, vm: VmId) -> bool {
        matches!(self.roster.role(vm), Some(Role::Resident | Role::Leaving))
    }
}
