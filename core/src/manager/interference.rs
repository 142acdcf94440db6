//! Learns which applications slow each other, and parts VMs that admission would not have joined.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Manager;
use crate::message::{Purpose, Request};
use crate::{CacheScore, Class, Guest, HostId, Mix, NameId, Role, Vm, VmId, slowdown};

const SAMPLES_MIN: u32 = 3;
const INDEX_BARRED: f64 = 0.08;
/// Past this, the record starts afresh. Pairs that are barred stay so.
const PAIRS_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Index {
    sum: f64,
    samples: u32,
    barred: bool,
}

/// For each ordered pair of applications, how much the second has slowed the first.
#[derive(Default)]
pub(super) struct Interference {
    pairs: FxHashMap<(NameId, NameId), Index>,
    /// On the host at hand: each application, the score of one of its VMs, and of all.
    present: Vec<(NameId, CacheScore, u32)>,
}

impl Interference {
    /// Takes one sample of one host, and adds the pairs that it bars to `barred`.
    fn sample<'a>(
        &mut self,
        vms: impl Iterator<Item = &'a Vm>,
        alpha: u32,
        barred: &mut Vec<(NameId, NameId)>,
    ) {
        self.present.clear();
        for vm in vms.filter(|vm| vm.score().get() > 0) {
            match self.present.iter_mut().find(|(known, ..)| *known == vm.application_id()) {
                Some((_, _, sum)) => *sum += vm.score().get(),
                None => self.present.push((vm.application_id(), vm.score(), vm.score().get())),
            }
        }
        // Its share of a VM's slowdown is what an application would cause alone.
        let harm = |score, others| slowdown::cache(score, others) - 1.0 + 1e-12;
        let most = alpha.max(self.present.iter().map(|(.., sum)| sum).sum());
        for &(victim, score, _) in &self.present {
            if harm(score, most - score.get()) < INDEX_BARRED {
                continue;
            }
            for &(other, _, sum) in self.present.iter().filter(|(other, ..)| *other != victim) {
                let index = self.pairs.entry((victim, other)).or_default();
                (index.sum, index.samples) = (index.sum + harm(score, sum), index.samples + 1);
                if !index.barred
                    && index.samples >= SAMPLES_MIN
                    && index.sum / f64::from(index.samples) >= INDEX_BARRED
                {
                    index.barred = true;
                    barred.push((victim, other));
                }
            }
        }
        if self.pairs.len() > PAIRS_MAX {
            self.pairs.retain(|_, index| index.barred);
        }
    }
}

impl Manager {
    pub(super) fn review_admission(&mut self) {
        let Some(admission) = &mut self.admission else { return };
        let (mut barred, mut unsound) = (Vec::new(), Vec::new());
        for host in self.cluster.awake().filter(|host| host.roster.entries().len() > 1) {
            let mix = host.roster.held().mix;
            if mix.score > 0 && mix.intense == 0 {
                let scored = host.roster.running().filter(|guest| guest.score().get() > 0);
                let vms = scored.map(|guest| &*guest.vm);
                self.interference.sample(vms, admission.limits.alpha, &mut barred);
            }
            let jobs = || host.roster.entries().iter().map(|entry| entry.guest.vm.job_id());
            let is_sound = match mix.intense {
                0 => admission.allows(mix),
                _ => jobs().all_equal(),
            };
            unsound.extend((!is_sound).then_some(host.id));
        }
        if !barred.is_empty() {
            barred.into_iter().for_each(|(one, other)| Arc::make_mut(admission).bar(one, other));
            for host in (0..self.cluster.hosts().len() as u32).map(HostId) {
                self.cluster.bookkeeping(host).admission = self.admission.clone();
            }
        }
        unsound.into_iter().for_each(|host| self.part(host));
    }

    /// Moves VMs off a host until it passes. Somebody else put them there, or has relabelled one.
    fn part(&mut self, id: HostId) {
        let (Some(admission), roster) = (&self.admission, &self.cluster.host(id).roster) else {
            return;
        };
        let mut mix: Mix = roster.with_role(Role::Resident).map(Guest::mix).sum();
        let mut movable: Vec<&Guest> =
            roster.sheddable().filter(|guest| guest.class() != Class::Intense).collect();
        movable.sort_by_key(|guest| guest.score());
        let mut leaving: Vec<VmId> = Vec::new();
        while let Some(guest) = movable
            .pop_if(|guest| !admission.allows(mix) && (mix.intense > 0 || guest.score().get() > 0))
        {
            mix -= guest.mix();
            leaving.push(guest.id());
        }
        leaving.into_iter().for_each(|vm| self.hear(id, &Request::new(Purpose::Relief, vec![vm])));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::tests::vm;

    /// How many pairs are barred after each sample of a host that runs these applications.
    fn barred_after(samples: &[&[(&str, u32)]]) -> Vec<usize> {
        let (mut record, mut barred) = (Interference::default(), Vec::new());
        let sample = |host: &&[(&str, u32)]| {
            let vms: Vec<Vm> =
                host.iter().map(|&(name, score)| vm(name, Class::Ordinary, score)).collect();
            record.sample(vms.iter(), 60, &mut barred);
            barred.len()
        };
        samples.iter().map(sample).collect()
    }

    #[test]
    fn a_pair_is_barred_at_its_third_sample_if_its_index_reaches_the_threshold() {
        // 24 x 30 / 9000 is 0.08, in both directions.
        let steady = |host: [(&str, u32); 2]| barred_after(&[&host[..]; 4]);
        assert_eq!(steady([("a", 24), ("b", 30)]), [0, 0, 2, 2]);
        assert_eq!(steady([("a", 23), ("b", 30)]), [0; 4]);
        assert_eq!(steady([("a", 30), ("a", 30)]), [0; 4]);
    }

    #[test]
    fn the_index_is_a_mean_of_the_part_that_each_application_causes() {
        let (two, one): (&[_], &[_]) =
            (&[("a", 20), ("b", 20), ("b", 20)], &[("a", 20), ("b", 20), ("c", 20)]);
        assert_eq!(barred_after(&[two, two, two]), [0, 0, 1]);
        assert_eq!(barred_after(&[two, two, one]), [0, 0, 0]);
    }
}
