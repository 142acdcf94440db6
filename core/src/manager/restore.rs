//! Rebuilds a manager from its store. Each host's own word replaces this when it connects.

use super::jobs::JobStage;
use super::moves::{Move, Stage};
use super::tenants::claim;
use super::vms::VmRecord;
use super::{HostState, Manager, Stored, StoredHost, StoredVm, Table};
use crate::message::Purpose;
use crate::tenancy::Progress;
use crate::{Guest, NameId, Refusal, Role, Time, VmId};

/// Agents dial a new manager within this many reply timeouts.
const REJOIN_TIMEOUTS: u32 = 3;

impl Manager {
    /// Call this before anything else. A host that was told to sleep comes back as powering off,
    /// for a power driver to confirm.
    pub fn restore(&mut self, now: Time, stored: Stored) {
        self.rejoin_by = now + self.config.reply_timeout * REJOIN_TIMEOUTS;
        (self.paused, self.pins) = (stored.paused, stored.pins);
        stored.migrations.into_iter().for_each(|time| self.count_towards_daily_cap(time));
        for StoredHost { spec, marks, told_to_sleep } in stored.hosts.into_values() {
            let id = self.register(now, spec);
            self.cluster.update(id, |host| host.marks = marks);
            self.cluster.set_state(
                id,
                if told_to_sleep { HostState::PoweringOff } else { HostState::Unreachable },
            );
        }
        let mut jobs: Table<NameId, Vec<(VmId, bool)>> = Table::default();
        for StoredVm { vm, definition, host, running, stopping, recalled, has_run, migration } in
            stored.vms.into_values()
        {
            let (guest, host) = (Guest::new(vm.clone()), host.and_then(|name| self.find(&name)));
            self.vms.insert(
                vm.id,
                VmRecord { definition, stopping, has_run, ..VmRecord::new(vm, None) },
            );
            let (id, job) = (guest.id(), guest.vm.job().map(|job| job.name.id()));
            match host {
                Some(host) if running => {
                    self.adopt(host, guest.clone());
                    if let Some((target, op)) =
                        migration.and_then(|(target, op)| Some((self.find(&target)?, op)))
                    {
                        self.cluster.update(host, |host| {
                            host.roster.change_role(id, Role::Resident, Role::Leaving)
                        });
                        self.book(
                            op,
                            Move {
                                guest,
                                source: Some(host),
                                target,
                                purpose: Purpose::Consolidation,
                                stage: Stage::Transferring,
                                since: now,
                            },
                        );
                    }
                }
                // It may have started there, so it can be tried nowhere else until that host says.
                Some(target) if self.cluster.host(target).state == HostState::Unreachable => {
                    let op = self.next_op();
                    self.book(
                        op,
                        Move {
                            guest,
                            source: None,
                            target,
                            purpose: Purpose::Arrival,
                            stage: Stage::Starting,
                            since: now,
                        },
                    );
                }
                _ if stopping => self.forget(guest.id()),
                _ if job.is_some() => self.note_refusal(id, Refusal::Queue),
                _ => self.wait(&guest),
            }
            self.stopping.extend(stopping.then_some(id));
            if let Some(job) = job.filter(|_| self.vms.contains_key(&id)) {
                jobs.entry(job).or_default().push((id, recalled));
            }
        }
        stored.books.into_iter().for_each(|books| self.farms.restore_books(books));
        jobs.into_iter().for_each(|(job, members)| {
            self.restore_job(now, job, &members, stored.tickets.get(&job))
        });
        // None of this is news.
        self.effects.clear();
        self.update_restraints();
    }

    /// Whether awake hosts are about to connect, so that it is too soon to wake one for want of room.
    pub(super) fn awaits_rejoins(&self) -> bool {
        self.cluster.now < self.rejoin_by && self.cluster.unreachable().len() > 0
    }

    /// Each member comes with whether it was being recalled.
    fn restore_job(
        &mut self,
        now: Time,
        job: NameId,
        members: &[(VmId, bool)],
        progress: Option<&Progress>,
    ) {
        let is_placed =
            |(vm, _): &&(VmId, bool)| self.vms[vm].host.is_some() || self.vms[vm].op.is_some();
        let placed = members.iter().filter(is_placed).count();
        let first = self.vms[&members[0].0].vm.clone();
        if let Some((claim, progress)) = claim(&first, members.len()).zip(progress) {
            // If the file no longer has its tenant, it goes on as a job with none.
            _ = self.farms.restore(now, job, &claim, progress);
        }
        self.jobs.insert(job, members.iter().map(|&(vm, _)| vm).collect(), JobStage::Started);
        if placed == 0 {
            self.queue_job(job);
        } else if placed < members.len() || members.iter().any(|&(_, recalled)| recalled) {
            self.recall(job, false);
        }
    }
}
