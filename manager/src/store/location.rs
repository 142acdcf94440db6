//! Where a store is: a file, or `etcd://HOST:PORT[,HOST:PORT...]/PREFIX`.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    File(PathBuf),
    Etcd(EtcdAddress),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdAddress {
    pub(super) endpoints: Vec<String>,
    pub(super) prefix: String,
    /// Holds `ca.pem`, `cert.pem` and `key.pem`.
    pub(super) tls: Option<PathBuf>,
}

impl Location {
    /// Paths are relative to `folder`.
    pub fn parse(text: &str, etcd_tls: Option<&Path>, folder: &Path) -> Result<Self, String> {
        match text.split_once("://") {
            None if !text.starts_with("etcd:") => Ok(Self::File(folder.join(text))),
            Some(("etcd", address)) => {
                let (endpoints, prefix) = address.split_once('/').unwrap_or((address, ""));
                let prefix = Some(prefix.trim_matches('/'))
                    .filter(|prefix| !prefix.is_empty())
                    .unwrap_or("ebb");
                let endpoints =
                    endpoints.split(',').map(|endpoint| endpoint.trim().to_owned()).collect();
                Ok(Self::Etcd(EtcdAddress {
                    endpoints,
                    prefix: format!("/{prefix}"),
                    tls: etcd_tls.map(|tls| folder.join(tls)),
                }))
            }
            _ => Err(format!("`{text}` is neither a file nor etcd://HOST:PORT/PREFIX")),
        }
    }

    pub(super) fn beside(&self, suffix: &str) -> Self {
        match self {
            Self::File(path) => Self::File(super::sqlite::beside(path, suffix)),
            Self::Etcd(address) => Self::Etcd(EtcdAddress {
                prefix: format!("{}{suffix}", address.prefix),
                ..address.clone()
            }),
        }
    }
}
