//! Redfish, with HTTP Basic authentication, which every conforming service must accept.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts, TlsConfig};

use super::{CALL_TIMEOUT, PowerError};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redfish {
    /// Of the host's ComputerSystem, such as `https://bmc-1/redfish/v1/Systems/1`.
    url: String,
    user: String,
    pub(super) password_file: PathBuf,
    /// The authority that signed the BMC's certificate.
    pub(super) ca_file: Option<PathBuf>,
    /// Accept any certificate, and so trust the network with the password.
    #[serde(default)]
    insecure: bool,
}

pub(super) struct Session {
    agent: ureq::Agent,
    origin: String,
    system: String,
    authorization: String,
}

fn read(path: &Path) -> Result<String, PowerError> {
    std::fs::read_to_string(path)
        .map_err(|error| PowerError(format!("{}: {error}", path.display())))
}

impl Redfish {
    pub(super) fn check(&self) -> Result<(), PowerError> {
        self.session().map(drop)
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        call: fn(&Session) -> Result<T, PowerError>,
    ) -> Result<T, PowerError> {
        let redfish = self.clone();
        tokio::task::spawn_blocking(move || call(&redfish.session()?))
            .await
            .map_err(PowerError::new)?
    }

    fn session(&self) -> Result<Session, PowerError> {
        let url: Uri = self.url.parse().map_err(|_| PowerError::new("`url` is not a URL"))?;
        let authority = url.authority().filter(|authority| !authority.as_str().contains('@'));
        let authority = authority.ok_or_else(|| {
            PowerError::new("`url` needs a host, and may hold no user or password")
        })?;
        let is_loopback = authority
            .host()
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback());
        let scheme = match url.scheme_str() {
            Some("https") if self.ca_file.is_none() && !self.insecure => {
                return Err(PowerError::new(
                    "give `ca_file` to verify the BMC, or set `insecure = true`",
                ));
            }
            Some("https") => "https",
            Some("http") if is_loopback || self.insecure => "http",
            _ => {
                return Err(PowerError::new(
                    "`url` must be https, or the password would cross the network in the clear",
                ));
            }
        };
        let pem = self.ca_file.as_deref().map(read).transpose()?.unwrap_or_default();
        let roots: Vec<_> = ureq::tls::parse_pem(pem.as_bytes())
            .filter_map(
                |item| if let Ok(PemItem::Certificate(root)) = item { Some(root) } else { None },
            )
            .collect();
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, as BMCs do")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::new_with_certs(&roots))
            .disable_verification(self.insecure);
        // A proxy or a redirect would take the password somewhere that the file does not name.
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .timeout_global(Some(CALL_TIMEOUT));
        let secret =
            format!("{}:{}", self.user, read(&self.password_file)?.trim_end_matches(['\r', '\n']));
        Ok(Session {
            agent: config.build().new_agent(),
            origin: format!("{scheme}://{authority}"),
            system: url.path().into(),
            authorization: format!(
                "Basic {}",
                base64::engine::general_purpose::STANDARD.encode(secret)
            ),
        })
    }
}

impl Session {
    /// A link in a reply may lead only to the same BMC.
    fn url(&self, link: Option<&str>) -> Result<String, PowerError> {
        let path = link
            .filter(|path| path.starts_with('/'))
            .ok_or_else(|| PowerError::new("the BMC's reply lacks a link that is needed"))?;
        Ok(format!("{}{path}", self.origin))
    }

    fn get(&self, link: Option<&str>) -> Result<Value, PowerError> {
        let request = self
            .agent
            .get(self.url(link)?)
            .header("Authorization", &self.authorization)
            .header("Accept", "application/json");
        request.call().and_then(|mut reply| reply.body_mut().read_json()).map_err(PowerError::new)
    }

    /// `PoweringOn` and `PoweringOff` are neither, and count as a failure to tell.
    pub fn is_on(&self) -> Result<bool, PowerError> {
        match self.get(Some(&self.system))?["PowerState"].as_str() {
            Some("On") => Ok(true),
            Some("Off") => Ok(false),
            other => {
                Err(PowerError(format!("its PowerState is {:.20}", other.unwrap_or("missing"))))
            }
        }
    }

    pub fn turn_on(&self) -> Result<(), PowerError> {
        let target = self.url(
            self.get(Some(&self.system))?["Actions"]["#ComputerSystem.Reset"]["target"].as_str(),
        )?;
        let request = self.agent.post(target).header("Authorization", &self.authorization);
        request.send_json(json!({ "ResetType": "On" })).map(drop).map_err(PowerError::new)
    }

    /// From the chassis: `EnvironmentMetrics`, or the older `Power`.
    pub fn watts(&self) -> Result<Option<f64>, PowerError> {
        let chassis =
            self.get(self.get(Some(&self.system))?["Links"]["Chassis"][0]["@odata.id"].as_str())?;
        let reading = |resource: &str, pointer| {
            self.get(chassis[resource]["@odata.id"].as_str()).ok()?.pointer(pointer)?.as_f64()
        };
        Ok(reading("EnvironmentMetrics", "/PowerWatts/Reading")
            .or_else(|| reading("Power", "/PowerControl/0/PowerConsumedWatts")))
    }
}
