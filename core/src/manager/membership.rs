//! Hosts that join, leave and come back. What a host says of itself always wins.

use std::sync::Arc;

use super::moves::{Move, Stage};
use super::vms::VmRecord;
use super::{HostState, Manager, Record};
use crate::message::{Expected, Purpose, Snapshot, ToAgent};
use crate::{Duty, Guest, HostId, HostSpec, Role, Time, VmId};

impl Manager {
    /// The id of the host with this name, which is added if it is new.
    pub fn register(&mut self, now: Time, spec: Arc<HostSpec>) -> HostId {
        self.cluster.now = now;
        let site =
            self.rules.sites.iter().find(|site| Some(&site.name) == spec.location.site.as_ref());
        let rate = site
            .and_then(|site| site.rate(*self.policy.objectives().first()?))
            .map_or(1.0, |rate| rate.usual().max(1e-6));
        let preference = self.policy.wake_preference(&spec) / rate;
        let id = match self.find(&spec.name) {
            Some(id) if self.cluster.host(id).spec == spec => return id,
            Some(id) => {
                self.cluster.refit(id, spec.clone(), preference);
                id
            }
            None => self.cluster.add(spec.clone(), preference),
        };
        self.names.insert(spec.name.clone(), id);
        let is_ours =
            spec.real.as_ref().is_some_and(|real| real.hostname == self.rules.own_hostname);
        let duties = self.rules.duties.get(&*spec.name).into_iter().flatten().copied();
        self.cluster.update(id, |host| {
            host.duties = duties.chain(is_ours.then_some(Duty::Manager)).collect();
            (host.guarded, host.apart) =
                (spec.real.is_some() || self.rules.guard_simulated, self.apart.clone());
            host.roster.restrain(self.restraints.clone());
            (host.roster.admission, host.admission) =
                (self.admission.as_ref().map(|admission| admission.limits), self.admission.clone());
        });
        id
    }

    pub fn find(&self, name: &str) -> Option<HostId> {
        self.names.get(name).copied()
    }

    /// An agent's connection has closed.
    pub fn handle_disconnect(&mut self, now: Time, host: HostId) {
        self.cluster.now = now;
        if self.cluster.host(host).state == HostState::Awake {
            self.lose(host, HostState::Unreachable);
            self.record(Record::Lost(host));
            self.advance();
        }
    }

    /// Cancels the host's moves that have not begun. The others wait for it to return.
    pub(super) fn lose(&mut self, host: HostId, state: HostState) {
        self.cluster.set_state(host, state);
        self.consolidations.forget(host);
        if !self.cluster.host(host).roster.is_empty() {
            self.cancel_where(|step| step.involves(host));
        }
    }

    pub(super) fn hello(&mut self, host: HostId, snapshot: Snapshot) {
        let woken = self.cluster.host(host).state == HostState::Booting;
        if !woken {
            self.lose(host, HostState::Unreachable);
        }
        self.cluster.set_state(host, HostState::Awake);
        let (now, drilling) = (self.cluster.now, self.cluster.host(host).marks.drilling);
        let known = self.cluster.bookkeeping(host);
        (known.condition, known.reported_at, known.stale) = (snapshot.condition, now, false);
        self.record(Record::Joined(host));
        if *self.restraints != Default::default() {
            self.send(host, ToAgent::Restrain(self.restraints.clone()));
        }
        if drilling {
            // It passes only if it was seen to be off, and then woken.
            self.mark(host, |marks| {
                (marks.drilling, marks.drilled, marks.quarantined) =
                    (false, woken, marks.quarantined && !woken)
            });
        } else if woken {
            self.cluster.bookkeeping(host).woken_at = Some(self.cluster.now);
            self.send(host, ToAgent::Woken);
            self.may_sleep_at.extend(
                (!self.config.limits.min_awake.is_zero())
                    .then_some((now + self.config.limits.min_awake, host)),
            );
        }
        if let Some(&advice) = self.advice.get(self.cluster.host(host).site.index()) {
            self.send(host, ToAgent::Advice(advice.into()));
        }
        self.disinherit(host);
        let pending = self.moves_of(host);
        self.reconcile_guests(host, snapshot.guests);
        for op in pending {
            match self.moves.get(&op).map(|step| step.stage) {
                Some(Stage::Queued) => self.announce(op),
                Some(_) => self.ask(op),
                None => {}
            }
        }
        self.reconcile_expected(host, snapshot.expected);
        self.unblock(host);
        if self.has_waiting() {
            self.room_appeared(host);
        }
    }

