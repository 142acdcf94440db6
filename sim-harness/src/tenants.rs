//! The `[[tenants]]` and `[budget]` tables, which a fleet file and the manager's file share.

use std::time::Duration;

use ebb_core::tenancy::{Cap, Tenancy, Tenant};
use ebb_core::{Name, Time};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::quantity;
use crate::trace::rates;

const TENANTS_MAX: usize = 10_000;
const SLOTS_MAX: u64 = 100_000_000;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct TenantTable {
    pub(crate) name: String,
    pub(crate) slots: u32,
    /// In a replay, the groups of a job log whose jobs are this tenant's.
    #[serde(default)]
    pub(crate) groups: Vec<u32>,
    /// In a replay, whether those jobs are pre-emptible, which by default they are.
    pub(crate) preemptible: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct BudgetTable {
    lending: Option<bool>,
    slot_price_per_hour: Option<f64>,
    cost_cap: Option<f64>,
    period: Option<String>,
    deadline: Option<toml::Value>,
}

/// `origin` is the Unix time of a replay's start, in milliseconds. A live manager has none.
pub fn read_tenancy(
    tables: &[TenantTable],
    budget: &BudgetTable,
    origin: Option<i64>,
) -> Result<Tenancy, String> {
    if let Some(name) = tables.iter().map(|table| &table.name).duplicates().next() {
        return Err(format!("the tenant `{name}` is listed twice"));
    }
    if let Some(group) = tables.iter().flat_map(|table| &table.groups).duplicates().next() {
        return Err(format!("the group {group} is listed twice"));
    }
    if tables.len() > TENANTS_MAX
        || tables.iter().map(|table| u64::from(table.slots)).sum::<u64>() > SLOTS_MAX
    {
        return Err(format!("there may be {TENANTS_MAX} tenants, with {SLOTS_MAX} slots in all"));
    }
    let tenant = |table: &TenantTable| {
        Name::new(&table.name)
            .map(|name| Tenant { name, slots: table.slots })
            .map_err(|error| format!("a tenant: {error}"))
    };
    let (defaults, price) = (Tenancy::default(), budget.slot_price_per_hour.unwrap_or(0.0));
    let period = budget.period.as_deref().map_or(Ok(defaults.period), quantity::duration)?;
    if [price, budget.cost_cap.unwrap_or(0.0)].iter().any(|amount| !(0.0..1e15).contains(amount))
        || period < Duration::from_secs(60)
    {
        return Err("`slot_price_per_hour` and `cost_cap` must not be negative, and `period` is at least a minute".into());
    }
    let deadline = |text: &str| match (quantity::duration(text), rates::instant(text)) {
        (Ok(span), _) if origin.is_some() => Ok(Time::ZERO + span),
        (_, Some(instant)) => Ok(Time((instant - origin.unwrap_or(0)).max(0) as u64)),
        _ => Err(format!(
            "`deadline`: `{text}` is not a time such as 2027-03-01T18:00Z or, in a replay, a duration"
        )),
    };
    let cap = match (budget.cost_cap, &budget.deadline) {
        (Some(_), Some(_)) => return Err("give `cost_cap` or `deadline`, and not both".into()),
        (Some(_), None) if price == 0.0 => {
            return Err("`cost_cap` needs a `slot_price_per_hour`".into());
        }
        (Some(cost), None) => Some(Cap::Cost(cost)),
        (None, Some(time)) => Some(Cap::Time(deadline(&quantity::time_text(time))?)),
        (None, None) => None,
    };
    Ok(Tenancy {
        tenants: tables.iter().map(tenant).try_collect()?,
        lending: budget.lending.unwrap_or(defaults.lending),
        price,
        period,
        cap,
    })
}
