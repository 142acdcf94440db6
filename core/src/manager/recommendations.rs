//! What the manager would have done in a bolder mode, kept for an operator to approve.

use super::{HostState, Manager, OrderError, Record};
use crate::message::Purpose;
use crate::policy::Move;
use crate::{HostId, OpId, Time};

/// One that is not made again lapses after this many reviews.
const LIFE_PERIODS: u32 = 12;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Migrate(Purpose, Vec<Move>),
    Sleep,
}

/// A host has at most one. It keeps its id for as long as it stays the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Recommendation {
    pub id: u64,
    pub host: HostId,
    pub action: Action,
    renewed_at: Time,
}

impl Manager {
    pub fn recommendations(&self) -> impl Iterator<Item = &Recommendation> {
        self.recommendations.values()
    }

    pub(super) fn recommend_moves(&mut self, source: HostId, held: &[OpId]) {
        let mut moves: Vec<Move> = held
            .iter()
            .map(|op| Move { vm: self.moves[op].guest.id(), target: self.moves[op].target })
            .collect();
        moves.sort_by_key(|planned| planned.vm);
        self.recommend(source, Action::Migrate(self.moves[&held[0]].purpose, moves));
    }

    pub(super) fn recommend(&mut self, host: HostId, action: Action) {
        let renewed_at = self.cluster.now;
        let is_alike = |known: &Action| match (known, &action) {
            // Bids are random, so the destinations differ from one round to the next.
            (Action::Migrate(purpose, known), Action::Migrate(new_purpose, new)) => {
                purpose == new_purpose
                    && known
                        .iter()
                        .map(|planned| planned.vm)
                        .eq(new.iter().map(|planned| planned.vm))
            }
            (known, new) => known == new,
        };
        match self.recommendations.get_mut(&host).filter(|known| is_alike(&known.action)) {
            Some(known) if known.action == action => known.renewed_at = renewed_at,
            Some(_) => {}
            None => {
                // The epoch keeps an id from meaning something else to a later manager.
                self.last_recommendation =
                    self.last_recommendation.max(self.config.epoch.0 % 997 * 1000) + 1;
                let recommendation =
                    Recommendation { id: self.last_recommendation, host, action, renewed_at };
                self.recommendations.insert(host, recommendation.clone());
                self.record(Record::Recommended(recommendation));
            }
        }
    }

    pub(super) fn expire_recommendations(&mut self) {
        let (now, life) = (self.cluster.now, self.config.review_period * LIFE_PERIODS);
        self.recommendations.retain(|_, known| now < known.renewed_at + life);
    }

    pub(super) fn approve(&mut self, id: u64) -> Result<(), OrderError> {
        let host = self
            .recommendations()
            .find(|known| known.id == id)
            .ok_or(OrderError::NoSuchRecommendation)?
            .host;
        match self.recommendations.shift_remove(&host).map(|known| known.action) {
            Some(Action::Migrate(purpose, moves)) => {
                let has_room = |planned: &Move| {
                    let guest =
                        self.movable(planned.vm, purpose).filter(|(source, _)| *source == host);
                    guest.is_some_and(|(_, guest)| {
                        self.cluster.host(planned.target).has_room_for(guest)
                    })
                };
                if !moves.iter().all(has_room) || !self.carry_out_batch(purpose, &moves, true) {
                    return Err(OrderError::Outdated);
                }
                // Its destinations must not now be emptied on old advice.
                self.recommendations
                    .retain(|source, _| moves.iter().all(|planned| planned.target != *source));
            }
            Some(Action::Sleep) | None => {
                match (self.cluster.host(host).state, self.why_awake(host)) {
                    (HostState::Awake, None) if self.mode_for(host) > crate::Mode::Observe => {
                        self.power_off(host)
                    }
                    (HostState::Awake, None) => return Err(OrderError::Observing),
                    (HostState::Awake, Some(reason)) => {
                        return Err(OrderError::MustStayAwake(reason));
                    }
                    (state, _) => return Err(OrderError::NotAwake(state)),
                }
            }
        }
        Ok(())
    }
}
