//! `optimize`: relieves hosts that are too busy, and then empties whole hosts into the others.

use std::collections::BTreeSet;

use itertools::Itertools;
use ordered_float::OrderedFloat;

use crate::board::Board;
use crate::cloud::{Cloud, Host, Id, Vm};
use crate::plan::{Action, Plan};

/// Past this share of measured CPU, a host sheds VMs.
const OVERLOADED: f64 = 0.95;

/// A host's VMs in sets that move as one, largest first, and whether those are all of them.
fn units<'a>(cloud: &'a Cloud<'a>, host: &Host) -> (Vec<Vec<&'a Vm<'a>>>, bool) {
    let movable = |id: &Id| {
        cloud.vms.get(id).filter(|vm| {
            vm.is_running
                && !vm.is_fixed
                && !vm.wants_to_move
                && vm.history.is_some_and(|(own, _)| own == host.id)
        })
    };
    let (mut seen, mut units, mut is_whole) = (BTreeSet::new(), Vec::new(), true);
    for &vm in &host.vms {
        if !seen.contains(&vm) {
            let companions = cloud.groups.companions(vm);
            let unit: Option<Vec<&Vm>> = companions.iter().map(movable).collect();
            is_whole &= unit.is_some();
            units.extend(unit);
            seen.extend(companions);
        }
    }
    units.sort_by_cached_key(|unit| {
        OrderedFloat(
            -unit.iter().map(|vm| vm.memory / host.memory.0 + vm.cpu / host.cpu.0).sum::<f64>(),
        )
    });
    (units, is_whole)
}

/// On the first of `targets` that takes it.
fn seat(board: &mut Board, unit: &[&Vm], targets: &[usize]) -> Option<(usize, Vec<Action>)> {
    targets.iter().find_map(|&target| Some((target, board.seat(unit, target).ok()?)))
}

pub(crate) fn plan<'a>(cloud: &'a Cloud<'a>, cluster: Id) -> Plan {
    let (mut board, mut actions) = (Board::new(cloud), Vec::new());
    // The cheapest and fullest first, and the empty ones last.
    let merit = |host: &Host| (host.is_empty(), [host.rate, -host.fill()].map(OrderedFloat));
    let mut targets = (0..board.hosts.len())
        .filter(|&index| board.hosts[index].cluster == cluster)
        .sorted_by_key(|&index| merit(&board.hosts[index]))
        .collect_vec();
    let mut touched = BTreeSet::new();

    for source in targets.clone() {
        let host = &board.hosts[source];
        let mut excess = host.real_cpu.1 - host.real_cpu.0 * OVERLOADED;
        let busiest_first =
            |unit: &Vec<&Vm>| OrderedFloat(-unit.iter().map(|vm| vm.used_cpu).sum::<f64>());
        for unit in (excess > 0.0)
            .then(|| units(cloud, host).0)
            .into_iter()
            .flatten()
            .sorted_by_key(busiest_first)
        {
            let is_worth_it = excess > 0.0
                && busiest_first(&unit).0 < 0.0
                && actions.len() + unit.len() <= cloud.migrations_max;
            if let Some((target, moves)) =
                is_worth_it.then(|| seat(&mut board, &unit, &targets)).flatten()
            {
                excess += busiest_first(&unit).0;
                touched.extend([source, target]);
                actions.extend(moves);
            }
        }
    }

    targets.retain(|&index| !board.hosts[index].is_empty());
    for source in targets.clone().into_iter().rev() {
        let (units, is_whole) = units(cloud, &board.hosts[source]);
        if touched.contains(&source)
            || !is_whole
            || units.is_empty()
            || actions.len() + board.hosts[source].vms.len() > cloud.migrations_max
        {
            continue;
        }
        let (mut trial, others) =
            (board.clone(), targets.iter().copied().filter(|&other| other != source).collect_vec());
        if let Some(seated) =
            units.iter().map(|unit| seat(&mut trial, unit, &others)).collect::<Option<Vec<_>>>()
        {
            for (target, moves) in seated {
                touched.insert(target);
                actions.extend(moves);
            }
            (board, targets) = (trial, others);
        }
    }
    Plan { id: cluster, action: actions, refusals: Vec::new() }
}
