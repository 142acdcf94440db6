//! Who gets which slots: owners first, at once, and then borrowers.

use std::cmp::Reverse;

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{Decision, Farms, Ticket};
use crate::{NameId, Time};

/// A job that has been evicted this often waits for its own farm, if that could hold it.
const EVICTIONS_MAX: u32 = 3;

type Decisions = Vec<(NameId, Decision)>;

impl Farms {
    pub(super) fn share_out(&mut self, now: Time, out: &mut Decisions) {
        // Each step can make an earlier one possible again.
        while self.start_an_owner(now, out)
            || self.pause_one(now, out)
            || (self.terms.lending && self.lend_once(now, out))
        {}
    }

    /// The first in a farm's queue. Ordinary work goes before all that is pre-emptible.
    fn head(&self, farm: usize) -> Option<(NameId, &Ticket)> {
        let fits = |job: &&NameId| self.tickets[*job].slots <= self.terms.tenants[farm].slots;
        let farm = &self.farms[farm];
        let job = farm.ordinary_queue.values().chain(farm.preemptible_queue.values()).find(fits)?;
        Some((*job, &self.tickets[job]))
    }

    fn start_an_owner(&mut self, now: Time, out: &mut Decisions) -> bool {
        let could_start = |&(_, ticket): &(NameId, &Ticket)| {
            let farm = &self.farms[ticket.tenant];
            let evictable = || self.pausable[1].values().map(|job| self.tickets[job].slots);
            let excess = (self.busy() + ticket.slots).saturating_sub(self.limit);
            let is_affordable = || {
                excess == 0
                    || evictable()
                        .scan(0, |sum, slots| {
                            *sum += slots;
                            Some(*sum)
                        })
                        .any(|sum| sum >= excess)
            };
            farm.free + farm.lent >= ticket.slots && (!ticket.preemptible || is_affordable())
        };
        // Those with free slots go first, and then the oldest.
        let order = |&(_, ticket): &(NameId, &Ticket)| {
            (self.farms[ticket.tenant].free < ticket.slots, ticket.rank)
        };
        let heads = (0..self.farms.len()).filter_map(|farm| self.head(farm));
        let Some((job, &Ticket { tenant, slots, preemptible, .. })) =
            heads.filter(could_start).min_by_key(order)
        else {
            return false;
        };
        while self.farms[tenant].free < slots
            && let Some((_, &borrower)) = self.farms[tenant].borrowers.last_key_value()
        {
            self.stop(now, borrower, Decision::Evict, out);
        }
        while preemptible
            && self.busy() + slots > self.limit
            && let Some((_, &borrower)) = self.pausable[1].last_key_value()
        {
            // The owner's own slots are free, so the budget is the cause, and no work need be lost.
            self.stop(now, borrower, Decision::Pause, out);
        }
        self.start(now, job, vec![(tenant, slots)], out);
        true
    }

    /// Borrowers first, and the newest first.
    fn pause_one(&mut self, now: Time, out: &mut Decisions) -> bool {
        let newest =
            self.pausable.iter().rev().find_map(|line| line.last_key_value()).map(|(_, &job)| job);
        newest
            .filter(|_| self.busy() > self.limit)
            .map(|job| self.stop(now, job, Decision::Pause, out))
            .is_some()
    }

    /// To the tenant with the most jobs waiting for each slot that it owns.
    fn lend_once(&mut self, now: Time, out: &mut Decisions) -> bool {
        let room = self
            .farms
            .iter()
            .map(|farm| farm.free)
            .sum::<u32>()
            .min(self.limit.saturating_sub(self.busy()));
        let hopeful = self.farms.iter().zip(&self.terms.tenants).filter_map(|(farm, tenant)| {
            let (&rank, &job) = farm
                .hopeful
                .first_key_value()
                .filter(|(_, job)| self.tickets[*job].slots <= room)?;
            let waiting = farm.ordinary_queue.len() + farm.preemptible_queue.len();
            Some((OrderedFloat(waiting as f64 / f64::from(tenant.slots)), Reverse(rank), job))
        });
        let Some((.., job)) = hopeful.max() else { return false };
        let Ticket { tenant, slots: mut wanted, .. } = self.tickets[&job];
        // Its own farm's free slots are kept for ordinary work that waits for more.
        let lenders = (0..self.farms.len())
            .filter(|&farm| farm != tenant || self.farms[farm].ordinary_queue.is_empty());
        let take = |farm: usize| {
            let taken = self.farms[farm].free.min(wanted);
            wanted -= taken;
            (taken > 0).then_some((farm, taken))
        };
        let held = lenders
            .sorted_by_key(|&farm| (farm != tenant, Reverse(self.farms[farm].free)))
            .filter_map(take)
            .collect();
        (wanted == 0).then(|| self.start(now, job, held, out)).is_some()
    }

