//! Who hears of a VM: a bounded sample of the awake hosts that no hard rule excludes.

use itertools::Itertools;
use rand::seq::{IteratorRandom, index};

use super::{Host, HostState, Manager};
use crate::message::Offer;
use crate::random::RngExt;
use crate::{HostId, SiteId};

/// A host that has let this many rounds close without it gets no more until the next review.
const UNANSWERED_MAX: u8 = 3;
/// With sites, and more awake hosts than this, a sample is drawn without listing those it is from.
const LISTED_MAX: usize = 2048;

/// The hosts that a round is open to.
#[derive(Clone, Copy)]
pub(super) struct Audience {
    pub source: Option<HostId>,
    /// The zone of the source, or the site that the policy prefers for a new VM.
    zone: Option<SiteId>,
    site: Option<SiteId>,
}

impl Audience {
    pub fn new(source: Option<HostId>) -> Self {
        Self { source, zone: None, site: None }
    }

    #[inline]
    pub fn includes(&self, host: &Host, offer: &Offer) -> bool {
        Some(host.id) != self.source
            && self.zone.is_none_or(|zone| zone == host.zone)
            && self.site.is_none_or(|site| site == host.site)
            && host.unanswered < UNANSWERED_MAX
            && !host.is_draining()
            && host.fit(&offer.guest.vm).is_ok()
    }
}

impl Manager {
    pub(super) fn audience(&self, source: Option<HostId>, offer: &Offer) -> Audience {
        let anywhere = Audience::new(source);
        match source {
            _ if self.cluster.sites().len() <= 1 => anywhere,
            Some(source) => Audience { zone: Some(self.cluster.host(source).zone), ..anywhere },
            None => Audience { site: self.policy.site_for(&self.cluster, offer), ..anywhere },
        }
    }

    /// At most `wanted` hosts, and none of those invited `before`, which are sorted.
    pub(super) fn draw_invited(
        &mut self,
        audience: Audience,
        offer: &Offer,
        wanted: usize,
        is_rationed: bool,
        before: &[HostId],
    ) -> Vec<HostId> {
        let (vm, awake) = (&offer.guest.vm, self.cluster.awake().len());
        let has_sites = self.cluster.sites().len() > 1;
        let is_hopeless = self.has_waiting() && self.cluster.is_full_for(vm);
        let (cluster, stream) = (&self.cluster, &mut self.stream);
        let fresh = |host: &Host| {
            let is_new = || before.binary_search(&host.id).is_err();
            (!is_hopeless && audience.includes(host, offer) && is_new()).then_some(host.id)
        };

        if let Some(source) = audience.source.filter(|_| self.policy.keeps_in_rack(vm)) {
            let rack = cluster.rack(cluster.host(source).rack);
            let wanted = wanted.min(rack.len());
            let awake = rack.filter(|host| host.state == HostState::Awake);
            return awake.filter_map(fresh).sample(stream, wanted);
        }
        if has_sites && awake > LISTED_MAX && !offer.guest.is_in_job {
            let hosts = std::iter::repeat_with(|| cluster.awake_at(stream.random_range(0..awake)));
            let drawn =
                hosts.take(LISTED_MAX).filter_map(fresh).unique().take(wanted).collect_vec();
            if drawn.len() == wanted {
                return drawn;
            }
        }
        if has_sites || offer.guest.is_in_job {
            // Sites or admission rule out most hosts, so the sample is drawn from the rest.
            let roomy = cluster.awake_with_room(vm, None);
            return roomy.filter_map(fresh).sample(stream, wanted.min(awake));
        }
        if awake <= wanted {
            return cluster.awake().filter_map(fresh).collect();
        }
        let near = is_rationed.then(|| self.bursts.sample(wanted, awake, stream)).flatten();
        let sample = near.unwrap_or_else(|| index::sample(stream, awake, wanted).into_vec());
        cluster.awake_among(sample).filter_map(fresh).collect()
    }
}
