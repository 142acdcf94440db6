//! A gang starts once all its hosts are up and have confirmed their room. If a start fails even so,
//! the job is recalled: the VMs that did start are stopped, and it queues again.

use super::jobs::JobStage;
use super::moves::Stage;
use super::{HostState, Manager, Record};
use crate::{NameId, OpId, Refusal, VmId};

impl Manager {
    /// Whether this VM's gang has its places, and waits for a host to boot.
    pub fn is_mustering(&self, vm: VmId) -> bool {
        self.jobs
            .owners
            .get(&vm)
            .is_some_and(|id| self.jobs.records[id].stage == JobStage::Mustering)
    }

    /// Hosts that are up must count the room in their bids while the others boot.
    pub(super) fn announce_while_mustering(&mut self, id: NameId, held: &[OpId]) {
        if self.jobs.records[&id].stage == JobStage::Mustering {
            held.iter().for_each(|&op| self.announce(op));
        }
    }

    /// The host of one member is up.
    pub(super) fn muster(&mut self, op: OpId, id: NameId) {
        self.enter(op, Stage::Mustered);
        for op in self.count_off(id, JobStage::Calling) {
            self.enter(op, Stage::Called);
            self.demand_room(op);
        }
    }

    pub(super) fn answer_call(&mut self, op: OpId, holds_room: bool) {
        let step = &self.moves[&op];
        if step.stage != Stage::Called || self.cluster.host(step.target).state != HostState::Awake {
            return;
        }
        let (vm, host) = (step.guest.vm.clone(), step.target);
        if !holds_room {
            self.remember_setback(vm.job_id().into(), host);
            return self.recall(vm.job_id(), false);
        }
        self.enter(op, Stage::Answered);
        let ops = self.count_off(vm.job_id(), JobStage::Started);
        for &op in &ops {
            let step = self.enter(op, Stage::Starting);
            let record = Record::Starting { vm: step.guest.vm.clone(), host: step.target };
            self.record(record);
        }
        ops.into_iter().for_each(|op| self.ask(op));
    }

    /// Counts one member as ready. If it was the last, the job moves on and all its moves are given.
    fn count_off(&mut self, id: NameId, next: JobStage) -> Vec<OpId> {
        let job = &mut self.jobs.records[&id];
        job.pending -= 1;
        if job.pending > 0 {
            return Vec::new();
        }
        (job.stage, job.pending) = (next, job.left);
        self.jobs.members(id).iter().filter_map(|vm| self.vms[vm].op).collect()
    }

    /// Frees what a job holds, stops what it has started, and then queues it in its old place.
    pub(super) fn recall(&mut self, id: NameId, paused: bool) {
        let members = self.jobs.members(id);
        let job = &mut self.jobs.records[&id];
        if matches!(
            job.stage,
            JobStage::Recalling | JobStage::Queued | JobStage::Unslotted | JobStage::Placing
        ) {
            return;
        }
        let had_started = job.stage == JobStage::Started;
        (job.stage, job.pending) = (JobStage::Recalling, members.len());
        for vm in &members {
            let record = &mut self.vms[vm];
            (record.recalled, record.has_run) = (true, record.has_run || had_started);
            self.record(Record::Recalled { vm: self.vms[vm].vm.clone(), paused });
        }
        members.into_iter().for_each(|vm| self.halt_vm(vm));
    }

    /// A recalled VM runs nowhere now. Returns false if its owner no longer wants it.
    pub(super) fn rejoin_job(&mut self, vm: VmId) -> bool {
        let record = &mut self.vms[&vm];
        (record.recalled, record.refusal) = (false, None);
        let is_wanted = !record.stopping;
        let id = self.jobs.owners[&vm];
        if is_wanted {
            self.note_refusal(
                vm,
                if self.farms.holds_back(id) { Refusal::Slots } else { Refusal::Queue },
            );
        }
        let job = &mut self.jobs.records[&id];
        job.pending -= 1;
        if job.pending == 0 {
            self.queue_job(id);
            // The pause keeps a job that fails at once from spinning.
            self.jobs.blocked |= !self.farms.holds_back(id);
            self.retry_soon();
        }
        is_wanted
    }
}
