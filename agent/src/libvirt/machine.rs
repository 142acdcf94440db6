//! The host's own hardware and load, from libvirt, /proc and /sys.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ebb_core::{HostSpec, Mbps, Mhz, Mib, RealHost, Watts};
use procfs::{Current, CurrentSI};
use virt::sys;

use super::LibvirtError;
use super::connection::Connection;
use crate::domain::storage_offer;
use crate::settings::Settings;

const DEFAULT_LINK: Mbps = Mbps(1000.0);
const DEFAULT_SLEEP_POWER: Watts = Watts(10.0);
const DEFAULT_BOOT: Duration = Duration::from_secs(300);

fn number(path: impl AsRef<Path>) -> Option<f64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn physical_interfaces() -> impl Iterator<Item = PathBuf> {
    entries("/sys/class/net").filter(|interface| interface.join("device").exists())
}

pub(super) fn spec(
    name: &str,
    settings: &Settings,
    libvirt: &Connection,
) -> Result<HostSpec, LibvirtError> {
    let (node, given) = (libvirt.get_node_info()?, &settings.host);
    let huge_pages = procfs::Meminfo::current().ok().and_then(|memory| memory.hugetlb).unwrap_or(0);
    let memory =
        given.memory.unwrap_or(Mib(node.memory as f64 / 1024.0 - huge_pages as f64 / 1_048_576.0));
    let link = physical_interfaces()
        .filter_map(|interface| number(interface.join("speed")))
        .filter(|&speed| speed > 0.0)
        .reduce(f64::max);
    // libvirt reports the clock of this moment, which scaling changes from one start to the next.
    let rated_khz = ["base_frequency", "cpuinfo_max_freq"]
        .into_iter()
        .find_map(|file| number(Path::new("/sys/devices/system/cpu/cpu0/cpufreq").join(file)));
    let cores = given.cores.unwrap_or(node.cpus);
    let (power, default_curve) = given.power(cores)?;
    let spec = HostSpec {
        name: name.into(),
        cores,
        core_mhz: Mhz(given
            .core_mhz
            .or(rated_khz.map(|khz| khz / 1000.0))
            .unwrap_or(node.mhz.into())),
        memory: memory - given.memory_reserve.unwrap_or(HostSpec::memory_reserve(memory)),
        network: given.network.or(link.map(Mbps)).unwrap_or(DEFAULT_LINK),
        power,
        sleep_power: given.sleep_watts.map_or(DEFAULT_SLEEP_POWER, Watts),
        boot: given.boot.unwrap_or(DEFAULT_BOOT),
        location: ebb_core::Location { site: given.site.clone(), rack: given.rack.clone() },
        real: Some(Arc::new(RealHost {
            hostname: gethostname::gethostname().to_string_lossy().into(),
            offers: offers(settings, libvirt),
            default_curve,
        })),
    };
    spec.validate().map_err(|error| format!("[host], after `memory_reserve`: {error}"))?;
    Ok(spec)
}

/// The networks and shared storage that a guest could use here.
pub(super) fn offers(settings: &Settings, libvirt: &Connection) -> Vec<String> {
    // A libvirtd may lack its network or storage driver, and then has none of either.
    let networks =
        libvirt.list_all_networks(sys::VIR_CONNECT_LIST_NETWORKS_ACTIVE).unwrap_or_default();
    let pools = libvirt
        .list_all_storage_pools(sys::VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE)
        .unwrap_or_default();
    let is_shared = |xml: &str| {
        let document = roxmltree::Document::parse(xml).ok()?;
        let remote = matches!(
            document.root_element().attribute("type"),
            Some("netfs" | "rbd" | "gluster" | "iscsi" | "iscsi-direct")
        );
        let path = document
            .descendants()
            .find(|node| node.has_tag_name("path"))
            .and_then(|node| node.text());
        Some(
            remote
                || settings
                    .shared_storage
                    .iter()
                    .any(|folder| path.is_some_and(|path| Path::new(path).starts_with(folder))),
        )
    };
    let pools = pools
        .iter()
        .filter(|pool| pool.get_xml_desc(0).is_ok_and(|xml| is_shared(&xml) == Some(true)));
    // Guests' own taps come and go, and no guest can need one.
    let interfaces =
        entries("/sys/class/net").filter(|interface| !interface.join("tun_flags").exists());
    let mut offers: Vec<String> = networks
        .iter()
        .filter_map(|network| Some(format!("network {}", network.get_name().ok()?)))
        .collect();
    offers.extend(pools.filter_map(|pool| Some(format!("shared pool {}", pool.get_name().ok()?))));
    offers.extend(
        interfaces.filter_map(|interface| {
            Some(format!("interface {}", interface.file_name()?.to_str()?))
        }),
    );
    offers.extend(
        settings
            .shared_storage
            .iter()
            .filter(|folder| folder.is_dir())
            .map(|folder| storage_offer(folder)),
    );
    offers.sort();
    offers
}

