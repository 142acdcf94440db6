//! Requests to consolidate are heard one at a time, so that two hosts never empty into each other.

use std::collections::{BTreeMap, VecDeque};

use ordered_float::OrderedFloat;

use super::Cluster;
use crate::message::Request;
use crate::{HostId, SiteId, Time};

/// Once the best request of a batch has failed, the worse ones would too, unless many have
/// succeeded: each of those makes up for this much of a failure.
const CREDIT: f64 = 0.5;
/// Jobs mostly fail for their own cache scores or racks, which says little of the next request.
const JOB_FAILURE: f64 = CREDIT / 16.0;

#[derive(Default)]
pub(super) struct Consolidations {
    queue: VecDeque<(HostId, Box<Request>)>,
    gathered: Vec<(HostId, Box<Request>)>,
    gathering_until: Option<Time>,
    /// The host whose round is open.
    hearing: Option<HostId>,
    /// In this batch and each zone, less the credit for successes.
    failures: BTreeMap<SiteId, f64>,
}

impl Consolidations {
    /// A request with a priority is kept until `gather_until`, or an earlier such time.
    pub fn push(&mut self, from: HostId, request: Box<Request>, gather_until: Time) {
        if request.priority.is_some() {
            self.gathering_until.get_or_insert(gather_until);
            self.gathered.push((from, request));
        } else {
            self.queue.push_back((from, request));
        }
    }

    pub fn gathering_until(&self) -> Option<Time> {
        self.gathering_until
    }

    pub fn release(&mut self, now: Time) {
        if self.gathering_until.take_if(|until| *until <= now).is_some() {
            self.gathered.sort_by_key(|(_, request)| {
                request.priority.map(|priority| OrderedFloat(-priority))
            });
            self.queue.extend(self.gathered.drain(..));
            self.failures.clear();
        }
    }

    /// The next request unless a round is open, and whether it still deserves one.
    pub fn next(&mut self, cluster: &Cluster) -> Option<(HostId, Box<Request>, bool)> {
        let (from, request) = self.queue.pop_front_if(|_| self.hearing.is_none())?;
        let hopeful = request.priority.is_none()
            || self
                .failures
                .get(&cluster.host(from).zone)
                .is_none_or(|&failures| failures < CREDIT);
        Some((from, request, hopeful))
    }

    pub fn begin(&mut self, host: HostId) {
        self.hearing = Some(host);
    }

    /// Gives the host whose round it was.
    pub fn end(&mut self, cluster: &Cluster, granted: bool, of_jobs: bool) -> Option<HostId> {
        *self.failures.entry(cluster.host(self.hearing?).zone).or_default() += if granted {
            -CREDIT
        } else if of_jobs {
            JOB_FAILURE
        } else {
            1.0
        };
        self.hearing.take()
    }

    pub fn forget(&mut self, host: HostId) {
        self.queue.retain(|(from, _)| *from != host);
        self.gathered.retain(|(from, _)| *from != host);
    }
}
