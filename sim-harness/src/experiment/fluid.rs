//! ecoCloud's assignment as differential equations: du/dt = -mu u + lambda A, where A is the share
//! of arrivals that a server gets.

use ebb_core::policy::ecocloud::assignment_function;
use ebb_core::random::{self, RngExt};
use serde_json::json;

use super::{ECOCLOUD_PAPER, Experiment, Report, finding};

const SERVERS: usize = 100;
/// In server capacities an hour. Each VM stays an hour on average.
const ARRIVAL_RATE: f64 = 37.0;
const HOURS: f64 = 12.0;
const EULER_STEP_HOURS: f64 = 0.01;
const HIBERNATED_BELOW: f64 = 0.01;

/// Turns each server's chance of accepting into its share of the arrivals. Some chance is above 0.
pub type Shares = fn(&[f64]) -> Vec<f64>;

pub fn simplified_shares(chances: &[f64]) -> Vec<f64> {
    let total: f64 = chances.iter().sum();
    chances.iter().map(|chance| chance / total).collect()
}

/// A server wins if it accepts, and is then drawn among itself and the k others that accept.
pub fn exact_shares(chances: &[f64]) -> Vec<f64> {
    // later[s][k]: the chance of being drawn if k of the servers before s accept, over those after.
    let mut later =
        vec![(1..=chances.len()).map(|rivals| 1.0 / rivals as f64).collect::<Vec<f64>>()];
    for chance in chances[1..].iter().rev() {
        later.push(
            later[later.len() - 1]
                .windows(2)
                .map(|pair| pair[0] * (1.0 - chance) + pair[1] * chance)
                .collect(),
        );
    }
    // earlier[k]: the chance that k of the servers before s accept.
    let mut earlier = vec![1.0];
    let mut wins = Vec::new();
    for (chance, drawn) in chances.iter().zip(later.iter().rev()) {
        wins.push(chance * earlier.iter().zip(drawn).map(|(a, b)| a * b).sum::<f64>());
        let padded = [&[0.0][..], &earlier, &[0.0]].concat();
        earlier =
            padded.windows(2).map(|pair| pair[0] * chance + pair[1] * (1.0 - chance)).collect();
    }
    // The wins add up to the chance that anybody accepts.
    simplified_shares(&wins)
}

/// The servers' utilisations after 12 hours.
pub fn integrate(mut loads: Vec<f64>, arrival_rate: f64, shares: Shares) -> Vec<f64> {
    for _ in 0..(HOURS / EULER_STEP_HOURS).round() as usize {
        let mut chances: Vec<f64> =
            loads.iter().map(|&load| assignment_function(load, 0.9, 3.0)).collect();
        if chances.iter().all(|&chance| chance == 0.0) {
            (0..loads.len())
                .min_by(|&a, &b| loads[a].total_cmp(&loads[b]))
                .into_iter()
                .for_each(|least| chances[least] = 1.0);
        }
        loads
            .iter_mut()
            .zip(shares(&chances))
            .for_each(|(load, share)| *load += (arrival_rate * share - *load) * EULER_STEP_HOURS);
    }
    loads
}

pub(super) fn report(seed: u64) -> Report {
    let mut stream = random::stream(seed, "fluid");
    // One draw from each hundredth of the range, or a lumpy start would decide the result.
    let draw = |server| 0.2 + 0.2 * (server as f64 + stream.random::<f64>()) / SERVERS as f64;
    let start: Vec<f64> = (0..SERVERS).map(draw).collect();
    let [simplified, exact] = [simplified_shares, exact_shares]
        .map(|shares| integrate(start.clone(), ARRIVAL_RATE, shares));
    let active = |loads: &[f64]| loads.iter().filter(|&&load| load >= HIBERNATED_BELOW).count();
    let compare = |equations, loads: &[f64]| {
        finding(
            format!("Servers active at the end, {equations}"),
            "43",
            active(loads).to_string(),
            (41..=45).contains(&active(loads)),
        )
    };
    Experiment::Fluid.report(
        ECOCLOUD_PAPER,
        format!("{SERVERS} servers that start 20 to 40% busy; arrivals of {ARRIVAL_RATE} servers' capacity an hour, each staying an hour; {HOURS} h"),
        json!({ "servers": SERVERS, "active_servers": active(&simplified), "active_servers_exact": active(&exact), "total_load": simplified.iter().sum::<f64>() }),
        vec![compare("simplified equations", &simplified), compare("exact equations", &exact)],
        &["The paper's arrival and service rates were not available. Ours were fitted to give 43 with the simplified equations, so that \
           agreement (41 to 45) shows the same behaviour and is not an independent reproduction."],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exact_shares_give_their_check_values() {
        for (share, expected) in
            exact_shares(&[0.1, 0.3, 0.6]).into_iter().zip([0.081551, 0.268717, 0.649733])
        {
            assert!((share - expected).abs() < 1e-6, "{share}");
        }
        assert_eq!(simplified_shares(&[0.25, 0.25, 0.5]), [0.25, 0.25, 0.5]);
    }

    #[test]
    fn the_total_load_tends_to_arrivals_over_service_even_from_an_empty_start() {
        for shares in [simplified_shares, exact_shares] {
            for start in [vec![0.0; 10], (1..=10).map(|server| f64::from(server) / 20.0).collect()]
            {
                assert!((integrate(start, 4.0, shares).iter().sum::<f64>() - 4.0).abs() < 1e-3);
            }
        }
    }

    #[test]
    fn about_43_of_100_servers_stay_active() {
        for seed in 1..=5 {
            let active = report(seed).figures["active_servers"].as_u64().unwrap();
            assert!((41..=45).contains(&active), "{active}");
        }
    }
}
