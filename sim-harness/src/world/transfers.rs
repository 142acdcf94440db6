use std::collections::BTreeSet;
use std::hash::Hash;
use std::time::Duration;

use ebb_core::{Mbps, Mib, Time, VmId};
use rustc_hash::FxHashMap;

/// Migrations may use this share of a host's link.
const LINK_SHARE: f64 = 0.5;

#[derive(Clone, Debug)]
pub struct Transfer<H> {
    pub from: H,
    pub to: H,
    megabits_left: f64,
    rate: Mbps,
    since: Time,
    ends_at: Time,
}

/// RAM on its way between hosts of type `H`. The migrations into and out of a host share half of
/// its link equally, and each runs at the lesser of its two shares.
#[derive(Debug)]
pub struct Transfers<H> {
    active: FxHashMap<VmId, Transfer<H>>,
    links: FxHashMap<H, (Mbps, Vec<VmId>)>,
    by_end: BTreeSet<(Time, VmId)>,
}

impl<H> Default for Transfers<H> {
    fn default() -> Self {
        Self { active: FxHashMap::default(), links: FxHashMap::default(), by_end: BTreeSet::new() }
    }
}

impl<H: Clone + Eq + Hash> Transfers<H> {
    pub fn begin(&mut self, now: Time, vm: VmId, memory: Mib, from: (H, Mbps), to: (H, Mbps)) {
        for (host, link) in [&from, &to] {
            self.links.entry(host.clone()).or_insert((*link, Vec::new())).1.push(vm);
        }
        let transfer = Transfer {
            from: from.0,
            to: to.0,
            megabits_left: memory.megabits(),
            rate: Mbps(0.0),
            since: now,
            ends_at: now,
        };
        self.active.insert(vm, transfer.clone());
        self.reshare(now, &transfer);
    }

    /// The transfer that will end first, if nothing changes.
    pub fn next_end(&self) -> Option<(Time, VmId)> {
        self.by_end.first().copied()
    }

    /// The same, among the transfers that leave one host.
    pub fn next_end_from(&self, host: &H) -> Option<(Time, VmId)> {
        let on_link = self.links.get(host)?.1.iter().map(|vm| (&self.active[vm], *vm));
        on_link
            .filter(|(transfer, _)| transfer.from == *host)
            .map(|(transfer, vm)| (transfer.ends_at, vm))
            .min()
    }

    /// Ends or aborts a transfer.
    pub fn remove(&mut self, now: Time, vm: VmId) -> Option<Transfer<H>> {
        let transfer = self.active.remove(&vm)?;
        self.by_end.remove(&(transfer.ends_at, vm));
        for host in [&transfer.from, &transfer.to] {
            self.links.get_mut(host)?.1.retain(|&other| other != vm);
        }
        self.reshare(now, &transfer);
        Some(transfer)
    }

    fn reshare(&mut self, now: Time, changed: &Transfer<H>) {
        let share = |host: &H| self.links[host].0 * (LINK_SHARE / self.links[host].1.len() as f64);
        for &vm in self.links[&changed.from].1.iter().chain(&self.links[&changed.to].1) {
            let transfer = self.active.get_mut(&vm).expect("links list only active transfers");
            let rate = share(&transfer.from).min(share(&transfer.to));
            if rate == transfer.rate {
                continue;
            }
            self.by_end.remove(&(transfer.ends_at, vm));
            transfer.megabits_left -= transfer.rate.0 * now.since(transfer.since).as_secs_f64();
            (transfer.rate, transfer.since) = (rate, now);
            transfer.ends_at = now
                + Duration::from_millis((transfer.megabits_left / rate.0 * 1000.0).round() as u64);
            self.by_end.insert((transfer.ends_at, vm));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_share_half_of_a_link_and_speed_up_when_one_ends() {
        let (link, gigabit) = (Mbps(1000.0), Mib(1000.0 / Mib(1.0).megabits()));
        let mut transfers = Transfers::default();
        transfers.begin(Time::ZERO, VmId(1), gigabit, ('a', link), ('b', link));
        assert_eq!(transfers.next_end(), Some((Time(2000), VmId(1))));
        transfers.begin(Time(1000), VmId(2), gigabit, ('c', link), ('a', link));
        assert_eq!(transfers.next_end(), Some((Time(3000), VmId(1))));
        transfers.remove(Time(3000), VmId(1));
        assert_eq!(transfers.next_end(), Some((Time(4000), VmId(2))));
    }
}
