//! The queue of jobs. They are placed strictly in order, so small ones never starve a large one.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::rounds::Round;
use super::tenants::claim;
use super::vms::VmRecord;
use super::{Manager, OrderError, PlaceError, Record, Table};
use crate::message::{Offer, Purpose};
use crate::{Guest, NameId, OpId, Refusal, Time, Vm, VmId};

/// A VM of a job and, for a real one, its domain XML.
pub type Member = (Arc<Vm>, Option<Arc<str>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JobStage {
    /// It waits in its tenant's queue.
    Unslotted,
    Queued,
    Placing,
    /// It holds room, and waits for hosts to boot.
    Mustering,
    /// It waits for every host to confirm the room.
    Calling,
    Started,
    /// Its VMs are stopping, and it will then queue again.
    Recalling,
}

pub(super) struct JobRecord {
    /// As submitted. Once it has started, some may have ended.
    pub members: Vec<VmId>,
    /// How many have not.
    pub left: usize,
    /// Its place in the order of submission.
    pub rank: u64,
    pub stage: JobStage,
    /// How many members its stage still waits for.
    pub pending: usize,
}

#[derive(Default)]
pub(super) struct Jobs {
    pub records: Table<NameId, JobRecord>,
    /// Which job each VM belongs to. A VM that was found running belongs to none.
    pub owners: Table<VmId, NameId>,
    pub queue: BTreeMap<u64, NameId>,
    /// Jobs that would not fit even if all others ended. They hold up nobody.
    set_aside: Vec<(u64, NameId)>,
    /// A job's round is open.
    placing: bool,
    /// The first in the queue has found no room, and none has appeared since.
    pub blocked: bool,
    last_rank: u64,
}

impl Jobs {
    pub fn holds(&self, vm: &Vm) -> bool {
        vm.job().is_some() && self.owners.contains_key(&vm.id)
    }

    pub fn has_waiting(&self) -> bool {
        self.blocked || !self.set_aside.is_empty()
    }

    pub fn unblock(&mut self) {
        self.blocked = false;
        self.queue.extend(self.set_aside.drain(..));
    }

    pub fn insert(&mut self, id: NameId, members: Vec<VmId>, stage: JobStage) {
        self.last_rank += 1;
        self.owners.extend(members.iter().map(|&vm| (vm, id)));
        self.records.insert(
            id,
            JobRecord { left: members.len(), members, rank: self.last_rank, stage, pending: 0 },
        );
    }

    /// Takes a job out of the queue, if it is there.
    pub fn withdraw(&mut self, id: NameId) {
        let rank = self.records[&id].rank;
        self.set_aside.retain(|&(other, _)| other != rank);
        self.blocked &= self.queue.remove(&rank).is_none();
    }

    /// The VMs of a job that have not ended.
    pub fn members(&self, id: NameId) -> Vec<VmId> {
        let all = self.records.get(&id).into_iter().flat_map(|job| &job.members);
        all.copied().filter(|vm| self.owners.get(vm) == Some(&id)).collect()
    }
}

/// It reads no more of `seats` than it must.
fn reaches(count: usize, mut seats: impl Iterator<Item = u32>) -> bool {
    let mut total = 0;
    seats.any(|seats| {
        total += seats as usize;
        total >= count
    })
}

impl Manager {
    /// Queues a job, whose VMs start together or not at all. Safe to repeat.
    pub fn submit(&mut self, now: Time, members: Vec<Member>) -> Result<(), PlaceError> {
        self.cluster.now = now;
        let first = &members.first().ok_or(PlaceError::Unlike)?.0;
        let job = first
            .job()
            .filter(|job| job.size as usize == members.len())
            .ok_or(PlaceError::Unlike)?
            .clone();
        let is_alike = |vm: &Vm| {
            (vm.cores, vm.cpu, vm.memory, &vm.label)
                == (first.cores, first.cpu, first.memory, &first.label)
        };
        let ids: Vec<VmId> = members.iter().map(|(vm, _)| vm.id).collect();
        let named: FxHashSet<VmId> = ids.iter().copied().collect();
        if !members.iter().all(|(vm, _)| is_alike(vm)) || named.len() < ids.len() {
            return Err(PlaceError::Unlike);
        }
        let mut is_repeat = false;
        for (vm, _) in &members {
            if self.is_known(vm)? {
                if self.vms[&vm.id].vm.job() != Some(&job) {
                    return Err(PlaceError::NameTaken(vm.name.clone()));
                }
                is_repeat = true;
            }
        }
        let id = job.name.id();
        if let Some(other) =
            self.vms.get(&VmId::from(id)).filter(|other| !named.contains(&other.vm.id))
        {
            return Err(PlaceError::NameTaken(other.vm.name.clone()));
        }
        match self.jobs.records.get(&id) {
            Some(_) if !is_repeat || !self.jobs.members(id).iter().all(|vm| named.contains(vm)) => {
                return Err(PlaceError::JobTaken(job.name));
            }
            _ if is_repeat => return Ok(()),
            _ => {}
        }
        if let Some(claim) = claim(first, members.len()) {
            self.farms.submit(now, id, &claim)?;
            self.record(Record::Ticket(id));
        }
        for (vm, definition) in members {
            self.record(Record::Accepted { vm: vm.clone() });
            self.vms.insert(vm.id, VmRecord { definition, ..VmRecord::new(vm, None) });
        }
        let first = ids[0];
        self.jobs.insert(id, ids, JobStage::Unslotted);
        self.allot_slots();
        if self.jobs.records[&id].stage == JobStage::Unslotted {
            self.queue_job(id);
        }
        self.advance();
        if self.jobs.records[&id].stage == JobStage::Queued && self.vms[&first].refusal.is_none() {
            self.note_job_refusal(id, Refusal::Queue);
        }
        Ok(())
    }

    /// The VMs of the job with this name that have not ended.
    pub fn job_members(&self, job: NameId) -> Vec<VmId> {
        self.jobs.members(job)
    }

    /// Stops every VM of a job, at its owner's wish.
    pub fn remove_job(&mut self, now: Time, job: NameId) -> Result<(), OrderError> {
        self.cluster.now = now;
        let members = self.jobs.members(job);
        if self.only_observes(&self.vms[members.first().ok_or(OrderError::NoSuchVm)?].vm) {
            return Err(OrderError::Observing);
        }
        self.stop_all(&members);
        self.advance();
        Ok(())
    }

    /// The members of this VM's job, unless it has none or that has started.
    pub(super) fn unstarted_job(&self, vm: &Vm) -> Option<Vec<VmId>> {
        let id = *self.jobs.owners.get(&vm.id)?;
        (self.jobs.records[&id].stage != JobStage::Started).then(|| self.jobs.members(id))
    }

    /// A VM has ended, or has been found running before its job started.
    pub(super) fn leave_job(&mut self, vm: &Vm) {
        let Some(id) = self.jobs.owners.swap_remove(&vm.id) else { return };
        let job = &mut self.jobs.records[&id];
        job.left -= 1;
        if job.left == 0 {
            self.jobs.withdraw(id);
            self.jobs.records.swap_remove(&id);
            if self.farms.finish(self.cluster.now, id) {
                self.record(Record::Ticket(id));
                self.record(Record::Books);
            }
        }
    }

    pub(super) fn open_jobs(&mut self) {
        while !self.jobs.placing
            && !self.jobs.blocked
            && let Some((_, id)) = self.jobs.queue.pop_first()
        {
            (self.jobs.placing, self.jobs.records[&id].stage) = (true, JobStage::Placing);
            self.open_job(id);
        }
    }

    fn open_job(&mut self, id: NameId) {
        let guest = |vm: &VmId| Guest::new(self.vms[vm].vm.clone());
        let mut guests: Vec<Guest> = self.jobs.members(id).iter().map(guest).collect();
        let offer = Offer::new(guests[0].clone(), Purpose::Arrival);
        if guests.len() > 1 {
            if !self.has_free_seats(&offer.guest.vm, guests.len()) {
                return self.end_job_round(id, &[], false);
            }
            if let Some(hosts) = self.policy.place_gang(&self.cluster, &offer, guests.len()) {
                let count = guests.len();
                let hold =
                    |(guest, host)| self.hold(&Offer::new(guest, Purpose::Arrival), None, host);
                let held: Vec<OpId> = guests.into_iter().zip(hosts).map_while(hold).collect();
                return self.end_job_round(id, &held, held.len() == count);
            }
        }
        guests.reverse();
        guests.pop();
        self.invite(Round::new(None, offer, guests, Vec::new()));
    }

    fn has_free_seats(&self, vm: &Vm, count: usize) -> bool {
        reaches(
            count,
            self.cluster.with_seats_by_kind(vm).flatten().map(|host| host.free_seats(vm)),
        )
    }

    pub(super) fn end_job_round(&mut self, id: NameId, held: &[OpId], placed: bool) {
        self.jobs.placing = false;
        // Its owner may have withdrawn it meanwhile.
        let job = self.jobs.records.get(&id).filter(|job| job.stage == JobStage::Placing);
        let Some(&JobRecord { rank, left, .. }) = job else {
            return self.commit_or_withdraw(held, false);
        };
        let whole = placed && held.len() == left && self.permit(held, false);
        let first = self.vms[&self.jobs.members(id)[0]].vm.clone();
        let job = &mut self.jobs.records[&id];
        (job.stage, job.pending) = match whole {
            true if first.is_in_gang() => (JobStage::Mustering, left),
            true => (JobStage::Started, 0),
            false => (JobStage::Queued, 0),
        };
        self.commit_or_withdraw(held, whole);
        if whole {
            return self.announce_while_mustering(id, held);
        }
        // Unused hosts have the most seats, and tend to come last.
        let hosts = self.cluster.hosts().iter().rev();
        if reaches(left, hosts.map(|host| host.eventual_seats(&first))) {
            self.jobs.queue.insert(rank, id);
            self.jobs.blocked = true;
        } else {
            self.jobs.set_aside.push((rank, id));
        }
        let fits_in_part = left > 1 && self.has_free_seats(&first, 1);
        self.note_job_refusal(
            id,
            if fits_in_part { Refusal::Gang } else { self.cluster.nearest_miss(&first) },
        );
    }

    pub(super) fn note_job_refusal(&mut self, id: NameId, reason: Refusal) {
        self.jobs.members(id).into_iter().for_each(|vm| self.note_refusal(vm, reason));
    }
}
