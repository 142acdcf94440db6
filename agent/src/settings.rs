//! The file of an agent on a real host. docs/configuration.md describes each key.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ebb_core::{Mbps, Mhz, Mib, Name, PowerCurve};
use ebb_sim::quantity::text;
use ebb_sim::{InputError, read_toml};
use serde::Deserialize;

/// What QEMU needs for itself, beside each guest's RAM.
pub const VM_OVERHEAD: Mib = Mib(128.0);
/// Stand in for a power curve: a two-socket server of the early 2020s, for each logical CPU.
const DEFAULT_WATTS_PER_CORE: [f64; 2] = [2.0, 6.0];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub manager: String,
    /// The folder that `ebb certs` made for this host. The certificate gives the host's name.
    pub tls: PathBuf,
    #[serde(default = "local_libvirt")]
    pub libvirt: String,
    #[serde(default = "five_minutes", deserialize_with = "text::duration")]
    pub period: Duration,
    /// A program and its arguments. With none, the host never sleeps.
    #[serde(default)]
    pub power_off: Vec<String>,
    /// Folders that every host mounts from the same storage. Any other disk file is local.
    #[serde(default)]
    pub shared_storage: Vec<PathBuf>,
    /// Shut-off domains that need not keep the host awake. `"*"` is all of them.
    #[serde(default)]
    pub ignore_shut_off: Vec<String>,
    #[serde(default)]
    pub host: Hardware,
    #[serde(default)]
    pub migration: Migration,
}

fn local_libvirt() -> String {
    "qemu:///system".into()
}

fn five_minutes() -> Duration {
    Duration::from_secs(300)
}

/// What is left out is measured, or has a default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Hardware {
    pub site: Option<Name>,
    pub rack: Option<Name>,
    pub cores: Option<u32>,
    pub core_mhz: Option<f64>,
    #[serde(deserialize_with = "text::some_memory")]
    pub memory: Option<Mib>,
    #[serde(deserialize_with = "text::some_bandwidth")]
    pub network: Option<Mbps>,
    #[serde(deserialize_with = "text::some_memory")]
    pub memory_reserve: Option<Mib>,
    #[serde(deserialize_with = "text::some_memory")]
    pub vm_overhead: Option<Mib>,
    /// The host's own CPU use. If set, nothing of the host's own load is measured.
    pub overhead_mhz: Option<f64>,
    pub watts: Option<Vec<f64>>,
    pub idle_watts: Option<f64>,
    pub peak_watts: Option<f64>,
    pub sleep_watts: Option<f64>,
    #[serde(deserialize_with = "text::some_duration")]
    pub boot: Option<Duration>,
}

impl Hardware {
    /// The curve, and whether it is only the default.
    pub fn power(&self, cores: u32) -> Result<(PowerCurve, bool), String> {
        let (watts, is_default) = match (&self.watts, self.idle_watts, self.peak_watts) {
            (Some(watts), None, None) => (watts.clone(), false),
            (None, Some(idle), Some(peak)) if idle <= peak => (vec![idle, peak], false),
            (None, None, None) => {
                (DEFAULT_WATTS_PER_CORE.map(|watts| 40.0 + watts * f64::from(cores)).into(), true)
            }
            _ => {
                return Err(
                    "give either `watts`, or `idle_watts` and a `peak_watts` that is no less"
                        .into(),
                );
            }
        };
        Ok((PowerCurve::new(&watts).map_err(|error| error.to_string())?, is_default))
    }

    pub fn overhead(&self) -> Option<Mhz> {
        self.overhead_mhz.map(Mhz)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Migration {
    /// A peer's libvirtd. `{host}` is its name.
    pub peer_uri: String,
    /// Where RAM is sent, such as `tcp://{host}-migration`. With none, it is tunnelled to the peer.
    pub network_uri: Option<String>,
    /// Encrypt that network with QEMU's own TLS.
    pub network_tls: bool,
    #[serde(deserialize_with = "text::duration")]
    pub deadline: Duration,
    #[serde(deserialize_with = "text::duration")]
    pub downtime: Duration,
    /// By default half of the link.
    #[serde(deserialize_with = "text::some_bandwidth")]
    pub bandwidth: Option<Mbps>,
}

impl Default for Migration {
    fn default() -> Self {
        Self {
            peer_uri: "qemu+ssh://{host}/system".into(),
            network_uri: None,
            network_tls: false,
            deadline: Duration::from_secs(15 * 60),
            downtime: Duration::from_millis(300),
            bandwidth: None,
        }
    }
}

/// Fills in a peer's name, which must not be able to add anything else to the URI.
pub fn uri_for(template: &str, host: &str) -> Result<String, String> {
    let subject =
        ebb_pki::Subject::new(ebb_pki::Role::Agent, host).map_err(|error| error.to_string())?;
    Ok(template.replace("{host}", &subject.name))
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let mut settings: Self = read_toml(path)?;
        settings.tls = path.parent().unwrap_or(Path::new("")).join(&settings.tls);
        settings.check().map_err(|cause| InputError::new(path, cause))?;
        Ok(settings)
    }

    fn check(&self) -> Result<(), String> {
        let Migration { peer_uri, network_uri, network_tls, deadline, bandwidth, .. } =
            &self.migration;
        let authenticated = ["qemu+ssh://", "qemu+libssh://", "qemu+libssh2://", "qemu+tls://"]
            .iter()
            .any(|scheme| peer_uri.starts_with(scheme));
        let texts = [&self.libvirt, peer_uri].into_iter().chain(network_uri);
        let rules = [
            (self.period >= Duration::from_secs(1), "`period` must be at least 1s"),
            (authenticated, "`peer_uri` must use SSH or TLS, such as qemu+ssh://{host}/system"),
            (
                network_uri.iter().chain([peer_uri]).all(|uri| uri.contains("{host}")),
                "`peer_uri` and `network_uri` must hold {host}",
            ),
            (
                !texts.into_iter().any(|uri| uri.contains(char::is_control)),
                "a URI holds a control character",
            ),
            (network_uri.is_some() || !network_tls, "`network_tls` needs a `network_uri`"),
            (!deadline.is_zero(), "`deadline` must be above zero"),
            (bandwidth.is_none_or(|limit| limit.0 > 0.0), "`bandwidth` must be above zero"),
            (
                self.host.overhead_mhz.is_none_or(|mhz| mhz >= 0.0 && mhz.is_finite()),
                "`overhead_mhz` must not be negative",
            ),
            (
                self.shared_storage.iter().all(|folder| folder.is_absolute()),
                "`shared_storage` must list absolute paths",
            ),
        ];
        rules
            .into_iter()
            .find(|(holds, _)| !holds)
            .map_or_else(|| self.host.power(1).map(drop), |(_, cause)| Err(cause.into()))
    }
}
