//! New VMs under a policy that places a cycle's worth at once.

use super::Manager;
use super::rounds::Round;
use crate::Guest;
use crate::message::{Offer, Purpose};

/// Bounds the time that one search takes. More make several batches.
const BATCH_MAX: usize = 500;

impl Manager {
    pub(super) fn place_batch(&mut self) {
        let mut offers = Vec::new();
        for vm in std::mem::take(&mut self.arrivals) {
            let record = &mut self.vms[&vm];
            record.queued = false;
            offers.extend(
                (record.host.is_none() && record.op.is_none())
                    .then(|| Offer::new(Guest::new(record.vm.clone()), Purpose::Arrival)),
            );
        }
        for batch in offers.chunks(BATCH_MAX) {
            let hosts = self.policy.place_batch(&self.cluster, batch, &mut self.stream);
            let mut refused = Vec::new();
            for (offer, host) in batch.iter().zip(hosts.into_iter().chain(std::iter::repeat(None)))
            {
                let allowed = |&host: &_| {
                    self.required_host(offer.guest.id(), None)
                        .is_none_or(|required| required == host)
                };
                match host.filter(allowed).and_then(|host| self.impose(offer, None, host)) {
                    Some(op) => {
                        let whole = self.permit(&[op], false);
                        self.commit_or_withdraw(&[op], whole);
                        self.wait(&offer.guest);
                    }
                    None if host.is_some() => refused.push(offer.clone()),
                    None => self.wait(&offer.guest),
                }
            }
            // A rule between two VMs of the batch can undo a choice.
            refused
                .into_iter()
                .for_each(|offer| self.invite(Round::new(None, offer, Vec::new(), Vec::new())));
        }
    }
}
