//! The hosts of a simulated cluster, and the TOML file that describes them.

mod sizing;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ebb_core::tenancy::{Tenancy, Tenant};
use ebb_core::{Duty, HostId, HostSpec, Limits, Location, Mhz, Name, PowerCurve, Watts};
use ebb_core::{Rules, Site, Tenure};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::input::{self, InputError};
use crate::trace::{TraceJob, rates};
use crate::{
    BudgetTable, LimitsTable, SiteTable, TenantTable, Trace, quantity, read_sites, read_tenancy,
};

pub(crate) use sizing::seats;

const HOSTS_MAX: usize = 1_000_000;
const BOOT_MAX: Duration = Duration::from_secs(24 * 3600);
/// Where the file does not say.
const HOSTS_PER_RACK: usize = 20;

/// Hosts in fleet order, which gives their ids.
#[derive(Clone, Debug)]
pub struct Fleet {
    hosts: Vec<Arc<HostSpec>>,
    pub limits: Limits,
    pub sites: Vec<Site>,
    /// The Unix time of a replay's start, in milliseconds.
    origin: i64,
    pub tenancy: Tenancy,
    /// The roles of hosts that must stay awake, by name. Usually empty.
    pub duties: BTreeMap<String, Vec<Duty>>,
    /// Where the VMs of a history begin, by the names that it gives its hosts. Usually empty.
    pub history_names: FxHashMap<String, HostId>,
    /// For each group of a job log that a tenant has.
    tenures: FxHashMap<u32, Tenure>,
    file: FleetFile,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct FleetFile {
    /// When a replay begins, in the sites' series.
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<Spanned<toml::Value>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sites: Vec<Spanned<SiteTable>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tenants: Vec<Spanned<TenantTable>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<Spanned<BudgetTable>>,
    limits: Option<Spanned<LimitsTable>>,
    hosts: Vec<Spanned<Group>>,
}

/// Identical hosts.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Group {
    name: String,
    #[serde(default = "one")]
    count: usize,
    cores: u32,
    core_mhz: f64,
    memory: String,
    network: String,
    watts: Vec<f64>,
    sleep_watts: f64,
    boot: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    site: Option<String>,
    /// Its name is then that of its host.
    #[serde(skip)]
    is_one_host: bool,
    /// One rack for them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    rack: Option<String>,
    /// So many in `rack-1`, so many in `rack-2`, and so on, beside those of other groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    per_rack: Option<std::num::NonZeroUsize>,
}

fn one() -> usize {
    1
}

impl Group {
    /// A two-socket Xeon 8352Y server. Watts: SPECpower_ssj2008 result 01182; the rest is assumed.
    fn default_server(count: usize) -> Self {
        Self {
            name: "host".into(),
            count,
            cores: 64,
            core_mhz: 2200.0,
            memory: "512GiB".into(),
            network: "10Gbit/s".into(),
            watts: vec![137., 185., 213., 242., 271., 301., 333., 365., 417., 478., 491.],
            sleep_watts: 10.0,
            boot: "180s".into(),
            is_one_host: false,
            site: None,
            rack: None,
            per_rack: None,
        }
    }

    fn spec(&self) -> Result<HostSpec, String> {
        let spec = HostSpec {
            name: self.name.as_str().into(),
            cores: self.cores,
            core_mhz: Mhz(self.core_mhz),
            memory: quantity::memory(&self.memory)?,
            network: quantity::bandwidth(&self.network)?,
            power: PowerCurve::new(&self.watts).map_err(|error| error.to_string())?,
            sleep_power: Watts(self.sleep_watts),
            boot: quantity::duration(&self.boot)?,
            location: Location::default(),
            real: None,
        };
        spec.validate().map_err(|error| error.to_string())?;
        if self.rack.is_some() && self.per_rack.is_some() {
            return Err("give `rack` or `per_rack`, and not both".into());
        }
        if spec.boot > BOOT_MAX {
            return Err("`boot` must be at most a day".into());
        }
        Ok(spec)
    }
}

fn inner<T: Clone>(tables: &[Spanned<T>]) -> Vec<T> {
    tables.iter().map(|table| table.get_ref().clone()).collect()
}

fn first_offset<T>(tables: &[Spanned<T>]) -> usize {
    tables.first().map_or(0, |table| table.span().start)
}

