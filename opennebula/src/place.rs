//! `place`: EMLS chooses hosts for the pending VMs, and for those that ask to be rescheduled.

use std::collections::BTreeSet;

use ebb_core::policy::emls::{self, Bin, Request};
use ebb_core::{Mhz, Mib};
use itertools::Itertools;
use ordered_float::OrderedFloat;

use crate::board::{Board, Refusal};
use crate::cloud::{Cloud, Host, Id, Vm};
use crate::plan::Plan;

const BATCH_MAX: usize = 200;
/// An empty host could sleep, so work on it counts this many times.
const EMPTY_FACTOR: f64 = 2.0;

/// VMs that must share a host, and that host if others of their group are on it already.
struct Unit<'a> {
    vms: Vec<&'a Vm<'a>>,
    homes: BTreeSet<Id>,
}

impl Unit<'_> {
    fn may_join(&self, host: &Host) -> bool {
        self.homes.is_empty() || self.homes.contains(&host.id)
    }
}

fn units<'a>(cloud: &'a Cloud<'a>) -> Vec<Unit<'a>> {
    let is_due = |vm: &&Vm| vm.allowed.is_some() && (vm.is_pending || vm.wants_to_move);
    let (mut seen, mut units) = (BTreeSet::new(), Vec::new());
    for vm in cloud.vms.values().filter(is_due) {
        if !seen.contains(&vm.id) {
            let companions = cloud.groups.companions(vm.id);
            let (vms, others): (Vec<&Vm>, Vec<&Vm>) =
                companions.iter().filter_map(|vm| cloud.vms.get(vm)).partition(is_due);
            units.push(Unit {
                vms,
                homes: others
                    .iter()
                    .filter(|other| !other.is_pending)
                    .filter_map(|other| Some(other.history?.0))
                    .collect(),
            });
            seen.extend(companions);
        }
    }
    units
}

fn rate(host: &Host) -> f64 {
    host.rate * if host.is_empty() { EMPTY_FACTOR } else { 1.0 }
}

pub(crate) fn plan<'a>(cloud: &'a Cloud<'a>) -> Plan {
    let (mut board, mut plan) =
        (Board::new(cloud), Plan { id: -1, action: Vec::new(), refusals: Vec::new() });
    for batch in units(cloud).chunks(BATCH_MAX) {
        let order = (0..board.hosts.len())
            .sorted_by_key(|&index| {
                [rate(&board.hosts[index]), -board.hosts[index].fill()].map(OrderedFloat)
            })
            .collect_vec();
        let hosts = || order.iter().map(|&index| &board.hosts[index]);
        let bin = |host: &Host| Bin {
            free_cpu: Mhz(host.cpu.0 - host.cpu.1),
            free_memory: Mib(host.memory.0 - host.memory.1),
            memory: Mib(host.memory.0),
            core: Mhz(100.0),
            rates: [rate(host), 0.0, 0.0],
        };
        let request = |unit: &Unit| Request {
            cpu: Mhz(unit.vms.iter().map(|vm| vm.cpu).sum()),
            memory: Mib(unit.vms.iter().map(|vm| vm.memory).sum()),
            hours: 1.0,
            allowed: hosts()
                .map(|host| unit.may_join(host) && board.screen(&unit.vms, host).is_ok())
                .collect(),
        };
        let solution = emls::search(
            &batch.iter().map(request).collect_vec(),
            &hosts().map(bin).collect_vec(),
            &[1.0, 0.0, 0.0, 0.0],
            1,
        );

        // The search knows nothing of datastores, leases, devices, or rules between two of its VMs.
        let mut seat = |unit: &Unit, index: usize| match unit.may_join(&board.hosts[index]) {
            true => board.seat(&unit.vms, index).map(|actions| plan.action.extend(actions)),
            false => Err(Refusal::Group),
        };
        let left = batch
            .iter()
            .zip(solution.hosts)
            .filter(|(unit, host)| host.is_none_or(|host| seat(unit, order[host]).is_err()))
            .collect_vec();
        for (unit, _) in left {
            let refusal = order.iter().try_fold(Refusal::NotAllowed, |nearest, &index| {
                Some(seat(unit, index).err()?.max(nearest))
            });
            plan.refusals.extend(
                refusal.into_iter().flat_map(|refusal| {
                    unit.vms.iter().map(move |vm| (vm.id, refusal.to_string()))
                }),
            );
        }
    }
    plan
}
