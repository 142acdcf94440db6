//! What each tenant has used, lent, spent and waited.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cap, Farms, Tenancy};
use crate::Time;

/// Waits are counted in steps of this factor, so a percentile is within 1%.
const WAIT_STEP: f64 = 1.01;

/// Since the tenant was first known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub name: String,
    pub cost: f64,
    pub slot_hours: f64,
    pub lent_slot_hours: f64,
    pub borrowed_slot_hours: f64,
    pub lost_slot_hours: f64,
    pub evictions: u64,
    pub pauses: u64,
    pub jobs_finished: u64,
    /// On the manager's clock.
    pub last_finish_s: f64,
    /// Of finished jobs, for slots, before their first start and after any eviction or pause.
    waited_s: f64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    waits: BTreeMap<u16, u64>,
}

impl Account {
    pub(super) fn count_finished(&mut self, now: Time, waited: Duration) {
        (self.jobs_finished, self.last_finish_s) = (self.jobs_finished + 1, now.as_secs());
        self.waited_s += waited.as_secs_f64();
        *self
            .waits
            .entry((waited.as_secs_f64().ln_1p() / WAIT_STEP.ln()).round() as u16)
            .or_default() += 1;
    }

    fn p95_wait_s(&self) -> f64 {
        let mut seen = 0;
        let is_past = |(_, jobs): &(&u16, &u64)| {
            seen += **jobs;
            seen * 20 >= self.jobs_finished * 19
        };
        self.waits.iter().find(is_past).map_or(0.0, |(&step, _)| WAIT_STEP.powi(step.into()) - 1.0)
    }
}

/// What a store must keep beside the jobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Books {
    pub(super) billed_ms: u64,
    pub(super) period_spent: f64,
    period_spent_max: f64,
    /// Past the cap, over all periods that have ended.
    overrun: f64,
    /// Those of the file come first, in its order.
    pub(super) accounts: Vec<Account>,
}

impl Books {
    pub(super) fn new(now: Time, terms: &Tenancy) -> Self {
        let accounts = terms
            .tenants
            .iter()
            .map(|tenant| Account { name: tenant.name.to_string(), ..Account::default() });
        Self { billed_ms: now.0, accounts: accounts.collect(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TenantStatement {
    #[serde(flatten)]
    pub account: Account,
    pub slots: u32,
    /// Now, in slots: held by its jobs, held by others' jobs on its farm, and the reverse.
    pub busy: u32,
    pub lent: u32,
    pub borrowed: u32,
    pub jobs_waiting: usize,
    pub mean_wait_s: f64,
    pub p95_wait_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Statement {
    pub tenants: Vec<TenantStatement>,
    /// How many slots the cap lets be busy now.
    pub slots_allowed: u32,
    pub cost_cap: Option<f64>,
    pub period_spent: f64,
    pub period_spent_max: f64,
    /// What ordinary work has spent past the cap, in all periods.
    pub overrun: f64,
    pub deadline_missed: bool,
}

impl Farms {
    pub fn books(&self) -> &Books {
        &self.books
    }

    /// Call this before the jobs are restored. They are then billed for the time since.
    pub(crate) fn restore_books(&mut self, mut stored: Books) {
        for account in &mut self.books.accounts {
            if let Some(index) = stored.accounts.iter().position(|known| known.name == account.name)
            {
                *account = stored.accounts.remove(index);
            }
        }
        self.books.accounts.append(&mut stored.accounts);
        self.books = Books {
            accounts: std::mem::take(&mut self.books.accounts),
            billed_ms: stored.billed_ms.min(self.books.billed_ms),
            ..stored
        };
    }

    /// Charges for the slots that have been busy since the last call.
    pub fn bill(&mut self, now: Time) {
        while self.books.billed_ms < now.0 {
            let period_end = self.period_end();
            let until = period_end.min(now);
            let hours = until.since(Time(self.books.billed_ms)).as_secs_f64() / 3600.0;
            for (farm, account) in self.farms.iter().zip(&mut self.books.accounts) {
                let [busy, lent, borrowed] =
                    [farm.busy, farm.lent, farm.borrowed].map(|slots| f64::from(slots) * hours);
                (account.slot_hours, account.cost) =
                    (account.slot_hours + busy, account.cost + busy * self.terms.price);
                (account.lent_slot_hours, account.borrowed_slot_hours) =
                    (account.lent_slot_hours + lent, account.borrowed_slot_hours + borrowed);
                self.books.period_spent += busy * self.terms.price;
            }
            self.books.period_spent_max = self.books.period_spent_max.max(self.books.period_spent);
            self.books.billed_ms = until.0;
            if until == period_end {
                (self.books.overrun, self.books.period_spent) = (self.overrun(), 0.0);
            }
        }
    }

    fn overrun(&self) -> f64 {
        let Some(Cap::Cost(cap)) = self.terms.cap else { return self.books.overrun };
        // Less than this is the rounding of a sum.
        self.books.overrun
            + Some(self.books.period_spent - cap).filter(|&over| over > cap * 1e-9).unwrap_or(0.0)
    }

    /// As of the last call to [`Farms::bill`].
    pub fn statement(&self) -> Statement {
        let tenant = |((farm, terms), account): ((&super::Farm, &super::Tenant), &Account)| {
            TenantStatement {
                slots: terms.slots,
                busy: farm.busy,
                lent: farm.lent,
                borrowed: farm.borrowed,
                jobs_waiting: farm.ordinary_queue.len() + farm.preemptible_queue.len(),
                mean_wait_s: account.waited_s / account.jobs_finished.max(1) as f64,
                p95_wait_s: account.p95_wait_s(),
                account: Account { waits: BTreeMap::new(), ..account.clone() },
            }
        };
        let last_work =
            self.books.accounts.iter().map(|account| account.last_finish_s).fold(0.0, f64::max);
        let last_work =
            if self.tickets.is_empty() { last_work } else { Time(self.books.billed_ms).as_secs() };
        Statement {
            tenants: self
                .farms
                .iter()
                .zip(&self.terms.tenants)
                .zip(&self.books.accounts)
                .map(tenant)
                .collect(),
            slots_allowed: self.limit,
            cost_cap: if let Some(Cap::Cost(cap)) = self.terms.cap { Some(cap) } else { None },
            period_spent: self.books.period_spent,
            period_spent_max: self.books.period_spent_max,
            overrun: self.overrun(),
            deadline_missed: matches!(self.terms.cap, Some(Cap::Time(deadline)) if last_work > deadline.as_secs()),
        }
    }
}