impl Fleet {
    /// Reads a fleet file. The name `planetlab` stands for the built-in fleet, unless it is a file.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        if path == Path::new("planetlab") && !path.is_file() {
            return Ok(Self::planetlab());
        }
        input::with_text(path, |text| Self::parse(text, path))
    }

    /// `path` only names the text in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self, InputError> {
        let at_line = |(offset, cause)| InputError::at(path, input::line_at(text, offset), cause);
        Self::build(input::parse_toml(text, path)?, path.parent().unwrap_or(Path::new("")))
            .map_err(at_line)
    }

    fn build(file: FleetFile, folder: &Path) -> Result<Self, (usize, String)> {
        let not_a_time = |start: &Spanned<toml::Value>| {
            (start.span().start, "`start` must be a time such as \"2020-03-01 00:00\"".into())
        };
        let start = file
            .start
            .as_ref()
            .map(|start| {
                rates::instant(&crate::quantity::time_text(start.get_ref()))
                    .ok_or_else(|| not_a_time(start))
            })
            .transpose()?;
        let (sites, origin) = read_sites(&inner(&file.sites), folder, start)
            .map_err(|cause| (first_offset(&file.sites), cause))?;
        let limits = file
            .limits
            .as_ref()
            .map(|table| table.get_ref().limits().map_err(|cause| (table.span().start, cause)));
        let limits = limits.transpose()?.unwrap_or_default();
        let (mut hosts, mut names) = (Vec::new(), BTreeSet::new());
        for spanned in &file.hosts {
            let group = spanned.get_ref();
            let error = |cause: String| {
                (spanned.span().start, format!("hosts {}: {cause}", input::quoted(&group.name)))
            };
            let spec = group.spec().map_err(error)?;
            if !names.insert(&group.name) {
                return Err(error("another group has this name".into()));
            }
            if group.count > HOSTS_MAX - hosts.len() {
                return Err(error(format!("a fleet may have at most {HOSTS_MAX} hosts")));
            }
            let site = sites
                .iter()
                .find(|site| Some(site.name.as_str()) == group.site.as_deref())
                .map(|site| site.name.clone());
            if site.is_none() && (group.site.is_some() || !sites.is_empty()) {
                return Err(error("`site` must name one of the `[[sites]]`".into()));
            }
            for index in 0..group.count {
                let position = group
                    .per_rack
                    .map_or(hosts.len() / HOSTS_PER_RACK, |per_rack| index / per_rack);
                let rack = group.rack.clone().unwrap_or_else(|| format!("rack-{}", position + 1));
                let location = Location {
                    site: site.clone(),
                    rack: Some(
                        Name::new(&rack).map_err(|cause| error(format!("`rack`: {cause}")))?,
                    ),
                };
                hosts.push(Arc::new(HostSpec {
                    name: if group.is_one_host {
                        group.name.clone()
                    } else {
                        format!("{}-{}", group.name, index + 1)
                    }
                    .into(),
                    location,
                    ..spec.clone()
                }));
            }
        }
        if hosts.is_empty() {
            return Err((0, "the fleet has no hosts".into()));
        }
        let (tenants, offset) = (
            inner(&file.tenants),
            first_offset(file.budget.as_slice()).max(first_offset(&file.tenants)),
        );
        let (tenancy, tenures) = Default::default();
        Self {
            hosts,
            limits,
            sites,
            origin,
            tenancy,
            history_names: FxHashMap::default(),
            duties: BTreeMap::new(),
            tenures,
            file,
        }
        .with_tenants(tenants)
        .map_err(|cause| (offset, cause))
    }

    fn with_tenants(mut self, tables: Vec<TenantTable>) -> Result<Self, String> {
        let budget = inner(self.file.budget.as_slice()).pop().unwrap_or_default();
        self.tenancy = read_tenancy(&tables, &budget, Some(self.origin))?;
        let tenure = |(table, tenant): (&TenantTable, &Tenant)| {
            let tenure = Tenure {
                tenant: tenant.name.clone(),
                preemptible: table.preemptible.unwrap_or(true),
            };
            table.groups.clone().into_iter().map(move |group| (group, tenure.clone()))
        };
        self.tenures = tables.iter().zip(&self.tenancy.tenants).flat_map(tenure).collect();
        self.file.tenants = tables.into_iter().map(|table| Spanned::new(0..0, table)).collect();
        Ok(self)
    }

    /// The groups that its tenants name, and that no job of this trace belongs to.
    pub fn groups_without_jobs(&self, trace: &Trace) -> Vec<u32> {
        let mut groups: BTreeSet<u32> = self.tenures.keys().copied().collect();
        trace.jobs().iter().filter_map(|job| job.group).for_each(|group| _ = groups.remove(&group));
        groups.into_iter().collect()
    }

    fn of_groups(groups: impl IntoIterator<Item = Group>) -> Self {
        let file = FleetFile {
            limits: None,
            hosts: groups.into_iter().map(|group| Spanned::new(0..0, group)).collect(),
            ..FleetFile::default()
        };
        Self::build(file, Path::new("")).expect("the built-in server is valid")
    }

    /// The 800 hosts of the PlanetLab literature.
    pub fn planetlab() -> Self {
        Self::parse(include_str!("../../fleets/planetlab.toml"), Path::new("planetlab"))
            .expect("the built-in fleet is valid")
    }

    /// These hosts, by their own names.
    pub fn of_hosts(specs: &[HostSpec], limits: Limits) -> Result<Self, String> {
        let group = |spec: &HostSpec| Group {
            name: spec.name.to_string(),
            is_one_host: true,
            cores: spec.cores,
            core_mhz: spec.core_mhz.0,
            memory: format!("{}MiB", spec.memory.0.round()),
            network: format!("{}Mbit/s", spec.network.0),
            watts: spec.power.points().iter().map(|watts| watts.0).collect(),
            sleep_watts: spec.sleep_power.0,
            boot: format!("{}s", spec.boot.as_secs()),
            ..Group::default_server(1)
        };
        let file = FleetFile {
            hosts: specs.iter().map(|spec| Spanned::new(0..0, group(spec))).collect(),
            ..FleetFile::default()
        };
        let mut fleet = Self::build(file, Path::new("")).map_err(|(_, cause)| cause)?;
        for (host, spec) in fleet.hosts.iter_mut().zip(specs) {
            Arc::make_mut(host).location = spec.location.clone();
        }
        Ok(Self { limits, ..fleet })
    }

    /// 64-core servers with 512 GiB.
    pub fn of_default_servers(count: usize) -> Self {
        Self::of_groups([Group::default_server(count.clamp(1, HOSTS_MAX))])
    }

    /// Whose a job is.
    pub fn tenure(&self, job: &TraceJob) -> Option<&Tenure> {
        self.tenures.get(&job.group?)
    }

    pub(crate) fn site_of(&self, spec: &HostSpec) -> Option<usize> {
        self.sites.iter().position(|site| Some(&site.name) == spec.location.site.as_ref())
    }

    /// What a manager of this fleet is told.
    pub fn rules(&self) -> Rules {
        Rules {
            sites: self.sites.clone(),
            tenancy: self.tenancy.clone(),
            duties: self.duties.clone(),
            ..Rules::default()
        }
    }

    pub fn hosts(&self) -> &[Arc<HostSpec>] {
        &self.hosts
    }

    pub fn host(&self, id: HostId) -> &Arc<HostSpec> {
        &self.hosts[id.index()]
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = HostId> + use<> {
        (0..self.hosts.len() as u32).map(HostId)
    }

    pub fn find(&self, name: &str) -> Option<HostId> {
        let (group, number) = name.rsplit_once('-')?;
        let before =
            self.file.hosts.iter().map(Spanned::get_ref).take_while(|other| other.name != group);
        let index = before
            .map(|other| other.count)
            .sum::<usize>()
            .checked_add(number.parse::<usize>().ok()?.checked_sub(1)?)?;
        (&*self.hosts.get(index)?.name == name).then_some(HostId(index as u32))
    }

    /// One host of each group, with the group's size.
    pub fn groups(&self) -> impl Iterator<Item = (&HostSpec, usize)> {
        let counts =
            self.file.hosts.iter().map(|group| group.get_ref().count).filter(|&count| count > 0);
        counts.scan(0, |first, count| {
            Some((&*self.hosts[std::mem::replace(first, *first + count)], count))
        })
    }
}

/// As its file, with every limit filled in.
impl Serialize for Fleet {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        FleetFile { limits: Some(Spanned::new(0..0, self.limits.into())), ..self.file.clone() }
            .serialize(serializer)
    }
}
