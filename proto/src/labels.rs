//! What an owner says of a VM, and is told of its tenants.

use std::time::Duration;

use ebb_core::tenancy::{Statement, TenantStatement};
use ebb_core::{CacheScore, Class, Job, Label, Name, Tenure};

use crate::v1;
use crate::values::{Malformed, Wire};

/// No name is an empty string.
pub(crate) fn encode_name(name: &Option<Name>) -> String {
    name.as_ref().map(Name::to_string).unwrap_or_default()
}

pub(crate) fn decode_name(text: &str) -> Result<Option<Name>, Malformed> {
    Ok((!text.is_empty()).then(|| Name::new(text)).transpose()?)
}

/// Over 30,000 years.
const DURATION_MS_MAX: u64 = 1 << 50;
const CLASSES: [v1::Class; 4] =
    [v1::Class::Intense, v1::Class::Discrete, v1::Class::Concurrent, v1::Class::NonHpc];

impl Wire for Label {
    type Form = v1::Label;

    fn encode(&self) -> v1::Label {
        v1::Label {
            class: CLASSES[self.class as usize].into(),
            cache_score: self.score.get(),
            application: encode_name(&self.application),
            job: self.job.as_ref().map(|job| job.name.to_string()).unwrap_or_default(),
            job_size: self.job.as_ref().map_or(0, |job| job.size),
            duration_ms: self.duration.map_or(0, |duration| duration.as_millis() as u64),
            tenant: self
                .tenure
                .as_ref()
                .map(|tenure| tenure.tenant.to_string())
                .unwrap_or_default(),
            preemptible: self.tenure.as_ref().is_some_and(|tenure| tenure.preemptible),
        }
    }

    fn decode(form: v1::Label) -> Result<Self, Malformed> {
        let class = CLASSES
            .iter()
            .position(|&class| i32::from(class) == form.class)
            .ok_or(Malformed::Missing)?;
        if form.preemptible && form.tenant.is_empty() {
            return Err(Malformed::NoTenant);
        }
        if form.duration_ms > DURATION_MS_MAX {
            return Err(Malformed::Number);
        }
        Ok(Self {
            class: Class::ALL[class],
            duration: (form.duration_ms > 0).then(|| Duration::from_millis(form.duration_ms)),
            tenure: decode_name(&form.tenant)?
                .map(|tenant| Tenure { tenant, preemptible: form.preemptible }),
            score: CacheScore::new(form.cache_score)?,
            application: decode_name(&form.application)?,
            job: decode_name(&form.job)?.map(|name| Job { name, size: form.job_size }),
        })
    }
}

impl From<Statement> for v1::TenantList {
    fn from(statement: Statement) -> Self {
        let tenant = |TenantStatement {
                          account,
                          slots,
                          busy,
                          lent,
                          borrowed,
                          jobs_waiting,
                          mean_wait_s,
                          p95_wait_s,
                      }| v1::TenantInfo {
            name: account.name,
            slots,
            busy,
            lent,
            borrowed,
            jobs_waiting: jobs_waiting as u64,
            cost: account.cost,
            slot_hours: account.slot_hours,
            lent_slot_hours: account.lent_slot_hours,
            borrowed_slot_hours: account.borrowed_slot_hours,
            lost_slot_hours: account.lost_slot_hours,
            evictions: account.evictions,
            pauses: account.pauses,
            jobs_finished: account.jobs_finished,
            mean_wait_s,
            p95_wait_s,
            last_finish_s: account.last_finish_s,
        };
        let Statement {
            tenants,
            slots_allowed,
            cost_cap,
            period_spent,
            period_spent_max,
            overrun,
            deadline_missed,
        } = statement;
        Self {
            tenants: tenants.into_iter().map(tenant).collect(),
            slots_allowed,
            cost_cap,
            period_spent,
            period_spent_max,
            overrun,
            deadline_missed,
        }
    }
}
