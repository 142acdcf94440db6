//! Rounds: invite, collect bids, and have the winner reserve. A round with several VMs places
//! them one after another, and commits all or none.

use ordered_float::OrderedFloat;
use rand::seq::SliceRandom;

use super::invitations::Audience;
use super::{Effect, HostState, Manager};
use crate::message::{Bid, Offer, Purpose, Request, ToAgent};
use crate::{Guest, HostId, OpId, Role, Time, Watts};

/// Past this, new VMs queue for a round.
const OPEN_ROUNDS_MAX: usize = 256;
/// Once most have answered and one has bid, the rest get this share of the reply timeout.
const STRAGGLER_SHARE: u32 = 50;

pub(super) struct Round {
    audience: Audience,
    offer: Offer,
    /// Still to place, last first.
    rest: Vec<Guest>,
    /// Reserved so far.
    held: Vec<OpId>,
    phase: Phase,
    invited: Vec<HostId>,
    answered: Vec<HostId>,
    /// Once bidding has closed: the best last.
    bids: Vec<(HostId, Bid)>,
    wave: Wave,
    deadline: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Bidding,
    /// Enough have answered.
    Closing,
    /// With the cost that it bid.
    Reserving(HostId, Watts),
}

#[derive(Clone, Copy, PartialEq)]
enum Wave {
    First,
    /// The first, cut short to a new VM's share of a burst's invitations.
    Rationed,
    /// The first again and in full, since those few did not bid and the VM would wait for a boot.
    Repeated,
    Second,
}

impl Round {
    pub fn new(source: Option<HostId>, offer: Offer, rest: Vec<Guest>, held: Vec<OpId>) -> Self {
        let (invited, answered, bids) = Default::default();
        let (phase, deadline) = (Phase::Bidding, Time::ZERO);
        Self {
            audience: Audience::new(source),
            offer,
            rest,
            held,
            phase,
            invited,
            answered,
            bids,
            wave: Wave::First,
            deadline,
        }
    }

    fn source(&self) -> Option<HostId> {
        self.audience.source
    }
}

impl Manager {
    pub(super) fn request(&mut self, from: HostId, request: Box<Request>) {
        match request.purpose {
            Purpose::Consolidation => self.consolidations.push(
                from,
                request,
                self.cluster.now + self.config.reply_timeout,
            ),
            Purpose::Relief => self.hear(from, &request),
            Purpose::Arrival => self.refuse(from),
        }
    }

    fn refuse(&mut self, host: HostId) {
        self.send(host, ToAgent::Answer { granted: Vec::new() });
    }

    pub(super) fn open_rounds(&mut self) {
        let cycle = self.policy.cycle();
        if let Some(cycle) = cycle.filter(|_| !self.arrivals.is_empty()) {
            self.cycle_at
                .get_or_insert(self.cluster.now.next_beat(cycle, std::time::Duration::ZERO));
        }
        while cycle.is_none()
            && self.rounds.len() < OPEN_ROUNDS_MAX
            && let Some(vm) = self.arrivals.pop_front()
        {
            let record = &mut self.vms[&vm];
            record.queued = false;
            if record.host.is_none() && record.op.is_none() {
                let guest = Guest::new(record.vm.clone());
                let offer = Offer::new(guest, Purpose::Arrival);
                self.invite(Round::new(None, offer, Vec::new(), Vec::new()));
            }
        }
        while let Some((from, request, hopeful)) = self.consolidations.next(&self.cluster) {
            if hopeful { self.hear(from, &request) } else { self.refuse(from) }
        }
    }

    pub(super) fn hear(&mut self, from: HostId, request: &Request) {
        let consolidation = request.purpose == Purpose::Consolidation;
        let host = self.cluster.host(from);
        let futile = consolidation
            && (host.roster.with_role(Role::Inbound).next().is_some()
                || !self.is_worth_draining(from));
        let futile = futile || self.is_halted(from, request.purpose, request.vms.len());
        let guests = request
            .vms
            .iter()
            .rev()
            .map(|&vm| self.movable(vm, request.purpose).filter(|(source, _)| *source == from));
        let mut rest: Vec<Guest> =
            guests.map(|found| Some(found?.1.clone())).collect::<Option<_>>().unwrap_or_default();
        let Some(guest) = rest.pop().filter(|_| !futile) else {
            return self.refuse(from);
        };
        if consolidation {
            self.consolidations.begin(from);
            self.cluster.bookkeeping(from).consolidating = true;
        }
        let offer = Offer {
            guest,
            purpose: request.purpose,
            ceiling: request.ceiling,
            budget: request.budget,
        };
        self.invite(Round::new(Some(from), offer, rest, Vec::new()));
    }

