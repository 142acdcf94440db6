//! The life of a VM: asked for, waiting, running, stopped.

use std::sync::Arc;
use std::time::Duration;

use super::moves::Move;
use super::{Manager, OrderError, Record};
use crate::guard::Guard;
use crate::message::ToAgent;
use crate::{Guest, HostId, Mode, Name, OpId, Refusal, Time, Vm, VmId};

/// Gathers a burst of departures into one retry.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct VmRecord {
    pub vm: Arc<Vm>,
    /// The domain XML that it was submitted with, until it has started.
    pub definition: Option<Arc<str>>,
    pub host: Option<HostId>,
    /// Its start or migration, from the reservation on.
    pub op: Option<OpId>,
    /// Why its last round failed.
    pub refusal: Option<Refusal>,
    /// Its owner has asked for it to stop.
    pub stopping: bool,
    /// It is to stop, and queue again with its job.
    pub recalled: bool,
    /// Its job has been started before, and recalled.
    pub has_run: bool,
    /// Whether `arrivals` or `waiting` holds it.
    pub queued: bool,
}

impl VmRecord {
    pub fn new(vm: Arc<Vm>, host: Option<HostId>) -> Self {
        Self {
            vm,
            definition: None,
            host,
            op: None,
            refusal: None,
            stopping: false,
            recalled: false,
            has_run: false,
            queued: false,
        }
    }

