//! The manager's file. docs/configuration.md describes each key.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ebb_clock::Clock;
use ebb_core::policy::Registry;
use ebb_core::{Affinity, Duty, Group, Mode, Rules, Time, VmId, manager};
use ebb_pki::{Credentials, Role};
use ebb_sim::quantity::text;
use ebb_sim::{
    BudgetTable, InputError, LimitsTable, SiteTable, TenantTable, read_sites, read_tenancy,
    read_toml,
};
use itertools::Itertools;
use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::power::Switch;
use crate::windows::Window;
use crate::{Access, Config, Location};

/// What only a real cluster has. The default suits simulated hosts.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub rules: Rules,
    /// With none, nothing outlives the process, and real hosts are refused.
    pub store: Option<Location>,
    /// Where samples are kept in observe mode.
    pub(crate) history: Option<PathBuf>,
    /// Every host that the file names, with its power drivers in the order to try them.
    pub switches: BTreeMap<String, Vec<Switch>>,
    /// Every VM that a group names.
    pub(crate) grouped_vms: Vec<String>,
    pub(crate) windows: Vec<Window>,
    pub(crate) time_zone: Option<TimeZone>,
}

impl Site {
    pub(crate) fn is_window_open(&self) -> bool {
        let Some(zone) = &self.time_zone else { return true };
        let now = zone.to_datetime(jiff::Timestamp::now());
        self.windows.iter().any(|window| window.holds(now))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    listen: Option<SocketAddr>,
    tls: Option<PathBuf>,
    store: String,
    etcd_tls: Option<PathBuf>,
    history: Option<PathBuf>,
    /// For simulated hosts only.
    speed: Option<f64>,
    #[serde(default)]
    mode: Mode,
    policy: Option<String>,

    #[serde(default, deserialize_with = "text::some_duration")]
    period: Option<Duration>,
    #[serde(default)]
    guard_simulated: bool,
    time_zone: Option<String>,
    #[serde(default)]
    limits: LimitsTable,
    #[serde(default)]
    windows: Vec<Window>,
    #[serde(default)]
    hosts: Vec<HostTable>,
    #[serde(default)]
    groups: Vec<GroupTable>,
    #[serde(default)]
    sites: Vec<SiteTable>,
    #[serde(default)]
    tenants: Vec<TenantTable>,
    #[serde(default)]
    budget: BudgetTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostTable {
    name: String,
    #[serde(default)]
    roles: Vec<Duty>,
    #[serde(default)]
    power: Vec<Switch>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupTable {
    keep: Affinity,
    vms: Vec<String>,
}

impl File {
    fn site(mut self, folder: &Path) -> Result<Site, String> {
        self.hosts
            .iter_mut()
            .flat_map(|host| &mut host.power)
            .for_each(|switch| switch.resolve_paths(folder));
        if let Some(name) = self.hosts.iter().map(|host| &host.name).duplicates().next() {
            return Err(format!("the host `{name}` is listed twice"));
        }
        for (host, switch) in
            self.hosts.iter().flat_map(|host| host.power.iter().map(move |switch| (host, switch)))
        {
            switch
                .check()
                .map_err(|error| format!("host `{}`, {}: {error}", host.name, switch.name()))?;
        }
        let pairs = |affinity| {
            self.groups
                .iter()
                .filter(move |group| group.keep == affinity)
                .flat_map(|group| group.vms.iter().sorted().array_combinations::<2>())
        };
        let together: std::collections::BTreeSet<_> = pairs(Affinity::Together).collect();
        if let Some([one, other]) = pairs(Affinity::Apart).find(|pair| together.contains(pair)) {
            return Err(format!("`{one}` and `{other}` are to be kept both together and apart"));
        }
        let zone = self
            .time_zone
            .as_deref()
            .map_or_else(|| Ok(TimeZone::system()), TimeZone::get)
            .map_err(|error| format!("`time_zone`: {error}"))?;
        let group = |table: &GroupTable| Group {
            affinity: table.keep,
            vms: table.vms.iter().map(|name| VmId::named(name)).collect(),
        };
        let store = Location::parse(&self.store, self.etcd_tls.as_deref(), folder)?;
        let beside_store = if let Location::File(path) = &store {
            Some(path.with_extension("history"))
        } else {
            None
        };
        Ok(Site {
            rules: Rules {
                mode: self.mode,
                guard_simulated: self.guard_simulated,
                own_hostname: gethostname::gethostname().to_string_lossy().into(),
                duties: self
                    .hosts
                    .iter()
                    .map(|host| (host.name.clone(), host.roles.clone()))
                    .collect(),
                wakeable: self
                    .hosts
                    .iter()
                    .filter(|host| !host.power.is_empty())
                    .map(|host| host.name.clone())
                    .collect(),
                groups: self.groups.iter().map(group).collect(),
                pins: Default::default(),
                sites: read_sites(&self.sites, folder, Some(0))?.0,
                tenancy: read_tenancy(&self.tenants, &self.budget, None)?,
            },
            store: Some(store),
            history: self.history.map(|history| folder.join(history)).or(beside_store),
            grouped_vms: self.groups.into_iter().flat_map(|group| group.vms).unique().collect(),
            switches: self.hosts.into_iter().map(|host| (host.name, host.power)).collect(),
            time_zone: (!self.windows.is_empty()).then_some(zone),
            windows: self.windows,
        })
    }
}

impl Site {
    /// Reads only what is needed to reach the hosts' power, so it works with no certificates.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        read_toml::<File>(path)?
            .site(path.parent().unwrap_or(Path::new("")))
            .map_err(|cause| InputError::new(path, cause))
    }
}

impl Config {
    /// `store` and `tls` may be relative to the file.
    pub fn read(path: &Path, store: Option<&str>, registry: &Registry) -> Result<Self, InputError> {
        let (mut file, folder): (File, _) =
            (read_toml(path)?, path.parent().unwrap_or(Path::new("")));
        file.store = store.map_or(file.store, String::from);
        let error = |cause: &dyn std::fmt::Display| InputError::new(path, cause);
        let credentials = file
            .tls
            .as_ref()
            .map(|tls| Credentials::load(&folder.join(tls)))
            .transpose()
            .map_err(|cause| error(&cause))?;
        if credentials
            .as_ref()
            .is_some_and(|credentials| credentials.holder.subject.role != Role::Manager)
        {
            return Err(error(&"`tls` must be the folder `manager` that `ebb certs` made"));
        }
        let review_period = file.period.unwrap_or(Duration::from_secs(300));
        if review_period < Duration::from_secs(1) {
            return Err(error(&"`period` must be at least 1s"));
        }
        let speed = file.speed.unwrap_or(1.0);
        if !(1.0..=10_000.0).contains(&speed) {
            return Err(error(&"`speed` must be from 1 to 10000"));
        }
        let listen = file
            .listen
            .map_or_else(|| ebb_proto::DEFAULT_ADDRESS.parse(), Ok)
            .map_err(|cause| error(&cause))?;
        Ok(Self {
            listen,
            policy: registry
                .choose(file.policy.as_deref().unwrap_or(Registry::DEFAULT_POLICY))
                .map_err(|cause| error(&cause))?,
            // Agents mix the time of joining into it, so no choice here would repeat a run.
            seed: 1,
            limits: file.limits.limits().map_err(|cause| error(&cause))?,
            review_period,
            reply_timeout: manager::Config::REPLY_TIMEOUT.mul_f64(speed).min(review_period / 2),
            clock: Clock::running(Clock::unix().now(), speed),
            access: credentials
                .map_or(Access::SameUser, |credentials| Access::Tls(Box::new(credentials))),
            explain: true,
            site: file.site(folder).map_err(|cause| error(&cause))?,
        })
    }
}

/// When something happened on this clock, for a person to read.
pub(crate) fn when(clock: &Clock, time: Time) -> String {
    match jiff::Timestamp::from_second((time.0 / 1000) as i64) {
        Ok(instant) if clock.is_unix() => instant.to_string(),
        _ => format!(
            "at {}:{:02}:{:02}",
            time.0 / 3_600_000,
            time.0 / 60_000 % 60,
            time.0 / 1000 % 60
        ),
    }
}
