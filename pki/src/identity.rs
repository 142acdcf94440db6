use std::fmt;
use std::time::{Duration, SystemTime};

use x509_parser::prelude::{FromDer, X509Certificate};

use crate::PkiError;

/// Expiry is warned of from this far ahead.
const WARN_AHEAD: Duration = Duration::from_secs(60 * 86_400);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Role {
    Manager,
    /// Speaks for the one host that it is named after.
    Agent,
    Operator,
    /// May look, and change nothing.
    Reader,
}

/// A role and a name. It prints as its folder and its certificate's common name: `agent-h1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    pub role: Role,
    pub name: String,
}

impl Subject {
    /// A name must be fit for a folder and for the host part of a URI.
    pub fn new(role: Role, name: &str) -> Result<Self, PkiError> {
        let plain = name.len() <= 253
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        plain
            .then(|| Self { role, name: name.into() })
            .ok_or_else(|| PkiError::Name(name.escape_debug().to_string()))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (role, name) = text.split_once('-')?;
        Self::new(role.parse().ok()?, name).ok()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.role, self.name)
    }
}

/// What a certificate says. Its signature is the TLS library's to check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub subject: Subject,
    pub serial: String,
    pub expires: SystemTime,
}

impl Holder {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject =
            Subject::parse(certificate.subject().iter_common_name().next()?.as_str().ok()?)?;
        Some(Self {
            subject,
            serial: certificate.raw_serial_as_string(),
            expires: certificate.validity().not_after.to_datetime().into(),
        })
    }

    pub(crate) fn from_pem(pem: &str) -> Option<Self> {
        Self::from_der(&x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?.1.contents)
    }

    /// `None` once it has expired.
    pub fn time_left(&self) -> Option<Duration> {
        self.expires.duration_since(SystemTime::now()).ok()
    }

    pub fn warning(&self) -> Option<String> {
        let state = match self.time_left() {
            Some(left) if left > WARN_AHEAD => return None,
            Some(left) => format!("expires in {} days", left.as_secs() / 86_400),
            None => "has expired".into(),
        };
        Some(format!("the certificate of {} {state}; see `ebb certs renew`", self.subject))
    }
}
