//! Rebuilds a manager from its store. Each host's own word replaces this when it connects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::Table;
use super::jobs::JobStage;
use super::moves::{Move, Stage};
use super::tenants::claim;
use super::vms::VmRecord;
use super::{Host, HostState, Manager};
use crate::message::Purpose;
use crate::tenancy::{Books, Progress};
use crate::{Guest, HostId, HostSpec, Marks, NameId, Refusal, Time, Vm, VmId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub paused: bool,
    pub pins: BTreeSet<VmId>,
    pub hosts: Vec<StoredHost>,
    /// In the order in which they were accepted.
    pub vms: Vec<StoredVm>,
    /// When each recent migration began, oldest first.
    pub migrations: Vec<Time>,
    pub books: Option<Books>,
    /// Of the jobs that have a tenant.
    pub tickets: BTreeMap<NameId, Progress>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredHost {
    pub spec: Arc<HostSpec>,
    pub marks: Marks,
    /// Ebb told it to sleep, and has not heard from it since. Any other host that is off is dead.
    pub told_to_sleep: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredVm {
    pub vm: Arc<Vm>,
    pub definition: Option<Arc<str>>,
    /// Where it runs or, unless `running`, where it was about to start.
    pub host: Option<Arc<str>>,
    pub running: bool,
    pub stopping: bool,
    pub recalled: bool,
}

impl Manager {
    pub fn stored_host(&self, id: HostId) -> StoredHost {
        let Host { spec, marks, state, .. } = self.cluster.host(id);
        StoredHost {
            spec: spec.clone(),
            marks: *marks,
            told_to_sleep: !matches!(state, HostState::Awake | HostState::Unreachable),
        }
    }

    pub fn stored_vm(&self, vm: VmId) -> Option<StoredVm> {
        let VmRecord { vm, definition, host, op, stopping, recalled, .. } = self.vms.get(&vm)?;
        // A gang's places count only once it has been told to start.
        let step =
            op.map(|op| &self.moves[&op]).filter(|step| step.has_begun() || !vm.is_in_gang());
        let running = host.is_some() || step.is_some_and(|step| step.source.is_some());
        let host = host
            .or(step.map(|step| step.target))
            .map(|host| self.cluster.host(host).spec.name.clone());
        Some(StoredVm {
            vm: vm.clone(),
            definition: definition.clone(),
            host,
            running,
            stopping: *stopping,
            recalled: *recalled,
        })
    }

    /// All that a store would hold now.
    pub fn stored(&self) -> Stored {
        Stored {
            paused: self.paused,
            pins: self.pins.clone(),
            hosts: self.cluster.hosts().iter().map(|host| self.stored_host(host.id)).collect(),
            vms: self
                .vms
                .keys()
                .sorted_by_key(|vm| {
                    self.jobs.owners.get(*vm).map(|job| self.jobs.records[job].rank)
                })
                .filter_map(|&vm| self.stored_vm(vm))
                .collect(),
            migrations: self.granted.iter().copied().collect(),
            books: self.farms.has_tenants().then(|| self.farms.books().clone()),
            tickets: self
                .jobs
                .records
                .keys()
                .filter_map(|&job| Some((job, self.farms.progress(job)?)))
                .collect(),
        }
    }

    /// Call this before anything else. A host that was told to sleep comes back as powering off,
    /// for a power driver to confirm.
    pub fn restore(&mut self, now: Time, stored: Stored) {
        (self.paused, self.pins) = (stored.paused, stored.pins);
        stored.migrations.into_iter().for_each(|time| self.count_towards_daily_cap(time));
        for StoredHost { spec, marks, told_to_sleep } in stored.hosts {
            let id = self.register(now, spec);
            self.cluster.update(id, |host| host.marks = marks);
            self.cluster.set_state(
                id,
                if told_to_sleep { HostState::PoweringOff } else { HostState::Unreachable },
            );
        }
        let mut jobs: Table<NameId, Vec<(VmId, bool)>> = Table::default();
        for StoredVm { vm, definition, host, running, stopping, recalled } in stored.vms {
            let (guest, host) = (Guest::new(vm.clone()), host.and_then(|name| self.find(&name)));
            self.vms.insert(vm.id, VmRecord { definition, stopping, ..VmRecord::new(vm, None) });
            let (id, job) = (guest.id(), guest.vm.job().map(|job| job.name.id()));
            match host {
                Some(host) if running => self.adopt(host, guest),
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
