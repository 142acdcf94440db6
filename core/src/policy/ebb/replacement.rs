//! Wakes efficient hosts for wasteful ones to empty into. A drain alone can never do that, because
//! consolidation wakes no host.

use std::time::Duration;

use itertools::Itertools;

use super::costs::Appraiser;
use crate::manager::{Cluster, Host};
use crate::message::Advice;
use crate::{HostId, SiteId, Time};

/// How long the woken hosts get to fill.
const ATTEMPT: Duration = Duration::from_secs(30 * 60);
/// With more room than this many hosts, plain drains come first.
const ROOM_MAX_HOSTS: f64 = 3.0;
const FAILURES_MAX: u32 = 8;

#[derive(Default)]
pub(super) struct Replacement {
    began: Option<Time>,
    /// How many hosts the last attempt hoped to retire.
    wasteful: usize,
    /// Each attempt that retires none doubles the pause before the next.
    failures: u32,
}

/// `advice` is for each site.
fn is_wasteful(host: &Host, advice: &[Advice]) -> bool {
    Appraiser::of(host, &advice[host.site.index()], 1.0).is_wasteful()
}

impl Replacement {
    fn since(&self, now: Time) -> Duration {
        self.began.map_or(Duration::MAX, |began| now.since(began))
    }

    /// Whether this host was woken during an attempt that may still fill it.
    pub fn awaits(&self, host: &Host, now: Time) -> bool {
        self.since(now) < ATTEMPT && host.woken_at >= self.began
    }

    pub fn is_under_way(&self, cluster: &Cluster, zone: SiteId, advice: &[Advice]) -> bool {
        self.since(cluster.now()) < ATTEMPT
            && cluster.empty().any(|host| host.zone == zone && !is_wasteful(host, advice))
    }

    /// The hosts to wake, if an attempt is due. `kinds` has one host of each kind at each site.
    pub fn attempt(
        &mut self,
        cluster: &Cluster,
        zone: SiteId,
        kinds: &[HostId],
        all: &[Advice],
    ) -> Vec<HostId> {
        let is_wasteful = |host: &Host| host.zone == zone && is_wasteful(host, all);
        if self.since(cluster.now()) < ATTEMPT * (1 << self.failures)
            || !kinds.iter().any(|&kind| is_wasteful(cluster.host(kind)))
            || !cluster.awake().any(is_wasteful)
        {
            return Vec::new();
        }
        let asleep = cluster.sleeping().filter(|host| host.zone == zone);
        let best = asleep
            .dedup_by(|one, next| (one.kind, one.site) == (next.kind, next.site))
            .find(|host| !is_wasteful(host));
        let Some((best, advice)) = best.map(|best| (best, &all[best.site.index()])) else {
            return Vec::new();
        };
        // Room on a wasteful site is no reason to stay there.
        if advice.room.cpu > best.capacity.resources.cpu * ROOM_MAX_HOSTS
            && all.iter().all(|other| other.weight == advice.weight)
        {
            return Vec::new();
        }
        let could_retire = |host: &&Host| {
            let can_move =
                host.roster.rested(cluster.now()).count() == host.roster.entries().len().max(1);
            is_wasteful(host)
                && can_move
                && Appraiser::of(best, advice, advice.later_growth)
                    .appraise(host.roster.load())
                    .fill
                    <= 1.0
        };
        let wasteful = cluster.awake().filter(could_retire).count();
        if wasteful > 0 {
            let in_vain = self.began.is_some() && wasteful >= self.wasteful;
            let failures = if in_vain { FAILURES_MAX.min(self.failures + 1) } else { 0 };
            *self = Self { began: Some(cluster.now()), wasteful, failures };
        }
        cluster
            .sleeping()
            .filter(|host| (host.kind, host.site) == (best.kind, best.site))
            .take(wasteful.div_ceil(2))
            .map(|host| host.id)
            .collect()
    }
}
