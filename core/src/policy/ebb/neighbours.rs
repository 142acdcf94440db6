//! What sharing a host costs HPC work, by the cache model.

use crate::{Class, Roster, Vm, slowdown};

/// The most by which any HPC VM of the host would be slowed, if `count` like `vm` joined it.
/// A VM that they leave no worse off does not count.
#[inline]
pub(super) fn worst_slowdown(roster: &Roster, vm: &Vm, count: u32) -> f64 {
    let mix = roster.held().mix;
    if mix.score == 0 || vm.score().get() == 0 || (vm.class() == Class::Ordinary && !mix.has_hpc())
    {
        return 0.0;
    }
    let of_job = |member: &Vm| -> u32 {
        roster
            .vms()
            .filter(|other| other.job_id() == member.job_id())
            .map(|other| other.score().get())
            .sum()
    };
    let own = vm.class().is_hpc().then(|| slowdown::cache(vm.score(), mix.score - of_job(vm)));
    let victims =
        roster.vms().filter(|other| other.class().is_hpc() && other.job_id() != vm.job_id());
    let theirs = victims.map(|victim| {
        slowdown::cache(victim.score(), mix.score - of_job(victim) + vm.score().get() * count)
    });
    theirs.chain(own).fold(1.0, f64::max) - 1.0
}
