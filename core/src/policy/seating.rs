//! Ways to seat a gang of like VMs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::HostId;
use crate::manager::Host;

/// A host, and how many of the gang's VMs it could take.
pub(super) type Seats<'a> = (&'a Host, u32);

/// Fills each host before the next.
pub(super) fn fill<'a>(hosts: impl IntoIterator<Item = Seats<'a>>) -> impl Iterator<Item = HostId> {
    hosts.into_iter().flat_map(|(host, seats)| std::iter::repeat_n(host.id, seats as usize))
}

/// Gives each VM to the host with the least `cost`, which is told how many that host has taken.
pub(super) fn deal<'a, K: Ord>(
    hosts: impl IntoIterator<Item = Seats<'a>>,
    cost: impl Fn(&Host, u32) -> K,
) -> impl Iterator<Item = HostId> {
    let hosts: Vec<Seats> = hosts.into_iter().filter(|&(_, seats)| seats > 0).collect();
    let entry = |(index, &(host, _)): (usize, &Seats)| Reverse((cost(host, 0), host.id, index, 0));
    let mut queue: BinaryHeap<_> = hosts.iter().enumerate().map(entry).collect();
    std::iter::from_fn(move || {
        let Reverse((_, id, index, taken)) = queue.pop()?;
        let (host, seats) = hosts[index];
        queue.extend(
            (taken + 1 < seats).then(|| Reverse((cost(host, taken + 1), id, index, taken + 1))),
        );
        Some(id)
    })
}
