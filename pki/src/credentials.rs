use std::path::{Path, PathBuf};

use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use crate::{Holder, MANAGER_NAME, PkiError, read};

pub(crate) const AUTHORITY_FILE: &str = "ca.pem";
pub(crate) const CERTIFICATE_FILE: &str = "cert.pem";
pub(crate) const KEY_FILE: &str = "key.pem";
pub(crate) const REVOKED_FILE: &str = "revoked";

/// One party's folder: its certificate and key, and the authority that it trusts.
#[derive(Clone)]
pub struct Credentials {
    pub holder: Holder,
    folder: PathBuf,
    authority: Certificate,
    identity: Identity,
}

impl Credentials {
    pub fn load(folder: &Path) -> Result<Self, PkiError> {
        let certificate = read(&folder.join(CERTIFICATE_FILE))?;
        Ok(Self {
            holder: Holder::from_pem(&certificate)
                .ok_or_else(|| PkiError::Foreign(folder.join(CERTIFICATE_FILE)))?,
            folder: folder.into(),
            authority: Certificate::from_pem(read(&folder.join(AUTHORITY_FILE))?),
            identity: Identity::from_pem(certificate, read(&folder.join(KEY_FILE))?),
        })
    }

    pub fn client(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .ca_certificate(self.authority.clone())
            .identity(self.identity.clone())
            .domain_name(MANAGER_NAME)
    }

    /// A caller without a certificate of the same authority fails the handshake.
    pub fn server(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.identity.clone())
            .client_ca_root(self.authority.clone())
    }

    /// The serials that a manager's folder lists as removed, as of now.
    pub fn revoked(&self) -> Result<Vec<String>, PkiError> {
        Ok(read(&self.folder.join(REVOKED_FILE))?.lines().map(String::from).collect())
    }
}