/// Seconds of CPU since boot, guests' included.
pub(super) fn busy_seconds() -> Option<f64> {
    let time = procfs::KernelStats::current().ok()?.total;
    let ticks =
        time.user + time.nice + time.system + time.irq.unwrap_or(0) + time.softirq.unwrap_or(0);
    Some(ticks as f64 / procfs::ticks_per_second() as f64)
}

/// Bytes received and sent since boot.
pub(super) fn traffic() -> [f64; 2] {
    ["rx_bytes", "tx_bytes"].map(|counter| {
        physical_interfaces()
            .filter_map(|interface| number(interface.join("statistics").join(counter)))
            .sum()
    })
}

/// RAPL's counters of the CPU packages, in microjoules: each one's value, and where it wraps.
pub(super) struct Energy(Vec<(f64, f64)>);

impl Energy {
    pub fn read(powercap: &Path) -> Self {
        let is_package = |zone: &PathBuf| {
            let named = std::fs::read_to_string(zone.join("name"))
                .is_ok_and(|name| name.starts_with("package"));
            named
                && zone
                    .file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with("intel-rapl:"))
        };
        let mut zones: Vec<PathBuf> = entries(powercap).filter(is_package).collect();
        zones.sort();
        Self(
            zones
                .iter()
                .filter_map(|zone| {
                    number(zone.join("energy_uj")).zip(number(zone.join("max_energy_range_uj")))
                })
                .collect(),
        )
    }

    pub fn watts_since(&self, earlier: &Self, seconds: f64) -> Option<Watts> {
        let used = self
            .0
            .iter()
            .zip(&earlier.0)
            .map(|((now, range), (then, _))| (now - then).rem_euclid(*range));
        (!self.0.is_empty() && self.0.len() == earlier.0.len())
            .then(|| Watts(used.sum::<f64>() / 1e6 / seconds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rapl_counts_each_package_once_and_survives_a_wrap() {
        let folder = tempfile::tempdir().unwrap();
        let read = |joules: [u64; 4]| {
            let zones = [
                ("intel-rapl:0", "package-0"),
                ("intel-rapl:1", "package-1"),
                ("intel-rapl:0:0", "core"),
                ("intel-rapl-mmio:0", "package-0"),
            ];
            for ((zone, name), joules) in zones.into_iter().zip(joules) {
                std::fs::create_dir_all(folder.path().join(zone)).unwrap();
                for (file, text) in [
                    ("name", name.into()),
                    ("energy_uj", format!("{joules}000000\n")),
                    ("max_energy_range_uj", "1000000000".into()),
                ] {
                    std::fs::write(folder.path().join(zone).join(file), text).unwrap();
                }
            }
            Energy::read(folder.path())
        };
        let earlier = read([100, 900, 1, 1]);
        assert_eq!(read([400, 100, 500, 500]).watts_since(&earlier, 10.0), Some(Watts(50.0)));
        assert_eq!(Energy::read(Path::new("/nonexistent")).watts_since(&earlier, 10.0), None);
    }
}
