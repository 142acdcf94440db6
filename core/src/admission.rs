//! Which workloads may share a host: dedicated hosts, the cache thresholds and barred pairs.

use derive_more::{Add, AddAssign, Sub, SubAssign, Sum};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{CacheScore, Class, NameId, Refusal, Vm};

/// The most that the cache scores on one host may add up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheLimits {
    pub alpha: u32,
    /// On a host with a DiscreteHPC VM.
    pub beta: u32,
}

impl CacheLimits {
    /// The threshold that binds this mix, and the refusal that names it.
    #[inline]
    pub(crate) fn of(self, mix: Mix) -> (u32, Refusal) {
        if mix.discrete == 0 { (self.alpha, Refusal::Alpha) } else { (self.beta, Refusal::Beta) }
    }

    /// This mix's scores over the threshold that binds them. 0 if none does.
    #[inline]
    pub(crate) fn fill(self, mix: Mix) -> f64 {
        if mix.intense == 0 { f64::from(mix.score) / f64::from(self.of(mix).0) } else { 0.0 }
    }
}

impl Default for CacheLimits {
    fn default() -> Self {
        Self { alpha: 60, beta: 40 }
    }
}

/// The labels of a set of VMs. Mixes add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Add, AddAssign, Sub, SubAssign, Sum)]
pub struct Mix {
    pub score: u32,
    /// How many VMs are of each HPC class.
    pub intense: u32,
    pub discrete: u32,
    pub concurrent: u32,
}

impl Mix {
    #[inline]
    pub fn of(class: Class, score: CacheScore) -> Self {
        let is = |other| u32::from(class == other);
        Self {
            score: score.get(),
            intense: is(Class::Intense),
            discrete: is(Class::Discrete),
            concurrent: is(Class::Concurrent),
        }
    }

    pub(crate) fn has_hpc(&self) -> bool {
        self.intense + self.discrete + self.concurrent > 0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Admission {
    pub limits: CacheLimits,
    /// For each application, those that it has been found to interfere with.
    barred: FxHashMap<NameId, FxHashSet<NameId>>,
}

impl Admission {
    pub fn new(limits: CacheLimits) -> Self {
        Self { limits, barred: FxHashMap::default() }
    }

    /// How many VMs like `vm`, and at least one, may join `neighbours`, whose labels sum to `mix`.
    #[inline]
    pub fn seats<'a>(
        &self,
        mix: Mix,
        mut neighbours: impl Iterator<Item = &'a Vm>,
        vm: &Vm,
    ) -> Result<u32, Refusal> {
        let (class, score) = (vm.class(), vm.score().get());
        if class == Class::Intense {
            return match neighbours.all(|other| mix.intense > 0 && other.job_id() == vm.job_id()) {
                true => Ok(u32::MAX),
                false => Err(Refusal::NotEmpty),
            };
        }
        if mix.intense > 0 {
            return Err(Refusal::Dedicated);
        }
        let (limit, refusal) = self.limits.of(mix + Mix::of(class, vm.score()));
        let left = limit.checked_sub(mix.score + score).ok_or(refusal)?;
        if mix.score > 0
            && vm.label.is_some()
            && let Some(barred) = self.barred.get(&vm.application_id())
            && neighbours.any(|other| barred.contains(&other.application_id()))
        {
            return Err(Refusal::Interferes);
        }
        Ok(left.checked_div(score).map_or(u32::MAX, |more| more + 1))
    }

    /// The most score that a newcomer may bring to this mix: as a rule, and if it is DiscreteHPC.
    pub(crate) fn scores_left(&self, mix: Mix) -> [f64; 2] {
        [self.limits.of(mix).0, self.limits.beta].map(|limit| match mix.intense {
            0 => f64::from(limit) - f64::from(mix.score),
            _ => f64::NEG_INFINITY,
        })
    }

    /// Whether VMs that may move could make up this mix.
    pub fn allows(&self, mix: Mix) -> bool {
        mix.intense == 0 && mix.score <= self.limits.of(mix).0
    }

    pub(crate) fn bar(&mut self, one: NameId, other: NameId) {
        for (application, enemy) in [(one, other), (other, one)] {
            self.barred.entry(application).or_default().insert(enemy);
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{Job, Label, Mhz, Mib, Name};

    /// A VM of the job and application with this name.
    pub fn vm(name: &str, class: Class, score: u32) -> Vm {
        let job = Some(Job { name: Name::new(name).unwrap(), size: 2 });
        let label =
            Label { class, score: CacheScore::new(score).unwrap(), job, ..Label::default() };
        Vm { label: label.shared(), ..Vm::new(name, 1, Mhz(1000.0), Mib(1000.0)) }
    }

    fn seats(admission: &Admission, residents: &[Vm], newcomer: &Vm) -> Result<u32, Refusal> {
        let mix = residents.iter().map(|vm| Mix::of(vm.class(), vm.score())).sum();
        admission.seats(mix, residents.iter(), newcomer)
    }

    #[test]
    fn scores_may_reach_alpha_or_beside_a_discrete_vm_beta_and_no_more() {
        use Class::*;
        let admission = Admission::default();
        let pair = [vm("a", Concurrent, 30), vm("b", Ordinary, 15)];
        assert_eq!(seats(&admission, &pair, &vm("c", Ordinary, 15)), Ok(1));
        assert_eq!(seats(&admission, &pair, &vm("c", Ordinary, 5)), Ok(3));
        assert_eq!(seats(&admission, &pair, &vm("c", Ordinary, 16)), Err(Refusal::Alpha));
        assert_eq!(seats(&admission, &pair, &vm("c", Discrete, 0)), Err(Refusal::Beta));
        let discrete = [vm("a", Discrete, 30)];
        assert_eq!(seats(&admission, &discrete, &vm("c", Ordinary, 10)), Ok(1));
        assert_eq!(seats(&admission, &discrete, &vm("c", Ordinary, 11)), Err(Refusal::Beta));
    }

    #[test]
    fn an_intense_job_shares_a_host_only_with_itself_whatever_its_scores() {
        let (admission, intense) = (Admission::default(), vm("a", Class::Intense, 30));
        let (own, other) = ([intense.clone(), intense.clone()], vm("b", Class::Ordinary, 0));
        assert_eq!(seats(&admission, &own, &intense), Ok(u32::MAX));
        assert_eq!(seats(&admission, &own, &other), Err(Refusal::Dedicated));
        assert_eq!(seats(&admission, &own, &vm("b", Class::Intense, 0)), Err(Refusal::NotEmpty));
        assert_eq!(seats(&admission, &[other], &intense), Err(Refusal::NotEmpty));
    }

    #[test]
    fn a_barred_pair_is_kept_apart_both_ways() {
        let (mut admission, [a, b, c]) =
            (Admission::default(), ["a", "b", "c"].map(|name| vm(name, Class::Ordinary, 5)));
        admission.bar(a.application_id(), b.application_id());
        assert_eq!(seats(&admission, &[c.clone(), a.clone()], &b), Err(Refusal::Interferes));
        assert_eq!(seats(&admission, &[b], &a), Err(Refusal::Interferes));
        assert_eq!(seats(&admission, &[c], &a), Ok(11));
    }
}