    fn reconcile_guests(&mut self, host: HostId, guests: Vec<Guest>) {
        let known = self.cluster.host(host).roster.running().map(Guest::id);
        let gone: Vec<VmId> =
            known.filter(|&vm| guests.iter().all(|guest| guest.id() != vm)).collect();
        for guest in guests {
            self.found(host, guest);
        }
        gone.into_iter().for_each(|vm| self.vanished(host, vm));
    }

    /// A host says that it runs this VM, and what it has measured of it.
    pub(super) fn found(&mut self, host: HostId, guest: Guest) {
        let vm = guest.vm.clone();
        match self.cluster.host(host).roster.get(vm.id).map(|known| (known.role, known.rests_until))
        {
            None => self.adopt(host, guest),
            // Its move will settle it.
            Some((Role::Inbound, _)) => {}
            Some((role, rests_until)) => {
                self.cluster.update(host, |host| host.roster.insert(guest, role, rests_until));
                if let Some(record) =
                    self.vms.get_mut(&vm.id).filter(|record| record.host == Some(host))
                {
                    record.vm = vm.clone();
                }
            }
        }
        self.pursue_stop(vm.id);
    }

    pub(super) fn adopt(&mut self, host: HostId, guest: Guest) {
        let vm = guest.vm.clone();
        self.cluster.update(host, |host| host.roster.insert(guest, Role::Resident, Time::ZERO));
        if let Some(op) =
            self.vms.get(&vm.id).filter(|record| record.host.is_none()).and_then(|record| record.op)
        {
            self.cancel(op);
        }
        let record = self.vms.entry(vm.id).or_insert_with(|| VmRecord::new(vm.clone(), None));
        if record.host.is_none() && record.op.is_none() {
            (record.host, record.vm) = (Some(host), vm.clone());
            self.leave_job(&vm);
            self.record(Record::Found { vm, host });
        } else {
            self.duplicates.push((vm.id, host));
            self.record(Record::Duplicate { vm, host });
        }
    }

    /// Frees the room of migrations that this host expected when it last connected. If it still
    /// expects them, it says so again.
    fn disinherit(&mut self, host: HostId) {
        let stale: Vec<_> = self.inherited.extract_if(.., |(target, _)| *target == host).collect();
        stale.into_iter().for_each(|(_, expected)| self.stop_expecting(host, expected.guest.id()));
    }

    fn stop_expecting(&mut self, host: HostId, vm: VmId) {
        let own = self.vms.get(&vm).and_then(|record| record.op);
        if self.cluster.host(host).roster.role(vm) == Some(Role::Inbound)
            && own.is_none_or(|op| self.moves[&op].target != host)
        {
            self.cluster.update(host, |host| host.roster.remove(vm));
        }
    }

    /// Takes over the migrations that an earlier manager began, once both ends have connected.
    fn reconcile_expected(&mut self, host: HostId, expected: Vec<Expected>) {
        for expected in expected {
            if self.moves.contains_key(&expected.op) {
                continue;
            }
            if expected.op.epoch == self.config.epoch {
                self.send(host, ToAgent::Release { op: expected.op });
                continue;
            }
            let guest = expected.guest.clone();
            self.cluster.update(host, |host| host.roster.insert(guest, Role::Inbound, Time::ZERO));
            self.inherited.push((host, expected));
        }
        self.resume_inherited();
    }

    pub(super) fn resume_inherited(&mut self) {
        for (target, expected) in std::mem::take(&mut self.inherited) {
            let source = self.find(&expected.source);
            let source =
                source.filter(|&source| self.cluster.host(source).state != HostState::Unreachable);
            // This manager may have begun its own move of the VM, which the source will refuse.
            let record = self.vms.get(&expected.guest.id());
            let (own, host) = record.map_or((None, None), |record| (record.op, record.host));
            match source {
                // The VM has since gone elsewhere, so nothing can be on its way from that source.
                Some(source) if host.is_some_and(|host| host != source && host != target) => {
                    self.send(target, ToAgent::Release { op: expected.op });
                    self.stop_expecting(target, expected.guest.id());
                }
                Some(source) if own.is_none_or(|own| self.cancel(own)) => {
                    self.inherit(source, target, expected)
                }
                _ => self.inherited.push((target, expected)),
            }
        }
    }

    fn inherit(&mut self, source: HostId, target: HostId, Expected { op, guest, .. }: Expected) {
        let vm = guest.vm.clone();
        self.vms.entry(vm.id).or_insert_with(|| VmRecord::new(vm.clone(), None));
        self.cluster
            .update(source, |host| host.roster.change_role(vm.id, Role::Resident, Role::Leaving));
        let (purpose, stage, since) =
            (Purpose::Consolidation, Stage::Transferring, self.cluster.now);
        self.book(op, Move { guest, source: Some(source), target, purpose, stage, since });
        self.ask(op);
    }
}
