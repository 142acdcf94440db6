//! A batch of requests on a set of hosts, and its cost, kept up by difference.

use crate::{Mhz, Mib};

/// Sums of sizes taken in different orders can differ by rounding.
const SLACK: f64 = 1e-6;

#[derive(Clone, Debug)]
pub struct Request {
    pub cpu: Mhz,
    pub memory: Mib,
    pub hours: f64,
    /// For each host, whether it may go there. Empty allows all.
    pub allowed: Vec<bool>,
}

#[derive(Clone, Copy, Debug)]
pub struct Bin {
    pub free_cpu: Mhz,
    pub free_memory: Mib,
    pub memory: Mib,
    /// The speed of a core.
    pub core: Mhz,
    /// The energy, cost and CO2 of one MHz for an hour.
    pub rates: [f64; 3],
}

/// What each of energy, cost, CO2 and slowness counts for.
pub type Weights = [f64; 4];

/// A host for each request, and what that comes to.
#[derive(Clone, Debug, PartialEq)]
pub struct Solution {
    pub hosts: Vec<Option<usize>>,
    pub placed: usize,
    /// Energy, cost, CO2 and slowness: the mean over VMs of (3 GHz / speed)(1 + share of RAM used).
    pub totals: [f64; 4],
}

impl Solution {
    pub fn score(&self, weights: &Weights) -> f64 {
        self.totals.iter().zip(weights).map(|(total, weight)| total * weight).sum()
    }
}

#[derive(Clone, Copy)]
struct Room {
    cpu: f64,
    memory: f64,
    vms: f64,
}

/// The hosts as one set of weights sees them.
pub(super) struct Prices<'a> {
    pub requests: &'a [Request],
    pub bins: &'a [Bin],
    /// Of one MHz for an hour, on each host.
    pub rates: Vec<f64>,
    /// Of one VM's slowness.
    slowness: f64,
    /// Hosts, cheapest first.
    pub order: Vec<usize>,
}

impl<'a> Prices<'a> {
    pub fn new(requests: &'a [Request], bins: &'a [Bin], weights: &Weights) -> Self {
        let rates: Vec<f64> = bins
            .iter()
            .map(|bin| bin.rates.iter().zip(weights).map(|(rate, weight)| rate * weight).sum())
            .collect();
        let mut order: Vec<usize> = (0..bins.len()).collect();
        order.sort_by(|&a, &b| rates[a].total_cmp(&rates[b]));
        Self { requests, bins, rates, slowness: weights[3] / requests.len().max(1) as f64, order }
    }
}

fn work(request: &Request) -> f64 {
    request.cpu.0 * request.hours
}

fn slowness(bin: &Bin, room: &Room) -> f64 {
    room.vms * (3000.0 / bin.core.0) * (2.0 - room.memory / bin.memory.0)
}

pub(super) struct Layout<'a> {
    pub prices: &'a Prices<'a>,
    pub hosts: Vec<Option<usize>>,
    rooms: Vec<Room>,
    pub placed: usize,
    pub cost: f64,
}

impl<'a> Layout<'a> {
    pub fn new(prices: &'a Prices<'a>) -> Self {
        let rooms = prices
            .bins
            .iter()
            .map(|bin| Room { cpu: bin.free_cpu.0, memory: bin.free_memory.0, vms: 0.0 })
            .collect();
        Self { prices, hosts: vec![None; prices.requests.len()], rooms, placed: 0, cost: 0.0 }
    }

    #[inline]
    pub fn fits(&self, vm: usize, host: usize) -> bool {
        let (request, room) = (&self.prices.requests[vm], &self.rooms[host]);
        request.cpu.0 <= room.cpu + SLACK
            && request.memory.0 <= room.memory + SLACK
            && request.allowed.get(host) != Some(&false)
    }

    /// Whether a VM would fit on a host once `other` had left it.
    #[inline]
    pub fn fits_in_place_of(&self, vm: usize, other: usize, host: usize) -> bool {
        let (request, other, room) =
            (&self.prices.requests[vm], &self.prices.requests[other], &self.rooms[host]);
        (request.cpu - other.cpu).0 <= room.cpu + SLACK
            && (request.memory - other.memory).0 <= room.memory + SLACK
            && request.allowed.get(host) != Some(&false)
    }

    /// What adding (`sign` 1) or removing (-1) a VM does to a host, and to the cost.
    #[inline]
    fn change(&self, vm: usize, host: usize, sign: f64) -> (Room, f64) {
        let (request, before) = (&self.prices.requests[vm], self.rooms[host]);
        let after = Room {
            cpu: before.cpu - sign * request.cpu.0,
            memory: before.memory - sign * request.memory.0,
            vms: before.vms + sign,
        };
        let mut cost = sign * work(request) * self.prices.rates[host];
        if self.prices.slowness > 0.0 {
            let bin = &self.prices.bins[host];
            cost += self.prices.slowness * (slowness(bin, &after) - slowness(bin, &before));
        }
        (after, cost)
    }

    /// Gives the VM's old host.
    #[inline]
    pub fn set(&mut self, vm: usize, host: Option<usize>) -> Option<usize> {
        let old = std::mem::replace(&mut self.hosts[vm], host);
        for (host, sign) in [(old, -1.0), (host, 1.0)] {
            if let Some(host) = host {
                let (room, cost) = self.change(vm, host, sign);
                (self.rooms[host], self.cost) = (room, self.cost + cost);
                self.placed = self.placed.strict_add_signed(sign as isize);
            }
        }
        old
    }

    /// For a VM that has no host.
    pub fn cheapest(&self, vm: usize) -> Option<usize> {
        let (work, mut best) = (work(&self.prices.requests[vm]), None::<(f64, usize)>);
        for &host in &self.prices.order {
            // Slowness only adds to this, and later hosts have higher rates.
            if best.is_some_and(|(least, _)| least <= work * self.prices.rates[host]) {
                break;
            }
            if self.fits(vm, host) {
                let cost = self.change(vm, host, 1.0).1;
                best = best.filter(|&(least, _)| least <= cost).or(Some((cost, host)));
            }
        }
        best.map(|(_, host)| host)
    }

    /// False only if exchanging the hosts of these two cannot lower the cost.
    #[inline]
    pub fn may_gain_by_swap(&self, [one, other]: [usize; 2], [here, there]: [usize; 2]) -> bool {
        let Prices { requests, rates, slowness, .. } = self.prices;
        *slowness > 0.0
            || (work(&requests[one]) - work(&requests[other])) * (rates[here] - rates[there]) > 0.0
    }

    pub fn solution(&self) -> Solution {
        let mut totals = [0.0; 4];
        for (request, &host) in self
            .prices
            .requests
            .iter()
            .zip(&self.hosts)
            .filter_map(|(request, host)| Some((request, host.as_ref()?)))
        {
            let (bin, room) = (&self.prices.bins[host], &self.rooms[host]);
            totals
                .iter_mut()
                .zip(bin.rates)
                .for_each(|(total, rate)| *total += work(request) * rate);
            totals[3] += slowness(bin, room) / room.vms / self.placed as f64;
        }
        Solution { hosts: self.hosts.clone(), placed: self.placed, totals }
    }
}
