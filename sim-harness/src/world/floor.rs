use ebb_core::{Mhz, Watts};

use crate::Fleet;

/// The least power that could serve a demand: the most efficient hosts, at their best MHz per watt.
#[derive(Debug, Default)]
pub(crate) struct Floor {
    /// Each group's MHz per watt and total MHz, most efficient first.
    groups: Vec<(f64, Mhz)>,
}

impl Floor {
    pub fn new(fleet: &Fleet) -> Self {
        let mut groups: Vec<_> = fleet
            .groups()
            .map(|(spec, count)| (spec.best_efficiency(), spec.cpu() * count as f64))
            .collect();
        groups.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self { groups }
    }

    pub fn power(&self, mut demand: Mhz) -> Watts {
        let serve = |&(efficiency, capacity): &(f64, Mhz)| {
            let served = demand.min(capacity);
            demand -= served;
            Watts(served.0 / efficiency)
        };
        self.groups.iter().map(serve).sum()
    }
}
