//! One live migration, from the checks before it to the look afterwards. It blocks throughout.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ebb_core::Mbps;
use ebb_core::message::Outcome;
use virt::domain::{Domain, MigrateParameters};
use virt::sys;

use super::LibvirtError;
use super::connection::{Connection, abort_job, is_leaving};
use crate::settings::{Settings, uri_for};

const WATCH_PAUSE: Duration = Duration::from_millis(100);
const LOOK_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Migration {
    pub settings: Arc<Settings>,
    pub name: String,
    pub peer: String,
    pub bandwidth: Mbps,
    /// Set to give up early.
    pub cancel: Arc<AtomicBool>,
}

/// Fails unless the peer could run this domain.
pub(super) fn check_peer(
    peer: &Connection,
    domain: &crate::domain::Domain,
) -> Result<(), LibvirtError> {
    if peer.runs(&domain.name)? {
        return Err(format!("a domain named `{}` runs there already", domain.name).into());
    }
    // A `<cpu>` with only a topology asks for nothing, and cannot be compared.
    let cpu = domain.cpu.as_ref().filter(|cpu| cpu.contains("<model"));
    cpu.map_or(Ok(()), |cpu| peer.check_cpu(cpu, &domain.kind))
        .map_err(|error| format!("its CPU is not compatible ({error})").into())
}

/// Fails, with the cause, unless the libvirtd at this URI could take the domain in this XML.
pub fn check_destination(uri: &str, xml: &str) -> Result<(), LibvirtError> {
    check_peer(&Connection::open(uri)?, &crate::domain::Domain::parse(xml)?)
}

impl Migration {
    /// The outcome rests on where the domain is afterwards, never on what the call returned.
    pub fn run(&self) -> (Outcome, Option<String>) {
        let cause = self.attempt().err().map(|error| error.to_string());
        let outcome = loop {
            match self.is_still_here() {
                Ok(Some(true)) => break Outcome::Failed,
                Ok(Some(false)) => {
                    break if cause.is_none() { Outcome::Moved } else { Outcome::Unknown };
                }
                Ok(None) | Err(_) => std::thread::sleep(LOOK_PAUSE),
            }
        };
        (
            outcome,
            cause.or((outcome == Outcome::Failed)
                .then(|| "libvirt reported success, but the domain has not moved".into())),
        )
    }

    /// `None` while a job that outlived our connection is still being aborted.
    fn is_still_here(&self) -> Result<Option<bool>, LibvirtError> {
        let libvirt = Connection::open(&self.settings.libvirt)?;
        let Some(domain) = libvirt.domain(&self.name)? else { return Ok(Some(false)) };
        if is_leaving(&domain) {
            abort_job(&domain);
            return Ok(None);
        }
        Ok(Some(domain.is_active()?))
    }

    fn attempt(&self) -> Result<(), LibvirtError> {
        let terms = &self.settings.migration;
        let (libvirt, peer_uri) =
            (Connection::open(&self.settings.libvirt)?, uri_for(&terms.peer_uri, &self.peer)?);
        let domain = Domain::lookup_by_name(&libvirt, &self.name)?;
        check_destination(&peer_uri, &domain.get_xml_desc(sys::VIR_DOMAIN_XML_UPDATE_CPU)?)?;

        // The definition leaves with the domain, and its autostart link with that, so that no boot
        // of this host can start a second copy.
        let (persistent, autostart) = (domain.is_persistent()?, domain.get_autostart()?);
        let flags = sys::VIR_MIGRATE_LIVE
            | sys::VIR_MIGRATE_PEER2PEER
            | sys::VIR_MIGRATE_ABORT_ON_ERROR
            | if persistent {
                sys::VIR_MIGRATE_PERSIST_DEST | sys::VIR_MIGRATE_UNDEFINE_SOURCE
            } else {
                0
            }
            | if terms.network_uri.is_none() { sys::VIR_MIGRATE_TUNNELLED } else { 0 }
            | if terms.network_tls { sys::VIR_MIGRATE_TLS } else { 0 };
        let parameters = MigrateParameters {
            uri: terms
                .network_uri
                .as_ref()
                .map(|template| uri_for(template, &self.peer))
                .transpose()?,
            bandwidth: Some((self.bandwidth.0 / ebb_core::Mib(1.0).megabits()).ceil() as u64),
            ..MigrateParameters::default()
        };
        domain.migrate_set_max_downtime(terms.downtime.as_millis() as u64, 0)?;
        let deadline = Instant::now() + terms.deadline;
        let result = std::thread::scope(|scope| {
            let transfer =
                scope.spawn(|| domain.migrate_to_uri3(Some(&peer_uri), parameters, flags));
            while !transfer.is_finished() {
                // Again and again, because an abort does nothing until the job has begun.
                if Instant::now() >= deadline || self.cancel.load(Ordering::Relaxed) {
                    abort_job(&domain);
                }
                std::thread::sleep(WATCH_PAUSE);
            }
            transfer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        match result {
            Err(_) if Instant::now() >= deadline => Err(format!(
                "it did not converge within {} s, and was aborted",
                terms.deadline.as_secs()
            )
            .into()),
            // The destination's agent sets the flag too, in case this one dies first.
            Ok(()) if autostart => {
                let peer = Connection::open(&peer_uri)?;
                Ok(Domain::lookup_by_name(&peer, &self.name)?.set_autostart(true).map(drop)?)
            }
            other => Ok(other?),
        }
    }
}
