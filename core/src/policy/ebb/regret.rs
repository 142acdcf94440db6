//! How often a drain has lately been undone by a wake.

use std::time::Duration;

use crate::Time;
use crate::manager::Cluster;

/// A wake after a sleep this long is no cause for regret.
const WORTHWHILE_SLEEP: Duration = Duration::from_secs(12 * 3600);
const MEMORY: Duration = Duration::from_secs(36 * 3600);

#[derive(Default)]
pub(super) struct Regret {
    /// When each sleeping host went down. Any wake is taken to undo the latest.
    sleeps: Vec<Time>,
    rate: f64,
}

impl Regret {
    /// Recent wakes for each awake host, each counting more the shorter the sleep that it ended.
    pub fn update(&mut self, cluster: &Cluster, period: Duration) -> f64 {
        let (now, asleep) = (cluster.now(), cluster.sleeping().len());
        let undone = self
            .sleeps
            .iter()
            .skip(asleep)
            .map(|&slept| (1.0 - now.since(slept).div_duration_f64(WORTHWHILE_SLEEP)).max(0.0));
        let kept = (-period.div_duration_f64(MEMORY)).exp();
        self.rate = self.rate * kept + undone.sum::<f64>() / cluster.awake().len().max(1) as f64;
        self.sleeps.resize(asleep, now);
        self.rate
    }
}
