//! The hosts of a simulated cluster, and the TOML file that describes them.

mod sizing;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ebb_core::{HostId, HostSpec, Limits, Location, Mhz, Name, PowerCurve, Watts};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::input::{self, InputError};
use crate::{LimitsTable, quantity};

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
    file: FleetFile,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct FleetFile {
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
        Self::build(input::parse_toml(text, path)?).map_err(at_line)
    }

    fn build(file: FleetFile) -> Result<Self, (usize, String)> {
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
            for index in 0..group.count {
                let position = group
                    .per_rack
                    .map_or(hosts.len() / HOSTS_PER_RACK, |per_rack| index / per_rack);
                let rack = group.rack.clone().unwrap_or_else(|| format!("rack-{}", position + 1));
                let location = Location {
                    rack: Some(
                        Name::new(&rack).map_err(|cause| error(format!("`rack`: {cause}")))?,
                    ),
                };
                hosts.push(Arc::new(HostSpec {
                    name: format!("{}-{}", group.name, index + 1).into(),
                    location,
                    ..spec.clone()
                }));
            }
        }
        if hosts.is_empty() {
            return Err((0, "the fleet has no hosts".into()));
        }
        Ok(Self { hosts, limits, file })
    }

    fn of_groups(groups: impl IntoIterator<Item = Group>) -> Self {
        let file = FleetFile {
            limits: None,
            hosts: groups.into_iter().map(|group| Spanned::new(0..0, group)).collect(),
        };
        Self::build(file).expect("the built-in server is valid")
    }

    /// The 800 hosts of the PlanetLab literature.
    pub fn planetlab() -> Self {
        Self::parse(include_str!("../../fleets/planetlab.toml"), Path::new("planetlab"))
            .expect("the built-in fleet is valid")
    }

    /// 64-core servers with 512 GiB.
    pub fn of_default_servers(count: usize) -> Self {
        Self::of_groups([Group::default_server(count.clamp(1, HOSTS_MAX))])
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
        FleetFile {
            limits: Some(Spanned::new(0..0, self.limits.into())),
            hosts: self.file.hosts.clone(),
        }
        .serialize(serializer)
    }
}
