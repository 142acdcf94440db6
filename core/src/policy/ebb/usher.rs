//! Finds hosts for what bids cannot place: a VM that got none, and a gang.

use std::borrow::Cow;

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::costs::Appraiser;
use super::neighbours::worst_slowdown;
use super::racks;
use crate::manager::{Cluster, Host};
use crate::message::{Advice, Offer};
use crate::{HostId, Load, Resource, SiteId};

/// A relief must gain this share of a host's overhead to be worth a wake.
const WAKE_PRICE: f64 = 0.05;
/// Keeps a placement's cost from growing with the cluster.
const BOOTING_TRIED: usize = 100;

pub(super) struct Usher<'a> {
    pub cluster: &'a Cluster,
    /// For each site.
    pub advice: Cow<'a, [Advice]>,
    /// One host of each kind at each site.
    pub kinds: &'a [HostId],
    pub slowdown: f64,
    /// The objective tells sites apart.
    pub heeds_sites: bool,
}

impl<'a> Usher<'a> {
    /// What this VM's kind of work would count for on a host like this, well filled.
    fn unit_cost(&self, host: &Host, offer: &Offer) -> OrderedFloat<f64> {
        let (advice, load) = (&self.advice[host.site.index()], Load::of(&offer.guest));
        OrderedFloat(match offer.guest.vm.job() {
            Some(_) => racks::watts_a_seat(host, &offer.guest.vm) * advice.weight,
            None => Appraiser::of(host, advice, 1.0)
                .unit_cost(load.allocated_memory.0 / load.cpu.mean.max(1.0)),
        })
    }

    /// Of the sleeping hosts that `allowed` passes, the one that would do this VM's work for the least.
    fn cheapest_asleep(&self, offer: &Offer, allowed: impl Fn(&Host) -> bool) -> Option<&'a Host> {
        let fitting = || {
            self.cluster
                .sleeping()
                .filter(|host| allowed(host) && host.fit(&offer.guest.vm).is_ok())
        };
        let mut kinds = self
            .kinds
            .iter()
            .map(|&kind| self.cluster.host(kind))
            .sorted_by_cached_key(|kind| self.unit_cost(kind, offer));
        kinds
            .find_map(|kind| {
                fitting().find(|host| (host.kind, host.site) == (kind.kind, kind.site))
            })
            .or_else(|| fitting().next())
    }

    /// The site where the work counts for least, of those that have room for `count` such VMs.
    pub fn best_site(&self, offer: &Offer, count: usize) -> Option<SiteId> {
        let (vm, mut sites) =
            (&offer.guest.vm, vec![(0, OrderedFloat(f64::MAX)); self.advice.len()]);
        for hosts in self.cluster.with_seats_by_kind(vm) {
            let seated = hosts.map(|host| (host, host.free_seats(vm) as usize));
            for (index, (host, here)) in seated.filter(|&(_, here)| here > 0).enumerate() {
                let (seats, cost) = &mut sites[host.site.index()];
                if index == 0 {
                    *cost = self.unit_cost(host, offer).min(*cost);
                }
                *seats += here;
                if *seats >= count {
                    break;
                }
            }
        }
        self.cluster
            .sites()
            .filter(|site| sites[site.index()].0 >= count)
            .min_by_key(|site| sites[site.index()].1)
    }

    pub fn place(&self, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        if source.is_none() && offer.guest.vm.job().is_some() {
            return self.seat(offer, 1).pop();
        }
        let site =
            (source.is_none() && self.heeds_sites).then(|| self.best_site(offer, 1)).flatten();
        let (cluster, vm) = (self.cluster, &offer.guest.vm);
        let allowed =
            |host: &Host| host.is_in_reach_of(source) && site.is_none_or(|site| site == host.site);
        let is_worth_it = |host: &&Host| {
            let advice = &self.advice[host.site.index()];
            let (appraiser, load) =
                (Appraiser::of(host, advice, advice.growth), *host.roster.load());
            let (before, after) =
                (appraiser.appraise(&load), appraiser.appraise(&(load + Load::of(&offer.guest))));
            let opening =
                appraiser.overhead * if host.roster.is_empty() { WAKE_PRICE } else { 0.0 };
            let is_safe = host.roster.is_empty() || after.shortfall <= 0.0;
            allowed(host)
                && host.fit(vm).is_ok()
                && worst_slowdown(&host.roster, vm, 1) <= self.slowdown
                && is_safe
                && offer.budget.is_none_or(|budget| {
                    (after.cost() - before.cost() + opening) * advice.weight <= budget
                })
        };
        // Hosts are woken in order and fill up as they boot, so any room is on the last.
        let booting = cluster.booting().skip(cluster.booting().len().saturating_sub(BOOTING_TRIED));
        let unused = booting.chain(cluster.empty()).find(is_worth_it);
        // A new VM, or one that an operator wants moved, is better off on a full host than on none.
        let least_full = || {
            let on = offer.budget.is_none().then(|| cluster.awake_with_room(vm, None))?;
            let on =
                on.chain(cluster.booting()).filter(|host| allowed(host) && host.fit(vm).is_ok());
            on.min_by_key(|host| OrderedFloat(host.utilisation_with(&offer.guest)[Resource::Cpu]))
        };
        unused
            .or_else(|| self.cheapest_asleep(offer, allowed).filter(is_worth_it))
            .or_else(least_full)
            .map(|host| host.id)
    }

    /// A gang stays at one site if any can hold it, and spares its neighbours if it can.
    pub fn seat(&self, offer: &Offer, count: usize) -> Vec<HostId> {
        let vm = &offer.guest.vm;
        let site = (self.advice.len() > 1 && (self.heeds_sites || count > 1))
            .then(|| self.best_site(offer, count))
            .flatten();
        let allowed = |host: &Host| site.is_none_or(|site| site == host.site);
        let seats = |host: &Host| if allowed(host) { host.free_seats(vm) } else { 0 };
        let considerate = |host: &Host| {
            (1..=seats(host).min(count as u32))
                .rev()
                .find(|&count| worst_slowdown(&host.roster, vm, count) <= self.slowdown)
                .unwrap_or(0)
        };
        let cheapest = self.cheapest_asleep(offer, allowed).map(|host| host.kind);
        let hosts = racks::seat(self.cluster, vm, count, cheapest, considerate);
        if hosts.len() == count {
            hosts
        } else {
            racks::seat(self.cluster, vm, count, cheapest, seats)
        }
    }
}
