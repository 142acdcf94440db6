//! How much neighbours and distance slow a job. The constants are illustrative, not measured.

use crate::{CacheScore, Class};

const CACHE_SCALE: f64 = 9000.0;
const PER_DOUBLING_OF_HOSTS: f64 = 0.05;
const ACROSS_RACKS: f64 = 0.30;

/// For a VM on a host where the scores of other jobs' VMs add up to `others`.
pub fn cache(score: CacheScore, others: u32) -> f64 {
    1.0 + f64::from(score.get()) * f64::from(others) / CACHE_SCALE
}

/// For a job that is spread over this many hosts and racks.
pub fn network(class: Class, hosts: usize, racks: usize) -> f64 {
    let coupling = match class {
        Class::Intense => 1.0,
        Class::Discrete => 0.5,
        Class::Concurrent => 0.1,
        Class::Ordinary => 0.0,
    };
    1.0 + coupling
        * (PER_DOUBLING_OF_HOSTS * (hosts as f64).log2()
            + ACROSS_RACKS * (1.0 - 1.0 / racks as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_values_hold() {
        let cache = |score, others| cache(CacheScore::new(score).unwrap(), others);
        let worst_under_alpha = (0..=30).map(|score| cache(score, 60 - score)).fold(0.0, f64::max);
        for (got, expected) in [
            (cache(15, 45), 1.075),
            (cache(30, 120), 1.40),
            (worst_under_alpha, 1.10),
            (network(Class::Intense, 4, 2), 1.25),
            (network(Class::Discrete, 4, 2), 1.125),
            (network(Class::Concurrent, 4, 2), 1.025),
            (network(Class::Ordinary, 4, 2), 1.0),
            (network(Class::Intense, 1, 1), 1.0),
        ] {
            assert!((got - expected).abs() < 1e-12, "{got} is not {expected}");
        }
    }
}
