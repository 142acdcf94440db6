//! What only an operator's own history has: its hosts, and samples that come from no file.

use std::collections::BTreeMap;
use std::time::Duration;

use ebb_core::{Mhz, Mib, Resources};

use super::grid::{self, Row, Samples, Series};
use super::{Sizes, Trace};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SeenHost {
    /// Logical CPUs.
    pub cores: Option<u32>,
    pub memory: Option<Mib>,
    /// It has been seen with more than one size.
    pub has_changed: bool,
}

/// By name.
#[derive(Clone, Debug, Default)]
pub struct SeenHosts(pub BTreeMap<String, SeenHost>);

impl SeenHosts {
    /// The greatest figures win.
    pub fn see(&mut self, name: &str, seen: SeenHost) {
        match self.0.get_mut(name) {
            Some(known) => {
                *known = SeenHost {
                    has_changed: known.has_changed
                        || seen.has_changed
                        || known.cores.zip(seen.cores).is_some_and(|(one, other)| one != other)
                        || known.memory.zip(seen.memory).is_some_and(|(one, other)| one != other),
                    cores: known.cores.max(seen.cores),
                    memory: known.memory.into_iter().chain(seen.memory).reduce(Mib::max),
                }
            }
            None => _ = self.0.insert(name.into(), seen),
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, seen)| self.see(&name, seen));
    }
}

/// One VM at one time. A figure of its demand that is NaN holds the last one.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub time_ms: i64,
    /// 0 if it is stopped.
    pub cores: u32,
    pub core: Mhz,
    pub memory: Mib,
    pub demand: Resources,
}

/// Gathers observations, and puts them on a grid by the rules of a file's rows.
#[derive(Default)]
pub struct Recording(Vec<Series>);

impl Recording {
    pub fn add(
        &mut self,
        name: &str,
        first_host: Option<&str>,
        is_movable: bool,
        observations: impl IntoIterator<Item = Observation>,
    ) {
        let mut series =
            Series { is_movable, ..Series::new(name.into(), false, Samples::Rows(Vec::new())) };
        first_host.into_iter().for_each(|host| series.saw_on(0, host));
        for Observation { time_ms, cores, core, memory, demand } in observations {
            series.size.update(Some(cores.into()), Some(core.0), None, Some(memory.0));
            series.push(Row {
                time_ms,
                cpu: demand.cpu.0 as f32,
                memory: demand.memory.0 as f32,
                network: demand.network.0 as f32,
                runs: cores > 0,
            });
        }
        self.0.extend(series.rows().iter().any(|row| row.runs).then_some(series));
    }

    pub fn finish(self, name: String, step: Duration, hosts: SeenHosts) -> Result<Trace, String> {
        Ok(Trace { name, hosts, ..grid::build(self.0, Some(step), &Sizes::default())? })
    }
}
