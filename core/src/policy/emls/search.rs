//! Multi-start local search. The result does not depend on how many cores run the starts.

use std::cmp::Reverse;

use itertools::Itertools;
use ordered_float::OrderedFloat;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::layout::{Bin, Layout, Prices, Request, Solution, Weights};
use crate::random::{self, RngExt, Stream};

pub(super) const STARTS: usize = 20;
const PASSES_MAX: usize = 50;
/// With more requests, a pass tries this many random pairs for each, and not all pairs.
const ALL_PAIRS_MAX: usize = 200;
const PAIRS_EACH: usize = 100;
/// How often each start empties a few hosts and fills them afresh.
const KICKS: usize = 60;
const KICKED_HOSTS: usize = 3;
const KICKED_VMS_MAX: usize = 16;
/// A smaller share of the cost is rounding, and no gain.
const GAIN_MIN: f64 = 1e-10;

/// OpenNebula's baseline: each request in turn takes the first host with room.
pub fn first_fit(requests: &[Request], bins: &[Bin]) -> Solution {
    fill(&Prices::new(requests, bins, &[0.0; 4]), None).solution()
}

/// As many placed as it can find, and then the least weighted sum. Never worse than first fit.
pub fn search(requests: &[Request], bins: &[Bin], weights: &Weights, seed: u64) -> Solution {
    let prices = Prices::new(requests, bins, weights);
    let results: Vec<Solution> =
        (0..STARTS).into_par_iter().map(|start| run_start(&prices, start, seed)).collect();
    let best = results
        .into_iter()
        .min_by_key(|solution| (Reverse(solution.placed), OrderedFloat(solution.score(weights))));
    best.unwrap_or_else(|| first_fit(requests, bins))
}

/// First fit, in the given order or in random ones.
fn fill<'a>(prices: &'a Prices, stream: Option<&mut Stream>) -> Layout<'a> {
    let (mut vms, mut hosts) =
        ((0..prices.requests.len()).collect_vec(), (0..prices.bins.len()).collect_vec());
    if let Some(stream) = stream {
        vms.shuffle(stream);
        hosts.shuffle(stream);
    }
    let mut layout = Layout::new(prices);
    for vm in vms {
        layout.set(vm, hosts.iter().copied().find(|&host| layout.fits(vm, host)));
    }
    layout
}

/// Start 0 begins from the baseline.
pub(super) fn run_start(prices: &Prices, start: usize, seed: u64) -> Solution {
    let stream = &mut random::stream(seed, &start.to_string());
    let mut layout = fill(prices, (start > 0).then_some(stream));
    descend(&mut layout, stream);
    if layout.placed > 0 {
        (0..KICKS).for_each(|_| kick(&mut layout, stream));
        descend(&mut layout, stream);
    }
    layout.solution()
}

fn beats(layout: &Layout, (placed, cost): (usize, f64)) -> bool {
    layout.placed > placed
        || (layout.placed == placed && layout.cost < cost - GAIN_MIN * cost.abs())
}

fn descend(layout: &mut Layout, stream: &mut Stream) {
    let count = layout.hosts.len();
    for _ in 0..PASSES_MAX {
        let before = (layout.placed, layout.cost);
        (0..count).for_each(|vm| try_move(layout, vm));
        if count <= ALL_PAIRS_MAX {
            (0..count).for_each(|one| (0..one).for_each(|other| try_swap(layout, one, other)));
        } else {
            (0..PAIRS_EACH * count).for_each(|_| {
                try_swap(layout, stream.random_range(0..count), stream.random_range(0..count))
            });
        }
        if !beats(layout, before) {
            return;
        }
    }
}

fn try_move(layout: &mut Layout, vm: usize) {
    let before = (layout.placed, layout.cost);
    let old = layout.set(vm, None);
    layout.set(vm, layout.cheapest(vm));
    if !beats(layout, before) {
        layout.set(vm, old);
    }
}

#[inline]
fn try_swap(layout: &mut Layout, one: usize, other: usize) {
    let (Some(here), Some(there)) = (layout.hosts[one], layout.hosts[other]) else { return };
    if here == there
        || !layout.may_gain_by_swap([one, other], [here, there])
        || !layout.fits_in_place_of(one, other, there)
        || !layout.fits_in_place_of(other, one, here)
    {
        return;
    }
    let before = (layout.placed, layout.cost);
    layout.set(one, Some(there));
    layout.set(other, Some(here));
    if !beats(layout, before) {
        layout.set(one, Some(here));
        layout.set(other, Some(there));
    }
}

/// Moves and swaps cannot trade one VM for two. This can, and is undone unless it does no harm.
fn kick(layout: &mut Layout, stream: &mut Stream) {
    let (before, count) = ((layout.placed, layout.cost), layout.hosts.len());
    let emptied: [_; KICKED_HOSTS] =
        std::array::from_fn(|_| layout.hosts[stream.random_range(0..count)]);
    let mut vms = (0..count)
        .filter(|&vm| layout.hosts[vm].is_none() || emptied.contains(&layout.hosts[vm]))
        .collect_vec();
    vms.shuffle(stream);
    vms.truncate(KICKED_VMS_MAX);
    let old = vms.iter().map(|&vm| layout.set(vm, None)).collect_vec();
    vms.iter().for_each(|&vm| _ = layout.set(vm, layout.cheapest(vm)));
    if layout.placed < before.0 || (layout.placed == before.0 && layout.cost > before.1) {
        vms.into_iter().zip(old).for_each(|(vm, host)| _ = layout.set(vm, host));
    }
}
