use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::Hash;

use ebb_core::{Mbps, Mib, Time, VmId};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use slab::Slab;

/// Migrations may use this share of a host's link.
const LINK_SHARE: f64 = 0.5;

#[derive(Debug)]
struct Flow {
    vm: VmId,
    /// Of its source and its destination.
    links: [usize; 2],
    megabits_left: f64,
    rate: Mbps,
    since: Time,
    ends_at: Time,
}

#[derive(Debug, Default)]
struct Link {
    /// What each of its flows may use.
    share: Mbps,
    capacity: Mbps,
    flows: Vec<usize>,
    /// Its entry in the queue. Others of this link are out of date.
    queued: Option<Time>,
}

/// RAM on its way between hosts of type `H`. The migrations into and out of a host share half of
/// its link equally, and each runs at the lesser of its two shares.
#[derive(Debug)]
pub struct Transfers<H> {
    flows: Slab<Flow>,
    by_vm: IndexMap<VmId, usize, FxBuildHasher>,
    links: IndexMap<H, Link, FxBuildHasher>,
    /// Queues links and not flows, because one change alters every flow of a link.
    queue: BinaryHeap<Reverse<(Time, usize)>>,
    next_end: Option<(Time, VmId)>,
}

impl<H> Default for Transfers<H> {
    fn default() -> Self {
        let (flows, by_vm, links, queue) = Default::default();
        Self { flows, by_vm, links, queue, next_end: None }
    }
}

impl<H: Clone + Eq + Hash> Transfers<H> {
    pub fn begin(&mut self, now: Time, vm: VmId, memory: Mib, from: (H, Mbps), to: (H, Mbps)) {
        let key = self.flows.vacant_key();
        let links = [from, to].map(|(host, capacity)| {
            let entry = self.links.entry(host);
            let index = entry.index();
            entry.or_insert_with(|| Link { capacity, ..Link::default() }).flows.push(key);
            index
        });
        self.flows.insert(Flow {
            vm,
            links,
            megabits_left: memory.megabits(),
            rate: Mbps(0.0),
            since: now,
            ends_at: now,
        });
        self.by_vm.insert(vm, key);
        self.reshare(now, links);
    }

    /// The transfer that will end first, if nothing changes.
    pub(crate) fn next_end(&self) -> Option<(Time, VmId)> {
        self.next_end
    }

    /// The same, among the transfers that leave one host.
    pub fn next_end_from(&self, host: &H) -> Option<(Time, VmId)> {
        let source = self.links.get_index_of(host)?;
        self.flows_of(source)
            .filter(|flow| flow.links[0] == source)
            .map(|flow| (flow.ends_at, flow.vm))
            .min()
    }

    /// From now on this transfer takes its share of the links, and gets no nearer its end.
    pub(crate) fn stall(&mut self, now: Time, vm: VmId) {
        let Some(flow) = self.by_vm.get(&vm).map(|&key| &mut self.flows[key]) else { return };
        (flow.megabits_left, flow.rate) = (f64::INFINITY, Mbps(0.0));
        let links = flow.links;
        self.reshare(now, links);
    }

    pub(crate) fn is_stalled(&self, vm: VmId) -> bool {
        self.by_vm.get(&vm).is_some_and(|&key| self.flows[key].megabits_left.is_infinite())
    }

    /// Ends or aborts a transfer, and gives its source and destination.
    pub fn remove(&mut self, now: Time, vm: VmId) -> Option<[H; 2]> {
        let key = self.by_vm.swap_remove(&vm)?;
        let [from, to] = self.flows.remove(key).links;
        [from, to]
            .into_iter()
            .for_each(|link| self.links[link].flows.retain(|&other| other != key));
        self.reshare(now, [from, to]);
        Some([self.links.get_index(from)?.0.clone(), self.links.get_index(to)?.0.clone()])
    }

    fn flows_of(&self, link: usize) -> impl Iterator<Item = &Flow> {
        self.links[link].flows.iter().map(|&key| &self.flows[key])
    }

    fn reshare(&mut self, now: Time, changed: [usize; 2]) {
        for index in changed {
            let link = &mut self.links[index];
            link.share = link.capacity * (LINK_SHARE / link.flows.len() as f64);
        }
        for index in changed {
            for &key in &self.links[index].flows {
                let flow = &mut self.flows[key];
                let rate = self.links[flow.links[0]].share.min(self.links[flow.links[1]].share);
                if rate != flow.rate {
                    flow.megabits_left -= flow.rate.0 * Time(now.0 - flow.since.0).as_secs();
                    (flow.rate, flow.since) = (rate, now);
                    flow.ends_at = Time(
                        now.0.saturating_add((flow.megabits_left / rate.0 * 1000.0 + 0.5) as u64),
                    );
                }
            }
            self.requeue(index);
        }
        self.next_end = self.find_next_end();
    }

    fn requeue(&mut self, link: usize) -> Option<(Time, VmId)> {
        let first = self.flows_of(link).map(|flow| (flow.ends_at, flow.vm)).min();
        let end = first.map(|(end, _)| end);
        if std::mem::replace(&mut self.links[link].queued, end) != end {
            self.queue.extend(end.map(|end| Reverse((end, link))));
        }
        first
    }

    fn find_next_end(&mut self) -> Option<(Time, VmId)> {
        loop {
            let Reverse((time, link)) = *self.queue.peek()?;
            // A change at a flow's other end may have slowed it since its link was queued.
            let first =
                (self.links[link].queued == Some(time)).then(|| self.requeue(link)).flatten();
            match first {
                Some((end, _)) if end == time => return first,
                _ => self.queue.pop(),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_always_gives_the_earliest_end() {
        use ebb_core::random::{self, RngExt};
        let (mut transfers, mut stream, mut now) =
            (Transfers::default(), random::stream(1, ""), Time::ZERO);
        for vm in 0..5000 {
            let from = stream.random_range(0..8);
            let ends = [from, (from + stream.random_range(1..8)) % 8]
                .map(|host| (host, Mbps(100.0 * f64::from(host + 1))));
            transfers.begin(now, VmId(vm), Mib(stream.random_range(1.0..50.0)), ends[0], ends[1]);
            while transfers.flows.len() > stream.random_range(5..30) {
                let (end, vm) = transfers.next_end().unwrap();
                assert_eq!(Some(end), transfers.flows.iter().map(|(_, flow)| flow.ends_at).min());
                now = end;
                transfers.remove(now, vm);
            }
        }
    }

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
