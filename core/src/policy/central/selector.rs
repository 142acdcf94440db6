//! Which VM leaves an overloaded host.

use nalgebra::{DMatrix, DVector};
use ordered_float::OrderedFloat;

use super::bayes::{Bayes, Cell};
use crate::random::{RngExt, Stream};
use crate::{HostId, Mhz, Mib};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Rule {
    /// Minimum migration time: the least RAM.
    Mmt,
    /// Maximum correlation with the host's other VMs.
    Mc,
    /// Minimum utilisation of its own size.
    Mu,
    /// Random selection.
    Rs,
    /// Maximum utilisation of its own size.
    MaxUtil,
    /// The Bayesian heuristic, which learns from how earlier moves turned out.
    Bmh,
}

/// What a selector sees of a VM.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub demand: Mhz,
    pub size: Mhz,
    pub memory: Mib,
    /// Newest first.
    pub history: &'a [f64],
}

/// A selector's choice. Hand it back to [`Selector::moved`] if the VM finds a host.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    pub index: usize,
    cell: Option<Cell>,
}

#[derive(Clone, Debug)]
pub struct Selector {
    rule: Rule,
    bayes: Bayes,
}

impl Selector {
    pub fn new(rule: Rule) -> Self {
        Self { rule, bayes: Bayes::default() }
    }

    /// The earliest VM wins a tie. `None` only if there are no VMs.
    pub fn select(
        &self,
        vms: &[Candidate],
        demand: Mhz,
        capacity: Mhz,
        stream: &mut Stream,
    ) -> Option<Pick> {
        let share = |vm: &Candidate| if vm.size > Mhz(0.0) { vm.demand / vm.size } else { 0.0 };
        let least_ram = || least(vms, |vm| [vm.memory.0]);
        let index = match self.rule {
            Rule::Mmt => least_ram(),
            Rule::Mc => most_correlated(vms).or_else(least_ram),
            Rule::Mu => least(vms, |vm| [share(vm)]),
            Rule::Rs => (!vms.is_empty()).then(|| stream.random_range(0..vms.len())),
            Rule::MaxUtil => least(vms, |vm| [-share(vm), -vm.demand.0]),
            Rule::Bmh => least(vms, |vm| {
                let cell = Cell::of(demand / capacity, vm.demand / capacity);
                [-self.bayes.posterior(cell), -(cell.column as f64), vm.memory.0, -vm.demand.0]
            }),
        }?;
        let cell = (self.rule == Rule::Bmh)
            .then(|| Cell::of(demand / capacity, vms[index].demand / capacity));
        Some(Pick { index, cell })
    }

    pub fn moved(&mut self, pick: Pick, source: HostId, target: HostId, woke_target: bool) {
        pick.cell
            .into_iter()
            .for_each(|cell| self.bayes.watch(cell, [source, target], woke_target));
    }

    /// Call this at the start of each round, with the hosts on which the detector fires.
    pub fn begin_round(&mut self, overloaded: &[HostId]) {
        self.bayes.judge(overloaded);
    }
}

fn least<const N: usize>(vms: &[Candidate], key: impl Fn(&Candidate) -> [f64; N]) -> Option<usize> {
    (0..vms.len()).min_by_key(|&index| key(&vms[index]).map(OrderedFloat))
}

/// The VM whose history the others explain best, by least squares. `None` if that is undefined.
fn most_correlated(vms: &[Candidate]) -> Option<usize> {
    // A steady VM explains nothing, and nothing about it needs explaining.
    let varies = |&index: &usize| vms[index].history.windows(2).any(|pair| pair[0] != pair[1]);
    let varying: Vec<usize> = (0..vms.len()).filter(varies).collect();
    let samples = varying.iter().map(|&index| vms[index].history.len()).min()?;
    if !(2..samples).contains(&varying.len()) {
        return None;
    }
    let mut series = DMatrix::from_iterator(
        samples,
        varying.len(),
        varying.iter().flat_map(|&index| &vms[index].history[..samples]).copied(),
    );
    for mut column in series.column_iter_mut() {
        column.add_scalar_mut(-column.mean());
        column.try_normalize_mut(0.0)?;
    }
    // With correlations C, regressing series i on the rest gives R^2 = 1 - 1 / inverse(C)[i, i].
    let root = (series.transpose() * series).cholesky()?.unpack_dirty();
    let mut column = DVector::zeros(varying.len());
    let mut inverse_diagonal = |index: usize| {
        let rest = varying.len() - index;
        let mut column = column.rows_mut(0, rest);
        column.fill(0.0);
        column[0] = 1.0;
        root.view((index, index), (rest, rest)).solve_lower_triangular_unchecked_mut(&mut column);
        column.norm_squared()
    };
    (0..varying.len())
        .min_by_key(|&index| OrderedFloat(-inverse_diagonal(index)))
        .map(|index| varying[index])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random;

    fn vm(demand: f64, size: f64, memory: f64, history: &[f64]) -> Candidate<'_> {
        Candidate { demand: Mhz(demand), size: Mhz(size), memory: Mib(memory), history }
    }

    fn pick(selector: &Selector, vms: &[Candidate]) -> Pick {
        selector.select(vms, Mhz(950.0), Mhz(1000.0), &mut random::stream(1, "")).unwrap()
    }

    #[test]
    fn each_simple_rule_picks_its_own_vm() {
        let vms = [
            vm(300.0, 600.0, 9.0, &[]),
            vm(200.0, 400.0, 1.0, &[]),
            vm(100.0, 900.0, 5.0, &[]),
            vm(90.0, 100.0, 1.0, &[]),
        ];
        let picks = [Rule::Mmt, Rule::Mu, Rule::MaxUtil, Rule::Mc]
            .map(|rule| pick(&Selector::new(rule), &vms).index);
        assert_eq!(picks, [1, 2, 3, 1], "with no history, MC falls back on MMT");
        let stream = &mut random::stream(1, "");
        let mut drawn = [0; 4];
        (0..4000).for_each(|_| {
            drawn
                [Selector::new(Rule::Rs).select(&vms, Mhz(1.0), Mhz(1.0), stream).unwrap().index] +=
                1
        });
        assert!(drawn.iter().all(|count| (900..1100).contains(count)), "{drawn:?}");
    }

    #[test]
    fn maximum_correlation_picks_the_vm_that_the_others_add_up_to() {
        let histories = [
            [0.0; 8],
            [1., 5., 2., 8., 3., 9., 4., 1.],
            [7., 1., 1., 2., 9., 3., 8., 2.],
            [8., 6., 3., 10., 12., 12., 12.5, 3.],
            [3., 3., 9., 1., 4., 1., 5., 9.],
        ];
        let vms: Vec<_> = histories.iter().map(|history| vm(1.0, 1.0, 1.0, history)).collect();
        assert_eq!(pick(&Selector::new(Rule::Mc), &vms).index, 3);
    }

    #[test]
    fn the_bayesian_rule_turns_away_from_moves_that_went_badly() {
        let vms = [vm(70.0, 100.0, 1.0, &[]), vm(450.0, 500.0, 9.0, &[])];
        for (flagged, next) in [(HostId(9), 1), (HostId(2), 0)] {
            let mut selector = Selector::new(Rule::Bmh);
            let first = pick(&selector, &vms);
            assert_eq!(first.index, 1, "a tie goes to the larger share");
            selector.moved(first, HostId(1), HostId(2), false);
            selector.begin_round(&[]);
            assert_eq!(pick(&selector, &vms).index, 1, "the verdict takes two rounds");
            selector.begin_round(&[flagged]);
            assert_eq!(pick(&selector, &vms).index, next);
        }
    }
}