    pub fn must_stop(&self) -> bool {
        self.stopping || self.recalled
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmState {
    /// The reason is missing until its first round ends.
    Waiting(Option<Refusal>),
    /// It has a host, which may still be booting.
    Starting(HostId),
    Running(HostId),
    Migrating {
        from: HostId,
        to: HostId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlaceError {
    #[error("a VM or a job named `{0}` exists already, with another size or label")]
    NameTaken(Arc<str>),
    #[error("the VM `{0}` is still stopping")]
    Stopping(Arc<str>),
    #[error("a job named `{0}` exists already, with other VMs")]
    JobTaken(Name),
    #[error("a job's VMs must have one size and label, and a name each, and be as many as it says")]
    Unlike,
    #[error(transparent)]
    Claim(#[from] crate::tenancy::ClaimError),
    #[error("{}", OrderError::Observing)]
    Observing,
}

impl Manager {
    /// Finds a host for a new VM, now or as soon as there is one. Safe to repeat.
    pub fn place(
        &mut self,
        now: Time,
        vm: Arc<Vm>,
        definition: Option<Arc<str>>,
    ) -> Result<(), PlaceError> {
        self.cluster.now = now;
        if vm.job().is_some() {
            return self.submit(now, vec![(vm, definition)]);
        }
        if self.is_known(&vm)? {
            return Ok(());
        }
        if self.jobs.records.contains_key(&vm.job_id()) {
            return Err(PlaceError::NameTaken(vm.name.clone()));
        }
        // Those that have waited go first.
        if self.retry_at.is_some() {
            self.retry_waiting();
        }
        self.arrivals.push_back(vm.id);
        self.record(Record::Accepted { vm: vm.clone() });
        self.vms.insert(vm.id, VmRecord { queued: true, definition, ..VmRecord::new(vm, None) });
        self.advance();
        Ok(())
    }

    /// Whether this VM has been asked for before.
    pub(super) fn is_known(&self, vm: &Arc<Vm>) -> Result<bool, PlaceError> {
        match self.vms.get(&vm.id) {
            _ if self.only_observes(vm) => Err(PlaceError::Observing),
            Some(known) if known.stopping => Err(PlaceError::Stopping(known.vm.name.clone())),
            // A real VM's size is its host's to say, once it runs.
            Some(known) if known.vm != *vm && (known.vm.real.is_none() || vm.real.is_none()) => {
                Err(PlaceError::NameTaken(known.vm.name.clone()))
            }
            known => Ok(known.is_some()),
        }
    }

    /// Stops a VM at its owner's wish, wherever it is. A job that has never started goes whole.
    pub fn remove(&mut self, now: Time, vm: VmId) -> Result<(), OrderError> {
        self.cluster.now = now;
        let known = self.vms.get(&vm).ok_or(OrderError::NoSuchVm)?.vm.clone();
        if self.only_observes(&known) {
            return Err(OrderError::Observing);
        }
        match self.unstarted_job(&known) {
            Some(members) if !self.vms[&vm].has_run => self.stop_all(&members),
            // Its work may have ended just as its job was recalled. The rest goes on without it.
            Some(_) => {
                self.recall(known.job_id(), true);
                self.stop_all(&[vm]);
            }
            None => self.stop_all(&[vm]),
        }
        self.advance();
        Ok(())
    }

    pub(super) fn stop_all(&mut self, vms: &[VmId]) {
        for vm in vms {
            let Some(record) = self.vms.get_mut(vm) else { continue };
            record.stopping = true;
            self.effects
                .push_back(super::Effect::Record(Record::Stopping { vm: record.vm.clone() }));
        }
        vms.iter().for_each(|&vm| self.halt_vm(vm));
    }

    /// Drops the move of a VM that must stop, and takes the next step.
    pub(super) fn halt_vm(&mut self, vm: VmId) {
        if let Some(op) = self.vms.get(&vm).and_then(|record| record.op) {
            self.cancel(op);
        }
        self.pursue_stop(vm);
        self.stopping.push(vm);
    }

    /// A guest can miss a request to shut down, as it does while it boots.
    pub(super) fn chase_stops(&mut self) {
        let mut stopping = std::mem::take(&mut self.stopping);
        stopping.retain(|vm| self.vms.get(vm).is_some_and(VmRecord::must_stop));
        stopping.iter().for_each(|&vm| self.pursue_stop(vm));
        self.stopping.extend(stopping);
    }

    pub(super) fn only_observes(&self, vm: &Vm) -> bool {
        self.rules.mode == Mode::Observe && (vm.real.is_some() || self.rules.guard_simulated)
    }

    pub fn vm(&self, vm: VmId) -> Option<(&Arc<Vm>, VmState)> {
        self.vms.get(&vm).map(|record| (&record.vm, self.state_of(record)))
    }

    pub fn vms(&self) -> impl ExactSizeIterator<Item = (&Arc<Vm>, VmState)> {
        self.vms.values().map(|record| (&record.vm, self.state_of(record)))
    }

    fn state_of(&self, record: &VmRecord) -> VmState {
        match (record.host, record.op.and_then(|op| self.moves.get(&op))) {
            (_, Some(step @ &Move { source: Some(from), .. })) if step.has_begun() => {
                VmState::Migrating { from, to: step.target }
            }
            (Some(host), _) => VmState::Running(host),
            (None, Some(step)) => VmState::Starting(step.target),
            (None, None) => VmState::Waiting(record.refusal),
        }
    }

    /// Takes the next step towards a requested stop. A VM that is starting must finish first.
    pub(super) fn pursue_stop(&mut self, vm: VmId) {
        match self
            .vms
            .get(&vm)
            .filter(|record| record.must_stop() || !Guard::StopAsked.stands())
            .map(|record| (record.host, record.op))
        {
            Some((Some(host), _)) if self.mode_for(host) == Mode::Observe => {}
            Some((Some(host), _)) => self.send(host, ToAgent::Stop { vm }),
            Some((None, None)) => self.forget(vm),
            Some((None, Some(_))) | None => {}
        }
    }

    /// A host says that a VM no longer runs there.
    pub(super) fn vanished(&mut self, host: HostId, vm: VmId) {
        self.duplicates.retain(|&copy| copy != (vm, host));
        if self.cluster.host(host).roster.running().any(|guest| guest.id() == vm) {
            self.cluster.update(host, |host| host.roster.remove(vm));
        }
        if let Some(record) = self.vms.get_mut(&vm).filter(|record| record.host == Some(host)) {
            record.host = None;
            // A migration under way may yet deliver it, and settles its fate.
            if record.op.is_none_or(|op| self.cancel(op)) {
                self.forget(vm);
            }
        }
        self.room_appeared(host);
    }

    /// The VM is not where its record had it. If another host runs it, the record follows.
    pub(super) fn forget(&mut self, vm: VmId) {
        if let Some(index) = self.duplicates.iter().position(|&(copy, _)| copy == vm) {
            let (_, host) = self.duplicates.swap_remove(index);
            let record = &mut self.vms[&vm];
            record.host = Some(host);
            record.vm = self
                .cluster
                .host(host)
                .roster
                .get(vm)
                .map_or(&record.vm, |entry| &entry.guest.vm)
                .clone();
            self.record(Record::Found { vm: self.vms[&vm].vm.clone(), host });
            return self.pursue_stop(vm);
        }
        if self.vms.get(&vm).is_some_and(|record| record.recalled) && self.rejoin_job(vm) {
            return;
        }
        let Some(record) = self.vms.swap_remove(&vm) else { return };
        self.leave_job(&record.vm);
        if record.queued {
            self.arrivals.retain(|&queued| queued != vm);
            self.waiting.retain(|&queued| queued != vm);
        }
        self.record(Record::Stopped { vm: record.vm });
    }

    /// Whether this VM is in a queue, its own or its job's.
    pub(super) fn awaits_start(&self, vm: VmId) -> bool {
        let record = &self.vms[&vm];
        !record.must_stop() && (record.queued || self.unstarted_job(&record.vm).is_some())
    }

    /// Puts a new VM that found no host in the queue, and says why.
    pub(super) fn wait(&mut self, guest: &Guest) {
        let unplaced =
            |record: &VmRecord| record.host.is_none() && record.op.is_none() && !record.must_stop();
        if !self.vms.get(&guest.id()).is_some_and(unplaced) {
            return;
        }
        if self.jobs.holds(&guest.vm) {
            if Guard::WholeGang.stands() {
                self.recall(guest.vm.job_id(), false);
            }
            return;
        }
        self.vms[&guest.id()].queued = true;
        self.waiting.push_back(guest.id());
        self.note_refusal(guest.id(), self.cluster.nearest_miss(&guest.vm));
    }

    pub(super) fn note_refusal(&mut self, vm: VmId, reason: Refusal) {
        let record = &mut self.vms[&vm];
        if record.refusal.replace(reason) != Some(reason) {
            let vm = record.vm.clone();
            self.record(Record::Waiting { vm, reason });
        }
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty() || self.jobs.has_waiting()
    }

    pub(super) fn room_appeared(&mut self, host: HostId) {
        if self.has_waiting() { self.retry_soon() } else { self.consider_sleep(host) }
    }

    pub(super) fn retry_soon(&mut self) {
        self.retry_at.get_or_insert(self.cluster.now + RETRY_DELAY);
    }

    pub(super) fn retry_waiting(&mut self) {
        self.retry_at = None;
        self.jobs.unblock();
        while let Some(vm) = self.waiting.pop_back() {
            self.arrivals.push_front(vm);
        }
    }
}
