//! How a job would fare with the fleet to itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ebb_core::tenancy::Claim;
use ebb_core::{Class, Location, Tenure, slowdown};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::Fleet;
use crate::fleet::seats;
use crate::trace::TraceJob;

pub(super) struct Alone<'a> {
    fleet: &'a Fleet,
    /// For each host.
    pub racks: Vec<usize>,
    known: FxHashMap<(Class, u32, [u64; 2]), f64>,
}

impl<'a> Alone<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        let mut names: IndexSet<&Location, FxBuildHasher> = IndexSet::default();
        let racks = fleet.hosts().iter().map(|spec| names.insert_full(&spec.location).0).collect();
        Self { fleet, racks, known: FxHashMap::default() }
    }

    pub fn fits(&self, job: &TraceJob, admission: bool) -> bool {
        let (vm, tenancy) = (job.template(), &self.fleet.tenancy);
        if self.fleet.tenure(job).is_some_and(|Tenure { tenant, preemptible }| {
            tenancy
                .check(&Claim {
                    tenant,
                    slots: job.size,
                    preemptible: *preemptible,
                    duration: None,
                })
                .is_err()
        }) {
            return false;
        }
        let seats =
            |(spec, count)| seats(spec, &self.fleet.limits, admission, &vm) as usize * count;
        self.fleet.groups().map(seats).sum::<usize>() >= job.size as usize
    }

    /// In seconds, on the hosts and racks that would slow it least, whatever the policy.
    pub fn run_time(&mut self, job: &TraceJob) -> f64 {
        let key =
            (job.class, job.size, [job.vm_type.mhz.0, job.vm_type.memory_mib.0].map(f64::to_bits));
        let least = *self
            .known
            .entry(key)
            .or_insert_with(|| least_network_slowdown(self.fleet, &self.racks, job));
        job.work.as_secs_f64() * least
    }
}

/// Opens racks from the largest down, and each time takes the largest hosts of all that are open.
fn least_network_slowdown(fleet: &Fleet, rack_of: &[usize], job: &TraceJob) -> f64 {
    let (vm, mut racks) =
        (job.template(), vec![Vec::new(); rack_of.iter().max().map_or(0, |last| last + 1)]);
    for (spec, &rack) in fleet.hosts().iter().zip(rack_of) {
        racks[rack].push(seats(spec, &fleet.limits, false, &vm) as usize);
    }
    racks.sort_by_cached_key(|rack| Reverse(rack.iter().sum::<usize>()));
    let mut open: BTreeMap<usize, usize> = BTreeMap::new();
    let with_rack = |(index, rack): (usize, &Vec<usize>)| {
        rack.iter()
            .filter(|&&seats| seats > 0)
            .for_each(|&seats| *open.entry(seats).or_default() += 1);
        let (mut left, mut hosts) = (job.size as usize, 0);
        for (&seats, &count) in open.iter().rev() {
            let taken = count.min(left.div_ceil(seats));
            (left, hosts) = (left.saturating_sub(taken * seats), hosts + taken);
        }
        (left == 0).then(|| slowdown::network(job.class, hosts, index + 1))
    };
    racks.iter().enumerate().filter_map(with_rack).reduce(f64::min).unwrap_or(1.0)
}
