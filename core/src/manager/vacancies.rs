//! Which hosts may have room for a VM. Each index is built when first asked for, since many
//! clusters never need it and every report changes it.

use std::cell::OnceCell;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::{Cluster, Host, Table};
use crate::room::{self, Room, Rooms};
use crate::{HostId, Mhz, Refusal, SiteId, Vm};

pub(super) type HostSet = IndexSet<HostId, FxBuildHasher>;

#[derive(Debug, Default)]
pub(super) struct Vacancies {
    /// By position among the awake hosts.
    awake: OnceCell<Rooms>,
    /// The hosts of each kind at each site, whatever their state.
    by_kind: OnceCell<Table<(SiteId, u32), (HostSet, Rooms)>>,
}

impl Vacancies {
    pub fn are_kept(&self) -> bool {
        self.awake.get().is_some() || self.by_kind.get().is_some()
    }

    pub fn refresh(&mut self, host: &Host, awake: &HostSet) {
        if let Some(rooms) = self.awake.get_mut()
            && let Some(position) = awake.get_index_of(&host.id)
        {
            rooms.set(position, host.room());
        }
        if let Some(by_kind) = self.by_kind.get_mut() {
            file(by_kind, host);
        }
    }

    /// `awake` has lost a host, whose position `moved` has taken.
    pub fn shrink(&mut self, moved: Option<&Host>, awake: &HostSet) {
        self.awake.get_mut().into_iter().for_each(|rooms| rooms.set(awake.len(), Room::NONE));
        moved.into_iter().for_each(|host| self.refresh(host, awake));
    }
}

fn file(by_kind: &mut Table<(SiteId, u32), (HostSet, Rooms)>, host: &Host) {
    let (hosts, rooms) = by_kind.entry((host.site, host.kind)).or_default();
    rooms.set(hosts.insert_full(host.id).0, host.room());
}

impl Cluster {
    /// [`Cluster::awake`], less many hosts that [`Host::fit`] would refuse this VM or that have
    /// less than `cpu` to spare.
    pub fn awake_with_room(
        &self,
        vm: &Vm,
        cpu: Option<Mhz>,
    ) -> impl Iterator<Item = &Host> + use<'_> {
        let rooms = self.vacancies.awake.get_or_init(|| self.awake().map(Host::room).collect());
        let found =
            || rooms.covering(Room::needed(vm, cpu)).map(|position| self.awake_at(position));
        let takes = |host: &&Host| match cpu {
            None => host.fit(vm).is_ok(),
            Some(cpu) => cpu <= vm.cpu && host.free_seats(vm) > 0,
        };
        debug_assert!(self.are_all_among(self.awake().filter(takes), found));
        found()
    }

    /// For each kind of host at each site, those that may have [`Host::free_seats`] for this VM.
    pub fn with_seats_by_kind(
        &self,
        vm: &Vm,
    ) -> impl Iterator<Item = impl Iterator<Item = &Host> + use<'_>> + use<'_> {
        let found = || self.by_kind(Room::needed(vm, Some(vm.cpu)));
        let seated = self.hosts().iter().filter(|host| host.free_seats(vm) > 0);
        debug_assert!(self.are_all_among(seated, || found().flatten()));
        found()
    }

    fn are_all_among<'a, I: Iterator<Item = &'a Host>>(
        &self,
        mut hosts: impl Iterator<Item = &'a Host>,
        found: impl Fn() -> I,
    ) -> bool {
        self.hosts().len() > room::CHECKED_MAX
            || hosts.all(|host| found().any(|other| other.id == host.id))
    }

    fn by_kind(&self, needed: Room) -> impl Iterator<Item = impl Iterator<Item = &Host>> {
        let by_kind = self.vacancies.by_kind.get_or_init(|| {
            let mut by_kind = Table::default();
            self.hosts().iter().for_each(|host| file(&mut by_kind, host));
            by_kind
        });
        by_kind.values().map(move |(hosts, rooms)| {
            rooms.covering(needed).map(|position| self.host(hosts[position]))
        })
    }

    /// True only if no host would pass [`Host::fit`].
    pub fn is_full_for(&self, vm: &Vm) -> bool {
        self.sleeping().len() + self.booting().len() == 0
            && self.awake_with_room(vm, None).next().is_none()
    }

    /// The refusal of the host that came closest to taking this VM.
    pub(super) fn nearest_miss(&self, vm: &Vm) -> Refusal {
        let nearest = |hosts: &mut dyn Iterator<Item = &Host>, best: Refusal| {
            let verdicts = hosts.map(|host| host.fit(vm).err().unwrap_or(Refusal::Load));
            verdicts.take_while_inclusive(|&verdict| verdict < best).max()
        };
        // Only a host with the RAM can get further than the rule on RAM.
        nearest(&mut self.by_kind(Room::memory(vm)).flatten(), Refusal::Load)
            .filter(|&verdict| verdict > Refusal::Memory)
            .or_else(|| nearest(&mut self.hosts().iter(), Refusal::Memory))
            .unwrap_or(Refusal::NoHost)
    }
}
