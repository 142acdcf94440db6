//! An agent as a source: the migration trial, and VMs that migrate out.

use super::{Agent, Command, Effect};
use crate::message::{Outcome, Peer, ToManager};
use crate::{OpId, Role, Time, VmId};

/// Far more than can be unsettled at once under any limits.
const OUTCOMES_KEPT: usize = 1024;

impl Agent {
    fn migration_probability(&self, now: Time) -> f64 {
        let ready = self.connected && self.has_sampled && !self.asking && !self.roster.is_empty();
        let consulted = self.consult(now).filter(|_| ready);
        consulted.map_or(0.0, |(policy, local)| policy.migration_probability(&local))
    }

    /// A host that cannot win a trial sets no timer, so a settled cluster costs nothing.
    pub(super) fn schedule_trial(&mut self, now: Time) {
        if self.trial_at.is_none()
            && let Some(period) = self.policy.as_ref().and_then(|policy| policy.monitoring_period())
            && self.migration_probability(now) > 0.0
        {
            self.trial_at = Some(now.next_beat(period, period.mul_f64(self.phase)));
        }
    }

    pub(super) fn run_migration_trial(&mut self, now: Time, out: &mut Vec<Effect>) {
        let probability =
            Some(self.migration_probability(now)).filter(|&probability| probability > 0.0);
        if !self.run_trial(None, probability, out) {
            return;
        }
        let mut stream = self.stream.clone();
        let request =
            self.consult(now).and_then(|(policy, local)| policy.request(&local, &mut stream));
        self.stream = stream;
        if let Some(request) = request {
            self.asking = true;
            out.push(Effect::Send(ToManager::Request(Box::new(request))));
        }
    }

    pub(super) fn answered(&mut self, now: Time, granted: &[VmId], out: &mut Vec<Effect>) {
        self.asking = false;
        granted.iter().for_each(|&vm| self.roster.change_role(vm, Role::Resident, Role::Leaving));
        let still_too_full =
            self.consult(now).is_some_and(|(policy, local)| policy.is_too_full(&local));
        if !granted.is_empty() && still_too_full {
            self.run_migration_trial(now, out);
        }
    }

    pub(super) fn keep(&mut self, vm: VmId) {
        if !self.is_sending(vm) {
            self.roster.change_role(vm, Role::Leaving, Role::Resident);
        }
    }

    pub(super) fn migrate(&mut self, op: OpId, vm: VmId, target: &Peer, out: &mut Vec<Effect>) {
        if self.outcome(op).is_some() || self.is_sending(vm) || !self.runs(vm) {
            return self.conclude(op, vm, Outcome::Failed, out);
        }
        self.roster.change_role(vm, Role::Resident, Role::Leaving);
        self.transfers.push((op, vm));
        out.push(Effect::Host(Command::Migrate { vm, target: target.clone() }));
    }

    pub(super) fn inspect(&mut self, op: OpId, vm: VmId, out: &mut Vec<Effect>) {
        self.conclude(op, vm, if self.runs(vm) { Outcome::Failed } else { Outcome::Unknown }, out);
    }

    pub(super) fn migrated(&mut self, vm: VmId, outcome: Outcome, out: &mut Vec<Effect>) {
        let Some(index) = self.transfers.iter().position(|&(_, sent)| sent == vm) else { return };
        let (op, _) = self.transfers.swap_remove(index);
        self.remember(op, outcome);
        let guest = match outcome {
            Outcome::Failed => {
                self.keep(vm);
                None
            }
            Outcome::Moved | Outcome::Unknown => self.roster.remove(vm).map(Box::new),
        };
        out.push(Effect::Send(ToManager::Migrated { op, vm, outcome, guest }));
    }

    /// Reports a migration that is not running. The verdict is final: a late `Migrate` gets it too.
    fn conclude(&mut self, op: OpId, vm: VmId, if_new: Outcome, out: &mut Vec<Effect>) {
        if self.transfers.contains(&(op, vm)) {
            return;
        }
        let outcome = self.outcome(op).unwrap_or_else(|| {
            self.remember(op, if_new);
            self.keep(vm);
            if_new
        });
        out.push(Effect::Send(ToManager::Migrated { op, vm, outcome, guest: None }));
    }

    pub(super) fn is_sending(&self, vm: VmId) -> bool {
        self.transfers.iter().any(|&(_, sent)| sent == vm)
    }

    fn outcome(&self, op: OpId) -> Option<Outcome> {
        let index = self.outcomes.binary_search_by_key(&op, |&(past, _)| past).ok()?;
        Some(self.outcomes[index].1)
    }

    fn remember(&mut self, op: OpId, outcome: Outcome) {
        if self.outcomes.len() == OUTCOMES_KEPT {
            self.outcomes.pop_front();
        }
        self.outcomes.insert(self.outcomes.partition_point(|&(past, _)| past < op), (op, outcome));
    }
}
