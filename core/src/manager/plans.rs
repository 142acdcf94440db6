//! Carries out what a policy planned in the manager, through the same steps as a round's winner.

use super::Manager;
use crate::OpId;
use crate::message::{Offer, Purpose};
use crate::policy::{Move, Plan};

impl Manager {
    pub(super) fn carry_out(&mut self, plan: Plan) {
        for (purpose, moves) in plan.batches {
            let held: Vec<OpId> =
                moves.iter().map_while(|planned| self.hold_planned(planned, purpose)).collect();
            self.commit_or_withdraw(&held, held.len() == moves.len());
        }
    }

    fn hold_planned(&mut self, planned: &Move, purpose: Purpose) -> Option<OpId> {
        let (source, guest) = self.movable(planned.vm, purpose)?;
        let allowed = match purpose {
            Purpose::Relief => true,
            Purpose::Consolidation => self.cluster.keeps_spare(Some(source)),
            Purpose::Arrival => false,
        };
        let offer = allowed.then(|| Offer { guest: guest.clone(), purpose, ceiling: None })?;
        self.impose(&offer, Some(source), planned.target)
    }
}
