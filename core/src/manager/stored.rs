//! What must outlive a manager, and how each of its records changes that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::vms::VmRecord;
use super::{Host, HostState, Manager, Record, Table};
use crate::tenancy::{Books, Progress};
use crate::{HostId, HostSpec, Marks, NameId, OpId, Time, Vm, VmId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub paused: bool,
    pub pins: BTreeSet<VmId>,
    pub hosts: Table<Arc<str>, StoredHost>,
    /// In the order in which they were accepted.
    pub vms: Table<VmId, StoredVm>,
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
    /// Where it runs or is leaving from or, unless `running`, where it was about to start.
    pub host: Option<Arc<str>>,
    pub running: bool,
    /// Its destination, from the order to migrate until the verdict.
    pub migration: Option<(Arc<str>, OpId)>,
    pub stopping: bool,
    pub recalled: bool,
    pub has_run: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Host(StoredHost),
    HostGone(Arc<str>),
    Vm(StoredVm),
    VmGone(VmId),
    Pin(VmId, bool),
    Paused(bool),
    Migration(Time),
    Ticket(NameId, Option<Progress>),
    Books(Books),
}

impl Stored {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Host(host) => _ = self.hosts.insert(host.spec.name.clone(), host),
            Change::HostGone(name) => _ = self.hosts.shift_remove(&name),
            Change::Vm(vm) => _ = self.vms.insert(vm.vm.id, vm),
            Change::VmGone(vm) => _ = self.vms.shift_remove(&vm),
            Change::Pin(vm, true) => _ = self.pins.insert(vm),
            Change::Pin(vm, false) => _ = self.pins.remove(&vm),
            Change::Paused(paused) => self.paused = paused,
            Change::Migration(time) => self.migrations.push(time),
            Change::Ticket(job, Some(progress)) => _ = self.tickets.insert(job, progress),
            Change::Ticket(job, None) => _ = self.tickets.remove(&job),
            Change::Books(books) => self.books = Some(books),
        }
    }
}

impl Record {
    /// The VM that it is about, if any, and its hosts.
    pub fn subjects(&self) -> (Option<&Arc<Vm>>, [Option<HostId>; 2]) {
        use Record::*;
        match self {
            Migrating { vm, from, to, .. } => (Some(vm), [Some(*from), Some(*to)]),
            Reserved { vm, host }
            | Starting { vm, host }
            | Running { vm, host }
            | Found { vm, host }
            | Duplicate { vm, host }
            | Trouble { vm, host, .. }
            | Migrated { vm, to: host }
            | MigrationFailed { vm, to: host } => (Some(vm), [Some(*host), None]),
            Accepted { vm }
            | Recalled { vm, .. }
            | Waiting { vm, .. }
            | Stopping { vm }
            | Stopped { vm } => (Some(vm), [None; 2]),
            Joined(host) | Lost(host) | Stale(host) | Marked(host) | Sleeping(host)
            | Forgotten(host) | Asleep(host) | Waking(host) | WakeFailed(host) => {
                (None, [Some(*host), None])
            }
            Recommended(recommendation) => (None, [Some(recommendation.host), None]),
            Ticket(_) | Books | Paused(_) | Pinned { .. } | BeyondFleet(_) => (None, [None; 2]),
        }
    }
}

impl Manager {
    /// What a store must write before any effect that follows this record is carried out.
    pub fn changes(&self, record: &Record) -> impl Iterator<Item = Change> + use<> {
        let change = match (record, record.subjects()) {
            (Record::Paused(paused), _) => Some(Change::Paused(*paused)),
            (Record::Pinned { vm, pinned }, _) => Some(Change::Pin(*vm, *pinned)),
            (Record::Ticket(job), _) => Some(Change::Ticket(*job, self.farms.progress(*job))),
            (Record::Books, _) => Some(Change::Books(self.farms.books().clone())),
            (_, (Some(vm), _)) => {
                Some(self.stored_vm(vm.id).map_or(Change::VmGone(vm.id), Change::Vm))
            }
            (_, (None, [host, _])) => host.map(|host| match self.cluster.host(host) {
                Host { is_forgotten: true, spec, .. } => Change::HostGone(spec.name.clone()),
                _ => Change::Host(self.stored_host(host)),
            }),
        };
        change.into_iter().chain(
            matches!(record, Record::Migrating { .. })
                .then_some(Change::Migration(self.cluster.now)),
        )
    }

    fn stored_host(&self, id: HostId) -> StoredHost {
        let Host { spec, marks, state, .. } = self.cluster.host(id);
        StoredHost {
            spec: spec.clone(),
            marks: *marks,
            told_to_sleep: !matches!(state, HostState::Awake | HostState::Unreachable),
        }
    }

    fn stored_vm(&self, vm: VmId) -> Option<StoredVm> {
        let VmRecord { vm, definition, host, op, stopping, recalled, has_run, .. } =
            self.vms.get(&vm)?;
        let name = |host: HostId| self.cluster.host(host).spec.name.clone();
        // A place counts only once its host has been told to start the VM, or to send it.
        let step = op.map(|op| (op, &self.moves[&op])).filter(|(_, step)| step.has_begun());
        let source = step.and_then(|(_, step)| step.source).or(*host);
        Some(StoredVm {
            vm: vm.clone(),
            definition: definition.clone(),
            host: source.or(step.map(|(_, step)| step.target)).map(name),
            running: source.is_some(),
            migration: step
                .filter(|(_, step)| step.source.is_some())
                .map(|(op, step)| (name(step.target), op)),
            stopping: *stopping,
            recalled: *recalled,
            has_run: *has_run,
        })
    }

    /// All that a store would hold now.
    pub fn stored(&self) -> Stored {
        let rank = |vm: &&VmId| self.jobs.owners.get(*vm).map(|job| self.jobs.records[job].rank);
        Stored {
            paused: self.paused,
            pins: self.pins.clone(),
            hosts: self
                .cluster
                .members()
                .map(|host| (host.spec.name.clone(), self.stored_host(host.id)))
                .collect(),
            vms: self
                .vms
                .keys()
                .sorted_by_key(rank)
                .filter_map(|&vm| Some((vm, self.stored_vm(vm)?)))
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
}
