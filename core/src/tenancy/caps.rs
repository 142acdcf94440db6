//! How many slots a cap on cost or time lets be busy.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Cap, Farms, Ticket};
use crate::Time;

const REVIEW: Duration = Duration::from_secs(60);

fn hours(span: Duration) -> f64 {
    span.as_secs_f64() / 3600.0
}

impl Ticket {
    /// As of when it last started or stopped. `None` if its owner did not say, or was wrong.
    pub(super) fn work_left(&self) -> Option<Duration> {
        self.duration?.checked_sub(self.done).filter(|left| !left.is_zero())
    }
}

/// The work that waits.
#[derive(Default)]
pub(super) struct Backlog {
    slot_ms: u128,
    /// How many jobs have each amount left.
    lengths: BTreeMap<Duration, u32>,
    /// Of jobs whose length is unknown.
    open_ended_slots: u64,
}

impl Backlog {
    pub fn count(&mut self, ticket: &Ticket, sign: i32) {
        let slots = i64::from(sign) * i64::from(ticket.slots);
        let Some(left) = ticket.work_left() else {
            return self.open_ended_slots = self.open_ended_slots.strict_add_signed(slots);
        };
        self.slot_ms = self.slot_ms.strict_add_signed(left.as_millis() as i128 * i128::from(slots));
        let jobs = self.lengths.entry(left).or_default();
        *jobs = jobs.strict_add_signed(sign);
        if *jobs == 0 {
            self.lengths.remove(&left);
        }
    }
}

impl Farms {
    /// The slot-hours of all known work. What has no known end counts for `open_hours`, and no
    /// running job for more than `most_hours`.
    fn known_work(&self, now: Time, open_hours: f64, most_hours: f64) -> f64 {
        let left = |end: Option<Time>| {
            end.filter(|&end| end >= now)
                .map_or(open_hours, |end| hours(end.since(now)).min(most_hours))
        };
        let running: f64 =
            self.running.iter().map(|&(end, _, slots)| f64::from(slots) * left(end)).sum();
        let open_ended = if self.backlog.open_ended_slots > 0 {
            self.backlog.open_ended_slots as f64 * open_hours
        } else {
            0.0
        };
        running + self.backlog.slot_ms as f64 / 3.6e6 + open_ended
    }

    /// In slot-hours.
    fn affordable(&self, cap: f64) -> f64 {
        (cap - self.books.period_spent).max(0.0) / self.terms.price
    }

    pub(super) fn slots_allowed(&self, now: Time) -> u32 {
        let all = self.terms.slots();
        match self.terms.cap {
            None => all,
            Some(Cap::Cost(cap)) => {
                let (left, affordable) =
                    (hours(self.period_end().since(now)), self.affordable(cap));
                let even = (affordable / left) as u32;
                // At the least, every slot must be paid for until the clock's next tick.
                let has_a_tick = affordable >= f64::from(all) * hours(Duration::from_millis(2));
                if even >= all || (has_a_tick && self.known_work(now, left, left) <= affordable) {
                    all
                } else {
                    even
                }
            }
            Some(Cap::Time(deadline)) => {
                let running =
                    self.running.last().and_then(|&(end, ..)| end).map(|end| end.since(now));
                let longest = self
                    .backlog
                    .lengths
                    .last_key_value()
                    .map(|(&left, _)| left)
                    .max(running)
                    .unwrap_or_default();
                let even = (self.known_work(now, f64::INFINITY, f64::INFINITY)
                    / hours(deadline.since(now).saturating_sub(longest)))
                .ceil();
                // With no time left this is not a number, or infinite.
                let even = if even < f64::from(all) { even as u32 } else { all };
                even.max(self.busy()).max(self.largest_head()).min(all)
            }
        }
    }

    /// A gang cannot start by halves, however far off the deadline.
    fn largest_head(&self) -> u32 {
        let heads = self.farms.iter().filter_map(|farm| farm.preemptible_queue.first_key_value());
        heads.map(|(_, job)| self.tickets[job].slots).max().unwrap_or(0)
    }

    pub(super) fn period_end(&self) -> Time {
        Time(self.books.billed_ms).next_beat(self.terms.period, Duration::ZERO)
    }

    /// Each minute under a cap and, since a job can outlast its estimate, before the money runs out.
    pub(super) fn next_review(&self, now: Time) -> Option<Time> {
        let (cap, usual) = (
            self.terms.cap.filter(|_| !self.tickets.is_empty())?,
            (now + REVIEW).min(self.period_end()),
        );
        match cap {
            Cap::Cost(cap) if self.farms.iter().any(|farm| farm.preemptible > 0) => {
                let lasts_ms = (self.affordable(cap) / f64::from(self.busy()) * 3.6e6) as u64;
                Some(usual.min(Time(now.0.saturating_add(lasts_ms.max(1)))))
            }
            _ => Some(usual),
        }
    }
}