    /// A loop and not a recursion, since each VM of a large gang may be placed with no reply awaited.
    pub(super) fn invite(&mut self, round: Round) {
        if let Some(next) = &mut self.inviting {
            return next.push(round);
        }
        self.inviting = Some(Vec::new());
        self.send_wave(round);
        while let Some(round) = self.inviting.as_mut().and_then(Vec::pop) {
            self.send_wave(round);
        }
        self.inviting = None;
    }

    /// Sends the round's next wave of invitations.
    fn send_wave(&mut self, mut round: Round) {
        if let Some(host) = self.required_host(round.offer.guest.id(), round.source()) {
            return self.settle_for(round, Some(host));
        }
        if !self.invites {
            return self.fall_back(round);
        }
        round.audience = self.audience(round.source(), &round.offer);
        let sizes = self.policy.invitations();
        let mut before = std::mem::take(&mut round.invited);
        before.sort_unstable();
        let budget = self.config.invitations_per_second.filter(|_| round.source().is_none());
        let wanted = match (round.wave, budget) {
            (Wave::Second, _) => sizes.second.saturating_add(before.len()),
            (Wave::First, Some(budget)) => {
                self.bursts.share(self.cluster.now, budget).min(sizes.first)
            }
            _ => sizes.first,
        };
        if round.wave == Wave::First && wanted < sizes.first.min(self.cluster.awake().len()) {
            round.wave = Wave::Rationed;
        }
        let is_rationed = round.wave == Wave::Rationed;
        round.invited =
            self.draw_invited(round.audience, &round.offer, wanted, is_rationed, &before);
        if round.invited.is_empty() {
            return self.choose(round);
        }
        round.answered = Vec::with_capacity(round.invited.len());
        round.phase = Phase::Bidding;
        let op = self.next_op();
        let message = ToAgent::Invite { op, offer: round.offer.clone() };
        self.effects.push_back(Effect::Broadcast { to: round.invited.clone(), message });
        self.await_replies(op, round);
    }

    fn await_replies(&mut self, op: OpId, mut round: Round) {
        round.deadline = self.cluster.now + self.config.reply_timeout;
        self.rounds_due =
            Some(self.rounds_due.map_or(round.deadline, |due| due.min(round.deadline)));
        self.rounds.insert(op, round);
    }

    fn take_round(&mut self, op: OpId) -> Option<Round> {
        let round = self.rounds.swap_remove(&op);
        self.rounds_due = self.rounds_due.filter(|_| !self.rounds.is_empty());
        round
    }

    /// Returns whether this closed the bidding.
    pub(super) fn bid(&mut self, from: HostId, op: OpId, bid: Option<Bid>) -> bool {
        self.cluster.bookkeeping(from).unanswered = 0;
        let bidding = |round: &&mut Round| !matches!(round.phase, Phase::Reserving(..));
        let Some(round) = self.rounds.get_mut(&op).filter(bidding) else { return false };
        round.answered.push(from);
        round.bids.extend(bid.map(|bid| (from, bid)));
        if round.answered.len() >= round.invited.len() {
            self.take_round(op).into_iter().for_each(|round| self.close_bidding(round));
            return true;
        }
        if round.phase == Phase::Bidding
            && round.answered.len() * 2 >= round.invited.len()
            && !round.bids.is_empty()
        {
            let soon = self.cluster.now + self.config.reply_timeout / STRAGGLER_SHARE;
            (round.phase, round.deadline) = (Phase::Closing, round.deadline.min(soon));
            self.rounds_due = self.rounds_due.min(Some(round.deadline));
        }
        false
    }

    fn close_bidding(&mut self, mut round: Round) {
        round.bids.shuffle(&mut self.stream);
        round.bids.sort_by_key(|(_, bid)| OrderedFloat(bid.score));
        self.choose(round);
    }

