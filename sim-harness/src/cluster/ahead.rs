//! Loads what the next events will read, while the present one is handled.

use ebb_core::HostId;
use ebb_core::agent::Effect;
use ebb_core::message::ToManager;
use ebb_core::prefetch::{HOSTS_MIN, prefetch};

use super::Cluster;

impl Cluster<'_> {
    fn is_large(&self) -> bool {
        self.nodes.len() >= HOSTS_MIN
    }

    pub(super) fn fetch_for_sampling(&self, host: HostId) {
        if self.is_large()
            && host.index() < self.nodes.len()
            && let Some(agent) = self.agent(host)
        {
            prefetch(agent.roster().entries());
            prefetch(self.ledger.samples(host));
        }
    }

    pub(super) fn fetch_next_report(&self) {
        if self.is_large()
            && let Some((host, Effect::Send(ToManager::Report(samples)))) = self.pending.front()
        {
            prefetch(self.manager.cluster().host(*host).roster.entries());
            prefetch(&samples[..]);
        }
    }

    /// `hosts` are those that a broadcast has yet to reach.
    pub(super) fn fetch_recipients(&self, hosts: &[HostId]) {
        if self.is_large()
            && let [_, near, _, far, ..] = hosts
        {
            prefetch(&self.nodes[far.index()]);
            prefetch(&**self.scenario.fleet.host(*near));
        }
    }
}
