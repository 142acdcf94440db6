//! Loads what the next events will read, while the present one is handled.

use std::mem::offset_of;

use ebb_core::HostId;
use ebb_core::agent::{Agent, Effect};
use ebb_core::message::ToManager;
use ebb_core::prefetch::{HOSTS_MIN, prefetch, prefetch_head};

use super::{Cluster, Node};

const HOSTS_AHEAD: usize = 5;

impl Cluster<'_> {
    pub(super) fn is_large(&self) -> bool {
        self.nodes.len() >= HOSTS_MIN
    }

    /// A host must have been loaded before its roster can be found.
    pub(super) fn fetch_next_reports(&self) {
        if self.is_large()
            && let Some((near, Effect::Send(ToManager::Report(samples)))) = self.pending.get(1)
            && let Some((far, _)) = self.pending.get(HOSTS_AHEAD)
        {
            prefetch(self.manager.cluster().host(*far));
            prefetch(self.manager.cluster().host(*near).roster.entries());
            prefetch(&samples[..]);
        }
    }

    /// `hosts` are those that a broadcast has yet to reach.
    pub(super) fn fetch_recipients(&self, hosts: &[HostId]) {
        if self.is_large()
            && let Some(ahead) = hosts.get(HOSTS_AHEAD)
        {
            prefetch_head(&self.nodes[ahead.index()], offset_of!(Node, agent) + Agent::BID_BYTES);
        }
    }
}