    /// Asks the best bidder that is left to reserve.
    fn choose(&mut self, mut round: Round) {
        while let Some((host, bid)) = round.bids.pop() {
            let bidder = self.cluster.host(host);
            if bidder.state == HostState::Awake
                && round.audience.includes(bidder, &round.offer)
                && let Some(op) = self.hold(&round.offer, round.source(), host)
            {
                self.send(host, ToAgent::Reserve { op, offer: round.offer.clone(), forced: false });
                round.phase = Phase::Reserving(host, bid.cost);
                return self.await_replies(op, round);
            }
        }
        let sizes = self.policy.invitations();
        let has_second = sizes.second > 0 && self.cluster.awake().len() > sizes.first;
        if has_second && matches!(round.wave, Wave::First | Wave::Repeated) {
            round.wave = Wave::Second;
            self.invite(round);
        } else {
            self.fall_back(round);
        }
    }

    pub(super) fn reserved(&mut self, op: OpId, ok: bool) {
        let Some(mut round) = self.take_round(op) else { return self.answer_call(op, ok) };
        if let (true, Phase::Reserving(_, cost)) = (ok, round.phase) {
            round.offer.budget = round.offer.budget.map(|budget| budget - cost);
            self.placed_one(round, op);
        } else {
            self.withdraw(op);
            self.choose(round);
        }
    }

    /// Nobody bid: the policy may name a host, unless the move only serves consolidation.
    fn fall_back(&mut self, mut round: Round) {
        let source = round.source().map(|id| self.cluster.host(id));
        let named = match round.offer.purpose {
            Purpose::Consolidation => None,
            _ if self.cluster.is_full_for(&round.offer.guest.vm) => None,
            Purpose::Arrival | Purpose::Relief => {
                self.policy.place(&self.cluster, &round.offer, source)
            }
        };
        let needs_boot = |host: HostId| {
            self.cluster
                .hosts()
                .get(host.index())
                .is_some_and(|host| host.state != HostState::Awake)
        };
        if !named.is_some_and(needs_boot) {
            self.settle_for(round, named);
        } else if self.awaits_rejoins() {
            self.retry_soon();
            self.end(round, false);
        } else if round.wave == Wave::Rationed {
            round.wave = Wave::Repeated;
            self.invite(round);
        } else {
            self.settle_for(round, named);
        }
    }

    fn settle_for(&mut self, round: Round, host: Option<HostId>) {
        match host.and_then(|host| self.impose(&round.offer, round.source(), host)) {
            Some(op) => self.placed_one(round, op),
            None => self.end(round, false),
        }
    }

    fn placed_one(&mut self, mut round: Round, op: OpId) {
        round.held.push(op);
        match round.rest.pop() {
            Some(guest) => self.invite(Round::new(
                round.audience.source,
                Offer { guest, ..round.offer },
                round.rest,
                round.held,
            )),
            None => self.end(round, true),
        }
    }

    fn end(&mut self, round: Round, placed: bool) {
        if round.offer.purpose == Purpose::Consolidation {
            self.consolidations
                .end(&self.cluster, placed, round.offer.guest.is_in_job)
                .into_iter()
                .for_each(|host| self.cluster.bookkeeping(host).consolidating = false);
        }
        if let (None, Some(job)) = (round.source(), round.offer.guest.vm.job()) {
            return self.end_job_round(job.name.id(), &round.held, placed);
        }
        let whole = placed && self.permit(&round.held, false);
        if let Some(source) = round.source() {
            let granted =
                round.held.iter().filter(|_| whole).map(|op| self.moves[op].guest.id()).collect();
            self.send(source, ToAgent::Answer { granted });
        }
        self.commit_or_withdraw(&round.held, whole);
        if round.source().is_none() && !whole {
            self.wait(&round.offer.guest);
        }
    }

    pub(super) fn expire_rounds(&mut self) {
        let now = self.cluster.now;
        let overdue: Vec<_> =
            self.rounds.extract_if(.., |_, round| round.deadline <= now).collect();
        self.rounds_due = self.rounds.values().map(|round| round.deadline).min();
        for (op, mut round) in overdue {
            match round.phase {
                Phase::Bidding | Phase::Closing => {
                    round.answered.sort_unstable();
                    for &host in round
                        .invited
                        .iter()
                        .filter(|host| round.answered.binary_search(host).is_err())
                    {
                        let host = self.cluster.bookkeeping(host);
                        host.silent |= round.phase == Phase::Bidding;
                        host.unanswered = host.unanswered.saturating_add(1);
                    }
                }
                Phase::Reserving(host, _) => {
                    self.cluster.bookkeeping(host).silent = true;
                    self.withdraw(op);
                }
            }
            self.close_bidding(round);
        }
    }
}
