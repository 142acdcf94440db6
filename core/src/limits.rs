use std::time::Duration;

use crate::CacheLimits;

/// Restraints that the manager puts on every policy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Allocated RAM stays within a host's memory times this. It binds even with limits off.
    pub memory_overcommit: f64,
    /// They bind wherever admission is on, even with limits off.
    pub cache: CacheLimits,
    /// Whether a VM may migrate to another site. It too binds with limits off.
    pub migrate_between_sites: bool,
    /// The awake hosts must be able to absorb the loss of this many of the largest.
    pub spare_hosts: u32,
    /// At once, in and out together.
    pub migrations_per_host: u32,
    /// At once in the cluster. `None` means a tenth of the awake hosts, and at least 4.
    pub migrations_total: Option<u32>,
    /// How long a VM stays put after a move, unless its host is overloaded.
    pub vm_rest: Duration,
    /// How long a woken host stays on.
    pub min_awake: Duration,
    /// How long a host stays off before it may be woken.
    pub min_asleep: Duration,
    /// Granted in any 24 hours.
    pub migrations_per_day: Option<u32>,
    /// How long a host may take to come up or go down. `None` means twice its boot, and 5 minutes.
    pub power_timeout: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_overcommit: 1.0,
            cache: CacheLimits::default(),
            migrate_between_sites: false,
            spare_hosts: 1,
            migrations_per_host: 2,
            migrations_total: None,
            vm_rest: Duration::from_secs(30 * 60),
            min_awake: Duration::from_secs(30 * 60),
            min_asleep: Duration::ZERO,
            migrations_per_day: None,
            power_timeout: None,
        }
    }
}

impl Limits {
    /// Only the hard rules remain, as in the published simulations.
    pub fn lifted(self) -> Self {
        Self {
            memory_overcommit: self.memory_overcommit,
            cache: self.cache,
            migrate_between_sites: self.migrate_between_sites,
            spare_hosts: 0,
            migrations_per_host: u32::MAX,
            migrations_total: Some(u32::MAX),
            vm_rest: Duration::ZERO,
            min_awake: Duration::ZERO,
            ..Self::default()
        }
    }

    pub fn migrations_in_cluster(&self, awake_hosts: usize) -> usize {
        self.migrations_total.map_or((awake_hosts / 10).max(4), |total| total as usize)
    }
}

/// What a migration adds to its destination, as a share of the VM's CPU demand.
pub const MIGRATION_LOAD: f64 = 0.1;
