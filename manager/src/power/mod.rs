//! Switches real hosts on, and reads their power. There is no way here to switch one off: a BMC
//! could not refuse a stale manager.

mod programs;
mod redfish;

use std::net::SocketAddr;
use std::time::Duration;

use ebb_core::Watts;
use serde::Deserialize;
use tokio::net::UdpSocket;

/// How long a BMC that has accepted the command gets to report that the power is on.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);
const CONFIRM_PAUSE: Duration = Duration::from_secs(1);
/// For any one request or program.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Never holds a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PowerError(String);

impl PowerError {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// One way to reach a host's power.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "driver", rename_all = "kebab-case")]
pub enum Switch {
    Redfish(redfish::Redfish),
    Ipmi(programs::Ipmi),
    WakeOnLan(WakeOnLan),
    Script(programs::Script),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WakeOnLan {
    #[serde(deserialize_with = "mac_address")]
    mac: macaddr::MacAddr6,
    /// The broadcast address and port of the host's network.
    broadcast: SocketAddr,
}

fn mac_address<'de, D: serde::Deserializer<'de>>(text: D) -> Result<macaddr::MacAddr6, D::Error> {
    String::deserialize(text)?
        .parse()
        .map_err(|error| serde::de::Error::custom(format!("`mac`: {error}")))
}

impl WakeOnLan {
    async fn send(&self) -> std::io::Result<()> {
        let any: SocketAddr =
            if self.broadcast.is_ipv4() { ([0; 4], 0).into() } else { ([0; 16], 0).into() };
        let socket = UdpSocket::bind(any).await?;
        socket.set_broadcast(true)?;
        socket
            .send_to(
                wake_on_lan::MagicPacket::new(&self.mac.into_array()).magic_bytes(),
                self.broadcast,
            )
            .await
            .map(drop)
    }
}

impl Switch {
    pub(crate) fn resolve_paths(&mut self, folder: &std::path::Path) {
        let paths = match self {
            Self::Redfish(redfish) => [Some(&mut redfish.password_file), redfish.ca_file.as_mut()],
            Self::Ipmi(ipmi) => [Some(&mut ipmi.password_file), None],
            Self::WakeOnLan(_) | Self::Script(_) => [None, None],
        };
        paths.into_iter().flatten().for_each(|path| *path = folder.join(&path));
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Redfish(_) => "redfish",
            Self::Ipmi(_) => "ipmi",
            Self::WakeOnLan(_) => "wake-on-lan",
            Self::Script(_) => "script",
        }
    }

    /// Finds what is wrong with its settings, without using the network.
    pub fn check(&self) -> Result<(), PowerError> {
        match self {
            Self::Redfish(redfish) => redfish.check(),
            Self::Ipmi(ipmi) => ipmi.check(),
            Self::WakeOnLan(_) => Ok(()),
            Self::Script(script) => script.check(),
        }
    }

    /// `None` if this driver cannot tell.
    pub async fn is_on(&self) -> Result<Option<bool>, PowerError> {
        match self {
            Self::Redfish(redfish) => redfish.blocking(redfish::Session::is_on).await.map(Some),
            Self::Ipmi(ipmi) => ipmi.is_on().await.map(Some),
            Self::WakeOnLan(_) => Ok(None),
            Self::Script(script) => script.is_on().await,
        }
    }

    pub async fn watts(&self) -> Option<Watts> {
        let watts = match self {
            Self::Redfish(redfish) => redfish.blocking(redfish::Session::watts).await.ok()?,
            Self::Ipmi(ipmi) => ipmi.watts().await,
            Self::WakeOnLan(_) | Self::Script(_) => None,
        };
        watts.filter(|watts| watts.is_finite() && *watts > 0.0).map(Watts)
    }

    async fn turn_on(&self) -> Result<(), PowerError> {
        // Some BMCs refuse to switch on what is on.
        if self.is_on().await? == Some(true) {
            return Ok(());
        }
        match self {
            Self::Redfish(redfish) => redfish.blocking(redfish::Session::turn_on).await?,
            Self::Ipmi(ipmi) => ipmi.turn_on().await?,
            Self::WakeOnLan(lan) => lan.send().await.map_err(PowerError::new)?,
            Self::Script(script) => script.turn_on().await?,
        }
        let confirmed = async {
            while !matches!(self.is_on().await, Ok(None | Some(true))) {
                tokio::time::sleep(CONFIRM_PAUSE).await;
            }
        };
        tokio::time::timeout(CONFIRM_TIMEOUT, confirmed)
            .await
            .map_err(|_| PowerError::new("it took the command, but the power stayed off"))
    }
}

/// Tries each switch in turn, and names the one that worked. One that cannot confirm its work is
/// followed by the next all the same.
pub async fn turn_on(switches: &[Switch]) -> Result<&'static str, PowerError> {
    let (mut failures, mut unconfirmed) = (Vec::new(), None);
    for switch in switches {
        match switch.turn_on().await {
            Ok(()) if matches!(switch.is_on().await, Ok(None)) => unconfirmed = Some(switch.name()),
            Ok(()) => return Ok(switch.name()),
            Err(error) => failures.push(format!("{}: {error}", switch.name())),
        }
    }
    unconfirmed.ok_or_else(|| {
        PowerError(if failures.is_empty() {
            "it has no power driver".into()
        } else {
            failures.join("; ")
        })
    })
}

/// The word of the first switch that gives one. `Ok(None)` if none of them can tell.
pub async fn is_on(switches: &[Switch]) -> Result<Option<bool>, PowerError> {
    let mut answer = Ok(None);
    for switch in switches {
        match switch.is_on().await {
            Ok(Some(on)) => return Ok(Some(on)),
            Ok(None) => {}
            Err(error) => answer = Err(error),
        }
    }
    answer
}

pub async fn watts(switches: &[Switch]) -> Option<Watts> {
    for switch in switches {
        if let Some(watts) = switch.watts().await {
            return Some(watts);
        }
    }
    None
}
