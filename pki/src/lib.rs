//! Mutual TLS for an Ebb cluster: a small certificate authority, and who a certificate names.

mod authority;
mod credentials;
mod identity;

use std::io;
use std::path::{Path, PathBuf};

pub use authority::{Authority, DEFAULT_DAYS};
pub use credentials::Credentials;
pub use identity::{Holder, Role, Subject};

/// Every manager certificate bears this name, so that none depends on an address.
pub const MANAGER_NAME: &str = "ebb-manager";

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("{0}: {1}")]
    File(PathBuf, io::Error),
    #[error("{0} is not a certificate that `ebb certs` made")]
    Foreign(PathBuf),
    #[error("{0} holds an authority already; `ebb certs add` extends it")]
    Exists(PathBuf),
    #[error(
        "`{0}` is not a usable name: use up to 253 letters, digits, dots, hyphens and underscores, starting with a letter or digit"
    )]
    Name(String),
    #[error("{0} has a certificate already; `ebb certs renew` replaces it")]
    Issued(Subject),
    #[error("{0} has no certificate here")]
    NotIssued(Subject),
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> PkiError {
    move |error| PkiError::File(path.into(), error)
}

fn read(path: &Path) -> Result<String, PkiError> {
    std::fs::read_to_string(path).map_err(at(path))
}
