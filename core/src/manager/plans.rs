//! Carries out what a policy planned in the manager, through the same steps as a round's winner.

use super::{Effect, Manager};
use crate::OpId;
use crate::message::{Offer, Purpose, ToAgent};
use crate::policy::{Move, Plan};

impl Manager {
    pub(super) fn carry_out(&mut self, plan: Plan) {
        if let Some(advice) = plan.advice {
            self.advice = Some(advice);
            let to = self.cluster.awake().map(|host| host.id).collect();
            self.effects
                .push_back(Effect::Broadcast { to, message: ToAgent::Advice(Box::new(advice)) });
        }
        let hosts = self.cluster.hosts().len();
        plan.wake.into_iter().filter(|host| host.index() < hosts).for_each(|host| self.wake(host));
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
        let offer = allowed.then(|| Offer::new(guest.clone(), purpose))?;
        self.impose(&offer, Some(source), planned.target)
    }
}
