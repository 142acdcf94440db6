//! Carries out what a policy planned in the manager, through the same steps as a round's winner.

use super::{Effect, Manager};
use crate::OpId;
use crate::message::{Offer, Purpose, ToAgent};
use crate::policy::{Move, Plan};

impl Manager {
    pub(super) fn carry_out(&mut self, plan: Plan) {
        for (site, &advice) in self.cluster.sites().zip(&plan.advice) {
            let to =
                self.cluster.awake().filter(|host| host.site == site).map(|host| host.id).collect();
            self.effects
                .push_back(Effect::Broadcast { to, message: ToAgent::Advice(advice.into()) });
        }
        self.advice = plan.advice;
        for host in plan.wake {
            if self.cluster.hosts().get(host.index()).is_some_and(|host| host.is_available()) {
                self.wake(host);
            }
        }
        for (purpose, moves) in plan.batches {
            self.carry_out_batch(purpose, &moves, false);
        }
    }

    /// Whole or not at all.
    pub(super) fn carry_out_batch(
        &mut self,
        purpose: Purpose,
        moves: &[Move],
        approved: bool,
    ) -> bool {
        let held: Vec<OpId> =
            moves.iter().map_while(|planned| self.hold_planned(planned, purpose)).collect();
        let whole = held.len() == moves.len() && self.permit(&held, approved);
        self.commit_or_withdraw(&held, whole);
        whole
    }

    fn hold_planned(&mut self, planned: &Move, purpose: Purpose) -> Option<OpId> {
        let (source, guest) = self.movable(planned.vm, purpose)?;
        let allowed = match purpose {
            Purpose::Relief => true,
            Purpose::Consolidation => self.is_worth_draining(source),
            Purpose::Arrival => false,
        };
        let offer = allowed.then(|| Offer::new(guest.clone(), purpose))?;
        self.impose(&offer, Some(source), planned.target)
    }
}
