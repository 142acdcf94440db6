//! A tenant's job joins the queue for hosts only while it has slots.

use super::jobs::JobStage;
use super::{Manager, Record};
use crate::tenancy::{Claim, Decision, Farms, Statement};
use crate::{NameId, Refusal, Time, Vm};

/// What the job of this VM asks of its tenant, if it has one. `vms` is its size.
pub(super) fn claim(vm: &Vm, vms: usize) -> Option<Claim<'_>> {
    let (tenure, duration) = (vm.tenure()?, vm.label.as_ref()?.duration);
    Some(Claim {
        tenant: &tenure.tenant,
        slots: vm.cores.saturating_mul(vms as u32),
        preemptible: tenure.preemptible,
        duration,
    })
}

impl Manager {
    pub fn farms(&self) -> &Farms {
        &self.farms
    }

    /// `None` if there are no tenants.
    pub fn statement(&mut self, now: Time) -> Option<Statement> {
        self.farms.bill(now);
        self.farms.has_tenants().then(|| self.farms.statement())
    }

    pub(super) fn allot_slots(&mut self) {
        let decisions = self.farms.allot(self.cluster.now);
        for &(id, decision) in &decisions {
            self.record(Record::Ticket(id));
            let Some(job) = self.jobs.records.get_mut(&id) else { continue };
            match (decision, job.stage) {
                (Decision::Start, JobStage::Unslotted) => self.queue_job(id),
                // One that is still stopping looks at its ticket when it has stopped.
                (Decision::Start, _) | (_, JobStage::Recalling | JobStage::Unslotted) => {}
                (_, JobStage::Queued | JobStage::Placing) => {
                    self.jobs.withdraw(id);
                    self.queue_job_without_slots(id);
                }
                (_, JobStage::Mustering | JobStage::Calling | JobStage::Started) => {
                    self.recall(id, decision == Decision::Pause)
                }
            }
        }
        if !decisions.is_empty() {
            self.record(Record::Books);
        }
    }

    fn queue_job_without_slots(&mut self, id: NameId) {
        self.jobs.records[&id].stage = JobStage::Unslotted;
        self.note_job_refusal(id, Refusal::Slots);
    }

    /// Puts a job that runs nowhere in the queue for hosts, or leaves it in its tenant's.
    pub(super) fn queue_job(&mut self, id: NameId) {
        if self.farms.holds_back(id) {
            return self.queue_job_without_slots(id);
        }
        let job = &mut self.jobs.records[&id];
        if std::mem::replace(&mut job.stage, JobStage::Queued) == JobStage::Unslotted {
            // The old reason no longer holds.
            self.jobs.members(id).iter().for_each(|vm| self.vms[vm].refusal = None);
        }
        self.jobs.queue.insert(self.jobs.records[&id].rank, id);
    }
}
