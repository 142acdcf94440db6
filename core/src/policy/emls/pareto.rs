//! The search with several objectives: the solutions that no other beats on them all.

use itertools::Itertools;
use ordered_float::OrderedFloat;
use rayon::prelude::*;

use super::layout::{Bin, Prices, Request, Solution};
use super::search::{STARTS, first_fit, run_start};
use crate::random::{self, RngExt};

/// In the order of [`Solution::totals`].
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Goal {
    Energy,
    Cost,
    Carbon,
    /// Fast cores, and hosts whose RAM is not full.
    Quality,
}

pub struct Front {
    /// By the first goal, least first. All place as many VMs as each other.
    pub solutions: Vec<Solution>,
    /// The one with the least sum of goals, each scaled to its range on the front.
    pub compromise: usize,
}

/// Each start weighs the goals differently, and the first ones heed one each.
pub fn pareto(requests: &[Request], bins: &[Bin], goals: &[Goal], seed: u64) -> Front {
    let baseline = first_fit(requests, bins);
    let run = |start: usize| {
        let (mut weights, mut stream) =
            ([0.0; 4], random::stream(seed, &format!("weights {start}")));
        for (index, &goal) in goals.iter().enumerate() {
            // Exponential draws are uniform on the simplex, whatever their sum.
            let share = if start < goals.len() {
                f64::from(start == index)
            } else {
                -(1.0 - stream.random::<f64>()).ln()
            };
            weights[goal as usize] = share / baseline.totals[goal as usize].abs().max(1e-12);
        }
        run_start(&Prices::new(requests, bins, &weights), start, seed)
    };
    let mut all: Vec<Solution> = (0..STARTS).into_par_iter().map(run).collect();
    all.push(baseline);

    let point = |solution: &Solution| {
        goals.iter().map(|&goal| OrderedFloat(solution.totals[goal as usize])).collect_vec()
    };
    let all = all.into_iter().max_set_by_key(|solution| solution.placed);
    let dominates = |one: &Solution, other: &Solution| {
        point(one) != point(other)
            && point(one).iter().zip(point(other)).all(|(one, other)| *one <= other)
    };
    let solutions = all
        .iter()
        .filter(|solution| !all.iter().any(|other| dominates(other, solution)))
        .unique_by(|solution| point(solution))
        .sorted_by_key(|solution| point(solution))
        .cloned()
        .collect_vec();
    let scaled = |solution: &Solution, goal: Goal| {
        let (least, most) = solutions
            .iter()
            .map(|other| other.totals[goal as usize])
            .minmax()
            .into_option()
            .unwrap_or_default();
        if most > least { (solution.totals[goal as usize] - least) / (most - least) } else { 0.0 }
    };
    let rank = |solution: &Solution| {
        [goals.iter().map(|&goal| scaled(solution, goal)).sum(), solution.totals[0]]
            .map(OrderedFloat)
    };
    Front { compromise: solutions.iter().position_min_by_key(rank).unwrap_or(0), solutions }
}
