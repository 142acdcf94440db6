//! The `[limits]` table, which a fleet file and the manager's file share.

use ebb_core::{CacheLimits, CacheScore, Limits};
use serde::{Deserialize, Serialize};

use crate::quantity;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct LimitsTable {
    memory_overcommit: Option<f64>,
    migrate_between_sites: Option<bool>,
    cache_alpha: Option<u32>,
    cache_beta: Option<u32>,
    spare_hosts: Option<u32>,
    migrations_per_host: Option<u32>,
    migrations_total: Option<u32>,
    migrations_per_day: Option<u32>,
    vm_rest: Option<String>,
    min_awake: Option<String>,
    min_asleep: Option<String>,
    power_timeout: Option<String>,
}

impl LimitsTable {
    /// With the defaults filled in.
    pub fn limits(&self) -> Result<Limits, String> {
        let defaults = Limits::default();
        let duration = |text: &Option<String>| text.as_deref().map(quantity::duration).transpose();
        let limits = Limits {
            memory_overcommit: self.memory_overcommit.unwrap_or(defaults.memory_overcommit),
            cache: CacheLimits {
                alpha: self.cache_alpha.unwrap_or(defaults.cache.alpha),
                beta: self
                    .cache_beta
                    .unwrap_or(defaults.cache.beta.min(self.cache_alpha.unwrap_or(u32::MAX))),
            },
            migrate_between_sites: self
                .migrate_between_sites
                .unwrap_or(defaults.migrate_between_sites),
            spare_hosts: self.spare_hosts.unwrap_or(defaults.spare_hosts),
            migrations_per_host: self.migrations_per_host.unwrap_or(defaults.migrations_per_host),
            migrations_total: self.migrations_total,
            migrations_per_day: self.migrations_per_day,
            vm_rest: duration(&self.vm_rest)?.unwrap_or(defaults.vm_rest),
            min_awake: duration(&self.min_awake)?.unwrap_or(defaults.min_awake),
            min_asleep: duration(&self.min_asleep)?.unwrap_or(defaults.min_asleep),
            power_timeout: duration(&self.power_timeout)?,
        };
        if !(limits.memory_overcommit > 0.0 && limits.memory_overcommit.is_finite()) {
            return Err("`memory_overcommit` must be a number above zero".into());
        }
        if !(CacheScore::MAX..=limits.cache.alpha).contains(&limits.cache.beta) {
            return Err("`cache_alpha` must be at least `cache_beta`, and that at least 30, the greatest score".into());
        }
        if limits.migrations_per_host == 0 || limits.migrations_total == Some(0) {
            return Err("`migrations_per_host` and `migrations_total` must be at least 1".into());
        }
        Ok(limits)
    }
}

impl From<Limits> for LimitsTable {
    fn from(limits: Limits) -> Self {
        let text = |span| Some(humantime::format_duration(span).to_string());
        Self {
            memory_overcommit: Some(limits.memory_overcommit),
            migrate_between_sites: Some(limits.migrate_between_sites),
            cache_alpha: Some(limits.cache.alpha),
            cache_beta: Some(limits.cache.beta),
            spare_hosts: Some(limits.spare_hosts),
            migrations_per_host: Some(limits.migrations_per_host),
            migrations_total: limits.migrations_total,
            migrations_per_day: limits.migrations_per_day,
            vm_rest: text(limits.vm_rest),
            min_awake: text(limits.min_awake),
            min_asleep: text(limits.min_asleep),
            power_timeout: limits.power_timeout.and_then(text),
        }
    }
}
