use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use crate::credentials::{AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, REVOKED_FILE};
use crate::{Credentials, Holder, MANAGER_NAME, PkiError, Role, Subject, at, read};

pub const DEFAULT_DAYS: i64 = 2 * 365;
/// Long enough never to be what expires first.
const AUTHORITY_DAYS: i64 = 30 * 365;
const AUTHORITY_KEY_FILE: &str = "ca.key";
/// A line for each certificate ever made, so that a removal also revokes those that were renewed.
const ISSUED_FILE: &str = "issued";

/// A folder with the authority's key, and a folder of [`Credentials`] for each subject.
pub struct Authority {
    folder: PathBuf,
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

fn params(common_name: &str, days: i64) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days);
    // A host's clock may be a little behind when it boots.
    params.not_before = OffsetDateTime::now_utc().min(params.not_after) - Duration::days(1);
    params
}

/// What root writes into a service's folder must stay the service's.
fn give_to_folders_owner(path: &Path) -> std::io::Result<()> {
    let (folder, own) = (path.parent().unwrap_or(path).metadata()?, path.metadata()?);
    if own.uid() == 0 && folder.uid() != 0 {
        std::os::unix::fs::chown(path, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}

fn make_private_folder(folder: &Path) -> Result<(), PkiError> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))
}

/// Replaces a file in one step. Only its owner can read it.
fn write(path: &Path, text: &str) -> Result<(), PkiError> {
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        give_to_folders_owner(file.path())?;
        file.persist(path)?;
        Ok(())
    };
    replace().map_err(at(path))
}

fn append(path: &Path, line: &str) -> Result<(), PkiError> {
    File::options()
        .append(true)
        .open(path)
        .and_then(|mut file| writeln!(file, "{line}").and(file.sync_all()))
        .map_err(at(path))
}

impl Authority {
    /// Makes a new authority, and the manager's credentials.
    pub fn create(folder: &Path, days: i64) -> Result<Self, PkiError> {
        if folder.join(AUTHORITY_KEY_FILE).exists() {
            return Err(PkiError::Exists(folder.into()));
        }
        let (mut params, key) =
            (params("Ebb cluster authority", AUTHORITY_DAYS), KeyPair::generate()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let manager = folder.join(Role::Manager.to_string());
        make_private_folder(&manager)?;
        write(&manager.join(REVOKED_FILE), "")?;
        write(&folder.join(ISSUED_FILE), "")?;
        write(&folder.join(AUTHORITY_FILE), &params.self_signed(&key)?.pem())?;
        write(&folder.join(AUTHORITY_KEY_FILE), &key.serialize_pem())?;
        let authority = Self::open(folder)?;
        authority.issue(&Subject::new(Role::Manager, "main")?, days)?;
        Ok(authority)
    }

    pub fn open(folder: &Path) -> Result<Self, PkiError> {
        let certificate = read(&folder.join(AUTHORITY_FILE))?;
        let key = KeyPair::from_pem(&read(&folder.join(AUTHORITY_KEY_FILE))?)?;
        Ok(Self {
            folder: folder.into(),
            issuer: Issuer::from_ca_cert_pem(&certificate, key)?,
            certificate,
        })
    }

    pub fn folder_of(&self, subject: &Subject) -> PathBuf {
        self.folder.join(if subject.role == Role::Manager {
            Role::Manager.to_string()
        } else {
            subject.to_string()
        })
    }

    pub fn holders(&self) -> Result<Vec<Holder>, PkiError> {
        let entries = fs::read_dir(&self.folder)
            .map_err(at(&self.folder))?
            .flatten()
            .map(|entry| entry.path());
        let folders = entries.filter(|folder| folder.join(CERTIFICATE_FILE).exists());
        let mut holders = folders
            .map(|folder| Ok(Credentials::load(&folder)?.holder))
            .collect::<Result<Vec<_>, PkiError>>()?;
        holders.sort_by(|a, b| a.subject.cmp(&b.subject));
        Ok(holders)
    }

    pub fn add(&self, subject: &Subject, days: i64) -> Result<(), PkiError> {
        if self.folder_of(subject).exists() {
            Err(PkiError::Issued(subject.clone()))
        } else {
            self.issue(subject, days)
        }
    }

    /// The old certificate stays valid until it expires, so that hosts can be updated one by one.
    pub fn renew(&self, subject: &Subject, days: i64) -> Result<(), PkiError> {
        if self.folder_of(subject).exists() {
            self.issue(subject, days)
        } else {
            Err(PkiError::NotIssued(subject.clone()))
        }
    }

    /// Revokes every certificate that this subject has had, and deletes its folder.
    pub fn remove(&self, subject: &Subject) -> Result<(), PkiError> {
        let (issued, folder) = (read(&self.folder.join(ISSUED_FILE))?, self.folder_of(subject));
        let suffix = format!(" {subject}");
        let serials: Vec<&str> =
            issued.lines().filter_map(|line| line.strip_suffix(&suffix)).collect();
        if serials.is_empty() || subject.role == Role::Manager {
            return Err(PkiError::NotIssued(subject.clone()));
        }
        append(
            &self.folder.join(Role::Manager.to_string()).join(REVOKED_FILE),
            &serials.join("\n"),
        )?;
        if folder.exists() { fs::remove_dir_all(&folder).map_err(at(&folder)) } else { Ok(()) }
    }

    fn issue(&self, subject: &Subject, days: i64) -> Result<(), PkiError> {
        let (mut params, key) = (params(&subject.to_string(), days), KeyPair::generate()?);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if subject.role == Role::Manager {
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            params.subject_alt_names = vec![rcgen::SanType::DnsName(MANAGER_NAME.try_into()?)];
        }
        let (certificate, folder) =
            (params.signed_by(&key, &self.issuer)?, self.folder_of(subject));
        let holder =
            Holder::from_der(certificate.der()).ok_or_else(|| PkiError::Foreign(folder.clone()))?;
        append(&self.folder.join(ISSUED_FILE), &format!("{} {subject}", holder.serial))?;
        make_private_folder(&folder)?;
        write(&folder.join(AUTHORITY_FILE), &self.certificate)?;
        write(&folder.join(KEY_FILE), &key.serialize_pem())?;
        write(&folder.join(CERTIFICATE_FILE), &certificate.pem())
    }
}