    fn start(&mut self, now: Time, job: NameId, held: Vec<(usize, u32)>, out: &mut Decisions) {
        self.dequeue(job);
        self.tickets.entry(job).and_modify(|ticket| {
            ticket.waited += now.since(std::mem::replace(&mut ticket.since, now))
        });
        self.occupy(job, held);
        out.push((job, Decision::Start));
    }

    fn stop(&mut self, now: Time, job: NameId, decision: Decision, out: &mut Decisions) {
        self.vacate(job);
        let Some(ticket) = self.tickets.get_mut(&job) else { return };
        ticket.done += now.since(std::mem::replace(&mut ticket.since, now));
        let account = &mut self.books.accounts[ticket.tenant];
        if decision == Decision::Evict {
            account.lost_slot_hours +=
                f64::from(ticket.slots) * std::mem::take(&mut ticket.done).as_secs_f64() / 3600.0;
            (ticket.evictions, account.evictions) = (ticket.evictions + 1, account.evictions + 1);
        } else {
            account.pauses += 1;
        }
        self.enqueue(job);
        out.push((job, decision));
    }

    pub(super) fn enqueue(&mut self, job: NameId) {
        let ticket = &self.tickets[&job];
        let farm = &mut self.farms[ticket.tenant];
        (if ticket.preemptible { &mut farm.preemptible_queue } else { &mut farm.ordinary_queue })
            .insert(ticket.rank, job);
        if ticket.preemptible
            && (ticket.evictions < EVICTIONS_MAX
                || ticket.slots > self.terms.tenants[ticket.tenant].slots)
        {
            farm.hopeful.insert(ticket.rank, job);
        }
        self.backlog.count(ticket, 1);
    }

    pub(super) fn dequeue(&mut self, job: NameId) {
        let ticket = &self.tickets[&job];
        let farm = &mut self.farms[ticket.tenant];
        [&mut farm.ordinary_queue, &mut farm.preemptible_queue, &mut farm.hopeful]
            .into_iter()
            .for_each(|line| _ = line.remove(&ticket.rank));
        self.backlog.count(ticket, -1);
    }

    pub(super) fn occupy(&mut self, job: NameId, held: Vec<(usize, u32)>) {
        self.sequence += 1;
        self.tickets
            .entry(job)
            .and_modify(|ticket| (ticket.held, ticket.started) = (held, self.sequence));
        self.count_slots(job, 1);
    }

    pub(super) fn vacate(&mut self, job: NameId) {
        self.count_slots(job, -1);
        self.tickets.entry(job).and_modify(|ticket| ticket.held.clear());
    }

    /// Enters (`sign` 1) or removes (-1) a running job everywhere that it is counted.
    fn count_slots(&mut self, job: NameId, sign: i32) {
        let ticket = &self.tickets[&job];
        let add = |count: &mut u32, slots: u32, sign: i32| {
            *count = count.strict_add_signed(sign * slots as i32)
        };
        let list = |line: &mut super::Line| {
            _ = if sign > 0 {
                line.insert(ticket.started, job)
            } else {
                line.remove(&ticket.started)
            }
        };
        for &(farm, slots) in &ticket.held {
            add(&mut self.farms[farm].free, slots, -sign);
            if farm != ticket.tenant {
                add(&mut self.farms[farm].lent, slots, sign);
                add(&mut self.farms[ticket.tenant].borrowed, slots, sign);
                list(&mut self.farms[farm].borrowers);
            }
        }
        add(&mut self.farms[ticket.tenant].busy, ticket.slots, sign);
        if ticket.preemptible {
            add(&mut self.farms[ticket.tenant].preemptible, ticket.slots, sign);
            list(&mut self.pausable[usize::from(ticket.is_borrower())]);
        }
        let entry = (ticket.work_left().map(|left| ticket.since + left), job, ticket.slots);
        _ = if sign > 0 { self.running.insert(entry) } else { self.running.remove(&entry) };
    }
}
