//! What the columns of a table mean. Bitbrains, Materna and the plain CSV differ only in names.

use super::read::Format;
use crate::input::quoted;

const KIB_IN_MIB: f64 = 1.0 / 1024.0;
const KIB_PER_S_IN_MBPS: f64 = 1024.0 * 8.0 / 1e6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Time,
    Vm,
    CpuMhz,
    CpuPercent,
    Memory,
    MemoryPercent,
    Received,
    Sent,
    Cores,
    CoreMhz,
    CpuSize,
    Host,
    HostCores,
    HostMemory,
    Movable,
    Class,
    CacheScore,
    MemorySize,
}

const FIELDS: usize = Field::MemorySize as usize + 1;

/// The field of a heading, and the factor that brings its values to MHz, MiB or Mbit/s.
fn meaning(key: &str) -> Option<(Field, f64)> {
    Some(match key {
        "time" | "times" | "timestamp" | "timestamps" | "timestampms" | "date" | "datetime" => {
            (Field::Time, 1.0)
        }
        "vm" | "vmname" | "vmid" => (Field::Vm, 1.0),
        "cpumhz" | "cpuusagemhz" => (Field::CpuMhz, 1.0),
        "cpu" | "cpupct" | "cpupercent" | "cpuusagepct" => (Field::CpuPercent, 1.0),
        "memorymib" => (Field::Memory, 1.0),
        "memorygib" => (Field::Memory, 1024.0),
        "memoryusagekb" => (Field::Memory, KIB_IN_MIB),
        "memory" | "memorypct" | "memorypercent" | "memoryusagepct" => (Field::MemoryPercent, 1.0),
        "network" | "networkmbps" | "networkmbits" | "networkinmbps" => (Field::Received, 1.0),
        "networkoutmbps" => (Field::Sent, 1.0),
        "networkreceivedthroughputkbs" => (Field::Received, KIB_PER_S_IN_MBPS),
        "networktransmittedthroughputkbs" => (Field::Sent, KIB_PER_S_IN_MBPS),
        "cores" | "cpucores" | "vcpus" => (Field::Cores, 1.0),
        "class" | "hpcclass" => (Field::Class, 1.0),
        "cachescore" | "score" => (Field::CacheScore, 1.0),
        "host" | "hostname" | "node" => (Field::Host, 1.0),
        "hostcores" | "hostcpus" => (Field::HostCores, 1.0),
        "hostmemorymib" => (Field::HostMemory, 1.0),
        "hostmemorygib" => (Field::HostMemory, 1024.0),
        "movable" => (Field::Movable, 1.0),
        "coremhz" => (Field::CoreMhz, 1.0),
        "cpusizemhz" | "cpucapacityprovisionedmhz" => (Field::CpuSize, 1.0),
        "memorysizemib" => (Field::MemorySize, 1.0),
        "memorysizegib" => (Field::MemorySize, 1024.0),
        "memorycapacityprovisionedkb" => (Field::MemorySize, KIB_IN_MIB),
        _ => return None,
    })
}

/// A heading without its case, spaces and punctuation.
fn key(heading: &str) -> String {
    heading.replace('%', "pct").to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Columns {
    pub headings: Vec<String>,
    positions: [Option<(usize, f64)>; FIELDS],
}

impl Columns {
    pub fn new<'a>(headings: impl Iterator<Item = &'a str>) -> Self {
        let mut headings: Vec<String> = headings.map(|heading| heading.trim().into()).collect();
        while headings.pop_if(|heading| heading.is_empty()).is_some() {}
        let mut positions = [None; FIELDS];
        for (position, heading) in headings.iter().enumerate() {
            if let Some((field, factor)) = meaning(&key(heading)) {
                positions[field as usize].get_or_insert((position, factor));
            }
        }
        Self { headings, positions }
    }

    pub fn find(&self, field: Field) -> Option<(usize, f64)> {
        self.positions[field as usize]
    }

    pub fn has(&self, field: Field) -> bool {
        self.find(field).is_some()
    }

    /// Two known headings make a header, so that one that lacks a column gets a precise error.
    pub fn is_header(&self) -> bool {
        self.positions.iter().flatten().count() >= 2
    }

    pub fn check(&self) -> Result<(), String> {
        if !self.has(Field::Time) {
            return Err("the header has no `time` column".into());
        }
        if !self.has(Field::CpuMhz) && !self.has(Field::CpuPercent) {
            return Err("the header has no `cpu` (percent) or `cpu_mhz` column".into());
        }
        for (position, heading) in self.headings.iter().enumerate() {
            let first = meaning(&key(heading)).and_then(|(field, _)| self.find(field));
            if let Some((first, _)) = first.filter(|&(first, _)| first != position) {
                let (first, second) = (quoted(&self.headings[first]), quoted(heading));
                return Err(format!("the columns {first} and {second} mean the same; keep one"));
            }
        }
        Ok(())
    }

    pub fn format(&self) -> Format {
        let has = |wanted: &str| self.headings.iter().any(|heading| key(heading) == wanted);
        match (has("cpucapacityprovisionedmhz"), has("disksizegb")) {
            (true, true) => Format::Materna,
            (true, false) => Format::Bitbrains,
            (false, _) => Format::Csv,
        }
    }

    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        self.headings
            .iter()
            .map(String::as_str)
            .filter(|heading| !heading.is_empty() && meaning(&key(heading)).is_none())
    }

    /// Whether the heading of this field leaves its unit unsaid.
    pub fn is_bare(&self, field: Field) -> bool {
        self.find(field).is_some_and(|(position, _)| {
            matches!(key(&self.headings[position]).as_str(), "cpu" | "memory")
        })
    }
}
